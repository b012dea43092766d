//! Conditional means of missing features, from a factor model (probabilistic PCA, Tipping and Bishop 1999).
//!
//! The centered features are modeled as `x = L f + noise`. With the observed features `o` and the missing
//! features `m` of a row:
//!
//! ```text
//! f   = (L_oᵀ L_o + noise_variance I)⁻¹ L_oᵀ x_o
//! x_m = L_m f
//! ```

use super::categorical::INDICATOR_VALUE;
use super::model::{ColumnModel, Distribution, split_by_lengths};
use crate::Result;
use crate::kernel::f64::vector;
use crate::runtime::matrix::Matrix;
use crate::stats::eigen::Eigenpairs;
use std::ops::Range;

/// The maximum number of factors.
const MAX_RANK: usize = 16;
/// Added to the noise variance. It shrinks imputed values toward the mean, because the covariance is
/// estimated.
const RIDGE: f64 = 0.5;
/// The maximum number of columns in one model. The covariance takes time quadratic in this number, so a wider
/// table is split into groups, and a value is imputed from the columns of its group.
const MAX_GROUP_COLUMNS: usize = 64;
/// The maximum number of features in a group of several columns, which limits the covariance to 2 MB.
const MAX_GROUP_FEATURES: usize = 512;

/// One value for each factor. The elements beyond the rank are zero.
pub(super) type Factors = [f64; MAX_RANK];

/// Splits `columns` into consecutive groups of similar size.
pub(super) fn split_into_groups(columns: &[ColumnModel]) -> Vec<Range<usize>> {
    let max_len = columns.len().div_ceil(columns.len().div_ceil(MAX_GROUP_COLUMNS));
    let mut groups: Vec<Range<usize>> = Vec::new();
    let mut feature_count = 0;
    for (index, column) in columns.iter().enumerate() {
        feature_count += column.feature_count();
        match groups.last_mut() {
            Some(group) if group.len() < max_len && feature_count <= MAX_GROUP_FEATURES => group.end += 1,
            _ => {
                groups.push(index..index + 1);
                feature_count = column.feature_count();
            }
        }
    }
    groups
}

/// The factor model of one group of columns.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct FactorModel {
    pub column_count: usize,
    rank: usize,
    /// The rows of `L`, one for each feature. Empty if `rank` is 0.
    loadings: Vec<Factors>,
    noise_variance: f64,
}

impl FactorModel {
    /// Returns the model of a single column, which imputes the mean.
    pub fn without_factors() -> Self {
        Self { column_count: 1, rank: 0, loadings: Vec::new(), noise_variance: RIDGE }
    }

    pub fn fit(column_count: usize, covariance: Option<&Matrix>) -> Result<Self> {
        let mut model = Self { column_count, ..Self::without_factors() };
        let Some(covariance) = covariance else { return Ok(model) };
        let feature_count = covariance.dim;
        let eigenpairs = Eigenpairs::compute(feature_count, MAX_RANK.min(feature_count), &mut |values| {
            let product: Vec<f64> = covariance.rows().map(|row| vector::compute_dot(row, values)).collect();
            values.copy_from_slice(&product);
            Ok(())
        })?;
        model.rank = eigenpairs.values.len();
        if model.rank > 0 {
            model.loadings = vec![Factors::default(); feature_count];
        }
        let mut eigenvector = vec![0.0; feature_count];
        for (factor, eigenvalue) in eigenpairs.values.iter().enumerate() {
            eigenpairs.write_vector(factor, eigenvalue.sqrt(), &mut eigenvector);
            model.loadings.iter_mut().zip(&eigenvector).for_each(|(loading, &x)| loading[factor] = x);
        }
        if feature_count > MAX_RANK {
            let trace: f64 = (0..feature_count).map(|index| covariance.row(index)[index]).sum();
            let unexplained_variance = (trace - vector::sum(&eigenpairs.values)).max(0.0);
            model.noise_variance += unexplained_variance / (feature_count - MAX_RANK) as f64;
        }
        Ok(model)
    }

    /// Returns the conditional mean of the centered `feature`.
    pub fn predict(&self, feature: usize, factors: &Factors) -> f64 {
        self.loadings.get(feature).map_or(0.0, |loading| compute_dot(loading, factors))
    }

    #[cfg(feature = "serde")]
    pub fn is_valid(&self, feature_count: usize) -> bool {
        // Correlations are at most 1, so a loading is far below this limit, and the system is well
        // conditioned.
        let max_loading = MAX_GROUP_FEATURES as f64;
        self.rank <= MAX_RANK
            && self.loadings.len() == if self.rank == 0 { 0 } else { feature_count }
            && self.loadings.as_flattened().iter().all(|loading| loading.abs() <= max_loading)
            && (RIDGE..f64::INFINITY).contains(&self.noise_variance)
    }
}

/// A symmetric matrix over the factors. The rows and columns beyond the rank are zero.
type FactorMatrix = [Factors; MAX_RANK];

/// The terms of a group's linear system that do not depend on the row.
pub(super) struct FactorSolver<'a> {
    rank: usize,
    /// The matrix of a row in which nothing is missing.
    complete_matrix: FactorMatrix,
    /// Empty if `rank` is 0.
    columns: Vec<ColumnTerms<'a>>,
}

enum ColumnTerms<'a> {
    Numeric(&'a Factors),
    /// With these sums over the indicators, the cost of a row does not depend on the number of categories.
    Categorical {
        loadings: &'a [Factors],
        /// The sum of `loadings`, weighted by the fractions of the categories.
        mean_loading: Factors,
        /// The sum of the outer products of `loadings`.
        gram: Box<FactorMatrix>,
    },
}

impl<'a> FactorSolver<'a> {
    /// `columns` are those of the group that `model` was fitted on.
    pub fn new(model: &'a FactorModel, columns: &[ColumnModel]) -> Self {
        let rank = model.rank;
        let mut solver = Self { rank, complete_matrix: FactorMatrix::default(), columns: Vec::new() };
        if rank == 0 {
            return solver;
        }
        for (column, features) in
            columns.iter().zip(split_by_lengths(columns.iter().map(ColumnModel::feature_count)))
        {
            let loadings = &model.loadings[features];
            let mut gram = FactorMatrix::default();
            loadings.iter().for_each(|loading| add_outer_product(loading, 1.0, &mut gram[..rank]));
            add_matrix(&gram, 1.0, &mut solver.complete_matrix[..rank]);
            solver.columns.push(match &column.distribution {
                Distribution::Numeric(_) => ColumnTerms::Numeric(&loadings[0]),
                Distribution::Categorical(summary) => {
                    let mut mean_loading = Factors::default();
                    for (loading, &fraction) in loadings.iter().zip(&summary.fractions) {
                        add_scaled(loading, fraction, &mut mean_loading);
                    }
                    ColumnTerms::Categorical { loadings, mean_loading, gram: Box::new(gram) }
                }
            });
        }
        (0..rank).for_each(|factor| solver.complete_matrix[factor][factor] += model.noise_variance);
        solver
    }

    /// Returns the conditional mean of the factors. `row` has the z-score or the indicator index of each
    /// column of the group, or NaN.
    pub fn solve_row(&self, row: impl Iterator<Item = f64>) -> Factors {
        let mut matrix = self.complete_matrix;
        let matrix = &mut matrix[..self.rank];
        let mut right_side = Factors::default();
        for (column, value) in self.columns.iter().zip(row) {
            match (column, value.is_nan()) {
                (ColumnTerms::Numeric(loading), true) => add_outer_product(loading, -1.0, matrix),
                (ColumnTerms::Numeric(loading), false) => add_scaled(loading, value, &mut right_side),
                (ColumnTerms::Categorical { gram, .. }, true) => add_matrix(gram, -1.0, matrix),
                (ColumnTerms::Categorical { loadings, mean_loading, .. }, false) => {
                    add_scaled(mean_loading, -INDICATOR_VALUE, &mut right_side);
                    if let Some(loading) = loadings.get(value as usize) {
                        add_scaled(loading, INDICATOR_VALUE, &mut right_side);
                    }
                }
            }
        }
        solve_system(matrix, right_side)
    }
}

/// Solves by Gaussian elimination. `matrix` is positive definite, so it needs no pivoting.
fn solve_system(matrix: &mut [Factors], mut right_side: Factors) -> Factors {
    let rank = matrix.len();
    for pivot in 0..rank {
        let pivot_row = matrix[pivot];
        let inverse = 1.0 / pivot_row[pivot];
        for row in pivot + 1..rank {
            // The remaining matrix is symmetric, so this element of the pivot row is also in the pivot
            // column.
            let multiplier = -pivot_row[row] * inverse;
            add_scaled(&pivot_row, multiplier, &mut matrix[row]);
            right_side[row] += multiplier * right_side[pivot];
        }
    }
    let mut factors = Factors::default();
    for row in (0..rank).rev() {
        factors[row] = (right_side[row] - compute_dot(&matrix[row], &factors)) / matrix[row][row];
    }
    factors
}

fn add_outer_product(values: &Factors, weight: f64, sum: &mut [Factors]) {
    for row in 0..sum.len() {
        add_scaled(values, weight * values[row], &mut sum[row]);
    }
}

fn add_matrix(matrix: &FactorMatrix, weight: f64, sum: &mut [Factors]) {
    for row in 0..sum.len() {
        add_scaled(&matrix[row], weight, &mut sum[row]);
    }
}

/// `sum += weight * values`. Unlike the functions in `vector`, this and [`compute_dot`] are inlined, which
/// matters at this length.
#[inline(always)]
fn add_scaled(values: &Factors, weight: f64, sum: &mut Factors) {
    for index in 0..MAX_RANK {
        sum[index] += weight * values[index];
    }
}

#[inline(always)]
fn compute_dot(a: &Factors, b: &Factors) -> f64 {
    let mut lanes = [0.0; 4];
    for index in 0..MAX_RANK {
        lanes[index % 4] += a[index] * b[index];
    }
    (lanes[0] + lanes[2]) + (lanes[1] + lanes[3])
}
