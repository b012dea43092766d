//! The initialization methods and their parameters.

use crate::runtime::error::ensure;
use crate::{Result, Source};
use ndarray::Array2;

/// Upper bound on `trials`, because all candidates of one step are in memory at once.
const MAX_TRIALS: usize = 10_000;

/// Whether seeding reports progress to the observer. Seeding nested in another stage is `Silent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reporting {
    Progress,
    Silent,
}

/// A custom initializer. Takes the row indices to cluster (`None` for all rows), the number of centers and a
/// random seed, and returns the centers.
pub type Seeder<'a> = dyn Fn(Option<&[u32]>, usize, u64) -> Result<Array2<f64>> + Sync + 'a;

/// The method that selects the initial centers.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Init<'a> {
    /// k-means++ (Arthur and Vassilvitskii 2007), keeping the best of `trials` candidates for each center.
    PlusPlus {
        /// Candidates per center. `None` means 2 + ln k, and 1 gives the published algorithm.
        trials: Option<usize>,
    },
    /// k-means|| (Bahmani et al. 2012): samples candidates in a few passes, then runs k-means++ on them.
    Parallel {
        /// Each round samples about `oversampling * k` rows.
        oversampling: f64,
        /// Number of sampling rounds. Extra rounds run if fewer than k rows were sampled.
        rounds: usize,
    },
    /// Ostrovsky, Rabani, Schulman and Swamy (2006): samples the first pair by squared distance, then
    /// continues as k-means++ with one trial.
    Orss,
    /// Rows sampled without replacement, with probability proportional to weight.
    Random,
    /// The first k rows of positive weight.
    First,
    /// Explicit centers: an array of any [`Element`](crate::Element) type, or a slice viewed through
    /// [`matrix`](crate::matrix).
    Centers(&'a dyn Source),
    /// The centers returned by a [`Seeder`] function.
    Custom(&'a Seeder<'a>),
}

impl Init<'_> {
    /// Greedy k-means++.
    pub const PLUS_PLUS: Self = Self::PlusPlus { trials: None };
    /// k-means|| with `oversampling` 2 and 5 `rounds`.
    pub const PARALLEL: Self = Self::Parallel { oversampling: 2.0, rounds: 5 };

    /// Whether the user provides the centers, directly or through a function.
    pub(crate) fn is_user_provided(&self) -> bool {
        matches!(self, Self::Centers(_) | Self::Custom(_))
    }

    /// Returns the number of initializations. Deterministic methods run once. If `requested` is `None`,
    /// `Random` and `Custom` run `default_count` times, and the others once.
    pub(crate) fn resolve_n_init(&self, requested: Option<usize>, default_count: usize) -> usize {
        match self {
            Self::Centers(_) | Self::First => 1,
            Self::Random | Self::Custom(_) => requested.unwrap_or(default_count),
            _ => requested.unwrap_or(1),
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        match *self {
            Self::PlusPlus { trials } => {
                let trials = trials.unwrap_or(1);
                ensure!(
                    (1..=MAX_TRIALS).contains(&trials),
                    "n_local_trials must be between 1 and {MAX_TRIALS}, got {trials}."
                );
            }
            Self::Parallel { oversampling, rounds } => {
                ensure!(
                    oversampling > 0.0 && oversampling.is_finite(),
                    "oversampling must be positive and finite, got {oversampling}."
                );
                ensure!(rounds > 0, "rounds must be at least 1, got {rounds}.");
            }
            _ => {}
        }
        Ok(())
    }
}
