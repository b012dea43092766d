//! The sparse scorer: float32 dot products of each row's stored entries with a column-major table of centers.

use super::sparse_table::{self, HALF_WORD_SCALE, TableLayout, scale_to_f32};
use crate::Result;
use crate::kernel::error_bound::{CenterError, ErrorBound, MAX_CENTER_SQUARED_NORM};
use crate::kernel::f64::anchor::Anchor;
use crate::kernel::f64::vector::{self, NORM_CHUNK_LEN};
use crate::kernel::layout::{CacheLine, Slots, load_words};
use crate::kernel::normalization::Normalization;
use crate::kernel::query::top1::PackedCenters;
use crate::kernel::simd::compress::make_lane_indices;
use crate::kernel::tile::{self, Real, Rows, SparseRows, Tile, Values, get_padded_vector, with_values};
use crate::kernel::{LANES, Lanes, QUAD};
use crate::kernel::{prefetch, simd};
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use fearless_simd::{f32x4, f32x8, f32x16, i32x16, prelude::*, u32x16};

/// The element type of the center table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TableElementType {
    Float32,
    Int16,
}

/// Number of lines after the dot products of a strip: the squared norms and the entry counts of the rows.
const METADATA_LINES: usize = 2;

/// Centers in column-major layout.
pub(crate) struct SparseCenters {
    layout: TableLayout,
    lines: Vec<CacheLine>,
    /// For each slot: the normalized squared norm (infinite if masked), and the factor that converts a raw
    /// dot product to its term in the score.
    terms: Vec<[f32; 2]>,
    errors: Vec<CenterError>,
    /// The squared norms of the unnormalized centers. `None` if an origin was subtracted from them.
    pub squared_norms: Option<Vec<f64>>,
}

/// Prefetch distance into the table, in entries. Without prefetching, only about 12 cache misses overlap.
const PREFETCH_DISTANCE: usize = 32;

/// A normalized row, padded to a multiple of 8 entries. The first column indices of the next row follow for
/// prefetching, and are not bounds-checked.
#[derive(Default)]
struct RowBuffer {
    columns: Vec<[u32; LANES]>,
    values: Vec<[f32; LANES]>,
}

/// Scratch buffers for one row and for the dot products of a tile, in row-major and strip layout.
#[derive(Default)]
pub(crate) struct SparseBuffers {
    entries: RowBuffer,
    dots: Vec<f32>,
    strips: Vec<CacheLine>,
    shifted: ShiftedRows,
}

/// Scratch buffers for a tile of sparse rows minus the origin.
#[derive(Default)]
struct ShiftedRows {
    spans: Vec<(usize, usize)>,
    columns: Vec<u32>,
    values: Vec<f64>,
    scratch: Vec<f64>,
}

impl ShiftedRows {
    /// Returns the rows of `tile` minus `normalization.sparse_origin`. Makes no copy if the origin is zero.
    fn shift_rows<'a>(
        &'a mut self,
        tile: &Tile<'a>,
        normalization: &Normalization,
    ) -> Result<SparseRows<'a>> {
        if normalization.sparse_origin == Anchor::Zero {
            return Ok(*tile.as_sparse());
        }
        let Self { spans, columns, values, scratch } = self;
        spans.clear();
        columns.clear();
        values.clear();
        for row in 0..tile.len() {
            let start = columns.len();
            normalization.sparse_origin.for_each_difference(
                tile,
                row,
                memory::get_scratch_slice(scratch, normalization.origin().len())?,
                |column, difference| {
                    columns.push(column as u32);
                    values.push(difference);
                },
            );
            spans.push((start, columns.len()));
        }
        Ok(SparseRows { spans, columns, values: Values::F64(values) })
    }
}

impl PackedCenters for SparseCenters {
    #[inline(always)]
    fn strip_len(&self) -> usize {
        self.dot_count() + METADATA_LINES
    }

    #[inline(always)]
    fn compute_error_bound<S: Lanes>(&self, s: S, strip: &[CacheLine], _: usize, _: f32) -> ErrorBound<S> {
        let metadata = &strip[strip.len() - METADATA_LINES..];
        ErrorBound::for_sparse(s, metadata[0].load_f32(s), metadata[1].load_f32(s))
    }

    #[inline(always)]
    fn compute_scores<S: Lanes, const P: usize>(
        &self,
        s: S,
        strips: &[&[CacheLine]; P],
        bounds: &[ErrorBound<S>; P],
        slot: usize,
    ) -> [[f32x16<S>; P]; QUAD] {
        let mut scores = [[f32x16::splat(s, f32::INFINITY); P]; QUAD];
        for c in 0..QUAD {
            let [norm, factor] = self.terms[slot + c];
            if norm.is_finite() {
                for p in 0..P {
                    let norm_sum = strips[p][strips[p].len() - METADATA_LINES].load_f32(s) + norm;
                    let score = strips[p][slot + c].load_f32(s).mul_add(factor, norm_sum);
                    scores[c][p] = bounds[p].deduct_center_error(score, self.errors[slot + c]);
                }
            }
        }
        scores
    }

    #[inline(always)]
    fn center_errors(&self) -> &[CenterError] {
        &self.errors
    }
}

impl SparseCenters {
    /// Slot `i` must hold center `i`.
    pub fn pack(
        centers: &Matrix,
        slots: Slots,
        element_type: TableElementType,
        normalization: &Normalization,
        exec: &Exec,
    ) -> Result<Self> {
        debug_assert!((0..centers.len()).all(|slot| slots.centers[slot] as usize == slot));
        let mut shifted = None;
        if normalization.sparse_origin != Anchor::Zero {
            for center in shifted.insert(centers.try_clone(exec)?).rows_mut() {
                normalization.sparse_origin.for_each_entry(|column, value| center[column] -= value);
            }
        }
        let centers = shifted.as_ref().unwrap_or(centers);
        let scale = normalization.scale;
        let layout = match element_type {
            TableElementType::Float32 => TableLayout::for_float32(centers, scale),
            TableElementType::Int16 => {
                let max_magnitudes = exec.map(centers.rows(), centers.values.len() / 2, |row| {
                    Ok(sparse_table::find_max_magnitude(row))
                })?;
                TableLayout::for_int16(centers, scale, &max_magnitudes)
            }
        };
        // Norms are computed per chunk of columns, while the chunk is in cache.
        let mut lines = Vec::new();
        let chunk_len = layout.count_lines_for(NORM_CHUNK_LEN);
        let chunk_norms =
            exec.extend(&mut lines, layout.count_lines(), chunk_len, centers.values.len(), |chunk, out| {
                let columns =
                    centers.dim.min(chunk * NORM_CHUNK_LEN)..centers.dim.min((chunk + 1) * NORM_CHUNK_LEN);
                let norms: Vec<f64> = centers
                    .rows()
                    .map(|center| vector::compute_squared_norm(&center[columns.clone()]))
                    .collect();
                layout.fill(centers, columns.start, out);
                Ok(norms)
            })?;
        let mut squared_norms = vec![0.0; centers.len()];
        chunk_norms.iter().for_each(|chunk| vector::add_scaled(chunk, 1.0, &mut squared_norms));

        let mut terms = vec![[f32::INFINITY, 0.0]; slots.centers.len()];
        let mut errors = vec![CenterError::default(); slots.centers.len()];
        for (slot, norm) in squared_norms.iter().map(|norm| (norm * scale * scale) as f32).enumerate() {
            if norm <= MAX_CENTER_SQUARED_NORM {
                let step = layout.steps.get(slot).copied();
                terms[slot] = [norm, -2.0 * step.map_or(1.0, |step| step / HALF_WORD_SCALE)];
                errors[slot] = CenterError { quantization: step.unwrap_or(0.0), norm_term: norm };
            }
        }
        slots.masked.iter().for_each(|&slot| terms[slot][0] = f32::INFINITY);
        Ok(Self { layout, lines, terms, errors, squared_norms: shifted.is_none().then_some(squared_norms) })
    }

    fn is_int16(&self) -> bool {
        !self.layout.steps.is_empty()
    }

    /// Number of dot products that [`Self::compute_row_dots`] writes, including padding.
    #[inline(always)]
    fn dot_count(&self) -> usize {
        self.layout.stride.max(QUAD) << usize::from(self.is_int16())
    }

    /// Converts `tile` to the input format of this scorer: strips of raw dot products with every center.
    pub fn compute_strips<'a>(
        &self,
        tile: &Tile,
        normalization: &Normalization,
        buffers: &'a mut SparseBuffers,
    ) -> Result<&'a [CacheLine]> {
        let SparseBuffers { entries, dots, strips, shifted } = buffers;
        let rows = shifted.shift_rows(tile, normalization)?;
        let len = tile.len();
        let dim = self.strip_len();
        let dots = memory::get_scratch_slice(dots, len * dim + LANES)?;
        simd!(s => for (row, out) in dots.chunks_exact_mut(dim).enumerate().take(len) {
            out[dim - METADATA_LINES] = self.compute_row_dots(s, &rows, row, entries, out);
            out[dim - 1] = (rows.spans[row].1 - rows.spans[row].0) as f32;
        });
        let strips = memory::get_scratch_slice(strips, len.div_ceil(LANES) * dim)?;
        load_words(
            &Rows { values: bytemuck::cast_slice(dots), dim, ids: tile::get_index_range(len), len },
            strips,
        );
        Ok(strips)
    }

    /// Writes the raw dot products of `row` with every center to `out`. Returns the squared norm of the row.
    #[inline(always)]
    fn compute_row_dots<S: Lanes>(
        &self,
        s: S,
        rows: &SparseRows,
        row: usize,
        row_buffer: &mut RowBuffer,
        out: &mut [f32],
    ) -> f32 {
        let len = rows.spans[row].1 - rows.spans[row].0;
        if row_buffer.columns.len() * LANES < len + PREFETCH_DISTANCE + LANES {
            row_buffer.grow(len);
        }
        let squared_norm =
            with_values!(rows.values, values => self.load_row(s, rows, values, row, row_buffer));
        let stride = self.layout.stride;
        let mut first_center = 0;
        if self.is_int16() {
            for first in (0..stride).step_by(LANES) {
                self.compute_int16_dots(s, row_buffer, len, first, out);
            }
            return squared_norm;
        }
        while first_center < stride {
            first_center += match stride - first_center {
                2 | 4 => self.compute_dots::<_, f32x4<_>, 1, 4>(s, row_buffer, len, first_center, out),
                8 => self.compute_dots::<_, f32x8<_>, 1, 4>(s, row_buffer, len, first_center, out),
                16 => self.compute_dots::<_, f32x16<_>, 1, 4>(s, row_buffer, len, first_center, out),
                24 => self.compute_dots::<_, f32x8<_>, 3, 2>(s, row_buffer, len, first_center, out),
                _ => self.compute_dots::<_, f32x16<_>, 2, 2>(s, row_buffer, len, first_center, out),
            };
        }
        squared_norm
    }

    /// Copies the normalized `row` to `out`, zero-padded to a multiple of [`LANES`]. Returns its squared
    /// norm.
    #[inline(always)]
    fn load_row<S: Lanes, T: Real>(
        &self,
        s: S,
        rows: &SparseRows,
        values: &[T],
        row: usize,
        out: &mut RowBuffer,
    ) -> f32 {
        let (start, end) = rows.spans[row];
        let all_columns = rows.columns;
        let prefetch_start = rows.spans[(row + 2).min(rows.spans.len() - 1)].0;
        let prefetch_entry = |entry: usize| {
            prefetch(all_columns.as_ptr().wrapping_add(entry));
            prefetch(values.as_ptr().wrapping_add(entry));
        };
        (0..6).for_each(|line| prefetch_entry(prefetch_start + line * LANES));
        let mut squares = f32x16::splat(s, 0.0);
        let scale = self.layout.scale;
        let last_column = self.layout.dim as u32 - 1;
        let buffers = out.columns.iter_mut().zip(&mut out.values);
        for (offset, (columns, out_values)) in (start..end).step_by(LANES).zip(buffers) {
            prefetch_entry(offset + 6 * LANES);
            let is_valid = make_lane_indices(s, 0).simd_lt((end - offset).min(LANES) as u32);
            let clamped =
                u32x16::load_array_ref(s, get_padded_vector(all_columns, offset, &mut None)).min(last_column);
            is_valid.select(clamped, u32x16::splat(s, 0)).store_array(columns);
            let scaled = is_valid.select(
                scale_to_f32(s, get_padded_vector(values, offset, &mut None), scale),
                f32x16::splat(s, 0.0),
            );
            scaled.store_array(out_values);
            squares = scaled.mul_add(scaled, squares);
        }
        let next = rows.spans.get(row + 1).map_or(end, |span| span.0);
        if let Some(prefetch_columns) = all_columns[next..].first_chunk::<PREFETCH_DISTANCE>() {
            out.columns.as_flattened_mut()[(end - start).next_multiple_of(8)..][..PREFETCH_DISTANCE]
                .copy_from_slice(prefetch_columns);
        }
        squares.reduce_sum()
    }

    /// Writes the dot products with the `N * V::LEN` centers starting at `first`, and returns that count.
    /// Entries alternate between `ACCUMULATORS` sums to shorten the dependency chain.
    #[inline(always)]
    fn compute_dots<S: Lanes, V: SimdFloat<S, Element = f32>, const N: usize, const ACCUMULATORS: usize>(
        &self,
        s: S,
        row_buffer: &RowBuffer,
        len: usize,
        first: usize,
        out: &mut [f32],
    ) -> usize {
        let table = &bytemuck::cast_slice::<CacheLine, f32>(&self.lines)[first..];
        let mut sums = [[V::splat(s, 0.0); N]; ACCUMULATORS];
        for ((columns, prefetch_columns), values) in row_buffer.iter_chunks(len) {
            for entry in 0..8 {
                for i in 0..N {
                    if N * V::LEN >= LANES && (i == 0 || i == N - 1) {
                        prefetch(table.as_ptr().wrapping_add(
                            prefetch_columns[entry] as usize * self.layout.stride + i * V::LEN,
                        ));
                    }
                    let offset = columns[entry] as usize * self.layout.stride + i * V::LEN;
                    // SAFETY: `load_row` clamped the column below `dim`, and the table has the full length of
                    // its layout.
                    let coordinates =
                        V::from_slice(s, unsafe { table.get_unchecked(offset..offset + V::LEN) });
                    sums[entry % ACCUMULATORS][i] =
                        coordinates.mul_add(values[entry], sums[entry % ACCUMULATORS][i]);
                }
            }
        }
        for i in 0..N {
            for set in 1..ACCUMULATORS {
                sums[0][i] += sums[set][i];
            }
            sums[0][i].store_slice(&mut out[first + i * V::LEN..][..V::LEN]);
        }
        N * V::LEN
    }

    /// [`Self::compute_dots`] for the 16 words starting at `first`, each of which holds two centers.
    #[inline(always)]
    fn compute_int16_dots<S: Lanes>(
        &self,
        s: S,
        row_buffer: &RowBuffer,
        len: usize,
        first: usize,
        out: &mut [f32],
    ) {
        let table = &self.lines[first / LANES..];
        let stride = self.layout.stride;
        let mut sums = [[f32x16::splat(s, 0.0); 2]; 2];
        for ((columns, prefetch_columns), values) in row_buffer.iter_chunks(len) {
            for entry in 0..8 {
                prefetch(table.as_ptr().wrapping_add(prefetch_columns[entry] as usize * (stride / LANES)));
                // SAFETY: as in `compute_dots`.
                let line = unsafe { table.get_unchecked(columns[entry] as usize * (stride / LANES)) };
                let words: i32x16<S> = line.load_u32(s).bitcast();
                let [high, low] = &mut sums[entry % 2];
                // The low half replaces the truncated bits of the high half, whose error stays below one
                // step.
                *high = words.to_float::<f32x16<S>>().mul_add(values[entry], *high);
                *low = (words << 16).to_float::<f32x16<S>>().mul_add(values[entry], *low);
            }
        }
        for half in 0..2 {
            (sums[0][half] + sums[1][half]).store_slice(&mut out[half * stride + first..][..LANES]);
        }
    }
}

impl RowBuffer {
    /// Iterates over the first `len` entries in chunks of 8, as `((columns, prefetch_columns), values)`.
    /// `prefetch_columns` is [`PREFETCH_DISTANCE`] entries ahead.
    #[inline(always)]
    fn iter_chunks(&self, len: usize) -> impl Iterator<Item = ((&[u32; 8], &[u32; 8]), &[f32; 8])> {
        let columns = self.columns.as_flattened().as_chunks::<8>().0;
        columns[..len.div_ceil(8)]
            .iter()
            .zip(&columns[PREFETCH_DISTANCE / 8..])
            .zip(self.values.as_flattened().as_chunks::<8>().0)
    }

    #[cold]
    fn grow(&mut self, entries: usize) {
        self.columns.resize((entries + PREFETCH_DISTANCE).div_ceil(LANES) + 1, [0; LANES]);
        self.values.resize(self.columns.len(), [0.0; LANES]);
    }
}
