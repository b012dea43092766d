//! [`PreparedCenters`]: the centers in the formats of a plan's scorers, for every kind of search.
//!
//! A search for nearest centers runs in stages of increasing precision and cost:
//!
//! ```text
//! pending = all rows
//! for stage in [int16, int8, float32, float64 scan], as far as the plan has them:
//!     score the pending rows, and rerank their candidates in float64
//!     pending = the rows with a candidate overflow
//! ```

use super::int16_scorer::Int16Scorer;
use super::plan::tuning::{self, Mechanism};
use super::plan::{Plan, ScorerKind, Shape};
use super::prepared_plan::PreparedPlan;
use super::scorer::Scorer;
use crate::Result;
use crate::kernel::f64::tile_distances::ExactCenters;
use crate::kernel::layout::Slots;
use crate::kernel::normalization::Normalization;
use crate::kernel::scorer::float32::Float32Centers;
use crate::kernel::scorer::int8::{ErrorGranularity, Int8Centers};
use crate::kernel::scorer::row_major::RowMajorCenters;
use crate::kernel::scorer::sparse::{SparseCenters, TableElementType};
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;

/// Packed centers. They borrow nothing, and can be searched with any rows of the form that they were planned
/// for: dense in the same precision, or sparse.
pub(super) struct PreparedCenters {
    /// The transform that was applied to the centers, and that must be applied to the rows.
    pub normalization: Normalization,
    int16: Option<Int16Scorer>,
    /// The least precise scorer that bounds distances.
    pub scorer: Scorer,
    fallback: Option<Scorer>,
}

/// One stage of a search.
#[derive(Clone, Copy)]
pub(super) enum Stage<'a> {
    Int16(&'a Int16Scorer),
    Bounded {
        scorer: &'a Scorer,
        /// Whether a more precise scorer follows.
        has_fallback: bool,
    },
    /// Computes the float64 distance to every center that is not yet excluded.
    Float64,
}

impl PreparedCenters {
    /// Packs `centers` for `prepared.plan`. The centers with the indices `duplicates` are never selected.
    pub fn new(prepared: &PreparedPlan, centers: &Matrix, duplicates: &[u32]) -> Result<Self> {
        let PreparedPlan { plan, groups, shape, grid, data, .. } = prepared;
        let hidden = groups.list_hidden_slots(duplicates);
        let slots = Slots { centers: &groups.slot_to_center, masked: &hidden, group_size: plan.group_size };
        let packed =
            Self::without_int16(centers, slots, plan, shape, &data.dataset.normalization, data.exec)?;
        debug_assert!(grid.is_none() || groups.len() == 1);
        let int16 = grid.as_ref().map(|grid| Int16Scorer::pack(centers, &hidden, grid, shape)).transpose()?;
        Ok(Self { int16, ..packed })
    }

    /// Packs `centers` into `slots` for the scorers of `plan` that bound distances, which needs no rows.
    pub fn without_int16(
        centers: &Matrix,
        slots: Slots,
        plan: &Plan,
        shape: &Shape,
        normalization: &Normalization,
        exec: &Exec,
    ) -> Result<Self> {
        let pack_float32 = || Float32Centers::pack(centers, slots, normalization, exec);
        let pack_int8 = |floats: &Float32Centers| {
            let is_per_center =
                shape.dim >= tuning::INT8_LONG_ROW_DIM && shape.is_enabled(Mechanism::Int8CenterErrors);
            let granularity =
                if is_per_center { ErrorGranularity::ByCenter } else { ErrorGranularity::ByGroup };
            Int8Centers::pack(floats, slots, granularity, exec).map(Scorer::Int8)
        };
        let pack_sparse = |element_type| {
            SparseCenters::pack(centers, slots, element_type, normalization, exec).map(Scorer::Sparse)
        };
        let pack_floats = |kind: Option<ScorerKind>| match kind {
            Some(ScorerKind::RowMajor) => {
                RowMajorCenters::pack(centers, slots, normalization, exec).map(Scorer::RowMajor)
            }
            _ => pack_float32().map(Scorer::Float32),
        };
        let mut fallback = None;
        let scorer = match plan.scorer {
            ScorerKind::Float32 | ScorerKind::RowMajor => pack_floats(Some(plan.scorer))?,
            ScorerKind::Int16 => pack_floats(plan.fallback)?,
            ScorerKind::Int8 => {
                fallback = plan.fallback.map(|_| pack_floats(plan.fallback)).transpose()?;
                match &fallback {
                    Some(Scorer::Float32(floats)) => pack_int8(floats)?,
                    _ => pack_int8(&pack_float32()?)?,
                }
            }
            ScorerKind::SparseFloat32 => pack_sparse(TableElementType::Float32)?,
            ScorerKind::SparseInt16 => pack_sparse(TableElementType::Int16)?,
        };
        Ok(Self { normalization: normalization.clone(), int16: None, scorer, fallback })
    }

    /// Calls `run_stage` with each stage in order, for as long as it returns that rows are still pending.
    pub fn run_stages(&self, mut run_stage: impl FnMut(Stage) -> Result<bool>) -> Result<()> {
        let stages = [
            self.int16.as_ref().map(Stage::Int16),
            Some(Stage::Bounded { scorer: &self.scorer, has_fallback: self.fallback.is_some() }),
            self.fallback.as_ref().map(|scorer| Stage::Bounded { scorer, has_fallback: false }),
            Some(Stage::Float64),
        ];
        for stage in stages.into_iter().flatten() {
            if !run_stage(stage)? {
                break;
            }
        }
        Ok(())
    }

    /// Prepares `centers` for float64 reranking, reusing the squared norms from packing if available.
    pub fn to_exact<'a>(&self, centers: &'a Matrix) -> ExactCenters<'a> {
        match &self.scorer {
            Scorer::Sparse(SparseCenters { squared_norms: Some(norms), .. }) => {
                ExactCenters::with_norms(centers, norms)
            }
            _ => ExactCenters::new(centers),
        }
    }
}
