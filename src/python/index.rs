//! Bindings for [`crate::CenterIndex`].

use super::call::CallContext;
use super::gil_handoff::run_with_handoff;
use super::input::{InputRows, TypedSource};
use crate::kernel::TILE;
use ndarray::Array2;
use numpy::prelude::*;
use numpy::{PyArray2, PyUntypedArray};
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyString};

/// The cost of packing a center, in distances.
const PACKING_COST: usize = 256;
/// The cost of a top-k search, as a multiple of one distance per center.
const SEARCH_COST: usize = 2;

type SearchResult<'py> = (Bound<'py, PyArray2<i32>>, Bound<'py, PyArray2<f64>>);

#[pyclass(frozen, module = "nucleate._nucleate_core")]
pub(super) struct CenterIndex {
    inner: crate::CenterIndex,
    metric: Py<PyString>,
}

#[pymethods]
impl CenterIndex {
    /// Prepares `call.rows` as the centers.
    #[new]
    fn new(call: CallContext) -> PyResult<Self> {
        let inner = call.run(PACKING_COST, |job| {
            crate::CenterIndex::new(&TypedSource::<f64>::new(job.source), &job.options)
        })?;
        Ok(Self { inner, metric: call.metric.unbind() })
    }

    /// Searches for `call.rows`.
    fn search<'py>(
        &self,
        call: CallContext<'py>,
        n_nearest: usize,
        n_probe: Option<usize>,
    ) -> PyResult<SearchResult<'py>> {
        let distances_per_row = if self.must_build_groups(n_probe) {
            PACKING_COST * self.inner.centers().nrows()
        } else if call.rows.source()?.shape().0 <= TILE {
            // One tile is one task, so a thread pool would only add latency.
            0
        } else {
            SEARCH_COST * self.inner.centers().nrows()
        };
        self.run_search(&call, distances_per_row, n_nearest, n_probe)
    }

    /// Searches for `rows` on the calling thread. Returns `None` unless `rows` is a floating-point array of
    /// at most `TILE` rows, and `n_nearest` and `n_probe` are valid without conversion.
    ///
    /// Validating the arguments in Python would hold the GIL for a fifth of a one-row search.
    fn try_search_tile<'py>(
        &self,
        rows: &Bound<'py, PyAny>,
        n_nearest: &Bound<'py, PyAny>,
        n_probe: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Option<SearchResult<'py>>> {
        let Some(array) = cast_to_tile(rows) else { return Ok(None) };
        let Some(n_nearest) = extract_positive_int(n_nearest) else { return Ok(None) };
        let n_probe = match n_probe.map(extract_positive_int) {
            Some(None) => return Ok(None),
            n_probe => n_probe.flatten(),
        };
        if self.must_build_groups(n_probe) {
            return Ok(None);
        }
        let call = CallContext::from_rows(InputRows::Dense(array), self.metric.bind(rows.py()).clone());
        self.run_search(&call, 0, n_nearest, n_probe).map(Some)
    }
}

impl CenterIndex {
    fn must_build_groups(&self, n_probe: Option<usize>) -> bool {
        n_probe.is_some() && !self.inner.prepared.has_groups()
    }

    fn run_search<'py>(
        &self,
        call: &CallContext<'py>,
        distances_per_row: usize,
        n_nearest: usize,
        n_probe: Option<usize>,
    ) -> PyResult<SearchResult<'py>> {
        let (labels, squared) = call.run(distances_per_row, |job| {
            let rows = TypedSource::<f64>::new(job.source);
            run_with_handoff(|| self.inner.search(&rows, n_nearest, n_probe, &job.options))
        })?;
        let labels =
            Array2::from_shape_vec(labels.dim(), bytemuck::cast_vec(labels.into_raw_vec_and_offset().0))
                .expect("labels must have n_rows * n_nearest elements");
        Ok((labels.into_pyarray(call.py()), squared.into_pyarray(call.py())))
    }
}

/// Returns `rows` if it is a nonempty matrix of at most `TILE` rows, with floats of at most 64 bits. A
/// subclass of `ndarray` is excluded, because it may have a mask.
fn cast_to_tile<'py>(rows: &Bound<'py, PyAny>) -> Option<Bound<'py, PyUntypedArray>> {
    let array = rows.cast_exact::<PyUntypedArray>().ok()?;
    let is_tile =
        matches!(array.shape(), [1..=TILE, 1..=usize::MAX]) && b"efd".contains(&array.dtype().char());
    is_tile.then(|| array.clone())
}

fn extract_positive_int(value: &Bound<PyAny>) -> Option<usize> {
    let value: isize = value.cast_exact::<PyInt>().ok()?.extract().ok()?;
    (value > 0).then_some(value.cast_unsigned())
}
