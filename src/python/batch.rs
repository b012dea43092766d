//! Bindings for batched fits and product quantization.

use super::call::{CallContext, JobContext};
use super::fit::{EFFORTS, FitParams, InitArg, configure_builder};
use super::guard::run_guarded;
use super::input::{ContiguousArray, InputRows, TypedSource, to_labels_array, try_copy, with_float};
use super::parse_choice;
use crate::runtime::memory;
use crate::{Float, KMeans, Model, Options, ProductQuantizer};
use ndarray::Array3;
use numpy::{IntoPyArray, PyArray2, PyArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// An encoding of at most this many multiplications is too short to amortize releasing the GIL.
const MAX_PRODUCTS_WITH_GIL: usize = 1 << 20;

/// Returns the centers, the concatenated labels, the inertia and the cluster sizes of all problems.
///
/// `call.rows` is the first problem, and `call.weights` covers all problems. `mapped` is nonzero for each
/// memory-mapped problem.
#[pyfunction]
pub(super) fn fit_kmeans_batch<'py>(
    call: CallContext<'py>,
    problems: Bound<'py, PyAny>,
    mapped: ContiguousArray<'py, u8>,
    common: FitParams,
    effort: &str,
) -> PyResult<[Bound<'py, PyAny>; 4]> {
    let py = call.py();
    let effort = parse_choice("effort", effort, &EFFORTS)?;
    let mut matrices = Vec::new();
    memory::reserve(&mut matrices, problems.len()?)?;
    for problem in problems.try_iter()? {
        py.check_signals()?;
        matrices.push(problem?.extract::<InputRows>()?);
    }
    let sources = matrices.iter().enumerate().map(|(index, rows)| {
        rows.source().map_err(|error| {
            PyErr::from_type(error.get_type(py), format!("Problem {index}: {}", error.value(py)))
        })
    });
    let sources = sources.collect::<PyResult<Vec<_>>>()?;
    let mapped = mapped.as_slice()?;
    let is_f32 = memory::collect(matrices.iter().map(InputRows::is_f32))?;
    let shapes = memory::collect(sources.iter().map(|source| source.shape()))?;
    let total_row_count = shapes.iter().fold(0, |total: usize, shape| total.saturating_add(shape.0));
    let distances_per_row = common
        .estimate_distances_per_row(effort)
        .saturating_mul(total_row_count / call.rows.source()?.shape().0.max(1));
    with_float!(!is_f32.contains(&false), F => {
        let batch = call.run(distances_per_row, |job| common.start.with_init(job.callbacks, |init| {
            configure_builder!(KMeans, common, init, job.options)
                .effort(effort)
                .fit_batch_with(&shapes, |index, kmeans| {
                let kmeans = kmeans.memory_mapped(mapped[index] != 0);
                // In a batch that mixes f32 and f64 problems, each problem is fitted in its own precision.
                match is_f32[index] {
                    true => kmeans.fit(&TypedSource::<f32>::new(&*sources[index])).map(convert_model::<_, F>),
                    false => kmeans.fit(&TypedSource::<F>::new(&*sources[index])),
                }
            })
        }))?;
        Ok([
            batch.centers.into_pyarray(py).into_any(),
            to_labels_array(py, batch.labels).into_any(),
            batch.inertia.into_pyarray(py).into_any(),
            batch.cluster_sizes.into_pyarray(py).into_any(),
        ])
    })
}

/// Converts the centers of `model` to type `To`. Keeps only the fields that a batch result uses.
fn convert_model<From: Float, To: Float>(model: Model<From>) -> Model<To> {
    let Model { centers, labels, inertia, cluster_sizes, metric, .. } = model;
    let centers = centers.mapv(|x| To::from_f64(x.into()));
    Model { labels, inertia, cluster_sizes, ..Model::from_centers(centers, metric) }
}

enum TypedCodebooks {
    F32(crate::Codebooks<f32>),
    F64(crate::Codebooks<f64>),
}

/// Evaluates `$body` with `$name` bound to the codebooks of either type.
macro_rules! with_codebooks {
    ($owner:expr, $name:ident => $body:expr) => {
        match &$owner.0 {
            TypedCodebooks::F32($name) => $body,
            TypedCodebooks::F64($name) => $body,
        }
    };
}

/// Codebooks that stay packed between calls, because packing costs more than encoding one row.
#[pyclass(frozen, module = "nucleate._nucleate_core")]
pub(super) struct Codebooks(TypedCodebooks);

fn build_codebooks<F: Float>(values: ContiguousArray<F>, shape: [usize; 3]) -> PyResult<crate::Codebooks<F>> {
    let centers = Array3::from_shape_vec(shape, values.to_vec()?);
    Ok(crate::Codebooks::from_centers(centers.map_err(|error| PyValueError::new_err(error.to_string()))?)?)
}

#[pymethods]
impl Codebooks {
    #[new]
    fn new(centers: Bound<PyAny>) -> PyResult<Self> {
        let shape = centers.getattr("shape")?.extract()?;
        run_guarded(|_| {
            Ok(Self(match centers.extract::<ContiguousArray<f32>>() {
                Ok(values) => TypedCodebooks::F32(build_codebooks(values, shape)?),
                Err(_) => TypedCodebooks::F64(build_codebooks(centers.extract()?, shape)?),
            }))
        })
    }

    /// Returns a copy of the centers.
    fn centers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        with_codebooks!(self, codebooks => {
            let values = try_copy(codebooks.centers().as_slice().expect("centers must be in row-major order"))?;
            Ok(values.into_pyarray(py).reshape(codebooks.centers().dim())?.into_any())
        })
    }

    fn encode<'py>(&self, call: CallContext<'py>) -> PyResult<Bound<'py, PyArray2<u8>>> {
        let codes = with_codebooks!(self, codebooks => call.run(4 * codebooks.centers().dim().1, |job| {
            codebooks.encode(&TypedSource::<f64>::new(job.source), &job.options)
        }))?;
        Ok(codes.into_pyarray(call.py()))
    }

    /// Fast path of `encode` for small input, which holds the GIL. Returns `None` for other input or on any
    /// error.
    fn encode_few<'py>(&self, x: Bound<'py, PyAny>) -> Option<Bound<'py, PyArray2<u8>>> {
        let py = x.py();
        let rows = InputRows::Dense(x.cast_into().ok()?);
        let source = rows.source().ok()?;
        with_codebooks!(self, codebooks => {
            if source.shape().0 > (MAX_PRODUCTS_WITH_GIL / codebooks.centers().len()).max(1) {
                return None;
            }
            let encode = |_| Ok(codebooks.encode(&TypedSource::<f64>::new(&*source), &Options::new().serial(true))?);
            Some(PyArray2::from_array(py, &run_guarded(encode).ok()?))
        })
    }

    fn decode<'py>(&self, call: CallContext<'py>) -> PyResult<Bound<'py, PyAny>> {
        with_codebooks!(self, codebooks => {
            let decode = |job: JobContext| codebooks.decode(&TypedSource::<f64>::new(job.source), &job.options);
            Ok(call.run(128 * codebooks.centers().dim().2, decode)?.into_pyarray(call.py()).into_any())
        })
    }
}

/// The parameters of a product quantizer. `None` selects the default.
#[derive(FromPyObject)]
pub(super) struct QuantizerParams {
    subspaces: usize,
    clusters: usize,
    max_samples: Option<usize>,
    start: InitArg,
    n_init: Option<usize>,
    max_iter: Option<usize>,
    tol: f64,
    effort: Option<String>,
}

/// Returns the codebooks, their inertia, and the maximum iteration count over all subspaces.
#[pyfunction]
pub(super) fn fit_quantizer(
    call: CallContext,
    quantizing: QuantizerParams,
) -> PyResult<(Codebooks, f64, usize)> {
    let QuantizerParams { subspaces, clusters, max_samples, start, n_init, max_iter, tol, effort } =
        quantizing;
    let effort = effort.map(|effort| parse_choice("effort", &effort, &EFFORTS)).transpose()?;
    let is_f32 = call.rows.is_f32();
    let fitted = Codebooks(call.run(usize::MAX, |job| {
        start.with_init(job.callbacks, |init| {
            let builder =
                ProductQuantizer::new(subspaces).options(job.options).clusters(clusters).init(init).tol(tol);
            let builder = effort.map_or(builder, |effort| builder.effort(effort));
            let builder = max_iter.map_or(builder, |iterations| builder.max_iter(iterations));
            let builder = n_init.map_or(builder, |run_count| builder.n_init(run_count));
            let builder = max_samples.map_or(builder, |rows| builder.max_samples(rows));
            match is_f32 {
                true => builder.fit(&TypedSource::new(job.source)).map(TypedCodebooks::F32),
                false => builder.fit(&TypedSource::new(job.source)).map(TypedCodebooks::F64),
            }
        })
    })?);
    let (inertia, n_iter) = with_codebooks!(fitted, codebooks => (codebooks.inertia, codebooks.n_iter));
    Ok((fitted, inertia, n_iter))
}
