//! Selects the best of several initializations by successive halving (Jamieson and Talwalkar 2016).
//!
//! Instead of fitting each start to all rows, the starts run in parallel on a small sample. The best
//! `1 / SAMPLE_RATIO` of them continue on a sample `SAMPLE_RATIO` times larger. The final fit uses all rows.
//!
//! With few clusters and columns, the [`packed`] search replaces the first rounds.

use super::assigner::BalancedAssigner;
use super::dual_state::DualState;
use super::limits::Capacities;
use super::sample::Sample;
use super::solver::{Goal, SAMPLE_RATIO};
use crate::algorithm::fit::KMeansParams;
use crate::algorithm::local_search::descent::run_descent;
use crate::algorithm::local_search::packed;
use crate::algorithm::local_search::starts::{CORESET_ROWS, MAX_DENSE_START_WORK, estimate_start_work};
use crate::algorithm::multi_start::run_round;
use crate::assign::FitData;
use crate::init::{self, Reporting};
use crate::lloyd::{LloydParams, LocalBackend};
use crate::runtime::executor::{Progress, Stage};
use crate::runtime::matrix::Matrix;
use crate::runtime::rng::Stream;
use crate::{Effort, Init, Result};

/// The rows per cluster in the first sample. With 8, the best start on the sample was barely better than a
/// random one on the full data.
const INITIAL_ROWS_PER_CLUSTER: usize = 16;
/// On city coordinates, 1 start had up to 3.5% more inertia than the best, and 8 were no better than 4.
const DEFAULT_START_COUNT: usize = 4;
/// The factor on the start count for `Effort::Thorough`.
const THOROUGH_START_FACTOR: usize = 8;
/// The maximum of the default start count times `k`. At large `k` the inertia varies little between starts,
/// because local differences average out.
const MAX_TOTAL_CENTERS: usize = 1024;
/// A start stops when an iteration lowers its inertia by less than this fraction.
const MIN_RELATIVE_IMPROVEMENT: f64 = 1e-3;

/// Initial centers, and a warm start for their prices.
pub(super) struct Start {
    pub centers: Matrix,
    pub dual: DualState,
}

impl Start {
    pub fn from_centers(centers: Matrix) -> Self {
        Self { dual: DualState::new(centers.len()), centers }
    }
}

pub(super) fn select_best_start(
    data: &FitData,
    capacities: &Capacities,
    config: &KMeansParams,
    params: &LloydParams,
    seed: u64,
) -> Result<Start> {
    let k = config.clusters;
    let exec = data.exec;
    let effort_factor = if config.effort == Effort::Thorough { THOROUGH_START_FACTOR } else { 1 };
    let start_count = effort_factor * (MAX_TOTAL_CENTERS / k).clamp(1, DEFAULT_START_COUNT);
    let has_default_init = matches!(config.init, Init::PlusPlus { trials: None });
    // k-means++ oversamples low-density regions, where size limits allow few centers. Random rows follow the
    // distribution of the weight.
    let init = if has_default_init { Init::Random } else { config.init };
    let silent_exec = exec.without_observer();
    let create_start = |index| {
        let mut backend = LocalBackend::new(data.with_exec(&silent_exec));
        let seed = Stream::MultiStart.derive_task_seed(seed, index as u64);
        init::initialize_centers(&mut backend, &init, k, params, seed, Reporting::Silent)
            .map(Start::from_centers)
    };
    let packed_start = match has_default_init {
        true => search_packed_starts(data, capacities, effort_factor, params, seed)?,
        false => None,
    };
    let mut sample_size =
        if packed_start.is_some() { SAMPLE_RATIO * CORESET_ROWS } else { INITIAL_ROWS_PER_CLUSTER * k };
    let mut starts = match packed_start {
        Some(start) => vec![start],
        None => (0..if init.is_user_provided() { 1 } else { start_count })
            .map(create_start)
            .collect::<Result<_>>()?,
    };
    let mut round = 0;
    // A single remaining start is still refined on samples of at most half of the rows.
    while !exec.is_stop_requested() && (starts.len() > 1 || 2 * sample_size <= data.n_rows) {
        round += 1;
        let sample_seed = Stream::HalvingRound.derive_task_seed(seed, round as u64);
        let sample = Sample::draw(data, capacities, sample_size.min(data.n_rows), sample_seed)?;
        let survivor_count = starts.len().div_ceil(SAMPLE_RATIO);
        starts = run_round(
            &sample.to_fit_data(data),
            starts,
            survivor_count,
            |rows, Start { mut centers, dual }| {
                let mut backend =
                    BalancedAssigner::create_backend(*rows, &sample.capacities, dual, Goal::Feasible)?;
                let inertia =
                    run_descent(&mut backend, &mut centers, None, MIN_RELATIVE_IMPROVEMENT, params)?.inertia;
                Ok((inertia, Start { centers, dual: backend.assigner.dual_state().clone() }))
            },
        )?;
        sample_size = sample_size.saturating_mul(SAMPLE_RATIO);
        exec.report_progress(Progress::new(Stage::Search, round, None, None));
    }
    Ok(starts.swap_remove(0))
}

/// Returns the best start on a packed copy of at most `CORESET_ROWS` rows, or `None` if
/// that search does not apply.
fn search_packed_starts(
    data: &FitData,
    capacities: &Capacities,
    effort_factor: usize,
    params: &LloydParams,
    seed: u64,
) -> Result<Option<Start>> {
    let k = capacities.len();
    let n_rows = data.n_rows.min(CORESET_ROWS);
    let start_work = estimate_start_work(n_rows, data.dim, k);
    if !(2..=packed::MAX_CLUSTERS).contains(&k) || start_work > MAX_DENSE_START_WORK {
        return Ok(None);
    }
    let sample_seed = Stream::Coreset.derive_seed(seed);
    let sample =
        (n_rows < data.n_rows).then(|| Sample::draw(data, capacities, n_rows, sample_seed)).transpose()?;
    let rows = sample.as_ref().map_or(*data, |sample| sample.to_fit_data(data));
    let to_fraction = |load: i64| load as f32 / capacities.total as f32;
    let limits = Vec::from_iter(
        (0..k).map(|cluster| to_fraction(capacities.lower[cluster])..=to_fraction(capacities.upper[cluster])),
    );
    let best = packed::search_limited_starts(&rows, &limits, start_work, effort_factor, params, seed)?;
    data.exec.report_progress(Progress::new(Stage::Search, 0, None, None));
    Ok(best.map(|(centers, prices)| Start { centers, dual: DualState::from_prices(prices, n_rows) }))
}
