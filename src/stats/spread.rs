//! The range and standard deviation of each column. A second pass relative to the known mean avoids
//! cancellation when the data has a large offset.

use crate::Result;
use crate::data::View;
use crate::runtime::memory;
use std::ops::Range;

/// Summary statistics of one column. Rows of zero weight are excluded.
#[derive(Clone, Copy)]
pub(crate) struct ColumnStats {
    pub min: f64,
    pub max: f64,
    count: usize,
    weight: f64,
    /// The weighted sum of squared deviations from the mean.
    sum_of_squares: f64,
}

impl ColumnStats {
    const EMPTY: Self =
        Self { min: f64::INFINITY, max: f64::NEG_INFINITY, count: 0, weight: 0.0, sum_of_squares: 0.0 };

    fn from_value(x: f64, weight: f64, mean: f64) -> Self {
        Self { min: x, max: x, count: 1, weight, sum_of_squares: weight * (x - mean) * (x - mean) }
    }

    fn add(&mut self, other: Self) {
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.count += other.count;
        self.weight += other.weight;
        self.sum_of_squares += other.sum_of_squares;
    }

    /// Returns exactly 0 for a constant column, regardless of rounding error in its mean.
    pub fn standard_deviation(&self) -> f64 {
        if self.min == self.max { 0.0 } else { (self.sum_of_squares / self.weight).sqrt() }
    }
}

/// Computes the statistics of each column relative to `mean`. `row_count` and `total_weight` are the number
/// and the total weight of the rows of positive weight.
pub(crate) fn compute_column_stats(
    data: &View,
    mean: &[f64],
    row_count: usize,
    total_weight: f64,
) -> Result<Vec<ColumnStats>> {
    data.count_pass();
    let reduce_stripe = |rows: Range<usize>| {
        let mut columns = memory::collect(mean.iter().map(|_| ColumnStats::EMPTY))?;
        data.for_each_tile(rows, |first_row, tile| {
            for i in 0..tile.len() {
                let weight = data.weight(first_row + i);
                if weight > 0.0 {
                    tile.for_each_entry(i, |column, x| {
                        columns[column].add(ColumnStats::from_value(x, weight, mean[column]))
                    });
                }
            }
            Ok(())
        })?;
        Ok(columns)
    };
    // The minimum stripe length amortizes the cost of initializing and merging each stripe's statistics.
    let stripes = data.stripes(16 * data.n_rows * data.dim / data.estimate_read_cycles());
    let mut columns =
        data.exec.reduce(stripes, 8 * data.estimate_read_cycles(), reduce_stripe, |merged, partial| {
            merged.iter_mut().zip(partial).for_each(|(merged, partial)| merged.add(partial));
        })?;
    // Adds the implicit zeros of sparse rows. They are detected by `count`, because `weight` has rounding
    // error.
    for (column, &mean) in columns.iter_mut().zip(mean).filter(|(column, _)| column.count < row_count) {
        column.add(ColumnStats::from_value(0.0, (total_weight - column.weight).max(0.0), mean));
    }
    Ok(columns)
}
