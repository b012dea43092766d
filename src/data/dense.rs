//! Dense arrays of any element type, order and stride, read without a copy.

use super::source::{Block, Form, Input, Repacker, Source};
use crate::kernel::tile::Values;
use crate::kernel::{LANES, Lanes, TILE, layout};
use crate::kernel::{prefetch, simd};
use crate::runtime::error::ensure;
use crate::runtime::executor::chunk_ranges;
use crate::{Element, Error, Float, Result};
use bytemuck::Zeroable;
use ndarray::{Array2, ArrayBase, ArrayView2, Ix2};
use std::any::TypeId;
use std::marker::PhantomData;

/// A dense array described by a pointer and byte strides, for memory that `ndarray` cannot view: unaligned or
/// byte-swapped.
pub struct Strided<'a, T> {
    first: *const u8,
    shape: (usize, usize),
    strides: (isize, isize),
    swapped: bool,
    elements: PhantomData<&'a [T]>,
}

// SAFETY: `Strided` only reads its elements, like a `&[T]`.
unsafe impl<T: Sync> Sync for Strided<'_, T> {}

impl<T: Element> Strided<'_, T> {
    /// Creates an array whose element `(i, j)` is `i * strides.0 + j * strides.1` bytes from `first`. If
    /// `swapped` is true, the bytes of each element are reversed when it is read.
    ///
    /// # Safety
    ///
    /// Every element must be readable and remain unchanged for the lifetime of the returned value.
    pub unsafe fn from_raw(
        first: *const u8,
        shape: (usize, usize),
        strides: (isize, isize),
        swapped: bool,
    ) -> Self {
        Self { first, shape, strides, swapped, elements: PhantomData }
    }

    #[inline(always)]
    fn element_ptr(&self, row: u32, column: usize) -> *const T {
        self.first.wrapping_offset(row as isize * self.strides.0 + column as isize * self.strides.1).cast()
    }

    /// Whether elements `stride` bytes apart are contiguous and in native byte order.
    fn is_adjacent(&self, stride: isize) -> bool {
        !self.swapped && stride == size_of::<T>() as isize
    }

    /// Fills `out` from the contiguous elements at `first`, which may be unaligned.
    ///
    /// # Safety
    ///
    /// `first` must point to at least `out.len()` readable elements.
    #[inline(always)]
    unsafe fn read_contiguous(s: impl Lanes, first: *const T, out: &mut [T::Wide]) {
        if out.len() < LANES {
            for (i, out) in out.iter_mut().enumerate() {
                // SAFETY: `i < out.len()`.
                *out = unsafe { first.add(i).read_unaligned() }.widen();
            }
            return;
        }
        // Chunks of `LANES` vectorize without a scalar remainder loop. The last may overlap the previous one.
        for start in (0..out.len()).step_by(LANES) {
            let start = start.min(out.len() - LANES);
            // SAFETY: `start + LANES <= out.len()`.
            let elements = unsafe { first.add(start).cast::<[T; LANES]>().read_unaligned() };
            let out = &mut out[start..][..LANES];
            let is_half = TypeId::of::<T>() == TypeId::of::<half::f16>();
            match if is_half { s.convert_f16_to_f32(bytemuck::cast(elements)) } else { None } {
                Some(floats) => out.copy_from_slice(bytemuck::cast_slice(&floats)),
                None => out.iter_mut().zip(elements).for_each(|(out, element)| *out = element.widen()),
            }
        }
    }

    /// The prefetch distance in rows, which keeps about 100 cache lines in flight.
    #[inline(always)]
    fn prefetch_distance(&self) -> usize {
        (100 / ((self.shape.1 * size_of::<T>()).min(2048) / 64 + 1)).min(TILE)
    }

    /// Prefetches up to the first 2048 bytes of `row`, whose elements must be adjacent.
    #[inline(always)]
    fn prefetch_row(&self, row: u32) {
        let start = self.element_ptr(row, 0).cast::<u8>();
        let last = (self.shape.1 * size_of::<T>()).min(2048) - 1;
        (0..last).step_by(64).chain([last]).for_each(|offset| prefetch(start.wrapping_add(offset)));
    }

    /// Decodes `rows` into `out`. The rows must be in range, and the elements of each must be adjacent.
    #[inline(always)]
    fn read_rows(&self, s: impl Lanes, rows: &[u32], out: &mut [T::Wide]) {
        let dim = self.shape.1;
        let row_bytes = self.shape.1 * size_of::<T>();
        if self.strides.0 == row_bytes as isize && is_consecutive(rows) {
            // SAFETY: the rows are consecutive and have no padding between them.
            return unsafe { Self::read_contiguous(s, self.element_ptr(rows[0], 0), out) };
        }
        for (i, out) in out.chunks_exact_mut(dim).enumerate() {
            if let Some(&prefetched_row) = rows.get(i + self.prefetch_distance()) {
                self.prefetch_row(prefetched_row);
            }
            // SAFETY: the row is in range and its `dim` elements are contiguous.
            unsafe { Self::read_contiguous(s, self.element_ptr(rows[i], 0), out) };
        }
    }

    /// # Safety
    ///
    /// `row` and `column` must be in range.
    #[inline(always)]
    unsafe fn read_element(&self, row: u32, column: usize) -> T {
        // SAFETY: the caller guarantees that `row` and `column` are in range.
        let element = unsafe { self.element_ptr(row, column).read_unaligned() };
        if self.swapped { swap_bytes(element) } else { element }
    }

    /// Fills `out` in row-major order with `convert` applied to each element of `rows`, which must be in
    /// range.
    ///
    /// The outer loop is over columns, so that column-major data is read sequentially.
    #[inline(always)]
    fn read_elements<U>(&self, rows: &[u32], out: &mut [U], convert: impl Fn(T) -> U) {
        for column in 0..self.shape.1 {
            for (&row, out) in rows.iter().zip(out.chunks_exact_mut(self.shape.1)) {
                // SAFETY: `row` and `column` are in range.
                out[column] = convert(unsafe { self.read_element(row, column) });
            }
        }
    }

    /// Decodes `rows`, which must be in range, when the elements of a row are not adjacent. Contiguous column
    /// segments are loaded as SIMD vectors and transposed in square blocks.
    #[inline(always)]
    fn read_columns(&self, s: impl Lanes, rows: &[u32], out: &mut [T::Wide]) {
        let dim = self.shape.1;
        if dim <= LANES / 4 || !self.is_adjacent(self.strides.0) || !rows.chunks(LANES).all(is_consecutive) {
            return self.read_elements(rows, out, T::widen);
        }
        let mut columns = [[T::Wide::zeroed(); TILE]; LANES];
        for first_column in (0..dim).step_by(LANES).rev() {
            for (column, elements) in (first_column..dim).zip(&mut columns) {
                for (run, elements) in rows.chunks(LANES).zip(elements.as_chunks_mut::<LANES>().0) {
                    // The hardware prefetcher tracks only a few columns at a time.
                    let next = self.element_ptr(run[0], column).wrapping_add(TILE);
                    (0..size_of::<[T; LANES]>())
                        .step_by(64)
                        .for_each(|offset| prefetch(next.wrapping_byte_add(offset)));
                    // SAFETY: the rows of `run` and `column` are in range, and the elements are adjacent.
                    unsafe {
                        Self::read_contiguous(s, self.element_ptr(run[0], column), &mut elements[..run.len()])
                    };
                }
            }
            layout::store_columns_as_rows(
                &columns,
                LANES.min(dim - first_column),
                &mut out[first_column..],
                dim,
            );
        }
    }
}

fn swap_bytes<T: Element>(mut element: T) -> T {
    bytemuck::bytes_of_mut(&mut element).reverse();
    element
}

/// Whether `rows` is a non-empty sequence of consecutive ascending indices.
#[inline(always)]
pub(crate) fn is_consecutive(rows: &[u32]) -> bool {
    rows.first().is_some_and(|&first| (first..).zip(rows).fold(true, |all, (next, &row)| all & (next == row)))
}

impl<'a, T: Element> Strided<'a, T> {
    /// Decodes at most `TILE` rows into `out`. The rows must be in range, and the array must have at least
    /// one column.
    pub(super) fn decode_rows(&self, rows: &[u32], out: &mut [T::Wide]) {
        debug_assert!(
            check_row_indices(rows, self.shape.0).is_ok() && out.len() == rows.len() * self.shape.1
        );
        if self.is_adjacent(self.strides.1) {
            simd!(s => self.read_rows(s, rows, out));
        } else {
            simd!(s => self.read_columns(s, rows, out));
        }
    }

    /// Like [`as_strided`], for the lifetime of the elements instead of that of the view.
    pub(super) fn from_view(view: ArrayView2<'a, T>) -> Self {
        let Strided { first, shape, strides, swapped, .. } = as_strided(&view);
        Self { first, shape, strides, swapped, elements: PhantomData }
    }

    fn transposed(&self) -> Self {
        Self { shape: (self.shape.1, self.shape.0), strides: (self.strides.1, self.strides.0), ..*self }
    }

    /// Borrows the values as a slice if they are aligned, row-major, contiguous and of a native float type.
    fn as_contiguous(&self) -> Option<Values<'a>> {
        let (n_rows, dim) = self.shape;
        let is_packed = self.is_adjacent(if dim == 1 { size_of::<T>() as isize } else { self.strides.1 })
            && self.first.cast::<T>().is_aligned()
            && (n_rows == 1 || self.strides.0 == (dim * size_of::<T>()) as isize);
        (T::NATIVE && is_packed && n_rows * dim > 0).then(|| {
            // SAFETY: the `n_rows * dim` elements are aligned and contiguous.
            let elements: &'a [T] = unsafe { std::slice::from_raw_parts(self.first.cast(), n_rows * dim) };
            match self.form() {
                Form::F32 => Values::F32(bytemuck::cast_slice(elements)),
                _ => Values::F64(bytemuck::cast_slice(elements)),
            }
        })
    }
}

impl<T: Element> Source for Strided<'_, T> {
    fn shape(&self) -> (usize, usize) {
        self.shape
    }

    fn form(&self) -> Form {
        if T::Wide::SINGLE { Form::F32 } else { Form::F64 }
    }

    fn bytes(&self) -> usize {
        self.shape.0.saturating_mul(self.shape.1).saturating_mul(size_of::<T>())
    }

    fn contiguous(&self) -> Option<Values<'_>> {
        self.as_contiguous()
    }

    fn by_columns(&self) -> Option<Values<'_>> {
        self.transposed().as_contiguous()
    }

    fn repack(&self, Repacker(exec): Repacker) -> Result<Option<Box<dyn Source>>> {
        let (n_rows, dim) = self.shape;
        let mut elements = Vec::<T>::new();
        if dim == 1 || self.strides.1.unsigned_abs() == size_of::<T>() {
            return Ok(None);
        }
        // Each task zeroes its output first. This size keeps the output in cache until it is filled.
        let rows_per_task = ((1 << 16) / dim).max(1).next_multiple_of(TILE);
        exec.extend(&mut elements, n_rows * dim, rows_per_task * dim, n_rows * dim, |task, out| {
            for (tile, out) in chunk_ranges(out.len() / dim, TILE).zip(out.chunks_mut(TILE * dim)) {
                let rows: [u32; TILE] =
                    std::array::from_fn(|i| (task * rows_per_task + tile.start + i) as u32);
                if T::NATIVE {
                    simd!(s => self.read_columns(s, &rows[..tile.len()], bytemuck::cast_slice_mut(out)));
                } else {
                    self.read_elements(&rows[..tile.len()], out, |element| element);
                }
            }
            Ok(())
        })?;
        Ok(Some(Box::new(
            Array2::from_shape_vec(self.shape, elements).expect("elements must have length n_rows * dim"),
        )))
    }

    fn expect(&self, rows: &[u32]) {
        let rows = &rows[..rows.len().min(self.prefetch_distance())];
        if self.is_adjacent(self.strides.1) && !is_consecutive(rows) {
            rows.iter().for_each(|&row| self.prefetch_row(row));
        }
    }

    fn read(&self, rows: &[u32], block: &mut Block) -> Result<()> {
        check_row_indices(rows, self.shape.0)?;
        if self.shape.1 > 0 {
            self.decode_rows(rows, block.dense::<T::Wide>(rows.len() * self.shape.1)?);
        }
        Ok(())
    }
}

/// Checks that `rows` has at most `TILE` indices, all below `n_rows`.
pub(super) fn check_row_indices(rows: &[u32], n_rows: usize) -> Result<()> {
    let end = rows.iter().fold(0, |end, &row| end.max(row as usize + 1));
    ensure!(
        rows.len() <= TILE && end <= n_rows,
        "A read takes at most {TILE} rows, all below n_rows={n_rows}, got {} with maximum index {}.",
        rows.len(),
        end - 1
    );
    Ok(())
}

/// Views `values` as a row-major matrix of shape `(n_rows, dim)`.
///
/// The view implements [`Input`], so the caller needs no direct dependency on `ndarray`.
pub fn matrix<T>(values: &[T], (n_rows, dim): (usize, usize)) -> Result<ArrayView2<'_, T>> {
    // `ndarray` would accept a slice that is too long.
    let view = ArrayView2::from_shape((n_rows, dim), values).ok().filter(|view| view.len() == values.len());
    view.ok_or_else(|| {
        Error::Invalid(format!(
            "Expected n_rows * dim = {n_rows} * {dim} values, got {} values.",
            values.len()
        ))
    })
}

pub(super) fn as_strided<T: Element, S: ndarray::Data<Elem = T>>(
    array: &ArrayBase<S, Ix2>,
) -> Strided<'_, T> {
    let byte_stride = |axis: usize| array.strides()[axis] * size_of::<T>() as isize;
    // SAFETY: the result borrows `array`, and uses its pointer, shape and strides.
    unsafe { Strided::from_raw(array.as_ptr().cast(), array.dim(), (byte_stride(0), byte_stride(1)), false) }
}

impl<T: Element, S: ndarray::Data<Elem = T> + Sync> Source for ArrayBase<S, Ix2> {
    fn shape(&self) -> (usize, usize) {
        self.dim()
    }

    fn form(&self) -> Form {
        as_strided(self).form()
    }

    fn bytes(&self) -> usize {
        as_strided(self).bytes()
    }

    fn contiguous(&self) -> Option<Values<'_>> {
        as_strided(self).as_contiguous()
    }

    fn by_columns(&self) -> Option<Values<'_>> {
        as_strided(self).transposed().as_contiguous()
    }

    fn repack(&self, repacker: Repacker) -> Result<Option<Box<dyn Source>>> {
        as_strided(self).repack(repacker)
    }

    fn expect(&self, rows: &[u32]) {
        as_strided(self).expect(rows);
    }

    fn read(&self, rows: &[u32], block: &mut Block) -> Result<()> {
        as_strided(self).read(rows, block)
    }
}

impl<T: Element, S: ndarray::Data<Elem = T> + Sync> Input for ArrayBase<S, Ix2> {
    type Float = T::Float;

    fn source(&self) -> &dyn Source {
        self
    }
}
