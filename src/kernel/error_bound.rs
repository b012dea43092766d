//! Error bounds that convert an approximate score into proven bounds on the true distance.
//!
//! ```text
//! s     = score(x, c)      // approximates D² in float32 or int8, with `deducted` already subtracted
//! lower = sqrt(s (1 - relative) - squared) - absolute                    // lower <= D
//! upper = sqrt((s + 2 deducted + squared) / (1 - relative)) + absolute   // upper >= D
//!
//! for each center c of row x:
//!     if lower(x, c) > min over all centers of upper(x, ·): discard c
//!     else: keep c as a candidate
//! if more than one candidate remains: rerank the candidates in float64
//! ```
//!
//! Low-precision scores are much faster to compute than float64 distances, but rounding can reorder centers
//! at similar distances. The bounds identify every row where that is possible, so only those rows pay for
//! float64 and the labels are still exact. A bound that is too tight gives wrong labels; one that is too
//! loose only adds reranking. Every constant of an [`ErrorBound`] is derived below.
//!
//! # Notation
//!
//! ```text
//! u           unit roundoff of float32
//! x, c        normalized row and center, with d columns
//! D           true distance |x - c|
//! x', c'      quantized x and c
//! e(x), e(c)  upper bounds on the quantization errors |x - x'| and |c - c'|
//! deducted    per-center error term that the scorer has already subtracted from s
//! ```
//!
//! A sum of m terms of equal sign has a relative error of at most m·u (Higham, *Accuracy and Stability of
//! Numerical Algorithms*, section 4.2).
//!
//! # All scorers
//!
//! The center's index within its span replaces the low 8 bits of s, which adds less than 2 · [`SPAN`] · u to
//! `relative`. [`CONVERSION_ERROR`] covers the operations that convert a score to a bound.
//!
//! # Float32 and row-major
//!
//! ```text
//! absolute  = 3u|x|
//! relative += (m + 32)u    // m additions per term; m = d in the float32 scorer
//! ```
//!
//! Normalization rounds x and c, which changes D by at most u(|x| + |c|) <= u(2|x| + D). `absolute` covers
//! the first term, with 3u in place of 2u, and [`CONVERSION_ERROR`] covers the second. A squared difference
//! contributes three roundings, and the sum contributes m more.
//!
//! # Int8
//!
//! ```text
//! s        = |x'|² + |c'|² - 2x'·c'
//! absolute = e(x) + e(c)   // measured during quantization
//! squared  = 32u|x|²
//! ```
//!
//! By the triangle inequality, D is within e(x) + e(c) of |x' - c'|. The integer dot product is exact.
//! Computing s from it has an error of at most 7u(|x|² + |c|²) + us. Since |c|² <= 2|x|² + 2s, that is less
//! than 21u|x|² + 15us: `squared` covers the first term and `relative` the second.
//!
//! A row that is nearer to the origin than to its center has a tighter bound:
//!
//! ```text
//! deducted  = 2.01 (e(x)|c| + e(c)|x'|)
//! absolute  = 0
//! squared   = (4d + 128)u|x|²
//! relative += (2d + 32)u
//! ```
//!
//! A quantized vector is rescaled to the norm of the original, with a relative error of at most (d + 16)u.
//! Quantization therefore changes D² by at most 2|x'·c' - x·c| <= 2(e(x)|c| + e(c)|x'|), which `deducted`
//! covers with 2.01 in place of 2. The norm mismatch adds 2(d + 16)u(|x|² + |c|²), which `squared` and
//! `relative` cover because |c|² is at most about |x|² + s for such a row.
//!
//! # Listed pairs
//!
//! An int16 center c' is treated as exact, so the int8 bounds with e(c) = 0 hold for |x - c'|. By the
//! triangle inequality, D is within e(c) of that, where e(c) <= step · sqrt(d) / 2 plus the roundings of c.
//!
//! # Sparse
//!
//! ```text
//! s         = |x|² + |c|² - 2x·c
//! r         = 2(m + 8)u                 // m stored entries in the row
//! squared   = r|x|²
//! deducted  = r|c|²
//! deducted += 2 · step · sqrt(m)|x|     // only with a 16-bit center table
//! ```
//!
//! Rounding the inputs and summing has an error of at most (m + 3)u(|x|² + 2|x||c|) + 3u|c|², which
//! r(|x|² + |c|²) covers. In a 16-bit table, each coordinate has an error of at most the quantization step of
//! its center, which changes s by at most 2 · step · Σ|xᵢ| <= 2 · step · sqrt(m)|x|.
//!
//! # Int16
//!
//! The score |c'|²/2 - x'·c' is exact on the grid, and D is within e(x) + e(c) of |x' - c'|. The ambiguity test
//! is tighter than those bounds:
//!
//! ```text
//! D = distance from the row to its best candidate,  L = largest center norm
//! the row is ambiguous if  second score - best score <= 2e(x) min(L, D) + 2e(c) D
//! ```
//!
//! A center that is at least as near as the best candidate is within 2 min(L, D) of it. Rounding x therefore
//! changes the difference between their scores by at most 2e(x) min(L, D), and rounding the two centers
//! changes it by at most 2e(c) D. For a specific pair of centers, the sum of their norms can replace 2L.
//! Rounding to the grid gives e(x) <= sqrt(d) / 2, and e(c) is measured.
//!
//! # Direct kernels
//!
//! The [`direct`](super::direct) kernels do not normalize, and compare scores with each other.
//!
//! If the row and the centers are stored as float32, each score has a relative error of at most (d + 32)u, so
//! the score of a nearer center exceeds the best score by a factor of less than 1 + 3(d + 32)u.
//!
//! A codebook score also holds the center's index, so its relative error is at most r = (2 · [`SPAN`] + d +
//! 32)u. If rounding to float32 moves the row by e(x) and each center by at most e(c), the square roots of
//! two scores are misordered by at most E = 2e(x) + 2e(c). For any t > 0,
//!
//! ```text
//! (√s + E)² <= (1 + t)s + (1 + 1/t)E²,  with E² <= 8(e(x)² + e(c)²)
//! ```
//!
//! # Underflow and overflow
//!
//! [`UNDERFLOW_MARGIN`] covers squares that underflow. Rows above [`MAX_ROW_SQUARED_NORM`] get the bounds 0
//! and infinity, and centers above [`MAX_CENTER_SQUARED_NORM`] are masked. The exact rerank handles both.

use super::f64::tile_distances::UNDERFLOW_THRESHOLD;
use super::{LANES, Lanes};
use fearless_simd::{f32x16, mask32x16, prelude::*};

/// The unit roundoff of float32.
pub(crate) const ROUNDOFF: f32 = f32::EPSILON / 2.0;
/// Upper bound on the square root of the underflow error in a sum of squares.
pub(crate) const UNDERFLOW_MARGIN: f32 = 1e-15;
/// A row with a larger squared norm gets the bounds 0 and infinity.
pub(crate) const MAX_ROW_SQUARED_NORM: f32 = 1e34;
/// A center with a larger squared norm is masked. Its distance to any in-range row exceeds
/// [`MAX_LOWER_BOUND`].
pub(crate) const MAX_CENTER_SQUARED_NORM: f32 = 1e36;
/// Lower bounds on distances are clamped to this value.
pub(crate) const MAX_LOWER_BOUND: f32 = 1e17;
/// Number of centers ranked together. The index of a center within its span replaces the low 8 score bits.
pub(crate) const SPAN: usize = 256;
/// Factor that keeps an upper bound valid after a few float32 roundings.
pub(crate) const ROUND_UP: f32 = 1.0 + 4.0 * ROUNDOFF;
/// Factor that keeps a lower bound valid after a few float32 roundings.
pub(crate) const ROUND_DOWN: f32 = 1.0 - 4.0 * ROUNDOFF;

/// Relative error of converting a score to a bound, plus the u·D error from rounding x and c.
const CONVERSION_ERROR: f32 = 12.0 * ROUNDOFF;

/// The parameter t of the codebook bound. It makes about this fraction of rows ambiguous.
const CODEBOOK_RELATIVE_MARGIN: f32 = 1.0 / 8192.0;
/// 8(1 + 1/t), doubled to cover its own rounding and the relative error r.
const CODEBOOK_ROUNDING_FACTOR: f32 = 16.0 * (1.0 + 1.0 / CODEBOOK_RELATIVE_MARGIN);
/// Covers the relative error of the rerank, which sums a sparse row in a different order than a dense one.
const RERANK_MARGIN: f64 = 1e-9;
/// Upper bound on the distance from a center to its direction under the cosine metric. A center whose norm is
/// 1 to float32 precision is used without normalization.
pub(crate) const UNIT_CENTER_ERROR: f64 = 1e-6;

/// Returns the score above which a float32 center is farther from a float32 row than the center with
/// `best_score`.
#[inline(always)]
pub(crate) fn compute_direct_threshold(best_score: f32, dim: usize) -> f32 {
    best_score * (1.0 + 3.0 * (dim + 32) as f32 * ROUNDOFF) + UNDERFLOW_MARGIN * UNDERFLOW_MARGIN
}

/// Like [`compute_direct_threshold`] for a codebook, where `squared_error` is e(x)² + e(c)². Returns `None`
/// if the row is out of range or not finite.
#[inline(always)]
pub(crate) fn compute_codebook_threshold(best_score: f32, dim: usize, squared_error: f32) -> Option<f32> {
    let relative = (1.0 + CODEBOOK_RELATIVE_MARGIN) * (1.0 + 3.0 * (2 * SPAN + dim + 32) as f32 * ROUNDOFF);
    let absolute = CODEBOOK_ROUNDING_FACTOR * squared_error + UNDERFLOW_MARGIN * UNDERFLOW_MARGIN;
    Some(best_score * relative + absolute).filter(|&threshold| threshold < MAX_ROW_SQUARED_NORM)
}

/// Returns the float64 score above which the rerank sorts a center after every center with a score of at most
/// `cutoff_score`. The scored centers are within `center_error` of the reranked ones.
pub(crate) fn compute_float64_threshold(cutoff_score: f64, dim: usize, center_error: f64) -> f64 {
    let relative = 1.0 + RERANK_MARGIN + 2.0 * (dim + 32) as f64 * f64::EPSILON;
    (cutoff_score.sqrt() + 2.0 * center_error).powi(2) * relative + 2.0 * UNDERFLOW_THRESHOLD
}

/// Converts `squared`, a float64 squared distance in data units, to an upper bound on the distance normalized
/// by `scale`.
#[inline(always)]
pub(crate) fn to_upper_bound(squared: f64, scale: f64) -> f32 {
    ((squared + f64::MIN_POSITIVE).sqrt() * scale) as f32 * ROUND_UP + UNDERFLOW_MARGIN
}

/// Converts `squared` to a lower bound. The parameters are those of [`to_upper_bound`].
#[inline(always)]
pub(crate) fn to_lower_bound(squared: f64, scale: f64) -> f32 {
    (((squared - f64::MIN_POSITIVE).max(0.0).sqrt() * scale) as f32 * ROUND_DOWN).min(MAX_LOWER_BOUND)
}

/// Returns a lower and an upper bound on the distance for one float32 `score`, from the terms of
/// [`ErrorBound::for_float32`]. Applying `relative` to the root also covers [`CONVERSION_ERROR`].
#[inline(always)]
pub(crate) fn compute_pair_bounds(score: f32, squared_norm: f32, addition_count: usize) -> [f32; 2] {
    let relative = (2 * SPAN + addition_count + 32) as f32 * ROUNDOFF;
    let absolute = squared_norm.sqrt() * (3.0 * ROUNDOFF) + UNDERFLOW_MARGIN;
    let lower = (score.sqrt() * (1.0 - relative) - absolute).min(MAX_LOWER_BOUND);
    let upper = (score.sqrt() + absolute) * (1.0 + relative);
    if squared_norm <= MAX_ROW_SQUARED_NORM { [lower, upper] } else { [0.0, f32::INFINITY] }
}

/// The per-center inputs of the error term that [`ErrorBound::deduct_center_error`] subtracts.
#[derive(Clone, Copy, Default)]
pub(crate) struct CenterError {
    /// Quantization error (int8 scorer) or quantization step (sparse scorer).
    pub quantization: f32,
    /// Norm (int8 scorer) or squared norm (sparse scorer).
    pub norm_term: f32,
}

/// Error terms for the scores of one strip, with one row per lane. The module docs define them.
#[derive(Clone, Copy)]
pub(crate) struct ErrorBound<S: Lanes> {
    relative: f32,
    squared: f32x16<S>,
    absolute: f32x16<S>,
    in_range: mask32x16<S>,
    /// Coefficients of the two fields of [`CenterError`] in the deducted term.
    quantization_factor: f32x16<S>,
    norm_factor: f32x16<S>,
}

impl<S: Lanes> ErrorBound<S> {
    /// Bound for a sum of squared differences in which each term passes through at most `addition_count`
    /// additions.
    #[inline(always)]
    pub fn for_float32(s: S, squared_norm: f32x16<S>, addition_count: usize) -> Self {
        let zero = f32x16::splat(s, 0.0);
        Self {
            relative: (2 * SPAN + addition_count + 32) as f32 * ROUNDOFF,
            squared: zero,
            absolute: squared_norm.sqrt() * (3.0 * ROUNDOFF) + UNDERFLOW_MARGIN,
            in_range: squared_norm.simd_le(MAX_ROW_SQUARED_NORM),
            quantization_factor: zero,
            norm_factor: zero,
        }
    }

    /// Bound for the scores of [`projection`](super::projection), which derives `projection_error` as ρ. Only
    /// the lower bounds and thresholds are valid.
    #[inline(always)]
    pub fn for_projection(s: S, squared_norm: f32x16<S>, projection_error: f32) -> Self {
        let bound = Self::for_float32(s, squared_norm, 0);
        Self {
            relative: bound.relative + 2.0 * projection_error,
            absolute: squared_norm.sqrt().mul_add(2.0 * projection_error, bound.absolute),
            ..bound
        }
    }

    /// Triangle-inequality bound for int8 scores. `center_error` is the maximum quantization error of the
    /// centers.
    #[inline(always)]
    pub fn for_int8(
        s: S,
        squared_norm: f32x16<S>,
        row_error: f32x16<S>,
        center_error: f32,
        dim: usize,
    ) -> Self {
        Self {
            squared: squared_norm * (32.0 * ROUNDOFF),
            absolute: row_error + center_error,
            ..Self::for_float32(s, squared_norm, dim)
        }
    }

    /// Converts a bound from [`Self::for_int8`] to per-center deduction, in the lanes where `squared_norm` is
    /// less than `max_squared_norm`.
    #[inline(always)]
    pub fn with_center_deduction(
        self,
        s: S,
        squared_norm: f32x16<S>,
        row_error: f32x16<S>,
        max_squared_norm: f32,
        dim: usize,
    ) -> Self {
        let is_near_origin = squared_norm.simd_lt(max_squared_norm) & self.in_range;
        let zero = f32x16::splat(s, 0.0);
        let norm_mismatch_error = squared_norm.mul_add((4 * dim + 128) as f32 * ROUNDOFF, UNDERFLOW_MARGIN);
        Self {
            relative: self.relative + (2 * dim + 32) as f32 * ROUNDOFF,
            squared: is_near_origin.select(norm_mismatch_error, self.squared),
            absolute: is_near_origin.select(zero, self.absolute),
            quantization_factor: is_near_origin.select((squared_norm.sqrt() + row_error) * 2.01, zero),
            norm_factor: is_near_origin.select(row_error * 2.01, zero),
            ..self
        }
    }

    /// Bound for dot products with sparse rows that have `entry_count` stored entries.
    #[inline(always)]
    pub fn for_sparse(s: S, squared_norm: f32x16<S>, entry_count: f32x16<S>) -> Self {
        let summation_error = (entry_count + 8.0) * (2.0 * ROUNDOFF);
        Self {
            squared: squared_norm.mul_add(summation_error, UNDERFLOW_MARGIN * UNDERFLOW_MARGIN),
            absolute: f32x16::splat(s, UNDERFLOW_MARGIN),
            quantization_factor: entry_count.sqrt()
                * squared_norm.sqrt()
                * summation_error.mul_add(2.0, 2.01),
            norm_factor: summation_error,
            ..Self::for_float32(s, squared_norm, 0)
        }
    }

    /// Returns `score` minus the error term of `center`.
    #[inline(always)]
    pub fn deduct_center_error(&self, score: f32x16<S>, center: CenterError) -> f32x16<S> {
        self.norm_factor
            .mul_add(-center.norm_term, self.quantization_factor.mul_add(-center.quantization, score))
    }

    /// Returns the error term that was deducted for `centers[slots[lane]]`, or 0 if `centers` is empty.
    #[inline(always)]
    pub fn compute_deduction(&self, s: S, centers: &[CenterError], slots: [u32; LANES]) -> f32x16<S> {
        let Some(last_slot) = centers.len().checked_sub(1) else { return f32x16::splat(s, 0.0) };
        let mut pairs = [[0.0; 2]; LANES];
        for lane in 0..LANES {
            let center = centers[(slots[lane] as usize).min(last_slot)];
            pairs[lane] = [center.quantization, center.norm_term];
        }
        let (low, high) = pairs.as_flattened().split_at(LANES);
        let (quantization_errors, norm_terms) =
            f32x16::from_slice(s, low).deinterleave(f32x16::from_slice(s, high));
        self.quantization_factor.mul_add(quantization_errors, self.norm_factor * norm_terms)
    }

    /// Returns the error term to deduct for centers with `norms` and no quantization error.
    #[inline(always)]
    pub fn compute_row_deduction(&self, norms: f32x16<S>) -> f32x16<S> {
        self.norm_factor * norms
    }

    /// Returns a lower bound on the distance for `score`.
    #[inline(always)]
    pub fn compute_lower_bound(&self, s: S, score: f32x16<S>) -> f32x16<S> {
        let root = (score * (1.0 - self.relative) - self.squared).max(0.0).sqrt();
        let bound = root * (1.0 - CONVERSION_ERROR) - self.absolute * (1.0 + self.relative);
        self.in_range.select(bound.min(MAX_LOWER_BOUND), f32x16::splat(s, 0.0))
    }

    /// Returns an upper bound on the distance for `score`. `deducted` is from [`Self::compute_deduction`].
    #[inline(always)]
    pub fn compute_upper_bound(&self, s: S, score: f32x16<S>, deducted: f32x16<S>) -> f32x16<S> {
        let max_squared = deducted.mul_add(2.0, score.max(0.0)) + self.squared;
        let root = (max_squared * (1.0 + self.relative * (1.0 + 2.0 * self.relative))).sqrt();
        let bound = root * (1.0 + CONVERSION_ERROR) + self.absolute * (1.0 + self.relative);
        self.in_range.select(bound, f32x16::splat(s, f32::INFINITY))
    }

    /// Returns the score threshold: a score above it proves that the distance exceeds `max_distance`.
    #[inline(always)]
    pub fn compute_threshold(&self, s: S, max_distance: f32x16<S>) -> f32x16<S> {
        let root = (max_distance + self.absolute) * (1.0 + 2.0 * self.relative);
        let threshold = (root * root + self.squared) * (1.0 + self.relative);
        self.in_range.select(threshold, f32x16::splat(s, f32::INFINITY))
    }

    /// Like [`Self::compute_threshold`], but also valid for masked centers, whose distance is only known to
    /// exceed [`MAX_LOWER_BOUND`].
    #[inline(always)]
    pub fn compute_threshold_with_masked(&self, s: S, max_distance: f32x16<S>) -> f32x16<S> {
        max_distance
            .simd_lt(MAX_LOWER_BOUND)
            .select(self.compute_threshold(s, max_distance), f32x16::splat(s, f32::INFINITY))
    }

    /// Returns `(slope, intercept)` such that D² >= slope · s - intercept for every score s. The bound is
    /// tightest at D = `distance`.
    ///
    /// With the root r and the error e of [`Self::compute_lower_bound`], r² <= (D + e)² <= D² / (1 - t) + e²
    /// / t for any t in (0, 1). This function uses t = e / (distance + e).
    #[inline(always)]
    pub fn compute_tangent(&self, distance: f32x16<S>) -> (f32x16<S>, f32x16<S>) {
        let error = self.absolute * (1.0 + self.relative);
        let slope = distance / (distance + error) * ((1.0 - self.relative) * (1.0 - 4.0 * CONVERSION_ERROR));
        (slope, error.mul_add(distance + error, self.squared))
    }

    /// Returns the score above which the relative error from the squared distance is at most about 1e-3. Not
    /// valid for quantized centers.
    #[inline(always)]
    pub fn compute_min_precise_score(&self, s: S) -> f32x16<S> {
        let min_score = (self.absolute * self.absolute).mul_add(1e7, self.squared * 3e3);
        self.in_range.select(min_score, f32x16::splat(s, f32::INFINITY))
    }
}
