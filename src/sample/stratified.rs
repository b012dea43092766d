//! Stratified sampling: one row from each of several contiguous ranges of equal weight. On sorted data it has
//! less variance than independent draws, and unlike a fixed stride it has no bias on periodic data.

use super::prefix_sums::{PrefixSums, SHORT_BUCKET_LEN};
use crate::Result;
use crate::data::View;
use crate::runtime::memory;
use crate::runtime::rng::Stream;
use rand::RngExt;

/// Enough draws to amortize task overhead.
const STRATA_PER_TASK: usize = 1024;
/// The estimated cost of a binary search and of scanning one bucket.
const CYCLES_PER_STRATUM: usize = 100;

/// Returns `count` distinct indices below `n_rows`, in ascending order. Each index has the probability
/// `count / n_rows`, which must be at most 1.
pub(super) fn sample_uniform_strata(n_rows: usize, count: usize, seed: u64) -> Result<Vec<u32>> {
    debug_assert!(count <= n_rows);
    let mut rng = Stream::Strata.create_rng(seed);
    // The lengths of the strata differ by 1. A random rotation gives all rows the same probability.
    let rotation = rng.random_range(0..n_rows.max(1));
    let compute_start = |stratum: usize| stratum * n_rows / count + rotation;
    let mut rows = memory::collect((0..count).map(|stratum| {
        (rng.random_range(compute_start(stratum)..compute_start(stratum + 1)) % n_rows) as u32
    }))?;
    let wrapped_count = rows.iter().rev().take_while(|&&row| (row as usize) < rotation).count();
    rows.rotate_right(wrapped_count);
    Ok(rows)
}

/// Returns `count` dataset rows, at most `data.n_rows`, to be used without weights. Each represents
/// `1 / count` of the total weight, so a heavy row occurs several times.
pub(crate) fn resample_rows(data: &View, count: usize, seed: u64) -> Result<Vec<u32>> {
    if data.weights.is_some() {
        return resample_rows_by(data, count, seed, |row| data.weight(row));
    }
    let mut rows = sample_uniform_strata(data.n_rows, count, seed)?;
    rows.iter_mut().for_each(|row| *row = data.dataset_row(*row as usize));
    Ok(rows)
}

/// Like [`resample_rows`], in proportion to `get_weight(row)`, which must be positive for at least one row.
pub(crate) fn resample_rows_by(
    data: &View,
    count: usize,
    seed: u64,
    get_weight: impl Fn(usize) -> f64 + Sync,
) -> Result<Vec<u32>> {
    let write_weights = |first_row: usize, out: &mut [f64]| {
        (first_row..).zip(out).for_each(|(row, weight)| *weight = get_weight(row));
    };
    let prefix_sums = PrefixSums::<SHORT_BUCKET_LEN>::new(data.n_rows, data.exec, write_weights)?;
    let mut rows = Vec::new();
    data.exec.extend(&mut rows, count, STRATA_PER_TASK, CYCLES_PER_STRATUM * count, |task, out| {
        let mut rng = Stream::Strata.create_task_rng(seed, task as u64);
        for (stratum, row) in (task * STRATA_PER_TASK..).zip(out) {
            let fraction = (stratum as f64 + rng.random::<f64>()) / count as f64;
            *row = data.dataset_row(prefix_sums.find_row(fraction, write_weights) as usize);
        }
        Ok(())
    })?;
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uniform_strata_give_distinct_sorted_rows_with_equal_probability() -> Result<()> {
        const TRIAL_COUNT: u64 = 6000;
        let mut counts = [0.0; 9];
        for seed in 0..TRIAL_COUNT {
            let rows = sample_uniform_strata(counts.len(), 6, seed)?;
            assert!(rows.len() == 6 && rows.is_sorted_by(|a, b| a < b), "got {rows:?}");
            rows.iter().for_each(|&row| counts[row as usize] += 1.0);
        }
        let is_expected = |count: &f64| (count / TRIAL_COUNT as f64 - 6.0 / 9.0).abs() < 0.03;
        assert!(counts.iter().all(is_expected), "got {counts:?}");
        Ok(())
    }
}
