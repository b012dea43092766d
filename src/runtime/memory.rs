//! Fallible allocation for sizes that depend on the input. A failure returns [`Error::OutOfMemory`] instead
//! of aborting.

use crate::{Error, Result};
use bytemuck::{Pod, Zeroable};
use std::mem::MaybeUninit;

pub(crate) const CACHE_LINE: usize = 64;

/// Allocates `len` zeros. Each page is first touched by the thread that writes to it.
pub(crate) fn allocate_zeroed<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let bytes = len.saturating_mul(size_of::<T>());
    let mut values = bytemuck::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory(bytes))?;
    request_huge_pages(&mut values);
    Ok(values)
}

/// Reserves capacity for `len` additional values.
pub(crate) fn reserve<T>(values: &mut Vec<T>, len: usize) -> Result<()> {
    values.try_reserve_exact(len).map_err(|_| Error::OutOfMemory(len.saturating_mul(size_of::<T>())))?;
    request_huge_pages(values.spare_capacity_mut());
    Ok(())
}

/// A fallible [`Iterator::collect`].
pub(crate) fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut values = Vec::new();
    reserve(&mut values, items.len())?;
    values.extend(items);
    Ok(values)
}

/// A fallible [`Vec::extend_from_slice`].
pub(crate) fn append<T: Copy>(values: &mut Vec<T>, additional: &[T]) -> Result<()> {
    let bytes = (values.len() + additional.len()) * size_of::<T>();
    values.try_reserve(additional.len()).map_err(|_| Error::OutOfMemory(bytes))?;
    values.extend_from_slice(additional);
    Ok(())
}

/// Concatenates `slices` into a new vector.
pub(crate) fn concat<T: Copy>(slices: &[impl AsRef<[T]>]) -> Result<Vec<T>> {
    let mut values = Vec::new();
    reserve(&mut values, slices.iter().map(|slice| slice.as_ref().len()).sum())?;
    slices.iter().for_each(|slice| values.extend_from_slice(slice.as_ref()));
    Ok(values)
}

/// Returns `scratch[..len]`. If `scratch` is shorter than `len`, it is first replaced with `len` zeros.
pub(crate) fn get_scratch_slice<T: Zeroable>(scratch: &mut Vec<T>, len: usize) -> Result<&mut [T]> {
    if scratch.len() < len {
        *scratch = allocate_zeroed(len)?;
    }
    Ok(&mut scratch[..len])
}

/// Returns [`Error::OutOfMemory`] unless `bytes` bytes can be allocated now. Call it before code that
/// allocates infallibly, such as a library's.
pub(crate) fn check_allocatable(bytes: usize) -> Result<()> {
    let mut buffer = Vec::<u8>::new();
    buffer.try_reserve_exact(bytes).map_err(|_| Error::OutOfMemory(bytes))?;
    // Without `black_box`, the compiler may remove the unused allocation and assume that it succeeded.
    std::hint::black_box(&buffer);
    Ok(())
}

/// Returns a vector and an offset. The vector holds `offset` zeros, followed by capacity for `len` values
/// that starts on a cache line.
pub(crate) fn allocate_aligned<T: Pod>(len: usize) -> Result<(Vec<T>, usize)> {
    let mut values = Vec::new();
    reserve(&mut values, len.saturating_add(CACHE_LINE / size_of::<T>()))?;
    let offset = compute_alignment_offset(&values);
    values.resize(offset, T::zeroed());
    Ok((values, offset))
}

/// Returns the number of elements of `values` before the first cache line boundary.
pub(crate) fn compute_alignment_offset<T>(values: &[T]) -> usize {
    values.as_ptr().align_offset(CACHE_LINE).min(CACHE_LINE / size_of::<T>() - 1)
}

/// Fills `buffer` with zeros and returns it as an initialized slice.
pub(crate) fn fill_zeros<T: Pod>(buffer: &mut [MaybeUninit<T>]) -> &mut [T] {
    buffer.fill(MaybeUninit::zeroed());
    // SAFETY: every value was just written, and zeros are a valid `T`.
    unsafe { std::slice::from_raw_parts_mut(buffer.as_mut_ptr().cast(), buffer.len()) }
}

/// Frees `values` and returns their pages to the operating system, which the allocator might not do.
pub(crate) fn release_pages<T: Pod>(mut values: Vec<T>) {
    // A multiple of every supported page size.
    const PAGE_ALIGNMENT: usize = 1 << 16;
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
    let offset = bytes.as_ptr().align_offset(PAGE_ALIGNMENT).min(bytes.len());
    discard_pages(bytes[offset..].as_chunks_mut::<PAGE_ALIGNMENT>().0.as_flattened_mut());
}

#[cfg(target_os = "linux")]
fn discard_pages(pages: &mut [u8]) {
    // SAFETY: `pages` consists of whole, exclusively borrowed pages, and `MADV_DONTNEED` at most zeroes them.
    unsafe { libc::madvise(pages.as_mut_ptr().cast(), pages.len(), libc::MADV_DONTNEED) };
}

#[cfg(not(target_os = "linux"))]
fn discard_pages(_: &mut [u8]) {}

/// Requests huge pages for `values` of at least 4 MiB. Page faults on small pages can cost more than the pass
/// that fills them.
#[cfg(target_os = "linux")]
fn request_huge_pages<T>(values: &mut [T]) {
    if size_of_val(values) < 4 << 20 {
        return;
    }
    let start = values.as_mut_ptr().cast::<u8>();
    let offset = start.align_offset(4096);
    // SAFETY: the range is inside `values`, which has at least 4 MiB, and `MADV_HUGEPAGE` changes no
    // contents.
    unsafe { libc::madvise(start.add(offset).cast(), size_of_val(values) - offset, libc::MADV_HUGEPAGE) };
}

#[cfg(not(target_os = "linux"))]
fn request_huge_pages<T>(_: &mut [T]) {}

/// Evaluates `$body` with `$name` bound to a reusable thread-local `$type`. A reentrant use gets a separate
/// instance.
macro_rules! with_scratch {
    ($name:ident: $type:ty => $body:expr) => {{
        thread_local!(static CACHED_SCRATCH: std::cell::Cell<Option<Box<$type>>> = const { std::cell::Cell::new(None) });
        let mut scratch = CACHED_SCRATCH.take().unwrap_or_default();
        let $name = &mut *scratch;
        let result = $body;
        CACHED_SCRATCH.set(Some(scratch));
        result
    }};
}
pub(crate) use with_scratch;
