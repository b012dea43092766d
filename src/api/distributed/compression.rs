//! Halves the size of the matrices in messages, whose transfer dominates the cost of a round at large k.

use crate::Result;
use crate::kernel::f64::anchor::Anchor;
use crate::kernel::f64::vector;
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::stats::sums::ClusterSums;
use ndarray::Array2;
use serde::{Deserialize, Serialize};

/// A matrix in a message. It is stored as float32 if that is exact, as for the centers of float32 rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum MessageMatrix {
    Float32(Array2<f32>),
    Float64(Array2<f64>),
}

impl MessageMatrix {
    pub fn new(matrix: &Matrix, exec: &Exec) -> Result<Self> {
        if matrix.values.iter().all(|&x| f64::from(x as f32) == x) {
            matrix.to_array(1.0, exec).map(Self::Float32)
        } else {
            matrix.to_array(1.0, exec).map(Self::Float64)
        }
    }

    /// Returns `(row_count, dim)`.
    pub fn shape(&self) -> (usize, usize) {
        match self {
            Self::Float32(array) => array.dim(),
            Self::Float64(array) => array.dim(),
        }
    }

    /// Copies the values. The matrix must have at least one column.
    pub fn to_matrix(&self) -> Result<Matrix> {
        let (row_count, dim) = self.shape();
        let mut matrix = Matrix::with_capacity(row_count, dim)?;
        let values = matrix.storage_mut();
        const LAYOUT: &str = "a message matrix must be row-major";
        match self {
            Self::Float32(array) => {
                values.extend(array.as_slice().expect(LAYOUT).iter().map(|&x| f64::from(x)))
            }
            Self::Float64(array) => values.extend_from_slice(array.as_slice().expect(LAYOUT)),
        }
        Ok(matrix)
    }
}

/// Rounds `values` to float32 precision, except those outside its normal range.
pub(super) fn round_to_float32(values: &mut [f64]) {
    for value in values {
        let rounded = *value as f32;
        *value = if rounded.is_normal() { rounded.into() } else { *value };
    }
}

/// Makes the `totals` of `halves` relative to `centers`, where halves `2 * c` and `2 * c + 1` belong to
/// center `c`, and rounds them to float32 precision. The error is then 2⁻²⁴ of the distance from a center to
/// the mean of a half, for any offset of the data, which is far below the sampling noise of a batch.
///
/// The anchors are omitted until [`restore_half_anchors`], and the sums of squares become meaningless.
pub(super) fn compress_half_sums(halves: &mut ClusterSums, centers: &Matrix) -> Result<()> {
    let mut shift = memory::allocate_zeroed::<f64>(centers.dim)?;
    for (half, total) in halves.totals.rows_mut().enumerate() {
        shift.copy_from_slice(centers.row(half / 2));
        let anchor = std::mem::replace(&mut halves.anchors[half], Anchor::Zero);
        anchor.for_each_entry(|column, value| shift[column] -= value);
        vector::add_scaled(&shift, -halves.stats[half].weight, total);
        round_to_float32(total);
    }
    Ok(())
}

/// Sets the anchors that [`compress_half_sums`] has omitted.
pub(super) fn restore_half_anchors(halves: &mut ClusterSums, centers: &Matrix) -> Result<()> {
    for (half, anchor) in halves.anchors.iter_mut().enumerate() {
        *anchor = Anchor::Dense(memory::concat(&[centers.row(half / 2)])?);
    }
    Ok(())
}
