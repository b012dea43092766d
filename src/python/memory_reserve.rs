//! Recovery from the failure of small allocations, which would otherwise abort the process.
//!
//! The module reserves `RESERVE_BYTES` of address space. A failed allocation releases the reserve and is
//! retried, which gives running jobs enough memory to return an error.

use super::system::AddressSpace;
use crate::{Error, Result};
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Enough memory for every thread to reach its next cancellation check.
const RESERVE_BYTES: usize = 32 << 20;
/// Larger allocations are not retried, because one would exhaust the reserve. They use the fallible functions
/// in `memory`.
const MAX_RETRY_BYTES: usize = RESERVE_BYTES / 2;

static RESERVE: Mutex<Option<AddressSpace>> = Mutex::new(None);
/// The number of failed allocations. It is a counter, because a new call that reset a flag would hide a
/// failure from a running call.
static FAILURE_COUNT: AtomicUsize = AtomicUsize::new(0);
/// The value of `FAILURE_COUNT` when the reserve was last acquired.
static FAILURE_COUNT_AT_RESERVE: AtomicUsize = AtomicUsize::new(usize::MAX);

fn lock_reserve() -> MutexGuard<'static, Option<AddressSpace>> {
    RESERVE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Detects whether an allocation has failed since a job started.
#[derive(Clone, Copy)]
pub(super) struct MemoryMonitor {
    failure_count: usize,
}

impl MemoryMonitor {
    /// Reacquires the reserve if it was released. Returns `Error::OutOfMemory` if that fails, because every
    /// job requires the reserve.
    pub fn start() -> Result<Self> {
        let failure_count = FAILURE_COUNT.load(Relaxed);
        if FAILURE_COUNT_AT_RESERVE.load(Relaxed) != failure_count {
            let mut reserve = lock_reserve();
            // Fall back to a smaller memory_reserve, because the allocator may have retained part of the
            // released address space.
            let try_reserve = || {
                AddressSpace::try_reserve(RESERVE_BYTES)
                    .or_else(|| AddressSpace::try_reserve(MAX_RETRY_BYTES))
            };
            *reserve = Some(reserve.take().or_else(try_reserve).ok_or(Error::OutOfMemory(MAX_RETRY_BYTES))?);
            FAILURE_COUNT_AT_RESERVE.store(failure_count, Relaxed);
        }
        Ok(Self { failure_count })
    }

    pub fn is_exhausted(self) -> bool {
        FAILURE_COUNT.load(Relaxed) != self.failure_count
    }
}

struct RetryingAllocator;

#[global_allocator]
static ALLOCATOR: RetryingAllocator = RetryingAllocator;

#[inline(always)]
fn allocate_with_retry(bytes: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let pointer = allocate();
    if !pointer.is_null() || bytes > MAX_RETRY_BYTES {
        return pointer;
    }
    release_reserve();
    allocate()
}

#[cold]
fn release_reserve() {
    // Release under the lock, so that no other thread retries before the address space is available.
    let mut reserve = lock_reserve();
    *reserve = None;
    FAILURE_COUNT.fetch_add(1, Relaxed);
}

// SAFETY: every request is forwarded unchanged to `System`. A failed request has no effect, so it can be
// retried.
unsafe impl GlobalAlloc for RetryingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller guarantees the preconditions of `System.alloc`.
        allocate_with_retry(layout.size(), || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        allocate_with_retry(layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: as in `alloc`.
        allocate_with_retry(bytes, || unsafe { System.realloc(pointer, layout, bytes) })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as in `alloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}
