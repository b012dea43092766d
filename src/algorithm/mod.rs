//! The clustering algorithms, built on the assignment, initialization and Lloyd layers.
//!
//! [`fit`] is the entry point for standard k-means, and [`merged`] runs it on the distinct rows.
//! [`restarts`], [`multi_start`] and [`batch`] schedule independent fits in parallel.

pub(crate) mod balanced;
pub(crate) mod batch;
pub(crate) mod bisecting;
mod coreset;
mod fast;
pub(crate) mod fit;
pub(crate) mod hierarchical;
pub(crate) mod local_search;
pub(crate) mod merged;
pub(crate) mod minibatch;
mod multi_start;
pub(crate) mod optimal_1d;
pub(crate) mod quantizer;
pub(crate) mod restarts;
pub(crate) mod two_means;
