//! Cluster profiles: per-cluster column means compared with the overall means.

use crate::data::{Dataset, moments};
use crate::runtime::error::ensure;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::stats::spread::{ColumnStats, compute_column_stats};
use crate::stats::sums::ClusterSums;
use crate::{Input, Metric, Options, Result};
use ndarray::Array2;

/// The result of [`profiles`]. Row `i` of each matrix describes the cluster with label `i`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Profiles {
    /// Each cluster's weighted mean. NaN for a cluster with zero weight.
    pub means: Array2<f64>,
    /// The z-score of each element of `means` relative to `overall_mean` and `overall_std`. Zero in a
    /// constant column.
    pub deviations: Array2<f64>,
    /// Each column's weighted mean over all rows.
    pub overall_mean: Vec<f64>,
    /// Each column's weighted standard deviation over all rows, with their total weight as the divisor.
    pub overall_std: Vec<f64>,
}

/// Computes the mean of each of the `k` clusters, and its per-column deviation from the overall mean.
///
/// Results are in the units of `x` for every metric. Sparse input is not densified.
///
/// ```
/// let x = ndarray::array![[1.0, 5.0], [1.0, 5.0], [3.0, 5.0], [3.0, 5.0]];
/// let profiles = nucleate::profiles(&x, &[0, 0, 1, 1], 2, &nucleate::Options::new())?;
/// assert_eq!(profiles.overall_mean, [2.0, 5.0]);
/// assert_eq!(profiles.deviations, ndarray::array![[-1.0, 0.0], [1.0, 0.0]]);
/// # Ok::<(), nucleate::Error>(())
/// ```
pub fn profiles(x: &impl Input, labels: &[u32], k: usize, options: &Options) -> Result<Profiles> {
    options.metric(Metric::Euclidean).with_dataset(x.source(), |dataset| {
        let row_count = dataset.view().n_rows;
        ensure!(labels.len() == row_count, "There are {} labels, but X has {row_count} rows.", labels.len());
        let max_label = labels.iter().fold(0, |max_label, &label| max_label.max(label as usize));
        ensure!(max_label < k, "Labels must be less than k={k}, but one is {max_label}.");
        let positive_weight_count = moments::prepare_for_fit(dataset)?.count;
        ensure!(positive_weight_count > 0, "Every sample weight is zero.");
        compute_profiles(dataset, labels, k, positive_weight_count)
    })
}

/// Computes the profiles of a prescaled `dataset` in which `positive_weight_count` rows have positive weight.
fn compute_profiles(
    dataset: &Dataset,
    labels: &[u32],
    k: usize,
    positive_weight_count: usize,
) -> Result<Profiles> {
    let data = &dataset.view();
    let mut means = Matrix::zeros(k, data.dim)?;
    let sums = ClusterSums::from_labels(data, labels, k)?;
    means.values.fill(f64::NAN);
    sums.write_means(&mut means, data.exec)?;
    let mut overall_mean = sums.compute_grand_mean(&means)?;
    let columns = compute_column_stats(data, &overall_mean, positive_weight_count, data.total_weight())?;
    let std = memory::collect(columns.iter().map(ColumnStats::standard_deviation))?;

    // Clamp each mean to its column's range, so that rounding error cannot give a constant column a different
    // mean.
    for mean in means.rows_mut().chain([&mut overall_mean[..]]) {
        mean.iter_mut().zip(&columns).for_each(|(x, column)| *x = x.clamp(column.min, column.max));
    }
    let mut deviations = means.to_array::<f64>(1.0, data.exec)?;
    for ((_, column), x) in deviations.indexed_iter_mut() {
        *x = (*x - overall_mean[column]) / if std[column] > 0.0 { std[column] } else { f64::INFINITY };
    }
    let inverse_prescale = 1.0 / dataset.prescale;
    Ok(Profiles {
        means: means.to_array(inverse_prescale, data.exec)?,
        deviations,
        overall_mean: memory::collect(overall_mean.iter().map(|x| x * inverse_prescale))?,
        overall_std: memory::collect(std.iter().map(|x| x * inverse_prescale))?,
    })
}
