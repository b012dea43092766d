//! Adapts the [`Solver`] to the [`Assigner`] trait, so that the Lloyd loop runs with size limits.

use super::dual_state::DualState;
use super::limits::Capacities;
use super::repair::Score;
use super::solver::{Goal, Solver};
use super::whole_rows::assign_whole_rows;
use crate::Result;
use crate::assign::{Assigner, Centers, FitData, Labels, MoveSink, WorkCounters};
use crate::lloyd::LocalBackend;

pub(super) struct BalancedAssigner<'a> {
    data: FitData<'a>,
    solver: Solver<'a>,
    /// With `Goal::Feasible`, split rows are only rounded, so weighted loads can miss their limits.
    pub goal: Goal,
    labels: Labels,
    /// The prices and the score of `labels`, once they come from [`assign_whole_rows`].
    whole_row_result: Option<(Vec<f64>, Score)>,
}

pub(super) type BalancedBackend<'a> = LocalBackend<'a, BalancedAssigner<'a>>;

impl<'a> BalancedAssigner<'a> {
    pub fn create_backend(
        data: FitData<'a>,
        capacities: &Capacities<'a>,
        dual: DualState,
        goal: Goal,
    ) -> Result<BalancedBackend<'a>> {
        let solver = Solver::new(data, capacities.clone(), dual);
        Ok(LocalBackend::with_assigner(
            data,
            Self { data, solver, goal, labels: Labels::new(&data)?, whole_row_result: None },
        ))
    }

    pub fn dual_state(&self) -> &DualState {
        &self.solver.state.dual
    }

    /// The prices that belong to the labels.
    pub fn prices(&self) -> &[f64] {
        self.whole_row_result.as_ref().map_or(&self.dual_state().prices, |(prices, _)| prices)
    }

    /// How far the labels are from the limits, as in [`Score::penalty`]. 0 if they were not repaired.
    pub fn penalty(&self) -> f64 {
        self.whole_row_result.as_ref().map_or(0.0, |(_, score)| score.penalty)
    }
}

impl Assigner for BalancedAssigner<'_> {
    fn assign(&mut self, centers: Centers, sink: &mut MoveSink) -> Result<WorkCounters> {
        self.solver.solve(centers.points, self.goal)?;
        let state = &self.solver.state;
        let Some(limits) = state.capacities.whole_row_limits.as_ref().filter(|_| self.goal == Goal::Optimal)
        else {
            return self.labels.apply_precomputed(&self.data, &state.allocation.labels, centers.points, sink);
        };
        let previous_labels = self.whole_row_result.is_some().then(|| self.labels.as_slice());
        let assignment = assign_whole_rows(state, limits, centers.points, previous_labels)?;
        self.whole_row_result = Some((assignment.prices, assignment.score));
        self.labels.apply_precomputed(&self.data, &assignment.labels, centers.points, sink)
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn take_labels(&mut self) -> Labels {
        std::mem::take(&mut self.labels)
    }
}
