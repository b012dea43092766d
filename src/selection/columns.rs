//! Copies the highest-variance columns of a row sample, and classifies them as categorical or numeric.
//!
//! A column is a table column: one feature, or the indicator features of its categories.

use super::points::WeightedPoints;
use crate::Result;
use crate::data::View;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::sample::retain_top_k;
use std::ops::Range;

/// Bounds the size of the copy, and thus of each reference set, to 2 MiB: 262 features of 1,000 rows.
const MAX_ELEMENTS: usize = 1 << 18;

pub(super) struct ColumnSample {
    /// The copied features, centered.
    pub points: WeightedPoints,
    /// The features of each column that has indicators, or only two values.
    pub categorical: Vec<Range<usize>>,
    /// The feature of each other column that is not constant.
    pub numeric: Vec<usize>,
}

impl ColumnSample {
    /// Returns `None` if all rows of `data` are equal.
    ///
    /// `weights` holds the row weights, which must be positive and sum to 1. `table_columns` holds the
    /// features of each column. Without it, adjacent two-valued features that are mutually exclusive form one
    /// column.
    pub fn new(data: &View, weights: &[f64], table_columns: Option<&[Range<usize>]>) -> Result<Option<Self>> {
        let moments = FeatureMoments::new(data, weights)?;
        let columns = select_columns(&moments.variances, table_columns, MAX_ELEMENTS / data.n_rows)?;
        let features: Vec<usize> = columns.iter().cloned().flatten().collect();
        if features.is_empty() {
            return Ok(None);
        }
        let matrix = copy_centered_features(data, &features, &moments.means)?;
        let points = WeightedPoints { matrix, weights: memory::collect(weights.iter().copied())? };
        let mut sample = Self { points, categorical: Vec::new(), numeric: Vec::new() };
        let mut start = 0;
        for column in columns {
            sample.classify_column(start..start + column.len(), table_columns.is_none());
            start += column.len();
        }
        Ok((sample.column_count() > 0).then_some(sample))
    }

    pub fn column_count(&self) -> usize {
        self.categorical.len() + self.numeric.len()
    }

    /// Returns the number of distinct rows in `features`.
    pub fn count_distinct_rows(&self, features: Range<usize>) -> Result<usize> {
        let get_values = |row: usize| &self.points.matrix.row(row)[features.clone()];
        Ok(self.points.sort_rows_by(get_values)?.chunk_by(|&a, &b| get_values(a) == get_values(b)).count())
    }

    fn classify_column(&mut self, features: Range<usize>, merges_indicators: bool) {
        let matrix = &self.points.matrix;
        if matrix.rows().all(|row| row[features.clone()] == matrix.row(0)[features.clone()]) {
            return;
        }
        if features.len() == 1 && !is_two_valued(self.points.iter_feature(features.start)) {
            self.numeric.push(features.start);
            return;
        }
        // A centered indicator is positive where it is set.
        let is_exclusive_with = |previous: &Range<usize>| {
            let mut set_rows = matrix.rows().filter(|row| row[features.start] > 0.0);
            set_rows.all(|row| row[previous.clone()].iter().all(|&x| x <= 0.0))
        };
        match self.categorical.last_mut() {
            Some(previous)
                if merges_indicators && previous.end == features.start && is_exclusive_with(previous) =>
            {
                previous.end = features.end;
            }
            _ => self.categorical.push(features),
        }
    }
}

fn is_two_valued(values: impl Iterator<Item = f64> + Clone) -> bool {
    let min = values.clone().fold(f64::INFINITY, f64::min);
    let max = values.clone().fold(f64::NEG_INFINITY, f64::max);
    values.into_iter().all(|x| x == min || x == max)
}

/// The weighted mean and variance of each feature.
struct FeatureMoments {
    means: Vec<f64>,
    variances: Vec<f64>,
}

impl FeatureMoments {
    fn new(data: &View, weights: &[f64]) -> Result<Self> {
        let mut means = memory::allocate_zeroed::<f64>(data.dim)?;
        for_each_element(data, |row, feature, x| means[feature] += weights[row] * x)?;
        // A sparse feature starts with the variance of all zeros, and each stored element replaces one zero.
        let zero_factor = if data.is_sparse() { 1.0 } else { 0.0 };
        let mut variances = memory::collect(means.iter().map(|mean| zero_factor * mean * mean))?;
        for_each_element(data, |row, feature, x| {
            let mean = means[feature];
            variances[feature] += weights[row] * ((x - mean).powi(2) - zero_factor * mean * mean);
        })?;
        Ok(Self { means, variances })
    }
}

/// Returns the columns of highest variance that have at most `max_features` features in total, in ascending
/// order. The first is returned regardless of its size.
fn select_columns(
    variances: &[f64],
    table_columns: Option<&[Range<usize>]>,
    max_features: usize,
) -> Result<Vec<Range<usize>>> {
    let get_features =
        |index: usize| table_columns.map_or(index..index + 1, |columns| columns[index].clone());
    let get_variance = |&index: &usize| variances[get_features(index)].iter().sum::<f64>();
    let mut indices = Vec::new();
    for index in (0..table_columns.map_or(variances.len(), <[_]>::len)).filter(|i| get_variance(i) > 0.0) {
        memory::append(&mut indices, &[index])?;
    }
    retain_top_k(&mut indices, max_features.max(1), get_variance);
    let mut feature_count = 0;
    indices.retain(|&index| {
        let is_first = feature_count == 0;
        feature_count += get_features(index).len();
        is_first || feature_count <= max_features
    });
    indices.sort_unstable();
    Ok(indices.into_iter().map(get_features).collect())
}

/// Copies `features`, which must be in ascending order, and subtracts their means.
fn copy_centered_features(data: &View, features: &[usize], means: &[f64]) -> Result<Matrix> {
    let mut matrix = Matrix::zeros(data.n_rows, features.len())?;
    for_each_element(data, |row, feature, x| {
        if let Ok(index) = features.binary_search(&feature) {
            matrix.row_mut(row)[index] = x;
        }
    })?;
    for row in matrix.rows_mut() {
        row.iter_mut().zip(features).for_each(|(x, &feature)| *x -= means[feature]);
    }
    Ok(matrix)
}

/// Calls `visit(row, feature, value)` for every stored element of `data`.
pub(super) fn for_each_element(data: &View, mut visit: impl FnMut(usize, usize, f64)) -> Result<()> {
    data.for_each_tile(0..data.n_rows, |first_row, tile| {
        for i in 0..tile.len() {
            tile.for_each_entry(i, |feature, x| visit(first_row + i, feature, x));
        }
        Ok(())
    })
}
