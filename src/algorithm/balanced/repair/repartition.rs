//! The last repair method, for limits so tight that they are a bin-packing problem.
//!
//! Each step takes a few rows from a violated cluster and from another cluster, and evaluates every way to
//! divide them between the two. That includes exchanges of several rows for one, at any distance. To leave a
//! local minimum, each failed step raises the multiplier on the violated cluster's penalty, until passing
//! the violation to another cluster is an improvement (the breakout method, Morris 1993).

use super::super::weighted_limits::LoadBounds;
use super::{Packing, Score, is_lower_penalty};
use crate::Result;
use crate::runtime::memory;
use crate::runtime::rng::Rng;
use crate::sample::collect_members;
use rand::{RngExt, SeedableRng};

/// The maximum number of rows in one step, which evaluates `2^MAX_STEP_ROWS` subsets.
const MAX_STEP_ROWS: usize = 12;
/// The work of a step is its number of subsets, plus `k`, plus this value for its distances.
const WORK_PER_STEP: usize = 256;

/// Progress is a decrease of the lowest penalty to this fraction. It bounds the total work, and prevents a
/// negligible improvement from keeping all of the moves that preceded it.
const PROGRESS_FACTOR: f64 = 0.9;
/// The increase of a cluster's multiplier after a failed step. Multipliers start at 1.
const MULTIPLIER_INCREMENT: f64 = 0.1;

/// The function of a cluster's violation that a step minimizes.
#[derive(Clone, Copy)]
pub(super) enum PenaltyShape {
    /// The square, which spreads a violation over the clusters until their slack absorbs it.
    Convex,
    /// The square root, which prefers exact fits and concentrates the violation, for bounds without slack.
    Concave,
}

/// Lowers the penalty of `packing` for `bounds`, and uses the inertia only to break ties. Stops after
/// `max_stalled_work` without progress.
pub(super) fn repartition_clusters(
    packing: &mut Packing,
    bounds: &LoadBounds,
    shape: PenaltyShape,
    max_stalled_work: usize,
) -> Result<()> {
    let mut best_penalty = bounds.sum_penalties(&packing.loads);
    if best_penalty == 0.0 {
        return Ok(());
    }
    let k = packing.loads.len();
    let mut members = collect_members(&packing.data, &packing.labels, k, &Vec::from_iter(0..k))?;
    members.iter_mut().for_each(|rows| rows.retain(|&row| packing.supplies.get(row as usize) > 0));
    let mut best_labels = memory::concat(&[&packing.labels])?;
    let mut search =
        Search { packing, bounds, members, multipliers: vec![1.0; k], rng: Rng::seed_from_u64(0), shape };

    let mut stalled_work = 0;
    while k > 1 && best_penalty > 0.0 && stalled_work < max_stalled_work {
        for cluster in bounds.find_violated_clusters(&search.packing.loads) {
            stalled_work += search.run_step(cluster)?;
        }
        let penalty = bounds.sum_penalties(&search.packing.loads);
        if penalty < PROGRESS_FACTOR * best_penalty {
            best_penalty = penalty;
            best_labels.copy_from_slice(&search.packing.labels);
            stalled_work = 0;
        }
    }
    packing.loads = packing.supplies.sum_by_label(&packing.data, &best_labels, k)?;
    packing.labels = best_labels;
    Ok(())
}

struct Search<'a, 'b> {
    packing: &'a mut Packing<'b>,
    bounds: &'a LoadBounds,
    /// The rows of positive supply in each cluster.
    members: Vec<Vec<u32>>,
    shape: PenaltyShape,
    multipliers: Vec<f64>,
    rng: Rng,
}

impl Search<'_, '_> {
    /// Repartitions random rows of `cluster` and of a random partner, and returns the work done.
    fn run_step(&mut self, cluster: usize) -> Result<usize> {
        let violation = self.bounds.compute_violation(cluster, self.packing.loads[cluster]);
        if violation == 0 {
            return Ok(1);
        }
        let clusters = [cluster, self.select_partner(cluster, violation > 0)];
        let partner_count = self.members[clusters[1]].len().min(MAX_STEP_ROWS / 2);
        let mut rows = self.remove_random_members(cluster, MAX_STEP_ROWS - partner_count);
        rows.extend(self.remove_random_members(clusters[1], MAX_STEP_ROWS - rows.len()));
        let subset = self.find_best_subset(&rows, clusters)?;
        if subset == 0 {
            self.multipliers[cluster] += MULTIPLIER_INCREMENT;
        }
        for (index, &row) in rows.iter().enumerate() {
            let is_in_partner = self.packing.labels[row as usize] as usize != cluster;
            let is_moved = subset >> index & 1 == 1;
            let destination = clusters[usize::from(is_in_partner != is_moved)];
            self.packing.move_row(row, destination);
            self.members[destination].push(row);
        }
        Ok((1 << rows.len()) + self.members.len() + WORK_PER_STEP)
    }

    /// Draws another cluster: in half of the steps uniformly, and otherwise in proportion to the supply that
    /// it can accept from an overfull `cluster`, or give to an underfull one.
    fn select_partner(&mut self, cluster: usize, is_overfull: bool) -> usize {
        let loads = &self.packing.loads;
        let k = loads.len();
        let compute_slack = |other: usize| match is_overfull {
            true => (self.bounds.upper[other] - loads[other]).max(0) as f64,
            false => (loads[other] - self.bounds.lower[other]).max(0) as f64,
        };
        let uniform_partner = (cluster + self.rng.random_range(1..k)) % k;
        if self.rng.random_bool(0.5) {
            return uniform_partner;
        }
        let mut position = self.rng.random::<f64>() * (0..k).map(compute_slack).sum::<f64>();
        let partner = (0..k).find(|&other| {
            position -= compute_slack(other);
            position < 0.0
        });
        partner.unwrap_or(uniform_partner)
    }

    #[inline]
    fn compute_step_penalty(&self, cluster: usize, load: i64) -> f64 {
        let violation = self.bounds.compute_violation(cluster, load).abs() as f64;
        let penalty = match self.shape {
            PenaltyShape::Convex => violation * violation,
            PenaltyShape::Concave => violation.sqrt(),
        };
        self.multipliers[cluster] * penalty
    }

    fn remove_random_members(&mut self, cluster: usize, max_count: usize) -> Vec<u32> {
        let members = &mut self.members[cluster];
        let count = max_count.min(members.len());
        (0..count).map(|_| members.swap_remove(self.rng.random_range(0..members.len()))).collect()
    }

    /// Returns the bit mask of the `rows` that should change between the two `clusters`. It is 0 if no subset
    /// lowers the penalty.
    fn find_best_subset(&self, rows: &[u32], clusters: [usize; 2]) -> Result<usize> {
        let Packing { labels, loads, supplies, .. } = &*self.packing;
        let compute_penalty = |amount: i64| {
            let [first, second] = clusters;
            self.compute_step_penalty(first, loads[first] - amount)
                + self.compute_step_penalty(second, loads[second] + amount)
        };
        // For each subset, the net supply that leaves `clusters[0]`, and the change in inertia.
        let mut transfers = Vec::with_capacity(1 << rows.len());
        transfers.push((0, 0.0));
        for (&row, costs) in rows.iter().zip(self.packing.compute_costs(rows, &clusters)?.chunks(2)) {
            let sign = if labels[row as usize] as usize == clusters[0] { 1 } else { -1 };
            let row_amount = sign * supplies.get(row as usize);
            let row_cost = sign as f64 * (costs[1] - costs[0]);
            for subset in 0..transfers.len() {
                let (amount, cost) = transfers[subset];
                transfers.push((amount + row_amount, cost + row_cost));
            }
        }
        let initial_penalty = compute_penalty(0);
        let mut best_subset = 0;
        let mut best_score = Score::WORST;
        for (subset, &(amount, cost)) in transfers.iter().enumerate() {
            let score = Score { penalty: compute_penalty(amount), cost };
            if is_lower_penalty(score.penalty, initial_penalty) && score.is_better_than(best_score) {
                best_subset = subset;
                best_score = score;
            }
        }
        Ok(best_subset)
    }
}
