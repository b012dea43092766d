//! State that all passes of one call share: the memory budget and an int8 copy of the rows.

use super::encode::Int8Rows;
use super::plan::memory_budget::MemoryBudget;
use super::plan::{CostModel, ScorerKind, Shape, Storage};
use crate::Result;
use crate::data::{Dataset, Metric, View, moments};
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use std::ops::Deref;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The expected number of passes that a call makes over its dataset.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Passes {
    /// Too few passes to amortize a copy of the rows.
    Few,
    /// Enough passes to amortize a copy, as in a fit of about `k` centers.
    Many { k: usize },
}

pub(crate) struct Workspace {
    pub(super) budget: MemoryBudget,
    pub(super) passes: Passes,
    /// Cached int8 rerank overhead of the dataset, independent of the centers.
    pub(super) int8_overhead: OnceLock<f32>,
    int8_rows: OnceLock<Int8Rows>,
    is_copy_claimed: AtomicBool,
}

impl Workspace {
    pub fn new(dataset: &Dataset, passes: Passes) -> Self {
        Self {
            budget: MemoryBudget::from_dataset(dataset),
            passes,
            int8_overhead: OnceLock::new(),
            int8_rows: OnceLock::new(),
            is_copy_claimed: AtomicBool::new(false),
        }
    }

    /// Returns all rows of `dataset`, which must be the dataset that was passed to [`Self::new`].
    pub fn bind_dataset<'a>(&'a self, dataset: &'a Dataset<'a>) -> FitData<'a> {
        FitData { view: dataset.view(), workspace: self }
    }

    /// The current size of the row copies and group bounds, in bytes.
    #[cfg(feature = "python")]
    pub fn reserved_bytes(&self) -> usize {
        self.budget.reserved_bytes()
    }

    pub(super) fn int8_rows(&self) -> Option<&Int8Rows> {
        self.int8_rows.get()
    }
}

/// A view of some or all dataset rows, with the call's [`Workspace`].
#[derive(Clone, Copy)]
pub(crate) struct FitData<'a> {
    pub view: View<'a>,
    pub(super) workspace: &'a Workspace,
}

impl<'a> Deref for FitData<'a> {
    type Target = View<'a>;

    fn deref(&self) -> &View<'a> {
        &self.view
    }
}

impl<'a> FitData<'a> {
    /// Returns a view of the dataset rows with the indices in `members`.
    pub fn subset(&self, members: &'a [u32]) -> Self {
        Self { view: self.view.subset(members), ..*self }
    }

    pub fn without_weights(&self) -> Self {
        Self { view: View { weights: None, ..self.view }, ..*self }
    }

    /// Replaces the weights with `weights`, which is indexed by dataset row.
    pub fn with_weights(&self, weights: &'a [f64]) -> Self {
        Self { view: View { weights: Some(weights), ..self.view }, ..*self }
    }

    pub fn with_exec(&self, exec: &'a Exec<'a>) -> Self {
        Self { view: View { exec, ..self.view }, ..*self }
    }

    /// Returns all rows of `dataset`, which replaces this dataset for the rest of the call and inherits its
    /// memory budget. The workspace must not have been used yet.
    pub fn with_dataset(&self, dataset: &'a Dataset<'a>) -> Self {
        debug_assert!(!self.workspace.is_copy_claimed.load(Relaxed));
        Self { view: dataset.view(), ..*self }
    }

    pub fn memory_budget(&self) -> &'a MemoryBudget {
        &self.workspace.budget
    }

    /// Returns the planner input for these rows and `k` centers.
    pub(super) fn shape(&self, k: usize) -> Shape {
        let storage = if self.is_sparse() {
            Storage::Sparse { entries: self.n_rows * self.estimate_entries_per_row() }
        } else if self.dataset.is_streamed() {
            Storage::File
        } else {
            Storage::Memory
        };
        let cost_model = CostModel::detect();
        let dataset_rows = self.dataset.source.shape().0;
        let is_reread = self.workspace.passes != Passes::Few;
        Shape { n_rows: self.n_rows, dim: self.dim, k, dataset_rows, storage, is_reread, cost_model }
    }

    /// Caches the first `rows` dataset rows as int8 until the call ends.
    ///
    /// If another task has already started the copy, returns without waiting, because blocking inside the
    /// thread pool could deadlock.
    pub(super) fn copy_as_int8(&self, rows: usize) -> Result<()> {
        let workspace = self.workspace;
        if rows > 0
            && !workspace.is_copy_claimed.swap(true, Relaxed)
            && let Some(reservation) =
                workspace.budget.try_reserve(self.shape(0).compute_copy_bytes(ScorerKind::Int8, rows))
        {
            let copy = Int8Rows::new(&self.dataset.view(), rows)?;
            workspace.int8_rows.get_or_init(|| copy);
            std::mem::forget(reservation);
        }
        Ok(())
    }
}

/// Calls `visit` with `points` (for example, centers) as a dataset. Work on it reports no progress to the
/// observer.
pub(crate) fn with_points<T>(
    points: &Matrix,
    weights: Option<&[f64]>,
    exec: &Exec,
    visit: impl FnOnce(&FitData) -> Result<T>,
) -> Result<T> {
    let rows = points.view();
    let exec = exec.without_observer();
    let mut dataset = Dataset::new(&rows, &exec, weights, Metric::Euclidean);
    moments::set_normalization_for_centers(&mut dataset, points)?;
    visit(&Workspace::new(&dataset, Passes::Few).bind_dataset(&dataset))
}
