//! Pairwise float64 distances between rows and a set of points.

use crate::data::View;
use crate::kernel::f64::pairwise::{POINTS_PER_STRIP, PointTable};
use crate::kernel::f64::tile_distances::{self, ExactCenters};
use crate::kernel::f64::vector;
use crate::kernel::simd;
use crate::kernel::tile::{Rows, SparseRow, Tile, with_values};
use crate::runtime::executor::{Exec, chunk_ranges};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::runtime::memory::with_scratch;
use crate::{Error, Float, Result};

/// From this `dim`, computing one distance costs far more than the per-call overhead.
const MIN_WIDE_DIM: usize = 1024;

/// Points packed for [`Self::for_each_row`].
pub(crate) struct PackedPoints<'a> {
    exact_centers: ExactCenters<'a>,
    table: PointTable,
    /// The squared norm of each point.
    pub squared_norms: Vec<f64>,
    exec: &'a Exec<'a>,
}

#[derive(Default)]
struct Scratch {
    rows: Vec<f64>,
    pairs: Vec<(u32, u32)>,
    direct_distances: Vec<f64>,
    distances: Vec<f64>,
}

impl<'a> PackedPoints<'a> {
    pub fn new(points: &'a Matrix, exec: &'a Exec<'a>) -> Result<Self> {
        let norms = exec
            .map(points.rows(), points.values.len() / 4, |point| Ok(vector::compute_squared_norm(point)))?;
        let table = PointTable::new(points, exec)?;
        Ok(Self {
            exact_centers: ExactCenters::with_norms(points, &norms),
            table,
            squared_norms: norms,
            exec,
        })
    }

    /// Calls `visit` with each row's index in `tile` and its distances (not squared) to all points.
    pub fn for_each_row(&self, tile: &Tile, mut visit: impl FnMut(usize, &mut [f64])) -> Result<()> {
        let point_count = self.squared_norms.len();
        let dim = self.exact_centers.centers.dim;
        // Small batches keep the rows and their distances in cache, and bound the cancellation latency.
        let batch_len = (4096 / point_count).min((1 << 16) / dim).clamp(4, 64) / 4 * 4;
        with_scratch!(scratch: Scratch => chunk_ranges(tile.len(), batch_len).try_for_each(|batch| {
            self.exec.check_cancelled()?;
            if let Tile::Sparse(rows) = tile {
                for i in batch {
                    self.compute_sparse_distances(tile, i, rows.row(i), scratch);
                    visit(i, &mut scratch.distances[..point_count]);
                }
                return Ok(());
            }
            let rows = memory::get_scratch_slice(&mut scratch.rows, batch.len() * dim)?;
            let copies = batch.clone().zip(rows.chunks_exact_mut(dim));
            simd!(_ => copies.for_each(#[inline(always)] |(i, out)| tile.copy_row(i, out)));
            self.table.compute_distances(rows, &mut scratch.distances);
            let rows = scratch.distances.chunks_exact_mut(self.table.stride());
            batch.zip(rows).for_each(|(i, row)| visit(i, &mut row[..point_count]));
            Ok(())
        }))
    }

    /// Writes the distances from sparse row `i` of `tile` to `scratch.distances`. Uses dot products, and
    /// direct differences where those would suffer cancellation.
    fn compute_sparse_distances(&self, tile: &Tile, i: usize, row: SparseRow, scratch: &mut Scratch) {
        let Scratch { pairs, direct_distances, distances, .. } = scratch;
        let norm = with_values!(row.1, values => {
            self.table.compute_sparse_dots(row.0, values, distances);
            vector::compute_squared_norm(values)
        });
        pairs.clear();
        for (point, (distance, &point_norm)) in distances.iter_mut().zip(&self.squared_norms).enumerate() {
            *distance = norm + point_norm - 2.0 * *distance;
            if *distance < 0.01 * (norm + point_norm) || !distance.is_finite() {
                pairs.push((point as u32, i as u32));
            }
        }
        tile_distances::compute_pair_distances(tile, &self.exact_centers, pairs, direct_distances);
        pairs
            .iter()
            .zip(direct_distances.iter())
            .for_each(|(pair, &squared)| distances[pair.0 as usize] = squared);
        simd!(_ => distances.iter_mut().for_each(|squared| *squared = squared.sqrt()));
    }
}

/// Returns `reduce_distances(query, distances)` for each point index in `queries`. `distances` holds the
/// distances (not squared) to all `points`, with infinity for the query itself.
pub(crate) fn map_pairwise_distances<T: Send>(
    points: &Matrix,
    queries: &[u32],
    exec: &Exec,
    reduce_distances: impl Fn(usize, &[f64]) -> T + Sync,
) -> Result<Vec<T>> {
    if points.len() < POINTS_PER_STRIP || queries.len() < POINTS_PER_STRIP && points.dim >= MIN_WIDE_DIM {
        // A `PointTable` would be mostly padding, or cost more to build than it saves.
        return exec.map(queries, queries.len() * points.values.len() / 4, |&query| {
            let distance_to =
                |other| vector::compute_squared_distance(points.row(query as usize), other).sqrt();
            let mut distances: Vec<f64> = points.rows().map(distance_to).collect();
            distances[query as usize] = f64::INFINITY;
            Ok(reduce_distances(query as usize, &distances))
        });
    }
    let packed_points = PackedPoints::new(points, exec)?;
    let dim = points.dim;
    let chunk_results =
        exec.map(queries.chunks(16), queries.len() * points.len() * (4 + dim / 8), |ids| {
            let mut results = Vec::with_capacity(ids.len());
            packed_points.for_each_row(
                &Tile::F64(Rows { values: &points.values, dim, ids, len: ids.len() }),
                |i, distances| {
                    distances[ids[i] as usize] = f64::INFINITY;
                    results.push(reduce_distances(ids[i] as usize, distances));
                },
            )?;
            Ok(results)
        })?;
    Ok(chunk_results.into_iter().flatten().collect())
}

/// Returns, for each point index in `queries`, the nearest other point and the squared distance to it.
pub(crate) fn find_nearest_neighbors(
    points: &Matrix,
    queries: &[u32],
    exec: &Exec,
) -> Result<Vec<(usize, f64)>> {
    map_pairwise_distances(points, queries, exec, |_, distances| {
        // Non-negative floats have the same order as their bit patterns, and an integer search vectorizes.
        let bits: &[u64] = bytemuck::cast_slice(distances);
        let min_bits = simd!(_ => bits.iter().fold(u64::MAX, |min_bits, &x| min_bits.min(x)));
        let chunk = simd!(_ => {
            bits.chunks(64).position(|chunk| chunk.iter().fold(false, |any, &x| any | (x == min_bits)))
        });
        let nearest =
            (64 * chunk.unwrap_or(0)..bits.len()).find(|&other| bits[other] == min_bits).unwrap_or(0);
        (nearest, distances[nearest].powi(2))
    })
}

/// Recomputes, with scaled differences, the `distances` of `row` whose squares may have underflowed.
fn recompute_underflowed(tile: &Tile, row: usize, centers: &Matrix, distances: &mut [f64]) {
    let is_tiny = |distance: f64| distance * distance < tile_distances::UNDERFLOW_THRESHOLD;
    if simd!(_ => distances.iter().fold(false, |any, &distance| any | is_tiny(distance))) {
        for (distance, center) in distances.iter_mut().zip(centers.rows()).filter(|pair| is_tiny(*pair.0)) {
            *distance = tile_distances::compute_scaled_distance(tile, row, center).sqrt()
                / tile_distances::UNDERFLOW_SCALE;
        }
    }
}

/// Returns the row-major `n_rows` x `k` matrix of distances to `centers`, divided by the dataset's prescale.
pub(crate) fn compute_center_distances<F: Float>(data: &View, centers: &Matrix) -> Result<Vec<F>> {
    let k = centers.len();
    let points = PackedPoints::new(centers, data.exec)?;
    let inverse_prescale = 1.0 / data.dataset.prescale;
    let mut out: Vec<F> = memory::allocate_zeroed(data.n_rows.saturating_mul(k))?;
    let block_len = data.block_len(16, 1024);
    data.exec.try_for_each(
        out.chunks_mut(block_len * k).enumerate(),
        data.estimate_read_cycles().saturating_mul(k),
        |(index, out)| {
            let base = index * block_len;
            let mut is_finite = true;
            data.for_each_tile(base..base + out.len() / k, |first_row, tile| {
                points.for_each_row(tile, |i, distances| {
                    is_finite &= vector::sum(distances).is_finite();
                    recompute_underflowed(tile, i, centers, distances);
                    let out = &mut out[(first_row - base + i) * k..][..k];
                    out.iter_mut()
                        .zip(distances.iter())
                        .for_each(|(out, &distance)| *out = F::from_f64(distance * inverse_prescale));
                })?;
                if is_finite { Ok(()) } else { Err(Error::Overflow) }
            })
        },
    )?;
    Ok(out)
}
