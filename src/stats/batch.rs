//! Cluster sums and inertia of one batch of rows, for algorithms that update the centers after each batch.

use super::accumulate::compute_window_len;
use super::inertia::Inertia;
use super::nearest::{self, CostEstimate};
use super::sums::ClusterSums;
use crate::Result;
use crate::assign::{FitData, NearestEstimator};
use crate::kernel::TILE;
use crate::kernel::f64::{tile_distances, vector};
use crate::runtime::executor::chunk_ranges;
use crate::runtime::matrix::Matrix;
use crate::sample::{self, Batch, SelectedRow};

/// Statistics of a set of rows. Statistics of disjoint sets can be merged.
pub(crate) struct BatchStats {
    pub sums: ClusterSums,
    pub inertia: Inertia,
    /// The highest-cost rows, keyed by cost. Empty unless the statistics are of half-clusters.
    pub far_rows: Vec<SelectedRow>,
}

/// Requests the statistics of half-clusters, with estimated labels.
pub(crate) struct HalfClusters<'a> {
    /// The direction along which each cluster is divided.
    pub axes: &'a Matrix,
    pub estimator: &'a mut NearestEstimator,
}

impl BatchStats {
    /// Assigns the rows to `centers`, and computes the cluster sums and the exact inertia.
    pub fn from_centers(data: &FitData, centers: &Matrix) -> Result<Self> {
        let (labels, costs) = nearest::assign_with_inertia(data, centers)?;
        Ok(Self {
            sums: ClusterSums::from_labels(data, &labels, centers.len())?,
            inertia: costs,
            far_rows: Vec::new(),
        })
    }

    /// Computes the estimated inertia and the sums of half-clusters. Half `2 * c` has the rows of cluster `c`
    /// with a non-negative offset from the center along `axes.row(c)`, and half `2 * c + 1` has the others.
    fn from_half_clusters(data: &FitData, centers: &Matrix, halves: &mut HalfClusters) -> Result<Self> {
        let axes = halves.axes;
        let CostEstimate { mut labels, inertia: costs, far_rows } =
            nearest::estimate_costs(data, centers, halves.estimator)?;
        let project_center = |(center, axis)| Ok(vector::compute_dot(center, axis));
        let center_projections =
            data.exec.map(centers.rows().zip(axes.rows()), axes.values.len() / 4, project_center)?;
        let block_len = data.block_len(TILE, 1024);
        data.exec.try_for_each(
            labels.chunks_mut(block_len).enumerate(),
            data.estimate_read_cycles(),
            |(index, labels)| {
                let base = index * block_len;
                let mut projections = [0.0; TILE];
                data.for_each_tile(base..base + labels.len(), |first_row, tile| {
                    let labels = &mut labels[first_row - base..][..tile.len()];
                    tile_distances::compute_assigned_dots(tile, axes, labels, &mut projections);
                    for (label, projection) in labels.iter_mut().zip(projections) {
                        *label = 2 * *label + u32::from(projection < center_projections[*label as usize]);
                    }
                    Ok(())
                })
            },
        )?;
        let sums = ClusterSums::from_labels(data, &labels, 2 * centers.len())?;
        Ok(Self { sums, inertia: costs, far_rows: sample::fetch_rows(data, &far_rows, None)? })
    }

    /// Computes the statistics of `batch`: per cluster, or per half-cluster if `halves` is given.
    pub fn from_batch(
        data: &FitData,
        centers: &Matrix,
        mut halves: Option<HalfClusters>,
        batch: Batch,
    ) -> Result<Self> {
        let sums_per_cluster = if halves.is_some() { 2 } else { 1 };
        let mut compute_stats = |rows: &FitData| match &mut halves {
            Some(halves) => Self::from_half_clusters(rows, centers, halves),
            None => Self::from_centers(rows, centers),
        };
        if batch.count == 1 && !data.dataset.is_streamed() {
            return compute_stats(data);
        }
        if batch.index == 0 {
            data.count_pass();
        }
        let k = centers.len();
        let run_len = batch.compute_run_len(data, k);
        let mut merged: Option<Self> = None;
        for rounds in chunk_ranges(
            data.n_rows.div_ceil(run_len * batch.count),
            compute_window_len(data).div_ceil(run_len),
        ) {
            let rows = batch.select_rows(data, run_len, rounds)?;
            match (&mut merged, (!rows.is_empty()).then(|| compute_stats(&data.subset(&rows))).transpose()?) {
                (Some(merged), Some(partial)) => merged.merge(partial)?,
                (None, partial) => merged = partial,
                (_, None) => {}
            }
        }
        merged.map_or_else(
            || {
                let sums = ClusterSums::zeros(sums_per_cluster * k, data.dim, data.exec)?;
                Ok(Self { sums, inertia: Inertia::zeros(k), far_rows: Vec::new() })
            },
            Ok,
        )
    }

    pub fn merge(&mut self, other: Self) -> Result<()> {
        let far_row_count = self.far_rows.len().max(other.far_rows.len());
        sample::merge_top_rows(&mut self.far_rows, other.far_rows, far_row_count);
        self.inertia.merge(&other.inertia);
        self.sums.merge(other.sums)
    }
}
