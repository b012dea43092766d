//! Label changes, passed from an assigner to the code that maintains the cluster sums.

use crate::Result;
use crate::data::View;
use crate::kernel::f64::sum_accumulator::NO_CLUSTER;

/// The reassignment of `row` from cluster `from` to cluster `to`.
#[derive(Clone, Copy)]
pub(crate) struct Move {
    pub row: u32,
    pub from: u32,
    pub to: u32,
}

/// The label changes in one block of rows.
pub(crate) enum Moves {
    /// The first assignment: row `first_row + i` was unassigned and now has label `labels[i]`.
    Initial { first_row: usize, labels: Vec<u32> },
    /// The reassignments, sorted by row index.
    Changes(Vec<Move>),
}

impl Moves {
    pub fn len(&self) -> usize {
        match self {
            Self::Initial { labels, .. } => labels.len(),
            Self::Changes(moves) => moves.len(),
        }
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Move {
        match self {
            Self::Initial { first_row, labels } => {
                Move { row: (first_row + index) as u32, from: NO_CLUSTER, to: labels[index] }
            }
            Self::Changes(moves) => moves[index],
        }
    }

    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(Move)) {
        match self {
            Self::Initial { first_row, labels } => {
                (*first_row as u32..)
                    .zip(labels)
                    .for_each(|(row, &to)| visit(Move { row, from: NO_CLUSTER, to }));
            }
            Self::Changes(moves) => moves.iter().copied().for_each(visit),
        }
    }
}

/// One pass over the rows, as indexed blocks that can be labeled in any order and on any thread.
#[derive(Clone, Copy)]
pub(crate) struct Pass<'a> {
    /// Rows per block, except in the last block. A power of two that does not exceed the maximum block length
    /// in [`kernel::bounds`](crate::kernel::bounds).
    pub block_len: usize,
    /// Estimated CPU cycles to label all blocks.
    pub cycles: usize,
    /// Labels the block with the given index and returns its moves.
    pub label_block: &'a (dyn Fn(usize) -> Result<Moves> + Sync),
}

impl Pass<'_> {
    /// Labels every block of `view`, and discards the moves.
    pub fn run_without_sums(self, view: &View) -> Result<()> {
        self.run_blocks(view, drop)
    }

    /// Labels every block of `view`, and calls `visit` with its moves.
    pub fn run_blocks(self, view: &View, visit: impl Fn(Moves) + Sync) -> Result<()> {
        let blocks = 0..view.n_rows.div_ceil(self.block_len);
        view.exec.try_for_each(blocks, self.cycles, |block| (self.label_block)(block).map(&visit))
    }
}
