//! The parallel executor, which wraps rayon. Work is split by problem shape and merged in a fixed order, so
//! results are independent of the thread count.

mod fork_join;
mod heartbeat;
#[cfg(feature = "simulation")]
pub(crate) mod trace;

pub use super::progress::{Observer, Progress, Stage};

use super::memory;
use crate::{Error, Result};
use bytemuck::Pod;
use fork_join::TaskTree;
use heartbeat::ProgressHeartbeat;
use std::cmp::Ordering;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

#[cfg(not(feature = "simulation"))]
use rayon as pool;
#[cfg(feature = "simulation")]
use trace as pool;

/// Jobs estimated below this number of CPU cycles run on the calling thread, because waking another thread
/// costs more than it saves.
const MIN_PARALLEL_CYCLES: usize = 20_000;

/// Cancellation callback, polled frequently from any thread. Returning `true` aborts the call with
/// [`Error::Cancelled`].
pub type Cancel<'a> = dyn Fn() -> bool + Sync + 'a;

/// The execution context of one call: parallelism, progress observer and cancellation.
#[derive(Default)]
pub(crate) struct Exec<'a> {
    is_serial: bool,
    cancel: Option<&'a Cancel<'a>>,
    heartbeat: Option<Arc<ProgressHeartbeat<'a>>>,
    /// Set for nested work, which triggers heartbeats but reports no progress of its own.
    is_nested: bool,
    passes: AtomicUsize,
}

impl<'a> Exec<'a> {
    pub fn new(is_serial: bool, cancel: Option<&'a Cancel<'a>>, observer: Option<&'a Observer<'a>>) -> Self {
        Self {
            is_serial,
            cancel,
            heartbeat: observer.map(|observer| Arc::new(ProgressHeartbeat::new(observer))),
            ..Self::default()
        }
    }

    pub fn thread_count(&self) -> usize {
        if self.is_serial { 1 } else { pool::current_num_threads() }
    }

    /// Sends a heartbeat if one is due. Returns [`Error::Cancelled`] if the `cancel` callback returns `true`.
    #[inline]
    pub fn check_cancelled(&self) -> Result<()> {
        if let Some(heartbeat) = &self.heartbeat {
            heartbeat.repeat_if_due();
        }
        if self.cancel.is_some_and(|cancelled| cancelled()) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Runs `task` on every item and returns the results in order. `cycles` is the estimated cost of all
    /// tasks.
    #[cfg_attr(feature = "simulation", track_caller)]
    pub fn map<I: Send, T: Send>(
        &self,
        items: impl IntoIterator<Item = I>,
        cycles: usize,
        task: impl Fn(I) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        if cycles < MIN_PARALLEL_CYCLES || self.thread_count() == 1 {
            return items.into_iter().map(|item| self.check_cancelled().and_then(|()| task(item))).collect();
        }
        // Batch short tasks, because collecting each result separately would cost as much as the task.
        let mut items: Vec<Option<I>> = items.into_iter().map(Some).collect();
        let batch_len = (items.len() * MIN_PARALLEL_CYCLES / 2 / cycles).max(1);
        let mut results = Vec::with_capacity(items.len());
        let run_task = |item| self.check_cancelled().and_then(|()| task(item));
        let run_batch = |batch: &mut [Option<I>]| {
            let mut results = Vec::with_capacity(batch.len());
            for item in batch.iter_mut().filter_map(Option::take) {
                results.push(run_task(item)?);
            }
            Ok(results)
        };
        let batches = self.run_tree::<_, Vec<T>>(
            items.chunks_mut(batch_len),
            cycles,
            run_batch,
            None::<fn(&mut _, _)>,
        )?;
        results.extend(batches.flatten());
        Ok(results)
    }

    /// Like [`Self::map`], but combines the results with `merge`, in a binary tree that depends only on the
    /// item count.
    ///
    /// Panics if `items` is empty.
    #[cfg_attr(feature = "simulation", track_caller)]
    pub fn reduce<I: Send, T: Send>(
        &self,
        items: impl IntoIterator<Item = I>,
        cycles: usize,
        task: impl Fn(I) -> Result<T> + Sync,
        merge: impl Fn(&mut T, T) + Sync,
    ) -> Result<T> {
        Ok(self
            .run_tree(items, cycles, task, Some(merge))?
            .next()
            .expect("items must contain at least 1 item, got 0"))
    }

    /// Runs `task` on every item in a fork-join tree. Yields all results in order, or only the merged result
    /// if `merge` is `Some`.
    #[cfg_attr(feature = "simulation", track_caller)]
    fn run_tree<I: Send, T: Send>(
        &self,
        items: impl IntoIterator<Item = I>,
        cycles: usize,
        task: impl Fn(I) -> Result<T> + Sync,
        merge: Option<impl Fn(&mut T, T) + Sync>,
    ) -> Result<impl Iterator<Item = T>> {
        let slots: Vec<_> = items.into_iter().map(|item| Mutex::new((Some(item), None))).collect();
        let slot = |index: usize| slots[index].lock().unwrap_or_else(PoisonError::into_inner);
        let tree = TaskTree {
            leaf: &|index| {
                self.check_cancelled()?;
                let (item, result) = &mut *slot(index);
                *result = item.take().map(&task).transpose()?;
                Ok(())
            },
            join: &|left, right| {
                if let Some(merge) = &merge
                    && let (Some(left), Some(right)) = (&mut slot(left).1, slot(right).1.take())
                {
                    merge(left, right);
                }
            },
        };
        let runs_serially = cycles < MIN_PARALLEL_CYCLES || self.thread_count() == 1;
        #[cfg(feature = "simulation")]
        trace::record_caller();
        tree.run_tasks(
            0..slots.len(),
            if runs_serially { usize::MAX } else { (slots.len() * MIN_PARALLEL_CYCLES / 2 / cycles).max(1) },
        )?;
        Ok(slots.into_iter().filter_map(|slot| slot.into_inner().ok()?.1))
    }

    /// Like [`Self::map`], for tasks that return no value.
    #[cfg_attr(feature = "simulation", track_caller)]
    pub fn try_for_each<I: Send>(
        &self,
        items: impl IntoIterator<Item = I>,
        cycles: usize,
        task: impl Fn(I) -> Result<()> + Sync,
    ) -> Result<()> {
        self.map(items, cycles, task).map(drop)
    }

    /// Appends `len` values to `values`. `fill(index, chunk)` writes each zero-initialized chunk of
    /// `chunk_len` values.
    ///
    /// Each task zeroes its own chunk. Zeroing in advance would add a serial pass over the memory.
    #[cfg_attr(feature = "simulation", track_caller)]
    pub fn extend<T: Pod + Send, R: Send>(
        &self,
        values: &mut Vec<T>,
        len: usize,
        chunk_len: usize,
        cycles: usize,
        fill: impl Fn(usize, &mut [T]) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        memory::reserve(values, len)?;
        let output_chunks = values.spare_capacity_mut()[..len].chunks_mut(chunk_len).enumerate();
        let results =
            self.map(output_chunks, cycles, |(index, chunk)| fill(index, memory::fill_zeros(chunk)))?;
        // SAFETY: `map` returns `Ok` only after every task has run, and each task first zeroes its chunk.
        unsafe { values.set_len(values.len() + len) };
        Ok(results)
    }

    /// Allocates `len` zeros, written in parallel.
    pub fn allocate_zeroed<T: Pod + Send>(&self, len: usize) -> Result<Vec<T>> {
        let mut values = Vec::new();
        self.append_zeros(&mut values, len).map(|()| values)
    }

    pub fn append_zeros<T: Pod + Send>(&self, values: &mut Vec<T>, len: usize) -> Result<()> {
        self.extend(values, len, (1 << 17) / size_of::<T>(), len / 16 * size_of::<T>(), |_, _| Ok(()))
            .map(drop)
    }

    /// Sorts `values` by the total order `compare`. Partitions them at medians into chunks that are sorted in
    /// parallel, with a cancellation check before each.
    pub fn sort<T: Send>(&self, values: &mut [T], compare: impl Fn(&T, &T) -> Ordering + Sync) -> Result<()> {
        let cycles = 50 * values.len();
        let max_chunk_len = (values.len() / self.thread_count()).clamp(1 << 14, 1 << 20);
        let mut partitions = vec![values];
        while !partitions.is_empty() {
            let halves = self.map(partitions, cycles, |partition| {
                if partition.len() <= max_chunk_len + 1 {
                    partition.sort_unstable_by(&compare);
                    return Ok(None);
                }
                let (left, _, right) = partition.select_nth_unstable_by(partition.len() / 2, &compare);
                Ok(Some([left, right]))
            })?;
            partitions = halves.into_iter().flatten().flatten().collect();
        }
        Ok(())
    }

    /// Returns an executor for nested work: same threads and cancellation, but no progress reports of its
    /// own.
    pub fn without_observer(&self) -> Self {
        Self { heartbeat: self.heartbeat.clone(), is_nested: true, passes: AtomicUsize::new(0), ..*self }
    }

    /// Like [`Self::without_observer`], but single-threaded. For small tasks that already run in parallel.
    pub fn serial(&self) -> Self {
        Self { is_serial: true, ..self.without_observer() }
    }

    fn reporting_heartbeat(&self) -> Option<&ProgressHeartbeat<'a>> {
        self.heartbeat.as_deref().filter(|_| !self.is_nested)
    }

    pub fn is_observed(&self) -> bool {
        self.reporting_heartbeat().is_some()
    }

    /// Sends `progress` to the observer, which may request a stop.
    pub fn report_progress(&self, progress: Progress) {
        self.reporting_heartbeat().inspect(|heartbeat| heartbeat.report_progress(&progress));
    }

    /// Sets the `progress` that the heartbeat sends if no report follows within its interval.
    pub fn set_heartbeat_progress(&self, progress: Progress) {
        self.reporting_heartbeat().inspect(|heartbeat| heartbeat.store_progress(&progress));
    }

    /// Adds `steps` to the step count of the next heartbeat. May be called from any task.
    pub fn add_steps(&self, steps: usize) {
        self.reporting_heartbeat().inspect(|heartbeat| heartbeat.add_steps(steps));
    }

    /// Whether the observer has requested that the fit stop and return its current model.
    pub fn is_stop_requested(&self) -> bool {
        self.reporting_heartbeat().is_some_and(ProgressHeartbeat::is_stop_requested)
    }

    pub fn count_pass(&self) {
        self.passes.fetch_add(1, Relaxed);
    }

    /// Returns the number of passes over all rows so far.
    pub fn pass_count(&self) -> usize {
        self.passes.load(Relaxed)
    }
}

/// Splits `0..len` into consecutive ranges of length `size`. The last range may be shorter.
pub(crate) fn chunk_ranges(len: usize, size: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
    (0..len.div_ceil(size)).map(move |index| index * size..len.min((index + 1) * size))
}
