//! Branch and bound over all assignments of a few rows, for the lowest penalty and then the lowest inertia.

use super::super::weighted_limits::LoadBounds;
use super::{Packing, Score};
use crate::Result;
use std::cmp::Reverse;

/// With more rows of positive supply, the search rarely completes within `MAX_WORK`.
const MAX_ROWS: usize = 20;
/// The maximum number of visited nodes times `k`, which takes a few milliseconds.
const MAX_WORK: usize = 1 << 20;

/// Replaces the labels with the best ones found, if there are at most `MAX_ROWS` rows to assign. Returns
/// whether the search completed, which proves them optimal.
pub(super) fn search_assignments(packing: &mut Packing, bounds: &LoadBounds) -> Result<bool> {
    let mut rows: Vec<u32> = packing.iter_movable_rows().take(MAX_ROWS + 1).collect();
    if rows.len() > MAX_ROWS {
        return Ok(false);
    }
    // Heavy rows come first, because they violate the bounds closest to the root.
    rows.sort_by_key(|&row| Reverse(packing.supplies.get(row as usize)));
    let k = packing.loads.len();
    let clusters: Vec<usize> = (0..k).collect();
    let costs = packing.compute_costs(&rows, &clusters)?;
    let labels: Vec<usize> = rows.iter().map(|&row| packing.labels[row as usize] as usize).collect();
    let create_level = |(&row, costs): (&u32, &[f64])| {
        let mut choices: Vec<(usize, f64)> = costs.iter().copied().enumerate().collect();
        choices.sort_by(|a, b| a.1.total_cmp(&b.1));
        Level { supply: packing.supplies.get(row as usize), choices }
    };
    let levels: Vec<Level> = rows.iter().zip(costs.chunks(k)).map(create_level).collect();
    let mut search = Search {
        bounds,
        loads: vec![0; k],
        labels: Vec::new(),
        best_score: Score {
            penalty: bounds.sum_penalties(&packing.loads),
            cost: costs.chunks(k).zip(&labels).map(|(costs, &label)| costs[label]).sum(),
        },
        best_labels: labels,
        remaining_nodes: MAX_WORK / k,
    };
    let min_cost = levels.iter().map(|level| level.choices[0].1).sum();
    search.visit_node(&levels, packing.loads.iter().sum(), min_cost);
    rows.iter().zip(search.best_labels).for_each(|(&row, label)| packing.move_row(row, label));
    Ok(search.remaining_nodes > 0)
}

/// One row, which is one level of the search tree.
struct Level {
    supply: i64,
    /// Pairs of cluster and cost, in ascending order of cost.
    choices: Vec<(usize, f64)>,
}

struct Search<'a> {
    bounds: &'a LoadBounds,
    /// The loads and the labels of the rows above the current node.
    loads: Vec<i64>,
    labels: Vec<usize>,
    best_score: Score,
    best_labels: Vec<usize>,
    remaining_nodes: usize,
}

impl Search<'_> {
    /// Assigns the rows of `levels`, whose supplies sum to `remaining_supply`. `min_cost` is the cost if
    /// each of them takes its first choice.
    fn visit_node(&mut self, levels: &[Level], remaining_supply: i64, min_cost: f64) {
        if self.remaining_nodes == 0 {
            return;
        }
        self.remaining_nodes -= 1;
        let bound = Score { penalty: self.compute_min_penalty(remaining_supply), cost: min_cost };
        if !bound.is_better_than(self.best_score) {
            return;
        }
        let Some((level, lower_levels)) = levels.split_first() else {
            self.best_score = bound;
            self.best_labels.clone_from(&self.labels);
            return;
        };
        for &(cluster, cost) in &level.choices {
            self.loads[cluster] += level.supply;
            self.labels.push(cluster);
            self.visit_node(
                lower_levels,
                remaining_supply - level.supply,
                min_cost + (cost - level.choices[0].1),
            );
            self.labels.pop();
            self.loads[cluster] -= level.supply;
        }
    }

    /// Returns a lower bound on the penalty after `remaining_supply` is added. It is exact if that is 0.
    fn compute_min_penalty(&self, remaining_supply: i64) -> f64 {
        if remaining_supply == 0 {
            return self.bounds.sum_penalties(&self.loads);
        }
        let mut excess_penalty = 0.0;
        let mut deficit = 0;
        let mut underfull_count = 0;
        for (cluster, &load) in self.loads.iter().enumerate() {
            let violation = self.bounds.compute_violation(cluster, load);
            excess_penalty += (violation.max(0) as f64).powi(2);
            deficit -= violation.min(0);
            underfull_count += usize::from(violation < 0);
        }
        excess_penalty + ((deficit - remaining_supply).max(0) as f64).powi(2) / underfull_count.max(1) as f64
    }
}
