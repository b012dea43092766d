//! The planner's cost model for repeated int16 passes, in estimated cycles per row.

use super::Planner;
use super::tuning::{self, Mechanism};
use crate::kernel::scorer::int16;
use crate::kernel::{LANES, QUAD};

impl Planner {
    fn estimate_int16_score_cycles(&self) -> f32 {
        let words = int16::strip_len(self.shape.dim) as f32;
        let products_per_score = words + words.max(tuning::INT16_MIN_RANKING_PRODUCTS);
        self.shape.k.next_multiple_of(QUAD) as f32 * products_per_score / self.shape.cost_model.int16_rate
    }

    /// Whether int16 passes keep bounds and skip the rows that they prune. With enough centers for groups,
    /// another scorer takes over instead.
    pub(super) fn keeps_int16_bounds(&self) -> bool {
        self.estimate_int16_score_cycles() >= tuning::INT16_BOUNDS_MIN_CYCLES
            && self.compute_group_count() == 1
            && self.shape.is_enabled(Mechanism::Int16Bounds)
    }

    /// Whether a scorer that gathers the active rows from a row-major source would be faster than int16.
    /// Returns `false` until `active_fraction` has been measured.
    pub(super) fn is_gathering_faster(&self) -> bool {
        let Some(active_fraction) =
            self.stats.active_fraction.filter(|_| self.shape.is_enabled(Mechanism::Bounds))
        else {
            return false;
        };
        let words = int16::strip_len(self.shape.dim) as f32;
        let load_cycles = words / LANES as f32 * tuning::CACHE_LINE_LOAD_CYCLES;
        let full_pass_cycles = self.estimate_int16_score_cycles() + load_cycles;
        let int16_cycles = if self.keeps_int16_bounds() {
            // A strip is loaded if any of its rows is active.
            let loaded_fraction = 1.0 - (1.0 - active_fraction).powi(LANES as i32);
            let row_cycles = self.estimate_int16_score_cycles() + words * tuning::LANE_COPY_CYCLES;
            tuning::BOUND_UPDATE_CYCLES + active_fraction * row_cycles + loaded_fraction * load_cycles
        } else {
            full_pass_cycles
        };
        // An active row is gathered for `group_visits` groups, and scored in int8 if suitable, otherwise in
        // float32.
        let group_visits = (self.compute_group_count() as f32).sqrt();
        let int8_cost = self.shape.cost_model.int8_cost.filter(|_| self.is_int8_suitable());
        let score_cycles = int8_cost.unwrap_or(tuning::FLOAT32_COST) * full_pass_cycles;
        let gather_cycles =
            tuning::GATHER_CYCLES_PER_ROW + tuning::GATHER_CYCLES_PER_COLUMN * self.shape.dim as f32;
        let active_row_cycles = group_visits * gather_cycles + score_cycles / group_visits;
        let rerank_cycles =
            self.stats.int16_overhead.unwrap_or(0.0) * tuning::AMBIGUOUS_ROW_COST * active_row_cycles;
        tuning::BOUND_UPDATE_CYCLES + active_fraction * active_row_cycles
            < tuning::BOUNDS_MAX_COST_RATIO * (int16_cycles + rerank_cycles)
    }
}
