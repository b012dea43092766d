//! The complete size-limited fit for each [`Effort`].

use super::assigner::{BalancedAssigner, BalancedBackend};
use super::limits::Capacities;
use super::repair::Score;
use super::solver::Goal;
use super::starts::{Start, select_best_start};
use crate::algorithm::fit::{KMeansParams, initialize_centers};
use crate::algorithm::minibatch::stochastic;
use crate::assign::FitData;
use crate::lloyd::{self, Backend, Fit, LloydParams, LocalBackend, Momentum, RunOutcome};
use crate::runtime::executor::{Exec, Progress, Stage};
use crate::runtime::matrix::Matrix;
use crate::runtime::rng::Stream;
use crate::{Effort, Result};

use std::ops::ControlFlow;

/// The number of unconstrained stochastic passes in `Effort::Fast`, before its one constrained iteration.
/// More iterations lower the inertia by 2%, but did not improve the query performance of an IVF index.
const FAST_PASSES: usize = 6;
/// The same momentum as in the unconstrained search. Lower values made little difference.
const MOMENTUM: Momentum = Momentum::nesterov(0.7);
/// A weighted run stops after this many consecutive iterations that do not improve on its best one.
const MAX_NO_IMPROVEMENT: usize = 5;

/// A fit, and the prices that belong to its labels.
pub(crate) struct PricedFit {
    pub fit: Fit,
    pub prices: Vec<f64>,
    score: Score,
}

/// Returns the best of `config.n_init` runs, or an error if it violates explicit limits.
pub(crate) fn fit_balanced(
    data: &FitData,
    capacities: &Capacities,
    config: &KMeansParams,
    params: &LloydParams,
    seed: u64,
) -> Result<PricedFit> {
    let config = config.resolve_effort();
    let problem = Problem { data: *data, capacities, params };
    let best = select_best_run(data.exec, config.init.resolve_n_init(config.n_init, 1), |run| {
        let seed = Stream::Restart.derive_task_seed(seed, run);
        let create_start = || {
            initialize_centers(&mut LocalBackend::new(*data), &config, params, seed).map(Start::from_centers)
        };
        let fit_best_start = |effort| {
            let start =
                select_best_start(data, capacities, &KMeansParams { effort, ..config }, params, seed)?;
            problem.fit_with_momentum(start)
        };
        match config.effort {
            Effort::Plain => problem.fit_plain(create_start()?),
            Effort::Fast => problem.fit_fast(create_start()?, seed),
            Effort::Auto => fit_best_start(Effort::Auto),
            Effort::Thorough => select_best_run(data.exec, 2, |attempt| match attempt {
                0 if config.init.is_user_provided() => problem.fit_plain(create_start()?),
                0 => fit_best_start(Effort::Auto),
                _ => fit_best_start(Effort::Thorough),
            }),
        }
    })?;
    if let Some(limits) = &capacities.whole_row_limits {
        limits.check_labels(data, capacities.supplies, &best.fit.labels)?;
    }
    Ok(best)
}

/// Calls `run_fit(index)` up to `run_count` times, and returns the first fit with the best [`Score`].
fn select_best_run(
    exec: &Exec,
    run_count: usize,
    run_fit: impl Fn(u64) -> Result<PricedFit>,
) -> Result<PricedFit> {
    let mut best = run_fit(0)?;
    for index in (1..run_count as u64).take_while(|_| !exec.is_stop_requested()) {
        let fit = run_fit(index)?;
        if fit.score.is_better_than(best.score) {
            best = fit;
        }
    }
    Ok(best)
}

struct Problem<'a> {
    data: FitData<'a>,
    capacities: &'a Capacities<'a>,
    params: &'a LloydParams,
}

impl Problem<'_> {
    fn fit_plain(&self, Start { centers, dual }: Start) -> Result<PricedFit> {
        let mut backend = BalancedAssigner::create_backend(self.data, self.capacities, dual, Goal::Optimal)?;
        self.run_final_iterations(&mut backend, centers, 0)
    }

    fn fit_fast(&self, mut start: Start, seed: u64) -> Result<PricedFit> {
        let passes = FAST_PASSES.min(self.params.max_iter);
        stochastic::run_passes(
            &mut LocalBackend::new(self.data),
            &mut start.centers,
            passes,
            self.params,
            seed,
        )?;
        let params = LloydParams { max_iter: 1, ..*self.params };
        Problem { params: &params, ..*self }.fit_with_momentum(start)
    }

    /// Runs Lloyd's algorithm with momentum and `Goal::Feasible`, then plainly with `Goal::Optimal`.
    fn fit_with_momentum(&self, Start { mut centers, dual }: Start) -> Result<PricedFit> {
        let mut backend = BalancedAssigner::create_backend(self.data, self.capacities, dual, Goal::Feasible)?;
        let momentum_params = LloydParams { momentum: Some(MOMENTUM), ..*self.params };
        let momentum_outcome = if self.can_split_rows() {
            // These labels can miss the limits, so their inertia is not reported, and the last iteration is
            // reserved for repaired labels.
            let params = LloydParams { max_iter: self.params.max_iter - 1, ..momentum_params };
            run_until_stalled(&mut backend, &mut centers, &params, |_, n_iter, _| {
                self.data.exec.report_progress(Progress::new(Stage::Search, n_iter, None, None))
            })?
        } else {
            lloyd::run_lloyd(&mut backend, &mut centers, &momentum_params)?
        };
        backend.assigner.goal = Goal::Optimal;
        backend.reassign_rows()?;
        self.run_final_iterations(&mut backend, centers, momentum_outcome.n_iter)
    }

    /// Runs Lloyd's algorithm without momentum for at most `max_iter - completed_iterations` iterations.
    fn run_final_iterations(
        &self,
        backend: &mut BalancedBackend,
        mut centers: Matrix,
        completed_iterations: usize,
    ) -> Result<PricedFit> {
        let params = LloydParams { max_iter: self.params.max_iter - completed_iterations, ..*self.params };
        let outcome = if self.can_split_rows() {
            run_until_stalled(backend, &mut centers, &params, |centers, n_iter, inertia| {
                let progress = Progress::new(Stage::Lloyd, n_iter, Some(params.max_iter), Some(inertia));
                self.data.exec.report_progress(progress.with_centers(centers, params.prescale))
            })?
        } else {
            lloyd::run_lloyd(backend, &mut centers, &params)?
        };
        let prices = backend.assigner.prices().to_vec();
        let penalty = backend.assigner.penalty();
        let n_iter = completed_iterations + outcome.n_iter;
        let fit = Fit::from_backend(backend, centers, RunOutcome { n_iter, ..outcome })?;
        Ok(PricedFit { score: Score { penalty, cost: fit.inertia.total() }, fit, prices })
    }

    fn can_split_rows(&self) -> bool {
        self.capacities.whole_row_limits.is_some()
    }
}

/// Runs Lloyd's algorithm until it converges, or until `MAX_NO_IMPROVEMENT` detects a cycle. Calls
/// `report_progress(centers, n_iter, inertia)` after each iteration.
///
/// Rounded labels can cycle, because rounding can raise the inertia. Repaired labels never get worse, but the
/// center of a cluster that no row fits into is relocated in every iteration.
fn run_until_stalled(
    backend: &mut BalancedBackend,
    centers: &mut Matrix,
    params: &LloydParams,
    report_progress: impl Fn(&Matrix, usize, f64),
) -> Result<RunOutcome> {
    let mut best_score = Score::WORST;
    let mut best_iteration = 0;
    lloyd::run_lloyd_with_callback(backend, centers, params, |backend, centers, n_iter| {
        let score = Score { penalty: backend.assigner.penalty(), cost: backend.estimate_inertia()? };
        if !backend.exec().is_stop_requested() {
            report_progress(centers, n_iter, params.unscale_inertia(score.cost));
        }
        if score.is_better_than(best_score) {
            best_score = score;
            best_iteration = n_iter;
        }
        let is_stalled = n_iter - best_iteration >= MAX_NO_IMPROVEMENT;
        Ok(if is_stalled { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })
}
