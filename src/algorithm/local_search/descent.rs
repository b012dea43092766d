//! A short Lloyd run with momentum and early stopping, used to evaluate a start or a swap.

use crate::Result;
use crate::assign::Assigner;
use crate::lloyd::{self, Backend, LloydParams, LocalBackend, Momentum};
use crate::runtime::executor::{Progress, Stage};
use crate::runtime::matrix::Matrix;
use std::ops::ControlFlow;

const MOMENTUM: Momentum = Momentum::nesterov(0.7);
/// A run above `target_inertia` continues while this number of iterations at its last gain would reach the
/// target.
const CATCH_UP_ITERATIONS: f64 = 15.0;
/// Such a run may be crossing a plateau, so its `tolerance` is multiplied by this factor.
const PLATEAU_TOLERANCE_FACTOR: f64 = 0.1;
/// The work of an iteration in which no label changes, relative to a full pass. Distance bounds skip the
/// rest.
const MIN_ITERATION_WORK: f64 = 0.4;
/// Once this fraction of the labels changes, the bounds skip nothing and an iteration costs a full pass.
const FULL_PASS_MOVED_FRACTION: f64 = 0.03;

pub(crate) struct DescentResult {
    /// Estimated from the cluster sums, and accurate to several digits.
    pub inertia: f64,
    /// In units of about one full pass. Computed from counts, never from timings, so it is deterministic.
    pub work: f64,
}

/// Updates `centers` until an iteration lowers the inertia by less than the fraction `tolerance`, or until
/// `target_inertia` appears unreachable. Reports progress only if `target_inertia` is `None`.
pub(crate) fn run_descent(
    backend: &mut LocalBackend<impl Assigner>,
    centers: &mut Matrix,
    target_inertia: Option<f64>,
    tolerance: f64,
    params: &LloydParams,
) -> Result<DescentResult> {
    let params = LloydParams { tolerance: 0.0, momentum: Some(MOMENTUM), ..*params };
    let mut inertia = f64::INFINITY;
    let mut work = 1.0;
    let exec = backend.exec();
    lloyd::run_lloyd_with_callback(backend, centers, &params, |backend, centers, n_iter| {
        let previous_inertia = std::mem::replace(&mut inertia, backend.estimate_inertia()?);
        work += MIN_ITERATION_WORK
            + (1.0 - MIN_ITERATION_WORK) * (backend.moved_fraction() / FULL_PASS_MOVED_FRACTION).min(1.0);
        if target_inertia.is_none() {
            let inertia = Some(params.unscale_inertia(inertia));
            let progress = Progress::new(Stage::Lloyd, n_iter, Some(params.max_iter), inertia);
            exec.report_progress(progress.with_centers(centers, params.prescale));
        }
        let gain = previous_inertia - inertia;
        let min_gain = tolerance * inertia;
        let should_continue = match target_inertia.filter(|&target_inertia| inertia > target_inertia) {
            Some(target_inertia) => {
                inertia - target_inertia < CATCH_UP_ITERATIONS * gain
                    && gain > PLATEAU_TOLERANCE_FACTOR * min_gain
            }
            None => gain > min_gain,
        };
        Ok(if should_continue { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    Ok(DescentResult { inertia: backend.estimate_inertia()?, work })
}
