//! A fit that reads each distinct row once, with the total weight of its duplicates.
//!
//! The result is a fit of the original rows: it has their labels, sizes and inertia. Where Lloyd's algorithm
//! selects individual rows, [`MergedBackend`] selects original ones, so from given initial centers the
//! iterations are those of the unmerged rows, up to rounding.

use super::fit::{KMeansParams, fit_kmeans_with_labeling};
use crate::assign::plan::tuning::{self, Mechanism};
use crate::assign::{Assigner, FitData};
use crate::data::duplicates::{self, RowGroups};
use crate::data::{Dataset, Subset, View};
use crate::init::Init;
use crate::lloyd::{Backend, Fit, Labeling, LloydParams, LocalBackend, SamplingBackend};
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::sample::{self, Batch, SelectedRow};
use crate::stats::batch::{BatchStats, HalfClusters};
use crate::stats::inertia::{Inertia, compute_assigned_distances};
use crate::stats::sums::ClusterSums;
use crate::{Error, Result};

/// A fit costs about this many unpruned passes, or `max_iter + 1` if that is fewer.
const TYPICAL_PASSES: usize = 20;
/// A pass costs one read of the rows, and one more for every `CENTERS_PER_READ` centers.
const CENTERS_PER_READ: f64 = 16.0;
/// A copy of the distinct rows may take this fraction of the memory budget. The remainder is for quantized
/// copies and bounds. Without a copy, the distinct rows are gathered from the input in every pass.
const MAX_COPY_BUDGET_FRACTION: f64 = 0.7;
/// The minimum number of rows for each cluster in a task that counts the cluster sizes.
const TASK_ROWS_PER_CLUSTER: usize = 8;
const MIN_TASK_ROWS: usize = 1 << 15;

/// Fits all rows of the dataset of `data`, after merging duplicates if that saves time. Nothing may have used
/// the workspace of `data` yet.
pub(crate) fn fit_dataset(
    data: &FitData,
    config: &KMeansParams,
    labeling: Labeling,
    params: &LloydParams,
    seed: u64,
) -> Result<Fit> {
    let run_fit =
        |backend: &mut dyn SamplingBackend| fit_kmeans_with_labeling(backend, config, labeling, params, seed);
    if let Some(groups) = find_groups(data, config.clusters, params)?
        && let Some(mut fit) = fit_groups(data, &groups, &config.init, &run_fit)?
    {
        if !fit.labels.is_empty() {
            expand_labels(&mut fit, groups.group_by_row, data.exec)?;
        }
        return Ok(fit);
    }
    run_fit(&mut LocalBackend::new(*data))
}

/// Returns the groups of equal rows, if there are at least `k` and merging them is expected to save time.
fn find_groups(data: &View, k: usize, params: &LloydParams) -> Result<Option<RowGroups>> {
    if tuning::get_disabled_mechanism() == Some(Mechanism::MergeDuplicates) {
        return Ok(None);
    }
    let passes = params.max_iter.saturating_add(1).min(TYPICAL_PASSES);
    let pass_cycles = data.estimate_read_cycles() as f64 * (1.0 + k as f64 / CENTERS_PER_READ);
    match duplicates::group_rows(data, passes as f64 * pass_cycles) {
        Err(Error::OutOfMemory(_)) => Ok(None),
        groups => Ok(groups?.filter(|groups| groups.first_rows.len() >= k)),
    }
}

/// Calls `run_fit` on one weighted row for each of `groups`. Returns `None` if the rows of a group differ.
fn fit_groups(
    data: &FitData,
    groups: &RowGroups,
    init: &Init,
    run_fit: &dyn Fn(&mut dyn SamplingBackend) -> Result<Fit>,
) -> Result<Option<Fit>> {
    let subset = Subset { source: data.dataset.source, rows: &groups.first_rows };
    let budget = data.memory_budget();
    let copy_bytes = groups.compute_copy_bytes(subset.source);
    let max_copy_bytes = (MAX_COPY_BUDGET_FRACTION * budget.available_bytes() as f64) as usize;
    let reservation =
        if data.is_sparse() || copy_bytes > max_copy_bytes { None } else { budget.try_reserve(copy_bytes) };
    let copy = reservation.as_ref().map(|_| groups.copy_distinct_rows(data)).transpose()?.flatten();
    let source = copy.as_deref().unwrap_or(&subset);
    if !groups.matches_rows(data, source)? {
        return Ok(None);
    }
    let dataset = Dataset {
        source,
        weights: Some(groups.weights.as_slice().into()),
        is_memory_mapped: false,
        normalization: data.dataset.normalization.clone(),
        ..*data.dataset
    };
    let mut distinct = LocalBackend::new(data.with_dataset(&dataset));
    // After a random initialization, there is no reference run to match. Those runs may also execute in
    // parallel, each with a `LocalBackend` of its own.
    if !init.is_user_provided() && !matches!(init, Init::First) {
        return run_fit(&mut distinct).map(Some);
    }
    let group_by_row = &groups.group_by_row;
    let centers = Matrix::zeros(0, data.dim)?;
    let original = data.view;
    run_fit(&mut MergedBackend { original, group_by_row, distinct, centers }).map(Some)
}

/// Replaces the labels and sizes of `fit`, which refer to the groups, with those of the original rows.
fn expand_labels(fit: &mut Fit, mut group_by_row: Vec<u32>, exec: &Exec) -> Result<()> {
    let k = fit.centers.len();
    let cycles = 4 * group_by_row.len();
    let label_rows = |rows: &mut [u32]| {
        let mut sizes = vec![0; k];
        rows.iter_mut().for_each(|group| *group = fit.labels[*group as usize]);
        rows.iter().for_each(|&label| sizes[label as usize] += 1);
        Ok(sizes)
    };
    let tasks = group_by_row.chunks_mut(MIN_TASK_ROWS.max(TASK_ROWS_PER_CLUSTER * k));
    fit.inertia.sizes = exec.reduce(tasks, cycles, label_rows, |sizes, other| {
        sizes.iter_mut().zip(other).for_each(|(size, other)| *size += other)
    })?;
    fit.labels = group_by_row;
    Ok(())
}

/// A backend over the distinct rows that selects the farthest rows and the first rows among the original
/// ones.
struct MergedBackend<'a> {
    original: View<'a>,
    group_by_row: &'a [u32],
    distinct: LocalBackend<'a>,
    /// The centers of the last assignment.
    centers: Matrix,
}

impl<'a> Backend<'a> for MergedBackend<'a> {
    fn exec(&self) -> &'a Exec<'a> {
        self.distinct.exec()
    }

    fn assign(&mut self, centers: &Matrix) -> Result<()> {
        self.centers = centers.try_clone(self.exec())?;
        self.distinct.assign(centers)
    }

    fn sums(&self) -> &ClusterSums {
        self.distinct.sums()
    }

    fn find_farthest_rows(&mut self, count: usize) -> Result<Vec<SelectedRow>> {
        let labels = self.distinct.assigner.labels().as_slice();
        let distances = compute_assigned_distances(&self.distinct.data, labels, &self.centers)?;
        let get_group = |row: usize| self.group_by_row[row] as usize;
        let get_key = |row| if self.original.weight(row) > 0.0 { distances[get_group(row)] } else { 0.0 };
        let keyed_rows = sample::select_top_rows(&self.original, count, get_key)?;
        let mut rows = sample::fetch_rows(&self.original, &keyed_rows, None)?;
        for (selected, &(_, row)) in rows.iter_mut().zip(&keyed_rows) {
            selected.label = labels[get_group(row as usize)];
        }
        Ok(rows)
    }

    fn compute_inertia(&mut self) -> Result<Inertia> {
        self.distinct.compute_inertia()
    }

    fn estimate_inertia(&mut self) -> Result<f64> {
        self.distinct.estimate_inertia()
    }

    fn take_labels(&mut self) -> Vec<u32> {
        self.distinct.take_labels()
    }
}

impl<'a> SamplingBackend<'a> for MergedBackend<'a> {
    fn shape(&self) -> (usize, usize) {
        self.distinct.shape()
    }

    fn local_data(&self) -> Option<FitData<'a>> {
        self.distinct.local_data()
    }

    fn sample_rows(&mut self, count: usize, seed: Option<u64>) -> Result<Vec<SelectedRow>> {
        if seed.is_some() {
            return self.distinct.sample_rows(count, seed);
        }
        sample::fetch_rows(&self.original, &sample::select_first_rows(&self.original, count), None)
    }

    fn oversample_rows(
        &mut self,
        candidates: &Matrix,
        previous_count: usize,
        expected_count: f64,
        seed: u64,
    ) -> Result<(f64, Vec<SelectedRow>)> {
        self.distinct.oversample_rows(candidates, previous_count, expected_count, seed)
    }

    fn compute_candidate_sums(&mut self, candidates: &Matrix, previous_count: usize) -> Result<ClusterSums> {
        self.distinct.compute_candidate_sums(candidates, previous_count)
    }

    fn compute_batch_stats(
        &mut self,
        centers: &Matrix,
        halves: Option<HalfClusters>,
        batch: Batch,
    ) -> Result<BatchStats> {
        self.distinct.compute_batch_stats(centers, halves, batch)
    }
}
