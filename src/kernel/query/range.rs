//! Range search: for each center, the rows of a tile that are within their own distance limit of it.

use super::top1::{PackedCenters, compute_error_bounds, for_each_strip_batch, get_strips};
use crate::kernel::layout::CacheLine;
use crate::kernel::simd::compress::{iter_set_bits, make_lane_indices, push_selected_lanes};
use crate::kernel::{LANES, Lanes, QUAD, TILE, is_wide_for, prefetch, simd};
use fearless_simd::{f32x16, mask32x16, prelude::*};

/// The rows that are within their distance limit of one center, and their squared distances.
#[derive(Default)]
pub(crate) struct RangeHits {
    pub rows: Vec<u32>,
    pub distances: Vec<f32>,
}

impl RangeHits {
    /// Appends `row` if its normalized squared distance `squared`, rounded to float32, is below `limit`.
    #[inline]
    pub fn push_if_below(&mut self, row: u32, squared: f64, limit: f32) {
        let distance = squared as f32;
        if distance < limit {
            self.rows.push(row);
            self.distances.push(distance);
        }
    }

    /// Appends the lanes of `distances` that `mask` selects, as the rows from `first_row`.
    #[inline(always)]
    fn push_lanes<S: Lanes>(&mut self, s: S, first_row: u32, distances: f32x16<S>, mask: mask32x16<S>) {
        push_selected_lanes(s, make_lane_indices(s, first_row), mask, &mut self.rows);
        push_selected_lanes(s, distances.bitcast(), mask, &mut self.distances);
    }
}

/// A tile of rows, each with its own distance limit.
pub(crate) struct RangeQuery<'a> {
    pub strips: &'a [CacheLine],
    /// The squared distance limit of each row. Zero for padding lanes.
    pub squared_limits: &'a [f32; TILE],
    /// The index that identifies the first row in [`RangeHits::rows`].
    pub first_row: u32,
}

/// Appends to `hits[center]` the rows whose squared distance to that center may be below their limit.
///
/// A pair whose score is too imprecise to use as a distance is appended to `imprecise_pairs` instead, as
/// `(center, row index in the tile)`.
pub(crate) fn search_range<C: PackedCenters>(
    centers: &C,
    query: &RangeQuery,
    hits: &mut [RangeHits],
    imprecise_pairs: &mut Vec<(u32, u32)>,
) {
    for_each_strip_batch!(
        query.strips.len() / centers.strip_len(),
        search_strips(centers, query, hits, imprecise_pairs)
    )
}

#[inline(always)]
fn search_strips<S: Lanes, C: PackedCenters, const P: usize>(
    s: S,
    first: usize,
    centers: &C,
    query: &RangeQuery,
    hits: &mut [RangeHits],
    imprecise_pairs: &mut Vec<(u32, u32)>,
) -> usize {
    if P > 1 && !S::WIDE {
        unreachable!("expected P=1 without AVX-512, got P={P}");
    }
    let strips = get_strips::<P>(query.strips, centers.strip_len(), first);
    let typical_distance =
        query.squared_limits[first * LANES].max(query.squared_limits[first * LANES + 1]).sqrt();
    let bounds = compute_error_bounds(s, centers, &strips, 0, typical_distance);
    let mut thresholds = [f32x16::splat(s, 0.0); P];
    let mut min_precise = [f32x16::splat(s, f32::INFINITY); P];
    for p in 0..P {
        let limit = f32x16::from_slice(s, &query.squared_limits[(first + p) * LANES..][..LANES]);
        thresholds[p] = limit
            .simd_gt(0.0)
            .select(bounds[p].compute_threshold(s, limit.sqrt()), f32x16::splat(s, f32::NEG_INFINITY));
        if !C::IS_COARSE {
            min_precise[p] = bounds[p].compute_min_precise_score(s);
        }
    }
    for (quad, lists) in hits.chunks_mut(QUAD).enumerate() {
        if !C::IS_COARSE && quad < P && strips[0].len() <= TILE {
            // Low-dimensional rows are read from a packed copy, in which the next tile follows this one.
            strips[quad]
                .iter()
                .for_each(|line| prefetch(std::ptr::from_ref(line).wrapping_add(P * strips[0].len())));
        }
        let scores = centers.compute_scores(s, &strips, &bounds, quad * QUAD);
        for c in 0..QUAD {
            let Some(list) = lists.get_mut(c) else { break };
            let mut has_hits = scores[c][0].simd_le(thresholds[0]);
            for p in 1..P {
                has_hits |= scores[c][p].simd_le(thresholds[p]);
            }
            if !has_hits.any_true() {
                continue;
            }
            for p in 0..P {
                let first_lane = (first + p) * LANES;
                let mut in_range = scores[c][p].simd_le(thresholds[p]);
                let is_imprecise = scores[c][p].simd_le(min_precise[p]);
                if is_imprecise.any_true() {
                    for lane in iter_set_bits((in_range & is_imprecise).to_bitmask()) {
                        imprecise_pairs.push(((quad * QUAD + c) as u32, (first_lane + lane) as u32));
                    }
                    in_range &= !is_imprecise;
                }
                if !C::IS_COARSE {
                    list.push_lanes(s, query.first_row + first_lane as u32, scores[c][p], in_range);
                }
            }
        }
    }
    P
}
