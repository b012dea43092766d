//! Scores a tile of rows against every center, and keeps a lower bound for each row and group of centers.

use super::top1::{PackedCenters, SpanScores, compute_error_bounds, for_each_strip_batch, get_strips};
use crate::kernel::layout::CacheLine;
use crate::kernel::{LANES, Lanes, PrefetchRange, QUAD, TILE, is_wide_for, simd};
use fearless_simd::{f32x16, prelude::*, u32x16};

pub(crate) struct GroupBoundsQuery<'a> {
    pub strips: &'a [CacheLine],
    /// The number of slots, a multiple of [`QUAD`]. The centers must have been packed as one group.
    pub slot_count: usize,
    /// The number of consecutive slots that share a bound.
    pub group_size: usize,
    /// The number of bounds per row, at least the group count.
    pub stride: usize,
    /// Estimated distance from a row to its center. A poor estimate only loosens the bounds.
    pub typical_distance: f32,
}

/// Writes to `bounds`, of shape `(strip_count, stride)`, a lower bound on the distances to each group, and to
/// `best_slots` the slot with the lowest score of each row. `buffer` needs one line for each slot.
pub(crate) fn compute_group_bounds<C: PackedCenters>(
    centers: &C,
    query: &GroupBoundsQuery,
    bounds: &mut [CacheLine],
    best_slots: &mut [u32; TILE],
    buffer: &mut [CacheLine],
) {
    let strip_count = query.strips.len() / centers.strip_len();
    for_each_strip_batch!(strip_count, bound_strips(centers, query, bounds, best_slots, buffer))
}

#[inline(always)]
fn bound_strips<S: Lanes, C: PackedCenters, const P: usize>(
    s: S,
    first: usize,
    centers: &C,
    query: &GroupBoundsQuery,
    bounds: &mut [CacheLine],
    best_slots: &mut [u32; TILE],
    buffer: &mut [CacheLine],
) -> usize {
    if P > 1 && !S::WIDE {
        unreachable!("expected P=1 without AVX-512, got P={P}");
    }
    let strips = get_strips::<P>(query.strips, centers.strip_len(), first);
    let error_bounds = compute_error_bounds(s, centers, &strips, 0, query.typical_distance);
    let slots = 0..query.slot_count;
    let span_scores =
        SpanScores::new(s, centers, &strips, &error_bounds, slots, PrefetchRange::default(), buffer);
    let stride = query.stride;
    let infinity = f32x16::splat(s, f32::INFINITY);
    // Holds the minimum score of each group until it is converted to a bound.
    let bounds = &mut bounds[first * stride..][..P * stride];
    bounds.fill(CacheLine::from_f32(infinity));
    let mut best_scores = [infinity; P];
    let mut best = [u32x16::splat(s, 0); P];
    for first_slot in (0..query.slot_count).step_by(QUAD) {
        let scores = span_scores.compute_quad(first_slot, buffer);
        for c in 0..QUAD {
            let slot = (first_slot + c) as u32;
            let group = (slot / query.group_size as u32) as usize;
            for p in 0..P {
                let min_score = &mut bounds[p * stride + group];
                *min_score = CacheLine::from_f32(scores[c][p].min(min_score.load_f32(s)));
                best[p] = scores[c][p].simd_lt(best_scores[p]).select(u32x16::splat(s, slot), best[p]);
                best_scores[p] = scores[c][p].min(best_scores[p]);
            }
        }
    }
    for p in 0..P {
        best[p].store_slice(&mut best_slots[(first + p) * LANES..][..LANES]);
        for bound in &mut bounds[p * stride..][..stride] {
            *bound = CacheLine::from_f32(error_bounds[p].compute_lower_bound(s, bound.load_f32(s)));
        }
    }
    P
}
