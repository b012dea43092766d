//! The exact squared distance from a sparse row to a dense center, in time proportional to the row's stored
//! entries.
//!
//! It is the sum of squared differences over the row's columns, plus the center's squared norm over all other
//! columns.

use super::vector::compute_squared_norm;
use crate::kernel::tile::{Real, SparseRow, visit_entries_in_lanes};
use std::sync::OnceLock;

/// A double-double sum, which stays accurate after most of its terms are subtracted again.
#[derive(Clone, Copy, Default)]
struct CompensatedSum {
    high: f64,
    low: f64,
    nonzero_count: isize,
}

impl CompensatedSum {
    fn add(mut self, term: f64, sign: isize) -> Self {
        let high = self.high + sign as f64 * term;
        let term = sign as f64 * term;
        let added = high - self.high;
        self.low += (self.high - (high - added)) + (term - added);
        Self { high, low: self.low, nonzero_count: self.nonzero_count + sign * isize::from(term != 0.0) }
    }
}

/// The plain and compensated squared norm of each center, computed lazily.
#[derive(Default)]
pub(crate) struct NormCache(OnceLock<Vec<(OnceLock<f64>, OnceLock<CompensatedSum>)>>);

impl NormCache {
    pub fn from_squared_norms(norms: &[f64]) -> Self {
        Self(norms.iter().map(|&norm| (norm.into(), OnceLock::new())).collect::<Vec<_>>().into())
    }

    /// Returns the squared distance from the row to center `index`. `centers` is row-major and must be the
    /// same in every call.
    #[inline(never)]
    pub fn compute_squared_distance<T: Real>(
        &self,
        (columns, values): SparseRow,
        centers: &[T],
        dim: usize,
        index: usize,
    ) -> f64 {
        let center = &centers[index * dim..][..dim];
        let (plain, compensated) =
            &self.0.get_or_init(|| vec![Default::default(); centers.len() / dim])[index];
        let norm = *plain.get_or_init(|| compute_squared_norm(center));
        let (direct, covered) = sum_over_row_columns((columns, values), center);
        if direct + (norm - covered) >= 0.1 * norm && norm.is_finite() {
            return direct + (norm - covered);
        }
        // A center copied from a sparse row is mostly zeros, so all-zero chunks are skipped.
        let has_nonzero = |chunk: &&[T]| chunk.iter().fold(false, |any, x| any | (x.into_f64() != 0.0));
        let iter_nonzeros =
            || center.chunks(32).filter(has_nonzero).flatten().map(|x| x.into_f64()).filter(|&x| x != 0.0);
        let total = *compensated
            .get_or_init(|| iter_nonzeros().fold(CompensatedSum::default(), |sum, x| sum.add(x * x, 1)));
        let uncovered_sum = columns
            .iter()
            .map(|&column| center[column as usize].into_f64())
            .fold(total, |sum, x| sum.add(x * x, -1));
        let remainder =
            if uncovered_sum.nonzero_count == 0 { 0.0 } else { uncovered_sum.high + uncovered_sum.low };
        if norm.is_finite() && (uncovered_sum.nonzero_count == 0 || direct + remainder >= 1e-14 * norm) {
            return direct + remainder;
        }
        // The row is so near the center that double-double precision is insufficient. Sum all columns.
        let mut uncovered: Vec<f64> = center.iter().map(|x| x.into_f64()).collect();
        columns.iter().for_each(|&column| uncovered[column as usize] = 0.0);
        direct + compute_squared_norm(&uncovered)
    }
}

/// Returns the squared distance and the squared norm of `center`, both restricted to the columns of `row`.
fn sum_over_row_columns(row: SparseRow, center: &[impl Real]) -> (f64, f64) {
    let mut direct = [0.0; 4];
    let mut covered = [0.0; 4];
    visit_entries_in_lanes(
        row,
        #[inline(always)]
        |lane, column, value| {
            let coordinate = center[column].into_f64();
            direct[lane] += (value - coordinate).powi(2);
            covered[lane] += coordinate * coordinate;
        },
    );
    (direct.iter().sum(), covered.iter().sum())
}
