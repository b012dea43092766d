//! Internal clustering scores, which need no ground truth. `labels` must contain every value in `0..k`.

mod column_projection;
mod silhouette;

pub(crate) use silhouette::{RowWeights, compute_silhouettes, compute_weighted_silhouettes};

use crate::data::View;
use crate::kernel::TILE;
use crate::kernel::f64::tile_distances::{self, ExactCenters};
use crate::kernel::f64::vector;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::stats::inertia::compute_inertia;
use crate::stats::pairwise::map_pairwise_distances;
use crate::stats::sums::ClusterSums;
use crate::{Error, Result};

/// Returns the mean of each cluster, and the sums from which the means were computed.
fn compute_means(data: &View, labels: &[u32], k: usize) -> Result<(Matrix, ClusterSums)> {
    let mut means = Matrix::zeros(k, data.dim)?;
    let sums = ClusterSums::from_labels(data, labels, k)?;
    sums.write_means(&mut means, data.exec)?;
    Ok((means, sums))
}

/// Returns the Calinski-Harabasz score, with one observation per row.
pub(crate) fn compute_calinski_harabasz(data: &View, labels: &[u32], k: usize) -> Result<f64> {
    compute_variance_ratio(data, labels, k, data.n_rows as f64)
}

/// Returns the Calinski-Harabasz score of weighted rows that represent `observation_count` observations.
pub(crate) fn compute_variance_ratio(
    data: &View,
    labels: &[u32],
    k: usize,
    observation_count: f64,
) -> Result<f64> {
    let (means, sums) = compute_means(data, labels, k)?;
    let grand_mean = sums.compute_grand_mean(&means)?;
    let between: f64 =
        (0..k).map(|i| sums.weight(i) * vector::compute_squared_distance(means.row(i), &grand_mean)).sum();
    let within = compute_inertia(data, labels, &means)?.total();
    Ok(if within == 0.0 { 1.0 } else { between / within * (observation_count - k as f64) / (k - 1) as f64 })
}

/// Returns the Davies-Bouldin score, or `Error::Overflow` if it is not finite.
pub(crate) fn compute_davies_bouldin(data: &View, labels: &[u32], k: usize) -> Result<f64> {
    let (means, sums) = compute_means(data, labels, k)?;
    let exact_centers = ExactCenters::new(&means);
    let mut radii = vec![0.0; k];
    let partial_radii = data.exec.map(data.stripes(8 * k), 2 * data.estimate_read_cycles(), |rows| {
        let mut radii = vec![0.0; k];
        let mut distances = [0.0; TILE];
        data.for_each_tile(rows, |first, tile| {
            let labels = &labels[first..first + tile.len()];
            tile_distances::compute_assigned_distances(tile, &exact_centers, labels, &mut distances);
            for (row, (&label, squared)) in (first..).zip(labels.iter().zip(distances)) {
                radii[label as usize] += data.weight(row) * squared.sqrt();
            }
            Ok(())
        })?;
        Ok(radii)
    })?;
    partial_radii.iter().for_each(|partial| vector::add_scaled(partial, 1.0, &mut radii));
    radii.iter_mut().zip(&sums.stats).for_each(|(radius, stats)| *radius /= stats.weight);
    let max_similarities = map_pairwise_distances(
        &means,
        &(0..k as u32).collect::<Vec<_>>(),
        data.exec,
        |cluster, distances| {
            // Pairs of clusters with equal means are skipped, to avoid division by zero.
            let distinct_clusters = distances.iter().zip(&radii).filter(|(distance, _)| **distance > 0.0);
            distinct_clusters
                .map(|(distance, radius)| (radii[cluster] + radius) / distance)
                .fold(0.0, f64::max)
        },
    )?;
    Some(max_similarities.iter().sum::<f64>() / k as f64)
        .filter(|score| score.is_finite())
        .ok_or(Error::Overflow)
}

/// Maps arbitrary `labels` to `0..k`, preserving their order. Returns the new labels and `k`.
pub(crate) fn renumber_labels(labels: &[u32]) -> Result<(Vec<u32>, usize)> {
    let max_label = labels.iter().fold(0, |max_label, &label| max_label.max(label as usize));
    if max_label < labels.len() {
        let mut ranks: Vec<u32> = memory::allocate_zeroed(max_label + 2)?;
        labels.iter().for_each(|&label| ranks[label as usize + 1] = 1);
        (1..ranks.len()).for_each(|label| ranks[label] += ranks[label - 1]);
        let renumbered = memory::collect(labels.iter().map(|&label| ranks[label as usize]))?;
        return Ok((renumbered, ranks[max_label + 1] as usize));
    }
    let mut distinct = memory::concat(&[labels])?;
    distinct.sort_unstable();
    distinct.dedup();
    let find_rank = |label| distinct.partition_point(|other| other < label) as u32;
    Ok((memory::collect(labels.iter().map(find_rank))?, distinct.len()))
}
