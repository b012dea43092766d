//! `Effort::Fast` below the hierarchical threshold: a limited number of passes, then an exact assignment.
//!
//! A stochastic pass lowers the inertia more than a Lloyd iteration does, but it scores every pair and sums
//! every row. With few centers and columns, it costs as much as ten iterations that bounds prune. Lloyd
//! iterations then replace most of the passes, so that this effort stays faster than the default.

use super::coreset;
use super::minibatch::stochastic;
use crate::Result;
use crate::assign::FitData;
use crate::lloyd::{self, Fit, Labeling, LloydParams, Momentum, RunOutcome, SamplingBackend};
use crate::runtime::matrix::Matrix;

/// With at least this number of passes, the last one is a Lloyd iteration, which lowers the inertia more than
/// a stochastic pass does.
const MIN_PASSES_FOR_LLOYD_PASS: usize = 3;
/// Up to this `k * dim`, the sums and statistics of a stochastic pass cost more than its scores.
const NARROW_MAX_CENTER_ELEMENTS: usize = 256;
/// With fewer rows, the multi-start search of the default effort costs more than ten stochastic passes.
const NARROW_MIN_ROWS: usize = 8192;
/// Enough passes to relocate the redundant seeds.
const NARROW_STOCHASTIC_PASSES: usize = 2;
/// The seeding and the search cost about this many passes over a coreset.
const SEARCH_PASSES: usize = 100;

fn has_low_scoring_cost(data: &FitData, k: usize) -> bool {
    k.saturating_mul(data.dim) <= NARROW_MAX_CENTER_ELEMENTS && data.n_rows >= NARROW_MIN_ROWS
}

/// Whether a search on a coreset costs less than `passes` stochastic passes over all rows.
pub(super) fn is_coreset_faster(data: &FitData, k: usize, passes: usize) -> bool {
    has_low_scoring_cost(data, k) && passes > NARROW_STOCHASTIC_PASSES
        || passes * data.n_rows >= SEARCH_PASSES * coreset::count_rows(data, k)
}

/// Runs `passes` passes from `centers`: stochastic ones, and then Lloyd iterations.
pub(super) fn fit_fast(
    backend: &mut dyn SamplingBackend,
    mut centers: Matrix,
    passes: usize,
    labeling: Labeling,
    params: &LloydParams,
    seed: u64,
) -> Result<Fit> {
    if passes > NARROW_STOCHASTIC_PASSES
        && backend.in_memory_data().is_some_and(|data| has_low_scoring_cost(&data, centers.len()))
    {
        let (n_iter, _) =
            stochastic::run_passes(backend, &mut centers, NARROW_STOCHASTIC_PASSES, params, seed)?;
        let mut fit = fit_with_momentum(backend, centers, passes - n_iter, params)?;
        fit.outcome.n_iter += n_iter;
        return Ok(fit);
    }
    let lloyd_passes = usize::from(passes >= MIN_PASSES_FOR_LLOYD_PASS);
    let (mut n_iter, mut inertia) =
        stochastic::run_passes(backend, &mut centers, passes - lloyd_passes, params, seed)?;
    // If `n_iter` is 0, the fit was stopped before its first batch and has no inertia estimate, so it needs
    // the final assignment.
    if labeling == Labeling::Optional && n_iter > 0 {
        if lloyd_passes > 0 && !backend.exec().is_stop_requested() {
            backend.assign(&centers)?;
            n_iter += 1;
            inertia = backend.compute_inertia()?;
            lloyd::update_centers(backend, &mut centers, params)?;
        }
        return Ok(Fit {
            centers,
            labels: Vec::new(),
            inertia,
            outcome: RunOutcome { n_iter, converged: false },
        });
    }
    if lloyd_passes > 0 {
        n_iter +=
            lloyd::run_lloyd(backend, &mut centers, &LloydParams { max_iter: lloyd_passes, ..*params })?
                .n_iter;
    }
    lloyd::assign_and_fill_empty(backend, &mut centers, params)?;
    Fit::from_backend(backend, centers, RunOutcome { n_iter, converged: false })
}

/// Runs at most `max_iter` Lloyd iterations from `centers`, all but the last with momentum.
pub(super) fn fit_with_momentum(
    backend: &mut dyn SamplingBackend,
    mut centers: Matrix,
    max_iter: usize,
    params: &LloydParams,
) -> Result<Fit> {
    let momentum = Some(Momentum::for_convergence(backend.shape().0, &centers));
    let momentum_params = LloydParams { momentum, max_iter: max_iter - 1, ..*params };
    let mut n_iter = lloyd::run_lloyd(backend, &mut centers, &momentum_params)?.n_iter;
    n_iter += lloyd::run_lloyd(backend, &mut centers, &LloydParams { max_iter: 1, ..*params })?.n_iter;
    lloyd::assign_and_fill_empty(backend, &mut centers, params)?;
    Fit::from_backend(backend, centers, RunOutcome { n_iter, converged: false })
}
