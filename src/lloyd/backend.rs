//! The operations that algorithms perform on rows, which may be in memory, in a file, or on remote machines.

use crate::Result;
use crate::assign::FitData;
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::sample::{Batch, SelectedRow};
use crate::stats::batch::{BatchStats, HalfClusters};
use crate::stats::inertia::Inertia;
use crate::stats::sums::ClusterSums;

/// The operations of Lloyd's algorithm: takes centers and returns mergeable statistics.
pub(crate) trait Backend<'a> {
    fn exec(&self) -> &'a Exec<'a>;

    /// Assigns every row to its nearest center. The other methods refer to the most recent assignment.
    fn assign(&mut self, centers: &Matrix) -> Result<()>;

    fn sums(&self) -> &ClusterSums;

    /// Returns up to `count` rows of positive weight with the largest nonzero distances to their centers.
    fn find_farthest_rows(&mut self, count: usize) -> Result<Vec<SelectedRow>>;

    /// Computes the exact inertia and size of each cluster.
    fn compute_inertia(&mut self) -> Result<Inertia>;

    /// Estimates the total inertia to several digits, at lower cost than [`Self::compute_inertia`].
    fn estimate_inertia(&mut self) -> Result<f64> {
        Ok(self.compute_inertia()?.total())
    }

    /// Returns the labels and clears the assignment. The result is empty if the labels are on remote
    /// machines.
    fn take_labels(&mut self) -> Vec<u32> {
        Vec::new()
    }
}

/// The additional operations for seeding and mini-batch passes: row sampling and batch statistics.
pub(crate) trait SamplingBackend<'a>: Backend<'a> {
    /// Returns `(n_rows, dim)`.
    fn shape(&self) -> (usize, usize);

    /// Returns the data if this process reads it directly.
    fn local_data(&self) -> Option<FitData<'a>> {
        None
    }

    /// Returns the data if it is local and not streamed, so that repeated random access has low cost.
    fn in_memory_data(&self) -> Option<FitData<'a>> {
        self.local_data().filter(|data| !data.dataset.is_streamed())
    }

    /// Returns up to `count` rows of positive weight: a random sample, or the first rows if `seed` is `None`.
    fn sample_rows(&mut self, count: usize, seed: Option<u64>) -> Result<Vec<SelectedRow>>;

    /// Runs one round of k-means||. The first `previous_count` rows of `candidates` are those of the previous
    /// call. Returns the potential, and about `expected_count` rows sampled in proportion to their
    /// contribution to it.
    fn oversample_rows(
        &mut self,
        candidates: &Matrix,
        previous_count: usize,
        expected_count: f64,
        seed: u64,
    ) -> Result<(f64, Vec<SelectedRow>)>;

    /// Ends k-means||: returns the sums of the rows nearest to each of `candidates`. `previous_count` is as
    /// in [`Self::oversample_rows`].
    fn compute_candidate_sums(&mut self, candidates: &Matrix, previous_count: usize) -> Result<ClusterSums>;

    /// The maximum number of batches into which a pass should be split.
    fn max_batches_per_pass(&self) -> usize {
        usize::MAX
    }

    /// Computes the sums and inertia of `batch`. With `halves`, computes half-cluster sums and estimated
    /// inertia.
    fn compute_batch_stats(
        &mut self,
        centers: &Matrix,
        halves: Option<HalfClusters>,
        batch: Batch,
    ) -> Result<BatchStats>;
}
