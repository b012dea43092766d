//! Simulates recorded forks on any number of cores with a work-stealing scheduler.
//!
//! A core runs the first branch of a fork and queues the second. An idle core steals the oldest queued branch
//! at a fixed cost. The core that finishes the last branch runs the fork's continuation.

use crate::costs::compute_median;
use nucleate::Mark;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::panic::Location;
use std::time::Duration;

/// Serial work that ends at a `Mark`. Segments are indexed in recording order.
struct Segment {
    time: Duration,
    mark: Mark,
    /// Index of the segment whose fork contains this segment.
    parent: Option<usize>,
    /// If `mark` is a fork: the indices of the first segments of its second branch and of its continuation.
    second_branch: usize,
    continuation: usize,
}

pub struct TaskGraph(Vec<Segment>);

/// Mean idle time per core at one fork site.
#[derive(Clone, Copy, Default)]
pub struct IdleTime {
    /// Idle time during the serial work before the site's forks.
    pub before: Duration,
    pub within: Duration,
    pub call_count: usize,
}

pub struct SimulationResult {
    pub time: Duration,
    /// Keyed by the source location of the outermost fork, or `None` for the end of the call.
    pub idle: HashMap<Option<&'static Location<'static>>, IdleTime>,
}

impl TaskGraph {
    /// Builds the graph from `marks`, subtracting `clock_overhead` from the time of each segment.
    pub fn new(marks: &[(Mark, Duration)], clock_overhead: Duration) -> Self {
        let mut segments = Vec::<Segment>::new();
        let mut open_forks = Vec::new();
        let mut previous_time = Duration::ZERO;
        for (index, &(mark, now)) in marks.iter().enumerate() {
            let time = (now - previous_time).saturating_sub(clock_overhead);
            let parent = open_forks.last().copied();
            segments.push(Segment { time, mark, parent, second_branch: 0, continuation: 0 });
            previous_time = now;
            match (mark, parent) {
                (Mark::Fork(_), _) => open_forks.push(index),
                (Mark::End, Some(fork)) if segments[fork].second_branch == 0 => {
                    segments[fork].second_branch = index + 1
                }
                (Mark::End, Some(fork)) => {
                    segments[fork].continuation = index + 1;
                    open_forks.pop();
                }
                (Mark::End, None) => {}
            }
        }
        Self(segments)
    }

    /// Combines recordings of one call by taking each segment's median time, so that an interrupt does not
    /// appear as a long task. The times are then scaled to sum to the median total work.
    pub fn from_medians(mut graphs: Vec<Self>) -> Self {
        let work = compute_median(graphs.iter().map(Self::total_work).collect());
        assert!(
            graphs.iter().all(|graph| graph.0.len() == graphs[0].0.len()),
            "expected the same segment count in every recording of a call"
        );
        let compute_median_time =
            |index: usize| compute_median(graphs.iter().map(|graph| graph.0[index].time).collect());
        let times: Vec<Duration> = (0..graphs[0].0.len()).map(compute_median_time).collect();
        let scale = work.div_duration_f64(times.iter().sum());
        let mut graph = graphs.swap_remove(0);
        graph.0.iter_mut().zip(times).for_each(|(segment, time)| segment.time = time.mul_f64(scale));
        graph
    }

    pub fn total_work(&self) -> Duration {
        self.0.iter().map(|segment| segment.time).sum()
    }

    pub fn simulate(&self, core_count: usize, steal_cost: Duration) -> SimulationResult {
        let end_times = self.compute_end_times(core_count, steal_cost);
        let mut idle = HashMap::<_, IdleTime>::new();
        let mut index = 0;
        loop {
            let Segment { time, mark, continuation, .. } = self.0[index];
            let site_idle =
                idle.entry(if let Mark::Fork(site) = mark { Some(site) } else { None }).or_default();
            site_idle.call_count += 1;
            site_idle.before += time - time / core_count as u32;
            if matches!(mark, Mark::End) {
                return SimulationResult { time: end_times[index], idle };
            }
            let work: Duration = self.0[index + 1..continuation].iter().map(|segment| segment.time).sum();
            site_idle.within += (end_times[continuation] - self.0[continuation].time - end_times[index])
                .saturating_sub(work / core_count as u32);
            index = continuation;
        }
    }

    /// Returns the simulated end time of each segment.
    fn compute_end_times(&self, core_count: usize, steal_cost: Duration) -> Vec<Duration> {
        let mut end_times = vec![Duration::ZERO; self.0.len()];
        let mut has_finished_branch = vec![false; self.0.len()];
        let mut queues = vec![VecDeque::new(); core_count];
        let mut idle = Vec::from_iter(1..core_count);
        let mut running = BinaryHeap::from([Reverse((self.0[0].time, 0, 0))]);
        while let Some(Reverse((now, core, index))) = running.pop() {
            let mut schedule = |start_time, core, next: usize| {
                running.push(Reverse((start_time + self.0[next].time, core, next)))
            };
            end_times[index] = now;
            let next = match self.0[index] {
                Segment { mark: Mark::Fork(_), second_branch, .. } => {
                    queues[core].push_back((now, second_branch));
                    Some(index + 1)
                }
                Segment { parent: Some(fork), .. }
                    if std::mem::replace(&mut has_finished_branch[fork], true) =>
                {
                    Some(self.0[fork].continuation)
                }
                _ => queues[core].pop_back().map(|(_, branch)| branch),
            };
            match next {
                Some(next) => schedule(now, core, next),
                None => idle.push(core),
            }
            if let Some(&thief) = idle.last()
                && let Some(queue) =
                    queues.iter_mut().filter(|queue| !queue.is_empty()).min_by_key(|queue| queue[0])
                && let Some((_, branch)) = queue.pop_front()
            {
                idle.pop();
                schedule(now + steal_cost, thief, branch);
            }
        }
        end_times
    }
}
