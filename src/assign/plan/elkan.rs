//! The planner's rules for [`Pruning::Elkan`], whose bounds share the memory budget with the int8 copy.

use super::tuning::{self, Mechanism};
use super::{Plan, Planner, Pruning, ScorerKind, ScorerStats, Shape, Storage, Usage};
use crate::kernel::LANES;
use crate::kernel::bound_table::CodeVector;

impl Shape {
    /// Returns the bytes of the 16-bit bounds for `group_count` groups.
    pub(super) fn compute_bound_table_bytes(&self, group_count: usize) -> usize {
        self.n_rows * group_count.div_ceil(LANES) * size_of::<CodeVector>()
    }

    /// Returns the most listed pairs of a row that cost less than scoring all centers in a tile.
    pub fn compute_max_listed_pairs(&self) -> usize {
        ((self.k as f32 / self.cost_model.listed_pair_cost) as usize).max(tuning::MIN_LISTED_PAIR_LIMIT)
    }

    fn suits_elkan(&self, k: usize) -> bool {
        self.storage == Storage::Memory
            && tuning::is_wide_enough_for_elkan(self.dim, k)
            && self.is_enabled(Mechanism::Elkan)
    }
}

impl Planner {
    /// Returns a plan with [`Pruning::Elkan`] if the rows are wide, and if the int8 copy leaves enough memory
    /// for small groups.
    pub(super) fn plan_elkan(&self) -> Option<Plan> {
        let shape = self.shape;
        let is_suitable = self.usage == Usage::Iterate
            && shape.suits_elkan(shape.k)
            && self.stats.elkan_overhead <= Some(tuning::ELKAN_MAX_OVERHEAD);
        // The overhead of int8 centers does not apply, because the candidates are scored again in int16.
        let stats = ScorerStats { int8_overhead: None, ..self.stats };
        let copied_rows = Self { stats, ..*self }.plan_int8_rows().filter(|_| is_suitable)?;
        let free_bytes = self.available_bytes - shape.compute_copy_bytes(ScorerKind::Int8, copied_rows);
        let fits =
            |group_size: &usize| shape.compute_bound_table_bytes(shape.k.div_ceil(*group_size)) <= free_bytes;
        Some(Plan {
            scorer: ScorerKind::Int8,
            fallback: Some(self.select_float_scorer()),
            pruning: Pruning::Elkan,
            group_size: (1..=tuning::ELKAN_MAX_GROUP_SIZE).find(fits)?,
            copied_rows,
        })
    }

    /// Returns the number of dataset rows that an int8 copy may hold. A partial copy leaves up to half of the
    /// memory for bounds, which save more time per byte.
    pub(super) fn compute_max_int8_rows(&self) -> usize {
        let shape = self.shape;
        let row_bytes = shape.compute_copy_bytes(ScorerKind::Int8, 1);
        if shape.dataset_rows * row_bytes <= self.available_bytes {
            return shape.dataset_rows;
        }
        let k = if let Usage::Seeding { total_seeds, .. } = self.usage { total_seeds } else { shape.k };
        let bound_bytes = if shape.suits_elkan(k) { shape.compute_bound_table_bytes(k) } else { 0 };
        (self.available_bytes - bound_bytes.min(self.available_bytes / 2)) / row_bytes
    }
}
