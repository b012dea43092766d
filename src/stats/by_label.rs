//! The sum of one value for each row, by cluster.

use crate::Result;
use crate::data::View;
use crate::kernel::f64::vector;
use std::ops::Range;

/// Minimum stripe rows per cluster, which amortize zeroing and merging the sums of a stripe.
const STRIPE_ROWS_PER_CLUSTER: usize = 8;

/// Returns the sum of the values in each of `k` clusters. `get_label_and_value` takes a view row of `data`.
pub(crate) fn sum_by_label(
    data: &View,
    k: usize,
    get_label_and_value: impl Fn(usize) -> (u32, f64) + Sync,
) -> Result<Vec<f64>> {
    let sum_stripe = |rows: Range<usize>| {
        let mut sums = vec![0.0; k];
        rows.map(&get_label_and_value).for_each(|(label, value)| sums[label as usize] += value);
        Ok(sums)
    };
    let stripes = data.stripes(STRIPE_ROWS_PER_CLUSTER * k);
    data.exec
        .reduce(stripes, 2 * data.n_rows, sum_stripe, |sums, other| vector::add_scaled(&other, 1.0, sums))
}
