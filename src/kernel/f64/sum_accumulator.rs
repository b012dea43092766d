//! Adds rows to and subtracts rows from the float64 sums of clusters.

use super::anchor::Anchor;
use super::vector::{for_each_column_chunk, widen_to_f64};
use crate::Result;
use crate::kernel::Lanes;
use crate::kernel::tile::{Real, Rows, SparseRow, Tile, specialize_dim, with_values};
use crate::kernel::{prefetch, simd};
use crate::runtime::memory;
use fearless_simd::{f64x4, f64x8, prelude::*};

/// The label of an unassigned row.
pub(crate) const NO_CLUSTER: u32 = u32::MAX;

/// The scalar statistics of a cluster.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct ClusterStats {
    pub count: isize,
    pub weight: f64,
    /// The weighted sum of squared distances to the anchor.
    pub squares: f64,
    /// `weight` and `squares` accumulated with absolute weights, over every row added or removed. Rounding
    /// errors are proportional to them.
    pub gross_weight: f64,
    pub gross_squares: f64,
}

impl ClusterStats {
    /// Adds a row, or removes it if `weight` is negative. `squared_distance` is measured to the anchor.
    #[inline(always)]
    fn record_row(&mut self, weight: f64, squared_distance: f64) {
        self.count += isize::from(weight > 0.0) - isize::from(weight < 0.0);
        self.weight += weight;
        self.squares += weight * squared_distance;
        self.gross_weight += weight.abs();
        self.gross_squares += weight.abs() * squared_distance;
    }

    pub fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.weight += other.weight;
        self.squares += other.squares;
        self.gross_weight += other.gross_weight;
        self.gross_squares += other.gross_squares;
    }
}

/// Mutable sums for a set of clusters, indexed from 0.
pub(crate) struct SumAccumulator<'a> {
    /// The weighted sum of `row - anchor` for each cluster, with shape `(n_clusters, dim)`.
    pub totals: &'a mut [f64],
    pub stats: &'a mut [ClusterStats],
    pub anchors: &'a [Anchor],
}

/// The source and destination cluster of each row of a tile. Out-of-range cluster indices are ignored.
#[derive(Clone, Copy)]
pub(crate) struct Transfers<'a> {
    pub from: &'a [u32],
    pub to: &'a [u32],
    pub weights: &'a [f64],
}

impl SumAccumulator<'_> {
    /// Subtracts each row of `tile` from its source cluster and adds it to its destination cluster.
    pub fn transfer_rows(&mut self, tile: &Tile, transfers: Transfers) -> Result<()> {
        match *tile {
            Tile::F32(rows) => simd!(s => self.transfer_dense(s, rows, transfers)),
            Tile::F64(rows) => simd!(s => self.transfer_dense(s, rows, transfers)),
            Tile::Sparse(_) => return self.transfer_sparse(tile, transfers),
        }
        Ok(())
    }

    #[inline(always)]
    fn transfer_dense<S: Lanes, T: Real>(&mut self, s: S, rows: Rows<T>, transfers: Transfers) {
        let Transfers { from, to, weights } = transfers;
        // Reborrowing into a local lets the compiler keep the slices in registers.
        let mut accumulator =
            SumAccumulator { totals: &mut *self.totals, stats: &mut *self.stats, anchors: self.anchors };
        let moves = from[..rows.len].iter().zip(to).zip(weights);
        specialize_dim!(rows => for (i, ((&from, &to), &weight)) in moves.enumerate() {
            accumulator.add_dense(s, &rows, i, to as usize, weight);
            accumulator.add_dense(s, &rows, i, from as usize, -weight);
        })
    }

    #[inline(always)]
    fn add_dense<S: Lanes, T: Real>(&mut self, s: S, rows: &Rows<T>, i: usize, cluster: usize, weight: f64) {
        let Some(stats) = self.stats.get_mut(cluster) else { return };
        let row = rows.row(i);
        let total = &mut self.totals[cluster * rows.dim..];
        let squared_distance = match &self.anchors[cluster] {
            Anchor::Dense(anchor) => add_dense_difference(
                s,
                row,
                Some(&anchor[..row.len()]),
                weight,
                total,
                rows.get_prefetch_address(i),
            ),
            _ => add_dense_difference(s, row, None, weight, total, rows.get_prefetch_address(i)),
        };
        stats.record_row(weight, squared_distance);
    }

    fn transfer_sparse(&mut self, tile: &Tile, Transfers { from, to, weights }: Transfers) -> Result<()> {
        let dim = self.totals.len() / self.stats.len();
        memory::with_scratch!(scratch: Vec<f64> => (0..tile.len()).try_for_each(|i| {
            for (cluster, weight) in [(to[i] as usize, weights[i]), (from[i] as usize, -weights[i])] {
                let Some(stats) = self.stats.get_mut(cluster) else { continue };
                let total = &mut self.totals[cluster * dim..][..dim];
                let mut squared_distance = 0.0;
                match &self.anchors[cluster] {
                    Anchor::Zero => squared_distance = scatter_add(tile.as_sparse().row(i), weight, total),
                    anchor => anchor.for_each_difference(tile, i, memory::get_scratch_slice(scratch, dim)?, |column, difference| {
                        total[column] += weight * difference;
                        squared_distance += difference * difference;
                    }),
                }
                stats.record_row(weight, squared_distance);
            }
            Ok(())
        }))
    }
}

/// Computes `total += weight * (row - anchor)`. Returns the squared distance from `row` to `anchor`.
#[inline(always)]
fn add_dense_difference<S: Lanes, T: Real>(
    s: S,
    row: &[T],
    anchor: Option<&[f64]>,
    weight: f64,
    total: &mut [f64],
    prefetch_address: *const T,
) -> f64 {
    let total = &mut total[..row.len()];
    let mut sums8 = [f64x8::splat(s, 0.0); 2];
    let mut sums4 = f64x4::splat(s, 0.0);
    let mut sums1 = 0.0;
    macro_rules! step {
        ($vector:ident, $len:literal, $at:expr, $squares:expr) => {{
            let mut difference = $vector::load_array(s, widen_to_f64(&row[$at..]));
            if let Some(anchor) = anchor {
                difference -= $vector::from_slice(s, &anchor[$at..][..$len]);
            }
            let total = &mut total[$at..][..$len];
            difference.mul_add(weight, $vector::from_slice(s, total)).store_slice(total);
            $squares = difference.mul_add(difference, $squares);
        }};
    }
    for_each_column_chunk!(
        row.len(),
        prefetch_address,
        j,
        {
            for i in 0..4 {
                step!(f64x8, 8, j + 8 * i, sums8[i % 2]);
            }
        },
        { step!(f64x8, 8, j, sums8[0]) },
        { step!(f64x4, 4, j, sums4) },
        {
            let difference = row[j].into_f64() - anchor.map_or(0.0, |anchor| anchor[j]);
            total[j] += weight * difference;
            sums1 += difference * difference;
        }
    );
    if row.len() >= 4 {
        let (low, high) = (sums8[0] + sums8[1]).split();
        sums1 += (low + high + sums4).reduce_sum();
    }
    sums1
}

/// Computes `total += weight * row`. Returns the squared norm of the row.
#[inline(always)]
fn scatter_add((columns, values): SparseRow, weight: f64, total: &mut [f64]) -> f64 {
    let mut squares = [0.0; 4];
    with_values!(values, values => {
        let (columns, tail_columns) = columns.as_chunks::<4>();
        let (values, tail_values) = values.as_chunks::<4>();
        // Column indices are unique, so four elements can be loaded before any is stored.
        for (columns, values) in columns.iter().zip(values) {
            let mut sums = [0.0; 4];
            for i in 0..4 {
                sums[i] = total[columns[i] as usize] + weight * values[i].into_f64();
            }
            for i in 0..4 {
                total[columns[i] as usize] = sums[i];
                squares[i] += values[i].into_f64().powi(2);
            }
        }
        for (&column, value) in tail_columns.iter().zip(tail_values) {
            total[column as usize] += weight * value.into_f64();
            squares[0] += value.into_f64().powi(2);
        }
    });
    (squares[0] + squares[1]) + (squares[2] + squares[3])
}
