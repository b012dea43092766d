//! Runs the seeding and the search of a large dataset on a coreset: a weighted sample whose inertia
//! approximates that of all rows, for any centers (Bachem, Lucic and Krause 2018).
//!
//! Those stages only select which local optimum the fit reaches, and a few hundred rows for each cluster
//! select it as well as all rows do. The caller then runs Lloyd's algorithm on all rows.
//!
//! ```text
//! seeds = k-means++ on a uniform sample
//! repeat:
//!     compute the distance from every row to its nearest seed
//!     coreset = a sample drawn by squared distance, by cluster and by weight
//!     seeds   = greedy k-means++ on the coreset
//! until the new seeds do not lower the inertia by a large factor
//! ```
//!
//! Distances to poor seeds are dominated by the largest outliers, which hide smaller ones. Hence the loop.

use super::local_search::{Effort, starts, swap};
use crate::Result;
use crate::assign::FitData;
use crate::init::{self, Init, Reporting};
use crate::lloyd::{LloydParams, LocalBackend};
use crate::runtime::matrix::Matrix;
use crate::runtime::rng::Stream;
use crate::sample::{self, Sample};
use crate::stats::by_label::sum_by_label;
use crate::stats::nearest::{assign_with_distances, assign_with_inertia};

/// A coreset has at least `ROWS_PER_CLUSTER * k` rows. With fewer, the search fits the noise of the sample.
const ROWS_PER_CLUSTER: usize = 256;
/// The row count of a coreset for few clusters. From `SMALL_CORESET_MIN_K` clusters, it is limited to `1 /
/// MIN_REDUCTION_FACTOR` of the rows. Below that `k`, most of the time goes to the multi-start search, which
/// draws its own sample, so a small coreset would save nothing.
const BASE_ROWS: usize = 1 << 14;
const SMALL_CORESET_MIN_K: usize = 16;
/// A smaller reduction in rows does not amortize drawing the coreset and the longer final Lloyd run.
const MIN_REDUCTION_FACTOR: usize = 3;
/// The first seeds only have to indicate which rows are far, so their sample is this many times smaller.
const FIRST_SAMPLE_DIVISOR: usize = 4;
/// The coreset is drawn again if its seeds have less than this fraction of the inertia of the previous ones.
const REDRAW_INERTIA_RATIO: f64 = 0.25;
/// Each draw costs one pass, and resolves about four orders of magnitude of squared distance.
const MAX_DRAWS: u64 = 12;

/// The stages that follow the seeding on a coreset.
#[derive(Clone, Copy)]
pub(super) struct Stages {
    pub multi_start: bool,
    pub swaps: bool,
}

/// Returns the number of rows in a coreset of `data` for `k` clusters.
pub(super) fn count_rows(data: &FitData, k: usize) -> usize {
    let base_rows =
        if k < SMALL_CORESET_MIN_K { BASE_ROWS } else { BASE_ROWS.min(data.n_rows / MIN_REDUCTION_FACTOR) };
    k.saturating_mul(ROWS_PER_CLUSTER).max(base_rows)
}

/// Whether a search for `k` centers is faster on a coreset of `data`, and as good.
pub(super) fn is_applicable(data: &FitData, k: usize) -> bool {
    // Sparse rows can have so few columns in common that the optimum of a sample says little about the rest.
    k > 1 && data.n_rows / MIN_REDUCTION_FACTOR >= count_rows(data, k) && !data.is_sparse()
}

/// Returns `k` centers from the seeding and the `stages` of the search, on a coreset of `data`.
pub(super) fn search_centers(
    data: &FitData,
    k: usize,
    stages: Stages,
    params: &LloydParams,
    seed: u64,
) -> Result<Matrix> {
    let row_count = count_rows(data, k);
    let select_seeds = |rows: &FitData, init: Init, reporting: Reporting| {
        init::initialize_centers(&mut LocalBackend::new(*rows), &init, k, params, seed, reporting)
    };
    let first_sample =
        Sample::draw(data, row_count / FIRST_SAMPLE_DIVISOR, Stream::InitSample.derive_seed(seed))?;
    let mut seeds = first_sample
        .with_data(data, |rows| select_seeds(rows, Init::PlusPlus { trials: Some(1) }, Reporting::Silent))?;
    for draw in 1..=MAX_DRAWS {
        let (coreset, inertia) =
            draw_coreset(data, &seeds, row_count, Stream::Coreset.derive_task_seed(seed, draw))?;
        if coreset.rows.is_empty() {
            break;
        }
        let expansion_factor = coreset.compute_expansion_factor(data);
        let centers = coreset.with_data(data, |rows| {
            seeds = select_seeds(rows, Init::PLUS_PLUS, Reporting::Progress)?;
            let seed_inertia = assign_with_inertia(rows, &seeds)?.1.total();
            if expansion_factor * seed_inertia < REDRAW_INERTIA_RATIO * inertia && draw < MAX_DRAWS {
                return Ok(None);
            }
            // Progress reports then estimate the inertia of all rows.
            let params = LloydParams { weight_unit: params.weight_unit * expansion_factor, ..*params };
            run_stages(rows, &seeds, seed_inertia, stages, &params, seed).map(Some)
        })?;
        if let Some(centers) = centers {
            return Ok(centers);
        }
    }
    Ok(seeds)
}

/// Improves `seeds`, which have the inertia `seed_inertia` on `coreset`.
fn run_stages(
    coreset: &FitData,
    seeds: &Matrix,
    seed_inertia: f64,
    stages: Stages,
    params: &LloydParams,
    seed: u64,
) -> Result<Matrix> {
    let mut centers = seeds.try_clone(coreset.exec)?;
    if stages.multi_start {
        let start = starts::select_best_start(coreset, seeds.try_clone(coreset.exec)?, params, seed)?.centers;
        // The starts were compared on a smaller sample, which may have lacked an outlier.
        if start.values[..] != seeds.values[..]
            && assign_with_inertia(coreset, &start)?.1.total() < seed_inertia
        {
            centers = start;
        }
    }
    if stages.swaps {
        (centers, _) =
            swap::search_swaps(&mut LocalBackend::new(*coreset), centers, Effort::Auto, params, seed)?;
    }
    Ok(centers)
}

/// Samples `row_count` rows of `data`, and also returns the inertia of `seeds`. The sample is empty if that
/// is 0.
///
/// Half of the probability is proportional to the cost under `seeds`, which includes the outliers that have
/// no seed. A quarter is divided equally among the clusters, which includes those that have one. The
/// remainder is proportional to weight.
pub(super) fn draw_coreset(
    data: &FitData,
    seeds: &Matrix,
    row_count: usize,
    seed: u64,
) -> Result<(Sample, f64)> {
    let k = seeds.len();
    let (labels, distances) = assign_with_distances(data, seeds)?;
    let inertia = sample::compute_potential(data, &distances)?;
    let cluster_weights = sum_by_label(data, k, |row| (labels[row], data.weight(row)))?;
    let total_weight: f64 = cluster_weights.iter().sum();
    // A cluster of weight 0 has only rows of priority 0.
    let compute_offset = |&weight: &f64| match weight {
        0.0 => 0.0,
        _ => 0.5 * (inertia / total_weight + inertia / k as f64 / weight).min(f64::MAX),
    };
    let offsets: Vec<f64> = cluster_weights.iter().map(compute_offset).collect();
    let get_importance = |row: usize| distances[row] + offsets[labels[row] as usize];
    Ok((Sample::draw_by_priority(data, row_count, seed, get_importance)?, inertia))
}
