//! Runs `n_init` restarts and keeps the fit with the lowest inertia.
//!
//! A pass over a small dataset has too few tasks for all threads, so there the runs execute in parallel. Each
//! run gives the same result as it does sequentially.

use crate::Result;
use crate::init::Init;
use crate::lloyd::{self, Fit, LocalBackend, SamplingBackend};

/// Limits on the total rows and center elements of all concurrent runs. They bound memory use to tens of
/// megabytes.
const MAX_CONCURRENT_ROWS: usize = 1 << 17;
const MAX_CONCURRENT_CENTER_ELEMENTS: usize = 1 << 17;
/// With at least this number of rows per thread, a single run saturates the pool.
const SATURATING_ROWS_PER_THREAD: usize = 8192;
/// Lower bounds on the fixed cost and the pass count of a run, used to estimate its cycles.
const MIN_RUN_CYCLES: usize = 50_000;
const MIN_RUN_PASSES: usize = 10;

/// Calls `fit_run` for each run index in `0..run_count`, and returns the first fit with the lowest inertia.
/// Each run fits `k` centers from `init`.
pub(crate) fn run_restarts(
    backend: &mut dyn SamplingBackend,
    run_count: usize,
    k: usize,
    init: &Init,
    fit_run: impl Fn(&mut dyn SamplingBackend, u64) -> Result<Fit> + Sync,
) -> Result<Fit> {
    let exec = backend.exec();
    let (n_rows, dim) = backend.shape();
    let concurrent_runs =
        run_count.min(MAX_CONCURRENT_ROWS / n_rows).min(MAX_CONCURRENT_CENTER_ELEMENTS / k / dim);
    let has_idle_threads =
        exec.thread_count() > 1 && n_rows < SATURATING_ROWS_PER_THREAD * exec.thread_count();
    // An observer or an `Init::Custom` callback must see the runs in order.
    let is_order_independent = !exec.is_observed() && !matches!(init, Init::Custom(_));
    let Some(data) =
        backend.in_memory_data().filter(|_| has_idle_threads && is_order_independent && concurrent_runs > 1)
    else {
        return lloyd::select_best_fit(exec, run_count, |run| fit_run(backend, run));
    };
    // With at least two runs per thread, parallelizing each pass would only add overhead.
    let serial_exec = exec.serial();
    let mut finished_fits = Vec::new().into_iter();
    lloyd::select_best_fit(exec, run_count, |run| {
        if finished_fits.len() == 0 {
            let batch_size = concurrent_runs.min(run_count - run as usize);
            let data =
                if batch_size >= 2 * exec.thread_count() { data.with_exec(&serial_exec) } else { data };
            let cycles = batch_size * (MIN_RUN_CYCLES + MIN_RUN_PASSES * data.estimate_read_cycles());
            finished_fits = exec
                .map(run..run + batch_size as u64, cycles, |run| fit_run(&mut LocalBackend::new(data), run))?
                .into_iter();
        }
        Ok(finished_fits.next().expect("finished_fits must hold a fit for each run of the batch"))
    })
}
