//! The update step: moves each center to its cluster's mean, and the centers of empty clusters to the
//! farthest rows.

use super::backend::Backend;
use super::params::LloydParams;
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::sample::SelectedRow;
use crate::stats::sums::ClusterSums;
use crate::{Error, Result};

/// An upper bound on the relative error of a cluster's weight, which has 12 significant digits.
const WEIGHT_ROUNDING_ERROR: f64 = 1e-10;

/// Returns up to `count` rows farthest from their centers, excluding distances within rounding error.
pub(super) fn find_far_rows<'a>(
    backend: &mut (impl Backend<'a> + ?Sized),
    count: usize,
    params: &LloydParams,
) -> Result<Vec<SelectedRow>> {
    let mut farthest_rows = if count == 0 { Vec::new() } else { backend.find_farthest_rows(count)? };
    farthest_rows.retain(|row| row.key > params.squared_rounding_error());
    Ok(farthest_rows)
}

pub(super) fn find_empty_clusters<'a>(backend: &(impl Backend<'a> + ?Sized)) -> Vec<usize> {
    backend
        .sums()
        .stats
        .iter()
        .enumerate()
        .filter(|(_, stats)| stats.count == 0)
        .map(|(cluster, _)| cluster)
        .collect()
}

/// Reassigns `farthest_rows[i]` to cluster `empty[i]`, and moves each center to its cluster's mean. Returns
/// the sum of squared shifts.
pub(crate) fn move_to_means(
    sums: &ClusterSums,
    centers: &mut Matrix,
    empty: &[usize],
    farthest_rows: &[SelectedRow],
    params: &LloydParams,
    exec: &Exec,
) -> Result<f64> {
    debug_assert!(empty.is_sorted() && farthest_rows.len() <= empty.len());
    let cycles = 2 * centers.values.len() + 100 * centers.len();
    let mut reassigned: Vec<&SelectedRow> = farthest_rows.iter().collect();
    reassigned.sort_by_key(|row| row.label);
    let shifts = exec.map(centers.rows_mut().enumerate(), cycles, |(cluster, center)| {
        let stats = sums.stats[cluster];
        if let Some(row) = empty.binary_search(&cluster).ok().and_then(|index| farthest_rows.get(index)) {
            return Ok(params.move_center_to(center, &row.values));
        }
        let reassigned = &reassigned[reassigned.partition_point(|row| (row.label as usize) < cluster)..];
        let reassigned = &reassigned[..reassigned.partition_point(|row| row.label as usize == cluster)];
        let weight = reassigned.iter().fold(stats.weight, |weight, row| weight - row.weight);
        // A reassigned row may be one copy of a merged row, so the count alone does not decide.
        let loses_all_rows =
            stats.count <= reassigned.len() as isize && weight <= WEIGHT_ROUNDING_ERROR * stats.weight;
        if loses_all_rows || weight <= 0.0 {
            return Ok(0.0);
        }
        Ok(params.move_center(center, |_, point| {
            sums.write_mean(cluster, point);
            // Removes the reassigned rows from the mean.
            let mut remaining_weight = stats.weight;
            for row in reassigned {
                remaining_weight -= row.weight;
                let weight_ratio = row.weight / remaining_weight;
                point.iter_mut().zip(&row.values).for_each(|(mean, x)| *mean += weight_ratio * (*mean - x));
            }
        }))
    })?;
    let has_overflowed = || centers.values.iter().any(|x| !x.is_finite());
    Some(shifts.iter().sum::<f64>())
        .filter(|shift| shift.is_finite() || !has_overflowed())
        .ok_or(Error::Overflow)
}

/// Moves the centers of the `empty` clusters to the center of the cluster of largest weight, as scikit-learn
/// does. At their old positions, they could be the nearest center of new rows in a prediction.
pub(super) fn move_empty_to_largest_cluster<'a>(
    backend: &mut (impl Backend<'a> + ?Sized),
    centers: &mut Matrix,
    empty: &[usize],
) -> Result<()> {
    let stats = &backend.sums().stats;
    let largest = (0..stats.len()).min_by(|&a, &b| stats[b].weight.total_cmp(&stats[a].weight));
    let Some(position) = largest.map(|cluster| centers.row(cluster).to_vec()) else { return Ok(()) };
    if empty.iter().all(|&cluster| centers.row(cluster) == position) {
        return Ok(());
    }
    empty.iter().for_each(|&cluster| centers.row_mut(cluster).copy_from_slice(&position));
    backend.assign(centers)
}

/// Runs only the update step. `backend` remains assigned to the previous centers.
pub(crate) fn update_centers(
    backend: &mut dyn Backend,
    centers: &mut Matrix,
    params: &LloydParams,
) -> Result<()> {
    let empty = find_empty_clusters(backend);
    let farthest_rows = find_far_rows(backend, empty.len(), params)?;
    move_to_means(backend.sums(), centers, &empty, &farthest_rows, params, backend.exec()).map(drop)
}

/// Assigns the rows, and moves the centers of empty clusters to the farthest rows. Other centers are
/// unchanged.
pub(crate) fn assign_and_fill_empty(
    backend: &mut dyn Backend,
    centers: &mut Matrix,
    params: &LloydParams,
) -> Result<()> {
    backend.assign(centers)?;
    for _ in 0..centers.len() {
        let empty = find_empty_clusters(backend);
        let farthest_rows = find_far_rows(backend, empty.len(), params)?;
        let moves = empty.iter().zip(&farthest_rows);
        let shifts =
            moves.map(|(&cluster, row)| params.move_center_to(centers.row_mut(cluster), &row.values));
        if shifts.sum::<f64>() == 0.0 {
            break;
        }
        backend.assign(centers)?;
    }
    Ok(())
}
