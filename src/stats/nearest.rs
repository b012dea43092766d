//! A single assignment pass that also computes distances or inertia.

use super::inertia::{Inertia, reduce_inertia};
use crate::assign::{self, FitData, Moves, NearestEstimate, NearestEstimator};
use crate::kernel::f64::tile_distances;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::sample::{self, KeyedRows};
use crate::{Error, Result};

/// Returns the nearest center of each row, and the squared distance to it.
pub(crate) fn assign_with_distances(data: &FitData, centers: &Matrix) -> Result<(Vec<u32>, Vec<f64>)> {
    let mut distances = Vec::new();
    // Each block's distances are computed right after it is labeled, while its rows are in cache.
    let labels = assign::compute_labels_with_sink(data, centers, &mut |pass, exact_centers| {
        let compute_block_distances = |block: usize, out: &mut [f64]| {
            let Moves::Initial { first_row, labels } = (pass.label_block)(block)? else {
                unreachable!("the first pass must return Moves::Arrivals");
            };
            data.for_each_tile(first_row..first_row + labels.len(), |row, tile| {
                tile_distances::compute_assigned_distances(
                    tile,
                    exact_centers,
                    &labels[row - first_row..],
                    &mut out[row - first_row..],
                );
                Ok(())
            })?;
            ensure_finite(out)
        };
        data.exec
            .extend(&mut distances, data.n_rows, pass.block_len, pass.cycles, compute_block_distances)
            .map(drop)
    })?;
    Ok((labels, distances))
}

/// Returns `Error::Overflow` if any of `squared_distances` is not finite.
pub(crate) fn ensure_finite(squared_distances: &[f64]) -> Result<()> {
    if squared_distances.iter().all(|distance| distance.is_finite()) { Ok(()) } else { Err(Error::Overflow) }
}

/// Returns the nearest center of each row, and the inertia of each cluster.
pub(crate) fn assign_with_inertia(data: &FitData, centers: &Matrix) -> Result<(Vec<u32>, Inertia)> {
    let (labels, distances) = assign_with_distances(data, centers)?;
    let inertia = Inertia::from_distances(data, centers.len(), &labels, &distances)?;
    Ok((labels, inertia))
}

/// The result of [`estimate_costs`].
pub(crate) struct CostEstimate {
    /// The approximate nearest center of each row.
    pub labels: Vec<u32>,
    /// The estimated inertia and removal cost of each cluster.
    pub inertia: Inertia,
    /// The highest-cost rows, keyed by cost.
    pub far_rows: KeyedRows,
}

/// Estimates the labels and costs of `centers` from approximate distances. The result is only for search
/// heuristics.
pub(crate) fn estimate_costs(
    data: &FitData,
    centers: &Matrix,
    estimator: &mut NearestEstimator,
) -> Result<CostEstimate> {
    let k = centers.len();
    let estimates = estimator.estimate_nearest(data, centers)?;
    let inverse_squared_scale = data.dataset.normalization.scale.powi(-2);
    let compute_cost =
        |row: usize, distance: f32| data.weight(row) * (inverse_squared_scale * f64::from(distance).powi(2));
    let inertia = reduce_inertia(data, k, 4 * data.n_rows, |rows, inertia| {
        inertia.removal_costs = vec![0.0; k];
        for row in rows {
            let NearestEstimate { label, nearest_distance: own, second_distance: next } = estimates[row];
            inertia.by_cluster[label as usize] += compute_cost(row, own);
            inertia.removal_costs[label as usize] +=
                (compute_cost(row, next) - compute_cost(row, own)).max(0.0);
            inertia.sizes[label as usize] += 1;
        }
        Ok(())
    })?;
    let far_rows = sample::select_top_rows(data, sample::MAX_REPORTED_FAR_ROWS.min(k), |row| {
        compute_cost(row, estimates[row].nearest_distance)
    })?;
    Ok(CostEstimate {
        labels: memory::collect(estimates.iter().map(|estimate| estimate.label))?,
        inertia,
        far_rows,
    })
}
