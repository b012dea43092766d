//! Keeps the workers of a pool spinning for the duration of one job.
//!
//! Idle rayon workers sleep during the short serial steps between passes, and waking one takes as long as a
//! small pass. Spinning counts against a container's CPU quota, so each worker spins for only
//! `SPIN_PER_BUSY_TIME` times its busy time, up to `MAX_SPIN_TIME`. A worker that exhausts this budget
//! returns to the pool and sleeps until a task arrives.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// The initial spin budget of a worker: approximately the time that a small fit takes to reach its first
/// fork.
const INITIAL_SPIN_TIME: Duration = Duration::from_micros(250);
/// The spin time added per unit of busy time. In a small fit, the serial steps take as long as the parallel
/// steps.
const SPIN_PER_BUSY_TIME: u32 = 2;
/// The maximum spin budget. For longer waits, the wake-up latency is negligible.
const MAX_SPIN_TIME: Duration = Duration::from_millis(1);

static ACTIVE_JOB_COUNT: AtomicUsize = AtomicUsize::new(0);

/// While this guard exists, the other workers of the current pool poll for tasks. Its constructor does not
/// wait for them to start.
pub(super) struct SpinWaitGuard {
    _alive: Arc<()>,
}

impl SpinWaitGuard {
    pub fn new() -> Self {
        let alive = Arc::new(());
        let job_thread_index = rayon::current_thread_index();
        let job = Arc::downgrade(&alive);
        // Spin only if no other job is active: a worker that spins inside another job's task would block that
        // job.
        if ACTIVE_JOB_COUNT.fetch_add(1, Relaxed) == 0 {
            rayon::spawn_broadcast(move |thread| {
                if Some(thread.index()) != job_thread_index {
                    spin_for_tasks(&job);
                }
            });
        }
        Self { _alive: alive }
    }
}

impl Drop for SpinWaitGuard {
    fn drop(&mut self) {
        ACTIVE_JOB_COUNT.fetch_sub(1, Relaxed);
    }
}

/// Polls for tasks until `job` is dropped or the spin budget is exhausted.
fn spin_for_tasks(job: &Weak<()>) {
    let mut spin_budget = INITIAL_SPIN_TIME;
    let mut last_poll = Instant::now();
    while job.strong_count() > 0 && !spin_budget.is_zero() {
        let ran_task = rayon::yield_now() == Some(rayon::Yield::Executed);
        if !ran_task {
            std::thread::yield_now();
        }
        let now = Instant::now();
        spin_budget = update_spin_budget(spin_budget, now - last_poll, ran_task);
        last_poll = now;
    }
}

fn update_spin_budget(spin_budget: Duration, elapsed: Duration, ran_task: bool) -> Duration {
    if ran_task {
        (spin_budget + SPIN_PER_BUSY_TIME * elapsed).min(MAX_SPIN_TIME)
    } else {
        spin_budget.saturating_sub(elapsed)
    }
}
