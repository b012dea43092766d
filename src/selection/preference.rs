//! Selects one of the scored values of `k`, and states the reason.
//!
//! On an encoded table, the best score is often not a useful segmentation: the silhouette keeps rising as
//! clusters approach single combinations of categories, and rewards a cluster of a few outliers. So tables
//! get the smallest `k` that is nearly as good, without near-empty clusters.

use super::criteria::argmax;
use super::{Criterion, ScoredK};

/// The factor by which each doubling of `k` must raise the silhouette of a table. It requires 5% from 2 to 3
/// clusters, and 18% from 3 to 13.
const SILHOUETTE_GAIN_PER_DOUBLING: f64 = 1.08;
/// Without clusters, a rising silhouette only reflects the discreteness of the columns, so `k` is limited to
/// this multiple of the smallest candidate.
const MAX_K_RATIO_WITHOUT_CLUSTERS: usize = 2;
/// The smallest useful cluster of a table, as a fraction of the total weight.
const MIN_CLUSTER_FRACTION: f64 = 0.01;
/// Caps that fraction at a large `k`, relative to the mean cluster weight.
const MIN_FRACTION_OF_MEAN: f64 = 0.25;

pub(super) struct Preference {
    pub criterion: Criterion,
    pub is_table: bool,
    pub has_clusters: bool,
}

impl Preference {
    /// Returns the index of the selected entry. `merits` has one value for each entry: higher is better, and
    /// NaN is undefined.
    pub fn select_index(&self, entries: &[ScoredK], merits: &[f64]) -> usize {
        if !self.is_table {
            return argmax(merits.iter().copied());
        }
        let mut candidates: Vec<usize> = (0..entries.len()).filter(|&i| !merits[i].is_nan()).collect();
        if candidates.iter().any(|&i| entries[i].k > 1 && !has_small_cluster(&entries[i])) {
            candidates.retain(|&i| !has_small_cluster(&entries[i]));
        }
        let is_silhouette = self.criterion == Criterion::Silhouette;
        let compute_merit = |&i: &usize| {
            let penalty = SILHOUETTE_GAIN_PER_DOUBLING.powf((entries[i].k as f64).log2());
            if is_silhouette { merits[i] / penalty } else { merits[i] }
        };
        if is_silhouette
            && !self.has_clusters
            && let Some(&first) = candidates.first()
        {
            candidates.retain(|&i| entries[i].k <= MAX_K_RATIO_WITHOUT_CLUSTERS * entries[first].k);
        }
        candidates.get(argmax(candidates.iter().map(compute_merit))).copied().unwrap_or(0)
    }

    /// Returns a sentence for users that says why `entries[index]` was selected.
    pub fn explain_selection(&self, entries: &[ScoredK], merits: &[f64], index: usize) -> String {
        let k = entries[index].k;
        let top_index = argmax(merits.iter().copied());
        let top_k = entries[top_index].k;
        let optimum = describe_optimum(self.criterion);
        if entries.len() == 1 {
            format!("k = {k} is the only k that was tried.")
        } else if k == 1 && !self.has_clusters {
            "k = 1, because no clusters were found.".into()
        } else if index == top_index {
            format!("k = {k} has {optimum}.")
        } else if has_small_cluster(&entries[top_index]) && !has_small_cluster(&entries[index]) {
            format!("k = {k} was preferred to k = {top_k}, which has {optimum} but a nearly empty cluster.")
        } else if self.has_clusters {
            format!("k = {k} is the smallest k that is nearly as good as k = {top_k}, which has {optimum}.")
        } else {
            format!("No clusters were found, so k = {k} was chosen from among the smallest k.")
        }
    }
}

fn has_small_cluster(entry: &ScoredK) -> bool {
    entry.min_weight_fraction < MIN_CLUSTER_FRACTION.min(MIN_FRACTION_OF_MEAN / entry.k as f64)
}

fn describe_optimum(criterion: Criterion) -> &'static str {
    match criterion {
        Criterion::Silhouette => "the highest silhouette",
        Criterion::CalinskiHarabasz => "the highest Calinski-Harabasz score",
        Criterion::DaviesBouldin => "the lowest Davies-Bouldin score",
        Criterion::Elbow => "the sharpest elbow in the inertia",
        Criterion::Bic | Criterion::XMeans => "the highest BIC",
        Criterion::Gap => "the first gap within a standard error of the widest",
    }
}
