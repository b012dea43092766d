//! Projection of a few high-dimensional sparse rows to dense points over only the columns that they use.

use crate::Result;
use crate::data::Values;
use crate::data::View;
use crate::kernel::tile::{SparseRows, Tile};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory::{self, with_scratch};

/// A map from a dataset's columns to fewer columns that preserves the distance from any row to the selected
/// rows.
///
/// Output column 0 replaces all columns that the selected rows do not use. It contains a row's norm over
/// those columns.
pub(super) struct ColumnProjection {
    column_map: Vec<u32>,
}

#[derive(Default)]
struct SparseBuffer {
    spans: Vec<(usize, usize)>,
    columns: Vec<u32>,
    values: Vec<f64>,
}

impl ColumnProjection {
    /// Builds the projection for the selected `rows`. Also returns those rows, projected.
    pub fn from_rows(data: &View, rows: &[u32]) -> Result<(Self, Matrix)> {
        let mut column_map = memory::allocate_zeroed::<u32>(data.dim)?;
        let mut dim = 1;
        let mut elements = Vec::new();
        data.for_each_gathered_tile(0, rows, |first, tile| {
            for i in 0..tile.len() {
                tile.for_each_entry(i, |column, value| {
                    if column_map[column] == 0 {
                        (column_map[column], dim) = (dim, dim + 1);
                    }
                    elements.push((first + i, column_map[column] as usize, value));
                });
            }
            Ok(())
        })?;
        let mut points = Matrix::zeros(rows.len(), dim as usize)?;
        elements.into_iter().for_each(|(row, column, value)| points.row_mut(row)[column] = value);
        Ok((Self { column_map }, points))
    }

    /// Projects the sparse `tile` into a scratch buffer, and calls `visit` with the result.
    pub fn with_tile<T>(&self, tile: &Tile, visit: impl FnOnce(&Tile) -> T) -> T {
        with_scratch!(entries: SparseBuffer => {
            let SparseBuffer { spans, columns, values } = entries;
            spans.clear();
            columns.clear();
            values.clear();
            for i in 0..tile.len() {
                let start = columns.len();
                let mut residual_squared_norm = 0.0;
                tile.for_each_entry(i, |column, value| match self.column_map[column] {
                    0 => residual_squared_norm += value * value,
                    column => {
                        columns.push(column);
                        values.push(value);
                    }
                });
                columns.push(0);
                values.push(f64::sqrt(residual_squared_norm));
                spans.push((start, columns.len()));
            }
            visit(&Tile::Sparse(SparseRows { spans, columns, values: Values::F64(values) }))
        })
    }
}
