//! Estimates a central point of the rows. Scorers subtract this origin, so that a large offset in the data
//! causes no loss of precision.

use super::dataset::View;
use crate::Result;
use crate::kernel::tile::compute_median;
use crate::runtime::memory;

/// Maximum number of elements in the dense sample: 4 MB, which is small relative to the memory guarantee.
const MAX_SAMPLE_ELEMENTS: usize = 1 << 19;
/// Number of rows sampled from sparse data.
const SPARSE_SAMPLE_ROWS: usize = 15;
/// Sparse rows are shifted only if that reduces their sum of squares by more than this factor, because
/// shifting a row requires a copy.
const MIN_REDUCTION_FACTOR: f64 = 64.0;

/// Returns the approximate median of each column in a sample, which is robust to outliers. An empty vector
/// represents zero, the origin of most sparse data.
pub(super) fn estimate_origin(data: &View) -> Result<Vec<f64>> {
    let mut origin =
        if data.is_sparse() { estimate_sparse_origin(data)? } else { estimate_dense_origin(data)? };
    origin.iter_mut().filter(|x| !x.is_finite()).for_each(|x| *x = 0.0);
    Ok(origin)
}

/// Computes a recursive median of three for each column. A more central origin reduces int8 quantization
/// error, so the sample grows with the data, up to `n_rows / 16` or 243 rows.
fn estimate_dense_origin(data: &View) -> Result<Vec<f64>> {
    let levels = (data.n_rows / 16).min(MAX_SAMPLE_ELEMENTS / data.dim).clamp(3, 243).ilog(3);
    let mut sample = data.copy_rows(&data.select_evenly_spaced_rows(3_usize.pow(levels)))?;
    let mut elements = &mut sample.values[..];
    for _ in 0..levels {
        let (medians, tail) = elements.split_at_mut(elements.len() / 3);
        let (second, third) = tail.split_at(medians.len());
        for ((a, &b), &c) in medians.iter_mut().zip(second).zip(third) {
            *a = compute_median([*a, b, c]);
        }
        elements = medians;
    }
    memory::collect(elements.iter().copied())
}

/// Returns the sample medians of the columns stored in most sampled rows, with 0 in the other columns.
/// Returns an empty vector unless subtracting them achieves `MIN_REDUCTION_FACTOR`.
fn estimate_sparse_origin(data: &View) -> Result<Vec<f64>> {
    let mut entries = Vec::new();
    data.for_each_gathered_tile(0, &data.select_evenly_spaced_rows(SPARSE_SAMPLE_ROWS), |_, tile| {
        (0..tile.len()).for_each(|i| tile.for_each_entry(i, |column, x| entries.push((column, x))));
        Ok(())
    })?;
    entries.sort_unstable_by_key(|entry| entry.0);
    let mut medians = Vec::new();
    let mut sum_of_squares = 0.0;
    let mut shifted_sum_of_squares = 0.0;
    for column in entries.chunk_by_mut(|a, b| a.0 == b.0) {
        let mut column_median = 0.0;
        if 2 * column.len() > SPARSE_SAMPLE_ROWS {
            column_median = column.select_nth_unstable_by(column.len() / 2, |a, b| a.1.total_cmp(&b.1)).1.1;
            medians.push((column[0].0, column_median));
        }
        sum_of_squares += column.iter().map(|(_, x)| x * x).sum::<f64>();
        shifted_sum_of_squares += column.iter().map(|(_, x)| (x - column_median).powi(2)).sum::<f64>();
    }
    if MIN_REDUCTION_FACTOR * shifted_sum_of_squares >= sum_of_squares {
        return Ok(Vec::new());
    }
    let mut origin = memory::allocate_zeroed(data.dim)?;
    medians.into_iter().for_each(|(column, column_median)| origin[column] = column_median);
    Ok(origin)
}
