#![doc = include_str!("../docs/rust.md")]
#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]
// Kernels index small fixed arrays of vectors, which is what keeps them in registers.
#![allow(clippy::needless_range_loop)]

// Each layer imports only from the layers listed before it.
mod runtime;

mod kernel;

mod data;

mod assign;

mod sample;

mod stats;

mod encode;

mod lloyd;

mod relocate;

mod metrics;

mod init;

mod algorithm;

mod selection;

mod api;

#[cfg(feature = "python")]
mod python;

#[cfg(test)]
#[path = "../tests/common/mod.rs"]
mod oracle;

pub use algorithm::balanced::{SizeLimit, SizeLimits};
pub use algorithm::bisecting::{Hierarchy, Strategy};
pub use algorithm::local_search::Effort;
pub use algorithm::minibatch::Subcluster;
pub use api::*;
#[cfg(feature = "ablation")]
pub use assign::plan::tuning::{Mechanism, switch_off};
pub use data::{Block, Chunks, Csr, Form, Index, Input, Metric, Source, Strided, Values, matrix};
pub use encode::{
    CategoricalSummary, Column, ColumnSpec, ColumnSummary, NumericSummary, Scaling, SparseFeatures,
};
pub use init::{Init, Seeder};
pub use kernel::{simd_level, simd_levels};
pub use runtime::error::{Error, Result};
#[cfg(feature = "simulation")]
pub use runtime::executor::trace::{Mark, record_forks};
pub use runtime::executor::{Cancel, Observer, Progress, Stage};
pub use runtime::float::{Element, Float};
pub use selection::{Caveat, Criterion};
