//! Quantizes rows and centers to 8 bits, and defines the strip format that the [`int8`](super::int8) scorer
//! reads.
//!
//! Each vector is rounded to 255 levels with its own step, and the norm of the quantization error is stored
//! with it. The step is then rescaled so that the quantized vector has the norm of the original.
//!
//! AVX2 sums byte products in 16 bits, and widening every sum would double the multiplications. Sums are
//! therefore widened once per chunk of [`CHUNK_WORDS`] words. Intermediate sums may wrap, because only the
//! final sum must fit. By the Cauchy-Schwarz inequality, it is at most the product of the norms of the two
//! code vectors over the chunk, and the steps are chosen to keep that product below 2¹⁵.

use super::sums::CHUNK_WORDS;
use crate::kernel::error_bound::{MAX_ROW_SQUARED_NORM, ROUNDOFF, UNDERFLOW_MARGIN};
use crate::kernel::layout::CacheLine;
use crate::kernel::{ByteProducts, LANES, Lanes, detect_byte_products, simd};
use fearless_simd::{f32x16, i32x16, prelude::*};

/// Offsets of the metadata lines after the code words of a strip: the quantization step, the squared norm of
/// the quantized vector, and the quantization error.
pub(super) const STEP_LINE: usize = 0;
pub(super) const NORM_LINE: usize = 1;
pub(super) const ERROR_LINE: usize = 2;
/// Centers only: the bias that cancels `ROW_OFFSET` in a dot product, or in each chunk of it.
pub(super) const BIAS_LINE: usize = 3;

/// A larger `dim` could overflow the 32-bit dot product.
pub(crate) const MAX_DIM: usize = 32_768;

/// Maximum norm of the codes of a row, or of a center, in either 16-bit half of the words of a chunk.
const MAX_ROW_CHUNK_NORM: f32 = 256.0;
const MAX_CENTER_CHUNK_NORM: f32 = 127.0;
/// Upper bound on the norm added by rounding each of those 2 × [`CHUNK_WORDS`] codes by 0.5.
const CHUNK_ROUNDING_MARGIN: f32 = 2.1;

/// Which operand of the dot product a strip encodes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operand {
    Rows,
    Centers,
}

/// Number of lines per strip of codes for `dim` columns.
pub(crate) fn strip_len(dim: usize, side: Operand) -> usize {
    dim.div_ceil(4) + BIAS_LINE + if side == Operand::Rows { 0 } else { dim.div_ceil(4 * CHUNK_WORDS) }
}

/// The metadata of one quantized row.
pub(super) struct RowTerms {
    pub step: f32,
    pub squared_norm: f32,
    pub error: f32,
}

/// Reads the metadata of the row whose `words` are consecutive, as they are in a transposed strip.
#[inline(always)]
pub(super) fn get_row_terms(words: &[u32], dim: usize) -> RowTerms {
    let metadata = &words[dim.div_ceil(4)..][..BIAS_LINE];
    RowTerms {
        step: f32::from_bits(metadata[STEP_LINE]),
        squared_norm: f32::from_bits(metadata[NORM_LINE]),
        error: f32::from_bits(metadata[ERROR_LINE]),
    }
}

/// Quantizes the float32 strips in `floats`, which have `dim` columns, into `out`.
pub(crate) fn quantize_strips(floats: &[CacheLine], dim: usize, side: Operand, out: &mut [CacheLine]) {
    let strips = floats.chunks_exact(dim + 1).zip(out.chunks_exact_mut(strip_len(dim, side)));
    let dot_support = detect_byte_products();
    simd!(s => for (floats, out) in strips {
        encode_strip(s, &floats[..dim], floats[dim].load_f32(s), side, dot_support, out);
    })
}

/// Returns the smallest step at which all codes are in range. The columns are `quads` followed by
/// `padded_tail`.
#[inline(always)]
fn compute_min_step<S: Lanes>(
    s: S,
    quads: &[[CacheLine; 4]],
    padded_tail: &[CacheLine; 4],
    side: Operand,
    is_wrapping: bool,
) -> f32x16<S> {
    let zero = f32x16::splat(s, 0.0);
    let mut max_magnitude = zero;
    let mut max_chunk_norm_squared = zero;
    for start in (0..=quads.len()).step_by(CHUNK_WORDS) {
        let mut low = zero;
        let mut high = zero;
        for index in start..(start + CHUNK_WORDS).min(quads.len() + 1) {
            let [a, b, c, d] = quads.get(index).unwrap_or(padded_tail);
            let a = a.load_f32(s);
            let b = b.load_f32(s);
            let c = c.load_f32(s);
            let d = d.load_f32(s);
            max_magnitude = max_magnitude.max(a.abs().max(b.abs()).max(c.abs().max(d.abs())));
            if is_wrapping {
                (low, high) = (low + a.mul_add(a, b * b), high + c.mul_add(c, d * d));
            }
        }
        max_chunk_norm_squared = max_chunk_norm_squared.max(low.max(high));
    }
    select_step(max_magnitude, max_chunk_norm_squared, side, is_wrapping)
}

/// Returns the smallest step at which the largest element and the largest half of a chunk are in range.
#[inline(always)]
pub(super) fn select_step<S: Lanes>(
    max_magnitude: f32x16<S>,
    max_chunk_norm_squared: f32x16<S>,
    side: Operand,
    is_wrapping: bool,
) -> f32x16<S> {
    let max_magnitude = max_magnitude.max(UNDERFLOW_MARGIN);
    match side {
        _ if !is_wrapping => max_magnitude / 127.0,
        Operand::Rows => (max_magnitude / 127.0)
            .max(max_chunk_norm_squared.sqrt() / (MAX_ROW_CHUNK_NORM - CHUNK_ROUNDING_MARGIN)),
        Operand::Centers => (max_magnitude / 64.0)
            .max(max_chunk_norm_squared.sqrt() / (MAX_CENTER_CHUNK_NORM - CHUNK_ROUNDING_MARGIN)),
    }
}

/// Writes the biases that cancel `ROW_OFFSET` in dot products with the center codes in `words`.
#[inline(always)]
fn write_biases<S: Lanes>(s: S, words: &[CacheLine], is_wrapping: bool, biases: &mut [CacheLine]) {
    for (chunk, bias) in words.chunks(if is_wrapping { CHUNK_WORDS } else { words.len() }).zip(biases) {
        let mut low = i32x16::splat(s, 0);
        let mut high = i32x16::splat(s, 0);
        for word in chunk {
            let codes: i32x16<S> = word.load_u32(s).bitcast();
            low += ((codes << 24) >> 24) + ((codes << 16) >> 24);
            high += ((codes << 8) >> 24) + (codes >> 24);
        }
        let low = low * -S::ROW_OFFSET;
        let high = high * -S::ROW_OFFSET;
        let word = if is_wrapping { (low & 0xffff) | (high << 16) } else { low + high };
        *bias = CacheLine(word.cast_unsigned().to_array());
    }
}

#[inline(always)]
fn encode_strip<S: Lanes>(
    s: S,
    coordinates: &[CacheLine],
    norm: f32x16<S>,
    side: Operand,
    dot_support: ByteProducts,
    out: &mut [CacheLine],
) {
    let is_wrapping = S::MAY_USE_16_BIT_SUMS && dot_support == ByteProducts::Into16Bits;
    let offset = if side == Operand::Rows { S::ROW_OFFSET } else { 0 };
    let zero = f32x16::splat(s, 0.0);
    let (quads, tail) = coordinates.as_chunks::<4>();
    let mut padded_tail = [CacheLine([0; 16]); 4];
    padded_tail.iter_mut().zip(tail).for_each(|(padded, line)| *padded = *line);

    let step = compute_min_step(s, quads, &padded_tail, side, is_wrapping);
    let inverse_step = f32x16::splat(s, 1.0) / step;

    let (words, metadata) = out.split_at_mut(coordinates.len().div_ceil(4));
    let mut squared_error = [zero; 4];
    let mut code_norm_squared = i32x16::splat(s, 0);
    for (index, word) in words.iter_mut().enumerate() {
        let quad = quads.get(index).unwrap_or(&padded_tail);
        let mut packed = i32x16::splat(s, 0);
        for byte in 0..4 {
            let value = quad[byte].load_f32(s);
            let level = (value * inverse_step).round_ties_even();
            let residual = level.mul_sub(step, value);
            squared_error[byte] = residual.mul_add(residual, squared_error[byte]);
            let code: i32x16<S> = level.to_int();
            code_norm_squared += code * code;
            packed |= ((code + offset) & 0xff) << (8 * byte as u32);
        }
        *word = CacheLine(packed.cast_unsigned().to_array());
    }
    let squared_error = (squared_error[0] + squared_error[1]) + (squared_error[2] + squared_error[3]);
    let code_norm_squared = code_norm_squared.to_float::<f32x16<S>>();
    let stats = CodeStats { norm, step, squared_error, code_norm_squared };
    metadata[..BIAS_LINE].copy_from_slice(&stats.compute_metadata(s, coordinates.len(), side));
    if side == Operand::Centers {
        write_biases(s, words, is_wrapping, &mut metadata[BIAS_LINE..]);
    }
}

/// The measurements from rounding one vector per lane to multiples of `step`.
pub(super) struct CodeStats<S: Lanes> {
    /// The squared norm before rounding.
    pub norm: f32x16<S>,
    pub step: f32x16<S>,
    pub squared_error: f32x16<S>,
    pub code_norm_squared: f32x16<S>,
}

impl<S: Lanes> CodeStats<S> {
    /// Rescales the step, and returns the metadata lines before the biases.
    #[inline(always)]
    pub fn compute_metadata(self, s: S, dim: usize, side: Operand) -> [CacheLine; BIAS_LINE] {
        let Self { norm, step, squared_error, code_norm_squared } = self;
        let summation_factor = 1.0 + (dim + 16) as f32 * ROUNDOFF;
        let step = code_norm_squared.simd_gt(0.0).select((norm / code_norm_squared).sqrt(), step);
        // If the code is at angle t to x, the error is at least |x| sin t before rescaling and equals
        // 2|x| sin(t / 2) after it.
        let rescaling_factor = (squared_error / (norm + UNDERFLOW_MARGIN * UNDERFLOW_MARGIN))
            .min(1.0)
            .mul_add(0.5, summation_factor);
        let error = squared_error.sqrt() * rescaling_factor
            + norm.sqrt() * (summation_factor - 1.0)
            + UNDERFLOW_MARGIN;
        let quantized_norm = code_norm_squared * step * step;
        let mut metadata = [CacheLine([0; LANES]); BIAS_LINE];
        if side == Operand::Rows {
            metadata[STEP_LINE] = CacheLine::from_f32(step);
            // An infinite norm marks the row as out of range.
            metadata[NORM_LINE] = CacheLine::from_f32(
                norm.simd_le(MAX_ROW_SQUARED_NORM).select(quantized_norm, f32x16::splat(s, f32::INFINITY)),
            );
        } else {
            metadata[STEP_LINE] = CacheLine::from_f32(step * -2.0);
            metadata[NORM_LINE] = CacheLine::from_f32(quantized_norm);
        }
        metadata[ERROR_LINE] = CacheLine::from_f32(error);
        metadata
    }
}
