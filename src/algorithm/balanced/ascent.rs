//! Gradient ascent on the dual, which moves the prices close to the optimum before the flow starts.
//!
//! The flow alone is sufficient, but it needs one shortest path for each misallocated row. One sweep over the
//! candidate edges here moves rows in all clusters. Each price has a separate step size, which adapts as in
//! Rprop (Riedmiller and Braun 1993).

use super::candidate_edges::CandidateEdges;
use super::limits::Capacities;
use crate::Result;
use crate::runtime::executor::Exec;

/// The factor on a step size when the cluster's excess keeps its sign.
const STEP_INCREASE: f64 = 1.2;
/// The factor on a step size when the cluster's excess changes sign.
const STEP_DECREASE: f64 = 0.5;
/// One shortest path takes about as long as a sweep over `PATH_EDGES_PER_CLUSTER * k` edges.
const PATH_EDGES_PER_CLUSTER: f64 = 20.0;
/// The maximum price change, as a fraction of the cluster's largest cost gap. A larger change would move
/// rows that have no candidate edges.
const TRUST_REGION_FRACTION: f64 = 0.5;
/// Ascent stops after this many consecutive sweeps that each save less time than they take.
const MAX_NO_IMPROVEMENT: usize = 4;

/// The dual problem restricted to `candidates`. `loads` are the current loads, over all rows.
pub(super) struct DualAscent<'a> {
    pub candidates: &'a CandidateEdges,
    pub loads: &'a [i64],
    pub capacities: &'a Capacities<'a>,
    pub exec: &'a Exec<'a>,
}

/// Prices, and the gradient of the dual at those prices.
pub(super) struct DualIterate {
    pub prices: Vec<f64>,
    /// Each cluster's load at `prices`, minus its target load.
    excess: Vec<i64>,
    /// The L1 norm of `excess`.
    pub imbalance: f64,
}

/// The step size and the trust region of one price.
struct PriceStep {
    /// The price increase per unit of excess.
    rate: f64,
    min_price: f64,
    max_price: f64,
}

/// Statistics of the gaps in priced cost between the two best edges of the rows at one cluster's boundary.
#[derive(Clone, Default)]
struct GapStats {
    sum: f64,
    max: f64,
    count: f64,
    /// The total supply of those rows.
    supply: f64,
}

impl DualAscent<'_> {
    pub fn evaluate_prices(&self, prices: Vec<f64>) -> Result<DualIterate> {
        let mut excess = self.candidates.compute_loads_at_prices(&prices, self.loads, self.exec)?;
        for (cluster, load) in excess.iter_mut().enumerate() {
            *load -= self.capacities.compute_target_load(cluster, prices[cluster], *load);
        }
        let imbalance = excess.iter().map(|&excess| excess.abs() as f64).sum();
        Ok(DualIterate { prices, excess, imbalance })
    }

    /// Runs the ascent from `current`, and returns the prices of the iterate with the minimum imbalance.
    pub fn optimize_prices(&self, mut current: DualIterate, mean_supply: f64) -> Result<Vec<f64>> {
        let edges_per_path = PATH_EDGES_PER_CLUSTER * self.capacities.len() as f64;
        // The imbalance that shortest paths would remove in the time of one sweep.
        let break_even_gain = mean_supply * (1.0 + self.candidates.edges.len() as f64 / edges_per_path);
        let mut best_prices = current.prices.clone();
        let mut min_imbalance = current.imbalance;
        let mut no_improvement_count = 0;
        let mut steps = Vec::new();
        while no_improvement_count < MAX_NO_IMPROVEMENT
            && min_imbalance > MAX_NO_IMPROVEMENT as f64 * break_even_gain
        {
            if steps.is_empty() {
                steps = self.initialize_steps(&current);
            }
            let update_price = |(cluster, step): (usize, &PriceStep)| {
                let price = current.prices[cluster];
                let change = step.rate * current.excess[cluster] as f64;
                self.capacities.clip_price_at_zero(
                    cluster,
                    price,
                    (price + change).max(step.min_price).min(step.max_price),
                )
            };
            let next = self.evaluate_prices(steps.iter().enumerate().map(update_price).collect())?;
            for (step, (before, after)) in steps.iter_mut().zip(current.excess.iter().zip(&next.excess)) {
                step.rate *= match before.signum() * after.signum() {
                    1 => STEP_INCREASE,
                    0 => 1.0,
                    _ => STEP_DECREASE,
                };
            }
            let has_improved = min_imbalance - next.imbalance > break_even_gain;
            no_improvement_count = if has_improved { 0 } else { no_improvement_count + 1 };
            if next.imbalance <= min_imbalance {
                best_prices.clone_from(&next.prices);
                min_imbalance = next.imbalance;
            }
            current = next;
        }
        Ok(best_prices)
    }

    /// Estimates each cluster's step size and trust region from its [`GapStats`].
    fn initialize_steps(&self, DualIterate { prices, excess, .. }: &DualIterate) -> Vec<PriceStep> {
        let mut cluster_gaps = vec![GapStats::default(); prices.len()];
        for (_, edges) in self.candidates.iter() {
            let second = edges[1..]
                .iter()
                .min_by(|a, b| a.compute_priced_cost(prices).total_cmp(&b.compute_priced_cost(prices)))
                .expect("a supply node has at least 2 edges");
            let gap = (second.compute_priced_cost(prices) - edges[0].compute_priced_cost(prices)).abs();
            let supply = edges.iter().map(|edge| edge.flow).sum::<i64>() as f64;
            for center in [edges[0].center, second.center] {
                let gaps = &mut cluster_gaps[center as usize];
                gaps.sum += gap;
                gaps.max = gaps.max.max(gap);
                gaps.count += 1.0;
                gaps.supply += supply;
            }
        }
        let mut max_gaps: Vec<f64> = cluster_gaps.iter().map(|gaps| gaps.max).collect();
        let median_max_gap = *max_gaps.select_nth_unstable_by(prices.len() / 2, f64::total_cmp).1;
        let create_step = |((gaps, price), &excess): ((&GapStats, &f64), &i64)| {
            let mut radius = TRUST_REGION_FRACTION * gaps.max;
            let mut rate = gaps.sum / (gaps.count * gaps.supply).max(1.0);
            // The cluster's boundary rows have too little supply to estimate the required price change.
            if gaps.supply < 2.0 * excess.abs() as f64 {
                radius = radius.max(TRUST_REGION_FRACTION * median_max_gap);
                rate = radius / excess.abs() as f64;
            }
            PriceStep { rate, min_price: price - radius, max_price: price + radius }
        };
        cluster_gaps.iter().zip(prices).zip(excess).map(create_step).collect()
    }
}
