//! Scores fits by a [`Criterion`].

use super::bic::Bic;
use super::population::{Population, compute_cluster_weights};
use super::{ScoredK, SelectionParams, elbow, sweep};
use crate::Result;
use crate::assign::FitData;
use crate::lloyd::{Fit, LloydParams};
use crate::metrics::{self, RowWeights};
use crate::runtime::memory;
use crate::sample::Sample;

/// The criterion for selecting the number of clusters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Criterion {
    /// The highest mean silhouette.
    #[default]
    Silhouette,
    /// The highest ratio of between-cluster variance to within-cluster variance.
    CalinskiHarabasz,
    /// The lowest mean similarity of each cluster to its most similar cluster.
    DaviesBouldin,
    /// The sharpest elbow of the inertia as a function of `k`, on logarithmic axes.
    Elbow,
    /// The highest Bayesian information criterion (BIC), for spherical Gaussians with a shared variance.
    Bic,
    /// X-means (Pelleg and Moore 2000): starting from the smallest `k`, splits clusters while the BIC
    /// improves.
    XMeans,
    /// The gap statistic (Tibshirani, Walther and Hastie 2001): the smallest `k` within one standard error of
    /// the largest gap between the log inertia of uniform reference data and that of the data.
    Gap,
}

/// A criterion with its precomputed state.
enum CriterionState<'a> {
    Silhouette(Sample),
    CalinskiHarabasz,
    DaviesBouldin,
    /// Holds the inertia at `k = 1`.
    Elbow(f64),
    Bic(Bic<'a>),
    XMeans(Bic<'a>),
    /// Scored after the sweep, using separate fits.
    Gap,
}

pub(super) struct CriterionEvaluator<'a> {
    data: &'a FitData<'a>,
    population: &'a Population,
    params: &'a LloydParams,
    state: CriterionState<'a>,
    seed: u64,
}

impl<'a> CriterionEvaluator<'a> {
    pub fn new(
        data: &'a FitData<'a>,
        population: &'a Population,
        config: &SelectionParams,
        params: &'a LloydParams,
    ) -> Result<Self> {
        let state = match config.criterion {
            Criterion::Silhouette => {
                CriterionState::Silhouette(Sample::draw(data, config.sample_size, config.seed)?)
            }
            Criterion::CalinskiHarabasz => CriterionState::CalinskiHarabasz,
            Criterion::DaviesBouldin => CriterionState::DaviesBouldin,
            Criterion::Elbow => {
                CriterionState::Elbow(sweep::fit_default(data, 1, params, config.seed)?.inertia.total())
            }
            Criterion::Bic => CriterionState::Bic(Bic::new(data, population)?),
            Criterion::XMeans => CriterionState::XMeans(Bic::new(data, population)?),
            Criterion::Gap => CriterionState::Gap,
        };
        Ok(Self { data, population, params, state, seed: config.seed })
    }

    /// Returns the BIC scorer if the criterion is X-means, which uses it to direct the sweep.
    pub fn x_means(&self) -> Option<&Bic<'a>> {
        if let CriterionState::XMeans(bic) = &self.state { Some(bic) } else { None }
    }

    /// The number of rows used to compute the scores.
    pub fn sample_size(&self) -> usize {
        if let CriterionState::Silhouette(sample) = &self.state {
            sample.rows.len()
        } else {
            self.data.n_rows
        }
    }

    /// Returns the score of `fit`, or NaN if the criterion is undefined, as for `k = 1` or with empty
    /// clusters.
    pub fn score_fit(&self, fit: &Fit) -> Result<f64> {
        let data = self.data;
        let k = fit.centers.len();
        let is_defined =
            || (2..self.population.n_rows).contains(&k) && !compute_cluster_weights(data, fit).contains(&0.0);
        match &self.state {
            CriterionState::Elbow(_) => Ok(self.params.unscale_inertia(fit.inertia.total())),
            CriterionState::Bic(bic) | CriterionState::XMeans(bic) => bic.score_fit(fit),
            CriterionState::Gap => Ok(f64::NAN),
            _ if !is_defined() => Ok(f64::NAN),
            CriterionState::CalinskiHarabasz if fit.inertia.total() == 0.0 => Ok(f64::INFINITY),
            CriterionState::CalinskiHarabasz => {
                metrics::compute_variance_ratio(data, &fit.labels, k, self.population.size())
            }
            CriterionState::DaviesBouldin => metrics::compute_davies_bouldin(data, &fit.labels, k),
            CriterionState::Silhouette(sample) => {
                self.compute_mean_silhouette(&sample.cover_labels(data, &fit.labels, k, self.seed)?, fit)
            }
        }
    }

    fn compute_mean_silhouette(&self, sample: &Sample, fit: &Fit) -> Result<f64> {
        let labels = memory::collect(sample.rows.iter().map(|&row| fit.labels[row as usize]))?;
        // A row with a frequency weight is compared with its duplicates, but not with itself.
        let compute_self_weight = |(&row, weight): (&u32, &f64)| {
            weight * (self.population.unit_weight / self.data.weight(row as usize)).min(1.0)
        };
        let self_weights = memory::collect(sample.rows.iter().zip(&sample.weights).map(compute_self_weight))?;
        let weights = RowWeights { weights: &sample.weights, self_weights: &self_weights };
        // Unweighted data that is not sampled needs no weights, and the unweighted computation is faster.
        let is_weighted = self.data.weights.is_some() || sample.rows.len() < self.data.n_rows;
        let rows = self.data.subset(&sample.rows);
        let silhouettes = metrics::compute_weighted_silhouettes(
            &rows,
            &labels,
            fit.centers.len(),
            is_weighted.then_some(weights),
        )?;
        Ok(sample.compute_mean(&silhouettes))
    }

    /// Returns a value for each entry that is higher for a better `k`, and NaN where the score is undefined.
    pub fn compute_merits(&self, entries: &[ScoredK]) -> Vec<f64> {
        match self.state {
            CriterionState::Elbow(total_inertia) => {
                elbow::compute_elbow_scores(entries, total_inertia).collect()
            }
            CriterionState::DaviesBouldin => entries.iter().map(|entry| -entry.score).collect(),
            _ => entries.iter().map(|entry| entry.score).collect(),
        }
    }
}

/// Returns the index of the first maximum of `scores`, ignoring NaN, or 0 if there is none.
pub(super) fn argmax(scores: impl IntoIterator<Item = f64>) -> usize {
    let select_higher = |best: (usize, f64), next: (usize, f64)| if next.1 > best.1 { next } else { best };
    scores.into_iter().enumerate().fold((0, f64::NEG_INFINITY), select_higher).0
}
