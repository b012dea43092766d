//! Infrastructure that is independent of k-means: errors, parallelism, numeric types, memory, progress and
//! random numbers.

pub(crate) mod error;
pub(crate) mod executor;
pub(crate) mod float;
pub(crate) mod matrix;
pub(crate) mod memory;
pub(crate) mod progress;
pub(crate) mod rng;
