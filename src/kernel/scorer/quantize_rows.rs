//! Quantizes long rows before they are transposed into strips.
//!
//! A code word holds two or four columns, so the transpose then moves a half or a quarter of the bytes. Each
//! row is also read sequentially and stays in the L1 cache between steps, which a float32 strip would exceed.

use super::int8_codes::{self, CodeStats, Operand};
use super::int16::{self, GRID_RADIUS, OFF_GRID_WORD};
use super::sums::CHUNK_WORDS;
use crate::kernel::layout::{self, CacheLine};
use crate::kernel::normalization::{Element, Normalization};
use crate::kernel::tile::{Rows, Tile};
use crate::kernel::{ByteProducts, LANES, Lanes, detect_byte_products, prefetch, simd};
use fearless_simd::{f32x4, f32x16, i16x32, i32x16, prelude::*, u32x16, u64x2};

/// Minimum `dim` that amortizes the horizontal sums of each row.
pub(crate) const MIN_DIM: usize = 128;
/// Vectors of float32 values whose int8 codes fill one vector.
const VECTORS_PER_STEP: usize = 4;
/// Adding this value, 1.5 * 2^23, to a small float32 leaves the nearest integer in the low bits.
pub(super) const ROUNDING_OFFSET: f32 = 12_582_912.0;

/// The integer format of quantized rows.
#[derive(Clone, Copy)]
pub(crate) enum RowFormat {
    /// The strips of [`int8_codes::quantize_strips`].
    Int8,
    /// The strips of [`int16::quantize_strips`] with this `factor`.
    Int16 { factor: f32 },
}

impl RowFormat {
    /// Returns the number of words of codes per row.
    fn count_code_words(self, dim: usize) -> usize {
        match self {
            Self::Int8 => dim.div_ceil(4),
            Self::Int16 { .. } => int16::strip_len(dim),
        }
    }

    /// Returns the number of lines that hold the codes of one row before the transpose. It is odd, so that
    /// the rows of a strip map to different cache sets.
    fn compute_row_stride(self, dim: usize) -> usize {
        self.count_code_words(dim).div_ceil(LANES) | 1
    }

    /// Returns the length of the `buffer` that [`quantize_rows`] needs: one strip of codes and one float32
    /// row.
    pub fn compute_buffer_len(self, dim: usize) -> usize {
        LANES * self.compute_row_stride(dim) + dim.div_ceil(LANES).next_multiple_of(VECTORS_PER_STEP)
    }
}

/// Writes `tile` to `out` as strips of `format`. Lanes past the end of the tile repeat its last row.
pub(crate) fn quantize_rows(
    tile: &Tile,
    normalization: &Normalization,
    format: RowFormat,
    buffer: &mut [CacheLine],
    out: &mut [CacheLine],
) {
    match tile {
        Tile::F32(rows) => simd!(s => quantize_dense_rows(s, rows, normalization, format, buffer, out)),
        Tile::F64(rows) => simd!(s => quantize_dense_rows(s, rows, normalization, format, buffer, out)),
        Tile::Sparse(_) => unreachable!("quantize_rows expected a dense tile, got a sparse tile"),
    }
}

#[inline(always)]
fn quantize_dense_rows<S: Lanes, T: Element + Default>(
    s: S,
    rows: &Rows<T>,
    normalization: &Normalization,
    format: RowFormat,
    buffer: &mut [CacheLine],
    mut out: &mut [CacheLine],
) {
    let word_count = format.count_code_words(rows.dim);
    let stride = format.compute_row_stride(rows.dim);
    let is_wrapping = S::MAY_USE_16_BIT_SUMS && detect_byte_products() == ByteProducts::Into16Bits;
    let (codes, floats) = buffer.split_at_mut(LANES * stride);
    floats[rows.dim / LANES..].fill(CacheLine([0; LANES]));
    for first in (0..rows.len).step_by(LANES) {
        let row_count = LANES.min(rows.len - first);
        let mut stats = [RowStats::default(); LANES];
        for lane in 0..row_count {
            normalize_row(s, rows.row(first + lane), normalization, floats);
            let row = NormalizedRow { vectors: floats, next: rows.get_prefetch_address(first + lane) };
            let codes = &mut codes[lane * stride..][..word_count.div_ceil(LANES)];
            match format {
                RowFormat::Int16 { factor } => row.write_int16_codes(s, factor, codes),
                RowFormat::Int8 => stats[lane] = row.write_int8_codes(s, is_wrapping, codes),
            }
        }
        let words;
        (words, out) = out.split_at_mut(word_count);
        layout::transpose_padded_rows(&codes[..row_count * stride], stride, words);
        if let RowFormat::Int8 = format {
            let metadata = gather_stats(s, &stats[..row_count]).compute_metadata(s, rows.dim, Operand::Rows);
            let lines;
            (lines, out) = out.split_at_mut(metadata.len());
            lines.copy_from_slice(&metadata);
        }
    }
}

/// One lane of [`CodeStats`].
#[derive(Clone, Copy, Default)]
struct RowStats {
    norm: f32,
    step: f32,
    squared_error: f32,
    code_norm_squared: f32,
}

/// Moves each of `rows` to one lane. The remaining lanes repeat the last row.
#[inline(always)]
fn gather_stats<S: Lanes>(s: S, rows: &[RowStats]) -> CodeStats<S> {
    let zero = f32x16::splat(s, 0.0);
    let mut stats = CodeStats { norm: zero, step: zero, squared_error: zero, code_norm_squared: zero };
    for lane in 0..LANES {
        let row = rows[lane.min(rows.len() - 1)];
        stats.norm[lane] = row.norm;
        stats.step[lane] = row.step;
        stats.squared_error[lane] = row.squared_error;
        stats.code_norm_squared[lane] = row.code_norm_squared;
    }
    stats
}

/// Writes the normalized `row` to the first lines of `out`, and pads the last of them with zeros.
#[inline(always)]
fn normalize_row<S: Lanes, T: Element + Default>(
    s: S,
    row: &[T],
    normalization: &Normalization,
    out: &mut [CacheLine],
) {
    let scale = normalization.scale;
    let (vectors, tail) = row.as_chunks::<LANES>();
    let origin = &T::origin(normalization).as_chunks().0[..=vectors.len()];
    let full_lines = &mut out[..vectors.len()];
    for j in 0..vectors.len() {
        full_lines[j] = CacheLine::from_f32(T::normalize(s, &vectors[j], &origin[j], scale));
    }
    if !tail.is_empty() {
        let mut padded = [T::default(); LANES];
        padded[..tail.len()].copy_from_slice(tail);
        out[vectors.len()] = CacheLine::from_f32(T::normalize(s, &padded, &origin[vectors.len()], scale));
    }
}

/// One normalized row, padded with zeros to a multiple of [`VECTORS_PER_STEP`] vectors.
struct NormalizedRow<'a, T> {
    vectors: &'a [CacheLine],
    /// A later row of the input, which is prefetched while this one is quantized.
    next: *const T,
}

impl<T> NormalizedRow<'_, T> {
    /// Prefetches the columns of vector `index` of the later row.
    #[inline(always)]
    fn prefetch_vector(&self, index: usize) {
        for line in 0..size_of::<T>() / size_of::<f32>() {
            prefetch(self.next.wrapping_add(index * LANES).wrapping_byte_add(line * size_of::<CacheLine>()));
        }
    }

    #[inline(always)]
    fn write_int16_codes<S: Lanes>(&self, s: S, factor: f32, out: &mut [CacheLine]) {
        let pairs = &self.vectors.as_chunks::<2>().0[..out.len()];
        let mut norm = f32x16::splat(s, 0.0);
        for j in 0..pairs.len() {
            self.prefetch_vector(2 * j);
            self.prefetch_vector(2 * j + 1);
            let low = pairs[j][0].load_f32(s);
            let high = pairs[j][1].load_f32(s);
            norm += low.mul_add(low, high * high);
            let codes = pack_int16(low * factor + ROUNDING_OFFSET, high * factor + ROUNDING_OFFSET);
            codes.bitcast::<u32x16<S>>().store_array(&mut out[j].0);
        }
        let is_on_grid = norm.reduce_sum() * factor * factor <= GRID_RADIUS * GRID_RADIUS;
        if !is_on_grid {
            out.fill(CacheLine([0; LANES]));
            out[0].0[0] = OFF_GRID_WORD;
        }
    }

    #[inline(always)]
    fn write_int8_codes<S: Lanes>(&self, s: S, is_wrapping: bool, out: &mut [CacheLine]) -> RowStats {
        let (norm, step) = self.compute_norm_and_step(s, is_wrapping);
        let inverse_step = f32x16::splat(s, 1.0 / step);
        let steps = &self.vectors.as_chunks::<VECTORS_PER_STEP>().0[..out.len()];
        let mut squared_errors = [f32x16::splat(s, 0.0); 2];
        // Each lane adds at most `MAX_DIM / 32` squares of at most 127², which is exact in float32.
        let mut code_norms = [f32x16::splat(s, 0.0); 2];
        for j in 0..steps.len() {
            // `compute_norm_and_step` has prefetched the first half of the later row.
            self.prefetch_vector(2 * (steps.len() + j));
            self.prefetch_vector(2 * (steps.len() + j) + 1);
            let mut rounded = [inverse_step; VECTORS_PER_STEP];
            for i in 0..VECTORS_PER_STEP {
                let value = steps[j][i].load_f32(s);
                rounded[i] = value.mul_add(inverse_step, ROUNDING_OFFSET);
                let level = rounded[i] - ROUNDING_OFFSET;
                let residual = level.mul_sub(step, value);
                squared_errors[i % 2] = residual.mul_add(residual, squared_errors[i % 2]);
                code_norms[i % 2] = level.mul_add(level, code_norms[i % 2]);
            }
            let codes =
                pack_int16(rounded[0], rounded[1]).saturating_narrow(pack_int16(rounded[2], rounded[3]));
            // For an offset of 0 or 128, exclusive or equals addition modulo 256.
            (codes.bitcast::<u32x16<S>>() ^ (S::ROW_OFFSET as u32 * 0x0101_0101)).store_array(&mut out[j].0);
        }
        let code_norm_squared = code_norms[0].to_int::<i32x16<S>>() + code_norms[1].to_int::<i32x16<S>>();
        RowStats {
            norm,
            step,
            squared_error: (squared_errors[0] + squared_errors[1]).reduce_sum(),
            code_norm_squared: code_norm_squared.reduce_sum() as f32,
        }
    }

    /// Returns the squared norm of the row, and the smallest step at which its int8 codes are in range.
    #[inline(always)]
    fn compute_norm_and_step<S: Lanes>(&self, s: S, is_wrapping: bool) -> (f32, f32) {
        const { assert!(4 * CHUNK_WORDS == 2 * LANES) };
        let chunks = self.vectors.as_chunks::<2>().0;
        let mut norm = f32x16::splat(s, 0.0);
        let mut max_magnitude = f32x16::splat(s, 0.0);
        let mut max_chunk_norm_squared = f32x4::splat(s, 0.0);
        for j in 0..chunks.len() {
            self.prefetch_vector(j);
            let low = chunks[j][0].load_f32(s);
            let high = chunks[j][1].load_f32(s);
            let squares = low.mul_add(low, high * high);
            norm += squares;
            max_magnitude = max_magnitude.max(low.abs().max(high.abs()));
            if is_wrapping {
                max_chunk_norm_squared = max_chunk_norm_squared.max(sum_word_halves(squares));
            }
        }
        let step = int8_codes::select_step(
            f32x16::splat(s, max_magnitude.reduce_max()),
            f32x16::splat(s, max_chunk_norm_squared.reduce_max()),
            Operand::Rows,
            is_wrapping,
        );
        (norm.reduce_sum(), step[0])
    }
}

/// Sums the `squares` of the columns in each 16-bit half of a word, into lanes 0 and 2. Lanes 1 and 3 hold
/// parts of those sums.
#[inline(always)]
fn sum_word_halves<S: Lanes>(squares: f32x16<S>) -> f32x4<S> {
    let (low, high) = squares.split();
    let (low, high) = (low + high).split();
    let by_byte = low + high;
    by_byte + (by_byte.bitcast::<u64x2<S>>() >> 32).bitcast::<f32x4<S>>()
}

/// Packs the integers that adding [`ROUNDING_OFFSET`] has left in `low` and `high`.
#[inline(always)]
fn pack_int16<S: Lanes>(low: f32x16<S>, high: f32x16<S>) -> i16x32<S> {
    let offset = ROUNDING_OFFSET.to_bits().cast_signed();
    (low.bitcast::<i32x16<S>>() - offset).saturating_narrow(high.bitcast::<i32x16<S>>() - offset)
}
