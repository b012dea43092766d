//! Distributed fitting of data that is partitioned across machines.
//!
//! [`KMeans::fit_distributed`](crate::KMeans::fit_distributed) sends each [`Request`] through a user-supplied
//! [`Transport`]. Each partition computes its reply with [`serve`], and [`merge`] combines the replies.
//! Partitions are stateless, so a lost reply can be recomputed. A malformed message is an error.

#[cfg(feature = "python")]
mod cache;
mod compression;
mod coordinator;
mod message;
mod partition;

#[cfg(feature = "python")]
pub(crate) use cache::PartitionCache;
pub use coordinator::Transport;
pub use message::{Reply, Request, merge};
pub use partition::serve;
