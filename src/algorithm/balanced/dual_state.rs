//! The warm start for a similar problem: the prices, and margins that estimate their error.

use super::candidate_edges::CandidateEdges;

/// A cluster's margin is at least this multiple of the largest reduced cost of an edge with flow there.
const MARGIN_FACTOR: f64 = 1.5;
/// The factor on all margins in [`DualState::decay_margins`].
const MARGIN_DECAY: f64 = 0.4;
/// In a sample with fewer rows per cluster, too few rows move to estimate the error of the prices.
const MIN_ROWS_PER_CLUSTER_FOR_MARGINS: usize = 256;

#[derive(Clone)]
pub(super) struct DualState {
    pub prices: Vec<f64>,
    /// For the rows of each cluster, the maximum increase in priced cost at which a center is a candidate.
    pub margins: Vec<f64>,
    /// The largest margins during the cold start, when the prices came from a smaller sample.
    sampling_margins: Vec<f64>,
    /// The mean squared distance over the last candidate edges.
    pub mean_cost: f64,
    /// The row count of the problem that produced the prices, or 0.
    pub n_rows: usize,
}

impl DualState {
    /// Creates zero prices with infinite margins for `k` clusters.
    pub fn new(k: usize) -> Self {
        Self {
            prices: vec![0.0; k],
            margins: vec![f64::INFINITY; k],
            sampling_margins: vec![0.0; k],
            mean_cost: 0.0,
            n_rows: 0,
        }
    }

    /// Creates a warm start from `prices` for `n_rows` rows, whose error is unknown.
    pub fn from_prices(prices: Vec<f64>, n_rows: usize) -> Self {
        let k = prices.len();
        Self { prices, sampling_margins: vec![f64::INFINITY; k], n_rows, ..Self::new(k) }
    }

    /// Sets the margins for a larger problem of `n_rows` rows. `sampling_margins` is a conservative estimate
    /// for it, because the sampling error of the prices decreases with the sample size.
    pub fn reset_margins(&mut self, n_rows: usize) {
        let k = self.prices.len();
        let median = *self.sampling_margins.clone().select_nth_unstable_by(k / 2, f64::total_cmp).1;
        let is_estimate_reliable = self.n_rows >= MIN_ROWS_PER_CLUSTER_FOR_MARGINS * k;
        for (margin, sampling_margin) in self.margins.iter_mut().zip(&mut self.sampling_margins) {
            let estimate = std::mem::take(sampling_margin).max(median);
            *margin = if is_estimate_reliable { estimate } else { f64::INFINITY };
        }
        self.n_rows = n_rows;
    }

    pub fn record_sampling_margins(&mut self) {
        for (sampling_margin, margin) in self.sampling_margins.iter_mut().zip(&self.margins) {
            *sampling_margin = sampling_margin.max(*margin);
        }
    }

    /// Returns a copy for a pass that generates edges only for violations and ties.
    pub fn with_zero_margins(&self) -> Self {
        Self { margins: vec![0.0; self.prices.len()], ..self.clone() }
    }

    /// Multiplies the finite margins by `MARGIN_DECAY`, and sets the infinite ones to 0.
    pub fn decay_margins(&mut self) {
        for margin in &mut self.margins {
            *margin = if margin.is_finite() { MARGIN_DECAY * *margin } else { 0.0 };
        }
    }

    /// Raises the margins to cover the reduced cost, at `self.prices`, of each edge with flow.
    pub fn widen_margins(&mut self, candidates: &CandidateEdges) {
        for (_, edges) in candidates.iter() {
            for edge in edges[1..].iter().filter(|edge| edge.flow > 0) {
                let reduced_cost =
                    edge.compute_priced_cost(&self.prices) - edges[0].compute_priced_cost(&self.prices);
                for center in [edge.center, edges[0].center].map(|center| center as usize) {
                    self.margins[center] = self.margins[center].max(MARGIN_FACTOR * reduced_cost);
                }
            }
        }
    }

    /// Updates `mean_cost`, and returns the largest edge cost of each center.
    pub fn record_costs(&mut self, candidates: &CandidateEdges) -> Vec<f64> {
        let mut max_costs = vec![0.0_f64; self.prices.len()];
        let mut cost_sum = 0.0;
        for edge in &candidates.edges {
            max_costs[edge.center as usize] = max_costs[edge.center as usize].max(edge.cost);
            cost_sum += edge.cost;
        }
        if !candidates.edges.is_empty() {
            self.mean_cost = cost_sum / candidates.edges.len() as f64;
        }
        max_costs
    }
}
