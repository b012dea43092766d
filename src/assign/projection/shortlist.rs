//! The candidate centers of one row, and the cutoff distance that excludes the other centers.

use crate::kernel::projection::search::BoundedCenter;

#[derive(Default)]
pub(super) struct RowShortlist {
    /// The `result_count` lowest upper bounds, in ascending order.
    upper_bounds: Vec<f32>,
    /// A limit on the cutoff, apart from `upper_bounds`.
    max_distance: f32,
    centers: Vec<BoundedCenter>,
    /// The center with the lowest upper bound. In a tie it has the lowest index, for any order of insertion.
    best_center: u32,
}

impl RowShortlist {
    /// Starts a search for the `result_count` nearest centers within `max_distance`. A count of 0 requests
    /// all centers within that distance.
    pub fn reset(&mut self, result_count: usize, max_distance: f32) {
        self.upper_bounds.clear();
        self.upper_bounds.resize(result_count, f32::INFINITY);
        self.max_distance = max_distance;
        self.centers.clear();
        self.best_center = 0;
    }

    /// Upper bound on the normalized distance to the last of the requested centers. Infinite for a row that
    /// is out of range or not finite, unless `max_distance` is finite.
    pub fn cutoff(&self) -> f32 {
        self.upper_bounds.last().map_or(self.max_distance, |bound| bound.min(self.max_distance))
    }

    pub fn upper_bounds(&self) -> &[f32] {
        &self.upper_bounds
    }

    pub fn best_center(&self) -> u32 {
        self.best_center
    }

    /// Removes the centers that the current cutoff excludes, and returns the others.
    pub fn prune_centers(&mut self) -> &[BoundedCenter] {
        let cutoff = self.cutoff();
        self.centers.retain(|center| center.lower <= cutoff);
        &self.centers
    }

    /// Adds `center`, unless the cutoff excludes it. If it is the best so far and has a `margin`, then only
    /// centers whose squared distance is within that margin of its own remain requested.
    pub fn insert(&mut self, center: u32, [lower, mut upper]: [f32; 2], margin: Option<f32>) {
        if lower > self.cutoff() {
            return;
        }
        self.centers.push(BoundedCenter { lower, center });
        if self.upper_bounds.first().is_some_and(|&best| (upper, center) < (best, self.best_center)) {
            self.best_center = center;
            if let Some(margin) = margin {
                self.max_distance = (upper * upper + margin).sqrt().max(upper);
            }
        }
        for bound in &mut self.upper_bounds {
            (*bound, upper) = (bound.min(upper), bound.max(upper));
        }
    }
}
