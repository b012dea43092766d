//! The scorer of listed (row, center) pairs: int8 rows against int16 centers, with vectors along each row.
//!
//! It needs no transpose, so its cost is proportional to the number of pairs. The error of an int16 center is
//! negligible beside that of the row, which leaves fewer rows ambiguous than the [`int8`](super::int8) scorer
//! does.

use super::int8_codes::{self, RowTerms};
use crate::Result;
use crate::kernel::error_bound::{ErrorBound, MAX_CENTER_SQUARED_NORM, ROUNDOFF, UNDERFLOW_MARGIN};
use crate::kernel::layout::CacheLine;
use crate::kernel::normalization::Normalization;
use crate::kernel::{LANES, Lanes, simd};
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use fearless_simd::{f32x16, i32x16, prelude::*, u32x16};

/// The columns in one vector of a row's words.
const COLUMNS_PER_SEGMENT: usize = 4 * LANES;
/// The offset of a row's unsigned codes. Their signed values are below it in magnitude.
const CODE_OFFSET: i32 = 128;
/// Selects bytes 0 and 2 of a word.
const EVEN_BYTES: u32 = 0x00ff_00ff;
/// The largest center code before rounding.
const MAX_CENTER_CODE: f32 = 32_000.0;

/// The codes of [`COLUMNS_PER_SEGMENT`] columns of a center: those for the even and the odd bytes of a row.
type Segment = [CacheLine; 2];

/// The metadata of `N` quantized centers.
#[derive(Clone, Copy)]
struct CenterTerms<const N: usize> {
    /// -2 times the quantization step.
    steps: [f32; N],
    squared_norms: [f32; N],
    norms: [f32; N],
    /// Upper bounds on the quantization errors.
    errors: [f32; N],
    /// They cancel `CODE_OFFSET` in a dot product, modulo 2³².
    biases: [i32; N],
}

impl<const N: usize> CenterTerms<N> {
    /// For padding and for centers that are out of range. Every score is infinite.
    const MASKED: Self = Self {
        steps: [0.0; N],
        squared_norms: [f32::INFINITY; N],
        norms: [0.0; N],
        errors: [0.0; N],
        biases: [0; N],
    };
}

/// Centers as int16 codes, indexed by *position*. Every [`LANES`] positions form a *vector*.
pub(crate) struct PairCenters {
    segments: Vec<Segment>,
    terms: Vec<CenterTerms<LANES>>,
    dim: usize,
}

/// One int8 row, prepared for scoring.
pub(crate) struct PairRow<'a, S: Lanes> {
    s: S,
    /// The last vector extends past the row's codes, where the codes of the centers are zero.
    words: &'a [[u32; LANES]],
    terms: RowTerms,
}

/// The scores of a row against one vector of centers.
pub(crate) struct PairScores<S: Lanes> {
    /// Approximate squared distances, minus `deducted`.
    scores: f32x16<S>,
    deducted: f32x16<S>,
    center_errors: f32x16<S>,
}

impl<S: Lanes> PairScores<S> {
    #[inline(always)]
    pub fn compute_lower_bounds(&self, s: S, bound: &ErrorBound<S>) -> f32x16<S> {
        bound.compute_lower_bound(s, self.scores) - self.center_errors
    }

    #[inline(always)]
    pub fn compute_upper_bounds(&self, s: S, bound: &ErrorBound<S>) -> f32x16<S> {
        bound.compute_upper_bound(s, self.scores, self.deducted) + self.center_errors
    }
}

impl PairCenters {
    /// Allocates `vector_count` vectors of masked centers.
    pub fn new(vector_count: usize, dim: usize) -> Result<Self> {
        let segments = memory::allocate_zeroed(vector_count * LANES * dim.div_ceil(COLUMNS_PER_SEGMENT))?;
        Ok(Self { segments, terms: vec![CenterTerms::MASKED; vector_count], dim })
    }

    /// Quantizes the center `find_center(position)` into each position for which that is `Some`.
    pub fn update_centers(
        &mut self,
        centers: &Matrix,
        find_center: impl Fn(usize) -> Option<usize>,
        normalization: &Normalization,
        exec: &Exec,
    ) -> Result<()> {
        let positions = self.segments.chunks_mut(self.dim.div_ceil(COLUMNS_PER_SEGMENT)).enumerate();
        let updates = positions.filter_map(|(position, out)| Some((position, find_center(position)?, out)));
        let new_terms = exec.map(updates, centers.values.len(), |(position, center, out)| {
            Ok((position, simd!(s => quantize_center(s, centers.row(center), normalization, out))))
        })?;
        for (position, new) in new_terms {
            let terms = &mut self.terms[position / LANES];
            let lane = position % LANES;
            [terms.steps[lane]] = new.steps;
            [terms.squared_norms[lane]] = new.squared_norms;
            [terms.norms[lane]] = new.norms;
            [terms.errors[lane]] = new.errors;
            [terms.biases[lane]] = new.biases;
        }
        Ok(())
    }

    /// `words` starts with a row of int8 codes in row-major order, and has [`LANES`] more words after it.
    #[inline(always)]
    pub fn prepare_row<'a, S: Lanes>(&self, s: S, words: &'a [u32]) -> PairRow<'a, S> {
        let vectors = words[..self.dim.div_ceil(COLUMNS_PER_SEGMENT) * LANES].as_chunks().0;
        PairRow { s, words: vectors, terms: int8_codes::get_row_terms(words, self.dim) }
    }

    /// Returns the dot products of the row's unsigned codes with the centers at `positions`, modulo 2³².
    #[inline(always)]
    pub fn compute_dots<S: Lanes, const N: usize>(&self, row: &PairRow<S>, positions: [u32; N]) -> [i32; N] {
        let s = row.s;
        let segment_count = row.words.len();
        let sign_bits = (CODE_OFFSET - S::ROW_OFFSET) as u32 * 0x0101_0101;
        let mut centers = [&self.segments[..0]; N];
        for c in 0..N {
            centers[c] = &self.segments[positions[c] as usize * segment_count..][..segment_count];
        }
        let mut sums = [i32x16::splat(s, 0); N];
        for index in 0..segment_count {
            let codes = u32x16::load_array_ref(s, &row.words[index]) ^ sign_bits;
            for c in 0..N {
                let [even, odd] = &centers[c][index];
                let even_products = s.add_dot2(i32x16::splat(s, 0), codes & EVEN_BYTES, even.load_u32(s));
                sums[c] += s.add_dot2(even_products, (codes >> 8) & EVEN_BYTES, odd.load_u32(s));
            }
        }
        let mut dots = [0; N];
        for c in 0..N {
            dots[c] = sums[c].reduce_sum();
        }
        dots
    }

    /// Returns the error bound for the scores of `row`. It is tightest for centers that are about as far as
    /// the one at `position`, whose dot product is `dot`.
    #[inline(always)]
    pub fn compute_error_bound<S: Lanes>(
        &self,
        row: &PairRow<S>,
        position: usize,
        dot: i32,
    ) -> ErrorBound<S> {
        let s = row.s;
        let terms = &self.terms[position / LANES];
        let lane = position % LANES;
        let product = dot.wrapping_add(terms.biases[lane]) as f32 * terms.steps[lane] * row.terms.step;
        let score = product + row.terms.squared_norm + terms.squared_norms[lane];
        let norm = f32x16::splat(s, row.terms.squared_norm);
        let error = f32x16::splat(s, row.terms.error);
        ErrorBound::for_int8(s, norm, error, 0.0, self.dim).with_center_deduction(
            s,
            norm,
            error,
            2.0 * score,
            self.dim,
        )
    }

    /// Converts the `dots` of `row` with the centers of `vector` to scores.
    #[inline(always)]
    pub fn compute_scores<S: Lanes>(
        &self,
        row: &PairRow<S>,
        bound: &ErrorBound<S>,
        vector: usize,
        dots: i32x16<S>,
    ) -> PairScores<S> {
        let s = row.s;
        let terms = &self.terms[vector];
        let dots = dots + i32x16::load_array_ref(s, &terms.biases);
        let products = dots.to_float::<f32x16<S>>() * f32x16::load_array_ref(s, &terms.steps);
        let squared_norms = f32x16::load_array_ref(s, &terms.squared_norms) + row.terms.squared_norm;
        let deducted = bound.compute_row_deduction(f32x16::load_array_ref(s, &terms.norms));
        PairScores {
            scores: products.mul_add(row.terms.step, squared_norms) - deducted,
            deducted,
            center_errors: f32x16::load_array_ref(s, &terms.errors),
        }
    }
}

#[inline(always)]
fn quantize_center<S: Lanes>(
    s: S,
    center: &[f64],
    normalization: &Normalization,
    segments: &mut [Segment],
) -> CenterTerms<1> {
    let mut squares = f32x16::splat(s, 0.0);
    let mut magnitudes = f32x16::splat(s, 0.0);
    for first in (0..center.len()).step_by(LANES) {
        let values = normalization.load_columns(s, center, first);
        squares = values.mul_add(values, squares);
        magnitudes = magnitudes.max(values.abs());
    }
    if squares.reduce_sum() > MAX_CENTER_SQUARED_NORM {
        return CenterTerms::MASKED;
    }

    // By the Cauchy-Schwarz inequality, codes of this norm keep the dot product with any row within 32 bits.
    // The factor 1/2 leaves room for rounding them.
    let root_dim = (center.len() as f32).sqrt();
    let max_code_norm = 0.5 * i32::MAX as f32 / (CODE_OFFSET as f32 * root_dim);
    let norm = squares.reduce_sum().sqrt();
    let step = (magnitudes.reduce_max() / MAX_CENTER_CODE).max(norm / max_code_norm).max(UNDERFLOW_MARGIN);
    let mut code_squares = 0;
    let mut code_sums = i32x16::splat(s, 0);
    for (index, segment) in segments.iter_mut().enumerate() {
        let mut codes = [i32x16::splat(s, 0); 4];
        for quarter in 0..4 {
            let values = normalization.load_columns(s, center, index * COLUMNS_PER_SEGMENT + quarter * LANES);
            codes[quarter] = (values * step.recip()).round_ties_even().to_int();
            code_sums += codes[quarter];
        }
        let squares = (codes[0] * codes[0] + codes[1] * codes[1]).cast_unsigned()
            + (codes[2] * codes[2] + codes[3] * codes[3]).cast_unsigned();
        code_squares += squares.to_array().into_iter().map(u64::from).sum::<u64>();
        let (first_even, first_odd) = codes[0].deinterleave(codes[1]);
        let (second_even, second_odd) = codes[2].deinterleave(codes[3]);
        *segment = [pack_halves(first_even, second_even), pack_halves(first_odd, second_odd)];
    }
    let squared_norm = code_squares as f64 * f64::from(step).powi(2);
    CenterTerms {
        steps: [-2.0 * step],
        squared_norms: [squared_norm as f32],
        norms: [squared_norm.sqrt() as f32],
        // Each code is within 1/2 of its value, apart from the float32 roundings of that value.
        errors: [0.51 * step * root_dim + 8.0 * ROUNDOFF * norm],
        biases: [code_sums.reduce_sum().wrapping_mul(-CODE_OFFSET)],
    }
}

/// Packs 32 consecutive codes into 16 words.
#[inline(always)]
fn pack_halves<S: Lanes>(first: i32x16<S>, second: i32x16<S>) -> CacheLine {
    let (low, high) = first.deinterleave(second);
    CacheLine(((low & 0xffff) | (high << 16)).cast_unsigned().to_array())
}
