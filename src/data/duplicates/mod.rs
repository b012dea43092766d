//! Duplicate rows, merged into weights.
//!
//! `c` equal rows have the same label, and contribute to every sum as one row of `c` times the weight does.
//! Photographs and categorical tables consist mostly of duplicates.
//!
//! ```text
//! estimate the fraction of distinct rows from a sample, and stop if it is high    (estimate)
//! hash every row                                                                  (hash)
//! group the rows by hash, and sum the weights of each group                       (groups)
//! compare every row with the first row of its group, and stop if one differs
//! ```
//!
//! Rows are compared by value, so the groups do not depend on the element type, the storage format or the
//! sign of a zero.

mod estimate;
mod groups;
mod hash;

pub(crate) use groups::RowGroups;
pub(crate) use hash::{HashIndex, hash_values};

use super::{Dataset, Form, Metric, Source, View};
use crate::kernel::tile::{Rows, Tile, specialize_dim};
use crate::kernel::{TILE, prefetch, simd};
use crate::{Float, Result};
use hash::RowHasher;
use ndarray::Array2;

/// With more distinct rows, the groups and a fit of the distinct rows would exceed the guaranteed memory per
/// row, and the gain is small.
const MAX_DISTINCT_FRACTION: f64 = 0.55;
/// A fit of fewer rows takes milliseconds, and the sample would be a large fraction of them.
const MIN_ROWS: usize = 1 << 14;
/// The cost of merging a row is `CYCLES_PER_ROW`, plus `READS_PER_ROW` times the cost of reading it.
const CYCLES_PER_ROW: f64 = 30.0;
const READS_PER_ROW: f64 = 5.0;
/// The number of elements that one task copies.
const ELEMENTS_PER_TASK: usize = 1 << 14;

/// Groups the rows of `data` by hash, if that is expected to cost less than it saves of `fit_cycles`, the
/// cost of a fit of all rows. The groups are valid once [`RowGroups::matches_rows`] confirms them.
pub(crate) fn group_rows(data: &View, fit_cycles: f64) -> Result<Option<RowGroups>> {
    let n_rows = data.n_rows as f64;
    let merge_cycles = CYCLES_PER_ROW * n_rows + READS_PER_ROW * data.estimate_read_cycles() as f64;
    let max_fraction = MAX_DISTINCT_FRACTION.min(1.0 - merge_cycles / fit_cycles);
    if data.n_rows < MIN_ROWS || max_fraction <= 0.0 || data.members.is_some() || data.dataset.is_streamed() {
        return Ok(None);
    }
    let stored = Dataset::new(data.dataset.source, data.exec, data.weights, Metric::Euclidean);
    let stored = stored.view();
    let hasher = RowHasher::new(data.dim)?;
    if estimate::estimate_distinct_fraction(&stored, &hasher)? > max_fraction {
        return Ok(None);
    }
    RowGroups::from_hashes(&stored, &hasher, (MAX_DISTINCT_FRACTION * n_rows) as usize)
}

impl RowGroups {
    /// Returns the size in bytes of the result of [`Self::copy_distinct_rows`].
    pub fn compute_copy_bytes(&self, source: &dyn Source) -> usize {
        let element_bytes = if source.form() == Form::F32 { size_of::<f32>() } else { size_of::<f64>() };
        self.first_rows.len().saturating_mul(source.shape().1).saturating_mul(element_bytes)
    }

    /// Returns a row-major copy of the first row of each group in `data`, or `None` if `data` is sparse.
    pub fn copy_distinct_rows(&self, data: &View) -> Result<Option<Box<dyn Source>>> {
        let stored = Dataset::new(data.dataset.source, data.exec, None, Metric::Euclidean);
        Ok(match stored.form() {
            Form::F32 => Some(Box::new(copy_dense_rows::<f32>(&stored.view(), &self.first_rows)?)),
            Form::F64 => Some(Box::new(copy_dense_rows::<f64>(&stored.view(), &self.first_rows)?)),
            Form::Sparse => None,
        })
    }

    /// Whether each row of `data` equals the row of `distinct_rows` that has the index of its group. That is
    /// false only after a hash collision.
    pub fn matches_rows(&self, data: &View, distinct_rows: &dyn Source) -> Result<bool> {
        data.count_pass();
        let datasets = [data.dataset.source, distinct_rows]
            .map(|source| Dataset::new(source, data.exec, None, Metric::Euclidean));
        let [stored, distinct] = datasets.each_ref().map(Dataset::view);
        let check_stripe = |rows| {
            let mut is_equal = true;
            stored.for_each_tile(rows, |first_row, tile| {
                distinct.with_tile(&self.group_by_row[first_row..], tile.len(), &mut |expected| {
                    is_equal &= has_equal_rows(tile, expected);
                    Ok(())
                })
            })?;
            Ok(is_equal)
        };
        Ok(!data.exec.map(data.stripes(0), 2 * data.estimate_read_cycles(), check_stripe)?.contains(&false))
    }
}

/// Copies the view rows `rows` of `data`, whose tiles must have the element type `F`.
fn copy_dense_rows<F: Float>(data: &View, rows: &[u32]) -> Result<Array2<F>> {
    let dim = data.dim;
    let rows_per_task = (ELEMENTS_PER_TASK / dim).max(TILE);
    let len = rows.len() * dim;
    let mut values = Vec::<F>::new();
    data.exec.extend(&mut values, len, rows_per_task * dim, len + 20 * rows.len(), |task, out| {
        data.for_each_gathered_tile(0, &rows[task * rows_per_task..][..out.len() / dim], |offset, tile| {
            for (i, out) in out[offset * dim..].chunks_exact_mut(dim).take(tile.len()).enumerate() {
                out.copy_from_slice(match tile {
                    Tile::F32(rows) => bytemuck::cast_slice(rows.row(i)),
                    Tile::F64(rows) => bytemuck::cast_slice(rows.row(i)),
                    Tile::Sparse(_) => unreachable!("expected a dense tile, got a sparse tile"),
                });
            }
            Ok(())
        })
    })?;
    Ok(Array2::from_shape_vec((rows.len(), dim), values).expect("values must have length rows.len() * dim"))
}

/// Whether the rows of `tile` have the same values as those of `expected`, which has the same length.
fn has_equal_rows(tile: &Tile, expected: &Tile) -> bool {
    match (*tile, *expected) {
        (Tile::F32(rows), Tile::F32(expected)) => simd!(_ => has_equal_dense_rows(rows, expected)),
        (Tile::F64(rows), Tile::F64(expected)) => simd!(_ => has_equal_dense_rows(rows, expected)),
        _ => {
            let mut entries = [Vec::new(), Vec::new()];
            (0..tile.len()).all(|i| {
                // Equal sparse rows may differ in the order of their columns, and in stored zeros.
                for (tile, entries) in [tile, expected].into_iter().zip(&mut entries) {
                    entries.clear();
                    tile.for_each_entry(i, |column, x| entries.extend((x != 0.0).then_some((column, x))));
                    entries.sort_unstable_by_key(|entry| entry.0);
                }
                entries[0] == entries[1]
            })
        }
    }
}

#[inline(always)]
fn has_equal_dense_rows<F: Float>(rows: Rows<F>, expected: Rows<F>) -> bool {
    specialize_dim!(rows => {
        let expected = Rows { dim: rows.dim, ..expected };
        let mut is_equal = true;
        for i in 0..rows.len {
            prefetch(expected.get_prefetch_address(i));
            let (row, expected_row) = (rows.row(i), expected.row(i));
            for column in 0..rows.dim {
                is_equal &= row[column] == expected_row[column];
            }
        }
        is_equal
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Subset;
    use crate::runtime::executor::Exec;

    const PERIOD: usize = 1000;

    /// Returns rows that repeat every `PERIOD` rows, apart from the sign of a zero.
    fn create_periodic_rows() -> Array2<f64> {
        Array2::from_shape_fn((3 * MIN_ROWS + 5, 2), |(row, column)| match column {
            0 => (row % PERIOD) as f64,
            _ if row % 3 == 0 => -0.0,
            _ => 0.0,
        })
    }

    #[test]
    fn groups_are_in_order_of_first_occurrence_and_sum_the_weights() -> Result<()> {
        let x = create_periodic_rows();
        let weights: Vec<f64> = (0..x.nrows()).map(|row| (row % 7) as f64).collect();
        let exec = Exec::default();
        let dataset = Dataset::new(&x, &exec, Some(&weights), Metric::Euclidean);
        let groups = group_rows(&dataset.view(), f64::INFINITY)?.expect("periodic rows must be grouped");
        assert!(groups.first_rows.iter().copied().eq(0..PERIOD as u32));
        assert!(groups.group_by_row.iter().enumerate().all(|(row, &group)| group as usize == row % PERIOD));
        for (group, &weight) in groups.weights.iter().enumerate() {
            assert_eq!(weight, weights[group..].iter().step_by(PERIOD).sum::<f64>());
        }
        Ok(())
    }

    #[test]
    fn row_that_differs_from_its_group_is_detected() -> Result<()> {
        let x = create_periodic_rows();
        let exec = Exec::default();
        let dataset = Dataset::new(&x, &exec, None, Metric::Euclidean);
        let data = dataset.view();
        let mut groups = group_rows(&data, f64::INFINITY)?.expect("periodic rows must be grouped");
        let distinct_rows = Subset { source: &x, rows: &groups.first_rows };
        assert!(groups.matches_rows(&data, &distinct_rows)?);
        groups.group_by_row[2 * MIN_ROWS] += 1;
        assert!(!groups.matches_rows(&data, &distinct_rows)?);
        Ok(())
    }

    #[test]
    fn distinct_rows_and_low_cost_fits_are_rejected() -> Result<()> {
        let distinct = Array2::from_shape_fn((MIN_ROWS, 2), |(row, column)| (row + column) as f64);
        let exec = Exec::default();
        for (x, fit_cycles) in [(distinct, f64::INFINITY), (create_periodic_rows(), 1000.0)] {
            let dataset = Dataset::new(&x, &exec, None, Metric::Euclidean);
            assert!(group_rows(&dataset.view(), fit_cycles)?.is_none());
        }
        Ok(())
    }
}
