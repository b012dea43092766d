//! The PyO3 bindings. The Python layer validates parameter types, and the crate validates parameter values.

mod balanced;
mod batch;
mod call;
mod encoder;
mod fit;
mod from_centers;
mod gil_handoff;
mod guard;
mod index;
mod input;
mod memory_reserve;
mod predict;
mod progress;
mod remote;
mod spin_wait;
mod system;
mod threads;

use crate::Error;
use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyValueError};
use pyo3::prelude::*;

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::OutOfMemory(_) => PyMemoryError::new_err(error.to_string()),
            Error::Cancelled => PyKeyboardInterrupt::new_err(()),
            _ => PyValueError::new_err(error.to_string()),
        }
    }
}

/// Returns the value for `name` in `choices`, or an error that lists the valid names of `parameter`.
fn parse_choice<T: Copy>(parameter: &str, name: &str, choices: &[(&str, T)]) -> crate::Result<T> {
    choices.iter().find(|choice| choice.0 == name).map(|choice| choice.1).ok_or_else(|| {
        let names: Vec<String> = choices.iter().map(|choice| format!("'{}'", choice.0)).collect();
        Error::Invalid(format!("{parameter} must be one of {}, not '{name}'.", names.join(", ")))
    })
}

/// Returns the instruction set in use: the fastest available, or the one that the environment variable
/// `NUCLEATE_SIMD` selects.
#[pyfunction]
fn simd_level() -> PyResult<&'static str> {
    Ok(crate::simd_level()?)
}

/// Returns the instruction sets that this processor supports, fastest first.
#[pyfunction]
fn simd_levels() -> Vec<&'static str> {
    crate::simd_levels()
}

// threadpoolctl identifies a library by its file name prefix, so the module name must be distinctive.
// Free-threaded Python is not tested, so the module requires the GIL. PyO3's default would declare it safe.
#[pymodule(gil_used = true)]
mod _nucleate_core {
    #[pymodule_export]
    use super::balanced::{assign_within, fit_balanced, predict_priced};
    #[pymodule_export]
    use super::batch::{Codebooks, fit_kmeans_batch, fit_quantizer};
    #[pymodule_export]
    use super::encoder::TableEncoding;
    #[pymodule_export]
    use super::fit::{
        choose_k, compute_stability, fit_bisecting, fit_kmeans, fit_minibatch, fit_minibatch_step,
        kmeans_parallel, kmeans_plusplus,
    };
    #[pymodule_export]
    use super::from_centers::{create_history, select_exemplars};
    #[pymodule_export]
    use super::index::CenterIndex;
    #[pymodule_export]
    use super::predict::{
        assign, compute_inertia, compute_linkage, compute_profiles, compute_score, compute_silhouettes,
        cut_hierarchy, predict, predict_by_tree, predict_few, sample_silhouettes, transform,
    };
    #[pymodule_export]
    use super::remote::{PartitionCache, merge_replies, select_partitions, serve_request};
    #[pymodule_export]
    use super::threads::{get_default_threads, limit_threads};
    #[pymodule_export]
    use super::{simd_level, simd_levels};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn initialize_module(_module: &pyo3::Bound<pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        std::sync::LazyLock::force(&super::threads::OPENMP_THREADS);
        // If the memory reserve cannot be allocated here, the first call reports the error.
        _ = super::memory_reserve::MemoryMonitor::start();
        Ok(())
    }
}
