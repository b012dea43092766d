//! Bindings for a distributed fit: serialization of its messages, and the state of a partition.

use super::call::{CallContext, CallbackChannel};
use super::guard::run_guarded;
use super::input::{InputRows, TypedSource};
use crate::distributed::{self, Reply, Request};
use crate::runtime::memory;
use crate::{Error, Result, Source};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Peak decoding memory per message byte: a growing vector briefly holds both its old buffer and one twice as
/// large.
const DECODING_MEMORY_FACTOR: usize = 3;

fn make_serialization_error(error: impl std::fmt::Display) -> Error {
    Error::Invalid(format!(
        "A message could not be read ({error}). Do all workers have the same version of nucleate?"
    ))
}

fn encode_message(message: &impl serde::Serialize) -> Result<Vec<u8>> {
    let len = postcard::serialized_size(message).map_err(make_serialization_error)?;
    let mut bytes = memory::allocate_zeroed(len)?;
    postcard::to_slice(message, &mut bytes).map_err(make_serialization_error)?;
    Ok(bytes)
}

fn decode_message<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    // serde cannot report allocation failure, so a trial allocation checks the available memory first.
    std::hint::black_box(memory::allocate_zeroed::<u8>(bytes.len().saturating_mul(DECODING_MEMORY_FACTOR))?);
    postcard::from_bytes(bytes).map_err(make_serialization_error)
}

/// Unlike `PyBytes::new`, returns an error instead of panicking if allocation fails.
fn to_py_bytes<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, bytes.len(), |copy| {
        copy.copy_from_slice(bytes);
        Ok(())
    })
}

/// Calls `transport`, which returns a list of replies in partition order, and merges them.
pub(super) fn send_request(
    callbacks: &CallbackChannel,
    transport: &Arc<Py<PyAny>>,
    request: &Request,
) -> Result<Reply> {
    let transport = transport.clone();
    let request = encode_message(request)?;
    let replies = callbacks.call_python(move |py| {
        transport.bind(py).call1((to_py_bytes(py, &request)?,))?.extract::<Vec<PyBackedBytes>>()
    })?;
    decode_and_merge(&replies)
}

fn decode_and_merge(replies: &[PyBackedBytes]) -> Result<Reply> {
    let replies: Result<Vec<Reply>> = replies.iter().map(|reply| decode_message(reply)).collect();
    distributed::merge(replies?)
}

/// A source, with references to the arrays that it reads. Fields are dropped in declaration order.
struct OwnedSource {
    source: Arc<dyn Source>,
    _rows: Arc<InputRows<'static>>,
}

// SAFETY: the sources of `InputRows` are `Sync` views with no thread affinity. `_rows` is only ever dropped,
// with its `PartitionCache`, which Python deallocates on an attached thread.
unsafe impl Send for OwnedSource {}
// SAFETY: as above.
unsafe impl Sync for OwnedSource {}

/// The rows of one partition, and the state that it keeps between the requests of one fit.
#[pyclass(frozen)]
pub(super) struct PartitionCache {
    /// Borrows from `_source`, so it is declared, and dropped, first.
    inner: Box<Mutex<distributed::PartitionCache<'static>>>,
    _source: OwnedSource,
}

impl PartitionCache {
    /// Call this only while detached, because the lock is held for a whole request.
    fn lock(&self) -> MutexGuard<'_, distributed::PartitionCache<'static>> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl PartitionCache {
    #[new]
    #[expect(
        clippy::arc_with_non_send_sync,
        reason = "unlike a `Box`, an `Arc` may be moved while it is borrowed"
    )]
    fn new(call: CallContext<'_>) -> PyResult<Self> {
        // SAFETY: the references are strong, and are used only here and on drop, both while attached.
        let rows = Arc::new(unsafe { std::mem::transmute::<InputRows<'_>, InputRows<'static>>(call.rows) });
        // SAFETY: only `source` holds this borrow, and it is dropped before `rows`.
        let source: Arc<dyn Source> = unsafe { &*Arc::as_ptr(&rows) }.source()?.into();
        // Python code runs between requests.
        source.may_change();
        let source = OwnedSource { source, _rows: rows };
        // SAFETY: only `inner` holds this borrow, and it is dropped before `source`.
        let inner = distributed::PartitionCache::new(unsafe { &*Arc::as_ptr(&source.source) });
        Ok(Self { inner: Box::new(Mutex::new(inner)), _source: source })
    }

    /// Estimates the size of the rows and the state, in bytes.
    fn estimate_bytes(&self, py: Python<'_>) -> usize {
        py.detach(|| self.lock().estimate_bytes())
    }
}

/// Returns the indices of the partitions whose rows `request` reads.
#[pyfunction]
pub(super) fn select_partitions(request: &[u8], partition_count: usize) -> PyResult<Vec<usize>> {
    run_guarded(|_| {
        let request: Request = decode_message(request)?;
        Ok((0..partition_count).filter(|&index| request.reads_partition(index)).collect())
    })
}

/// Computes one partition's reply to `request`. `first_row` is the partition's global row offset, used to
/// report the location of a non-finite element. `cache` must have been created from `call`.
#[pyfunction]
pub(super) fn serve_request<'py>(
    call: CallContext<'py>,
    request: &[u8],
    index: usize,
    first_row: usize,
    cache: Option<&Bound<'py, PartitionCache>>,
) -> PyResult<Bound<'py, PyBytes>> {
    let cache = cache.map(Bound::get);
    let reply = call.run(usize::MAX, |job| {
        let request = decode_message(request)?;
        let reply = match cache {
            Some(cache) => cache.lock().serve(&request, index, &job.options),
            None => distributed::serve(&request, &TypedSource::<f64>::new(job.source), index, &job.options),
        };
        match reply {
            Err(Error::NotFinite { row, column, nan }) => {
                Err(Error::NotFinite { row: first_row + row, column, nan })
            }
            reply => encode_message(&reply?),
        }
    })?;
    to_py_bytes(call.py(), &reply)
}

#[pyfunction]
pub(super) fn merge_replies(py: Python<'_>, replies: Vec<PyBackedBytes>) -> PyResult<Bound<'_, PyBytes>> {
    let merge = || encode_message(&decode_and_merge(&replies)?);
    run_guarded(|_| to_py_bytes(py, &py.detach(merge)?))
}
