//! Warnings about a selected `k`, and their messages.

use super::population::{Population, compute_cluster_weights};
use crate::data::View;
use crate::lloyd::Fit;
use std::fmt;

/// A near-empty cluster has less than this fraction of the mean cluster weight. Real clusters often differ in
/// size by a factor of 10.
const NEAR_EMPTY_FRACTION: f64 = 0.05;
/// In smaller datasets, a single-row cluster is near-empty if the mean cluster size is at least this value.
const SINGLETON_MIN_MEAN_SIZE: f64 = 5.0;

/// A warning about a [`Choice`](crate::Choice). `Display` formats it as a message for users.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Caveat {
    /// The data clusters no better than reference data without cluster structure.
    NoClusters {
        /// The selected `k`.
        best_k: usize,
        /// The largest `k` that was fitted.
        largest_k: usize,
    },
    /// The selected `k` is the largest that was tested, so a larger one may be better.
    LargestTried {
        /// The selected `k`.
        best_k: usize,
    },
    /// Some clusters are so small that their rows may be outliers.
    NearEmptyClusters {
        /// The selected `k`.
        best_k: usize,
        /// The row count of each near-empty cluster, in ascending order.
        sizes: Vec<usize>,
        /// The total row count of all other clusters.
        other_rows: usize,
    },
}

impl fmt::Display for Caveat {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoClusters { best_k, .. } => {
                write!(
                    formatter,
                    "No clusters were found: the data divides no better than similar data without groups"
                )?;
                match best_k {
                    1 => write!(formatter, ", so k = 1 was chosen."),
                    _ => write!(formatter, ", so the {best_k} groups chosen may be arbitrary."),
                }
            }
            Self::LargestTried { best_k } => {
                write!(
                    formatter,
                    "The best k, {best_k}, is the largest that was tried, so a larger one may be better."
                )
            }
            Self::NearEmptyClusters { best_k, sizes, other_rows } => {
                let subject = if sizes.len() == 1 {
                    "one cluster has".into()
                } else {
                    format!("{} clusters have", sizes.len())
                };
                let rows = if sizes == &[1] { "row" } else { "rows" };
                let sizes = format_list(sizes);
                write!(
                    formatter,
                    "At k = {best_k}, {subject} only {sizes} {rows}, compared with {other_rows} in \
                     the other clusters. These rows may be outliers: inspect them, and consider removing \
                     them or log-transforming skewed columns."
                )
            }
        }
    }
}

/// Formats `numbers` as in "1, 2 and 5".
fn format_list(numbers: &[usize]) -> String {
    let items: Vec<String> = numbers.iter().map(usize::to_string).collect();
    match items.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}

/// Returns `Caveat::NearEmptyClusters` if `fit` has any near-empty cluster.
pub(super) fn find_near_empty_clusters(data: &View, population: &Population, fit: &Fit) -> Option<Caveat> {
    let best_k = fit.centers.len();
    let mean_size = population.size() / best_k as f64;
    // Cap the threshold at sqrt(n): in a large dataset, even a small fraction is too many rows to be
    // outliers.
    let size_threshold = (NEAR_EMPTY_FRACTION * mean_size).min(population.size().sqrt());
    let is_near_empty =
        |size: f64| size < size_threshold || size <= 1.0 && mean_size >= SINGLETON_MIN_MEAN_SIZE;
    let clusters = compute_cluster_weights(data, fit).into_iter().zip(&fit.inertia.sizes);
    let mut sizes: Vec<usize> = clusters
        .filter(|(weight, _)| is_near_empty(weight / population.unit_weight))
        .map(|(_, &size)| size)
        .collect();
    sizes.sort_unstable();
    let other_rows = data.n_rows - sizes.iter().sum::<usize>();
    (!sizes.is_empty()).then_some(Caveat::NearEmptyClusters { best_k, sizes, other_rows })
}
