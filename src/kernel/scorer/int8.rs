//! The int8 scorer: dot products of rows and centers that [`int8_codes`](super::int8_codes) has quantized.

use super::float32::{self, Float32Centers};
use super::int8_codes::{BIAS_LINE, ERROR_LINE, NORM_LINE, Operand, STEP_LINE, quantize_strips, strip_len};
use super::sums::{self, CHUNK_WORDS, CenterStrips};
use crate::Result;
use crate::kernel::error_bound::{CenterError, ErrorBound, MAX_CENTER_SQUARED_NORM};
use crate::kernel::layout::{CacheLine, Slots};
use crate::kernel::query::top_k_by_row::ScoreByRow;
use crate::kernel::query::top1::PackedCenters;
use crate::kernel::simd::registers::Term;
use crate::kernel::{ByteProducts, LANES, Lanes, QUAD, detect_byte_products};
use crate::runtime::executor::Exec;
use fearless_simd::{f32x16, i32x16, prelude::*, u32x16};

/// Which center quantization error the bound of a score uses.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ErrorGranularity {
    /// The maximum over the center's group, which adds no work per score.
    ByGroup,
    /// The error of the individual center, for rows where that gives a tighter bound.
    ByCenter,
}

/// Quantized centers, in the same strip layout as rows.
pub(crate) struct Int8Centers {
    strips: Vec<CacheLine>,
    dim: usize,
    /// One entry per slot with [`ErrorGranularity::ByCenter`], otherwise empty.
    errors: Vec<CenterError>,
    /// The maximum quantization error of each group.
    group_errors: Vec<f32>,
    group_size: usize,
    dot_support: ByteProducts,
}

impl Int8Centers {
    pub fn pack(
        floats: &Float32Centers,
        slots: Slots,
        granularity: ErrorGranularity,
        exec: &Exec,
    ) -> Result<Self> {
        let dim = floats.dim;
        let float_len = float32::strip_len(floats.dim);
        let mut strips = Vec::new();
        let len = strip_len(dim, Operand::Centers);
        exec.extend(
            &mut strips,
            floats.strips.len() / float_len * len,
            len,
            slots.centers.len() * dim,
            |strip, out| {
                quantize_strips(&floats.strips[strip * float_len..][..float_len], dim, Operand::Centers, out);
                Ok(())
            },
        )?;
        let get_line_index = |slot: usize, line: usize| slot / LANES * len + dim.div_ceil(4) + line;
        for &slot in &floats.masked {
            for (line, value) in [(STEP_LINE, 0.0), (NORM_LINE, f32::INFINITY), (ERROR_LINE, 0.0)] {
                strips[get_line_index(slot, line)].0[slot % LANES] = value.to_bits();
            }
        }
        let get_error = |slot: usize| {
            let read_line = |line: usize| strips[get_line_index(slot, line)].get_f32(slot % LANES);
            CenterError {
                quantization: read_line(ERROR_LINE),
                norm_term: read_line(NORM_LINE).min(MAX_CENTER_SQUARED_NORM).sqrt(),
            }
        };
        let errors: Vec<CenterError> = (0..slots.centers.len()).map(get_error).collect();
        let find_max_error = |group: &[CenterError]| {
            group.iter().fold(0.0, |max_error, error| error.quantization.max(max_error))
        };
        let group_errors = errors.chunks(slots.group_size).map(find_max_error).collect();
        let errors = if granularity == ErrorGranularity::ByCenter { errors } else { Vec::new() };
        Ok(Self {
            strips,
            dim,
            errors,
            group_errors,
            group_size: slots.group_size,
            dot_support: detect_byte_products(),
        })
    }
}

impl PackedCenters for Int8Centers {
    const IS_COARSE: bool = true;

    #[inline(always)]
    fn strip_len(&self) -> usize {
        strip_len(self.dim, Operand::Rows)
    }

    #[inline(always)]
    fn compute_error_bound<S: Lanes>(
        &self,
        s: S,
        strip: &[CacheLine],
        slot: usize,
        typical_distance: f32,
    ) -> ErrorBound<S> {
        let metadata = &strip[self.dim.div_ceil(4)..];
        let norm = metadata[NORM_LINE].load_f32(s);
        let error = metadata[ERROR_LINE].load_f32(s);
        let bound = ErrorBound::for_int8(s, norm, error, self.group_errors[slot / self.group_size], self.dim);
        if self.errors.is_empty() {
            bound
        } else {
            bound.with_center_deduction(s, norm, error, 2.0 * typical_distance * typical_distance, self.dim)
        }
    }

    #[inline(always)]
    fn compute_scores<S: Lanes, const P: usize>(
        &self,
        s: S,
        strips: &[&[CacheLine]; P],
        bounds: &[ErrorBound<S>; P],
        slot: usize,
    ) -> [[f32x16<S>; P]; QUAD] {
        let words = self.dim.div_ceil(4);
        let len = strip_len(self.dim, Operand::Centers);
        let (centers, metadata) = self.strips[slot / LANES * len..][..len].split_at(words);
        let lane = slot % LANES;
        let biases = &metadata[BIAS_LINE..];
        let dots = if S::MAY_USE_16_BIT_SUMS && self.dot_support == ByteProducts::Into16Bits {
            compute_dots_in_chunks(s, strips, centers, biases, lane)
        } else {
            let dots = sums::broadcast_biases(s, &biases[0], lane);
            if S::MAY_NEED_EVEX && self.dot_support == ByteProducts::Into32BitsByEvex {
                sums::add_terms(s, Term::Int8DotByEvex, dots, *strips, centers, lane, &mut None)
            } else {
                sums::add_terms(s, Term::Int8Dot, dots, *strips, centers, lane, &mut None)
            }
        };
        self.convert_sums(s, strips, bounds, slot, dots)
    }

    #[inline(always)]
    fn as_center_strips(&self) -> Option<CenterStrips<'_>> {
        let word_count = self.dim.div_ceil(4);
        Some(CenterStrips {
            lines: &self.strips,
            strip_len: strip_len(self.dim, Operand::Centers),
            word_count,
            term: match self.dot_support {
                ByteProducts::Into16Bits => Term::WrappingInt8Dot,
                ByteProducts::Into32BitsByEvex => Term::Int8DotByEvex,
                ByteProducts::Into32Bits | ByteProducts::None => Term::Int8Dot,
            },
            bias_line: word_count + BIAS_LINE,
        })
    }

    #[inline(always)]
    fn convert_sums<S: Lanes, const P: usize>(
        &self,
        s: S,
        strips: &[&[CacheLine]; P],
        bounds: &[ErrorBound<S>; P],
        slot: usize,
        dots: [[u32x16<S>; P]; QUAD],
    ) -> [[f32x16<S>; P]; QUAD] {
        let words = self.dim.div_ceil(4);
        let metadata =
            &self.strips[slot / LANES * strip_len(self.dim, Operand::Centers) + words..][..BIAS_LINE];
        let lane = slot % LANES / QUAD * QUAD;
        let mut scores = [[f32x16::splat(s, 0.0); P]; QUAD];
        for p in 0..P {
            let step = strips[p][words + STEP_LINE].load_f32(s);
            let norm = strips[p][words + NORM_LINE].load_f32(s);
            for c in 0..QUAD {
                let product =
                    dots[c][p].cast_signed().to_float::<f32x16<S>>() * metadata[STEP_LINE].get_f32(lane + c);
                scores[c][p] = product.mul_add(step, norm + metadata[NORM_LINE].get_f32(lane + c));
            }
        }
        if let Some(errors) = self.errors.get(slot..slot + QUAD) {
            for p in 0..P {
                for c in 0..QUAD {
                    scores[c][p] = bounds[p].deduct_center_error(scores[c][p], errors[c]);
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

impl ScoreByRow for Int8Centers {
    #[inline(always)]
    fn compute_row_scores<S: Lanes>(&self, s: S, strip: &[CacheLine], lane: usize, out: &mut [CacheLine]) {
        let words = self.dim.div_ceil(4);
        let (row, row_metadata) = strip.split_at(words);
        let step = f32x16::splat(s, row_metadata[STEP_LINE].get_f32(lane));
        let norm = row_metadata[NORM_LINE].get_f32(lane);
        let len = strip_len(self.dim, Operand::Centers);
        for (index, out) in out.iter_mut().enumerate() {
            let (centers, metadata) = self.strips[index * len..][..len].split_at(words);
            let biases = &metadata[BIAS_LINE..];
            let dots = if S::MAY_USE_16_BIT_SUMS && self.dot_support == ByteProducts::Into16Bits {
                compute_row_dots_in_chunks(s, row, lane, centers, biases)
            } else if S::MAY_NEED_EVEX && self.dot_support == ByteProducts::Into32BitsByEvex {
                compute_row_dots::<S, true>(s, row, lane, centers, &biases[0])
            } else {
                compute_row_dots::<S, false>(s, row, lane, centers, &biases[0])
            };
            let products = dots.to_float::<f32x16<S>>() * metadata[STEP_LINE].load_f32(s);
            *out = CacheLine::from_f32(products.mul_add(step, metadata[NORM_LINE].load_f32(s) + norm));
        }
    }
}

/// Returns the dot products of the row in `lane` of `rows` with a strip of `centers`.
#[inline(always)]
fn compute_row_dots<S: Lanes, const EVEX: bool>(
    s: S,
    rows: &[CacheLine],
    lane: usize,
    centers: &[CacheLine],
    bias: &CacheLine,
) -> i32x16<S> {
    let mut dots: i32x16<S> = bias.load_u32(s).bitcast();
    // A separate sum for each chunk shortens the dependency chain.
    for start in (0..rows.len()).step_by(CHUNK_WORDS) {
        let mut sums = i32x16::splat(s, 0);
        for j in start..rows.len().min(start + CHUNK_WORDS) {
            sums = s.add_dot4::<EVEX>(sums, u32x16::splat(s, rows[j].0[lane]), centers[j].load_u32(s));
        }
        dots += sums;
    }
    dots
}

/// [`compute_row_dots`] with wrapping 16-bit sums, widened once per chunk.
#[inline(always)]
fn compute_row_dots_in_chunks<S: Lanes>(
    s: S,
    rows: &[CacheLine],
    lane: usize,
    centers: &[CacheLine],
    biases: &[CacheLine],
) -> i32x16<S> {
    #[inline(always)]
    fn add_chunk<S: Lanes>(
        s: S,
        dots: i32x16<S>,
        rows: &[CacheLine],
        lane: usize,
        centers: &[CacheLine],
        bias: &CacheLine,
    ) -> i32x16<S> {
        let mut sums = bias.load_u32(s);
        for j in 0..rows.len() {
            sums = s.add_dot4_wrapping(sums, u32x16::splat(s, rows[j].0[lane]), centers[j].load_u32(s));
        }
        s.add_wrapped_sums(dots, sums)
    }
    let (row_chunks, row_tail) = rows.as_chunks::<CHUNK_WORDS>();
    let (center_chunks, center_tail) = centers.as_chunks::<CHUNK_WORDS>();
    let mut dots = i32x16::splat(s, 0);
    for i in 0..row_chunks.len() {
        dots = add_chunk(s, dots, &row_chunks[i], lane, &center_chunks[i], &biases[i]);
    }
    match biases.get(row_chunks.len()) {
        Some(bias) => add_chunk(s, dots, row_tail, lane, center_tail, bias),
        None => dots,
    }
}

/// Returns the dot products of each strip of `rows` with the four `centers` starting at `lane`, from wrapping
/// 16-bit sums that are widened once per chunk.
#[inline(always)]
fn compute_dots_in_chunks<S: Lanes, const P: usize>(
    s: S,
    rows: &[&[CacheLine]; P],
    centers: &[CacheLine],
    biases: &[CacheLine],
    lane: usize,
) -> [[u32x16<S>; P]; QUAD] {
    let mut dots = [[u32x16::splat(s, 0); P]; QUAD];
    for p in 0..P {
        for chunk in 0..biases.len() {
            let sums = sums::compute_chunk_sums::<S, QUAD>(s, rows[p], centers, biases, chunk, lane);
            for c in 0..QUAD {
                dots[c][p] = s.add_wrapped_sums(dots[c][p].cast_signed(), sums[c][0]).cast_unsigned();
            }
        }
    }
    dots
}
