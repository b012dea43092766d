//! The assigner that algorithms use. It delegates to the assigner of the current plan, and replaces it when
//! the work counters change the plan.

use super::assigner::{Assigner, Centers, Labels, MoveSink};
use super::bounds::elkan::Elkan;
use super::bounds::yinyang::Yinyang;
use super::exhaustive::Exhaustive;
use super::plan::work::WorkCounters;
use super::plan::{Plan, Pruning, ScorerKind, ScorerStats, Usage};
use super::prepared_plan::PreparedPlan;
use super::probe::{compute_current_plan, select_plan};
use super::projection::assigner::ProjectionAssigner;
use super::projection::cost::should_project_again;
use super::workspace::FitData;
use crate::Result;
use crate::kernel::LANES;
use crate::runtime::matrix::Matrix;

pub(crate) struct PlannedAssigner<'a> {
    data: FitData<'a>,
    usage: Usage,
    stats: ScorerStats,
    /// `None` until the first pass, because planning needs the centers.
    current: Option<(Plan, Box<dyn Assigner + 'a>)>,
}

/// Creates the assigner for `prepared.plan.pruning`, initialized with `labels`.
pub(super) fn create_assigner<'a>(
    prepared: PreparedPlan<'a>,
    labels: Labels,
) -> Result<Box<dyn Assigner + 'a>> {
    Ok(match prepared.plan.pruning {
        Pruning::None => Box::new(Exhaustive::new(prepared, labels)),
        Pruning::Projection { .. } => Box::new(ProjectionAssigner::new(prepared, labels)),
        Pruning::Yinyang | Pruning::Neighbors => Box::new(Yinyang::new(prepared, labels)?),
        Pruning::Elkan => Box::new(Elkan::new(prepared, labels)?),
    })
}

impl<'a> PlannedAssigner<'a> {
    pub fn new(data: FitData<'a>, usage: Usage) -> Self {
        Self { data, usage, stats: ScorerStats::default(), current: None }
    }

    /// Replans with the updated `stats`. Returns the plan with which `assigner` can continue, or `None` if it
    /// must be replaced.
    fn revise_plan(&self, plan: Plan, assigner: &mut dyn Assigner, k: usize) -> Option<Plan> {
        if matches!(plan.pruning, Pruning::Projection { .. }) && self.stats.is_projection_rejected {
            return None;
        }
        if plan.fallback.is_none() {
            return Some(plan);
        }
        let available_bytes =
            self.data.workspace.budget.available_bytes() + plan.compute_private_bytes(&self.data.shape(k));
        let revised = compute_current_plan(&self.data, k, self.usage, self.stats, available_bytes);
        match revised.scorer {
            _ if plan.pruning == Pruning::Elkan => (revised.pruning == Pruning::Elkan).then_some(plan),
            scorer if scorer == plan.scorer => Some(plan),
            scorer if Some(scorer) == plan.fallback => assigner.switch_to_fallback(),
            _ => None,
        }
    }

    /// Updates `stats` from the counters of a pass that ran with `plan`.
    fn update_stats(&mut self, plan: &Plan, work: WorkCounters, k: usize) {
        let pair_count = self.data.n_rows * k;
        // Late passes score few rows, nearly all of them ambiguous. Adding a fraction of a full pass to
        // `scored` keeps them from triggering a plan change.
        let overhead = WorkCounters { scored: work.scored + pair_count / LANES, ..work }.rerank_overhead();
        match (plan.scorer, plan.pruning) {
            (_, Pruning::Projection { direction_count }) => {
                self.stats.is_projection_rejected =
                    !should_project_again(self.data.shape(k), direction_count, work)
            }
            // The alternative to these bounds is to score most pairs.
            (_, Pruning::Elkan) => {
                self.stats.elkan_overhead =
                    Some(WorkCounters { scored: pair_count, ..work }.rerank_overhead())
            }
            (ScorerKind::Int16, pruning) => {
                self.stats.int16_overhead = Some(overhead);
                self.stats.active_fraction = match pruning {
                    Pruning::None => work.active_fraction(),
                    _ => Some(work.scored as f32 / pair_count as f32),
                };
            }
            (ScorerKind::Int8, _) => self.stats.int8_overhead = Some(overhead),
            _ => {}
        }
    }

    fn assigner(&self) -> &(dyn Assigner + 'a) {
        &*self.current.as_ref().expect("assign() must be called before labels or bounds are read").1
    }
}

impl Assigner for PlannedAssigner<'_> {
    fn assign(&mut self, centers: Centers, sink: &mut MoveSink) -> Result<WorkCounters> {
        let k = centers.points.len();
        let revised = self
            .current
            .take()
            .map(|(plan, mut assigner)| (self.revise_plan(plan, &mut *assigner, k), assigner));
        let (plan, mut assigner) = match revised {
            Some((Some(plan), assigner)) => (plan, assigner),
            outdated => {
                let labels =
                    outdated.map_or_else(|| Labels::new(&self.data), |(_, mut old)| Ok(old.take_labels()))?;
                let prepared = select_plan(self.data, centers.points, self.usage, &mut self.stats)?;
                (prepared.plan, create_assigner(prepared, labels)?)
            }
        };
        let work = assigner.assign(centers, sink)?;
        self.update_stats(&plan, work, k);
        self.current = Some((plan, assigner));
        Ok(work)
    }

    fn labels(&self) -> &Labels {
        self.assigner().labels()
    }

    fn take_labels(&mut self) -> Labels {
        self.stats = ScorerStats::default();
        self.current.take().map(|(_, mut assigner)| assigner.take_labels()).unwrap_or_default()
    }

    fn upper_bounds(&self) -> Option<&[f32]> {
        self.assigner().upper_bounds()
    }
}

/// Returns the index of the nearest center of each row, computed in one pass that `sink` runs.
pub(crate) fn compute_labels_with_sink(
    data: &FitData,
    centers: &Matrix,
    sink: &mut MoveSink,
) -> Result<Vec<u32>> {
    let mut assigner = PlannedAssigner::new(*data, Usage::Once);
    assigner.assign(Centers { points: centers, squared_shifts: &[] }, sink)?;
    Ok(assigner.take_labels().into_vec())
}

/// Returns the index of the nearest center of each row.
pub(crate) fn compute_labels(data: &FitData, centers: &Matrix) -> Result<Vec<u32>> {
    compute_labels_with_sink(data, centers, &mut |pass, _| pass.run_without_sums(data))
}
