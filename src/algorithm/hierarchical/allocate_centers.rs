//! Allocates a node's centers to its child partitions.
//!
//! A compact partition needs fewer centers than a wide one of the same weight, and a partition of equal rows
//! needs one. In `d` dimensions, `k` centers leave a fraction `k^(-2/d)` of a partition's inertia (Zador
//! 1982). The total is minimal when each partition's count is proportional to `(weight * radius²)^(d / (d +
//! 2))`.

/// A radius is capped at this multiple of the median radius. Otherwise a few outliers would get all the
/// centers.
const MAX_RADIUS_RATIO: f64 = 3.0;

#[derive(Clone, Copy, Default)]
pub(super) struct PartitionStats {
    pub row_count: usize,
    pub weight: f64,
    /// The root mean squared distance from the rows to the partition's centroid.
    pub radius: f64,
}

/// The center count of each of the nonempty `partitions`: from 1 to its `row_count`, and at most `k` in
/// total.
pub(super) fn allocate_centers(partitions: &[PartitionStats], k: usize, dim: usize) -> Vec<usize> {
    debug_assert!(partitions.len() <= k);
    let max_radius = MAX_RADIUS_RATIO * compute_median_radius(partitions);
    let exponent = dim as f64 / (dim + 2) as f64;
    let demands: Vec<f64> = partitions
        .iter()
        .map(|stats| (stats.weight * (stats.radius / max_radius).min(1.0).powi(2)).powf(exponent))
        .collect();
    let mut counts = vec![1; partitions.len()];
    let mut remaining = k - partitions.len();
    // Centers that exceed a partition's row count are allocated again in the next round.
    while remaining > 0 {
        let has_capacity =
            |&index: &usize| counts[index] < partitions[index].row_count && demands[index] > 0.0;
        let eligible: Vec<usize> = (0..partitions.len()).filter(has_capacity).collect();
        if eligible.is_empty() {
            break;
        }
        let total_demand: f64 = eligible.iter().map(|&index| demands[index]).sum();
        let round_count = remaining as f64;
        let mut cumulative_demand = 0.0;
        let mut previous_count = 0;
        for index in eligible {
            // Rounding the cumulative count, not each term, makes the counts add up to `round_count`.
            cumulative_demand += demands[index];
            let cumulative_count = (cumulative_demand / total_demand * round_count).round() as usize;
            let added = (cumulative_count - previous_count).min(partitions[index].row_count - counts[index]);
            counts[index] += added;
            remaining -= added;
            previous_count = cumulative_count;
        }
    }
    counts
}

/// The median of the positive radii, weighted by `row_count`.
fn compute_median_radius(partitions: &[PartitionStats]) -> f64 {
    let mut sorted: Vec<&PartitionStats> = partitions.iter().filter(|stats| stats.radius > 0.0).collect();
    sorted.sort_by(|a, b| a.radius.total_cmp(&b.radius));
    let row_count: usize = sorted.iter().map(|stats| stats.row_count).sum();
    let mut cumulative_rows = 0;
    let median = sorted.into_iter().find(|stats| {
        cumulative_rows += stats.row_count;
        2 * cumulative_rows >= row_count
    });
    median.map_or(1.0, |stats| stats.radius)
}
