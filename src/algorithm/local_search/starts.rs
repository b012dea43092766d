//! Multi-start initialization. With a small `k`, swaps rarely leave the basin of attraction of the start.
//!
//! The starts run in parallel: in [`packed`] where that applies, and otherwise as Lloyd runs, of which the
//! best `MAX_FINALISTS` continue to the swap search. On large data they run on a coreset, a weighted sample
//! (Bachem, Lucic and Krause 2018). The final fit uses every row.

use super::budget::SearchBudget;
use super::descent::run_descent;
use super::{Effort, packed, swap};
use crate::Result;
use crate::algorithm::coreset::draw_coreset;
use crate::algorithm::multi_start::run_round;
use crate::assign::FitData;
use crate::init::{self, Init, Reporting};
use crate::lloyd::{LloydParams, LocalBackend};
use crate::runtime::executor::{Progress, Stage};
use crate::runtime::matrix::Matrix;
use crate::runtime::rng::Stream;

/// On real datasets, often only one start in six reaches the best optimum. The number of local optima grows
/// with `k`, so there are `STARTS_PER_CLUSTER * k` starts, at most `MAX_STARTS`.
const MAX_STARTS: usize = 24;
const STARTS_PER_CLUSTER: usize = 4;
/// Above this `k`, errors are local and swaps fix them, so the number of starts decreases as `1 / k^4`.
const START_DECAY_MIN_K: usize = 10;
/// Fewer starts gain too little to amortize the coreset.
const MIN_STARTS: usize = 4;
/// With a lower `max_iter`, runs are too short to rank the starts, and the caller has requested a fast fit.
const MIN_ITERATIONS: usize = 10;
/// With more starts, sampling noise in the coreset would dominate the ranking.
const MAX_STARTS_ON_CORESET: usize = 12;
/// Enough rows to rank optima whose inertia differs by 1%.
pub(crate) const CORESET_ROWS: usize = 4096;
const MAX_UNSAMPLED_ROWS: usize = 2 * CORESET_ROWS;
/// The work budget of all starts, in rows × columns × centers: `BASE_WORK` (a few milliseconds), plus `1 /
/// FIT_PER_START_WORK` of the work of a fit on all rows.
const BASE_WORK: usize = 40_000_000;
const FIT_PER_START_WORK: usize = 10;
/// The largest dense start of which the budget covers `MIN_STARTS`.
pub(crate) const MAX_DENSE_START_WORK: usize = BASE_WORK / MIN_STARTS;
/// Cost model: added to the column count and to `k` as per-row overhead. It is also the cost of one sparse
/// entry, in dense columns.
const ROW_OVERHEAD: usize = 8;
/// Starts cycle through these methods. Greedy k-means++ favors outliers and random initialization favors
/// dense regions, and either can be better.
const INIT_METHODS: [Init; 3] = [Init::PLUS_PLUS, Init::Random, Init::PlusPlus { trials: Some(1) }];
/// Maximum number of starts that continue to the swap search.
const MAX_FINALISTS: usize = 4;
/// Up to this `k`, swaps after a packed search of all rows gain too little for their cost.
const MAX_K_WITHOUT_SWAPS: usize = 10;

pub(crate) struct BestStart {
    pub centers: Matrix,
    /// Whether a swap search from `centers` is still worth its cost.
    pub needs_swaps: bool,
}

/// Returns `k` centers that need no swaps, or `None` if the packed search cannot provide them. That search
/// draws its own seeds, so the caller can skip k-means++.
pub(crate) fn search_small_table(
    data: &FitData,
    k: usize,
    params: &LloydParams,
    seed: u64,
) -> Result<Option<Matrix>> {
    if k > MAX_K_WITHOUT_SWAPS || data.n_rows > MAX_UNSAMPLED_ROWS || !is_multi_start_useful(data, k, params)
    {
        return Ok(None);
    }
    let centers = search_packed_starts(data, k, None, params, seed)?;
    if centers.is_some() {
        data.exec.report_progress(Progress::new(Stage::Seeding, k, Some(k), None));
    }
    Ok(centers)
}

/// Returns the best centers from several starts, of which the first uses `initial_centers`. Returns
/// `initial_centers` unchanged if multi-start is too expensive or not useful.
pub(crate) fn select_best_start(
    data: &FitData,
    initial_centers: Matrix,
    params: &LloydParams,
    seed: u64,
) -> Result<BestStart> {
    let n_starts = count_starts(data, initial_centers.len());
    if !is_multi_start_useful(data, initial_centers.len(), params) {
        return Ok(BestStart { centers: initial_centers, needs_swaps: true });
    }
    if data.n_rows <= MAX_UNSAMPLED_ROWS {
        return search_starts(data, &initial_centers, n_starts, params, seed);
    }
    let (coreset, _) = draw_coreset(data, &initial_centers, CORESET_ROWS, Stream::Coreset.derive_seed(seed))?;
    // The coreset is empty if every row equals one of `initial_centers`.
    if coreset.rows.is_empty() {
        return Ok(BestStart { centers: initial_centers, needs_swaps: true });
    }
    let best = coreset.with_data(data, |coreset| {
        search_starts(coreset, &initial_centers, n_starts.min(MAX_STARTS_ON_CORESET), params, seed)
    })?;
    Ok(BestStart { needs_swaps: true, ..best })
}

fn is_multi_start_useful(data: &FitData, k: usize, params: &LloydParams) -> bool {
    k >= 2
        && count_starts(data, k) >= MIN_STARTS
        && params.max_iter >= MIN_ITERATIONS
        && !data.exec.is_stop_requested()
}

/// Returns the number of starts that is useful for `k` clusters and fits the work budget.
fn count_starts(data: &FitData, k: usize) -> usize {
    let n_rows = data.n_rows.min(CORESET_ROWS);
    // Updating the dense centers can cost more than reading the sparse rows.
    let column_cost = if data.is_sparse() {
        ROW_OVERHEAD * (data.estimate_entries_per_row() + data.dim / n_rows)
    } else {
        data.dim
    };
    let work = estimate_start_work(n_rows, column_cost, k);
    let max_useful_starts = (STARTS_PER_CLUSTER * k)
        .min(MAX_STARTS)
        .min(MAX_STARTS * START_DECAY_MIN_K.pow(4) / k.saturating_pow(4));
    // `data` may be a coreset, whose search precedes a fit on the whole dataset.
    let dataset_rows = data.dataset.source.shape().0;
    max_useful_starts.min(BASE_WORK / work + dataset_rows / n_rows / FIT_PER_START_WORK)
}

pub(crate) fn estimate_start_work(n_rows: usize, column_cost: usize, k: usize) -> usize {
    n_rows.saturating_mul(column_cost + ROW_OVERHEAD).saturating_mul(k + ROW_OVERHEAD)
}

/// Searches the starts on a packed copy of `data` if possible, and otherwise runs `n_starts` of them in
/// place.
fn search_starts(
    data: &FitData,
    initial_centers: &Matrix,
    n_starts: usize,
    params: &LloydParams,
    seed: u64,
) -> Result<BestStart> {
    let k = initial_centers.len();
    if let Some(centers) = search_packed_starts(data, k, Some(initial_centers), params, seed)? {
        return Ok(BestStart { centers, needs_swaps: k > MAX_K_WITHOUT_SWAPS });
    }
    Ok(BestStart {
        centers: evaluate_starts(data, initial_centers, n_starts, params, seed)?,
        needs_swaps: true,
    })
}

/// Calls [`packed::search_starts`], unless the rows are sparse and too wide for a dense copy.
fn search_packed_starts(
    data: &FitData,
    k: usize,
    initial_centers: Option<&Matrix>,
    params: &LloydParams,
    seed: u64,
) -> Result<Option<Matrix>> {
    let dense_work = estimate_start_work(data.n_rows, data.dim, k);
    if data.is_sparse() && dense_work > MAX_DENSE_START_WORK {
        return Ok(None);
    }
    packed::search_starts(data, k, initial_centers, dense_work, params, seed)
}

/// Runs `n_starts` short Lloyd runs, then the swap search on the best distinct optima. Returns the centers
/// with the lowest inertia.
fn evaluate_starts(
    data: &FitData,
    initial_centers: &Matrix,
    n_starts: usize,
    params: &LloydParams,
    seed: u64,
) -> Result<Matrix> {
    let k = initial_centers.len();
    let finalists = run_round(data, Vec::from_iter(0..n_starts), MAX_FINALISTS, |data, index| {
        let mut backend = LocalBackend::new(*data);
        let seed = Stream::MultiStart.derive_task_seed(seed, index as u64);
        let init = &INIT_METHODS[index % INIT_METHODS.len()];
        let mut centers = match index {
            0 => initial_centers.try_clone(data.exec)?,
            _ => init::initialize_centers(&mut backend, init, k, params, seed, Reporting::Silent)?,
        };
        let descent = run_descent(&mut backend, &mut centers, None, SearchBudget::DEFAULT_TOLERANCE, params)?;
        Ok((descent.inertia, (centers, seed)))
    })?;
    let mut best = run_round(data, finalists, 1, |data, (centers, seed)| {
        let (centers, inertia) =
            swap::search_swaps(&mut LocalBackend::new(*data), centers, Effort::Auto, params, seed)?;
        Ok((inertia, centers))
    })?;
    Ok(best.remove(0))
}
