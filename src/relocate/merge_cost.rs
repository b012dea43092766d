//! The cost of removing a center by merging its cluster with the nearest other cluster (Ward 1963).

use super::merge_targets::find_merge_targets;
use crate::Result;
use crate::lloyd::LloydParams;
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;

#[derive(Clone, Copy)]
pub(crate) struct Merge {
    /// The center that the merge removes.
    pub removed_center: usize,
    pub merge_target: usize,
    /// The inertia increase when `merge_target` moves to the mean of both clusters.
    pub cost: f64,
    /// The removed cluster's fraction of the combined weight.
    pub weight_fraction: f64,
}

/// Returns the inertia increase from merging two clusters, given their weights and the `squared_distance`
/// between their means.
///
/// The cost is bitwise symmetric, or rounding would determine which center of a pair is removed.
#[inline]
pub(crate) fn compute_ward_cost(squared_distance: f64, weight_a: f64, weight_b: f64) -> f64 {
    let min_weight = weight_a.min(weight_b);
    let max_weight = weight_a.max(weight_b);
    if min_weight > 0.0 {
        squared_distance * min_weight * (max_weight / (min_weight + max_weight))
    } else {
        0.0
    }
}

impl Merge {
    /// Returns the merge of the first of two clusters into the second.
    pub fn new(
        [removed_center, merge_target]: [usize; 2],
        [removed_weight, target_weight]: [f64; 2],
        squared_distance: f64,
    ) -> Self {
        let weight_fraction =
            if removed_weight > 0.0 { removed_weight / (removed_weight + target_weight) } else { 0.0 };
        let cost = compute_ward_cost(squared_distance, removed_weight, target_weight);
        Self { removed_center, merge_target, cost, weight_fraction }
    }

    /// Returns one merge per cluster, given the cluster `weights`. Requires at least two `centers`.
    pub fn compute_merge_costs(centers: &Matrix, weights: &[f64], exec: &Exec) -> Result<Vec<Self>> {
        Self::compute_candidate_costs(centers, weights, &Vec::from_iter(0..centers.len() as u32), exec)
    }

    /// Like [`Self::compute_merge_costs`], with one merge for each of the centers `candidates`.
    pub fn compute_candidate_costs(
        centers: &Matrix,
        weights: &[f64],
        candidates: &[u32],
        exec: &Exec,
    ) -> Result<Vec<Self>> {
        let create_merge = |(&removed, (target, squared_distance)): (&u32, (usize, f64))| {
            let clusters = [removed as usize, target];
            Self::new(clusters, clusters.map(|cluster| weights[cluster]), squared_distance)
        };
        Ok(candidates.iter().zip(find_merge_targets(centers, candidates, exec)?).map(create_merge).collect())
    }

    /// Returns the merge of the same clusters that removes the other center.
    pub fn reverse(self) -> Self {
        Self {
            removed_center: self.merge_target,
            merge_target: self.removed_center,
            weight_fraction: 1.0 - self.weight_fraction,
            ..self
        }
    }

    /// Moves `merge_target` by `step_fraction` of the distance to the combined mean.
    pub fn move_target(&self, centers: &mut Matrix, step_fraction: f64, params: &LloydParams) {
        let (removed, target) = centers.two_rows_mut(self.removed_center, self.merge_target);
        let fraction = step_fraction * self.weight_fraction;
        if fraction > 0.0 {
            params.move_center_with(target, removed, |current, other| current + fraction * (other - current));
        }
    }

    /// Calls [`Self::move_target`], then moves `removed_center` to `position`.
    pub fn apply(&self, centers: &mut Matrix, step_fraction: f64, position: &[f64], params: &LloydParams) {
        self.move_target(centers, step_fraction, params);
        centers.row_mut(self.removed_center).copy_from_slice(position);
    }
}
