//! The incumbent: the clustering with the lowest inertia found so far.

use crate::Result;
use crate::lloyd::{Backend, Fit, LloydParams, LocalBackend, RunOutcome};
use crate::relocate::merge_cost::Merge;
use crate::runtime::matrix::Matrix;

pub(super) struct Incumbent {
    pub fit: Fit,
    pub inertia: f64,
    /// The lowest-cost merge for each cluster, indexed by the removed center.
    pub merges: Vec<Merge>,
    /// The total row weight of each cluster.
    pub weights: Vec<f64>,
}

impl Incumbent {
    /// Measures the inertia, cluster weights and merge costs. `backend` must be assigned to `centers`.
    pub fn new(backend: &mut LocalBackend, centers: Matrix) -> Result<Self> {
        let weights: Vec<f64> = backend.sums().stats.iter().map(|stats| stats.weight).collect();
        let merges = Merge::compute_merge_costs(&centers, &weights, backend.exec())?;
        let inertia = backend.compute_inertia()?;
        let labels = backend.copy_labels()?;
        Ok(Self {
            inertia: inertia.total(),
            fit: Fit { centers, labels, inertia, outcome: RunOutcome::default() },
            merges,
            weights,
        })
    }

    /// Whether the inertia is zero up to rounding error.
    pub fn has_zero_inertia(&self, params: &LloydParams) -> bool {
        self.inertia <= params.squared_rounding_error() * self.weights.iter().sum::<f64>()
    }
}
