//! A sample of distinct rows, reweighted so that any weighted sum over it is an unbiased estimate of the sum
//! over all rows.
//!
//! Uniform sampling would spend the sample on rows of zero weight and miss heavy rows. Weighted rows are
//! therefore drawn by priority sampling (Duffield, Lund and Thorup 2007):
//!
//! ```text
//! priority(row) = weight(row) / Uniform(0, 1]
//! sample        = the `size` rows of highest priority
//! threshold     = the highest priority outside the sample, or 0
//! new weight    = max(weight(row), threshold)
//! ```
//!
//! A row heavier than the threshold is always in the sample, with its own weight.

use super::stratified::sample_uniform_strata;
use super::top_rows::reduce_top_rows;
use crate::Result;
use crate::assign::FitData;
use crate::data::View;
use crate::kernel::f64::vector;
use crate::runtime::memory;
use crate::runtime::rng::{self, Stream};

pub(crate) struct Sample {
    /// View row indices, in ascending order.
    pub rows: Vec<u32>,
    /// The positive weight that each of `rows` represents.
    pub weights: Vec<f64>,
}

impl Sample {
    /// Draws `size` rows. If at most `size` rows have positive weight, returns those with their own weights.
    pub fn draw(data: &View, size: usize, seed: u64) -> Result<Self> {
        if data.weights.is_some() {
            return Self::draw_by_priority(data, size, seed, |_| 1.0);
        }
        let size = size.min(data.n_rows);
        let weights = memory::collect(std::iter::repeat_n(data.n_rows as f64 / size as f64, size))?;
        Ok(Self { rows: sample_uniform_strata(data.n_rows, size, seed)?, weights })
    }

    /// Like [`Self::draw`], with each row's priority multiplied by `get_importance(row)`. The sample is not
    /// stratified, so its distribution is independent of the row order.
    pub fn draw_by_priority(
        data: &View,
        size: usize,
        seed: u64,
        get_importance: impl Fn(usize) -> f64 + Sync,
    ) -> Result<Self> {
        let mut keyed_rows = reduce_top_rows(data, size.saturating_add(1), |rows, top_rows| {
            let mut rng = Stream::RowKeys.create_task_rng(seed, rows.start as u64);
            for row in rows {
                let priority = data.weight(row) * get_importance(row) / rng::sample_positive_unit(&mut rng);
                top_rows.insert(priority, row);
            }
            Ok(())
        })?;
        let threshold = keyed_rows.get(size).map_or(0.0, |&(priority, _)| priority);
        keyed_rows.truncate(size);
        let mut rows = memory::collect(keyed_rows.into_iter().map(|(_, row)| row))?;
        data.exec.sort(&mut rows, u32::cmp)?;
        let compute_weight = |row: usize| data.weight(row).max(threshold / get_importance(row));
        let weights = memory::collect(rows.iter().map(|&row| compute_weight(row as usize)))?;
        Ok(Self { rows, weights })
    }

    /// Returns the total of `weights` divided by the total weight that the sampled rows have in `data`.
    pub fn compute_expansion_factor(&self, data: &View) -> f64 {
        vector::sum(&self.weights) / self.rows.iter().map(|&row| data.weight(row as usize)).sum::<f64>()
    }

    /// Returns the mean of `values`, which has one element for each of `rows`.
    pub fn compute_mean(&self, values: &[f64]) -> f64 {
        vector::compute_dot(values, &self.weights) / vector::sum(&self.weights)
    }

    /// Calls `visit` with the sampled rows of `data`. Their weights are `weights` divided by the expansion
    /// factor, so a uniform sample of unweighted rows remains unweighted.
    pub fn with_data<T>(&self, data: &FitData, visit: impl FnOnce(&FitData) -> Result<T>) -> Result<T> {
        if self.rows.len() == data.n_rows {
            return visit(data);
        }
        let members = memory::collect(self.rows.iter().map(|&row| data.dataset_row(row as usize)))?;
        if data.weights.is_none() && self.weights.iter().all(|&weight| weight == self.weights[0]) {
            return visit(&data.subset(&members));
        }
        let expansion_factor = self.compute_expansion_factor(data);
        let mut dataset_weights = memory::allocate_zeroed(data.dataset.source.shape().0)?;
        for (&row, weight) in members.iter().zip(&self.weights) {
            dataset_weights[row as usize] = weight / expansion_factor;
        }
        visit(&data.subset(&members).with_weights(&dataset_weights))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Dataset, Metric};
    use crate::runtime::executor::Exec;

    #[test]
    fn sample_keeps_heavy_rows_skips_zero_weights_and_is_unbiased() -> Result<()> {
        const TRIAL_COUNT: u64 = 400;
        const HEAVY_ROW: u32 = 7;
        let mut weights: Vec<f64> = (0..600).map(|row| f64::from(row % 3)).collect();
        weights[HEAVY_ROW as usize] = 5000.0;
        let x = ndarray::Array2::<f64>::zeros((weights.len(), 1));
        let exec = Exec::default();
        let dataset = Dataset::new(&x, &exec, Some(&weights), Metric::Euclidean);
        let mut totals = [0.0; 3];
        for seed in 0..TRIAL_COUNT {
            let sample = Sample::draw(&dataset.view(), 100, seed)?;
            assert!(sample.rows.len() == 100 && sample.rows.is_sorted_by(|a, b| a < b));
            let heavy_index = sample.rows.binary_search(&HEAVY_ROW).expect("HEAVY_ROW must be sampled");
            assert_eq!(sample.weights[heavy_index], 5000.0);
            for (&row, weight) in sample.rows.iter().zip(&sample.weights) {
                totals[row as usize % 3] += if row == HEAVY_ROW { 0.0 } else { weight / TRIAL_COUNT as f64 };
            }
        }
        for (total, expected) in totals.into_iter().zip([0.0, 199.0, 400.0]) {
            assert!((total - expected).abs() <= 0.03 * expected, "expected {expected}, got {total}");
        }
        Ok(())
    }
}
