//! The shift and scale applied to rows and centers before scoring.

use super::f64::anchor::Anchor;
use super::simd::compress::make_lane_indices;
use super::tile::get_padded_vector;
use super::{LANES, Lanes};
use fearless_simd::{f32x16, f64x8, prelude::*};

/// The base-2 logarithm of the normalized radius.
const RADIUS_EXPONENT: f64 = 30.0;

/// The floating-point type of the input rows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Precision {
    Single,
    Double,
}

/// The transform `(x - origin) * scale`, which maps values to a range that float32 represents accurately.
#[derive(Clone)]
pub(crate) struct Normalization {
    /// Padded with [`LANES`] zeros. Equal to `origin_f32` if the rows are float32.
    pub(super) origin: Vec<f64>,
    pub(super) origin_f32: Vec<f32>,
    /// The nonzero elements of the origin, for sparse rows.
    pub sparse_origin: Anchor,
    /// A power of two, so that scaling is exact.
    pub scale: f64,
}

impl Normalization {
    /// Chooses `scale` so that `radius` maps to about 2^30. Squared values then have a margin against both
    /// overflow and underflow.
    pub fn new(mut origin: Vec<f64>, radius: f64, precision: Precision) -> Self {
        origin.extend([0.0; LANES]);
        let origin_f32: Vec<f32> = origin.iter().map(|&x| (x as f32).clamp(f32::MIN, f32::MAX)).collect();
        if precision == Precision::Single {
            origin = origin_f32.iter().map(|&x| x.into()).collect();
        }
        let max_exponent = if precision == Precision::Single { 120.0 } else { 500.0 };
        let exponent = if radius > 0.0 {
            (RADIUS_EXPONENT - radius.log2().floor()).clamp(-max_exponent, max_exponent)
        } else {
            0.0
        };
        Self { origin, origin_f32, sparse_origin: Anchor::Zero, scale: 2f64.powi(exponent as i32) }
    }

    /// Returns nearly the same transform, restricted to an origin and a scale that float32 rows can use.
    pub fn to_single_precision(&self) -> Self {
        let origin = self.origin[..self.origin.len() - LANES].to_vec();
        Self::new(origin, RADIUS_EXPONENT.exp2() / self.scale, Precision::Single)
    }

    pub fn origin(&self) -> &[f64] {
        &self.origin
    }

    /// Returns the normalized columns `first..first + LANES` of `row`, which are zero past its end. `first`
    /// must be a multiple of [`LANES`].
    #[inline(always)]
    pub(super) fn load_columns<S: Lanes, T: Element>(&self, s: S, row: &[T], first: usize) -> f32x16<S> {
        let zero = f32x16::splat(s, 0.0);
        if first >= row.len() {
            return zero;
        }
        let origin = &T::origin(self).as_chunks().0[first / LANES];
        let values = T::normalize(s, get_padded_vector(row, first, &mut None), origin, self.scale);
        make_lane_indices(s, first as u32).simd_lt(row.len() as u32).select(values, zero)
    }
}

/// A floating-point type that can be normalized [`LANES`] values at a time.
pub(super) trait Element: Copy {
    fn origin(normalization: &Normalization) -> &[Self];

    fn normalize<S: Lanes>(s: S, values: &[Self; LANES], origin: &[Self; LANES], scale: f64) -> f32x16<S>;
}

impl Element for f32 {
    #[inline(always)]
    fn origin(normalization: &Normalization) -> &[f32] {
        &normalization.origin_f32
    }

    #[inline(always)]
    fn normalize<S: Lanes>(s: S, values: &[f32; LANES], origin: &[f32; LANES], scale: f64) -> f32x16<S> {
        (f32x16::load_array_ref(s, values) - f32x16::load_array_ref(s, origin)) * scale as f32
    }
}

impl Element for f64 {
    #[inline(always)]
    fn origin(normalization: &Normalization) -> &[f64] {
        &normalization.origin
    }

    #[inline(always)]
    fn normalize<S: Lanes>(s: S, values: &[f64; LANES], origin: &[f64; LANES], scale: f64) -> f32x16<S> {
        let low = f64x8::from_slice(s, &values[..LANES / 2]) - f64x8::from_slice(s, &origin[..LANES / 2]);
        let high = f64x8::from_slice(s, &values[LANES / 2..]) - f64x8::from_slice(s, &origin[LANES / 2..]);
        (low * scale).narrow(high * scale)
    }
}
