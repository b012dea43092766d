//! Bindings that start from fitted centers: exemplars, and the state that continues a fit.

use super::call::CallContext;
use super::guard::run_guarded;
use super::input::{ContiguousArray, InputRows};
use super::predict::run_with_centers;
use crate::History;
use crate::runtime::memory;
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;

type Vector<'py, T> = Bound<'py, PyArray1<T>>;

#[pyfunction]
pub(super) fn select_exemplars<'py>(
    call: CallContext<'py>,
    centers: InputRows,
    n_exemplars: usize,
) -> PyResult<Vec<Vector<'py, i64>>> {
    let exemplars = run_with_centers(&call, &centers, 1, |x, centers, options| {
        let convert_indices = |rows: Vec<u32>| memory::collect(rows.into_iter().map(i64::from));
        let exemplars = crate::select_exemplars(x, centers, n_exemplars, options)?;
        exemplars.into_iter().map(convert_indices).collect::<crate::Result<Vec<_>>>()
    })?;
    Ok(exemplars.into_iter().map(|rows| rows.into_pyarray(call.py())).collect())
}

/// Returns the `weights`, `radii` and `unchecked` fields of a mini-batch state.
#[pyfunction]
pub(super) fn create_history<'py>(
    py: Python<'py>,
    cluster_weights: ContiguousArray<f64>,
    n_clusters: usize,
) -> PyResult<(Vector<'py, f64>, Vector<'py, f64>, usize)> {
    run_guarded(|_| {
        let history = History::from_cluster_weights(cluster_weights.as_slice()?, n_clusters)?;
        Ok((history.weights.into_pyarray(py), history.radii.into_pyarray(py), history.unchecked))
    })
}
