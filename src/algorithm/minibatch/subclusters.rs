//! Detects a new group of rows in a stream whose batches are too small to show it.
//!
//! One distant row may be an outlier, so the evidence has to accumulate across batches. A cluster therefore
//! tracks the mean and the weight of one subset of its rows, as a node does in BIRCH (Zhang et al. 1996).
//!
//! ```text
//! for each row of the batch, with its cluster:
//!     if the row is near the subcluster, relative to the center: add it to the subcluster
//!     else: lower the subcluster's weight; if the row is distant and outweighs it, start a new subcluster
//! update the centers from the whole batch
//! for each subcluster whose row count has doubled:
//!     separate it from its cluster, which gives k + 1 clusters
//!     if the cheapest merge of two of them costs less than the separation gained: keep both changes
//! ```
//!
//! Nothing is extrapolated: a change lowers the inertia of the rows seen so far, so an outlier cannot
//! displace a useful center. The separation also removes the subcluster's rows from the old center's mean.

use super::labeled_batch::LabeledBatch;
use super::running::RunningMeans;
use crate::Result;
use crate::data::Metric;
use crate::kernel::f64::vector;
use crate::lloyd::LloydParams;
use crate::relocate::merge_cost::{Merge, compute_ward_cost};
use crate::relocate::merge_queue::{MergeQueue, Overlap};
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::sample;

/// The limit on subclusters, and on the rows of one batch that are tracked. It bounds the time of a step and
/// the size of a model, whatever `k` is.
const MAX_SUBCLUSTERS: usize = 16;
/// A row can start a subcluster if its squared distance exceeds this multiple of its cluster's variance.
const DISTANT_ROW_RATIO: f64 = 1.5;
/// A row that does not join lowers the subcluster's gain by this fraction of the row's cost. A subcluster
/// then lasts only while it explains much of its cluster's recent inertia.
const MISS_PENALTY: f64 = 0.25;
/// Merge costs are computed only if the gain exceeds this fraction of the cluster's earlier inertia.
const MIN_GAIN_FRACTION: f64 = 0.1;
/// Only this number of centers, those of lowest mass, can be removed. Comparing all would take O(k²) time.
const MAX_MERGE_CANDIDATES: usize = 64;
/// Below this fraction of a cluster's mass, rounding error dominates the mean of the remaining rows.
const MIN_REMAINING_FRACTION: f64 = 1e-4;
/// A merge must cost less than this fraction of the gain. Reversing the separation costs all of it.
const MAX_COST_FRACTION: f64 = 0.9;

/// Recent rows of one cluster that are far from its center, and may become a cluster of their own.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Subcluster {
    /// The cluster that contains the rows.
    pub cluster: usize,
    /// The number of rows.
    pub row_count: usize,
    /// The weight of the rows, which decays when other rows join the cluster.
    pub weight: f64,
    /// The cluster's root mean squared distance before the first of the rows.
    pub radius: f64,
    /// The mean of the rows.
    pub mean: Vec<f64>,
}

impl Subcluster {
    fn add_row(&mut self, row: &[f64], weight: f64) {
        self.row_count = self.row_count.saturating_add(1);
        self.weight += weight;
        let rate = weight / self.weight;
        self.mean.iter_mut().zip(row).for_each(|(mean, x)| *mean += rate * (x - *mean));
    }
}

/// A cluster whose subcluster is due for [`Subclusters::promote_subcluster`].
pub(super) struct DueCluster {
    cluster: usize,
    /// Its center before the update from the current batch.
    previous_center: Vec<f64>,
}

/// At most one subcluster for each cluster, from the least to the most recently updated.
#[derive(Default)]
pub(crate) struct Subclusters(pub Vec<Subcluster>);

impl Subclusters {
    /// Adds the highest-cost rows of `batch`, before `running` is updated from it. Returns the clusters whose
    /// subcluster is new or has doubled its row count.
    pub(super) fn track_rows(
        &mut self,
        batch: &LabeledBatch,
        running: &RunningMeans,
    ) -> Result<Vec<DueCluster>> {
        let data = &batch.data;
        let mut due_clusters = Vec::new();
        let compute_cost = |row: usize| data.weight(row) * batch.distances[row];
        for (cost, row) in sample::select_top_rows(data, MAX_SUBCLUSTERS, compute_cost)? {
            let cluster = batch.labels[row as usize] as usize;
            let squared_distance = batch.distances[row as usize];
            let weight = data.weight(row as usize);
            let mut subcluster = self.take_subcluster(cluster);
            let radius = subcluster.as_ref().map_or(running.variances[cluster].sqrt(), |old| old.radius);
            let is_distant =
                running.mass[cluster] > 0.0 && squared_distance > DISTANT_ROW_RATIO * radius * radius;
            if subcluster.is_none() && !is_distant {
                continue;
            }
            let values = data.copy_rows(&[row])?;
            let mut previous_gain = 0.0;
            if let Some(old) = &mut subcluster {
                let squared_offset =
                    vector::compute_squared_distance(&old.mean, running.centers.row(cluster));
                // A row far beyond the subcluster is nearer to it than to the center, but is of another
                // group.
                if vector::compute_squared_distance(values.row(0), &old.mean)
                    < squared_distance.min(squared_offset)
                {
                    old.add_row(values.row(0), weight);
                    due_clusters.extend(old.row_count.is_power_of_two().then_some(cluster));
                    self.0.extend(subcluster);
                    continue;
                }
                old.weight -= MISS_PENALTY * cost / squared_offset;
                previous_gain = old.weight * squared_offset;
            }
            // A negative or NaN gain means that the subcluster has expired.
            if is_distant && cost > previous_gain.max(0.0) {
                let mean = memory::concat(&[values.row(0)])?;
                subcluster = Some(Subcluster { cluster, row_count: 1, weight, radius, mean });
                due_clusters.push(cluster);
            }
            self.0.extend(subcluster.filter(|subcluster| subcluster.weight > 0.0));
        }
        self.0.drain(..self.0.len().saturating_sub(MAX_SUBCLUSTERS));
        let to_due_cluster = |cluster| {
            Ok(DueCluster { cluster, previous_center: memory::concat(&[running.centers.row(cluster)])? })
        };
        due_clusters.into_iter().map(to_due_cluster).collect()
    }

    fn take_subcluster(&mut self, cluster: usize) -> Option<Subcluster> {
        self.0.extract_if(.., |subcluster| subcluster.cluster == cluster).last()
    }

    /// Separates the subcluster of `cluster` and merges two clusters, if that lowers the inertia. `running`
    /// must include the subcluster's rows.
    pub(super) fn promote_subcluster(
        &mut self,
        DueCluster { cluster, previous_center }: DueCluster,
        running: &mut RunningMeans,
        params: &LloydParams,
        exec: &Exec,
    ) -> Result<()> {
        let Some(subcluster) = self.0.iter().find(|subcluster| subcluster.cluster == cluster) else {
            return Ok(());
        };
        let Some((mut extended, gain)) = running.separate_subcluster(subcluster, &previous_center, params)?
        else {
            return Ok(());
        };
        let Some(merge) =
            extended.find_cheapest_merge(exec)?.filter(|merge| merge.cost < MAX_COST_FRACTION * gain)
        else {
            return Ok(());
        };
        // The last cluster takes the index that the merge frees.
        let k = running.mass.len();
        let position = memory::concat(&[extended.centers.row(k)])?;
        let merge = if merge.merge_target == k { merge.reverse() } else { merge };
        merge.apply(&mut extended.centers, 1.0, &position, params);
        extended.merge_statistics(merge);
        extended.mass.swap_remove(merge.removed_center);
        extended.variances.swap_remove(merge.removed_center);
        extended.centers = Matrix::from_rows(position.len(), extended.centers.rows().take(k))?;
        *running = extended;
        self.take_subcluster(cluster);
        // The rows of the removed center now belong to the merge target, unless that has a subcluster too.
        if let Some(moved) = self.take_subcluster(merge.removed_center)
            && self.0.iter().all(|subcluster| subcluster.cluster != merge.merge_target)
        {
            self.0.push(Subcluster { cluster: merge.merge_target, ..moved });
        }
        Ok(())
    }
}

impl RunningMeans {
    /// Returns a copy in which `subcluster` is an additional last cluster, and the decrease in inertia.
    /// Returns `None` if that is too small to justify computing merge costs.
    fn separate_subcluster(
        &self,
        subcluster: &Subcluster,
        previous_center: &[f64],
        params: &LloydParams,
    ) -> Result<Option<(Self, f64)>> {
        let &Subcluster { cluster, weight, radius, ref mean, .. } = subcluster;
        let remaining_mass = self.mass[cluster] - weight;
        if remaining_mass <= MIN_REMAINING_FRACTION * self.mass[cluster] {
            return Ok(None);
        }
        let center = self.centers.row(cluster);
        // Normalizing a cosine center stretches the sum of its rows, which is undone before subtracting.
        let excess_mass = match params.metric {
            Metric::Euclidean => 0.0,
            Metric::Cosine => {
                remaining_mass * (1.0 - vector::compute_dot(previous_center, center))
                    + weight * (1.0 - vector::compute_dot(mean, center))
            }
        };
        let mut remaining_center = memory::concat(&[center])?;
        params.move_center_with(&mut remaining_center, mean, |center, mean| {
            center + (weight * (center - mean) - excess_mass * center) / remaining_mass
        });
        let mut new_center = memory::concat(&[mean])?;
        let is_valid = params.project_and_round(&mut new_center);
        let squared_distance = vector::compute_squared_distance(&remaining_center, &new_center);
        let gain = compute_ward_cost(squared_distance, weight, remaining_mass);
        let variance = radius * radius;
        if !(is_valid && gain.is_finite() && gain > MIN_GAIN_FRACTION * remaining_mass * variance) {
            return Ok(None);
        }
        let mut extended = Self {
            centers: Matrix::from_rows(mean.len(), self.centers.rows())?,
            mass: memory::concat(&[&self.mass[..], &[weight]])?,
            variances: memory::concat(&[&self.variances[..], &[variance]])?,
        };
        extended.centers.push(&new_center)?;
        extended.centers.row_mut(cluster).copy_from_slice(&remaining_center);
        extended.mass[cluster] = remaining_mass;
        extended.variances[cluster] = variance;
        Ok(Some((extended, gain)))
    }

    /// Returns the cheapest merge of two clusters of positive mass. A center without rows is kept, since it
    /// may be an initial center whose rows come later in the stream.
    fn find_cheapest_merge(&self, exec: &Exec) -> Result<Option<Merge>> {
        let mut candidates: Vec<u32> = (0..self.mass.len() as u32).collect();
        candidates.retain(|&center| self.mass[center as usize] > 0.0);
        sample::retain_top_k(&mut candidates, MAX_MERGE_CANDIDATES, |&center| -self.mass[center as usize]);
        let mut merges = Merge::compute_candidate_costs(&self.centers, &self.mass, &candidates, exec)?;
        merges.retain(|merge| self.mass[merge.merge_target] > 0.0);
        Ok(MergeQueue::new(merges, self.mass.len(), Overlap::None).find_merge(None))
    }
}
