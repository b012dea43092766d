//! Pairwise float64 distances between rows and a fixed set of points, by direct differences.

use crate::Result;
use crate::kernel::tile::Real;
use crate::kernel::{Lanes, simd};
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use fearless_simd::{f64x8, prelude::*};

/// Number of points per transposed strip of the table.
pub(crate) const POINTS_PER_STRIP: usize = 16;
/// Number of rows processed together.
const BATCH_ROWS: usize = 4;

/// Points transposed in strips of [`POINTS_PER_STRIP`].
pub(crate) struct PointTable {
    columns: Vec<[f64; POINTS_PER_STRIP]>,
    dim: usize,
}

impl PointTable {
    pub fn new(points: &Matrix, exec: &Exec) -> Result<Self> {
        /// Number of columns filled at a time, so that they stay in cache until the last point is written.
        const CHUNK_COLUMNS: usize = 128;
        let dim = points.dim;
        let mut columns = Vec::<[f64; POINTS_PER_STRIP]>::new();
        exec.extend(
            &mut columns,
            points.len().div_ceil(POINTS_PER_STRIP) * dim,
            dim,
            points.values.len(),
            |strip, columns| {
                for (first, columns) in (0..).step_by(CHUNK_COLUMNS).zip(columns.chunks_mut(CHUNK_COLUMNS)) {
                    exec.check_cancelled()?;
                    for (lane, point) in
                        points.rows().skip(strip * POINTS_PER_STRIP).take(POINTS_PER_STRIP).enumerate()
                    {
                        columns.iter_mut().zip(&point[first..]).for_each(|(column, &x)| column[lane] = x);
                    }
                }
                Ok(())
            },
        )?;
        Ok(Self { columns, dim })
    }

    /// Length of an output row: the point count rounded up to a multiple of [`POINTS_PER_STRIP`].
    pub fn stride(&self) -> usize {
        self.columns.len() / self.dim * POINTS_PER_STRIP
    }

    /// Writes the dot product of the sparse row `(columns, values)` with every point to `out`.
    pub fn compute_sparse_dots(&self, columns: &[u32], values: &[impl Real], out: &mut Vec<f64>) {
        out.resize(self.stride(), 0.0);
        let strips = self.columns.chunks_exact(self.dim);
        simd!(s => for (strip, out) in strips.zip(out.as_chunks_mut::<POINTS_PER_STRIP>().0) {
            let mut sums = [f64x8::splat(s, 0.0); 2];
            for (&column, &value) in columns.iter().zip(values) {
                for half in 0..2 {
                    let coordinates = f64x8::from_slice(s, &strip[column as usize][half * 8..][..8]);
                    sums[half] = coordinates.mul_add(value.into_f64(), sums[half]);
                }
            }
            (0..2).for_each(|half| out[half * 8..][..8].copy_from_slice(sums[half].as_slice()));
        })
    }

    /// Writes the distance (not squared) from each of the row-major `rows` to every point to `out`, with row
    /// stride [`Self::stride`].
    pub fn compute_distances(&self, rows: &[f64], out: &mut Vec<f64>) {
        let dim = self.dim;
        let stride = self.stride();
        let row_count = rows.len() / dim;
        out.resize(row_count.next_multiple_of(BATCH_ROWS) * stride, 0.0);
        simd!(s => for (strip, columns) in self.columns.chunks_exact(dim).enumerate() {
            for first in (0..row_count).step_by(BATCH_ROWS) {
                let mut batch = [rows; BATCH_ROWS];
                for r in 0..BATCH_ROWS {
                    batch[r] = &rows[(first + r).min(row_count - 1) * dim..][..columns.len()];
                }
                compute_batch_distances(s, batch, columns, &mut out[first * stride + strip * POINTS_PER_STRIP..], stride);
            }
        })
    }
}

#[inline(always)]
fn compute_batch_distances<S: Lanes>(
    s: S,
    rows: [&[f64]; BATCH_ROWS],
    columns: &[[f64; POINTS_PER_STRIP]],
    out: &mut [f64],
    stride: usize,
) {
    // Without AVX-512, the two halves of a strip are processed sequentially to fit in the registers.
    for start in (0..2).step_by(if S::WIDE { 2 } else { 1 }) {
        let halves = if S::WIDE { 2 } else { 1 };
        let mut sums = [[f64x8::splat(s, 0.0); 2]; BATCH_ROWS];
        for (j, column) in columns.iter().enumerate() {
            for r in 0..BATCH_ROWS {
                for half in 0..halves {
                    let difference = f64x8::from_slice(s, &column[(start + half) * 8..][..8]) - rows[r][j];
                    sums[r][half] = difference.mul_add(difference, sums[r][half]);
                }
            }
        }
        for r in 0..BATCH_ROWS {
            for half in 0..halves {
                sums[r][half].sqrt().store_slice(&mut out[r * stride + (start + half) * 8..][..8]);
            }
        }
    }
}
