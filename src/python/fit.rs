//! Bindings for fitting and initialization.

use super::call::{CallContext, CallbackChannel, JobContext};
use super::input::{ContiguousArray, InputRows, TypedSource, to_labels_array, try_copy, with_float};
use super::threads::PoolAccess;
use super::{parse_choice, remote};
use crate::{
    BisectingKMeans, ChooseK, Criterion, Effort, Float, History, Init, KMeans, MiniBatchKMeans, Model,
    Result, Strategy, Subcluster,
};
use ndarray::Array2;
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use std::sync::Arc;

/// The estimated number of passes in a complete fit, used to choose the thread count.
const FIT_PASSES: usize = 16;
/// The same estimate for a fit with local search. On data small enough for the estimate to matter, the search
/// runs many initializations in parallel.
const SEARCH_PASSES: usize = 32 * FIT_PASSES;

const INITS: [(&str, Init); 5] = [
    ("k-means++", Init::PLUS_PLUS),
    ("k-means||", Init::PARALLEL),
    ("random", Init::Random),
    ("first", Init::First),
    ("orss", Init::Orss),
];

pub(super) const EFFORTS: [(&str, Effort); 4] = [
    ("auto", Effort::Auto),
    ("plain", Effort::Plain),
    ("thorough", Effort::Thorough),
    ("fast", Effort::Fast),
];

/// The `init` argument, in a form that can be sent to another thread.
pub(super) enum InitArg {
    Named(String),
    Centers(Array2<f64>),
    Custom(Arc<Py<PyAny>>),
}

impl<'py> FromPyObject<'_, 'py> for InitArg {
    type Error = PyErr;

    fn extract(init: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if let Ok(name) = init.cast::<PyString>() {
            return Ok(Self::Named(name.to_str()?.into()));
        }
        if init.is_callable() {
            return Ok(Self::Custom(Arc::new(init.to_owned().unbind())));
        }
        Ok(Self::Centers(init.extract::<ContiguousArray<f64>>()?.to_matrix()?))
    }
}

impl InitArg {
    /// A custom initializer calls back into Python, so it requires exclusive access to the pool.
    pub fn pool_access(&self) -> PoolAccess {
        if matches!(self, Self::Custom(_)) { PoolAccess::Exclusive } else { PoolAccess::Shared }
    }

    /// Converts `self` to an [`Init`], and calls `job` with it.
    pub fn with_init<T>(
        &self,
        callbacks: &CallbackChannel,
        job: impl FnOnce(Init) -> Result<T>,
    ) -> Result<T> {
        match self {
            Self::Named(name) => job(parse_choice("init", name, &INITS)?),
            Self::Centers(centers) => job(Init::Centers(centers)),
            Self::Custom(seeder) => job(Init::Custom(&|rows, count, seed| {
                let seeder = seeder.clone();
                let rows = rows.map(try_copy).transpose()?;
                callbacks.call_python(move |py| {
                    let centers =
                        seeder.bind(py).call1((rows.map(|rows| rows.into_pyarray(py)), count, seed))?;
                    centers.extract::<ContiguousArray<f64>>()?.to_matrix()
                })
            })),
        }
    }
}

/// The parameters common to all estimators.
#[derive(FromPyObject)]
pub(super) struct FitParams {
    pub clusters: usize,
    pub start: InitArg,
    pub n_init: Option<usize>,
    pub max_iter: usize,
    pub tol: f64,
    /// Used only by [`kmeans`].
    #[pyo3(default)]
    pub max_samples: Option<usize>,
}

impl FitParams {
    /// Estimates the number of distances computed per row in a fit at `effort`.
    pub fn estimate_distances_per_row(&self, effort: Effort) -> usize {
        let runs_search =
            matches!(effort, Effort::Auto | Effort::Thorough) && matches!(self.start, InitArg::Named(_));
        self.clusters.saturating_add(16).saturating_mul(if runs_search { SEARCH_PASSES } else { FIT_PASSES })
    }
}

/// Creates a `$builder` and applies the [`FitParams`] to it.
macro_rules! configure_builder {
    ($builder:ident, $common:expr, $init:expr, $options:expr) => {{
        let FitParams { clusters, n_init, max_iter, tol, .. } = $common;
        let builder = $builder::new(clusters).init($init).max_iter(max_iter).tol(tol).options($options);
        n_init.map_or(builder, |run_count| builder.n_init(run_count))
    }};
}
pub(super) use configure_builder;

fn to_count_array(py: Python<'_>, values: Vec<usize>) -> Bound<'_, PyArray1<i64>> {
    PyArray1::from_iter(py, values.into_iter().map(|count| count as i64))
}

pub(super) fn to_dict<F: Float + numpy::Element>(
    py: Python<'_>,
    model: Model<F>,
) -> PyResult<Bound<'_, PyDict>> {
    use pyo3::intern;
    let dict = PyDict::new(py);
    dict.set_item(intern!(py, "cluster_centers_"), model.centers.into_pyarray(py))?;
    dict.set_item(intern!(py, "labels_"), to_labels_array(py, model.labels))?;
    dict.set_item(intern!(py, "inertia_"), model.inertia)?;
    dict.set_item(intern!(py, "cluster_sizes_"), to_count_array(py, model.cluster_sizes))?;
    dict.set_item(intern!(py, "cluster_inertia_"), model.cluster_inertia.into_pyarray(py))?;
    dict.set_item(intern!(py, "n_iter_"), model.n_iter)?;
    dict.set_item(intern!(py, "converged_"), model.converged)?;
    dict.set_item(intern!(py, "n_passes_"), model.n_passes)?;
    if let Some(tree) = model.hierarchy {
        let fields = PyDict::new(py);
        fields.set_item(intern!(py, "parents"), to_count_array(py, tree.parents))?;
        fields.set_item(intern!(py, "node_centers"), tree.centers.into_pyarray(py))?;
        fields.set_item(intern!(py, "node_inertia"), tree.inertia.into_pyarray(py))?;
        fields.set_item(intern!(py, "node_sizes"), to_count_array(py, tree.sizes))?;
        fields.set_item(intern!(py, "labels"), to_labels_array(py, tree.labels))?;
        dict.set_item(intern!(py, "hierarchy_"), fields)?;
    }
    if let Some(History { weights, radii, steps, unchecked, subclusters }) = model.history {
        dict.set_item(intern!(py, "n_steps_"), steps)?;
        dict.set_item(
            intern!(py, "_history"),
            (weights.into_pyarray(py), radii.into_pyarray(py), unchecked),
        )?;
        let to_tuple = |Subcluster { cluster, row_count, weight, radius, mean }| {
            (cluster, row_count, weight, radius, mean.into_pyarray(py))
        };
        if !subclusters.is_empty() {
            let subclusters: Vec<_> = subclusters.into_iter().map(to_tuple).collect();
            dict.set_item(intern!(py, "_subclusters"), subclusters)?;
        }
    }
    Ok(dict)
}

/// Fits k-means. If `transport` is given, `call.rows` only determines the element type of the partitions.
#[pyfunction]
pub(super) fn fit_kmeans<'py>(
    call: CallContext<'py>,
    common: FitParams,
    effort: &str,
    compute_labels: bool,
    transport: Option<Py<PyAny>>,
) -> PyResult<Bound<'py, PyDict>> {
    let effort = parse_choice("effort", effort, &EFFORTS)?;
    let transport = transport.map(Arc::new);
    let distances_per_row =
        if transport.is_some() { usize::MAX } else { common.estimate_distances_per_row(effort) };
    let pool_access = if transport.is_some() { PoolAccess::Exclusive } else { common.start.pool_access() };
    with_float!(call.rows.is_f32(), F => to_dict(call.py(), call.run_with_access(pool_access, distances_per_row, |job| {
        common.start.with_init(job.callbacks, |init| {
            let builder = configure_builder!(KMeans, common, init, job.options)
                .effort(effort)
                .max_samples(common.max_samples)
                .compute_labels(compute_labels);
            match &transport {
                Some(transport) => builder.fit_distributed::<F>(&mut |request| remote::send_request(job.callbacks, transport, request)),
                None => builder.fit(&TypedSource::<F>::new(job.source)),
            }
        })
    })?))
}

/// The parameters specific to bisecting k-means.
#[derive(FromPyObject)]
pub(super) struct BisectingParams {
    strategy: String,
    refine: bool,
}

#[pyfunction]
pub(super) fn fit_bisecting<'py>(
    call: CallContext<'py>,
    common: FitParams,
    splitting: BisectingParams,
) -> PyResult<Bound<'py, PyDict>> {
    let choices = [
        ("biggest_inertia", Strategy::BiggestInertia),
        ("largest_cluster", Strategy::LargestCluster),
        ("size_and_inertia", Strategy::SizeAndInertia),
    ];
    let strategy = parse_choice("bisecting_strategy", &splitting.strategy, &choices)?;
    with_float!(call.rows.is_f32(), F => to_dict(call.py(), call.run_with_access(common.start.pool_access(), 64 * FIT_PASSES, |job| {
        common.start.with_init(job.callbacks, |init| {
            configure_builder!(BisectingKMeans, common, init, job.options)
                .strategy(strategy)
                .refine(splitting.refine)
                .fit(&TypedSource::<F>::new(job.source))
        })
    })?))
}

/// The parameters specific to mini-batch k-means.
#[derive(FromPyObject)]
pub(super) struct MiniBatchParams {
    batch_size: usize,
    init_size: Option<usize>,
    max_no_improvement: Option<usize>,
    reassignment_ratio: f64,
    compute_labels: bool,
}

impl MiniBatchParams {
    fn apply<'a>(&self, builder: MiniBatchKMeans<'a>) -> MiniBatchKMeans<'a> {
        let builder = builder
            .batch_size(self.batch_size)
            .max_no_improvement(self.max_no_improvement)
            .reassignment_ratio(self.reassignment_ratio)
            .compute_labels(self.compute_labels);
        self.init_size.map_or(builder, |rows| builder.init_size(rows))
    }
}

/// The state from which a mini-batch fit resumes.
#[derive(FromPyObject)]
pub(super) struct MiniBatchState<'py> {
    centers: InputRows<'py>,
    weights: ContiguousArray<'py, f64>,
    radii: ContiguousArray<'py, f64>,
    steps: usize,
    unchecked: usize,
    /// The fields of each [`Subcluster`], in order.
    subclusters: Vec<(usize, usize, f64, f64, ContiguousArray<'py, f64>)>,
}

impl MiniBatchState<'_> {
    fn to_history(&self) -> PyResult<History> {
        let weights = self.weights.to_vec()?;
        let radii = self.radii.to_vec()?;
        let subclusters = self.subclusters.iter().map(|&(cluster, row_count, weight, radius, ref mean)| {
            Ok(Subcluster { cluster, row_count, weight, radius, mean: mean.to_vec()? })
        });
        let subclusters = subclusters.collect::<PyResult<_>>()?;
        Ok(History { weights, radii, steps: self.steps, unchecked: self.unchecked, subclusters })
    }
}

#[pyfunction]
pub(super) fn fit_minibatch<'py>(
    call: CallContext<'py>,
    common: FitParams,
    batching: MiniBatchParams,
) -> PyResult<Bound<'py, PyDict>> {
    let distances_per_row = common.clusters.saturating_add(16).saturating_mul(FIT_PASSES);
    with_float!(call.rows.is_f32(), F => to_dict(call.py(), call.run_with_access(common.start.pool_access(), distances_per_row, |job| {
        common.start.with_init(job.callbacks, |init| {
            batching.apply(configure_builder!(MiniBatchKMeans, common, init, job.options))
                .fit(&TypedSource::<F>::new(job.source))
        })
    })?))
}

/// Runs one update with `call.rows` as the batch. Continues from `previous`, or initializes new centers if it
/// is `None`.
#[pyfunction]
pub(super) fn fit_minibatch_step<'py>(
    call: CallContext<'py>,
    common: FitParams,
    batching: MiniBatchParams,
    previous: Option<MiniBatchState<'py>>,
) -> PyResult<Bound<'py, PyDict>> {
    let is_f32 = previous.as_ref().map_or(&call.rows, |previous| &previous.centers).is_f32();
    let centers = previous.as_ref().map(|previous| previous.centers.source()).transpose()?;
    let centers = centers.as_deref();
    let history = previous.as_ref().map(MiniBatchState::to_history).transpose()?;
    let distances_per_row = common.clusters.saturating_add(16).saturating_mul(2);
    with_float!(is_f32, F => to_dict(call.py(), call.run_with_access(common.start.pool_access(), distances_per_row, |job| {
        common.start.with_init(job.callbacks, |init| {
            let builder = batching.apply(configure_builder!(MiniBatchKMeans, common, init, job.options));
            let x = TypedSource::<F>::new(job.source);
            match centers {
                Some(centers) => builder.resume(&x, &TypedSource::<F>::new(centers), history.as_ref()),
                None => builder.partial_fit(&x, None),
            }
        })
    })?))
}

#[pyfunction]
pub(super) fn kmeans_plusplus<'py>(
    call: CallContext<'py>,
    clusters: usize,
    trials: Option<usize>,
) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)> {
    with_float!(call.rows.is_f32(), F => {
        let initialize = |job: JobContext| crate::kmeans_plusplus(&TypedSource::<F>::new(job.source), clusters, trials, &job.options);
        let (centers, rows) = call.run(clusters.saturating_add(16).saturating_mul(8), initialize)?;
        Ok((centers.into_pyarray(call.py()).into_any(), PyArray1::from_iter(call.py(), rows.into_iter().map(i64::from)).into_any()))
    })
}

#[pyfunction]
pub(super) fn kmeans_parallel<'py>(
    call: CallContext<'py>,
    clusters: usize,
    oversampling: f64,
    rounds: usize,
) -> PyResult<Bound<'py, PyAny>> {
    with_float!(call.rows.is_f32(), F => {
        let centers = call.run(clusters.saturating_mul(FIT_PASSES), |job| {
            crate::initial_centers(&TypedSource::<F>::new(job.source), clusters, Init::Parallel { oversampling, rounds }, &job.options)
        })?;
        Ok(centers.into_pyarray(call.py()).into_any())
    })
}

#[pyfunction]
pub(super) fn choose_k<'py>(
    call: CallContext<'py>,
    k_values: Vec<usize>,
    criterion: &str,
    sample_size: usize,
    table_columns: Option<Vec<(usize, usize)>>,
) -> PyResult<Bound<'py, PyDict>> {
    let choices = [
        ("silhouette", Criterion::Silhouette),
        ("calinski_harabasz", Criterion::CalinskiHarabasz),
        ("davies_bouldin", Criterion::DaviesBouldin),
        ("elbow", Criterion::Elbow),
        ("bic", Criterion::Bic),
        ("xmeans", Criterion::XMeans),
        ("gap", Criterion::Gap),
    ];
    let criterion = parse_choice("criterion", criterion, &choices)?;
    with_float!(call.rows.is_f32(), F => {
        let choice = call.run(usize::MAX, |job| {
            let mut builder =
                ChooseK::new(k_values).criterion(criterion).sample_size(sample_size).options(job.options);
            if let Some(columns) = table_columns {
                builder = builder.table_columns(columns.into_iter().map(|(start, end)| start..end).collect());
            }
            builder.fit(&TypedSource::<F>::new(job.source))
        })?;
        let fields = PyDict::new(call.py());
        fields.set_item("has_clusters", choice.has_clusters)?;
        fields.set_item("caveats", choice.caveats.iter().map(ToString::to_string).collect::<Vec<_>>())?;
        fields.set_item("sample_size", choice.sample_size)?;
        fields.set_item("scores", choice.scores)?;
        fields.set_item("inertia", choice.inertia)?;
        fields.set_item("smallest_cluster", choice.smallest_cluster)?;
        fields.set_item("reason", choice.reason)?;
        fields.set_item("model", to_dict(call.py(), choice.model)?)?;
        Ok(fields)
    })
}

#[pyfunction]
pub(super) fn compute_stability(call: CallContext, labels: ContiguousArray<u32>) -> PyResult<f64> {
    let labels = labels.as_slice()?;
    with_float!(call.rows.is_f32(), F => {
        call.run(usize::MAX, |job| crate::stability(&TypedSource::<F>::new(job.source), labels, &job.options))
    })
}
