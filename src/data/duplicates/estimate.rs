//! Estimates the number of distinct rows from the collisions in a sample.
//!
//! A sample of `s` of `n` rows contains a given pair with probability `(s / n)²`, so most rows that occur
//! once in it may still have duplicates. The rows that occur two and three times indicate how many do.

use super::hash::{HashIndex, RowHasher};
use crate::Result;
use crate::data::View;
use crate::runtime::executor::chunk_ranges;
use crate::runtime::memory;
use crate::runtime::rng::Stream;
use rand::RngExt;

/// The sample has `SAMPLE_FACTOR * sqrt(n_rows)` rows. If each row has one duplicate, it then has
/// `SAMPLE_FACTOR² / 2` collisions, a count with a standard error of 12%.
const SAMPLE_FACTOR: usize = 12;
/// The weight of the lower estimate. It is accurate only if all rows occur about equally often, and the upper
/// estimate only if all duplicated rows do.
const LOWER_ESTIMATE_WEIGHT: f64 = 1.0 / 3.0;
const ROWS_PER_TASK: usize = 1024;

/// Returns the estimated number of distinct rows divided by `data.n_rows`.
pub(super) fn estimate_distinct_fraction(data: &View, hasher: &RowHasher) -> Result<f64> {
    let hashes = hash_sample(data, hasher)?;
    let mut counts = HashIndex::<u32>::default();
    memory::check_allocatable(4 * size_of_val(hashes.as_slice()))?;
    counts.reserve(hashes.len());
    hashes.iter().for_each(|&hash| *counts.entry(hash).or_default() += 1);
    let [singles, pairs, triples] =
        [1, 2, 3].map(|size| counts.values().filter(|&&count| count == size).count() as f64);
    let unsampled_per_sampled = data.n_rows as f64 / hashes.len() as f64 - 1.0;
    // The lower bound of Chao and Lin (2012) on the number of distinct rows that are not in the sample.
    let estimate_unseen = |singles: f64| match singles {
        0.0 => 0.0,
        _ => singles * singles / (2.0 * pairs + singles / unsampled_per_sampled),
    };
    // If the sample counts of the duplicated rows are Poisson distributed, this many of them are 1. The upper
    // estimate assumes that all other singles are unique.
    let duplicated_singles = singles.min(2.0 * pairs * pairs / (3.0 * triples + 1.0));
    let upper = estimate_unseen(duplicated_singles) + (singles - duplicated_singles) * unsampled_per_sampled;
    let unseen = upper + LOWER_ESTIMATE_WEIGHT * (estimate_unseen(singles) - upper);
    Ok((counts.len() as f64 + unseen) / data.n_rows as f64)
}

/// Returns the hashes of a uniform sample of the rows, which depends only on `data.n_rows`. A stratified
/// sample would miss the duplicates in sorted rows.
fn hash_sample(data: &View, hasher: &RowHasher) -> Result<Vec<u64>> {
    let sample_size = SAMPLE_FACTOR * data.n_rows.isqrt();
    let ranges = chunk_ranges(data.n_rows, (data.n_rows / sample_size * ROWS_PER_TASK).min(data.n_rows));
    let cycles = sample_size * (100 + 4 * data.estimate_read_cycles() / data.n_rows);
    let range_hashes = data.exec.map(ranges, cycles, |range| {
        let mut rng = Stream::RowKeys.create_task_rng(0, range.start as u64);
        let draw_count = range.len() * sample_size / data.n_rows;
        let mut rows: Vec<u32> = (0..draw_count).map(|_| rng.random_range(range.clone()) as u32).collect();
        rows.sort_unstable();
        rows.dedup();
        let mut hashes = vec![0; rows.len()];
        data.for_each_gathered_tile(0, &rows, |offset, tile| {
            hasher.hash_tile(tile, &mut hashes[offset..]);
            Ok(())
        })?;
        Ok(hashes)
    })?;
    memory::concat(&range_hashes)
}
