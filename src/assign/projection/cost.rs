//! Estimates the cost of a search by projection from its counted work. Costs are in float32 multiply-adds.

use super::directions;
use crate::assign::plan::Shape;
use crate::assign::plan::work::WorkCounters;
use crate::kernel::{ByteProducts, detect_byte_products};

/// Maximum cost of a pass by projection, relative to a full scan. The margin covers the sampling error. It
/// also applies to Lloyd's algorithm: while many rows move, bounds on groups of centers prune little.
const MAX_COST_RATIO: f32 = 0.85;
/// Bounds replace the projection once a pass moves less than this fraction of the rows. They then cost less
/// per pass, which amortizes the full scan that initializes them.
const MIN_MOVED_FRACTION: f32 = 0.004;

/// Cost per column of a quantized score, including the rerank of ambiguous rows.
const COLUMN_COST_WITH_16_BIT_SUMS: f32 = 0.6;
const COLUMN_COST_WITH_32_BIT_SUMS: f32 = 0.35;
/// Cost per column of reading a row and converting it to a strip.
const LOAD_COST: f32 = 16.0;
/// Cost of sorting a point and traversing the tree.
const POINT_COST: f32 = 4000.0;
/// Cost of ranking one score, in either kind of search.
const RANKING_COST: f32 = 6.0;
/// Cost of appending a candidate to the list of a row, and of reading it again.
const LISTING_COST: f32 = 60.0;
/// Cost of the distance of a listed pair, which is limited by loads: per column, and per pair.
const DISTANCE_COLUMN_COST: f32 = 6.0;
const DISTANCE_PAIR_COST: f32 = 1000.0;

/// The estimated cost of a search for one row.
pub(super) struct SearchCost {
    pub total: f32,
    /// The cost of the candidates' distances, relative to that of projecting and scoring.
    pub candidate_ratio: f32,
}

pub(super) struct CostEstimator {
    pub shape: Shape,
    pub result_count: usize,
}

impl CostEstimator {
    /// Returns the cost per row of scoring all centers with the fastest scorer of the instruction set.
    pub fn estimate_full_scan(&self) -> f32 {
        let column_cost = match detect_byte_products() {
            ByteProducts::None | ByteProducts::Into16Bits => COLUMN_COST_WITH_16_BIT_SUMS,
            ByteProducts::Into32Bits | ByteProducts::Into32BitsByEvex => COLUMN_COST_WITH_32_BIT_SUMS,
        };
        let dim = self.shape.dim as f32;
        let rerank_cost = (self.result_count - 1) as f32 * self.estimate_distance();
        LOAD_COST * dim + self.shape.k as f32 * (column_cost * dim + RANKING_COST) + rerank_cost
    }

    /// Returns the cost per row above which another plan is faster.
    pub fn compute_max_cost(&self) -> f32 {
        MAX_COST_RATIO * self.estimate_full_scan()
    }

    fn estimate_distance(&self) -> f32 {
        DISTANCE_PAIR_COST + DISTANCE_COLUMN_COST * self.shape.dim as f32
    }

    /// Returns the cost per row of a search that did `work` for `row_count` rows.
    pub fn estimate_search(
        &self,
        direction_count: usize,
        work: WorkCounters,
        row_count: usize,
    ) -> SearchCost {
        let dim = self.shape.dim as f32;
        let scored_count = work.scored as f32 / row_count as f32;
        let distance_count = (work.rescored + work.reranked) as f32 / row_count as f32;
        let candidate_count = (distance_count - self.result_count as f32).max(0.0);
        // The nearest centers need a float32 distance, and in a top-k search also a float64 distance.
        let result_cost = (2 * self.result_count - 1) as f32 * self.estimate_distance();
        let fixed_cost = POINT_COST + LOAD_COST * dim + result_cost + RANKING_COST * scored_count;
        let projection_cost = direction_count as f32 * (dim + scored_count);
        let candidate_cost = candidate_count * self.estimate_distance();
        SearchCost {
            total: fixed_cost + projection_cost + candidate_cost,
            candidate_ratio: candidate_cost / projection_cost,
        }
    }

    /// Returns the total cost of a trial with `row_count` rows, if it prunes nothing.
    pub fn estimate_trial(&self, direction_count: usize, row_count: usize) -> f32 {
        let Shape { dim, k, .. } = self.shape;
        let point_cost = POINT_COST + (3.0 * LOAD_COST + direction_count as f32) * dim as f32;
        // Both steps of the search score every pair.
        let pair_cost = 2.0 * direction_count as f32 + LISTING_COST;
        let search_cost = (k + row_count) as f32 * point_cost + (row_count * k) as f32 * pair_cost;
        directions::estimate_cost(k, dim, direction_count) as f32 + search_cost
    }
}

/// Whether the next pass of Lloyd's algorithm should use the projection, given the `work` of the previous
/// one.
pub(in crate::assign) fn should_project_again(
    shape: Shape,
    direction_count: usize,
    work: WorkCounters,
) -> bool {
    let estimator = CostEstimator { shape, result_count: 1 };
    // While most rows move, their previous labels give loose cutoffs, so the work is not yet typical.
    let moved_fraction = work.moved as f32 / shape.n_rows as f32;
    let max_cost = estimator.compute_max_cost() + moved_fraction * estimator.estimate_full_scan();
    moved_fraction >= MIN_MOVED_FRACTION
        && estimator.estimate_search(direction_count, work, shape.n_rows).total <= max_cost
}
