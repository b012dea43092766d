//! Fits and applies the clip range and scale of a numeric column.

use super::column::{ColumnKind, WeightedColumn};
use super::moments::{Moments, compute_moments, compute_prescale};
use super::tails::{Tail, compute_tails};
use crate::Result;

/// The clip radius of [`Scaling::Robust`], in winsorized standard deviations.
const CLIP_RADIUS: f64 = 3.0;
/// An isolated minimum or maximum is winsorized if it has at most this fraction of the weight. In a table of
/// under 100 rows, the 1% and 99% quantiles are the extremes, so one outlier would otherwise set the scale.
const MAX_OUTLIER_FRACTION: f64 = 0.051;

/// How numeric columns are scaled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scaling {
    /// Clips at 3 standard deviations from the mean, and then standardizes. The clip range is computed from
    /// values winsorized at the 1% and 99% quantiles, so outliers do not widen it.
    #[default]
    Robust,
    /// Subtracts the mean and divides by the standard deviation.
    Standard,
    /// Leaves the values in their units.
    None,
}

/// The weighted distribution of a numeric or ordinal column in the training data, before any logarithm or
/// clipping. If all values were missing, the other fields are zero.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct NumericSummary {
    /// The fraction of the weight in rows where the value is missing.
    pub missing_fraction: f64,
    /// The mean.
    pub mean: f64,
    /// The standard deviation, with the total weight as the divisor.
    pub std: f64,
    /// The third standardized moment.
    pub skewness: f64,
    /// The minimum.
    pub min: f64,
    /// The maximum.
    pub max: f64,
    /// The 1% quantile.
    pub low: f64,
    /// The 99% quantile.
    pub high: f64,
    /// An extreme value, such as -1 or 9999, that probably denotes a missing value.
    pub suspected_missing_code: Option<f64>,
}

/// The z-score of `x` is `(x.clamp(lower, upper) - center) / scale`, after the logarithm if the column has
/// one.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct NumericModel {
    lower: f64,
    upper: f64,
    center: f64,
    scale: f64,
    /// Whether the feature is the z-score. Otherwise it is `x`, and only imputation uses the z-score.
    pub is_scaled: bool,
    pub summary: NumericSummary,
}

impl NumericModel {
    pub fn fit(column: &WeightedColumn, scaling: Scaling) -> Result<Self> {
        let extent = column.compute_extent()?;
        let mut model = Self {
            lower: f64::MIN,
            upper: f64::MAX,
            center: 0.0,
            scale: 1.0,
            is_scaled: scaling != Scaling::None,
            summary: NumericSummary { missing_fraction: 1.0, ..NumericSummary::default() },
        };
        if extent.is_empty() {
            return Ok(model);
        }
        let tails = compute_tails(column, &extent)?;
        let raw_moments = compute_moments(column, false, extent.min, extent.max)?;
        model.summary = NumericSummary {
            missing_fraction: extent.missing_fraction(),
            mean: raw_moments.mean,
            std: raw_moments.std,
            skewness: raw_moments.skewness,
            min: extent.min,
            max: extent.max,
            low: tails[0].quantile,
            high: tails[1].quantile,
            suspected_missing_code: find_missing_code(tails),
        };

        let is_log = column.spec.kind == ColumnKind::Log;
        let tails = if is_log { tails.map(apply_log) } else { tails };
        let [min, max] = tails.map(|tail| tail.extreme);
        let unclipped = if is_log { compute_moments(column, true, min, max)? } else { raw_moments };
        let compute_clipped_moments = |lower: f64, upper: f64| -> Result<Moments> {
            if lower <= min && max <= upper {
                return Ok(unclipped);
            }
            compute_moments(column, is_log, lower.max(min), upper.min(max))
        };
        if scaling == Scaling::Robust && column.spec.kind != ColumnKind::Ordinal {
            let [low, high] = choose_winsorizing_bounds(tails);
            let winsorized = compute_clipped_moments(low, high)?;
            // Winsorizing makes a column constant if 99% of its values are equal.
            let radius = CLIP_RADIUS * if winsorized.std > 0.0 { winsorized.std } else { unclipped.std };
            model.lower = (winsorized.mean - radius).max(f64::MIN);
            model.upper = (winsorized.mean + radius).min(f64::MAX);
        }
        let clipped = compute_clipped_moments(model.lower, model.upper)?;
        model.center = clipped.mean;
        model.scale = if clipped.std > 0.0 { clipped.std } else { 1.0 };
        Ok(model)
    }

    /// Replaces `values` with their z-scores. NaN stays NaN.
    pub fn standardize(&self, values: &mut [f64]) {
        // With the prescale, neither the difference from the center nor the reciprocal of the scale
        // overflows.
        let prescale = compute_prescale(self.scale);
        let center = self.center * prescale;
        let inverse_scale = 1.0 / (self.scale * prescale);
        values
            .iter_mut()
            .for_each(|x| *x = (x.clamp(self.lower, self.upper) * prescale - center) * inverse_scale);
    }

    /// The inverse of [`Self::standardize`], within the clip range.
    pub fn unstandardize(&self, z_score: f64) -> f64 {
        let prescale = compute_prescale(self.scale);
        (z_score * (self.scale * prescale) + self.center * prescale) / prescale
    }

    /// Returns the z-scores of the minimum and the maximum of the training data.
    pub fn compute_z_range(&self, kind: ColumnKind) -> [f64; 2] {
        let mut range = [self.summary.min, self.summary.max];
        if kind == ColumnKind::Log {
            range = range.map(f64::ln_1p);
        }
        self.standardize(&mut range);
        range
    }

    #[cfg(feature = "serde")]
    pub fn is_valid(&self, kind: ColumnKind) -> bool {
        let Self { lower, upper, center, scale, .. } = *self;
        let NumericSummary { min, max, .. } = self.summary;
        [lower, upper, center, scale, min, max].iter().all(|x| x.is_finite())
            && lower <= upper
            && min <= max
            && scale > 0.0
            && self.compute_z_range(kind).iter().all(|z_score| z_score.is_finite())
    }
}

fn apply_log(tail: Tail) -> Tail {
    Tail {
        extreme: tail.extreme.ln_1p(),
        neighbor: tail.neighbor.ln_1p(),
        quantile: tail.quantile.ln_1p(),
        ..tail
    }
}

/// Whether the distance from the extreme of `tail` to its neighbor exceeds the range of the values between
/// the two extremes. False if there are fewer than two such values.
fn is_isolated(tail: Tail, [lower, upper]: [Tail; 2]) -> bool {
    let interior_range = upper.neighbor - lower.neighbor;
    interior_range > 0.0 && (tail.extreme - tail.neighbor).abs() > interior_range
}

/// Returns the quantiles of the lower and the upper tail, or the neighbor of an extreme that is an outlier.
fn choose_winsorizing_bounds(tails: [Tail; 2]) -> [f64; 2] {
    let [low, high] = tails.map(|tail| {
        let is_outlier = tail.extreme_fraction <= MAX_OUTLIER_FRACTION && is_isolated(tail, tails);
        if is_outlier && tail.quantile == tail.extreme { tail.neighbor } else { tail.quantile }
    });
    [low.min(high), high.max(low)]
}

/// Returns an extreme that is a conventional code for a missing value and is unlike the other values: -1, -9,
/// -99 and so on among non-negative values, or an isolated ±99, ±999 and so on.
fn find_missing_code(tails: [Tail; 2]) -> Option<f64> {
    let is_all_nines =
        |x: f64, min_digits: u32| (min_digits..=15).any(|digits| x.abs() == (10_u64.pow(digits) - 1) as f64);
    let [lower, upper] = tails;
    // The last condition excludes signed codes such as -1, 0, 1.
    let is_only_negative = lower.extreme < 0.0 && lower.neighbor >= 0.0 && upper.extreme > 2.0;
    if is_only_negative && (lower.extreme == -1.0 || is_all_nines(lower.extreme, 1)) {
        return Some(lower.extreme);
    }
    tails
        .iter()
        .find(|tail| is_all_nines(tail.extreme, 2) && is_isolated(**tail, tails))
        .map(|tail| tail.extreme)
}
