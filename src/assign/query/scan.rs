//! Repeated scans of all rows against changing centers, which range and minimum-cost searches share. They use
//! one scorer or the projection, and compute its ambiguous pairs in float64.

use crate::Result;
use crate::assign::encode::{RowSelection, StripCopy, VisitStrips};
use crate::assign::plan::memory_budget::Reservation;
use crate::assign::plan::{ScorerKind, ScorerStats, Usage};
use crate::assign::prepared::PreparedCenters;
use crate::assign::prepared_plan::PreparedPlan;
use crate::assign::probe::select_plan;
use crate::assign::projection::ProjectedCenters;
use crate::assign::projection::probe::ProbeQuery;
use crate::assign::projection::scan::ScanDirections;
use crate::assign::scorer::Scorer;
use crate::assign::workspace::FitData;
use crate::data::View;
use crate::kernel::f64::tile_distances::ExactCenters;
use crate::kernel::scorer::float32;
use crate::kernel::{LANES, TILE};
use crate::runtime::matrix::Matrix;
use std::ops::Range;

/// The state that all passes over the same rows share.
pub(super) struct RowScan<'a> {
    data: FitData<'a>,
    stats: ScorerStats,
    /// The rows as float32 strips. `None` until a plan requests the copy.
    copy: Option<(StripCopy, Reservation<'a>)>,
    directions: ScanDirections,
}

/// The candidate seeds or centers of one pass, with the rows to scan.
pub(crate) struct PackedCandidates<'a> {
    prepared: PreparedPlan<'a>,
    centers: PreparedCenters,
    pub(super) exact: ExactCenters<'a>,
    copy: Option<&'a StripCopy>,
    /// `Some` if the projection replaces the scorer.
    pub(super) projected: Option<ProjectedCenters>,
}

impl<'a> RowScan<'a> {
    pub fn new(data: FitData<'a>) -> Self {
        Self { data, stats: ScorerStats::default(), copy: None, directions: ScanDirections::Unknown }
    }

    /// Makes the next pass probe the projection again.
    pub fn reset_directions(&mut self) {
        self.directions = ScanDirections::Unknown;
    }

    /// Selects a plan for `usage` and packs `points` for one pass. `query` resembles the searches of that
    /// pass.
    pub fn pack<'b>(
        &'b mut self,
        points: &'b Matrix,
        usage: Usage,
        query: ProbeQuery,
    ) -> Result<PackedCandidates<'b>> {
        let mut prepared = select_plan(self.data, points, usage, &mut self.stats)?;
        let is_float32 = prepared.plan.scorer == ScorerKind::Float32;
        if is_float32 && prepared.plan.copied_rows > 0 && self.copy.is_none() {
            let copy = StripCopy::from_float32(&self.data, prepared.plan.copied_rows)?;
            self.copy = prepared.reservation.take().map(|reservation| (copy, reservation));
        }
        let centers = PreparedCenters::new(&prepared, points, &[])?;
        // Like int8, the projection yields no distance by itself, so a range search returns the same values
        // with either.
        let projected = match prepared.plan.scorer {
            ScorerKind::Int8 => self.directions.project_centers(&self.data, points, usage, query)?,
            _ => None,
        };
        let copy = self.copy.as_ref().filter(|_| is_float32).map(|(copy, _)| copy);
        Ok(PackedCandidates { exact: centers.to_exact(points), prepared, centers, copy, projected })
    }
}

impl<'a> PackedCandidates<'a> {
    pub(super) fn scorer(&self) -> &Scorer {
        &self.centers.scorer
    }

    pub(super) fn view(&self) -> &View<'a> {
        &self.prepared.data.view
    }

    /// Calls `visit` with each tile of `rows`, in the scorer's format. `rows.start` must be a multiple of
    /// `LANES`.
    pub(super) fn for_each_tile(&self, rows: Range<usize>, visit: &mut VisitStrips) -> Result<()> {
        let view = self.view();
        let Some(strips) = self.copy.and_then(|copy| copy.get(rows.clone())) else {
            let int8_rows = self.prepared.data.workspace.int8_rows();
            let selection = RowSelection::from_range(view, rows);
            return self.scorer().for_each_tile(&self.centers.normalization, int8_rows, selection, visit);
        };
        let mut tiles = strips.chunks(TILE / LANES * float32::strip_len(view.dim)).enumerate();
        tiles.try_for_each(|(tile, strips)| {
            view.exec.check_cancelled().and_then(|()| visit(tile * TILE, strips))
        })
    }
}
