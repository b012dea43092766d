//! The assignment step: labels each row with the index of its nearest center.
//!
//! The reference algorithm computes the float64 distance of every (row, center) pair. Every plan returns the
//! same labels at a lower cost:
//!
//! 1. [`plan`] selects a plan from the problem shape, using the thresholds in [`plan::tuning`].
//! 2. An [`Assigner`] selects the pairs to score: all of them ([`exhaustive`]), or those that the distance
//!    bounds of the previous pass do not prune ([`bounds::yinyang`], [`bounds::elkan`]).
//! 3. A [`scorer`] scores them in low precision with a proven error bound. A row is *ambiguous* if more than
//!    one center is within that bound of its best score.
//! 4. [`rerank`] resolves ambiguous rows in float64. [`cascade`] runs steps 3 and 4 on one block of rows.
//!
//! If a few principal components hold most of the variance, [`projection`] replaces steps 2 and 3.
//!
//! [`prepared`] packs the centers for the scorers. [`query`] uses the same packed centers for top-k, range
//! and minimum-cost searches.

mod assigner;
mod block;
pub(crate) mod bounds;
mod cascade;
mod centers;
mod encode;
mod estimate;
mod exhaustive;
mod grid;
mod groups;
mod int16_scorer;
mod moves;
pub(crate) mod plan;
mod planned;
mod prepared;
mod prepared_plan;
mod probe;
mod projection;
pub(crate) mod query;
pub(crate) mod rerank;
mod row_candidates;
mod scorer;
#[cfg(test)]
mod tests;
mod workspace;

pub(crate) use assigner::{Assigner, Centers, Labels, MoveSink};
pub(crate) use centers::copy_centers;
pub(crate) use estimate::{NearestEstimate, NearestEstimator};
pub(crate) use moves::{Move, Moves, Pass};
pub(crate) use plan::Usage;
pub(crate) use plan::work::WorkCounters;
pub(crate) use planned::{PlannedAssigner, compute_labels, compute_labels_with_sink};
pub(crate) use query::index::PreparedIndex;
pub(crate) use query::ivf::IvfIndex;
pub(crate) use query::min_cost::{MinCostSearcher, PricedCenters};
pub(crate) use query::range::RangeSearcher;
pub(crate) use query::scan::PackedCandidates;
pub(crate) use query::top_k::search_top_k;
pub(crate) use workspace::{FitData, Passes, Workspace, with_points};
