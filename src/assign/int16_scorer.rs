//! The int16 scorer. It scores a row against every center and bounds only the best two distances, so it can
//! only be the first stage of a search for the nearest center.

use super::block::Block;
use super::encode::{RowSelection, get_following_rows};
use super::grid::Grid;
use super::plan::tuning::{self, Mechanism};
use super::plan::{Pruning, Shape};
use super::prepared_plan::PreparedPlan;
use crate::Result;
use crate::data::View;
use crate::kernel::layout::{self, CacheLine};
use crate::kernel::query::shortlist::Shortlist;
use crate::kernel::scorer::int16::{self, GridBounds, GridRows, Int16Centers, Margins};
use crate::kernel::{LANES, PrefetchRange, TILE};
use crate::runtime::executor::chunk_ranges;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory::{self, with_scratch};
use std::ops::Range;
use std::sync::Arc;

/// A row copy below this size stays in cache between passes, and is not prefetched.
const MAX_CACHED_BYTES: usize = 4 << 20;
/// Elements quantized per chunk, so that the chunk stays in a per-core cache until it is scored.
const ENCODE_CHUNK_ELEMENTS: usize = 1 << 15;

pub(super) struct Int16Scorer {
    centers: Int16Centers,
    pub grid: Arc<Grid>,
}

impl Int16Scorer {
    /// Quantizes `centers` on `grid`. The `hidden` centers are never selected.
    pub fn pack(centers: &Matrix, hidden: &[usize], grid: &Arc<Grid>, shape: &Shape) -> Result<Self> {
        let points = grid.transform_centers(centers)?;
        let uses_shortlist = shape.has_long_rows() && shape.is_enabled(Mechanism::Int16Shortlist);
        let max_candidates = if uses_shortlist { tuning::compute_candidate_limit(shape.k) } else { 0 };
        Ok(Self {
            centers: Int16Centers::pack(&points, centers.dim, hidden, max_candidates),
            grid: grid.clone(),
        })
    }

    /// Labels every row of `block`, and appends the candidates of ambiguous rows to
    /// `shortlist`.
    pub fn label_block(
        &self,
        prepared: &PreparedPlan,
        view: &View,
        block: &mut Block,
        shortlist: &mut Shortlist,
    ) -> Result<Margins> {
        let Self { centers, grid } = self;
        let strip_len = int16::strip_len(view.dim);
        // Short rows need no software prefetch.
        let prefetch_if_long = |next: PrefetchRange| {
            if prepared.shape.has_long_rows() { next } else { PrefetchRange::default() }
        };
        if let Some(strips) = prepared.copy.get(block.rows.clone()) {
            view.exec.check_cancelled()?;
            let is_cached = prepared.copy.size_in_bytes() < MAX_CACHED_BYTES;
            let next = if is_cached {
                PrefetchRange::default()
            } else {
                prefetch_if_long(PrefetchRange::from_offset(strips, TILE / LANES * strip_len))
            };
            return Ok(centers.assign_labels(
                GridRows { strips, rows: 0..block.rows.len(), prefetch_range: next },
                block.labels,
                self.request_bounds(prepared, block.upper, block.lower),
                shortlist,
            ));
        }
        let chunk_rows = (ENCODE_CHUNK_ELEMENTS / view.dim).max(1).next_multiple_of(TILE);
        with_scratch!(scratch: Vec<CacheLine> => {
            let mut row_chunks =
                chunk_ranges(block.rows.len(), chunk_rows).zip(block.labels.chunks_mut(chunk_rows));
            row_chunks.try_fold(Margins::default(), |_, (rows, labels)| {
                let first = block.rows.start + rows.start;
                let strips = memory::get_scratch_slice(scratch, labels.len() / LANES * strip_len)?;
                grid.encode_rows(view, first..first + rows.len(), strips)?;
                let next = prefetch_if_long(get_following_rows(view, first..first + rows.len()));
                let upper = &mut block.upper[rows.start..];
                let bounds = self.request_bounds(prepared, upper, &mut block.lower[rows.start..]);
                let grid_rows = GridRows { strips, rows, prefetch_range: next };
                Ok(centers.assign_labels(grid_rows, labels, bounds, shortlist))
            })
        })
    }

    /// Like [`Self::label_block`] for the `rows` of `block`. `shortlist` must be empty.
    pub fn label_rows(
        &self,
        prepared: &PreparedPlan,
        rows: &[u32],
        block: &mut Block,
        shortlist: &mut Shortlist,
    ) -> Result<()> {
        let view = &prepared.data.view;
        let strip_len = int16::strip_len(view.dim);
        let copy = prepared.copy.get(block.rows.clone());
        view.exec.check_cancelled()?;
        let mut label_tile = |tile: Range<usize>, scratch: &mut Vec<CacheLine>| {
            let tile_rows = &rows[tile.clone()];
            let strips = memory::get_scratch_slice(scratch, tile.len().div_ceil(LANES) * strip_len)?;
            let selection = RowSelection { view, base: block.rows.start, rows: tile_rows };
            match copy {
                Some(copy) => layout::gather_lanes(copy, strip_len, tile_rows, strips),
                None => self.grid.encode_selection(selection, strips)?,
            }
            let mut labels = [0; TILE];
            let mut upper = [0.0; TILE];
            let mut lower = [0.0; TILE];
            let padded_labels = &mut labels[..tile.len().next_multiple_of(LANES)];
            let bounds = self.request_bounds(prepared, &mut upper, &mut lower);
            let grid_rows = GridRows { strips, rows: tile, prefetch_range: PrefetchRange::default() };
            self.centers.assign_labels(grid_rows, padded_labels, bounds, shortlist);
            for (index, row) in tile_rows.iter().map(|&row| row as usize).enumerate() {
                block.labels[row] = labels[index];
                block.upper[row] = upper[index];
                block.lower[row] = lower[index];
            }
            Ok(())
        };
        with_scratch!(scratch: Vec<CacheLine> => {
            chunk_ranges(rows.len(), TILE).try_for_each(|tile| label_tile(tile, scratch))
        })?;
        shortlist.candidates.map_rows(rows);
        shortlist.overflows.map_rows(rows);
        Ok(())
    }

    /// Returns the destination of the bounds, or `None` if the plan does not keep them.
    fn request_bounds<'a>(
        &self,
        prepared: &PreparedPlan,
        upper: &'a mut [f32],
        lower: &'a mut [f32],
    ) -> Option<GridBounds<'a>> {
        let unit = prepared.data.dataset.normalization.scale / self.grid.scale();
        (prepared.plan.pruning != Pruning::None).then_some(GridBounds { upper, lower, unit })
    }
}
