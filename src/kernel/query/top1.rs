//! Nearest-center search for a tile of rows, generic over the scorer.
//!
//! Instead of materializing a distance matrix, strips are scored against four centers at a time, and only the
//! best two or three scores per row are kept in registers. These scores are converted to proven distance
//! bounds. If the bounds overlap, the row is ambiguous and its candidates are added to the shortlist for the
//! exact rerank.

use super::shortlist::{AmbiguousStrip, Shortlist};
use crate::kernel::error_bound::{CenterError, ErrorBound, MAX_LOWER_BOUND, SPAN};
use crate::kernel::layout::CacheLine;
use crate::kernel::scorer::sums::{self, CenterStrips};
use crate::kernel::simd::compress::make_lane_indices;
use crate::kernel::tile::get_padded_vector;
use crate::kernel::{LANES, Lanes, PrefetchRange, QUAD, TILE, is_wide_for, simd};
use fearless_simd::{f32x16, i32x16, mask32x16, prelude::*, u32x16};
use std::ops::Range;

/// Centers packed for one scorer. The slot count is padded to a multiple of [`QUAD`].
pub(crate) trait PackedCenters {
    /// Whether scores are too imprecise to use as distances. Ambiguous rows are then frequent, so scores are
    /// stored instead of recomputed.
    const IS_COARSE: bool = false;

    /// Number of lines per strip of rows in the input format of this scorer.
    fn strip_len(&self) -> usize;

    /// Returns the error bound for the scores of `strip` against the group that starts at `slot`. The bound
    /// is tightest near `typical_distance`.
    fn compute_error_bound<S: Lanes>(
        &self,
        s: S,
        strip: &[CacheLine],
        slot: usize,
        typical_distance: f32,
    ) -> ErrorBound<S>;

    /// Returns approximate squared distances from `P` strips to slots `slot..slot + QUAD`, indexed by
    /// `[center][strip]`.
    fn compute_scores<S: Lanes, const P: usize>(
        &self,
        s: S,
        strips: &[&[CacheLine]; P],
        bounds: &[ErrorBound<S>; P],
        slot: usize,
    ) -> [[f32x16<S>; P]; QUAD];

    /// The centers in the format of the blocked loop, or `None` if the scorer does not sum over strips.
    #[inline(always)]
    fn as_center_strips(&self) -> Option<CenterStrips<'_>> {
        None
    }

    /// Converts the `sums` of [`Self::as_center_strips`] to the result of [`Self::compute_scores`]. By
    /// default, each sum holds the bits of its score.
    #[inline(always)]
    fn convert_sums<S: Lanes, const P: usize>(
        &self,
        s: S,
        _strips: &[&[CacheLine]; P],
        _bounds: &[ErrorBound<S>; P],
        _slot: usize,
        sums: [[u32x16<S>; P]; QUAD],
    ) -> [[f32x16<S>; P]; QUAD] {
        let mut scores = [[f32x16::splat(s, 0.0); P]; QUAD];
        for c in 0..QUAD {
            for p in 0..P {
                scores[c][p] = sums[c][p].bitcast();
            }
        }
        scores
    }

    /// The error inputs of each slot. Empty if the scorer deducts no per-center error.
    fn center_errors(&self) -> &[CenterError] {
        &[]
    }
}

/// A tile of rows and the group of centers to score it against.
pub(crate) struct Query<'a> {
    pub strips: &'a [CacheLine],
    /// The index that identifies each row in the [`Shortlist`].
    pub rows: &'a [u32],
    /// Both ends must be multiples of [`QUAD`].
    pub slots: Range<usize>,
    /// Estimated distance from a row to its center. A poor estimate only loosens the bounds.
    pub typical_distance: f32,
    /// A row with more candidates than this in one span is recorded as a candidate overflow.
    pub max_candidates: usize,
    /// Memory that the blocked loop prefetches at a constant rate, so that later loads do not stall.
    pub prefetch_range: PrefetchRange,
}

/// The best candidate of each row of a tile, over the groups scored so far.
#[repr(C, align(64))]
pub(crate) struct BestCandidates {
    pub slot: [u32; TILE],
    /// Lower bound on the distance to `slot`. Infinite if there is no candidate yet.
    pub lower: [f32; TILE],
    /// Upper bound on the distance to the nearest center.
    pub upper: [f32; TILE],
    /// Lower bound on the distance to every center of the last group that is neither the best candidate nor
    /// in the shortlist.
    pub others_lower: [f32; TILE],
}

impl BestCandidates {
    pub const EMPTY: Self = Self {
        slot: [0; TILE],
        lower: [f32::INFINITY; TILE],
        upper: [f32::INFINITY; TILE],
        others_lower: [MAX_LOWER_BOUND; TILE],
    };
}

/// Calls `$kernel` on strips `0..$count` in batches of 1, 2 or 4, as the registers allow. `$kernel` returns
/// the number of strips that it processed.
macro_rules! for_each_strip_batch {
    ($count:expr, $kernel:ident($($argument:expr),*)) => {
        simd!(s => {
            let count = $count;
            let mut first = 0;
            while first < count {
                first += match if is_wide_for(s) { count - first } else { 1 } {
                    1 => $kernel::<_, _, 1>(s, first, $($argument),*),
                    2 | 3 => $kernel::<_, _, 2>(s, first, $($argument),*),
                    _ => $kernel::<_, _, 4>(s, first, $($argument),*),
                };
            }
        })
    };
}
pub(crate) use for_each_strip_batch;

/// Scores the group `query.slots` and updates `candidates`. Every center of the group except the best
/// candidate is either bounded by `others_lower` or added to `shortlist`, as is a replaced best candidate.
pub(crate) fn search_nearest<C: PackedCenters>(
    centers: &C,
    query: &Query,
    candidates: &mut BestCandidates,
    shortlist: &mut Shortlist,
) {
    debug_assert!(query.slots.start.is_multiple_of(QUAD) && query.slots.end.is_multiple_of(QUAD));
    debug_assert_eq!(query.strips.len(), query.rows.len().div_ceil(LANES) * centers.strip_len());
    shortlist.reserve_scores(query.slots.len().min(SPAN) * (TILE / LANES));
    for_each_strip_batch!(
        query.rows.len().div_ceil(LANES),
        search_strips(centers, query, candidates, shortlist)
    )
}

#[inline(always)]
pub(crate) fn get_strips<const P: usize>(
    strips: &[CacheLine],
    len: usize,
    first: usize,
) -> [&[CacheLine]; P] {
    let mut selected = [&strips[..0]; P];
    for p in 0..P {
        selected[p] = &strips[(first + p) * len..][..len];
    }
    selected
}

#[inline(always)]
pub(crate) fn compute_error_bounds<S: Lanes, const P: usize>(
    s: S,
    centers: &impl PackedCenters,
    strips: &[&[CacheLine]; P],
    slot: usize,
    typical_distance: f32,
) -> [ErrorBound<S>; P] {
    let mut bounds = [centers.compute_error_bound(s, strips[0], slot, typical_distance); P];
    for p in 1..P {
        bounds[p] = centers.compute_error_bound(s, strips[p], slot, typical_distance);
    }
    bounds
}

/// The scores of `P` strips against a range of slots. Selects the blocked loop for long rows.
pub(crate) struct SpanScores<'a, S: Lanes, C, const P: usize> {
    s: S,
    centers: &'a C,
    strips: &'a [&'a [CacheLine]; P],
    bounds: &'a [ErrorBound<S>; P],
    first_slot: usize,
    is_blocked: bool,
}

impl<'a, S: Lanes, C: PackedCenters, const P: usize> SpanScores<'a, S, C, P> {
    /// May write one line per slot to `buffer`.
    #[inline(always)]
    pub fn new(
        s: S,
        centers: &'a C,
        strips: &'a [&'a [CacheLine]; P],
        bounds: &'a [ErrorBound<S>; P],
        slots: Range<usize>,
        prefetch_range: PrefetchRange,
        buffer: &mut [CacheLine],
    ) -> Self {
        let first_slot = slots.start;
        let mut is_blocked = false;
        if let Some(center_strips) = centers.as_center_strips()
            && P == 1
            && sums::is_blocked::<S>(center_strips.word_count)
        {
            let mut cursor = prefetch_range.to_cursor(slots.len() / QUAD * center_strips.word_count);
            center_strips.store_sums(strips[0], slots, &mut cursor, buffer);
            is_blocked = true;
        }
        Self { s, centers, strips, bounds, first_slot, is_blocked }
    }

    /// Returns [`PackedCenters::compute_scores`] for the quad that starts `offset` slots into the range. The
    /// lines `buffer[offset..offset + QUAD]` must be unchanged since [`Self::new`].
    #[inline(always)]
    pub fn compute_quad(&self, offset: usize, buffer: &[CacheLine]) -> [[f32x16<S>; P]; QUAD] {
        let Self { s, centers, strips, bounds, .. } = *self;
        let slot = self.first_slot + offset;
        if !self.is_blocked {
            return centers.compute_scores(s, strips, bounds, slot);
        }
        let lines = &buffer[offset..][..QUAD];
        let mut sums = [[u32x16::splat(s, 0); P]; QUAD];
        for c in 0..QUAD {
            sums[c] = [lines[c].load_u32(s); P];
        }
        centers.convert_sums(s, strips, bounds, slot, sums)
    }
}

/// The low bits of a score, which are replaced by the index of the center within its span.
pub(crate) const INDEX_MASK: i32 = SPAN as i32 - 1;

#[inline(always)]
fn search_strips<S: Lanes, C: PackedCenters, const P: usize>(
    s: S,
    first: usize,
    centers: &C,
    query: &Query,
    candidates: &mut BestCandidates,
    shortlist: &mut Shortlist,
) -> usize {
    if P > 1 && !S::WIDE {
        unreachable!("expected P=1 without AVX-512, got P={P}");
    }
    let strips = get_strips::<P>(query.strips, centers.strip_len(), first);
    let bounds = compute_error_bounds(s, centers, &strips, query.slots.start, query.typical_distance);
    candidates.others_lower[first * LANES..][..P * LANES].fill(MAX_LOWER_BOUND);
    for start in query.slots.clone().step_by(SPAN) {
        let span = start..query.slots.end.min(start + SPAN);
        let prefetch_range = query
            .prefetch_range
            .get_part(first, TILE / LANES)
            .get_part((start - query.slots.start) / SPAN, query.slots.len().div_ceil(SPAN));
        let span_scores = SpanScores::new(
            s,
            centers,
            &strips,
            &bounds,
            span.clone(),
            prefetch_range,
            &mut shortlist.scores,
        );
        // Non-negative floats keep their order as integers. Negative scores do not, but all represent 0.
        let mut best = [i32x16::splat(s, f32::INFINITY.to_bits() as i32); P];
        let mut second = best;
        let mut third = best;
        for quad in 0..span.len() / QUAD {
            let scores = span_scores.compute_quad(quad * QUAD, &shortlist.scores);
            if C::IS_COARSE && query.max_candidates > 1 {
                let stored = &mut shortlist.scores[quad * QUAD * P..][..QUAD * P];
                for c in 0..QUAD {
                    for p in 0..P {
                        stored[c * P + p] = CacheLine::from_f32(scores[c][p]);
                    }
                }
            }
            for c in 0..QUAD {
                for p in 0..P {
                    let key = (scores[c][p].bitcast::<i32x16<S>>() & !INDEX_MASK) | (quad * QUAD + c) as i32;
                    let displaced = best[p].max(key);
                    if C::IS_COARSE {
                        third[p] = third[p].min(second[p].max(displaced));
                    }
                    (second[p], best[p]) = (second[p].min(displaced), best[p].min(key));
                }
            }
        }
        for p in 0..P {
            let strip = StripContext::new(s, query, first + p, &span, &bounds[p]);
            let upper = strip.update_best_candidates(centers.center_errors(), best[p], candidates, shortlist);
            let mut others_lower = strip.compute_lower_bound(second[p]);
            let mut is_ambiguous = others_lower.simd_le(upper) & strip.is_valid_row;
            if C::IS_COARSE {
                // Most ambiguous rows have exactly two candidates, which needs no scan of the scores.
                let third_lower = strip.compute_lower_bound(third[p]);
                let has_two_candidates = is_ambiguous & third_lower.simd_gt(upper);
                shortlist.candidates.push_lanes(
                    s,
                    has_two_candidates.to_bitmask(),
                    strip.rows,
                    strip.decode_slot(second[p]),
                    others_lower,
                );
                (others_lower, is_ambiguous) = (
                    has_two_candidates.select(third_lower, others_lower),
                    is_ambiguous & !has_two_candidates,
                );
            }
            if query.max_candidates <= 1 {
                shortlist.overflows.push_lanes(
                    s,
                    is_ambiguous.to_bitmask(),
                    strip.rows,
                    strip.decode_slot(second[p]),
                    others_lower,
                );
            } else if is_ambiguous.any_true() {
                let mut ambiguous =
                    strip.to_ambiguous_strip(is_ambiguous.to_bitmask(), best[p], upper, others_lower);
                if C::IS_COARSE {
                    (ambiguous.first_line, ambiguous.line_stride) = (p, P);
                } else if !span_scores.is_blocked {
                    // The blocked loop has already stored the sums, which are the scores unless `IS_COARSE`.
                    recompute_scores(centers, strips[p], query, span.clone(), &mut shortlist.scores);
                }
                others_lower = others_lower.max(
                    bounds[p]
                        .compute_lower_bound(s, f32x16::load_array(s, shortlist.push_candidates(&ambiguous))),
                );
            }
            strip.update_others_lower(others_lower, candidates);
        }
    }
    P
}

/// The state for one strip of rows and one span of centers.
struct StripContext<'a, S: Lanes> {
    s: S,
    query: &'a Query<'a>,
    span: &'a Range<usize>,
    bound: &'a ErrorBound<S>,
    /// The row range of the strip within the tile.
    lanes: Range<usize>,
    rows: u32x16<S>,
    /// False for padding lanes.
    is_valid_row: mask32x16<S>,
}

impl<'a, S: Lanes> StripContext<'a, S> {
    #[inline(always)]
    fn new(s: S, query: &'a Query, index: usize, span: &'a Range<usize>, bound: &'a ErrorBound<S>) -> Self {
        let lanes = index * LANES..(index + 1) * LANES;
        let rows = u32x16::load_array_ref(s, get_padded_vector(query.rows, lanes.start, &mut None));
        let is_valid_row = make_lane_indices(s, lanes.start as u32).simd_lt(query.rows.len() as u32);
        Self { s, query, span, bound, lanes, rows, is_valid_row }
    }

    #[inline(always)]
    fn decode_slot(&self, key: i32x16<S>) -> u32x16<S> {
        (key & INDEX_MASK).cast_unsigned() + self.span.start as u32
    }

    #[inline(always)]
    fn compute_lower_bound(&self, key: i32x16<S>) -> f32x16<S> {
        self.bound.compute_lower_bound(self.s, (key & !INDEX_MASK).bitcast())
    }

    /// Reduces `others_lower` to at most `distance`.
    #[inline(always)]
    fn update_others_lower(&self, distance: f32x16<S>, candidates: &mut BestCandidates) {
        let rest = &mut candidates.others_lower[self.lanes.clone()];
        f32x16::from_slice(self.s, rest).min(distance).store_slice(rest);
    }

    /// Compares the `best` key of the span with the best candidate of each row, and shortlists or bounds the
    /// worse of the two. Returns the new upper bounds.
    #[inline(always)]
    fn update_best_candidates(
        &self,
        errors: &[CenterError],
        best: i32x16<S>,
        candidates: &mut BestCandidates,
        shortlist: &mut Shortlist,
    ) -> f32x16<S> {
        let s = self.s;
        let lanes = self.lanes.clone();
        let group = &self.query.slots;
        let slot = self.decode_slot(best);
        let lower = self.compute_lower_bound(best);
        let infinity = f32x16::splat(s, f32::INFINITY);
        let span_upper = self.bound.compute_upper_bound(
            s,
            (best & !INDEX_MASK).bitcast(),
            self.bound.compute_deduction(s, errors, slot.to_array()),
        );
        let upper = f32x16::from_slice(s, &candidates.upper[lanes.clone()]).min(span_upper);
        upper.store_slice(&mut candidates.upper[lanes.clone()]);

        let old_slot = u32x16::from_slice(s, &candidates.slot[lanes.clone()]);
        let old_lower = f32x16::from_slice(s, &candidates.lower[lanes.clone()]);
        let is_better = lower.simd_lt(old_lower);
        is_better.select(slot, old_slot).store_slice(&mut candidates.slot[lanes.clone()]);
        is_better.select(lower, old_lower).store_slice(&mut candidates.lower[lanes]);

        // `others_lower` applies only to this group, so a displaced center of another group is always listed.
        let displaced_slot = is_better.select(old_slot, slot);
        let displaced_lower = is_better.select(old_lower, lower);
        let is_outside = (displaced_slot - group.start as u32).simd_ge(group.len() as u32);
        let is_listed = (displaced_lower.simd_le(upper) | is_outside)
            & displaced_lower.simd_lt(infinity)
            & self.is_valid_row;
        shortlist.candidates.push_lanes(
            s,
            is_listed.to_bitmask(),
            self.rows,
            displaced_slot,
            displaced_lower,
        );
        self.update_others_lower(is_listed.select(infinity, displaced_lower), candidates);
        upper
    }

    /// Describes the ambiguous `lanes`, assuming that the stored scores have one line per slot.
    #[inline(always)]
    fn to_ambiguous_strip(
        &self,
        lanes: u64,
        best: i32x16<S>,
        upper: f32x16<S>,
        others_lower: f32x16<S>,
    ) -> AmbiguousStrip {
        let threshold = self.bound.compute_threshold_with_masked(self.s, upper);
        AmbiguousStrip {
            rows: self.rows.to_array(),
            lanes,
            slots: self.span.clone(),
            first_line: 0,
            line_stride: 1,
            best: self.decode_slot(best).to_array(),
            threshold: threshold.to_array(),
            lower: others_lower.to_array(),
            max_candidates: self.query.max_candidates,
        }
    }
}

/// Writes the scores of `strip` against `span` to `out`, one line per slot.
#[inline(never)]
fn recompute_scores(
    centers: &impl PackedCenters,
    strip: &[CacheLine],
    query: &Query,
    span: Range<usize>,
    out: &mut [CacheLine],
) {
    simd!(s => {
        let bounds = [centers.compute_error_bound(s, strip, query.slots.start, query.typical_distance)];
        for (slot, out) in span.step_by(QUAD).zip(out.as_chunks_mut::<QUAD>().0) {
            let scores = centers.compute_scores(s, &[strip], &bounds, slot);
            for c in 0..QUAD {
                out[c] = CacheLine::from_f32(scores[c][0]);
            }
        }
    })
}
