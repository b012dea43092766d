//! The inertia and size of each cluster, from direct distances in float64.

use super::sums::{ClusterSums, ValueWithMagnitude};
use crate::data::View;
use crate::kernel::TILE;
use crate::kernel::f64::tile_distances::{self, ExactCenters};
use crate::kernel::f64::vector;
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::{Error, Result};
use std::ops::Range;

/// Minimum stripe rows per cluster. Zeroing and merging a stripe's per-cluster values then costs about one
/// cycle per row.
const STRIPE_ROWS_PER_CLUSTER: usize = 2;

#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Inertia {
    pub by_cluster: Vec<f64>,
    /// The row count of each cluster, including rows of zero weight.
    pub sizes: Vec<usize>,
    /// The inertia increase from reassigning each cluster's rows to their second-nearest centers. Empty
    /// unless computed by `estimate_costs`.
    pub removal_costs: Vec<f64>,
}

impl Inertia {
    pub fn zeros(k: usize) -> Self {
        Self { by_cluster: vec![0.0; k], sizes: vec![0; k], removal_costs: Vec::new() }
    }

    /// Computes the inertia of `k` clusters from each row's label and squared distance to its center.
    pub fn from_distances(data: &View, k: usize, labels: &[u32], distances: &[f64]) -> Result<Self> {
        reduce_inertia(data, k, 3 * data.n_rows, |rows, inertia| {
            inertia.add_rows(data, rows.start, &labels[rows.clone()], &distances[rows]);
            Ok(())
        })
    }

    pub fn total(&self) -> f64 {
        self.by_cluster.iter().sum()
    }

    /// Adds the consecutive rows starting at `first_row`, given their `labels` and squared `distances`.
    pub(super) fn add_rows(&mut self, data: &View, first_row: usize, labels: &[u32], distances: &[f64]) {
        for (row, (&label, distance)) in (first_row..).zip(labels.iter().zip(distances)) {
            self.by_cluster[label as usize] += data.weight(row) * distance;
            self.sizes[label as usize] += 1;
        }
    }

    pub fn merge(&mut self, other: &Self) {
        vector::add_scaled(&other.by_cluster, 1.0, &mut self.by_cluster);
        self.removal_costs.resize(self.removal_costs.len().max(other.removal_costs.len()), 0.0);
        vector::add_scaled(&other.removal_costs, 1.0, &mut self.removal_costs);
        self.sizes.iter_mut().zip(&other.sizes).for_each(|(size, other)| *size += other);
    }
}

/// Calls `visit` on each stripe with a zeroed `Inertia` of `k` clusters, and merges the results. Returns
/// `Error::Overflow` if the total is not finite.
pub(super) fn reduce_inertia(
    data: &View,
    k: usize,
    cycles: usize,
    visit: impl Fn(Range<usize>, &mut Inertia) -> Result<()> + Sync,
) -> Result<Inertia> {
    let reduce_stripe = |rows| {
        let mut inertia = Inertia::zeros(k);
        visit(rows, &mut inertia).map(|()| inertia)
    };
    let inertia = data.exec.reduce(
        data.stripes(STRIPE_ROWS_PER_CLUSTER * k),
        cycles,
        reduce_stripe,
        |merged, partial| merged.merge(&partial),
    )?;
    if inertia.total().is_finite() { Ok(inertia) } else { Err(Error::Overflow) }
}

/// Returns the squared distance from each row to its assigned center.
pub(crate) fn compute_assigned_distances(data: &View, labels: &[u32], centers: &Matrix) -> Result<Vec<f64>> {
    let exact_centers = ExactCenters::new(centers);
    let block_len = data.block_len(TILE, 1024);
    let mut distances = Vec::new();
    data.exec.extend(&mut distances, data.n_rows, block_len, data.estimate_read_cycles(), |block, out| {
        data.for_each_tile(block * block_len..block * block_len + out.len(), |row, tile| {
            tile_distances::compute_assigned_distances(
                tile,
                &exact_centers,
                &labels[row..],
                &mut out[row - block * block_len..],
            );
            Ok(())
        })
    })?;
    Ok(distances)
}

/// Computes the inertia and size of each cluster in one pass over the rows.
pub(crate) fn compute_inertia(data: &View, labels: &[u32], centers: &Matrix) -> Result<Inertia> {
    data.count_pass();
    let exact_centers = ExactCenters::new(centers);
    reduce_inertia(data, centers.len(), data.estimate_read_cycles(), |rows, inertia| {
        let mut distances = [0.0; TILE];
        data.for_each_tile(rows, |first_row, tile| {
            let labels = &labels[first_row..first_row + tile.len()];
            tile_distances::compute_assigned_distances(tile, &exact_centers, labels, &mut distances);
            inertia.add_rows(data, first_row, labels, &distances);
            Ok(())
        })
    })
}

/// Like [`compute_inertia`], but from the cluster `sums`. Reads the rows only if cancellation would reduce
/// precision.
pub(crate) fn compute_inertia_from_sums(
    data: &View,
    labels: &[u32],
    centers: &Matrix,
    sums: &ClusterSums,
) -> Result<Inertia> {
    /// A difference of at least this fraction of its terms' magnitude has 12 significant digits.
    const MIN_MAGNITUDE_RATIO: f64 = 0.01;
    let cluster_inertias = compute_cluster_inertias(centers, sums, data.exec)?;
    if !cluster_inertias
        .iter()
        .all(|cluster| cluster.value >= MIN_MAGNITUDE_RATIO * cluster.magnitude && cluster.value.is_finite())
    {
        return compute_inertia(data, labels, centers);
    }
    let sizes = if data.weights.is_none() {
        sums.stats.iter().map(|stats| stats.count as usize).collect()
    } else {
        // The counts in `sums` exclude rows of zero weight.
        let count_rows = |rows: Range<usize>, inertia: &mut Inertia| {
            labels[rows].iter().for_each(|&label| inertia.sizes[label as usize] += 1);
            Ok(())
        };
        reduce_inertia(data, centers.len(), 2 * data.n_rows, count_rows)?.sizes
    };
    Ok(Inertia {
        by_cluster: cluster_inertias.iter().map(|cluster| cluster.value).collect(),
        sizes,
        removal_costs: Vec::new(),
    })
}

/// Estimates the total inertia from `sums`. Returns `None` if it would have fewer than 7 significant digits.
pub(crate) fn estimate_inertia(centers: &Matrix, sums: &ClusterSums, exec: &Exec) -> Result<Option<f64>> {
    /// A difference of at least this fraction of its terms' magnitude has 7 significant digits.
    const MIN_MAGNITUDE_RATIO: f64 = 1e-7;
    let cluster_inertias = compute_cluster_inertias(centers, sums, exec)?;
    let inertia: f64 = cluster_inertias.iter().map(|cluster| cluster.value).sum();
    let magnitude: f64 = cluster_inertias.iter().map(|cluster| cluster.magnitude).sum();
    Ok((inertia >= MIN_MAGNITUDE_RATIO * magnitude && inertia.is_finite()).then_some(inertia))
}

fn compute_cluster_inertias(
    centers: &Matrix,
    sums: &ClusterSums,
    exec: &Exec,
) -> Result<Vec<ValueWithMagnitude>> {
    let cycles = centers.values.len() / 2 + 50 * centers.len();
    exec.map(centers.rows().enumerate(), cycles, |(cluster, center)| sums.compute_inertia(cluster, center))
}
