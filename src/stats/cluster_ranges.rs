//! Splits the clusters into ranges, so that one task per range applies the same moves in parallel.
//!
//! In the baseline, each task scans all moves for those in its range. Here the task that labels a block sorts
//! its moves by range once. Each cluster still receives its moves in row order.

use crate::Result;
use crate::assign::{Move, Moves};
use crate::data::View;
use crate::kernel::TILE;
use crate::kernel::bounds::MAX_BLOCK_ROWS;
use crate::kernel::f64::sum_accumulator::{NO_CLUSTER, SumAccumulator, Transfers};
use crate::runtime::memory::with_scratch;

/// Number of moves buffered before they are applied: enough to fill tiles and to prefetch rows.
const FLUSH_THRESHOLD: usize = 1024;

/// Splits the clusters into `count` contiguous ranges of `1 << shift` clusters. The last may be shorter.
#[derive(Clone, Copy)]
pub(super) struct ClusterRanges {
    count: usize,
    shift: u32,
}

/// The moves of one block, indexed by cluster range.
pub(super) struct SortedMoves {
    pub moves: Moves,
    /// Indices into `moves`, grouped by cluster range. Empty if there is only one range.
    move_indices: Vec<u16>,
    /// The offset in `move_indices` of each range's group. Empty if there is only one range.
    starts: Vec<u16>,
}

// A move can be listed in two ranges, and all offsets must fit in `u16`.
const _: () = assert!(2 * MAX_BLOCK_ROWS <= u16::MAX as usize);

impl ClusterRanges {
    /// Splits `k` clusters into at most `max_count` ranges, and more than half that number if `k` is large
    /// enough.
    pub fn new(k: usize, max_count: usize) -> Self {
        let range_len = k.div_ceil(max_count).next_power_of_two();
        Self { count: k.div_ceil(range_len), shift: range_len.ilog2() }
    }

    pub fn is_single_range(self) -> bool {
        self.count == 1
    }

    /// The number of clusters in each range except the last.
    pub fn range_len(self) -> usize {
        1 << self.shift
    }

    /// Groups `moves` by cluster range, with a stable counting sort.
    pub fn sort_moves(self, moves: Moves) -> SortedMoves {
        if self.is_single_range() || moves.len() == 0 {
            return SortedMoves { moves, move_indices: Vec::new(), starts: Vec::new() };
        }
        // Counts are stored at offset 2, so that the scatter loop leaves each range's start at its own index.
        let mut starts = vec![0_u16; self.count + 2];
        moves.for_each(|row_move| self.for_each_range(row_move, |range| starts[range + 2] += 1));
        (1..starts.len()).for_each(|range| starts[range] += starts[range - 1]);
        let mut move_indices = vec![0; starts[self.count + 1].into()];
        let mut move_index = 0;
        moves.for_each(|row_move| {
            self.for_each_range(row_move, |range| {
                move_indices[usize::from(starts[range + 1])] = move_index;
                starts[range + 1] += 1;
            });
            move_index += 1;
        });
        SortedMoves { moves, move_indices, starts }
    }

    /// Calls `visit` once for each range that contains the move's source or destination cluster.
    #[inline(always)]
    fn for_each_range(self, Move { from, to, .. }: Move, mut visit: impl FnMut(usize)) {
        if to != NO_CLUSTER {
            visit((to >> self.shift) as usize);
        }
        if from != NO_CLUSTER && (to == NO_CLUSTER || from >> self.shift != to >> self.shift) {
            visit((from >> self.shift) as usize);
        }
    }

    /// Applies the moves in `blocks` that affect `range` to `accumulator`, which holds the clusters of that
    /// range.
    pub fn apply_moves(
        self,
        range: usize,
        data: &View,
        blocks: &[SortedMoves],
        accumulator: &mut SumAccumulator,
    ) -> Result<()> {
        let clusters = ((range << self.shift) as u32, accumulator.stats.len() as u32);
        with_scratch!(buffer: MoveBuffer => {
            buffer.len = 0;
            let result = blocks.iter().try_for_each(|block| {
                buffer.append_moves(data, block, range, clusters);
                if buffer.len < FLUSH_THRESHOLD { Ok(()) } else { buffer.flush(data, accumulator) }
            });
            result.and_then(|()| buffer.flush(data, accumulator))
        })
    }
}

/// Buffers the moves that affect one cluster range. The first `len` entries are valid, and cluster indices
/// are relative to the start of the range.
#[derive(Default)]
struct MoveBuffer {
    rows: Vec<u32>,
    from: Vec<u32>,
    to: Vec<u32>,
    len: usize,
}

impl MoveBuffer {
    /// Appends the moves of `block` that affect `range`, skipping rows of zero weight.
    fn append_moves(
        &mut self,
        data: &View,
        block: &SortedMoves,
        range: usize,
        (first_cluster, cluster_count): (u32, u32),
    ) {
        let SortedMoves { moves, move_indices, starts } = block;
        let mut len = self.len;
        if self.rows.len() < len + moves.len() {
            [&mut self.rows, &mut self.from, &mut self.to]
                .into_iter()
                .for_each(|list| list.resize(len + moves.len(), 0));
        }
        let mut push_move = |row_move: Move| {
            let from = row_move.from.wrapping_sub(first_cluster);
            let to = row_move.to.wrapping_sub(first_cluster);
            (self.rows[len], self.from[len], self.to[len]) = (row_move.row, from, to);
            len += usize::from(
                ((from < cluster_count) | (to < cluster_count)) & (data.weight(row_move.row as usize) > 0.0),
            );
        };
        if starts.is_empty() {
            moves.for_each(push_move);
        } else {
            let range_indices = &move_indices[starts[range].into()..starts[range + 1].into()];
            range_indices.iter().for_each(|&move_index| push_move(moves.get(move_index.into())));
        }
        self.len = len;
    }

    /// Applies the buffered moves to `accumulator`, and empties the buffer.
    fn flush(&mut self, data: &View, accumulator: &mut SumAccumulator) -> Result<()> {
        let rows = &self.rows[..std::mem::take(&mut self.len)];
        let mut weights = [1.0; TILE];
        data.for_each_gathered_tile(0, rows, |offset, tile| {
            if data.weights.is_some() {
                weights
                    .iter_mut()
                    .zip(&rows[offset..])
                    .for_each(|(out, &row)| *out = data.weight(row as usize));
            }
            accumulator.transfer_rows(
                tile,
                Transfers { from: &self.from[offset..], to: &self.to[offset..], weights: &weights },
            )
        })
    }
}
