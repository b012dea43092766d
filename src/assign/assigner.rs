//! The [`Assigner`] trait, through which every algorithm computes labels, and the shared block-wise pass.

use super::moves::{Move, Moves, Pass};
use super::plan::tuning::{self, Mechanism};
use super::plan::work::WorkCounters;
use super::plan::{Plan, Pruning};
use super::prepared_plan::PreparedPlan;
use crate::Result;
use crate::data::View;
use crate::kernel::bounds::{self, MAX_BLOCK_ROWS};
use crate::kernel::f64::tile_distances::ExactCenters;
use crate::kernel::{LANES, TILE};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory::with_scratch;
use std::iter::repeat;
use std::ops::Range;
use std::sync::Mutex;

/// The centers of one pass.
#[derive(Clone, Copy)]
pub(crate) struct Centers<'a> {
    pub points: &'a Matrix,
    /// Squared displacement of each center since the previous pass. Empty on the first pass.
    pub squared_shifts: &'a [f64],
}

/// Callback that runs a [`Pass`] and consumes its moves. The second argument holds the same centers, prepared
/// for float64 distance computation.
pub(crate) type MoveSink<'a> = dyn FnMut(Pass, &ExactCenters) -> Result<()> + 'a;

/// Maintains the labels of a set of rows across center updates.
pub(crate) trait Assigner: Send {
    /// Labels every row with its nearest center. `sink` must run every block of the pass that it receives.
    fn assign(&mut self, centers: Centers, sink: &mut MoveSink) -> Result<WorkCounters>;

    /// Replaces `plan.scorer` with `plan.fallback` if the assigner's state stays valid. Returns the new plan,
    /// or `None` if the assigner does not support the switch.
    fn switch_to_fallback(&mut self) -> Option<Plan> {
        None
    }

    fn labels(&self) -> &Labels;

    /// Moves the labels out. The assigner must not be used afterward.
    fn take_labels(&mut self) -> Labels;

    /// Upper bound on each row's normalized distance to its assigned center, or `None` if the assigner stores
    /// no bounds.
    fn upper_bounds(&self) -> Option<&[f32]> {
        None
    }
}

#[derive(Default)]
pub(crate) struct Labels {
    /// One label per row, padded to a multiple of `LANES`.
    values: Vec<u32>,
    n_rows: usize,
    /// Counters of the previous pass. `None` before the first pass, when all rows are unassigned.
    last_work: Option<WorkCounters>,
}

impl Labels {
    pub fn new(view: &View) -> Result<Self> {
        Ok(Self {
            values: view.exec.allocate_zeroed(view.n_rows.next_multiple_of(LANES))?,
            n_rows: view.n_rows,
            last_work: None,
        })
    }

    pub fn as_slice(&self) -> &[u32] {
        &self.values[..self.n_rows]
    }

    pub fn into_vec(mut self) -> Vec<u32> {
        self.values.truncate(self.n_rows);
        self.values
    }

    /// Returns the indices of the centers that equal a center of lower index, or an empty list if the search
    /// is unlikely to be amortized. A duplicate is never assigned a row, but makes rows ambiguous.
    pub(super) fn find_duplicates_to_hide(
        &self,
        prepared: &PreparedPlan,
        centers: &Matrix,
    ) -> Result<Vec<u32>> {
        // A tied row adds two pairs to `reranked`, or one group of centers to `rescored`.
        let were_ties_common = |work: WorkCounters| work.reranked + work.rescored > self.n_rows / LANES;
        let is_amortized =
            self.n_rows >= tuning::HIDE_DUPLICATES_MIN_ROWS && self.last_work.is_none_or(were_ties_common);
        if !is_amortized || !prepared.shape.is_enabled(Mechanism::HideDuplicates) {
            return Ok(Vec::new());
        }
        super::groups::find_duplicates(centers, prepared.data.exec)
    }

    /// Passes `sink` a [`Pass`] that calls `label(rows, labels, state)` to update the labels of each block.
    /// `states` yields one state per block. Returns the counters summed over all blocks.
    pub(super) fn run_pass<B: Send>(
        &mut self,
        prepared: &PreparedPlan,
        exact: &ExactCenters,
        states: impl Iterator<Item = B>,
        sink: &mut MoveSink,
        label: impl Fn(Range<usize>, &mut [u32], &mut B) -> Result<WorkCounters> + Sync,
    ) -> Result<WorkCounters> {
        let view = &prepared.data.view;
        view.count_pass();
        let cycles = view.estimate_read_cycles().saturating_mul(1 + prepared.shape.k / LANES);
        self.run_blocks(compute_block_len(prepared), cycles, &mut |pass| sink(pass, exact), states, label)
    }

    /// Passes `sink` a [`Pass`] that sets the labels to `precomputed`, without scoring.
    pub fn apply_precomputed(
        &mut self,
        view: &View,
        precomputed: &[u32],
        centers: &Matrix,
        sink: &mut MoveSink,
    ) -> Result<WorkCounters> {
        let block_len = view.block_len(MAX_BLOCK_ROWS / 4, MAX_BLOCK_ROWS);
        let exact = ExactCenters::new(centers);
        self.run_blocks(
            block_len,
            view.n_rows,
            &mut |pass| sink(pass, &exact),
            repeat(()),
            |rows, labels, ()| {
                labels[..rows.len()].copy_from_slice(&precomputed[rows]);
                Ok(WorkCounters::default())
            },
        )
    }

    /// Splits the rows into blocks of `block_len` and calls `run` with the resulting [`Pass`].
    fn run_blocks<B: Send>(
        &mut self,
        block_len: usize,
        cycles: usize,
        run: &mut dyn FnMut(Pass) -> Result<()>,
        states: impl Iterator<Item = B>,
        label: impl Fn(Range<usize>, &mut [u32], &mut B) -> Result<WorkCounters> + Sync,
    ) -> Result<WorkCounters> {
        let n_rows = self.n_rows;
        let is_first = self.last_work.is_none();
        let blocks = self.values.chunks_mut(block_len).zip(states);
        let blocks: Vec<_> =
            blocks.map(|(labels, state)| Mutex::new((labels, state, WorkCounters::default()))).collect();
        let label_block = &|index: usize| {
            let (labels, state, work) = &mut *blocks[index].lock().expect("block mutex must not be poisoned");
            let rows = index * block_len..n_rows.min((index + 1) * block_len);
            let mut relabel =
                |labels: &mut [u32]| label(rows.clone(), labels, state).map(|block_work| *work = block_work);
            let moves = if is_first {
                relabel(labels)?;
                Moves::Initial { first_row: rows.start, labels: labels[..rows.len()].to_vec() }
            } else {
                collect_moves(relabel, rows.clone(), labels)?
            };
            work.moved = moves.len();
            Ok(moves)
        };
        run(Pass { block_len, cycles, label_block })?;
        let mut work = WorkCounters::default();
        blocks.into_iter().flat_map(Mutex::into_inner).for_each(|block| work.add(block.2));
        self.last_work = Some(work);
        Ok(work)
    }
}

/// Calls `relabel` on `labels` and returns one [`Move`] for each of `rows` whose label changed.
fn collect_moves(
    mut relabel: impl FnMut(&mut [u32]) -> Result<()>,
    rows: Range<usize>,
    labels: &mut [u32],
) -> Result<Moves> {
    with_scratch!(scratch: (Vec<u32>, Vec<u32>) => {
        let (old_labels, changed) = scratch;
        old_labels.clear();
        old_labels.extend_from_slice(labels);
        relabel(labels).map(|()| {
            bounds::find_changed_indices(old_labels, labels, changed);
            changed.truncate(changed.partition_point(|&row| (row as usize) < rows.len()));
            let make_move = |&row: &u32| Move {
                row: rows.start as u32 + row,
                from: old_labels[row as usize],
                to: labels[row as usize],
            };
            Moves::Changes(changed.iter().map(make_move).collect())
        })
    })
}

/// Returns the number of rows per task. It affects the bounds and work counters, but never a label.
pub(super) fn compute_block_len(prepared: &PreparedPlan) -> usize {
    let view = &prepared.data.view;
    // Active and ambiguous rows are scored `LANES` at a time. A short block leaves SIMD lanes unused.
    let min_len = match (prepared.groups.len(), prepared.plan.pruning) {
        (1, _) | (_, Pruning::None | Pruning::Elkan) => {
            (tuning::MIN_BLOCK_ELEMENTS / view.dim).clamp(TILE, tuning::MIN_BLOCK_ROWS_UNGROUPED)
        }
        _ => tuning::MIN_BLOCK_ROWS_GROUPED,
    };
    let is_from_dataset = prepared.plan.pruning == Pruning::None && prepared.plan.copied_rows == 0;
    let cached_rows = (tuning::MAX_UNCOPIED_BLOCK_ELEMENTS / view.dim)
        .clamp(*tuning::UNCOPIED_BLOCK_ROWS.start(), *tuning::UNCOPIED_BLOCK_ROWS.end());
    let max_len = if is_from_dataset { cached_rows } else { MAX_BLOCK_ROWS };
    view.block_len(min_len, max_len)
}
