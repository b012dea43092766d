//! Exact weighted quantiles in the two tails of a column, without a copy or a sort of the whole column.
//!
//! A sample gives a cutoff that probably lies beyond the quantile. One pass collects the values outside the
//! cutoff. If their weight is too low, the pass is repeated with a wider cutoff, so the sample affects only
//! the running time.

use super::column::{Extent, ObservedBlock, WeightedColumn, find_min};
use crate::Result;
use crate::runtime::memory;

/// The fraction of the weight in each tail.
const TAIL_FRACTION: f64 = 0.01;
/// The relative increase of the tail's weight, so that rounding error cannot decide the quantile when a
/// cumulative weight equals it, as it does for 100 rows.
const TIE_MARGIN: f64 = 1e-9;
/// The number of sampled rows. A column with no more rows is sorted whole.
const SAMPLE_LEN: usize = 512;
/// The sample quantiles that serve as cutoffs, in order. The first is about 3 standard errors above
/// `TAIL_FRACTION`. The last selects every value.
const CUTOFF_FRACTIONS: [f64; 3] = [0.03, 0.2, 1.0];

/// One end of a column's distribution.
#[derive(Clone, Copy)]
pub(super) struct Tail {
    /// The minimum or maximum.
    pub extreme: f64,
    /// The fraction of the observed weight at `extreme`.
    pub extreme_fraction: f64,
    /// The nearest value that differs from `extreme`, or `extreme` in a constant column.
    pub neighbor: f64,
    /// The first value at which the cumulative weight from this end exceeds `TAIL_FRACTION`.
    pub quantile: f64,
}

/// Returns the lower and the upper tail of a column whose `extent` is not empty.
pub(super) fn compute_tails(column: &WeightedColumn, extent: &Extent) -> Result<[Tail; 2]> {
    let sample = read_sorted_sample(column)?;
    for fraction in CUTOFF_FRACTIONS {
        let rank = (fraction * sample.len() as f64) as usize;
        let lower_cutoff = sample.get(rank).map_or(extent.max, |x| x.max(extent.min));
        let upper_cutoff = sample.iter().nth_back(rank).map_or(extent.min, |x| x.min(extent.max));
        let create = || {
            Ok([
                TailCollector::new(1.0, extent.min, lower_cutoff),
                TailCollector::new(-1.0, extent.max, upper_cutoff),
            ])
        };
        let [lower, upper] = column.reduce(
            0,
            create,
            |collectors, block| collectors.iter_mut().try_for_each(|collector| collector.add_block(&block)),
            |totals, others| totals.iter_mut().zip(others).for_each(|(total, other)| total.merge(other)),
        )?;
        if let (Some(lower), Some(upper)) = (lower.finish(column, extent)?, upper.finish(column, extent)?) {
            return Ok([lower, upper]);
        }
    }
    Err(crate::Error::Invalid(format!("Column '{}' was modified during the fit.", column.spec.name)))
}

/// Returns the non-missing values of evenly spaced rows, or no values for a short column.
fn read_sorted_sample(column: &WeightedColumn) -> Result<Vec<f64>> {
    let row_count = column.column.row_count();
    if row_count <= SAMPLE_LEN {
        return Ok(Vec::new());
    }
    let mut sample = vec![0.0; SAMPLE_LEN];
    for (index, out) in sample.chunks_mut(1).enumerate() {
        column.column.read(column.spec, index * row_count / SAMPLE_LEN, out)?;
    }
    sample.retain(|x| !x.is_nan());
    sample.sort_unstable_by(f64::total_cmp);
    Ok(sample)
}

/// Collects the lower tail of `sign * x`. All fields hold such signed values.
struct TailCollector {
    sign: f64,
    min: f64,
    cutoff: f64,
    /// The values below `cutoff` with their weights, in one vector for each stripe.
    entries: Vec<Vec<[f64; 2]>>,
    /// The weight of the values equal to `cutoff`, which can be most of the column.
    cutoff_weight: f64,
    /// The smallest value above `min`.
    neighbor: f64,
}

impl TailCollector {
    fn new(sign: f64, extreme: f64, cutoff: f64) -> Self {
        Self {
            sign,
            min: sign * extreme,
            cutoff: sign * cutoff,
            entries: vec![Vec::new()],
            cutoff_weight: 0.0,
            neighbor: f64::INFINITY,
        }
    }

    fn add_block(&mut self, block: &ObservedBlock) -> Result<()> {
        let Self { sign, min, cutoff, .. } = *self;
        let neighbor = find_min(block.values, |x| if sign * x > min { sign * x } else { f64::INFINITY });
        self.neighbor = self.neighbor.min(neighbor);
        for (&x, &weight) in block.values.iter().zip(block.weights) {
            let value = sign * x;
            if value > cutoff {
                continue;
            }
            if value == cutoff {
                self.cutoff_weight += weight;
            } else {
                memory::append(&mut self.entries[0], &[[value, weight]])?;
            }
        }
        Ok(())
    }

    fn merge(&mut self, other: Self) {
        self.entries.extend(other.entries);
        self.cutoff_weight += other.cutoff_weight;
        self.neighbor = self.neighbor.min(other.neighbor);
    }

    /// Returns `None` if the quantile lies beyond the cutoff.
    fn finish(mut self, column: &WeightedColumn, extent: &Extent) -> Result<Option<Tail>> {
        self.entries.push(vec![[self.cutoff, self.cutoff_weight]]);
        let mut entries = memory::concat(&self.entries)?;
        // Ties are ordered by weight, so that the cumulative sums do not depend on the thread count.
        column.exec.sort(&mut entries, |a, b| a[0].total_cmp(&b[0]).then(a[1].total_cmp(&b[1])))?;
        let tail_weight = extent.observed_weight * TAIL_FRACTION * (1.0 + TIE_MARGIN);
        let mut cumulative_weight = 0.0;
        let quantile = entries.iter().find(|[_, weight]| {
            cumulative_weight += weight;
            cumulative_weight > tail_weight
        });
        let extreme_weight: f64 =
            entries.iter().take_while(|entry| entry[0] == self.min).map(|entry| entry[1]).sum();
        Ok(quantile.map(|[value, _]| Tail {
            extreme: self.sign * self.min,
            extreme_fraction: extreme_weight / extent.observed_weight,
            neighbor: self.sign * if self.neighbor.is_finite() { self.neighbor } else { self.min },
            quantile: self.sign * value,
        }))
    }
}
