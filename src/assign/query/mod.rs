//! Searches other than the iterated assignment: top-k (exact, in place and IVF), range and minimum-cost.

pub(crate) mod in_place;
pub(crate) mod index;
pub(crate) mod ivf;
pub(crate) mod min_cost;
pub(crate) mod range;
pub(crate) mod scan;
#[cfg(test)]
mod scan_tests;
pub(crate) mod top_k;
