//! The residual network on the clusters. The cost of an arc is the minimum increase in squared distance over
//! the supply nodes that can move from its tail to its head.

use super::candidate_edges::{CandidateEdge, CandidateEdges};
use crate::Result;
use crate::runtime::executor::Exec;
use std::cmp::Ordering;
use std::collections::BinaryHeap;

/// The estimated CPU cycles to sort one move and insert it into its heap.
const CYCLES_PER_MOVE: usize = 60;

/// A transfer of flow between two edges of one supply node. The order is reversed, so that `BinaryHeap`
/// yields the minimum `cost_increase`.
#[derive(Clone, Copy, PartialEq)]
struct Move {
    cost_increase: f64,
    from_edge: u32,
    to_edge: u32,
}

impl Eq for Move {}

impl Ord for Move {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other.cost_increase.total_cmp(&self.cost_increase)
    }
}

impl PartialOrd for Move {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The outgoing arcs of one cluster.
#[derive(Default)]
struct OutgoingArcs {
    heads: Vec<u32>,
    /// Infinite for an arc whose heap is empty.
    costs: Vec<f64>,
    /// One heap per arc, with lazy deletion: only the top move is guaranteed to have flow on `from_edge`.
    moves: Vec<BinaryHeap<Move>>,
}

impl OutgoingArcs {
    /// Groups pairs of head and move into one arc per head.
    fn from_moves(mut moves: Vec<(u32, Move)>) -> Self {
        moves.sort_unstable_by_key(|&(head, _)| head);
        let mut arcs = Self::default();
        for parallel_moves in moves.chunk_by(|a, b| a.0 == b.0) {
            let heap: BinaryHeap<Move> = parallel_moves.iter().map(|&(_, row_move)| row_move).collect();
            arcs.heads.push(parallel_moves[0].0);
            arcs.costs.push(peek_min_cost(&heap));
            arcs.moves.push(heap);
        }
        arcs
    }

    /// Returns the index of the arc to `head`, after inserting it if it does not exist.
    #[inline]
    fn find_or_insert_arc(&mut self, head: u32) -> usize {
        self.heads.iter().position(|&existing| existing == head).unwrap_or_else(|| {
            self.heads.push(head);
            self.costs.push(f64::INFINITY);
            self.moves.push(BinaryHeap::new());
            self.heads.len() - 1
        })
    }
}

fn peek_min_cost(moves: &BinaryHeap<Move>) -> f64 {
    moves.peek().map_or(f64::INFINITY, |top| top.cost_increase)
}

/// Yields the destination cluster and the move for each other edge of the node that owns `from_edge`.
#[inline]
fn iter_moves(candidates: &CandidateEdges, from_edge: usize) -> impl Iterator<Item = (u32, Move)> {
    let CandidateEdge { cost, node, .. } = candidates.edges[from_edge];
    candidates.get_edge_range(node as usize).filter(move |&to_edge| to_edge != from_edge).map(
        move |to_edge| {
            let edge = &candidates.edges[to_edge];
            (
                edge.center,
                Move {
                    cost_increase: edge.cost - cost,
                    from_edge: from_edge as u32,
                    to_edge: to_edge as u32,
                },
            )
        },
    )
}

pub(super) struct Network<'a> {
    candidates: &'a mut CandidateEdges,
    arcs: Vec<OutgoingArcs>,
}

impl<'a> Network<'a> {
    pub fn new(candidates: &'a mut CandidateEdges, k: usize, exec: &Exec) -> Result<Self> {
        let mut active_edges_by_cluster = vec![Vec::new(); k];
        for (index, edge) in (0_u32..).zip(&candidates.edges).filter(|(_, edge)| edge.flow > 0) {
            active_edges_by_cluster[edge.center as usize].push(index);
        }
        let arcs =
            exec.map(active_edges_by_cluster, CYCLES_PER_MOVE * candidates.edges.len(), |active_edges| {
                let moves =
                    active_edges.iter().flat_map(|&from_edge| iter_moves(candidates, from_edge as usize));
                Ok(OutgoingArcs::from_moves(moves.collect()))
            })?;
        Ok(Self { candidates, arcs })
    }

    pub fn edge_count(&self) -> usize {
        self.candidates.edges.len()
    }

    /// Yields the head and the cost of each outgoing arc of `cluster`.
    #[inline]
    pub fn iter_arcs(&self, cluster: usize) -> impl Iterator<Item = (usize, f64)> {
        let OutgoingArcs { heads, costs, .. } = &self.arcs[cluster];
        heads.iter().zip(costs).map(|(&head, &cost)| (head as usize, cost))
    }

    /// Returns the flow that the arc's minimum-cost move can transfer.
    pub fn get_arc_capacity(&self, cluster: usize, arc: usize) -> i64 {
        self.arcs[cluster].moves[arc]
            .peek()
            .map_or(0, |top| self.candidates.edges[top.from_edge as usize].flow)
    }

    /// Transfers `amount` by the arc's minimum-cost move. Returns whether the arc's cost has not increased.
    pub fn push_flow(&mut self, cluster: usize, arc: usize, amount: i64) -> bool {
        let top = *self.arcs[cluster].moves[arc].peek().expect("an arc with capacity > 0 has a move");
        let from_edge = top.from_edge as usize;
        let to_edge = top.to_edge as usize;
        self.candidates.edges[from_edge].flow -= amount;
        self.candidates.edges[to_edge].flow += amount;
        let edges = &self.candidates.edges;
        if edges[from_edge].flow == 0 {
            let arcs = &mut self.arcs[cluster];
            for (head, _) in iter_moves(self.candidates, from_edge) {
                let arc = arcs.find_or_insert_arc(head);
                while arcs.moves[arc].peek().is_some_and(|top| edges[top.from_edge as usize].flow == 0) {
                    arcs.moves[arc].pop();
                }
                arcs.costs[arc] = peek_min_cost(&arcs.moves[arc]);
            }
        }
        if edges[to_edge].flow == amount {
            let arcs = &mut self.arcs[edges[to_edge].center as usize];
            for (head, new_move) in iter_moves(self.candidates, to_edge) {
                let arc = arcs.find_or_insert_arc(head);
                arcs.moves[arc].push(new_move);
                arcs.costs[arc] = arcs.costs[arc].min(new_move.cost_increase);
            }
        }
        self.arcs[cluster].costs[arc] <= top.cost_increase
    }
}
