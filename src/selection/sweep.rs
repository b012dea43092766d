//! Fits increasing values of `k`. Each fit starts from the previous one with some clusters split, so the
//! inertia never increases.

use super::bic::{self, Bic};
use crate::Result;
use crate::algorithm::fit::{self, KMeansParams};
use crate::algorithm::local_search::Effort;
use crate::algorithm::local_search::split::{Split, compute_splits};
use crate::assign::FitData;
use crate::init::Init;
use crate::lloyd::{self, Fit, LloydParams, LocalBackend};
use crate::runtime::matrix::Matrix;
use crate::runtime::rng::{Rng, Stream};
use crate::sample;
use rand::RngExt;

/// A cluster index and its trial split.
type Candidate = (usize, Split);

pub(super) struct Sweep<'a> {
    pub data: &'a FitData<'a>,
    pub k_values: &'a [usize],
    /// If set, X-means selects which `k` to fit between the minimum and the maximum of `k_values`.
    pub x_means: Option<&'a Bic<'a>>,
    pub params: &'a LloydParams,
    pub seed: u64,
}

impl Sweep<'_> {
    /// Calls `should_continue` with each fit until it returns `false` or the maximum `k` is reached, and
    /// returns the last fit. Repeated calls produce identical fits.
    pub fn run_fits(&self, mut should_continue: impl FnMut(&Fit) -> Result<bool>) -> Result<Fit> {
        let mut rng = Stream::Sweep.create_rng(self.seed);
        let max_k = self.k_values[self.k_values.len() - 1];
        let mut fit = fit_default(self.data, self.k_values[0], self.params, rng.random())?;
        while should_continue(&fit)? && fit.centers.len() < max_k {
            let k = fit.centers.len();
            let next_k = self.k_values[self.k_values.partition_point(|&value| value <= k)];
            fit = match self.x_means {
                Some(bic) => self.run_x_means_step(&fit, max_k, bic, &mut rng)?,
                None => self.extend_fit(fit, next_k, &mut rng)?,
            };
        }
        Ok(fit)
    }

    /// Extends `fit` to `k` clusters by applying the splits with the highest gain. Takes `fit` by value to
    /// free its centers early, since they are large for wide data.
    fn extend_fit(&self, fit: Fit, k: usize, rng: &mut Rng) -> Result<Fit> {
        let mut split_once = |fit: Fit| {
            let remaining_splits = k - fit.centers.len();
            let mut candidates = self.rank_splits(&fit, remaining_splits, rng.random())?;
            candidates.truncate(limit_split_count(&fit, remaining_splits));
            self.apply_splits(&fit, &candidates)
        };
        let mut centers = split_once(fit)?;
        while centers.len() < k {
            let mut backend = LocalBackend::new(*self.data);
            let outcome = lloyd::run_lloyd(&mut backend, &mut centers, self.params)?;
            centers = split_once(Fit::from_backend(&mut backend, centers, outcome)?)?;
        }
        fit::fit_with_swaps(self.data, centers, Effort::Auto, self.params, rng.random())
    }

    /// Splits the clusters whose local BIC improves, or else the one with the highest gain. The result has at
    /// most `max_k` clusters.
    fn run_x_means_step(&self, fit: &Fit, max_k: usize, bic: &Bic, rng: &mut Rng) -> Result<Fit> {
        let max_splits = max_k - fit.centers.len();
        let mut candidates = self.rank_splits(fit, max_splits, rng.random())?;
        let improves_bic = |(cluster, split): &Candidate| {
            let size = fit.inertia.sizes[*cluster] as f64;
            let cluster_inertia = fit.inertia.by_cluster[*cluster];
            let half_sizes: Vec<f64> = split.sizes.iter().map(|&size| size as f64).collect();
            bic::compute_spherical_bic(&half_sizes, (cluster_inertia - split.gain).max(0.0), bic.dim)
                > bic::compute_spherical_bic(&[size], cluster_inertia, bic.dim)
        };
        if candidates.iter().any(improves_bic) {
            candidates.retain(improves_bic);
            candidates.truncate(limit_split_count(fit, max_splits));
        } else {
            candidates.truncate(1);
        }
        let mut refit = |candidates: &[Candidate]| -> Result<(f64, Fit)> {
            let centers = self.apply_splits(fit, candidates)?;
            let fit = fit::fit_with_swaps(self.data, centers, Effort::Auto, self.params, rng.random())?;
            Ok((bic.score_fit(&fit)?, fit))
        };
        // Splits that each improve the local BIC can be too many together, as when two clusters each hold
        // part of one true cluster. No later step lowers `k`, so drop the weakest splits while the global BIC
        // does not decrease.
        let mut best = refit(&candidates)?;
        for count in (1..candidates.len()).rev() {
            let reduced = refit(&candidates[..count])?;
            if reduced.0 < best.0 {
                break;
            }
            best = reduced;
        }
        Ok(best.1)
    }

    /// Returns trial splits in descending order of gain, enough to select `requested_count` from.
    fn rank_splits(&self, fit: &Fit, requested_count: usize, seed: u64) -> Result<Vec<Candidate>> {
        let cluster_inertia = &fit.inertia.by_cluster;
        let mut clusters: Vec<usize> =
            (0..cluster_inertia.len()).filter(|&cluster| cluster_inertia[cluster] > 0.0).collect();
        // The clusters with the highest inertia usually, but not always, have the highest gain.
        sample::retain_top_k(&mut clusters, 2 * requested_count + 2, |&cluster| cluster_inertia[cluster]);
        let mut candidates: Vec<Candidate> = clusters
            .iter()
            .copied()
            .zip(compute_splits(self.data, fit, &clusters, self.params, seed)?)
            .collect();
        sample::retain_top_k(&mut candidates, clusters.len(), |candidate| candidate.1.gain);
        Ok(candidates)
    }

    /// Returns the centers of `fit` with `candidates` applied. If `candidates` is empty, duplicates center 0
    /// so that `k` still increases.
    fn apply_splits(&self, fit: &Fit, candidates: &[Candidate]) -> Result<Matrix> {
        let old_centers = &fit.centers;
        let k = fit.centers.len();
        let rows = (0..k + candidates.len().max(1))
            .map(|center| old_centers.row(if center < k { center } else { 0 }));
        let mut centers = Matrix::from_rows(old_centers.dim, rows)?;
        for (index, (cluster, split)) in candidates.iter().enumerate() {
            split.write_center(0, centers.row_mut(*cluster));
            split.write_center(1, centers.row_mut(k + index));
        }
        Ok(centers)
    }
}

/// Limits one step to half of the clusters, because some clusters need two splits before others need one.
fn limit_split_count(fit: &Fit, requested_count: usize) -> usize {
    requested_count.min(fit.centers.len().div_ceil(2))
}

/// Fits `k` clusters with the default settings of [`KMeans`](crate::KMeans).
pub(super) fn fit_default(data: &FitData, k: usize, params: &LloydParams, seed: u64) -> Result<Fit> {
    let config = KMeansParams { clusters: k, init: Init::PLUS_PLUS, n_init: None, effort: Effort::Auto };
    fit::fit_kmeans(&mut LocalBackend::new(*data), &config, params, seed)
}
