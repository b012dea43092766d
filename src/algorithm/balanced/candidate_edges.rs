//! The sparse bipartite graph of one round: the rows that may change cluster, and their candidate centers.

use crate::Result;
use crate::data::duplicates::{HashIndex, hash_values};
use crate::runtime::executor::Exec;
use crate::runtime::memory;
use std::hint::select_unpredictable;
use std::ops::Range;

/// The relative rounding error of a priced cost. Priced costs that differ by less are treated as equal.
const RELATIVE_TOLERANCE: f64 = 1e-12;
/// The minimum number of supply nodes in one parallel task.
const MIN_NODES_PER_TASK: usize = 2048;
/// The estimated CPU cycles to evaluate one edge.
const CYCLES_PER_EDGE: usize = 8;

/// An edge from a supply node to a center.
#[derive(Clone, Copy)]
pub(super) struct CandidateEdge {
    /// The squared distance.
    pub cost: f64,
    /// The amount of the node's supply that is allocated to `center`.
    pub flow: i64,
    pub center: u32,
    /// The index into [`CandidateEdges::nodes`].
    pub node: u32,
}

impl CandidateEdge {
    #[inline]
    pub fn compute_priced_cost(&self, prices: &[f64]) -> f64 {
        self.cost + prices[self.center as usize]
    }

    /// Returns a bound on the rounding error of [`Self::compute_priced_cost`].
    #[inline]
    pub fn compute_tolerance(&self, prices: &[f64]) -> f64 {
        RELATIVE_TOLERANCE * (self.cost + prices[self.center as usize].abs())
    }
}

/// A row with candidate edges. Its supply includes its duplicates: rows with the same cluster and edges.
#[derive(Clone, Copy)]
pub(super) struct SupplyNode {
    pub row: u32,
    /// The end offset of its edges, which start at the previous node's `edges_end`.
    edges_end: u32,
    /// The start and end offsets into `CandidateEdges::duplicates`.
    duplicate_range: (u32, u32),
}

/// Adjacency lists, sorted by row. A node's first edge has the minimum priced cost at the prices of the pass.
#[derive(Clone, Default)]
pub(super) struct CandidateEdges {
    pub nodes: Vec<SupplyNode>,
    pub edges: Vec<CandidateEdge>,
    duplicates: Vec<u32>,
    /// The number of rows that are not at a center of minimum priced cost, including rows not in `nodes`.
    pub violation_count: usize,
}

impl CandidateEdges {
    /// Returns the range of `edges` that belongs to the node with index `node`.
    #[inline]
    pub fn get_edge_range(&self, node: usize) -> Range<usize> {
        let start = node.checked_sub(1).map_or(0, |previous| self.nodes[previous].edges_end);
        start as usize..self.nodes[node].edges_end as usize
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (SupplyNode, &[CandidateEdge])> {
        self.nodes.iter().enumerate().map(|(index, &node)| (node, &self.edges[self.get_edge_range(index)]))
    }

    /// Returns the edges of `row`, or an empty slice if it has no node.
    pub fn find_row_edges(&self, row: usize) -> &[CandidateEdge] {
        let index = self.nodes.binary_search_by_key(&(row as u32), |node| node.row);
        index.map_or(&[], |index| &self.edges[self.get_edge_range(index)])
    }

    pub fn get_duplicates(&self, node: SupplyNode) -> &[u32] {
        &self.duplicates[node.duplicate_range.0 as usize..node.duplicate_range.1 as usize]
    }

    #[inline]
    pub fn push_node(&mut self, row: u32, edges: &[CandidateEdge], duplicates: &[u32]) {
        let node = self.nodes.len() as u32;
        let duplicates_start = self.duplicates.len() as u32;
        self.edges.extend(edges.iter().map(|&edge| CandidateEdge { node, ..edge }));
        self.duplicates.extend(duplicates);
        self.nodes.push(SupplyNode {
            row,
            edges_end: self.edges.len() as u32,
            duplicate_range: (duplicates_start, self.duplicates.len() as u32),
        });
    }

    /// Creates a graph with no nodes.
    pub fn with_violation_count(violation_count: usize) -> Self {
        Self { violation_count, ..Self::default() }
    }

    /// Returns a copy in which unsplit rows with the same cluster and the same edges are one node.
    pub fn merge_duplicates(&self) -> Self {
        let mut group_by_hash = HashIndex::default();
        // Each group is the index of its first node, the total supply of its duplicates, and their rows.
        let mut groups = Vec::<(usize, i64, Vec<u32>)>::new();
        for (index, (node, edges)) in self.iter().enumerate() {
            let mut active_edges = edges.iter().filter(|edge| edge.flow > 0);
            let only_active = active_edges.next().filter(|_| active_edges.next().is_none());
            let group = only_active
                .map(|active| *group_by_hash.entry(hash_edges(edges, active.center)).or_insert(groups.len()));
            let is_same_edge = |(a, b): (&CandidateEdge, &CandidateEdge)| {
                (a.center, a.cost, a.flow > 0) == (b.center, b.cost, b.flow > 0)
            };
            match only_active.zip(group.and_then(|group| groups.get_mut(group))) {
                Some((active, (first_node, duplicate_supply, duplicates)))
                    if self.get_edge_range(*first_node).len() == edges.len()
                        && self.edges[self.get_edge_range(*first_node)]
                            .iter()
                            .zip(edges)
                            .all(is_same_edge) =>
                {
                    *duplicate_supply += active.flow;
                    duplicates.push(node.row);
                }
                _ => groups.push((index, 0, Vec::new())),
            }
        }
        let mut merged = Self::with_violation_count(self.violation_count);
        for (first_node, duplicate_supply, duplicates) in groups {
            let start = merged.edges.len();
            merged.push_node(
                self.nodes[first_node].row,
                &self.edges[self.get_edge_range(first_node)],
                &duplicates,
            );
            merged.edges[start..]
                .iter_mut()
                .filter(|edge| edge.flow > 0)
                .for_each(|edge| edge.flow += duplicate_supply);
        }
        merged
    }

    /// Concatenates the graphs of consecutive blocks of rows.
    pub fn from_blocks(blocks: Vec<Self>) -> Result<Self> {
        let mut combined = Self::with_violation_count(blocks.iter().map(|block| block.violation_count).sum());
        memory::reserve(&mut combined.nodes, blocks.iter().map(|block| block.nodes.len()).sum())?;
        memory::reserve(&mut combined.edges, blocks.iter().map(|block| block.edges.len()).sum())?;
        memory::reserve(&mut combined.duplicates, blocks.iter().map(|block| block.duplicates.len()).sum())?;
        for block in blocks {
            block
                .iter()
                .for_each(|(node, edges)| combined.push_node(node.row, edges, block.get_duplicates(node)));
        }
        Ok(combined)
    }

    /// Returns the loads that [`Self::assign_to_min_cost_edges`] would produce, without changing any flow.
    pub fn compute_loads_at_prices(&self, prices: &[f64], loads: &[i64], exec: &Exec) -> Result<Vec<i64>> {
        let nodes_per_task = MIN_NODES_PER_TASK.max(loads.len());
        let compute_changes = |first_node: usize| {
            let mut changes = vec![0; loads.len()];
            for node in first_node..self.nodes.len().min(first_node + nodes_per_task) {
                let edges = &self.edges[self.get_edge_range(node)];
                transfer_load(edges, find_improving_edge(edges, prices), &mut changes);
            }
            Ok(changes)
        };
        let first_nodes = (0..self.nodes.len()).step_by(nodes_per_task);
        let mut loads = loads.to_vec();
        for changes in exec.map(first_nodes, CYCLES_PER_EDGE * self.edges.len(), compute_changes)? {
            loads.iter_mut().zip(changes).for_each(|(load, change)| *load += change);
        }
        Ok(loads)
    }

    /// Moves each node's entire supply to its edge of minimum priced cost, and updates `loads`. A node that
    /// is split among tied edges is unchanged.
    pub fn assign_to_min_cost_edges(&mut self, prices: &[f64], loads: &mut [i64]) {
        for node in 0..self.nodes.len() {
            let range = self.get_edge_range(node);
            let edges = &mut self.edges[range];
            let best = find_improving_edge(edges, prices);
            transfer_load(edges, best, loads);
            if let Some(best) = best {
                edges[best].flow = edges.iter_mut().map(|edge| std::mem::take(&mut edge.flow)).sum();
            }
        }
    }
}

/// Hashes a row's `label` and the centers and costs of its `edges`.
fn hash_edges(edges: &[CandidateEdge], label: u32) -> u64 {
    hash_values(edges.iter().flat_map(|edge| [edge.center.into(), edge.cost]).chain([label.into()]))
}

/// Returns the index of the edge of minimum priced cost, if it improves on an edge with flow.
#[inline]
fn find_improving_edge(edges: &[CandidateEdge], prices: &[f64]) -> Option<usize> {
    let mut best = 0;
    let mut min_cost = f64::INFINITY;
    let mut max_active_cost = f64::NEG_INFINITY;
    for (index, edge) in edges.iter().enumerate() {
        let cost = edge.compute_priced_cost(prices);
        (best, min_cost) = select_unpredictable(cost < min_cost, (index, cost), (best, min_cost));
        let lower_bound = cost - edge.compute_tolerance(prices);
        let is_new_max = (edge.flow > 0) & (lower_bound > max_active_cost);
        max_active_cost = select_unpredictable(is_new_max, lower_bound, max_active_cost);
    }
    (max_active_cost > min_cost).then_some(best)
}

/// Updates `loads` for a move of all flow in `edges` to the edge with index `destination`, if any.
#[inline]
fn transfer_load(edges: &[CandidateEdge], destination: Option<usize>, loads: &mut [i64]) {
    let Some(destination) = destination else { return };
    for edge in edges {
        loads[edge.center as usize] -= edge.flow;
        loads[edges[destination].center as usize] += edge.flow;
    }
}
