//! The sums of two clusters of sparse rows, interleaved so that one access reads or updates both.

use crate::kernel::tile::{Real, SparseRow, visit_entries_in_lanes, with_values};

/// Returns the dot products of `row` with both sums.
pub(crate) fn compute_dots(row: SparseRow, sums: &[[f64; 2]]) -> [f64; 2] {
    let mut dots = [[0.0; 2]; 4];
    visit_entries_in_lanes(
        row,
        #[inline(always)]
        |lane, column, value| {
            let pair = sums[column];
            dots[lane] = [dots[lane][0] + value * pair[0], dots[lane][1] + value * pair[1]];
        },
    );
    [0, 1].map(|cluster| (dots[0][cluster] + dots[1][cluster]) + (dots[2][cluster] + dots[3][cluster]))
}

/// Adds the row, multiplied by `weights[i]`, to sum `i`.
pub(crate) fn add_row((columns, values): SparseRow, weights: [f64; 2], sums: &mut [[f64; 2]]) {
    with_values!(values, values => for (&column, value) in columns.iter().zip(values) {
        let pair = &mut sums[column as usize];
        *pair = [pair[0] + value.into_f64() * weights[0], pair[1] + value.into_f64() * weights[1]];
    })
}
