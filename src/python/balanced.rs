//! Bindings for fitting, prediction and assignment with cluster size limits.

use super::call::CallContext;
use super::fit::{EFFORTS, FitParams, configure_builder, to_dict};
use super::input::{ContiguousArray, InputRows, TypedSource, to_labels_array, with_float};
use super::parse_choice;
use super::predict::{LabelArray, run_with_centers};
use crate::algorithm::balanced::LabelOverride;
use crate::{BalancedKMeans, SizeLimit, SizeLimits};
use numpy::{IntoPyArray, PyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// The approximate cost of one size-constrained assignment, in unconstrained assignment passes.
const SOLVER_COST_IN_PASSES: usize = 8;

/// A minimum or maximum cluster size. `Each` is tried first, because a one-element array also converts to a
/// float.
#[derive(FromPyObject)]
enum SizeLimitArg<'py> {
    Each(ContiguousArray<'py, f64>),
    All(f64),
}

impl SizeLimitArg<'_> {
    fn as_size_limit(&self) -> PyResult<SizeLimit<'_>> {
        Ok(match self {
            Self::Each(sizes) => SizeLimit::Each(sizes.as_slice()?),
            Self::All(size) => SizeLimit::All(*size),
        })
    }
}

/// The `size_min` and `size_max` arguments.
#[derive(FromPyObject)]
pub(super) struct SizeLimitsArg<'py> {
    min: Option<SizeLimitArg<'py>>,
    max: Option<SizeLimitArg<'py>>,
}

impl SizeLimitsArg<'_> {
    fn to_limits(&self) -> PyResult<SizeLimits<'_>> {
        let min = self.min.as_ref().map(SizeLimitArg::as_size_limit).transpose()?;
        let max = self.max.as_ref().map(SizeLimitArg::as_size_limit).transpose()?;
        Ok(SizeLimits { min, max })
    }
}

#[pyfunction]
pub(super) fn fit_balanced<'py>(
    call: CallContext<'py>,
    common: FitParams,
    effort: &str,
    sizes: SizeLimitsArg,
) -> PyResult<Bound<'py, PyDict>> {
    let py = call.py();
    let effort = parse_choice("effort", effort, &EFFORTS)?;
    let limits = sizes.to_limits()?;
    let distances_per_row = common.estimate_distances_per_row(effort).saturating_mul(SOLVER_COST_IN_PASSES);
    with_float!(call.rows.is_f32(), F => {
        let fitted = call.run_with_access(common.start.pool_access(), distances_per_row, |job| {
            common.start.with_init(job.callbacks, |init| {
                configure_builder!(BalancedKMeans, common, init, job.options)
                    .effort(effort)
                    .sizes(limits)
                    .fit(&TypedSource::<F>::new(job.source))
            })
        })?;
        let dict = to_dict(py, fitted.model)?;
        dict.set_item("prices_", fitted.prices.into_pyarray(py))?;
        dict.set_item("cluster_weights_", fitted.cluster_weights.into_pyarray(py))?;
        let (hashes, labels): (Vec<u64>, Vec<u32>) =
            fitted.overrides.iter().map(|entry| (entry.row_hash, entry.label)).unzip();
        dict.set_item("_override_hashes", hashes.into_pyarray(py))?;
        dict.set_item("_override_labels", to_labels_array(py, labels))?;
        Ok(dict)
    })
}

/// Pairs each row hash with its label.
fn to_overrides(hashes: &[u64], labels: &[i32]) -> PyResult<Vec<LabelOverride>> {
    if hashes.len() != labels.len() {
        let message = format!(
            "overrides must have one label per hash: expected {}, got {}.",
            hashes.len(),
            labels.len()
        );
        return Err(PyValueError::new_err(message));
    }
    let to_override = |(&row_hash, &label): (&u64, &i32)| match u32::try_from(label) {
        Ok(label) => Ok(LabelOverride { row_hash, label }),
        Err(_) => {
            Err(PyValueError::new_err(format!("The labels in overrides must be at least 0, got {label}.")))
        }
    };
    hashes.iter().zip(labels).map(to_override).collect()
}

#[pyfunction]
#[pyo3(signature = (call, centers, prices, overrides=None))]
pub(super) fn predict_priced<'py>(
    call: CallContext<'py>,
    centers: InputRows,
    prices: ContiguousArray<f64>,
    overrides: Option<(ContiguousArray<u64>, ContiguousArray<i32>)>,
) -> PyResult<LabelArray<'py>> {
    let prices = prices.as_slice()?;
    let overrides = match overrides {
        Some((hashes, labels)) => to_overrides(hashes.as_slice()?, labels.as_slice()?)?,
        None => Vec::new(),
    };
    let labels = run_with_centers(&call, &centers, 1, |x, centers, options| {
        options.predict_with_overrides(x, centers, prices, &overrides)
    })?;
    Ok(to_labels_array(call.py(), labels))
}

#[pyfunction]
pub(super) fn assign_within<'py>(
    call: CallContext<'py>,
    centers: InputRows,
    sizes: SizeLimitsArg,
) -> PyResult<(LabelArray<'py>, Bound<'py, PyArray1<f64>>)> {
    let limits = sizes.to_limits()?;
    let (labels, distances) =
        run_with_centers(&call, &centers, SOLVER_COST_IN_PASSES, |x, centers, options| {
            crate::assign_within(x, centers, limits, options)
        })?;
    Ok((to_labels_array(call.py(), labels), distances.into_pyarray(call.py())))
}
