//! A float32 copy of a few thousand rows, in the two layouts that the search reads, and its vector
//! operations.

use crate::Result;
use crate::data::View;
use crate::kernel::{LANES, Lanes, QUAD, simd};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::runtime::rng::Rng;
use fearless_simd::{f32x16, prelude::*};
use rand::RngExt;

/// A dataset's normalization maps its radius to about 2^30. This factor maps it to about 1.
const UNIT_RADIUS_FACTOR: f64 = 1.0 / (1_u64 << 30) as f64;
/// Up to this squared norm, no weighted sum of squared distances overflows float32.
const MAX_SQUARED_NORM: f32 = 1e24;

/// One value for each of `LANES` rows, or `LANES` consecutive coordinates of a point.
pub(super) type Line = [f32; LANES];

/// The rows of positive weight, translated and scaled.
pub(super) struct PackedRows {
    pub n_rows: usize,
    pub dim: usize,
    /// The number of lines of one point. Its last line is padded with zeros.
    pub point_len: usize,
    /// The weights of each strip, with a mean of at most 1. Padding rows have weight 0.
    pub weights: Vec<Line>,
    /// The weighted sum of the squared norms, which bounds the rounding error of an inertia.
    pub total_squared_norm: f64,
    points: Vec<Line>,
    /// One line for each column of each strip of `LANES` rows.
    strips: Vec<Line>,
    origin: Vec<f64>,
    scale: f64,
}

impl PackedRows {
    /// Copies the rows of `data` relative to `origin`. Returns `None` if they are out of the float32 range.
    pub fn new(data: &View, origin: &[f64]) -> Result<Option<Self>> {
        let dim = data.dim;
        let selected_rows: Vec<u32> =
            (0..data.n_rows as u32).filter(|&row| data.weight(row as usize) > 0.0).collect();
        let n_rows = selected_rows.len();
        let point_len = dim.div_ceil(LANES);
        let scale = data.dataset.normalization.scale * UNIT_RADIUS_FACTOR;
        let weight_scale = n_rows as f64 / data.total_weight();
        let mut points: Vec<Line> = memory::allocate_zeroed(n_rows * point_len)?;
        let mut strips: Vec<Line> = memory::allocate_zeroed(n_rows.div_ceil(LANES) * dim)?;
        let mut weights: Vec<Line> = memory::allocate_zeroed(n_rows.div_ceil(LANES))?;
        let mut values = memory::allocate_zeroed(dim)?;
        let mut total_squared_norm = 0.0;
        let mut is_in_range = true;
        let zero = vec![[0.0; LANES]; point_len];
        data.for_each_gathered_tile(0, &selected_rows, |offset, tile| {
            simd!(s => for row in offset..offset + tile.len() {
                values.fill(0.0);
                tile.copy_row(row - offset, &mut values);
                let point = &mut points[row * point_len..][..point_len];
                let coordinates = &mut point.as_flattened_mut()[..dim];
                normalize_point(&values, origin, scale, coordinates);
                let strip = &mut strips[row / LANES * dim..][..dim];
                for column in 0..dim {
                    strip[column][row % LANES] = coordinates[column];
                }
                let weight = data.weight(selected_rows[row] as usize) * weight_scale;
                let squared_norm = compute_squared_distance(s, point, &zero);
                weights[row / LANES][row % LANES] = weight as f32;
                total_squared_norm += weight * f64::from(squared_norm);
                is_in_range &= squared_norm <= MAX_SQUARED_NORM;
            });
            Ok(())
        })?;
        let origin = origin.to_vec();
        Ok((is_in_range && total_squared_norm.is_finite()).then_some(Self {
            n_rows,
            dim,
            point_len,
            weights,
            total_squared_norm,
            points,
            strips,
            origin,
            scale,
        }))
    }

    #[inline(always)]
    pub fn point(&self, row: usize) -> &[Line] {
        &self.points[row * self.point_len..][..self.point_len]
    }

    #[inline(always)]
    pub fn points(&self) -> impl Iterator<Item = &[Line]> {
        self.points.chunks_exact(self.point_len)
    }

    /// Converts `centers` from the units of the data.
    pub fn pack_centers(&self, centers: &Matrix) -> Vec<Line> {
        let mut points = vec![[0.0; LANES]; centers.len() * self.point_len];
        for (center, point) in centers.rows().zip(points.chunks_exact_mut(self.point_len)) {
            normalize_point(center, &self.origin, self.scale, point.as_flattened_mut());
        }
        points
    }

    /// Converts a squared distance to the units of the data.
    pub fn unpack_squared_distance(&self, squared_distance: f32) -> f64 {
        f64::from(squared_distance) / self.scale / self.scale
    }

    #[inline(always)]
    pub fn sample_point(&self, rng: &mut Rng) -> &[Line] {
        self.point(rng.random_range(0..self.n_rows))
    }

    /// The inverse of [`Self::pack_centers`].
    pub fn unpack_centers(&self, points: &[Line]) -> Result<Matrix> {
        let mut centers = Matrix::zeros(points.len() / self.point_len, self.dim)?;
        for (center, point) in centers.rows_mut().zip(points.chunks_exact(self.point_len)) {
            for ((out, origin), &x) in center.iter_mut().zip(&self.origin).zip(point.as_flattened()) {
                *out = origin + f64::from(x) / self.scale;
            }
        }
        Ok(centers)
    }

    /// Returns one line for each column of the rows of `strip`.
    #[inline(always)]
    pub fn columns(&self, strip: usize) -> &[Line] {
        &self.strips[strip * self.dim..][..self.dim]
    }
}

/// Writes the squared distances from a strip of points, given as `columns`, to the first `out.len()` of
/// `centers`.
#[inline(always)]
pub(super) fn compute_strip_distances<S: Lanes>(s: S, columns: &[Line], centers: &[Line], out: &mut [Line]) {
    let point_len = columns.len().div_ceil(LANES);
    let mut first = 0;
    while first < out.len() {
        let centers = &centers[first * point_len..];
        let out = &mut out[first..];
        match out.len() {
            1 => compute_group_distances::<S, 1>(s, columns, centers, out),
            2 => compute_group_distances::<S, 2>(s, columns, centers, out),
            3 => compute_group_distances::<S, 3>(s, columns, centers, out),
            _ => compute_group_distances::<S, QUAD>(s, columns, centers, out),
        }
        first += QUAD;
    }
}

/// [`compute_strip_distances`] for `N` centers, whose sums stay in registers.
#[inline(always)]
fn compute_group_distances<S: Lanes, const N: usize>(
    s: S,
    columns: &[Line],
    centers: &[Line],
    out: &mut [Line],
) {
    let dim = columns.len();
    let values: &[f32] = bytemuck::cast_slice(centers);
    let mut coordinates = [&values[..dim]; N];
    for c in 0..N {
        coordinates[c] = &values[c * dim.next_multiple_of(LANES)..][..dim];
    }
    let mut sums = [f32x16::splat(s, 0.0); N];
    for column in 0..dim {
        let values = load_line(s, &columns[column]);
        for c in 0..N {
            let difference = values - coordinates[c][column];
            sums[c] = difference.mul_add(difference, sums[c]);
        }
    }
    for c in 0..N {
        sums[c].store_array(&mut out[c]);
    }
}

#[inline(always)]
fn normalize_point(values: &[f64], origin: &[f64], scale: f64, out: &mut [f32]) {
    for column in 0..values.len().min(origin.len()).min(out.len()) {
        out[column] = ((values[column] - origin[column]) * scale) as f32;
    }
}

#[inline(always)]
pub(super) fn load_line<S: Lanes>(s: S, line: &Line) -> f32x16<S> {
    f32x16::load_array_ref(s, line)
}

#[inline(always)]
pub(super) fn compute_squared_distance<S: Lanes>(s: S, a: &[Line], b: &[Line]) -> f32 {
    let mut sums = f32x16::splat(s, 0.0);
    for index in 0..a.len() {
        let difference = load_line(s, &a[index]) - load_line(s, &b[index]);
        sums = difference.mul_add(difference, sums);
    }
    sums.reduce_sum()
}

/// Moves `point` by `fraction` of the way to `target`.
#[inline(always)]
pub(super) fn move_toward<S: Lanes>(s: S, point: &mut [Line], target: &[Line], fraction: f32) {
    for index in 0..point.len() {
        let current = load_line(s, &point[index]);
        let moved = (load_line(s, &target[index]) - current).mul_add(f32x16::splat(s, fraction), current);
        moved.store_array(&mut point[index]);
    }
}
