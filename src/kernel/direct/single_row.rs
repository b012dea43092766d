//! Nearest-center search for one float32 row against row-major float32 centers, with no packing step.
//!
//! The cost is dominated by reading the centers. They are therefore read one column range at a time, and a
//! center is dropped once its partial distance exceeds the best full distance: partial distance search (Bei
//! and Gray 1985).

use crate::kernel::error_bound::compute_direct_threshold;
use crate::kernel::scorer::row_major::reduce_four_vectors;
use crate::kernel::simd::compress::{make_lane_indices, push_selected_lanes};
use crate::kernel::tile::get_padded_vector;
use crate::kernel::{LANES, Lanes, simd};
use fearless_simd::{f32x16, prelude::*, u32x16};
use std::ops::Range;

/// Whether every column of every center is read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ScanMode {
    /// Reads all columns, so that non-finite values are detected.
    Full,
    /// Stops reading a center once it cannot be the nearest.
    EarlyAbandon,
}

/// The remaining candidate centers and the bits of their partial scores. Both are padded to a multiple of
/// [`LANES`] during a scan.
#[derive(Default)]
pub(crate) struct ActiveCenters {
    pub centers: Vec<u32>,
    scores: Vec<u32>,
}

/// Writes to `active` the centers that may be nearest to `row`. A center with a non-finite score is always
/// kept. `next` is scratch space.
///
/// `row` has length `dim + LANES`, including padding.
pub(crate) fn find_candidates(
    row: &[f32],
    centers: &[f32],
    mode: ScanMode,
    [active, next]: &mut [ActiveCenters; 2],
) {
    let dim = row.len() - LANES;
    let mut count = centers.len() / dim;
    active.centers.clear();
    active.centers.extend(0..count as u32);
    active.scores.clear();
    let eighths = if mode == ScanMode::EarlyAbandon { &[3, 4, 6, 8][..] } else { &[8] };
    // If all centers have the same cache line alignment, vector loads start at a cache line boundary.
    let aligned_start =
        if dim.is_multiple_of(LANES) && dim >= 256 { centers.as_ptr().align_offset(64) % LANES } else { 0 };
    let mut best_score = f32::INFINITY;
    let mut start = 0;
    simd!(s => for &eighths in eighths {
        let end = if eighths == 8 { dim } else { dim * eighths / 8 / LANES * LANES + aligned_start };
        active.centers.resize(count.next_multiple_of(LANES), active.centers[count - 1]);
        active.scores.resize(active.centers.len(), active.scores.last().copied().unwrap_or(0));
        // Scores keep their order as unsigned integers, and NaN sorts last.
        let mut best = u32x16::splat(s, u32::MAX);
        let mut best_ids = u32x16::splat(s, 0);
        let strips = active.centers.as_chunks().0.iter().zip(active.scores.as_chunks_mut().0);
        for (strip, (ids, scores)) in strips.enumerate() {
            let previous: f32x16<_> = u32x16::load_array_ref(s, scores).bitcast();
            let active_count = count - strip * LANES;
            let partial =
                compute_strip_distances(s, row, centers, ids, active_count, start..end, aligned_start);
            let total = (previous + partial).to_bits();
            total.store_array(scores);
            best_ids = total.simd_lt(best).select(u32x16::load_array_ref(s, ids), best_ids);
            best = best.min(total);
        }
        let best_lane = best.simd_eq(best.reduce_min()).to_bitmask().trailing_zeros() as usize % LANES;
        let best_id = best_ids.to_array()[best_lane];
        let [tail] = sum_squared_differences(s, row, centers, &[best_id], end..dim, aligned_start);
        best_score = best_score.min(f32::from_bits(best.reduce_min()) + tail.reduce_sum());
        start = end;
        let threshold = compute_direct_threshold(best_score, dim);
        next.centers.clear();
        next.scores.clear();
        let strips = active.centers.as_chunks().0.iter().zip(active.scores.as_chunks().0);
        for (strip, (ids, scores)) in strips.enumerate() {
            let scores = u32x16::load_array_ref(s, scores);
            let is_candidate = scores.simd_le(threshold.to_bits()) | scores.simd_ge(f32::INFINITY.to_bits());
            let is_active = make_lane_indices(s, (strip * LANES) as u32).simd_lt(count as u32);
            let selected = is_candidate & is_active;
            push_selected_lanes(s, u32x16::load_array_ref(s, ids), selected, &mut next.centers);
            push_selected_lanes(s, scores, selected, &mut next.scores);
        }
        std::mem::swap(active, next);
        count = active.centers.len();
        if count == 1 {
            break;
        }
    })
}

/// Returns the squared distances over `columns` from `row` to the 16 centers `ids`. Lanes from `active_count`
/// on may be infinite.
#[inline(always)]
fn compute_strip_distances<S: Lanes>(
    s: S,
    row: &[f32],
    centers: &[f32],
    ids: &[u32; LANES],
    active_count: usize,
    columns: Range<usize>,
    aligned_start: usize,
) -> f32x16<S> {
    let mut quarters = [f32x16::splat(s, f32::INFINITY); 4];
    for (quarter, ids) in quarters.iter_mut().zip(ids.as_chunks().0).take(active_count.div_ceil(4)) {
        *quarter = reduce_four_vectors(sum_squared_differences(
            s,
            row,
            centers,
            ids,
            columns.clone(),
            aligned_start,
        ));
    }
    reduce_four_vectors(quarters)
}

/// Returns, for each of `ids`, a vector whose lanes sum to the squared distance over `columns`.
///
/// Full vector loads start at column `aligned_start` or later.
#[inline(always)]
fn sum_squared_differences<S: Lanes, const N: usize>(
    s: S,
    row: &[f32],
    centers: &[f32],
    ids: &[u32; N],
    columns: Range<usize>,
    aligned_start: usize,
) -> [f32x16<S>; N] {
    let dim = row.len() - LANES;
    let start = columns.start.max(aligned_start);
    let (vectors, tail) = row[start..columns.end].as_chunks::<LANES>();
    let mut sums = [f32x16::splat(s, 0.0); N];
    let mut center_vectors = [vectors; N];
    if !vectors.is_empty() {
        for i in 0..N {
            center_vectors[i] = &centers[ids[i] as usize * dim + start..].as_chunks().0[..vectors.len()];
        }
        for j in 0..vectors.len() {
            for i in 0..N {
                let difference =
                    f32x16::load_array_ref(s, &vectors[j]) - f32x16::load_array_ref(s, &center_vectors[i][j]);
                sums[i] = difference.mul_add(difference, sums[i]);
            }
        }
    }
    for (column, len) in [(columns.start, start - columns.start), (columns.end - tail.len(), tail.len())] {
        if len == 0 {
            continue;
        }
        let is_valid = make_lane_indices(s, 0).simd_lt(len as u32);
        let row_values = f32x16::from_slice(s, &row[column..][..LANES]);
        for i in 0..N {
            let difference = row_values
                - f32x16::load_array_ref(
                    s,
                    get_padded_vector(centers, ids[i] as usize * dim + column, &mut None),
                );
            sums[i] = is_valid.select(difference.mul_add(difference, sums[i]), sums[i]);
        }
    }
    sums
}
