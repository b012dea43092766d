//! Measures the cost of reading the clock and of a stolen fork on this machine.

use std::time::{Duration, Instant};

const SAMPLE_COUNT: usize = 2001;
/// Bounds the measurement to a few seconds on a loaded machine, where few forks are stolen.
const MAX_FORKS: usize = 500_000;

/// Returns the CPU time of the calling thread, which other processes affect less than wall-clock time.
#[cfg(target_os = "linux")]
pub fn read_clock() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(not(target_os = "linux"))]
pub fn read_clock() -> Duration {
    static START: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    START.elapsed()
}

pub fn compute_median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}

pub fn measure_clock_overhead() -> Duration {
    let readings: Vec<Duration> = (0..=SAMPLE_COUNT).map(|_| read_clock()).collect();
    compute_median(readings.windows(2).map(|pair| pair[1] - pair[0]).collect())
}

/// Returns the median time that a fork adds to one branch when a spinning thread steals the other branch.
pub fn measure_steal_cost(pool: &rayon::ThreadPool) -> Duration {
    const BRANCH_TIME: Duration = Duration::from_micros(5);
    let run_branch = || {
        let start = Instant::now();
        while start.elapsed() < BRANCH_TIME {}
    };
    let time_fork = |_| {
        let start = Instant::now();
        let ((), is_stolen) = rayon::join_context(
            |_| run_branch(),
            |context| {
                run_branch();
                context.migrated()
            },
        );
        is_stolen.then(|| start.elapsed() - BRANCH_TIME)
    };
    let times: Vec<Duration> =
        pool.install(|| (0..MAX_FORKS).filter_map(time_fork).take(SAMPLE_COUNT).collect());
    assert!(
        !times.is_empty(),
        "none of {MAX_FORKS} forks was stolen; the measurement requires two idle cores"
    );
    compute_median(times)
}
