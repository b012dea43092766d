//! Local search that brings the loads of whole rows within their bounds, and then lowers the inertia.
//!
//! Each method runs only if the previous ones leave a violation:
//!
//! 1. [`chains`] moves and swaps rows near the [`boundaries`] of neighboring clusters, at a low inertia.
//! 2. [`exhaustive`] searches all assignments, if there are few rows.
//! 3. [`repartition`] divides rows anew between any two clusters, however distant.
//! 4. If a violation would be an error, longer searches follow, from the current and from [`greedy`] labels.
//!
//! The searches are sequential and have work limits that depend only on the input, so the result does not
//! depend on the thread count. Their passes over the data are parallel.

mod boundaries;
mod chains;
mod exhaustive;
mod greedy;
mod repartition;

use super::limits::Supplies;
use super::weighted_limits::LoadBounds;
use crate::Result;
use crate::assign::FitData;
use crate::kernel::f64::tile_distances::{ExactCenters, compute_pair_distances};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::stats::inertia::compute_inertia;
use boundaries::BoundaryGraph;
use repartition::{PenaltyShape, repartition_clusters};

/// Penalties that differ by less than this fraction are equal. Decimal weights with equal sums have slightly
/// different sums of supplies.
const PENALTY_TOLERANCE: f64 = 1e-6;
/// Costs that differ by less than this fraction are equal, because they depend on the order of summation.
const COST_TOLERANCE: f64 = 1e-12;
/// The maximum number of boundary graphs in one search. Each costs one pass over the data.
const MAX_GRAPH_BUILDS: usize = 8;
/// The local search on the inertia builds another graph only if the last one lowered it by this fraction.
const MIN_RELATIVE_SAVING: f64 = 1e-3;

/// The work without progress after which a repartition stops: about 10 ms, or 0.3 s as a last resort.
const MAX_STALLED_WORK: usize = 1 << 21;
const MAX_STALLED_WORK_AS_LAST_RESORT: usize = 1 << 26;

/// The quality of an assignment. The penalty takes precedence over the cost.
#[derive(Clone, Copy)]
pub(super) struct Score {
    /// The sum of the squared violations of the load bounds.
    pub penalty: f64,
    /// The inertia, or its change.
    pub cost: f64,
}

impl Score {
    pub const WORST: Self = Self { penalty: f64::INFINITY, cost: f64::INFINITY };

    #[inline]
    pub fn is_better_than(self, other: Self) -> bool {
        let is_cheaper = self.cost + COST_TOLERANCE * self.cost.abs() < other.cost;
        is_lower_penalty(self.penalty, other.penalty)
            || is_cheaper && !is_lower_penalty(other.penalty, self.penalty)
    }
}

#[inline]
fn is_lower_penalty(penalty: f64, other: f64) -> bool {
    penalty < other * (1.0 - PENALTY_TOLERANCE)
}

/// An assignment of whole rows to fixed centers, with its loads. Rows of zero supply are never moved.
pub(super) struct Packing<'a> {
    data: FitData<'a>,
    centers: ExactCenters<'a>,
    supplies: Supplies<'a>,
    pub labels: Vec<u32>,
    pub loads: Vec<i64>,
}

impl<'a> Packing<'a> {
    pub fn new(
        data: FitData<'a>,
        centers: &'a Matrix,
        supplies: Supplies<'a>,
        labels: Vec<u32>,
    ) -> Result<Self> {
        let loads = supplies.sum_by_label(&data, &labels, centers.len())?;
        Ok(Self { data, centers: ExactCenters::new(centers), supplies, labels, loads })
    }

    pub fn compute_score(&self, bounds: &LoadBounds) -> Result<Score> {
        Ok(Score { penalty: bounds.sum_penalties(&self.loads), cost: self.compute_inertia()? })
    }

    fn compute_inertia(&self) -> Result<f64> {
        Ok(compute_inertia(&self.data, &self.labels, self.centers.centers)?.total())
    }

    fn move_row(&mut self, row: u32, cluster: usize) {
        let supply = self.supplies.get(row as usize);
        let previous = std::mem::replace(&mut self.labels[row as usize], cluster as u32);
        self.loads[previous as usize] -= supply;
        self.loads[cluster] += supply;
    }

    fn iter_movable_rows(&self) -> impl Iterator<Item = u32> {
        (0..self.labels.len() as u32).filter(|&row| self.supplies.get(row as usize) > 0)
    }

    /// Returns the weighted squared distances as a row-major matrix of shape `(rows.len(), clusters.len())`.
    fn compute_costs(&self, rows: &[u32], clusters: &[usize]) -> Result<Vec<f64>> {
        let mut costs = Vec::new();
        let mut distances = Vec::new();
        self.data.for_each_gathered_tile(0, rows, |offset, tile| {
            let pairs: Vec<(u32, u32)> = (0..tile.len() as u32)
                .flat_map(|index| clusters.iter().map(move |&cluster| (cluster as u32, index)))
                .collect();
            compute_pair_distances(tile, &self.centers, &pairs, &mut distances);
            let get_weight = |index: u32| self.data.weight(rows[offset + index as usize] as usize);
            costs.extend(
                pairs.iter().zip(&distances).map(|(&(_, index), distance)| get_weight(index) * distance),
            );
            Ok(())
        })?;
        Ok(costs)
    }
}

/// The parameters of a repair.
#[derive(Clone, Copy)]
pub(super) struct Repair<'a> {
    /// The bounds to reach at any inertia.
    pub required: &'a LoadBounds,
    /// The bounds to reach by exchanges between neighboring clusters.
    pub preferred: &'a LoadBounds,
    /// The prices that define the cluster boundaries.
    pub prices: &'a [f64],
    /// Whether a remaining violation would be an error, which justifies a longer search.
    pub is_last_resort: bool,
}

impl Repair<'_> {
    /// Moves rows until the loads are within the bounds, or no method finds an improvement.
    pub fn reduce_violations(&self, packing: &mut Packing) -> Result<()> {
        self.apply_chains(packing)?;
        if self.is_satisfied(packing) || exhaustive::search_assignments(packing, self.preferred)? {
            return Ok(());
        }
        if !self.is_last_resort {
            return repartition_clusters(packing, self.required, PenaltyShape::Convex, MAX_STALLED_WORK);
        }
        self.run_long_searches(packing)?;
        if !self.is_satisfied(packing) {
            let labels = memory::concat(&[&packing.labels])?;
            let mut restart = Packing::new(packing.data, packing.centers.centers, packing.supplies, labels)?;
            greedy::assign_heaviest_first(&mut restart, self.required)?;
            self.run_long_searches(&mut restart)?;
            if self.required.sum_penalties(&restart.loads) < self.required.sum_penalties(&packing.loads) {
                *packing = restart;
            }
        }
        Ok(())
    }

    fn is_satisfied(&self, packing: &Packing) -> bool {
        self.required.sum_penalties(&packing.loads) == 0.0
    }

    fn run_long_searches(&self, packing: &mut Packing) -> Result<()> {
        for shape in [PenaltyShape::Convex, PenaltyShape::Concave] {
            repartition_clusters(packing, self.required, shape, MAX_STALLED_WORK_AS_LAST_RESORT)?;
        }
        Ok(())
    }

    /// Lowers the inertia without increasing the penalty.
    pub fn minimize_cost(&self, packing: &mut Packing) -> Result<()> {
        let inertia = packing.compute_inertia()?;
        for _ in 0..MAX_GRAPH_BUILDS {
            let graph = BoundaryGraph::new(packing, self.prices)?;
            if graph.apply_improving_exchanges(packing, self.preferred)? <= MIN_RELATIVE_SAVING * inertia {
                break;
            }
        }
        exhaustive::search_assignments(packing, self.preferred).map(drop)
    }

    fn apply_chains(&self, packing: &mut Packing) -> Result<()> {
        let mut work_budget = chains::compute_work_budget(packing.loads.len());
        let mut previous_penalty = f64::INFINITY;
        for _ in 0..MAX_GRAPH_BUILDS {
            let penalty = self.preferred.sum_penalties(&packing.loads);
            if penalty == 0.0 || work_budget == 0 || !is_lower_penalty(penalty, previous_penalty) {
                break;
            }
            previous_penalty = penalty;
            let graph = BoundaryGraph::new(packing, self.prices)?;
            chains::apply_chains(&graph, packing, *self, &mut work_budget)?;
        }
        Ok(())
    }
}
