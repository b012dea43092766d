//! Tests whether the data has clusters.
//!
//! No single reference distribution suffices. A uniform one mistakes skewed or discrete columns for clusters,
//! and permuted columns mistake any correlation for clusters and miss those within one column. So the data
//! has clusters if any of these holds:
//!
//! 1. It clusters better than with its categorical columns permuted. Categories that depend on each other, or
//!    on the numeric columns, define groups (the latent class model).
//! 2. At some `k`, its numeric columns cluster better than both a uniform box with the same covariance and a
//!    Gaussian copula with the same marginals.
//! 3. Numeric columns have several modes, which account for enough of the variance to affect k-means.
//!
//! All tests run on a sample, which bounds their cost for any input size.

use super::columns::ColumnSample;
use super::components::compute_principal_components;
use super::gap::{GapStatistic, Threshold};
use super::modes::{self, MAX_MODES};
use super::points::WeightedPoints;
use super::reference::{GaussianCopula, Permutation, UniformBox};
use crate::Result;
use crate::data::{Dataset, Metric, View};
use crate::kernel::f64::vector;
use crate::lloyd::Fit;
use crate::sample::Sample;
use std::ops::{Range, RangeInclusive};

/// Sampled rows per cluster at the largest `k`. With fewer, reference sets have tight clusters by chance.
const ROWS_PER_CLUSTER: usize = 30;
/// Bounds on the sample size. The minimum keeps the noise in a gap well below the margins, and the maximum
/// bounds the run time.
const SAMPLE_ROWS: RangeInclusive<usize> = 1000..=10_000;
/// Separated clusters are detectable on the leading components, even if `k` is much larger than this count.
const MAX_COMPONENTS: usize = 16;
/// The gap to a box that a single cluster of another shape can reach: correlated uniform columns reach 0.2,
/// and the heavily overlapping Gaussians of the S4 benchmark 0.4.
const MAX_BOX_MARGIN: f64 = 0.2;
/// Above this `k`, the margin falls as `1 / sqrt(k)`, like the fraction of clusters on the boundary of a
/// planar shape. The interior of a linearly transformed box has the same density as the box.
const MAX_BOX_MARGIN_K: f64 = 4.0;
/// Above the conventional 2, because several `k` are tested.
const BOX_Z_SCORE: f64 = 2.5;
/// References with the sample's marginals need a margin only for ties and imputed values. Without clusters,
/// the gap is centered on zero and not below it, so the z-score is higher.
const MARGINAL_THRESHOLD: Threshold = Threshold { margin: 0.05, z_score: 3.5 };
/// The minimum mean gap of the columns' modes, weighted by the columns' variances. One of five standardized
/// columns reaches it with two modes that are 5.5 standard deviations apart.
const MIN_MEAN_MODE_GAP: f64 = 0.15;
/// From this gap, modes have almost no rows between them: two Gaussians are over 6 standard deviations apart.
const SEPARATED_MODE_GAP: f64 = 1.0;
/// Separated modes count this many times, so that one of ten standardized columns suffices.
const SEPARATED_MODE_FACTOR: f64 = 1.5;
/// A column with a smaller fraction of the variance is not searched for modes, since it barely affects
/// k-means.
const MIN_VARIANCE_FRACTION: f64 = 0.04;
/// Dependence between columns shows at a small `k`, whatever the number of groups.
const PERMUTATION_K_VALUES: [usize; 3] = [2, 4, 8];
/// Ratio between successive tested values of `k`. Clusters also produce a gap at nearby values.
const K_RATIO: f64 = 1.4;
/// The ratio beyond the requested range, where each fit costs more.
const EXTENDED_K_RATIO: f64 = 2.0;
/// Many evenly spaced clusters produce no gap at a much smaller `k`, so the test goes up to at least this `k`
/// whatever the requested range, if the sample has `MIN_ROWS_PER_CLUSTER` rows for each cluster.
const MIN_LARGEST_K: usize = 64;
const MIN_ROWS_PER_CLUSTER: usize = 4;

pub(super) struct StructureTest<'a> {
    data: View<'a>,
    table_columns: Option<&'a [Range<usize>]>,
    /// For the references that permute values, which a row of negligible weight would distort.
    random_sample: Sample,
    /// `random_sample` with rows of each small cluster added.
    covering_sample: Sample,
    largest_k: usize,
    seed: u64,
}

impl<'a> StructureTest<'a> {
    /// Samples `data`. `largest_fit` is the fit with the largest `k`, and `table_columns` holds the features
    /// of each column if `data` is an encoded table.
    pub fn new(
        data: View<'a>,
        table_columns: Option<&'a [Range<usize>]>,
        largest_fit: &Fit,
        seed: u64,
    ) -> Result<Self> {
        let largest_k = largest_fit.centers.len();
        let size = (ROWS_PER_CLUSTER * largest_k).clamp(*SAMPLE_ROWS.start(), *SAMPLE_ROWS.end());
        let mut random_sample = Sample::draw(&data, size, seed)?;
        let mut covering_sample = random_sample.cover_labels(&data, &largest_fit.labels, largest_k, seed)?;
        normalize_weights(&mut random_sample.weights);
        normalize_weights(&mut covering_sample.weights);
        Ok(Self { data, table_columns, random_sample, covering_sample, largest_k, seed })
    }

    pub fn sample_size(&self) -> usize {
        self.covering_sample.rows.len()
    }

    /// Returns the gap statistic of all features against a uniform box, or `None` if all sampled rows are
    /// equal.
    pub fn create_box_gap(&self) -> Result<Option<GapStatistic<'a, UniformBox>>> {
        self.project_on_components(&self.data.subset(&self.covering_sample.rows))
    }

    /// Returns whether the data has clusters. `likely_k`, the criterion's best `k`, is tested first.
    pub fn detect_clusters(&self, likely_k: usize) -> Result<bool> {
        let Some(covering) = self.sample_columns(&self.covering_sample)? else { return Ok(false) };
        // The clusters of a single discrete column are its values.
        if covering.column_count() == 1
            && covering.count_distinct_rows(0..covering.points.matrix.dim)? <= likely_k
        {
            return Ok(true);
        }
        let random = self.sample_columns(&self.random_sample)?;
        if let Some(random) = &random
            && self.has_dependent_categories(random)?
        {
            return Ok(true);
        }
        let Some(box_gap) = self.create_numeric_box_gap(&covering)? else { return Ok(false) };
        if let Some(random) = &random
            && self.has_numeric_gap(random, &box_gap, likely_k)?
        {
            return Ok(true);
        }
        self.has_modes(&covering, &box_gap)
    }

    fn has_dependent_categories(&self, columns: &ColumnSample) -> Result<bool> {
        if columns.categorical.is_empty() || columns.column_count() < 2 {
            return Ok(false);
        }
        let all_features = 0..columns.points.matrix.dim;
        // Near one cluster per distinct row, the gap depends on whether a rare combination occurs by chance.
        let max_k = (columns.count_distinct_rows(all_features.clone())? / 2).max(2);
        let points = columns.points.select_features(&Vec::from_iter(all_features))?;
        let reference = Permutation::new(&points, &columns.categorical)?;
        let gap = GapStatistic { points, reference, exec: self.data.exec, seed: self.seed };
        for k in PERMUTATION_K_VALUES.into_iter().filter(|&k| k <= max_k) {
            if gap.has_significant_gap(k, MARGINAL_THRESHOLD)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn has_numeric_gap(
        &self,
        columns: &ColumnSample,
        box_gap: &GapStatistic<UniformBox>,
        likely_k: usize,
    ) -> Result<bool> {
        // The copula of a single column reproduces it.
        if columns.numeric.len() < 2 {
            return Ok(false);
        }
        let points = columns.points.select_features(&columns.numeric)?;
        let reference = GaussianCopula::new(&points)?;
        let copula_gap = GapStatistic { points, reference, exec: self.data.exec, seed: self.seed };

        let max_k = self.largest_k.max(MIN_LARGEST_K.min(self.sample_size() / MIN_ROWS_PER_CLUSTER));
        let next_k = |&k: &usize| {
            let ratio = if k < self.largest_k { K_RATIO } else { EXTENDED_K_RATIO };
            (k < max_k).then(|| ((k as f64 * ratio).round() as usize).min(max_k))
        };
        let k_sequence = std::iter::successors(Some(2), next_k).filter(|&k| k != likely_k);
        for k in std::iter::once(likely_k).chain(k_sequence).filter(|&k| k > 1) {
            if box_gap.has_significant_gap(k, compute_box_threshold(k))?
                && copula_gap.has_significant_gap(k, MARGINAL_THRESHOLD)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns whether the numeric columns have modes that affect k-means: either they account for enough of
    /// the variance, or there is a gap at their count.
    fn has_modes(&self, columns: &ColumnSample, box_gap: &GapStatistic<UniformBox>) -> Result<bool> {
        let exec = self.data.exec;
        let variances = columns.points.compute_variances();
        let total_variance = vector::sum(&variances);
        let get_fraction = |feature: usize| variances[feature] / total_variance;
        let mut features = columns.numeric.clone();
        features.retain(|&feature| get_fraction(feature) >= MIN_VARIANCE_FRACTION);
        let cycles = features.len() * columns.points.len() * MAX_MODES.pow(3);
        let column_modes = exec.map(&features, cycles, |&feature| {
            modes::find_modes(&columns.points.select_features(&[feature])?, exec, self.seed)
        })?;

        let mut mean_gap = 0.0;
        let mut mode_counts = Vec::new();
        for (&feature, modes) in features.iter().zip(column_modes) {
            let Some(modes) = modes else { continue };
            let factor = if modes.gap >= SEPARATED_MODE_GAP { SEPARATED_MODE_FACTOR } else { 1.0 };
            mean_gap += factor * get_fraction(feature) * modes.gap;
            mode_counts.push(modes.count);
        }
        if mean_gap >= MIN_MEAN_MODE_GAP {
            return Ok(true);
        }
        mode_counts.sort_unstable();
        mode_counts.dedup();
        for k in mode_counts {
            if box_gap.has_significant_gap(k, compute_box_threshold(k))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn sample_columns(&self, sample: &Sample) -> Result<Option<ColumnSample>> {
        ColumnSample::new(&self.data.subset(&sample.rows), &sample.weights, self.table_columns)
    }

    /// Like [`Self::create_box_gap`], without the categorical features. `columns` must be those of
    /// `covering_sample`.
    fn create_numeric_box_gap(&self, columns: &ColumnSample) -> Result<Option<GapStatistic<'a, UniformBox>>> {
        if columns.numeric.is_empty() {
            return Ok(None);
        }
        if columns.categorical.is_empty() {
            return self.create_box_gap();
        }
        let points = columns.points.select_features(&columns.numeric)?;
        let source = points.matrix.view();
        self.project_on_components(&Dataset::new(&source, self.data.exec, None, Metric::Euclidean).view())
    }

    /// Returns the gap statistic of `rows`, which has the rows of `covering_sample`, on its leading
    /// components.
    fn project_on_components(&self, rows: &View) -> Result<Option<GapStatistic<'a, UniformBox>>> {
        let weights = &self.covering_sample.weights;
        let Some(matrix) = compute_principal_components(rows, weights, MAX_COMPONENTS)? else {
            return Ok(None);
        };
        let points = WeightedPoints { matrix, weights: weights.clone() };
        let mut variances = points.compute_variances();
        // Normalized rows lie on a manifold with one dimension fewer than they span, which alone would lower
        // their dispersion.
        if rows.dataset.metric == Metric::Cosine && (2..MAX_COMPONENTS).contains(&variances.len()) {
            variances.pop();
        }
        let reference = UniformBox { variances };
        Ok(Some(GapStatistic { points, reference, exec: self.data.exec, seed: self.seed }))
    }
}

fn compute_box_threshold(k: usize) -> Threshold {
    let margin = MAX_BOX_MARGIN * (MAX_BOX_MARGIN_K / k as f64).sqrt().min(1.0);
    Threshold { margin, z_score: BOX_Z_SCORE }
}

/// Scales `weights` to a sum of 1, and keeps them positive.
fn normalize_weights(weights: &mut [f64]) {
    let total = vector::sum(weights);
    weights.iter_mut().for_each(|weight| *weight = (*weight / total).max(f64::MIN_POSITIVE));
}
