//! The fitted state of the encoder. Its serde representation is a stored format.

use super::categorical::CategoricalSummary;
use super::column::{Column, ColumnKind, ColumnSpec, WeightedColumn};
use super::covariance::compute_covariance;
use super::impute::{FactorModel, split_into_groups};
use super::numeric::{NumericModel, NumericSummary, Scaling};
use crate::Result;
use crate::runtime::error::ensure;
use crate::runtime::executor::Exec;
use std::ops::Range;

/// Incremented whenever an older release would misread the state.
const FORMAT_VERSION: u32 = 1;
/// Below this feature count, dense rows are small and faster to cluster than sparse rows.
const MIN_SPARSE_FEATURE_COUNT: usize = 128;
/// The maximum fraction of nonzero features at which CSR is preferred. An entry takes twice the bytes of a
/// dense float32, so CSR is then a quarter of the size.
const MAX_SPARSE_DENSITY: f64 = 0.125;

pub(crate) struct EncoderParams<'a> {
    pub specs: &'a [ColumnSpec],
    pub scaling: Scaling,
    pub max_categories: usize,
}

/// The distribution of one column in the training data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ColumnSummary<'a> {
    /// A numeric, logarithmic or ordinal column.
    Numeric(&'a NumericSummary),
    /// A categorical column.
    Categorical(&'a CategoricalSummary),
}

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
pub(super) enum Distribution {
    Numeric(NumericModel),
    Categorical(CategoricalSummary),
}

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct ColumnModel {
    pub spec: ColumnSpec,
    pub distribution: Distribution,
}

impl ColumnModel {
    fn fit(column: &WeightedColumn, params: &EncoderParams) -> Result<Self> {
        let distribution = match column.spec.kind {
            ColumnKind::Categorical => {
                Distribution::Categorical(CategoricalSummary::fit(column, params.max_categories)?)
            }
            _ => Distribution::Numeric(NumericModel::fit(column, params.scaling)?),
        };
        Ok(Self { spec: column.spec.clone(), distribution })
    }

    pub fn feature_count(&self) -> usize {
        match &self.distribution {
            Distribution::Numeric(_) => 1,
            Distribution::Categorical(summary) => summary.codes.len(),
        }
    }

    /// Fills `out` from `first_row` of `column` on: with a numeric column's unweighted features, or with a
    /// categorical column's indicator indices. A missing value is NaN.
    pub fn read_encoded(&self, column: &Column, first_row: usize, out: &mut [f64]) -> Result<()> {
        column.read(&self.spec, first_row, out)?;
        if self.spec.kind == ColumnKind::Log {
            out.iter_mut().for_each(|x| *x = x.ln_1p());
        }
        match &self.distribution {
            Distribution::Numeric(model) if model.is_scaled => model.standardize(out),
            Distribution::Numeric(_) => {}
            Distribution::Categorical(summary) => summary.convert_to_indices(out),
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct TableModel {
    version: u32,
    pub(super) columns: Vec<ColumnModel>,
    /// The imputation models of consecutive groups of `columns`.
    pub(super) groups: Vec<FactorModel>,
}

impl TableModel {
    /// Fits `columns`, which must match `params.specs` and have equal, nonzero lengths and positive total
    /// weight.
    pub fn fit(
        columns: &[Column],
        weights: Option<&[f64]>,
        params: &EncoderParams,
        exec: &Exec,
    ) -> Result<Self> {
        ensure!(params.max_categories > 0, "max_categories must be at least 1, got 0.");
        params.specs.iter().try_for_each(check_column_weight)?;
        let cycles = (columns[0].row_count() + 256).saturating_mul(32 * columns.len());
        let models = exec.map(params.specs.iter().zip(columns), cycles, |(spec, column)| {
            ColumnModel::fit(&WeightedColumn { spec, column, weights, exec }, params)
        })?;
        let groups = exec.map(split_into_groups(&models), cycles, |group| {
            if group.len() == 1 {
                return Ok(FactorModel::without_factors());
            }
            let covariance =
                compute_covariance(&models[group.clone()], &columns[group.clone()], weights, exec)?;
            FactorModel::fit(group.len(), covariance.as_ref())
        })?;
        let model = Self { version: FORMAT_VERSION, columns: models, groups };
        ensure!(model.feature_count() > 0, "X has no features to encode: all its values are missing.");
        Ok(model)
    }

    pub fn column_count(&self) -> usize {
        self.columns.len()
    }

    pub fn feature_count(&self) -> usize {
        count_features(&self.columns)
    }

    pub fn feature_ranges(&self) -> Vec<Range<usize>> {
        split_by_lengths(self.columns.iter().map(ColumnModel::feature_count))
    }

    pub fn summaries(&self) -> impl ExactSizeIterator<Item = ColumnSummary<'_>> {
        self.columns.iter().map(|column| match &column.distribution {
            Distribution::Numeric(model) => ColumnSummary::Numeric(&model.summary),
            Distribution::Categorical(summary) => ColumnSummary::Categorical(summary),
        })
    }

    pub fn prefers_sparse(&self) -> bool {
        let estimate_entry_count = |summary| match summary {
            ColumnSummary::Numeric(_) => 1.0,
            // An imputed value has an entry for each indicator.
            ColumnSummary::Categorical(summary) => {
                1.0 + summary.missing_fraction * summary.codes.len() as f64
            }
        };
        let entries_per_row: f64 = self.summaries().map(estimate_entry_count).sum();
        let feature_count = self.feature_count();
        feature_count >= MIN_SPARSE_FEATURE_COUNT
            && entries_per_row <= MAX_SPARSE_DENSITY * feature_count as f64
    }

    /// Checks the invariants that a fit establishes and that deserialization does not.
    #[cfg(feature = "serde")]
    pub fn validate(&self) -> Result<()> {
        ensure!(
            self.version == FORMAT_VERSION,
            "The encoding is stored in format {}, but this release reads format {FORMAT_VERSION}.",
            self.version
        );
        ensure!(self.feature_count() > 0, "The stored encoding must have at least 1 feature, got 0.");
        for ColumnModel { spec, distribution } in &self.columns {
            check_column_weight(spec)?;
            let is_valid = match distribution {
                Distribution::Numeric(model) => {
                    spec.kind != ColumnKind::Categorical && model.is_valid(spec.kind)
                }
                Distribution::Categorical(summary) => {
                    spec.kind == ColumnKind::Categorical && summary.is_valid()
                }
            };
            ensure!(
                is_valid,
                "The stored distribution of column '{}' is invalid: {distribution:?}.",
                spec.name
            );
        }
        let mut remaining = &self.columns[..];
        for (index, group) in self.groups.iter().enumerate() {
            let columns = remaining.split_off(..group.column_count);
            ensure!(
                columns.is_some_and(|columns| group.is_valid(count_features(columns))),
                "The stored imputation model of group {index} is invalid or does not match its columns."
            );
        }
        ensure!(remaining.is_empty(), "The stored encoding has {} columns in no group.", remaining.len());
        Ok(())
    }
}

fn check_column_weight(ColumnSpec { name, weight, .. }: &ColumnSpec) -> Result<()> {
    // Within these limits, a weighted indicator is a normal float32.
    ensure!(
        (1e-30..=1e30).contains(weight),
        "The weight of column '{name}' must be from 1e-30 to 1e30, got {weight:?}."
    );
    Ok(())
}

pub(super) fn count_features(columns: &[ColumnModel]) -> usize {
    columns.iter().map(ColumnModel::feature_count).sum()
}

/// Returns consecutive ranges from 0 with the given `lengths`.
pub(super) fn split_by_lengths(lengths: impl Iterator<Item = usize>) -> Vec<Range<usize>> {
    let mut end = 0;
    let next_range = |len| {
        end += len;
        end - len..end
    };
    lengths.map(next_range).collect()
}
