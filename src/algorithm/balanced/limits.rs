//! The caller's size limits, and their conversion to the integer capacities and supplies of the solver.

use super::weighted_limits::{self, WholeRowLimits};
use crate::data::View;
use crate::runtime::error::ensure;
use crate::runtime::memory;
use crate::{Error, Result};
use std::ops::Range;

/// Limits whose sum misses the total weight by at most this fraction are accepted, because the difference
/// can result from the order of summation.
const TOTAL_WEIGHT_TOLERANCE: f64 = 1e-9;
/// The rows per task in [`Supplies::with_row_mask`].
const MASK_BLOCK_LEN: usize = 1 << 14;

/// A minimum or maximum cluster size: a row count, or a total weight if there are weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SizeLimit<'a> {
    /// The same limit for all clusters.
    All(f64),
    /// One limit for each cluster.
    Each(&'a [f64]),
}

impl From<f64> for SizeLimit<'_> {
    fn from(size: f64) -> Self {
        Self::All(size)
    }
}

impl From<u32> for SizeLimit<'_> {
    fn from(size: u32) -> Self {
        Self::All(size.into())
    }
}

impl<'a> From<&'a [f64]> for SizeLimit<'a> {
    fn from(sizes: &'a [f64]) -> Self {
        Self::Each(sizes)
    }
}

impl SizeLimit<'_> {
    /// Returns `k` validated limits. `name` is the parameter name for error messages.
    fn broadcast_to_clusters(self, name: &str, k: usize) -> Result<Vec<f64>> {
        let sizes = match self {
            Self::All(size) => vec![size; k],
            Self::Each(sizes) => sizes.to_vec(),
        };
        ensure!(sizes.len() == k, "{name} has {} values, but there are {k} clusters.", sizes.len());
        match sizes.iter().find(|size| size.is_nan() || **size < 0.0) {
            Some(size) => Err(Error::Invalid(format!("{name} must be at least 0, got {size}."))),
            None => Ok(sizes),
        }
    }
}

/// The allowed cluster sizes. If both limits are `None`, the sizes are as equal as possible.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SizeLimits<'a> {
    /// The minimum size.
    pub min: Option<SizeLimit<'a>>,
    /// The maximum size.
    pub max: Option<SizeLimit<'a>>,
}

impl SizeLimits<'_> {
    pub(super) fn requests_equal_sizes(&self) -> bool {
        self.min.is_none() && self.max.is_none()
    }

    /// Returns the minimum and maximum size of each cluster, or an error if no sizes within them sum to
    /// `total`, which is a row count if `counts_rows` and a total weight otherwise.
    pub(super) fn resolve_bounds(
        &self,
        k: usize,
        total: f64,
        counts_rows: bool,
    ) -> Result<(Vec<f64>, Vec<f64>)> {
        let mut min_sizes = self.min.unwrap_or(SizeLimit::All(0.0)).broadcast_to_clusters("size_min", k)?;
        let mut max_sizes =
            self.max.unwrap_or(SizeLimit::All(f64::INFINITY)).broadcast_to_clusters("size_max", k)?;
        for cluster in 0..k {
            let min_size = min_sizes[cluster];
            let max_size = max_sizes[cluster];
            let bounds = format_args!("size_min={min_size} and size_max={max_size} of cluster {cluster}");
            ensure!(min_size <= max_size, "size_min must not exceed size_max, got {bounds}.");
            if counts_rows {
                ensure!(
                    min_size.ceil() <= max_size.floor(),
                    "No whole number of rows lies between {bounds}."
                );
                min_sizes[cluster] = min_size.ceil();
                max_sizes[cluster] = max_size.floor();
            }
        }
        let min_total: f64 = min_sizes.iter().sum();
        let max_total: f64 = max_sizes.iter().sum();
        let tolerance = if counts_rows { 0.0 } else { TOTAL_WEIGHT_TOLERANCE * total };
        let actual_total = match counts_rows {
            true => format!("X has {total} rows"),
            false => format!("sample_weight sums to {total}"),
        };
        ensure!(
            min_total <= total + tolerance,
            "size_min cannot be met: it sums to {min_total} over {k} clusters, but {actual_total}."
        );
        ensure!(
            max_total >= total - tolerance,
            "size_max cannot be met: it sums to {max_total} over {k} clusters, but {actual_total}."
        );
        Ok((min_sizes, max_sizes))
    }
}

/// The integer supply of each row: its contribution to the load of its cluster.
#[derive(Clone, Copy)]
pub(crate) enum Supplies<'a> {
    Ones,
    /// The supply is `weight / unit * scale`, rounded, and at most `max_supply`. `scale / unit` as one factor
    /// could overflow.
    Weights {
        weights: &'a [f64],
        unit: f64,
        scale: f64,
        max_supply: i64,
    },
}

impl Supplies<'_> {
    #[inline]
    pub fn get(&self, row: usize) -> i64 {
        match *self {
            Self::Ones => 1,
            Self::Weights { weights, unit, scale, max_supply } => {
                ((weights[row] / unit * scale + 0.5) as i64).min(max_supply)
            }
        }
    }

    /// Returns the total supply of the rows with each of the `k` labels.
    pub fn sum_by_label(&self, data: &View, labels: &[u32], k: usize) -> Result<Vec<i64>> {
        let sum_stripe = |rows: Range<usize>| {
            let mut loads = memory::allocate_zeroed::<i64>(k)?;
            rows.for_each(|row| loads[labels[row] as usize] += self.get(row));
            Ok(loads)
        };
        let add_loads = |loads: &mut Vec<i64>, partial_loads: Vec<i64>| {
            loads.iter_mut().zip(partial_loads).for_each(|(load, partial_load)| *load += partial_load)
        };
        data.exec.reduce(data.stripes(8 * k), 2 * data.n_rows, sum_stripe, add_loads)
    }

    /// Calls `operation` with supplies that are 0 for each row where `is_included(row)` is false.
    pub fn with_row_mask<T>(
        &self,
        data: &View,
        is_included: impl Fn(usize) -> bool + Sync,
        operation: impl FnOnce(Supplies) -> Result<T>,
    ) -> Result<T> {
        // A supply is an integer of at most 53 bits, so it is exact as a weight.
        let mut weights = Vec::new();
        data.exec.extend(&mut weights, data.n_rows, MASK_BLOCK_LEN, 4 * data.n_rows, |block, weights| {
            for (row, weight) in (block * MASK_BLOCK_LEN..).zip(weights).filter(|(row, _)| is_included(*row))
            {
                *weight = self.get(row) as f64;
            }
            Ok(())
        })?;
        operation(Supplies::Weights { weights: &weights, unit: 1.0, scale: 1.0, max_supply: i64::MAX })
    }
}

/// Bounds on the load of each cluster, in units of supply, with `sum(lower) <= total <= sum(upper)`.
#[derive(Clone)]
pub(crate) struct Capacities<'a> {
    pub lower: Vec<i64>,
    pub upper: Vec<i64>,
    /// The total supply.
    pub total: i64,
    pub supplies: Supplies<'a>,
    /// The limits on the final labels, if the solver can split rows.
    pub(super) whole_row_limits: Option<WholeRowLimits>,
}

impl<'a> Capacities<'a> {
    /// Converts `limits` for all rows of a dataset. `weights` are the caller's weights, not the dataset's:
    /// under the cosine metric a zero row has no weight in the dataset, but counts toward a cluster's size.
    pub fn new(limits: &SizeLimits, k: usize, data: &View, weights: Option<&'a [f64]>) -> Result<Self> {
        let unit = data.dataset.weight_unit;
        let count_other_weights = |weights: &[f64]| {
            let count_stripe =
                |rows: Range<usize>| Ok(weights[rows].iter().filter(|&&weight| weight != unit).count());
            data.exec.reduce(data.stripes(0), data.n_rows, count_stripe, |count, partial| *count += partial)
        };
        let counts_rows = match weights {
            Some(weights) if unit == 1.0 || limits.requests_equal_sizes() => {
                count_other_weights(weights)? == 0
            }
            weights => weights.is_none(),
        };
        match weights.filter(|_| !counts_rows) {
            Some(weights) => weighted_limits::create_capacities(limits, k, data, weights),
            None => Self::from_row_count(limits, k, data.n_rows),
        }
    }

    /// Creates capacities from bounds whose sums may miss `total`, and relaxes them until they do not.
    ///
    /// The lower bounds are scaled down proportionally. The upper bounds can be short only by a rounding
    /// error, which is added to the largest.
    pub(super) fn from_bounds(
        mut lower: Vec<i64>,
        mut upper: Vec<i64>,
        total: i64,
        supplies: Supplies<'a>,
    ) -> Self {
        let lower_sum = sum_bounds(&lower);
        if lower_sum > total.into() {
            lower
                .iter_mut()
                .for_each(|bound| *bound = (i128::from(*bound) * i128::from(total) / lower_sum) as i64);
        }
        let upper_deficit = (i128::from(total) - sum_bounds(&upper)).max(0);
        *upper.iter_mut().max().expect("k is at least 1") += upper_deficit as i64;
        Self { lower, upper, total, supplies, whole_row_limits: None }
    }

    fn from_row_count(limits: &SizeLimits, k: usize, n_rows: usize) -> Result<Self> {
        let (min_sizes, max_sizes) = match limits.requests_equal_sizes() {
            true => (vec![(n_rows / k) as f64; k], vec![n_rows.div_ceil(k) as f64; k]),
            false => limits.resolve_bounds(k, n_rows as f64, true)?,
        };
        let total = n_rows as i64;
        let to_loads = |sizes: Vec<f64>| sizes.iter().map(|&size| (size as i64).min(total)).collect();
        Ok(Self::from_bounds(to_loads(min_sizes), to_loads(max_sizes), total, Supplies::Ones))
    }

    /// Returns proportional capacities for a sample of `n_rows` rows, each with a supply of 1.
    ///
    /// The rounding remainder of each cluster carries over to the next. Rounding every bound outward would
    /// give a group of neighboring clusters more total capacity than it has in the full problem.
    pub fn scale_to_sample(&self, n_rows: usize) -> Capacities<'static> {
        let total = self.total as u128;
        let scale_bounds = |bounds: &[i64]| -> Vec<i64> {
            let scale_with_carry = |remainder: &mut u128, &bound: &i64| {
                let numerator = *remainder + bound as u128 * n_rows as u128;
                *remainder = numerator % total;
                Some((numerator / total) as i64)
            };
            bounds.iter().scan(0, scale_with_carry).collect()
        };
        let lower = scale_bounds(&self.lower);
        let max_loads =
            scale_bounds(&self.upper).iter().zip(&lower).map(|(&max, &min)| max.max(min).max(1)).collect();
        Capacities {
            lower,
            upper: max_loads,
            total: n_rows as i64,
            supplies: Supplies::Ones,
            whole_row_limits: None,
        }
    }

    /// The number of clusters.
    pub fn len(&self) -> usize {
        self.lower.len()
    }

    /// Returns the load that complementary slackness requires: the upper bound for a positive `price`, the
    /// lower bound for a negative one, and otherwise `load` clamped to the bounds.
    pub fn compute_target_load(&self, cluster: usize, price: f64, load: i64) -> i64 {
        match price {
            0.0 => self.clamp_load(cluster, load),
            0.0.. => self.upper[cluster],
            _ => self.lower[cluster],
        }
    }

    /// Returns `next_price`, or 0 if the step from `price` crosses the target load discontinuity at 0.
    pub fn clip_price_at_zero(&self, cluster: usize, price: f64, next_price: f64) -> f64 {
        let crosses_zero = price.min(next_price) < 0.0 && price.max(next_price) > 0.0;
        if crosses_zero && self.lower[cluster] < self.upper[cluster] { 0.0 } else { next_price }
    }

    /// Clamps `load` to the bounds of `cluster`.
    pub fn clamp_load(&self, cluster: usize, load: i64) -> i64 {
        load.clamp(self.lower[cluster], self.upper[cluster])
    }
}

/// Sums in 128 bits, because each of the `k` bounds can be as large as the total supply.
pub(super) fn sum_bounds(bounds: &[i64]) -> i128 {
    bounds.iter().copied().map(i128::from).sum()
}
