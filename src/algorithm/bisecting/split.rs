//! Builds tree nodes: the root from all rows, and two children from a leaf.

use super::node::{Node, Split};
use super::params::BisectParams;
use crate::Result;
use crate::algorithm::two_means::{self, fit_two_means};
use crate::assign::FitData;
use crate::lloyd::{self, LloydParams, Momentum, RunOutcome};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::runtime::rng::Stream;
use crate::sample::{self, collect_members};
use crate::stats::inertia::compute_inertia_from_sums;
use crate::stats::sums::ClusterSums;
use rand::RngExt;

/// In a leaf without well-separated groups, the boundary rotates slowly, and momentum saves iterations.
const MOMENTUM: Momentum = Momentum::nesterov(0.6);

/// Returns the mean of all rows and the root node.
pub(super) fn build_root(data: &FitData, params: &LloydParams, seed: u64) -> Result<(Matrix, Node)> {
    let mut center = data.copy_rows(&[sample::get_single_row(sample::select_first_rows(data, 1))?])?;
    params.project_and_round(center.row_mut(0));
    let labels = memory::allocate_zeroed(data.n_rows)?;
    let sums = ClusterSums::from_labels(data, &labels, 1)?;
    lloyd::move_to_means(&sums, &mut center, &[], &[], params, data.exec)?;
    let costs = compute_inertia_from_sums(data, &labels, &center, &sums)?;
    let rows = collect_members(data, &labels, 1, &[0])?.remove(0);
    Ok((center, Node { seed, ..Node::new(data, costs.total(), rows) }))
}

/// Splits `node` by the best of `config.trials` 2-means fits. If its rows are identical or the fit was
/// stopped, the first child gets all rows and the second is empty.
pub(super) fn split_leaf(
    data: &FitData,
    node: &Node,
    center: &[f64],
    config: &BisectParams,
    params: &LloydParams,
) -> Result<Split> {
    let leaf_data = if node.size == data.n_rows { *data } else { data.subset(&node.rows) };
    let mut rng = Stream::ChildNodes.create_rng(node.seed);
    let mut build_child = |inertia, rows| Node { seed: rng.random(), ..Node::new(data, inertia, rows) };
    let has_identical_rows = node.inertia <= params.squared_rounding_error() * node.weight;
    if has_identical_rows || data.exec.is_stop_requested() {
        return Ok(Split {
            children: [
                build_child(node.inertia, memory::concat(&[&node.rows])?),
                build_child(0.0, Vec::new()),
            ],
            centers: Matrix::from_rows(data.dim, [center, center])?,
            outcome: RunOutcome { n_iter: 0, converged: has_identical_rows },
        });
    }
    let momentum = (!two_means::is_wide_sparse(&leaf_data)).then_some(MOMENTUM);
    let params = &LloydParams { tolerance: config.tol * node.inertia / node.weight, momentum, ..*params };
    let fit =
        lloyd::select_best_fit(data.exec, config.init.resolve_n_init(Some(config.trials), 1), |trial| {
            let seed = Stream::Restart.derive_task_seed(node.seed, trial);
            fit_two_means(&leaf_data, &config.init, params, seed)
        })?;
    let mut child_rows = collect_members(&leaf_data, &fit.labels, 2, &[0, 1])?;
    let children = [0, 1].map(|child_index| {
        build_child(fit.inertia.by_cluster[child_index], std::mem::take(&mut child_rows[child_index]))
    });
    Ok(Split { children, centers: fit.centers, outcome: fit.outcome })
}
