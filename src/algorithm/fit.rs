//! The k-means fit: selects the initialization and the optimizer for each [`Effort`].

use super::coreset::{self, Stages};
use super::fast;
use super::hierarchical;
use super::local_search::{Effort, HIGH_DIM_THRESHOLD, starts, swap};
use super::minibatch::stochastic;
use super::optimal_1d;
use super::restarts;
use crate::Result;
use crate::assign::FitData;
use crate::data::Metric;
use crate::init::parallel::{WeightedSample, compute_max_sample_rows};
use crate::init::{self, Init, Reporting};
use crate::lloyd::{self, Fit, Labeling, LloydParams, LocalBackend, Momentum, SamplingBackend, fit_lloyd};
use crate::runtime::matrix::Matrix;
use crate::runtime::rng::Stream;

/// Default `n_init` for random or callable initialization, as in scikit-learn.
const DEFAULT_N_INIT: usize = 10;
/// Maximum number of passes for `Effort::Fast`.
const MAX_FAST_PASSES: usize = 10;
/// Cost model for `dim == 1`: one fast pass costs as much as the exact solver spends on
/// `EXACT_CLUSTERS_PER_PASS` clusters, plus a fixed `EXACT_PAIRS_PER_PASS` (row, cluster) pairs.
const EXACT_CLUSTERS_PER_PASS: usize = 2;
const EXACT_PAIRS_PER_PASS: usize = 6000;
/// For any `k` too small for the hierarchical fit, the exact solver costs less than this number of passes.
const MAX_EXACT_COST_IN_PASSES: usize = 6;
/// Out-of-core data is summarized by a weighted sample, drawn in `SUMMARY_ROUNDS` rounds. Each round draws
/// about `SUMMARY_ROUND_ROWS` rows if memory allows, and at least `2 * k`.
const SUMMARY_ROUNDS: usize = 5;
const SUMMARY_ROUND_ROWS: usize = 256;
/// On very wide rows, a round takes the sample limit over this. The search holds about five copies of the
/// summary, which must fit in the fixed memory allowance.
const SUMMARY_ROUND_DIVISOR: usize = 3;
/// Stochastic passes help only with at least `STOCHASTIC_MIN_K` clusters. Their batches need
/// `STOCHASTIC_MIN_ROWS` rows in total and `STOCHASTIC_MIN_CLUSTER_ROWS` per cluster.
const STOCHASTIC_MIN_K: usize = 32;
const STOCHASTIC_MIN_ROWS: usize = 2048;
const STOCHASTIC_MIN_CLUSTER_ROWS: usize = 16;
/// Maximum number of stochastic passes for `Effort::Auto`.
const STOCHASTIC_PASSES: usize = 12;
/// The maximum below `2 * STOCHASTIC_MIN_ROWS` rows, where Lloyd's algorithm converges quickly.
const STOCHASTIC_PASSES_ON_FEW_ROWS: usize = 8;
/// The maximum for `Effort::Thorough`.
const STOCHASTIC_PASSES_THOROUGH: usize = 40;
/// Fewer passes leave sampling noise in the centers, which undoes the search on the summary of out-of-core
/// data.
const STOCHASTIC_MIN_PASSES_OUT_OF_CORE: usize = 3;
/// Stochastic passes mainly improve small clusters. The pass count decreases in proportion once the mean
/// cluster size exceeds `4 * dim` (down to a third of the maximum) or `SMALL_CLUSTER_ROWS`.
const SMALL_CLUSTER_ROWS: usize = 1000;

#[derive(Clone, Copy)]
pub(crate) struct KMeansParams<'a> {
    pub clusters: usize,
    pub init: Init<'a>,
    pub n_init: Option<usize>,
    pub effort: Effort,
}

impl KMeansParams<'_> {
    /// Resolves `Effort::Auto` to `Effort::Plain` if `init` holds explicit centers.
    pub fn resolve_effort(&self) -> Self {
        let is_plain = self.effort == Effort::Auto && self.init.is_user_provided();
        Self { effort: if is_plain { Effort::Plain } else { self.effort }, ..*self }
    }

    /// Whether `effort` is `Fast` and `init` is the default, so that the fit may choose its own
    /// initialization.
    fn uses_fast_init(&self) -> bool {
        self.effort == Effort::Fast && self.has_default_init()
    }

    fn has_default_init(&self) -> bool {
        matches!(self.init, Init::PlusPlus { trials: None })
    }
}

/// Fits `n_init` runs and returns the one with the lowest inertia, with exact labels.
pub(crate) fn fit_kmeans(
    backend: &mut dyn SamplingBackend,
    config: &KMeansParams,
    params: &LloydParams,
    seed: u64,
) -> Result<Fit> {
    fit_kmeans_with_labeling(backend, config, Labeling::Exact, params, seed)
}

/// Like [`fit_kmeans`], but with `Labeling::Optional` a fast fit may skip the final assignment.
pub(crate) fn fit_kmeans_with_labeling(
    backend: &mut dyn SamplingBackend,
    config: &KMeansParams,
    labeling: Labeling,
    params: &LloydParams,
    seed: u64,
) -> Result<Fit> {
    let has_explicit_centers = config.init.is_user_provided();
    let config = config.resolve_effort();
    let effort = config.effort;
    let uses_local_search = matches!(config.effort, Effort::Auto | Effort::Thorough);
    let k = config.clusters;
    let passes = params.max_iter.min(MAX_FAST_PASSES);
    if let Some(data) = backend.in_memory_data()
        && (uses_local_search || config.uses_fast_init() && is_exact_solver_faster(&data, k, passes))
        && data.dim == 1
        && params.metric == Metric::Euclidean
    {
        // The exact solver ignores `init`, but invalid initial centers must still be reported.
        if has_explicit_centers {
            init::initialize_centers(
                backend,
                &config.init,
                config.clusters,
                params,
                seed,
                Reporting::Silent,
            )?;
        }
        return fit_lloyd(
            backend,
            optimal_1d::compute_optimal_centers(&data, config.clusters, params)?,
            params,
        );
    }
    let run_count =
        config.init.resolve_n_init(config.n_init, if effort == Effort::Fast { 1 } else { DEFAULT_N_INIT });
    restarts::run_restarts(backend, run_count, config.clusters, &config.init, |backend, run| {
        let seed = Stream::Restart.derive_task_seed(seed, run);
        if uses_local_search
            && run == 0
            && config.has_default_init()
            && let Some(data) = backend.in_memory_data()
            && let Some(centers) = starts::search_small_table(&data, k, params, seed)?
        {
            let fit = fit_without_swaps(&data, centers, params, seed)?;
            return if effort == Effort::Auto { Ok(fit) } else { fit_thorough(fit, backend, params, seed) };
        }
        if config.has_default_init()
            && let Some(data) = backend.local_data().filter(|data| hierarchical::is_applicable(data, k))
        {
            match effort {
                Effort::Plain => {}
                Effort::Fast => return hierarchical::fit_fast(&data, k, passes, labeling, params, seed),
                Effort::Auto => return hierarchical::fit_to_convergence(&data, k, params, seed),
                Effort::Thorough => {
                    let default_fit = hierarchical::fit_to_convergence(&data, k, params, seed)?;
                    return fit_thorough(default_fit, backend, params, seed);
                }
            }
        }
        if config.has_default_init()
            && let Some(data) = backend.in_memory_data().filter(|data| coreset::is_applicable(data, k))
        {
            // Stochastic passes need all rows, and the swaps follow them.
            let swaps = count_stochastic_passes(backend, k, Effort::Auto) == 0;
            let stages = Stages { multi_start: run == 0, swaps };
            match effort {
                Effort::Fast if swaps && fast::is_coreset_faster(&data, k, passes) => {
                    let centers = coreset::search_centers(&data, k, stages, params, seed)?;
                    return fast::fit_with_momentum(backend, centers, passes, params);
                }
                Effort::Plain | Effort::Fast => {}
                Effort::Auto => return fit_from_coreset(&data, k, stages, params, seed),
                Effort::Thorough => {
                    let default_fit = fit_from_coreset(&data, k, stages, params, seed)?;
                    return fit_thorough(default_fit, backend, params, seed);
                }
            }
        }
        let mut centers = initialize_centers(backend, &config, params, seed)?;
        // Multi-start applies only to run 0, since later runs are restarts already, and only to k-means++,
        // since any other `init` was requested explicitly.
        if uses_local_search
            && run == 0
            && matches!(config.init, Init::PlusPlus { .. })
            && let Some(data) = backend.in_memory_data()
        {
            let start = starts::select_best_start(&data, centers, params, seed)?;
            if !start.needs_swaps {
                let fit = fit_without_swaps(&data, start.centers, params, seed)?;
                return if effort == Effort::Auto {
                    Ok(fit)
                } else {
                    fit_thorough(fit, backend, params, seed)
                };
            }
            centers = start.centers;
        }
        match effort {
            Effort::Plain => fit_lloyd(backend, centers, params),
            Effort::Fast => fast::fit_fast(backend, centers, passes, labeling, params, seed),
            Effort::Auto => run_local_search(backend, centers, effort, params, seed),
            Effort::Thorough if has_explicit_centers => {
                fit_thorough(fit_lloyd(backend, centers, params)?, backend, params, seed)
            }
            Effort::Thorough => fit_thorough(
                run_local_search(backend, centers, Effort::Auto, params, seed)?,
                backend,
                params,
                seed,
            ),
        }
    })
}

/// Whether the exact solver for `dim == 1` is estimated to cost less than `passes` fast passes.
fn is_exact_solver_faster(data: &FitData, k: usize, passes: usize) -> bool {
    let is_small = k <= passes * EXACT_CLUSTERS_PER_PASS + passes * EXACT_PAIRS_PER_PASS / data.n_rows;
    is_small || passes >= MAX_EXACT_COST_IN_PASSES && !hierarchical::is_applicable(data, k)
}

/// Returns the initial centers of one run, with shape (`config.clusters`, `dim`).
pub(crate) fn initialize_centers(
    backend: &mut dyn SamplingBackend,
    config: &KMeansParams,
    params: &LloydParams,
    seed: u64,
) -> Result<Matrix> {
    let k = config.clusters;
    let init = &config.init;
    if config.uses_fast_init() {
        return stochastic::initialize_centers(backend, k, params, seed);
    }
    if matches!(config.effort, Effort::Plain | Effort::Fast) || backend.in_memory_data().is_some() {
        return init::initialize_centers(backend, init, k, params, seed, Reporting::Progress);
    }
    // On out-of-core data, evaluating swaps would take too many passes, so the local search runs on a
    // weighted sample.
    let is_sampled = matches!(init, Init::PlusPlus { .. } | Init::Parallel { .. });
    let requested_centers = (!is_sampled)
        .then(|| init::initialize_centers(backend, init, k, params, seed, Reporting::Progress))
        .transpose()?;
    let rows_per_round = (2 * k)
        .max((compute_max_sample_rows(backend.shape().1) / SUMMARY_ROUND_DIVISOR).min(SUMMARY_ROUND_ROWS));
    let mut summary = WeightedSample::from_oversampling(
        backend,
        k,
        rows_per_round as f64,
        SUMMARY_ROUNDS,
        seed,
        Reporting::Progress,
    )?;
    summary.move_points_to_means(backend.exec())?;
    summary.with_data(backend.exec(), |data| {
        let mut local_backend = LocalBackend::new(*data);
        let centers = match requested_centers {
            Some(centers) => centers,
            None => {
                let seeds = init::initialize_centers(
                    &mut local_backend,
                    &Init::PLUS_PLUS,
                    k,
                    params,
                    seed,
                    Reporting::Silent,
                )?;
                starts::select_best_start(data, seeds, params, seed)?.centers
            }
        };
        // The thorough search has no work limit. On a large sample it would cost more than all the passes.
        let is_small = data.n_rows <= compute_max_sample_rows(data.dim);
        let effort = if is_small { Effort::Thorough } else { config.effort };
        Ok(swap::search_swaps(&mut local_backend, centers, effort, params, seed)?.0)
    })
}

/// Implements `Effort::Auto` with the seeding and the `stages` of the search on a coreset. The other stages
/// use all rows.
fn fit_from_coreset(
    data: &FitData,
    k: usize,
    stages: Stages,
    params: &LloydParams,
    seed: u64,
) -> Result<Fit> {
    let centers = coreset::search_centers(data, k, stages, params, seed)?;
    if stages.swaps {
        fit_without_swaps(data, centers, params, seed)
    } else {
        run_local_search(&mut LocalBackend::new(*data), centers, Effort::Auto, params, seed)
    }
}

/// Continues the local search from `baseline`, and returns `baseline` unless the result has lower inertia.
fn fit_thorough(
    baseline: Fit,
    backend: &mut dyn SamplingBackend,
    params: &LloydParams,
    seed: u64,
) -> Result<Fit> {
    if backend.exec().is_stop_requested() {
        return Ok(baseline);
    }
    let centers = baseline.centers.try_clone(backend.exec())?;
    let refined = run_local_search(
        backend,
        centers,
        Effort::Thorough,
        params,
        Stream::ThoroughSearch.derive_seed(seed),
    )?;
    Ok(if refined.inertia.total() < baseline.inertia.total() { refined } else { baseline })
}

/// Runs stochastic passes (if useful), swaps (if the data is in memory) and Lloyd's algorithm from `centers`.
fn run_local_search(
    backend: &mut dyn SamplingBackend,
    mut centers: Matrix,
    effort: Effort,
    params: &LloydParams,
    seed: u64,
) -> Result<Fit> {
    let passes = count_stochastic_passes(backend, centers.len(), effort).min(params.max_iter);
    if let Some(data) = backend.in_memory_data() {
        if passes > 0 {
            stochastic::run_passes(backend, &mut centers, passes, params, seed)?;
        }
        return fit_with_swaps(&data, centers, effort, params, seed);
    }
    // No swaps follow on out-of-core data, so the passes are discarded if they undo the search on its
    // summary.
    if passes > 0 {
        let mut candidate = centers.try_clone(backend.exec())?;
        stochastic::run_passes(backend, &mut candidate, passes, params, seed)?;
        backend.assign(&centers)?;
        let initial_inertia = backend.estimate_inertia()?;
        backend.assign(&candidate)?;
        if backend.estimate_inertia()? < initial_inertia {
            centers = candidate;
        }
    }
    run_to_convergence(backend, centers, params)
}

/// Returns the number of stochastic passes to run before the swaps, or 0.
///
/// In high dimensions they reach a lower inertia than Lloyd's algorithm with swaps does from the same
/// centers.
fn count_stochastic_passes(backend: &dyn SamplingBackend, k: usize, effort: Effort) -> usize {
    let (n_rows, dim) = backend.shape();
    let in_memory = backend.in_memory_data();
    let has_enough_rows = n_rows >= STOCHASTIC_MIN_ROWS.max(STOCHASTIC_MIN_CLUSTER_ROWS * k);
    if dim < HIGH_DIM_THRESHOLD
        || k < STOCHASTIC_MIN_K
        || !has_enough_rows
        || in_memory.is_some_and(|data| data.is_sparse())
    {
        return 0;
    }
    let max_passes = match effort {
        Effort::Thorough => STOCHASTIC_PASSES_THOROUGH,
        _ if n_rows < 2 * STOCHASTIC_MIN_ROWS => STOCHASTIC_PASSES_ON_FEW_ROWS,
        _ => STOCHASTIC_PASSES,
    };
    let cluster_rows = n_rows / k;
    let small_cluster_rows = (4 * dim).max(cluster_rows / 3).min(SMALL_CLUSTER_ROWS);
    let passes = (max_passes * small_cluster_rows).div_ceil(cluster_rows).min(max_passes);
    if passes < STOCHASTIC_MIN_PASSES_OUT_OF_CORE && in_memory.is_none() { 0 } else { passes }
}

/// Runs the swap search from `centers`, then Lloyd's algorithm to convergence.
pub(crate) fn fit_with_swaps(
    data: &FitData,
    centers: Matrix,
    effort: Effort,
    params: &LloydParams,
    seed: u64,
) -> Result<Fit> {
    let mut local_backend = LocalBackend::new(*data);
    let (centers, _) = swap::search_swaps(&mut local_backend, centers, effort, params, seed)?;
    run_to_convergence(&mut local_backend, centers, params)
}

/// Like [`fit_with_swaps`], for `centers` that only small clusters can still improve.
fn fit_without_swaps(data: &FitData, centers: Matrix, params: &LloydParams, seed: u64) -> Result<Fit> {
    let mut local_backend = LocalBackend::new(*data);
    let centers = swap::search_small_clusters(&mut local_backend, centers, params, seed)?;
    run_to_convergence(&mut local_backend, centers, params)
}

/// Runs Lloyd's algorithm from `centers`, first with momentum and then without.
fn run_to_convergence(
    backend: &mut dyn SamplingBackend,
    mut centers: Matrix,
    params: &LloydParams,
) -> Result<Fit> {
    let momentum = Some(Momentum::for_convergence(backend.shape().0, &centers));
    lloyd::run_lloyd(backend, &mut centers, &LloydParams { momentum, ..*params })?;
    fit_lloyd(backend, centers, params)
}
