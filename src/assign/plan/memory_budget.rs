//! The memory that one call may use for copies and bounds, within the limit in docs/guarantees.md.

use crate::data::Dataset;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The budget's part of the guaranteed 64 MB. The remainder covers samples, scratch buffers and memory that
/// the allocator retains.
const FIXED_BYTES: usize = 32 << 20;
/// The budget's part of the guaranteed 32 bytes per row. The remainder covers labels, label copies, and one
/// upper and one lower bound.
const BYTES_PER_ROW: usize = 8;

pub(crate) struct MemoryBudget {
    total_bytes: usize,
    reserved_bytes: AtomicUsize,
}

/// Reserved bytes, which are returned to the budget on drop.
pub(crate) struct Reservation<'a> {
    budget: &'a MemoryBudget,
    bytes: usize,
}

impl MemoryBudget {
    pub fn from_dataset(dataset: &Dataset) -> Self {
        // One third of the input size is just below the guaranteed 35%.
        let proportional_bytes = if dataset.is_memory_mapped { 0 } else { dataset.source.bytes() / 3 };
        Self {
            total_bytes: proportional_bytes + FIXED_BYTES + BYTES_PER_ROW * dataset.source.shape().0,
            reserved_bytes: AtomicUsize::new(0),
        }
    }

    pub fn available_bytes(&self) -> usize {
        self.total_bytes.saturating_sub(self.reserved_bytes.load(Relaxed))
    }

    #[cfg(feature = "python")]
    pub fn reserved_bytes(&self) -> usize {
        self.reserved_bytes.load(Relaxed)
    }

    /// Reserves `bytes`. Returns `None` if fewer are available, for example after a concurrent reservation.
    pub fn try_reserve(&self, bytes: usize) -> Option<Reservation<'_>> {
        let add = |reserved_bytes: usize| {
            reserved_bytes.checked_add(bytes).filter(|&reserved_bytes| reserved_bytes <= self.total_bytes)
        };
        self.reserved_bytes
            .try_update(Relaxed, Relaxed, add)
            .ok()
            .map(|_| Reservation { budget: self, bytes })
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.budget.reserved_bytes.fetch_sub(self.bytes, Relaxed);
    }
}
