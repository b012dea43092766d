//! 2-means, used to split clusters in bisecting k-means and in the local search.
//!
//! Two random rows are a poor initialization for Lloyd's algorithm (Lloyd 1982), so they are first refined on
//! a sample. That saves many iterations on the full data.

mod hartigan;

use crate::Result;
use crate::assign::FitData;
use crate::init::{self, Init, Reporting};
use crate::kernel::f64::anchor::Anchor;
use crate::kernel::f64::vector;
use crate::lloyd::{self, Fit, LloydParams, LocalBackend};
use crate::runtime::matrix::Matrix;
use crate::runtime::rng::Stream;
use crate::sample::resample_rows;
use rand::seq::SliceRandom;

/// Approximate upper bound on the sample size, small enough that the sample needs no parallelism.
const MAX_SAMPLE_ROWS: usize = 8192;
/// Minimum rows per sampled row, so that all trials together cost less than a few full iterations.
const MIN_SAMPLING_RATIO: usize = 16;
/// A smaller sample is not representative of the data.
const MIN_SAMPLE_ROWS: usize = 64;
/// `TRIAL_COUNT` random starts are compared on the sample, each after at most `TRIAL_ITERATIONS` iterations.
const TRIAL_COUNT: usize = 4;
const TRIAL_ITERATIONS: usize = 10;
/// With fewer columns, the cost of updating two centers is negligible for any data.
const WIDE_SPARSE_MIN_DIM: usize = 1024;
/// Approximate cost per column of updating the two centers in one iteration.
const CYCLES_PER_COLUMN: usize = 8;

/// Fits two clusters to `data`, without reporting progress.
pub(crate) fn fit_two_means(data: &FitData, init: &Init, params: &LloydParams, seed: u64) -> Result<Fit> {
    let centers = compute_initial_centers(data, init, params, seed)?;
    lloyd::fit_lloyd_silently(&mut LocalBackend::new(*data), centers, params)
}

/// Returns the number of rows that one sampled row represents.
fn compute_sampling_ratio(data: &FitData) -> usize {
    (data.n_rows / MAX_SAMPLE_ROWS).max(MIN_SAMPLING_RATIO)
}

/// Whether `data` is sparse and so wide that updating the centers costs more than a pass over the sample.
pub(crate) fn is_wide_sparse(data: &FitData) -> bool {
    data.is_sparse()
        && data.dim >= WIDE_SPARSE_MIN_DIM
        && data.estimate_read_cycles() / compute_sampling_ratio(data) < CYCLES_PER_COLUMN * data.dim
}

/// Returns two initial centers. Only `Init::Random` is refined on a sample.
fn compute_initial_centers(data: &FitData, init: &Init, params: &LloydParams, seed: u64) -> Result<Matrix> {
    let draw_centers = |run| {
        init::initialize_centers(
            &mut LocalBackend::new(*data),
            init,
            2,
            params,
            Stream::Restart.derive_task_seed(seed, run),
            Reporting::Silent,
        )
    };
    if !matches!(init, Init::Random) {
        return draw_centers(0);
    }
    if is_wide_sparse(data) && data.dataset.normalization.sparse_origin == Anchor::Zero {
        return initialize_with_hartigan(data, params, seed)?.map_or_else(|| draw_centers(0), Ok);
    }
    let sample_size = data.n_rows.div_ceil(compute_sampling_ratio(data));
    if sample_size < MIN_SAMPLE_ROWS {
        return draw_centers(0);
    }
    let sampled_rows = resample_rows(data, sample_size, seed)?;
    let sample = data.subset(&sampled_rows).without_weights();
    let params = LloydParams { max_iter: params.max_iter.min(TRIAL_ITERATIONS), ..*params };
    Ok(lloyd::select_best_fit(data.exec, TRIAL_COUNT, |run| {
        lloyd::fit_lloyd_silently(&mut LocalBackend::new(sample), draw_centers(run)?, &params)
    })?
    .centers)
}

/// Returns centers from [`hartigan`] on a shuffled sample, or `None` if either mean is not a valid center.
fn initialize_with_hartigan(data: &FitData, params: &LloydParams, seed: u64) -> Result<Option<Matrix>> {
    // Each row is read twice, so the sample is half the size.
    let sample_size = MAX_SAMPLE_ROWS / 2;
    let (mut rows, data) = if data.n_rows > sample_size {
        (resample_rows(data, sample_size, seed)?, data.without_weights())
    } else {
        ((0..data.n_rows).map(|row| data.dataset_row(row)).collect(), *data)
    };
    rows.shuffle(&mut Stream::HartiganOrder.create_rng(seed));
    let mut means = hartigan::compute_initial_centers(&data.subset(&rows))?;
    let are_valid_centers = means
        .rows_mut()
        .all(|mean| vector::compute_squared_norm(mean).is_finite() && params.project_and_round(mean));
    Ok(are_valid_centers.then_some(means))
}
