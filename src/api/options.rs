//! The options and input validation shared by all entry points.

use super::weights::{self, WeightRange};
use crate::assign::FitData;
use crate::assign::plan::tuning::{self, Mechanism};
use crate::assign::{Passes, Workspace, copy_centers};
use crate::data::moments::{self, Moments};
use crate::data::repack;
use crate::data::{Dataset, check_storage};
use crate::lloyd::{LloydParams, Precision};
use crate::runtime::error::ensure;
use crate::runtime::executor::{Exec, Progress, Stage};
use crate::runtime::matrix::Matrix;
use crate::{Cancel, Float, Input, Metric, Observer, Result, Source};

/// Options common to all algorithms. Each builder has the same setters.
#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    pub(super) metric: Metric,
    pub(super) weights: Option<&'a [f64]>,
    pub(super) seed: u64,
    pub(super) finite_centers: bool,
    /// Set for a partition of a distributed fit, because all partitions must divide their weights by the same
    /// unit.
    pub(super) weight_unit: Option<f64>,
    mapped: bool,
    serial: bool,
    cancel: Option<&'a Cancel<'a>>,
    pub(super) observer: Option<&'a Observer<'a>>,
}

/// Generates builder methods that each set one field and return `self`.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($argument:ident: $type:ty) => $($field:ident).+ = $value:expr;)+) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $name(mut self, $argument: $type) -> Self {
            self.$($field).+ = $value;
            self
        }
    )+};
}

impl<'a> Options<'a> {
    /// Creates the default options.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The distance metric. Euclidean by default.
        metric(metric: Metric) => metric = metric;
        /// The sample weights: one finite, non-negative value per row.
        weights(weights: &'a [f64]) => weights = Some(weights);
        /// The random seed. Equal seeds give bit-identical results for any thread count. 0 by default.
        seed(seed: u64) => seed = seed;
        /// Declares that the input is a memory-mapped file, so rows are read sequentially and in few passes.
        memory_mapped(mapped: bool) => mapped = mapped;
        /// Declares that the given centers are finite, so a small query need not read every element of each
        /// center.
        finite_centers(finite: bool) => finite_centers = finite;
        /// Whether to run on the calling thread only, instead of on the current rayon pool.
        serial(serial: bool) => serial = serial;
        /// The call returns [`Error::Cancelled`](crate::Error::Cancelled) soon after `cancel` returns true.
        cancel(cancel: &'a Cancel<'a>) => cancel = Some(cancel);
        /// A callback that receives the progress of each step of a fit, and can stop the fit early.
        observer(observer: &'a Observer<'a>) => observer = Some(observer);
    }

    pub(super) fn exec(&self) -> Exec<'a> {
        Exec::new(self.serial, self.cancel, self.observer)
    }

    /// Validates `source` and the sample weights, and runs `operation` on the dataset. If it fails because of
    /// a non-finite element, the error gives that element's row and column.
    pub(super) fn with_dataset<T>(
        &self,
        source: &dyn Source,
        operation: impl FnOnce(&mut Dataset) -> Result<T>,
    ) -> Result<T> {
        crate::simd_level()?;
        let exec = self.exec();
        let (row_count, dim) = source.shape();
        ensure!(
            row_count > 0 && dim > 0,
            "X needs at least one row and one column, but has shape ({row_count}, {dim})."
        );
        ensure!(
            row_count < u32::MAX as usize,
            "X has {row_count} rows, but the maximum for one array is {}.",
            u32::MAX - 1
        );
        check_storage(source)?;
        let range = WeightRange::from_weights(self.weights, row_count, &exec)?;
        let weight_unit = self.weight_unit.unwrap_or(range.compute_unit());
        let weights = self
            .weights
            .map(|weights| weights::normalize_weights(weights, weight_unit, &exec))
            .transpose()?
            .flatten();
        let mut dataset = Dataset {
            weight_unit,
            is_memory_mapped: self.mapped,
            ..Dataset::new(source, &exec, weights.as_deref(), self.metric)
        };
        operation(&mut dataset).map_err(|error| dataset.view().diagnose_overflow(error))
    }

    /// Validates `k` and `stopping`, computes the moments of `x`, and runs `operation`, which fits `k`
    /// centers.
    pub(super) fn run_fit<X: Input + ?Sized, T>(
        &self,
        x: &X,
        k: usize,
        stopping: StoppingCriteria,
        operation: impl FnOnce(&FitData, &LloydParams) -> Result<T>,
    ) -> Result<T> {
        self.with_dataset(x.source(), |dataset| {
            stopping.validate(k, dataset.view().n_rows)?;
            dataset.exec.set_heartbeat_progress(Progress::new(Stage::Seeding, 0, None, None));
            // A fit allocates several copies of the centers. Fail before any computation if they do not fit
            // in memory.
            let bytes_per_cluster = 4 * size_of::<f64>() * dataset.view().dim + BYTES_PER_CLUSTER;
            crate::runtime::memory::check_allocatable(k.saturating_mul(bytes_per_cluster))?;
            let copy =
                if dataset.is_memory_mapped || tuning::get_disabled_mechanism() == Some(Mechanism::Repack) {
                    None
                } else {
                    repack::try_copy_row_major(dataset.source, dataset.exec)?
                };
            let source = copy.as_deref().unwrap_or(dataset.source);
            let weights = dataset.weights.as_deref();
            let dataset = &mut Dataset {
                weight_unit: dataset.weight_unit,
                is_memory_mapped: dataset.is_memory_mapped,
                ..Dataset::new(source, dataset.exec, weights, dataset.metric)
            };
            let moments = moments::prepare_for_fit(dataset)?;
            let params = stopping.to_lloyd_params::<X::Float>(&moments, self.metric)?;
            operation(
                &Workspace::new(dataset, Passes::Many { k }).bind_dataset(dataset),
                &LloydParams { prescale: dataset.prescale, weight_unit: dataset.weight_unit, ..params },
            )
        })
    }

    /// Validates `source` and `centers`, and runs `operation` with the centers converted to the dataset's
    /// units.
    pub(super) fn run_with_centers<T>(
        &self,
        source: &dyn Source,
        centers: &dyn Source,
        zero_rows: ZeroRowPolicy,
        operation: impl FnOnce(&FitData, Matrix) -> Result<T>,
    ) -> Result<T> {
        self.with_dataset(source, |dataset| {
            let (mut centers, norms) = self.read_centers(centers, source.shape().1, dataset.exec)?;
            moments::prepare_for_assignment(dataset, &mut centers, &norms)?;
            if zero_rows == ZeroRowPolicy::ZeroWeight {
                moments::exclude_zero_rows(dataset)?;
            }
            operation(&Workspace::new(dataset, Passes::Few).bind_dataset(dataset), centers)
        })
    }

    /// Validates `centers` and copies them to f64, normalized if the metric is cosine. Also returns their
    /// squared norms.
    pub(super) fn read_centers(
        &self,
        centers: &dyn Source,
        dim: usize,
        exec: &Exec,
    ) -> Result<(Matrix, Vec<f64>)> {
        check_centers(centers, dim)?;
        let k = centers.shape().0;
        crate::runtime::memory::check_allocatable(k * BYTES_PER_CLUSTER)?;
        let indices: Vec<u32> = (0..k as u32).collect();
        copy_centers(&Dataset::new(centers, exec, None, Metric::Euclidean).view(), &indices, self.metric)
    }
}

/// Validates the shape and storage of `centers`, for rows with `dim` columns.
pub(super) fn check_centers(centers: &dyn Source, dim: usize) -> Result<()> {
    let (k, center_dim) = centers.shape();
    ensure!(
        (1..=MAX_CLUSTERS).contains(&k),
        "The number of centers must be between 1 and {MAX_CLUSTERS}, got {k}."
    );
    ensure!(center_dim == dim, "X has {dim} features, but the centers have {center_dim}.");
    check_storage(centers)
}

/// Whether all-zero rows get weight 0 under the cosine metric. Detecting them costs a pass over the data,
/// which only weighted sums require.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ZeroRowPolicy {
    ZeroWeight,
    Unchecked,
}

/// Generates the setters of [`Options`] for a builder with an `options` field.
macro_rules! shared_setters {
    () => {
        $crate::api::options::setters! {
            /// Replaces all shared options.
            options(options: $crate::Options<'a>) => options = options;
        }
        $crate::api::options::shared_setters! {
            metric($crate::Metric), weights(&'a [f64]), seed(u64), memory_mapped(bool), serial(bool),
            cancel(&'a $crate::Cancel<'a>), observer(&'a $crate::Observer<'a>)
        }
    };
    ($($name:ident($type:ty)),+) => {$(
        #[doc = concat!("See [`Options::", stringify!($name), "`](crate::Options::", stringify!($name), ").")]
        #[must_use]
        pub fn $name(mut self, value: $type) -> Self {
            self.options = self.options.$name(value);
            self
        }
    )+};
}
pub(super) use {setters, shared_setters};

/// The approximate total size, per cluster, of the small vectors that a call allocates without an
/// out-of-memory check.
const BYTES_PER_CLUSTER: usize = 256;

/// Labels are 32-bit signed integers in Python.
const MAX_CLUSTERS: usize = i32::MAX as usize;

/// The stopping criteria of a run of Lloyd's algorithm.
#[derive(Clone, Copy)]
pub(super) struct StoppingCriteria {
    pub max_iter: usize,
    pub tol: f64,
}

impl StoppingCriteria {
    pub const DEFAULT: Self = Self { max_iter: 300, tol: 1e-4 };

    /// Validates the criteria, and the cluster count `k` against `row_count`.
    pub fn validate(&self, k: usize, row_count: usize) -> Result<()> {
        ensure!((1..=MAX_CLUSTERS).contains(&k), "n_clusters must be between 1 and {MAX_CLUSTERS}, not {k}.");
        ensure!(row_count >= k, "n_samples={row_count} should be >= n_clusters={k}.");
        ensure!(self.max_iter > 0, "max_iter must be at least 1, got 0.");
        ensure!(self.tol >= 0.0, "tol must be at least 0, not {}.", self.tol);
        Ok(())
    }

    /// Builds the Lloyd parameters, with `tol` scaled by the variance in `moments`. Fails if no row has
    /// positive weight.
    pub fn to_lloyd_params<F: Float>(self, moments: &Moments, metric: Metric) -> Result<LloydParams> {
        let cosine_suffix = if metric == Metric::Cosine { ", or belongs to a row of zeros" } else { "" };
        ensure!(moments.count > 0, "Every sample weight is zero{cosine_suffix}.");
        let tolerance = if moments.scatter > 0.0 { self.tol * moments.mean_variance() } else { 0.0 };
        Ok(LloydParams {
            metric,
            precision: Precision::from_float::<F>(),
            max_iter: self.max_iter,
            tolerance,
            momentum: None,
            prescale: 1.0,
            weight_unit: 1.0,
        })
    }
}
