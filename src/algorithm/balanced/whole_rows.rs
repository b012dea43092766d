//! Turns the solver's fractional optimum into labels whose weighted loads are within the limits.
//!
//! ```text
//! while rounding misplaces much of a heavy row, at most MAX_PIN_ROUNDS times:
//!     pin those rows to one cluster each (all heavy rows in the last round)
//!     if the pinned rows alone violate the limits: repair them alone
//!     solve the transportation problem for the other rows and the remaining capacities
//! repair the remaining violations, and lower the inertia by local search
//! if a violation remains in the first Lloyd iteration: pin all heavy rows, and search longer
//! if the labels of the previous Lloyd iteration are better: improve and return those instead
//! ```
//!
//! This is the generalized assignment problem, for which even feasibility is NP-hard. Pinning (a diving
//! heuristic) lets the solver move the many light rows that compensate for a heavy one, at minimum cost and
//! with prices that reproduce their labels. [`repair`](super::repair) then moves a few rows per cluster. The
//! last step makes the Lloyd iterations monotonic, so they cannot cycle and the last iterate is the best.

use super::allocation::Fragment;
use super::dual_state::DualState;
use super::limits::{Capacities, Supplies, sum_bounds};
use super::repair::{Packing, Repair, Score};
use super::solver::{Goal, Solver, SolverState};
use super::weighted_limits::{LoadBounds, WholeRowLimits};
use crate::Result;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;

/// A supply is heavy above this multiple of the mean supply. Compensating for less takes only a few rows.
const HEAVY_SUPPLY_FACTOR: f64 = 4.0;
/// Each round of pinning costs one solve.
const MAX_PIN_ROUNDS: usize = 3;

pub(super) struct WholeRowAssignment {
    pub labels: Vec<u32>,
    /// The prices of the last solve. Pinned and repaired rows may not have a label of minimum priced cost.
    pub prices: Vec<f64>,
    /// The penalty for the required bounds, and the inertia.
    pub score: Score,
}

/// Returns the best labels found from the optimum in `relaxed`. They are no worse than `previous_labels`, and
/// can violate `limits`.
pub(super) fn assign_whole_rows(
    relaxed: &SolverState,
    limits: &WholeRowLimits,
    centers: &Matrix,
    previous_labels: Option<&[u32]>,
) -> Result<WholeRowAssignment> {
    let problem = Problem { relaxed, limits, centers, is_last_resort: false };
    let solution = problem.pin_split_rows()?;
    let has_pinned_rows = solution.has_pinned_rows;
    let mut assignment = problem.repair_solution(solution)?;
    let Some(previous_labels) = previous_labels else {
        if assignment.score.penalty == 0.0 {
            return Ok(assignment);
        }
        let problem = Problem { is_last_resort: limits.is_strict(), ..problem };
        let retry = problem.pin_all_heavy_rows(&assignment.labels)?;
        return Ok(if retry.score.is_better_than(assignment.score) { retry } else { assignment });
    };
    let mut previous =
        problem.create_packing(relaxed.capacities.supplies, memory::concat(&[previous_labels])?)?;
    let previous_score = previous.compute_score(&limits.required)?;
    if assignment.labels == previous_labels || assignment.score.is_better_than(previous_score) {
        return Ok(assignment);
    }
    // The prices depend on where the heavy rows are, so they are computed again for the previous labels.
    if has_pinned_rows {
        assignment = problem.pin_all_heavy_rows(previous_labels)?;
        if assignment.score.is_better_than(previous_score) {
            return Ok(assignment);
        }
    }
    problem.create_repair(limits, &assignment.prices).minimize_cost(&mut previous)?;
    Ok(WholeRowAssignment {
        score: previous.compute_score(&limits.required)?,
        labels: previous.labels,
        ..assignment
    })
}

/// A rounded optimum of the transportation problem.
struct Solution {
    labels: Vec<u32>,
    /// The fragments of the rows that were split before rounding.
    fragments: Vec<Fragment>,
    dual: DualState,
    has_pinned_rows: bool,
}

struct Problem<'a> {
    relaxed: &'a SolverState<'a>,
    limits: &'a WholeRowLimits,
    centers: &'a Matrix,
    /// Whether a failure to meet the limits would be an error, which justifies a longer search.
    is_last_resort: bool,
}

impl Problem<'_> {
    fn is_heavy_supply(&self, supply: i64) -> bool {
        supply as f64 > HEAVY_SUPPLY_FACTOR * self.limits.mean_supply
    }

    fn is_heavy_row(&self, row: usize) -> bool {
        self.is_heavy_supply(self.relaxed.capacities.supplies.get(row))
    }

    fn create_packing<'b>(&'b self, supplies: Supplies<'b>, labels: Vec<u32>) -> Result<Packing<'b>> {
        Packing::new(self.relaxed.data, self.centers, supplies, labels)
    }

    fn create_repair<'b>(&self, limits: &'b WholeRowLimits, prices: &'b [f64]) -> Repair<'b> {
        Repair {
            required: &limits.required,
            preferred: &limits.preferred,
            prices,
            is_last_resort: self.is_last_resort,
        }
    }

    /// Pins rows and solves again, until rounding misplaces no heavy supply.
    fn pin_split_rows(&self) -> Result<Solution> {
        let SolverState { allocation, dual, .. } = self.relaxed;
        let mut solution = Solution {
            labels: memory::concat(&[&allocation.labels])?,
            fragments: allocation.fragments.clone(),
            dual: dual.clone(),
            has_pinned_rows: false,
        };
        let mut pinned_rows = Vec::new();
        for round in 1..=MAX_PIN_ROUNDS {
            let previous_count = pinned_rows.len();
            for fragments in solution.fragments.chunk_by(|a, b| a.row == b.row) {
                let row = fragments[0].row as usize;
                let misplaced = fragments.iter().filter(|fragment| fragment.cluster != solution.labels[row]);
                if self.is_heavy_supply(misplaced.map(|fragment| fragment.amount).sum()) {
                    pinned_rows.push(row);
                }
            }
            if pinned_rows.len() == previous_count {
                break;
            }
            pinned_rows.sort_unstable();
            let is_pinned = |row| {
                self.is_heavy_row(row) && (round == MAX_PIN_ROUNDS || pinned_rows.binary_search(&row).is_ok())
            };
            solution = self.solve_with_pins(&solution.labels, &solution.dual, is_pinned)?;
        }
        Ok(solution)
    }

    /// Pins every heavy row at its entry in `labels`, solves for the other rows, and repairs the result.
    fn pin_all_heavy_rows(&self, labels: &[u32]) -> Result<WholeRowAssignment> {
        self.repair_solution(self.solve_with_pins(labels, &self.relaxed.dual, |row| self.is_heavy_row(row))?)
    }

    /// Keeps the pinned rows at their `labels`, as far as the limits allow, and solves for the other rows.
    /// `dual` is the warm start.
    fn solve_with_pins(
        &self,
        labels: &[u32],
        dual: &DualState,
        is_pinned: impl Fn(usize) -> bool + Sync,
    ) -> Result<Solution> {
        let SolverState { data, capacities, .. } = self.relaxed;
        let (mut labels, pinned_loads) = capacities.supplies.with_row_mask(data, &is_pinned, |supplies| {
            let mut packing = self.create_packing(supplies, memory::concat(&[labels])?)?;
            let bounds = self.compute_pinned_bounds(&packing.loads);
            let repair = Repair {
                required: &bounds,
                preferred: &bounds,
                ..self.create_repair(self.limits, &dual.prices)
            };
            repair.reduce_violations(&mut packing)?;
            Ok((packing.labels, packing.loads))
        })?;
        let subtract_pinned_loads = |bounds: &[i64]| {
            bounds.iter().zip(&pinned_loads).map(|(bound, load)| (bound - load).max(0)).collect()
        };
        let lower = subtract_pinned_loads(&capacities.lower);
        let upper = subtract_pinned_loads(&capacities.upper);
        let total = capacities.total - pinned_loads.iter().sum::<i64>();
        capacities.supplies.with_row_mask(
            data,
            |row| !is_pinned(row),
            |supplies| {
                let mut solver =
                    Solver::new(*data, Capacities::from_bounds(lower, upper, total, supplies), dual.clone());
                solver.solve(self.centers, Goal::Optimal)?;
                let SolverState { allocation, dual, .. } = solver.state;
                for (row, label) in labels.iter_mut().enumerate().filter(|(row, _)| !is_pinned(*row)) {
                    *label = allocation.labels[row];
                }
                Ok(Solution { labels, fragments: allocation.fragments, dual, has_pinned_rows: true })
            },
        )
    }

    /// Returns bounds on the loads of the pinned rows, within which the others can complete every cluster.
    ///
    /// The lower bounds are 0 if the other rows can fill the current deficits. Otherwise those rows are
    /// divided among the clusters in proportion to the clusters' lower bounds.
    fn compute_pinned_bounds(&self, pinned_loads: &[i64]) -> LoadBounds {
        let LoadBounds { lower, upper } = &self.limits.preferred;
        let free_supply = self.relaxed.capacities.total - pinned_loads.iter().sum::<i64>();
        let deficit: i64 = lower.iter().zip(pinned_loads).map(|(bound, load)| (bound - load).max(0)).sum();
        let pinned_fraction = match deficit <= free_supply {
            true => 0.0,
            false => 1.0 - free_supply as f64 / sum_bounds(lower) as f64,
        };
        let lower = lower.iter().map(|&bound| (bound as f64 * pinned_fraction) as i64).collect();
        LoadBounds { lower, upper: upper.clone() }
    }

    fn repair_solution(&self, solution: Solution) -> Result<WholeRowAssignment> {
        let is_optimal = solution.fragments.is_empty() && !solution.has_pinned_rows;
        let mut packing = self.create_packing(self.relaxed.capacities.supplies, solution.labels)?;
        if !is_optimal || self.limits.preferred.sum_penalties(&packing.loads) > 0.0 {
            let repair = self.create_repair(self.limits, &solution.dual.prices);
            repair.reduce_violations(&mut packing)?;
            repair.minimize_cost(&mut packing)?;
        }
        let score = packing.compute_score(&self.limits.required)?;
        Ok(WholeRowAssignment { labels: packing.labels, prices: solution.dual.prices, score })
    }
}
