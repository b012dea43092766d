//! The inner loop of the dynamic program for optimal 1-D clustering.

use crate::kernel::{Lanes, simd};
use fearless_simd::{f64x8, prelude::*};
use std::ops::Range;

/// Prefix sums of weight and of weight × value, over sorted values.
pub(crate) type PrefixSums = [f64; 2];

/// Returns sum² / weight for the segment from `start` to `end`: the reduction in the sum of squares from
/// centering it at its mean instead of zero.
#[inline(always)]
pub(crate) fn compute_gain(start: PrefixSums, end: PrefixSums) -> f64 {
    let weight = end[0] - start[0];
    let sum = end[1] - start[1];
    if weight > 0.0 { sum * sum / weight } else { 0.0 }
}

/// For each `end = first + i`, writes to `out[i]` the maximum of `previous[start] + gain(start, end)` over
/// the `starts` below `end`.
///
/// The optimal start is nondecreasing in `end`. Every eighth end is therefore solved by divide and conquer,
/// and the ends in between scan the remaining starts with one end per lane.
pub(crate) fn maximize_over_starts(
    prefix: &[PrefixSums],
    previous: &[f64],
    first: usize,
    starts: Range<usize>,
    out: &mut [f64],
) {
    let group_count = out.len().div_ceil(8);
    let mut group_starts = vec![starts.start; group_count + 1];
    group_starts[group_count] = starts.end - 1;
    simd!(s => {
        for (group, left, right) in iter_bisection_levels(group_count).flatten() {
            let starts = group_starts[left]..group_starts[right] + 1;
            group_starts[group] = find_best_start_simd(s, prefix, previous, first + 8 * group, starts);
        }
        for (group, out) in out.chunks_mut(8).enumerate() {
            let end = first + 8 * group;
            let mut ends = [[0.0; 2]; 8];
            match prefix[end..].first_chunk() {
                Some(chunk) => ends = *chunk,
                None => ends[..out.len()].copy_from_slice(&prefix[end..][..out.len()]),
            }
            let (weights, sums) = deinterleave_prefixes(s, &ends);
            let indices = make_f64_lane_indices(s) + end as f64;
            let mut best = f64x8::splat(s, f64::NEG_INFINITY);
            let first_start = group_starts[group];
            let stop = (group_starts[group + 1] + 1).min(end + out.len() - 1).max(first_start + 1);
            for start in first_start..stop {
                let gains = compute_gains(s, weights - prefix[start][0], sums - prefix[start][1]);
                let value = gains + previous[start];
                best = indices.simd_gt(start as f64).select(best.max(value), best);
            }
            match out.first_chunk_mut() {
                Some(chunk) => best.store_array(chunk),
                None => out.copy_from_slice(&best.as_slice()[..out.len()]),
            }
        }
    })
}

/// Iterates over `1..count` in divide-and-conquer order, with one inner iterator per level. Yields `(index,
/// left, right)`, where `left` and `right` are the nearest indices from earlier levels, or 0 and `count`.
pub(crate) fn iter_bisection_levels(
    count: usize,
) -> impl Iterator<Item = impl Iterator<Item = (usize, usize, usize)> + Clone> {
    let strides = (0..count.next_power_of_two().trailing_zeros()).rev().map(|level| 1 << level);
    strides.map(move |stride| {
        (stride..count).step_by(2 * stride).map(move |i| (i, i - stride, count.min(i + stride)))
    })
}

/// Returns the first of `starts` that maximizes `previous[start] + gain(start, end)`.
pub(crate) fn find_best_start(
    prefix: &[PrefixSums],
    previous: &[f64],
    end: usize,
    starts: Range<usize>,
) -> usize {
    simd!(s => find_best_start_simd(s, prefix, previous, end, starts))
}

#[inline(always)]
fn find_best_start_simd<S: Lanes>(
    s: S,
    prefix: &[PrefixSums],
    previous: &[f64],
    end: usize,
    starts: Range<usize>,
) -> usize {
    let mut next = starts.start;
    let stop = starts.end.min(end);
    let end = prefix[end];
    let mut values = f64x8::splat(s, f64::NEG_INFINITY);
    let mut indices = f64x8::splat(s, next as f64);
    while let Some((prefixes, previous)) =
        prefix[next..].first_chunk().zip(previous[next..].first_chunk()).filter(|_| next < stop)
    {
        let (weights, sums) = deinterleave_prefixes(s, prefixes);
        let index = make_f64_lane_indices(s) + next as f64;
        let value = f64x8::load_array_ref(s, previous) + compute_gains(s, -weights + end[0], -sums + end[1]);
        let is_better = value.simd_gt(values) & index.simd_lt(stop as f64);
        values = is_better.select(value, values);
        indices = is_better.select(index, indices);
        next += 8;
    }
    let mut best = values.reduce_max();
    let mut index =
        values.simd_eq(best).select(indices, f64x8::splat(s, f64::INFINITY)).reduce_min() as usize;
    for start in next..stop {
        let value = previous[start] + compute_gain(prefix[start], end);
        (best, index) = if value > best { (value, start) } else { (best, index) };
    }
    index
}

/// Returns the vector `[0.0, 1.0, ..., 7.0]`.
#[inline(always)]
pub(crate) fn make_f64_lane_indices<S: Lanes>(s: S) -> f64x8<S> {
    f64x8::load_array(s, [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0])
}

#[inline(always)]
fn deinterleave_prefixes<S: Lanes>(s: S, totals: &[PrefixSums; 8]) -> (f64x8<S>, f64x8<S>) {
    f64x8::from_slice(s, &totals.as_flattened()[..8])
        .deinterleave(f64x8::from_slice(s, &totals.as_flattened()[8..]))
}

#[inline(always)]
fn compute_gains<S: Lanes>(s: S, weights: f64x8<S>, sums: f64x8<S>) -> f64x8<S> {
    weights.simd_gt(0.0).select(sums * sums / weights, f64x8::splat(s, 0.0))
}
