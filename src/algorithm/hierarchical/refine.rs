//! Refinement passes, in which a row is scored against the centers of its own partition and of a few nearby
//! ones.
//!
//! In a small cluster each row pulls the center toward itself, so Lloyd's rule would rarely move it. Rows are
//! therefore moved by the rule of Hartigan and Wong (1979): the inertia that a row's removal saves in its
//! cluster is compared with the inertia that it would add to another.

use super::UNLABELED;
use super::build::Tree;
use super::cluster_stats::ClusterStats;
use super::empty_clusters::{Relocation, relocate_empty_clusters};
use super::merge_split::{MergeSplit, find_merge_splits};
use super::partitions::{Partitions, estimate_labels, gather_rows};
use super::row_choice::RowChoice;
use crate::Result;
use crate::algorithm::local_search::HIGH_DIM_THRESHOLD;
use crate::assign::FitData;
use crate::kernel::f64::vector;
use crate::lloyd::{self, LloydParams};
use crate::relocate::merge_cost::Merge;
use crate::relocate::move_to_row;
use crate::runtime::executor::chunk_ranges;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::sample::collect_members;
use crate::stats::inertia::{Inertia, compute_assigned_distances};
use crate::stats::sums::ClusterSums;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The partitions that a row probes in a pass, besides its own.
const PROBE_COUNT: usize = 2;
/// In many dimensions, a row is scored against its own partition once in this many passes.
const OWN_PARTITION_INTERVAL: usize = 2;
/// A search for merges and splits costs about half a pass. After one that saves less than this fraction of
/// the inertia, which is less than a late pass saves, the next is [`MERGE_SPLIT_BACKOFF_PASSES`] passes
/// later.
const MIN_MERGE_SPLIT_SAVING: f64 = 2e-3;
const MERGE_SPLIT_BACKOFF_PASSES: usize = 4;
/// Probes are listed for a batch of rows at a time, which bounds their memory. Centers are packed once for
/// each batch.
const MIN_BATCH_ROWS: usize = 1 << 20;
const BATCH_ROWS_PER_CENTER: usize = 4;
/// The estimated cycles of a pass, relative to those of reading the rows.
const RELATIVE_PASS_COST: usize = 64;

/// Centers that are the means of their rows, though not always the nearest centers of those rows.
pub(super) struct Clustering<'a> {
    pub data: &'a FitData<'a>,
    pub params: &'a LloydParams,
    pub centers: Matrix,
    pub clusters: Vec<ClusterStats>,
    pub partitions: Partitions,
    /// For each partition, the rows of its clusters.
    pub row_lists: Vec<Vec<u32>>,
    labels: Vec<AtomicU32>,
    /// For each row, its label after the current pass.
    choices: Vec<RowChoice>,
    /// The number of completed passes from which merges and splits are searched again.
    next_merge_split_pass: usize,
}

/// The partitions that a row is scored against in one pass.
struct PassScope {
    includes_own_partition: bool,
    probe_count: usize,
}

impl PassScope {
    /// In many dimensions nearly every row is near a boundary, and most of the gain is in other partitions.
    /// In the first refinement pass, the nearest neighbor partition alone gives most of that.
    fn new(completed_passes: usize, dim: usize) -> Self {
        if dim < HIGH_DIM_THRESHOLD {
            return Self { includes_own_partition: true, probe_count: PROBE_COUNT };
        }
        Self {
            includes_own_partition: completed_passes.is_multiple_of(OWN_PARTITION_INTERVAL),
            probe_count: if completed_passes == 1 { 1 } else { PROBE_COUNT },
        }
    }
}

impl<'a> Clustering<'a> {
    pub fn new(data: &'a FitData<'a>, tree: Tree, params: &'a LloydParams) -> Result<Self> {
        let Tree { centers, leaves, labels } = tree;
        let mut clustering = Self {
            data,
            params,
            clusters: memory::collect((0..centers.len()).map(|_| ClusterStats::EMPTY))?,
            partitions: Partitions::new(&leaves, &centers)?,
            choices: memory::collect(labels.iter().map(|label| RowChoice::new(label.load(Relaxed))))?,
            row_lists: Vec::new(),
            next_merge_split_pass: 0,
            centers,
            labels,
        };
        clustering.update_centers()?;
        Ok(clustering)
    }

    /// The inertia of the current labels, which is an upper bound on that of exact labels. Its sizes are
    /// zero.
    pub fn compute_inertia(&self) -> Inertia {
        let by_cluster = self.clusters.iter().map(|cluster| cluster.inertia).collect();
        Inertia { by_cluster, ..Inertia::zeros(self.clusters.len()) }
    }

    pub fn into_centers(self) -> Matrix {
        self.centers
    }

    pub fn get_label(&self, row: u32) -> u32 {
        self.labels[row as usize].load(Relaxed)
    }

    /// The ascending indices of the centers in `partition` whose statistics are current and not empty.
    pub fn list_centers_with_rows(&self, partition: usize) -> Vec<u32> {
        let center_list = self.partitions.center_lists[partition].iter().copied();
        center_list.filter(|&center| self.clusters[center as usize].has_rows()).collect()
    }

    /// Runs one pass. `completed_passes` counts the build of the tree as the first.
    pub fn refine(&mut self, completed_passes: usize, seed: u64) -> Result<()> {
        let data = self.data;
        data.count_pass();
        let scope = PassScope::new(completed_passes, data.dim);
        self.partitions.update_centroids(&self.centers, data.exec)?;
        if scope.includes_own_partition && completed_passes >= self.next_merge_split_pass {
            let moves = find_merge_splits(self, seed)?;
            let net_saving: f64 = moves.iter().map(|merge_split| merge_split.net_saving).sum();
            if net_saving <= MIN_MERGE_SPLIT_SAVING * self.compute_inertia().total() {
                self.next_merge_split_pass = completed_passes + MERGE_SPLIT_BACKOFF_PASSES;
            }
            self.apply_merge_splits(&moves)?;
        }
        let partition_count = self.partitions.len();
        let batch_count =
            data.n_rows.div_ceil(MIN_BATCH_ROWS.max(BATCH_ROWS_PER_CENTER * self.centers.len()));
        let cycles = RELATIVE_PASS_COST * data.estimate_read_cycles() / batch_count;
        let serial = data.exec.serial();
        for batch in chunk_ranges(partition_count, partition_count.div_ceil(batch_count)) {
            let probes = data.exec.map(batch.clone(), cycles, |partition| {
                let rows = data.subset(&self.row_lists[partition]).with_exec(&serial);
                self.partitions.choose_probes(&rows, partition, scope.probe_count, seed)
            })?;
            let mut row_lists = self.partitions.group_by_target(&probes);
            if scope.includes_own_partition {
                batch.for_each(|partition| row_lists[partition].push(&self.row_lists[partition]));
            }
            data.exec.try_for_each(row_lists.into_iter().enumerate(), cycles, |(partition, row_lists)| {
                self.score_against_partition(partition, &memory::concat(&row_lists)?)
            })?;
        }
        self.update_centers()
    }

    /// Updates the choice of each of `rows` with the nearest center of `partition`.
    fn score_against_partition(&self, partition: usize, rows: &[u32]) -> Result<()> {
        let mut center_list = self.partitions.center_lists[partition].clone();
        center_list.retain(|&center| self.clusters[center as usize].weight > 0.0);
        if rows.is_empty() || center_list.is_empty() {
            return Ok(());
        }
        let serial = self.data.exec.serial();
        let data = self.data.subset(rows).with_exec(&serial);
        let points = gather_rows(&self.centers, &center_list)?;
        let nearest = estimate_labels(&data, &points)?;
        let squared_distances = compute_assigned_distances(&data, &nearest, &points)?;
        for ((&row, index), squared_distance) in rows.iter().zip(nearest).zip(squared_distances) {
            let center = center_list[index as usize];
            if center != self.get_label(row) {
                let cluster_weight = self.clusters[center as usize].weight;
                let hartigan_factor = cluster_weight / (cluster_weight + self.data.weight(row as usize));
                self.choices[row as usize].set_if_lower(squared_distance * hartigan_factor, center);
            }
        }
        Ok(())
    }

    /// Labels each row with its choice, and moves each center to its mean, or to a far row if its cluster is
    /// empty.
    fn update_centers(&mut self) -> Result<()> {
        let data = self.data;
        self.rebuild_row_lists()?;
        let mut local_indices = memory::allocate_zeroed::<u32>(self.centers.len())?;
        let mut partition_centers: Vec<Vec<&mut [f64]>> = self.row_lists.iter().map(|_| Vec::new()).collect();
        for (index, center) in self.centers.rows_mut().enumerate() {
            let list = &mut partition_centers[self.partitions.partition_by_center[index] as usize];
            local_indices[index] = list.len() as u32;
            list.push(center);
        }
        let serial = data.exec.serial();
        let tasks = partition_centers.into_iter().zip(&self.row_lists);
        let stats = data.exec.map(tasks, 4 * data.estimate_read_cycles(), |(centers, rows)| {
            let rows = data.subset(rows).with_exec(&serial);
            update_partition(&rows, centers, &local_indices, &self.labels, &self.choices, self.params)
        })?;
        for (&center, &cluster) in self.partitions.center_lists.iter().flatten().zip(stats.iter().flatten()) {
            self.clusters[center as usize] = cluster;
        }
        let get_farthest_row = |cluster: u32| self.clusters[cluster as usize].farthest_row;
        for Relocation { center, donor } in
            relocate_empty_clusters(data, &mut self.centers, get_farthest_row, self.params)?
        {
            self.record_split(
                donor as usize,
                center as usize,
                self.clusters[donor as usize].farthest_row.row,
            );
        }
        self.partitions.rebuild_center_lists();
        Ok(())
    }

    /// Records that `new_center` was moved to `row` of `split_cluster`. It competes for that cluster's other
    /// rows.
    fn record_split(&mut self, split_cluster: usize, new_center: usize, row: u32) {
        let ClusterStats { weight, inertia, .. } = self.clusters[split_cluster];
        self.labels[row as usize].store(new_center as u32, Relaxed);
        self.choices[row as usize].set(0.0, new_center as u32);
        self.partitions.partition_by_center[new_center] = self.partitions.partition_by_center[split_cluster];
        // Without row statistics, neither cluster is merged or split again before the next update.
        self.clusters[new_center] = ClusterStats { weight: weight / 2.0, ..ClusterStats::EMPTY };
        self.clusters[split_cluster] = ClusterStats { inertia, ..self.clusters[new_center] };
    }

    /// Moves the centers, and updates the choices of the rows of the merged and the split clusters.
    fn apply_merge_splits(&mut self, moves: &[MergeSplit]) -> Result<()> {
        let data = self.data;
        if moves.is_empty() {
            return Ok(());
        }
        // For each merged cluster, the center that gets its rows, and the squared distance to it from the old
        // center.
        let mut merged_into = memory::collect((0..self.centers.len()).map(|_| None))?;
        for &MergeSplit { merge, split_cluster, .. } in moves {
            let Merge { removed_center, merge_target, weight_fraction: fraction, .. } = merge;
            self.clusters[merge_target].weight += self.clusters[removed_center].weight;
            let squared_distance = vector::compute_squared_distance(
                self.centers.row(merge_target),
                self.centers.row(removed_center),
            );
            merge.move_target(&mut self.centers, 1.0, self.params);
            merged_into[merge_target] = Some((merge_target as u32, fraction.powi(2) * squared_distance));
            merged_into[removed_center] =
                Some((merge_target as u32, (1.0 - fraction).powi(2) * squared_distance));
            let row = self.clusters[split_cluster].costliest_row.row;
            move_to_row(data, self.centers.row_mut(removed_center), row, self.params)?;
        }
        data.exec.try_for_each(data.stripes(0), 2 * data.n_rows, |rows| {
            for choice in &self.choices[rows] {
                if let Some(&Some((center, added_cost))) = merged_into.get(choice.center() as usize) {
                    // The mean increase over a cluster's rows is exactly the squared distance that their
                    // center moves.
                    choice.set(choice.cost() + added_cost, center);
                }
            }
            Ok(())
        })?;
        for &MergeSplit { merge, split_cluster, .. } in moves {
            self.record_split(
                split_cluster,
                merge.removed_center,
                self.clusters[split_cluster].costliest_row.row,
            );
        }
        self.partitions.rebuild_center_lists();
        Ok(())
    }

    /// Groups the rows by the partition of their chosen center.
    fn rebuild_row_lists(&mut self) -> Result<()> {
        let data = self.data;
        let partition_count = self.partitions.len();
        self.row_lists.clear();
        let mut partition_by_row = Vec::new();
        let block_len = data.block_len(1 << 12, 1 << 15);
        data.exec.extend(
            &mut partition_by_row,
            data.n_rows,
            block_len,
            4 * data.n_rows,
            |block, output| {
                for (partition, choice) in output.iter_mut().zip(&self.choices[block * block_len..]) {
                    *partition = match choice.center() {
                        UNLABELED => partition_count as u32,
                        center => self.partitions.partition_by_center[center as usize],
                    };
                }
                Ok(())
            },
        )?;
        self.row_lists = collect_members(
            data,
            &partition_by_row,
            partition_count + 1,
            &Vec::from_iter(0..partition_count),
        )?;
        Ok(())
    }
}

/// Moves one partition's `centers` to the means of its rows, `data`, and returns the clusters' statistics.
///
/// `local_indices` maps each center's global index to its index in `centers`. Each row's label becomes its
/// choice, and its choice gets the cost of staying: the inertia that its removal would save, for each unit of
/// weight.
fn update_partition(
    data: &FitData,
    centers: Vec<&mut [f64]>,
    local_indices: &[u32],
    labels: &[AtomicU32],
    choices: &[RowChoice],
    params: &LloydParams,
) -> Result<Vec<ClusterStats>> {
    let mut clusters = vec![ClusterStats::EMPTY; centers.len()];
    if data.n_rows == 0 {
        return Ok(clusters);
    }
    let get_choice = |row: usize| &choices[data.dataset_row(row) as usize];
    let local_labels =
        memory::collect((0..data.n_rows).map(|row| local_indices[get_choice(row).center() as usize]))?;
    let mut means = Matrix::from_rows(data.dim, centers.iter().map(|center| &**center))?;
    let sums = ClusterSums::from_labels(data, &local_labels, centers.len())?;
    lloyd::move_to_means(&sums, &mut means, &[], &[], params, data.exec)?;
    centers.into_iter().zip(means.rows()).for_each(|(center, mean)| center.copy_from_slice(mean));
    for (row, squared_distance) in
        compute_assigned_distances(data, &local_labels, &means)?.into_iter().enumerate()
    {
        let cluster = &mut clusters[local_labels[row] as usize];
        cluster.weight = sums.weight(local_labels[row] as usize);
        cluster.record_row(data.dataset_row(row), data.weight(row), squared_distance);
        let other_weight = cluster.weight - data.weight(row);
        let removal_saving =
            if other_weight > 0.0 { squared_distance * (cluster.weight / other_weight) } else { 0.0 };
        let label = get_choice(row).center();
        labels[data.dataset_row(row) as usize].store(label, Relaxed);
        get_choice(row).set(removal_saving, label);
    }
    Ok(clusters)
}
