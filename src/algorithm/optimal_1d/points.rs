//! Converts a column to sorted points, and those to prefix sums that give the cost of any segment in O(1).

use crate::Result;
use crate::assign::FitData;
use crate::kernel::f64::segment_cost::PrefixSums;
use crate::runtime::memory;

/// Number of rows that one task reads.
const BLOCK_ROWS: usize = 1 << 13;

/// Returns a sentinel, followed by `[weight, value]` for each distinct value with positive weight, in
/// ascending order.
pub(super) fn collect_sorted_points(data: &FitData) -> Result<Vec<PrefixSums>> {
    let mut points: Vec<PrefixSums> = memory::allocate_zeroed(data.n_rows + 1)?;
    data.exec.try_for_each(
        points[1..].chunks_mut(BLOCK_ROWS).enumerate(),
        data.estimate_read_cycles(),
        |(block, points)| {
            data.for_each_tile(block * BLOCK_ROWS..block * BLOCK_ROWS + points.len(), |first_row, tile| {
                for (i, point) in
                    points[first_row - block * BLOCK_ROWS..][..tile.len()].iter_mut().enumerate()
                {
                    point[0] = data.weight(first_row + i);
                    tile.for_each_entry(i, |_, value| point[1] = value + 0.0);
                }
                Ok(())
            })
        },
    )?;
    // Sort by value and then by weight, so that the weights of equal values are summed in a deterministic
    // order.
    let key = |point: &PrefixSums| {
        let bits = point[1].to_bits();
        u128::from(bits ^ ((bits as i64 >> 63) as u64 | 1 << 63)) << 64 | u128::from(point[0].to_bits())
    };
    data.exec.sort(&mut points[1..], |a, b| key(a).cmp(&key(b)))?;
    points[0] = [0.0, f64::NAN];
    points.dedup_by(|next, kept| {
        let should_merge = next[1] == kept[1] || next[0] == 0.0;
        kept[0] += if should_merge { next[0] } else { 0.0 };
        should_merge
    });
    Ok(points)
}

/// A translation that maps `value` to `shifted_value`. It applies from point `first_index` to the next
/// `Shift`.
struct Shift {
    first_index: usize,
    value: f64,
    shifted_value: f64,
}

/// The piecewise translation that was applied to the points before computing prefix sums.
pub(super) struct PointTransform {
    shifts: Vec<Shift>,
    weight: f64,
    /// The maximum and the weighted sum of the absolute shifted values.
    max_abs_value: f64,
    abs_moment: f64,
}

impl PointTransform {
    /// Returns the mean of the points between the cuts `from` and `to`, in the original coordinates.
    pub fn compute_mean(&self, prefix: &[PrefixSums], from: usize, to: usize) -> f64 {
        let start = prefix[from];
        let end = prefix[to];
        let shift = &self.shifts[self.shifts.partition_point(|shift| shift.first_index <= from) - 1];
        let mean =
            if end[0] > start[0] { (end[1] - start[1]) / (end[0] - start[0]) } else { shift.shifted_value };
        shift.value + (mean - shift.shifted_value)
    }

    /// Returns the magnitude of the terms that cancel in a cluster's cost. Row counts sum exactly, but
    /// weights add rounding error.
    pub fn estimate_term_magnitude(&self, is_weighted: bool) -> f64 {
        let weight_term = if is_weighted { self.weight * self.max_abs_value } else { 0.0 };
        let is_in_range = (self.abs_moment * self.abs_moment).is_normal();
        if is_in_range { (self.abs_moment + weight_term) * self.max_abs_value } else { f64::INFINITY }
    }
}

/// Replaces `points` with prefix sums, after shifting them so that offsets and outliers cost no precision.
///
/// If a cluster that spans a gap would cost more than `inertia_bound`, the gap must be a cut. Such gaps are
/// narrowed to a width at which that still holds.
pub(super) fn compute_prefix_sums(points: &mut [PrefixSums], inertia_bound: f64) -> PointTransform {
    let mut shifts = vec![Shift { first_index: 0, value: points[1][1], shifted_value: 0.0 }];
    let [mut last_weight, mut last_value] = points[1];
    let mut shifted = 0.0;
    let mut totals = [0.0; 2];
    for (index, [weight, value]) in points[1..].iter_mut().enumerate() {
        let gap = *value - last_value;
        let pair_weight = last_weight * (*weight / (last_weight + *weight));
        if gap * gap * pair_weight > 4.0 * inertia_bound {
            shifts.push(Shift {
                first_index: index,
                value: *value,
                shifted_value: shifted + 2.0 * (inertia_bound / pair_weight).sqrt(),
            });
        }
        let shift = &shifts[shifts.len() - 1];
        (last_weight, last_value, shifted) = (*weight, *value, shift.shifted_value + (*value - shift.value));
        *value = shifted;
        totals = [totals[0] + *weight, totals[1] + *weight * shifted];
    }
    let mean = totals[1] / totals[0];
    shifts.iter_mut().for_each(|shift| shift.shifted_value -= mean);
    (points[0], totals) = ([0.0; 2], [0.0; 2]);
    let mut max_abs_value = 0.0f64;
    let mut abs_moment = 0.0;
    for point in &mut points[1..] {
        let distance = (point[1] - mean).abs();
        (max_abs_value, abs_moment) = (max_abs_value.max(distance), abs_moment + point[0] * distance);
        totals = [totals[0] + point[0], totals[1] + point[0] * (point[1] - mean)];
        *point = totals;
    }
    PointTransform { shifts, weight: totals[0], max_abs_value, abs_moment }
}
