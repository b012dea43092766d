//! Reranks ambiguous rows in float64. Ties, overflow, underflow and zero rows are resolved only here.
//!
//! ```text
//! for each queued (row, candidates):
//!     squared[c] = float64 squared distance from row to center c, for c in candidates
//!     best = argmin(squared), with ties resolved to the lowest center index
//!     if squared[best] is not finite:
//!         return Error::Overflow
//!     if the metric is cosine and row is all zeros:
//!         best = min(candidates)
//!     else if squared[best] is below the underflow threshold,
//!             and several candidates are below twice that threshold:
//!         best = argmin over those candidates, with the differences scaled up before squaring
//! ```
//!
//! Rationale:
//!
//! - A scorer's error bound guarantees that `candidates` contains the nearest center, so the argmin over
//!   `candidates` equals the argmin over all centers.
//! - Every plan resolves ambiguous rows with this code, so the labels do not depend on the scorer.
//! - Overflow is an error only for the nearest center, because an infinite distance to any other center still
//!   compares correctly.
//! - A zero row has no direction, so under the cosine metric it ties with every center.
//! - Squares of tiny differences underflow, which would create false ties. Scaling restores their order.
//! - Rows are queued so that they can be loaded and processed one tile at a time.

use crate::data::{Metric, View};
use crate::kernel::f64::tile_distances::{self, ExactCenters};
use crate::kernel::tile::Tile;
use crate::runtime::matrix::Matrix;
use crate::{Error, Result};

/// Maximum (row, center) pairs queued for reranking. Limits the memory of a task to a few megabytes.
pub(super) const MAX_QUEUED_PAIRS: usize = 1 << 17;

/// The nearest center of a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Nearest {
    pub label: u32,
    /// The squared distance to the center `label`. Infinite if it gives no bound on the other distances, as
    /// for a zero row under the cosine metric.
    pub squared: f64,
}

/// Rows queued for reranking. Row `rows[i]` has `lengths[i]` consecutive candidates in `centers`.
#[derive(Default)]
pub(super) struct RerankQueue {
    rows: Vec<u32>,
    lengths: Vec<u32>,
    centers: Vec<u32>,
    squared: Vec<f64>,
}

/// The result for one row: its nearest center, and the `squared` distances to all candidate `centers`.
pub(crate) struct RerankResult<'a> {
    pub row: usize,
    pub nearest: Nearest,
    pub centers: &'a [u32],
    pub squared: &'a [f64],
}

/// The `squared` distances from `row` to its candidate `centers`.
pub(super) struct RowDistances<'a> {
    pub row: usize,
    pub centers: &'a [u32],
    pub squared: &'a [f64],
}

impl RerankQueue {
    pub fn push(&mut self, row: u32, centers: impl IntoIterator<Item = u32>) {
        let before = self.centers.len();
        self.centers.extend(centers);
        self.rows.push(row);
        self.lengths.push((self.centers.len() - before) as u32);
    }

    /// Returns the number of queued (row, center) pairs.
    pub fn len(&self) -> usize {
        self.centers.len()
    }

    pub fn clear(&mut self) {
        self.rows.clear();
        self.lengths.clear();
        self.centers.clear();
    }

    /// Reranks the queued rows, calls `visit` with each result and clears the queue. Row indices are relative
    /// to `base`.
    pub fn rerank(
        &mut self,
        view: &View,
        base: usize,
        exact: &ExactCenters,
        mut visit: impl FnMut(RerankResult),
    ) -> Result<()> {
        self.compute_distances(view, base, exact, |tile, i, RowDistances { row, centers, squared }| {
            let nearest = select_nearest(view, tile, i, exact.centers, centers, squared)?;
            visit(RerankResult { row, nearest, centers, squared });
            Ok(())
        })
    }

    /// Like [`Self::rerank`], but does not select the nearest center. Calls
    /// `visit(tile, index_in_tile, distances)` for each row.
    pub fn compute_distances(
        &mut self,
        view: &View,
        base: usize,
        exact: &ExactCenters,
        mut visit: impl FnMut(&Tile, usize, RowDistances) -> Result<()>,
    ) -> Result<()> {
        let Self { rows, lengths, centers, squared } = &mut *self;
        let mut start = 0;
        squared.resize(centers.len(), 0.0);
        view.for_each_gathered_tile(base, rows, |first, tile| {
            tile_distances::compute_candidate_distances(
                tile,
                exact,
                &lengths[first..],
                &centers[start..],
                &mut squared[start..],
            );
            for i in 0..tile.len() {
                let list = start..start + lengths[first + i] as usize;
                let centers = &centers[list.clone()];
                let squared = &squared[list.clone()];
                visit(tile, i, RowDistances { row: rows[first + i] as usize, centers, squared })?;
                start = list.end;
            }
            Ok(())
        })?;
        self.clear();
        Ok(())
    }
}

/// Returns the nearest of `candidates`, given their `squared` distances to row `row` of `tile`.
#[inline]
pub(crate) fn select_nearest(
    view: &View,
    tile: &Tile,
    row: usize,
    centers: &Matrix,
    candidates: &[u32],
    squared: &[f64],
) -> Result<Nearest> {
    let measured = candidates.iter().copied().zip(squared.iter().copied());
    let nearest = find_min_distance(measured.clone())?;
    if view.dataset.metric == Metric::Cosine && tile.is_zero(row) {
        // A zero row has no direction, so it ties with every center.
        return Ok(Nearest {
            label: candidates.iter().fold(u32::MAX, |first, &center| first.min(center)),
            squared: f64::INFINITY,
        });
    }
    let underflowing = measured.filter(|&(_, squared)| squared < 2.0 * tile_distances::UNDERFLOW_THRESHOLD);
    if nearest.squared >= tile_distances::UNDERFLOW_THRESHOLD || underflowing.clone().count() == 1 {
        return Ok(nearest);
    }
    let rescale = |(center, _): (u32, f64)| {
        (center, tile_distances::compute_scaled_distance(tile, row, centers.row(center as usize)))
    };
    Ok(Nearest { label: find_min_distance(underflowing.map(rescale))?.label, ..nearest })
}

/// Moves the `result_count` nearest entries of `measured` to the front, sorted with the tie and underflow
/// rules of [`select_nearest`]. `measured` holds distances to row `row` of `tile`.
pub(super) fn sort_nearest(
    view: &View,
    tile: &Tile,
    row: usize,
    centers: &Matrix,
    measured: &mut [Nearest],
    result_count: usize,
) {
    if view.dataset.metric == Metric::Cosine && tile.is_zero(row) {
        return measured.sort_unstable_by_key(|center| center.label);
    }
    // Non-negative floats have the same order as their bit patterns.
    let key = |center: &Nearest| u128::from(center.squared.to_bits()) << u32::BITS | u128::from(center.label);
    let measured = discard_farther(measured, result_count);
    let underflow_count =
        measured.iter().filter(|center| center.squared < tile_distances::UNDERFLOW_THRESHOLD).count();
    let sorted_count = result_count.max(underflow_count).min(measured.len());
    if measured.len() > 2 * sorted_count {
        measured.select_nth_unstable_by_key(sorted_count, key);
        measured[..sorted_count].sort_unstable_by_key(key);
    } else {
        measured.sort_unstable_by_key(key);
    }
    if underflow_count > 1 {
        let rescale = |&Nearest { label, .. }: &Nearest| Nearest {
            label,
            squared: tile_distances::compute_scaled_distance(tile, row, centers.row(label as usize)),
        };
        let mut rescaled: Vec<Nearest> = measured[..underflow_count].iter().map(rescale).collect();
        rescaled.sort_unstable_by_key(key);
        measured.iter_mut().zip(rescaled).for_each(|(center, rescaled)| center.label = rescaled.label);
    }
}

/// Returns a prefix of `measured` without the entries that are farther than all of its first `result_count`.
/// If those are earlier results, few others remain, and sorting them mispredicts few branches.
fn discard_farther(measured: &mut [Nearest], result_count: usize) -> &mut [Nearest] {
    let prefix_len = result_count.min(measured.len());
    let cutoff = measured[..prefix_len]
        .iter()
        .fold(tile_distances::UNDERFLOW_THRESHOLD.to_bits(), |max, entry| max.max(entry.squared.to_bits()));
    let mut kept_count = prefix_len;
    for index in prefix_len..measured.len() {
        measured[kept_count] = measured[index];
        kept_count += usize::from(measured[index].squared.to_bits() <= cutoff);
    }
    &mut measured[..kept_count]
}

/// Returns the minimum of the `(center, squared_distance)` pairs in `measured`. Ties go to the lowest center
/// index. Returns [`Error::Overflow`] if the minimum is not finite.
#[inline]
pub(crate) fn find_min_distance(measured: impl Iterator<Item = (u32, f64)>) -> Result<Nearest> {
    let nearer = |best: Nearest, (label, squared): (u32, f64)| {
        let is_nearer = (squared < best.squared) | (squared == best.squared) & (label < best.label);
        std::hint::select_unpredictable(is_nearer, Nearest { label, squared }, best)
    };
    let best = measured.fold(Nearest { label: 0, squared: f64::INFINITY }, nearer);
    if best.squared.is_finite() { Ok(best) } else { Err(Error::Overflow) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Dataset;
    use crate::runtime::executor::Exec;
    use ndarray::{Array2, array};

    fn rerank_row(row: Array2<f64>, centers: Array2<f64>, metric: Metric) -> Result<u32> {
        let exec = Exec::default();
        let centers = Matrix::from_array(&centers)?;
        let dataset = Dataset::new(&row, &exec, None, metric);
        let mut queue = RerankQueue::default();
        let mut label = 0;
        queue.push(0, (0..centers.len() as u32).rev());
        queue.rerank(&dataset.view(), 0, &ExactCenters::new(&centers), |result| {
            label = result.nearest.label
        })?;
        Ok(label)
    }

    #[test]
    fn tie_selects_lowest_index() {
        assert_eq!(rerank_row(array![[0.0]], array![[3.0], [1.0], [-1.0]], Metric::Euclidean), Ok(1));
    }

    #[test]
    fn underflowing_squared_distances_are_ordered_correctly() {
        assert_eq!(
            rerank_row(array![[0.0]], array![[3e-200], [-2e-200], [5e-324], [1.0]], Metric::Euclidean),
            Ok(2)
        );
    }

    #[test]
    fn overflow_is_an_error_only_if_the_nearest_overflows() {
        assert_eq!(rerank_row(array![[0.0]], array![[1e200], [1.0]], Metric::Euclidean), Ok(1));
        assert_eq!(
            rerank_row(array![[0.0]], array![[1e200], [1e160]], Metric::Euclidean),
            Err(Error::Overflow)
        );
    }

    #[test]
    fn zero_row_gets_label_zero_under_cosine() {
        assert_eq!(
            rerank_row(array![[0.0, 0.0]], array![[1.0, 0.0], [0.0, 0.999_999_9]], Metric::Cosine),
            Ok(0)
        );
    }
}
