//! One round of successive halving (Jamieson and Talwalkar 2016): improve several starts, and keep the best.

use crate::Result;
use crate::assign::FitData;

/// The estimated fixed CPU cycles of one start, and its estimated number of passes over the rows.
const FIXED_CYCLES_PER_START: usize = 20_000;
const PASSES_PER_START: usize = 20;
/// Starts whose inertia differs by at most this fraction count as the same optimum.
const SAME_OPTIMUM_TOLERANCE: f64 = 1e-3;
/// Relative inertia difference that float32 centers can cause for one clustering. Within it, the earlier
/// start is kept.
const ROUNDING_TOLERANCE: f64 = 1e-6;

/// Calls [`improve_starts`], and returns the result of [`select_survivors`].
pub(super) fn run_round<S: Send, T: Send>(
    data: &FitData,
    starts: Vec<S>,
    survivor_count: usize,
    improve: impl Fn(&FitData, S) -> Result<(f64, T)> + Sync,
) -> Result<Vec<T>> {
    Ok(select_survivors(improve_starts(data, starts, improve)?, survivor_count))
}

/// Calls `improve(data, start)` for each of `starts` in parallel. It returns an inertia and the improved
/// start.
pub(super) fn improve_starts<S: Send, T: Send>(
    data: &FitData,
    starts: Vec<S>,
    improve: impl Fn(&FitData, S) -> Result<(f64, T)> + Sync,
) -> Result<Vec<(f64, T)>> {
    let start_exec = if starts.len() > 1 { data.exec.serial() } else { data.exec.without_observer() };
    let start_data = data.with_exec(&start_exec);
    let cycles = starts.len() * (FIXED_CYCLES_PER_START + PASSES_PER_START * data.estimate_read_cycles());
    data.exec.map(starts, cycles, |start| improve(&start_data, start))
}

/// Returns up to `survivor_count` starts in ascending order of inertia, with one for each optimum.
pub(super) fn select_survivors<T>(mut scored_starts: Vec<(f64, T)>, survivor_count: usize) -> Vec<T> {
    std::iter::from_fn(|| take_best_start(&mut scored_starts)).take(survivor_count).collect()
}

/// Returns whether all starts reached the same optimum.
pub(super) fn is_one_optimum<T>(scored_starts: &[(f64, T)]) -> bool {
    let inertias = scored_starts.iter().map(|&(inertia, _)| (inertia, ()));
    select_survivors(inertias.collect(), 2).len() == 1
}

/// Removes all starts within `SAME_OPTIMUM_TOLERANCE` of the lowest inertia, and returns the best of them.
fn take_best_start<T>(scored_starts: &mut Vec<(f64, T)>) -> Option<T> {
    let min_inertia = scored_starts.iter().map(|&(inertia, _)| inertia).reduce(f64::min)?;
    let max_inertia = min_inertia + SAME_OPTIMUM_TOLERANCE * min_inertia.abs();
    let best_starts =
        scored_starts.extract_if(.., |(inertia, _)| max_inertia.is_nan() || *inertia <= max_inertia);
    let best = best_starts
        .reduce(|kept, next| if next.0 < (1.0 - ROUNDING_TOLERANCE) * kept.0 { next } else { kept });
    best.map(|(_, start)| start)
}
