//! Exact top-k search: the `result_count` nearest centers of each row, sorted by distance.
//!
//! A scorer lists the centers that may be in a row's top k. The best-scoring candidates are reranked first,
//! and their float64 distances prune many of the others. A row with a candidate overflow goes to the next
//! [stage](crate::assign::prepared).

use crate::assign::encode::RowSelection;
use crate::assign::groups::Groups;
use crate::assign::plan::tuning;
use crate::assign::plan::{ScorerStats, Shape, Usage, create_plan};
use crate::assign::prepared::{PreparedCenters, Stage};
use crate::assign::projection::top_k::search_top_k_by_projection;
use crate::assign::rerank::{self, Nearest, RerankQueue};
use crate::assign::scorer::Scorer;
use crate::assign::workspace::FitData;
use crate::data::{View, get_index_range};
use crate::kernel::error_bound::to_upper_bound;
use crate::kernel::f64::tile_distances::ExactCenters;
use crate::kernel::layout::{CacheLine, Slots};
use crate::kernel::normalization::Normalization;
use crate::kernel::query::top_k::{Cutoffs, TopKCandidates, TopKQuery};
use crate::kernel::{LANES, TILE};
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory::{self, with_scratch};
use crate::{Error, Result};
use std::borrow::Cow;
use std::ops::Range;

/// Maximum candidates per row beyond `2 * result_count`. Limits the memory of a task to a few megabytes.
const MAX_EXTRA_CANDIDATES: usize = 1 << 12;
/// Maximum rows per task. Rows are read one tile at a time, so a longer block would not be faster.
const MAX_BLOCK_LEN: usize = 512;

/// Center indices and squared distances, each of shape `(n_rows, result_count)` in row-major order.
pub(crate) type TopKResult = (Vec<u32>, Vec<f64>);

/// Returns the `result_count` nearest centers of each row. Requires `result_count <= centers.len()`.
pub(crate) fn search_top_k(data: &FitData, centers: &Matrix, result_count: usize) -> Result<TopKResult> {
    if let Some(result) = search_top_k_by_projection(data, centers, result_count)? {
        return Ok(result);
    }
    TopKPacker::for_rows(data).pack_all(centers)?.search(data, centers, result_count)
}

/// Calls `search` in parallel to fill the [`TopKBuffer`] of each block of `block_len` rows. `centers_per_row`
/// estimates the number of centers scored per row, for scheduling.
pub(crate) fn search_in_blocks(
    view: &View,
    result_count: usize,
    block_len: usize,
    centers_per_row: usize,
    search: impl Fn(&mut TopKBuffer) -> Result<()> + Sync,
) -> Result<TopKResult> {
    view.count_pass();
    let len = view.n_rows.saturating_mul(result_count);
    let chunk_len = block_len * result_count;
    let mut labels = memory::allocate_zeroed(len)?;
    let mut squared = memory::allocate_zeroed(len)?;
    let blocks = labels.chunks_mut(chunk_len).zip(squared.chunks_mut(chunk_len)).enumerate();
    let cycles = view.estimate_read_cycles().saturating_mul(4 * result_count + centers_per_row / LANES);
    view.exec.try_for_each(blocks, cycles, |(block, (labels, squared))| {
        let rows = block * block_len..view.n_rows.min((block + 1) * block_len);
        let mut top_k = TopKBuffer::new_empty(rows, result_count, labels, squared);
        search(&mut top_k)?;
        top_k.ensure_finite()
    })?;
    Ok((labels, squared))
}

/// The `result_count` nearest centers found so far for each row of a block, sorted by distance.
pub(crate) struct TopKBuffer<'a> {
    /// Row range in the view. The methods take row indices relative to `rows.start`.
    pub rows: Range<usize>,
    result_count: usize,
    labels: &'a mut [u32],
    squared: &'a mut [f64],
}

/// The value of an unused result slot. It sorts after every used slot.
const EMPTY_SLOT: Nearest = Nearest { label: u32::MAX, squared: f64::INFINITY };

impl<'a> TopKBuffer<'a> {
    pub fn new_empty(
        rows: Range<usize>,
        result_count: usize,
        labels: &'a mut [u32],
        squared: &'a mut [f64],
    ) -> Self {
        labels.fill(EMPTY_SLOT.label);
        squared.fill(EMPTY_SLOT.squared);
        Self { rows, result_count, labels, squared }
    }

    pub fn ensure_finite(&self) -> Result<()> {
        if self.squared.iter().all(|squared| squared.is_finite()) { Ok(()) } else { Err(Error::Overflow) }
    }

    fn slot_range(&self, row: usize) -> Range<usize> {
        row * self.result_count..(row + 1) * self.result_count
    }

    /// Clears the rows that have fewer than `result_count` results, and returns their indices.
    pub fn clear_incomplete_rows(&mut self) -> Vec<u32> {
        let is_incomplete =
            |&row: &u32| self.labels[self.slot_range(row as usize).end - 1] == EMPTY_SLOT.label;
        let incomplete_rows: Vec<u32> = (0..self.rows.len() as u32).filter(is_incomplete).collect();
        for &row in &incomplete_rows {
            let slots = self.slot_range(row as usize);
            self.labels[slots.clone()].fill(EMPTY_SLOT.label);
            self.squared[slots].fill(EMPTY_SLOT.squared);
        }
        incomplete_rows
    }

    /// Returns, for one tile of `rows`, an upper bound on the normalized distance in each row's last slot.
    fn compute_cutoffs(&self, scale: f64, rows: &[u32]) -> Cutoffs {
        let mut cutoffs = [0.0; TILE];
        for (cutoff, &row) in cutoffs.iter_mut().zip(rows) {
            *cutoff = to_upper_bound(self.squared[self.slot_range(row as usize).end - 1], scale);
        }
        cutoffs
    }

    /// Computes the distances of the pairs in `queue` and merges them into the sorted results. No pair may
    /// have been inserted before.
    pub(in crate::assign) fn insert_candidates(
        &mut self,
        view: &View,
        exact: &ExactCenters,
        queue: &mut RerankQueue,
    ) -> Result<()> {
        with_scratch!(entries: Vec<Nearest> => queue.compute_distances(view, self.rows.start, exact, |tile, i, measured| {
            let slots = self.slot_range(measured.row);
            let labels = &mut self.labels[slots.clone()];
            let squared = &mut self.squared[slots];
            let make_entry = |(&label, &squared): (&u32, &f64)| Nearest { label, squared };
            entries.clear();
            let existing = labels.iter().zip(&*squared).map(make_entry);
            entries.extend(existing.take_while(|entry| entry.label != EMPTY_SLOT.label));
            entries.extend(measured.centers.iter().zip(measured.squared).map(make_entry));
            rerank::sort_nearest(view, tile, i, exact.centers, entries, self.result_count);
            for ((label, squared), entry) in labels.iter_mut().zip(squared).zip(entries.iter()) {
                *label = entry.label;
                *squared = entry.squared;
            }
            Ok(())
        }))
    }
}

/// Some or all of the centers, packed for top-k search.
pub(crate) struct TopKCenters {
    packed: PreparedCenters,
    /// The center index of each slot.
    members: Vec<u32>,
}

#[derive(Default)]
struct Scratch {
    candidates: TopKCandidates,
    queue: RerankQueue,
    /// Approximate top-k cutoff distance of the most recently scored rows.
    typical: f32,
}

/// Plans and packs centers for top-k search.
pub(super) struct TopKPacker<'a> {
    /// The shape of the queries. Its `k` is ignored.
    pub shape: Shape,
    pub has_int8_copy: bool,
    pub normalization: &'a Normalization,
    pub exec: &'a Exec<'a>,
}

impl<'a> TopKPacker<'a> {
    /// Returns a packer for one search of the rows `data`.
    pub fn for_rows(data: &FitData<'a>) -> Self {
        Self {
            shape: data.shape(0),
            has_int8_copy: data.workspace.int8_rows().is_some(),
            normalization: &data.dataset.normalization,
            exec: data.exec,
        }
    }

    pub fn pack_all(&self, centers: &Matrix) -> Result<TopKCenters> {
        self.pack(centers, memory::collect(0..centers.len() as u32)?)
    }

    /// Packs `points`, where row `i` of `points` is the center with index `members[i]`.
    pub fn pack(&self, points: &Matrix, members: Vec<u32>) -> Result<TopKCenters> {
        let shape = Shape { k: points.len(), ..self.shape };
        let stats = ScorerStats { has_int8_copy: self.has_int8_copy, ..ScorerStats::default() };
        let plan = create_plan(shape, Usage::TopK, stats, 0);
        let groups = Groups::from_centers(points, plan.group_size, self.exec)?;
        let padding = groups.list_hidden_slots(&[]);
        let slots = Slots { centers: &groups.slot_to_center, masked: &padding, group_size: plan.group_size };
        let packed =
            PreparedCenters::without_int16(points, slots, &plan, &shape, self.normalization, self.exec)?;
        Ok(TopKCenters { packed, members })
    }
}

impl TopKCenters {
    /// Returns the `result_count` nearest of `centers` for each row. `self` must hold all of `centers`.
    pub fn search(&self, data: &FitData, centers: &Matrix, result_count: usize) -> Result<TopKResult> {
        let exact = self.packed.to_exact(centers);
        search_in_blocks(data, result_count, data.block_len(TILE, MAX_BLOCK_LEN), centers.len(), |top_k| {
            self.update_top_k(data, &exact, get_index_range(top_k.rows.len()), top_k)
        })
    }

    /// Merges these centers into the results of `rows` in `top_k`. Must be called at most once per row and
    /// set of centers.
    pub fn update_top_k(
        &self,
        data: &FitData,
        exact: &ExactCenters,
        rows: &[u32],
        top_k: &mut TopKBuffer,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let mut pending_rows = Cow::Borrowed(rows);
        with_scratch!(scratch: Scratch => self.packed.run_stages(|stage| {
            scratch.queue.clear();
            match stage {
                Stage::Bounded { scorer, has_fallback } if top_k.result_count <= tuning::MAX_SCORED_TOP_K => {
                    let centers_per_candidate = match has_fallback {
                        true if rows.len() <= tuning::BY_ROW_MAX_ROWS => tuning::BY_ROW_CENTERS_PER_CANDIDATE,
                        true => tuning::CENTERS_PER_CANDIDATE,
                        false => 1,
                    };
                    let extra_count = self.members.len() / centers_per_candidate;
                    let max_candidates = 2 * top_k.result_count + extra_count.min(MAX_EXTRA_CANDIDATES);
                    let mut stage =
                        ScoringStage { centers: self, data, scorer, exact, max_candidates, top_k, scratch };
                    pending_rows = stage.run(&pending_rows)?.into();
                }
                Stage::Int16(_) | Stage::Bounded { .. } => {}
                Stage::Float64 => {
                    for &row in pending_rows.iter() {
                        scratch.queue.push(row, self.members.iter().copied());
                        top_k.insert_candidates(data, exact, &mut scratch.queue)?;
                    }
                }
            }
            Ok(!pending_rows.is_empty())
        }))
    }
}

/// One stage of the search: applies one scorer to the pending rows.
struct ScoringStage<'a, 'b> {
    centers: &'a TopKCenters,
    data: &'a FitData<'a>,
    scorer: &'a Scorer,
    exact: &'a ExactCenters<'a>,
    max_candidates: usize,
    top_k: &'a mut TopKBuffer<'b>,
    scratch: &'a mut Scratch,
}

impl ScoringStage<'_, '_> {
    /// Searches `rows`, and returns those with a candidate overflow, whose results are left unchanged.
    fn run(&mut self, rows: &[u32]) -> Result<Vec<u32>> {
        let Self { centers, data, scorer, .. } = *self;
        let mut overflow_rows = Vec::new();
        let selection = RowSelection { view: data, base: self.top_k.rows.start, rows };
        scorer.for_each_tile(
            &centers.packed.normalization,
            data.workspace.int8_rows(),
            selection,
            &mut |first, strips| {
                let rows = &rows[first..rows.len().min(first + TILE)];
                self.search_tile(strips, rows)?;
                overflow_rows.extend(self.scratch.candidates.iter_overflow_rows().map(|i| rows[i]));
                Ok(())
            },
        )?;
        Ok(overflow_rows)
    }

    fn search_tile(&mut self, strips: &[CacheLine], rows: &[u32]) -> Result<()> {
        let scale = self.centers.packed.normalization.scale;
        let result_count = self.top_k.result_count;
        let mut query = TopKQuery {
            strips,
            n_rows: rows.len(),
            n_centers: self.centers.members.len(),
            top_k: result_count,
            typical_distance: self.scratch.typical,
            max_candidates: self.max_candidates,
        };
        self.scorer.list_top_k_candidates(
            &mut query,
            &self.top_k.compute_cutoffs(scale, rows),
            &mut self.scratch.candidates,
        );
        self.insert_best_candidates(rows, result_count)?;
        if self.scratch.candidates.by_row[..rows.len()].iter().any(|list| !list.is_empty()) {
            let cutoffs = self.top_k.compute_cutoffs(scale, rows);
            self.scorer.prune_top_k_candidates(&query, &cutoffs, &mut self.scratch.candidates);
            self.insert_best_candidates(rows, usize::MAX)?;
            self.scratch.typical =
                cutoffs[..rows.len()].iter().filter(|x| x.is_finite()).sum::<f32>() / rows.len() as f32;
        }
        Ok(())
    }

    /// Removes up to `count` lowest-scoring candidates from each row's list, and inserts them into `top_k`.
    fn insert_best_candidates(&mut self, rows: &[u32], count: usize) -> Result<()> {
        let members = &self.centers.members;
        let Scratch { candidates, queue, .. } = &mut *self.scratch;
        for (&row, list) in rows.iter().zip(&mut candidates.by_row).filter(|(_, list)| !list.is_empty()) {
            let remaining_count = list.len().saturating_sub(count);
            if remaining_count > 0 {
                list.select_nth_unstable_by(remaining_count, |a, b| b.score.total_cmp(&a.score));
            }
            queue.push(row, list.drain(remaining_count..).map(|candidate| members[candidate.slot as usize]));
        }
        self.top_k.insert_candidates(self.data, self.exact, queue)
    }
}
