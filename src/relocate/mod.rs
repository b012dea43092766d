//! The mechanics of relocating a center. Each algorithm has its own policy for which centers move, and where.
//!
//! [`merge_cost`] gives the cost of removing a center, [`far_rows`] proposes positions at which to reinsert
//! it, and [`merge_queue`] pairs removals with destinations.

pub(crate) mod far_rows;
pub(crate) mod merge_cost;
pub(crate) mod merge_queue;
pub(crate) mod merge_targets;

use crate::Result;
use crate::data::View;
use crate::lloyd::LloydParams;

/// Moves `center` to the view row `row` of `data`.
pub(crate) fn move_to_row(data: &View, center: &mut [f64], row: u32, params: &LloydParams) -> Result<()> {
    data.for_each_gathered_tile(0, &[row], |_, tile| {
        params.move_center(center, |_, point| {
            point.fill(0.0);
            tile.copy_row(0, point);
        });
        Ok(())
    })
}
