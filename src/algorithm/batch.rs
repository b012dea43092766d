//! Solves many small independent problems in one call, such as the subspaces of a product quantizer (Jégou,
//! Douze and Schmid 2011).
//!
//! One small problem has too few tasks for all threads, so the problems run in parallel. Results do not
//! depend on the thread count, so they equal those of sequential execution.

use crate::runtime::executor::Exec;
use crate::{Error, Result};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A problem runs on one thread if it has at most `1 / PROBLEMS_PER_THREAD` of the rows per thread. This
/// bounds the load imbalance.
const PROBLEMS_PER_THREAD: usize = 4;
/// Lower bound on the cost of one problem.
const MIN_PROBLEM_CYCLES: usize = 50_000;

/// Whether a problem runs on one thread or on the whole pool.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Threads {
    One,
    All,
}

/// Calls `solve(index, problem, threads)` for each `(row_count, problem)` in `problems`, in parallel. If
/// several fail, returns the error with the lowest index.
pub(crate) fn solve_in_parallel<P: Send, T: Send>(
    exec: &Exec,
    problems: Vec<(usize, P)>,
    solve: impl Fn(usize, P, Threads) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let total_rows: usize = problems.iter().map(|problem| problem.0).sum();
    let max_serial_rows = if exec.thread_count() == 1 {
        total_rows
    } else {
        total_rows / exec.thread_count() / PROBLEMS_PER_THREAD
    };
    let cycles = problems.len().saturating_mul(MIN_PROBLEM_CYCLES);
    let first_failure = AtomicUsize::new(usize::MAX);
    exec.map(problems.into_iter().enumerate(), cycles, |(index, (row_count, problem))| {
        // Problems before `first_failure` still run, so the returned error does not depend on the thread
        // count.
        if index > first_failure.load(Relaxed) {
            return Err(Error::Cancelled);
        }
        solve(index, problem, if row_count <= max_serial_rows { Threads::One } else { Threads::All })
            .inspect_err(|_| _ = first_failure.fetch_min(index, Relaxed))
    })
}
