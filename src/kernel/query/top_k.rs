//! Top-k candidate search for a tile of rows, generic over the scorer.
//!
//! Instead of materializing and sorting a distance matrix, scores are stored for one span of centers at a
//! time, so they stay in cache for any number of centers. Each span is scanned twice: first to tighten each
//! row's upper bound on the k-th smallest distance, then to collect the centers within that bound.

use super::top1::{
    INDEX_MASK, PackedCenters, SpanScores, compute_error_bounds, for_each_strip_batch, get_strips,
};
use crate::kernel::error_bound::{CenterError, ErrorBound, MAX_LOWER_BOUND, SPAN};
use crate::kernel::layout::CacheLine;
use crate::kernel::simd::compress::iter_set_bits;
use crate::kernel::{LANES, Lanes, PrefetchRange, QUAD, TILE, is_wide_for, simd};
use fearless_simd::{f32x16, i32x16, prelude::*};

/// A tile of rows and the centers to rank. The centers must form a single group.
pub(crate) struct TopKQuery<'a> {
    pub strips: &'a [CacheLine],
    pub n_rows: usize,
    pub n_centers: usize,
    /// Number of nearest centers requested per row.
    pub top_k: usize,
    /// Estimated distance from a row to its nearest centers. A poor estimate only loosens the bounds.
    pub typical_distance: f32,
    /// A row with more candidates than this is recorded as a candidate overflow.
    pub max_candidates: usize,
}

/// The maximum distance of a result, for each row of a tile.
pub(crate) type Cutoffs = [f32; TILE];

#[derive(Clone, Copy)]
pub(crate) struct ScoredCandidate {
    pub score: f32,
    pub slot: u32,
}

/// The output of [`search_top_k`] for one tile.
pub(crate) struct TopKCandidates {
    /// The candidates of each row. Empty for a row with candidate overflow.
    pub by_row: [Vec<ScoredCandidate>; TILE],
    /// Bit `i` is set if row `i` has candidate overflow.
    pub(super) overflow_mask: u64,
    /// Scratch buffer for the scores of one span, per strip.
    pub(super) scores: Vec<CacheLine>,
    /// Scratch buffer for the `top_k` smallest upper bounds so far in ascending order, per strip.
    pub(super) upper_bounds: Vec<CacheLine>,
}

impl Default for TopKCandidates {
    fn default() -> Self {
        Self {
            by_row: [const { Vec::new() }; TILE],
            overflow_mask: 0,
            scores: Vec::new(),
            upper_bounds: Vec::new(),
        }
    }
}

impl TopKCandidates {
    pub fn iter_overflow_rows(&self) -> impl ExactSizeIterator<Item = usize> + use<> {
        iter_set_bits(self.overflow_mask)
    }
}

/// Writes to `results` a superset of the centers that are within each row's cutoff and among its
/// `query.top_k` nearest.
pub(crate) fn search_top_k<C: PackedCenters>(
    centers: &C,
    query: &TopKQuery,
    cutoffs: &Cutoffs,
    results: &mut TopKCandidates,
) {
    results.by_row.iter_mut().for_each(Vec::clear);
    results.overflow_mask = 0;
    results.scores.resize(SPAN * (TILE / LANES), CacheLine([0; LANES]));
    results.upper_bounds.resize(query.top_k * (TILE / LANES), CacheLine([0; LANES]));
    for_each_strip_batch!(query.n_rows.div_ceil(LANES), search_strips(centers, query, cutoffs, results))
}

/// Removes the candidates whose distance provably exceeds `cutoffs`. `query` must be the one that produced
/// `results`.
pub(crate) fn prune_candidates<C: PackedCenters>(
    centers: &C,
    query: &TopKQuery,
    cutoffs: &Cutoffs,
    results: &mut TopKCandidates,
) {
    let strips = query.strips.chunks_exact(centers.strip_len()).zip(cutoffs.as_chunks::<LANES>().0);
    simd!(s => for ((strip, cutoffs), lists) in strips.zip(results.by_row.as_chunks_mut::<LANES>().0) {
        let bound = centers.compute_error_bound(s, strip, 0, query.typical_distance);
        let cutoffs = f32x16::load_array_ref(s, cutoffs);
        let thresholds = bound.compute_threshold_with_masked(s, cutoffs).to_array();
        for (list, threshold) in lists.iter_mut().zip(thresholds) {
            retain_within_threshold(list, threshold);
        }
    })
}

#[inline(always)]
fn search_strips<S: Lanes, C: PackedCenters, const P: usize>(
    s: S,
    first: usize,
    centers: &C,
    query: &TopKQuery,
    cutoffs: &Cutoffs,
    results: &mut TopKCandidates,
) -> usize {
    if P > 1 && !S::WIDE {
        unreachable!("expected P=1 without AVX-512, got P={P}");
    }
    let strips = get_strips::<P>(query.strips, centers.strip_len(), first);
    let bounds = compute_error_bounds(s, centers, &strips, 0, query.typical_distance);
    for p in 0..P {
        let cutoff = f32x16::from_slice(s, &cutoffs[(first + p) * LANES..][..LANES]);
        results.upper_bounds[p * query.top_k..][..query.top_k].fill(CacheLine::from_f32(cutoff));
    }
    for start in (0..query.n_centers).step_by(SPAN) {
        let len = SPAN.min(query.n_centers - start);
        let slots = start..start + len.next_multiple_of(QUAD);
        let span_scores = SpanScores::new(
            s,
            centers,
            &strips,
            &bounds,
            slots,
            PrefetchRange::default(),
            &mut results.scores,
        );
        for index in (0..len).step_by(QUAD) {
            let scores = span_scores.compute_quad(index, &results.scores);
            for p in 0..P {
                let stored = &mut results.scores[p * SPAN + index..][..QUAD];
                for c in 0..QUAD {
                    stored[c] = CacheLine::from_f32(scores[c][p]);
                }
            }
        }
        for p in 0..P {
            let scores = &results.scores[p * SPAN..][..len];
            let first_row = (first + p) * LANES;
            let upper_bounds = &mut results.upper_bounds[p * query.top_k..][..query.top_k];
            update_upper_bounds(s, &bounds[p], centers.center_errors(), scores, start, upper_bounds);
            let threshold =
                bounds[p].compute_threshold_with_masked(s, upper_bounds[query.top_k - 1].load_f32(s));
            let active_lanes =
                ((1 << LANES.min(query.n_rows - first_row)) - 1) & !(results.overflow_mask >> first_row);
            let lists = &mut results.by_row[first_row..][..LANES];
            push_within_threshold(s, scores, start, threshold, active_lanes, lists);
            let is_last = start + len == query.n_centers;
            for (lane, (list, threshold)) in lists.iter_mut().zip(threshold.to_array()).enumerate() {
                if start > 0 && (is_last || list.len() > query.max_candidates) {
                    retain_within_threshold(list, threshold);
                }
                if list.len() > query.max_candidates {
                    list.clear();
                    results.overflow_mask |= 1 << (first_row + lane);
                }
            }
        }
    }
    P
}

/// Inserts into the sorted `upper_bounds` the bounds of low-scoring centers of the span that starts at slot
/// `start`.
///
/// Inserting every center would cost more than scoring it. The span is therefore split into about `2 *
/// upper_bounds.len()` buckets, and only the minimum of each is inserted. The buckets are strided, because
/// centers that are near each other often have adjacent slots.
#[inline(always)]
fn update_upper_bounds<S: Lanes>(
    s: S,
    bound: &ErrorBound<S>,
    errors: &[CenterError],
    scores: &[CacheLine],
    start: usize,
    upper_bounds: &mut [CacheLine],
) {
    let bucket_count = scores.len().min(2 * upper_bounds.len() - 1);
    for bucket in 0..bucket_count {
        // Non-negative floats keep their order as integers. Negative scores do not, but all represent 0.
        let mut best = i32x16::splat(s, f32::INFINITY.to_bits() as i32);
        let mut index = bucket;
        while index < scores.len() {
            best = best.min((scores[index].load_f32(s).bitcast::<i32x16<S>>() & !INDEX_MASK) | index as i32);
            index += bucket_count;
        }
        let slots = (best & INDEX_MASK).cast_unsigned() + start as u32;
        let mut upper = bound.compute_upper_bound(
            s,
            (best & !INDEX_MASK).bitcast(),
            bound.compute_deduction(s, errors, slots.to_array()),
        );
        let is_lower =
            upper.simd_lt(upper_bounds[upper_bounds.len() - 1].load_f32(s)) & upper.simd_lt(MAX_LOWER_BOUND);
        if is_lower.any_true() {
            upper = is_lower.select(upper, f32x16::splat(s, f32::INFINITY));
            for line in upper_bounds.iter_mut() {
                let current = line.load_f32(s);
                (*line, upper) = (CacheLine::from_f32(current.min(upper)), current.max(upper));
            }
        }
    }
}

/// Appends each slot whose score is at most `threshold`, or NaN, to the `lists` of the `active_lanes`.
#[inline(always)]
fn push_within_threshold<S: Lanes>(
    s: S,
    scores: &[CacheLine],
    start: usize,
    threshold: f32x16<S>,
    active_lanes: u64,
    lists: &mut [Vec<ScoredCandidate>],
) {
    // Most slots exceed the threshold of every row, so four slots share one branch.
    for (quad, lines) in scores.chunks(QUAD).enumerate() {
        let mut selected = 0;
        for (c, line) in lines.iter().enumerate() {
            selected |= (!line.load_f32(s).simd_gt(threshold).to_bitmask() & active_lanes) << (c * LANES);
        }
        for bit in iter_set_bits(selected) {
            let c = bit / LANES;
            let lane = bit % LANES;
            lists[lane].push(ScoredCandidate {
                score: lines[c].get_f32(lane),
                slot: (start + quad * QUAD + c) as u32,
            });
        }
    }
}

/// Removes candidates with `score > threshold`. Branchless, because `Vec::retain` would mispredict about half
/// of its branches.
#[inline]
fn retain_within_threshold(list: &mut Vec<ScoredCandidate>, threshold: f32) {
    let mut kept_count = 0;
    for index in 0..list.len() {
        let exceeds_threshold = list[index].score > threshold;
        list[kept_count] = list[index];
        kept_count += usize::from(!exceeds_threshold);
    }
    list.truncate(kept_count);
}
