//! Records the forks of a call, so that `benches/rust/scaling` can simulate more cores than the machine has.
//!
//! During recording, [`Exec`](super::Exec) splits work for the simulated thread count, and the recording
//! thread runs all of it.

use std::cell::RefCell;
use std::panic::Location;
use std::time::Duration;

/// The event that ends a segment of serial work.
#[derive(Clone, Copy, Debug)]
pub enum Mark {
    /// A fork into two branches that may run in parallel, requested at this source location. The first branch
    /// follows.
    Fork(&'static Location<'static>),
    /// The end of a branch or of the call. The first branch is followed by the second, and the second by the
    /// code after the join.
    End,
}

struct Recording {
    threads: usize,
    clock: fn() -> Duration,
    site: &'static Location<'static>,
    marks: Vec<(Mark, Duration)>,
}

thread_local!(static RECORDING: RefCell<Option<Recording>> = const { RefCell::new(None) });

/// Runs `call` on the current thread, with work split for `threads` threads. Returns its marks, each with the
/// `clock` time since the start.
pub fn record_forks(threads: usize, clock: fn() -> Duration, call: impl FnOnce()) -> Vec<(Mark, Duration)> {
    RECORDING.set(Some(Recording { threads, clock, site: Location::caller(), marks: Vec::new() }));
    let start = clock();
    call();
    record_mark(Mark::End);
    let marks = RECORDING.take().expect("record_forks calls must not be nested").marks;
    marks.into_iter().map(|(mark, time)| (mark, time - start)).collect()
}

fn with_recording<T>(visit: impl FnOnce(&mut Recording) -> T) -> Option<T> {
    RECORDING.with_borrow_mut(|recording| recording.as_mut().map(visit))
}

fn record_mark(mark: Mark) {
    with_recording(|recording| recording.marks.push((mark, (recording.clock)())));
}

/// Records the caller's source location for the forks that follow.
#[track_caller]
pub(super) fn record_caller() {
    let site = Location::caller();
    with_recording(|recording| recording.site = site);
}

pub(super) fn current_num_threads() -> usize {
    with_recording(|recording| recording.threads).unwrap_or_else(rayon::current_num_threads)
}

pub(super) fn join<T: Send>(left: impl FnOnce() -> T + Send, right: impl FnOnce() -> T + Send) -> (T, T) {
    let Some(site) = with_recording(|recording| recording.site) else { return rayon::join(left, right) };
    record_mark(Mark::Fork(site));
    let left = left();
    record_mark(Mark::End);
    // Restore `site`, which forks nested in the first branch have overwritten.
    with_recording(|recording| recording.site = site);
    let right = right();
    record_mark(Mark::End);
    (left, right)
}
