//! Mini-batch methods, in which each center is a running mean over batches (Sculley 2010).
//!
//! Lloyd's algorithm reads every row before it updates the centers, whereas these methods update them after
//! each batch. [`sampled`] implements mini-batch k-means, and [`stochastic`] the passes of `Effort::Fast`.
//! Both use [`running`] for the update and [`reassign`] to relocate low-value centers. [`recover`] and
//! [`subclusters`] handle distribution shift in a stream: within one batch, and across small batches.

mod labeled_batch;
mod reassign;
mod recover;
mod running;
pub(crate) mod sampled;
pub(crate) mod stochastic;
mod subclusters;

pub(crate) use running::RunningMeans;
pub use subclusters::Subcluster;
pub(crate) use subclusters::Subclusters;
