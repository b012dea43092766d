//! Initializes 2-means on wide sparse rows with two sequential passes.
//!
//! Assigning a row costs O(stored entries), whereas a Lloyd iteration updates every column. Pass 1 assigns
//! each row by its direction from the overall mean, which prevents a small tight group from occupying one
//! cluster. Pass 2 applies Hartigan's rule (1975), which excludes a row's own contribution to its center.

use crate::Result;
use crate::data::View;
use crate::kernel::f64::sparse_pair_sums;
use crate::kernel::f64::vector;
use crate::kernel::tile::{SparseRow, with_values};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;

/// Running statistics of the two clusters. `sums[column][side]` is a weighted sum of rows.
#[derive(Default)]
struct ClusterPair {
    sums: Vec<[f64; 2]>,
    counts: [usize; 2],
    weights: [f64; 2],
    /// The squared norm of each cluster's sum.
    squared_norms: [f64; 2],
    /// The dot product of the two sums.
    sums_dot: f64,
}

/// A row with its weight, its squared norm and its dot products with the two sums.
struct RowStats<'a> {
    row: SparseRow<'a>,
    weight: f64,
    squared_norm: f64,
    dots: [f64; 2],
}

impl ClusterPair {
    /// Adds an unassigned row to an empty cluster if there is one. Otherwise selects the cluster whose sum
    /// has the larger dot product with (row - overall mean), per unit weight. Returns the cluster index.
    fn assign_row(&mut self, row_stats: &RowStats) -> usize {
        let compute_affinity = |side: usize| {
            let mean_dot = (self.squared_norms[side] + self.sums_dot) / (self.weights[0] + self.weights[1]);
            (row_stats.dots[side] - mean_dot) / self.weights[side]
        };
        let empty_side = self.counts.iter().position(|&count| count == 0);
        let side = empty_side.unwrap_or_else(|| usize::from(compute_affinity(1) > compute_affinity(0)));
        self.move_row(row_stats, None, side)
    }

    /// Hartigan's rule: moves the row out of `current_side` if that lowers the inertia, including the shift
    /// of both means. Returns its new cluster index.
    fn reassign_row(&mut self, row_stats: &RowStats, current_side: usize) -> usize {
        let compute_cost = |side: usize, weight_change: f64| {
            let weight = self.weights[side];
            let squared_distance = row_stats.squared_norm
                - (2.0 * row_stats.dots[side] - self.squared_norms[side] / weight) / weight;
            squared_distance * weight / (weight + weight_change)
        };
        let should_move = self.counts[current_side] > 1
            && compute_cost(1 - current_side, row_stats.weight)
                < compute_cost(current_side, -row_stats.weight);
        if should_move {
            self.move_row(row_stats, Some(current_side), 1 - current_side)
        } else {
            current_side
        }
    }

    /// Adds the row to cluster `to`, removes it from `from` if given, and returns `to`.
    fn move_row(
        &mut self,
        &RowStats { row, weight, squared_norm, dots }: &RowStats,
        from: Option<usize>,
        to: usize,
    ) -> usize {
        let mut weight_changes = [0.0; 2];
        (weight_changes[to], self.counts[to]) = (weight, self.counts[to] + 1);
        if let Some(from) = from {
            (weight_changes[from], self.counts[from]) = (-weight, self.counts[from] - 1);
        }
        for side in 0..2 {
            self.weights[side] += weight_changes[side];
            self.squared_norms[side] +=
                weight_changes[side] * (2.0 * dots[side] + weight_changes[side] * squared_norm);
        }
        self.sums_dot += weight_changes[0] * dots[1]
            + weight_changes[1] * dots[0]
            + weight_changes[0] * weight_changes[1] * squared_norm;
        sparse_pair_sums::add_row(row, weight_changes, &mut self.sums);
        to
    }
}

/// Returns the two cluster means, with shape (2, `dim`), after two passes in row order. The mean of a cluster
/// with zero weight is not finite.
///
/// Distances use the dot-product expansion, so cancellation degrades the result for rows that are close
/// together and far from the origin.
pub(super) fn compute_initial_centers(data: &View) -> Result<Matrix> {
    debug_assert!(data.is_sparse());
    let mut clusters = ClusterPair { sums: memory::allocate_zeroed(data.dim)?, ..ClusterPair::default() };
    let mut labels = vec![None; data.n_rows];
    let mut squared_norms = vec![0.0; data.n_rows];
    for _ in 0..2 {
        data.for_each_tile(0..data.n_rows, |first_row, tile| {
            for row_index in
                (first_row..first_row + tile.len()).filter(|&row_index| data.weight(row_index) > 0.0)
            {
                let row = tile.as_sparse().row(row_index - first_row);
                if labels[row_index].is_none() {
                    squared_norms[row_index] =
                        with_values!(row.1, values => vector::compute_squared_norm(values));
                }
                let row_stats = RowStats {
                    row,
                    weight: data.weight(row_index),
                    squared_norm: squared_norms[row_index],
                    dots: sparse_pair_sums::compute_dots(row, &clusters.sums),
                };
                labels[row_index] = Some(match labels[row_index] {
                    None => clusters.assign_row(&row_stats),
                    Some(current_side) => clusters.reassign_row(&row_stats, current_side),
                });
            }
            Ok(())
        })?;
    }
    let mut means = Matrix::zeros(2, data.dim)?;
    for (side, mean) in means.rows_mut().enumerate() {
        let inverse_weight = 1.0 / clusters.weights[side];
        mean.iter_mut()
            .zip(&clusters.sums)
            .for_each(|(out, column_sums)| *out = column_sums[side] * inverse_weight);
    }
    Ok(means)
}
