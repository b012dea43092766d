//! Samples of initial centers. Each sampled row has a random key, so that samples of disjoint partitions can
//! be merged.

use super::top_rows::{KeyedRows, reduce_top_rows};
use crate::data::View;
use crate::runtime::memory;
use crate::runtime::rng::{self, Stream};
use crate::{Error, Result};
use std::ops::Range;

/// The maximum bytes that `rand` allocates per sampled index: it shuffles all indices if the population is
/// less than 330 times the sample size.
const MAX_BYTES_PER_SAMPLED_INDEX: usize = 330 * size_of::<u32>();

/// Samples `count` rows without replacement, with probability proportional to weight. Returns all rows of
/// positive weight if there are fewer.
///
/// Keeps the `count` largest keys 1 / Exp(weight) (Efraimidis and Spirakis 2006).
pub(crate) fn sample_rows(data: &View, count: usize, seed: u64) -> Result<KeyedRows> {
    let first_weight = data.weight(0);
    let has_equal_weights =
        |rows: Range<usize>| Ok(rows.into_iter().all(|row| data.weight(row) == first_weight));
    if data.weights.is_none()
        || first_weight > 0.0
            && !data.exec.map(data.stripes(0), data.n_rows, has_equal_weights)?.contains(&false)
    {
        // With equal weights, the rows are a uniform sample and the exponential order statistics can be
        // generated directly, without a pass over the rows.
        let mut rng = Stream::RowKeys.create_rng(seed);
        let mut order_statistic = 0.0;
        memory::check_allocatable(
            count.saturating_mul(MAX_BYTES_PER_SAMPLED_INDEX).min(data.n_rows * size_of::<u32>()),
        )?;
        let rows = rand::seq::index::sample(&mut rng, data.n_rows, count.min(data.n_rows));
        let generate_key = |(rank, row): (usize, usize)| {
            order_statistic -=
                rng::sample_positive_unit(&mut rng).ln() / ((data.n_rows - rank) as f64 * first_weight);
            (1.0 / order_statistic, row as u32)
        };
        return memory::collect(rows.into_iter().enumerate().map(generate_key));
    }
    sample_rows_by(data, count, seed, |row| data.weight(row))
}

/// Like [`sample_rows`], with probability proportional to `sampling_weight(row)`.
pub(crate) fn sample_rows_by(
    data: &View,
    count: usize,
    seed: u64,
    sampling_weight: impl Fn(usize) -> f64 + Sync,
) -> Result<KeyedRows> {
    reduce_top_rows(data, count, |rows, top_rows| {
        let mut rng = Stream::RowKeys.create_task_rng(seed, rows.start as u64);
        for row in rows {
            let row_weight = sampling_weight(row);
            let uniform = rng::sample_positive_unit(&mut rng);
            // Since -ln(u) >= 1 - u, most rows are rejected without computing the logarithm.
            if row_weight > top_rows.threshold * (1.0 - uniform) {
                top_rows.insert(row_weight / -uniform.ln(), row);
            }
        }
        Ok(())
    })
}

/// Returns the potential: the weighted sum of the squared `distances`.
pub(crate) fn compute_potential(data: &View, distances: &[f64]) -> Result<f64> {
    let sum_stripe = |rows: Range<usize>| Ok(rows.map(|row| data.weight(row) * distances[row]).sum::<f64>());
    let total: f64 = data.exec.map(data.stripes(0), data.n_rows, sum_stripe)?.into_iter().sum();
    if total.is_finite() { Ok(total) } else { Err(Error::Overflow) }
}

/// Runs one round of k-means||: keeps each row with probability `expected_count` times its fraction of the
/// potential.
///
/// Returns the potential and the kept rows. A row is kept if its key exceeds `potential / expected_count`, so
/// a sample drawn with a partial potential can be filtered once the total is known.
pub(crate) fn oversample_rows(
    data: &View,
    distances: &[f64],
    expected_count: f64,
    seed: u64,
) -> Result<(f64, KeyedRows)> {
    let cost = |row: usize| data.weight(row) * distances[row];
    let potential = compute_potential(data, distances)?;
    let stripe_rows = data.exec.map(data.stripes(0), 4 * data.n_rows, |rows| {
        let mut rng = Stream::RowKeys.create_task_rng(seed, rows.start as u64);
        let keys = rows.map(|row| (cost(row) / rng::sample_positive_unit(&mut rng), row as u32));
        Ok(keys.filter(|item| item.0 > potential / expected_count).collect::<KeyedRows>())
    })?;
    Ok((potential, memory::concat(&stripe_rows)?))
}
