//! Random number streams that depend on a seed, a purpose and a task index, never on the thread.

use rand::{RngExt, SeedableRng};

pub(crate) type Rng = rand_xoshiro::Xoshiro256PlusPlus;

/// Task indices occupy the low `TASK_INDEX_BITS` bits of a stream's key, and the variant the bits above them.
const TASK_INDEX_BITS: u32 = 48;

/// The purpose of a random stream. The streams of one seed are independent of each other.
///
/// Add variants at the end: inserting one changes the seeded results of all that follow it.
#[derive(Clone, Copy)]
pub(crate) enum Stream {
    /// One task for each of the `n_init` runs.
    Restart,
    /// One task for each partition of a distributed fit.
    #[cfg_attr(not(feature = "serde"), expect(dead_code, reason = "distributed fits need serde"))]
    Partition,
    /// One task for each stripe of rows.
    RowKeys,
    Strata,
    /// One task for each cluster.
    LabelCoverage,
    /// One task for each range of rounds.
    BatchRows,
    KMeansPlusPlus,
    /// The rows that complete k-means++ once all distances are zero.
    RemainingSeeds,
    KMeansParallel,
    TrainingSample,
    InitSample,
    MiniBatches,
    StochasticInit,
    StochasticPasses,
    Coreset,
    /// One task for each start.
    MultiStart,
    SwapProposals,
    /// One task for each cluster.
    TrialSplit,
    SmallClusters,
    ThoroughSearch,
    HartiganOrder,
    /// The seeds of the children of a tree node.
    ChildNodes,
    Sweep,
    /// One task for each reference set of the gap statistic.
    ReferenceSet,
    /// One task for each refit.
    Stability,
    ColumnHashes,
    Lanczos,
    HierarchicalPasses,
    /// One task for each partition of a hierarchical fit.
    ProbeGroups,
    /// One task for the sample of each round of successive halving.
    HalvingRound,
}

impl Stream {
    pub fn create_rng(self, seed: u64) -> Rng {
        self.create_task_rng(seed, 0)
    }

    /// Returns the generator of task `task_index`, which is independent of the other tasks of this stream.
    pub fn create_task_rng(self, seed: u64, task_index: u64) -> Rng {
        let key = (self as u64) << TASK_INDEX_BITS ^ task_index;
        Rng::seed_from_u64(Rng::seed_from_u64(seed).random::<u64>() ^ key)
    }

    /// Returns a seed for a nested computation.
    pub fn derive_seed(self, seed: u64) -> u64 {
        self.derive_task_seed(seed, 0)
    }

    pub fn derive_task_seed(self, seed: u64, task_index: u64) -> u64 {
        self.create_task_rng(seed, task_index).random()
    }
}

/// Samples uniformly from (0, 1]. The result is never zero, so it is a safe divisor.
pub(crate) fn sample_positive_unit(rng: &mut Rng) -> f64 {
    1.0 - rng.random::<f64>()
}
