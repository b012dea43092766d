//! The rows nearest to the boundary between each two neighboring clusters, and their moves and swaps.
//!
//! The searches read only this graph, so their time does not depend on the row count.

use super::super::allocation::Allocation;
use super::super::dual_state::DualState;
use super::super::edge_generator::EdgeGenerator;
use super::super::weighted_limits::LoadBounds;
use super::{COST_TOLERANCE, Packing};
use crate::Result;
use crate::assign::{MinCostSearcher, PricedCenters};
use crate::runtime::memory;
use std::collections::HashMap;

/// The rows that are kept on each side of a boundary. Their swaps transfer 256 different amounts.
const MAX_ROWS_PER_SIDE: usize = 16;
/// The maximum number of sweeps over all boundaries in [`BoundaryGraph::apply_improving_exchanges`].
const MAX_SWEEPS: usize = 16;

/// The move of a row across a boundary.
#[derive(Clone, Copy, Default)]
struct RowMove {
    /// `None` stands for no move, which makes an [`Exchange`] one-directional.
    row: Option<u32>,
    supply: i64,
    /// The change in inertia.
    cost: f64,
    /// The change in the weighted priced cost.
    reduced_cost: f64,
}

/// A move of one row between two clusters, or a swap of two rows.
#[derive(Clone, Copy, Default)]
pub(super) struct Exchange {
    pub outgoing_row: Option<u32>,
    pub incoming_row: Option<u32>,
    /// The net supply that leaves the source cluster. It can be negative.
    pub amount: i64,
    pub reduced_cost: f64,
    /// The change in inertia, plus a bound on its rounding error.
    cost: f64,
}

impl Exchange {
    pub fn apply(&self, packing: &mut Packing, source: usize, destination: usize) {
        self.outgoing_row.into_iter().for_each(|row| packing.move_row(row, destination));
        self.incoming_row.into_iter().for_each(|row| packing.move_row(row, source));
    }
}

pub(super) struct Boundary {
    /// In ascending order.
    clusters: [usize; 2],
    /// The rows of both sides, each as a move from `clusters[0]` to `clusters[1]`.
    moves: Vec<RowMove>,
}

impl Boundary {
    pub fn get_other_cluster(&self, cluster: usize) -> usize {
        self.clusters[usize::from(cluster == self.clusters[0])]
    }

    /// Calls `visit` with each exchange from `source` at the current `labels`, and returns their number.
    #[inline]
    pub fn for_each_exchange(&self, source: usize, labels: &[u32], mut visit: impl FnMut(Exchange)) -> usize {
        let (outgoing_moves, outgoing_count) = self.collect_moves(source, labels);
        let (incoming_moves, incoming_count) = self.collect_moves(self.get_other_cluster(source), labels);
        for outgoing in &outgoing_moves[..outgoing_count] {
            for incoming in &incoming_moves[..incoming_count] {
                let rounding_error = COST_TOLERANCE * (outgoing.cost.abs() + incoming.cost.abs());
                visit(Exchange {
                    outgoing_row: outgoing.row,
                    incoming_row: incoming.row,
                    amount: outgoing.supply - incoming.supply,
                    reduced_cost: outgoing.reduced_cost + incoming.reduced_cost,
                    cost: outgoing.cost + incoming.cost + rounding_error,
                });
            }
        }
        outgoing_count * incoming_count
    }

    /// Returns the empty move followed by the moves out of `cluster`, and their number.
    #[inline]
    fn collect_moves(&self, cluster: usize, labels: &[u32]) -> ([RowMove; 2 * MAX_ROWS_PER_SIDE + 1], usize) {
        let sign = if cluster == self.clusters[0] { 1.0 } else { -1.0 };
        let mut moves = [RowMove::default(); _];
        let mut count = 1;
        for row_move in &self.moves {
            if row_move.row.is_some_and(|row| labels[row as usize] as usize == cluster) {
                moves[count] = RowMove {
                    cost: sign * row_move.cost,
                    reduced_cost: sign * row_move.reduced_cost,
                    ..*row_move
                };
                count += 1;
            }
        }
        (moves, count)
    }
}

pub(super) struct BoundaryGraph {
    boundaries: Vec<Boundary>,
    /// The indices into `boundaries` for each cluster.
    incident_boundaries: Vec<Vec<usize>>,
}

/// The moves out of one side of a boundary, each with its unweighted increase in priced cost.
type RankedMoves = Vec<(f64, RowMove)>;

fn retain_nearest_moves(moves: &mut RankedMoves) {
    moves.sort_by(|a, b| a.0.total_cmp(&b.0));
    moves.truncate(MAX_ROWS_PER_SIDE);
}

impl BoundaryGraph {
    /// Selects the rows with the smallest increase in priced cost, in one pass over the data.
    pub fn new(packing: &Packing, prices: &[f64]) -> Result<Self> {
        let k = prices.len();
        let mut dual = DualState::new(k);
        dual.prices.copy_from_slice(prices);
        let mut searcher = MinCostSearcher::for_one_pass(packing.data);
        let packed_centers = searcher.pack_centers(packing.centers.centers)?;
        let generator = EdgeGenerator {
            data: &packing.data.view,
            centers: &PricedCenters::new(&packed_centers, prices, &dual.margins, dual.mean_cost),
            dual: &dual,
            supplies: packing.supplies,
            previous_edges: &Default::default(),
            has_labels: true,
            budget_factor: 1,
            salt: 0,
        };
        let labels = memory::concat(&[&packing.labels])?;
        let candidates = generator.generate_edges(&mut Allocation { labels, ..Allocation::default() })?;

        let mut index_by_clusters = HashMap::new();
        let mut sides = Vec::<([usize; 2], [RankedMoves; 2])>::new();
        for (node, edges) in candidates.iter() {
            let current =
                edges.iter().find(|edge| edge.flow > 0).expect("a supply node has an edge with flow > 0");
            for edge in edges.iter().filter(|edge| edge.flow == 0 && edge.cost.is_finite()) {
                let clusters =
                    [current.center.min(edge.center) as usize, current.center.max(edge.center) as usize];
                let index = *index_by_clusters.entry(clusters).or_insert_with(|| {
                    sides.push((clusters, Default::default()));
                    sides.len() - 1
                });
                let is_reversed = current.center > edge.center;
                let moves = &mut sides[index].1[usize::from(is_reversed)];
                let priced_increase = edge.compute_priced_cost(prices) - current.compute_priced_cost(prices);
                for &row in [node.row].iter().chain(candidates.get_duplicates(node)).take(MAX_ROWS_PER_SIDE) {
                    let signed_weight =
                        packing.data.weight(row as usize) * if is_reversed { -1.0 } else { 1.0 };
                    let row_move = RowMove {
                        row: Some(row),
                        supply: packing.supplies.get(row as usize),
                        cost: signed_weight * (edge.cost - current.cost),
                        reduced_cost: signed_weight * priced_increase,
                    };
                    moves.push((priced_increase, row_move));
                }
                if moves.len() >= 2 * MAX_ROWS_PER_SIDE {
                    retain_nearest_moves(moves);
                }
            }
        }

        let mut graph = Self { boundaries: Vec::new(), incident_boundaries: vec![Vec::new(); k] };
        for (index, (clusters, mut moves)) in sides.into_iter().enumerate() {
            moves.iter_mut().for_each(retain_nearest_moves);
            let moves = moves.into_iter().flatten().map(|(_, row_move)| row_move).collect();
            graph.boundaries.push(Boundary { clusters, moves });
            clusters.iter().for_each(|&cluster| graph.incident_boundaries[cluster].push(index));
        }
        Ok(graph)
    }

    pub fn iter_boundaries(&self, cluster: usize) -> impl Iterator<Item = &Boundary> {
        self.incident_boundaries[cluster].iter().map(|&index| &self.boundaries[index])
    }

    /// Applies exchanges that lower the inertia and increase no violation. Returns the decrease in inertia.
    pub fn apply_improving_exchanges(&self, packing: &mut Packing, bounds: &LoadBounds) -> Result<f64> {
        let mut saving = 0.0;
        for _ in 0..MAX_SWEEPS {
            let previous_saving = saving;
            for boundary in &self.boundaries {
                packing.data.exec.check_cancelled()?;
                let [source, destination] = boundary.clusters;
                let is_allowed = |cluster: usize, change: i64| {
                    let load = packing.loads[cluster];
                    bounds.compute_penalty(cluster, load + change) <= bounds.compute_penalty(cluster, load)
                };
                let mut best = Exchange::default();
                boundary.for_each_exchange(source, &packing.labels, |exchange| {
                    if exchange.cost < best.cost
                        && is_allowed(source, -exchange.amount)
                        && is_allowed(destination, exchange.amount)
                    {
                        best = exchange;
                    }
                });
                best.apply(packing, source, destination);
                saving -= best.cost;
            }
            if saving == previous_saving {
                break;
            }
        }
        Ok(saving)
    }
}
