//! Local search for a lower inertia than the nearest local optimum of Lloyd's algorithm.
//!
//! ```text
//! centers   = best of several short runs, on a coreset if the data is large      (starts, packed)
//! incumbent = short Lloyd run from centers                                       (descent)
//! n_swaps   = ceil(k / 7), or 0 if k <= 10 and `packed` searched all rows
//! while work remains and failure_count < max_no_improvement:                     (budget)
//!     pair up to n_swaps centers of lowest merge cost
//!         with the clusters of highest split gain                                (proposal, split)
//!     if there is no pair: break
//!     trial = short Lloyd run from the incumbent with those centers moved        (swap)
//!     if trial has lower inertia: incumbent = trial
//!     if the gain is significant:
//!         failure_count = 0
//!     else:
//!         halve n_swaps; if the round had one swap, failure_count += 1
//!         if it had at most two, penalize their clusters in later rankings
//! repeat while the gain is significant:
//!     move centers of low merge cost to groups of far rows; evaluate as above    (small_clusters)
//! run Lloyd's algorithm to convergence                                           (the caller)
//! ```
//!
//! Rationale:
//!
//! - Lloyd's algorithm moves centers only locally. It cannot transfer one from a region with too many to a
//!   region with too few. A swap does that and keeps the correct centers, which a restart discards.
//! - With a small `k`, swaps rarely leave the basin of attraction of the start, hence multi-start.
//! - Each trial costs a Lloyd run, and random swaps (Fränti 2018) mostly fail. Ranking by merge cost and
//!   split gain selects those that are likely to succeed.
//! - Swaps on disjoint clusters are nearly independent, so one trial evaluates several. Halving after a
//!   failure isolates the good ones.
//! - 2-means does not separate a small group from a large cluster, so a second stage proposes far rows.
//! - Estimates only select the trials. Acceptance uses the measured inertia of all rows in the search, so the
//!   inertia of the incumbent never increases.
//! - Work is counted, not timed, so the result does not depend on the machine load or the thread count.

mod budget;
pub(crate) mod descent;
mod incumbent;
pub(crate) mod packed;
mod proposal;
mod small_clusters;
pub(crate) mod split;
pub(crate) mod starts;
pub(crate) mod swap;

/// From this `dim`, distances concentrate: Lloyd's algorithm stalls near its initial centers, and swaps gain
/// little.
pub(crate) const HIGH_DIM_THRESHOLD: usize = 48;

/// The amount of optimization that [`KMeans`](crate::KMeans) performs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Effort {
    /// Standard k-means: initialization, then Lloyd's algorithm.
    Plain,
    /// A short local search for a lower inertia, then Lloyd's algorithm. With explicit initial centers, the
    /// same as `Plain`. From 4,096 clusters, twenty hierarchical passes as in `Fast` replace the search.
    #[default]
    Auto,
    /// `Auto`, then a longer search from its result. The inertia is never higher than that of `Auto` with the
    /// same seed.
    Thorough,
    /// At most ten stochastic passes, then an exact assignment. Intended for training vector indexes.
    ///
    /// From 4,096 clusters, the first pass builds a hierarchy of small fits, and later passes compare each
    /// row only with nearby centers.
    Fast,
}
