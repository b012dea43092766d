//! Hierarchical k-means for large `k`: independent fits in partitions, refined between neighboring
//! partitions.
//!
//! A flat pass scores every row against all `k` centers. Here the work for each row does not grow with `k`:
//!
//! ```text
//! split the rows recursively into partitions      (build, allocate_centers)
//! fit about 128 centers in each partition         (build)
//! repeat:
//!     merge low-cost pairs of clusters, and use the freed centers to split others    (merge_split)
//!     score each row against the centers of its own and of a few nearby partitions   (refine, partitions)
//!     move each center to its mean                                                   (cluster_stats)
//! label the rows exactly, or run Lloyd's algorithm to convergence    (exact_labels, incremental)
//! ```
//!
//! The independent fits make two kinds of error, and the loop corrects both. A row near a partition's
//! boundary may have its nearest center in another partition. And a partition may get too many or too few
//! centers.

mod allocate_centers;
mod build;
mod cluster_stats;
mod empty_clusters;
mod exact_labels;
mod incremental;
mod merge_split;
mod partitions;
mod refine;
mod row_choice;

use crate::Result;
use crate::algorithm::local_search::HIGH_DIM_THRESHOLD;
use crate::assign::FitData;
use crate::lloyd::{Fit, Labeling, LloydParams, LocalBackend, RunOutcome, fit_lloyd};
use crate::runtime::executor::{Progress, Stage};
use crate::runtime::rng::Stream;
use incremental::IncrementalAssigner;
use rand::RngExt;
use refine::Clustering;

/// Below this `k`, a flat pass costs little more than a pass over neighboring partitions, and gains more.
const MIN_K: usize = 4096;
/// The threshold for streamed files. Rows are read out of order, and a seek for each needs this `k` to
/// amortize.
const MIN_K_STREAMED: usize = 65_536;
/// Passes before Lloyd's algorithm. They cost much less than its iterations, and reach a lower optimum.
const PASSES_BEFORE_LLOYD: usize = 20;
/// The label of a row of zero weight, until the exact labeling.
const UNLABELED: u32 = u32::MAX;

/// Whether `k` centers are fitted to `data` hierarchically.
pub(crate) fn is_applicable(data: &FitData, k: usize) -> bool {
    data.members.is_none() && k >= if data.dataset.is_streamed() { MIN_K_STREAMED } else { MIN_K }
}

/// The fit of `Effort::Fast`: `pass_count` passes, then an exact labeling if `labeling` requires one.
pub(crate) fn fit_fast(
    data: &FitData,
    k: usize,
    pass_count: usize,
    labeling: Labeling,
    params: &LloydParams,
    seed: u64,
) -> Result<Fit> {
    let (clustering, n_iter) = run_passes(data, k, pass_count, Stage::Lloyd, params, seed)?;
    let inertia_bound = clustering.compute_inertia();
    let mut centers = clustering.into_centers();
    let (labels, inertia) = match labeling {
        Labeling::Exact => exact_labels::assign_exact_labels(data, &mut centers, params)?,
        Labeling::Optional => (Vec::new(), inertia_bound),
    };
    Ok(Fit { centers, labels, inertia, outcome: RunOutcome { n_iter, converged: false } })
}

/// The fit of `Effort::Auto`: hierarchical passes, then Lloyd's algorithm to convergence.
pub(crate) fn fit_to_convergence(data: &FitData, k: usize, params: &LloydParams, seed: u64) -> Result<Fit> {
    let pass_count = PASSES_BEFORE_LLOYD.min(params.max_iter);
    let (clustering, _) = run_passes(data, k, pass_count, Stage::Search, params, seed)?;
    let centers = clustering.into_centers();
    // In few dimensions the planner's distance bounds skip more pairs than the unmoved centers do.
    if data.dim < HIGH_DIM_THRESHOLD {
        return fit_lloyd(&mut LocalBackend::new(*data), centers, params);
    }
    fit_lloyd(&mut LocalBackend::with_assigner(*data, IncrementalAssigner::new(*data)), centers, params)
}

/// Builds the partitions, which is the first pass, and refines the clustering. Reports each pass as a step of
/// `stage`.
///
/// Also returns the number of passes made, which is below `pass_count` if the observer stops the fit.
fn run_passes<'a>(
    data: &'a FitData<'a>,
    k: usize,
    pass_count: usize,
    stage: Stage,
    params: &'a LloydParams,
    seed: u64,
) -> Result<(Clustering<'a>, usize)> {
    let mut rng = Stream::HierarchicalPasses.create_rng(seed);
    let tree = build::build_tree(data, k, pass_count, params, rng.random())?;
    let mut clustering = Clustering::new(data, tree, params)?;
    let mut completed_passes = 1;
    loop {
        let inertia = params.unscale_inertia(clustering.compute_inertia().total());
        let progress = Progress::new(stage, completed_passes, Some(pass_count), Some(inertia));
        data.exec.report_progress(progress.with_centers(&clustering.centers, params.prescale));
        if completed_passes == pass_count || data.exec.is_stop_requested() {
            return Ok((clustering, completed_passes));
        }
        clustering.refine(completed_passes, rng.random())?;
        completed_passes += 1;
    }
}
