//! Agglomerative merging of a few dozen clusters by Ward's method (1963).
//!
//! The costs of all pairs are computed once. After a merge, the recurrence of Lance and Williams (1967) gives
//! the new cluster's costs from the old ones, 16 at a time and without reading the centers.

use super::rows::{Line, compute_strip_distances, load_line, move_toward};
use crate::kernel::{LANES, Lanes, simd};
use fearless_simd::{f32x16, prelude::*};

/// The number of bits in the mask that [`MergeCosts::find_minimum`] searches.
pub(super) const MAX_MERGED_CLUSTERS: usize = u64::BITS as usize;

/// Repeatedly merges the two clusters with the lowest Ward cost, and returns the centers of the last `k`.
pub(super) fn merge_clusters(mut centers: Vec<Line>, weights: &[f32], dim: usize, k: usize) -> Vec<Line> {
    let point_len = dim.div_ceil(LANES);
    debug_assert!(weights.len() <= MAX_MERGED_CLUSTERS);
    let mut is_removed = vec![false; weights.len()];
    simd!(s => {
        let mut costs = MergeCosts::new(s, &centers, weights, dim);
        for _ in k..weights.len() {
            let [target, removed] = costs.find_minimum(s);
            let fraction = costs.merge_pair(s, target, removed);
            let (head, tail) = centers.split_at_mut(removed * point_len);
            move_toward(s, &mut head[target * point_len..][..point_len], &tail[..point_len], fraction);
            is_removed[removed] = true;
        }
    });
    let mut is_removed = is_removed.into_iter().flat_map(|flag| std::iter::repeat_n(flag, point_len));
    centers.retain(|_| is_removed.next() == Some(false));
    centers
}

/// The symmetric matrix of Ward costs. The diagonal, the padding and removed clusters have infinite costs.
struct MergeCosts {
    /// Line `strip * cluster_count + cluster` holds the costs between `cluster` and the clusters of `strip`.
    lines: Vec<Line>,
    /// The cluster weights, one line for each strip.
    weights: Vec<Line>,
    cluster_count: usize,
}

impl MergeCosts {
    #[inline(always)]
    fn new<S: Lanes>(s: S, centers: &[Line], cluster_weights: &[f32], dim: usize) -> Self {
        let cluster_count = cluster_weights.len();
        let point_len = dim.div_ceil(LANES);
        let strip_count = cluster_count.div_ceil(LANES);
        let mut weights = vec![[0.0; LANES]; strip_count];
        weights.as_flattened_mut()[..cluster_count].copy_from_slice(cluster_weights);
        let mut lines = vec![[0.0; LANES]; strip_count * cluster_count];
        let mut columns = vec![[0.0; LANES]; dim];
        for strip in 0..strip_count {
            let lines = &mut lines[strip * cluster_count..][..cluster_count];
            let mut min_costs = [f32::INFINITY; LANES];
            for lane in 0..LANES.min(cluster_count - strip * LANES) {
                let center = &centers[(strip * LANES + lane) * point_len..].as_flattened()[..dim];
                for column in 0..dim {
                    columns[column][lane] = center[column];
                }
                min_costs[lane] = 0.0;
            }
            compute_strip_distances(s, &columns, centers, lines);
            let other_weights = load_line(s, &weights[strip]);
            for cluster in 0..cluster_count {
                let weight = cluster_weights[cluster];
                let factors = other_weights * weight / (other_weights + weight).max(f32::MIN_POSITIVE);
                let costs = (load_line(s, &lines[cluster]) * factors).max(load_line(s, &min_costs));
                costs.store_array(&mut lines[cluster]);
                if cluster / LANES == strip {
                    lines[cluster][cluster % LANES] = f32::INFINITY;
                }
            }
        }
        Self { lines, weights, cluster_count }
    }

    #[inline(always)]
    fn get_cost_mut(&mut self, cluster: usize, other: usize) -> &mut f32 {
        &mut self.lines[other / LANES * self.cluster_count + cluster][other % LANES]
    }

    /// Returns the two clusters with the lowest cost, in ascending order.
    #[inline(always)]
    fn find_minimum<S: Lanes>(&self, s: S) -> [usize; 2] {
        let mut minimum = f32::INFINITY;
        let mut first = 0;
        for strip in 0..self.weights.len() {
            // By symmetry, the clusters of later strips are not needed.
            let lines =
                &self.lines[strip * self.cluster_count..][..self.cluster_count.min((strip + 1) * LANES)];
            let mut minima = f32x16::splat(s, f32::INFINITY);
            for line in lines {
                minima = minima.min(load_line(s, line));
            }
            let strip_minimum = minima.reduce_min();
            let lane = minima.simd_eq(strip_minimum).to_bitmask().trailing_zeros() as usize;
            first = std::hint::select_unpredictable(strip_minimum < minimum, strip * LANES + lane, first);
            minimum = minimum.min(strip_minimum);
        }
        let mut matches = 0_u64;
        for strip in 0..self.weights.len() {
            let costs = load_line(s, &self.lines[strip * self.cluster_count + first]);
            matches |= costs.simd_eq(minimum).to_bitmask() << (strip * LANES);
        }
        let second = matches.trailing_zeros() as usize;
        [first.min(second), first.max(second)]
    }

    /// Merges the cluster `removed` into `target`, and returns its fraction of their total weight.
    #[inline(always)]
    fn merge_pair<S: Lanes>(&mut self, s: S, target: usize, removed: usize) -> f32 {
        let cluster_count = self.cluster_count;
        let target_weight = self.weights.as_flattened()[target];
        let removed_weight = self.weights.as_flattened()[removed];
        let merged_weight = target_weight + removed_weight;
        let merge_cost = *self.get_cost_mut(target, removed);
        let infinity = f32x16::splat(s, f32::INFINITY);
        for strip in 0..self.weights.len() {
            let weights = load_line(s, &self.weights[strip]);
            let lines = &mut self.lines[strip * cluster_count..][..cluster_count];
            let target_costs = load_line(s, &lines[target]);
            let removed_costs = load_line(s, &lines[removed]);
            let weighted_sums = target_costs * (weights + target_weight)
                + removed_costs * (weights + removed_weight)
                - weights * merge_cost;
            let costs = weighted_sums / (weights + merged_weight).max(f32::MIN_POSITIVE);
            let is_finite = target_costs.max(removed_costs).simd_lt(infinity);
            is_finite.select(costs, infinity).store_array(&mut lines[target]);
            infinity.store_array(&mut lines[removed]);
        }
        for other in 0..cluster_count {
            *self.get_cost_mut(other, target) = *self.get_cost_mut(target, other);
            *self.get_cost_mut(other, removed) = f32::INFINITY;
        }
        self.weights.as_flattened_mut()[target] = merged_weight;
        removed_weight / merged_weight.max(f32::MIN_POSITIVE)
    }
}
