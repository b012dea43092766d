//! The final exact labeling, which leaves no cluster empty while some row differs from its center.

use super::cluster_stats::MaxRow;
use super::empty_clusters::relocate_empty_clusters;
use super::incremental::NearestCenters;
use crate::Result;
use crate::assign::FitData;
use crate::lloyd::LloydParams;
use crate::runtime::executor::{Progress, Stage};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::stats::inertia::Inertia;
use std::ops::Range;

/// Returns the label of each row and the inertia. Only the `centers` of empty clusters change.
pub(super) fn assign_exact_labels(
    data: &FitData,
    centers: &mut Matrix,
    params: &LloydParams,
) -> Result<(Vec<u32>, Inertia)> {
    let k = centers.len();
    let make_progress = |row_count| Progress::new(Stage::Labelling, row_count, Some(data.n_rows), None);
    data.exec.report_progress(make_progress(0).with_centers(centers, params.prescale));
    let mut nearest = NearestCenters::compute(data, centers, |row_count| data.exec.add_steps(row_count))?;
    // Each round fills at least one cluster permanently. The limit applies if another thread changes the
    // rows.
    for _ in 0..k {
        let farthest_rows = find_farthest_rows(data, k, &nearest)?;
        let relocations =
            relocate_empty_clusters(data, centers, |cluster| farthest_rows[cluster as usize], params)?;
        if relocations.is_empty() {
            break;
        }
        let moved: Vec<u32> = relocations.iter().map(|relocation| relocation.center).collect();
        nearest.update(data, centers, &moved)?;
    }
    let inertia = Inertia::from_distances(data, k, &nearest.labels, &nearest.squared_distances)?;
    data.exec.report_progress(make_progress(data.n_rows).with_centers(centers, params.prescale));
    Ok((nearest.labels, inertia))
}

/// For each of the `k` clusters, its farthest row of positive weight, keyed by the squared distance.
fn find_farthest_rows(data: &FitData, k: usize, nearest: &NearestCenters) -> Result<Vec<MaxRow>> {
    let scan_stripe = |rows: Range<usize>| {
        let mut farthest_rows = memory::collect((0..k).map(|_| MaxRow::NONE))?;
        for row in rows.filter(|&row| data.weight(row) > 0.0) {
            farthest_rows[nearest.labels[row] as usize].update(row as u32, nearest.squared_distances[row]);
        }
        Ok(farthest_rows)
    };
    data.exec.reduce(data.stripes(2 * k), 4 * data.n_rows, scan_stripe, |combined, stripe| {
        combined.iter_mut().zip(stripe).for_each(|(farthest, other)| farthest.update(other.row, other.key));
    })
}
