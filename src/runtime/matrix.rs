//! A dense row-major float64 matrix, for centers, sums and gathered rows. It has `try_clone` instead of
//! `Clone`, because allocation can fail.

use super::executor::Exec;
use super::memory;
use crate::{Float, Result};
use ndarray::{Array2, ArrayView2};
use std::ops::{Deref, DerefMut};
use std::slice::{ChunksExact, ChunksExactMut};

/// Values that start on a cache line when allocated. A SIMD load that spans two lines costs twice as much.
#[derive(Debug)]
pub(crate) struct AlignedValues {
    storage: Vec<f64>,
    offset: usize,
}

impl Deref for AlignedValues {
    type Target = [f64];

    #[inline(always)]
    fn deref(&self) -> &[f64] {
        &self.storage[self.offset..]
    }
}

impl DerefMut for AlignedValues {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f64] {
        &mut self.storage[self.offset..]
    }
}

#[derive(Debug)]
pub(crate) struct Matrix {
    pub values: AlignedValues,
    pub dim: usize,
}

impl Matrix {
    pub fn zeros(rows: usize, dim: usize) -> Result<Self> {
        let len = rows.saturating_mul(dim);
        let mut storage = memory::allocate_zeroed(len.saturating_add(memory::CACHE_LINE / size_of::<f64>()))?;
        let offset = memory::compute_alignment_offset(&storage);
        storage.truncate(offset + len);
        Ok(Self { values: AlignedValues { storage, offset }, dim })
    }

    /// Creates an empty matrix with capacity for `rows` rows of `dim` columns.
    pub fn with_capacity(rows: usize, dim: usize) -> Result<Self> {
        let (storage, offset) = memory::allocate_aligned(rows.saturating_mul(dim))?;
        Ok(Self { values: AlignedValues { storage, offset }, dim })
    }

    /// Returns the backing vector. Callers must append only complete rows.
    pub fn storage_mut(&mut self) -> &mut Vec<f64> {
        &mut self.values.storage
    }

    pub fn from_rows<'a>(
        dim: usize,
        rows: impl IntoIterator<Item = &'a [f64], IntoIter: ExactSizeIterator>,
    ) -> Result<Self> {
        let mut rows = rows.into_iter();
        let mut matrix = Self::with_capacity(rows.len(), dim)?;
        rows.try_for_each(|row| matrix.push(row))?;
        Ok(matrix)
    }

    /// Copies `array`, which must have at least one column.
    #[cfg(test)]
    pub fn from_array(array: &ndarray::ArrayRef2<f64>) -> Result<Self> {
        let mut matrix = Self::with_capacity(array.nrows(), array.ncols())?;
        matrix.storage_mut().extend(array);
        Ok(matrix)
    }

    pub fn try_clone(&self, exec: &Exec) -> Result<Self> {
        let mut copy = Self::with_capacity(self.len(), self.dim)?;
        append_scaled(&self.values, 1.0, copy.storage_mut(), exec)?;
        Ok(copy)
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.values.len() / self.dim
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> &[f64] {
        &self.values[index * self.dim..][..self.dim]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, index: usize) -> &mut [f64] {
        &mut self.values[index * self.dim..][..self.dim]
    }

    /// Borrows rows `first` and `second` mutably. Panics if `first == second`.
    pub fn two_rows_mut(&mut self, first: usize, second: usize) -> (&mut [f64], &mut [f64]) {
        let ranges = [first, second].map(|row| row * self.dim..(row + 1) * self.dim);
        self.values
            .get_disjoint_mut(ranges)
            .expect("first and second must be distinct row indices below len()")
            .into()
    }

    pub fn rows(&self) -> ChunksExact<'_, f64> {
        self.values.chunks_exact(self.dim)
    }

    pub fn rows_mut(&mut self) -> ChunksExactMut<'_, f64> {
        self.values.chunks_exact_mut(self.dim)
    }

    pub fn scale(&mut self, factor: f64) {
        if factor != 1.0 {
            self.values.iter_mut().for_each(|x| *x *= factor);
        }
    }

    /// Returns the values multiplied by `factor`, as an array of `F`.
    pub fn to_array<F: Float>(&self, factor: f64, exec: &Exec) -> Result<Array2<F>> {
        let mut values = Vec::new();
        append_scaled(&self.values, factor, &mut values, exec)?;
        Ok(Array2::from_shape_vec((self.len(), self.dim), values)
            .expect("values.len() must be a multiple of dim"))
    }

    pub fn view(&self) -> ArrayView2<'_, f64> {
        ArrayView2::from_shape((self.len(), self.dim), &self.values)
            .expect("values.len() must be a multiple of dim")
    }

    pub fn push(&mut self, row: &[f64]) -> Result<()> {
        memory::append(&mut self.values.storage, row)
    }
}

impl<'a> From<&'a Matrix> for ArrayView2<'a, f64> {
    fn from(matrix: &'a Matrix) -> Self {
        matrix.view()
    }
}

fn append_scaled<F: Float>(values: &[f64], factor: f64, out: &mut Vec<F>, exec: &Exec) -> Result<()> {
    const CHUNK_LEN: usize = 1 << 12;
    exec.extend(out, values.len(), CHUNK_LEN, values.len() / 2, |chunk_index, out| {
        out.iter_mut()
            .zip(&values[chunk_index * CHUNK_LEN..])
            .for_each(|(out, &x)| *out = F::from_f64(x * factor));
        Ok(())
    })
    .map(drop)
}

/// Minimum `dim` at which a dropped matrix returns its pages to the operating system. Such rows take
/// megabytes each, and every thread's heap would otherwise retain its peak usage.
const RELEASE_PAGES_MIN_DIM: usize = 1 << 19;

impl Drop for Matrix {
    fn drop(&mut self) {
        if self.dim >= RELEASE_PAGES_MIN_DIM {
            memory::release_pages(std::mem::take(self.storage_mut()));
        }
    }
}
