//! k-means|| (Bahmani et al. 2012).
//!
//! k-means++ needs one pass per center. Here each of a few passes samples many rows by squared distance. Each
//! sampled row is weighted by the rows nearest to it, and k-means++ runs on this weighted sample.

use super::method::Reporting;
use super::plus_plus;
use crate::Result;
use crate::assign::{FitData, with_points};
use crate::lloyd::SamplingBackend;
use crate::runtime::executor::{Exec, Progress, Stage};
use crate::runtime::matrix::Matrix;
use crate::runtime::rng::Stream;
use crate::sample;
use crate::stats::sums::ClusterSums;
use rand::RngExt;

/// Maximum elements in a sample beyond the rows that `k` requires: 4 MB, because the sample is dense and is
/// copied several times.
const MAX_SAMPLE_ELEMENTS: usize = 1 << 19;
/// An extra round samples this many rows per missing center in expectation, so it is empty with probability
/// at most 1 / e².
const EXTRA_OVERSAMPLING: f64 = 2.0;
/// Extra rounds allowed in addition to one per center, to compensate for empty rounds.
const MAX_RETRY_ROUNDS: usize = 32;

/// Sampled rows, each with the total weight of the rows nearest to it.
pub(crate) struct WeightedSample {
    points: Matrix,
    weights: Vec<f64>,
    /// The sums of the rows nearest to each point. `None` if not computed or already consumed.
    sums: Option<ClusterSums>,
}

/// Returns the maximum number of rows of `dim` columns in a sample, beyond the rows that `k` requires.
pub(crate) fn compute_max_sample_rows(dim: usize) -> usize {
    MAX_SAMPLE_ELEMENTS / dim
}

impl WeightedSample {
    pub fn from_points(points: Matrix, weights: Vec<f64>) -> Self {
        Self { points, weights, sums: None }
    }

    /// Samples about `expected_count` rows in each of `rounds` rounds, then continues until there are `k`
    /// points or no other distinct rows.
    pub fn from_oversampling(
        sampler: &mut dyn SamplingBackend,
        k: usize,
        expected_count: f64,
        rounds: usize,
        seed: u64,
        reporting: Reporting,
    ) -> Result<Self> {
        let mut rng = Stream::KMeansParallel.create_rng(seed);
        let mut points = sample::to_matrix(sampler.shape().1, &sampler.sample_rows(1, Some(rng.random()))?)?;
        let mut previous_count = 0;
        let mut round = 0;
        // Each extra round probably adds a point. The limit ensures termination if the rows change during the
        // call.
        let max_rounds = rounds.saturating_add(k).saturating_add(MAX_RETRY_ROUNDS);
        while (round < rounds && !sampler.exec().is_stop_requested())
            || (points.len() < k && round < max_rounds)
        {
            let expected_count =
                if round < rounds { expected_count } else { EXTRA_OVERSAMPLING * (k - points.len()) as f64 };
            let (potential, sampled_rows) =
                sampler.oversample_rows(&points, previous_count, expected_count, rng.random())?;
            if potential == 0.0 {
                break;
            }
            (previous_count, round) = (points.len(), round + 1);
            // One round can sample duplicate rows, which must count as one candidate.
            let mut rows: Vec<&[u64]> =
                sampled_rows.iter().map(|row| bytemuck::cast_slice(&row.values)).collect();
            rows.sort_unstable();
            rows.dedup();
            rows.into_iter().try_for_each(|row| points.push(bytemuck::cast_slice(row)))?;
            if reporting == Reporting::Progress {
                sampler.exec().report_progress(Progress::new(
                    Stage::Seeding,
                    round,
                    Some(rounds.max(round)),
                    None,
                ));
            }
        }
        let sums = sampler.compute_candidate_sums(&points, previous_count)?;
        Ok(Self { points, weights: sums.stats.iter().map(|stats| stats.weight).collect(), sums: Some(sums) })
    }

    /// Moves each point to the mean of the rows nearest to it.
    pub fn move_points_to_means(&mut self, exec: &Exec) -> Result<()> {
        self.sums.take().map_or(Ok(()), |sums| sums.write_means(&mut self.points, exec))
    }

    /// Calls `visit` with the sample as a weighted dataset.
    pub fn with_data<T>(&self, exec: &Exec, visit: impl FnOnce(&FitData) -> Result<T>) -> Result<T> {
        with_points(&self.points, Some(&self.weights), exec, visit)
    }

    /// Selects `k` of the points by weighted k-means++.
    pub fn select_centers(&self, exec: &Exec, k: usize, trials: Option<usize>, seed: u64) -> Result<Matrix> {
        self.with_data(exec, |data| {
            data.copy_rows(&plus_plus::select_greedy_seeds(data, k, trials, seed, Reporting::Silent)?)
        })
    }
}
