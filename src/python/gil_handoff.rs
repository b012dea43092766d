//! Lets threads that each make short calls pass the GIL to one another without sleeping.
//!
//! A thread that finds the GIL held sleeps, and waking it takes longer than a one-row search. Between two
//! calls in a loop, a thread holds the GIL for only about a microsecond, so polling for that long costs less.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// The maximum time to poll. A thread that holds the GIL for longer is running other Python code.
const MAX_SPIN_TIME: Duration = Duration::from_micros(10);

/// Whether a job has ended since the last one started, so that its thread probably holds the GIL. This is
/// only a scheduling hint.
static IS_GIL_CLAIMED: AtomicBool = AtomicBool::new(false);

/// Runs `job`, and then polls until the GIL is probably free. Call this with the GIL released.
pub(super) fn run_with_handoff<T>(job: impl FnOnce() -> T) -> T {
    IS_GIL_CLAIMED.store(false, Relaxed);
    let result = job();
    let mut spin_start = None;
    while IS_GIL_CLAIMED.swap(true, Relaxed)
        && spin_start.get_or_insert_with(Instant::now).elapsed() < MAX_SPIN_TIME
    {
        std::hint::spin_loop();
    }
    result
}
