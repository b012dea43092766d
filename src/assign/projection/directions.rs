//! Approximates the principal directions of the centers by one step of subspace iteration on a sample.
//!
//! Inaccurate directions only loosen the lower bound. The initial directions are centers, which already favor
//! the principal directions, so further steps remove too few candidates to amortize their cost.

use crate::Result;
use crate::data::View;
use crate::kernel::f64::vector;
use crate::runtime::executor::chunk_ranges;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use ndarray::{ArrayView2, s};

/// Sampled centers per direction.
const CENTERS_PER_DIRECTION: usize = 8;
/// Sampled centers per task.
const TASK_CENTERS: usize = 64;
/// A direction is set to zero if orthogonalization leaves less than this fraction of its norm. The rounding
/// error of the others is amplified by at most the inverse.
const MIN_INDEPENDENT_FRACTION: f64 = 1e-6;

/// Returns the approximate cost of [`find_directions`], in float32 multiply-adds.
pub(super) fn estimate_cost(k: usize, dim: usize, direction_count: usize) -> usize {
    /// Cost per column and ordered pair of directions, for two rounds of Gram-Schmidt and the check of the
    /// result.
    const ORTHOGONALIZATION_COST: usize = 12;
    let products = 3 * k.min(CENTERS_PER_DIRECTION * direction_count);
    direction_count * dim * (products + ORTHOGONALIZATION_COST * direction_count)
}

/// Returns `direction_count` rows that are orthonormal or zero, in approximately descending order of the
/// second moment of `centers` about the origin of `view`.
pub(super) fn find_directions(view: &View, centers: &Matrix, direction_count: usize) -> Result<Matrix> {
    let dim = centers.dim;
    let normalization = &view.dataset.normalization;
    let sample_count = centers.len().min(CENTERS_PER_DIRECTION * direction_count);
    let mut values: Vec<f32> = memory::allocate_zeroed(sample_count * dim)?;
    for (index, out) in values.chunks_exact_mut(dim).enumerate() {
        let center = centers.row(index * centers.len() / sample_count);
        for ((out, value), origin) in out.iter_mut().zip(center).zip(normalization.origin()) {
            *out = ((value - origin) * normalization.scale) as f32;
        }
    }
    let sample = ArrayView2::from_shape((sample_count, dim), &values)
        .expect("values must have sample_count * dim elements");
    let mut directions = Matrix::zeros(direction_count, dim)?;
    for (index, direction) in directions.rows_mut().enumerate() {
        let center = sample.row(index * sample_count / direction_count);
        direction.iter_mut().zip(center).for_each(|(out, &value)| *out = value.into());
    }
    orthonormalize_rows(&mut directions);
    let current = directions.to_array::<f32>(1.0, view.exec)?;
    let product = view.exec.reduce(
        chunk_ranges(sample_count, TASK_CENTERS),
        sample.len() * direction_count / 8,
        |range| {
            let chunk = sample.slice(s![range, ..]);
            Ok(current.dot(&chunk.t()).dot(&chunk))
        },
        |total, partial| *total += &partial,
    )?;
    directions.values.iter_mut().zip(&product).for_each(|(out, &value)| *out = value.into());
    orthonormalize_rows(&mut directions);
    Ok(directions)
}

/// Applies modified Gram-Schmidt. A row that is not finite, or depends on earlier rows, is set to zero.
fn orthonormalize_rows(directions: &mut Matrix) {
    for index in 0..directions.len() {
        let min_squared_norm =
            MIN_INDEPENDENT_FRACTION.powi(2) * vector::compute_squared_norm(directions.row(index));
        for earlier in 0..index {
            let (earlier, direction) = directions.two_rows_mut(earlier, index);
            vector::add_scaled(earlier, -vector::compute_dot(earlier, direction), direction);
        }
        let direction = directions.row_mut(index);
        if vector::compute_squared_norm(direction) > min_squared_norm {
            vector::normalize(direction);
        } else {
            direction.fill(0.0);
        }
    }
}
