//! Finds the optimum in a few passes for any `k`, by Lagrangian relaxation (Aggarwal, Schieber and Tokuyama
//! 1994).
//!
//! With a penalty per cluster instead of a fixed count, the dynamic program has one layer instead of `k`. Its
//! result is optimal for its own cluster count, and a higher penalty gives fewer clusters, so a search over
//! the penalty finds the optimum. If clusters `k` and `k + 1` add the same gain, no penalty selects `k`
//! uniquely. A smaller and a larger clustering then tie, and a prefix of one is spliced to a suffix of the
//! other.

use super::fast::{BATCH_LEN, add_cluster};
use crate::Result;
use crate::kernel::f64::segment_cost::{PrefixSums, compute_gain, find_best_start};
use crate::runtime::executor::Exec;
use crate::runtime::memory;

/// Below this `k`, the layered algorithm is no slower than the typical two or three penalized passes.
const MIN_K: usize = 6;
/// For a smooth density the inertia decreases as `1 / k^2`, so the gain of one more cluster decreases as `1 /
/// k^3`.
const GAIN_EXPONENT: f64 = 3.0;
/// A search that needs more passes has reached gains that differ only by rounding error.
const MAX_PASSES: usize = 40;

/// The optimal clustering for some penalty: its cut indices and its gain without the penalty.
struct PenalizedSolution {
    cuts: Vec<usize>,
    gain: f64,
}

impl PenalizedSolution {
    fn cluster_count(&self) -> usize {
        self.cuts.len() - 1
    }
}

/// Returns the `k + 1` cut indices of the optimal clustering, from 0 to the number of points. Returns `None`
/// if `k` is out of range for this method or the penalty search fails.
///
/// `initial_inertia` is the inertia after k-means++ initialization, which is about twice the optimum.
pub(super) fn find_optimal_cuts(
    prefix: &[PrefixSums],
    k: usize,
    initial_inertia: f64,
    exec: &Exec,
) -> Result<Option<Vec<usize>>> {
    if k < MIN_K || k >= prefix.len() - 1 {
        return Ok(None);
    }
    let mut penalty = initial_inertia / k as f64;
    let mut exponent = GAIN_EXPONENT;
    // The closest solutions so far with fewer and with more than `k` clusters.
    let mut lower: Option<PenalizedSolution> = None;
    let mut upper: Option<PenalizedSolution> = None;
    let mut values = memory::allocate_zeroed(prefix.len())?;
    for _ in 0..MAX_PASSES.min(k) {
        if !penalty.is_normal() || penalty < 0.0 {
            break;
        }
        let cuts = find_penalized_cuts(prefix, penalty, &mut values, exec)?;
        let cluster_count = cuts.len() - 1;
        if cluster_count == k {
            return Ok(Some(cuts));
        }
        if let (Some(lower), Some(upper)) = (&lower, &upper)
            && (cluster_count <= lower.cluster_count() || cluster_count >= upper.cluster_count())
        {
            return Ok(Some(splice_cuts(lower, upper, k)));
        }
        let gain = cuts.windows(2).map(|cut| compute_gain(prefix[cut[0]], prefix[cut[1]])).sum();
        *(if cluster_count < k { &mut lower } else { &mut upper }) = Some(PenalizedSolution { cuts, gain });
        penalty = match lower.as_ref().zip(upper.as_ref()) {
            // At this penalty `lower` and `upper` tie, so the optimum has a count between them if a better
            // one exists.
            Some((lower, upper)) => {
                (upper.gain - lower.gain) / (upper.cluster_count() - lower.cluster_count()) as f64
            }
            None => penalty * (cluster_count as f64 / k as f64).powf(exponent),
        };
        // A missed estimate indicates that the density is not smooth, so take larger steps.
        exponent *= 1.5;
    }
    Ok(None)
}

/// Returns the cuts of `k` clusters from `lower` and `upper`, which are both optimal for one penalty.
///
/// Where a cluster of `upper` lies inside a cluster of `lower`, exchanging the suffixes preserves optimality.
fn splice_cuts(lower: &PenalizedSolution, upper: &PenalizedSolution, k: usize) -> Vec<usize> {
    let extra_clusters = k - lower.cluster_count();
    let is_nested = |&cut: &usize| upper.cuts[cut + extra_clusters] <= lower.cuts[cut];
    let cut = (1..lower.cuts.len())
        .find(is_nested)
        .expect("upper.cuts must not exceed the last element of lower.cuts");
    [&upper.cuts[..cut + extra_clusters], &lower.cuts[cut..]].concat()
}

/// A block of end indices solved together: its last `end`, and the `start` of the last cluster for that end.
#[derive(Clone, Copy)]
struct Block {
    end: u32,
    start: u32,
}

/// Returns the cut indices that maximize the gain minus `penalty` per cluster.
fn find_penalized_cuts(
    prefix: &[PrefixSums],
    penalty: f64,
    values: &mut [f64],
    exec: &Exec,
) -> Result<Vec<usize>> {
    let blocks = compute_penalized_gains(prefix, penalty, values, exec)?;
    let mut end = prefix.len() - 1;
    let mut cuts = vec![prefix.len() - 1];
    while end > 0 {
        let block = blocks.partition_point(|block| (block.end as usize) < end);
        end = find_best_start(
            prefix,
            values,
            end,
            blocks[block - 1].start as usize..blocks[block].start as usize + 1,
        );
        memory::append(&mut cuts, &[end])?;
    }
    cuts.reverse();
    Ok(cuts)
}

/// Writes to `values[end]` the maximum penalized gain of the first `end` points.
///
/// Each end depends on earlier values. A block of ends is solved assuming that no cluster starts inside it,
/// which holds for all its ends if it holds for the last (Wilber 1988). Otherwise a shorter block is tried.
fn compute_penalized_gains(
    prefix: &[PrefixSums],
    penalty: f64,
    values: &mut [f64],
    exec: &Exec,
) -> Result<Vec<Block>> {
    let mut blocks = vec![Block { end: 0, start: 0 }];
    let mut scratch = Vec::new();
    let mut solved_end = 0;
    let mut min_start = 0;
    let mut block_len = 1;
    while solved_end + 1 < prefix.len() {
        let end = (solved_end + block_len).min(prefix.len() - 1);
        let start = find_best_start(prefix, values, end, min_start..solved_end + 1);
        let block_gains = memory::get_scratch_slice(&mut scratch, end - solved_end)?;
        add_cluster(prefix, values, min_start..start + 1, solved_end + 1..end + 1, block_gains, exec)?;
        values[solved_end + 1..]
            .iter_mut()
            .zip(block_gains)
            .for_each(|(value, gain)| *value = *gain - penalty);
        let compute_value = |start: usize| values[start] + compute_gain(prefix[start], prefix[end]);
        let inner_start = find_best_start(prefix, values, end, solved_end..end);
        if inner_start > solved_end && compute_value(inner_start) > compute_value(start) {
            block_len = (inner_start - solved_end).min((end - solved_end) / 2);
            continue;
        }
        memory::append(&mut blocks, &[Block { end: end as u32, start: start as u32 }])?;
        // The next clusters probably have about the same length as this one.
        (solved_end, min_start, block_len) =
            (end, start, (2 * block_len).min((end - start).div_ceil(2)).min(BATCH_LEN));
    }
    Ok(blocks)
}
