//! Validation of sample weights, and their normalization by a unit that brings them near 1.

use crate::runtime::error::ensure;
use crate::runtime::executor::Exec;
use crate::{Error, Result};
use std::borrow::Cow;

/// The number of weights per parallel task.
const BLOCK_LEN: usize = 1 << 16;
/// If the unit is within this factor of 1, the weights are not copied: dividing by a power of two would not
/// change their significands.
const MAX_UNSCALED_MAGNITUDE: f64 = 1e18;

/// The minimum and maximum of the positive weights.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct WeightRange {
    min: f64,
    max: f64,
}

impl WeightRange {
    pub const UNWEIGHTED: Self = Self { min: 1.0, max: 1.0 };
    const EMPTY: Self = Self { min: f64::MAX, max: 0.0 };

    /// Validates `weights` (`row_count` finite, non-negative values), and returns their range.
    pub fn from_weights(weights: Option<&[f64]>, row_count: usize, exec: &Exec) -> Result<Self> {
        let Some(weights) = weights else { return Ok(Self::UNWEIGHTED) };
        ensure!(
            weights.len() == row_count,
            "sample_weight has {} values, but X has {row_count} rows.",
            weights.len()
        );
        let compute_block_range = |(block_index, weights): (usize, &[f64])| {
            if let Some(offset) = weights.iter().position(|weight| !(0.0..f64::INFINITY).contains(weight)) {
                let weight = weights[offset];
                let row = block_index * BLOCK_LEN + offset;
                return Err(Error::Invalid(format!(
                    "sample_weight must be finite and not negative, but is {weight} at row {row}."
                )));
            }
            let positive = weights.iter().filter(|&&weight| weight > 0.0);
            Ok(positive.fold(Self::EMPTY, |range, &weight| range.merge(Self { min: weight, max: weight })))
        };
        exec.reduce(
            weights.chunks(BLOCK_LEN).enumerate(),
            2 * row_count,
            compute_block_range,
            |total, range| *total = total.merge(range),
        )
    }

    pub fn merge(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    /// Returns the divisor for the weights. If all positive weights are equal, it is that weight, so uniform
    /// weights have no effect. Otherwise it is a power of two near the geometric mean of `min` and `max`,
    /// which maximizes the margin against both overflow and underflow.
    pub fn compute_unit(self) -> f64 {
        if self.min == self.max {
            return self.min;
        }
        let log2_midpoint = (self.min.log2() + self.max.log2()) / 2.0;
        if self.max == 0.0 || log2_midpoint.abs() < MAX_UNSCALED_MAGNITUDE.log2() {
            return 1.0;
        }
        log2_midpoint.floor().clamp(f64::MIN_POSITIVE.log2(), 1023.0).exp2()
    }
}

/// Returns `weights` divided by `unit`, or `None` if every quotient is 1.
pub(super) fn normalize_weights<'a>(
    weights: &'a [f64],
    unit: f64,
    exec: &Exec,
) -> Result<Option<Cow<'a, [f64]>>> {
    let is_uniform = |weights: &[f64]| Ok(weights.iter().all(|&weight| weight == unit));
    if !exec.map(weights.chunks(BLOCK_LEN), weights.len() / 2, is_uniform)?.contains(&false) {
        return Ok(None);
    }
    if unit == 1.0 {
        return Ok(Some(weights.into()));
    }
    let mut divided = Vec::new();
    exec.extend(&mut divided, weights.len(), BLOCK_LEN, weights.len(), |block_index, out| {
        out.iter_mut()
            .zip(&weights[block_index * BLOCK_LEN..])
            .for_each(|(out, weight)| *out = weight / unit);
        Ok(())
    })?;
    Ok(Some(divided.into()))
}
