//! Reads and validates the centers that a caller provides.

use crate::Result;
use crate::data::{Metric, View};
use crate::kernel::f64::vector;
use crate::runtime::error::ensure;
use crate::runtime::matrix::Matrix;

/// Copies the rows `indices` of `centers` to float64, normalized if `metric` is cosine, and returns them with
/// their squared norms. Fails if one is not finite, or is all zeros under the cosine metric.
pub(crate) fn copy_centers(centers: &View, indices: &[u32], metric: Metric) -> Result<(Matrix, Vec<f64>)> {
    centers.copy_rows_with(indices, |position, center| {
        let index = indices[position];
        let squared_norm = vector::compute_squared_norm(center);
        ensure!(
            squared_norm.is_finite() || center.iter().all(|x| x.is_finite()),
            "Center {index} contains NaN or infinity."
        );
        if metric.is_valid_center_norm(squared_norm) {
            return Ok(squared_norm);
        }
        let is_nonzero = vector::normalize(center);
        ensure!(is_nonzero, "Center {index} is all zeros, so it has no direction for metric=\"cosine\".");
        Ok(1.0)
    })
}
