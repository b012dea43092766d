//! The rows that one task labels, with their distance bounds.

use crate::Result;
use crate::kernel::LANES;
use crate::kernel::bounds::{self, RowBounds};
use crate::runtime::memory::{self, with_scratch};
use std::ops::Range;

/// Every slice is padded to a multiple of `LANES` rows. Distances are normalized.
pub(super) struct Block<'a> {
    /// Row range in the view. The slices are indexed relative to `rows.start`.
    pub rows: Range<usize>,
    pub labels: &'a mut [u32],
    /// Upper bound on each row's distance to its assigned center.
    pub upper: &'a mut [f32],
    /// Shape `(group_count, labels.len())`. Lower bound on the distance from a row to every center of a
    /// group, excluding the row's assigned center.
    pub lower: &'a mut [f32],
}

impl Block<'_> {
    /// Calls `visit` with a block whose bounds are in thread-local scratch memory and are then discarded.
    pub fn with_scratch_bounds<T>(
        rows: Range<usize>,
        labels: &mut [u32],
        group_count: usize,
        visit: impl FnOnce(&mut Block) -> Result<T>,
    ) -> Result<T> {
        debug_assert_eq!(labels.len(), rows.len().next_multiple_of(LANES));
        let len = (1 + group_count) * labels.len();
        with_scratch!(scratch: Vec<f32> => memory::get_scratch_slice(scratch, len).and_then(|bounds| {
            let (upper, lower) = bounds.split_at_mut(labels.len());
            visit(&mut Block { rows, labels, upper, lower })
        }))
    }

    pub fn bounds(&mut self) -> RowBounds<'_> {
        RowBounds { labels: self.labels, upper: self.upper, lower: self.lower }
    }

    /// Returns the lower bounds of all rows for `group`.
    pub fn lower_bounds(&self, group: usize) -> &[f32] {
        &self.lower[group * self.labels.len()..][..self.labels.len()]
    }

    #[inline(always)]
    pub fn lower_bound_mut(&mut self, group: usize, row: usize) -> &mut f32 {
        &mut self.lower[group * self.labels.len() + row]
    }

    /// Reduces the lower bound of (`group`, `row`) to at most `distance`, so that it also holds for a center
    /// whose distance is at least `distance`.
    #[inline(always)]
    pub fn include_in_lower_bound(&mut self, group: usize, row: usize, distance: f32) {
        let bound = self.lower_bound_mut(group, row);
        *bound = bound.min(distance);
    }

    /// Writes the active rows to `out`: those with a group whose lower bound does not exceed the row's upper
    /// bound. Returns the number of such (row, group) pairs.
    pub fn list_active_rows(&mut self, out: &mut Vec<u32>) -> usize {
        self.upper[self.rows.len()..].fill(f32::NEG_INFINITY);
        let pair_count = bounds::find_unpruned_rows(self.upper, self.lower, out);
        self.drop_padding(out);
        pair_count
    }

    /// Removes the padding indices from `rows`, which must be sorted in ascending order.
    pub fn drop_padding(&self, rows: &mut Vec<u32>) {
        rows.truncate(rows.partition_point(|&row| (row as usize) < self.rows.len()));
    }
}
