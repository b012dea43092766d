//! Proposes swaps: the centers with the lowest merge cost move to the clusters with the highest split gain.

use super::Effort;
use super::incumbent::Incumbent;
use super::split::{Split, compute_splits};
use crate::Result;
use crate::assign::FitData;
use crate::lloyd::LloydParams;
use crate::relocate::merge_cost::Merge;
use crate::relocate::merge_queue::{MergeQueue, Overlap};
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::runtime::rng::{Rng, Stream};
use crate::sample::retain_top_k;
use rand::RngExt;

/// A `ClusterCache` is reset when its cluster's inertia has changed by more than this fraction.
const CACHE_INVALIDATION_FRACTION: f64 = 0.05;
/// Each failure multiplies a merge cost, or divides a split gain, by this factor, so that other swaps rank
/// higher.
const FAILURE_PENALTY: f64 = 1.5;
/// For `max_swaps` swaps, the `SPLITS_PER_SWAP * max_swaps + EXTRA_SPLITS` clusters with the highest inertia
/// get a trial split, because the highest inertia does not imply the highest split gain.
const SPLITS_PER_SWAP: usize = 2;
const EXTRA_SPLITS: usize = 6;
/// For every three of those candidates, one more is selected by its inertia per unit weight.
const CANDIDATES_PER_HIGH_VARIANCE_CLUSTER: usize = 3;
/// Splitting any cluster gives a small gain, which a sample overestimates. A split that saves less than this
/// fraction of its cluster's inertia needs twice `min_gain_ratio`.
const SMALL_GAIN_FRACTION: f64 = 0.06;
/// The minimum gain ratio for the rest of a round once it has a swap with a ratio above 1, so that weak swaps
/// do not cause that one to be rejected.
const MIN_GAIN_RATIO_AFTER_STRONG_SWAP: f64 = 0.7;
/// The merge target moves only this fraction of the way to the merged mean, because other neighbors also
/// receive rows of the removed center.
const MERGE_TARGET_STEP: f64 = 0.5;
/// If a round with more swaps fails, the failure cannot be attributed to any one of them.
const MAX_ATTRIBUTED_SWAPS: usize = 2;

/// Moves `removed_center` into `split_cluster`, which is split in two.
#[derive(Clone, Copy)]
pub(super) struct Swap {
    removed_center: usize,
    split_cluster: usize,
}

/// The trial split and failure counts of one cluster. Valid while its inertia stays near `inertia`.
#[derive(Default)]
struct ClusterCache {
    inertia: f64,
    split: Option<Split>,
    failed_splits: i32,
    failed_merges: i32,
}

pub(super) struct SwapProposer {
    caches: Vec<ClusterCache>,
    min_gain_ratio: f64,
    params: LloydParams,
    rng: Rng,
}

fn compute_failure_penalty(failure_count: i32) -> f64 {
    if failure_count == 0 { 1.0 } else { FAILURE_PENALTY.powi(failure_count) }
}

impl SwapProposer {
    pub fn new(k: usize, min_gain_ratio: f64, params: &LloydParams, seed: u64) -> Self {
        Self {
            caches: (0..k).map(|_| ClusterCache::default()).collect(),
            min_gain_ratio,
            params: *params,
            rng: Stream::SwapProposals.create_rng(seed),
        }
    }

    /// Returns up to `max_swaps` swaps on disjoint clusters, in descending order of penalized split gain.
    pub fn propose_swaps(
        &mut self,
        data: &FitData,
        incumbent: &Incumbent,
        max_swaps: usize,
    ) -> Result<Vec<Swap>> {
        let split_candidates =
            self.rank_split_candidates(data, incumbent, SPLITS_PER_SWAP * max_swaps + EXTRA_SPLITS)?;
        let compute_penalized_cost = |merge: &Merge| {
            let [removed, target] =
                [merge.removed_center, merge.merge_target].map(|cluster| &self.caches[cluster]);
            merge.cost * compute_failure_penalty(removed.failed_merges.max(target.failed_merges))
        };
        let k = self.caches.len();
        let mut queue =
            MergeQueue::with_ranking(incumbent.merges.clone(), k, Overlap::None, compute_penalized_cost);
        let mut swaps = Vec::new();
        let mut min_gain_ratio = self.min_gain_ratio;
        for (split_cluster, gain) in split_candidates {
            if swaps.len() == max_swaps {
                break;
            }
            let Some(merge) = queue.find_merge(Some(split_cluster)) else { continue };
            let gain_ratio = gain / merge.cost;
            let is_small_gain = gain < SMALL_GAIN_FRACTION * incumbent.fit.inertia.by_cluster[split_cluster];
            if gain_ratio >= min_gain_ratio.max(if is_small_gain { 2.0 * self.min_gain_ratio } else { 0.0 }) {
                min_gain_ratio =
                    if gain_ratio > 1.0 { MIN_GAIN_RATIO_AFTER_STRONG_SWAP } else { min_gain_ratio };
                queue.accept_merge(merge, Some(split_cluster));
                swaps.push(Swap { removed_center: merge.removed_center, split_cluster });
            }
        }
        Ok(swaps)
    }

    /// Returns up to `count` pairs of (cluster, split gain), in descending order of penalized gain. The
    /// candidates are the `count` clusters with the highest inertia, plus a few with the highest variance.
    fn rank_split_candidates(
        &mut self,
        data: &FitData,
        incumbent: &Incumbent,
        count: usize,
    ) -> Result<Vec<(usize, f64)>> {
        let cluster_inertia = &incumbent.fit.inertia.by_cluster;
        for (cache, &inertia) in self.caches.iter_mut().zip(cluster_inertia) {
            if (cache.inertia - inertia).abs() > CACHE_INVALIDATION_FRACTION * inertia {
                *cache = ClusterCache { inertia, ..ClusterCache::default() };
            }
        }
        let mut clusters: Vec<usize> =
            (0..cluster_inertia.len()).filter(|&cluster| cluster_inertia[cluster] > 0.0).collect();
        retain_top_k(&mut clusters, cluster_inertia.len(), |&cluster| {
            cluster_inertia[cluster] / compute_failure_penalty(self.caches[cluster].failed_splits)
        });
        // Two small groups that share a center have a low total inertia but a high inertia per row.
        let mut high_variance = clusters.split_off(count.min(clusters.len()));
        retain_top_k(&mut high_variance, count / CANDIDATES_PER_HIGH_VARIANCE_CLUSTER, |&cluster| {
            cluster_inertia[cluster] / incumbent.weights[cluster]
        });
        clusters.extend(high_variance);
        let uncached: Vec<usize> =
            clusters.iter().copied().filter(|&cluster| self.caches[cluster].split.is_none()).collect();
        if !uncached.is_empty() {
            let new_splits =
                compute_splits(data, &incumbent.fit, &uncached, &self.params, self.rng.random())?;
            uncached
                .iter()
                .zip(new_splits)
                .for_each(|(&cluster, split)| self.caches[cluster].split = Some(split));
        }
        let gain = |cluster: usize| Some((cluster, self.caches[cluster].split.as_ref()?.gain));
        let mut gains: Vec<(usize, f64)> = clusters.into_iter().filter_map(gain).collect();
        retain_top_k(&mut gains, count, |&(cluster, gain)| {
            gain / compute_failure_penalty(self.caches[cluster].failed_splits)
        });
        Ok(gains)
    }

    /// Returns a copy of the centers of `incumbent` with `swaps` applied.
    pub fn apply_swaps(&self, incumbent: &Incumbent, swaps: &[Swap], exec: &Exec) -> Result<Matrix> {
        let mut centers = incumbent.fit.centers.try_clone(exec)?;
        let mut second_center = memory::allocate_zeroed(centers.dim)?;
        for &Swap { removed_center, split_cluster } in swaps {
            if let Some(halves) = &self.caches[split_cluster].split {
                halves.write_center(0, centers.row_mut(split_cluster));
                halves.write_center(1, &mut second_center);
                incumbent.merges[removed_center].apply(
                    &mut centers,
                    MERGE_TARGET_STEP,
                    &second_center,
                    &self.params,
                );
            }
        }
        Ok(centers)
    }

    /// Increments the failure counts of `swaps`, if there are at most `MAX_ATTRIBUTED_SWAPS`.
    /// `Effort::Thorough` also discards their cached splits, so that they are recomputed with a new seed.
    pub fn record_failure(&mut self, swaps: &[Swap], effort: Effort) {
        for swap in swaps.iter().filter(|_| swaps.len() <= MAX_ATTRIBUTED_SWAPS) {
            self.caches[swap.removed_center].failed_merges += 1;
            self.caches[swap.split_cluster].failed_splits += 1;
            self.caches[swap.split_cluster].split.take_if(|_| effort == Effort::Thorough);
        }
    }
}
