//! The common interface of the scorers that bound distances. A scorer neither selects a plan nor resolves an
//! ambiguous row.
//!
//! Each scorer approximates the float64 distances, with an error bound derived in
//! [`error_bound`](crate::kernel::error_bound). Given rows and a group of centers, it returns each row's best
//! candidate, distance bounds, and a shortlist of the other candidates that the bounds do not exclude.

use super::encode::{Int8Rows, RowSelection, VisitStrips};
use super::plan::tuning;
use super::prepared_plan::PreparedPlan;
use crate::Result;
use crate::kernel::LANES;
use crate::kernel::error_bound::SPAN;
use crate::kernel::layout::CacheLine;
use crate::kernel::normalization::Normalization;
use crate::kernel::query::min_cost::{self, MinCostCandidates, MinCostQuery};
use crate::kernel::query::range::{self, RangeHits, RangeQuery};
use crate::kernel::query::shortlist::Shortlist;
use crate::kernel::query::top_k::{self, Cutoffs, TopKCandidates, TopKQuery};
use crate::kernel::query::top_k_by_row;
use crate::kernel::query::top1::{self, BestCandidates, PackedCenters, Query};
use crate::kernel::scorer::float32::Float32Centers;
use crate::kernel::scorer::int8::Int8Centers;
use crate::kernel::scorer::row_major::RowMajorCenters;
use crate::kernel::scorer::sparse::{SparseBuffers, SparseCenters};
use crate::runtime::memory::{self, with_scratch};

/// Centers packed in the format of one scorer.
pub(crate) enum Scorer {
    Float32(Float32Centers),
    RowMajor(RowMajorCenters),
    Int8(Int8Centers),
    Sparse(SparseCenters),
}

/// Evaluates `$body` with the packed centers of `$scorer` bound to `$centers`.
macro_rules! with_centers {
    ($scorer:expr, $centers:ident => $body:expr) => {
        match $scorer {
            Scorer::Float32($centers) => $body,
            Scorer::RowMajor($centers) => $body,
            Scorer::Int8($centers) => $body,
            Scorer::Sparse($centers) => $body,
        }
    };
}

impl Scorer {
    /// Returns the maximum number of candidates to shortlist per row and `SPAN` centers.
    pub fn max_candidates(&self, prepared: &PreparedPlan) -> usize {
        match self {
            Self::Int8(_) if prepared.shape.dim < tuning::INT8_LONG_ROW_DIM => 1,
            Self::Int8(_) => tuning::compute_candidate_limit(prepared.plan.group_size.min(SPAN)),
            _ => SPAN,
        }
    }

    /// Like [`Self::max_candidates`], for rows that are scored against every group in order. With many
    /// groups, a later group eliminates most shortlisted candidates.
    pub fn max_candidates_in_full_scan(&self, prepared: &PreparedPlan) -> usize {
        let skips_shortlist =
            matches!(self, Self::Int8(_)) && prepared.groups.len() > tuning::INT8_SHORTLIST_MAX_GROUPS;
        if skips_shortlist { 0 } else { self.max_candidates(prepared) }
    }

    /// Calls `visit` with each tile of `selection`, in the format that the search methods take. The centers
    /// must have been packed with `normalization`, as must `int8_rows`.
    pub(super) fn for_each_tile(
        &self,
        normalization: &Normalization,
        int8_rows: Option<&Int8Rows>,
        selection: RowSelection,
        visit: &mut VisitStrips,
    ) -> Result<()> {
        let RowSelection { view, base, rows } = selection;
        match self {
            Self::Float32(_) => selection.visit_as_float32(normalization, visit),
            Self::Int8(_) => selection.visit_as_int8(normalization, int8_rows, visit),
            Self::RowMajor(centers) => {
                with_scratch!(scores: Vec<CacheLine> => view.for_each_gathered_tile(base, rows, |offset, tile| {
                    let strips = memory::get_scratch_slice(scores, tile.len().div_ceil(LANES) * centers.strip_len())?;
                    centers.compute_strips(tile, normalization, strips);
                    visit(offset, strips)
                }))
            }
            Self::Sparse(centers) => {
                with_scratch!(staged: SparseBuffers => view.for_each_gathered_tile(base, rows, |offset, tile| {
                    visit(offset, centers.compute_strips(tile, normalization, staged)?)
                }))
            }
        }
    }

    /// Updates each row's `best` candidate and appends its other candidates to `shortlist`. See [`top1`].
    pub fn search_top1(&self, query: &Query, best: &mut BestCandidates, shortlist: &mut Shortlist) {
        with_centers!(self, centers => top1::search_nearest(centers, query, best, shortlist))
    }

    /// Appends the rows within `limits` of each center to `hits`, and the undecided pairs to
    /// `ambiguous_pairs`. See [`range`].
    pub fn search_range(
        &self,
        limits: &RangeQuery,
        hits: &mut [RangeHits],
        ambiguous_pairs: &mut Vec<(u32, u32)>,
    ) {
        with_centers!(self, centers => range::search_range(centers, limits, hits, ambiguous_pairs))
    }

    /// Finds the candidates that minimize squared distance plus price. See [`min_cost`].
    pub fn search_min_cost(&self, query: &MinCostQuery, results: &mut MinCostCandidates) {
        with_centers!(self, centers => min_cost::search_min_cost(centers, query, results))
    }

    /// Lists the centers that may be among each row's top k, given `cutoffs`. May reset
    /// `query.typical_distance`. See [`top_k`] and [`top_k_by_row`].
    pub fn list_top_k_candidates(
        &self,
        query: &mut TopKQuery,
        cutoffs: &Cutoffs,
        candidates: &mut TopKCandidates,
    ) {
        let is_by_row = query.n_rows <= tuning::BY_ROW_MAX_ROWS;
        match self {
            Self::Int8(centers) if is_by_row => {
                query.typical_distance = 0.0;
                top_k_by_row::search_top_k(centers, query, cutoffs, candidates)
            }
            Self::Float32(centers) if is_by_row => {
                query.typical_distance = 0.0;
                top_k_by_row::search_top_k(centers, query, cutoffs, candidates)
            }
            _ => with_centers!(self, centers => top_k::search_top_k(centers, query, cutoffs, candidates)),
        }
    }

    /// Removes the `candidates` that the updated `cutoffs` exclude. See [`top_k`].
    pub fn prune_top_k_candidates(
        &self,
        query: &TopKQuery,
        cutoffs: &Cutoffs,
        candidates: &mut TopKCandidates,
    ) {
        with_centers!(self, centers => top_k::prune_candidates(centers, query, cutoffs, candidates))
    }
}
