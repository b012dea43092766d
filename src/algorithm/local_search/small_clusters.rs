//! Proposes centers for small groups of rows that are assigned to large clusters.
//!
//! 2-means does not separate 20 rows from 600, but those rows are the farthest from their center.

use super::incumbent::Incumbent;
use crate::Result;
use crate::assign::FitData;
use crate::lloyd::LloydParams;
use crate::relocate::far_rows::{FarRows, MAX_FAR_ROWS, Relocation};
use crate::runtime::matrix::Matrix;
use crate::sample::Sample;
use crate::stats::inertia::compute_assigned_distances;

/// Larger datasets are sampled. A group too rare to appear in the sample gives little gain.
const MAX_SAMPLE_ROWS: usize = 1 << 14;
/// At most one row in 16 is a candidate. A larger group holds enough of its cluster's inertia for 2-means to
/// find it.
const ROWS_PER_FAR_ROW: usize = 16;

/// Returns the centers of `incumbent`, with some moved to groups of far rows where the gain exceeds the merge
/// cost. Returns `None` if there is no such move.
pub(super) fn propose_centers(
    data: &FitData,
    incumbent: &Incumbent,
    params: &LloydParams,
    seed: u64,
) -> Result<Option<Matrix>> {
    // Sparse rows with little column overlap are all about equally far from their centers.
    if data.shares_few_columns() {
        return Ok(None);
    }
    let fit = &incumbent.fit;
    let sample = Sample::draw(data, MAX_SAMPLE_ROWS, seed)?;
    let labels: Vec<u32> = sample.rows.iter().map(|&row| fit.labels[row as usize]).collect();
    let relocations = sample.with_data(data, |rows| {
        let distances = compute_assigned_distances(rows, &labels, &fit.centers)?;
        FarRows::new(rows, &distances, rows.n_rows.div_ceil(ROWS_PER_FAR_ROW).min(MAX_FAR_ROWS))?
            .propose_relocations(&incumbent.merges, sample.compute_expansion_factor(data), params)
    })?;
    if relocations.is_empty() {
        return Ok(None);
    }
    let mut centers = fit.centers.try_clone(data.exec)?;
    for Relocation { merge, candidate } in relocations {
        merge.apply(&mut centers, 1.0, candidate.center.row(0), params);
    }
    Ok(Some(centers))
}
