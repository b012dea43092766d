//! Clustering scores. Rows with the same label form a cluster, and sample weights are ignored.

use crate::data::View;
use crate::data::moments;
use crate::metrics::RowWeights;
use crate::runtime::error::ensure;
use crate::runtime::memory;
use crate::sample::Sample;
use crate::{Input, Options, Result, Source, metrics};

/// Validates and renumbers `labels`, then calls `score` with the unweighted data, the labels and the cluster
/// count.
fn compute_score<T>(
    x: &dyn Source,
    labels: &[u32],
    options: &Options,
    score: impl FnOnce(&View, &[u32], usize) -> Result<T>,
) -> Result<T> {
    options.with_dataset(x, |dataset| {
        let row_count = dataset.view().n_rows;
        ensure!(labels.len() == row_count, "There are {} labels, but X has {row_count} rows.", labels.len());
        let (labels, cluster_count) = metrics::renumber_labels(labels)?;
        ensure!(
            (2..row_count).contains(&cluster_count),
            "Number of labels is {cluster_count}. Valid values are 2 to n_samples - 1 (inclusive)."
        );
        moments::prepare_for_fit(dataset)?;
        score(&View { weights: None, ..dataset.view() }, &labels, cluster_count)
    })
}

/// Returns the silhouette coefficient of each row, from -1 to 1. The result is exact and uses O(n) memory.
///
/// Under the cosine metric, the distance is one minus the cosine.
pub fn silhouette_samples(x: &impl Input, labels: &[u32], options: &Options) -> Result<Vec<f64>> {
    compute_score(x.source(), labels, options, metrics::compute_silhouettes)
}

/// Returns the mean of [`silhouette_samples`]. Higher is better.
pub fn silhouette_score(x: &impl Input, labels: &[u32], options: &Options) -> Result<f64> {
    Ok(silhouette_samples(x, labels, options)?.iter().sum::<f64>() / labels.len() as f64)
}

/// The result of [`sampled_silhouettes`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SampledSilhouettes {
    /// The indices of the sampled rows, in ascending order.
    pub rows: Vec<u32>,
    /// The estimated silhouette coefficient of each of `rows`.
    pub silhouettes: Vec<f64>,
    /// The estimate of [`silhouette_score`], in which each cluster counts in proportion to its full size.
    pub score: f64,
}

/// Estimates silhouette coefficients from `sample_size` random rows, drawn with the seed of `options`.
///
/// A cluster with fewer than ten rows in the sample gets ten, or all its rows, so that none is missed.
pub fn sampled_silhouettes(
    x: &impl Input,
    labels: &[u32],
    sample_size: usize,
    options: &Options,
) -> Result<SampledSilhouettes> {
    ensure!(sample_size > 0, "sample_size must be at least 1, got 0.");
    compute_score(x.source(), labels, options, |data, labels, k| {
        let sample =
            Sample::draw(data, sample_size, options.seed)?.cover_labels(data, labels, k, options.seed)?;
        let labels = memory::collect(sample.rows.iter().map(|&row| labels[row as usize]))?;
        let weights = RowWeights { weights: &sample.weights, self_weights: &sample.weights };
        let silhouettes =
            metrics::compute_weighted_silhouettes(&data.subset(&sample.rows), &labels, k, Some(weights))?;
        Ok(SampledSilhouettes { score: sample.compute_mean(&silhouettes), rows: sample.rows, silhouettes })
    })
}

/// Returns the ratio of between-cluster variance to within-cluster variance. Higher is better.
pub fn calinski_harabasz_score(x: &impl Input, labels: &[u32], options: &Options) -> Result<f64> {
    compute_score(x.source(), labels, options, metrics::compute_calinski_harabasz)
}

/// Returns the mean similarity of each cluster to its most similar cluster. Lower is better.
pub fn davies_bouldin_score(x: &impl Input, labels: &[u32], options: &Options) -> Result<f64> {
    compute_score(x.source(), labels, options, metrics::compute_davies_bouldin)
}
