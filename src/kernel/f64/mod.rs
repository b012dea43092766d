//! Float64 kernels for dense and sparse rows: exact distances, norms, dot products and cluster sums.

pub(crate) mod anchor;
pub(crate) mod pairwise;
pub(crate) mod segment_cost;
pub(crate) mod sparse_distance;
pub(crate) mod sparse_pair_sums;
pub(crate) mod sum_accumulator;
pub(crate) mod tile_distances;
pub(crate) mod vector;
