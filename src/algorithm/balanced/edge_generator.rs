//! The pricing step of column generation: one pass that collects the edges whose reduced cost is negative or
//! within the margin of the row's cluster.

use super::allocation::{Allocation, Fragment, iter_row_fragments, slice_fragments};
use super::candidate_edges::{CandidateEdge, CandidateEdges};
use super::dual_state::DualState;
use super::limits::Supplies;
use crate::assign::PricedCenters;
use crate::assign::rerank::{RerankResult, find_min_distance};
use crate::data::View;
use crate::kernel::TILE;
use crate::runtime::memory::with_scratch;
use crate::{Error, Result};
use std::cell::Cell;
use std::ops::Range;

/// The maximum number of edges per row with a lower priced cost than its current center.
const MAX_IMPROVING_EDGES: usize = 3;
/// The maximum number of edges per row with an equal or higher priced cost than its current center.
const MAX_NON_IMPROVING_EDGES: usize = 5;
/// 2³² divided by the golden ratio, for Fibonacci hashing.
const HASH_MULTIPLIER: u32 = 0x9E37_79B9;
/// The bits of the row index that tie-breaking ignores. Duplicate rows whose indices differ only in these
/// bits select the same edges, so they merge into at most four nodes per block.
const DUPLICATE_INDEX_MASK: u32 = MAX_BLOCK_ROWS as u32 - 4;
const MAX_BLOCK_ROWS: usize = 2048;
/// The edge budget of a pass is `BASE_EDGE_BUDGET + n_rows / ROWS_PER_EDGE + EDGES_PER_CLUSTER * k`. At about
/// 80 bytes per edge, that is within the documented memory bound.
const BASE_EDGE_BUDGET: usize = 400_000;
const ROWS_PER_EDGE: usize = 5;
const EDGES_PER_CLUSTER: usize = 32;
/// The maximum factor by which `budget_factor` scales the rounding tolerance.
const MAX_TOLERANCE_FACTOR: usize = 1024;

/// Returns the center of minimum priced cost among the centers of a reranked row.
#[inline]
pub(super) fn find_min_cost_center(reranked: &RerankResult, prices: &[f64]) -> Result<u32> {
    let distances = reranked.centers.iter().zip(reranked.squared);
    Ok(find_min_distance(distances.map(|(&center, squared)| (center, squared + prices[center as usize])))?
        .label)
}

/// Returns the rows per block. It depends only on `n_rows`, because the edge budget is divided among the
/// blocks and the result must not depend on the thread count.
pub(super) fn compute_block_len(data: &View) -> usize {
    (data.n_rows / 256).clamp(2 * TILE, MAX_BLOCK_ROWS).next_multiple_of(TILE)
}

pub(super) struct EdgeGenerator<'a> {
    pub data: &'a View<'a>,
    pub centers: &'a PricedCenters<'a>,
    pub dual: &'a DualState,
    pub supplies: Supplies<'a>,
    /// The edges of the previous round, which are evaluated again for rows with a violation. After prices
    /// overshoot, distant centers would otherwise displace a row's neighboring centers from its candidates.
    pub previous_edges: &'a CandidateEdges,
    /// Whether the labels are initialized. If not, the pass assigns each row to its minimum-cost center.
    pub has_labels: bool,
    /// The factor on the edge budgets, per row and per pass, and on the rounding tolerance.
    pub budget_factor: usize,
    /// Changes the tie-breaking in each pass, so that different tied rows are selected within the budget.
    pub salt: u32,
}

#[derive(Default)]
struct Scratch {
    best_candidates: Vec<u32>,
    row_edges: Vec<CandidateEdge>,
    block_edges: CandidateEdges,
}

impl EdgeGenerator<'_> {
    pub fn generate_edges(&self, allocation: &mut Allocation) -> Result<CandidateEdges> {
        let data = self.data;
        let block_len = compute_block_len(data);
        data.count_pass();
        let pass_budget =
            BASE_EDGE_BUDGET + data.n_rows / ROWS_PER_EDGE + EDGES_PER_CLUSTER * self.dual.prices.len();
        let block_budget = (pass_budget / data.n_rows.div_ceil(block_len)).saturating_mul(self.budget_factor);
        let fragments = &allocation.fragments;
        let label_blocks = allocation.labels.chunks_mut(block_len).enumerate();
        let blocks = data.exec.map(label_blocks, self.centers.estimate_cycles(), |(block, labels)| {
            let rows = block * block_len..block * block_len + labels.len();
            with_scratch!(scratch: Scratch => self
                .generate_block_edges(rows.clone(), labels, slice_fragments(fragments, rows), scratch)
                .map(|()| self.prune_to_budget(&scratch.block_edges, block_budget)))
        })?;
        CandidateEdges::from_blocks(blocks)
    }

    /// Writes the edges of `rows` to `scratch.block_edges`. `labels` and `fragments` cover only `rows`.
    fn generate_block_edges(
        &self,
        rows: Range<usize>,
        labels: &mut [u32],
        fragments: &[Fragment],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Scratch { best_candidates, row_edges, block_edges } = scratch;
        block_edges.nodes.clear();
        block_edges.edges.clear();
        block_edges.violation_count = 0;
        best_candidates.resize(labels.len(), 0);
        let first_row = rows.start;
        let labels = Cell::from_mut(labels).as_slice_of_cells();
        let add_required_centers = |offset: usize, best_candidate: u32, add_center: &mut dyn FnMut(u32)| {
            let label = labels[offset].get();
            if !self.has_labels {
                labels[offset].set(best_candidate);
            } else if label != best_candidate || !fragments.is_empty() {
                iter_row_fragments(first_row + offset, label, fragments, self.supplies)
                    .filter(|fragment| fragment.cluster != best_candidate)
                    .for_each(|fragment| add_center(fragment.cluster));
                if label != best_candidate {
                    self.previous_edges
                        .find_row_edges(first_row + offset)
                        .iter()
                        .for_each(|edge| add_center(edge.center));
                }
            }
        };
        let mut status = Ok(());
        self.centers.search_min_cost(rows, best_candidates, add_required_centers, |reranked| {
            let row = first_row + reranked.row;
            let label = &labels[reranked.row];
            let written = find_min_cost_center(&reranked, &self.dual.prices).and_then(|best_center| {
                if !self.has_labels || self.supplies.get(row) == 0 {
                    label.set(best_center);
                }
                let row_fragments = iter_row_fragments(row, label.get(), fragments, self.supplies);
                write_row_edges(&reranked, best_center, row_fragments, row_edges)
            });
            match written.map(|()| self.filter_row_edges(row as u32, row_edges)) {
                Ok(Some(is_violation)) => {
                    block_edges.push_node(row as u32, row_edges, &[]);
                    block_edges.violation_count += usize::from(is_violation);
                }
                Ok(None) => {}
                Err(error) => status = Err(error),
            }
        })?;
        status
    }

    /// Retains the `edges` that have flow, and the best ones within the margin. Returns whether the row is a
    /// violation, or `None` if it has zero supply or only one edge remains.
    #[inline]
    fn filter_row_edges(&self, row: u32, edges: &mut Vec<CandidateEdge>) -> Option<bool> {
        let DualState { prices, margins, .. } = self.dual;
        let priced_cost = |edge: &CandidateEdge| edge.compute_priced_cost(prices);
        let current = *find_max_cost_active_edge(edges, prices)?;
        let tolerance = (current.compute_tolerance(prices) + edges[0].compute_tolerance(prices))
            * self.budget_factor.min(MAX_TOLERANCE_FACTOR) as f64;
        let is_violation = priced_cost(&current) - priced_cost(&edges[0]) > tolerance;
        let cost_threshold = priced_cost(&current) + tolerance + margins[current.center as usize];
        edges.retain(|edge| edge.flow > 0 || priced_cost(edge) <= cost_threshold);
        if edges.len() == 1 {
            return None;
        }
        let mut budgets = [MAX_IMPROVING_EDGES, MAX_NON_IMPROVING_EDGES]
            .map(|budget| budget.saturating_mul(self.budget_factor));
        if edges.len() > budgets[usize::from(!is_violation)] + 1 {
            let tie_breaker =
                |edge: &CandidateEdge| self.compute_tie_breaker(row & !DUPLICATE_INDEX_MASK, edge);
            edges[1..].sort_unstable_by(|a, b| {
                priced_cost(a).total_cmp(&priced_cost(b)).then_with(|| tie_breaker(a).cmp(&tie_breaker(b)))
            });
            edges.retain(|edge| {
                let budget = &mut budgets[usize::from(priced_cost(edge) >= priced_cost(&current))];
                edge.flow > 0 || budget.checked_sub(1).map(|remaining| *budget = remaining).is_some()
            });
        }
        Some(is_violation)
    }

    /// Hashes `row`, `salt` and the edge's center. Duplicate rows thus order tied centers differently, and
    /// together have an edge to each of them.
    #[inline]
    fn compute_tie_breaker(&self, row: u32, edge: &CandidateEdge) -> u32 {
        (row.wrapping_add(self.salt).wrapping_mul(HASH_MULTIPLIER).rotate_left(16) ^ edge.center)
            .wrapping_mul(HASH_MULTIPLIER)
    }

    /// Returns the pruning key of `edge`: its reduced cost relative to `current`, and its tie-breaker.
    ///
    /// A positive reduced cost is divided by the sum of the two squared distances, so that clusters with a
    /// large variance retain as many edges as those with a small one.
    #[inline]
    fn compute_pruning_key(&self, row: u32, current: &CandidateEdge, edge: &CandidateEdge) -> (f64, u32) {
        let prices = &self.dual.prices;
        let reduced_cost = edge.compute_priced_cost(prices) - current.compute_priced_cost(prices);
        let scaled_cost =
            if reduced_cost <= 0.0 { reduced_cost } else { reduced_cost / (edge.cost + current.cost) };
        (scaled_cost, self.compute_tie_breaker(row, edge))
    }

    /// Returns about `budget` edges at most: the `budget / 2` edges without flow that have the smallest
    /// pruning keys, and the edges with flow of the same rows.
    fn prune_to_budget(&self, candidates: &CandidateEdges, budget: usize) -> CandidateEdges {
        if candidates.edges.len() <= budget {
            return candidates.clone();
        }
        let candidates = candidates.merge_duplicates();
        let iter_nodes = || {
            candidates.iter().filter_map(|(node, edges)| {
                Some((node, find_max_cost_active_edge(edges, &self.dual.prices)?, edges))
            })
        };
        let mut keys = Vec::new();
        for (node, current, edges) in iter_nodes() {
            let inactive_edges = edges.iter().filter(|edge| edge.flow == 0);
            keys.extend(inactive_edges.map(|edge| self.compute_pruning_key(node.row, current, edge)));
        }
        if keys.len() <= budget / 2 {
            return candidates;
        }
        let max_key =
            *keys.select_nth_unstable_by(budget / 2, |a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))).1;
        let mut pruned = CandidateEdges::with_violation_count(candidates.violation_count);
        let mut retained_edges = Vec::new();
        for (node, current, edges) in iter_nodes() {
            let is_selected = |edge: &&CandidateEdge| {
                edge.flow > 0 || self.compute_pruning_key(node.row, current, edge) <= max_key
            };
            retained_edges.clear();
            retained_edges.push(edges[0]);
            retained_edges.extend(edges[1..].iter().filter(is_selected));
            // A split row always passes this test, which `Allocation::apply_flows` requires.
            if retained_edges.len() - usize::from(!is_selected(&&edges[0])) > 1 {
                pruned.push_node(node.row, &retained_edges, candidates.get_duplicates(node));
            }
        }
        pruned
    }
}

/// Returns the edge of maximum priced cost among the `edges` with flow.
#[inline]
fn find_max_cost_active_edge<'a>(edges: &'a [CandidateEdge], prices: &[f64]) -> Option<&'a CandidateEdge> {
    let active_edges = edges.iter().filter(|edge| edge.flow > 0);
    active_edges.max_by(|a, b| a.compute_priced_cost(prices).total_cmp(&b.compute_priced_cost(prices)))
}

/// Overwrites `edges` with one edge per center of `reranked`, `best_center` first.
#[inline]
fn write_row_edges(
    reranked: &RerankResult,
    best_center: u32,
    fragments: impl Iterator<Item = Fragment>,
    edges: &mut Vec<CandidateEdge>,
) -> Result<()> {
    edges.clear();
    let distances = reranked.centers.iter().zip(reranked.squared);
    edges.extend(distances.map(|(&center, &cost)| CandidateEdge { cost, flow: 0, center, node: 0 }));
    let find_index = |center: u32| {
        let index = reranked.centers.iter().position(|&candidate| candidate == center);
        index.expect("reranked.centers includes best_center and the cluster of each fragment")
    };
    for fragment in fragments.filter(|fragment| fragment.amount > 0) {
        let edge = &mut edges[find_index(fragment.cluster)];
        edge.flow = edge.cost.is_finite().then_some(fragment.amount).ok_or(Error::Overflow)?;
    }
    edges.swap(0, find_index(best_center));
    Ok(())
}
