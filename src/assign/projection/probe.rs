//! Decides whether to search by projection, and with how many directions, from the work that a sample needs.

use super::ProjectedCenters;
use super::cost::CostEstimator;
use super::search::{ProjectedSearch, SearchGoal};
use crate::Result;
use crate::assign::groups::find_duplicates;
use crate::assign::plan::tuning::Mechanism;
use crate::assign::plan::work::WorkCounters;
use crate::assign::plan::{Shape, Usage};
use crate::assign::probe::{SAMPLE_ROWS, select_sample};
use crate::assign::workspace::FitData;
use crate::kernel::projection::PANEL;
use crate::kernel::projection::basis::{MAX_DIM, MAX_DIRECTIONS};
use crate::runtime::matrix::Matrix;
use std::iter::successors;
use std::ops::RangeInclusive;

/// Maximum `result_count`. The cost model omits keeping the best scores sorted, which dominates above it.
const MAX_RESULT_COUNT: usize = 16;
/// Candidates per result whose distances a trial computes. They lower the cutoff nearly to its final value.
const COMPUTED_CANDIDATES_PER_RESULT: usize = 8;
/// Maximum cost of the first trial, as a fraction of a full scan of all rows. It is lost if the trial fails.
const MAX_TRIAL_FRACTION: f32 = 0.02;
/// Maximum cost of the first trial, as a fraction of one thread's part of that scan. A trial is mostly
/// serial.
const MAX_SERIAL_TRIAL_FRACTION: f32 = 0.15;
/// Maximum cost of the first trial, as a fraction of a full scan of one batch. Its result serves all batches
/// of a fit, of which there are usually over 100.
const MAX_BATCH_TRIAL_FRACTION: f32 = 0.2;
/// The direction count of the first trial, if the shape allows it.
const INITIAL_DIRECTIONS: usize = 8 * PANEL;
/// Minimum columns and centers per direction. With more directions, projecting costs nearly as much as a full
/// scan.
const MIN_COLUMNS_PER_DIRECTION: usize = 2;
const MIN_CENTERS_PER_DIRECTION: usize = 4;
/// The direction count is halved if `SearchCost::candidate_ratio` is below this range, and doubled if it is
/// above. The range assumes that halving multiplies the number of candidates by about five.
const BALANCED_CANDIDATE_RATIO: RangeInclusive<f32> = 0.1..=1.25;
/// The direction count is not doubled after a trial whose cost exceeds the limit by more than this factor.
const MAX_COST_EXCESS: f32 = 3.0;

/// The search whose work a trial counts.
#[derive(Clone, Copy)]
pub(in crate::assign) enum ProbeQuery<'a> {
    Nearest {
        result_count: usize,
    },
    /// The centers within the normalized squared distance in `squared_limits`, which has one for each row.
    Range {
        squared_limits: &'a [f32],
    },
}

impl ProbeQuery<'_> {
    pub(super) fn create_estimator(self, shape: Shape) -> CostEstimator {
        let result_count = if let Self::Nearest { result_count } = self { result_count } else { 1 };
        CostEstimator { shape, result_count }
    }
}

/// Returns the projected centers if they are estimated to answer `query` faster than the other plans for
/// `usage`.
pub(in crate::assign) fn probe_projection(
    data: &FitData,
    centers: &Matrix,
    usage: Usage,
    query: ProbeQuery,
) -> Result<Option<ProjectedCenters>> {
    let shape = data.shape(centers.len());
    let estimator = query.create_estimator(shape);
    let result_count = estimator.result_count;
    let is_supported = !data.is_sparse() && shape.dim <= MAX_DIM && result_count <= MAX_RESULT_COUNT;
    if !is_supported || !shape.is_enabled(Mechanism::Projection) {
        return Ok(None);
    }
    let max_trial_fraction = compute_max_trial_fraction(usage, data.exec.thread_count());
    let Some(mut direction_count) = select_initial_count(&estimator, max_trial_fraction) else {
        return Ok(None);
    };
    let hidden = if result_count == 1 && !usage.reads_scores() {
        find_duplicates(centers, data.exec)?
    } else {
        Vec::new()
    };
    let mut tried_counts = Vec::new();
    let mut best = None;
    let mut best_cost = estimator.compute_max_cost();
    while !tried_counts.contains(&direction_count) && is_viable(&estimator, direction_count, best_cost) {
        tried_counts.push(direction_count);
        let Some(projected) = ProjectedCenters::new(data, centers, &hidden, direction_count)? else { break };
        let work = count_sample_work(data, &projected, query)?;
        let cost = estimator.estimate_search(direction_count, work, SAMPLE_ROWS);
        if cost.total < best_cost {
            best = Some(projected);
            best_cost = cost.total;
        }
        if cost.candidate_ratio < *BALANCED_CANDIDATE_RATIO.start() {
            direction_count /= 2;
        } else if cost.candidate_ratio > *BALANCED_CANDIDATE_RATIO.end()
            && cost.total < MAX_COST_EXCESS * best_cost
        {
            direction_count *= 2;
        }
    }
    Ok(best)
}

/// Returns the maximum cost of the first trial, as a fraction of a full scan.
fn compute_max_trial_fraction(usage: Usage, thread_count: usize) -> f32 {
    match usage {
        // The results of these two depend on the plan, which must then not depend on `thread_count`.
        Usage::Estimate => MAX_BATCH_TRIAL_FRACTION,
        Usage::Prices { .. } => MAX_TRIAL_FRACTION,
        _ => MAX_TRIAL_FRACTION.min(MAX_SERIAL_TRIAL_FRACTION / thread_count as f32),
    }
}

/// Returns the largest viable direction count whose trial costs at most `max_fraction` of a full scan.
fn select_initial_count(estimator: &CostEstimator, max_fraction: f32) -> Option<usize> {
    let max_trial_cost = max_fraction * estimator.shape.n_rows as f32 * estimator.estimate_full_scan();
    successors(Some(INITIAL_DIRECTIONS), |&count| (count > PANEL).then_some(count / 2)).find(|&count| {
        is_viable(estimator, count, estimator.compute_max_cost())
            && estimator.estimate_trial(count, SAMPLE_ROWS) <= max_trial_cost
    })
}

/// Whether the shape supports `direction_count`, and a search that prunes every pair costs less than
/// `max_cost`.
pub(super) fn is_viable(estimator: &CostEstimator, direction_count: usize, max_cost: f32) -> bool {
    let Shape { dim, k, .. } = estimator.shape;
    let max_count = MAX_DIRECTIONS.min(dim / MIN_COLUMNS_PER_DIRECTION).min(k / MIN_CENTERS_PER_DIRECTION);
    (PANEL..=max_count).contains(&direction_count)
        && estimator.estimate_search(direction_count, WorkCounters::default(), 1).total < max_cost
}

/// Returns the work of a search for `SAMPLE_ROWS` evenly spaced rows. They are farther apart than the sorted
/// rows of a block, so the count of scored pairs is an overestimate.
fn count_sample_work(
    data: &FitData,
    projected: &ProjectedCenters,
    query: ProbeQuery,
) -> Result<WorkCounters> {
    let rows = select_sample(data);
    let view = &data.view.subset(&rows);
    let sample_limits: Vec<f32>;
    let (goal, max_candidate_count) = match query {
        ProbeQuery::Nearest { result_count } => {
            (SearchGoal::Nearest { result_count }, COMPUTED_CANDIDATES_PER_RESULT * result_count)
        }
        ProbeQuery::Range { squared_limits } => {
            let sampled_rows = data.select_evenly_spaced_rows(SAMPLE_ROWS);
            sample_limits = sampled_rows.iter().map(|&row| squared_limits[row as usize]).collect();
            (SearchGoal::Range { squared_limits: &sample_limits }, 0)
        }
    };
    // With one batch, the work does not depend on the thread count.
    let search = ProjectedSearch {
        batch_len: SAMPLE_ROWS,
        max_candidate_count,
        ..ProjectedSearch::new(view, projected, goal)
    };
    search.for_each_shortlist(0..SAMPLE_ROWS, None, &mut |_, _| Ok(()))
}
