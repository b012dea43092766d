//! The stopping limits of the swap search.

use super::Effort;

/// Up to `FULL_SEARCH_MAX_ELEMENTS` elements (`n_rows * dim`), the full search is fast. Above it, the work
/// budget decays with the power `SIZE_DECAY_EXPONENT` of the size, down to `MIN_SIZE_FACTOR`.
const FULL_SEARCH_MAX_ELEMENTS: f64 = 3e5;
const SIZE_DECAY_EXPONENT: f64 = 0.3;
const MIN_SIZE_FACTOR: f64 = 0.3;
/// Clusters with fewer rows converge in a few iterations, so the full search would dominate the fit time. The
/// work budget shrinks in proportion, down to `MIN_CLUSTER_SIZE_FACTOR`.
const FULL_SEARCH_CLUSTER_ROWS: f64 = 80.0;
const MIN_CLUSTER_SIZE_FACTOR: f64 = 0.4;
/// The full work budget is `BASE_WORK` (one or two trials) plus `WORK_PER_CLUSTER * k`, at most `MAX_WORK`.
const BASE_WORK: f64 = 10.0;
const WORK_PER_CLUSTER: f64 = 0.7;
const MAX_WORK: f64 = 100.0;
/// Work allowed per iteration of `max_iter` after the first. A low `max_iter` requests a fast fit, and such
/// short runs cannot evaluate a swap reliably.
const WORK_PER_ITERATION: f64 = 10.0;
/// Upper bound on `max_no_improvement`, except for `Effort::Thorough`.
const MAX_NO_IMPROVEMENT: usize = 4;
/// Bounds on `max_no_improvement` for `Effort::Thorough`. It grows with the square root of the mean cluster
/// size, because large clusters have more local optima.
const THOROUGH_NO_IMPROVEMENT_BOUNDS: (usize, usize) = (18, 55);

#[derive(Clone, Copy)]
pub(super) struct SearchBudget {
    /// A Lloyd run stops once an iteration lowers the inertia by less than this fraction.
    pub tolerance: f64,
    /// A swap is evaluated only if its estimated split gain divided by its merge cost is at least this ratio.
    pub min_gain_ratio: f64,
    /// The search stops after this number of consecutive failed single-swap rounds.
    pub max_no_improvement: usize,
    /// The work budget, in units of about one full pass.
    pub work: f64,
}

impl SearchBudget {
    pub const DEFAULT_TOLERANCE: f64 = 2e-4;

    pub fn new(effort: Effort, k: usize, (n_rows, dim): (usize, usize), max_iter: usize) -> Self {
        let row_count = n_rows as f64;
        let cluster_count = k as f64;
        if effort == Effort::Thorough {
            let max_no_improvement = ((2.0 * (row_count / cluster_count).sqrt()) as usize)
                .clamp(THOROUGH_NO_IMPROVEMENT_BOUNDS.0, THOROUGH_NO_IMPROVEMENT_BOUNDS.1);
            return Self { tolerance: 1e-4, min_gain_ratio: 0.15, max_no_improvement, work: f64::INFINITY };
        }
        let size_factor = (FULL_SEARCH_MAX_ELEMENTS / (row_count * dim as f64))
            .powf(SIZE_DECAY_EXPONENT)
            .clamp(MIN_SIZE_FACTOR, 1.0);
        let cluster_rows = row_count / cluster_count.min(MAX_WORK);
        let cluster_size_factor =
            (cluster_rows / FULL_SEARCH_CLUSTER_ROWS).clamp(MIN_CLUSTER_SIZE_FACTOR, 1.0);
        let full_work = (BASE_WORK + WORK_PER_CLUSTER * cluster_count).min(MAX_WORK);
        let work =
            (size_factor * cluster_size_factor * full_work).min(WORK_PER_ITERATION * (max_iter - 1) as f64);
        Self {
            tolerance: Self::DEFAULT_TOLERANCE,
            min_gain_ratio: 0.35,
            max_no_improvement: (k / 2).min(MAX_NO_IMPROVEMENT),
            work,
        }
    }
}
