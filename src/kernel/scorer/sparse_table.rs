//! The column-major center table of the sparse scorer.
//!
//! Scoring is limited by cache misses in this table. With many centers, coordinates are therefore quantized
//! to 16 bits, two per word.

use crate::kernel::error_bound::UNDERFLOW_MARGIN;
use crate::kernel::f64::vector::widen_to_f64;
use crate::kernel::layout::{CacheLine, transpose};
use crate::kernel::tile::{Real, get_padded_vector};
use crate::kernel::{LANES, Lanes, simd};
use crate::runtime::matrix::Matrix;
use fearless_simd::{f32x16, f64x8, i32x16, prelude::*, u32x16};

/// The largest magnitude in a center equals this many quantization steps.
const MAX_CODE: f64 = 32_000.0;
/// The value of one quantization step in the high half of a word.
pub(crate) const HALF_WORD_SCALE: f32 = 65_536.0;

pub(crate) struct TableLayout {
    pub(crate) dim: usize,
    pub(crate) k: usize,
    /// Number of words per column, including padding.
    pub(crate) stride: usize,
    pub(crate) scale: f64,
    /// Empty for float32. Otherwise the normalized quantization step of each center, padded to a multiple of
    /// 4. Word `i` then holds center `i` in its high half and center `stride + i` in its low half, each with
    /// an error of at most one step.
    pub(crate) steps: Vec<f32>,
}

impl TableLayout {
    pub fn for_float32(centers: &Matrix, scale: f64) -> Self {
        let dim = centers.dim;
        let k = centers.len();
        let stride = match k {
            0..=2 => 2,
            3..=4 => 4,
            5..=32 => k.next_multiple_of(8),
            _ => k.next_multiple_of(LANES),
        };
        Self { dim, k, stride, scale, steps: Vec::new() }
    }

    /// The 16-bit layout. `max_magnitudes` holds [`find_max_magnitude`] of each center.
    pub fn for_int16(centers: &Matrix, scale: f64, max_magnitudes: &[f64]) -> Self {
        let mut steps: Vec<f32> = max_magnitudes
            .iter()
            .map(|magnitude| ((magnitude * scale / MAX_CODE) as f32).max(UNDERFLOW_MARGIN))
            .collect();
        steps.resize(steps.len().next_multiple_of(4), 0.0);
        Self {
            stride: centers.len().div_ceil(2).next_multiple_of(LANES),
            steps,
            ..Self::for_float32(centers, scale)
        }
    }

    /// Returns the number of lines for `columns` columns, rounded up to a multiple of 16 columns.
    pub fn count_lines_for(&self, columns: usize) -> usize {
        columns.div_ceil(LANES) * self.stride
    }

    /// Returns the table length in lines, including one padding line for the last vector load.
    pub fn count_lines(&self) -> usize {
        self.count_lines_for(self.dim) + 1
    }

    /// Writes the part of the table that starts at column `first` to `out`, 16 columns at a time.
    pub fn fill(&self, centers: &Matrix, first: usize, out: &mut [CacheLine]) {
        let Self { k, stride, scale, .. } = *self;
        let factors: Vec<f64> =
            self.steps.iter().map(|&step| scale * f64::from(HALF_WORD_SCALE) / f64::from(step)).collect();
        simd!(s => for (column, out) in (first..).step_by(LANES).zip(out.chunks_exact_mut(stride)) {
            if stride <= 4 {
                let second_center = if stride == 2 { 1 } else { 2 };
                let get_values = |center: usize| get_center_values(centers, (k - 1).min(center), column);
                let first_bits = scale_to_f32_bits(s, get_values(0), scale);
                let second_bits = scale_to_f32_bits(s, get_values(second_center), scale);
                let (mut low, mut high) = first_bits.interleave(second_bits);
                if stride == 4 {
                    let odd = scale_to_f32_bits(s, get_values(1), scale)
                        .interleave(scale_to_f32_bits(s, get_values(3), scale));
                    let upper = high.interleave(odd.1);
                    (out[2], out[3]) = (CacheLine(upper.0.to_array()), CacheLine(upper.1.to_array()));
                    (low, high) = low.interleave(odd.0);
                }
                (out[0], out[1]) = (CacheLine(low.to_array()), CacheLine(high.to_array()));
                continue;
            }
            let out: &mut [u32] = bytemuck::cast_slice_mut(out);
            for first_word in (0..stride).step_by(LANES) {
                // Unrolled by a macro, because a loop would spill the matrix to memory.
                macro_rules! matrix {
                    ($($lane:literal)+) => {
                        [$(self.load_words(s, centers, &factors, first_word + $lane, column)),+]
                    };
                }
                let matrix = transpose(matrix!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15));
                for j in 0..LANES {
                    match stride - first_word {
                        8 => matrix[j].split().0.store_slice(&mut out[j * stride + first_word..][..8]),
                        _ => matrix[j].store_slice(&mut out[j * stride + first_word..][..LANES]),
                    }
                }
            }
        })
    }

    /// Returns word `word_index` of columns `column..column + LANES`.
    #[inline(always)]
    fn load_words<S: Lanes>(
        &self,
        s: S,
        centers: &Matrix,
        factors: &[f64],
        word_index: usize,
        column: usize,
    ) -> u32x16<S> {
        if word_index >= self.k {
            return u32x16::splat(s, 0);
        }
        if factors.is_empty() {
            return scale_to_f32_bits(s, get_center_values(centers, word_index, column), self.scale);
        }
        let high = quantize_to_i32(s, get_center_values(centers, word_index, column), factors[word_index])
            & 0xffff_0000;
        let low_center = word_index + self.stride;
        if low_center < self.k {
            high | quantize_to_i32(s, get_center_values(centers, low_center, column), factors[low_center])
                >> 16
        } else {
            high
        }
    }
}

/// Returns the values of `center` from `column` on. Values that belong to the next center map to columns past
/// `dim`, which are never read.
#[inline(always)]
fn get_center_values(centers: &Matrix, center: usize, column: usize) -> &[f64] {
    &centers.values[center * centers.dim + column..]
}

#[inline(always)]
fn scale_to_f32_bits<S: Lanes>(s: S, values: &[f64], scale: f64) -> u32x16<S> {
    scale_to_f32(s, get_padded_vector(values, 0, &mut None), scale).to_bits()
}

#[inline(always)]
fn quantize_to_i32<S: Lanes>(s: S, values: &[f64], factor: f64) -> u32x16<S> {
    scale_to_f32(s, get_padded_vector(values, 0, &mut None), factor).to_int::<i32x16<S>>().cast_unsigned()
}

#[inline(always)]
pub(crate) fn scale_to_f32<S: Lanes, T: Real>(s: S, values: &[T; LANES], scale: f64) -> f32x16<S> {
    let low = widen_to_f64(&values[..8]);
    let high = widen_to_f64(&values[8..]);
    (f64x8::load_array(s, low) * scale).narrow(f64x8::load_array(s, high) * scale)
}

/// Returns the largest absolute value in `center`.
pub(crate) fn find_max_magnitude(center: &[f64]) -> f64 {
    // Magnitudes keep their order as integers, and the integer maximum vectorizes.
    f64::from_bits(simd!(_ => center.iter().fold(0, |magnitude, x| x.abs().to_bits().max(magnitude))))
}
