//! K-means with limits on the cluster sizes (Bradley, Bennett and Demiriz 2000).
//!
//! Each center has a price (a dual variable), and each row is assigned to the center that minimizes its
//! priced cost: the squared distance plus the price. [`solver`] computes prices at which the limits hold.
//! [`assigner`] adapts it to the Lloyd loop, and [`search`] optimizes the centers, first on a [`sample`].
//!
//! With weights, the solver's optimum can split rows between clusters. [`whole_rows`] turns it into labels
//! within the limits, and [`overrides`] stores the few labels that the prices then do not determine.

mod allocation;
mod ascent;
mod assigner;
mod candidate_edges;
mod dual_state;
mod edge_generator;
mod flow;
mod limits;
mod network;
mod overrides;
mod repair;
mod rounding;
mod sample;
mod search;
mod solver;
mod starts;
#[cfg(test)]
mod tests;
mod weighted_limits;
mod whole_rows;

pub(crate) use limits::Capacities;
pub use limits::{SizeLimit, SizeLimits};
pub(crate) use overrides::{LabelOverride, apply_overrides, find_overrides};
pub(crate) use search::{PricedFit, fit_balanced};

use crate::Result;
use crate::assign::rerank::RerankResult;
use crate::assign::{FitData, MinCostSearcher, PricedCenters};
use crate::data::View;
use crate::lloyd::Fit;
use crate::runtime::matrix::Matrix;
use crate::stats::by_label::sum_by_label;
use dual_state::DualState;
use edge_generator::{compute_block_len, find_min_cost_center};
use solver::{Goal, Solver};

/// Returns labels within `capacities`. Their inertia for `centers` is the minimum if no row is split, and
/// close to it otherwise.
pub(crate) fn assign_constrained_labels(
    data: &FitData,
    centers: &Matrix,
    capacities: Capacities,
) -> Result<Vec<u32>> {
    let mut solver = Solver::new(*data, capacities, DualState::new(centers.len()));
    solver.solve(centers, Goal::Optimal)?;
    let Some(limits) = &solver.state.capacities.whole_row_limits else {
        return Ok(solver.state.allocation.labels);
    };
    let labels = whole_rows::assign_whole_rows(&solver.state, limits, centers, None)?.labels;
    limits.check_labels(data, solver.state.capacities.supplies, &labels)?;
    Ok(labels)
}

/// Returns, for each row, the center that minimizes the squared distance plus its entry in `prices`.
pub(crate) fn assign_min_cost_labels(data: &FitData, centers: &Matrix, prices: &[f64]) -> Result<Vec<u32>> {
    let mut searcher = MinCostSearcher::for_one_pass(*data);
    let packed_centers = searcher.pack_centers(centers)?;
    let priced_centers = PricedCenters::new(&packed_centers, prices, &vec![0.0; prices.len()], 0.0);
    let block_len = compute_block_len(data);
    let mut labels = Vec::new();
    data.exec.extend(
        &mut labels,
        data.n_rows,
        block_len,
        priced_centers.estimate_cycles(),
        |block, labels| {
            let first_row = block * block_len;
            let mut reranked_rows = Vec::new();
            let record_rerank = |result: RerankResult| {
                reranked_rows.push((result.row, find_min_cost_center(&result, prices)))
            };
            priced_centers.search_min_cost(
                first_row..first_row + labels.len(),
                labels,
                |_, _, _| {},
                record_rerank,
            )?;
            reranked_rows.into_iter().try_for_each(|(row, center)| center.map(|center| labels[row] = center))
        },
    )?;
    Ok(labels)
}

/// Returns the sum of the caller's `weights` in each cluster, or the row counts if `weights` is `None`.
pub(crate) fn sum_cluster_weights(data: &View, fit: &Fit, weights: Option<&[f64]>) -> Result<Vec<f64>> {
    let Some(weights) = weights else {
        return Ok(fit.inertia.sizes.iter().map(|&size| size as f64).collect());
    };
    sum_weights_by_label(data, &fit.labels, fit.centers.len(), weights)
}

fn sum_weights_by_label(data: &View, labels: &[u32], k: usize, weights: &[f64]) -> Result<Vec<f64>> {
    sum_by_label(data, k, |row| (labels[row], weights[row]))
}
