//! Center initialization (seeding).
//!
//! The baseline samples `k` rows at random. [`plus_plus`] samples them by squared distance, and [`parallel`]
//! approximates that in a few passes.

mod d2_sampler;
mod hit_lists;
mod method;
pub(crate) mod parallel;
mod pivot_filter;
pub(crate) mod plus_plus;
mod sparse_candidates;

pub(crate) use method::Reporting;
pub use method::{Init, Seeder};

use crate::data::{Dataset, check_storage};
use crate::lloyd::{LloydParams, SamplingBackend};
use crate::runtime::error::ensure;
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::sample;
use crate::{Error, Metric, Result, Source};

/// Returns `k` initial centers selected by `init`. Centers repeat if there are fewer than `k` distinct rows.
pub(crate) fn initialize_centers(
    sampler: &mut dyn SamplingBackend,
    init: &Init,
    k: usize,
    params: &LloydParams,
    seed: u64,
    reporting: Reporting,
) -> Result<Matrix> {
    debug_assert!(k > 0);
    let dim = sampler.shape().1;
    let mut centers = match (*init, sampler.in_memory_data()) {
        (Init::PlusPlus { trials }, Some(data)) => {
            data.copy_rows(&plus_plus::select_greedy_seeds(&data, k, trials, seed, reporting)?)?
        }
        (Init::Orss, Some(data)) => {
            data.copy_rows(&plus_plus::select_orss_seeds(&data, k, seed, reporting)?)?
        }
        (Init::Orss, None) => {
            return Err(Error::Invalid("init=\"orss\" needs the data in memory; use \"k-means||\".".into()));
        }
        (Init::PlusPlus { .. }, None) => {
            return initialize_centers(sampler, &Init::PARALLEL, k, params, seed, reporting);
        }
        (Init::Parallel { oversampling, rounds }, _) => parallel::WeightedSample::from_oversampling(
            sampler,
            k,
            oversampling * k as f64,
            rounds,
            seed,
            reporting,
        )?
        .select_centers(sampler.exec(), k, None, seed)?,
        (Init::Random, _) => sample::to_matrix(dim, &sampler.sample_rows(k, Some(seed))?)?,
        (Init::First, _) => sample::to_matrix(dim, &sampler.sample_rows(k, None)?)?,
        (Init::Centers(centers), _) => load_user_centers(centers, (k, dim), params, sampler.exec())?,
        (Init::Custom(seeder), data) => load_user_centers(
            &seeder(data.and_then(|data| data.members), k, seed)?,
            (k, dim),
            params,
            sampler.exec(),
        )?,
    };
    for index in 0..k - centers.len() {
        let repeated = memory::concat(&[centers.row(index)])?;
        centers.push(&repeated)?;
    }
    for (index, center) in centers.rows_mut().enumerate() {
        ensure!(
            params.project_and_round(center),
            "Initial center {index} is all zeros, so it has no direction for metric=\"cosine\"."
        );
    }
    Ok(centers)
}

/// Validates user-provided `centers` against the shape `(k, dim)`, and returns a copy multiplied by
/// `params.prescale`.
fn load_user_centers(
    centers: &dyn Source,
    (k, dim): (usize, usize),
    params: &LloydParams,
    exec: &Exec,
) -> Result<Matrix> {
    let shape = centers.shape();
    ensure!(
        shape.0 == k,
        "The shape of the initial centers {shape:?} does not match the number of clusters {k}."
    );
    ensure!(
        shape.1 == dim,
        "The shape of the initial centers {shape:?} does not match the number of features of the data {dim}."
    );
    let mut scaled_centers = copy_centers(centers, exec)?;
    scaled_centers.scale(params.prescale);
    let max_value = params.precision.max_value();
    ensure!(
        scaled_centers.values.iter().fold(true, |all, x| all & (x.abs() <= max_value)),
        "The initial centers contain NaN, infinity, or a value too large for the data's type."
    );
    Ok(scaled_centers)
}

/// Copies user-provided `centers` into a float64 matrix.
pub(crate) fn copy_centers(centers: &dyn Source, exec: &Exec) -> Result<Matrix> {
    check_storage(centers)?;
    let all_rows: Vec<u32> = (0..centers.shape().0 as u32).collect();
    Dataset::new(centers, exec, None, Metric::Euclidean).view().copy_rows(&all_rows)
}
