//! Projects float32 strips onto a set of directions. The [parent module](super) derives the error terms.

use super::{PANEL, PanelColumn, add_panel_products, count_point_values};
use crate::Result;
use crate::kernel::error_bound::{ROUNDOFF, UNDERFLOW_MARGIN};
use crate::kernel::f64::vector;
use crate::kernel::layout::CacheLine;
use crate::kernel::scorer::float32;
use crate::kernel::{Lanes, simd};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use fearless_simd::{f32x16, prelude::*};

/// Columns per partial sum. A chunk of a strip stays in the L1 cache while all panels are multiplied with it.
const CHUNK_COLUMNS: usize = 64;
/// Maximum `dim`, direction count and orthonormality error ε. Within them, `SECOND_ORDER_FACTOR` is valid.
pub(crate) const MAX_DIM: usize = 1 << 13;
pub(crate) const MAX_DIRECTIONS: usize = 96;
pub(super) const MAX_ORTHONORMALITY_ERROR: f64 = 1e-4;
/// Covers the products of two error terms, and the rounding of the error terms themselves.
const SECOND_ORDER_FACTOR: f32 = 1.01;

/// Nearly orthonormal directions, packed into panels.
#[derive(Clone)]
pub(crate) struct Basis {
    /// Shape `(direction_count / PANEL, dim)`.
    panels: Vec<PanelColumn>,
    dim: usize,
    /// The bound g on the error of a coordinate, relative to the norm of the point.
    coordinate_error: f32,
}

impl Basis {
    /// Packs the rows of `directions`, whose count must be a multiple of [`PANEL`]. A row may be all zeros.
    /// Returns `None` if the other rows are not orthonormal to `MAX_ORTHONORMALITY_ERROR`.
    pub fn pack(directions: &Matrix) -> Result<Option<Self>> {
        let dim = directions.dim;
        debug_assert!(directions.len().is_multiple_of(PANEL));
        debug_assert!(directions.len() <= MAX_DIRECTIONS && dim <= MAX_DIM);
        let orthonormality_error = measure_orthonormality_error(directions);
        if !(0.0..=MAX_ORTHONORMALITY_ERROR).contains(&orthonormality_error) {
            return Ok(None);
        }
        let mut panels: Vec<PanelColumn> = memory::allocate_zeroed(directions.len() / PANEL * dim)?;
        for (index, direction) in directions.rows().enumerate() {
            for (column, &value) in panels[index / PANEL * dim..].iter_mut().zip(direction) {
                column[index % PANEL] = value as f32;
            }
        }
        let rounding_count = dim.min(CHUNK_COLUMNS) + dim.div_ceil(CHUNK_COLUMNS);
        let first_order_error = orthonormality_error as f32 + (rounding_count + 2) as f32 * ROUNDOFF;
        Ok(Some(Self { panels, dim, coordinate_error: SECOND_ORDER_FACTOR * first_order_error }))
    }

    pub fn dim(&self) -> usize {
        self.dim
    }

    pub fn direction_count(&self) -> usize {
        self.panels.len() / self.dim * PANEL
    }

    /// The bound ρ on the error of all coordinates together, relative to the norm of the point.
    pub(super) fn projection_error(&self) -> f32 {
        self.coordinate_error * (self.direction_count() as f32).sqrt()
    }

    /// Projects the float32 `strips`. Each strip of `out` has [`count_point_values`] lines.
    pub fn project_strips(&self, strips: &[CacheLine], out: &mut [CacheLine]) {
        let strips = strips.chunks_exact(float32::strip_len(self.dim));
        let outputs = out.chunks_exact_mut(count_point_values(self.direction_count()));
        simd!(s => for (strip, out) in strips.zip(outputs) {
            self.compute_coordinates(s, &strip[..self.dim], &mut out[1..=self.direction_count()]);
            self.compute_residual(s, strip[self.dim].load_f32(s), out);
        })
    }

    #[inline(always)]
    fn compute_coordinates<S: Lanes>(&self, s: S, columns: &[CacheLine], out: &mut [CacheLine]) {
        let zero = f32x16::splat(s, 0.0);
        out.fill(CacheLine::from_f32(zero));
        for (chunk, lines) in columns.chunks(CHUNK_COLUMNS).enumerate() {
            for (panel, out) in out.as_chunks_mut::<PANEL>().0.iter_mut().enumerate() {
                let coefficients = &self.panels[panel * self.dim + chunk * CHUNK_COLUMNS..];
                let sums = add_panel_products(s, lines, coefficients, [zero; PANEL]);
                for i in 0..PANEL {
                    out[i] = CacheLine::from_f32(out[i].load_f32(s) + sums[i]);
                }
            }
        }
    }

    /// Completes the projected strip `out`, which holds the coordinates of points with `squared_norm`.
    #[inline(always)]
    fn compute_residual<S: Lanes>(&self, s: S, squared_norm: f32x16<S>, out: &mut [CacheLine]) {
        let [residual_line, coordinates @ .., norm_line, deduction_line] = out else { return };
        let mut projected_squared = f32x16::splat(s, 0.0);
        let mut absolute_sum = f32x16::splat(s, 0.0);
        for line in coordinates.iter() {
            let coordinate = line.load_f32(s);
            projected_squared = coordinate.mul_add(coordinate, projected_squared);
            absolute_sum += coordinate.abs();
        }
        let summation_error = (self.dim / 4 + coordinates.len() + 16) as f32 * ROUNDOFF;
        let first_order_error = squared_norm.sqrt() * (2.0 * self.coordinate_error) * absolute_sum
            + squared_norm * (self.projection_error().powi(2) + summation_error);
        let error = first_order_error * SECOND_ORDER_FACTOR + UNDERFLOW_MARGIN * UNDERFLOW_MARGIN;
        let residual_squared = (squared_norm - projected_squared).max(0.0) + error;
        *residual_line = CacheLine::from_f32(residual_squared.sqrt());
        *norm_line = CacheLine::from_f32(projected_squared + residual_squared);
        *deduction_line = CacheLine::from_f32(error * 2.0);
    }
}

/// Returns |BBᵀ - I| in the Frobenius norm, where B holds the rows of `directions` that are not all zeros.
fn measure_orthonormality_error(directions: &Matrix) -> f64 {
    let mut squared_error = 0.0;
    for (index, direction) in directions.rows().enumerate() {
        if direction.iter().all(|&value| value == 0.0) {
            continue;
        }
        squared_error += (vector::compute_squared_norm(direction) - 1.0).powi(2);
        for earlier in directions.rows().take(index) {
            squared_error += 2.0 * vector::compute_dot(direction, earlier).powi(2);
        }
    }
    squared_error.sqrt()
}
