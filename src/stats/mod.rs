//! Statistics of labeled rows: cluster sums, inertia, member lists and distances. Sums are accumulated in
//! float64, in an order that depends only on the data's shape.

mod accumulate;
pub(crate) mod batch;
pub(crate) mod by_label;
mod cluster_ranges;
pub(crate) mod eigen;
pub(crate) mod inertia;
pub(crate) mod nearest;
pub(crate) mod pairwise;
pub(crate) mod spread;
pub(crate) mod sums;
