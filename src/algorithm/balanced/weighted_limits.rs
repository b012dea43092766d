//! Converts size limits in units of weight to integer supplies, capacities for the solver, and bounds on the
//! loads of whole rows.

use super::limits::{Capacities, SizeLimits, Supplies, sum_bounds};
use crate::data::View;
use crate::runtime::error::ensure;
use crate::{Error, Result};
use std::ops::Range;

/// Weights are scaled to integers that sum to at most about this value. Flows then add exactly, and the
/// quantization error is comparable to the rounding error of a float64 sum.
const MAX_TOTAL_SUPPLY: f64 = (1_u64 << 51) as f64;
/// Keeps the scale finite if the capped weights are tiny.
const MAX_SCALE: f64 = 1e300;
/// The rounding error of a limit in units of supply: from its decimal value, the division by the weight unit,
/// and the truncation.
const LIMIT_ROUNDING_ERROR: i64 = 4;
/// The maximum rounding error of a cluster's weight, relative to its limit. The supplies cannot resolve a
/// limit that is many orders of magnitude below the total weight, so the weights are checked too.
const SIZE_TOLERANCE: f64 = 1e-9;
/// Without `size_max`, supplies are capped at this multiple of the largest `size_min`. That does not change
/// which labels are feasible, and a dominant weight does not reduce the resolution of the others.
const MAX_SUPPLY_PER_SIZE_MIN: f64 = 1024.0;
/// Without explicit limits, every repair method is used to bring each load within this fraction of the mean.
const EQUAL_LOAD_TOLERANCE: f64 = 0.01;
/// Exchanges between neighboring clusters continue until each load is within this fraction of the mean row
/// supply from the mean load. Smaller differences require rare combinations of rows, at a high inertia.
const EQUAL_LOAD_TOLERANCE_IN_ROWS: f64 = 0.1;

/// The solver's bounds are tighter than explicit limits by up to this fraction of the mean row supply. Every
/// cluster then has some slack, so the repair finds spare capacity near each violation.
const SOLVER_MARGIN_IN_ROWS: f64 = 0.1;

/// Inclusive bounds on the load of each cluster, in units of supply.
#[derive(Clone)]
pub(super) struct LoadBounds {
    pub lower: Vec<i64>,
    pub upper: Vec<i64>,
}

impl LoadBounds {
    /// Returns the distance from `load` to the bounds of `cluster`: positive above them, negative below.
    #[inline]
    pub fn compute_violation(&self, cluster: usize, load: i64) -> i64 {
        load - load.max(self.lower[cluster]).min(self.upper[cluster])
    }

    /// Returns the squared violation. Its sum is lowest when an unavoidable violation is spread evenly.
    #[inline]
    pub fn compute_penalty(&self, cluster: usize, load: i64) -> f64 {
        (self.compute_violation(cluster, load) as f64).powi(2)
    }

    pub fn sum_penalties(&self, loads: &[i64]) -> f64 {
        loads.iter().enumerate().map(|(cluster, &load)| self.compute_penalty(cluster, load)).sum()
    }

    pub fn find_violated_clusters(&self, loads: &[i64]) -> Vec<usize> {
        (0..loads.len()).filter(|&cluster| self.compute_violation(cluster, loads[cluster]) != 0).collect()
    }

    /// Moves each bound that is not 0 or `total` inward by a multiple of `granularity`, at most `max_margin`.
    /// At least half of the total slack remains.
    fn add_margin(&mut self, max_margin: i64, granularity: i64, total: i64) {
        let k = self.lower.len() as i128;
        let limit_margin = |slack: i128| (slack / (2 * k)).clamp(0, max_margin.into()) as i64;
        let lower_margin = limit_margin(i128::from(total) - sum_bounds(&self.lower));
        let upper_margin = limit_margin(sum_bounds(&self.upper) - i128::from(total));
        for (lower, upper) in self.lower.iter_mut().zip(&mut self.upper) {
            let half_range = (*upper - *lower) / 2;
            if *lower > 0 {
                *lower += lower_margin.min(half_range) / granularity * granularity;
            }
            if *upper < total {
                *upper -= upper_margin.min(half_range) / granularity * granularity;
            }
        }
    }

    /// Shrinks the bounds to multiples of `granularity`. Returns `None` if they then cannot hold `total`.
    fn shrink_to_multiples(&self, granularity: i64, total: i64) -> Option<Self> {
        let lower: Vec<i64> = self.lower.iter().map(|&bound| round_up(bound, granularity)).collect();
        let upper: Vec<i64> = self.upper.iter().map(|bound| bound / granularity * granularity).collect();
        let is_ordered = lower.iter().zip(&upper).all(|(lower, upper)| lower <= upper);
        let holds_total = (sum_bounds(&lower)..=sum_bounds(&upper)).contains(&total.into());
        (is_ordered && holds_total).then_some(Self { lower, upper })
    }
}

/// The limits that apply when each row is in exactly one cluster.
#[derive(Clone)]
pub(super) struct WholeRowLimits {
    /// The bounds to reach at any inertia.
    pub required: LoadBounds,
    /// The bounds to reach by exchanges between neighboring clusters. They are within `required`.
    pub preferred: LoadBounds,
    /// The mean over the rows with a positive supply.
    pub mean_supply: f64,
    /// The caller's `size_min` and `size_max` for each cluster, or `None` for equal loads.
    explicit_sizes: Option<(Vec<f64>, Vec<f64>)>,
}

impl WholeRowLimits {
    /// Whether a violation of `required` is an error.
    pub fn is_strict(&self) -> bool {
        self.explicit_sizes.is_some()
    }

    /// Returns an error with the load of the largest violation, if `labels` violate explicit limits.
    pub fn check_labels(&self, data: &View, supplies: Supplies, labels: &[u32]) -> Result<()> {
        let (Some((min_sizes, max_sizes)), Supplies::Weights { weights, .. }) =
            (&self.explicit_sizes, supplies)
        else {
            return Ok(());
        };
        let k = min_sizes.len();
        let loads = supplies.sum_by_label(data, labels, k)?;
        let sizes = super::sum_weights_by_label(data, labels, k, weights)?;
        let get_limit = |cluster: usize| sizes[cluster].clamp(min_sizes[cluster], max_sizes[cluster]);
        let get_violation = |cluster: usize| (sizes[cluster] - get_limit(cluster)).abs();
        let is_violated = |&cluster: &usize| {
            let is_within_bounds = self.required.compute_violation(cluster, loads[cluster]) == 0;
            get_violation(cluster) > if is_within_bounds { SIZE_TOLERANCE * get_limit(cluster) } else { 0.0 }
        };
        let Some(cluster) =
            (0..k).filter(is_violated).max_by(|&a, &b| get_violation(a).total_cmp(&get_violation(b)))
        else {
            return Ok(());
        };
        let load = sizes[cluster];
        let limit = get_limit(cluster);
        let (name, remedy) = if load > limit { ("size_max", "Raise") } else { ("size_min", "Lower") };
        Err(Error::Invalid(format!(
            "{name}={limit} cannot be met by any assignment that was found: the best load reached is {load}, \
             in cluster {cluster}. {remedy} {name}, or split the rows with the largest sample_weight."
        )))
    }
}

/// Statistics of the supplies of all rows.
#[derive(Default)]
struct SupplyStats {
    total: i64,
    positive_count: usize,
    /// The greatest common divisor of the supplies below `max_supply`.
    granularity: i64,
    /// The number of supplies that were rounded.
    inexact_count: i64,
    max: i64,
}

impl SupplyStats {
    /// Returns the mean of the positive supplies.
    fn compute_mean(&self) -> f64 {
        self.total as f64 / self.positive_count as f64
    }

    fn merge(&mut self, other: Self) {
        self.total += other.total;
        self.positive_count += other.positive_count;
        self.granularity = compute_gcd(other.granularity, self.granularity);
        self.inexact_count += other.inexact_count;
        self.max = self.max.max(other.max);
    }
}

/// The caller's weights, and their conversion to supplies.
#[derive(Clone, Copy)]
struct ScaledWeights<'a> {
    weights: &'a [f64],
    unit: f64,
    scale: f64,
}

impl<'a> ScaledWeights<'a> {
    /// `total_weight` is in multiples of `unit`.
    fn new(weights: &'a [f64], unit: f64, total_weight: f64) -> Self {
        // Scaling by a power of two is exact for integer weights.
        Self { weights, unit, scale: (MAX_TOTAL_SUPPLY / total_weight).min(MAX_SCALE).log2().floor().exp2() }
    }

    fn to_supplies(self, max_supply: i64) -> Supplies<'a> {
        Supplies::Weights { weights: self.weights, unit: self.unit, scale: self.scale, max_supply }
    }

    /// Returns the supplies, limited to `max_weight` rounded up to their granularity, and their statistics.
    fn cap_supplies(self, data: &View, max_weight: f64) -> Result<(Supplies<'a>, SupplyStats)> {
        if max_weight.is_infinite() {
            return Ok((self.to_supplies(i64::MAX), self.compute_stats(data, i64::MAX)?));
        }
        let cap = (max_weight * self.scale).ceil() as i64;
        let granularity = match self.compute_stats(data, cap)?.granularity {
            0 => cap,
            granularity => granularity,
        };
        let max_supply = round_up(cap, granularity);
        Ok((
            self.to_supplies(max_supply),
            SupplyStats { granularity, ..self.compute_stats(data, max_supply)? },
        ))
    }

    fn compute_stats(self, data: &View, max_supply: i64) -> Result<SupplyStats> {
        let supplies = self.to_supplies(max_supply);
        let summarize_stripe = |rows: Range<usize>| {
            let mut stats = SupplyStats::default();
            for row in rows {
                let supply = supplies.get(row);
                stats.merge(SupplyStats {
                    total: supply,
                    positive_count: usize::from(supply > 0),
                    granularity: if supply < max_supply { supply } else { 0 },
                    inexact_count: i64::from(supply as f64 != self.weights[row] / self.unit * self.scale),
                    max: supply,
                });
            }
            Ok(stats)
        };
        data.exec.reduce(data.stripes(0), 40 * data.n_rows, summarize_stripe, SupplyStats::merge)
    }
}

/// Converts `limits` on the sums of `weights` in `k` clusters.
pub(super) fn create_capacities<'a>(
    limits: &SizeLimits,
    k: usize,
    data: &View,
    weights: &'a [f64],
) -> Result<Capacities<'a>> {
    let unit = data.dataset.weight_unit;
    let (total_weight, _) = sum_weights_up_to(data, weights, f64::INFINITY)?;
    ensure!(total_weight > 0.0, "Every sample weight is zero.");
    if limits.requests_equal_sizes() {
        return create_equal_capacities(k, data, weights, total_weight);
    }
    let (min_sizes, max_sizes) = limits.resolve_bounds(k, total_weight * unit, false)?;
    let weight_cap = MAX_SUPPLY_PER_SIZE_MIN * min_sizes.iter().fold(0.0, |max, size| (size / unit).max(max));
    let has_size_max = max_sizes.iter().any(|size| size / unit < total_weight);
    let (max_weight, capped_total) = match sum_weights_up_to(data, weights, weight_cap)? {
        (sum, count @ 1..) if !has_size_max && weight_cap.is_normal() => {
            (weight_cap, sum + count as f64 * weight_cap)
        }
        _ => (f64::INFINITY, total_weight),
    };
    let scaled_weights = ScaledWeights::new(weights, unit, capped_total);
    let (supplies, stats) = scaled_weights.cap_supplies(data, max_weight)?;
    let to_loads = |sizes: &[f64], offset: i64| -> Vec<i64> {
        let to_load = |size: &f64| ((size / unit * scaled_weights.scale) as i64).saturating_add(offset);
        sizes.iter().map(|size| to_load(size).clamp(0, stats.total)).collect()
    };
    // Three weights of 0.1 must satisfy `size_max=0.3`. Each rounded supply is off by at most half a unit.
    // With millions of rows that bound is far above the actual error, so the repair does not use it up.
    let tolerance = LIMIT_ROUNDING_ERROR + stats.inexact_count / 2;
    let create_bounds = |tolerance: i64| LoadBounds {
        lower: to_loads(&min_sizes, -tolerance),
        upper: to_loads(&max_sizes, tolerance),
    };
    let required = create_bounds(tolerance);
    if required.upper.iter().all(|&bound| bound < stats.max) {
        let row =
            (0..data.n_rows).find(|&row| supplies.get(row) == stats.max).expect("a row has the maximum");
        return Err(Error::Invalid(format!(
            "size_max cannot be met: row {row} has sample_weight={}, but size_max is at most {}.",
            weights[row],
            max_sizes.iter().copied().fold(0.0, f64::max)
        )));
    }
    // Every load is a multiple of the granularity, so the solver need not split rows to fill the remainder.
    let is_granular = stats.granularity > 2 * tolerance;
    let granular_bounds = is_granular.then(|| required.shrink_to_multiples(stats.granularity, stats.total));
    let mut solver_bounds = granular_bounds.flatten().unwrap_or_else(|| create_bounds(0));
    let mean_supply = stats.compute_mean();
    solver_bounds.add_margin((SOLVER_MARGIN_IN_ROWS * mean_supply) as i64, stats.granularity, stats.total);
    let LoadBounds { lower, upper } = solver_bounds;
    let whole_row_limits = Some(WholeRowLimits {
        preferred: create_bounds(LIMIT_ROUNDING_ERROR),
        required,
        mean_supply,
        explicit_sizes: Some((min_sizes, max_sizes)),
    });
    Ok(Capacities { whole_row_limits, ..Capacities::from_bounds(lower, upper, stats.total, supplies) })
}

/// Creates capacities for equal loads. A row that is heavier than the load of the other clusters has the
/// supply of one full cluster, so it is alone in its cluster and the other rows are divided equally.
fn create_equal_capacities<'a>(
    k: usize,
    data: &View,
    weights: &'a [f64],
    total_weight: f64,
) -> Result<Capacities<'a>> {
    let cluster_weight = compute_equal_cluster_weight(k, data, weights, total_weight)?;
    let scaled_weights = ScaledWeights::new(weights, data.dataset.weight_unit, cluster_weight * k as f64);
    let (supplies, stats) = scaled_weights.cap_supplies(data, cluster_weight)?;
    let granularity = stats.granularity;
    let granule_count = stats.total / granularity;
    let min_load = granule_count / k as i64 * granularity;
    let max_load = round_up(granule_count, k as i64) / k as i64 * granularity;
    let mean_load = stats.total as f64 / k as f64;
    let create_bounds = |tolerance: f64| LoadBounds {
        lower: vec![min_load.min((mean_load - tolerance) as i64); k],
        upper: vec![max_load.max((mean_load + tolerance) as i64); k],
    };
    let mean_supply = stats.compute_mean();
    let required_tolerance = EQUAL_LOAD_TOLERANCE * mean_load;
    let whole_row_limits = Some(WholeRowLimits {
        required: create_bounds(required_tolerance),
        preferred: create_bounds(required_tolerance.min(EQUAL_LOAD_TOLERANCE_IN_ROWS * mean_supply)),
        mean_supply,
        explicit_sizes: None,
    });
    let capacities = Capacities::from_bounds(vec![min_load; k], vec![max_load; k], stats.total, supplies);
    Ok(Capacities { whole_row_limits, ..capacities })
}

/// Solves `sum(min(weight, load)) = k * load` for `load` by water-filling. If at most `k` weights are
/// positive, the result is at most the smallest of them.
fn compute_equal_cluster_weight(k: usize, data: &View, weights: &[f64], total_weight: f64) -> Result<f64> {
    let mut load = total_weight / k as f64;
    let mut oversized_count = 0;
    loop {
        let (remaining_weight, count) = sum_weights_up_to(data, weights, load)?;
        if count <= oversized_count || count >= k || remaining_weight == 0.0 {
            return Ok(load);
        }
        oversized_count = count;
        load = remaining_weight / (k - count) as f64;
    }
}

/// Returns the sum of the weights of at most `max_weight`, and the number of larger ones. Weights are in
/// multiples of the dataset's weight unit.
fn sum_weights_up_to(data: &View, weights: &[f64], max_weight: f64) -> Result<(f64, usize)> {
    let sum_stripe = |rows: Range<usize>| {
        let stripe_weights = weights[rows].iter().map(|weight| weight / data.dataset.weight_unit);
        let sum: f64 = stripe_weights.clone().filter(|&weight| weight <= max_weight).sum();
        Ok((sum, stripe_weights.filter(|&weight| weight > max_weight).count()))
    };
    data.exec.reduce(data.stripes(0), 4 * data.n_rows, sum_stripe, |(sum, count), partial| {
        *sum += partial.0;
        *count += partial.1;
    })
}

/// Rounds a nonnegative `value` up to a multiple of `step`.
fn round_up(value: i64, step: i64) -> i64 {
    (value + step - 1) / step * step
}

fn compute_gcd(mut a: i64, mut b: i64) -> i64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
