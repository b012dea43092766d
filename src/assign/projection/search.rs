//! Lists the candidate centers of one block of rows. The [parent module](super) describes the algorithm.

use super::ProjectedCenters;
use super::encode::EncodedRows;
use super::shortlist::RowShortlist;
use crate::Result;
use crate::assign::plan::work::WorkCounters;
use crate::assign::rerank::RerankQueue;
use crate::assign::row_candidates::CandidatesByRow;
use crate::data::View;
use crate::kernel::error_bound::ROUND_UP;
use crate::kernel::layout::{self, CacheLine};
use crate::kernel::projection::pairs::{bound_distance, count_row_lines};
use crate::kernel::projection::prices::PricedTree;
use crate::kernel::projection::search::{BoundedCenter, NO_CENTER, TreeSearch};
use crate::kernel::projection::{PANEL, count_point_values, get_squared_norm};
use crate::kernel::tile::Rows;
use crate::kernel::{LANES, TILE};
use crate::runtime::executor::chunk_ranges;
use crate::runtime::memory::{self, with_scratch};
use std::cell::Cell;
use std::ops::Range;

/// Maximum elements in a batch of rows that are sorted together. It limits the memory of a task. In a larger
/// batch, the rows of a strip are nearer to each other, so more of the tree is pruned.
const MAX_BATCH_ELEMENTS: usize = 1 << 18;
/// Maximum elements in the batches of all threads, 16 MB of the guaranteed 64.
const MAX_TOTAL_BATCH_ELEMENTS: usize = 1 << 22;
/// Elements in a batch of a minimum-cost search. Its candidates depend on the other rows of a strip, so the
/// batch must not depend on the thread count. This is the share of one of 64 threads.
const MIN_COST_BATCH_ELEMENTS: usize = MAX_TOTAL_BATCH_ELEMENTS / 64;
/// Maximum (row, center) pairs that wait for the rerank. It limits the memory of a task.
const MAX_PENDING_PAIRS: usize = 1 << 16;

/// The labels of a block. The search and the rerank both write them.
pub(super) type LabelCells<'a> = &'a [Cell<u32>];

/// Whether a search for the nearest center writes the labels of unambiguous rows, and whether it reads them.
#[derive(Clone, Copy)]
pub(super) enum LabelAccess<'a> {
    /// Every row is passed to the rerank.
    None,
    Write(LabelCells<'a>),
    /// The previous label of a row is assumed to be near it, which replaces the first step of the tree
    /// search.
    Update(LabelCells<'a>),
}

/// The centers that a search lists for each row.
#[derive(Clone, Copy)]
pub(super) enum SearchGoal<'a> {
    Nearest {
        result_count: usize,
    },
    /// Those within the row's normalized squared distance in `squared_limits`, which covers the searched
    /// block.
    Range {
        squared_limits: &'a [f32],
    },
    /// Those of the `result_count` lowest priced distances whose cost is within `margins[best center]` of the
    /// lowest. The centers of minimum cost are always listed. Others may be missing.
    MinCost {
        tree: &'a PricedTree,
        margins: &'a [f32],
        result_count: usize,
    },
}

impl SearchGoal<'_> {
    fn result_count(self) -> usize {
        match self {
            Self::Nearest { result_count } | Self::MinCost { result_count, .. } => result_count,
            Self::Range { .. } => 0,
        }
    }
}

/// A search of `centers` with the rows of `view`.
#[derive(Clone, Copy)]
pub(super) struct ProjectedSearch<'a> {
    pub view: &'a View<'a>,
    pub centers: &'a ProjectedCenters,
    pub goal: SearchGoal<'a>,
    /// The rows that are sorted together. It affects the counted work.
    pub batch_len: usize,
    /// The distances of a row's later candidates are counted but not computed. Only a probe sets a limit,
    /// because the shortlists are then incomplete.
    pub max_candidate_count: usize,
}

/// The rows that are sorted together. Their indices are relative to the first.
#[derive(Default)]
struct Batch {
    encoded: EncodedRows,
    /// For each row, its leaf in the high half and its index in the low half.
    sort_keys: Vec<u64>,
    sorted_rows: Vec<u32>,
}

/// Up to `LANES` `rows` of the batch `encoded`, which starts at row `batch_start` of the block.
#[derive(Clone, Copy)]
struct Strip<'a> {
    encoded: &'a EncodedRows,
    rows: &'a [u32],
    batch_start: usize,
}

#[derive(Default)]
struct StripScratch {
    projected: Vec<CacheLine>,
    search: TreeSearch,
    shortlists: [RowShortlist; LANES],
}

/// The shortlists that wait for the rerank, which reads their rows in ascending order.
#[derive(Default)]
struct PendingPairs {
    by_row: CandidatesByRow,
    count: usize,
    queue: RerankQueue,
}

impl PendingPairs {
    fn push(&mut self, row: usize, centers: &[BoundedCenter]) {
        centers.iter().for_each(|center| self.by_row.push(row as u32, center.center));
        self.count += centers.len();
    }

    fn move_to_queue(&mut self) -> &mut RerankQueue {
        self.count = 0;
        self.queue.clear();
        self.by_row.drain(|row, centers| self.queue.push(row, centers));
        &mut self.queue
    }
}

impl<'a> ProjectedSearch<'a> {
    pub fn new(view: &'a View<'a>, centers: &'a ProjectedCenters, goal: SearchGoal<'a>) -> Self {
        let batch_elements = match goal {
            SearchGoal::MinCost { .. } => MIN_COST_BATCH_ELEMENTS,
            _ => MAX_BATCH_ELEMENTS.min(MAX_TOTAL_BATCH_ELEMENTS / view.exec.thread_count()),
        };
        let batch_len = batch_elements.div_ceil(view.dim).next_multiple_of(TILE);
        Self { view, centers, goal, batch_len, max_candidate_count: usize::MAX }
    }

    /// Passes the shortlists of `rows` to `rerank`, apart from those that decide a label. Row indices are
    /// relative to `rows.start`.
    ///
    /// In the returned counters, `scored` counts projected pairs and `rescored` counts float32 distances.
    pub fn search_block(
        &self,
        rows: Range<usize>,
        labels: LabelAccess,
        rerank: &mut dyn FnMut(&mut RerankQueue) -> Result<()>,
    ) -> Result<WorkCounters> {
        let previous_labels = match labels {
            LabelAccess::Update(labels) => Some(labels),
            _ => None,
        };
        let mut pending = PendingPairs::default();
        let mut visited_count = 0;
        let row_count = rows.len();
        self.for_each_shortlist(rows, previous_labels, &mut |row, shortlist| {
            labels.write_or_defer(row, shortlist, &mut pending);
            visited_count += 1;
            // The rows of a batch are reranked while they are in cache.
            let ends_batch = visited_count % self.batch_len == 0 || visited_count == row_count;
            if ends_batch || pending.count >= MAX_PENDING_PAIRS {
                rerank(pending.move_to_queue())
            } else {
                Ok(())
            }
        })
    }

    /// Calls `visit` with the shortlist of each of `rows`, batch by batch, and in any order within a batch.
    /// Row indices and the counters are those of [`Self::search_block`].
    pub fn for_each_shortlist(
        &self,
        rows: Range<usize>,
        previous_labels: Option<LabelCells>,
        visit: &mut dyn FnMut(usize, &mut RowShortlist) -> Result<()>,
    ) -> Result<WorkCounters> {
        let mut work = WorkCounters::default();
        with_scratch!(scratch: (Batch, StripScratch) => {
            let (batch, scratch) = scratch;
            chunk_ranges(rows.len(), self.batch_len).try_for_each(|range| {
                self.load_batch(rows.start + range.start..rows.start + range.end, batch)?;
                for strip_rows in batch.sorted_rows.chunks(LANES) {
                    self.view.exec.check_cancelled()?;
                    let strip = Strip { encoded: &batch.encoded, rows: strip_rows, batch_start: range.start };
                    work.add(self.search_strip(strip, previous_labels, scratch)?);
                    for (&row, shortlist) in strip_rows.iter().zip(&mut scratch.shortlists) {
                        visit(range.start + row as usize, shortlist)?;
                    }
                }
                Ok::<_, crate::Error>(())
            })
        })?;
        Ok(work)
    }

    /// Encodes `rows`, and sorts them by their leaf.
    fn load_batch(
        &self,
        rows: Range<usize>,
        Batch { encoded, sort_keys, sorted_rows }: &mut Batch,
    ) -> Result<()> {
        let ProjectedCenters { basis, tree, .. } = self.centers;
        let mut outputs = encoded.split_into_tiles(basis, rows.len())?;
        self.view.for_each_tile(rows.clone(), |_, tile| {
            let out = outputs.next().expect("there must be one output per tile");
            out.encode(basis, tile, &self.view.dataset.normalization)
        })?;
        drop(outputs);
        let points = encoded.points.chunks_exact(count_point_values(basis.direction_count()));
        sort_keys.clear();
        let make_key = |(point, row)| (tree.find_leaf(point) as u64) << u32::BITS | row as u64;
        sort_keys.extend(points.zip(0..rows.len()).map(make_key));
        sort_keys.sort_unstable();
        sorted_rows.clear();
        sorted_rows.extend(sort_keys.iter().map(|&key| key as u32));
        Ok(())
    }

    /// Fills `scratch.shortlists` for the rows of one strip.
    fn search_strip(
        &self,
        Strip { encoded, rows, batch_start }: Strip,
        previous_labels: Option<LabelCells>,
        StripScratch { projected, search, shortlists }: &mut StripScratch,
    ) -> Result<WorkCounters> {
        let ProjectedCenters { basis, tree, normalized_centers } = self.centers;
        let tree = if let SearchGoal::MinCost { tree: priced, .. } = self.goal { &priced.tree } else { tree };
        let result_count = self.goal.result_count();
        let len = rows.len();
        let point_len = count_point_values(basis.direction_count());
        let strip = memory::get_scratch_slice(projected, point_len)?;
        let values = bytemuck::cast_slice(&encoded.points);
        layout::load_words(&Rows { values, dim: point_len, ids: rows, len }, strip);
        let row_lines = count_row_lines(self.view.dim);
        let get_row = |&row: &u32| &encoded.normalized[row as usize * row_lines..][..row_lines];
        let get_block_row = |lane: usize| batch_start + rows[lane.min(len - 1)] as usize;
        match (self.goal, previous_labels) {
            (SearchGoal::Range { .. }, _) => search.set_best_centers([NO_CENTER; LANES]),
            (_, Some(labels)) => {
                search.set_best_centers(std::array::from_fn(|lane| labels[get_block_row(lane)].get()))
            }
            // One center and its margin already give a cutoff.
            (SearchGoal::MinCost { margins, .. }, None) if margins[0].is_finite() => {
                search.find_best_centers(tree, strip, 1, rows.iter().map(get_row))
            }
            (_, None) => search.find_best_centers(tree, strip, result_count, rows.iter().map(get_row)),
        }

        let insert_center = |shortlist: &mut RowShortlist, lane: usize, center: u32| {
            let center_lines = &normalized_centers[center as usize * row_lines..][..row_lines];
            let bounds = bound_distance(get_row(&rows[lane]), get_squared_norm(strip, lane), center_lines);
            match self.goal {
                SearchGoal::MinCost { tree, margins, .. } => {
                    shortlist.insert(center, tree.add_price(center, bounds), Some(margins[center as usize]))
                }
                _ => shortlist.insert(center, bounds, None),
            }
        };
        let mut cutoffs = [0.0; LANES];
        let mut distance_count = 0;
        for (lane, shortlist) in shortlists[..len].iter_mut().enumerate() {
            let max_distance = match self.goal {
                SearchGoal::Range { squared_limits } => squared_limits[get_block_row(lane)].sqrt() * ROUND_UP,
                _ => f32::INFINITY,
            };
            shortlist.reset(result_count, max_distance);
            for center in search.iter_best_centers(lane) {
                insert_center(shortlist, lane, center);
                distance_count += 1;
            }
            cutoffs[lane] = shortlist.cutoff();
        }

        search.list_candidates(tree, strip, &cutoffs);
        for (lane, (shortlist, candidates)) in
            shortlists[..len].iter_mut().zip(&mut search.candidates).enumerate()
        {
            move_lowest_bounds_first(candidates, result_count);
            for (index, candidate) in candidates.iter().enumerate() {
                let is_within_cutoff = candidate.lower <= shortlist.cutoff();
                distance_count += usize::from(is_within_cutoff);
                if is_within_cutoff && index < self.max_candidate_count {
                    insert_center(shortlist, lane, candidate.center);
                }
            }
        }
        Ok(WorkCounters {
            scored: len * PANEL * search.panel_count,
            rescored: distance_count,
            ..WorkCounters::default()
        })
    }
}

impl LabelAccess<'_> {
    /// Writes the label of `row` if `shortlist` decides it, and otherwise appends the shortlist to `pending`.
    fn write_or_defer(self, row: usize, shortlist: &mut RowShortlist, pending: &mut PendingPairs) {
        // The rerank reports a row that is not finite, even if there is only one center.
        let is_finite = shortlist.cutoff().is_finite();
        match (self, shortlist.prune_centers()) {
            (Self::Write(labels) | Self::Update(labels), [nearest]) if is_finite => {
                labels[row].set(nearest.center)
            }
            (_, centers) => pending.push(row, centers),
        }
    }
}

/// Moves the candidates that are most likely to lower the cutoff to the front. A full sort would cost more
/// than the distances that it saves.
fn move_lowest_bounds_first(candidates: &mut [BoundedCenter], result_count: usize) {
    /// The front has one entry per result, and one for this many candidates.
    const CANDIDATES_PER_FRONT_ENTRY: usize = 16;
    let front_count = result_count + candidates.len() / CANDIDATES_PER_FRONT_ENTRY;
    if result_count > 0 && candidates.len() / 2 > front_count {
        candidates.select_nth_unstable_by(front_count, |a, b| a.lower.total_cmp(&b.lower));
    }
}
