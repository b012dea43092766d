//! Labels one block of rows for the [`elkan`](super::elkan) assigner, a tile of active rows at a time.

use crate::Result;
use crate::assign::encode::RowSelection;
use crate::assign::plan::work::WorkCounters;
use crate::assign::prepared_plan::PreparedPlan;
use crate::assign::rerank::{MAX_QUEUED_PAIRS, RerankQueue, RerankResult};
use crate::data::get_index_range;
use crate::kernel::bound_table::{BoundTable, TableDrift};
use crate::kernel::error_bound::{to_lower_bound, to_upper_bound};
use crate::kernel::f64::tile_distances::ExactCenters;
use crate::kernel::layout::CacheLine;
use crate::kernel::query::group_bounds::{GroupBoundsQuery, compute_group_bounds};
use crate::kernel::query::pruned::{Positions, PrunedQuery, PrunedSearch};
use crate::kernel::scorer::int8::Int8Centers;
use crate::kernel::scorer::listed_pairs::PairCenters;
use crate::kernel::tile::compute_median;
use crate::kernel::{LANES, TILE};
use crate::runtime::memory::{self, with_scratch};

/// The centers of one pass, in the format of each stage.
#[derive(Clone, Copy)]
pub(super) struct PassCenters<'a> {
    pub tiled: &'a Int8Centers,
    pub listed: &'a PairCenters,
    pub positions: &'a Positions,
    pub exact: &'a ExactCenters<'a>,
}

#[derive(Default)]
struct Scratch {
    search: PrunedSearch,
    lines: Vec<CacheLine>,
    rerank_queue: RerankQueue,
}

/// Updates the labels and bounds in `table`, which starts at row `first_row` of the plan's view. `drift` is
/// `None` if the table has no bounds yet.
pub(super) fn label_block(
    prepared: &PreparedPlan,
    centers: PassCenters,
    drift: Option<&TableDrift>,
    first_row: usize,
    table: BoundTable,
) -> Result<WorkCounters> {
    with_scratch!(scratch: Scratch => {
        scratch.search.deferred_rows.clear();
        scratch.search.pair_count = 0;
        scratch.rerank_queue.clear();
        let work = WorkCounters::default();
        BlockTask { prepared, centers, first_row, table, typical_distance: 0.0, scratch, work }.run(drift)
    })
}

struct BlockTask<'a, 'b> {
    prepared: &'a PreparedPlan<'a>,
    centers: PassCenters<'a>,
    first_row: usize,
    table: BoundTable<'b>,
    /// Approximate distance from the most recently searched rows to their nearest centers.
    typical_distance: f32,
    scratch: &'a mut Scratch,
    work: WorkCounters,
}

impl BlockTask<'_, '_> {
    fn run(mut self, drift: Option<&TableDrift>) -> Result<WorkCounters> {
        match drift {
            Some(drift) => self.label_active_rows(drift)?,
            None => self.label_without_bounds(get_index_range(self.table.upper.len()))?,
        }
        self.flush_rerank_queue()?;
        self.work.scored += self.scratch.search.pair_count;
        Ok(self.work)
    }

    fn label_active_rows(&mut self, drift: &TableDrift) -> Result<()> {
        let max_pairs = self.prepared.shape.compute_max_listed_pairs();
        let n_rows = self.table.upper.len();
        let mut active_rows = [0; TILE];
        let mut next_row = 0;
        while next_row < n_rows {
            let active_count;
            (active_count, next_row) = self.table.update_rows(drift, next_row, &mut active_rows);
            self.label_tile(&active_rows[..active_count], max_pairs)?;

            // Deferred rows are scored while they are in cache, as soon as they fill a tile.
            let deferred_rows = &mut self.scratch.search.deferred_rows;
            let ready_count =
                if next_row == n_rows { deferred_rows.len() } else { deferred_rows.len() / TILE * TILE };
            let ready_rows: Vec<u32> = deferred_rows.drain(..ready_count).collect();
            self.label_without_bounds(&ready_rows)?;
        }
        Ok(())
    }

    /// Computes all bounds of `rows` with the tiled scorer, and then labels them.
    fn label_without_bounds(&mut self, rows: &[u32]) -> Result<()> {
        let data = &self.prepared.data;
        let copy = data.workspace.int8_rows();
        let selection = RowSelection { view: data, base: self.first_row, rows };
        selection.visit_as_int8(&data.dataset.normalization, copy, &mut |first, strips| {
            let rows = &rows[first..rows.len().min(first + TILE)];
            self.reset_bounds(rows, strips)?;
            self.label_tile(rows, usize::MAX)
        })
    }

    /// Scores a tile of `rows` against every center. Replaces their bounds, and labels each with its best
    /// center, which may not be the nearest.
    fn reset_bounds(&mut self, rows: &[u32], strips: &[CacheLine]) -> Result<()> {
        let PreparedPlan { groups, plan, shape, .. } = self.prepared;
        let query = GroupBoundsQuery {
            strips,
            slot_count: groups.slot_to_center.len(),
            group_size: plan.group_size,
            stride: self.table.vector_count * LANES,
            typical_distance: self.typical_distance,
        };
        let bounds_len = rows.len().div_ceil(LANES) * query.stride;
        let lines = memory::get_scratch_slice(&mut self.scratch.lines, bounds_len + query.slot_count)?;
        let (bounds, buffer) = lines.split_at_mut(bounds_len);
        let mut best_slots = [0; TILE];
        compute_group_bounds(self.centers.tiled, &query, bounds, &mut best_slots, buffer);
        for (rows, bounds) in rows.chunks(LANES).zip(bounds.chunks(query.stride)) {
            self.table.store_strip_bounds(rows, bounds);
        }
        for (&row, slot) in rows.iter().zip(best_slots) {
            self.table.labels[row as usize] = groups.slot_to_center[slot as usize];
            self.table.upper[row as usize] = f32::INFINITY;
        }
        self.work.scored += rows.len() * shape.k;
        Ok(())
    }

    /// Labels at most [`TILE`] `rows`, or queues them for the rerank. Defers a row that has more than
    /// `max_pairs` pairs to score.
    fn label_tile(&mut self, rows: &[u32], max_pairs: usize) -> Result<()> {
        let data = &self.prepared.data;
        let PassCenters { listed: centers, positions, .. } = self.centers;
        let Scratch { search, rerank_queue, .. } = &mut *self.scratch;
        let selection = RowSelection { view: data, base: self.first_row, rows };
        selection.visit_as_int8_rows(
            &data.dataset.normalization,
            data.workspace.int8_rows(),
            &mut |codes| {
                let query = PrunedQuery { centers, positions, codes, rows, max_pairs };
                search.search_rows(&query, &mut self.table, &mut |row, candidates| {
                    rerank_queue.push(row, candidates.iter().copied())
                });
                let get_upper =
                    |index: usize| self.table.upper[rows[index.min(rows.len() - 1)] as usize].into();
                self.typical_distance = compute_median([0, 1, 2].map(get_upper)) as f32;
            },
        )?;
        if rerank_queue.len() >= MAX_QUEUED_PAIRS { self.flush_rerank_queue() } else { Ok(()) }
    }

    /// Reranks the queued rows, and sets their labels and bounds from the float64 distances.
    fn flush_rerank_queue(&mut self) -> Result<()> {
        let PreparedPlan { data, groups, .. } = self.prepared;
        let scale = data.dataset.normalization.scale;
        let table = &mut self.table;
        self.work.reranked += self.scratch.rerank_queue.len();
        self.scratch.rerank_queue.rerank(data, self.first_row, self.centers.exact, |result| {
            let RerankResult { row, nearest, centers, squared } = result;
            table.labels[row] = nearest.label;
            table.upper[row] = to_upper_bound(nearest.squared, scale);
            for (&center, &squared) in centers.iter().zip(squared).filter(|pair| *pair.0 != nearest.label) {
                table.include_distance(row, groups.group_index(center), to_lower_bound(squared, scale));
            }
        })
    }
}
