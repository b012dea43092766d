//! Approximate nearest centers, for heuristics only. They are independent of the thread count.

use super::block::Block;
use super::cascade::{Cascade, LabelMode};
use super::plan::{ScorerStats, Usage};
use super::probe::select_plan;
use super::projection::probe::ProbeQuery;
use super::projection::scan::ScanDirections;
use super::workspace::FitData;
use crate::Result;
use crate::kernel::bounds::MAX_BLOCK_ROWS;
use crate::kernel::error_bound::MAX_LOWER_BOUND;
use crate::kernel::{LANES, TILE};
use crate::runtime::matrix::Matrix;

/// Rows per task of a scorer. It is a constant, so that the estimates are independent of the thread count.
const BLOCK_LEN: usize = 2 * TILE;

/// The approximate nearest center of a row, with estimated normalized distances.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct NearestEstimate {
    pub label: u32,
    /// Estimated distance to the center `label`.
    pub nearest_distance: f32,
    /// Estimated distance to the second-nearest center.
    pub second_distance: f32,
}

/// The state that the estimates for the batches of one run share.
#[derive(Default)]
pub(crate) struct NearestEstimator {
    directions: ScanDirections,
}

impl NearestEstimator {
    /// Returns an estimator whose results do not depend on its earlier calls. It never probes the projection.
    pub fn stateless() -> Self {
        Self { directions: ScanDirections::Rejected }
    }

    /// Returns an estimate for each row of `data`.
    pub fn estimate_nearest(&mut self, data: &FitData, centers: &Matrix) -> Result<Vec<NearestEstimate>> {
        data.count_pass();
        let query = ProbeQuery::Nearest { result_count: 2 };
        if let Some(projected) = self.directions.project_centers(data, centers, Usage::Estimate, query)? {
            let mut estimates = Vec::new();
            let block_len = data.block_len(BLOCK_LEN, MAX_BLOCK_ROWS);
            let cycles = estimate_cycles(data, centers);
            let block_flags =
                data.exec.extend(&mut estimates, data.n_rows, block_len, cycles, |index, out| {
                    projected.estimate_nearest(data, index * block_len, out)
                })?;
            if block_flags.into_iter().all(|is_in_range| is_in_range) {
                return Ok(estimates);
            }
            self.directions = ScanDirections::Rejected;
        }
        estimate_with_scorer(data, centers)
    }
}

fn estimate_cycles(data: &FitData, centers: &Matrix) -> usize {
    data.estimate_read_cycles().saturating_mul(1 + centers.len() / LANES)
}

/// Scores every pair. With the int8 scorer, most ambiguous rows are not reranked.
fn estimate_with_scorer(data: &FitData, centers: &Matrix) -> Result<Vec<NearestEstimate>> {
    let prepared = select_plan(*data, centers, Usage::Estimate, &mut ScorerStats::default())?;
    let cascade = Cascade::new(&prepared, centers, &[])?;
    let mut estimates = Vec::<NearestEstimate>::new();
    let cycles = estimate_cycles(data, centers);
    data.exec.extend(&mut estimates, data.n_rows, BLOCK_LEN, cycles, |index, out| {
        let rows = index * BLOCK_LEN..index * BLOCK_LEN + out.len();
        let labels = &mut [0; BLOCK_LEN][..out.len().next_multiple_of(LANES)];
        Block::with_scratch_bounds(rows, labels, 1, |block| {
            cascade.label_block(data, block, LabelMode::Estimate)?;
            for (row, out) in out.iter_mut().enumerate() {
                let [nearest, second] =
                    [block.upper[row], block.lower[row]].map(|distance| distance.clamp(0.0, MAX_LOWER_BOUND));
                *out = NearestEstimate {
                    label: block.labels[row],
                    nearest_distance: nearest,
                    second_distance: second,
                };
            }
            Ok(())
        })
    })?;
    Ok(estimates)
}
