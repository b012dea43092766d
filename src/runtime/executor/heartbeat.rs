//! Progress heartbeat: repeats the last report to the observer during a long step, which can take minutes.
//!
//! The clock affects only when the observer is called, never what a fit computes.

use crate::runtime::progress::{Observer, Progress};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

/// Time without a report after which the last report is repeated. Half a second leaves the same time again
/// for work that cannot be interrupted.
const HEARTBEAT_INTERVAL_MILLIS: u64 = 500;
const NEVER: u64 = u64::MAX;

pub(super) struct ProgressHeartbeat<'a> {
    observer: &'a Observer<'a>,
    last_progress: Mutex<Option<Progress<'static>>>,
    /// Steps that tasks have completed since the last report.
    steps_since_report: AtomicUsize,
    start: Instant,
    /// Time of the next heartbeat, in milliseconds since `start`. `NEVER` while the observer is running, so
    /// that only one thread calls it at a time.
    deadline_millis: AtomicU64,
    is_stop_requested: AtomicBool,
}

impl<'a> ProgressHeartbeat<'a> {
    pub fn new(observer: &'a Observer<'a>) -> Self {
        Self {
            observer,
            last_progress: Mutex::new(None),
            steps_since_report: AtomicUsize::new(0),
            start: Instant::now(),
            deadline_millis: AtomicU64::new(NEVER),
            is_stop_requested: AtomicBool::new(false),
        }
    }

    pub fn is_stop_requested(&self) -> bool {
        self.is_stop_requested.load(Relaxed)
    }

    pub fn report_progress(&self, progress: &Progress) {
        self.deadline_millis.store(NEVER, Relaxed);
        self.notify_observer(progress);
        self.store_progress(progress);
    }

    /// Stores `progress` as the report to repeat, and restarts the heartbeat timer.
    pub fn store_progress(&self, progress: &Progress) {
        *self.last_progress.lock().unwrap_or_else(PoisonError::into_inner) = Some(progress.without_centers());
        self.steps_since_report.store(0, Relaxed);
        self.deadline_millis.store(self.elapsed_millis() + HEARTBEAT_INTERVAL_MILLIS, Relaxed);
    }

    pub fn add_steps(&self, steps: usize) {
        self.steps_since_report.fetch_add(steps, Relaxed);
    }

    pub fn repeat_if_due(&self) {
        let deadline_millis = self.deadline_millis.load(Relaxed);
        if self.elapsed_millis() < deadline_millis
            || self.deadline_millis.compare_exchange(deadline_millis, NEVER, Relaxed, Relaxed).is_err()
        {
            return;
        }
        let last_progress = *self.last_progress.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(mut progress) = last_progress {
            progress.step += self.steps_since_report.load(Relaxed);
            self.notify_observer(&progress);
        }
        self.deadline_millis.store(self.elapsed_millis() + HEARTBEAT_INTERVAL_MILLIS, Relaxed);
    }

    fn notify_observer(&self, progress: &Progress) {
        if !self.is_stop_requested() && (self.observer)(progress).is_break() {
            self.is_stop_requested.store(true, Relaxed);
        }
    }

    fn elapsed_millis(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }
}
