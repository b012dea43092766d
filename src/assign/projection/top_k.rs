//! Top-k search that prunes by projection.

use super::probe::{ProbeQuery, probe_projection};
use super::search::{LabelAccess, ProjectedSearch, SearchGoal};
use crate::Result;
use crate::assign::plan::{Usage, tuning};
use crate::assign::query::top_k::{TopKResult, search_in_blocks};
use crate::assign::workspace::FitData;
use crate::kernel::bounds::MAX_BLOCK_ROWS;
use crate::kernel::f64::tile_distances::ExactCenters;
use crate::runtime::matrix::Matrix;

/// Returns the `result_count` nearest centers of each row, or `None` if the probe rejects the projection.
pub(in crate::assign) fn search_top_k_by_projection(
    data: &FitData,
    centers: &Matrix,
    result_count: usize,
) -> Result<Option<TopKResult>> {
    let Some(projected) = probe_projection(data, centers, Usage::TopK, ProbeQuery::Nearest { result_count })?
    else {
        return Ok(None);
    };
    let search = ProjectedSearch::new(data, &projected, SearchGoal::Nearest { result_count });
    let exact = &ExactCenters::new(centers);
    let block_len = data.block_len(tuning::MIN_BLOCK_ROWS_GROUPED, MAX_BLOCK_ROWS);
    let result = search_in_blocks(data, result_count, block_len, centers.len(), |top_k| {
        let rows = top_k.rows.clone();
        search
            .search_block(rows, LabelAccess::None, &mut |queue| top_k.insert_candidates(data, exact, queue))
            .map(drop)
    });
    result.map(Some)
}
