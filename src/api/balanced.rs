//! K-means and assignment with cluster size limits.

use super::options::{StoppingCriteria, ZeroRowPolicy, setters, shared_setters};
use super::search::unscale_squared_distances;
use crate::algorithm::balanced::{self, Capacities, LabelOverride, PricedFit};
use crate::algorithm::fit::KMeansParams;
use crate::data::View;
use crate::runtime::error::ensure;
use crate::stats::inertia::compute_assigned_distances;
use crate::{Effort, Float, Init, Input, KMeans, Model, Options, Result, SizeLimit, SizeLimits};

/// K-means with cluster size limits. Without explicit limits, the cluster sizes are as equal as possible.
///
/// With sample weights, a cluster's size is its total weight. The limits hold, or the fit returns an error
/// with the best load reached.
///
/// ```
/// use nucleate::BalancedKMeans;
///
/// let x = ndarray::array![[0.0_f32], [1.0], [2.0], [3.0], [4.0], [50.0]];
/// let fitted = BalancedKMeans::new(2).size_max(4).fit(&x)?;
/// assert_eq!(fitted.cluster_weights.iter().sum::<f64>(), 6.0);
/// assert!(fitted.model.cluster_sizes.contains(&4));
/// assert_eq!(fitted.predict(&x)?, fitted.model.labels);
/// # Ok::<(), nucleate::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct BalancedKMeans<'a> {
    config: KMeansParams<'a>,
    sizes: SizeLimits<'a>,
    stopping: StoppingCriteria,
    options: Options<'a>,
}

/// A clustering that satisfies size limits.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BalancedModel<F> {
    /// The centers, and the labels that satisfy the limits. [`Model::predict`] ignores the
    /// prices and returns the nearest center.
    pub model: Model<F>,
    /// The dual variable of each cluster. Each row's label minimizes squared distance plus price, except
    /// for the few rows that were moved to satisfy weighted limits.
    pub prices: Vec<f64>,
    /// The total weight of each cluster.
    pub cluster_weights: Vec<f64>,
    /// The labels of the few training rows that the prices do not determine.
    pub(crate) overrides: Vec<LabelOverride>,
}

impl<'a> BalancedKMeans<'a> {
    /// Creates a builder for `clusters` clusters of equal size, with default parameters.
    pub fn new(clusters: usize) -> Self {
        let KMeans { config, stopping, options, .. } = KMeans::new(clusters);
        Self { config, sizes: SizeLimits::default(), stopping, options }
    }

    setters! {
        /// The minimum cluster size: one value for all clusters, or one per cluster.
        size_min(size: impl Into<SizeLimit<'a>>) => sizes.min = Some(size.into());
        /// The maximum cluster size: one value for all clusters, or one per cluster.
        size_max(size: impl Into<SizeLimit<'a>>) => sizes.max = Some(size.into());
        /// Replaces both `size_min` and `size_max`.
        sizes(sizes: SizeLimits<'a>) => sizes = sizes;
        /// The initialization method. Greedy k-means++ by default.
        init(init: Init<'a>) => config.init = init;
        /// The number of complete fits, of which the best is kept. 1 by default.
        n_init(run_count: usize) => config.n_init = Some(run_count);
        /// The search effort. The limits hold at every effort.
        effort(effort: Effort) => config.effort = effort;
        /// The maximum number of iterations in each run of Lloyd's algorithm. 300 by default.
        max_iter(iterations: usize) => stopping.max_iter = iterations;
        /// Stops when the sum of squared center shifts is at most `tol` times the mean column variance. 1e-4
        /// by default.
        tol(tol: f64) => stopping.tol = tol;
    }
    shared_setters!();

    /// Clusters the rows of `x`.
    pub fn fit<X: Input>(&self, x: &X) -> Result<BalancedModel<X::Float>> {
        let Self { config, stopping, options, .. } = *self;
        KMeans { config, stopping, options, ..KMeans::new(config.clusters) }.validate_params()?;
        options.run_fit(x, config.clusters, stopping, |data, params| {
            let capacities = Capacities::new(&self.sizes, config.clusters, data, options.weights)?;
            ensure!(
                !capacities.upper.contains(&0),
                "size_max must allow at least one row in every cluster, but a cluster has capacity 0."
            );
            let PricedFit { fit, prices, .. } =
                balanced::fit_balanced(data, &capacities, &config, params, options.seed)?;
            let cluster_weights = balanced::sum_cluster_weights(data, &fit, options.weights)?;
            let prices = unscale_squared_distances(prices, data)?;
            let may_have_underflowed =
                data.dataset.prescale != 1.0 && !prices.iter().any(|price| price.is_normal());
            ensure!(
                !may_have_underflowed || crate::assign::compute_labels(data, &fit.centers)? == fit.labels,
                "The prices, which are squared distances, are too small for float64. Rescale X."
            );
            let overrides =
                balanced::find_overrides(data, &fit.centers, &scale_prices(&prices, data), &fit.labels)?;
            Ok(BalancedModel {
                model: Model::from_fit(fit, params, data.exec)?,
                prices,
                cluster_weights,
                overrides,
            })
        })
    }
}

impl<F: Float> BalancedModel<F> {
    /// Returns the cluster that minimizes squared distance plus price for each row. A training row gets its
    /// fitted label, unless equal rows have different labels.
    pub fn predict(&self, x: &impl Input) -> Result<Vec<u32>> {
        let options = Options::new().metric(self.model.metric);
        options.predict_with_overrides(x, &self.model.centers, &self.prices, &self.overrides)
    }
}

/// Returns the center that minimizes squared distance plus price for each row. Exact ties go to the lower
/// index.
pub fn predict_priced(
    x: &impl Input,
    centers: &impl Input,
    prices: &[f64],
    options: &Options,
) -> Result<Vec<u32>> {
    options.predict_with_overrides(x, centers, prices, &[])
}

impl Options<'_> {
    /// Like [`predict_priced`], but a row that has an entry in `overrides` gets that label.
    pub(crate) fn predict_with_overrides(
        &self,
        x: &impl Input,
        centers: &impl Input,
        prices: &[f64],
        overrides: &[LabelOverride],
    ) -> Result<Vec<u32>> {
        self.run_with_centers(x.source(), centers.source(), ZeroRowPolicy::Unchecked, |data, centers| {
            ensure!(
                prices.len() == centers.len(),
                "prices must have one value per center: expected {}, got {}.",
                centers.len(),
                prices.len()
            );
            ensure!(
                prices.iter().all(|price| price.is_finite()),
                "prices must be finite, got NaN or infinity."
            );
            let max_label = overrides.iter().map(|entry| entry.label).max().unwrap_or(0);
            ensure!(
                (max_label as usize) < centers.len(),
                "The stored label overrides must be less than the number of centers, {}, got {max_label}.",
                centers.len()
            );
            let mut labels = balanced::assign_min_cost_labels(data, &centers, &scale_prices(prices, data))?;
            balanced::apply_overrides(data, overrides, &mut labels)?;
            Ok(labels)
        })
    }
}

/// Converts `prices` from the caller's units to those of `data`.
fn scale_prices(prices: &[f64], data: &View) -> Vec<f64> {
    let prescale = data.dataset.prescale;
    prices.iter().map(|price| price * prescale * prescale).collect()
}

/// Returns the minimum-inertia labels that satisfy `sizes`, and each row's squared distance to its center.
///
/// With sample weights, the inertia is close to the minimum. If no labels are found that satisfy explicit
/// limits, the error gives the best load reached.
pub fn assign_within(
    x: &impl Input,
    centers: &impl Input,
    sizes: SizeLimits,
    options: &Options,
) -> Result<(Vec<u32>, Vec<f64>)> {
    options.run_with_centers(x.source(), centers.source(), ZeroRowPolicy::Unchecked, |data, centers| {
        let capacities = Capacities::new(&sizes, centers.len(), data, options.weights)?;
        let labels = balanced::assign_constrained_labels(data, &centers, capacities)?;
        let distances = compute_assigned_distances(data, &labels, &centers)?;
        Ok((labels, unscale_squared_distances(distances, data)?))
    })
}
