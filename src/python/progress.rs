//! Reports fit progress to a Python observer, with a function that copies the centers while the fit is
//! paused.

use super::input::with_float;
use crate::{Progress, Stage};
use numpy::IntoPyArray;
use pyo3::prelude::*;
use pyo3::types::PyCFunction;
use std::sync::{Arc, Mutex, PoisonError};

/// A progress report that Python may retain indefinitely. Its reference to the centers is cleared when the
/// fit resumes.
#[derive(Clone)]
pub(super) struct CentersRef {
    progress: Arc<Mutex<Progress<'static>>>,
    is_f32: bool,
}

/// Clears the centers of a [`CentersRef`] on drop, including during a panic. Blocks until a copy in progress
/// ends.
struct CentersRefGuard(CentersRef);

impl Drop for CentersRefGuard {
    fn drop(&mut self) {
        let mut progress = self.0.progress.lock().unwrap_or_else(PoisonError::into_inner);
        *progress = progress.without_centers();
    }
}

impl CentersRef {
    /// Calls `callback` with a reference whose centers are accessible until `callback` returns.
    pub fn with_scope<T>(progress: &Progress, is_f32: bool, callback: impl FnOnce(Self) -> T) -> T {
        // SAFETY: the centers are accessed only under the lock, and `CentersRefGuard` clears them before the
        // borrow of `progress` ends.
        let progress = unsafe { std::mem::transmute::<Progress, Progress<'static>>(*progress) };
        let guard = CentersRefGuard(Self { progress: Arc::new(Mutex::new(progress)), is_f32 });
        callback(guard.0.clone())
    }

    /// Calls `observer`, and returns whether it requests a stop.
    pub fn notify_observer(self, observer: &Bound<PyAny>) -> PyResult<bool> {
        let Progress { stage, step, total, inertia, .. } = self.with_progress(Progress::without_centers);
        let stage = match stage {
            Stage::Seeding => "seeding",
            Stage::Lloyd => "lloyd",
            Stage::Search => "search",
            Stage::Batches => "batches",
            Stage::Bisecting => "bisecting",
            Stage::Choosing => "choosing",
            Stage::Labelling => "labelling",
        };
        let centers =
            PyCFunction::new_closure(observer.py(), None, None, move |args, _| self.copy_centers(args.py()))?;
        observer.call1((stage, step, total, inertia, centers))?.is_truthy()
    }

    fn copy_centers(&self, py: Python) -> PyResult<Option<Py<PyAny>>> {
        with_float!(self.is_f32, F => {
            Ok(self.with_progress(Progress::centers::<F>)?.map(|centers| centers.into_pyarray(py).into_any().unbind()))
        })
    }

    fn with_progress<T>(&self, read: impl FnOnce(&Progress<'static>) -> T) -> T {
        read(&self.progress.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
