//! The state that a partition keeps between the requests of one fit: quantized rows, labels, distance bounds,
//! cluster sums, and the centers that they refer to. Losing it costs only time and the last bits of the sums.

use super::message::{FitContext, Reply, Request};
use super::partition::{RequestHandler, serve_stateless, with_prepared_dataset};
use crate::assign::{Passes, Workspace};
use crate::data::Dataset;
use crate::runtime::executor::Exec;
use crate::runtime::memory;
use crate::{Options, Result, Source};
use std::sync::Arc;

/// The state for each row outside the workspace's budget: a label, two bounds, a weight, and the nearest
/// k-means|| candidate with its distance.
const STATE_BYTES_PER_ROW: usize = 32;
/// The float64 matrices of shape (k, dim) in the state: the centers, the sums and their anchors.
const CENTER_MATRIX_COUNT: usize = 3;

/// A partition with its state. It must receive the requests of only one fit.
pub(crate) struct PartitionCache<'a> {
    source: &'a dyn Source,
    state: Option<State<'a>>,
}

impl<'a> PartitionCache<'a> {
    pub fn new(source: &'a dyn Source) -> Self {
        Self { source, state: None }
    }

    /// As [`serve`](super::serve). `options` must have the same weights in every call. Its `cancel` callback
    /// is not polled, because the state outlives it.
    pub fn serve(&mut self, request: &Request, index: usize, options: &Options) -> Result<Reply> {
        let reads_rows = self.source.shape().0 > 0 && request.reads_partition(index);
        let Some(query) = request.query.as_ref().filter(|_| reads_rows) else {
            return serve_stateless(request, self.source, index, options);
        };
        // An error or a panic drops the state, which may then be inconsistent.
        let mut state = match self.state.take() {
            Some(state) => state,
            None => State::new(self.source, &query.fit, &options.metric(request.metric))?,
        };
        let reply = state.handler.handle_request(&query.kind, index);
        let reply = reply.map_err(|error| state.handler.backend.data.diagnose_overflow(error))?;
        self.state = Some(state);
        Ok(reply)
    }

    /// Estimates the size of the rows and the state, in bytes.
    pub fn estimate_bytes(&self) -> usize {
        let state_bytes =
            self.state.as_ref().map_or(0, |state| state.base_bytes + state.workspace.reserved_bytes());
        self.source.bytes() + state_bytes
    }
}

/// A request handler, with the values that it borrows.
///
/// Fields are dropped in declaration order, and each borrows only from later ones. The borrows claim the
/// lifetime `'a` but end with this struct, so none may leave this module. Every field that holds or backs a
/// borrow is on the heap, so moving the struct neither invalidates a borrow nor asserts that one is live.
struct State<'a> {
    handler: Box<RequestHandler<'a>>,
    workspace: Arc<Workspace>,
    _dataset: Arc<Dataset<'a>>,
    _exec: Arc<Exec<'a>>,
    /// The size of the state outside the workspace's budget.
    base_bytes: usize,
}

impl<'a> State<'a> {
    fn new(source: &'a dyn Source, fit: &FitContext, options: &Options) -> Result<Self> {
        let exec = Arc::new(Exec::new(options.exec().thread_count() == 1, None, None));
        // SAFETY: only `dataset` and `handler` hold this borrow, and both are dropped before `exec`.
        let exec_ref: &'a Exec<'a> = unsafe { &*Arc::as_ptr(&exec) };
        let dataset = Arc::new(with_prepared_dataset(source, fit, options, |prepared| {
            let weights =
                prepared.weights.as_deref().map(|weights| memory::concat(&[weights])).transpose()?;
            let mut dataset = Dataset {
                weights: weights.map(Into::into),
                weight_unit: prepared.weight_unit,
                is_memory_mapped: prepared.is_memory_mapped,
                ..Dataset::new(source, exec_ref, None, prepared.metric)
            };
            std::mem::swap(&mut dataset.normalization, &mut prepared.normalization);
            Ok(dataset)
        })?);
        let workspace = Arc::new(Workspace::new(&dataset, Passes::Many { k: fit.clusters }));
        // SAFETY: only `handler` holds these borrows, and it is dropped before `workspace` and `dataset`.
        let data = unsafe { (*Arc::as_ptr(&workspace)).bind_dataset(&*Arc::as_ptr(&dataset)) };
        let center_bytes = CENTER_MATRIX_COUNT * size_of::<f64>() * fit.clusters * data.dim;
        Ok(Self {
            handler: Box::new(RequestHandler::new(data, true)),
            workspace,
            _dataset: dataset,
            _exec: exec,
            base_bytes: STATE_BYTES_PER_ROW * data.n_rows + center_bytes,
        })
    }
}
