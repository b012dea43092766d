//! Samples rows with replacement, with probability proportional to weight.
//!
//! The baseline is a binary search in the prefix sums of all weights, which are serial to compute and as
//! large as the weights. Here buckets of rows are summed in parallel. A draw searches the prefix sums of the
//! buckets, then scans one bucket.

use crate::data::View;
use crate::kernel::f64::vector;
use crate::runtime::executor::Exec;
use crate::runtime::rng::Rng;
use crate::{Error, Result};
use rand::RngExt;

/// Enough rows to amortize task overhead, while a million rows still occupy 64 threads.
const ROWS_PER_TASK: usize = 1 << 14;
/// Short buckets suit many draws from the same weights.
pub(super) const SHORT_BUCKET_LEN: usize = 16;

/// The cumulative weight at the end of each bucket of `BUCKET_LEN` rows.
///
/// The weights are not stored. `write_weights(first_row, out)` must write the non-negative weights of
/// `out.len()` consecutive rows, with the same values in every call.
pub(crate) struct PrefixSums<const BUCKET_LEN: usize> {
    bucket_ends: Vec<f64>,
    n_rows: usize,
}

impl<const BUCKET_LEN: usize> PrefixSums<BUCKET_LEN> {
    /// Returns `Error::Overflow` if the total weight is not finite. `n_rows` must be positive.
    pub fn new(n_rows: usize, exec: &Exec, write_weights: impl Fn(usize, &mut [f64]) + Sync) -> Result<Self> {
        let buckets_per_task = ROWS_PER_TASK / BUCKET_LEN;
        let mut bucket_ends = Vec::new();
        exec.extend(
            &mut bucket_ends,
            n_rows.div_ceil(BUCKET_LEN),
            buckets_per_task,
            n_rows / 2,
            |task, out| {
                let mut buffer = [0.0; BUCKET_LEN];
                for (bucket, total) in (task * buckets_per_task..).zip(out) {
                    let weights = &mut buffer[..BUCKET_LEN.min(n_rows - bucket * BUCKET_LEN)];
                    write_weights(bucket * BUCKET_LEN, weights);
                    *total = vector::sum(weights);
                }
                Ok(())
            },
        )?;
        (1..bucket_ends.len()).for_each(|bucket| bucket_ends[bucket] += bucket_ends[bucket - 1]);
        Some(Self { bucket_ends, n_rows }).filter(|sums| sums.total().is_finite()).ok_or(Error::Overflow)
    }

    pub fn total(&self) -> f64 {
        self.bucket_ends[self.bucket_ends.len() - 1]
    }

    /// Returns the row at which the cumulative weight first exceeds `fraction` of the total, which must be
    /// positive.
    pub fn find_row(&self, fraction: f64, write_weights: impl FnOnce(usize, &mut [f64])) -> u32 {
        let target = (fraction * self.total()).min(self.total().next_down());
        let bucket = self.bucket_ends.partition_point(|&end| end <= target);
        let mut remaining = target - if bucket > 0 { self.bucket_ends[bucket - 1] } else { 0.0 };
        let mut buffer = [0.0; BUCKET_LEN];
        let weights = &mut buffer[..BUCKET_LEN.min(self.n_rows - bucket * BUCKET_LEN)];
        write_weights(bucket * BUCKET_LEN, weights);
        let first_exceeding = weights.iter().position(|weight| {
            remaining -= weight;
            remaining < 0.0
        });
        // Rounding can leave `remaining` non-negative at the end of the bucket. Use the last row of positive
        // weight.
        let offset = first_exceeding.or_else(|| weights.iter().rposition(|&weight| weight > 0.0));
        (bucket * BUCKET_LEN + offset.unwrap_or(0)) as u32
    }
}

/// Samples view rows in proportion to their sample weights.
pub(crate) struct WeightedRowSampler<'a> {
    data: View<'a>,
    prefix_sums: PrefixSums<SHORT_BUCKET_LEN>,
}

fn write_row_weights(data: &View, first_row: usize, out: &mut [f64]) {
    (first_row..).zip(out).for_each(|(row, weight)| *weight = data.weight(row));
}

impl<'a> WeightedRowSampler<'a> {
    /// At least one row of `data` must have positive weight.
    pub fn new(data: &View<'a>) -> Result<Self> {
        let prefix_sums = PrefixSums::new(data.n_rows, data.exec, |first_row, out| {
            write_row_weights(data, first_row, out)
        })?;
        Ok(Self { data: *data, prefix_sums })
    }

    pub fn total_weight(&self) -> f64 {
        self.prefix_sums.total()
    }

    pub fn sample_row(&self, rng: &mut Rng) -> u32 {
        self.prefix_sums
            .find_row(rng.random(), |first_row, out| write_row_weights(&self.data, first_row, out))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Dataset, Metric};
    use crate::runtime::rng::Stream;

    #[test]
    fn samples_are_proportional_to_weights_across_tasks() -> Result<()> {
        const DRAW_COUNT: usize = 20_000;
        let probabilities =
            [(1, 0.1), (ROWS_PER_TASK - 1, 0.2), (2 * ROWS_PER_TASK, 0.3), (3 * ROWS_PER_TASK + 2, 0.4)];
        let mut weights = vec![0.0; 4 * ROWS_PER_TASK + 5];
        probabilities.iter().for_each(|&(row, fraction)| weights[row] = 7.0 * fraction);
        let x = ndarray::Array2::<f64>::zeros((weights.len(), 1));
        let exec = Exec::default();
        let dataset = Dataset::new(&x, &exec, Some(&weights), Metric::Euclidean);
        let sampler = WeightedRowSampler::new(&dataset.view())?;
        let rng = &mut Stream::MiniBatches.create_rng(0);
        let sampled_rows: Vec<usize> = (0..DRAW_COUNT).map(|_| sampler.sample_row(rng) as usize).collect();
        assert!(sampled_rows.iter().all(|&row| weights[row] > 0.0));
        for (row, expected) in probabilities {
            let fraction =
                sampled_rows.iter().filter(|&&other| other == row).count() as f64 / DRAW_COUNT as f64;
            assert!(
                (fraction - expected).abs() < 0.02,
                "row {row}: expected fraction {expected}, got {fraction}"
            );
        }
        Ok(())
    }
}
