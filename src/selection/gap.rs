//! The gap statistic (Tibshirani, Walther and Hastie 2001): compares the within-cluster dispersion of a
//! sample with that of random reference sets without cluster structure.

use super::criteria::argmax;
use super::points::WeightedPoints;
use super::reference::Reference;
use crate::Result;
use crate::algorithm::fit;
use crate::algorithm::local_search::Effort;
use crate::init::{self, Init, Reporting};
use crate::kernel::f64::vector;
use crate::lloyd::{self, Fit, LloydParams, LocalBackend};
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::runtime::rng::Stream;
use rand::RngExt;
use std::ops::Range;

/// Enough sets to estimate the standard error of a gap to about 25%.
const REFERENCE_SETS: usize = 10;
/// Most tests are decided after this number of sets: the gap is below the margin, or many standard errors
/// above it.
const INITIAL_REFERENCE_SETS: usize = 3;
/// The z threshold after `INITIAL_REFERENCE_SETS` sets, when the standard error is itself very uncertain.
const INITIAL_Z_THRESHOLD: f64 = 20.0;
/// These fits are only compared with each other, so they can stop early.
const FIT_PARAMS: LloydParams = LloydParams { tolerance: 1e-4, ..LloydParams::euclidean(30) };

/// What a gap must exceed to be significant.
#[derive(Clone, Copy)]
pub(super) struct Threshold {
    /// The minimum gap, per fraction of the inertia that `k` clusters remove from a reference set.
    pub margin: f64,
    /// The number of standard errors by which the gap must exceed the margin.
    pub z_score: f64,
}

/// Two measures of within-cluster dispersion, each as the logarithm of its ratio to the value at `k = 1`.
#[derive(Clone, Copy)]
struct Dispersion {
    /// The mean squared distance, which is sensitive to small distant clusters.
    inertia: f64,
    /// The squared mean distance, which is sensitive to dense cores with overlapping tails.
    distance: f64,
}

impl Dispersion {
    fn from_fit(points: &WeightedPoints, fit: &Fit) -> Result<Self> {
        let mean = points.compute_means();
        let squared_to_mean =
            memory::collect(points.matrix.rows().map(|row| vector::compute_squared_distance(row, &mean)))?;
        let to_center = |(row, &label): (&[f64], &u32)| {
            vector::compute_squared_distance(row, fit.centers.row(label as usize))
        };
        let squared_to_centers = memory::collect(points.matrix.rows().zip(&fit.labels).map(to_center))?;
        let compute_log_ratio = |power: fn(f64) -> f64| {
            let total = |squares: &[f64]| {
                squares.iter().zip(&points.weights).map(|(&x, weight)| weight * power(x)).sum::<f64>()
            };
            // A ratio below `f64::EPSILON` is rounding error, and must not favor any `k`.
            (total(&squared_to_centers) / total(&squared_to_mean)).max(f64::EPSILON).ln()
        };
        Ok(Self { inertia: compute_log_ratio(|square| square), distance: 2.0 * compute_log_ratio(f64::sqrt) })
    }

    fn min(self, other: Self) -> Self {
        Self { inertia: self.inertia.min(other.inertia), distance: self.distance.min(other.distance) }
    }
}

struct Gap {
    value: f64,
    standard_error: f64,
}

impl Gap {
    fn from_dispersions(
        data: Dispersion,
        references: &[Dispersion],
        measure: fn(&Dispersion) -> f64,
    ) -> Self {
        let count = references.len() as f64;
        let mean = references.iter().map(measure).sum::<f64>() / count;
        let variance =
            references.iter().map(|set| (measure(set) - mean).powi(2)).sum::<f64>() / (count - 1.0);
        Self { value: mean - measure(&data), standard_error: (variance * (1.0 + 1.0 / count)).sqrt() }
    }
}

/// A sample, and the distribution of its reference sets.
pub(super) struct GapStatistic<'a, R> {
    pub points: WeightedPoints,
    pub reference: R,
    pub exec: &'a Exec<'a>,
    pub seed: u64,
}

impl<R: Reference> GapStatistic<'_, R> {
    /// Returns the gap at each of `k_values`, or NaN where it is undefined, and the standard error of the
    /// largest gap.
    pub fn compute_gaps(&self, k_values: impl Iterator<Item = usize>) -> Result<(Vec<f64>, f64)> {
        let compute_gap = |k: usize| {
            if k == 1 || !self.is_testable(k) {
                return Ok(Gap { value: if k == 1 { 0.0 } else { f64::NAN }, standard_error: 0.0 });
            }
            let fit = self.fit_points(&self.points, k, self.seed)?;
            let data = Dispersion::from_fit(&self.points, &fit)?;
            let references = self.fit_reference_sets(&fit.centers, 0..REFERENCE_SETS)?;
            Ok(Gap::from_dispersions(data, &references, |set| set.inertia))
        };
        let gaps = k_values.map(compute_gap).collect::<Result<Vec<Gap>>>()?;
        let values: Vec<f64> = gaps.iter().map(|gap| gap.value).collect();
        let standard_error = gaps[argmax(values.iter().copied())].standard_error;
        Ok((values, standard_error))
    }

    /// Returns whether the gap at `k` exceeds `threshold`, by either measure of dispersion.
    pub fn has_significant_gap(&self, k: usize, threshold: Threshold) -> Result<bool> {
        if !self.is_testable(k) {
            return Ok(false);
        }
        let fit = self.fit_points(&self.points, k, self.seed)?;
        let data = Dispersion::from_fit(&self.points, &fit)?;
        let exceeds_margin = |references: &[Dispersion], z_score: f64| {
            let remaining_fraction =
                references.iter().map(|set| set.inertia.exp()).sum::<f64>() / references.len() as f64;
            let margin = threshold.margin * (1.0 - remaining_fraction);
            let gaps = [
                Gap::from_dispersions(data, references, |set| set.inertia),
                Gap::from_dispersions(data, references, |set| set.distance),
            ];
            gaps.iter().any(|gap| gap.value > margin + z_score * gap.standard_error)
        };
        let mut references = self.fit_reference_sets(&fit.centers, 0..INITIAL_REFERENCE_SETS)?;
        if !exceeds_margin(&references, 0.0) {
            return Ok(false);
        }
        if exceeds_margin(&references, INITIAL_Z_THRESHOLD) {
            return Ok(true);
        }
        references.extend(self.fit_reference_sets(&fit.centers, INITIAL_REFERENCE_SETS..REFERENCE_SETS)?);
        Ok(exceeds_margin(&references, threshold.z_score))
    }

    /// A dispersion needs two rows per cluster.
    fn is_testable(&self, k: usize) -> bool {
        2 * k <= self.points.len()
    }

    /// Returns the dispersion of each reference set in `set_indices`, with as many clusters as the sample's
    /// `centers`. The sets do not depend on that number.
    fn fit_reference_sets(&self, centers: &Matrix, set_indices: Range<usize>) -> Result<Vec<Dispersion>> {
        let k = centers.len();
        let cycles = FIT_PARAMS.max_iter * k * self.points.matrix.values.len() * set_indices.len();
        self.exec.map(set_indices, cycles, |set_index| {
            let mut rng = Stream::ReferenceSet.create_task_rng(self.seed, set_index as u64);
            let set = self.points.with_matrix(self.reference.draw_set(&self.points, &mut rng)?)?;
            let dispersion = Dispersion::from_fit(&set, &self.fit_points(&set, k, rng.random())?)?;
            if !R::KEEPS_MARGINALS {
                return Ok(dispersion);
            }
            // Discrete columns have many local optima. Without this second start, a sample whose fit found a
            // rare one would have a gap.
            let warm_fit = set.run_fit(self.exec, FIT_PARAMS, |data, params| {
                let mut centers = centers.try_clone(self.exec)?;
                let mut backend = LocalBackend::new(*data);
                let outcome = lloyd::run_lloyd(&mut backend, &mut centers, params)?;
                Fit::from_backend(&mut backend, centers, outcome)
            })?;
            Ok(dispersion.min(Dispersion::from_fit(&set, &warm_fit)?))
        })
    }

    /// Fits `k` clusters to `points` (the sample or a reference set) with one start.
    fn fit_points(&self, points: &WeightedPoints, k: usize, seed: u64) -> Result<Fit> {
        points.run_fit(self.exec, FIT_PARAMS, |data, params| {
            let mut backend = LocalBackend::new(*data);
            let centers =
                init::initialize_centers(&mut backend, &Init::PLUS_PLUS, k, params, seed, Reporting::Silent)?;
            fit::fit_with_swaps(data, centers, Effort::Auto, params, seed)
        })
    }
}
