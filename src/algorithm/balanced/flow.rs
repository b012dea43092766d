//! Min-cost flow on the candidate edges by successive shortest paths (Ahuja, Magnanti and Orlin,
//! *Network Flows*, section 9.7).
//!
//! ```text
//! target[c] = upper[c] if price[c] > 0, lower[c] if price[c] < 0, else load[c] clamped to the limits
//! excess[c] = load[c] - target[c];  excess[sink] = sum(target) - total
//! while some node has excess > 0, for each such source in round-robin order:
//!     run Dijkstra on the reduced costs, from source to the nearest node with excess < 0
//!     if there is none: add the visited nodes to the infeasible cut
//!     else: price[v] += max(path length - distance[v], 0) for each visited node v
//!           augment along the path while its reduced cost remains 0
//! ```
//!
//! The nodes are the clusters, not the rows, so a search visits at most `k + 1` nodes. The arc from cluster
//! `a` to `b` moves the row of `a` that adds the least inertia in `b` (see [`network`](super::network)).
//!
//! The prices are the node potentials. Every row starts at a center of minimum priced cost, and the price
//! update preserves that, so reduced costs are nonnegative and Dijkstra's algorithm applies. One extra node,
//! the sink, represents the limits: an arc to or from it changes a cluster's target load within its limits.
//!
//! With weights, a path of tied cost can have a tiny capacity that each augmentation restores, which would
//! take up to `total` augmentations. After an unusual number of them, ties are therefore broken in favor of
//! the path with the fewest arcs, which bounds their number (Edmonds and Karp 1972).

use super::limits::Capacities;
use super::network::Network;
use crate::Result;
use crate::runtime::executor::Exec;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Gauss-Seidel sweeps in `break_price_ties`: enough to distribute slack along a path of tens of clusters.
const TIE_BREAK_SWEEPS: usize = 200;
/// The maximum price change in `break_price_ties`, relative to the cluster's largest edge cost. It is far
/// above the rounding error, and far below a typical difference between costs.
const MAX_TIE_BREAK_CHANGE: f64 = 1e-7;

/// Each time the augmentations exceed the number of edges plus this multiple of `k`, the tie tolerance is
/// multiplied by `TIE_TOLERANCE_GROWTH`. It starts from the rounding error of the largest price.
const AUGMENTATIONS_PER_CLUSTER: usize = 64;
const TIE_TOLERANCE_GROWTH: f64 = 4.0;

/// The last arc of the shortest path to a node.
#[derive(Clone, Copy, Default)]
struct Predecessor {
    tail: u32,
    /// The index among the outgoing arcs of `tail`.
    arc: u32,
}

/// The nodes whose excess has no path to a deficit, and all nodes reachable from them.
pub(super) struct InfeasibleCut {
    pub contains_cluster: Vec<bool>,
    contains_sink: bool,
    /// The total excess inside the cut.
    pub excess: i64,
}

impl InfeasibleCut {
    /// Raises the prices inside the cut by `increase`, relative to those outside. The sink's price remains 0.
    pub fn raise_prices(&self, prices: &mut [f64], increase: f64) {
        let change = if self.contains_sink { -increase } else { increase };
        for (price, &is_in_cut) in prices.iter_mut().zip(&self.contains_cluster) {
            if is_in_cut != self.contains_sink {
                *price += change;
            }
        }
    }
}

pub(super) struct MinCostFlow<'a> {
    network: Network<'a>,
    capacities: &'a Capacities<'a>,
    /// Length `k + 1`. The sink is last, here and in `excess`.
    prices: Vec<f64>,
    /// Length `k`. Always within the limits.
    target_loads: Vec<i64>,
    excess: Vec<i64>,
    dijkstra: DijkstraState,
    /// If set, reduced costs up to this value count as 0, and tied paths are ordered by their arc count.
    tie_tolerance: Option<f64>,
}

/// Buffers that are reused, so that the time of a search is proportional to the nodes that it visits.
#[derive(Default)]
struct DijkstraState {
    distances: Vec<f64>,
    predecessors: Vec<Predecessor>,
    visited: Vec<u32>,
    /// Distance bits, arc count and node. Nonnegative floats have the same order as their bits.
    queue: BinaryHeap<Reverse<(u64, u32, u32)>>,
}

impl<'a> MinCostFlow<'a> {
    pub fn new(network: Network<'a>, capacities: &'a Capacities, prices: &[f64], loads: &[i64]) -> Self {
        let target_loads: Vec<i64> = (0..prices.len())
            .map(|cluster| capacities.compute_target_load(cluster, prices[cluster], loads[cluster]))
            .collect();
        let mut excess: Vec<i64> =
            loads.iter().zip(&target_loads).map(|(load, target)| load - target).collect();
        excess.push(target_loads.iter().sum::<i64>() - capacities.total);
        let dijkstra = DijkstraState {
            distances: vec![f64::INFINITY; excess.len()],
            predecessors: vec![Predecessor::default(); excess.len()],
            ..DijkstraState::default()
        };
        Self {
            network,
            capacities,
            prices: [prices, &[0.0]].concat(),
            target_loads,
            excess,
            dijkstra,
            tie_tolerance: None,
        }
    }

    fn sink_index(&self) -> usize {
        self.target_loads.len()
    }

    /// Routes all excess to nodes with a deficit. Returns the cut if some excess has no path to one.
    pub fn route_excess(&mut self, exec: &Exec) -> Result<Option<InfeasibleCut>> {
        let mut sources: Vec<usize> = (0..=self.sink_index()).filter(|&node| self.excess[node] > 0).collect();
        let mut is_in_cut = vec![false; self.excess.len()];
        let max_augmentations = self.network.edge_count() + AUGMENTATIONS_PER_CLUSTER * self.excess.len();
        let mut augmentation_count = 0;
        // Round-robin order raises the sources' prices at similar rates, which keeps the paths short.
        while !sources.is_empty() {
            for &source in &sources {
                if is_in_cut[source] {
                    continue;
                }
                exec.check_cancelled()?;
                let Some(destination) = self.find_shortest_path(source) else {
                    self.dijkstra.visited.iter().for_each(|&node| is_in_cut[node as usize] = true);
                    continue;
                };
                loop {
                    let is_still_tight = self.augment_path(source, destination);
                    augmentation_count += 1;
                    if augmentation_count % max_augmentations == 0 {
                        self.raise_tie_tolerance();
                    }
                    if !is_still_tight || self.tie_tolerance.is_some() {
                        break;
                    }
                }
            }
            sources.retain(|&node| self.excess[node] > 0 && !is_in_cut[node]);
        }
        let excess = self.excess.iter().filter(|&&excess| excess > 0).sum();
        let contains_sink = is_in_cut.pop() == Some(true);
        Ok((excess > 0).then_some(InfeasibleCut { contains_cluster: is_in_cut, contains_sink, excess }))
    }

    fn raise_tie_tolerance(&mut self) {
        let rounding_error = f64::EPSILON * self.prices.iter().fold(0.0, |max, price| price.abs().max(max));
        self.tie_tolerance =
            Some(TIE_TOLERANCE_GROWTH * rounding_error.max(self.tie_tolerance.unwrap_or(0.0)));
    }

    /// Calls `visit(arc index, head, cost)` for each residual arc out of `node`. Costs exclude prices.
    #[inline]
    fn for_each_arc(&self, node: usize, mut visit: impl FnMut(usize, usize, f64)) {
        if node == self.sink_index() {
            let is_above_lower = |&head: &usize| self.target_loads[head] > self.capacities.lower[head];
            (0..node).filter(is_above_lower).for_each(|head| visit(0, head, 0.0));
            return;
        }
        if self.target_loads[node] < self.capacities.upper[node] {
            visit(0, self.sink_index(), 0.0);
        }
        self.network.iter_arcs(node).enumerate().for_each(|(arc, (head, cost))| visit(arc, head, cost));
    }

    /// Returns the node with a deficit that is nearest to `source`, and updates the prices so that the path
    /// to it has a reduced cost of 0.
    fn find_shortest_path(&mut self, source: usize) -> Option<usize> {
        let mut dijkstra = std::mem::take(&mut self.dijkstra);
        let DijkstraState { distances, predecessors, visited, queue } = &mut dijkstra;
        visited.drain(..).for_each(|node| distances[node as usize] = f64::INFINITY);
        queue.clear();
        distances[source] = 0.0;
        visited.push(source as u32);
        queue.push(Reverse((0, 0, source as u32)));
        let tie_tolerance = self.tie_tolerance.unwrap_or(0.0);
        let arc_increment = u32::from(self.tie_tolerance.is_some());
        let mut path_length = f64::INFINITY;
        let mut destination = None;
        while let Some(Reverse((distance_bits, arc_count, tail))) =
            queue.pop().filter(|Reverse((distance_bits, ..))| f64::from_bits(*distance_bits) < path_length)
        {
            let tail_distance = f64::from_bits(distance_bits);
            if tail_distance > distances[tail as usize] {
                continue;
            }
            let tail_price = self.prices[tail as usize];
            self.for_each_arc(tail as usize, |arc, head, cost| {
                // Rounding error can make a reduced cost slightly negative.
                let reduced_cost = cost + (self.prices[head] - tail_price);
                let head_distance =
                    tail_distance + if reduced_cost > tie_tolerance { reduced_cost } else { 0.0 };
                if head_distance < distances[head].min(path_length) {
                    if std::mem::replace(&mut distances[head], head_distance) == f64::INFINITY {
                        visited.push(head as u32);
                    }
                    predecessors[head] = Predecessor { tail, arc: arc as u32 };
                    if self.excess[head] < 0 {
                        path_length = head_distance;
                        destination = Some(head);
                    } else {
                        queue.push(Reverse((
                            head_distance.to_bits(),
                            arc_count + arc_increment,
                            head as u32,
                        )));
                    }
                }
            });
        }
        for &node in visited.iter().filter(|_| destination.is_some()) {
            self.prices[node as usize] += (path_length - distances[node as usize]).max(0.0);
        }
        self.dijkstra = dijkstra;
        destination
    }

    /// Sends the bottleneck capacity along the last shortest path. Returns whether its reduced cost is still
    /// 0, which happens with duplicate rows.
    fn augment_path(&mut self, source: usize, destination: usize) -> bool {
        let sink = self.sink_index();
        let predecessors = &self.dijkstra.predecessors;
        // Reverse order, so that a row that enters a cluster cannot change the next arc of the path.
        let iter_path = || {
            let heads =
                std::iter::successors(Some(destination), |&head| Some(predecessors[head].tail as usize));
            heads
                .take_while(|&head| head != source)
                .map(|head| (predecessors[head].tail as usize, predecessors[head].arc as usize, head))
        };
        let get_capacity = |(tail, arc, head): (usize, usize, usize)| match (tail == sink, head == sink) {
            (true, _) => self.target_loads[head] - self.capacities.lower[head],
            (_, true) => self.capacities.upper[tail] - self.target_loads[tail],
            _ => self.network.get_arc_capacity(tail, arc),
        };
        let max_amount = self.excess[source].min(-self.excess[destination]);
        let amount = iter_path().map(get_capacity).fold(max_amount, i64::min);
        let mut is_still_tight = amount > 0;
        for (tail, arc, head) in iter_path().take_while(|_| amount > 0) {
            match (tail == sink, head == sink) {
                (true, _) => self.target_loads[head] -= amount,
                (_, true) => self.target_loads[tail] += amount,
                _ => is_still_tight &= self.network.push_flow(tail, arc, amount),
            }
        }
        self.excess[source] -= amount;
        self.excess[destination] += amount;
        is_still_tight
    }

    pub fn compute_loads(&self) -> Vec<i64> {
        self.target_loads.iter().zip(&self.excess).map(|(target, excess)| target + excess).collect()
    }

    /// Moves each price slightly toward the midpoint of the interval in which it remains optimal.
    ///
    /// Shortest paths leave rows with equal priced costs at two centers. This removes each tie that the
    /// optimum does not require. `max_costs` has the largest edge cost of each cluster.
    pub fn break_price_ties(&mut self, max_costs: &[f64]) {
        let sink = self.sink_index();
        let max_changes: Vec<f64> =
            max_costs.iter().map(|cost| MAX_TIE_BREAK_CHANGE * cost).chain([0.0]).collect();
        let mut tight_arcs = vec![Vec::new(); sink + 1];
        for tail in 0..=sink {
            self.for_each_arc(tail, |_, head, cost| {
                let slack = (cost + (self.prices[head] - self.prices[tail])).max(0.0);
                if slack < max_changes[tail] + max_changes[head] {
                    tight_arcs[tail].push((head, slack, true));
                    tight_arcs[head].push((tail, slack, false));
                }
            });
        }
        let mut changes = vec![0.0; sink + 1];
        let tied_clusters: Vec<usize> = (0..sink).filter(|&node| !tight_arcs[node].is_empty()).collect();
        for &node in tied_clusters.iter().cycle().take(TIE_BREAK_SWEEPS * tied_clusters.len()) {
            let mut min_change = -max_changes[node];
            let mut max_change = max_changes[node];
            for &(neighbor, slack, is_outgoing) in &tight_arcs[node] {
                match is_outgoing {
                    true => max_change = max_change.min(changes[neighbor] + slack),
                    false => min_change = min_change.max(changes[neighbor] - slack),
                }
            }
            changes[node] = 0.5 * (min_change + max_change);
        }
        self.prices.iter_mut().zip(changes).for_each(|(price, change)| *price += change);
    }

    /// Returns the `k` cluster prices, shifted so that the sink's price is 0. If `lower == upper` for all
    /// clusters, the sink's price is arbitrary, and the median price is 0 instead.
    pub fn normalize_prices(&self) -> Vec<f64> {
        let capacities = self.capacities;
        let mut prices = self.prices[..self.sink_index()].to_vec();
        let origin = match capacities.lower == capacities.upper {
            true => *prices.clone().select_nth_unstable_by(self.sink_index() / 2, f64::total_cmp).1,
            false => self.prices[self.sink_index()],
        };
        for (cluster, price) in prices.iter_mut().enumerate() {
            let load = self.target_loads[cluster];
            let min_price = if load > capacities.lower[cluster] { 0.0 } else { f64::NEG_INFINITY };
            let max_price = if load < capacities.upper[cluster] { 0.0 } else { f64::INFINITY };
            *price = (*price - origin).clamp(min_price, max_price);
        }
        prices
    }
}
