//! The result of one run, and selection of the best of several runs.

use super::backend::Backend;
use crate::Result;
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::stats::inertia::Inertia;
use std::borrow::Borrow;

/// The relative inertia decrease required to prefer a later run. The same clustering with permuted labels
/// differs only by rounding.
const MIN_IMPROVEMENT: f64 = 1e-12;

/// The iteration count and convergence status of a run.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RunOutcome {
    pub n_iter: usize,
    pub converged: bool,
}

/// Whether the caller requires labels in addition to the centers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Labeling {
    Exact,
    /// If labels would need an extra pass, the fit omits them and its inertia is an estimate.
    Optional,
}

/// Fitted centers with their labels and inertia.
pub(crate) struct Fit {
    pub centers: Matrix,
    pub labels: Vec<u32>,
    pub inertia: Inertia,
    pub outcome: RunOutcome,
}

impl Fit {
    /// Takes the labels and inertia from `backend`, which must be assigned to `centers`.
    pub fn from_backend(backend: &mut dyn Backend, centers: Matrix, outcome: RunOutcome) -> Result<Self> {
        Ok(Self { inertia: backend.compute_inertia()?, labels: backend.take_labels(), centers, outcome })
    }

    pub fn try_clone(&self, exec: &Exec) -> Result<Self> {
        let centers = self.centers.try_clone(exec)?;
        let labels = memory::concat(&[&self.labels])?;
        Ok(Self { centers, labels, inertia: self.inertia.clone(), outcome: self.outcome })
    }
}

/// Calls `run_fit(index)` up to `run_count` times, and returns the first fit of lowest inertia.
pub(crate) fn select_best_fit<T: Borrow<Fit>>(
    exec: &Exec,
    run_count: usize,
    mut run_fit: impl FnMut(u64) -> Result<T>,
) -> Result<T> {
    debug_assert!(run_count > 0);
    let mut best = run_fit(0)?;
    for index in (1..run_count as u64).take_while(|_| !exec.is_stop_requested()) {
        let fit = run_fit(index)?;
        if fit.borrow().inertia.total() < best.borrow().inertia.total() * (1.0 - MIN_IMPROVEMENT) {
            best = fit;
        }
    }
    Ok(best)
}
