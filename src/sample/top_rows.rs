//! Selects a few rows: the farthest from their centers, the first, or those of largest key. Each row has a
//! key, so that selections from disjoint sets of rows can be merged.

use crate::data::View;
use crate::kernel::f64::tile_distances::{self, ExactCenters};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::{Error, Result};
use std::cmp::Ordering;
use std::ops::Range;

/// A copy of a selected row, with its selection key.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct SelectedRow {
    pub key: f64,
    pub label: u32,
    pub weight: f64,
    pub values: Vec<f64>,
}

/// The maximum number of highest-cost rows that a batch reports as candidate center positions.
pub(crate) const MAX_REPORTED_FAR_ROWS: usize = 8;

/// Pairs of a selection key and a row index.
pub(crate) type KeyedRows = Vec<(f64, u32)>;

/// Keeps the `count` items of largest `key`, in descending order. The sort is stable.
pub(crate) fn retain_top_k<T>(items: &mut Vec<T>, count: usize, key: impl Fn(&T) -> f64) {
    // Selection takes linear time, and leaves few items to sort.
    if items.len() / 2 > count {
        let mut keys: Vec<f64> = items.iter().map(&key).collect();
        let threshold = *keys.select_nth_unstable_by(count, |a, b| b.total_cmp(a)).1;
        items.retain(|item| key(item).total_cmp(&threshold).is_ge());
    }
    items.sort_by(|a, b| key(b).total_cmp(&key(a)));
    items.truncate(count);
}

/// Merges the selection `later` into `earlier`, keeping the `count` largest keys. Ties go to `later`, as in
/// [`select_top_rows`] and [`select_farthest_rows`].
pub(crate) fn merge_top_rows(earlier: &mut Vec<SelectedRow>, later: Vec<SelectedRow>, count: usize) {
    earlier.splice(..0, later);
    retain_top_k(earlier, count, |selected| selected.key);
}

/// A top-k buffer of the `count` largest positive keys. Keys below `threshold` are rejected.
///
/// Ties go to the larger row index, so that an empty cluster gets the row that scikit-learn's tests expect.
pub(super) struct TopRows {
    items: KeyedRows,
    count: usize,
    pub threshold: f64,
}

impl TopRows {
    #[inline]
    pub fn insert(&mut self, key: f64, row: usize) {
        if self.accepts_key(key) {
            self.items.push((key, row as u32));
            if self.items.len() >= 2 * self.count {
                self.discard_excess();
            }
        }
    }

    #[inline]
    fn accepts_key(&self, key: f64) -> bool {
        key >= self.threshold && key > 0.0
    }

    /// Keeps the `count` largest keys, in any order, and raises `threshold` to the smallest of them.
    fn discard_excess(&mut self) {
        if self.items.len() > self.count {
            self.threshold = self.items.select_nth_unstable_by(self.count - 1, compare_descending).1.0;
            self.items.truncate(self.count);
        }
    }
}

fn compare_descending(a: &(f64, u32), b: &(f64, u32)) -> Ordering {
    b.0.total_cmp(&a.0).then(b.1.cmp(&a.1))
}

/// Returns the `count` largest positive keys that `scan_stripe` inserts, in descending order.
pub(super) fn reduce_top_rows(
    data: &View,
    count: usize,
    scan_stripe: impl Fn(Range<usize>, &mut TopRows) -> Result<()> + Sync,
) -> Result<KeyedRows> {
    let count = count.clamp(1, data.n_rows);
    memory::check_allocatable(4 * count * size_of::<(f64, u32)>())?;
    let select_in_stripe = |rows| {
        let mut top_rows = TopRows { items: Vec::new(), count, threshold: 0.0 };
        scan_stripe(rows, &mut top_rows)?;
        top_rows.discard_excess();
        Ok(top_rows)
    };
    let merge = |top_rows: &mut TopRows, other: TopRows| {
        top_rows.items.extend(other.items);
        top_rows.discard_excess();
    };
    let mut keyed_rows = data
        .exec
        .reduce(data.stripes(8 * count), data.estimate_read_cycles(), select_in_stripe, merge)?
        .items;
    data.exec.sort(&mut keyed_rows, compare_descending)?;
    Ok(keyed_rows)
}

/// Returns the `count` rows of largest positive `key`.
pub(crate) fn select_top_rows(
    data: &View,
    count: usize,
    key: impl Fn(usize) -> f64 + Sync,
) -> Result<KeyedRows> {
    reduce_top_rows(data, count, |rows, top_rows| {
        rows.for_each(|row| top_rows.insert(key(row), row));
        Ok(())
    })
}

/// Returns the row of a sample of size 1. Returns `Error::Overflow` if the sample is empty, which results
/// from non-finite sampling weights.
pub(crate) fn get_single_row(keyed_rows: KeyedRows) -> Result<u32> {
    keyed_rows.first().map(|item| item.1).ok_or(Error::Overflow)
}

/// Copies the rows in `keyed_rows`, with their keys, weights and labels. Labels are 0 if `labels` is `None`.
pub(crate) fn fetch_rows(
    data: &View,
    keyed_rows: &KeyedRows,
    labels: Option<&[u32]>,
) -> Result<Vec<SelectedRow>> {
    let copies = data.copy_rows(&keyed_rows.iter().map(|item| item.1).collect::<Vec<_>>())?;
    let to_selected_row = |(&(key, row), values): (&(f64, u32), &[f64])| {
        let label = labels.map_or(0, |labels| labels[row as usize]);
        Ok(SelectedRow { key, label, weight: data.weight(row as usize), values: memory::concat(&[values])? })
    };
    keyed_rows.iter().zip(copies.rows()).map(to_selected_row).collect()
}

pub(crate) fn to_matrix(dim: usize, selected_rows: &[SelectedRow]) -> Result<Matrix> {
    Matrix::from_rows(dim, selected_rows.iter().map(|selected| selected.values.as_slice()))
}

/// Returns up to `count` rows of positive weight with the largest nonzero distances to their centers.
///
/// `upper_bounds` on the normalized distances let most rows skip the distance computation.
pub(crate) fn select_farthest_rows(
    data: &View,
    labels: &[u32],
    centers: &Matrix,
    upper_bounds: Option<&[f32]>,
    count: usize,
) -> Result<Vec<SelectedRow>> {
    let exact_centers = ExactCenters::new(centers);
    let scale = data.dataset.normalization.scale;
    let squared_upper_bound =
        |row: usize| upper_bounds.map_or(f64::INFINITY, |upper| (f64::from(upper[row]) / scale).powi(2));
    data.count_pass();
    let keyed_rows = reduce_top_rows(data, count, |rows, top_rows| {
        let mut candidate_rows = Vec::new();
        let mut candidate_labels = Vec::new();
        let mut distances = [0.0; crate::kernel::TILE];
        for start in rows.clone().step_by(256) {
            candidate_rows.clear();
            let is_candidate =
                |&row: &usize| top_rows.accepts_key(squared_upper_bound(row)) && data.weight(row) > 0.0;
            candidate_rows
                .extend((start..rows.end.min(start + 256)).filter(is_candidate).map(|row| row as u32));
            candidate_labels.clear();
            candidate_labels.extend(candidate_rows.iter().map(|&row| labels[row as usize]));
            data.for_each_gathered_tile(0, &candidate_rows, |offset, tile| {
                tile_distances::compute_assigned_distances(
                    tile,
                    &exact_centers,
                    &candidate_labels[offset..],
                    &mut distances,
                );
                (0..tile.len())
                    .for_each(|i| top_rows.insert(distances[i], candidate_rows[offset + i] as usize));
                Ok(())
            })?;
        }
        Ok(())
    })?;
    fetch_rows(data, &keyed_rows, Some(labels))
}

/// Returns the first `count` rows of positive weight, each with key 1.
pub(crate) fn select_first_rows(data: &View, count: usize) -> KeyedRows {
    (0..data.n_rows).filter(|&row| data.weight(row) > 0.0).take(count).map(|row| (1.0, row as u32)).collect()
}
