//! Selects the categories of a column that get an indicator.

use super::column::{ObservedBlock, WeightedColumn};
use crate::Result;
use crate::kernel::f64::vector;
use crate::runtime::memory;

/// The value of a set indicator. A column of two equally frequent categories then has a total variance of 1,
/// as a standardized numeric column does.
pub(super) const INDICATOR_VALUE: f64 = std::f64::consts::SQRT_2;

/// The weighted distribution of a categorical column in the training data.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct CategoricalSummary {
    /// The fraction of the weight in rows where the value is missing.
    pub missing_fraction: f64,
    /// The code of each indicator, in ascending order.
    pub codes: Vec<u32>,
    /// The fraction of the non-missing weight that has each of `codes`.
    pub fractions: Vec<f64>,
    /// The fraction of the non-missing weight in categories that have no indicator.
    pub other_fraction: f64,
}

impl CategoricalSummary {
    /// Keeps the `max_categories` codes with the highest weight. Ties go to the lower code.
    pub(super) fn fit(column: &WeightedColumn, max_categories: usize) -> Result<Self> {
        let extent = column.compute_extent()?;
        if extent.is_empty() {
            return Ok(Self { missing_fraction: 1.0, ..Self::default() });
        }
        let code_count = extent.max as usize + 1;
        let add_block = |totals: &mut Vec<f64>, block: ObservedBlock| {
            block
                .values
                .iter()
                .zip(block.weights)
                .for_each(|(&code, weight)| totals[code as usize] += weight);
            Ok(())
        };
        // A stripe has at least as many rows as counters, so that the merges take linear time in total.
        let code_weights = column.reduce(
            code_count,
            || memory::allocate_zeroed(code_count),
            add_block,
            |totals, others| vector::add_scaled(&others, 1.0, totals),
        )?;

        let get_weight = |code: &u32| code_weights[*code as usize];
        let mut codes = memory::collect(0..code_count as u32)?;
        codes.retain(|code| get_weight(code) > 0.0);
        let mut other_weight = 0.0;
        if codes.len() > max_categories {
            codes.select_nth_unstable_by(max_categories, |a, b| {
                get_weight(b).total_cmp(&get_weight(a)).then(a.cmp(b))
            });
            other_weight = codes[max_categories..].iter().map(get_weight).sum();
            codes.truncate(max_categories);
            codes.sort_unstable();
        }
        codes.shrink_to_fit();
        let to_fraction = |weight: f64| (weight / extent.observed_weight).min(1.0);
        Ok(Self {
            missing_fraction: extent.missing_fraction(),
            fractions: memory::collect(codes.iter().map(get_weight).map(to_fraction))?,
            other_fraction: to_fraction(other_weight),
            codes,
        })
    }

    /// Replaces each code in `values` with the index of its indicator, or with `codes.len()` if it has none.
    /// NaN stays NaN.
    pub(super) fn convert_to_indices(&self, values: &mut [f64]) {
        let count = self.codes.len();
        if self.codes.last().is_none_or(|&last| last as usize + 1 == count) {
            let other_index = count as f64;
            return values.iter_mut().for_each(|x| *x = if *x > other_index { other_index } else { *x });
        }
        for value in values.iter_mut().filter(|value| !value.is_nan()) {
            *value = self.codes.binary_search(&(*value as u32)).unwrap_or(count) as f64;
        }
    }

    /// Returns the code of the largest of `indicators`, or NaN if none is positive. Ties go to the lower
    /// code.
    pub(super) fn decode(&self, indicators: &[f64]) -> f64 {
        let largest = indicators.iter().zip(&self.codes).rev().max_by(|a, b| a.0.total_cmp(b.0));
        largest.filter(|(indicator, _)| **indicator > 0.0).map_or(f64::NAN, |(_, &code)| code.into())
    }

    #[cfg(feature = "serde")]
    pub(super) fn is_valid(&self) -> bool {
        self.codes.len() == self.fractions.len()
            && self.codes.is_sorted_by(|a, b| a < b)
            && self.fractions.iter().all(|fraction| (0.0..=1.0).contains(fraction))
    }
}
