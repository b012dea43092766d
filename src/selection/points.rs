//! A small, dense, weighted sample, on which the tests for clusters run.

use crate::Result;
use crate::assign::{FitData, Passes, Workspace};
use crate::data::{Dataset, Metric, moments};
use crate::kernel::f64::vector;
use crate::lloyd::{Fit, LloydParams};
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;

pub(super) struct WeightedPoints {
    /// At least one column, with values of order 1, so that fits need no prescaling.
    pub matrix: Matrix,
    /// One positive weight for each row. They sum to 1.
    pub weights: Vec<f64>,
}

impl WeightedPoints {
    pub fn len(&self) -> usize {
        self.weights.len()
    }

    /// Returns the rows of `matrix` with the weights of `self`.
    pub fn with_matrix(&self, matrix: Matrix) -> Result<Self> {
        Ok(Self { matrix, weights: memory::collect(self.weights.iter().copied())? })
    }

    /// Returns the columns `features`, divided by their largest magnitude, which must be positive.
    pub fn select_features(&self, features: &[usize]) -> Result<Self> {
        let mut matrix = Matrix::zeros(self.len(), features.len())?;
        for (selected, row) in matrix.rows_mut().zip(self.matrix.rows()) {
            selected.iter_mut().zip(features).for_each(|(x, &feature)| *x = row[feature]);
        }
        let max_magnitude = matrix.values.iter().fold(0.0, |max, x| x.abs().max(max));
        matrix.values.iter_mut().for_each(|x| *x /= max_magnitude);
        self.with_matrix(matrix)
    }

    /// Returns the values of one column, in row order.
    pub fn iter_feature(&self, feature: usize) -> impl ExactSizeIterator<Item = f64> + Clone {
        self.matrix.rows().map(move |row| row[feature])
    }

    /// Returns the row indices in ascending order of `get_key(row)`. The sort is stable.
    pub fn sort_rows_by<K: PartialOrd>(&self, get_key: impl Fn(usize) -> K) -> Result<Vec<usize>> {
        let mut rows = memory::collect(0..self.len())?;
        rows.sort_by(|&a, &b| get_key(a).partial_cmp(&get_key(b)).expect("the keys are finite"));
        Ok(rows)
    }

    pub fn sum_weights(&self, rows: &[usize]) -> f64 {
        rows.iter().map(|&row| self.weights[row]).sum()
    }

    pub fn compute_means(&self) -> Vec<f64> {
        let mut means = vec![0.0; self.matrix.dim];
        for (row, &weight) in self.matrix.rows().zip(&self.weights) {
            vector::add_scaled(row, weight, &mut means);
        }
        means
    }

    pub fn compute_variances(&self) -> Vec<f64> {
        let compute_variance = |(feature, mean): (usize, f64)| {
            self.iter_feature(feature).zip(&self.weights).map(|(x, weight)| weight * (x - mean).powi(2)).sum()
        };
        self.compute_means().into_iter().enumerate().map(compute_variance).collect()
    }

    /// Calls `fit` with the points as a dataset, and with `params.tolerance` scaled by their mean variance.
    pub fn run_fit(
        &self,
        exec: &Exec,
        params: LloydParams,
        fit: impl FnOnce(&FitData, &LloydParams) -> Result<Fit>,
    ) -> Result<Fit> {
        let source = self.matrix.view();
        let mut dataset = Dataset::new(&source, exec, Some(&self.weights), Metric::Euclidean);
        let tolerance = params.tolerance * moments::prepare_for_fit(&mut dataset)?.mean_variance();
        let workspace = Workspace::new(&dataset, Passes::Few);
        fit(&workspace.bind_dataset(&dataset), &LloydParams { tolerance, ..params })
    }
}
