//! Searches over the scores of any scorer: nearest center, top k, range, and minimum cost with prices.

pub(crate) mod group_bounds;
pub(crate) mod min_cost;
pub(crate) mod pruned;
pub(crate) mod range;
pub(crate) mod shortlist;
pub(crate) mod top1;
pub(crate) mod top_k;
pub(crate) mod top_k_by_row;
