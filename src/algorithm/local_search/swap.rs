//! The swap loop (Kanungo et al. 2004; Fränti 2018): move centers, run Lloyd's algorithm, and keep the result
//! if its inertia is lower. The parent module gives the pseudocode and its rationale.

use super::budget::SearchBudget;
use super::descent::run_descent;
use super::incumbent::Incumbent;
use super::proposal::SwapProposer;
use super::{Effort, HIGH_DIM_THRESHOLD, small_clusters};
use crate::Result;
use crate::lloyd::{Backend, LloydParams, LocalBackend, SamplingBackend};
use crate::runtime::executor::{Progress, Stage};
use crate::runtime::matrix::Matrix;
use crate::runtime::rng::Stream;

/// The first round proposes `k / CENTERS_PER_FIRST_SWAP` swaps: about one center in 7 is misplaced after
/// k-means++ and Lloyd's algorithm.
const CENTERS_PER_FIRST_SWAP: usize = 7;
/// A smaller relative gain may be an error in the inertia estimate.
const MIN_RELATIVE_GAIN: f64 = 1e-6;
/// Work charged for `Incumbent::new`: `MEASURE_PASSES` passes, plus `MEASURE_ROWS_PER_CENTER` rows per
/// center.
const MEASURE_PASSES: f64 = 2.0;
const MEASURE_ROWS_PER_CENTER: f64 = 8.0;
/// A relative gain of at least `2 / k` (the inertia of two average clusters), clamped to these bounds,
/// indicates that the swap fixed a misplaced center.
const LARGE_GAIN_BOUNDS: (f64, f64) = (0.01, 0.05);
/// With `dim >= HIGH_DIM_THRESHOLD`, a relative change below `NEGLIGIBLE_GAIN` indicates data without cluster
/// structure. The work of such a trial is multiplied by `NEGLIGIBLE_GAIN_PENALTY`.
const NEGLIGIBLE_GAIN: f64 = 1e-3;
const NEGLIGIBLE_GAIN_PENALTY: f64 = 4.0;

/// Runs Lloyd's algorithm from `centers`, then the swap search.
///
/// Returns the best centers and their inertia. They are close to convergence, but the caller must run the
/// final Lloyd iterations.
pub(crate) fn search_swaps(
    backend: &mut LocalBackend,
    centers: Matrix,
    effort: Effort,
    params: &LloydParams,
    seed: u64,
) -> Result<(Matrix, f64)> {
    let budget = SearchBudget::new(effort, centers.len(), backend.shape(), params.max_iter);
    run_search(backend, centers, budget, effort, params, seed)
}

/// Like [`search_swaps`] with `Effort::Auto`, but only moves centers to small groups inside large clusters.
pub(crate) fn search_small_clusters(
    backend: &mut LocalBackend,
    centers: Matrix,
    params: &LloydParams,
    seed: u64,
) -> Result<Matrix> {
    let budget = SearchBudget::new(Effort::Auto, centers.len(), backend.shape(), params.max_iter);
    let budget = SearchBudget { max_no_improvement: 0, ..budget };
    Ok(run_search(backend, centers, budget, Effort::Auto, params, seed)?.0)
}

fn run_search(
    backend: &mut LocalBackend,
    mut centers: Matrix,
    budget: SearchBudget,
    effort: Effort,
    params: &LloydParams,
    seed: u64,
) -> Result<(Matrix, f64)> {
    let inertia = run_descent(backend, &mut centers, None, budget.tolerance, params)?.inertia;
    if centers.len() < 2 {
        return Ok((centers, inertia));
    }
    let incumbent = Incumbent::new(backend, centers)?;
    let mut search = SwapSearch { backend, incumbent, budget, params, round_count: 0 };
    if budget.work > 0.0 {
        search.run_swap_rounds(effort, seed)?;
        search.recover_small_clusters(Stream::SmallClusters.derive_seed(seed))?;
    }
    Ok((search.incumbent.fit.centers, search.incumbent.inertia))
}

struct SwapSearch<'s, 'a> {
    backend: &'s mut LocalBackend<'a>,
    incumbent: Incumbent,
    /// `budget.work` holds the remaining work.
    budget: SearchBudget,
    params: &'s LloydParams,
    round_count: usize,
}

impl SwapSearch<'_, '_> {
    fn should_stop(&self) -> bool {
        self.incumbent.has_zero_inertia(self.params) || self.backend.exec().is_stop_requested()
    }

    /// Evaluates rounds of merge-and-split swaps until the budget is exhausted or no swap is proposed.
    fn run_swap_rounds(&mut self, effort: Effort, seed: u64) -> Result<()> {
        let k = self.incumbent.fit.centers.len();
        let mut proposer = SwapProposer::new(k, self.budget.min_gain_ratio, self.params, seed);
        let mut n_swaps = k.div_ceil(CENTERS_PER_FIRST_SWAP);
        let mut failure_count = 0;
        while failure_count < self.budget.max_no_improvement && self.budget.work > 0.0 && !self.should_stop()
        {
            let swaps = proposer.propose_swaps(&self.backend.data, &self.incumbent, n_swaps)?;
            if swaps.is_empty() {
                break;
            }
            if self.evaluate_swap(proposer.apply_swaps(&self.incumbent, &swaps, self.backend.exec())?)? {
                failure_count = 0;
            } else {
                failure_count += usize::from(swaps.len() == 1);
                n_swaps = swaps.len().div_ceil(2);
                proposer.record_failure(&swaps, effort);
            }
        }
        Ok(())
    }

    /// Moves centers to small groups inside large clusters. These proposals rarely fail, so the budget does
    /// not limit them.
    fn recover_small_clusters(&mut self, seed: u64) -> Result<()> {
        while !self.should_stop()
            && let Some(centers) =
                small_clusters::propose_centers(&self.backend.data, &self.incumbent, self.params, seed)?
            && self.evaluate_swap(centers)?
        {}
        Ok(())
    }

    /// Runs Lloyd's algorithm from `centers`, and replaces the incumbent if the inertia is lower. Returns
    /// whether the relative gain exceeds `2 * budget.tolerance`.
    fn evaluate_swap(&mut self, mut centers: Matrix) -> Result<bool> {
        let k = centers.len() as f64;
        let dim = centers.dim;
        let incumbent_inertia = self.incumbent.inertia;
        let mut trial = run_descent(
            self.backend,
            &mut centers,
            Some(incumbent_inertia),
            self.budget.tolerance,
            self.params,
        )?;
        let relative_gain = 1.0 - trial.inertia / incumbent_inertia;
        if relative_gain > MIN_RELATIVE_GAIN {
            // `trial.inertia` is an estimate, so acceptance uses the measured inertia.
            let measured = Incumbent::new(self.backend, centers)?;
            if measured.inertia < incumbent_inertia {
                self.incumbent = measured;
            }
            trial.work += MEASURE_PASSES + MEASURE_ROWS_PER_CENTER * k / self.backend.data.n_rows as f64;
        }
        // A trial that fixes a misplaced center is not charged to the budget.
        if relative_gain < (2.0 / k).clamp(LARGE_GAIN_BOUNDS.0, LARGE_GAIN_BOUNDS.1) {
            let is_unstructured = dim >= HIGH_DIM_THRESHOLD && relative_gain.abs() < NEGLIGIBLE_GAIN;
            self.budget.work -=
                if is_unstructured { NEGLIGIBLE_GAIN_PENALTY * trial.work } else { trial.work };
        }
        self.round_count += 1;
        let inertia = self.params.unscale_inertia(self.incumbent.inertia);
        let progress = Progress::new(Stage::Search, self.round_count, None, Some(inertia));
        self.backend
            .exec()
            .report_progress(progress.with_centers(&self.incumbent.fit.centers, self.params.prescale));
        Ok(self.incumbent.inertia < (1.0 - 2.0 * self.budget.tolerance) * incumbent_inertia)
    }
}
