//! Lloyd's algorithm on packed rows, with approximate limits on the cluster weights.
//!
//! Each cluster has a price, which is added to its squared distances. An iteration computes all distances
//! once, and then takes a few steps of gradient ascent on the prices. Each cluster's step size adapts to the
//! signs of its gradient (Jacobs 1988).

use super::clustering::move_to_means;
use super::rows::{Line, PackedRows, compute_strip_distances, load_line};
use crate::kernel::{LANES, simd};
use fearless_simd::{f32x16, prelude::*, u32x16};
use std::ops::RangeInclusive;

/// A start has converged when an iteration changes its inertia by less than this fraction.
const TOLERANCE: f64 = 1e-4;
/// The ascent steps in each iteration. Five gave no better starts.
const STEPS_PER_ITERATION: usize = 3;
/// At first, an excess of one mean cluster weight raises a price by this fraction of the mean squared
/// distance.
const INITIAL_STEP: f32 = 0.2;
/// The factors on a step size after the gradient keeps its sign, and after it changes its sign.
const STEP_INCREASE: f32 = 1.3;
const STEP_DECREASE: f32 = 0.6;
/// Limits that differ by less than this weight, as those of equal sizes do, count as one target.
const MIN_LIMIT_WIDTH: f32 = 1.5;

/// Centers with their prices.
pub(super) struct PricedClustering {
    pub centers: Vec<Line>,
    pub prices: Vec<f32>,
    /// An estimate of the inertia within the limits.
    pub inertia: f64,
    /// The decrease of `inertia` in the last iteration.
    last_gain: f64,
    /// The price change of each cluster for each unit of excess weight.
    step_sizes: Vec<f32>,
    /// The weight by which each cluster exceeded its target in the last step.
    excesses: Vec<f32>,
}

impl PricedClustering {
    pub fn from_centers(rows: &PackedRows, centers: Vec<Line>) -> Self {
        let k = centers.len() / rows.point_len;
        Self {
            centers,
            prices: vec![0.0; k],
            inertia: f64::INFINITY,
            last_gain: f64::INFINITY,
            step_sizes: Vec::new(),
            excesses: vec![0.0; k],
        }
    }

    /// Runs up to `max_iterations` iterations, until the inertia changes by less than `TOLERANCE`.
    pub fn run_iterations(
        &mut self,
        rows: &PackedRows,
        limits: &[RangeInclusive<f32>],
        max_iterations: usize,
    ) {
        for _ in 0..max_iterations {
            if self.last_gain.abs() < TOLERANCE * self.inertia {
                break;
            }
            self.run_iteration(rows, limits);
        }
    }

    /// Updates the prices, and moves the centers to the means of their rows. `limits` holds the allowed
    /// fraction of the total weight for each cluster.
    fn run_iteration(&mut self, rows: &PackedRows, limits: &[RangeInclusive<f32>]) {
        let k = limits.len();
        let mut distances = vec![[0.0; LANES]; rows.weights.len() * k];
        simd!(s => for (strip, out) in distances.chunks_exact_mut(k).enumerate() {
            compute_strip_distances(s, rows.columns(strip), &self.centers, out);
        });
        let mut labels = vec![[0; LANES]; rows.weights.len()];
        let mut loads = vec![0.0; k];
        let mut inertia = 0.0;
        for _ in 0..STEPS_PER_ITERATION {
            let priced_cost = assign_rows(rows, &distances, &self.prices, &mut labels, &mut loads);
            if self.step_sizes.is_empty() {
                let mean_cost = priced_cost / rows.n_rows as f32;
                self.step_sizes = vec![INITIAL_STEP * mean_cost * k as f32 / rows.n_rows as f32; k];
            }
            inertia = f64::from(priced_cost - self.update_prices(&loads, limits, rows.n_rows as f32));
        }
        inertia -= move_to_means(rows, &labels, &mut self.centers, &mut loads);
        self.last_gain = self.inertia - inertia;
        self.inertia = inertia;
    }

    /// Takes one step of gradient ascent. Returns the sum of price times target weight before the step, minus
    /// the estimated gain of the step.
    fn update_prices(&mut self, loads: &[f32], limits: &[RangeInclusive<f32>], total_weight: f32) -> f32 {
        let mut offset = 0.0;
        for (cluster, limit) in limits.iter().enumerate() {
            let min_load = limit.start() * total_weight;
            let max_load = limit.end() * total_weight;
            let price = self.prices[cluster];
            let target_load = match price {
                0.0 => loads[cluster].max(min_load).min(max_load),
                0.0.. => max_load,
                _ => min_load,
            };
            let excess = loads[cluster] - target_load;
            let agreement = excess * std::mem::replace(&mut self.excesses[cluster], excess);
            if agreement != 0.0 {
                self.step_sizes[cluster] *= if agreement > 0.0 { STEP_INCREASE } else { STEP_DECREASE };
            }
            let step = self.step_sizes[cluster] * excess;
            // The target load is discontinuous at a price of 0.
            let crosses_zero = price * (price + step) < 0.0 && max_load - min_load >= MIN_LIMIT_WIDTH;
            self.prices[cluster] = if crosses_zero { 0.0 } else { price + step };
            offset += price * target_load - (self.prices[cluster] - price) * excess;
        }
        offset
    }
}

/// Labels each row with the cluster of minimum distance plus price, and writes the weight of each cluster to
/// `loads`. Returns the weighted sum of those minima.
fn assign_rows(
    rows: &PackedRows,
    distances: &[Line],
    prices: &[f32],
    labels: &mut [[u32; LANES]],
    loads: &mut [f32],
) -> f32 {
    let k = prices.len();
    simd!(s => {
        let zero = f32x16::splat(s, 0.0);
        let mut costs = zero;
        for strip in 0..labels.len() {
            let distances = &distances[strip * k..][..k];
            let mut min_costs = f32x16::splat(s, f32::INFINITY);
            let mut nearest = u32x16::splat(s, 0);
            for cluster in 0..k {
                let cost = load_line(s, &distances[cluster]) + prices[cluster];
                nearest = cost.simd_lt(min_costs).select(u32x16::splat(s, cluster as u32), nearest);
                min_costs = min_costs.min(cost);
            }
            nearest.store_array(&mut labels[strip]);
            costs = min_costs.mul_add(load_line(s, &rows.weights[strip]), costs);
        }
        for cluster in 0..k {
            let mut sums = zero;
            for (labels, weights) in labels.iter().zip(&rows.weights) {
                sums += u32x16::load_array_ref(s, labels).simd_eq(cluster as u32).select(load_line(s, weights), zero);
            }
            loads[cluster] = sums.reduce_sum();
        }
        costs.reduce_sum()
    })
}
