//! Top-k candidate search for so few rows that [`top_k`](super::top_k) would leave most lanes unused.
//!
//! Centers have the same strip layout as rows, so this kernel reads the same packed centers with one center
//! per lane, and broadcasts one row at a time.
//!
//! ```text
//! for each row:
//!     scores = the row's score for every center
//!     split the centers into at least top_k buckets, and take the minimum score of each
//!     cutoff = upper bound on the distance for the top_k-th smallest minimum
//!     candidates = the centers whose lower bound does not exceed cutoff
//! ```
//!
//! The minima belong to distinct centers, so at least `top_k` centers are within the cutoff.

use super::top_k::{Cutoffs, ScoredCandidate, TopKCandidates, TopKQuery};
use super::top1::PackedCenters;
use crate::kernel::error_bound::MAX_LOWER_BOUND;
use crate::kernel::layout::CacheLine;
use crate::kernel::simd::compress::iter_set_bits;
use crate::kernel::{LANES, Lanes, simd};
use fearless_simd::{f32x16, prelude::*};

/// Buckets per result. With more, two of the nearest centers are less likely to share one, which would loosen
/// the cutoff.
const BUCKETS_PER_RESULT: usize = 4;

/// Packed centers that can be scored with one center per lane.
pub(crate) trait ScoreByRow: PackedCenters {
    /// Writes to `out` the scores of the row in `lane` of `strip` for all slots, with no per-center error
    /// deducted.
    fn compute_row_scores<S: Lanes>(&self, s: S, strip: &[CacheLine], lane: usize, out: &mut [CacheLine]);
}

/// Like [`search_top_k`](super::top_k::search_top_k), for at most one strip of rows. `query.typical_distance`
/// must be 0, which selects the error bound without per-center deduction.
pub(crate) fn search_top_k(
    centers: &impl ScoreByRow,
    query: &TopKQuery,
    cutoffs: &Cutoffs,
    results: &mut TopKCandidates,
) {
    debug_assert!(query.n_rows <= LANES && query.typical_distance == 0.0);
    let TopKCandidates { by_row, overflow_mask, scores, upper_bounds: minima } = results;
    by_row.iter_mut().for_each(Vec::clear);
    *overflow_mask = 0;
    let line_count = query.n_centers.div_ceil(LANES);
    scores.resize(scores.len().max(line_count), CacheLine([0; LANES]));
    minima.resize((BUCKETS_PER_RESULT * query.top_k).div_ceil(LANES), CacheLine([0; LANES]));
    let scores = &mut scores[..line_count];
    simd!(s => {
        let bound = centers.compute_error_bound(s, query.strips, 0, 0.0);
        for (row, candidates) in by_row[..query.n_rows].iter_mut().enumerate() {
            centers.compute_row_scores(s, query.strips, row, scores);
            // The lanes past the last center repeat it, and must not count as further centers.
            bytemuck::cast_slice_mut(scores)[query.n_centers..].fill(f32::INFINITY);
            let cutoff_score = f32x16::splat(s, select_cutoff_score(s, scores, query.top_k, minima));
            let upper = bound.compute_upper_bound(s, cutoff_score, f32x16::splat(s, 0.0)).to_array()[row];
            let cutoff = if upper < MAX_LOWER_BOUND { upper.min(cutoffs[row]) } else { cutoffs[row] };
            let threshold = bound.compute_threshold_with_masked(s, f32x16::splat(s, cutoff)).to_array()[row];
            if !push_within_threshold(s, scores, threshold, query, candidates) {
                candidates.clear();
                *overflow_mask |= 1 << row;
            }
        }
    })
}

/// Returns a score that at least `top_k` of `scores` do not exceed. Each lane of `minima` is one bucket.
#[inline(always)]
fn select_cutoff_score<S: Lanes>(s: S, scores: &[CacheLine], top_k: usize, minima: &mut [CacheLine]) -> f32 {
    let stride = minima.len();
    for (first, minimum) in minima.iter_mut().enumerate() {
        let mut best = f32x16::splat(s, f32::INFINITY);
        let mut index = first;
        while index < scores.len() {
            best = best.min(scores[index].load_f32(s));
            index += stride;
        }
        *minimum = CacheLine::from_f32(best);
    }
    // Non-negative floats keep their order as integers. Negative scores do not, but all represent 0.
    let minima: &mut [i32] = bytemuck::cast_slice_mut(minima);
    f32::from_bits(*minima.select_nth_unstable(top_k - 1).1 as u32)
}

/// Appends each center whose score is at most `threshold`, or NaN, to `candidates`. Returns `false` for a
/// candidate overflow.
#[inline(always)]
fn push_within_threshold<S: Lanes>(
    s: S,
    scores: &[CacheLine],
    threshold: f32,
    query: &TopKQuery,
    candidates: &mut Vec<ScoredCandidate>,
) -> bool {
    for (index, line) in scores.iter().enumerate() {
        let is_excluded = line.load_f32(s).simd_gt(threshold);
        if is_excluded.all_true() {
            continue;
        }
        let center_lanes = (1 << LANES.min(query.n_centers - index * LANES)) - 1;
        for lane in iter_set_bits(!is_excluded.to_bitmask() & center_lanes) {
            candidates
                .push(ScoredCandidate { score: line.get_f32(lane), slot: (index * LANES + lane) as u32 });
        }
        if candidates.len() > query.max_candidates {
            return false;
        }
    }
    true
}
