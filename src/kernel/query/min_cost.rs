//! Minimum-cost center search for a tile of rows, where cost = squared distance + price of the center.
//!
//! Instead of computing every exact distance, the scores of a strip are stored and scanned twice: first for
//! each row's best candidate, then for the candidates whose cost may be lower or within a margin of it.

use super::top1::{PackedCenters, SpanScores, compute_error_bounds, for_each_strip_batch, get_strips};
use crate::kernel::error_bound::{ErrorBound, MAX_LOWER_BOUND, ROUNDOFF};
use crate::kernel::layout::CacheLine;
use crate::kernel::simd::compress::iter_set_bits;
use crate::kernel::{LANES, Lanes, PrefetchRange, QUAD, TILE, is_wide_for, simd};
use fearless_simd::{f32x16, prelude::*, u32x16};

/// Relative margin for the roundings between a price or bound and the comparison of two costs.
const ROUNDING_MARGIN: f32 = 8.0 * ROUNDOFF;

/// Prices and margins, normalized to the units of scores.
pub(crate) struct PackedPrices {
    /// Lower bound on each price, padded with infinity to a multiple of [`QUAD`].
    pub lower: Vec<f32>,
    /// Upper bound on each price.
    pub upper: Vec<f32>,
    pub margins: Vec<f32>,
}

impl PackedPrices {
    /// A center becomes a candidate if its cost is within `margins[best]` of the cost of the best candidate.
    /// `scale` is the normalization scale.
    pub fn new(prices: &[f64], margins: &[f64], scale: f64) -> Self {
        let normalize = |value: f64| (value * scale * scale) as f32;
        let round_prices = |sign: f32| {
            prices.iter().map(move |price| normalize(price + price.abs() * f64::from(sign * ROUNDING_MARGIN)))
        };
        let mut lower: Vec<f32> = round_prices(-1.0).collect();
        lower.resize(prices.len().next_multiple_of(QUAD), f32::INFINITY);
        Self {
            lower,
            upper: round_prices(1.0).collect(),
            margins: margins.iter().copied().map(normalize).collect(),
        }
    }
}

/// The output of [`search_min_cost`] for one tile.
pub(crate) struct MinCostCandidates {
    pub best_centers: [u32; TILE],
    /// `(row index in the tile, center)` pairs. The minimum-cost center of a row is in `best_centers` or in
    /// this list.
    pub candidates: Vec<(u32, u32)>,
    scores: Vec<CacheLine>,
}

impl Default for MinCostCandidates {
    fn default() -> Self {
        Self { best_centers: [0; TILE], candidates: Vec::new(), scores: Vec::new() }
    }
}

/// A tile of rows and the center prices. Error bounds are tightest near `typical_distance`.
pub(crate) struct MinCostQuery<'a> {
    pub strips: &'a [CacheLine],
    pub n_rows: usize,
    pub prices: &'a PackedPrices,
    pub typical_distance: f32,
}

/// Writes the best candidate and the other candidates of each row to `results`. The centers must form a
/// single group.
pub(crate) fn search_min_cost<C: PackedCenters>(
    centers: &C,
    query: &MinCostQuery,
    results: &mut MinCostCandidates,
) {
    results.candidates.clear();
    results.scores.resize(query.prices.lower.len() * (TILE / LANES), CacheLine([0; LANES]));
    for_each_strip_batch!(query.n_rows.div_ceil(LANES), search_strips(centers, query, results))
}

#[inline(always)]
fn search_strips<S: Lanes, C: PackedCenters, const P: usize>(
    s: S,
    first: usize,
    centers: &C,
    query: &MinCostQuery,
    results: &mut MinCostCandidates,
) -> usize {
    if P > 1 && !S::WIDE {
        unreachable!("expected P=1 without AVX-512, got P={P}");
    }
    let strips = get_strips::<P>(query.strips, centers.strip_len(), first);
    let slot_count = query.prices.lower.len();
    let bounds = compute_error_bounds(s, centers, &strips, 0, query.typical_distance);
    let no_prefetch = PrefetchRange::default();
    let span_scores =
        SpanScores::new(s, centers, &strips, &bounds, 0..slot_count, no_prefetch, &mut results.scores);
    for slot in (0..slot_count).step_by(QUAD) {
        let scores = span_scores.compute_quad(slot, &results.scores);
        for p in 0..P {
            let stored = &mut results.scores[p * slot_count + slot..][..QUAD];
            for c in 0..QUAD {
                stored[c] = CacheLine::from_f32(scores[c][p]);
            }
        }
    }
    for p in 0..P {
        let scores = &results.scores[p * slot_count..][..slot_count];
        let first_row = (first + p) * LANES;
        let (best_slots, spread) = find_best_candidates(s, scores, &query.prices.lower);
        best_slots.store_slice(&mut results.best_centers[first_row..][..LANES]);
        let (slope, threshold) = compute_cost_threshold(
            s,
            centers,
            &bounds[p],
            scores,
            query.prices,
            best_slots.to_array(),
            spread,
        );
        let valid_rows = (1 << LANES.min(query.n_rows - first_row)) - 1;
        for (center, (line, &price)) in
            (0..).zip(scores.iter().zip(&query.prices.lower[..query.prices.upper.len()]))
        {
            // A masked center scores infinity, but its distance is only known to exceed `MAX_LOWER_BOUND`. A
            // NaN cost is never excluded.
            let is_excluded = line
                .load_f32(s)
                .min(MAX_LOWER_BOUND * MAX_LOWER_BOUND)
                .mul_add(slope, price)
                .simd_gt(threshold);
            for lane in iter_set_bits(!(is_excluded | best_slots.simd_eq(center)).to_bitmask() & valid_rows) {
                results.candidates.push(((first_row + lane) as u32, center));
            }
        }
    }
    P
}

/// Returns each row's slot of minimum approximate cost, and a cost spread that includes several other
/// centers.
///
/// The spread is the range of the minimum costs of four strided buckets. About eight centers fall within it,
/// for any number of centers.
#[inline(always)]
fn find_best_candidates<S: Lanes>(s: S, scores: &[CacheLine], prices: &[f32]) -> (u32x16<S>, f32x16<S>) {
    let mut min_costs = [f32x16::splat(s, f32::INFINITY); QUAD];
    let mut quads = [u32x16::splat(s, 0); QUAD];
    let mut quad = u32x16::splat(s, 0);
    for (scores, prices) in scores.as_chunks::<QUAD>().0.iter().zip(prices.as_chunks::<QUAD>().0) {
        for c in 0..QUAD {
            let cost = scores[c].load_f32(s) + prices[c];
            let is_better = cost.simd_lt(min_costs[c]);
            (min_costs[c], quads[c]) =
                (is_better.select(cost, min_costs[c]), is_better.select(quad, quads[c]));
        }
        quad += QUAD as u32;
    }
    let mut best_slots = quads[0];
    let mut best = min_costs[0];
    let mut max_cost = min_costs[0];
    for c in 1..QUAD {
        best_slots = min_costs[c].simd_lt(best).select(quads[c] + c as u32, best_slots);
        (best, max_cost) = (best.min(min_costs[c]), max_cost.max(min_costs[c]));
    }
    (best_slots, max_cost - best)
}

/// Returns `(slope, threshold)`. A center is excluded if `score * slope + price > threshold`.
#[inline(always)]
fn compute_cost_threshold<S: Lanes>(
    s: S,
    centers: &impl PackedCenters,
    bound: &ErrorBound<S>,
    scores: &[CacheLine],
    prices: &PackedPrices,
    best_slots: [u32; LANES],
    spread: f32x16<S>,
) -> (f32x16<S>, f32x16<S>) {
    let mut score = [0.0; LANES];
    let mut price = [0.0; LANES];
    let mut margin = [0.0; LANES];
    for (lane, slot) in best_slots.into_iter().map(|slot| slot as usize).enumerate() {
        (score[lane], price[lane], margin[lane]) =
            (scores[slot].get_f32(lane), prices.upper[slot], prices.margins[slot]);
    }
    let score = f32x16::load_array(s, score);
    let price = f32x16::load_array(s, price);
    let upper =
        bound.compute_upper_bound(s, score, bound.compute_deduction(s, centers.center_errors(), best_slots));
    let (slope, intercept) = bound.compute_tangent(upper);
    let exact_threshold = upper.mul_add(upper, intercept).mul_add(1.0 + ROUNDING_MARGIN, price);
    let margin_threshold = score.mul_add(slope, price) + f32x16::load_array(s, margin).min(spread);
    (slope, margin_threshold.simd_gt(exact_threshold).select(margin_threshold, exact_threshold))
}
