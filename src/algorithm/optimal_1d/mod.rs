//! Exact k-means for one column, by dynamic programming (Wang and Song 2011; Grønlund et al. 2017).
//!
//! Clusters in one dimension are contiguous segments of the sorted values. The basic algorithm finds the best
//! start of the last segment for each cluster count and each end, in O(kn²) time and O(kn) memory. [`fast`]
//! reduces the time, and [`stable`] replaces it where prefix sums would lose precision. As in Hirschberg
//! (1975), the middle cut is found from both ends and each side is solved recursively, in O(n) memory. For
//! most inputs, [`penalty`] finds all cuts faster.

mod fast;
mod penalty;
mod points;
mod stable;

use crate::Result;
use crate::assign::FitData;
use crate::runtime::executor::{Exec, chunk_ranges};
use crate::runtime::matrix::Matrix;

use crate::init::{self, Init, Reporting};
use crate::kernel::f64::segment_cost::PrefixSums;
use crate::lloyd::{LloydParams, LocalBackend};
use crate::stats::nearest;
use fast::BLOCK_LEN;
use points::{collect_sorted_points, compute_prefix_sums};
use stable::Segment;

/// The stable solver ignores costs above this multiple of a known upper bound. The margin allows for
/// rounding.
const MAX_COST_FACTOR: f64 = 2.0;
/// Prefix sums are used while their terms are at most this multiple of the inertia, which leaves about six
/// significant digits.
const MAX_CANCELLATION: f64 = 1e9;

/// The content of a `Prefix` slice. Element 0 is a sentinel.
#[derive(Clone, Copy)]
enum Representation {
    PrefixSums,
    /// The weight and value of each point. Clusterings that cost more than `max_cost` are ignored.
    Points {
        max_cost: f64,
    },
}

/// Returns the `k` optimal centers in ascending order. Requires `data.dim == 1`.
pub(crate) fn compute_optimal_centers(data: &FitData, k: usize, params: &LloydParams) -> Result<Matrix> {
    debug_assert!(data.dim == 1 && k > 0);
    // Any clustering gives an upper bound on the optimal inertia, which determines the required precision.
    let mut centers = init::initialize_centers(
        &mut LocalBackend::new(*data),
        &Init::PlusPlus { trials: Some(1) },
        k,
        params,
        0,
        Reporting::Progress,
    )?;
    let inertia_bound = nearest::assign_with_inertia(data, &centers)?.1.total();
    if inertia_bound == 0.0 {
        centers.values.sort_unstable_by(f64::total_cmp);
        return Ok(centers);
    }
    let mut prefix = collect_sorted_points(data)?;
    let transform = compute_prefix_sums(&mut prefix, inertia_bound);
    let mut cuts = vec![0];
    if !(0.0..=MAX_CANCELLATION * inertia_bound)
        .contains(&transform.estimate_term_magnitude(data.weights.is_some()))
    {
        drop(prefix);
        let mut points = collect_sorted_points(data)?;
        append_optimal_cuts(
            &mut points,
            Representation::Points { max_cost: MAX_COST_FACTOR * inertia_bound },
            0,
            k,
            &mut cuts,
            data.exec,
        )?;
        for (center, cut) in centers.rows_mut().zip(cuts.windows(2)) {
            center[0] = Segment::from_points(&points[cut[1].min(cut[0] + 1)..=cut[1]]).mean();
            params.project_and_round(center);
        }
        return Ok(centers);
    }
    match penalty::find_optimal_cuts(&prefix, k, inertia_bound, data.exec)? {
        Some(best) => cuts = best,
        None => append_optimal_cuts(&mut prefix, Representation::PrefixSums, 0, k, &mut cuts, data.exec)?,
    }
    for (center, cut) in centers.rows_mut().zip(cuts.windows(2)) {
        center[0] = transform.compute_mean(&prefix, cut[0], cut[1]);
        params.project_and_round(center);
    }
    Ok(centers)
}

/// Appends to `cuts` the end indices of the optimal `k` clusters of the points in `prefix`, plus `offset`.
fn append_optimal_cuts(
    prefix: &mut [PrefixSums],
    representation: Representation,
    offset: usize,
    k: usize,
    cuts: &mut Vec<usize>,
    exec: &Exec,
) -> Result<()> {
    let len = prefix.len() - 1;
    if k == 1 || k >= len {
        cuts.extend((1..k).map(|end| offset + end.min(len)).chain([offset + len]));
        return Ok(());
    }
    let left_k = k / 2;
    let right_k = k - k / 2;
    let middle = {
        let compute_gains = |prefix: &[PrefixSums], k| match representation {
            Representation::PrefixSums => fast::compute_best_gains(prefix, k, exec),
            Representation::Points { max_cost } => {
                stable::compute_best_gains(&prefix[1..], k, max_cost, exec)
            }
        };
        let reverse = |prefix: &mut [PrefixSums]| match representation {
            Representation::PrefixSums => fast::reverse_prefix_sums(prefix, exec),
            Representation::Points { .. } => {
                prefix[1..].reverse();
                Ok(())
            }
        };
        let forward = compute_gains(&prefix[..=len - right_k], left_k)?;
        reverse(prefix)?;
        let backward = compute_gains(&prefix[..=len - left_k], right_k)?;
        reverse(prefix)?;
        let select_higher =
            |best: (usize, f64), next: (usize, f64)| if next.1 > best.1 { next } else { best };
        let block_maxima = exec.map(chunk_ranges(len - k + 1, BLOCK_LEN), len, |block| {
            let ends = block.start + left_k..block.end + left_k;
            Ok(ends
                .map(|end| (end, forward[end] + backward[len - end]))
                .fold((left_k, f64::NEG_INFINITY), select_higher))
        })?;
        block_maxima.into_iter().fold((left_k, f64::NEG_INFINITY), select_higher).0
    };
    append_optimal_cuts(&mut prefix[..=middle], representation, offset, left_k, cuts, exec)?;
    append_optimal_cuts(&mut prefix[middle..], representation, offset + middle, right_k, cuts, exec)
}
