//! Labels one block of rows, using higher precision only for ambiguous rows.
//!
//! The plan's scorer runs first, and the candidates on its shortlist are reranked in float64. Rows with a
//! candidate overflow (more candidates than the shortlist accepts) repeat both steps with the float32
//! fallback. Rows that still overflow are reranked against every center that their bounds do not prune. The
//! block's bounds are valid after each step.

use super::block::Block;
use super::encode::{RowSelection, get_following_rows};
use super::int16_scorer::Int16Scorer;
use super::plan::tuning;
use super::plan::work::WorkCounters;
use super::prepared::{PreparedCenters, Stage};
use super::prepared_plan::PreparedPlan;
use super::rerank::{MAX_QUEUED_PAIRS, RerankQueue, RerankResult};
use super::row_candidates::CandidatesByRow;
use super::scorer::Scorer;
use crate::Result;
use crate::data::{View, get_index_range};
use crate::kernel::error_bound::{MAX_LOWER_BOUND, to_lower_bound, to_upper_bound};
use crate::kernel::f64::tile_distances::ExactCenters;
use crate::kernel::layout::CacheLine;
use crate::kernel::query::shortlist::{Candidate, Shortlist};
use crate::kernel::query::top1::{BestCandidates, Query};
use crate::kernel::scorer::int16::Margins;
use crate::kernel::tile::compute_median;
use crate::kernel::{LANES, PrefetchRange, TILE, bounds};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory::with_scratch;

/// The centers of one pass, packed for the plan's scorer and its fallback.
pub(super) struct Cascade<'a> {
    prepared: &'a PreparedPlan<'a>,
    centers: PreparedCenters,
    exact: ExactCenters<'a>,
}

/// Selects which rows of a block are labeled, and with what accuracy.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LabelMode {
    /// All rows, with no prior bounds. The int16 scorer also estimates the fraction of rows that bounds would
    /// leave active if each center had shifted by about `drift` relative to the others.
    All { drift: f64 },
    /// The rows that the block's bounds do not prune.
    Active,
    /// All rows, with work counters that are independent of previously scored blocks.
    Probe,
    /// All rows, without reranking the ambiguous rows of int8. The bounds are replaced by estimated distances
    /// to the two nearest centers, which are independent of other rows. Requires a single group.
    Estimate,
}

#[derive(Default)]
struct Scratch {
    shortlist: Shortlist,
    rerank_queue: RerankQueue,
    /// The rows that the next scorer processes.
    active_rows: Vec<u32>,
    group_rows: Vec<u32>,
    rows_by_group: Vec<Vec<u32>>,
    /// Per row: the group that it was scored against first.
    first_group: Vec<u32>,
    /// Per row: a lower bound on the distance to its best candidate.
    best_lower: Vec<f32>,
    candidates: CandidatesByRow,
    /// Approximate distance from the most recently scored rows to their nearest centers.
    typical: f32,
}

impl<'a> Cascade<'a> {
    /// Packs `centers`. `duplicates` lists the centers to hide because they equal a center of lower index.
    pub fn new(prepared: &'a PreparedPlan<'a>, centers: &'a Matrix, duplicates: &[u32]) -> Result<Self> {
        let packed = PreparedCenters::new(prepared, centers, duplicates)?;
        Ok(Self { prepared, exact: packed.to_exact(centers), centers: packed })
    }

    pub fn exact(&self) -> &ExactCenters<'a> {
        &self.exact
    }

    /// Updates the labels and bounds of `block`. `view` must be the prepared plan's view, or a sample of it
    /// if the plan has no row copy of its own.
    pub fn label_block(&self, view: &View, block: &mut Block, mode: LabelMode) -> Result<WorkCounters> {
        with_scratch!(scratch: Scratch => {
            scratch.shortlist.candidates.clear();
            scratch.shortlist.overflows.clear();
            scratch.rerank_queue.clear();
            if mode == LabelMode::Probe {
                scratch.typical = 0.0;
            }
            scratch.best_lower.resize(block.labels.len(), 0.0);
            let work = WorkCounters::default();
            let next_tile = PrefetchRange::default();
            let mut task = BlockTask { cascade: self, view, block, mode, scratch, work, next_tile };
            task.run().map(|()| task.work)
        })
    }
}

/// The state of the cascade for one block.
struct BlockTask<'a, 'b> {
    cascade: &'a Cascade<'a>,
    view: &'a View<'a>,
    block: &'a mut Block<'b>,
    mode: LabelMode,
    scratch: &'a mut Scratch,
    work: WorkCounters,
    /// The dataset rows to prefetch while the current tile is scored. Empty unless rows are read in order.
    next_tile: PrefetchRange,
}

/// Whether a group contains the row's assigned center and is scored first, or is scored later, when the row
/// already has a best candidate.
#[derive(Clone, Copy, PartialEq)]
enum GroupRole {
    Assigned,
    Other,
}

impl BlockTask<'_, '_> {
    fn run(&mut self) -> Result<()> {
        let mut is_first = true;
        self.cascade.centers.run_stages(|stage| {
            match stage {
                Stage::Int16(scorer) => self.work.scored = self.label_with_int16(scorer)?,
                Stage::Bounded { scorer, .. } if is_first => self.work.scored = self.score_block(scorer)?,
                Stage::Bounded { scorer, .. } => self.work.rescored += self.score_active_rows(scorer)?,
                Stage::Float64 => return self.rerank_active_groups().map(|()| false),
            }
            is_first = false;
            self.rerank_shortlist()?;
            Ok(self.activate_overflow_rows())
        })
    }

    /// Scores the rows that `mode` selects. Returns the number of (row, center) pairs scored.
    fn score_block(&mut self, scorer: &Scorer) -> Result<usize> {
        let pair_count = if self.mode == LabelMode::Active && self.is_active_fraction_low() {
            self.score_active_rows(scorer)?
        } else {
            self.score_all_rows(scorer)?
        };
        if self.mode == LabelMode::Estimate && matches!(scorer, Scorer::Int8(_)) {
            self.convert_bounds_to_estimates();
        }
        Ok(pair_count)
    }

    /// Labels the rows that `mode` selects, and resets the bounds of those with a candidate overflow. Returns
    /// the number of (row, center) pairs scored.
    fn label_with_int16(&mut self, scorer: &Int16Scorer) -> Result<usize> {
        let prepared = self.cascade.prepared;
        let row_count = if self.mode == LabelMode::Active && self.is_active_fraction_low() {
            let Scratch { active_rows, shortlist, .. } = &mut *self.scratch;
            scorer.label_rows(prepared, active_rows, self.block, shortlist)?;
            active_rows.len()
        } else {
            let margins = scorer.label_block(prepared, self.view, self.block, &mut self.scratch.shortlist)?;
            self.estimate_active_fraction(&margins, scorer.grid.scale());
            self.block.rows.len()
        };
        for Candidate { row, .. } in self.scratch.shortlist.overflows.iter() {
            self.block.upper[row as usize] = f32::INFINITY;
            self.block.lower[row as usize] = 0.0;
        }
        Ok(row_count * prepared.shape.k)
    }

    /// Lists the active rows, and returns whether gathering them costs less than scoring all rows.
    fn is_active_fraction_low(&mut self) -> bool {
        let total_pair_count = self.block.rows.len() * self.cascade.prepared.groups.len();
        let active_pair_count = self.block.list_active_rows(&mut self.scratch.active_rows);
        // Sparse rows are always read individually, so gathering them has no extra cost.
        self.view.is_sparse()
            || active_pair_count as f32 <= tuning::MAX_ACTIVE_FRACTION * total_pair_count as f32
    }

    /// Replaces `active_rows` with the overflow rows whose unlisted candidates may be nearest. Returns
    /// whether there is at least one.
    fn activate_overflow_rows(&mut self) -> bool {
        let Scratch { active_rows, shortlist, .. } = &mut *self.scratch;
        active_rows.clear();
        let may_be_nearest = |overflow: &Candidate| overflow.lower <= self.block.upper[overflow.row as usize];
        active_rows.extend(shortlist.overflows.iter().filter(may_be_nearest).map(|overflow| overflow.row));
        shortlist.overflows.clear();
        active_rows.sort_unstable();
        active_rows.dedup();
        !active_rows.is_empty()
    }

    /// Scores one tile of `rows` against `group`, and updates `best` and the shortlist.
    fn score_tile(
        &mut self,
        scorer: &Scorer,
        strips: &[CacheLine],
        rows: &[u32],
        group: usize,
        mut max_candidates: usize,
        best: &mut BestCandidates,
    ) {
        let prepared = self.cascade.prepared;
        let Scratch { shortlist, typical, .. } = &mut *self.scratch;
        let mut typical = *typical;
        if self.mode == LabelMode::Estimate && matches!(scorer, Scorer::Int8(_)) {
            typical = 0.0;
            max_candidates = 0;
        } else if shortlist.candidates.len() >= MAX_QUEUED_PAIRS {
            max_candidates = 0;
        }
        let query = Query {
            strips,
            rows,
            slots: prepared.groups.slots(group),
            typical_distance: typical,
            max_candidates,
            prefetch_range: self.next_tile.get_part(group, prepared.groups.len()),
        };
        scorer.search_top1(&query, best, shortlist);
    }

    fn update_typical_distance(&mut self, upper: &[f32]) {
        self.scratch.typical = compute_median([0, 1, 2].map(|i| upper[i.min(upper.len() - 1)].into())) as f32;
    }

    /// Scores every row against every center. Returns the number of (row, center) pairs scored.
    fn score_all_rows(&mut self, scorer: &Scorer) -> Result<usize> {
        let prepared = self.cascade.prepared;
        let n_rows = self.block.rows.len();
        let groups = &prepared.groups;
        let stride = self.block.labels.len();
        let max_candidates = scorer.max_candidates_in_full_scan(prepared);
        let reads_dataset = prepared.shape.has_long_rows()
            && !(matches!(scorer, Scorer::Int8(_)) && prepared.data.workspace.int8_rows().is_some());
        scorer.for_each_tile(
            &self.cascade.centers.normalization,
            prepared.data.workspace.int8_rows(),
            RowSelection::from_range(self.view, self.block.rows.clone()),
            &mut |first, strips| {
                let rows = &get_index_range(n_rows.min(first + TILE))[first..];
                let lanes = TILE.min(stride - first);
                if reads_dataset {
                    let start = self.block.rows.start + first;
                    self.next_tile = get_following_rows(self.view, start..start + rows.len());
                }
                let mut best = BestCandidates::EMPTY;
                for group in 0..groups.len() {
                    self.score_tile(scorer, strips, rows, group, max_candidates, &mut best);
                    self.block.lower[group * stride + first..][..lanes]
                        .copy_from_slice(&best.others_lower[..lanes]);
                }
                groups.map_slots_to_centers(&best.slot[..lanes], &mut self.block.labels[first..]);
                self.block.upper[first..][..lanes].copy_from_slice(&best.upper[..lanes]);
                self.scratch.best_lower[first..][..lanes].copy_from_slice(&best.lower[..lanes]);
                self.update_typical_distance(&best.upper[..rows.len()]);
                Ok(())
            },
        )?;
        self.next_tile = PrefetchRange::default();
        Ok(n_rows * prepared.shape.k)
    }

    /// Estimates how many of the `LANES` sampled rows bounds would leave active per pass. A row stays pruned
    /// until the cumulative drift exceeds the margin between its two nearest centers.
    fn estimate_active_fraction(&mut self, margins: &Margins, grid_scale: f64) {
        let LabelMode::All { drift } = self.mode else { return };
        let drift = (drift * grid_scale) as f32;
        let margin_ratios = margins.gap.iter().zip(margins.upper).map(|(gap, upper)| gap / upper);
        self.work.sampled_active =
            margin_ratios.map(|margin| if margin > drift { drift / margin } else { 1.0 }).sum();
        self.work.sampled = LANES;
    }

    /// Scores each active row against its assigned group, then against the other groups that its bounds do
    /// not prune. Returns the number of (row, center) pairs scored.
    fn score_active_rows(&mut self, scorer: &Scorer) -> Result<usize> {
        let groups = &self.cascade.prepared.groups;
        let active_rows = std::mem::take(&mut self.scratch.active_rows);
        let pair_count = if groups.len() == 1 {
            self.score_group(scorer, 0, &active_rows, GroupRole::Assigned)?
        } else {
            self.score_assigned_groups(scorer, &active_rows)?
                + self.score_other_groups(scorer, &active_rows)?
        };
        self.scratch.active_rows = active_rows;
        Ok(pair_count)
    }

    fn score_assigned_groups(&mut self, scorer: &Scorer, active_rows: &[u32]) -> Result<usize> {
        let groups = &self.cascade.prepared.groups;
        let mut rows_by_group = std::mem::take(&mut self.scratch.rows_by_group);
        rows_by_group.resize_with(groups.len(), Vec::new);
        rows_by_group.iter_mut().for_each(Vec::clear);
        self.scratch.first_group.clear();
        self.scratch.first_group.resize(self.block.labels.len(), bounds::SKIP_ALL_GROUPS);
        for &row in active_rows {
            let group = groups.group_index(self.block.labels[row as usize]);
            self.scratch.first_group[row as usize] = group as u32;
            rows_by_group[group].push(row);
        }
        let score =
            |(group, rows): (usize, &Vec<u32>)| self.score_group(scorer, group, rows, GroupRole::Assigned);
        let pair_count = rows_by_group.iter().enumerate().map(score).sum();
        self.scratch.rows_by_group = rows_by_group;
        pair_count
    }

    fn score_other_groups(&mut self, scorer: &Scorer, active_rows: &[u32]) -> Result<usize> {
        let mut group_rows = std::mem::take(&mut self.scratch.group_rows);
        let mut pair_count = 0;
        for group in (0..self.cascade.prepared.groups.len()).filter(|_| !active_rows.is_empty()) {
            let upper = &*self.block.upper;
            let lower = self.block.lower_bounds(group);
            bounds::find_rows_for_group(
                upper,
                lower,
                &self.scratch.first_group,
                group as u32,
                &mut group_rows,
            );
            pair_count += self.score_group(scorer, group, &group_rows, GroupRole::Other)?;
        }
        self.scratch.group_rows = group_rows;
        Ok(pair_count)
    }

    /// Scores `rows` against `group` and updates their labels and bounds. Returns the number of pairs scored.
    fn score_group(&mut self, scorer: &Scorer, group: usize, rows: &[u32], role: GroupRole) -> Result<usize> {
        if rows.is_empty() {
            return Ok(0);
        }
        let prepared = self.cascade.prepared;
        let mut best = BestCandidates::EMPTY;
        scorer.for_each_tile(
            &self.cascade.centers.normalization,
            prepared.data.workspace.int8_rows(),
            RowSelection { view: self.view, base: self.block.rows.start, rows },
            &mut |first, strips| {
                let rows = &rows[first..rows.len().min(first + TILE)];
                best.lower.fill(f32::INFINITY);
                for (i, row) in rows.iter().map(|&row| row as usize).enumerate() {
                    best.upper[i] = self.block.upper[row];
                    if role == GroupRole::Other {
                        best.slot[i] = prepared.groups.center_to_slot[self.block.labels[row] as usize];
                        best.lower[i] = self.scratch.best_lower[row];
                    }
                }
                self.score_tile(
                    scorer,
                    strips,
                    rows,
                    group,
                    scorer.max_candidates(self.cascade.prepared),
                    &mut best,
                );
                for (i, row) in rows.iter().map(|&row| row as usize).enumerate() {
                    self.block.labels[row] = prepared.groups.slot_to_center[best.slot[i] as usize];
                    self.block.upper[row] = best.upper[i];
                    self.scratch.best_lower[row] = best.lower[i];
                    *self.block.lower_bound_mut(group, row) = best.others_lower[i];
                }
                self.update_typical_distance(&best.upper[..rows.len()]);
                Ok(())
            },
        )?;
        Ok(rows.len() * prepared.groups.members(group).len())
    }

    /// Replaces the int8 bounds with the midpoints of their intervals. Overflow rows whose lower bound is
    /// below `ESTIMATE_MIN_BOUND_RATIO` times their upper bound are passed on to the fallback.
    fn convert_bounds_to_estimates(&mut self) {
        debug_assert_eq!(self.cascade.prepared.groups.len(), 1);
        let Scratch { shortlist, best_lower, .. } = &mut *self.scratch;
        let block = &mut *self.block;
        shortlist
            .candidates
            .iter()
            .for_each(|candidate| block.include_in_lower_bound(0, candidate.row as usize, candidate.lower));
        shortlist.candidates.clear();
        let overflows: Vec<Candidate> = shortlist.overflows.iter().collect();
        shortlist.overflows.clear();
        let is_imprecise = |row: usize| best_lower[row] < tuning::ESTIMATE_MIN_BOUND_RATIO * block.upper[row];
        overflows
            .into_iter()
            .filter(|overflow| is_imprecise(overflow.row as usize))
            .for_each(|overflow| shortlist.overflows.push(overflow));
        for ((nearest, second), &lower) in
            block.upper.iter_mut().zip(block.lower.iter_mut()).zip(&*best_lower)
        {
            let error = 0.5 * (nearest.min(MAX_LOWER_BOUND) - lower);
            *nearest = lower + error;
            *second += error;
        }
        shortlist.overflows.iter().for_each(|overflow| block.upper[overflow.row as usize] = f32::INFINITY);
    }

    /// Reranks the shortlisted candidates whose lower bound does not exceed the row's upper bound. The other
    /// candidates are included in their groups' lower bounds.
    fn rerank_shortlist(&mut self) -> Result<()> {
        let groups = &self.cascade.prepared.groups;
        let Scratch { shortlist, candidates, rerank_queue, .. } = &mut *self.scratch;
        for candidate in shortlist.candidates.iter() {
            let center = groups.slot_to_center[candidate.slot as usize];
            if candidate.lower > self.block.upper[candidate.row as usize] {
                self.block.include_in_lower_bound(
                    groups.group_index(center),
                    candidate.row as usize,
                    candidate.lower,
                );
            } else {
                candidates.push(candidate.row, center);
            }
        }
        shortlist.candidates.clear();
        candidates
            .drain(|row, centers| rerank_queue.push(row, centers.chain([self.block.labels[row as usize]])));
        self.flush_rerank_queue()
    }

    /// Reranks each active row against all centers of its assigned group and of its active groups.
    fn rerank_active_groups(&mut self) -> Result<()> {
        let groups = &self.cascade.prepared.groups;
        for index in 0..self.scratch.active_rows.len() {
            let row = self.scratch.active_rows[index] as usize;
            let assigned_group = groups.group_index(self.block.labels[row]);
            let upper = self.block.upper[row];
            let may_be_nearest = |&group: &usize| {
                let bound = self.block.lower_bound_mut(group, row);
                let may_be_nearest = group == assigned_group || *bound <= upper;
                *bound = if may_be_nearest { MAX_LOWER_BOUND } else { *bound };
                may_be_nearest
            };
            let centers = (0..groups.len()).filter(may_be_nearest).flat_map(|group| groups.members(group));
            self.scratch.rerank_queue.push(row as u32, centers.copied());
            if self.scratch.rerank_queue.len() >= MAX_QUEUED_PAIRS {
                self.flush_rerank_queue()?;
            }
        }
        self.flush_rerank_queue()
    }

    /// Reranks the queued rows, and sets their labels and bounds from the float64 distances.
    fn flush_rerank_queue(&mut self) -> Result<()> {
        let groups = &self.cascade.prepared.groups;
        let scale = self.view.dataset.normalization.scale;
        let block = &mut *self.block;
        let rerank_queue = &mut self.scratch.rerank_queue;
        self.work.reranked += rerank_queue.len();
        rerank_queue.rerank(
            self.view,
            block.rows.start,
            &self.cascade.exact,
            |RerankResult { row, nearest, centers, squared }| {
                block.labels[row] = nearest.label;
                block.upper[row] = to_upper_bound(nearest.squared, scale);
                for (&center, &squared) in centers.iter().zip(squared).filter(|pair| *pair.0 != nearest.label)
                {
                    block.include_in_lower_bound(
                        groups.group_index(center),
                        row,
                        to_lower_bound(squared, scale),
                    );
                }
            },
        )
    }
}
