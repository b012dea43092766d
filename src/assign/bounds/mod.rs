//! Triangle-inequality bounds that prune distance computations across Lloyd iterations.

pub(crate) mod drift;
pub(crate) mod elkan;
mod pair_search;
pub(crate) mod yinyang;
