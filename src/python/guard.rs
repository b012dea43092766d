//! Converts panics and allocation failures inside a call to ordinary Python exceptions.

use super::memory_reserve::MemoryMonitor;
use pyo3::exceptions::{PyMemoryError, PyRuntimeError};
use pyo3::prelude::*;
use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `operation` with the memory reserve held, and converts a panic to an exception.
pub(super) fn run_guarded<T>(operation: impl FnOnce(MemoryMonitor) -> PyResult<T>) -> PyResult<T> {
    let memory = MemoryMonitor::start()?;
    // Unwind safety: no state that a failed call has written outlives the call.
    catch_unwind(AssertUnwindSafe(|| operation(memory))).unwrap_or_else(|panic| {
        Err(if memory.is_exhausted() { make_memory_error() } else { make_panic_error(&*panic) })
    })
}

pub(super) fn make_memory_error() -> PyErr {
    PyMemoryError::new_err("The process ran out of memory.")
}

fn make_panic_error(panic: &(dyn Any + Send)) -> PyErr {
    let cause = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
    PyRuntimeError::new_err(format!(
        "Internal error: {}. Unless an input was changed during the call, this is a bug in nucleate.",
        cause.unwrap_or("panic without a message")
    ))
}
