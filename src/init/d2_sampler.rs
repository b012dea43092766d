//! D² sampling (Arthur and Vassilvitskii 2007): samples rows with probability proportional to weight times
//! squared distance to the nearest seed.
//!
//! The sum of those products is the potential. The baseline scans all rows for each candidate seed. Here one
//! pass lists the hits of many candidates: the rows that are nearer to the candidate than to any seed.

use super::hit_lists::{HitArena, HitLists};
use super::pivot_filter::PivotFilter;
use super::sparse_candidates::SparseCandidates;
use crate::Result;
use crate::assign::{FitData, RangeSearcher};
use crate::kernel::f64::vector;
use crate::kernel::query::range::RangeHits;
use crate::kernel::{LANES, simd};
use crate::runtime::executor::chunk_ranges;
use crate::runtime::memory::with_scratch;
use crate::runtime::rng::Rng;
use crate::sample::PrefixSums;
use rand::RngExt;

/// Target number of stripes, for load balancing. Each stripe is one task.
const TARGET_STRIPES: usize = 64;
/// Maximum rows per stripe, which keeps its distances and hits in cache.
const MAX_STRIPE_LEN: usize = 4096;
/// Below this `dim`, a stripe needs [`MIN_NARROW_STRIPE_LEN`] rows to amortize task overhead.
const NARROW_DIM: usize = 64;
const MIN_NARROW_STRIPE_LEN: usize = 1024;
/// Number of stripes over which one task sums a candidate's gain.
const STRIPES_PER_TASK: usize = 8;
/// Estimated cycles for the cache miss on the first access to a hit list.
const COLD_LIST_CYCLES: usize = 200;
/// The hit capacity that is available regardless of `n_rows`.
const BASE_CAPACITY: usize = 2 << 20;
/// Maximum number of hit lists over all stripes. Their offsets take 8 MB.
const MAX_HIT_LISTS: usize = 1 << 20;
/// Scratch lists with more than this many hits per row are freed instead of reused.
const MAX_KEPT_HITS_PER_ROW: usize = 16;

/// Rows per entry of `prefix_sums`. Buckets are long, because the sums are rebuilt after a few draws.
const BUCKET_LEN: usize = 256;

pub(crate) struct D2Sampler<'a> {
    data: FitData<'a>,
    /// The normalized squared distance from each row to its nearest seed, or 0 for rows of zero weight.
    distances: Vec<f32>,
    stripe_len: usize,
    /// The cumulative potential. `None` when stale.
    prefix_sums: Option<PrefixSums<BUCKET_LEN>>,
    range_searcher: RangeSearcher<'a>,
    pivot_filter: Option<PivotFilter<'a>>,
    /// The hit lists of the last call to `evaluate_pool`.
    lists: HitLists,
}

/// The query rows of one pass: new seeds first, then candidates.
#[derive(Clone, Copy, Default)]
pub(crate) struct CandidatePool<'a> {
    pub rows: &'a [u32],
    /// Number of leading `rows` that are seeds not yet applied to the distances.
    pub new_seed_count: usize,
    /// Number of leading candidates whose gains the pass computes. If there are more candidates, hit lists
    /// are stored for all of them.
    pub scored_count: usize,
    /// Number of seeds selected so far. With many seeds, few rows are near any candidate, and the int8 scorer
    /// can prune the others.
    pub seed_count: usize,
    /// Whether to read only the rows that the pivot filter does not exclude.
    pub is_filtered: bool,
}

/// Appends the hits of the rows from a base index, given their distance limits, to the list of each query.
type SearchRange<'a> = dyn Fn(usize, &[f32], &mut [RangeHits]) -> Result<()> + Sync + 'a;

/// The result of one pass over the rows with a pool of candidates.
pub(crate) struct Evaluation {
    /// The decrease in potential for each of the first `scored_count` candidates.
    pub gains: Vec<f64>,
    /// Whether the sampler stored hit lists. False if they exceeded its capacity.
    pub has_lists: bool,
    /// The total number of hits of all candidates.
    pub hit_count: usize,
}

impl<'a> D2Sampler<'a> {
    /// Creates a sampler for selecting `k` seeds, of which `first_row` is the first.
    pub fn new(data: FitData<'a>, first_row: u32, k: usize) -> Result<Self> {
        let stripe_len = (data.n_rows / TARGET_STRIPES)
            .clamp(if data.dim < NARROW_DIM { MIN_NARROW_STRIPE_LEN } else { BUCKET_LEN }, MAX_STRIPE_LEN)
            .next_multiple_of(BUCKET_LEN);
        let mut distances = Vec::new();
        data.exec.extend(&mut distances, data.n_rows, stripe_len, data.n_rows, |index, out| {
            out.fill(f32::MAX);
            if data.weights.is_some() {
                (index * stripe_len..)
                    .zip(out)
                    .filter(|(row, _)| data.weight(*row) == 0.0)
                    .for_each(|(_, distance)| *distance = 0.0);
            }
            Ok(())
        })?;
        let mut sampler = Self {
            data,
            distances,
            stripe_len,
            prefix_sums: None,
            range_searcher: RangeSearcher::new(data, k),
            pivot_filter: None,
            lists: HitLists::default(),
        };
        sampler.evaluate_pool(CandidatePool {
            rows: &[first_row],
            new_seed_count: 1,
            ..Default::default()
        })?;
        sampler.pivot_filter = PivotFilter::new(data, &sampler.distances)?;
        Ok(sampler)
    }

    /// Returns whether a pass with the query `rows` should set [`CandidatePool::is_filtered`]. An unfiltered
    /// pass would cover `step_count` steps.
    pub fn probe_filter(&mut self, rows: &[u32], step_count: usize) -> bool {
        self.pivot_filter
            .as_mut()
            .is_some_and(|filter| filter.probe_candidates(rows, &self.distances, step_count))
    }

    pub fn distance(&self, row: u32) -> f32 {
        self.distances[row as usize]
    }

    /// Converts `squared_distance` to the normalized units of [`Self::distance`].
    pub fn normalize_distance(&self, squared_distance: f64) -> f32 {
        (squared_distance * self.data.dataset.normalization.scale * self.data.dataset.normalization.scale)
            as f32
    }

    /// The maximum number of hits stored per evaluation: 20 bytes per row, plus `BASE_CAPACITY` hits.
    pub fn hit_capacity(&self) -> usize {
        5 * self.data.n_rows / 2 + BASE_CAPACITY
    }

    /// The maximum number of candidates with hit lists. Each has one list per stripe, even if it is empty.
    pub fn max_listed_candidates(&self) -> usize {
        MAX_HIT_LISTS / self.data.n_rows.div_ceil(self.stripe_len)
    }

    /// Returns the potential, and rebuilds `prefix_sums` if it is stale.
    pub fn compute_potential(&mut self) -> Result<f64> {
        let prefix_sums = match self.prefix_sums.take() {
            Some(prefix_sums) => prefix_sums,
            None => PrefixSums::new(self.data.n_rows, self.data.exec, |row, out| self.write_costs(row, out))?,
        };
        Ok(self.prefix_sums.insert(prefix_sums).total())
    }

    /// Writes weight times distance to `out`, for consecutive rows from `first_row`.
    fn write_costs(&self, first_row: usize, out: &mut [f64]) {
        simd!(_ => out.iter_mut().zip(&self.distances[first_row..]).for_each(|(out, &x)| *out = x.into()));
        if self.data.weights.is_some() {
            (first_row..).zip(out).for_each(|(row, cost)| *cost *= self.data.weight(row));
        }
    }

    /// Samples `count` rows with replacement, with probability proportional to weight times distance.
    /// [`Self::compute_potential`] must have returned a positive value since the last update.
    pub fn sample_rows(&self, count: usize, rng: &mut Rng) -> Result<Vec<u32>> {
        let prefix_sums =
            self.prefix_sums.as_ref().expect("compute_potential must be called before sample_rows");
        debug_assert!(prefix_sums.total() > 0.0);
        let fractions: Vec<f64> = (0..count).map(|_| rng.random()).collect();
        self.data.exec.map(fractions, 600 * count, |fraction| {
            Ok(prefix_sums.find_row(fraction, |row, out| self.write_costs(row, out)))
        })
    }

    /// In one pass, applies the new seeds of `pool` to the distances, and finds the hits of its candidates.
    pub fn evaluate_pool(&mut self, pool: CandidatePool) -> Result<Evaluation> {
        let CandidatePool { rows, new_seed_count, scored_count, .. } = pool;
        debug_assert!(new_seed_count + scored_count <= rows.len());
        let data = self.data;
        let stripe_len = self.stripe_len;
        let count = rows.len();
        data.count_pass();
        self.prefix_sums = None;
        // Hit lists are unnecessary if this pass scores every candidate.
        let needs_lists = new_seed_count + scored_count < count;
        let candidate_count = count - new_seed_count;
        let capacity = if needs_lists { self.hit_capacity().min(candidate_count * data.n_rows) } else { 0 };
        let points;
        let search_range: Box<SearchRange> = if SparseCandidates::is_applicable(&data, count) {
            let candidates = SparseCandidates::new(data.view, rows)?;
            Box::new(move |base, limits, hits| candidates.search_range(base, limits, hits))
        } else if let Some(filter) = self.pivot_filter.as_ref().filter(|_| pool.is_filtered) {
            points = data.copy_rows(rows)?;
            Box::new(|base, limits, hits| filter.search_range((rows, &points), base, limits, hits))
        } else {
            points = data.copy_rows(rows)?;
            let packed = self.range_searcher.pack_candidates(&points, pool.seed_count, &self.distances)?;
            Box::new(move |base, limits, hits| packed.search_range(base, limits, hits))
        };
        let stripes = self.distances.chunks_mut(stripe_len).enumerate();
        let cycles = data.estimate_read_cycles().saturating_mul(1 + count / LANES);
        let process_stripe = |arena: &HitArena, index: usize, distances: &mut [f32]| {
            with_scratch!(all_hits: Vec<RangeHits> => {
                all_hits.resize_with(count.max(all_hits.len()), RangeHits::default);
                for hits in &mut all_hits[..count] {
                    hits.rows.clear();
                    hits.distances.clear();
                }
                search_range(index * stripe_len, distances, &mut all_hits[..count])?;
                let (seeds, candidates) = all_hits[..count].split_at(new_seed_count);
                seeds.iter().for_each(|hits| apply_hits((&hits.rows, &hits.distances), distances));
                let compute_list_gain = |hits: &RangeHits| {
                    compute_gain(&data, index * stripe_len, (&hits.rows, &hits.distances), distances)
                };
                let gains: Vec<f64> = candidates[..scored_count].iter().map(compute_list_gain).collect();
                let hits: usize = candidates.iter().map(|hits| hits.rows.len()).sum();
                let starts = if needs_lists { arena.store_lists(candidates) } else { None };
                if hits > MAX_KEPT_HITS_PER_ROW * stripe_len {
                    all_hits.clear();
                }
                Ok((gains, starts, hits))
            })
        };
        let mut total_gains = vec![0.0; scored_count];
        let mut hit_count = 0;
        let has_lists = self.lists.rebuild(capacity, |arena| {
            let stripe_results = data
                .exec
                .map(stripes, cycles, |(index, distances)| process_stripe(arena, index, distances))?;
            for (gains, _, hits) in &stripe_results {
                vector::add_scaled(gains, 1.0, &mut total_gains);
                hit_count += hits;
            }
            Ok(stripe_results.into_iter().map(|(_, starts, _)| starts).collect())
        })?;
        Ok(Evaluation { gains: total_gains, has_lists, hit_count })
    }

    /// Returns the current decrease in potential for each of `candidates`, which index the last evaluated
    /// pool. `hits_per_candidate` is only used to estimate the work.
    pub fn compute_gains(&self, candidates: &[usize], hits_per_candidate: usize) -> Result<Vec<f64>> {
        let count = candidates.len();
        let stripes = self.lists.stripe_count();
        // Tasks for the same stripes are adjacent, because they read the same distances.
        let tasks = chunk_ranges(stripes, STRIPES_PER_TASK).flat_map(|stripe_range| {
            candidates.iter().map(move |&candidate| (stripe_range.clone(), candidate))
        });
        let gains = self.data.exec.map(
            tasks,
            count * (3 * hits_per_candidate + COLD_LIST_CYCLES * stripes),
            |(stripe_range, candidate)| {
                let process_stripe = |index: usize| {
                    let base = index * self.stripe_len;
                    compute_gain(
                        &self.data,
                        base,
                        self.lists.get_hits(index, candidate),
                        &self.distances[base..],
                    )
                };
                Ok(stripe_range.map(process_stripe).sum::<f64>())
            },
        )?;
        Ok((0..count).map(|i| gains[i..].iter().step_by(count).sum()).collect())
    }

    /// Adds `candidate` of the last evaluated pool as a seed, and updates the distances from its hit lists.
    pub fn add_seed(&mut self, candidate: usize, hits_per_candidate: usize) -> Result<()> {
        self.prefix_sums = None;
        let stripes = self.distances.chunks_mut(self.stripe_len).enumerate();
        let cycles = 4 * hits_per_candidate + 100 * self.lists.stripe_count();
        self.data.exec.try_for_each(stripes, cycles, |(index, distances)| {
            apply_hits(self.lists.get_hits(index, candidate), distances);
            Ok(())
        })
    }
}

/// Lowers the entry of `distances` for each of `rows` to its hit distance, if that is smaller.
fn apply_hits((rows, hit_distances): (&[u32], &[f32]), distances: &mut [f32]) {
    for (&row, &hit_distance) in rows.iter().zip(hit_distances) {
        let distance = &mut distances[row as usize];
        *distance = if hit_distance < *distance { hit_distance } else { *distance };
    }
}

/// Returns the decrease in potential from one hit list. `rows` and `distances` are relative to row `base`.
fn compute_gain(
    data: &FitData,
    base: usize,
    (rows, hit_distances): (&[u32], &[f32]),
    distances: &[f32],
) -> f64 {
    let compute_decrease =
        |row: u32, hit_distance: f32| f64::from(distances[row as usize] - hit_distance).max(0.0);
    if data.weights.is_some() {
        let weighted = rows
            .iter()
            .zip(hit_distances)
            .map(|(&row, &distance)| data.weight(base + row as usize) * compute_decrease(row, distance));
        return weighted.sum();
    }
    crate::kernel::bounds::sum_distance_reductions(rows, hit_distances, distances)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::assign::{Passes, Workspace};
    use crate::data::{Dataset, Metric, moments};
    use crate::runtime::executor::Exec;
    use crate::runtime::rng::Stream;

    #[test]
    fn samples_are_proportional_to_weight_times_squared_distance() -> Result<()> {
        const DRAW_COUNT: usize = 20_000;
        let x = ndarray::array![[0.0], [1.0], [2.0], [3.0], [9.0]];
        let weights = [1.0, 3.0, 2.0, 1.0, 0.0];
        let exec = Exec::new(true, None, None);
        let mut dataset = Dataset::new(&x, &exec, Some(&weights), Metric::Euclidean);
        moments::prepare_for_fit(&mut dataset)?;
        let workspace = Workspace::new(&dataset, Passes::Few);
        let data = workspace.bind_dataset(&dataset);
        let mut sampler = D2Sampler::new(data, 0, 2)?;
        sampler.compute_potential()?;
        let sampled_rows = sampler.sample_rows(DRAW_COUNT, &mut Stream::KMeansPlusPlus.create_rng(0))?;
        for (row, expected) in (0..).zip([0.0, 0.15, 0.4, 0.45, 0.0]) {
            let fraction =
                sampled_rows.iter().filter(|&&other| other == row).count() as f64 / DRAW_COUNT as f64;
            assert!(
                (fraction - expected).abs() <= 0.1 * expected,
                "row {row}: expected {expected}, got {fraction}"
            );
        }
        Ok(())
    }
}
