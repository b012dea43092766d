//! Bindings for prediction, hierarchies, scores and profiles.

use super::call::CallContext;
use super::guard::run_guarded;
use super::input::{ContiguousArray, InputRows, TypedSource, to_labels_array, with_float};
use super::parse_choice;
use crate::{Hierarchy, Options, Result};
use ndarray::Array2;
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use pyo3::types::PyDict;

type F64Source<'a> = TypedSource<'a, f64>;
pub(super) type LabelArray<'py> = Bound<'py, PyArray1<i32>>;

/// Runs `job` on `call.rows` and `centers`. `relative_cost` is its estimated cost as a multiple of one
/// prediction.
pub(super) fn run_with_centers<T: Send>(
    call: &CallContext,
    centers: &InputRows,
    relative_cost: usize,
    job: impl FnOnce(&F64Source, &F64Source, &Options) -> Result<T> + Send,
) -> PyResult<T> {
    let centers = &*centers.source()?;
    call.run(relative_cost * centers.shape().0, |context| {
        job(&F64Source::new(context.source), &F64Source::new(centers), &context.options)
    })
}

#[pyfunction]
pub(super) fn predict<'py>(call: CallContext<'py>, centers: InputRows) -> PyResult<LabelArray<'py>> {
    Ok(to_labels_array(
        call.py(),
        run_with_centers(&call, &centers, 1, |x, centers, options| crate::predict(x, centers, options))?,
    ))
}

/// Fast path of [`predict`] for small input, which holds the GIL. Returns `None` for other input or on any
/// error.
#[pyfunction]
pub(super) fn predict_few<'py>(
    x: Bound<'py, PyAny>,
    centers: Bound<'py, PyAny>,
    metric: Bound<'py, PyAny>,
) -> Option<LabelArray<'py>> {
    let py = x.py();
    let x = InputRows::Dense(x.cast_into().ok()?);
    let centers = InputRows::Dense(centers.cast_into().ok()?);
    let x = x.source().ok()?;
    let centers = centers.source().ok()?;
    if x.shape().0 > 4 || centers.bytes() > 4 << 20 || metric.extract::<&str>().ok()? != "euclidean" {
        return None;
    }
    // The user may have modified the centers since the fit, so `finite_centers` is not set.
    let predict = |_| {
        Ok(crate::predict(&F64Source::new(&*x), &F64Source::new(&*centers), &Options::new().serial(true))?)
    };
    let labels = run_guarded(predict).ok()?;
    Some(PyArray1::from_slice(py, bytemuck::cast_slice(&labels)))
}

/// Returns the labels and squared distances. With `n_nearest`, both are flattened in row-major order.
#[pyfunction]
#[pyo3(signature = (call, centers, n_nearest=None, n_probe=None))]
pub(super) fn assign<'py>(
    call: CallContext<'py>,
    centers: InputRows,
    n_nearest: Option<usize>,
    n_probe: Option<usize>,
) -> PyResult<(LabelArray<'py>, Bound<'py, PyArray1<f64>>)> {
    let relative_cost = if n_nearest.or(n_probe).is_some() { 8 } else { 1 };
    let (labels, distances) = run_with_centers(&call, &centers, relative_cost, |x, centers, options| {
        if n_nearest.or(n_probe).is_none() {
            return crate::assign(x, centers, options);
        }
        let (labels, distances) =
            crate::assign_nearest(x, centers, n_nearest.unwrap_or(1), n_probe, options)?;
        Ok((labels.into_raw_vec_and_offset().0, distances.into_raw_vec_and_offset().0))
    })?;
    Ok((to_labels_array(call.py(), labels), distances.into_pyarray(call.py())))
}

#[pyfunction]
pub(super) fn compute_inertia(call: CallContext, centers: InputRows) -> PyResult<f64> {
    run_with_centers(&call, &centers, 1, |x, centers, options| crate::inertia(x, centers, options))
}

#[pyfunction]
pub(super) fn transform<'py>(call: CallContext<'py>, centers: InputRows) -> PyResult<Bound<'py, PyAny>> {
    with_float!(call.rows.is_f32() && centers.is_f32(), F => {
        let transform = |x: &F64Source, centers: &F64Source, options: &Options| crate::transform(&TypedSource::<F>::new(crate::Input::source(x)), centers, options);
        Ok(run_with_centers(&call, &centers, 8, transform)?.into_pyarray(call.py()).into_any())
    })
}

/// The tree structure of a hierarchy, without its centers.
#[derive(FromPyObject)]
pub(super) struct HierarchyArg<'py> {
    parents: ContiguousArray<'py, i64>,
    inertia: ContiguousArray<'py, f64>,
}

impl HierarchyArg<'_> {
    fn to_hierarchy(&self) -> PyResult<Hierarchy<f64>> {
        let inertia = self.inertia.to_vec()?;
        Ok(Hierarchy {
            parents: self.parents.to_vec()?.into_iter().map(|node| node as usize).collect(),
            centers: Array2::zeros((inertia.len(), 0)),
            inertia,
            sizes: Vec::new(),
            labels: Vec::new(),
        })
    }
}

#[pyfunction]
pub(super) fn predict_by_tree<'py>(
    call: CallContext<'py>,
    splits: HierarchyArg,
    centers: ContiguousArray<f64>,
) -> PyResult<LabelArray<'py>> {
    let hierarchy = Hierarchy { centers: centers.to_matrix()?, ..splits.to_hierarchy()? };
    Ok(to_labels_array(
        call.py(),
        call.run(128, |job| crate::descend(&F64Source::new(job.source), &hierarchy, &job.options))?,
    ))
}

/// Returns the cluster of each leaf when the hierarchy is cut into `k` clusters.
#[pyfunction]
pub(super) fn cut_hierarchy<'py>(
    py: Python<'py>,
    splits: HierarchyArg,
    k: usize,
) -> PyResult<LabelArray<'py>> {
    run_guarded(|_| {
        let tree = splits.to_hierarchy()?;
        let labels = (0..=tree.parents.len() as u32).collect();
        Ok(to_labels_array(py, Hierarchy { labels, ..tree }.cut(k)?))
    })
}

/// Returns the rows of the linkage matrix, and the node index of each leaf.
#[pyfunction]
pub(super) fn compute_linkage(splits: HierarchyArg) -> PyResult<(Vec<[f64; 4]>, Vec<usize>)> {
    run_guarded(|_| {
        let hierarchy = splits.to_hierarchy()?;
        Ok((hierarchy.linkage()?, hierarchy.leaves()?))
    })
}

#[pyfunction]
pub(super) fn compute_silhouettes<'py>(
    call: CallContext<'py>,
    labels: ContiguousArray<u32>,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let labels = labels.as_slice()?;
    Ok(call
        .run(4 * labels.len(), |job| {
            crate::silhouette_samples(&F64Source::new(job.source), labels, &job.options)
        })?
        .into_pyarray(call.py()))
}

/// Returns a dict of the fields of [`crate::SampledSilhouettes`].
#[pyfunction]
pub(super) fn sample_silhouettes<'py>(
    call: CallContext<'py>,
    labels: ContiguousArray<u32>,
    sample_size: usize,
    seed: u64,
) -> PyResult<Bound<'py, PyDict>> {
    let py = call.py();
    let labels = labels.as_slice()?;
    let sample = call.run(4 * labels.len(), |job| {
        crate::sampled_silhouettes(&F64Source::new(job.source), labels, sample_size, &job.options.seed(seed))
    })?;
    let fields = PyDict::new(py);
    fields.set_item("rows", sample.rows.into_pyarray(py))?;
    fields.set_item("silhouettes", sample.silhouettes.into_pyarray(py))?;
    fields.set_item("score", sample.score)?;
    Ok(fields)
}

#[pyfunction]
pub(super) fn compute_score(call: CallContext, labels: ContiguousArray<u32>, name: &str) -> PyResult<f64> {
    let labels = labels.as_slice()?;
    let is_calinski_harabasz =
        parse_choice("score", name, &[("calinski_harabasz", true), ("davies_bouldin", false)])?;
    call.run(64, |job| match is_calinski_harabasz {
        true => crate::calinski_harabasz_score(&F64Source::new(job.source), labels, &job.options),
        false => crate::davies_bouldin_score(&F64Source::new(job.source), labels, &job.options),
    })
}

#[pyfunction]
pub(super) fn compute_profiles<'py>(
    call: CallContext<'py>,
    labels: ContiguousArray<u32>,
    k: usize,
) -> PyResult<Bound<'py, PyDict>> {
    let py = call.py();
    let labels = labels.as_slice()?;
    let profiles =
        call.run(64, |job| crate::profiles(&F64Source::new(job.source), labels, k, &job.options))?;
    let fields = PyDict::new(py);
    fields.set_item("means", profiles.means.into_pyarray(py))?;
    fields.set_item("deviations", profiles.deviations.into_pyarray(py))?;
    fields.set_item("overall_mean", profiles.overall_mean.into_pyarray(py))?;
    fields.set_item("overall_std", profiles.overall_std.into_pyarray(py))?;
    Ok(fields)
}
