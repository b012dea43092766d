//! Runs a job with the GIL released, while the calling thread handles signals and Python callbacks.

use super::guard::{make_memory_error, run_guarded};
use super::input::{ContiguousArray, InputRows};
use super::memory_reserve::MemoryMonitor;
use super::parse_choice;
use super::progress::CentersRef;
use super::spin_wait::SpinWaitGuard;
use super::threads::{PoolAccess, PoolGuard, get_default_threads};
use crate::{Cancel, Error, Metric, Options, Progress, Result, Source};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyString;
use rayon::ThreadPool;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// The interval between checks for signals such as Ctrl-C.
const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(25);
/// Jobs estimated below this many cycles run on the calling thread, because waking the pool costs more.
const MIN_PARALLEL_CYCLES: usize = 400_000;

const METRICS: [(&str, Metric); 2] = [("euclidean", Metric::Euclidean), ("cosine", Metric::Cosine)];

/// The arguments common to all jobs.
#[derive(FromPyObject)]
pub(super) struct CallContext<'py> {
    pub rows: InputRows<'py>,
    /// The column labels of a data frame, for error messages.
    columns: Option<Bound<'py, PyAny>>,
    weights: Option<ContiguousArray<'py, f64>>,
    pub metric: Bound<'py, PyString>,
    seed: u64,
    /// Whether `rows` is a memory-mapped file.
    mapped: bool,
    threads: Option<usize>,
    observer: Option<Py<PyAny>>,
}

type CallbackTask = Box<dyn FnOnce(Python) + Send>;

/// Lets a job run Python code on the calling thread.
pub(super) struct CallbackChannel<'a> {
    /// `None` if the job itself runs on the calling thread.
    task_sender: Option<Sender<CallbackTask>>,
    exception: &'a ExceptionSlot,
}

/// Stores the first Python exception. Setting it cancels the job.
#[derive(Default)]
struct ExceptionSlot {
    is_set: AtomicBool,
    error: Mutex<Option<PyErr>>,
}

impl ExceptionSlot {
    fn record(&self, error: PyErr) -> Error {
        if let Ok(mut first_error) = self.error.lock() {
            first_error.get_or_insert(error);
        }
        self.is_set.store(true, Relaxed);
        Error::Cancelled
    }

    fn check_signals(&self) {
        Python::attach(|py| py.check_signals().unwrap_or_else(|error| _ = self.record(error)));
    }
}

impl CallbackChannel<'_> {
    /// Runs `task` on the calling thread and waits for its result. An exception is recorded and returned as
    /// `Error::Cancelled`.
    pub fn call_python<T: Send + 'static>(
        &self,
        task: impl FnOnce(Python) -> PyResult<T> + Send + 'static,
    ) -> Result<T> {
        let result = match &self.task_sender {
            None => Python::attach(task),
            Some(task_sender) => {
                let (result_sender, result_receiver) = mpsc::channel();
                task_sender
                    .send(Box::new(move |py| _ = result_sender.send(task(py))))
                    .map_err(|_| Error::Cancelled)?;
                result_receiver.recv().map_err(|_| Error::Cancelled)?
            }
        };
        result.map_err(|error| self.exception.record(error))
    }
}

/// The arguments that a job receives.
pub(super) struct JobContext<'a> {
    pub source: &'a dyn Source,
    pub options: Options<'a>,
    pub callbacks: &'a CallbackChannel<'a>,
}

impl<'py> CallContext<'py> {
    /// Returns the arguments of a job on the calling thread, for unweighted `rows` in memory.
    pub fn from_rows(rows: InputRows<'py>, metric: Bound<'py, PyString>) -> Self {
        let threads = Some(1);
        Self { rows, columns: None, weights: None, metric, seed: 0, mapped: false, threads, observer: None }
    }

    pub fn py(&self) -> Python<'py> {
        self.metric.py()
    }

    /// Runs `job` with the GIL released. `distances_per_row` estimates the number of distances computed per
    /// row over the whole job, and determines whether a thread pool is used.
    pub fn run<T: Send>(
        &self,
        distances_per_row: usize,
        job: impl FnOnce(JobContext) -> Result<T> + Send,
    ) -> PyResult<T> {
        self.run_with_access(PoolAccess::Shared, distances_per_row, job)
    }

    /// [`Self::run`] with explicit `pool_access`. A job that uses its [`CallbackChannel`] requires
    /// [`PoolAccess::Exclusive`] to avoid deadlock.
    pub fn run_with_access<T: Send>(
        &self,
        pool_access: PoolAccess,
        distances_per_row: usize,
        job: impl FnOnce(JobContext) -> Result<T> + Send,
    ) -> PyResult<T> {
        let pool_access = if self.observer.is_some() { PoolAccess::Exclusive } else { pool_access };
        run_guarded(|memory| {
            let mut job = Some(job);
            let mut result = None;
            self.run_erased(pool_access, distances_per_row, memory, &mut |context| {
                result = job.take().map(|job| job(context))
            })?;
            result.unwrap_or(Err(Error::Cancelled)).map_err(|error| self.convert_error(error, memory))
        })
    }

    /// Converts `error` to a Python exception, and adds the shard and the column label of a non-finite
    /// element.
    fn convert_error(&self, error: Error, memory: MemoryMonitor) -> PyErr {
        match error {
            Error::Cancelled if memory.is_exhausted() => make_memory_error(),
            Error::NotFinite { row, column, nan } => {
                let label =
                    self.columns.as_ref().and_then(|columns| columns.get_item(column).ok()?.repr().ok());
                let location = label.map(|label| format!(" That is the column {label}.")).unwrap_or_default();
                let shard =
                    self.rows.describe_row(row).map(|row| format!(" That is {row}.")).unwrap_or_default();
                let hint = if nan { " nucleate.TableEncoder imputes missing values." } else { "" };
                PyValueError::new_err(format!("{error}{shard}{location}{hint}"))
            }
            _ => error.into(),
        }
    }

    fn options(&self) -> PyResult<Options<'_>> {
        let metric = parse_choice("metric", self.metric.to_str()?, &METRICS)?;
        let options = Options::new().metric(metric).seed(self.seed).memory_mapped(self.mapped);
        Ok(match &self.weights {
            Some(weights) => options.weights(weights.as_slice()?),
            None => options,
        })
    }

    /// Returns 1 if the estimated cost is below `MIN_PARALLEL_CYCLES`, and otherwise the requested or default
    /// thread count.
    fn choose_thread_count(&self, source: &dyn Source, distances_per_row: usize) -> usize {
        let (row_count, dim) = source.shape();
        // Queries of at most 4 rows do not pack the centers.
        let packing_cost = if row_count > 4 { 16 * dim } else { 0 };
        let cycles = (source.bytes() / 4 + 4 * row_count + packing_cost)
            .saturating_mul(distances_per_row.saturating_add(16))
            / 32;
        if cycles < MIN_PARALLEL_CYCLES {
            1
        } else {
            self.threads.unwrap_or_else(|| get_default_threads(self.py()))
        }
    }

    /// The non-generic part of [`Self::run_with_access`]. Returns the first Python exception raised during
    /// `job`.
    fn run_erased(
        &self,
        pool_access: PoolAccess,
        distances_per_row: usize,
        memory: MemoryMonitor,
        job: &mut (dyn FnMut(JobContext) + Send),
    ) -> PyResult<()> {
        let py = self.py();
        let options = self.options()?;
        let source = &*self.rows.source()?;
        if matches!(pool_access, PoolAccess::Exclusive) {
            source.may_change();
        }
        let pool_guard =
            PoolGuard::acquire(py, self.choose_thread_count(source, distances_per_row), pool_access)?;
        let pool = pool_guard.as_ref().map(PoolGuard::pool);
        let observer = self.observer.as_ref().map(|observer| Arc::new(observer.clone_ref(py)));
        let is_f32 = self.rows.is_f32();
        let mut run_job = |callbacks: CallbackChannel, cancel: &Cancel| {
            let report = |progress: &Progress| {
                let observer = observer.clone();
                let should_stop = CentersRef::with_scope(progress, is_f32, |centers_ref| {
                    callbacks.call_python(move |py| {
                        observer.map_or(Ok(false), |observer| centers_ref.notify_observer(observer.bind(py)))
                    })
                });
                if should_stop.unwrap_or(true) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            };
            let options = options.serial(pool.is_none()).cancel(cancel);
            job(JobContext {
                source,
                options: if observer.is_some() { options.observer(&report) } else { options },
                callbacks: &callbacks,
            });
        };
        let exception = &ExceptionSlot::default();
        let is_cancelled = || exception.is_set.load(Relaxed) || memory.is_exhausted();
        py.detach(|| match pool {
            None => run_job(
                CallbackChannel { task_sender: None, exception },
                &make_polling_cancel(exception, is_cancelled),
            ),
            Some(pool) => run_callback_loop(pool, exception, |callbacks| run_job(callbacks, &is_cancelled)),
        });
        exception.error.lock().ok().and_then(|mut error| error.take()).map_or(Ok(()), Err)
    }
}

/// Runs `job` on `pool`, while the calling thread executes its callback tasks and checks for signals.
fn run_callback_loop(pool: &ThreadPool, exception: &ExceptionSlot, job: impl FnOnce(CallbackChannel) + Send) {
    let (task_sender, task_receiver) = mpsc::channel::<CallbackTask>();
    pool.in_place_scope(move |scope| {
        scope.spawn(move |_| {
            let _spin_wait = SpinWaitGuard::new();
            job(CallbackChannel { task_sender: Some(task_sender), exception });
        });
        loop {
            match task_receiver.recv_timeout(SIGNAL_POLL_INTERVAL) {
                Ok(task) => Python::attach(task),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            exception.check_signals();
        }
    });
}

/// Returns the cancellation check for a job on the calling thread, which must poll for signals itself.
///
/// The check reads the clock on every call, because the time between calls is too variable to use a call
/// counter. The coarse clock is several times faster to read than `std::time::Instant`.
fn make_polling_cancel(
    exception: &ExceptionSlot,
    is_cancelled: impl Fn() -> bool + Sync,
) -> impl Fn() -> bool + Sync {
    let read_ticks = || coarsetime::Instant::now_without_cache_update().as_ticks();
    let interval_ticks = coarsetime::Duration::from(SIGNAL_POLL_INTERVAL).as_ticks();
    let compute_deadline = move || read_ticks() + interval_ticks;
    let deadline = AtomicU64::new(compute_deadline());
    move || {
        if read_ticks() >= deadline.load(Relaxed) {
            exception.check_signals();
            deadline.store(compute_deadline(), Relaxed);
        }
        is_cancelled()
    }
}
