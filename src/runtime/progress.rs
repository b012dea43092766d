//! The progress reports that a running fit sends to its observer.

use super::memory;
use crate::{Float, Result};
use ndarray::{Array2, ArrayView2};
use std::fmt;
use std::ops::ControlFlow;

/// Progress callback of a fit. Returning `Break` ends the fit early, with a valid model.
///
/// During a long step, the last report is repeated every 500 ms, from any one of the threads.
pub type Observer<'a> = dyn Fn(&Progress) -> ControlFlow<()> + Sync + 'a;

/// The stage of a fit that is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Choosing the initial centers. A step is one center, or one round of k-means||.
    Seeding,
    /// Lloyd's algorithm. A step is an iteration.
    Lloyd,
    /// Local search for a lower inertia. A step is one trial.
    Search,
    /// Mini-batch or stochastic passes. A step is a batch.
    Batches,
    /// Bisecting. A step is a split.
    Bisecting,
    /// Choosing k. A step is one value of k.
    Choosing,
    /// The exact labeling that ends a fast fit with a very large k. A step is one row.
    Labelling,
}

/// A progress report for one step of a fit.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The running stage.
    pub stage: Stage,
    /// The number of completed steps in `stage`.
    pub step: usize,
    /// The maximum number of steps in `stage`, if known.
    pub total: Option<usize>,
    /// The current inertia, if known. An estimate during [`Stage::Batches`].
    pub inertia: Option<f64>,
    centers: Option<CentersRef<'a>>,
}

/// Borrowed centers in the fit's internal units, which are the caller's units times `prescale`.
#[derive(Clone, Copy, PartialEq)]
struct CentersRef<'a> {
    values: &'a [f64],
    dim: usize,
    prescale: f64,
}

impl fmt::Debug for CentersRef<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} centers", self.values.len() / self.dim)
    }
}

impl<'a> Progress<'a> {
    pub(crate) fn new(stage: Stage, step: usize, total: Option<usize>, inertia: Option<f64>) -> Self {
        Self { stage, step, total, inertia, centers: None }
    }

    /// Attaches `points`, which must be in row-major order.
    pub(crate) fn with_centers<P>(self, points: &'a P, prescale: f64) -> Self
    where
        &'a P: Into<ArrayView2<'a, f64>>,
    {
        let points = points.into();
        let values = points.to_slice().expect("points must be in row-major order");
        Self { centers: Some(CentersRef { values, dim: points.ncols(), prescale }), ..self }
    }

    /// Returns this report without the borrowed centers, so that it can be stored after the observer returns.
    pub fn without_centers(&self) -> Progress<'static> {
        Progress::new(self.stage, self.step, self.total, self.inertia)
    }

    /// Returns a copy of the current centers, which can initialize another fit.
    ///
    /// Returns `None` during seeding, bisecting and choosing k, and in a repeated report.
    pub fn centers<F: Float>(&self) -> Result<Option<Array2<F>>> {
        let copy = |CentersRef { values, dim, prescale }| {
            let factor = 1.0 / prescale;
            let values = memory::collect(values.iter().map(|&x| F::from_f64(x * factor)))?;
            Ok(Array2::from_shape_vec((values.len() / dim, dim), values)
                .expect("values.len() must be a multiple of dim"))
        };
        self.centers.map(copy).transpose()
    }
}
