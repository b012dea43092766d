//! The mini-batch update: each center is the weighted mean of the rows assigned to it so far.
//!
//! [`RunningMeans::accumulate_batch`] updates the statistics and returns the [`MeanUpdate`]s that move the
//! centers.

use super::labeled_batch::LabeledBatch;
use crate::Result;
use crate::kernel::f64::anchor::Anchor;
use crate::kernel::f64::vector;
use crate::kernel::simd;
use crate::lloyd::LloydParams;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::stats::sums::ClusterSums;

/// Minimum update rate of `variances`, because earlier distances refer to centers that have since moved.
const MIN_VARIANCE_RATE: f64 = 0.1;

pub(crate) struct RunningMeans {
    pub centers: Matrix,
    /// The decayed total weight of the rows assigned to each center.
    pub mass: Vec<f64>,
    /// For each center, the moving average of the squared distance to its rows.
    pub variances: Vec<f64>,
}

/// The update of one center toward the mean of its rows in a batch.
#[derive(Clone, Copy)]
pub(super) struct MeanUpdate {
    /// The weight of the old center in the new one, in `0.0..=1.0`.
    old_fraction: f64,
}

impl MeanUpdate {
    /// Updates `center` and returns its squared shift. `batch_mean(old_center, out)` must write the batch
    /// mean to `out`.
    #[inline]
    pub fn apply(
        self,
        center: &mut [f64],
        params: &LloydParams,
        batch_mean: impl FnOnce(&[f64], &mut [f64]),
    ) -> f64 {
        params.move_center(center, |center, mean| {
            batch_mean(center, mean);
            simd!(_ => mean.iter_mut().zip(center).for_each(|(x, &old)| *x = self.interpolate(old, *x)));
        })
    }

    /// Like [`Self::apply`], with the mean of `cluster` in `sums`. The mean is materialized only if the
    /// cluster has a nonzero anchor.
    fn apply_sums(self, center: &mut [f64], params: &LloydParams, sums: &ClusterSums, cluster: usize) -> f64 {
        if sums.anchors[cluster] != Anchor::Zero {
            return self.apply(center, params, |_, mean| sums.write_mean(cluster, mean));
        }
        let weight = sums.weight(cluster);
        params.move_center_with(center, sums.totals.row(cluster), move |old, sum| {
            self.interpolate(old, sum / weight)
        })
    }

    /// Linear interpolation, in a form that is exact when `old == mean`.
    #[inline(always)]
    fn interpolate(self, old: f64, mean: f64) -> f64 {
        mean + self.old_fraction * (old - mean)
    }
}

impl RunningMeans {
    pub fn new(centers: Matrix) -> Self {
        Self { mass: vec![0.0; centers.len()], variances: vec![0.0; centers.len()], centers }
    }

    /// Updates the centers from `batch`, retaining the fraction `decay` of the previous mass. Returns the sum
    /// of the squared shifts.
    pub(super) fn update_centers(
        &mut self,
        batch: &LabeledBatch,
        decay: f64,
        params: &LloydParams,
    ) -> Result<f64> {
        let updates =
            self.accumulate_batch(|cluster| batch.weights[cluster], &batch.costs.by_cluster, decay)?;
        let cycles = 3 * self.centers.values.len();
        let clusters = self.centers.rows_mut().zip(updates).enumerate();
        let shifts = batch.data.exec.map(clusters, cycles, |(cluster, (center, update))| {
            let Some(update) = update else { return Ok(0.0) };
            batch.with_sums(cluster, |sums, index| update.apply_sums(center, params, sums, index))
        })?;
        Ok(shifts.iter().sum())
    }

    /// Adds a batch to `mass` and `variances`. Returns an update for each cluster with positive weight in the
    /// batch, and `None` for the others.
    pub(super) fn accumulate_batch(
        &mut self,
        get_cluster_weight: impl Fn(usize) -> f64,
        inertia: &[f64],
        decay: f64,
    ) -> Result<Vec<Option<MeanUpdate>>> {
        debug_assert!((0.0..=1.0).contains(&decay) && inertia.len() == self.mass.len());
        memory::collect((0..inertia.len()).map(|cluster| {
            let mass = &mut self.mass[cluster];
            let variance = &mut self.variances[cluster];
            let decayed_mass = *mass * decay;
            let weight = get_cluster_weight(cluster);
            *mass = decayed_mass + weight;
            (weight > 0.0).then(|| {
                let rate = weight / *mass;
                *variance += rate.max(MIN_VARIANCE_RATE) * (inertia[cluster] / weight - *variance);
                MeanUpdate { old_fraction: decayed_mass / *mass }
            })
        }))
    }

    /// Moves `center` to `donor + offset` and `donor` to `donor - offset`. Each gets half of the mass of
    /// `donor`.
    pub(super) fn split_cluster(
        &mut self,
        donor: usize,
        center: usize,
        offset: &[f64],
        params: &LloydParams,
    ) {
        let donor_center = self.centers.row(donor).to_vec();
        let mass = self.mass[donor] / 2.0;
        let variance = self.variances[donor];
        for (cluster, sign) in [(center, 1.0), (donor, -1.0)] {
            params.move_center(self.centers.row_mut(cluster), |_, point| {
                point.copy_from_slice(&donor_center);
                vector::add_scaled(offset, sign, point);
            });
            (self.mass[cluster], self.variances[cluster]) = (mass, variance);
        }
    }
}
