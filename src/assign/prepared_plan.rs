//! A plan with its precomputed state: the center groups and the row copies that its scorer reads.

use super::encode::StripCopy;
use super::grid::Grid;
use super::groups::Groups;
use super::plan::memory_budget::Reservation;
use super::plan::{Plan, Pruning, ScorerKind, Shape};
use super::projection::ProjectedCenters;
use super::workspace::FitData;
use crate::Result;
use crate::kernel::QUAD;
use crate::kernel::scorer::int16;
use crate::runtime::matrix::Matrix;
use std::sync::Arc;

pub(crate) struct PreparedPlan<'a> {
    pub data: FitData<'a>,
    pub shape: Shape,
    pub plan: Plan,
    pub groups: Groups,
    /// `Some` if the scorer is int16.
    pub(super) grid: Option<Arc<Grid>>,
    /// The row copy for the int16 or float32 scorer. May be empty.
    pub(super) copy: StripCopy,
    /// `Some` if the pruning is [`Pruning::Projection`].
    pub(super) projected: Option<ProjectedCenters>,
    pub reservation: Option<Reservation<'a>>,
}

impl<'a> PreparedPlan<'a> {
    /// Builds the groups and the grid but copies no rows, so a probe is inexpensive. Returns `None` if `plan`
    /// needs an int16 grid and none can be fitted.
    pub fn new(data: FitData<'a>, centers: &Matrix, plan: Plan) -> Result<Option<Self>> {
        let grid =
            if plan.scorer == ScorerKind::Int16 { Grid::from_view(&data)?.map(Arc::new) } else { None };
        if plan.scorer == ScorerKind::Int16 && grid.is_none() {
            return Ok(None);
        }
        Ok(Some(Self { grid, ..Self::without_grid(data, centers, plan)? }))
    }

    /// Like [`Self::new`], for a `plan` whose scorer is not int16.
    pub fn without_grid(data: FitData<'a>, centers: &Matrix, plan: Plan) -> Result<Self> {
        let shape = data.shape(centers.len());
        let groups = Groups::from_centers(centers, plan.group_size, data.exec)?;
        let copy = StripCopy::default();
        Ok(Self { data, shape, plan, groups, grid: None, copy, projected: None, reservation: None })
    }

    /// Returns the plan that searches `projected`, the projection of `centers`.
    pub(super) fn from_projection(
        data: FitData<'a>,
        centers: &Matrix,
        projected: ProjectedCenters,
    ) -> Result<Self> {
        let plan = Plan {
            scorer: ScorerKind::Float32,
            fallback: None,
            pruning: Pruning::Projection { direction_count: projected.direction_count() },
            group_size: centers.len().next_multiple_of(QUAD),
            copied_rows: 0,
        };
        Ok(Self { projected: Some(projected), ..Self::without_grid(data, centers, plan)? })
    }

    /// Replaces the scorer with its fallback, and frees the int16 copy. Returns the new plan, or `None` if
    /// there is no fallback.
    pub fn switch_to_fallback(&mut self) -> Option<Plan> {
        self.plan.scorer = self.plan.fallback.take()?;
        if self.grid.take().is_some() {
            self.copy = StripCopy::default();
            self.plan.copied_rows = 0;
            self.reservation = None;
        }
        Some(self.plan)
    }

    /// Reserves the plan's memory and makes its row copies. Returns `None` if a concurrent task has reserved
    /// that memory first.
    pub fn with_copies(mut self) -> Result<Option<Self>> {
        let data = self.data;
        let rows = self.plan.copied_rows;
        self.reservation = data.workspace.budget.try_reserve(self.plan.compute_private_bytes(&self.shape));
        if self.reservation.is_none() {
            return Ok(None);
        }
        if self.plan.scorer == ScorerKind::Int8 {
            data.copy_as_int8(rows)?;
        } else if let Some(grid) = &self.grid {
            self.copy = StripCopy::new(&data, rows, int16::strip_len(data.dim), |rows, out| {
                grid.encode_rows(&data, rows, out)
            })?;
        }
        Ok(Some(self))
    }
}
