//! The float64 sum of each cluster's rows, from which its mean and inertia are computed.
//!
//! The baseline sums all rows after each assignment. Here the sums are updated incrementally, only for rows
//! that changed cluster. They can lose precision if a cluster's distance from zero is large relative to its
//! radius, or after an outlier is added and removed. Each cluster therefore also tracks its sum of squares.
//! If that indicates cancellation, the cluster is summed again relative to one of its rows, its anchor: the
//! shifted-data method of Chan, Golub and LeVeque (1983).

use super::accumulate::{PartialSums, accumulate_moves};
use crate::Result;
use crate::assign::{Moves, Pass};
use crate::data::View;
use crate::kernel::bounds::MAX_BLOCK_ROWS;
use crate::kernel::f64::anchor::Anchor;
use crate::kernel::f64::sum_accumulator::{ClusterStats, NO_CLUSTER};
use crate::kernel::f64::vector;
use crate::kernel::simd;
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory::{self, with_scratch};
use std::ops::Range;

/// The minimum ratio of a cluster's scatter to its gross sum of squares. At this ratio, the mean is accurate
/// to about 1e-9 of the cluster's radius.
const MIN_SCATTER_RATIO: f64 = 1e-6;
/// The minimum ratio of a cluster's weight to its gross weight. At this ratio, the weight has 12 significant
/// digits.
const MIN_WEIGHT_RATIO: f64 = 1e-4;

/// The weighted sum of each cluster's rows, relative to its anchor. Rows of zero weight are excluded.
pub(crate) struct ClusterSums {
    pub totals: Matrix,
    pub stats: Vec<ClusterStats>,
    pub anchors: Vec<Anchor>,
}

/// A difference of large terms, subject to cancellation.
#[derive(Clone, Copy, Default)]
pub(crate) struct ValueWithMagnitude {
    pub value: f64,
    /// The magnitude of the terms. The rounding error of `value` is proportional to it.
    pub magnitude: f64,
}

impl ClusterSums {
    pub fn zeros(k: usize, dim: usize, exec: &Exec) -> Result<Self> {
        let PartialSums { totals, stats } = PartialSums::zeros(k, dim, exec)?;
        Ok(Self { totals, stats, anchors: memory::collect((0..k).map(|_| Anchor::Zero))? })
    }

    /// Computes the sums of `k` clusters from the `labels` of all rows.
    pub fn from_labels(data: &View, labels: &[u32], k: usize) -> Result<Self> {
        let mut sums = Self::zeros(k, data.dim, data.exec)?;
        sums.add_rows(data, |rows| labels[rows].to_vec())?;
        sums.recompute_imprecise(data, labels)?;
        Ok(sums)
    }

    /// Adds each row to the cluster that `get_labels` returns for it, skipping rows labeled `NO_CLUSTER`.
    fn add_rows(&mut self, data: &View, get_labels: impl Fn(Range<usize>) -> Vec<u32> + Sync) -> Result<()> {
        let block_len = data.block_len(MAX_BLOCK_ROWS / 4, MAX_BLOCK_ROWS);
        let label_block = &|block: usize| {
            let first_row = block * block_len;
            Ok(Moves::Initial {
                first_row,
                labels: get_labels(first_row..data.n_rows.min(first_row + block_len)),
            })
        };
        self.apply_pass(data, Pass { block_len, cycles: 0, label_block })
    }

    /// Runs `pass` and applies its moves to the sums. Call [`Self::recompute_imprecise`] afterward.
    pub fn apply_pass(&mut self, data: &View, pass: Pass) -> Result<()> {
        accumulate_moves(data, pass, &self.anchors, &mut self.totals, &mut self.stats)
    }

    /// Recomputes, relative to a new anchor, the sums of clusters that have lost precision. Zeroes the sums
    /// of empty clusters.
    pub fn recompute_imprecise(&mut self, data: &View, labels: &[u32]) -> Result<()> {
        let cycles = self.totals.values.len() / 4 + 30 * self.stats.len();
        let clusters = self.totals.rows_mut().zip(&mut self.stats);
        let needs_recompute = data.exec.map(clusters, cycles, |(total, stats)| {
            let had_rows = stats.count > 0;
            if stats.gross_weight == 0.0 || had_rows && is_precise(total, stats) {
                return Ok(false);
            }
            total.fill(0.0);
            *stats = ClusterStats::default();
            Ok(had_rows)
        })?;
        if !needs_recompute.contains(&true) {
            return Ok(());
        }
        let (clusters, rows) = find_max_weight_rows(data, labels, &needs_recompute)?;
        data.for_each_gathered_tile(0, &rows, |offset, tile| {
            for (i, &cluster) in clusters[offset..][..tile.len()].iter().enumerate() {
                self.anchors[cluster] = Anchor::from_row(tile, i, data.dim)?;
            }
            Ok(())
        })?;
        let mask_label = |&label: &u32| if needs_recompute[label as usize] { label } else { NO_CLUSTER };
        self.add_rows(data, |rows| labels[rows].iter().map(mask_label).collect())
    }

    pub fn weight(&self, cluster: usize) -> f64 {
        self.stats[cluster].weight
    }

    /// Writes the mean of `cluster`, which must be non-empty, to `out`.
    pub fn write_mean(&self, cluster: usize, out: &mut [f64]) {
        let total = self.totals.row(cluster);
        let weight = self.weight(cluster);
        simd!(_ => out.iter_mut().zip(total).for_each(|(out, sum)| *out = sum / weight));
        self.anchors[cluster].for_each_entry(|column, value| out[column] += value);
    }

    /// Overwrites the row of `points` for each non-empty cluster with the cluster's mean.
    pub fn write_means(&self, points: &mut Matrix, exec: &Exec) -> Result<()> {
        let non_empty = points.rows_mut().enumerate().filter(|&(cluster, _)| self.stats[cluster].count > 0);
        exec.try_for_each(non_empty, self.totals.values.len(), |(cluster, point)| {
            self.write_mean(cluster, point);
            Ok(())
        })
    }

    /// Returns the mean of all rows, given the `means` from [`Self::write_means`]. At least one cluster must
    /// be non-empty.
    pub fn compute_grand_mean(&self, means: &Matrix) -> Result<Vec<f64>> {
        let non_empty = || means.rows().zip(&self.stats).filter(|(_, stats)| stats.count > 0);
        // Summing relative to the first mean prevents a large offset from reducing precision.
        let (first_mean, _) = non_empty().next().expect("at least one cluster must be non-empty");
        let mut grand_mean = memory::allocate_zeroed::<f64>(means.dim)?;
        let mut weight = 0.0;
        for (mean, stats) in non_empty() {
            weight += stats.weight;
            grand_mean
                .iter_mut()
                .zip(mean)
                .zip(first_mean)
                .for_each(|((sum, x), first_mean)| *sum += stats.weight * (x - first_mean));
        }
        grand_mean.iter_mut().zip(first_mean).for_each(|(sum, first_mean)| *sum = first_mean + *sum / weight);
        Ok(grand_mean)
    }

    /// Computes the inertia of `cluster` with respect to `center`.
    pub fn compute_inertia(&self, cluster: usize, center: &[f64]) -> Result<ValueWithMagnitude> {
        let total = self.totals.row(cluster);
        let stats = &self.stats[cluster];
        if stats.count == 0 {
            return Ok(ValueWithMagnitude::default());
        }
        let compute_at_offset = |offset: &[f64]| {
            let squared_norm = vector::compute_squared_norm(offset);
            ValueWithMagnitude {
                value: stats.squares - 2.0 * vector::compute_dot(offset, total) + stats.weight * squared_norm,
                magnitude: stats.gross_squares + stats.gross_weight * squared_norm,
            }
        };
        match &self.anchors[cluster] {
            Anchor::Zero => Ok(compute_at_offset(center)),
            anchor => with_scratch!(offset: Vec<f64> => {
                memory::get_scratch_slice(offset, center.len()).map(|offset| {
                    offset.copy_from_slice(center);
                    anchor.for_each_entry(|column, value| offset[column] -= value);
                    compute_at_offset(offset)
                })
            }),
        }
    }

    /// Adds the sums of a disjoint set of rows. Where the anchors differ, keeps that of the side with more
    /// weight.
    pub fn merge(&mut self, mut other: Self) -> Result<()> {
        let mut shift = memory::allocate_zeroed(self.totals.dim)?;
        for cluster in 0..self.stats.len() {
            let total = self.totals.row_mut(cluster);
            let other_total = other.totals.row_mut(cluster);
            let stats = &mut self.stats[cluster];
            let other_stats = &mut other.stats[cluster];
            let anchor = &mut self.anchors[cluster];
            let other_anchor = &mut other.anchors[cluster];
            if anchor != other_anchor {
                if other_stats.weight > stats.weight {
                    total.swap_with_slice(other_total);
                    std::mem::swap(stats, other_stats);
                    std::mem::swap(anchor, other_anchor);
                }
                shift.fill(0.0);
                other_anchor.for_each_entry(|column, value| shift[column] = value);
                anchor.for_each_entry(|column, value| shift[column] -= value);
                let added_squares = other_stats.weight * vector::compute_squared_norm(&shift);
                other_stats.squares += added_squares + 2.0 * vector::compute_dot(&shift, other_total);
                other_stats.gross_squares += added_squares;
                vector::add_scaled(&shift, other_stats.weight, other_total);
            }
            vector::add_scaled(other_total, 1.0, total);
            stats.add(other_stats);
        }
        Ok(())
    }
}

/// Whether the sums of a non-empty cluster satisfy `MIN_WEIGHT_RATIO` and `MIN_SCATTER_RATIO`.
fn is_precise(total: &[f64], stats: &ClusterStats) -> bool {
    if stats.count == 1
        && stats.gross_weight == 1.0
        && stats.weight == 1.0
        && stats.gross_squares == stats.squares
    {
        // The sum is a single row of weight 1, so it has no accumulated rounding error.
        return true;
    }
    let scatter =
        stats.squares - stats.weight * vector::compute_scaled_squared_norm(total, 1.0 / stats.weight);
    stats.weight >= MIN_WEIGHT_RATIO * stats.gross_weight
        && scatter >= MIN_SCATTER_RATIO * stats.gross_squares
        && scatter.is_finite()
}

/// Returns the indices of the clusters for which `is_selected` is true, and the first row of maximum weight
/// in each.
///
/// For any weights, that row's distance to the mean is at most `sqrt(cluster size)` times the cluster's
/// radius.
fn find_max_weight_rows(data: &View, labels: &[u32], is_selected: &[bool]) -> Result<(Vec<usize>, Vec<u32>)> {
    let reduce_stripe = |rows: Range<usize>| {
        let mut max_weight_rows: Vec<(f64, u32)> = memory::collect(is_selected.iter().map(|_| (0.0, 0)))?;
        for row in rows.filter(|&row| is_selected[labels[row] as usize]) {
            let best = &mut max_weight_rows[labels[row] as usize];
            if data.weight(row) > best.0 {
                *best = (data.weight(row), row as u32);
            }
        }
        Ok(max_weight_rows)
    };
    let max_weight_rows = data.exec.reduce(
        data.stripes(8 * is_selected.len()),
        data.n_rows,
        reduce_stripe,
        |earlier, later| {
            earlier
                .iter_mut()
                .zip(later)
                .filter(|(best, next)| next.0 > best.0)
                .for_each(|(best, next)| *best = next);
        },
    )?;
    Ok((0..is_selected.len())
        .filter(|&cluster| is_selected[cluster])
        .map(|cluster| (cluster, max_weight_rows[cluster].1))
        .unzip())
}
