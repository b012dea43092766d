//! Moves centers to new groups of rows, as when a stream sorted by class reaches its next class.
//!
//! The running-mean update alone would leave the nearest center between the two classes. Instead, the two
//! clusters with the lowest merge cost are merged, which frees a center for the new group.

use super::labeled_batch::LabeledBatch;
use super::running::RunningMeans;
use crate::Result;
use crate::assign::FitData;
use crate::lloyd::LloydParams;
use crate::relocate::far_rows::{FarRows, MAX_FAR_ROWS, Relocation};
use crate::relocate::merge_cost::Merge;
use crate::sample;
use crate::stats::nearest::assign_with_distances;
use std::borrow::Cow;

/// A batch whose inertia exceeds this multiple of the value predicted by `variances` indicates a new group.
const INERTIA_SPIKE_RATIO: f64 = 1.5;
/// Merge costs, which compare all centers, are computed only if a candidate site attracts `MIN_GROUP_ROWS`
/// rows and saves more than `MIN_GAIN_FRACTION` of the batch inertia.
const MIN_GROUP_ROWS: usize = 4;
const MIN_GAIN_FRACTION: f64 = 0.05;
/// More than one site is probed, because the first may be a single outlier.
const SITES_TO_PROBE: usize = 2;
/// A round frees up to half of the centers, so few rounds are needed even if all centers start in one
/// cluster.
const MAX_ROUNDS: usize = 16;

impl RunningMeans {
    pub(super) fn has_inertia_spike(&self, batch: &LabeledBatch) -> bool {
        let predict_inertia = |(cluster, &inertia): (usize, &f64)| {
            if self.mass[cluster] > 0.0 { batch.weights[cluster] * self.variances[cluster] } else { inertia }
        };
        batch.costs.total()
            > INERTIA_SPIKE_RATIO
                * batch.costs.by_cluster.iter().enumerate().map(predict_inertia).sum::<f64>()
    }

    /// Moves centers to the groups in `batch` whose gain exceeds a merge cost. Returns whether any center
    /// moved.
    ///
    /// `distances` holds the squared distance from each row of `batch` to its nearest current center.
    pub(super) fn recover_new_groups(
        &mut self,
        batch: &FitData,
        distances: &[f64],
        params: &LloydParams,
    ) -> Result<bool> {
        let k = self.mass.len();
        if k < 2 || batch.n_rows < MIN_GROUP_ROWS {
            return Ok(false);
        }
        // Assume that similar batches follow until their total weight equals the mean cluster mass.
        let scale = (self.mass.iter().sum::<f64>() / k as f64 / batch.total_weight()).max(1.0);
        let mut moved_centers = Vec::new();
        let mut distances = Cow::Borrowed(distances);
        for _ in 0..MAX_ROUNDS {
            let exchanges = self.propose_exchanges(batch, &distances, scale, params)?;
            if exchanges.is_empty() {
                break;
            }
            for Relocation { merge, candidate: site } in exchanges {
                merge.apply(&mut self.centers, 1.0, site.center.row(0), params);
                self.merge_statistics(merge);
                (self.mass[merge.removed_center], self.variances[merge.removed_center]) =
                    (scale * site.weight, site.inertia / site.weight);
                moved_centers.push((merge.removed_center, scale * site.weight));
            }
            distances = assign_with_distances(batch, &self.centers)?.1.into();
        }
        // The provisional mass only protected the new centers from merging. The caller accumulates the batch
        // next.
        for &(center, provisional_mass) in &moved_centers {
            self.mass[center] = (self.mass[center] - provisional_mass).max(0.0);
        }
        Ok(!moved_centers.is_empty())
    }

    /// Returns the merges and relocations that lower the inertia, with the gains in `batch` multiplied by
    /// `scale`.
    fn propose_exchanges(
        &self,
        batch: &FitData,
        distances: &[f64],
        scale: f64,
        params: &LloydParams,
    ) -> Result<Vec<Relocation>> {
        let inertia = sample::compute_potential(batch, distances)?;
        let far_row_candidates = FarRows::new(batch, distances, MAX_FAR_ROWS)?;
        let mut probe = far_row_candidates.clone();
        for _ in 0..SITES_TO_PROBE {
            let site = probe.next_candidate(params)?;
            if site
                .is_some_and(|site| site.n_rows >= MIN_GROUP_ROWS && site.gain > MIN_GAIN_FRACTION * inertia)
            {
                return far_row_candidates.propose_relocations(
                    &Merge::compute_merge_costs(&self.centers, &self.mass, batch.exec)?,
                    scale,
                    params,
                );
            }
        }
        Ok(Vec::new())
    }

    /// Adds the mass and variance of the removed center to those of its merge target.
    pub(super) fn merge_statistics(&mut self, merge: Merge) {
        let Merge { removed_center, merge_target, cost, weight_fraction } = merge;
        self.mass[merge_target] += self.mass[removed_center];
        if weight_fraction > 0.0 {
            let difference = self.variances[removed_center] - self.variances[merge_target];
            self.variances[merge_target] += weight_fraction * difference + cost / self.mass[merge_target];
        }
    }
}
