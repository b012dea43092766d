//! Weighted mean, standard deviation and skewness of a column, at any magnitude and offset.

use super::column::{ObservedBlock, WeightedColumn};
use crate::Result;
use crate::kernel::f64::vector;

#[derive(Clone, Copy, Default)]
pub(super) struct Moments {
    pub mean: f64,
    pub std: f64,
    pub skewness: f64,
}

/// Returns a normal power of two whose product with `magnitude` is near 1. Multiplication by it is exact.
pub(super) fn compute_prescale(magnitude: f64) -> f64 {
    const EXPONENT_BIAS: i64 = 1023;
    const SIGNIFICAND_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    let exponent = (magnitude.abs().to_bits() >> SIGNIFICAND_BITS) as i64 - EXPONENT_BIAS;
    f64::from_bits(((EXPONENT_BIAS - exponent).max(1) as u64) << SIGNIFICAND_BITS)
}

/// Computes the moments of the observed values `x`, or of `ln(1 + x)` if `is_log`, clamped to
/// `lower..=upper`.
///
/// The column must have an observed value. The bounds set the prescale, so they must not be much wider than
/// the range of the values.
pub(super) fn compute_moments(
    column: &WeightedColumn,
    is_log: bool,
    lower: f64,
    upper: f64,
) -> Result<Moments> {
    let prescale = compute_prescale(lower.abs().max(upper.abs()));
    let origin = lower * prescale;
    let add_block = |total: &mut CentralMoments, ObservedBlock { values, weights, .. }: ObservedBlock| {
        if is_log {
            values.iter_mut().for_each(|x| *x = x.ln_1p());
        }
        values.iter_mut().for_each(|x| *x = x.clamp(lower, upper) * prescale - origin);
        total.merge(CentralMoments::from_values(values, weights));
        Ok(())
    };
    let total = column.reduce(0, || Ok(CentralMoments::default()), add_block, CentralMoments::merge)?;
    let std = total.second.sqrt();
    Ok(Moments {
        mean: ((origin + total.mean) / prescale).clamp(lower, upper),
        std: std / prescale,
        skewness: if std > 0.0 { total.third / total.second / std } else { 0.0 },
    })
}

/// The second and third central moments are divided by `weight`.
#[derive(Default)]
struct CentralMoments {
    weight: f64,
    mean: f64,
    second: f64,
    third: f64,
}

impl CentralMoments {
    fn from_values(values: &[f64], weights: &[f64]) -> Self {
        const LANE_COUNT: usize = 4;
        if values.is_empty() {
            return Self::default();
        }
        let weight = vector::sum(weights);
        let mean = vector::compute_dot(values, weights) / weight;
        let mut squares = [0.0; LANE_COUNT];
        let mut cubes = [0.0; LANE_COUNT];
        let mut add_value = |lane: usize, value: f64, weight: f64| {
            let deviation = value - mean;
            let square = weight * deviation * deviation;
            squares[lane] += square;
            cubes[lane] += square * deviation;
        };
        let (value_chunks, value_remainder) = values.as_chunks::<LANE_COUNT>();
        let (weight_chunks, weight_remainder) = weights.as_chunks::<LANE_COUNT>();
        for (values, weights) in value_chunks.iter().zip(weight_chunks) {
            for lane in 0..LANE_COUNT {
                add_value(lane, values[lane], weights[lane]);
            }
        }
        for (&value, &weight) in value_remainder.iter().zip(weight_remainder) {
            add_value(0, value, weight);
        }
        Self { weight, mean, second: vector::sum(&squares) / weight, third: vector::sum(&cubes) / weight }
    }

    /// The pairwise update of Pébay (2008), in terms of weight fractions so that no product of weights
    /// overflows.
    fn merge(&mut self, other: Self) {
        if other.weight == 0.0 {
            return;
        }
        let weight = self.weight + other.weight;
        let own_fraction = self.weight / weight;
        let other_fraction = other.weight / weight;
        let shift = other.mean - self.mean;
        let cross_term = own_fraction * other_fraction * shift;
        let third_correction =
            shift * shift * (own_fraction - other_fraction) + 3.0 * (other.second - self.second);
        *self = Self {
            weight,
            mean: self.mean + other_fraction * shift,
            second: own_fraction * self.second + other_fraction * other.second + cross_term * shift,
            third: own_fraction * self.third + other_fraction * other.third + cross_term * third_correction,
        };
    }
}
