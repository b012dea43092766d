//! Software prefetching.

/// Hints that `address` will be read soon. The address does not need to be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// A memory range that a kernel prefetches at a constant rate while it computes, for a later reader.
#[derive(Clone, Copy, Default)]
pub(crate) struct PrefetchRange {
    start: *const u8,
    len: usize,
}

impl PrefetchRange {
    /// A range with the byte length of `values` that starts `offset` elements after the start of `values`. It
    /// does not need to be valid memory.
    pub fn from_offset<T>(values: &[T], offset: usize) -> Self {
        Self { start: values.as_ptr().wrapping_add(offset).cast(), len: size_of_val(values) }
    }

    /// Returns part `index` of `part_count` equal parts.
    pub fn get_part(self, index: usize, part_count: usize) -> Self {
        let len = self.len.div_ceil(part_count);
        Self { start: self.start.wrapping_add(index * len), len }
    }

    /// Returns a cursor that covers the range in `step_count` steps, or `None` if the range is empty.
    pub(crate) fn to_cursor(self, step_count: usize) -> Option<PrefetchCursor> {
        (self.len > 0)
            .then(|| PrefetchCursor { address: self.start, bytes_per_step: self.len.div_ceil(step_count) })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct PrefetchCursor {
    address: *const u8,
    bytes_per_step: usize,
}

impl PrefetchCursor {
    /// Advances by `step_count` steps and prefetches at most two cache lines.
    #[inline(always)]
    pub fn advance(&mut self, step_count: usize) {
        prefetch(self.address);
        prefetch(self.address.wrapping_add(step_count * self.bytes_per_step / 2));
        self.address = self.address.wrapping_add(step_count * self.bytes_per_step);
    }
}
