//! Reads rows stored in several arrays, such as Arrow chunks, as one array without concatenating them.

use super::dense::{Strided, check_row_indices};
use super::source::{Block, Form, Input, Source};
use crate::kernel::TILE;
use crate::kernel::tile::Values;
use crate::runtime::error::ensure;
use crate::runtime::memory;
use crate::{Element, Result};
use ndarray::ArrayView2;
use std::ops::Range;

/// The row-wise concatenation of several arrays, without a copy.
///
/// ```
/// use nucleate::{Chunks, KMeans, matrix};
///
/// let (first, second) = ([0.0_f32, 0.0, 0.0, 1.0], [9.0, 9.0]);
/// let parts = [matrix(&first, (2, 2))?, matrix(&second, (1, 2))?];
/// assert_eq!(KMeans::new(2).fit(&Chunks::new(parts)?)?.inertia, 0.5);
/// # Ok::<(), nucleate::Error>(())
/// ```
pub struct Chunks<'a, T> {
    arrays: Vec<Strided<'a, T>>,
    /// The first row index of each array, followed by the total row count.
    starts: Vec<usize>,
}

impl<'a, T: Element> Chunks<'a, T> {
    /// Creates the input from `arrays`. Returns an error if `arrays` is empty or their column counts differ.
    pub fn new(arrays: impl IntoIterator<Item = ArrayView2<'a, T>>) -> Result<Self> {
        Self::from_strided(arrays.into_iter().map(Strided::from_view).collect())
    }

    /// Like [`Self::new`], for arrays of any alignment and byte order.
    pub(crate) fn from_strided(arrays: Vec<Strided<'a, T>>) -> Result<Self> {
        ensure!(!arrays.is_empty(), "arrays must contain at least one chunk, got 0.");
        let dim = arrays[0].shape().1;
        let mut starts = vec![0_usize];
        for (index, array) in arrays.iter().enumerate() {
            let (row_count, column_count) = array.shape();
            ensure!(column_count == dim, "Chunk {index} has {column_count} columns, but chunk 0 has {dim}.");
            let end = starts[index].saturating_add(row_count);
            memory::append(&mut starts, &[end])?;
        }
        Ok(Self { arrays, starts })
    }

    /// Returns the array that contains `row`, which must be in range, and the range of its rows.
    fn find_array(&self, row: u32) -> (&Strided<'a, T>, Range<usize>) {
        let index = self.starts.partition_point(|&start| start <= row as usize) - 1;
        (&self.arrays[index], self.starts[index]..self.starts[index + 1])
    }
}

impl<T: Element> Source for Chunks<'_, T> {
    fn shape(&self) -> (usize, usize) {
        (self.starts[self.arrays.len()], self.arrays[0].shape().1)
    }

    fn form(&self) -> Form {
        self.arrays[0].form()
    }

    fn contiguous(&self) -> Option<Values<'_>> {
        self.arrays[0].contiguous().filter(|_| self.arrays.len() == 1)
    }

    fn borrow_rows(&self, rows: &mut [u32], len: usize) -> Option<Values<'_>> {
        let (array, span) = self.find_array(*rows.first()?);
        let values = array.contiguous()?;
        let first_row = span.start as u32;
        let last_index = (span.len() - 1) as u32;
        let max_index = rows[..len].iter().map(|row| row.wrapping_sub(first_row)).max()?;
        // The rows after `len` may belong to other arrays. They are only prefetched, so they are clamped.
        rows.iter_mut().for_each(|row| *row = row.wrapping_sub(first_row).min(last_index));
        (max_index <= last_index).then_some(values)
    }

    fn bytes(&self) -> usize {
        let (n_rows, dim) = self.shape();
        n_rows.saturating_mul(dim).saturating_mul(size_of::<T>())
    }

    fn read(&self, rows: &[u32], block: &mut Block) -> Result<()> {
        let (n_rows, dim) = self.shape();
        check_row_indices(rows, n_rows)?;
        let out = block.dense::<T::Wide>(rows.len() * dim)?;
        let mut offset = 0;
        let mut local_rows = [0; TILE];
        // Each iteration decodes the longest prefix of the remaining `rows` that belongs to one array.
        while offset < rows.len() && dim > 0 {
            let (array, span) = self.find_array(rows[offset]);
            let len = rows[offset..].iter().take_while(|&&row| span.contains(&(row as usize))).count();
            local_rows
                .iter_mut()
                .zip(&rows[offset..][..len])
                .for_each(|(out, row)| *out = row - span.start as u32);
            array.decode_rows(&local_rows[..len], &mut out[offset * dim..][..len * dim]);
            offset += len;
        }
        Ok(())
    }
}

impl<T: Element> Input for Chunks<'_, T> {
    type Float = T::Float;

    fn source(&self) -> &dyn Source {
        self
    }
}
