//! Range searches, minimum-cost searches and estimates that prune by projection. They scan the same dataset
//! many times, with changing centers, so one set of directions serves many passes.

use super::ProjectedCenters;
use super::probe::{ProbeQuery, is_viable, probe_projection};
use super::search::{ProjectedSearch, SearchGoal};
use crate::Result;
use crate::assign::estimate::NearestEstimate;
use crate::assign::plan::Usage;
use crate::assign::row_candidates::CandidatesByRow;
use crate::assign::workspace::FitData;
use crate::data::View;
use crate::kernel::error_bound::MAX_LOWER_BOUND;
use crate::kernel::projection::basis::Basis;
use crate::kernel::projection::prices::PricedTree;
use crate::kernel::query::min_cost::PackedPrices;
use crate::runtime::matrix::Matrix;
use std::ops::Range;

/// The most centers that a margin selects for a row, about as many as in the search with a scorer.
const MAX_MARGIN_CENTERS: usize = 8;

/// The outcome of the last probe of a scan.
#[derive(Default)]
pub(in crate::assign) enum ScanDirections {
    #[default]
    Unknown,
    Rejected,
    Selected(Basis),
}

impl ScanDirections {
    /// Returns the projection of `centers` if it is estimated to be faster than the scorer. Runs a probe with
    /// `query` if the directions are unknown.
    pub fn project_centers(
        &mut self,
        data: &FitData,
        centers: &Matrix,
        usage: Usage,
        query: ProbeQuery,
    ) -> Result<Option<ProjectedCenters>> {
        let estimator = query.create_estimator(data.shape(centers.len()));
        match self {
            Self::Unknown => {
                let projected = probe_projection(data, centers, usage, query)?;
                *self = projected
                    .as_ref()
                    .map_or(Self::Rejected, |centers| Self::Selected(centers.basis.clone()));
                Ok(projected)
            }
            Self::Selected(basis)
                if is_viable(&estimator, basis.direction_count(), estimator.compute_max_cost()) =>
            {
                ProjectedCenters::from_basis(basis.clone(), data, centers, &[]).map(Some)
            }
            _ => Ok(None),
        }
    }
}

impl ProjectedCenters {
    /// Writes an estimate for each row from `base` to `out`. Returns false if a row is too far from the
    /// others for float32, which leaves its estimate invalid.
    pub(in crate::assign) fn estimate_nearest(
        &self,
        view: &View,
        base: usize,
        out: &mut [NearestEstimate],
    ) -> Result<bool> {
        let search = ProjectedSearch::new(view, self, SearchGoal::Nearest { result_count: 2 });
        let mut is_in_range = true;
        search.for_each_shortlist(base..base + out.len(), None, &mut |row, shortlist| {
            let distances = shortlist.upper_bounds();
            out[row] = NearestEstimate {
                label: shortlist.best_center(),
                nearest_distance: distances[0],
                second_distance: distances[1],
            };
            is_in_range &= distances[1] <= MAX_LOWER_BOUND;
            Ok(())
        })?;
        Ok(is_in_range)
    }

    /// Adds to `candidates` the centers that may be within `squared_limits[i]` of row `base + i`, for each
    /// `i`.
    pub(in crate::assign) fn list_range_candidates(
        &self,
        view: &View,
        base: usize,
        squared_limits: &[f32],
        candidates: &mut CandidatesByRow,
    ) -> Result<()> {
        let search = ProjectedSearch::new(view, self, SearchGoal::Range { squared_limits });
        search
            .for_each_shortlist(base..base + squared_limits.len(), None, &mut |row, shortlist| {
                shortlist
                    .prune_centers()
                    .iter()
                    .for_each(|listed| candidates.push(row as u32, listed.center));
                Ok(())
            })
            .map(drop)
    }
}

/// Projected centers with prices.
pub(in crate::assign) struct PricedProjection<'a> {
    centers: &'a ProjectedCenters,
    tree: PricedTree,
    margins: Vec<f32>,
}

impl<'a> PricedProjection<'a> {
    /// Returns `None` if `prices` are too large for the scores of the projection.
    pub fn new(centers: &'a ProjectedCenters, prices: &PackedPrices) -> Option<Self> {
        Some(Self { centers, tree: PricedTree::new(&centers.tree, prices)?, margins: prices.margins.clone() })
    }

    /// Writes a low-cost center for each of `rows` to `best_centers`. Adds to `candidates` the other centers
    /// whose cost may be lower, or within the margin. Row indices are relative to `rows.start`.
    pub fn list_candidates(
        &self,
        view: &View,
        rows: Range<usize>,
        best_centers: &mut [u32],
        candidates: &mut CandidatesByRow,
    ) -> Result<()> {
        let goal = SearchGoal::MinCost {
            tree: &self.tree,
            margins: &self.margins,
            result_count: MAX_MARGIN_CENTERS,
        };
        ProjectedSearch::new(view, self.centers, goal)
            .for_each_shortlist(rows, None, &mut |row, shortlist| {
                best_centers[row] = shortlist.best_center();
                let others =
                    shortlist.prune_centers().iter().filter(|listed| listed.center != best_centers[row]);
                others.for_each(|listed| candidates.push(row as u32, listed.center));
                Ok(())
            })
            .map(drop)
    }
}
