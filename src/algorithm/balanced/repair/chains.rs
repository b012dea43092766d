//! Ejection chains (Glover 1996): sequences of exchanges along a path of neighboring clusters.
//!
//! The neighbors of an overfull cluster are usually full, so a single move or swap only relocates the
//! violation. In a chain, each cluster passes on about the supply that it receives, until one has spare
//! capacity. A negative amount fills an underfull cluster in the same way. A best-first search finds the
//! chain with the lowest reduced cost per unit of penalty removed.

use super::super::weighted_limits::LoadBounds;
use super::boundaries::{BoundaryGraph, Exchange};
use super::{PENALTY_TOLERANCE, Packing, Repair};
use crate::Result;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};

/// The limits on the expanded steps per search, in successive sweeps over the violated clusters. Short
/// searches come first, so that unrepairable violations do not consume the work budget of the others.
const EXPANSION_LIMITS: [usize; 3] = [16, 256, usize::MAX];
/// The work budget is `BASE_WORK + WORK_PER_CLUSTER * k` evaluated exchanges.
const BASE_WORK: usize = 10_000_000;
const WORK_PER_CLUSTER: usize = 2_000_000;
/// A cluster is expanded again only by a step whose `penalty_ratio` is lower by this factor.
const REEXPANSION_FACTOR: f64 = 0.5;
/// The minimum cost of an exchange. It is positive, so that the gain decides among exchanges of tied rows.
const MIN_EXCHANGE_COST: f64 = 1e-200;

pub(super) fn compute_work_budget(k: usize) -> usize {
    BASE_WORK + WORK_PER_CLUSTER * k
}

/// Applies chains toward the `preferred` bounds, until no violated cluster has an improving one, or
/// `work_budget` is 0. Searches without an expansion limit start only at violations of the `required` bounds.
pub(super) fn apply_chains(
    graph: &BoundaryGraph,
    packing: &mut Packing,
    Repair { required, preferred, .. }: Repair,
    work_budget: &mut usize,
) -> Result<()> {
    for max_expansions in EXPANSION_LIMITS {
        let source_bounds = if max_expansions == usize::MAX { required } else { preferred };
        // A failed search is repeated only after a chain changes the load of its cluster.
        let mut sources = VecDeque::from(source_bounds.find_violated_clusters(&packing.loads));
        let mut is_queued = vec![false; packing.loads.len()];
        sources.iter().for_each(|&source| is_queued[source] = true);
        while let Some(source) = sources.pop_front() {
            is_queued[source] = false;
            if source_bounds.compute_violation(source, packing.loads[source]) == 0 {
                continue;
            }
            let chain = ChainSearch::new(graph, packing, preferred, source)
                .find_chain(max_expansions, work_budget)?;
            for [step, parent] in chain.array_windows() {
                step.exchange.apply(packing, parent.cluster, step.cluster);
            }
            let changed_clusters = chain.iter().map(|step| step.cluster);
            sources.extend(
                changed_clusters.filter(|&cluster| !std::mem::replace(&mut is_queued[cluster], true)),
            );
        }
    }
    Ok(())
}

/// The last exchange of a partial chain.
#[derive(Clone, Copy, Default)]
struct Step {
    /// The index of the previous step, or `None` at the violated cluster where the chain starts.
    parent: Option<usize>,
    /// The destination of `exchange`.
    cluster: usize,
    exchange: Exchange,
    /// The total reduced cost of the chain.
    cost: f64,
    /// The decrease in penalty over the clusters before `cluster`.
    gain: f64,
    /// The increase in the penalty of `cluster` if the chain ends here.
    added_penalty: f64,
}

impl Step {
    /// The cost per gain if the following steps remove `added_penalty` at no cost.
    fn priority(&self) -> f64 {
        self.cost / self.gain
    }

    fn penalty_ratio(&self) -> f64 {
        self.added_penalty / self.gain
    }
}

struct ChainSearch<'a> {
    graph: &'a BoundaryGraph,
    packing: &'a Packing<'a>,
    bounds: &'a LoadBounds,
    /// The minimum decrease in the total penalty that counts as an improvement.
    min_gain: f64,
    steps: Vec<Step>,
    /// Pairs of priority bits and step index. Nonnegative floats have the same order as their bits.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    /// The last step of the best complete chain, and its cost per net gain.
    best: Option<(Step, f64)>,
}

impl<'a> ChainSearch<'a> {
    fn new(
        graph: &'a BoundaryGraph,
        packing: &'a Packing<'a>,
        bounds: &'a LoadBounds,
        source: usize,
    ) -> Self {
        Self {
            graph,
            packing,
            bounds,
            min_gain: PENALTY_TOLERANCE * bounds.compute_penalty(source, packing.loads[source]),
            steps: vec![Step { cluster: source, ..Step::default() }],
            queue: BinaryHeap::from([Reverse((0, 0))]),
            best: None,
        }
    }

    /// Returns the steps of the best chain in reverse order, or none if no chain lowers the penalty.
    fn find_chain(mut self, max_expansions: usize, work_budget: &mut usize) -> Result<Vec<Step>> {
        let mut min_penalty_ratios = HashMap::new();
        let mut expansion_count = 0;
        while expansion_count < max_expansions
            && *work_budget > 0
            && let Some(Reverse((priority_bits, index))) = self.queue.pop()
            && self.best.is_none_or(|(_, best_ratio)| f64::from_bits(priority_bits) < best_ratio)
        {
            let step = self.steps[index];
            let min_ratio = min_penalty_ratios.entry(step.cluster).or_insert(f64::INFINITY);
            if step.parent.is_none() || step.penalty_ratio() < REEXPANSION_FACTOR * *min_ratio {
                self.packing.data.exec.check_cancelled()?;
                *min_ratio = step.penalty_ratio();
                *work_budget = work_budget.saturating_sub(self.expand_step(index));
                expansion_count += 1;
            }
        }
        Ok(self.best.map_or_else(Vec::new, |(step, _)| self.iter_chain(step).collect()))
    }

    /// Yields `last_step` and its ancestors.
    fn iter_chain(&self, last_step: Step) -> impl Iterator<Item = Step> {
        std::iter::successors(Some(last_step), |step| step.parent.map(|parent| self.steps[parent]))
    }

    /// Evaluates each exchange that can follow the step at `index`, and returns their number.
    ///
    /// For each neighbor, it enqueues the step of the lowest priority and that of the lowest penalty ratio.
    fn expand_step(&mut self, index: usize) -> usize {
        let Self { graph, packing, bounds, .. } = *self;
        let step = self.steps[index];
        let load = packing.loads[step.cluster] + step.exchange.amount;
        let initial_penalty = bounds.compute_penalty(step.cluster, packing.loads[step.cluster]);
        let chain_clusters: Vec<usize> = self.iter_chain(step).map(|step| step.cluster).collect();
        let mut work = 1;
        for boundary in graph.iter_boundaries(step.cluster) {
            let neighbor = boundary.get_other_cluster(step.cluster);
            if chain_clusters.contains(&neighbor) {
                continue;
            }
            let neighbor_load = packing.loads[neighbor];
            let neighbor_penalty = bounds.compute_penalty(neighbor, neighbor_load);
            let mut successors: Option<[Step; 2]> = None;
            work += boundary.for_each_exchange(step.cluster, &packing.labels, |exchange| {
                let cluster_gain =
                    initial_penalty - bounds.compute_penalty(step.cluster, load - exchange.amount);
                let gain = step.gain + cluster_gain;
                let reuses_row =
                    exchange.outgoing_row.is_some() && exchange.outgoing_row == step.exchange.incoming_row;
                if cluster_gain < 0.0 || gain <= self.min_gain || reuses_row {
                    return;
                }
                let next = Step {
                    parent: Some(index),
                    cluster: neighbor,
                    exchange,
                    cost: step.cost + exchange.reduced_cost.max(MIN_EXCHANGE_COST),
                    gain,
                    added_penalty: bounds.compute_penalty(neighbor, neighbor_load + exchange.amount)
                        - neighbor_penalty,
                };
                let net_gain = gain - next.added_penalty;
                if net_gain > self.min_gain && self.best.is_none_or(|(_, ratio)| next.cost / net_gain < ratio)
                {
                    self.best = Some((next, next.cost / net_gain));
                }
                if next.added_penalty > 0.0 {
                    let [cheapest, smallest] = successors.get_or_insert([next; 2]);
                    if next.priority() < cheapest.priority() {
                        *cheapest = next;
                    }
                    if (next.penalty_ratio(), next.priority())
                        < (smallest.penalty_ratio(), smallest.priority())
                    {
                        *smallest = next;
                    }
                }
            });
            for successor in successors.into_iter().flatten() {
                self.queue.push(Reverse((successor.priority().to_bits(), self.steps.len())));
                self.steps.push(successor);
            }
        }
        work
    }
}
