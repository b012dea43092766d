//! Bisecting k-means (Steinbach, Karypis and Kumar 2000): splits one leaf at a time by 2-means, until there
//! are `k` leaves.
//!
//! [`speculate`] computes several splits in parallel, and gives the same tree as sequential execution.

mod hierarchy;
mod node;
mod params;
mod speculate;
mod split;
pub(crate) mod traversal;

pub use hierarchy::Hierarchy;
pub(crate) use params::BisectParams;
pub use params::Strategy;

use crate::Result;
use crate::assign::FitData;
use crate::data::{Dataset, Metric};
use crate::lloyd::{Fit, LloydParams, RunOutcome};
use crate::runtime::executor::{Progress, Stage};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::stats::inertia::Inertia;
use node::{Node, Priority, Split};
use speculate::SpeculativeSplits;
use std::collections::BinaryHeap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Number of rows that one task labels.
const BLOCK_ROWS: usize = 1 << 14;

/// The splits in order: split `i` divides node `parents[i]` into nodes `2i + 1` and `2i + 2`. The other
/// fields are indexed by node.
pub(crate) struct Tree {
    pub parents: Vec<usize>,
    pub centers: Matrix,
    pub inertia: Vec<f64>,
    pub sizes: Vec<usize>,
}

/// Builds a tree with `config.k` leaves. The clusters of the returned fit are its leaves, from left to right.
pub(crate) fn fit_bisecting(
    data: &FitData,
    config: &BisectParams,
    params: &LloydParams,
    seed: u64,
) -> Result<(Fit, Tree)> {
    let (center, root) = split::build_root(data, params, seed)?;
    let speculation = SpeculativeSplits::new(data, config, params, &root);
    let mut nodes = vec![root];
    let mut centers = Matrix::with_capacity(2 * config.k - 1, data.dim)?;
    centers.push(center.row(0))?;
    let mut parents = Vec::new();
    let mut outcome = RunOutcome { n_iter: 1, converged: true };
    let mut leaves = BinaryHeap::from([Priority::from_node(&nodes, 0, config.strategy)]);
    let mut inertia = nodes[0].inertia;
    while let Some(leaf) = leaves.pop().filter(|_| parents.len() + 1 < config.k) {
        let id = leaf.id();
        if nodes[id].split.is_none() {
            speculation.compute_splits(id, &mut leaves, &mut nodes, &centers)?;
        }
        // Identical rows can have a small positive inertia, due to rounding in their mean.
        if leaf.is_divisible && nodes[id].split.as_deref().is_some_and(Split::has_empty_child) {
            leaves.push(Priority::from_deferred_leaf(id));
            continue;
        }
        let Split { children, centers: child_centers, outcome: split_outcome } =
            *nodes[id].split.take().expect("compute_splits must set the split of the requested leaf");
        child_centers.rows().try_for_each(|center| centers.push(center))?;
        outcome = RunOutcome {
            n_iter: outcome.n_iter.max(split_outcome.n_iter),
            converged: outcome.converged && split_outcome.converged,
        };
        inertia += children[0].inertia + children[1].inertia - nodes[id].inertia;
        nodes[id].rows = Vec::new();
        nodes.extend(children);
        parents.push(id);
        leaves
            .extend([2, 1].map(|offset| Priority::from_node(&nodes, nodes.len() - offset, config.strategy)));
        let inertia = Some(params.unscale_inertia(inertia.max(0.0)));
        data.exec.report_progress(Progress::new(
            Stage::Bisecting,
            parents.len(),
            Some(config.k - 1),
            inertia,
        ));
    }
    build_result(data, &nodes, centers, parents, outcome)
}

/// Labels each row with its leaf, and converts `nodes` to a [`Tree`].
fn build_result(
    data: &FitData,
    nodes: &[Node],
    centers: Matrix,
    parents: Vec<usize>,
    outcome: RunOutcome,
) -> Result<(Fit, Tree)> {
    let ids: Vec<u32> = hierarchy::collect_leaves(&parents).into_iter().map(|id| id as u32).collect();
    let leaves: Vec<&Node> = ids.iter().map(|&id| &nodes[id as usize]).collect();
    let labels: Vec<AtomicU32> = memory::allocate_zeroed(data.n_rows)?;
    let blocks = leaves
        .iter()
        .enumerate()
        .flat_map(|(label, leaf)| leaf.rows.chunks(BLOCK_ROWS).map(move |rows| (label, rows)));
    data.exec.try_for_each(blocks, 2 * data.n_rows, |(label, rows)| {
        rows.iter().for_each(|&row| labels[row as usize].store(label as u32, Relaxed));
        Ok(())
    })?;
    let (inertia, sizes) = leaves.iter().map(|leaf| (leaf.inertia, leaf.size)).unzip();
    let fit = Fit {
        centers: Dataset::new(&centers.view(), data.exec, None, Metric::Euclidean).view().copy_rows(&ids)?,
        labels: labels.into_iter().map(AtomicU32::into_inner).collect(),
        inertia: Inertia { by_cluster: inertia, sizes, removal_costs: Vec::new() },
        outcome,
    };

    let (inertia, sizes) = nodes.iter().map(|node| (node.inertia, node.size)).unzip();
    Ok((fit, Tree { parents, centers, inertia, sizes }))
}
