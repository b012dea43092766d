//! The primal solution: the amount of each row's supply that is allocated to each cluster.

use super::candidate_edges::CandidateEdges;
use super::limits::{Capacities, Supplies};
use std::ops::Range;

/// The amount of the supply of `row` that is allocated to `cluster`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Fragment {
    pub row: u32,
    pub cluster: u32,
    pub amount: i64,
}

/// A fractional assignment. Only a weighted row can be split, and a basic optimum splits fewer than `k` rows.
#[derive(Default)]
pub(super) struct Allocation {
    /// The cluster of each row. For a split row, one of its clusters.
    pub labels: Vec<u32>,
    /// All fragments of the split rows, sorted by row.
    pub fragments: Vec<Fragment>,
    /// The total amount in each cluster.
    pub loads: Vec<i64>,
}

/// Returns the subslice of `fragments`, which is sorted by row, that belongs to `rows`.
pub(super) fn slice_fragments(fragments: &[Fragment], rows: Range<usize>) -> &[Fragment] {
    let find_start = |row: usize| fragments.partition_point(|fragment| (fragment.row as usize) < row);
    &fragments[find_start(rows.start)..find_start(rows.end)]
}

/// Yields the entries of `row` in `fragments`, or one fragment in cluster `label` if the row is not split.
#[inline]
pub(super) fn iter_row_fragments(
    row: usize,
    label: u32,
    fragments: &[Fragment],
    supplies: Supplies,
) -> impl Iterator<Item = Fragment> + Clone {
    let row_fragments = slice_fragments(fragments, row..row + 1);
    let whole_row = row_fragments.is_empty().then(|| Fragment {
        row: row as u32,
        cluster: label,
        amount: supplies.get(row),
    });
    row_fragments.iter().copied().chain(whole_row)
}

impl Allocation {
    /// Updates `labels` and `fragments` from the edge flows. `candidates` must include every split row.
    pub fn apply_flows(&mut self, candidates: &CandidateEdges, supplies: Supplies) {
        self.fragments.clear();
        let mut row_fragments = Vec::new();
        for (node, edges) in candidates.iter() {
            let mut flows = edges.iter().filter(|edge| edge.flow > 0).map(|edge| (edge.center, edge.flow));
            let (mut cluster, mut remaining_flow) =
                flows.next().expect("a supply node has an edge with flow > 0");
            if cluster == self.labels[node.row as usize] && flows.clone().next().is_none() {
                continue;
            }
            for &row in [node.row].iter().chain(candidates.get_duplicates(node)) {
                let mut remaining_supply = supplies.get(row as usize);
                row_fragments.clear();
                while remaining_supply > 0 {
                    if remaining_flow == 0 {
                        (cluster, remaining_flow) =
                            flows.next().expect("a node's edge flows sum to its supply");
                    }
                    let amount = remaining_supply.min(remaining_flow);
                    row_fragments.push(Fragment { row, cluster, amount });
                    remaining_supply -= amount;
                    remaining_flow -= amount;
                }
                self.record_row(row_fragments.iter().copied());
            }
        }
        self.fragments.sort_by_key(|fragment| fragment.row);
    }

    /// Sets the label of one row, and appends `row_fragments` if the row is split. The caller removes the
    /// row's previous fragments, and keeps `fragments` sorted.
    pub fn record_row(&mut self, row_fragments: impl Iterator<Item = Fragment> + Clone) {
        let first = row_fragments.clone().next().expect("row_fragments is not empty");
        self.labels[first.row as usize] = first.cluster;
        if row_fragments.clone().nth(1).is_some() {
            self.fragments.extend(row_fragments);
        }
    }

    /// Moves supply, in row order and regardless of cost, until all loads are within `capacities`.
    pub fn force_feasibility(&mut self, capacities: &Capacities) {
        let targets = self.compute_feasible_loads(capacities);
        let fragments = std::mem::take(&mut self.fragments);
        let mut destination = 0;
        let mut row_fragments = Vec::<Fragment>::new();
        for row in 0..self.labels.len() {
            row_fragments.clear();
            row_fragments.extend(iter_row_fragments(row, self.labels[row], &fragments, capacities.supplies));
            for index in 0..row_fragments.len() {
                let source = row_fragments[index].cluster as usize;
                while row_fragments[index].amount > 0 && self.loads[source] > targets[source] {
                    while self.loads[destination] >= targets[destination] {
                        destination += 1;
                    }
                    let excess = self.loads[source] - targets[source];
                    let deficit = targets[destination] - self.loads[destination];
                    let amount = row_fragments[index].amount.min(excess).min(deficit);
                    self.loads[source] -= amount;
                    self.loads[destination] += amount;
                    row_fragments[index].amount -= amount;
                    match row_fragments.iter_mut().find(|fragment| fragment.cluster == destination as u32) {
                        Some(fragment) => fragment.amount += amount,
                        None => row_fragments.push(Fragment {
                            row: row as u32,
                            cluster: destination as u32,
                            amount,
                        }),
                    }
                }
            }
            row_fragments.retain(|fragment| fragment.amount > 0);
            if !row_fragments.is_empty() {
                self.record_row(row_fragments.iter().copied());
            }
        }
    }

    /// Returns loads within `capacities` that sum to the total and are nearest to `self.loads` in L1 norm.
    fn compute_feasible_loads(&self, capacities: &Capacities) -> Vec<i64> {
        let mut targets: Vec<i64> = (0..capacities.len())
            .map(|cluster| capacities.clamp_load(cluster, self.loads[cluster]))
            .collect();
        let mut unallocated = capacities.total - targets.iter().sum::<i64>();
        for (cluster, target) in targets.iter_mut().enumerate() {
            let change = capacities.clamp_load(cluster, *target + unallocated) - *target;
            *target += change;
            unallocated -= change;
        }
        targets
    }
}
