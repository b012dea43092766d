//! Schedules a pass, and applies its moves to the cluster sums in an order independent of the thread count.
//!
//! The rows are split into stripes that depend only on the shape. Each stripe applies its moves to separate
//! partial sums in row order, and the partial sums are merged in a fixed reduction tree. If there are enough
//! stripes for all threads, a block's moves are applied right after it is labeled, while its rows are in
//! cache. Otherwise several threads process one stripe, in parallel first over its blocks and then over
//! cluster ranges. Both schedules have the same order of addition.

use super::cluster_ranges::{ClusterRanges, SortedMoves};
use crate::Result;
use crate::assign::Pass;
use crate::data::View;
use crate::kernel::bounds::MAX_BLOCK_ROWS;
use crate::kernel::f64::anchor::Anchor;
use crate::kernel::f64::sum_accumulator::{ClusterStats, SumAccumulator};
use crate::kernel::f64::vector;
use crate::runtime::executor::{Exec, chunk_ranges};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use std::ops::Range;

/// Gives 32 threads `STRIPES_PER_THREAD` stripes each. With more threads, several threads process one stripe.
const MAX_STRIPES: usize = 256;
/// Maximum elements of partial sums per row of a stripe. Zeroing and merging them then costs about one cycle
/// per row.
const MAX_SUM_ELEMENTS_PER_ROW: usize = 2;
/// Stripes per thread needed for load balancing.
const STRIPES_PER_THREAD: usize = 8;
/// Maximum number of rows whose moves are pending at one time.
const MAX_WINDOW_ROWS: usize = 1 << 20;
/// Maximum cluster ranges per thread. Clusters differ in size, so one range per thread would balance poorly.
const MAX_RANGES_PER_THREAD: usize = 4;
/// Estimated cycles to sort one move by cluster range.
const SORTING_CYCLES: usize = 8;
/// Estimated cycles to look up the moves of one cluster range in one block.
const LOOKUP_CYCLES: usize = 16;
/// Number of sum elements that one task merges.
const ELEMENTS_PER_TASK: usize = 4096;
/// If reading a row takes fewer cycles than this, parallelizing over cluster ranges costs more than it saves:
/// the moves must be sorted, and short rows share cache lines.
const MIN_PARALLEL_ROW_CYCLES: usize = 16;

/// The partial cluster sums of one stripe. Anchors are common to all stripes.
pub(super) struct PartialSums {
    pub totals: Matrix,
    pub stats: Vec<ClusterStats>,
}

impl PartialSums {
    pub fn zeros(k: usize, dim: usize, exec: &Exec) -> Result<Self> {
        let mut totals = Matrix::with_capacity(k, dim)?;
        exec.append_zeros(totals.storage_mut(), k * dim)?;
        Ok(Self { totals, stats: memory::collect((0..k).map(|_| ClusterStats::default()))? })
    }

    fn add_to(&self, totals: &mut Matrix, stats: &mut [ClusterStats], exec: &Exec) -> Result<()> {
        stats.iter_mut().zip(&self.stats).for_each(|(stats, partial)| stats.add(partial));
        let chunk_pairs =
            totals.values.chunks_mut(ELEMENTS_PER_TASK).zip(self.totals.values.chunks(ELEMENTS_PER_TASK));
        exec.try_for_each(chunk_pairs, self.totals.values.len(), |(totals, partial)| {
            vector::add_scaled(partial, 1.0, totals);
            Ok(())
        })
    }
}

/// Returns the number of rows that are labeled before they are summed. `WINDOW_BYTES` keeps the rows of a
/// memory-mapped file in the page cache between the two steps.
pub(super) fn compute_window_len(data: &View) -> usize {
    const WINDOW_BYTES: usize = 128 << 20;
    let source = data.dataset.source;
    (WINDOW_BYTES / (source.bytes() / source.shape().0).max(1)).clamp(MAX_BLOCK_ROWS, MAX_WINDOW_ROWS)
}

/// Returns the rows per stripe for `k` clusters: a power of two, and a multiple of every block length.
fn compute_stripe_len(data: &View, k: usize) -> usize {
    let element_count = k * (data.dim + size_of::<ClusterStats>() / size_of::<f64>());
    // A streamed file is a single stripe, so that it is read sequentially.
    let stripe_count = if data.dataset.is_streamed() { 1 } else { MAX_STRIPES };
    (data.n_rows / stripe_count)
        .max(element_count / MAX_SUM_ELEMENTS_PER_ROW)
        .max(MAX_BLOCK_ROWS)
        .next_power_of_two()
}

/// Runs `pass` and applies its moves to `totals` and `stats`, relative to `anchors`.
pub(super) fn accumulate_moves(
    data: &View,
    pass: Pass,
    anchors: &[Anchor],
    totals: &mut Matrix,
    stats: &mut [ClusterStats],
) -> Result<()> {
    let k = stats.len();
    let exec = data.exec;
    debug_assert!(compute_stripe_len(data, k).is_multiple_of(pass.block_len));
    let stripes =
        chunk_ranges(data.n_rows.div_ceil(pass.block_len), compute_stripe_len(data, k) / pass.block_len);
    let is_stripe_parallel =
        stripes.len() < STRIPES_PER_THREAD * exec.thread_count() && exec.thread_count() > 1;
    // Threads synchronize at the end of each window, so only streamed data uses short windows.
    let window_len = if data.dataset.is_streamed() { compute_window_len(data) } else { MAX_WINDOW_ROWS };
    let schedule = StripeSchedule {
        data,
        pass,
        anchors,
        window_blocks: if is_stripe_parallel || stripes.len() == 1 {
            window_len.div_ceil(pass.block_len)
        } else {
            1
        },
        cluster_ranges: match exec.thread_count() > 1
            && data.estimate_read_cycles() >= MIN_PARALLEL_ROW_CYCLES * data.n_rows
        {
            true => {
                ClusterRanges::new(k, (MAX_RANGES_PER_THREAD * exec.thread_count() / stripes.len()).max(1))
            }
            false => ClusterRanges::new(k, 1),
        },
    };
    if stripes.len() == 1 {
        let blocks = 0..data.n_rows.div_ceil(pass.block_len);
        return schedule.label_blocks(blocks, |moves| schedule.apply_moves(moves, totals, stats));
    }
    let reduce_stripe = |blocks| {
        let mut partial_sums = None;
        schedule.label_blocks(blocks, |moves| {
            let PartialSums { totals, stats } = match &mut partial_sums {
                Some(partial_sums) => partial_sums,
                none => none.insert(PartialSums::zeros(k, data.dim, exec)?),
            };
            schedule.apply_moves(moves, totals, stats)
        })?;
        Ok(partial_sums)
    };
    let merge = |merged: &mut Result<Option<PartialSums>>, next| match (&mut *merged, next) {
        (Ok(Some(sums)), Ok(Some(next))) => {
            if let Err(error) = PartialSums::add_to(&next, &mut sums.totals, &mut sums.stats, exec) {
                *merged = Err(error);
            }
        }
        (Err(_), _) | (_, Ok(None)) => {}
        (_, next) => *merged = next,
    };
    let changes = exec.reduce(
        stripes,
        pass.cycles + data.estimate_read_cycles(),
        |blocks| reduce_stripe(blocks).map(Ok),
        merge,
    )??;
    changes.map_or(Ok(()), |changes| changes.add_to(totals, stats, exec))
}

/// The schedule for processing one stripe.
struct StripeSchedule<'a> {
    data: &'a View<'a>,
    pass: Pass<'a>,
    anchors: &'a [Anchor],
    /// Number of blocks labeled before their moves are applied.
    window_blocks: usize,
    cluster_ranges: ClusterRanges,
}

impl StripeSchedule<'_> {
    /// Labels `blocks` one window at a time, and calls `apply_moves` with the moves of each window.
    fn label_blocks(
        &self,
        blocks: Range<usize>,
        mut apply_moves: impl FnMut(&[SortedMoves]) -> Result<()>,
    ) -> Result<()> {
        let sorting_cycles =
            if self.cluster_ranges.is_single_range() { 0 } else { SORTING_CYCLES * self.data.n_rows };
        let cycles_per_block =
            self.pass.cycles.max(sorting_cycles) / self.data.n_rows.div_ceil(self.pass.block_len);
        for first_block in blocks.clone().step_by(self.window_blocks) {
            let window = first_block..blocks.end.min(first_block + self.window_blocks);
            let cycles = if window.len() > 1 { cycles_per_block * window.len() } else { 0 };
            let mut blocks = self.data.exec.map(window, cycles, |block| {
                (self.pass.label_block)(block).map(|moves| self.cluster_ranges.sort_moves(moves))
            })?;
            blocks.retain(|block| block.moves.len() > 0);
            if !blocks.is_empty() {
                apply_moves(&blocks)?;
            }
        }
        Ok(())
    }

    /// Applies the moves in `blocks` to `totals` and `stats`, with one task per cluster range.
    fn apply_moves(
        &self,
        blocks: &[SortedMoves],
        totals: &mut Matrix,
        stats: &mut [ClusterStats],
    ) -> Result<()> {
        let data = self.data;
        let range_len = self.cluster_ranges.range_len();
        let move_count: usize = blocks.iter().map(|block| block.moves.len()).sum();
        let lookup_count = blocks.len() * stats.len().div_ceil(range_len);
        let cycles = move_count * (data.estimate_read_cycles() / data.n_rows) + LOOKUP_CYCLES * lookup_count;
        let range_sums = totals.values.chunks_mut(range_len * data.dim).zip(stats.chunks_mut(range_len));
        data.exec.try_for_each(
            range_sums.enumerate(),
            if self.cluster_ranges.is_single_range() { 0 } else { cycles },
            |(range, (totals, stats))| {
                let mut accumulator =
                    SumAccumulator { totals, stats, anchors: &self.anchors[range * range_len..] };
                self.cluster_ranges.apply_moves(range, data, blocks, &mut accumulator)
            },
        )
    }
}
