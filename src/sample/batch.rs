//! A random partition of the rows into batches, each of which can be listed without the others.

use crate::Result;
use crate::data::View;
use crate::kernel::TILE;
use crate::runtime::executor::chunk_ranges;
use crate::runtime::memory;
use crate::runtime::rng::Stream;
use rand::RngExt;
use std::ops::Range;

/// In rows that are sorted by cluster, a cluster of fewer runs is absent from most batches.
const MIN_RUNS_PER_CLUSTER: usize = 16;
/// Streamed fits use up to 64 batches in each pass, so their clusters need this many times more runs.
const STREAMED_RUN_DIVISOR: usize = 4;
/// The minimum and maximum values in a run of a streamed file. Shorter runs defeat the kernel's readahead.
const STREAMED_RUN_VALUES: [usize; 2] = [1 << 14, 1 << 18];

/// Batch `index` of `count`. For a given `seed`, the batches partition the rows.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Batch {
    pub index: usize,
    pub count: usize,
    pub seed: u64,
}

impl Batch {
    pub const ALL: Self = Self { index: 0, count: 1, seed: 0 };

    /// Whether the fields of a deserialized batch are in range. A fit uses far fewer than 2^16 batches per
    /// pass.
    #[cfg(feature = "serde")]
    pub fn is_valid(self) -> bool {
        self.index < self.count && self.count < 1 << 16
    }

    /// Returns the length of a run, a range of consecutive rows assigned to one batch. Adjacent rows share
    /// cache lines but may be correlated, so each of the `k` clusters should span many runs.
    pub fn compute_run_len(self, data: &View, k: usize) -> usize {
        let run_len = data.n_rows / (MIN_RUNS_PER_CLUSTER * k.max(self.count));
        if data.dataset.is_streamed() {
            let [min_len, max_len] = STREAMED_RUN_VALUES.map(|value_count| value_count.div_ceil(data.dim));
            (run_len / STREAMED_RUN_DIVISOR).clamp(min_len, max_len)
        } else {
            1 << run_len.clamp(1, TILE).ilog2()
        }
    }

    /// Returns the dataset rows of this batch in the range `rounds`. Each round distributes `count` runs of
    /// `run_len` rows, one to each batch, so a batch is evenly spaced over the data and in row order.
    pub fn select_rows(self, data: &View, run_len: usize, rounds: Range<usize>) -> Result<Vec<u32>> {
        let task_rows =
            data.exec.map(chunk_ranges(rounds.len(), 4096), 10 * rounds.len(), |task_rounds| {
                let first_round = rounds.start + task_rounds.start;
                let mut rows = Vec::with_capacity(task_rounds.len() * run_len);
                let mut rng = Stream::BatchRows.create_task_rng(self.seed, first_round as u64);
                for round in first_round..first_round + task_rounds.len() {
                    let start = (round * self.count
                        + (self.index + rng.random_range(0..self.count)) % self.count)
                        * run_len;
                    rows.extend((start..data.n_rows.min(start + run_len)).map(|row| data.dataset_row(row)));
                }
                Ok(rows)
            })?;
        memory::concat(&task_rows)
    }
}
