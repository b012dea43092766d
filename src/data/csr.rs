//! Compressed sparse row (CSR) input, read without conversion to a dense matrix.

use super::source::{Block, Form, Input, Source};
use crate::kernel::simd;
use crate::kernel::tile::Values;
use crate::runtime::error::ensure;
use crate::runtime::memory;
use crate::{Element, Error, Float, Result};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// An integer type for the row pointers and column indices of a sparse matrix.
pub trait Index: bytemuck::Pod + Sync + TryInto<usize> {}
impl<I: bytemuck::Pod + Sync + TryInto<usize>> Index for I {}

/// A borrowed matrix in compressed sparse row form.
///
/// Column indices may be unsorted within a row. Duplicate entries in one column are summed.
pub struct Csr<'a, T, I> {
    dim: usize,
    starts: &'a [I],
    columns: &'a [I],
    values: &'a [T],
    /// Whether each row is known to have valid indices and no duplicate entries.
    is_validated: Vec<AtomicBool>,
    /// Whether indices are revalidated on every read. Set by `Source::may_change`.
    is_volatile: AtomicBool,
}

impl<'a, T: Element, I: Index> Csr<'a, T, I> {
    /// Creates a matrix of `dim` columns whose row `i` has the `columns` and `values` in
    /// `starts[i]..starts[i + 1]`.
    ///
    /// Indices are validated lazily: the first call that reads a row with an out-of-range index returns an
    /// error.
    pub fn new(dim: usize, starts: &'a [I], columns: &'a [I], values: &'a [T]) -> Result<Self> {
        ensure!(
            !starts.is_empty(),
            "The row pointers of a sparse matrix cannot be empty: starts must have length n_rows + 1, got 0."
        );
        ensure!(
            dim < u32::MAX as usize,
            "A sparse matrix can have at most {} columns, got dim={dim}.",
            u32::MAX - 1
        );
        let is_validated = memory::allocate_zeroed(starts.len() - 1)?;
        Ok(Self { dim, starts, columns, values, is_validated, is_volatile: AtomicBool::new(false) })
    }

    #[inline(always)]
    fn get_entry_range(&self, row: usize) -> (usize, usize) {
        (to_usize(self.starts[row]), to_usize(self.starts[row + 1]))
    }

    /// Validates the indices of `row`, and returns whether it is free of duplicate entries.
    #[inline(always)]
    fn validate_row(&self, row: usize, block: &mut Block) -> Result<bool> {
        ensure!(
            row < self.is_validated.len(),
            "The sparse matrix has no row {row}: n_rows={}.",
            self.is_validated.len()
        );
        if self.is_validated[row].load(Relaxed) && !self.is_volatile.load(Relaxed) {
            return Ok(true);
        }
        let (start, end) = self.get_entry_range(row);
        let Some(columns) = self.columns.get(start..end).filter(|_| end <= self.values.len()) else {
            return Err(Error::Invalid(format!(
                "The sparse matrix has a row pointer out of range at row {row}: expected a range \
                 within 0..{}, got {start}..{end}.",
                self.columns.len().min(self.values.len())
            )));
        };
        ensure!(
            columns.iter().fold(true, |all, &column| all & (to_usize(column) < self.dim)),
            "The sparse matrix has a column index out of range in row {row}: expected indices in 0..{}.",
            self.dim
        );
        if self.is_validated[row].load(Relaxed) {
            return Ok(true);
        }
        let is_sorted = columns
            .iter()
            .zip(columns.iter().skip(1))
            .fold(true, |all, (&a, &b)| all & (to_usize(a) < to_usize(b)));
        let has_no_duplicates = is_sorted || {
            if block.last_entry_indices.len() < self.dim {
                block.last_entry_indices = memory::allocate_zeroed(self.dim)?;
            }
            // If two entries have the same column, the later one overwrites the index of the earlier one.
            columns
                .iter()
                .enumerate()
                .for_each(|(entry, &column)| block.last_entry_indices[to_usize(column)] = entry);
            columns.iter().enumerate().fold(true, |all, (entry, &column)| {
                all & (block.last_entry_indices[to_usize(column)] == entry)
            })
        };
        self.is_validated[row].store(has_no_duplicates, Relaxed);
        Ok(has_no_duplicates)
    }

    /// Appends the validated `row` to `block` as float64, summing duplicate entries.
    #[inline(always)]
    fn copy_row(&self, row: usize, block: &mut Block) {
        let (start, end) = self.get_entry_range(row);
        let first_entry = block.columns.len();
        block.columns.extend(self.columns[start..end].iter().map(|&column| to_usize(column) as u32));
        block.values.extend(self.values[start..end].iter().map(|value| value.widen().into()));
        if !self.is_validated[row].load(Relaxed) {
            merge_duplicates(block, first_entry);
        }
        block.spans.push((first_entry, block.columns.len()));
    }
}

/// Converts `value` to `usize`. An unrepresentable value becomes `usize::MAX`, which fails range checks.
#[inline(always)]
fn to_usize(value: impl Index) -> usize {
    value.try_into().unwrap_or(usize::MAX)
}

/// Sorts the block's entries from `first_entry` onward by column, and sums those with equal columns.
fn merge_duplicates(Block { values, columns, .. }: &mut Block, first_entry: usize) {
    let mut entries: Vec<(u32, f64)> =
        columns.drain(first_entry..).zip(values.drain(first_entry..)).collect();
    entries.sort_by_key(|entry| entry.0);
    for duplicates in entries.chunk_by(|a, b| a.0 == b.0) {
        columns.push(duplicates[0].0);
        values.push(duplicates.iter().map(|entry| entry.1).sum());
    }
}

impl<T: Element, I: Index> Source for Csr<'_, T, I> {
    fn shape(&self) -> (usize, usize) {
        (self.is_validated.len(), self.dim)
    }

    fn form(&self) -> Form {
        Form::Sparse
    }

    fn bytes(&self) -> usize {
        size_of_val(self.starts) + size_of_val(self.columns) + size_of_val(self.values)
    }

    fn entries(&self) -> Option<(&[u32], Values<'_>)> {
        let values = match T::Wide::SINGLE {
            _ if !T::NATIVE || size_of::<I>() != size_of::<u32>() => return None,
            true => Values::F32(bytemuck::cast_slice(self.values)),
            false => Values::F64(bytemuck::cast_slice(self.values)),
        };
        Some((bytemuck::try_cast_slice(self.columns).ok()?, values))
    }

    fn may_change(&self) {
        self.is_volatile.store(true, Relaxed);
    }

    fn read(&self, rows: &[u32], block: &mut Block) -> Result<()> {
        block.start_sparse();
        (block.in_place, block.sparse_dim) = (block.may_borrow && self.entries().is_some(), self.dim);
        simd!(_ => {
            for &row in rows {
                block.in_place &= self.validate_row(row as usize, block)?;
            }
            for &row in rows {
                if block.in_place {
                    block.spans.push(self.get_entry_range(row as usize));
                } else {
                    self.copy_row(row as usize, block);
                }
            }
            Ok(())
        })
    }
}

impl<T: Element, I: Index> Input for Csr<'_, T, I> {
    type Float = T::Float;

    fn source(&self) -> &dyn Source {
        self
    }
}
