//! k-means++ (Arthur and Vassilvitskii 2007): each seed is a row sampled by its squared distance to the
//! nearest seed. The greedy variant samples several candidates and keeps the one that reduces the potential
//! most. The baseline takes one pass per seed.
//!
//! A row's distance to the nearest seed never increases, so a row sampled from stale distances and accepted
//! with probability new / old is an exact sample from the current distances (rejection sampling). Candidates
//! are therefore sampled in advance, and one pass lists the hits of each. The following steps read those
//! short lists instead of the data.

use super::d2_sampler::{CandidatePool, D2Sampler};
use super::method::Reporting;
use crate::assign::FitData;
use crate::runtime::executor::{Progress, Stage};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::runtime::rng::{self, Rng, Stream};
use crate::sample;
use crate::stats::inertia::compute_assigned_distances;
use crate::stats::nearest;
use crate::stats::sums::ClusterSums;
use crate::{Error, Result};

/// With current distances every sample is accepted, so reaching this attempt count means that the data
/// changed.
const MAX_ATTEMPTS: usize = 16;
/// Attempts to fill the queue from stale distances before a pass updates them.
const MAX_STALE_ATTEMPTS: usize = 3;
/// From this `dim`, a new seed reduces few distances significantly, so candidates remain valid for more
/// steps.
const MIN_WIDE_DIM: usize = 32;
/// The pool size limit is the larger of this value and `seed_count / SEEDS_PER_CANDIDATE`, so the number of
/// passes grows logarithmically with `k`.
const BASE_POOL_LIMIT: usize = 512;
const SEEDS_PER_CANDIDATE: usize = 2;
/// Maximum elements in a pool, whose candidates are copied as dense rows.
const MAX_POOL_ELEMENTS: usize = 3 << 20;
/// Gains are computed from float32 distances, so gains within this relative tolerance tie, and the earlier
/// candidate is selected.
const GAIN_TOLERANCE: f64 = 1e-5;

/// Returns `k` row indices selected by greedy k-means++, with `trials` candidates per seed.
pub(crate) fn select_greedy_seeds(
    data: &FitData,
    k: usize,
    trials: Option<usize>,
    seed: u64,
    reporting: Reporting,
) -> Result<Vec<u32>> {
    let trials = trials.unwrap_or(2 + (k as f64).ln() as usize);
    SeedingState::select_seeds(
        data,
        sample::get_single_row(sample::sample_rows(data, 1, seed)?)?,
        k,
        trials,
        seed,
        reporting,
    )
}

/// Returns `k` row indices selected as in Ostrovsky et al. (2006): the first pair is sampled with probability
/// proportional to its squared distance.
pub(crate) fn select_orss_seeds(
    data: &FitData,
    k: usize,
    seed: u64,
    reporting: Reporting,
) -> Result<Vec<u32>> {
    // The marginal probability of a row is proportional to its weight times the sum of the mean squared
    // radius and its squared distance to the mean.
    let mut mean = Matrix::zeros(1, data.dim)?;
    let sums = ClusterSums::from_labels(data, &memory::allocate_zeroed(data.n_rows)?, 1)?;
    let weight = sums.weight(0);
    sums.write_mean(0, mean.row_mut(0));
    let (_, squared_radii) = nearest::assign_with_distances(data, &mean)?;
    let scatter = sample::compute_potential(data, &squared_radii)?;
    let sampling_weight = |row: usize| {
        data.weight(row) * if scatter > 0.0 { scatter / weight + squared_radii[row] } else { 1.0 }
    };
    SeedingState::select_seeds(
        data,
        sample::get_single_row(sample::sample_rows_by(data, 1, seed, sampling_weight)?)?,
        k,
        1,
        seed,
        reporting,
    )
}

/// A sampled row. It remains accepted while its distance to the nearest seed is at least `threshold`.
#[derive(Clone, Copy)]
struct Candidate {
    row: u32,
    threshold: f32,
}

struct SeedingState<'a> {
    data: &'a FitData<'a>,
    sampler: D2Sampler<'a>,
    seed_rows: Vec<u32>,
    /// Whether the distances do not yet reflect the last seed.
    is_stale: bool,
    /// Pending candidates. Discarding the queue based on its contents would bias the sampling.
    queue: Vec<Candidate>,
    trials: usize,
    /// Hits per candidate in the last pass, times the seed count at that time. Hits are inversely
    /// proportional to the seed count, so this predicts the hits of the next pass.
    scaled_hit_count: usize,
    /// Whether the last pass rejected enough candidates that the next pool should be smaller.
    has_high_rejection_rate: bool,
    rng: Rng,
}

impl<'a> SeedingState<'a> {
    fn select_seeds(
        data: &'a FitData<'a>,
        first_row: u32,
        k: usize,
        trials: usize,
        seed: u64,
        reporting: Reporting,
    ) -> Result<Vec<u32>> {
        debug_assert!(k > 0 && trials > 0);
        if k == 1 {
            return Ok(vec![first_row]);
        }
        let sampler = D2Sampler::new(*data, first_row, k)?;
        let rng = Stream::KMeansPlusPlus.create_rng(seed);
        let mut state = Self {
            data,
            sampler,
            seed_rows: vec![first_row],
            is_stale: false,
            queue: vec![],
            trials,
            scaled_hit_count: data.n_rows,
            has_high_rejection_rate: false,
            rng,
        };
        while state.seed_rows.len() < k {
            let size = state.compute_pool_size(k);
            if data.exec.is_stop_requested() || !state.fill_queue(size)? {
                state.fill_with_random_rows(k, seed)?;
            } else {
                state.select_from_queue(size.min(state.queue.len()), k)?;
            }
            if reporting == Reporting::Progress {
                data.exec.report_progress(Progress::new(
                    Stage::Seeding,
                    state.seed_rows.len(),
                    Some(k),
                    None,
                ));
            }
        }
        Ok(state.seed_rows)
    }

    /// Returns the last seed if the distances are stale, followed by the first `candidate_count` queued rows.
    fn collect_query_rows(&self, candidate_count: usize) -> Vec<u32> {
        let new_seeds = &self.seed_rows[self.seed_rows.len() - usize::from(self.is_stale)..];
        [new_seeds, &collect_rows(&self.queue[..candidate_count])].concat()
    }

    fn apply_last_seed(&mut self) -> Result<()> {
        let rows = &self.collect_query_rows(0);
        let is_filtered = self.sampler.probe_filter(rows, 1);
        self.is_stale = false;
        let pool = CandidatePool { rows, new_seed_count: 1, is_filtered, ..Default::default() };
        self.sampler.evaluate_pool(pool).map(drop)
    }

    /// Returns the squared distance from each of `candidates` to the last seed.
    fn compute_last_seed_distances(&self, candidates: &[Candidate]) -> Result<Vec<f64>> {
        let mut members = Vec::new();
        self.data.map_to_dataset_rows(0, &collect_rows(candidates), &mut members);
        let last_seed = self.data.copy_rows(&self.seed_rows[self.seed_rows.len() - 1..])?;
        compute_assigned_distances(&self.data.subset(&members), &vec![0; members.len()], &last_seed)
    }

    /// Returns the candidate count for the next pass, limited by the expected rejection rate, the memory
    /// budget and the number of remaining seeds.
    fn compute_pool_size(&self, k: usize) -> usize {
        let seed_count = self.seed_rows.len();
        let trials = self.trials;
        let lookahead = if self.has_high_rejection_rate {
            seed_count / 3
        } else if self.data.shares_few_columns() {
            // Such rows are nearly equidistant, so few candidates are rejected.
            4 * seed_count
        } else if self.data.dim >= MIN_WIDE_DIM {
            2 * seed_count
        } else {
            seed_count / 2 + 1
        };
        let steps = (k - seed_count).min(lookahead);
        // Reserves 1/4 of the capacity as a margin, and adds 1/8 more candidates to compensate for
        // rejections.
        let max_storable = self.sampler.hit_capacity() * 3 / 4 / (self.scaled_hit_count / seed_count + 1);
        let pool_limit =
            (seed_count / SEEDS_PER_CANDIDATE).min(self.sampler.max_listed_candidates()).max(BASE_POOL_LIMIT);
        let size =
            (steps * trials * 9 / 8).min(max_storable).min(MAX_POOL_ELEMENTS / self.data.dim).min(pool_limit);
        if size < 2 * trials { trials } else { size }
    }

    /// Fills the queue with about `size` accepted candidates. Returns false if every row coincides with a
    /// seed.
    fn fill_queue(&mut self, size: usize) -> Result<bool> {
        let mut accepted_count = 0;
        for attempt in 0.. {
            if attempt == MAX_ATTEMPTS {
                return Err(Error::Invalid("X or its weights changed during the call.".into()));
            }
            if self.is_stale && attempt == MAX_STALE_ATTEMPTS {
                // Repeated rejections mean that the last seed removed nearly all of the potential.
                self.apply_last_seed()?;
            }
            if self.sampler.compute_potential()? == 0.0 {
                return Ok(false);
            }
            let requested_count = size + if self.is_stale { self.trials } else { 0 };
            for row in
                self.sampler.sample_rows(requested_count.saturating_sub(self.queue.len()), &mut self.rng)?
            {
                let threshold = self.sampler.distance(row) * rng::sample_positive_unit(&mut self.rng) as f32;
                self.queue.push(Candidate { row, threshold: threshold.max(f32::from_bits(1)) });
            }
            let mut untested = self.queue.split_off(accepted_count);
            untested.retain(|candidate| self.sampler.distance(candidate.row) >= candidate.threshold);
            if self.is_stale {
                let distances = self.compute_last_seed_distances(&untested)?;
                let mut distances = distances.into_iter().map(|x| self.sampler.normalize_distance(x));
                untested.retain(|candidate| distances.next() >= Some(candidate.threshold));
            }
            self.queue.append(&mut untested);
            accepted_count = self.queue.len();
            // A pool that is 3/4 full amortizes the cost of a pass.
            if accepted_count >= self.trials.max(size * 3 / 4) {
                break;
            }
        }
        Ok(true)
    }

    /// Evaluates up to `max_size` queued candidates in one pass, then selects seeds until there are `k` or
    /// fewer than `trials` valid candidates remain.
    fn select_from_queue(&mut self, max_size: usize, k: usize) -> Result<()> {
        let trials = self.trials;
        let initial_seed_count = self.seed_rows.len();
        // With the candidates of several steps, the filter would exclude few rows.
        let is_filtered = self.sampler.probe_filter(&self.collect_query_rows(trials), max_size / trials);
        let size = if is_filtered { trials } else { max_size };
        let evaluation = self.sampler.evaluate_pool(CandidatePool {
            rows: &self.collect_query_rows(size),
            new_seed_count: usize::from(self.is_stale),
            scored_count: trials,
            seed_count: initial_seed_count,
            is_filtered,
        })?;
        let hits_per_candidate = evaluation.hit_count / size;
        self.scaled_hit_count = (hits_per_candidate * self.seed_rows.len()).next_power_of_two() * 3 / 4;
        let mut trial_indices: Vec<usize> = (0..trials).collect();
        let mut gains = evaluation.gains;
        let mut next_index = trials;
        loop {
            let best = (0..trials)
                .fold(0, |best, i| if gains[i] > gains[best] * (1.0 + GAIN_TOLERANCE) { i } else { best });
            self.seed_rows.push(self.queue[trial_indices[best]].row);
            self.is_stale = !evaluation.has_lists;
            if self.is_stale || self.seed_rows.len() == k {
                break;
            }
            self.sampler.add_seed(trial_indices[best], hits_per_candidate)?;
            let is_valid =
                |&index: &usize| self.sampler.distance(self.queue[index].row) >= self.queue[index].threshold;
            trial_indices = (next_index..size).filter(is_valid).take(trials).collect();
            if trial_indices.len() < trials {
                break;
            }
            next_index = trial_indices[trials - 1] + 1;
            gains = if trials > 1 {
                self.sampler.compute_gains(&trial_indices, hits_per_candidate)?
            } else {
                gains
            };
        }
        if evaluation.has_lists {
            // True if less than 3/5 of the pool was used in a step.
            self.has_high_rejection_rate =
                5 * (self.seed_rows.len() - initial_seed_count) * trials < 3 * size;
        }
        self.queue.drain(..next_index);
        Ok(())
    }

    /// Completes the `k` seeds with random unselected rows, then with copies of the first seed if necessary.
    fn fill_with_random_rows(&mut self, k: usize, seed: u64) -> Result<()> {
        let mut sorted_seed_rows = self.seed_rows.clone();
        sorted_seed_rows.sort_unstable();
        let sampled_rows = sample::sample_rows(self.data, k, Stream::RemainingSeeds.derive_seed(seed))?
            .into_iter()
            .map(|(_, row)| row);
        self.seed_rows.extend(sampled_rows.filter(|row| sorted_seed_rows.binary_search(row).is_err()));
        self.seed_rows.resize(k, self.seed_rows[0]);
        Ok(())
    }
}

fn collect_rows(candidates: &[Candidate]) -> Vec<u32> {
    candidates.iter().map(|candidate| candidate.row).collect()
}
