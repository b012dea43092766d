//! Computes the leading principal components of a sample of rows.
//!
//! The covariance matrix is too large for wide data, so this applies the Lanczos method to the Gram matrix,
//! which is never materialized. Rows are read in place, and sparse rows stay sparse.

use super::columns::for_each_element;
use crate::Result;
use crate::data::View;
use crate::kernel::f64::vector;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::stats::eigen::Eigenpairs;

/// Returns the coordinates of the rows on at most `max_components` components, in arbitrary units, or `None`
/// if all rows are equal.
///
/// `weights` holds the row weights, which must be positive and sum to 1.
pub(super) fn compute_principal_components(
    data: &View,
    weights: &[f64],
    max_components: usize,
) -> Result<Option<Matrix>> {
    let Some(mut gram) = GramMatrix::new(data, weights)? else { return Ok(None) };
    let component_count = max_components.min(data.dim);
    let eigenpairs =
        Eigenpairs::compute(data.n_rows, component_count, &mut |values| gram.multiply_vector(values))?;
    let variances = &eigenpairs.values;
    if variances.is_empty() {
        return Ok(None);
    }
    let mut points = Matrix::zeros(data.n_rows, variances.len())?;
    let mut component = memory::allocate_zeroed(data.n_rows)?;
    for (column, variance) in variances.iter().enumerate() {
        eigenpairs.write_vector(column, (variance / variances[0]).sqrt(), &mut component);
        points
            .rows_mut()
            .zip(&component)
            .zip(&gram.sqrt_weights)
            .for_each(|((point, x), sqrt_weight)| point[column] = x / sqrt_weight);
    }
    Ok(Some(points))
}

/// The implicit Gram matrix of the rows, each centered and scaled by the square root of its weight.
struct GramMatrix<'a> {
    data: &'a View<'a>,
    sqrt_weights: Vec<f64>,
    /// Subtracted from each element to avoid cancellation under large offsets. It is zero for columns that
    /// some row does not store.
    origin: Vec<f64>,
    /// Scales the elements to a magnitude of at most 1, so that no product overflows.
    scale: f64,
    column_sums: Vec<f64>,
}

impl<'a> GramMatrix<'a> {
    fn new(data: &'a View<'a>, weights: &[f64]) -> Result<Option<Self>> {
        let mut origin = memory::allocate_zeroed::<f64>(data.dim)?;
        let mut stored_counts = memory::allocate_zeroed::<f64>(data.dim)?;
        for_each_element(data, |_, column, x| {
            (origin[column], stored_counts[column]) = (x, stored_counts[column] + 1.0)
        })?;
        origin
            .iter_mut()
            .zip(&stored_counts)
            .filter(|(_, rows)| **rows < data.n_rows as f64)
            .for_each(|(x, _)| *x = 0.0);
        let mut max_magnitude = 0.0f64;
        for_each_element(data, |_, column, x| max_magnitude = max_magnitude.max((x - origin[column]).abs()))?;
        let sqrt_weights = memory::collect(weights.iter().map(|weight| weight.sqrt()))?;
        Ok(max_magnitude.is_normal().then_some(Self {
            data,
            sqrt_weights,
            origin,
            scale: 1.0 / max_magnitude,
            column_sums: stored_counts,
        }))
    }

    /// Replaces `values`, which has one element per row, with the product of the Gram matrix and `values`.
    fn multiply_vector(&mut self, values: &mut [f64]) -> Result<()> {
        let Self { data, sqrt_weights, origin, scale, column_sums } = self;
        let center = |values: &mut [f64]| {
            vector::add_scaled(sqrt_weights, -vector::compute_dot(sqrt_weights, values), values)
        };
        let apply_weights = |values: &mut [f64]| {
            values.iter_mut().zip(&*sqrt_weights).for_each(|(x, sqrt_weight)| *x *= sqrt_weight * *scale)
        };
        center(values);
        apply_weights(values);
        column_sums.fill(0.0);
        data.for_each_tile(0..data.n_rows, |first_row, tile| {
            for (i, &value) in values[first_row..first_row + tile.len()].iter().enumerate() {
                tile.for_each_entry(i, |column, x| column_sums[column] += value * (x - origin[column]));
            }
            Ok(())
        })?;
        data.for_each_tile(0..data.n_rows, |first_row, tile| {
            for (i, value) in values[first_row..first_row + tile.len()].iter_mut().enumerate() {
                let mut sum = 0.0;
                tile.for_each_entry(i, |column, x| sum += column_sums[column] * (x - origin[column]));
                *value = sum;
            }
            Ok(())
        })?;
        apply_weights(values);
        center(values);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Dataset, Metric};
    use crate::runtime::executor::Exec;
    use crate::runtime::rng::Rng;
    use rand::{RngExt, SeedableRng};

    #[test]
    fn components_preserve_distance_ratios_and_are_uncorrelated() {
        let mut rng = Rng::seed_from_u64(1);
        let mut rows = Matrix::zeros(40, 5).unwrap();
        for row in rows.rows_mut() {
            let [a, b, c]: [f64; 3] = rng.random();
            row.copy_from_slice(&[a, a + b, 1e12, c - b, a]);
        }
        let source = rows.view();
        let exec = Exec::default();
        let dataset = Dataset::new(&source, &exec, None, Metric::Euclidean);
        let points = compute_principal_components(&dataset.view(), &[1.0 / 40.0; 40], 8).unwrap().unwrap();
        assert_eq!(points.dim, 3);
        let compute_distance_ratio = |i: usize| {
            vector::compute_squared_distance(points.row(0), points.row(i))
                / vector::compute_squared_distance(rows.row(0), rows.row(i))
        };
        assert!((2..40).all(|i| (compute_distance_ratio(i) / compute_distance_ratio(1) - 1.0).abs() < 1e-9));
        assert!(points.rows().map(|point| point[0] * point[1]).sum::<f64>().abs() < 1e-9);
    }
}
