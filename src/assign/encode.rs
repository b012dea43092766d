//! Encodes dense rows as the strips that scorers read, from the dataset or from a cached copy.

use crate::Result;
use crate::data::{View, get_index_range, is_consecutive};
use crate::kernel::layout::{self, CacheLine};
use crate::kernel::normalization::Normalization;
use crate::kernel::scorer::int8_codes::{self, Operand};
use crate::kernel::scorer::quantize_rows::{self, RowFormat};
use crate::kernel::scorer::{float32, int16};
use crate::kernel::tile::{Rows, with_values};
use crate::kernel::{LANES, PrefetchRange, TILE};
use crate::runtime::executor::chunk_ranges;
use crate::runtime::memory::{self, with_scratch};
use std::ops::Range;

/// Callback that receives a tile's offset in the row selection, and the tile's strips.
pub(super) type VisitStrips<'a> = dyn FnMut(usize, &[CacheLine]) -> Result<()> + 'a;

/// The rows of `view` at the indices `base + rows[i]`.
#[derive(Clone, Copy)]
pub(super) struct RowSelection<'a> {
    pub view: &'a View<'a>,
    pub base: usize,
    pub rows: &'a [u32],
}

impl<'a> RowSelection<'a> {
    pub fn from_range(view: &'a View<'a>, rows: Range<usize>) -> Self {
        Self { view, base: rows.start, rows: get_index_range(rows.len()) }
    }

    /// Calls `visit(offset, len, ids)` for each tile. `ids` holds the dataset row indices of the tile and of
    /// all later tiles.
    fn for_each_tile(self, mut visit: impl FnMut(usize, usize, &[u32]) -> Result<()>) -> Result<()> {
        with_scratch!(ids: Vec<u32> => {
            self.view.map_to_dataset_rows(self.base, self.rows, ids);
            chunk_ranges(ids.len(), TILE).try_for_each(|tile| visit(tile.start, tile.len(), &ids[tile.start..]))
        })
    }

    pub fn visit_as_float32(self, normalization: &Normalization, visit: &mut VisitStrips) -> Result<()> {
        with_scratch!(floats: Vec<CacheLine> => self.for_each_tile(|offset, len, ids| {
            visit(offset, load_float32(self.view, normalization, ids, len, floats)?)
        }))
    }

    pub fn visit_as_int8(
        self,
        normalization: &Normalization,
        copy: Option<&Int8Rows>,
        visit: &mut VisitStrips,
    ) -> Result<()> {
        let view = self.view;
        let words = int8_codes::strip_len(view.dim, Operand::Rows);
        with_scratch!(scratch: (Vec<CacheLine>, Vec<CacheLine>) => self.for_each_tile(|offset, len, ids| {
            let floats = &mut scratch.0;
            let codes = memory::get_scratch_slice(&mut scratch.1, len.div_ceil(LANES) * words)?;
            let max_id = || ids[..len].iter().fold(0, |max, &id| id.max(max)) as usize;
            match copy.filter(|copy| max_id() < copy.n_rows) {
                Some(copy) => {
                    view.exec.check_cancelled()?;
                    layout::load_words(&Rows { values: &copy.words, dim: words, ids, len }, codes);
                }
                None if view.dim >= quantize_rows::MIN_DIM => {
                    quantize_long_rows(view, normalization, RowFormat::Int8, ids, len, codes)?;
                }
                None => {
                    let floats = load_float32(view, normalization, ids, len, floats)?;
                    int8_codes::quantize_strips(floats, view.dim, Operand::Rows, codes);
                }
            }
            visit(offset, codes)
        }))
    }

    /// Calls `visit` with the int8 codes of each tile in row-major order, followed by [`LANES`] words of
    /// padding.
    pub fn visit_as_int8_rows(
        self,
        normalization: &Normalization,
        copy: Option<&Int8Rows>,
        visit: &mut dyn FnMut(&Rows<u32>),
    ) -> Result<()> {
        let dim = int8_codes::strip_len(self.view.dim, Operand::Rows);
        let is_copied = |copy: &&Int8Rows| {
            let get_id = |&row: &u32| self.view.dataset_row(self.base + row as usize) as usize;
            self.rows.iter().map(get_id).all(|id| id < copy.n_rows)
        };
        if let Some(copy) = copy.filter(is_copied) {
            return self.for_each_tile(|_, len, ids| {
                visit(&Rows { values: &copy.words, dim, ids, len });
                self.view.exec.check_cancelled()
            });
        }
        with_scratch!(scratch: Vec<u32> => self.visit_as_int8(normalization, copy, &mut |offset, strips| {
            let len = TILE.min(self.rows.len() - offset);
            let values = memory::get_scratch_slice(scratch, len * dim + LANES)?;
            layout::store_words(strips, dim, &mut values[..len * dim]);
            visit(&Rows { values, dim, ids: get_index_range(len), len });
            Ok(())
        }))
    }

    /// Multiplies the normalized rows by `factor`, and writes their int16 strips to `out`.
    pub fn write_int16_strips(
        self,
        normalization: &Normalization,
        factor: f32,
        out: &mut [CacheLine],
    ) -> Result<()> {
        let view = self.view;
        // A column-major array needs no transpose.
        let is_by_row = view.dim >= quantize_rows::MIN_DIM && view.dataset.column_major_values().is_none();
        with_scratch!(floats: Vec<CacheLine> => self.for_each_tile(|offset, len, ids| {
            let out = &mut out[offset / LANES * int16::strip_len(view.dim)..];
            if is_by_row {
                return quantize_long_rows(view, normalization, RowFormat::Int16 { factor }, ids, len, out);
            }
            int16::quantize_strips(load_float32(view, normalization, ids, len, floats)?, view.dim, factor, out);
            Ok(())
        }))
    }
}

/// Returns the memory of the rows that follow `rows` and are equal in number, or an empty range if `view` is
/// not one row-major array.
pub(super) fn get_following_rows(view: &View, rows: Range<usize>) -> PrefetchRange {
    let Some(values) = view.dataset.source.contiguous().filter(|_| view.members.is_none()) else {
        return PrefetchRange::default();
    };
    let elements = rows.start * view.dim..rows.end * view.dim;
    with_values!(values, values => PrefetchRange::from_offset(&values[elements.clone()], elements.len()))
}

/// Quantizes the dataset rows `ids[..len]` into the strips `out`.
fn quantize_long_rows(
    view: &View,
    normalization: &Normalization,
    format: RowFormat,
    ids: &[u32],
    len: usize,
    out: &mut [CacheLine],
) -> Result<()> {
    with_scratch!(scratch: Vec<CacheLine> => {
        let buffer = memory::get_scratch_slice(scratch, format.compute_buffer_len(view.dim))?;
        view.with_tile(ids, len, &mut |tile| {
            quantize_rows::quantize_rows(tile, normalization, format, buffer, out);
            Ok(())
        })
    })
}

/// Loads the dataset rows `ids[..len]` into `scratch` as normalized float32 strips.
fn load_float32<'a>(
    view: &View,
    normalization: &Normalization,
    ids: &[u32],
    len: usize,
    scratch: &'a mut Vec<CacheLine>,
) -> Result<&'a [CacheLine]> {
    let strips = memory::get_scratch_slice(scratch, len.div_ceil(LANES) * float32::strip_len(view.dim))?;
    // Consecutive rows of a column-major array already have the strip layout and need no transpose.
    match view.dataset.column_major_values().filter(|_| len == TILE && is_consecutive(&ids[..len])) {
        Some(columns) => {
            view.exec.check_cancelled()?;
            layout::load_columns(columns, ids[0] as usize, normalization, strips);
        }
        None => view.with_tile(ids, len, &mut |tile| {
            layout::load_floats(tile, normalization, strips);
            Ok(())
        })?,
    }
    Ok(strips)
}

/// Returns the number of rows that one task copies, such that its output fits in a per-core cache.
fn compute_rows_per_task(words_per_row: usize) -> usize {
    ((1 << 15) / words_per_row).clamp(TILE, 1024).next_multiple_of(TILE)
}

/// An int8 copy of the first `n_rows` dataset rows, in row-major order to allow random access.
pub(super) struct Int8Rows {
    words: Vec<u32>,
    n_rows: usize,
}

impl Int8Rows {
    pub fn new(dataset_view: &View, n_rows: usize) -> Result<Self> {
        let len = int8_codes::strip_len(dataset_view.dim, Operand::Rows);
        let mut words = Vec::new();
        let task_rows = compute_rows_per_task(len);
        // Pad by `LANES` words, because the kernels load full vectors even at the end of the last row.
        memory::reserve(&mut words, n_rows * len + LANES)?;
        dataset_view.exec.extend(
            &mut words,
            n_rows * len,
            task_rows * len,
            2 * dataset_view.estimate_read_cycles(),
            |task, out| {
                let rows = task * task_rows..task * task_rows + out.len() / len;
                RowSelection::from_range(dataset_view, rows).visit_as_int8(
                    &dataset_view.dataset.normalization,
                    None,
                    &mut |offset, strips| {
                        let out = &mut out[offset * len..];
                        let end = out.len().min(TILE * len);
                        layout::store_words(strips, len, &mut out[..end]);
                        Ok(())
                    },
                )
            },
        )?;
        words.extend([0; LANES]);
        Ok(Self { words, n_rows })
    }
}

/// A copy of the first `n_rows` rows of a view as strips, for passes that read them sequentially.
#[derive(Default)]
pub(super) struct StripCopy {
    lines: Vec<CacheLine>,
    strip_len: usize,
    n_rows: usize,
}

impl StripCopy {
    /// Builds the copy in parallel. `encode(rows, out)` writes the strips of the range `rows` to `out`.
    pub fn new(
        view: &View,
        n_rows: usize,
        strip_len: usize,
        encode: impl Fn(Range<usize>, &mut [CacheLine]) -> Result<()> + Sync,
    ) -> Result<Self> {
        let task_rows = compute_rows_per_task(strip_len);
        let mut lines = Vec::new();
        let len = n_rows.div_ceil(LANES) * strip_len;
        let chunk_len = task_rows / LANES * strip_len;
        view.exec.extend(&mut lines, len, chunk_len, 2 * view.estimate_read_cycles(), |task, out| {
            encode(task * task_rows..n_rows.min((task + 1) * task_rows), out)
        })?;
        Ok(Self { lines, strip_len, n_rows })
    }

    pub fn from_float32(view: &View, n_rows: usize) -> Result<Self> {
        let strip_len = float32::strip_len(view.dim);
        Self::new(view, n_rows, strip_len, |rows, out| {
            RowSelection::from_range(view, rows).visit_as_float32(
                &view.dataset.normalization,
                &mut |offset, strips| {
                    out[offset / LANES * strip_len..][..strips.len()].copy_from_slice(strips);
                    Ok(())
                },
            )
        })
    }

    /// Returns the strips of `rows`, or `None` if `rows.end` exceeds `n_rows`.
    pub fn get(&self, rows: Range<usize>) -> Option<&[CacheLine]> {
        debug_assert!(rows.start.is_multiple_of(LANES));
        let lines = rows.start / LANES * self.strip_len..rows.end.div_ceil(LANES) * self.strip_len;
        (rows.end <= self.n_rows).then(|| &self.lines[lines])
    }

    pub fn size_in_bytes(&self) -> usize {
        size_of_val(self.lines.as_slice())
    }
}
