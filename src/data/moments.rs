//! Dataset preparation: computes the moments, detects non-finite values, and sets the prescale and the
//! normalization that scorers apply to rows.

use super::dataset::{Dataset, View};
use super::metric::Metric;
use super::origin::estimate_origin;
use super::source::Form;
use crate::kernel::TILE;
use crate::kernel::f64::anchor::Anchor;
use crate::kernel::f64::sum_accumulator::{ClusterStats, NO_CLUSTER, SumAccumulator, Transfers};
use crate::kernel::f64::vector;
use crate::kernel::normalization::Normalization;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory::{self, with_scratch};
use crate::{Error, Result};
use std::ops::Range;

/// Distances below this threshold have squares close to float64 underflow.
pub(crate) const MIN_SAFE_DISTANCE: f64 = 1e-100;
/// Upper bound on an element's magnitude after prescaling. Billions of such values sum without overflow.
const MAX_SCALED_VALUE: f64 = 1e290;

/// Unweighted moments of the rows of positive weight.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Moments {
    pub count: usize,
    pub mean: Vec<f64>,
    /// The sum of squared distances to the mean.
    pub scatter: f64,
}

impl Moments {
    /// The mean of the column variances. `tol` is relative to this value.
    pub fn mean_variance(&self) -> f64 {
        self.scatter / self.count.max(1) as f64 / self.mean.len() as f64
    }

    /// Combines the moments of two disjoint sets of rows.
    #[cfg(feature = "serde")]
    pub fn merge(&mut self, other: Self) {
        if self.count == 0 {
            *self = other;
        } else if other.count > 0 {
            let other_fraction = other.count as f64 / (self.count as f64 + other.count as f64);
            let between_scatter = vector::compute_squared_distance(&self.mean, &other.mean)
                * self.count as f64
                * other_fraction;
            self.scatter += other.scatter + between_scatter;
            self.mean
                .iter_mut()
                .zip(&other.mean)
                .for_each(|(mean, other)| *mean += (other - *mean) * other_fraction);
            self.count = self.count.saturating_add(other.count);
        }
    }
}

/// Prepares `dataset` for fitting: checks that every element is finite, and sets `prescale` and
/// `normalization`.
pub(crate) fn prepare_for_fit(dataset: &mut Dataset) -> Result<Moments> {
    exclude_zero_rows(dataset)?;
    let mut origin = estimate_origin(&dataset.view())?;
    let mut moments = compute_moments(&dataset.view(), &origin)?;
    if moments.scatter < MIN_SAFE_DISTANCE * MIN_SAFE_DISTANCE && dataset.metric == Metric::Euclidean {
        dataset.prescale = Extent::from_view(&dataset.view(), &create_first_row_anchor(&dataset.view())?)?
            .compute_prescale();
        if dataset.prescale != 1.0 {
            origin = estimate_origin(&dataset.view())?;
            moments = compute_moments(&dataset.view(), &origin)?;
        }
    }
    set_normalization_for_moments(dataset, origin, &moments);
    Ok(moments)
}

/// Prepares `dataset` as one partition of a fit, given the `moments` of all partitions.
#[cfg(feature = "serde")]
pub(crate) fn prepare_partition(dataset: &mut Dataset, moments: &Moments) -> Result<()> {
    exclude_zero_rows(dataset)?;
    let origin = estimate_origin(&dataset.view())?;
    set_normalization_for_moments(dataset, origin, moments);
    Ok(())
}

fn set_normalization_for_moments(dataset: &mut Dataset, origin: Vec<f64>, moments: &Moments) {
    // `sqrt(scatter)` is an upper bound on the distance from any counted row to the mean.
    let radius = moments.scatter.sqrt() + compute_distance(&origin, &moments.mean);
    set_normalization(dataset, origin, radius);
}

/// Prepares `dataset` for assignment to `centers`, whose squared norms are `squared_norms`, and multiplies
/// `centers` by the dataset's prescale. Reads all rows only if the squared distances between centers may
/// underflow.
pub(crate) fn prepare_for_assignment(
    dataset: &mut Dataset,
    centers: &mut Matrix,
    squared_norms: &[f64],
) -> Result<()> {
    let first_center = centers.row(0);
    let is_close =
        |center: &[f64]| center.iter().zip(first_center).all(|(x, y)| (x - y).abs() < MIN_SAFE_DISTANCE);
    let has_tiny_elements = || centers.values.iter().any(|&x| x != 0.0 && x.abs() < MIN_SAFE_DISTANCE);
    if dataset.metric == Metric::Euclidean && centers.rows().skip(1).all(is_close) && has_tiny_elements() {
        let anchor = Anchor::from_nonzeros(first_center);
        let view = centers.view();
        let centers_dataset = Dataset::new(&view, dataset.exec, None, Metric::Euclidean);
        dataset.prescale = Extent::from_view(&dataset.view(), &anchor)?
            .max(Extent::from_view(&centers_dataset.view(), &anchor)?)
            .compute_prescale();
        centers.scale(dataset.prescale);
        return set_normalization_for_centers(dataset, centers);
    }
    let origin = estimate_origin(&dataset.view())?;
    let radius = match origin.is_empty() {
        true => squared_norms.iter().fold(0.0, |max_norm: f64, &norm| max_norm.max(norm)).sqrt(),
        false => compute_max_distance(&origin, centers),
    };
    set_normalization(dataset, origin, radius);
    Ok(())
}

/// Sets `dataset.normalization`, with a radius that covers all `centers`.
pub(crate) fn set_normalization_for_centers(dataset: &mut Dataset, centers: &Matrix) -> Result<()> {
    let origin = estimate_origin(&dataset.view())?;
    let radius = compute_max_distance(&origin, centers);
    set_normalization(dataset, origin, radius);
    Ok(())
}

fn set_normalization(dataset: &mut Dataset, origin: Vec<f64>, radius: f64) {
    let is_shifted = dataset.form() == Form::Sparse && !origin.is_empty();
    let sparse_origin = if is_shifted { Anchor::from_nonzeros(&origin) } else { Anchor::Zero };
    dataset.normalization = Normalization::new(origin, radius, dataset.precision());
    dataset.normalization.sparse_origin = sparse_origin;
}

/// Returns the Euclidean distance from `origin` to `point`. An empty `origin` is the zero vector.
fn compute_distance(origin: &[f64], point: &[f64]) -> f64 {
    if origin.is_empty() {
        vector::compute_squared_norm(point)
    } else {
        vector::compute_squared_distance(point, origin)
    }
    .sqrt()
}

fn compute_max_distance(origin: &[f64], points: &Matrix) -> f64 {
    points.rows().map(|point| compute_distance(origin, point)).fold(0.0, f64::max)
}

/// The maximum absolute element, and the maximum absolute difference between an element and the same column
/// of an anchor row.
#[derive(Clone, Copy, Default)]
struct Extent {
    max_element: f64,
    max_difference: f64,
}

impl Extent {
    fn from_view(data: &View, anchor: &Anchor) -> Result<Self> {
        let reduce_stripe = |rows| {
            let mut extent = Self::default();
            with_scratch!(zeros: Vec<f64> => data.for_each_tile(rows, |_, tile| {
                let zeros = memory::get_scratch_slice(zeros, data.dim)?;
                for i in 0..tile.len() {
                    tile.for_each_entry(i, |_, x| extent.max_element = extent.max_element.max(x.abs()));
                    anchor.for_each_difference(tile, i, zeros, |_, difference| {
                        extent.max_difference = extent.max_difference.max(difference.abs())
                    });
                }
                Ok(())
            }))?;
            Ok(extent)
        };
        data.exec.reduce(
            data.stripes(0),
            8 * data.estimate_read_cycles(),
            reduce_stripe,
            |merged, partial| *merged = merged.max(partial),
        )
    }

    fn max(self, other: Self) -> Self {
        Self {
            max_element: self.max_element.max(other.max_element),
            max_difference: self.max_difference.max(other.max_difference),
        }
    }

    /// Returns a power of two that scales `max_difference` up to about 1, within `MAX_SCALED_VALUE`. Returns
    /// 1 if there is no risk of underflow.
    fn compute_prescale(self) -> f64 {
        if self.max_difference == 0.0 || self.max_difference >= MIN_SAFE_DISTANCE {
            return 1.0;
        }
        let exponent = (-self.max_difference.log2()).min(MAX_SCALED_VALUE.log2() - self.max_element.log2());
        2f64.powi(exponent.clamp(0.0, 1000.0) as i32)
    }
}

/// Under the cosine metric, sets the weight of each all-zero row to 0, because it has no direction.
pub(crate) fn exclude_zero_rows(dataset: &mut Dataset) -> Result<()> {
    if dataset.metric != Metric::Cosine {
        return Ok(());
    }
    let unscaled = Dataset::new(dataset.source, dataset.exec, None, Metric::Euclidean);
    let data = dataset.view();
    let unscaled = unscaled.view();
    data.count_pass();
    let zero_rows = data.exec.map(data.stripes(0), data.estimate_read_cycles(), |rows| {
        let mut stripe_zero_rows = Vec::new();
        unscaled.for_each_tile(rows, |first_row, tile| {
            stripe_zero_rows
                .extend((0..tile.len()).filter(|&i| tile.is_zero(i)).map(|i| (first_row + i) as u32));
            Ok(())
        })?;
        Ok(stripe_zero_rows)
    })?;
    if zero_rows.iter().any(|stripe_zero_rows| !stripe_zero_rows.is_empty()) {
        let mut weights = memory::collect((0..data.n_rows).map(|row| data.weight(row)))?;
        zero_rows.iter().flatten().for_each(|&row| weights[row as usize] = 0.0);
        dataset.weights = Some(weights.into());
    }
    Ok(())
}

/// Returns an anchor at the first row of positive weight, or at row 0 if there is none.
fn create_first_row_anchor(data: &View) -> Result<Anchor> {
    let row = (0..data.n_rows).find(|&row| data.weight(row) > 0.0).unwrap_or(0);
    let mut anchor = Anchor::Zero;
    data.for_each_tile(row..row + 1, |_, tile| Anchor::from_row(tile, 0, data.dim).map(|row| anchor = row))?;
    Ok(anchor)
}

/// Computes the moments in one pass. Rows of zero weight are also read, to detect non-finite values in them.
fn compute_moments(data: &View, origin: &[f64]) -> Result<Moments> {
    data.count_pass();
    // Summing relative to one row prevents catastrophic cancellation when the data has a large offset.
    let anchors = [if origin.is_empty() { Anchor::Zero } else { create_first_row_anchor(data)? }];
    let reduce_stripe = |rows: Range<usize>| {
        let mut totals = memory::allocate_zeroed(data.dim)?;
        let mut stats = [ClusterStats::default()];
        let mut accumulator = SumAccumulator { totals: &mut totals, stats: &mut stats, anchors: &anchors };
        let mut counts = [1.0; TILE];
        data.for_each_tile(rows, |first_row, tile| {
            if data.weights.is_some() {
                (0..tile.len()).for_each(|i| counts[i] = f64::from(data.weight(first_row + i) > 0.0));
            }
            accumulator.transfer_rows(
                tile,
                Transfers { from: &[NO_CLUSTER; TILE], to: &[0; TILE], weights: &counts },
            )
        })?;
        Ok((totals, stats[0]))
    };
    // The minimum stripe length amortizes the cost of zeroing and merging each stripe's sum.
    let stripes = data.stripes(16 * data.n_rows * data.dim / data.estimate_read_cycles());
    let (mut mean, stats) = data.exec.reduce(
        stripes,
        2 * data.estimate_read_cycles(),
        reduce_stripe,
        |merged, (totals, stats)| {
            vector::add_scaled(&totals, 1.0, &mut merged.0);
            merged.1.add(&stats);
        },
    )?;
    mean.iter_mut().for_each(|sum| *sum /= stats.weight.max(1.0));
    let scatter = stats.squares - stats.weight * vector::compute_squared_norm(&mean);
    if !scatter.is_finite() {
        return Err(Error::Overflow);
    }
    anchors[0].for_each_entry(|column, value| mean[column] += value);
    Ok(Moments { count: stats.count as usize, mean, scatter: scatter.max(0.0) })
}
