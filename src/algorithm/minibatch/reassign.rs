//! Relocates low-mass centers to where they lower the inertia more.
//!
//! Instead of moving to a random row, a center moves only if its removal cost is below the gain from
//! splitting another cluster.

use super::labeled_batch::LabeledBatch;
use super::running::RunningMeans;
use crate::Result;
use crate::kernel::f64::vector;
use crate::lloyd::LloydParams;
use crate::relocate::merge_cost::Merge;
use crate::relocate::merge_queue::{MergeQueue, Overlap};
use crate::relocate::merge_targets::find_merge_targets;
use crate::runtime::executor::Exec;
use crate::runtime::memory;
use crate::sample::retain_top_k;

/// The expected gain from splitting a cluster, as a fraction of its inertia.
const SPLIT_GAIN_FRACTION: f64 = 0.1;
/// A squared offset below this fraction of a cluster's variance is too short to define a direction.
const MIN_SQUARED_OFFSET_FRACTION: f64 = 1e-9;
/// The two centers start this fraction of the cluster's radius from the old center, so the inertia barely
/// increases.
const SPLIT_OFFSET_FRACTION: f64 = 0.05;

impl RunningMeans {
    /// Moves `candidates` to split high-inertia clusters. Later batches separate each pair of centers.
    /// Returns whether any center moved.
    pub(super) fn reassign_centers(
        &mut self,
        candidates: &[u32],
        batch: &LabeledBatch,
        params: &LloydParams,
    ) -> Result<bool> {
        if candidates.is_empty() {
            return Ok(false);
        }
        let RunningMeans { mass, variances: spread, .. } = &*self;
        let gain = |cluster: usize| {
            if batch.costs.by_cluster[cluster] > 0.0 {
                SPLIT_GAIN_FRACTION * mass[cluster] * spread[cluster]
            } else {
                0.0
            }
        };
        let gains: Vec<f64> = (0..mass.len()).map(gain).collect();
        let mut has_moved = false;
        for (center, donor) in self.pair_with_targets(
            candidates,
            |center, squared_distance| mass[center] * squared_distance,
            &gains,
            batch.data.exec,
        )? {
            // Any direction within the cluster works: toward its mean in `batch`, or else toward the moved
            // center.
            let donor_center = self.centers.row(donor);
            let variance = self.variances[donor];
            let mut direction = memory::allocate_zeroed(donor_center.len())?;
            batch.with_sums(donor, |sums, index| sums.write_mean(index, &mut direction))?;
            if vector::compute_squared_distance(&direction, donor_center)
                <= MIN_SQUARED_OFFSET_FRACTION * variance
            {
                direction.copy_from_slice(self.centers.row(center));
            }
            let scale = SPLIT_OFFSET_FRACTION
                * (variance / vector::compute_squared_distance(&direction, donor_center)).sqrt();
            if scale.is_finite() {
                direction.iter_mut().zip(donor_center).for_each(|(to, from)| *to = scale * (*to - from));
                self.split_cluster(donor, center, &direction, params);
                has_moved = true;
            }
        }
        Ok(has_moved)
    }

    /// Returns (center, target) pairs that match `candidates` to the targets with the highest `gains`. The
    /// first `k` entries of `gains` are cluster splits, and any others are defined by the caller.
    ///
    /// `removal_cost(center, squared_distance)` takes the squared distance to the nearest other center. A
    /// center moves only if that cost is below the gain, so a small isolated cluster keeps its center.
    pub(super) fn pair_with_targets(
        &self,
        candidates: &[u32],
        removal_cost: impl Fn(usize, f64) -> f64,
        gains: &[f64],
        exec: &Exec,
    ) -> Result<Vec<(usize, usize)>> {
        let mut pairs = Vec::new();
        let max_gain = gains.iter().fold(0.0, |max_gain: f64, &gain| max_gain.max(gain));
        let candidates: Vec<u32> = candidates
            .iter()
            .copied()
            .filter(|&center| removal_cost(center as usize, 0.0) < max_gain)
            .collect();
        if candidates.is_empty() {
            return Ok(pairs);
        }
        let create_merge = |(&center, (neighbor, squared_distance)): (&u32, (usize, f64))| {
            let clusters = [center as usize, neighbor];
            let merge = Merge::new(clusters, clusters.map(|cluster| self.mass[cluster]), squared_distance);
            // The neighbor does not move to the combined mean, so the cost is not Ward's.
            Merge { cost: removal_cost(center as usize, squared_distance), ..merge }
        };
        let neighbors = find_merge_targets(&self.centers, &candidates, exec)?;
        let k = self.mass.len();
        let merges = candidates.iter().zip(neighbors).map(create_merge).collect();
        let mut queue = MergeQueue::new(merges, k, Overlap::UnlessRemoved);
        let mut targets = Vec::from_iter(0..gains.len());
        retain_top_k(&mut targets, 2 * candidates.len(), |&target| gains[target]);
        for target in targets {
            let split_cluster = (target < k).then_some(target);
            let Some(merge) = queue.find_merge(split_cluster) else { continue };
            if merge.cost < gains[target] {
                queue.accept_merge(merge, split_cluster);
                pairs.push((merge.removed_center, target));
            }
        }
        Ok(pairs)
    }
}
