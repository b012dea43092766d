//! Solves the transportation problem: the minimum-cost allocation of rows to fixed centers within the limits.
//!
//! ```text
//! prices = the solution for a sample of 1 / SAMPLE_RATIO of the rows (recursively), or the previous prices
//! loop:
//!     edges = one pass over the data: for each row, the centers whose priced cost is below or near
//!             that of its current center
//!     if the limits hold and no edge has a negative reduced cost: stop
//!     prices = gradient ascent on the dual, restricted to edges
//!     allocation, prices = exact min-cost flow, restricted to edges
//!     if edges cannot carry the excess out of some clusters: raise the prices of those clusters
//! assign each split row to one of its clusters
//! ```
//!
//! The full linear program has `n_rows * k` variables, but at nearly optimal prices only the rows near a
//! cluster boundary can change cluster. Each round therefore solves the problem exactly
//! ([`flow`](super::flow)) on a short list of [`candidate_edges`](super::candidate_edges). The list always
//! includes the current assignment of its rows, so once the limits hold, no round raises the cost or violates
//! a limit. A *violation* is a row whose current center does not have the minimum priced cost. If a pass
//! finds none, complementary slackness proves the allocation optimal for the full problem.
//!
//! This is column generation, as in the shortlist method of Gottschlich and Schuhmacher (2014). The initial
//! prices come from nested samples (Mérigot 2011), which keeps the first list short.

use super::allocation::Allocation;
use super::ascent::DualAscent;
use super::candidate_edges::{CandidateEdge, CandidateEdges};
use super::dual_state::DualState;
use super::edge_generator::EdgeGenerator;
use super::flow::{InfeasibleCut, MinCostFlow};
use super::limits::Capacities;
use super::network::Network;
use super::rounding;
use super::sample::Sample;
use crate::Result;
use crate::assign::{FitData, MinCostSearcher, PackedCandidates, PricedCenters};
use crate::runtime::matrix::Matrix;

/// The ratio between the row counts of two consecutive nested samples.
pub(super) const SAMPLE_RATIO: usize = 4;
/// The minimum row count of a nested sample, per cluster.
const MIN_SAMPLE_ROWS_PER_CLUSTER: usize = 4;
/// `Goal::Feasible` accepts prices with at most `n_rows / ROWS_PER_ACCEPTED_VIOLATION` violations.
const ROWS_PER_ACCEPTED_VIOLATION: usize = 8;
/// Margins stop decaying at `n_rows / ROWS_PER_FINAL_VIOLATION` violations. With a shrinking edge list, the
/// last few violations took four times as many rounds.
const ROWS_PER_FINAL_VIOLATION: usize = 64;
/// The minimum `dim` for dual ascent. Below it a cluster has few neighbors, so shortest paths are fast and
/// price changes propagate slowly: ascent measured slower than the flow alone.
const MIN_ASCENT_DIM: usize = 8;
/// Few problems need more rounds than this. Afterward the edge budget doubles every `ROUNDS_PER_DOUBLING`
/// rounds, so that the edge list eventually is complete.
const MAX_ROUNDS_BEFORE_DOUBLING: usize = 48;
const ROUNDS_PER_DOUBLING: usize = 4;
/// After this many doublings the edge list is complete, and any remaining violation is rounding error in
/// prices that are far larger than the row's costs.
const MAX_DOUBLINGS: usize = 24;
/// The trial price increase of the line search, as a multiple of the largest edge cost or absolute price.
/// It is large, so that few line searches cover any distance between clusters.
const TRIAL_INCREASE_FACTOR: f64 = 16.0;

/// The stopping criterion of [`Solver::solve`].
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    /// The limits hold, and the cost is close to the minimum.
    Feasible,
    /// The limits hold, and the prices prove that the cost is the minimum.
    Optimal,
}

pub(super) struct Solver<'a> {
    searcher: MinCostSearcher<'a>,
    pub state: SolverState<'a>,
}

/// The state that persists between rounds, and between calls to [`Solver::solve`] as a warm start.
pub(super) struct SolverState<'a> {
    pub data: FitData<'a>,
    pub capacities: Capacities<'a>,
    pub dual: DualState,
    pub allocation: Allocation,
    /// Whether the limits hold, and only clusters at a limit have a nonzero price.
    is_feasible: bool,
    /// The edge list of the previous round.
    previous_edges: CandidateEdges,
    /// The prices at which the flow of the previous round started.
    flow_start_prices: Vec<f64>,
    pass_count: u32,
}

impl<'a> Solver<'a> {
    pub fn new(data: FitData<'a>, capacities: Capacities<'a>, dual: DualState) -> Self {
        Self {
            searcher: MinCostSearcher::for_many_passes(data),
            state: SolverState {
                data,
                capacities,
                flow_start_prices: dual.prices.clone(),
                dual,
                allocation: Allocation::default(),
                is_feasible: false,
                previous_edges: CandidateEdges::default(),
                pass_count: 0,
            },
        }
    }

    /// Allocates the rows to `centers`, starting from the previous allocation and prices.
    pub fn solve(&mut self, centers: &Matrix, goal: Goal) -> Result<()> {
        let state = &mut self.state;
        let is_cold_start = state.allocation.labels.is_empty();
        if is_cold_start {
            state.initialize_prices(centers)?;
        }
        let packed_centers = self.searcher.pack_centers(centers)?;
        for round in 0_usize.. {
            let doublings = round.saturating_sub(MAX_ROUNDS_BEFORE_DOUBLING).div_ceil(ROUNDS_PER_DOUBLING);
            let candidates = state.generate_edges(&packed_centers, &state.dual.clone(), 1 << doublings)?;
            let violation_count = candidates.violation_count;
            // In round 0 the prices belong to other centers, and `Goal::Optimal` must break their ties.
            let is_optimal =
                state.is_feasible && violation_count == 0 && (round > 0 || goal == Goal::Feasible);
            if is_optimal || state.is_feasible && doublings == MAX_DOUBLINGS {
                break;
            }
            if doublings == 0
                && (round == 0 || violation_count > state.data.n_rows / ROWS_PER_FINAL_VIOLATION)
            {
                state.dual.decay_margins();
            }
            match state.solve_restricted_problem(candidates, goal, doublings == 0)? {
                Some(cut) if doublings == 0 => state.raise_cut_prices(&packed_centers, &cut)?,
                Some(_) => state.allocation.force_feasibility(&state.capacities),
                None => {
                    if is_cold_start {
                        state.dual.record_sampling_margins();
                    }
                    let is_nearly_optimal =
                        violation_count <= state.data.n_rows / ROWS_PER_ACCEPTED_VIOLATION;
                    if goal == Goal::Feasible && (is_nearly_optimal || !is_cold_start) {
                        break;
                    }
                }
            }
        }
        if goal == Goal::Optimal && state.capacities.whole_row_limits.is_some() {
            // The repair follows, and its edges count toward the same memory bound.
            state.previous_edges = CandidateEdges::default();
        }
        rounding::round_split_rows(&mut state.allocation);
        Ok(())
    }
}

impl SolverState<'_> {
    /// Computes initial prices on a sample, unless `self.dual` comes from a problem of about that size.
    fn initialize_prices(&mut self, centers: &Matrix) -> Result<()> {
        let k = centers.len();
        let solved_size = self.dual.n_rows;
        let sample_size = self.data.n_rows / SAMPLE_RATIO / k * k;
        if k > 1
            && sample_size >= MIN_SAMPLE_ROWS_PER_CLUSTER * k
            && sample_size > solved_size + solved_size / 2
        {
            let sample = Sample::draw(&self.data, &self.capacities, sample_size, sample_size as u64)?;
            let mut solver =
                Solver::new(sample.to_fit_data(&self.data), sample.capacities.clone(), self.dual.clone());
            solver.solve(centers, Goal::Feasible)?;
            self.dual = solver.state.dual;
        }
        self.dual.reset_margins(self.data.n_rows);
        self.flow_start_prices.clone_from(&self.dual.prices);
        Ok(())
    }

    /// Makes one pass over the data at the prices and margins of `dual`. The first pass also sets the labels.
    fn generate_edges(
        &mut self,
        packed_centers: &PackedCandidates,
        dual: &DualState,
        budget_factor: usize,
    ) -> Result<CandidateEdges> {
        let has_labels = !self.allocation.labels.is_empty();
        if !has_labels {
            self.allocation.labels = self.data.exec.allocate_zeroed(self.data.n_rows)?;
        }
        self.pass_count = self.pass_count.wrapping_add(1);
        let generator = EdgeGenerator {
            data: &self.data.view,
            centers: &PricedCenters::new(packed_centers, &dual.prices, &dual.margins, dual.mean_cost),
            dual,
            supplies: self.capacities.supplies,
            previous_edges: &self.previous_edges,
            has_labels,
            budget_factor,
            salt: self.pass_count,
        };
        let candidates = generator.generate_edges(&mut self.allocation)?;
        if !has_labels {
            let Capacities { supplies, .. } = self.capacities;
            self.allocation.loads =
                supplies.sum_by_label(&self.data, &self.allocation.labels, self.capacities.len())?;
        }
        Ok(candidates)
    }

    /// Solves the problem restricted to `candidates`, with all other rows fixed. Returns the cut if that
    /// problem is infeasible.
    ///
    /// `use_heuristics` enables the choice of start prices, dual ascent and price centering. It is false
    /// after `MAX_ROUNDS_BEFORE_DOUBLING` rounds.
    fn solve_restricted_problem(
        &mut self,
        mut candidates: CandidateEdges,
        goal: Goal,
        use_heuristics: bool,
    ) -> Result<Option<InfeasibleCut>> {
        let k = self.capacities.len();
        let exec = self.data.exec;
        let dual = &mut self.dual;
        dual.widen_margins(&candidates);
        let ascent = DualAscent {
            candidates: &candidates,
            loads: &self.allocation.loads,
            capacities: &self.capacities,
            exec,
        };
        let mut start = ascent.evaluate_prices(dual.prices.clone())?;
        // A flow on too few edges can end at prices far from the optimum. They reveal the missing edges, but
        // the prices before that flow may be the better start.
        if use_heuristics && self.is_feasible && candidates.violation_count > k {
            let previous = ascent.evaluate_prices(self.flow_start_prices.clone())?;
            start = if previous.imbalance < start.imbalance { previous } else { start };
        }
        let mean_supply = self.capacities.total as f64 / self.data.n_rows as f64;
        let use_ascent = use_heuristics && self.data.dim >= MIN_ASCENT_DIM;
        self.flow_start_prices =
            if use_ascent { ascent.optimize_prices(start, mean_supply)? } else { start.prices };
        candidates.assign_to_min_cost_edges(&self.flow_start_prices, &mut self.allocation.loads);
        let max_costs = dual.record_costs(&candidates);
        let network = Network::new(&mut candidates, k, exec)?;
        let mut flow =
            MinCostFlow::new(network, &self.capacities, &self.flow_start_prices, &self.allocation.loads);
        let cut = flow.route_excess(exec)?;
        self.is_feasible = cut.is_none();
        if goal == Goal::Optimal && self.is_feasible && use_heuristics {
            flow.break_price_ties(&max_costs);
        }
        let prices = flow.normalize_prices();
        self.allocation.loads = flow.compute_loads();
        dual.widen_margins(&candidates);
        dual.prices = prices;
        self.allocation.apply_flows(&candidates, self.capacities.supplies);
        self.previous_edges = candidates;
        Ok(cut)
    }

    /// Raises the prices inside `cut` by the smallest increase at which more than `cut.excess` leaves it.
    ///
    /// This is a line search on the dual. A pass at a much higher trial price finds the breakpoint of each
    /// row: the increase at which its minimum-cost center is outside the cut.
    fn raise_cut_prices(&mut self, packed_centers: &PackedCandidates, cut: &InfeasibleCut) -> Result<()> {
        let costs = self.previous_edges.edges.iter().map(|edge| edge.cost);
        let magnitudes = costs.chain(self.dual.prices.iter().map(|price| price.abs()));
        let trial_increase = TRIAL_INCREASE_FACTOR * magnitudes.fold(self.dual.mean_cost, f64::max);
        let mut trial_dual = self.dual.with_zero_margins();
        cut.raise_prices(&mut trial_dual.prices, trial_increase);
        let previous_edges = std::mem::take(&mut self.previous_edges);
        let trial_edges = self.generate_edges(packed_centers, &trial_dual, 1)?;
        let prices = &self.dual.prices;
        let is_in_cut = |edge: &CandidateEdge| cut.contains_cluster[edge.center as usize];
        let mut breakpoints = Vec::new();
        for (_, edges) in trial_edges.iter().filter(|(_, edges)| !is_in_cut(&edges[0])) {
            let leaving_edges = edges.iter().filter(|edge| edge.flow > 0 && is_in_cut(edge));
            let exit_cost = edges[0].compute_priced_cost(prices);
            breakpoints
                .extend(leaving_edges.map(|edge| (exit_cost - edge.compute_priced_cost(prices), edge.flow)));
        }
        self.data.exec.sort(&mut breakpoints, |a, b| a.0.total_cmp(&b.0))?;
        let mut remaining_excess = cut.excess;
        let first_sufficient = breakpoints.iter().find(|(_, flow)| {
            remaining_excess -= flow;
            remaining_excess < 0
        });
        let increase =
            first_sufficient.or(breakpoints.last()).map_or(trial_increase, |(increase, _)| increase.max(0.0));
        cut.raise_prices(&mut self.dual.prices, increase);
        self.dual.margins.fill(f64::INFINITY);
        self.previous_edges = previous_edges;
        Ok(())
    }
}
