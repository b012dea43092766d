//! The table encoder.

use super::options::{setters, shared_setters};
use super::weights::{self, WeightRange};
use crate::encode::{self, EncoderParams, TableModel};
use crate::runtime::error::ensure;
use crate::{
    Column, ColumnSpec, ColumnSummary, Float, Input, Metric, Options, Result, Scaling, SparseFeatures,
};
use ndarray::Array2;
use std::ops::Range;

/// Encodes a table with categories, missing values and outliers as features for k-means.
///
/// A numeric column becomes one scaled feature. A categorical column becomes an indicator, 0 or √2, for each
/// of its most frequent categories; any other category has all indicators 0. A missing value is replaced with
/// its conditional mean, given the row's other columns. In a table of over 64 columns or 512 features, those
/// are the columns of one consecutive group.
///
/// ```
/// use nucleate::{Column, ColumnSpec, KMeans, TableEncoder};
///
/// let age = [23.0, 25.0, f64::NAN, 61.0, 64.0, f64::NAN];
/// let plan = [0, 0, 0, 1, 1, 1];
/// let table = [Column::new(&age), Column::new(&plan)];
/// let specs = [ColumnSpec::numeric("age"), ColumnSpec::categorical("plan")];
/// let encoding = TableEncoder::new(specs).fit(&table)?;
/// let model = KMeans::new(2).fit(&encoding.transform::<f32>(&table, &Default::default())?)?;
/// assert_eq!(model.cluster_sizes, [3, 3]);
/// # Ok::<(), nucleate::Error>(())
/// ```
#[derive(Clone)]
pub struct TableEncoder<'a> {
    specs: Vec<ColumnSpec>,
    scaling: Scaling,
    max_categories: usize,
    options: Options<'a>,
}

impl<'a> TableEncoder<'a> {
    /// Creates an encoder for a table with the columns `specs`.
    pub fn new(specs: impl IntoIterator<Item = ColumnSpec>) -> Self {
        Self {
            specs: specs.into_iter().collect(),
            scaling: Scaling::default(),
            max_categories: 32,
            options: Options::new(),
        }
    }

    setters! {
        /// How numeric and ordinal columns are scaled. [`Scaling::Robust`] by default.
        scaling(scaling: Scaling) => scaling = scaling;
        /// The maximum number of indicators for each categorical column. 32 by default.
        max_categories(count: usize) => max_categories = count;
        /// Replaces all shared options. The encoder uses the weights, `serial` and `cancel`.
        options(options: Options<'a>) => options = options;
    }

    shared_setters! { weights(&'a [f64]), serial(bool), cancel(&'a crate::Cancel<'a>) }

    /// Fits the encoding of `columns`, which correspond to the declared columns in order.
    pub fn fit(&self, columns: &[Column]) -> Result<TableEncoding> {
        crate::simd_level()?;
        let row_count = check_columns(columns, self.specs.len())?;
        ensure!(row_count > 0, "X must have at least 1 row, got 0.");
        let exec = self.options.exec();
        let unit = WeightRange::from_weights(self.options.weights, row_count, &exec)?.compute_unit();
        let weights = match self.options.weights {
            Some(weights) => {
                ensure!(weights.iter().any(|&weight| weight > 0.0), "Every sample weight is zero.");
                weights::normalize_weights(weights, unit, &exec)?
            }
            None => None,
        };
        let params =
            EncoderParams { specs: &self.specs, scaling: self.scaling, max_categories: self.max_categories };
        TableModel::fit(columns, weights.as_deref(), &params, &exec).map(TableEncoding)
    }
}

/// Checks that there are `expected_count` columns, at least one, of equal length. Returns that length.
fn check_columns(columns: &[Column], expected_count: usize) -> Result<usize> {
    ensure!(
        columns.len() == expected_count,
        "X has {} columns, but the encoder has {expected_count}.",
        columns.len()
    );
    ensure!(expected_count > 0, "X must have at least 1 column, got 0.");
    let row_count = columns[0].row_count();
    for (index, column) in columns.iter().enumerate() {
        ensure!(
            column.row_count() == row_count,
            "Column {index} has {} rows, but column 0 has {row_count}.",
            column.row_count()
        );
    }
    Ok(row_count)
}

/// A fitted [`TableEncoder`]. Deserialization validates the stored state.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(transparent))]
pub struct TableEncoding(TableModel);

impl TableEncoding {
    /// Encodes `columns` as an array of shape `(n_rows, feature_count)`. A row's features depend on no other
    /// row.
    pub fn transform<F: Float>(&self, columns: &[Column], options: &Options) -> Result<Array2<F>> {
        check_columns(columns, self.0.column_count())?;
        encode::encode_dense(&self.0, columns, &options.exec())
    }

    /// Like [`Self::transform`], with the same values in sparse form.
    pub fn transform_sparse<F: Float>(
        &self,
        columns: &[Column],
        options: &Options,
    ) -> Result<SparseFeatures<F>> {
        check_columns(columns, self.0.column_count())?;
        encode::encode_sparse(&self.0, columns, &options.exec())
    }

    /// Converts features, such as cluster centers, to an array of shape `(n_rows, n_columns)` in the original
    /// units. A categorical column gets the code of its largest indicator, or NaN if none is positive.
    pub fn inverse_transform(&self, x: &impl Input, options: &Options) -> Result<Array2<f64>> {
        let dim = x.source().shape().1;
        ensure!(
            dim == self.feature_count(),
            "X has {dim} features, but the encoding has {}.",
            self.feature_count()
        );
        options
            .metric(Metric::Euclidean)
            .with_dataset(x.source(), |dataset| encode::decode_rows(&self.0, &dataset.view()))
    }

    /// The number of features of an encoded row.
    pub fn feature_count(&self) -> usize {
        self.0.feature_count()
    }

    /// The features of each column.
    pub fn feature_ranges(&self) -> Vec<Range<usize>> {
        self.0.feature_ranges()
    }

    /// The distribution of each column in the training data.
    pub fn summaries(&self) -> impl ExactSizeIterator<Item = ColumnSummary<'_>> {
        self.0.summaries()
    }

    /// Whether there are at least 128 features, and [`Self::transform_sparse`] takes at most about a quarter
    /// of the memory of [`Self::transform`] on rows like the training data.
    pub fn prefers_sparse(&self) -> bool {
        self.0.prefers_sparse()
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for TableEncoding {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let model = TableModel::deserialize(deserializer)?;
        model.validate().map_err(serde::de::Error::custom)?;
        Ok(Self(model))
    }
}
