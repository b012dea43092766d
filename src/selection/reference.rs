//! Distributions without cluster structure, from which the gap statistic draws its reference sets.

use super::points::WeightedPoints;
use crate::Result;
use crate::kernel::f64::vector;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::runtime::rng::Rng;
use rand::RngExt;
use std::ops::Range;

/// A unit vector with a smaller residual than this lies in the span of the basis.
const MIN_RESIDUAL_NORM: f64 = 1e-6;

pub(super) trait Reference: Sync {
    /// Whether each column of a set has the same values as in the sample, so that the sample's centers are a
    /// good start for the set.
    const KEEPS_MARGINALS: bool;

    /// Returns a reference set with one row for each row of `points`, whose weight it takes.
    fn draw_set(&self, points: &WeightedPoints, rng: &mut Rng) -> Result<Matrix>;
}

/// The uniform distribution in a box, for points on their principal components. Few unimodal distributions
/// with the same covariance partition better.
pub(super) struct UniformBox {
    /// The variance along each axis.
    pub variances: Vec<f64>,
}

impl Reference for UniformBox {
    const KEEPS_MARGINALS: bool = false;

    fn draw_set(&self, points: &WeightedPoints, rng: &mut Rng) -> Result<Matrix> {
        let mut set = points.with_matrix(Matrix::zeros(points.len(), self.variances.len())?)?;
        set.matrix.values.fill_with(|| rng.random());
        let compute_scale = |(target, actual): (&f64, f64)| (target / actual.max(f64::EPSILON)).sqrt();
        let scales: Vec<f64> =
            self.variances.iter().zip(set.compute_variances()).map(compute_scale).collect();
        for row in set.matrix.rows_mut() {
            row.iter_mut().zip(&scales).for_each(|(x, scale)| *x *= scale);
        }
        Ok(set.matrix)
    }
}

/// The empirical distribution of one table column.
struct Marginal {
    features: Range<usize>,
    /// The rows in lexicographic order of their values in `features`.
    sorted_rows: Vec<usize>,
}

impl Marginal {
    fn new(points: &WeightedPoints, features: Range<usize>) -> Result<Self> {
        let sorted_rows = points.sort_rows_by(|row| &points.matrix.row(row)[features.clone()])?;
        Ok(Self { features, sorted_rows })
    }

    /// Writes to each row of `set` the column's value at the quantile that the row has in `scores`. With
    /// equal weights, this permutes the column.
    fn write_quantiles(&self, points: &WeightedPoints, scores: &[f64], set: &mut Matrix) -> Result<()> {
        let weights = &points.weights;
        let mut rank = 0;
        let mut source_end = weights[self.sorted_rows[0]];
        let mut target_start = 0.0;
        for row in points.sort_rows_by(|row| scores[row])? {
            while source_end < target_start + weights[row] / 2.0 && rank + 1 < points.len() {
                rank += 1;
                source_end += weights[self.sorted_rows[rank]];
            }
            let values = &points.matrix.row(self.sorted_rows[rank])[self.features.clone()];
            set.row_mut(row)[self.features.clone()].copy_from_slice(values);
            target_start += weights[row];
        }
        Ok(())
    }

    /// Writes the normal score of each row's value in a numeric column. Equal values share their mean
    /// quantile.
    fn write_normal_scores(&self, points: &WeightedPoints, scores: &mut [f64]) {
        let get_value = |&row: &usize| points.matrix.row(row)[self.features.start];
        let mut start = 0.0;
        for rows in self.sorted_rows.chunk_by(|a, b| get_value(a) == get_value(b)) {
            let weight = points.sum_weights(rows);
            let score = compute_normal_quantile(start + weight / 2.0);
            rows.iter().for_each(|&row| scores[row] = score);
            start += weight;
        }
    }
}

/// The sample with some columns permuted, each independently. The other columns keep their joint
/// distribution.
pub(super) struct Permutation {
    marginals: Vec<Marginal>,
}

impl Permutation {
    /// `columns` holds the features of each column to permute.
    pub fn new(points: &WeightedPoints, columns: &[Range<usize>]) -> Result<Self> {
        let marginals = columns.iter().map(|features| Marginal::new(points, features.clone()));
        Ok(Self { marginals: marginals.collect::<Result<_>>()? })
    }
}

impl Reference for Permutation {
    const KEEPS_MARGINALS: bool = true;

    fn draw_set(&self, points: &WeightedPoints, rng: &mut Rng) -> Result<Matrix> {
        let mut set = Matrix::from_rows(points.matrix.dim, points.matrix.rows())?;
        let mut scores = memory::allocate_zeroed(points.len())?;
        for marginal in &self.marginals {
            scores.fill_with(|| rng.random());
            marginal.write_quantiles(points, &scores, &mut set)?;
        }
        Ok(set)
    }
}

/// A Gaussian copula with the sample's marginals (after Helgeson and Bair, arXiv 1610.01424): each column
/// keeps its skewness, outliers and ties, and the columns keep their rank correlations, but no other
/// dependence.
///
/// The normal scores are factored as `Z = Q R`. A reference set replaces `Q` with a random orthonormal basis,
/// which preserves the correlations exactly, and maps the result to the marginals.
pub(super) struct GaussianCopula {
    marginals: Vec<Marginal>,
    /// For each column, its normal scores as coefficients of the basis vectors.
    coefficients: Vec<Vec<f64>>,
}

impl GaussianCopula {
    pub fn new(points: &WeightedPoints) -> Result<Self> {
        let mut basis = Basis::new(points)?;
        let mut scores = memory::allocate_zeroed(points.len())?;
        let mut copula = Self { marginals: Vec::new(), coefficients: Vec::new() };
        for feature in 0..points.matrix.dim {
            let marginal = Marginal::new(points, feature..feature + 1)?;
            marginal.write_normal_scores(points, &mut scores);
            copula.coefficients.push(basis.extend(&mut scores)?);
            copula.marginals.push(marginal);
        }
        Ok(copula)
    }
}

impl Reference for GaussianCopula {
    const KEEPS_MARGINALS: bool = true;

    fn draw_set(&self, points: &WeightedPoints, rng: &mut Rng) -> Result<Matrix> {
        let mut set = Matrix::zeros(points.len(), points.matrix.dim)?;
        let mut basis = Basis::new(points)?;
        let mut scores = memory::allocate_zeroed(points.len())?;
        for (marginal, coefficients) in self.marginals.iter().zip(&self.coefficients) {
            if basis.vectors.len() < coefficients.len() {
                scores.fill_with(|| compute_normal_quantile(rng.random()));
                basis.extend(&mut scores)?;
            }
            basis.write_combination(coefficients, &mut scores);
            marginal.write_quantiles(points, &scores, &mut set)?;
        }
        Ok(set)
    }
}

/// Vectors with one element per point that are orthonormal under the weighted inner product. The first is
/// constant, so the others are centered and uncorrelated.
struct Basis {
    /// The vectors, multiplied by the square roots of the weights.
    vectors: Matrix,
}

impl Basis {
    fn new(points: &WeightedPoints) -> Result<Self> {
        let mut vectors = Matrix::with_capacity(points.matrix.dim + 1, points.len())?;
        vectors.push(&memory::collect(points.weights.iter().map(|weight| weight.sqrt()))?)?;
        Ok(Self { vectors })
    }

    /// Adds the residual of `values` to the basis, unless it is rounding error (Gram-Schmidt). Returns the
    /// coefficients of `values`, scaled to unit norm, and leaves `values` unspecified.
    fn extend(&mut self, values: &mut [f64]) -> Result<Vec<f64>> {
        values.iter_mut().zip(self.vectors.row(0)).for_each(|(x, sqrt_weight)| *x *= sqrt_weight);
        vector::normalize(values);
        let mut coefficients = Vec::with_capacity(self.vectors.len() + 1);
        for direction in self.vectors.rows() {
            let coefficient = vector::compute_dot(direction, values);
            vector::add_scaled(direction, -coefficient, values);
            coefficients.push(coefficient);
        }
        let residual_norm = vector::compute_squared_norm(values).sqrt();
        if residual_norm > MIN_RESIDUAL_NORM && vector::normalize(values) {
            self.vectors.push(values)?;
            coefficients.push(residual_norm);
        }
        Ok(coefficients)
    }

    fn write_combination(&self, coefficients: &[f64], out: &mut [f64]) {
        out.fill(0.0);
        for (direction, &coefficient) in self.vectors.rows().zip(coefficients) {
            vector::add_scaled(direction, coefficient, out);
        }
        out.iter_mut().zip(self.vectors.row(0)).for_each(|(x, sqrt_weight)| *x /= sqrt_weight);
    }
}

/// Approximates the standard normal quantile function by that of Tukey's lambda distribution (Joiner and
/// Rosenblatt 1971). It is within 1% between the 1st and the 99th percentile, and finite at 0 and 1.
fn compute_normal_quantile(probability: f64) -> f64 {
    const LAMBDA: f64 = 0.14;
    const SCALE: f64 = 4.91;
    SCALE * (probability.powf(LAMBDA) - (1.0 - probability).max(0.0).powf(LAMBDA))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::rng::Stream;

    #[test]
    fn copula_keeps_marginals_and_monotone_dependence() {
        let mut rng = Stream::ReferenceSet.create_rng(0);
        let mut matrix = Matrix::zeros(50, 3).unwrap();
        for row in matrix.rows_mut() {
            let [a, b]: [f64; 2] = rng.random();
            row.copy_from_slice(&[a, b, a.powi(3)]);
        }
        let points = WeightedPoints { matrix, weights: vec![0.02; 50] };
        let matrix = GaussianCopula::new(&points).unwrap().draw_set(&points, &mut rng).unwrap();
        let set = points.with_matrix(matrix).unwrap();
        let sort_feature = |points: &WeightedPoints, feature: usize| {
            let mut values: Vec<f64> = points.iter_feature(feature).collect();
            values.sort_by(f64::total_cmp);
            values
        };
        assert!((0..3).all(|feature| sort_feature(&set, feature) == sort_feature(&points, feature)));
        assert!(set.matrix.rows().all(|row| row[2] == row[0].powi(3)));
        assert!(set.iter_feature(0).ne(points.iter_feature(0)));
    }
}
