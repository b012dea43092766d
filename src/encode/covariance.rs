//! The pairwise-complete covariance of the features of a group of columns.
//!
//! Indicators are never expanded. A numeric column has one slot, which holds its z-score. A categorical
//! column has a slot for each indicator, one for the other categories and one for missing values, and each
//! row sets one of them to 1. The products of the slots take one operation for each row and pair of columns,
//! whatever the number of categories. They are centered afterward.

use super::categorical::INDICATOR_VALUE;
use super::column::{Column, find_invalid, split_into_stripes};
use super::model::{ColumnModel, Distribution, count_features, split_by_lengths};
use crate::Result;
use crate::kernel::f64::vector;
use crate::runtime::executor::{Exec, chunk_ranges};
use crate::runtime::matrix::Matrix;
use std::ops::Range;

/// The number of rows that are read at a time.
const BLOCK_LEN: usize = 256;
/// The number of slots of a categorical column after those of its indicators.
const EXTRA_SLOT_COUNT: usize = 2;

/// Returns the covariance of the unweighted features, or `None` if there are none. Each element is averaged
/// over the rows in which both columns are observed, so the matrix can have negative eigenvalues.
pub(super) fn compute_covariance(
    models: &[ColumnModel],
    columns: &[Column],
    weights: Option<&[f64]>,
    exec: &Exec,
) -> Result<Option<Matrix>> {
    let feature_count = count_features(models);
    if feature_count == 0 {
        return Ok(None);
    }
    let slots = split_by_lengths(models.iter().map(|model| match &model.distribution {
        Distribution::Numeric(_) => 1,
        Distribution::Categorical(summary) => summary.codes.len() + EXTRA_SLOT_COUNT,
    }));
    let sum_stripe = |rows: Range<usize>| {
        let mut sums = ProductSums::new(&slots)?;
        let mut blocks: Vec<ColumnBlock> = models.iter().map(|_| ColumnBlock::default()).collect();
        let unit_weights = [1.0; BLOCK_LEN];
        for block in chunk_ranges(rows.len(), BLOCK_LEN) {
            exec.check_cancelled()?;
            let first_row = rows.start + block.start;
            let weights = &weights.map_or(&unit_weights[..], |weights| &weights[first_row..])[..block.len()];
            for ((block, model), column) in blocks.iter_mut().zip(models).zip(columns) {
                block.read(model, column, first_row, weights)?;
            }
            sums.add_blocks(&blocks, &slots, weights);
        }
        Ok(sums)
    };
    let row_count = columns[0].row_count();
    let cycles = row_count.saturating_mul(columns.len() * columns.len());
    let sums = exec.reduce(split_into_stripes(row_count, 0), cycles, sum_stripe, ProductSums::merge)?;

    let features = split_by_lengths(models.iter().map(ColumnModel::feature_count));
    let mut covariance = Matrix::zeros(feature_count, feature_count)?;
    for a in 0..models.len() {
        for b in (a..models.len()).filter(|&b| sums.pair_weights.row(a)[b] > 0.0) {
            let centered_rows: Vec<Vec<f64>> = (slots[a].clone())
                .map(|slot| center_slots(&models[b], sums.products.row(slot)[slots[b].clone()].to_vec()))
                .collect();
            for (index, feature_b) in features[b].clone().enumerate() {
                let centered = center_slots(&models[a], centered_rows.iter().map(|row| row[index]).collect());
                for (feature_a, sum) in features[a].clone().zip(centered) {
                    let mean = sum / sums.pair_weights.row(a)[b];
                    covariance.row_mut(feature_a)[feature_b] = mean;
                    covariance.row_mut(feature_b)[feature_a] = mean;
                }
            }
        }
    }
    clamp_correlations(&mut covariance);
    Ok(Some(covariance))
}

/// Converts `sums` of products with the slots of `model` to sums of products with its centered features.
fn center_slots(model: &ColumnModel, mut sums: Vec<f64>) -> Vec<f64> {
    if let Distribution::Categorical(summary) = &model.distribution {
        let observed_sum: f64 = sums[..=summary.codes.len()].iter().sum();
        sums.truncate(summary.codes.len());
        for (sum, fraction) in sums.iter_mut().zip(&summary.fractions) {
            *sum = (*sum - fraction * observed_sum) * INDICATOR_VALUE;
        }
    }
    sums
}

/// Limits every correlation to `-1..=1`. Two columns with few observed rows in common can exceed that range,
/// and would then dominate the factors.
fn clamp_correlations(covariance: &mut Matrix) {
    let stds: Vec<f64> =
        (0..covariance.dim).map(|index| covariance.row(index)[index].max(0.0).sqrt()).collect();
    for (row, row_std) in covariance.rows_mut().zip(&stds) {
        row.iter_mut().zip(&stds).for_each(|(x, std)| *x = x.clamp(-row_std * std, row_std * std));
    }
}

/// One column's values in a block of rows.
#[derive(Default)]
struct ColumnBlock {
    /// The z-scores of a numeric column, with 0 for missing values.
    values: Vec<f64>,
    /// The value of each row's slot, times the row's weight.
    weighted_values: Vec<f64>,
    /// Each row's slot in a categorical column. Empty for a numeric column.
    slots: Vec<u32>,
    /// The weight of each row in which the column is observed, and otherwise 0. Empty if no value is missing.
    observed_weights: Vec<f64>,
}

impl ColumnBlock {
    fn read(
        &mut self,
        model: &ColumnModel,
        column: &Column,
        first_row: usize,
        weights: &[f64],
    ) -> Result<()> {
        self.values.resize(weights.len(), 0.0);
        model.read_encoded(column, first_row, &mut self.values)?;
        self.observed_weights.clear();
        if find_invalid(&self.values, f64::is_nan).is_some() {
            let mask_weight = |(x, &weight): (&f64, &f64)| if x.is_nan() { 0.0 } else { weight };
            self.observed_weights.extend(self.values.iter().zip(weights).map(mask_weight));
        }
        self.weighted_values.clear();
        self.weighted_values.extend_from_slice(weights);
        match &model.distribution {
            Distribution::Numeric(numeric) => {
                if !numeric.is_scaled {
                    numeric.standardize(&mut self.values);
                }
                // A row of zero weight can lie far outside the range, and its z-score can be infinite.
                let [min, max] = numeric.compute_z_range(model.spec.kind);
                for (x, weighted) in self.values.iter_mut().zip(&mut self.weighted_values) {
                    *x = if x.is_nan() { 0.0 } else { x.clamp(min, max) };
                    *weighted *= *x;
                }
            }
            Distribution::Categorical(summary) => {
                let missing_slot = summary.codes.len() as u32 + 1;
                self.slots.clear();
                self.slots
                    .extend(self.values.iter().map(|&x| if x.is_nan() { missing_slot } else { x as u32 }));
            }
        }
        Ok(())
    }
}

/// Weighted sums over rows, for each pair of columns `a <= b`.
struct ProductSums {
    /// The products of the slots, with shape `(slot_count, slot_count)`.
    products: Matrix,
    /// The weight of the rows in which both columns are observed, with shape `(column_count, column_count)`.
    pair_weights: Matrix,
}

impl ProductSums {
    fn new(slots: &[Range<usize>]) -> Result<Self> {
        let slot_count = slots.last().map_or(0, |range| range.end);
        Ok(Self {
            products: Matrix::zeros(slot_count, slot_count)?,
            pair_weights: Matrix::zeros(slots.len(), slots.len())?,
        })
    }

    fn add_blocks(&mut self, blocks: &[ColumnBlock], slots: &[Range<usize>], weights: &[f64]) {
        let total_weight = vector::sum(weights);
        let stride = self.products.dim;
        for (a, first) in blocks.iter().enumerate() {
            for (b, second) in blocks.iter().enumerate().skip(a) {
                let products = &mut self.products.values[slots[a].start * stride + slots[b].start..];
                add_products(first, second, products, stride);
                self.pair_weights.row_mut(a)[b] +=
                    match (&first.observed_weights[..], &second.observed_weights[..]) {
                        ([], []) => total_weight,
                        ([], observed) | (observed, []) => vector::sum(observed),
                        (first, second) => sum_minima(first, second),
                    };
            }
        }
    }

    fn merge(&mut self, other: Self) {
        vector::add_scaled(&other.products.values, 1.0, &mut self.products.values);
        vector::add_scaled(&other.pair_weights.values, 1.0, &mut self.pair_weights.values);
    }
}

/// Adds the weighted product of slot `i` of `first` and slot `j` of `second` to `products[i * stride + j]`.
fn add_products(first: &ColumnBlock, second: &ColumnBlock, products: &mut [f64], stride: usize) {
    match (&first.slots[..], &second.slots[..]) {
        ([], []) => products[0] += vector::compute_dot(&first.weighted_values, &second.values),
        ([], slots) => slots.iter().zip(&first.weighted_values).for_each(|(&j, x)| products[j as usize] += x),
        (slots, []) => {
            slots.iter().zip(&second.weighted_values).for_each(|(&i, x)| products[i as usize * stride] += x)
        }
        (first_slots, second_slots) => {
            for ((&i, &j), weight) in first_slots.iter().zip(second_slots).zip(&first.weighted_values) {
                products[i as usize * stride + j as usize] += weight;
            }
        }
    }
}

/// Returns the sum of the elementwise minima of two slices of at most `BLOCK_LEN` values.
fn sum_minima(first: &[f64], second: &[f64]) -> f64 {
    let mut minima = [0.0; BLOCK_LEN];
    for ((out, &a), &b) in minima.iter_mut().zip(first).zip(second) {
        *out = if a < b { a } else { b };
    }
    vector::sum(&minima)
}
