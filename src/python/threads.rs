//! Thread count selection, and the cache of thread pools.

use super::system::AddressSpace;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::cell::Cell;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

/// The stack size of a worker, which must hold the nested tasks that it steals while it waits.
const STACK_BYTES: usize = 16 << 20;
/// The address space that glibc reserves for the malloc arena of each new thread.
const ARENA_BYTES: usize = 64 << 20;
/// Enough cached pools that a program that alternates thread counts, or nests calls, does not spawn threads
/// on every call.
const MAX_CACHED_POOLS: usize = 3;

thread_local! {
    /// The limit that threadpoolctl set, or 0 for none. It is per thread, as in OpenMP.
    static THREAD_LIMIT: Cell<usize> = const { Cell::new(0) };
}

#[derive(Default)]
struct PoolCache {
    process_id: u32,
    core_count: usize,
    /// Ordered from least to most recently used.
    pools: Vec<Arc<ThreadPool>>,
}

/// Calls `visit` with the cache. It is locked only while the GIL is held, so never during a fork.
fn with_pool_cache<T>(_attached: Python, visit: impl FnOnce(&mut PoolCache) -> T) -> T {
    static POOL_CACHE: Mutex<PoolCache> =
        Mutex::new(PoolCache { process_id: 0, core_count: 0, pools: Vec::new() });
    let mut pools = POOL_CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    if pools.process_id != std::process::id() {
        let core_count = std::thread::available_parallelism().map_or(1, usize::from);
        // Leak the inherited pools: a forked child has none of their threads, and dropping a pool would
        // acquire locks that those threads held.
        std::mem::forget(std::mem::replace(
            &mut *pools,
            PoolCache { process_id: std::process::id(), core_count, pools: Vec::new() },
        ));
    }
    visit(&mut pools)
}

/// Whether a job shares its pool with other jobs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PoolAccess {
    Shared,
    /// Prevents deadlock for a job whose workers wait for Python code, which may itself wait for another job.
    Exclusive,
}

/// Holds a pool for the duration of one job.
pub(super) struct PoolGuard<'py> {
    py: Python<'py>,
    pool: Arc<ThreadPool>,
    pool_access: PoolAccess,
}

impl<'py> PoolGuard<'py> {
    /// Acquires a pool of `thread_count` threads, halving the count until the pool fits in the address space.
    /// Returns `None` if the job must run on the calling thread.
    pub fn acquire(
        py: Python<'py>,
        mut thread_count: usize,
        pool_access: PoolAccess,
    ) -> PyResult<Option<Self>> {
        while thread_count > 1 {
            if let Some(pool) = with_pool_cache(py, |pools| pools.acquire_pool(thread_count, pool_access))? {
                return Ok(Some(Self { py, pool, pool_access }));
            }
            thread_count /= 2;
        }
        Ok(None)
    }

    pub fn pool(&self) -> &ThreadPool {
        &self.pool
    }
}

impl Drop for PoolGuard<'_> {
    fn drop(&mut self) {
        if self.pool_access == PoolAccess::Exclusive {
            with_pool_cache(self.py, |pools| pools.insert_pool(self.pool.clone()));
        }
    }
}

impl PoolCache {
    /// Returns a cached or new pool, or `None` if address space is insufficient. An exclusive pool is removed
    /// from the cache, so that no other job can acquire it.
    fn acquire_pool(
        &mut self,
        thread_count: usize,
        pool_access: PoolAccess,
    ) -> PyResult<Option<Arc<ThreadPool>>> {
        let is_available =
            |pool: &Arc<ThreadPool>| pool_access == PoolAccess::Shared || Arc::strong_count(pool) == 1;
        let pool = match self
            .pools
            .iter()
            .rposition(|pool| pool.current_num_threads() == thread_count && is_available(pool))
        {
            Some(index) => self.pools.remove(index),
            None if has_address_space_for(thread_count) => Arc::new(start_pool(thread_count)?),
            None => return Ok(None),
        };
        if pool_access == PoolAccess::Shared {
            self.insert_pool(pool.clone());
        }
        Ok(Some(pool))
    }

    fn insert_pool(&mut self, pool: Arc<ThreadPool>) {
        self.pools.push(pool);
        self.pools.drain(..self.pools.len().saturating_sub(MAX_CACHED_POOLS));
    }
}

/// Returns whether `thread_count` threads fit in the address space. A thread that cannot allocate its
/// thread-local data aborts the process.
fn has_address_space_for(thread_count: usize) -> bool {
    // glibc briefly maps twice the arena size to find an aligned address.
    AddressSpace::try_reserve(
        thread_count.saturating_mul(STACK_BYTES + ARENA_BYTES).saturating_add(ARENA_BYTES),
    )
    .is_some()
}

fn start_pool(thread_count: usize) -> PyResult<ThreadPool> {
    let pool = ThreadPoolBuilder::new()
        .num_threads(thread_count)
        .thread_name(|index| format!("nucleate-{index}"))
        .stack_size(STACK_BYTES)
        .build()
        .map_err(|error| {
            PyValueError::new_err(format!("Cannot start n_threads={thread_count} threads: {error}"))
        })?;
    // Wait for all threads to start, so that a job cannot consume the address space that they need.
    pool.broadcast(|_| ());
    Ok(pool)
}

/// Reads a positive thread count from the environment `variable`. OpenMP allows a list with one count per
/// nesting level, of which the first is used.
fn read_thread_count(variable: &str) -> Option<usize> {
    std::env::var(variable).ok()?.split(',').next()?.trim().parse().ok().filter(|&count| count > 0)
}

/// `OMP_NUM_THREADS`, read once at import, as OpenMP does. Dask later sets it to 1 in this process so that
/// its workers inherit that value.
pub(super) static OPENMP_THREADS: LazyLock<Option<usize>> =
    LazyLock::new(|| read_thread_count("OMP_NUM_THREADS"));

fn read_default_thread_count(py: Python) -> usize {
    read_thread_count("RAYON_NUM_THREADS")
        .or(*OPENMP_THREADS)
        .unwrap_or_else(|| with_pool_cache(py, |pools| pools.core_count))
}

/// Returns the thread count of a call that does not specify `n_threads`.
#[pyfunction]
pub(super) fn get_default_threads(py: Python) -> usize {
    Some(THREAD_LIMIT.get()).filter(|&limit| limit > 0).unwrap_or_else(|| read_default_thread_count(py))
}

/// Sets the value that [`default_threads`] returns on this thread.
#[pyfunction]
pub(super) fn limit_threads(py: Python, limit: usize) {
    // threadpoolctl removes a limit by restoring the count that it originally read.
    THREAD_LIMIT.set(if limit == read_default_thread_count(py) { 0 } else { limit });
}
