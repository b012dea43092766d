//! The builder for choosing k.

use super::options::{StoppingCriteria, setters, shared_setters};
use crate::runtime::error::ensure;
use crate::selection::{self, SelectionParams, SelectionResult};
use crate::{Caveat, Criterion, Input, Model, Options, Result, metrics};
use std::ops::Range;

/// Fits several values of k, each warm-started from the previous one, and selects the best.
///
/// ```
/// let x = ndarray::array![[0.0], [1.0], [10.0], [11.0], [20.0], [21.0]];
/// let choice = nucleate::ChooseK::new(2..=5).fit(&x)?;
/// assert_eq!(choice.best_k, 3);
/// choice.caveats.iter().for_each(|caveat| eprintln!("{caveat}"));
/// # Ok::<(), nucleate::Error>(())
/// ```
#[derive(Clone)]
pub struct ChooseK<'a> {
    k_values: Vec<usize>,
    criterion: Criterion,
    sample_size: usize,
    table_columns: Option<Vec<Range<usize>>>,
    options: Options<'a>,
}

/// The result of [`ChooseK::fit`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Choice<F> {
    /// The selected k. It is 1 if `has_clusters` is false and `k_values` contains 1.
    pub best_k: usize,
    /// A sentence that says why `best_k` was selected, intended for display to the user.
    pub reason: String,
    /// Whether the rows form groups that the columns' own distributions and correlations do not explain, or a
    /// column has several modes.
    pub has_clusters: bool,
    /// Warnings about the reliability of `best_k`, intended for display to the user.
    pub caveats: Vec<Caveat>,
    /// The number of rows on which the scores were computed.
    pub sample_size: usize,
    /// Each fitted k, in ascending order, with its score. The score is NaN where the criterion is undefined.
    pub scores: Vec<(usize, f64)>,
    /// The inertia for each entry of `scores`.
    pub inertia: Vec<f64>,
    /// The row count of the smallest cluster, for each entry of `scores`.
    pub smallest_cluster: Vec<usize>,
    /// The model fitted with `best_k` clusters.
    pub model: Model<F>,
}

impl<'a> ChooseK<'a> {
    /// Creates a builder that selects among `k_values`. X-means uses only their minimum and maximum, as
    /// bounds.
    pub fn new(k_values: impl IntoIterator<Item = usize>) -> Self {
        let mut k_values: Vec<usize> = k_values.into_iter().collect();
        k_values.sort_unstable();
        k_values.dedup();
        Self {
            k_values,
            criterion: Criterion::default(),
            sample_size: 10_000,
            table_columns: None,
            options: Options::new(),
        }
    }

    setters! {
        /// The selection criterion. The silhouette by default.
        criterion(criterion: Criterion) => criterion = criterion;
        /// The maximum size of the seeded sample on which silhouettes are computed. A few extra rows are
        /// drawn from each underrepresented cluster. 10,000 by default.
        sample_size(row_count: usize) => sample_size = row_count;
        /// Declares the rows an encoded table, in which each range of `features` encodes one column. The test
        /// for clusters then keeps a column's indicators together. A `k` with a cluster of under 1% of the
        /// weight is avoided, and the silhouette selects the smallest `k` that is nearly as good as the best.
        table_columns(features: Vec<Range<usize>>) => table_columns = Some(features);
    }
    shared_setters!();

    /// Selects k for the rows of `x`.
    pub fn fit<X: Input>(&self, x: &X) -> Result<Choice<X::Float>> {
        ensure!(
            self.k_values.first() > Some(&0),
            "k_values must have at least one value, and none below 1, got {:?}.",
            self.k_values
        );
        ensure!(self.sample_size >= 3, "sample_size must be at least 3, got {}.", self.sample_size);
        if let Some(columns) = &self.table_columns {
            let feature_count = x.source().shape().1;
            ensure!(
                columns.iter().all(|column| column.start <= column.end && column.end <= feature_count)
                    && columns.array_windows().all(|[left, right]| left.end <= right.start),
                "table_columns must be ascending, disjoint ranges within 0..{feature_count}, got {columns:?}."
            );
        }
        let max_k = self.k_values[self.k_values.len() - 1];
        self.options.run_fit(x, max_k, StoppingCriteria::DEFAULT, |data, params| {
            let config = SelectionParams {
                k_values: &self.k_values,
                criterion: self.criterion,
                sample_size: self.sample_size,
                table_columns: self.table_columns.as_deref(),
                seed: self.options.seed,
            };
            let SelectionResult { entries, fit, has_clusters, reason, caveats, sample_size } =
                selection::select_k(data, &config, params)?;
            Ok(Choice {
                best_k: fit.centers.len(),
                reason,
                has_clusters,
                caveats,
                sample_size,
                scores: entries.iter().map(|entry| (entry.k, entry.score)).collect(),
                inertia: entries.iter().map(|entry| params.unscale_inertia(entry.inertia)).collect(),
                smallest_cluster: entries.iter().map(|entry| entry.min_size).collect(),
                model: Model::from_fit(fit, params, data.exec)?,
            })
        })
    }
}

impl<F> Choice<F> {
    /// Returns the [`stability`] of the selected clustering, under the model's metric. `x` and any sample
    /// weights must be those used for the fit.
    pub fn stability(&self, x: &impl Input, options: &Options) -> Result<f64> {
        stability(x, &self.model.labels, &options.metric(self.model.metric))
    }
}

/// Returns the agreement of refits on resampled rows with the `labels` of a k-means fit: 1 for identical
/// clusterings, and about 0 for chance agreement.
///
/// The value is the mean adjusted Rand index, over all rows, of ten fits on random halves of the rows.
pub fn stability(x: &impl Input, labels: &[u32], options: &Options) -> Result<f64> {
    let row_count = x.source().shape().0;
    ensure!(labels.len() == row_count, "There are {} labels, but X has {row_count} rows.", labels.len());
    let (labels, k) = metrics::renumber_labels(labels)?;
    options.run_fit(x, k, StoppingCriteria::DEFAULT, |data, params| {
        let unobserved_exec = data.exec.without_observer();
        selection::compute_stability(&data.with_exec(&unobserved_exec), &labels, k, params, options.seed)
    })
}
