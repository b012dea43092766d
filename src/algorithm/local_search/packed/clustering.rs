//! A clustering of packed rows, improved by Hartigan's method (Hartigan and Wong 1979).
//!
//! A row moves if that lowers the inertia once both means have shifted, and the means shift at once. That
//! takes fewer passes than Lloyd's algorithm, and each of its optima is also one of Lloyd's, but not the
//! reverse (Telgarsky and Vattani 2010).

use super::rows::{
    Line, PackedRows, compute_squared_distance, compute_strip_distances, load_line, move_toward,
};
use crate::kernel::{LANES, Lanes, simd};
use fearless_simd::{f32x16, prelude::*, u32x16};

/// A row stays if the other rows have less than this fraction of its cluster's weight, because rounding error
/// would dominate their mean.
const MIN_REMAINING_FRACTION: f32 = 1e-3;

/// The nearest of the centers added so far, for each row.
pub(super) struct Assignment {
    pub centers: Vec<Line>,
    labels: Vec<[u32; LANES]>,
    squared_distances: Vec<Line>,
    /// For each lane, the prefix sums over the strips of weight times squared distance.
    cumulative_costs: Vec<Line>,
}

impl Assignment {
    pub fn from_centers(rows: &PackedRows, centers: &[Line]) -> Self {
        let strip_count = rows.weights.len();
        let mut assignment = Self {
            centers: Vec::new(),
            labels: vec![[0; LANES]; strip_count],
            squared_distances: vec![[f32::MAX; LANES]; strip_count],
            cumulative_costs: vec![[0.0; LANES]; strip_count],
        };
        assignment.add_centers(rows, centers);
        assignment
    }

    pub fn add_centers(&mut self, rows: &PackedRows, centers: &[Line]) {
        let first_label = self.centers.len() / rows.point_len;
        let mut distances = vec![[0.0; LANES]; centers.len() / rows.point_len];
        simd!(s => {
            let mut costs = f32x16::splat(s, 0.0);
            for strip in 0..self.labels.len() {
                compute_strip_distances(s, rows.columns(strip), centers, &mut distances);
                let mut nearest = load_line(s, &self.squared_distances[strip]);
                let mut labels = u32x16::load_array_ref(s, &self.labels[strip]);
                for index in 0..distances.len() {
                    let distance = load_line(s, &distances[index]);
                    let is_nearer = distance.simd_lt(nearest);
                    nearest = is_nearer.select(distance, nearest);
                    labels = is_nearer.select(u32x16::splat(s, (first_label + index) as u32), labels);
                }
                nearest.store_array(&mut self.squared_distances[strip]);
                labels.store_array(&mut self.labels[strip]);
                costs = nearest.mul_add(load_line(s, &rows.weights[strip]), costs);
                costs.store_array(&mut self.cumulative_costs[strip]);
            }
        });
        self.centers.extend_from_slice(centers);
    }

    /// Samples a row with probability proportional to weight times squared distance. Each of `fractions` is
    /// uniform in [0, 1): the first selects the lane, and the second the strip.
    pub fn sample_row(&self, rows: &PackedRows, fractions: [f32; 2]) -> usize {
        let totals = &self.cumulative_costs[self.cumulative_costs.len() - 1];
        let mut lane_ends = *totals;
        (1..LANES).for_each(|lane| lane_ends[lane] += lane_ends[lane - 1]);
        let lane_target = fractions[0] * lane_ends[LANES - 1];
        let lane = lane_ends[..LANES - 1].partition_point(|&end| end <= lane_target);
        let strip_target = fractions[1] * totals[lane];
        let strip = self.cumulative_costs.partition_point(|ends| ends[lane] <= strip_target);
        // The index is out of range if all costs are zero.
        (strip * LANES + lane).min(rows.n_rows - 1)
    }
}

/// Labels, and the mean and the weight of each cluster.
pub(super) struct Clustering {
    pub centers: Vec<Line>,
    pub weights: Vec<f32>,
    pub inertia: f64,
    /// The decrease of `inertia` in the last pass.
    pub last_gain: f64,
    labels: Vec<[u32; LANES]>,
}

impl Clustering {
    /// Moves the centers of `assignment` to the means of their rows. An empty cluster keeps its center.
    pub fn from_assignment(rows: &PackedRows, assignment: Assignment) -> Self {
        let Assignment { mut centers, labels, cumulative_costs, .. } = assignment;
        let mut weights = vec![0.0; centers.len() / rows.point_len];
        let gain = move_to_means(rows, &labels, &mut centers, &mut weights);
        let inertia = f64::from(cumulative_costs[labels.len() - 1].iter().sum::<f32>()) - gain;
        Self { centers, weights, inertia, last_gain: f64::INFINITY, labels }
    }

    /// Applies Hartigan's rule to each row once.
    pub fn run_pass(&mut self, rows: &PackedRows) {
        let mut distances = vec![[0.0; LANES]; self.weights.len()];
        let mut gain = 0.0;
        simd!(s => for strip in 0..self.labels.len() {
            compute_strip_distances(s, rows.columns(strip), &self.centers, &mut distances);
            let row_weights = load_line(s, &rows.weights[strip]);
            let labels = u32x16::load_array_ref(s, &self.labels[strip]);
            let mut min_cost = f32x16::splat(s, f32::INFINITY);
            let mut targets = labels;
            for cluster in 0..distances.len() {
                let weight = f32x16::splat(s, self.weights[cluster]);
                let weight_change = labels.simd_eq(cluster as u32).select(-row_weights, row_weights);
                let cost = load_line(s, &distances[cluster]) * weight / (weight + weight_change);
                let is_lower = cost.simd_lt(min_cost);
                min_cost = is_lower.select(cost, min_cost);
                targets = is_lower.select(u32x16::splat(s, cluster as u32), targets);
            }
            let mut moving_lanes = row_weights.simd_gt(0.0).to_bitmask() & !targets.simd_eq(labels).to_bitmask();
            while moving_lanes != 0 {
                let lane = moving_lanes.trailing_zeros() as usize;
                moving_lanes &= moving_lanes - 1;
                gain += f64::from(self.try_move_row(s, rows, strip * LANES + lane, targets.to_array()[lane] as usize));
            }
        });
        self.inertia -= gain;
        self.last_gain = gain;
    }

    /// Moves `row` to the cluster `target` if that lowers the inertia, and returns the decrease. The costs
    /// are computed again, because earlier rows of the strip may have moved the centers.
    #[inline(always)]
    fn try_move_row<S: Lanes>(&mut self, s: S, rows: &PackedRows, row: usize, target: usize) -> f32 {
        let point = rows.point(row);
        let weight = rows.weights.as_flattened()[row];
        let source = self.labels.as_flattened()[row] as usize;
        let source_weight = self.weights[source] - weight;
        let target_weight = self.weights[target] + weight;
        if source_weight < MIN_REMAINING_FRACTION * self.weights[source] {
            return 0.0;
        }
        let source_lines = source * point.len()..(source + 1) * point.len();
        let target_lines = target * point.len()..(target + 1) * point.len();
        let saving = compute_squared_distance(s, point, &self.centers[source_lines.clone()])
            * self.weights[source]
            / source_weight;
        let cost = compute_squared_distance(s, point, &self.centers[target_lines.clone()])
            * self.weights[target]
            / target_weight;
        if saving <= cost {
            return 0.0;
        }
        move_toward(s, &mut self.centers[source_lines], point, -weight / source_weight);
        move_toward(s, &mut self.centers[target_lines], point, weight / target_weight);
        self.weights[source] = source_weight;
        self.weights[target] = target_weight;
        self.labels.as_flattened_mut()[row] = target as u32;
        weight * (saving - cost)
    }
}

/// Moves `centers` to the means of their rows. An empty cluster keeps its center. Writes the cluster weights
/// to `weights`, and returns the decrease in inertia.
pub(super) fn move_to_means(
    rows: &PackedRows,
    labels: &[[u32; LANES]],
    centers: &mut [Line],
    weights: &mut [f32],
) -> f64 {
    let point_len = rows.point_len;
    weights.fill(0.0);
    let mut sums = vec![[0.0; LANES]; centers.len()];
    let labels = &labels.as_flattened()[..rows.n_rows];
    let row_weights = &rows.weights.as_flattened()[..rows.n_rows];
    let mut gain = 0.0;
    simd!(s => {
        let sums = &mut sums[..];
        for ((point, &label), &weight) in rows.points().zip(labels).zip(row_weights) {
            let sum = &mut sums[label as usize * point_len..][..point.len()];
            for index in 0..point.len() {
                load_line(s, &point[index]).mul_add(weight, load_line(s, &sum[index])).store_array(&mut sum[index]);
            }
            weights[label as usize] += weight;
        }
        for cluster in (0..weights.len()).filter(|&cluster| weights[cluster] > 0.0) {
            let mean = &mut sums[cluster * point_len..][..point_len];
            let center = &mut centers[cluster * point_len..][..point_len];
            for line in mean.iter_mut() {
                (load_line(s, line) / weights[cluster]).store_array(line);
            }
            gain += f64::from(weights[cluster] * compute_squared_distance(s, mean, center));
            center.copy_from_slice(mean);
        }
    });
    gain
}
