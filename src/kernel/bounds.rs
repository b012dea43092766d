//! Vectorized passes over per-row distance bounds. The lengths of bound and label slices are multiples of
//! [`LANES`].

use super::error_bound::{ROUND_DOWN, ROUND_UP};
use super::simd::compress::{make_lane_indices, push_selected_lanes};
use super::{LANES, simd};
use fearless_simd::{f32x16, mask32x16, prelude::*, u32x16};

/// Maximum number of rows per call.
pub(crate) const MAX_BLOCK_ROWS: usize = 4096;

/// The drift of a center and of its nearest neighbors in one iteration.
#[derive(Clone, Copy, Default)]
pub(crate) struct Neighborhood {
    /// Drift of this center.
    pub drift: f32,
    /// Distance to the nearest other center.
    pub nearest_distance: f32,
    /// Maximum drift among the tracked nearest neighbors.
    pub max_neighbor_drift: f32,
    /// Distance to the nearest center that is not a tracked neighbor.
    pub non_neighbor_distance: f32,
}

/// Labels and distance bounds of a block. `lower` has shape `(n_groups, n_rows)`.
pub(crate) struct RowBounds<'a> {
    pub labels: &'a [u32],
    pub upper: &'a mut [f32],
    pub lower: &'a mut [f32],
}

/// Loosens the bounds by the center drift. `drifts` has one value per center, and `group_drifts` has the
/// maximum of each group.
pub(crate) fn update_bounds(
    RowBounds { labels, upper, lower }: RowBounds,
    drifts: &[f32],
    group_drifts: &[f32],
) {
    let Some(last_index) = drifts.len().checked_sub(1) else { return };
    simd!(_ => {
        for (bound, &label) in upper.iter_mut().zip(labels) {
            *bound = (*bound + drifts[(label as usize).min(last_index)]) * ROUND_UP;
        }
        for (group, &drift) in lower.chunks_exact_mut(labels.len()).zip(group_drifts) {
            if drift > 0.0 {
                group.iter_mut().for_each(|bound| *bound = (*bound - drift) * ROUND_DOWN);
            }
        }
    })
}

/// Like [`update_bounds`], but the drift of centers far from a row's assigned center does not loosen its
/// lower bounds.
pub(crate) fn update_bounds_by_neighbors(
    bounds: RowBounds,
    neighborhoods: &[Neighborhood],
    group_drifts: &[f32],
) {
    let RowBounds { labels, upper, lower } = bounds;
    let Some(last_index) = neighborhoods.len().checked_sub(1) else { return };
    let stride = labels.len();
    let strips = labels.as_chunks::<LANES>().0.iter().zip(upper.as_chunks_mut().0);
    simd!(s => for (strip, (labels, upper)) in strips.enumerate() {
        let mut fields = [[0.0; 4]; LANES];
        for lane in 0..LANES {
            let neighborhood = neighborhoods[(labels[lane] as usize).min(last_index)];
            fields[lane] = [neighborhood.drift, neighborhood.nearest_distance, neighborhood.max_neighbor_drift, neighborhood.non_neighbor_distance];
        }
        let get_lanes = |i: usize| &fields.as_flattened()[i * LANES..][..LANES];
        let (a, b) = f32x16::from_slice(s, get_lanes(0)).deinterleave(f32x16::from_slice(s, get_lanes(1)));
        let (c, d) = f32x16::from_slice(s, get_lanes(2)).deinterleave(f32x16::from_slice(s, get_lanes(3)));
        let (own_drift, neighbor_drift) = a.deinterleave(c);
        let (nearest, non_neighbor) = b.deinterleave(d);
        let new_upper = (f32x16::load_array_ref(s, upper) + own_drift) * ROUND_UP;
        new_upper.store_array(upper);
        for (group, &drift) in group_drifts.iter().enumerate() {
            let bounds = &mut lower[group * stride + strip * LANES..][..LANES];
            let bound = f32x16::from_slice(s, bounds);
            let local_bound = (bound - neighbor_drift).min(non_neighbor - new_upper).max(nearest - new_upper);
            ((bound - drift).max(local_bound) * ROUND_DOWN).store_slice(bounds);
        }
    })
}

/// Writes to `out` the rows with `lower <= upper` for at least one group. Returns the number of such (row,
/// group) pairs.
pub(crate) fn find_unpruned_rows(upper: &[f32], lower: &[f32], out: &mut Vec<u32>) -> usize {
    out.clear();
    let upper = upper.as_chunks::<LANES>().0;
    let lower = lower.as_chunks::<LANES>().0;
    let row_masks = &mut [0u16; MAX_BLOCK_ROWS / LANES][..upper.len()];
    simd!(s => {
        let mut pair_count = 0;
        for group in lower.chunks_exact(upper.len()) {
            for ((row_mask, upper), lower) in row_masks.iter_mut().zip(upper).zip(group) {
                let lower = f32x16::load_array_ref(s, lower);
                let overlap = lower.simd_le(f32x16::load_array_ref(s, upper)).to_bitmask();
                pair_count += overlap.count_ones() as usize;
                *row_mask |= overlap as u16;
            }
        }
        for (strip, &row_mask) in row_masks.iter().enumerate() {
            let selected = mask32x16::from_bitmask(s, row_mask.into());
            push_selected_lanes(s, make_lane_indices(s, (strip * LANES) as u32), selected, out);
        }
        pair_count
    })
}

/// Sentinel in `scored_groups` for a row that needs no group scored.
pub(crate) const SKIP_ALL_GROUPS: u32 = u32::MAX;

/// Writes to `out` the rows with `lower <= upper`, except those whose entry in `scored_groups` is `group` or
/// [`SKIP_ALL_GROUPS`]. `lower` holds the bounds for `group`.
pub(crate) fn find_rows_for_group(
    upper: &[f32],
    lower: &[f32],
    scored_groups: &[u32],
    group: u32,
    out: &mut Vec<u32>,
) {
    out.clear();
    let strips = upper.as_chunks().0.iter().zip(lower.as_chunks().0).zip(scored_groups.as_chunks().0);
    simd!(s => for (strip, ((upper, lower), scored)) in strips.enumerate() {
        let overlaps = f32x16::load_array_ref(s, lower).simd_le(f32x16::load_array_ref(s, upper));
        let scored = u32x16::load_array_ref(s, scored);
        let selected = overlaps & scored.simd_ne(group) & scored.simd_ne(SKIP_ALL_GROUPS);
        push_selected_lanes(s, make_lane_indices(s, (strip * LANES) as u32), selected, out);
    })
}

/// Writes to `out` the indices at which `before` and `after` differ.
pub(crate) fn find_changed_indices(before: &[u32], after: &[u32], out: &mut Vec<u32>) {
    out.clear();
    let strips = before.as_chunks().0.iter().zip(after.as_chunks().0);
    simd!(s => for (strip, (before, after)) in strips.enumerate() {
        let differs = u32x16::load_array_ref(s, before).simd_ne(u32x16::load_array_ref(s, after));
        push_selected_lanes(s, make_lane_indices(s, (strip * LANES) as u32), differs, out);
    })
}

/// Returns the sum over `i` of `max(distances[rows[i]] - new_distances[i], 0)`.
pub(crate) fn sum_distance_reductions(rows: &[u32], new_distances: &[f32], distances: &[f32]) -> f64 {
    let Some(last_index) = distances.len().checked_sub(1) else { return 0.0 };
    let compute_reduction = |row: u32, new_distance: f32| {
        let reduction = distances[(row as usize).min(last_index)] - new_distance;
        if reduction > 0.0 { reduction } else { 0.0 }
    };
    let (rows, tail_rows) = rows.as_chunks::<4>();
    let (new_distances, tail_distances) = new_distances.as_chunks::<4>();
    let mut sums = [0.0f32; 4];
    for (rows, new_distances) in rows.iter().zip(new_distances) {
        (0..4).for_each(|i| sums[i] += compute_reduction(rows[i], new_distances[i]));
    }
    tail_rows
        .iter()
        .zip(tail_distances)
        .for_each(|(&row, &distance)| sums[0] += compute_reduction(row, distance));
    sums.into_iter().map(f64::from).sum()
}
