//! A fitted clustering.

use crate::lloyd::{Fit, LloydParams};
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::{Error, Float, Hierarchy, Input, Metric, Options, Result, Subcluster};
use ndarray::Array2;

/// A fitted clustering. The labels and inertia correspond exactly to `centers`.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Model<F> {
    /// The centers, with shape `(k, dim)`.
    pub centers: Array2<F>,
    /// The cluster of each training row. Empty if `compute_labels` is false or the fit is distributed.
    pub labels: Vec<u32>,
    /// The weighted sum of squared distances from rows to their centers.
    pub inertia: f64,
    /// The row count of each cluster.
    pub cluster_sizes: Vec<usize>,
    /// The contribution of each cluster to `inertia`.
    pub cluster_inertia: Vec<f64>,
    /// The iteration count of the last run of Lloyd's algorithm, or the epoch count of a mini-batch fit.
    pub n_iter: usize,
    /// Whether a convergence criterion ended the fit, rather than `max_iter` or the observer.
    pub converged: bool,
    /// The number of passes over the data. Most passes skip the rows that distance bounds prune.
    pub n_passes: usize,
    /// The distance metric.
    pub metric: Metric,
    /// The splits of a bisecting fit.
    pub hierarchy: Option<Hierarchy<F>>,
    /// Whether [`Self::predict`] descends the hierarchy rather than finding the nearest center.
    pub descends: bool,
    /// The state from which a mini-batch fit resumes.
    pub history: Option<History>,
}

/// The state that mini-batch k-means accumulates across batches.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct History {
    /// The cumulative sample weight assigned to each center.
    pub weights: Vec<f64>,
    /// The recent root mean squared distance of each center's rows.
    pub radii: Vec<f64>,
    /// The number of batches processed.
    pub steps: usize,
    /// The number of rows processed since the last check for low-weight centers to reassign.
    pub unchecked: usize,
    /// Recent rows that may become clusters of their own, in a stream of small batches. Only human-readable
    /// serde formats store them. Without them, a group that has just begun is detected a few rows later.
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "Vec::is_empty", with = "if_human_readable")
    )]
    pub subclusters: Vec<Subcluster>,
}

/// Serializes a field in human-readable formats, and a unit in others. Formats such as postcard identify
/// fields by position, and could not read stored models if a field took any bytes.
#[cfg(feature = "serde")]
mod if_human_readable {
    use super::Subcluster;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(field: &[Subcluster], serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { field.serialize(serializer) } else { serializer.serialize_unit() }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Subcluster>, D::Error> {
        if deserializer.is_human_readable() {
            Vec::deserialize(deserializer)
        } else {
            <()>::deserialize(deserializer).map(|()| Vec::new())
        }
    }
}

/// Converts `centers` to element type `F` and to input units, by dividing by `prescale`.
pub(super) fn export_centers<F: Float>(centers: &Matrix, prescale: f64, exec: &Exec) -> Result<Array2<F>> {
    centers.to_array(1.0 / prescale, exec)
}

/// Returns `Error::Overflow` unless `inertia` is finite. A value that is finite in prescaled units can
/// overflow in input units.
pub(super) fn check_finite_inertia(inertia: f64) -> Result<f64> {
    if inertia.is_finite() { Ok(inertia) } else { Err(Error::Overflow) }
}

impl<F: Float> Model<F> {
    /// Creates a model from `centers`, with no training rows.
    pub fn from_centers(centers: Array2<F>, metric: Metric) -> Self {
        Self {
            cluster_sizes: vec![0; centers.nrows()],
            cluster_inertia: vec![0.0; centers.nrows()],
            centers,
            labels: Vec::new(),
            inertia: 0.0,
            n_iter: 0,
            converged: false,
            n_passes: 0,
            metric,
            hierarchy: None,
            descends: false,
            history: None,
        }
    }

    pub(super) fn from_fit(fit: Fit, params: &LloydParams, exec: &Exec) -> Result<Self> {
        let Fit { centers, labels, inertia, outcome } = fit;
        Ok(Self {
            labels,
            inertia: check_finite_inertia(params.unscale_inertia(inertia.total()))?,
            cluster_inertia: inertia
                .by_cluster
                .iter()
                .map(|&inertia| params.unscale_inertia(inertia))
                .collect(),
            cluster_sizes: inertia.sizes,
            n_iter: outcome.n_iter,
            converged: outcome.converged,
            n_passes: exec.pass_count(),
            ..Self::from_centers(export_centers(&centers, params.prescale, exec)?, params.metric)
        })
    }

    /// Returns the cluster of each row. On the training rows, the result equals [`Self::labels`].
    pub fn predict(&self, x: &impl Input) -> Result<Vec<u32>> {
        let options = Options::new().metric(self.metric);
        match self.hierarchy.as_ref().filter(|_| self.descends) {
            Some(hierarchy) => super::descend(x, hierarchy, &options),
            None => super::predict(x, &self.centers, &options),
        }
    }

    /// Returns the distance from each row to each center.
    pub fn transform<X: Input>(&self, x: &X) -> Result<Array2<X::Float>> {
        super::transform(x, &self.centers, &Options::new().metric(self.metric))
    }

    /// Returns the negated sum of squared distances from the rows to their nearest centers.
    pub fn score(&self, x: &impl Input) -> Result<f64> {
        super::inertia(x, &self.centers, &Options::new().metric(self.metric)).map(|inertia| -inertia)
    }
}
