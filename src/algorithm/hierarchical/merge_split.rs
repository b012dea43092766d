//! Corrects the allocation of centers to partitions, by merging pairs of clusters and splitting others.
//!
//! Merging two clusters adds Ward's (1963) cost to the inertia and frees a center, which goes to a cluster
//! whose split saves more. The pairs are searched across partitions too: a group of rows that a boundary
//! divides gets a center on each side, and reassigning single rows never removes either.

use super::partitions::gather_rows;
use super::refine::Clustering;
use crate::Result;
use crate::assign::{self, FitData};
use crate::kernel::f64::vector;
use crate::relocate::merge_cost::Merge;
use crate::relocate::merge_queue::{MergeQueue, Overlap};
use crate::runtime::memory;
use crate::sample::retain_top_k;
use crate::stats::inertia::compute_assigned_distances;

/// A pass moves at most one center in this many on estimates alone, so that those of its neighbors stay
/// valid.
const CENTERS_PER_MOVE: usize = 16;
/// It moves up to one in this many where the saving is at least [`CLEAR_SAVING_RATIO`] times the cost.
const CENTERS_PER_CLEAR_MOVE: usize = 4;
const CLEAR_SAVING_RATIO: f64 = 3.0;
/// A new center saves about this multiple of a spherical cluster's inertia along one dimension: half of it by
/// the split itself, and the rest as the neighboring centers adjust.
const SPHERICAL_SPLIT_SAVING: f64 = 1.5;
/// The partitions that a cluster probes for a merge target, besides its own.
const PROBE_COUNT: usize = 2;
/// The estimated cycles to search the merge targets, for each value of the centers.
const MERGE_SEARCH_CYCLES: usize = 64;

/// The center that `merge` removes moves to the costliest row of `split_cluster`.
pub(super) struct MergeSplit {
    pub merge: Merge,
    pub split_cluster: usize,
    /// The estimated decrease of the inertia.
    pub net_saving: f64,
}

/// Finds moves whose estimated saving exceeds their cost. No cluster is in two of them.
pub(super) fn find_merge_splits(clustering: &Clustering, seed: u64) -> Result<Vec<MergeSplit>> {
    let k = clustering.centers.len();
    let mut merges = find_merge_candidates(clustering, seed)?;
    retain_top_k(&mut merges, k, |merge| -merge.cost);
    let mut splits = estimate_split_savings(clustering)?;
    retain_top_k(&mut splits, k / CENTERS_PER_CLEAR_MOVE, |&(saving, _)| saving);

    let mut queue = MergeQueue::new(merges, k, Overlap::None);
    let mut moves = Vec::new();
    for (saving, split_cluster) in splits {
        let Some(merge) = queue.find_merge(Some(split_cluster)) else { continue };
        let min_ratio = if moves.len() < k / CENTERS_PER_MOVE { 1.0 } else { CLEAR_SAVING_RATIO };
        if saving <= min_ratio * merge.cost {
            break;
        }
        queue.accept_merge(merge, Some(split_cluster));
        moves.push(MergeSplit { merge, split_cluster, net_saving: saving - merge.cost });
    }
    Ok(moves)
}

/// Merges of pairs of nearby clusters, each of which removes the lighter one.
///
/// A cluster is represented in the search by its nearest row, so that sparse data needs no dense queries.
fn find_merge_candidates(clustering: &Clustering, seed: u64) -> Result<Vec<Merge>> {
    let Clustering { data, partitions, clusters, centers, .. } = clustering;
    let serial = data.exec.serial();
    let cycles = MERGE_SEARCH_CYCLES * centers.values.len();
    let list_representatives = |center_list: &[u32]| -> Vec<u32> {
        center_list.iter().map(|&center| clusters[center as usize].nearest_row.row).collect()
    };
    let probes = data.exec.map(0..partitions.len(), cycles, |partition| {
        let rows = list_representatives(&clustering.list_centers_with_rows(partition));
        partitions.choose_probes(&data.subset(&rows).with_exec(&serial), partition, PROBE_COUNT, seed)
    })?;
    let tasks = partitions.group_by_target(&probes).into_iter().enumerate();
    let candidates = data.exec.map(tasks, cycles, |(partition, row_lists)| {
        let targets = clustering.list_centers_with_rows(partition);
        let mut rows = list_representatives(&targets);
        rows.extend(row_lists.into_iter().flatten());
        match_with_targets(clustering, &data.subset(&rows).with_exec(&serial), &targets)
    })?;
    memory::concat(&candidates)
}

/// For the cluster of each row of `representatives`, its merge with the nearest of `targets` other than
/// itself.
fn match_with_targets(
    clustering: &Clustering,
    representatives: &FitData,
    targets: &[u32],
) -> Result<Vec<Merge>> {
    if targets.is_empty() {
        return Ok(Vec::new());
    }
    let Clustering { centers, clusters, .. } = clustering;
    let nearest_count = targets.len().min(2);
    let (nearest, _) = assign::search_top_k(representatives, &gather_rows(centers, targets)?, nearest_count)?;
    let make_merge = |(index, nearest): (usize, &[u32])| {
        let center = clustering.get_label(representatives.dataset_row(index)) as usize;
        let other =
            nearest.iter().map(|&target| targets[target as usize] as usize).find(|&other| other != center)?;
        let is_lighter = clusters[center].weight < clusters[other].weight;
        let pair = if is_lighter { [center, other] } else { [other, center] };
        let squared_distance = vector::compute_squared_distance(centers.row(center), centers.row(other));
        Some(Merge::new(pair, pair.map(|cluster| clusters[cluster].weight), squared_distance))
    };
    Ok(nearest.chunks_exact(nearest_count).enumerate().filter_map(make_merge).collect())
}

/// For each cluster that can be split, the inertia that a center on its costliest row would save.
fn estimate_split_savings(clustering: &Clustering) -> Result<Vec<(f64, usize)>> {
    let data = clustering.data;
    let serial = data.exec.serial();
    let savings = data.exec.map(
        clustering.row_lists.iter().enumerate(),
        4 * data.estimate_read_cycles(),
        |(partition, rows)| {
            estimate_partition_savings(clustering, &data.subset(rows).with_exec(&serial), partition)
        },
    )?;
    memory::concat(&savings)
}

/// [`estimate_split_savings`] for one partition, whose rows are `data`.
///
/// The rows that are nearer to the costliest row than to the center form the new cluster. With `weight` their
/// total weight and `moment` their weighted offsets from the center along the direction of that row, the
/// split saves at least `moment² (1 / weight + 1 / remaining weight)`. The offsets follow from distances by
/// the law of cosines.
fn estimate_partition_savings(
    clustering: &Clustering,
    data: &FitData,
    partition: usize,
) -> Result<Vec<(f64, usize)>> {
    let Clustering { centers, clusters, params, .. } = clustering;
    let mut center_list = clustering.list_centers_with_rows(partition);
    center_list
        .retain(|&center| clusters[center as usize].farthest_row.key > params.squared_rounding_error());
    let find_index = |row: u32| center_list.binary_search(&clustering.get_label(row)).ok();
    let all_rows = (0..data.n_rows).map(|row| data.dataset_row(row));
    let (rows, labels): (Vec<u32>, Vec<u32>) =
        all_rows.filter_map(|row| Some((row, find_index(row)? as u32))).unzip();
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let costliest_rows: Vec<u32> =
        center_list.iter().map(|&center| clusters[center as usize].costliest_row.row).collect();
    let split_points = clustering.data.with_exec(data.exec).copy_rows(&costliest_rows)?;
    let own_centers = gather_rows(centers, &center_list)?;
    let separations: Vec<f64> = own_centers
        .rows()
        .zip(split_points.rows())
        .map(|(a, b)| vector::compute_squared_distance(a, b).sqrt())
        .collect();

    let data = data.subset(&rows);
    let to_centers = compute_assigned_distances(&data, &labels, &own_centers)?;
    let to_split_points = compute_assigned_distances(&data, &labels, &split_points)?;
    let mut weights = vec![0.0; center_list.len()];
    let mut moments = vec![0.0; center_list.len()];
    for row in (0..data.n_rows).filter(|&row| to_split_points[row] < to_centers[row]) {
        let index = labels[row] as usize;
        let offset =
            ((to_centers[row] - to_split_points[row]) / separations[index] + separations[index]) / 2.0;
        weights[index] += data.weight(row);
        moments[index] += data.weight(row) * offset;
    }
    let compute_saving = |(index, &center): (usize, &u32)| {
        let cluster = &clusters[center as usize];
        let moment = moments[index];
        let saving = moment * (moment / weights[index] + moment / (cluster.weight - weights[index]));
        // Where one side has no weight, rounding can give NaN, a negative value or infinity.
        let saving = if saving > 0.0 { saving.min(cluster.inertia) } else { 0.0 };
        (saving.max(SPHERICAL_SPLIT_SAVING * cluster.inertia / data.dim as f64), center as usize)
    };
    Ok(center_list.iter().enumerate().map(compute_saving).collect())
}
