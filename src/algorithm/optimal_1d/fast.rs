//! The dynamic program on prefix sums.
//!
//! The optimal start of the last cluster is nondecreasing in its end, so divide and conquer adds one cluster
//! in O(n log n). The gain of a clustering is the amount by which its means reduce the sum of squares. The
//! optimum has the maximum gain.

use crate::Result;
use crate::kernel::f64::segment_cost::{
    PrefixSums, compute_gain, find_best_start, iter_bisection_levels, maximize_over_starts,
};
use crate::runtime::executor::{Exec, chunk_ranges};
use crate::runtime::memory;
use std::ops::Range;

/// Number of end indices that one task solves.
pub(super) const BLOCK_LEN: usize = 1 << 13;
/// Number of end indices that are solved before their previous gains are overwritten.
pub(super) const BATCH_LEN: usize = 1 << 20;

/// Converts `prefix` to the prefix sums of the reversed points, up to a constant. This is its own inverse.
pub(super) fn reverse_prefix_sums(prefix: &mut [PrefixSums], exec: &Exec) -> Result<()> {
    let len = prefix.len();
    let negate = |totals: PrefixSums| totals.map(|total| -total);
    let (front, back) = prefix.split_at_mut(len / 2);
    if len % 2 == 1 {
        back[0] = negate(back[0]);
    }
    exec.try_for_each(front.chunks_mut(BLOCK_LEN).zip(back.rchunks_mut(BLOCK_LEN)), len, |(front, back)| {
        front.iter_mut().zip(back.iter_mut().rev()).for_each(|(a, b)| (*a, *b) = (negate(*b), negate(*a)));
        Ok(())
    })
}

/// Returns, for each `end >= k`, the maximum gain of `k` clusters on the first `end` points.
pub(super) fn compute_best_gains(prefix: &[PrefixSums], k: usize, exec: &Exec) -> Result<Vec<f64>> {
    let mut gains: Vec<f64> = memory::allocate_zeroed(prefix.len())?;
    exec.try_for_each(
        gains.chunks_mut(BLOCK_LEN).zip(prefix.chunks(BLOCK_LEN)),
        2 * prefix.len(),
        |(gains, ends)| {
            gains.iter_mut().zip(ends).for_each(|(out, &end)| *out = compute_gain(prefix[0], end));
            Ok(())
        },
    )?;
    let mut next_gains: Vec<f64> = memory::allocate_zeroed(BATCH_LEN.min(prefix.len()))?;
    for cluster_count in 2..=k {
        // Each later cluster needs one point. A batch reads only previous gains at or before its own ends, so
        // batches run in reverse order.
        let ends = cluster_count..prefix.len() - (k - cluster_count);
        for batch in chunk_ranges(ends.len(), BATCH_LEN).collect::<Vec<_>>().into_iter().rev() {
            let ends = ends.start + batch.start..ends.start + batch.end;
            let next_gains = &mut next_gains[..batch.len()];
            add_cluster(prefix, &gains, cluster_count - 1..ends.end - 1, ends.clone(), next_gains, exec)?;
            exec.try_for_each(
                gains[ends].chunks_mut(BLOCK_LEN).zip(next_gains.chunks(BLOCK_LEN)),
                batch.len(),
                |(gains, next_gains)| {
                    gains.copy_from_slice(next_gains);
                    Ok(())
                },
            )?;
        }
    }
    Ok(gains)
}

/// For each of `ends`, writes to `out` the maximum gain with one more cluster, which begins in `starts`.
pub(super) fn add_cluster(
    prefix: &[PrefixSums],
    gains: &[f64],
    starts: Range<usize>,
    ends: Range<usize>,
    out: &mut [f64],
    exec: &Exec,
) -> Result<()> {
    // The optimal starts at block boundaries bound those inside each block, so the blocks are independent.
    let block_count = ends.len().div_ceil(BLOCK_LEN);
    let mut boundary_starts = vec![starts.start; block_count + 1];
    boundary_starts[block_count] = starts.end - 1;
    for level in iter_bisection_levels(block_count) {
        let best_starts = exec.map(level.clone(), ends.end, |(block, left, right)| {
            Ok(find_best_start(
                prefix,
                gains,
                ends.start + block * BLOCK_LEN,
                boundary_starts[left]..boundary_starts[right] + 1,
            ))
        })?;
        level.zip(best_starts).for_each(|((block, ..), start)| boundary_starts[block] = start);
    }
    exec.try_for_each(out.chunks_mut(BLOCK_LEN).enumerate(), 20 * ends.len(), |(block, out)| {
        maximize_over_starts(
            prefix,
            gains,
            ends.start + block * BLOCK_LEN,
            boundary_starts[block]..boundary_starts[block + 1] + 1,
            out,
        );
        Ok(())
    })
}
