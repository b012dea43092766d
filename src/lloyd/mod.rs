//! Lloyd's algorithm (Lloyd 1982): assign each row to its nearest center, move each center to the mean of its
//! rows, and repeat.
//!
//! This is the crate's only Lloyd loop. A [`Backend`] assigns the rows and maintains the cluster sums,
//! locally or remotely. [`mod@update`] moves the centers, and [`momentum`] optionally extrapolates them to
//! reduce the iteration count.

mod backend;
mod fit;
mod local;
mod momentum;
mod nearest_candidates;
mod params;
mod update;

pub(crate) use backend::{Backend, SamplingBackend};
pub(crate) use fit::{Fit, Labeling, RunOutcome, select_best_fit};
pub(crate) use local::LocalBackend;
pub(crate) use params::{LloydParams, Momentum, Precision};
pub(crate) use update::{assign_and_fill_empty, move_to_means, update_centers};

use crate::Result;
use crate::runtime::executor::{Progress, Stage};
use crate::runtime::matrix::Matrix;
use momentum::MomentumState;
use std::ops::ControlFlow;
use update::{find_empty_clusters, find_far_rows};

/// Iterates until convergence, `params.max_iter` iterations, or a stop request from the observer. On return,
/// `backend` is assigned to the final `centers`.
pub(crate) fn run_lloyd(
    backend: &mut dyn Backend,
    centers: &mut Matrix,
    params: &LloydParams,
) -> Result<RunOutcome> {
    let exec = backend.exec();
    run_lloyd_with_callback(backend, centers, params, |backend, centers, n_iter| {
        if exec.is_observed() && !exec.is_stop_requested() {
            let inertia = params.unscale_inertia(backend.estimate_inertia()?);
            let progress = Progress::new(Stage::Lloyd, n_iter, Some(params.max_iter), Some(inertia));
            exec.report_progress(progress.with_centers(centers, params.prescale));
        }
        Ok(ControlFlow::Continue(()))
    })
}

/// Calls [`run_lloyd`] from `centers`, and collects the labels and the inertia.
pub(crate) fn fit_lloyd(backend: &mut dyn Backend, mut centers: Matrix, params: &LloydParams) -> Result<Fit> {
    let outcome = run_lloyd(backend, &mut centers, params)?;
    Fit::from_backend(backend, centers, outcome)
}

/// Like [`run_lloyd`], without progress reports.
pub(crate) fn run_lloyd_silently(
    backend: &mut dyn Backend,
    centers: &mut Matrix,
    params: &LloydParams,
) -> Result<RunOutcome> {
    run_lloyd_with_callback(backend, centers, params, |_, _, _| Ok(ControlFlow::Continue(())))
}

/// Like [`fit_lloyd`], without progress reports.
pub(crate) fn fit_lloyd_silently(
    backend: &mut dyn Backend,
    mut centers: Matrix,
    params: &LloydParams,
) -> Result<Fit> {
    let outcome = run_lloyd_silently(backend, &mut centers, params)?;
    Fit::from_backend(backend, centers, outcome)
}

/// Runs `params.max_iter` iterations, at least 1, without progress reports and without a final assignment.
/// `backend` remains assigned to the previous centers, so `centers` are the means of its labels.
pub(crate) fn run_lloyd_to_means(
    backend: &mut dyn Backend,
    centers: &mut Matrix,
    params: &LloydParams,
) -> Result<()> {
    run_lloyd_silently(backend, centers, &LloydParams { max_iter: params.max_iter - 1, ..*params })?;
    update_centers(backend, centers, params)
}

/// Runs the Lloyd loop. Calls `after_iteration(backend, centers, n_iter)` after each iteration, and stops if
/// it returns `Break`.
pub(crate) fn run_lloyd_with_callback<'a, S: Backend<'a> + ?Sized>(
    backend: &mut S,
    centers: &mut Matrix,
    params: &LloydParams,
    mut after_iteration: impl FnMut(&mut S, &Matrix, usize) -> Result<ControlFlow<()>>,
) -> Result<RunOutcome> {
    backend.assign(centers)?;
    let mut n_iter = 0;
    let mut is_within_tolerance = false;
    let mut should_continue = true;
    let mut momentum_state = None;
    let tolerance = params.tolerance.max(centers.len() as f64 * params.squared_rounding_error());
    loop {
        let empty = find_empty_clusters(backend);
        if n_iter == params.max_iter || !should_continue || backend.exec().is_stop_requested() {
            return Ok(RunOutcome { n_iter, converged: is_within_tolerance && empty.is_empty() });
        }
        let farthest_rows = find_far_rows(backend, empty.len(), params)?;
        // If a cluster is empty and there is no far row to move it to, every row coincides with its center.
        if farthest_rows.is_empty() && (is_within_tolerance || !empty.is_empty()) {
            update::move_empty_to_largest_cluster(backend, centers, &empty)?;
            return Ok(RunOutcome { n_iter: n_iter.max(1), converged: true });
        }
        if momentum_state.is_none() && params.momentum.is_some() {
            momentum_state = Some(MomentumState::new(centers, backend.exec())?);
        }
        let mut shift =
            move_to_means(backend.sums(), centers, &empty, &farthest_rows, params, backend.exec())?;
        // Momentum is reset after a center is relocated to a far row, and at convergence.
        match momentum_state
            .as_mut()
            .zip(params.momentum)
            .filter(|_| farthest_rows.is_empty() && shift > tolerance)
        {
            Some((state, momentum)) => {
                shift += state.extrapolate(centers, momentum, shift, params, backend.exec())?
            }
            None => momentum_state = None,
        }
        if shift > 0.0 {
            backend.assign(centers)?;
        }
        // Unchanged labels give unchanged sums and a zero shift, so label convergence needs no separate test.
        (n_iter, is_within_tolerance) = (n_iter + 1, shift <= tolerance);
        let is_stalled = !(shift > 0.0 || farthest_rows.is_empty());
        should_continue = after_iteration(backend, centers, n_iter)?.is_continue() && !is_stalled;
    }
}
