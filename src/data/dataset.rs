//! [`Dataset`] holds the input rows of one call, with their weights and metric. [`View`] reads all of its
//! rows or a subset.

use super::metric::Metric;
use super::source::{Block, Form, Source};
use crate::kernel::f64::vector;
use crate::kernel::normalization::{Normalization, Precision};
use crate::kernel::tile::{MAX_INDEX_RANGE_LEN, Rows, Tile, Values, get_index_range};
use crate::kernel::{TILE, simd};
use crate::runtime::executor::{Exec, chunk_ranges};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory::with_scratch;
use crate::{Error, Result};
use std::borrow::Cow;
use std::ops::Range;

/// A memory map of at least this size may not fit in the page cache, so it is read sequentially and in few
/// passes.
const MIN_STREAMED_BYTES: usize = 1 << 30;
/// Sparse rows are assumed to have few columns in common if `dim` is at least this value and at least
/// `n_rows`.
const MIN_VERY_WIDE_DIM: usize = 2048;
/// The row indices that are passed to `Source::borrow_rows`: one tile, and the rows that kernels prefetch.
const MAX_BORROWED_IDS: usize = TILE + TILE / 2;

pub(crate) struct Dataset<'a> {
    pub source: &'a dyn Source,
    pub exec: &'a Exec<'a>,
    pub weights: Option<Cow<'a, [f64]>>,
    /// The factor that converts `weights` to the caller's units.
    pub weight_unit: f64,
    pub metric: Metric,
    /// A power of two by which rows are multiplied when their squares would underflow float64. Otherwise 1.
    pub prescale: f64,
    /// Whether the data is a memory-mapped file.
    pub is_memory_mapped: bool,
    pub normalization: Normalization,
}

impl<'a> Dataset<'a> {
    pub fn new(
        source: &'a dyn Source,
        exec: &'a Exec<'a>,
        weights: Option<&'a [f64]>,
        metric: Metric,
    ) -> Self {
        let normalization = Normalization::new(Vec::new(), 0.0, Precision::Double);
        let weights = weights.map(Cow::Borrowed);
        Self {
            source,
            exec,
            weights,
            weight_unit: 1.0,
            metric,
            prescale: 1.0,
            is_memory_mapped: false,
            normalization,
        }
    }

    pub fn view(&self) -> View<'_> {
        let (n_rows, dim) = self.source.shape();
        View { dataset: self, exec: self.exec, members: None, weights: self.weights.as_deref(), n_rows, dim }
    }

    pub fn is_rescaled(&self) -> bool {
        self.metric == Metric::Cosine || self.prescale != 1.0
    }

    /// The form of the tiles that a view provides. Rescaled float32 rows are converted to float64.
    pub fn form(&self) -> Form {
        match self.source.form() {
            Form::F32 if self.is_rescaled() => Form::F64,
            form => form,
        }
    }

    /// Whether the data is a memory map of at least `MIN_STREAMED_BYTES`, so that each pass may read from
    /// disk.
    pub fn is_streamed(&self) -> bool {
        self.is_memory_mapped && self.source.bytes() >= MIN_STREAMED_BYTES
    }

    pub fn precision(&self) -> Precision {
        if self.form() == Form::F32 { Precision::Single } else { Precision::Double }
    }

    /// Returns all values in column-major order, if they are stored that way and need no rescaling.
    pub fn column_major_values(&self) -> Option<Values<'a>> {
        self.source.by_columns().filter(|_| !self.is_rescaled())
    }
}

/// All rows of a dataset, or a subset, indexed from 0.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub dataset: &'a Dataset<'a>,
    pub exec: &'a Exec<'a>,
    /// Maps each view row index to a dataset row index. `None` selects all rows.
    pub members: Option<&'a [u32]>,
    /// Sample weights, indexed by dataset row.
    pub weights: Option<&'a [f64]>,
    pub n_rows: usize,
    pub dim: usize,
}

/// Scratch blocks for one tile: as read from the source, and after rescaling.
#[derive(Default)]
struct Decoder {
    stored: Block,
    rescaled: Block,
}

impl<'a> View<'a> {
    /// Returns a view of the dataset rows `members`.
    pub fn subset(&self, members: &'a [u32]) -> Self {
        Self { members: Some(members), n_rows: members.len(), ..*self }
    }

    pub fn is_sparse(&self) -> bool {
        self.dataset.form() == Form::Sparse
    }

    /// Whether the rows are high-dimensional and sparse, as in text data. Such rows are nearly equidistant,
    /// and each is nearest to any mean that includes it.
    pub fn shares_few_columns(&self) -> bool {
        self.is_sparse() && self.is_very_wide()
    }

    pub fn is_very_wide(&self) -> bool {
        self.dim >= self.n_rows.max(MIN_VERY_WIDE_DIM)
    }

    /// Whether the rows are sparse and together store fewer entries than one dense center.
    pub fn has_fewer_entries_than_columns(&self) -> bool {
        self.is_sparse() && self.n_rows * self.estimate_entries_per_row() < self.dim
    }

    /// Estimates the CPU cycles to read all rows once.
    pub fn estimate_read_cycles(&self) -> usize {
        self.n_rows * (8 + if self.is_sparse() { 2 * self.estimate_entries_per_row() } else { self.dim / 4 })
    }

    /// Estimates the entries per sparse row, assuming a `u32` column index and an `f32` value for each.
    pub fn estimate_entries_per_row(&self) -> usize {
        let source = self.dataset.source;
        source.bytes() / source.shape().0.max(1) / (size_of::<u32>() + size_of::<f32>())
    }

    /// Returns the rows per block: a power of two that gives each thread several tasks, clamped to
    /// `min_len..=max_len` before rounding up. It depends on the thread count, so floating-point sums must
    /// use stripes instead of blocks.
    pub fn block_len(&self, min_len: usize, max_len: usize) -> usize {
        // All threads wait for the last task. With many threads, that wait approaches one task's duration.
        let task_count = match self.exec.thread_count() {
            1 => 1,
            thread_count @ 2..8 => 8 * thread_count,
            thread_count => 16 * thread_count,
        };
        let rows_per_task = self.n_rows / task_count;
        rows_per_task.clamp(min_len, max_len.max(min_len)).next_power_of_two()
    }

    /// Increments the executor's pass counter, unless the view is a subset.
    pub fn count_pass(&self) {
        if self.members.is_none() {
            self.exec.count_pass();
        }
    }

    /// Returns the row ranges for a reduction. They depend only on the shape, not on the thread count, and
    /// all but the last have at least `min_len` rows.
    pub fn stripes(&self, min_len: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Clone + use<> {
        let min_len = min_len.max((1 << 14) / self.dim.min(256));
        chunk_ranges(self.n_rows, self.n_rows.div_ceil(256).max(min_len).next_multiple_of(TILE))
    }

    #[inline(always)]
    pub fn dataset_row(&self, row: usize) -> u32 {
        self.members.map_or(row as u32, |members| members[row])
    }

    #[inline(always)]
    pub fn weight(&self, row: usize) -> f64 {
        self.weights.map_or(1.0, |weights| weights[self.dataset_row(row) as usize])
    }

    pub fn total_weight(&self) -> f64 {
        self.weights.map_or(self.n_rows as f64, |_| (0..self.n_rows).map(|row| self.weight(row)).sum())
    }

    /// Overwrites `out` with the dataset row indices of the view rows `base + rows[i]`.
    pub fn map_to_dataset_rows(&self, base: usize, rows: &[u32], out: &mut Vec<u32>) {
        out.clear();
        match self.members {
            Some(members) => out.extend(rows.iter().map(|&row| members[base + row as usize])),
            None => out.extend(rows.iter().map(|&row| base as u32 + row)),
        }
    }

    /// Calls `visit` with a tile of the dataset rows `ids[..len]`, where `len <= TILE`. The rows `ids[len..]`
    /// may be prefetched.
    pub fn with_tile(
        &self,
        ids: &[u32],
        len: usize,
        visit: &mut dyn FnMut(&Tile) -> Result<()>,
    ) -> Result<()> {
        self.exec.check_cancelled()?;
        let dataset = self.dataset;
        let dim = self.dim;
        let mut buffer;
        let borrowed = match dataset.source.contiguous() {
            Some(values) => Some((values, ids)),
            None => {
                buffer = [0; MAX_BORROWED_IDS];
                let local_ids = &mut buffer[..ids.len().min(MAX_BORROWED_IDS)];
                local_ids.copy_from_slice(&ids[..local_ids.len()]);
                dataset.source.borrow_rows(local_ids, len).map(|values| (values, &*local_ids))
            }
        };
        let in_place = borrowed.map(|(values, ids)| match values {
            Values::F32(values) => Tile::F32(Rows { values, dim, ids, len }),
            Values::F64(values) => Tile::F64(Rows { values, dim, ids, len }),
        });
        if let Some(tile) = in_place.as_ref().filter(|_| !dataset.is_rescaled()) {
            return visit(tile);
        }
        with_scratch!(decoder: Decoder => {
            let stored = match in_place {
                Some(tile) => tile,
                None => {
                    decoder.stored.reset(dataset.source);
                    dataset.source.read(&ids[..len], &mut decoder.stored)?;
                    decoder.stored.check_rows(dataset.source, len)?;
                    dataset.source.expect(&ids[len..]);
                    decoder.stored.as_tile(dataset.source, len)
                }
            };
            if dataset.is_rescaled() {
                let rescale = |row: &mut [f64]| match dataset.metric {
                    Metric::Cosine => _ = vector::normalize(row),
                    Metric::Euclidean => row.iter_mut().for_each(|x| *x *= dataset.prescale),
                };
                decoder.rescaled.copy_rescaled(&stored, dim, rescale)?;
                visit(&decoder.rescaled.as_tile(dataset.source, len))
            } else {
                visit(&stored)
            }
        })
    }

    /// Returns `count` evenly spaced view row indices. Indices repeat if `count > n_rows`.
    pub fn select_evenly_spaced_rows(&self, count: usize) -> Vec<u32> {
        (0..count).map(|i| ((2 * i + 1) * self.n_rows / (2 * count)) as u32).collect()
    }

    /// Calls `visit(offset, tile)` for each tile of the view rows `base + rows[i]`. `offset` is the index in
    /// `rows` of the tile's first row.
    pub fn for_each_gathered_tile(
        &self,
        base: usize,
        rows: &[u32],
        mut visit: impl FnMut(usize, &Tile) -> Result<()>,
    ) -> Result<()> {
        with_scratch!(ids: Vec<u32> => {
            self.map_to_dataset_rows(base, rows, ids);
            chunk_ranges(rows.len(), TILE).try_for_each(|range| {
                self.with_tile(&ids[range.start..], range.len(), &mut |tile| visit(range.start, tile))
            })
        })
    }

    /// Calls `visit(first_row, tile)` for each tile of the range `rows`.
    pub fn for_each_tile(
        &self,
        rows: Range<usize>,
        mut visit: impl FnMut(usize, &Tile) -> Result<()>,
    ) -> Result<()> {
        chunk_ranges(rows.len(), MAX_INDEX_RANGE_LEN).try_for_each(|range| {
            let base = rows.start + range.start;
            self.for_each_gathered_tile(base, get_index_range(range.len()), |offset, tile| {
                visit(base + offset, tile)
            })
        })
    }

    /// Copies the view rows `rows` into a float64 matrix.
    pub fn copy_rows(&self, rows: &[u32]) -> Result<Matrix> {
        Ok(self.copy_rows_with(rows, |_, _| Ok(()))?.0)
    }

    /// Like [`Self::copy_rows`], but also calls `visit(index, copy)` on each copied row while it is in cache,
    /// and returns the results. `index` is the position in `rows`.
    pub fn copy_rows_with<T: Send>(
        &self,
        rows: &[u32],
        visit: impl Fn(usize, &mut [f64]) -> Result<T> + Sync,
    ) -> Result<(Matrix, Vec<T>)> {
        let dim = self.dim;
        let element_count = rows.len().saturating_mul(self.dim);
        let rows_per_task = ((1 << 14) / dim).clamp(1, TILE);
        let mut copies = Matrix::with_capacity(rows.len(), dim)?;
        let results = self.exec.extend(
            copies.storage_mut(),
            element_count,
            rows_per_task * dim,
            element_count,
            |task, out| {
                self.for_each_gathered_tile(
                    0,
                    &rows[task * rows_per_task..][..out.len() / dim],
                    |_, tile| {
                        let copies = out.chunks_exact_mut(dim).enumerate();
                        simd!(_ => copies.for_each(#[inline(always)] |(i, out)| tile.copy_row(i, out)));
                        Ok(())
                    },
                )?;
                let copies = (task * rows_per_task..).zip(out.chunks_exact_mut(dim));
                copies.map(|(index, copy)| visit(index, copy)).collect::<Result<Vec<T>>>()
            },
        )?;
        Ok((copies, results.into_iter().flatten().collect()))
    }

    /// Converts `Error::Overflow` to `Error::NotFinite` for the first non-finite element, if there is one.
    /// Other errors are returned unchanged.
    pub fn diagnose_overflow(&self, error: Error) -> Error {
        if error != Error::Overflow {
            return error;
        }
        let unscaled = Dataset::new(self.dataset.source, self.exec, None, Metric::Euclidean);
        let data = unscaled.view();
        let stripe_results = self.exec.map(data.stripes(0), data.estimate_read_cycles(), |rows| {
            Ok(data.for_each_tile(rows, |first_row, tile| {
                (0..tile.len()).try_for_each(|i| {
                    let mut non_finite = Vec::new();
                    tile.for_each_entry(i, |column, x| {
                        non_finite.extend((!x.is_finite()).then_some((column, x.is_nan())))
                    });
                    let first_non_finite = non_finite.into_iter().min();
                    first_non_finite.map_or(Ok(()), |(column, nan)| {
                        Err(Error::NotFinite { row: first_row + i, column, nan })
                    })
                })
            }))
        });
        stripe_results.and_then(|results| results.into_iter().collect::<Result<()>>()).err().unwrap_or(error)
    }
}
