//! Splits the rows recursively into partitions by small k-means fits, and fits each leaf partition
//! independently.

use super::UNLABELED;
use super::allocate_centers::{PartitionStats, allocate_centers};
use crate::Result;
use crate::algorithm::local_search::HIGH_DIM_THRESHOLD;
use crate::algorithm::minibatch::stochastic;
use crate::assign::FitData;
use crate::init::{self, Init, Reporting};
use crate::lloyd::{self, Backend, LloydParams, LocalBackend};
use crate::runtime::executor::{Progress, Stage};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::runtime::rng::Stream;
use crate::sample::{collect_members, resample_rows};
use crate::stats::nearest;
use rand::RngExt;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The target number of centers in a leaf. Scoring that many costs about as much as fetching a row from
/// memory.
const LEAF_CENTERS: usize = 128;
/// The maximum number of children of a node, for the same reason.
const MAX_CHILD_COUNT: usize = 256;
/// A split only has to be approximate, so its centroids are fitted to a sample. All rows are then assigned to
/// them.
const SAMPLE_ROWS_PER_CHILD: usize = 64;
const SPLIT_ITERATIONS: usize = 8;
/// Small clusters converge in few iterations, and the refinement passes continue from the result.
const LEAF_ITERATIONS: usize = 2;
/// A fit of at most this many passes seeds its leaves at a lower cost, because seeding would dominate its
/// time.
const MAX_PASSES_WITH_QUICK_SEEDING: usize = 2;
/// The candidates for each center in greedy k-means++.
const SEEDING_TRIALS: usize = 4;
/// From this many nodes for each thread, the nodes of a level run in parallel and each node runs serially.
const MIN_NODES_PER_THREAD: usize = 4;

pub(super) struct Tree {
    pub centers: Matrix,
    /// The range of center indices of each leaf.
    pub leaves: Vec<Range<usize>>,
    /// For each row, a center of its own leaf, or [`UNLABELED`].
    pub labels: Vec<AtomicU32>,
}

/// Rows of positive weight, and the number of centers allocated to them.
struct Node {
    rows: Vec<u32>,
    k: usize,
    seed: u64,
}

/// Builds the tree for a fit of `pass_count` passes.
///
/// With too few distinct rows, the centers that no leaf can use are copies of center 0 and belong to no leaf.
pub(super) fn build_tree(
    data: &FitData,
    k: usize,
    pass_count: usize,
    params: &LloydParams,
    seed: u64,
) -> Result<Tree> {
    data.exec.report_progress(Progress::new(Stage::Seeding, 0, Some(k), None));
    let rows = super::partitions::filter_rows(data, |row| data.weight(row) > 0.0)?;
    let leaves = split_into_leaves(data, Node { k: k.min(rows.len()), rows, seed }, params)?;
    let mut centers = Matrix::zeros(k, data.dim)?;
    let labels = memory::collect((0..data.n_rows).map(|_| AtomicU32::new(UNLABELED)))?;

    let mut remaining_values = &mut centers.values[..];
    let mut center_count = 0;
    let mut tasks = Vec::new();
    for leaf in leaves {
        let output = remaining_values
            .split_off_mut(..leaf.k * data.dim)
            .expect("the leaves must have at most k centers in total");
        let center_range = center_count..center_count + leaf.k;
        center_count = center_range.end;
        tasks.push((leaf, center_range, output));
    }

    let serial = data.exec.serial();
    let leaf_params = LloydParams { max_iter: LEAF_ITERATIONS, tolerance: 0.0, ..*params };
    let init = choose_leaf_init(data.dim, pass_count);
    data.count_pass();
    let leaves = data.exec.map(
        tasks,
        LEAF_CENTERS * data.estimate_read_cycles(),
        |(leaf, center_range, output)| {
            let leaf_data = data.subset(&leaf.rows).with_exec(&serial);
            let mut backend = LocalBackend::new(leaf_data);
            let mut leaf_centers =
                init::initialize_centers(&mut backend, &init, leaf.k, params, leaf.seed, Reporting::Silent)?;
            // The next pass would repeat a final assignment.
            lloyd::run_lloyd_to_means(&mut backend, &mut leaf_centers, &leaf_params)?;
            output.copy_from_slice(&leaf_centers.values);
            for (&row, label) in leaf.rows.iter().zip(backend.take_labels()) {
                labels[row as usize].store(center_range.start as u32 + label, Relaxed);
            }
            data.exec.add_steps(leaf.k);
            Ok(center_range)
        },
    )?;
    (center_count..k).for_each(|center| centers.values.copy_within(..data.dim, center * data.dim));
    Ok(Tree { centers, leaves, labels })
}

/// Splits nodes level by level, until each has at most twice [`LEAF_CENTERS`] centers.
fn split_into_leaves(data: &FitData, root: Node, params: &LloydParams) -> Result<Vec<Node>> {
    let parallel = data.exec.without_observer();
    let serial = data.exec.serial();
    let mut leaves = Vec::new();
    let mut level = vec![root];
    data.count_pass();
    loop {
        let (new_leaves, inner_nodes): (Vec<_>, Vec<_>) =
            level.into_iter().partition(|node| node.k <= 2 * LEAF_CENTERS);
        leaves.extend(new_leaves);
        if inner_nodes.is_empty() {
            return Ok(leaves);
        }
        let has_few_nodes = inner_nodes.len() < MIN_NODES_PER_THREAD * data.exec.thread_count();
        let node_exec = if has_few_nodes { &parallel } else { &serial };
        let children = data.exec.map(inner_nodes, LEAF_CENTERS * data.estimate_read_cycles(), |node| {
            split_node(&data.subset(&node.rows).with_exec(node_exec), node.k, params, node.seed)
        })?;
        level = children.into_iter().flatten().collect();
    }
}

/// The branching factor that, repeated at each level, divides `k` centers into leaves of [`LEAF_CENTERS`].
fn compute_child_count(k: usize) -> usize {
    let leaf_count = k as f64 / LEAF_CENTERS as f64;
    let level_count = leaf_count.log(MAX_CHILD_COUNT as f64).ceil();
    leaf_count.powf(1.0 / level_count).ceil() as usize
}

/// Splits the rows of `data` into child nodes, each of fewer than `k` centers.
fn split_node(data: &FitData, k: usize, params: &LloydParams, seed: u64) -> Result<Vec<Node>> {
    let child_count = compute_child_count(k);
    let mut rng = Stream::ChildNodes.create_rng(seed);
    let mut centroids =
        stochastic::initialize_centers(&mut LocalBackend::new(*data), child_count, params, rng.random())?;
    let sample_params = LloydParams { max_iter: SPLIT_ITERATIONS, tolerance: 0.0, ..*params };
    let sample_size = data.n_rows.min(SAMPLE_ROWS_PER_CHILD * child_count);
    let sampled_rows = resample_rows(data, sample_size, rng.random())?;
    let mut backend = LocalBackend::new(data.subset(&sampled_rows).without_weights());
    lloyd::run_lloyd_to_means(&mut backend, &mut centroids, &sample_params)?;

    let (labels, inertia) = nearest::assign_with_inertia(data, &centroids)?;
    let nonempty: Vec<usize> = (0..child_count).filter(|&child| inertia.sizes[child] > 0).collect();
    let child_rows = collect_members(data, &labels, child_count, &nonempty)?;
    let child_stats = data.exec.map(child_rows.iter().zip(nonempty), data.n_rows, |(rows, child)| {
        let weight = data.subset(rows).total_weight();
        let radius = (inertia.by_cluster[child] / weight).sqrt();
        Ok(PartitionStats { row_count: rows.len(), weight, radius })
    })?;
    // If the split leaves one child, the rows are equal or nearly equal, and one center suffices.
    let center_counts =
        if child_rows.len() == 1 { vec![1] } else { allocate_centers(&child_stats, k, data.dim) };
    Ok(child_rows
        .into_iter()
        .zip(center_counts)
        .map(|(rows, k)| Node { rows, k, seed: rng.random() })
        .collect())
}

/// In many dimensions, k-means++ takes as long as the rest of the build, and gains little over random rows.
fn choose_leaf_init(dim: usize, pass_count: usize) -> Init<'static> {
    match (dim >= HIGH_DIM_THRESHOLD, pass_count <= MAX_PASSES_WITH_QUICK_SEEDING) {
        (true, true) => Init::Random,
        (false, false) => Init::PlusPlus { trials: Some(SEEDING_TRIALS) },
        _ => Init::PlusPlus { trials: Some(1) },
    }
}
