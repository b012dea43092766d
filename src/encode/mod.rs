//! Encodes a table of numeric and categorical columns, with missing values, as features for k-means.
//!
//! ```text
//! fit        for each column:         the clip range and scale, or the most frequent categories
//!            for each column group:   pairwise-complete covariance -> factor model
//! transform  for each row:            z-scores and indicators, with conditional means for missing values
//! ```
//!
//! k-means on conditional means minimizes the expected inertia, so the kernels need no missing-value mask.
//! Every statistic is a function of the weighted distribution, so a weight of 3 is equivalent to 3 rows.

mod categorical;
mod column;
mod covariance;
mod impute;
mod model;
mod moments;
mod numeric;
mod tails;
#[cfg(test)]
mod tests;
mod transform;

pub use categorical::CategoricalSummary;
pub use column::{Column, ColumnSpec};
pub use model::ColumnSummary;
pub(crate) use model::{EncoderParams, TableModel};
pub use numeric::{NumericSummary, Scaling};
pub use transform::SparseFeatures;
pub(crate) use transform::{decode_rows, encode_dense, encode_sparse};
