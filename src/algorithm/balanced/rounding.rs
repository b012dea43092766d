//! Assigns each split row to one of its clusters, so that each load changes by less than one row's supply.
//!
//! Clusters and split rows form a bipartite graph with one edge per fragment. Canceling its cycles leaves a
//! forest. In breadth-first order, each cluster receives the rounding error of at most one parent row, and
//! compensates for it with its child rows (after Lenstra, Shmoys and Tardos 1990).

use super::allocation::{Allocation, Fragment};
use std::collections::BTreeMap;

/// A breadth-first spanning forest. Nodes `0..k` are the clusters, and the split rows follow. Edge indices
/// are fragment indices.
struct SpanningForest {
    k: usize,
    /// The cluster node and the row node of each edge.
    endpoints: Vec<[usize; 2]>,
    /// The edges at each node.
    incident_edges: Vec<Vec<usize>>,
    /// The edge from each node to its parent, or `None` for a root.
    parent_edges: Vec<Option<usize>>,
    /// The nodes in breadth-first order.
    order: Vec<usize>,
    /// The first edge that closes a cycle, if any.
    cycle_edge: Option<usize>,
}

impl SpanningForest {
    fn from_fragments(fragments: &[Fragment], k: usize) -> Self {
        let row_nodes = (k..).zip(fragments.chunk_by(|a, b| a.row == b.row));
        let endpoints: Vec<[usize; 2]> = row_nodes
            .flat_map(|(node, fragments)| {
                fragments.iter().map(move |fragment| [fragment.cluster as usize, node])
            })
            .collect();
        let node_count = endpoints.last().map_or(k, |[_, node]| node + 1);
        let mut incident_edges = vec![Vec::new(); node_count];
        for (edge, nodes) in endpoints.iter().enumerate() {
            nodes.iter().for_each(|&node| incident_edges[node].push(edge));
        }
        let parent_edges = vec![None; node_count];
        let mut forest =
            Self { k, endpoints, incident_edges, parent_edges, order: Vec::new(), cycle_edge: None };
        let mut is_visited = vec![false; node_count];
        for root in 0..k {
            if !std::mem::replace(&mut is_visited[root], true) {
                forest.traverse_component(root, &mut is_visited);
            }
        }
        forest
    }

    fn traverse_component(&mut self, root: usize, is_visited: &mut [bool]) {
        let mut queue_index = self.order.len();
        self.order.push(root);
        while let Some(&node) = self.order.get(queue_index) {
            for edge in self.iter_child_edges(node).collect::<Vec<_>>() {
                let neighbor = self.get_other_endpoint(edge, node);
                if std::mem::replace(&mut is_visited[neighbor], true) {
                    self.cycle_edge = self.cycle_edge.or(Some(edge));
                } else {
                    self.parent_edges[neighbor] = Some(edge);
                    self.order.push(neighbor);
                }
            }
            queue_index += 1;
        }
    }

    fn get_other_endpoint(&self, edge: usize, node: usize) -> usize {
        self.endpoints[edge][usize::from(node < self.k)]
    }

    fn iter_child_edges(&self, node: usize) -> impl Iterator<Item = usize> {
        self.incident_edges[node].iter().copied().filter(move |&edge| Some(edge) != self.parent_edges[node])
    }

    /// Pushes flow around the cycle that `cycle_edge` closes, until one fragment is empty. The loads are
    /// unchanged, and so is the cost, because a row is split only among clusters of equal priced cost.
    fn cancel_cycle(&self, cycle_edge: usize, fragments: &mut [Fragment]) {
        let mut signs = BTreeMap::from([(cycle_edge, 1)]);
        for mut node in self.endpoints[cycle_edge] {
            // Above the lowest common ancestor, the signs of the two paths to the root sum to 0.
            let mut sign = -1;
            while let Some(edge) = self.parent_edges[node] {
                *signs.entry(edge).or_default() += sign;
                node = self.get_other_endpoint(edge, node);
                sign = -sign;
            }
        }
        let decreasing_amounts =
            signs.iter().filter(|(_, sign)| **sign < 0).map(|(&edge, _)| fragments[edge].amount);
        let amount = decreasing_amounts.min().expect("half of the edges of a cycle have a negative sign");
        signs.iter().for_each(|(&edge, sign)| fragments[edge].amount += sign * amount);
    }
}

/// Sets the labels of the split rows. The fragments remain, as the warm start for the next solve.
pub(super) fn round_split_rows(allocation: &mut Allocation) {
    let k = allocation.loads.len();
    while !allocation.fragments.is_empty() {
        let forest = SpanningForest::from_fragments(&allocation.fragments, k);
        let Some(cycle_edge) = forest.cycle_edge else { return label_split_rows(&forest, allocation) };
        let mut fragments = std::mem::take(&mut allocation.fragments);
        forest.cancel_cycle(cycle_edge, &mut fragments);
        fragments.retain(|fragment| fragment.amount > 0);
        for row_fragments in fragments.chunk_by(|a, b| a.row == b.row) {
            allocation.record_row(row_fragments.iter().copied());
        }
    }
}

/// Assigns each split row to its parent cluster or to the child cluster with its largest fragment, whichever
/// gives the parent the smaller absolute rounding error.
fn label_split_rows(forest: &SpanningForest, Allocation { labels, fragments, .. }: &mut Allocation) {
    let mut load_errors = vec![0_i64; forest.k];
    for &node in forest.order.iter().filter(|&&node| node >= forest.k) {
        let parent = fragments[forest.parent_edges[node].expect("a row node is not a root")];
        let supply: i64 = forest.incident_edges[node].iter().map(|&edge| fragments[edge].amount).sum();
        let error_without_row = load_errors[parent.cluster as usize] - parent.amount;
        let largest_child =
            forest.iter_child_edges(node).map(|edge| fragments[edge]).max_by_key(|child| child.amount);
        let prefers_child = error_without_row.abs() < (error_without_row + supply).abs();
        let label = largest_child.filter(|_| prefers_child).unwrap_or(parent).cluster;
        for &edge in &forest.incident_edges[node] {
            load_errors[fragments[edge].cluster as usize] -= fragments[edge].amount;
        }
        load_errors[label as usize] += supply;
        labels[parent.row as usize] = label;
    }
}
