//! Measures clustering stability under resampling of the rows.

use super::population::Population;
use super::sweep::fit_default;
use crate::Result;
use crate::assign::FitData;
use crate::data::View;
use crate::lloyd::LloydParams;
use crate::runtime::memory;
use crate::runtime::rng::Stream;
use crate::sample::Sample;
use crate::stats::nearest::assign_with_distances;

/// Enough refits to distinguish stable from unstable clusters. Each uses half of the rows, so together they
/// cost about five full fits.
const REFIT_COUNT: u64 = 10;

/// Returns the mean adjusted Rand index between `labels` (in `0..k`) and refits on random halves of the rows.
///
/// A half sample without replacement has the same variance as a bootstrap sample, and no duplicate rows.
/// A heavy row represents many observations, so it is in every half.
pub(crate) fn compute_stability(
    data: &FitData,
    labels: &[u32],
    k: usize,
    params: &LloydParams,
    seed: u64,
) -> Result<f64> {
    let n_rows = Population::from_data(data).n_rows;
    let sample_size = n_rows.div_ceil(2).max(k).min(n_rows);
    let mut score_sum = 0.0;
    for refit in 0..REFIT_COUNT {
        let seed = Stream::Stability.derive_task_seed(seed, refit);
        // A stratified sample of sorted rows would vary less, and overstate the stability.
        let sample = Sample::draw_by_priority(data, sample_size, seed, |_| 1.0)?;
        let fit = sample.with_data(data, |rows| fit_default(rows, k.min(sample_size), params, seed))?;
        score_sum +=
            compute_adjusted_rand_index(data, labels, &assign_with_distances(data, &fit.centers)?.0, k)?;
    }
    Ok(score_sum / REFIT_COUNT as f64)
}

/// Returns the adjusted Rand index (Hubert and Arabie), over pairs of rows drawn by weight with replacement.
fn compute_adjusted_rand_index(data: &View, labels_a: &[u32], labels_b: &[u32], k: usize) -> Result<f64> {
    let mut contingency = memory::allocate_zeroed::<f64>(k.saturating_mul(k))?;
    let mut marginals = [vec![0.0; k], vec![0.0; k]];
    for (row, (&a, &b)) in labels_a.iter().zip(labels_b).enumerate() {
        contingency[a as usize * k + b as usize] += data.weight(row);
        marginals[0][a as usize] += data.weight(row);
        marginals[1][b as usize] += data.weight(row);
    }
    // The probability that two rows are in the same cluster.
    let total = data.total_weight();
    let compute_pair_probability =
        |weights: &[f64]| weights.iter().map(|weight| (weight / total).powi(2)).sum::<f64>();
    let probability_a = compute_pair_probability(&marginals[0]);
    let probability_b = compute_pair_probability(&marginals[1]);
    let expected_index = probability_a * probability_b;
    let max_index = (probability_a + probability_b) / 2.0;
    Ok(if max_index > expected_index {
        ((compute_pair_probability(&contingency) - expected_index) / (max_index - expected_index)).min(1.0)
    } else {
        1.0
    })
}
