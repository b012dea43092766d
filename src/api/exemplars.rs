//! The rows of each cluster that are nearest to its center.

use super::options::ZeroRowPolicy;
use crate::data::View;
use crate::runtime::error::ensure;
use crate::runtime::memory;
use crate::sample::collect_members;
use crate::stats::nearest::assign_with_distances;
use crate::{Input, Metric, Options, Result};

/// Under the cosine metric, the squared distance from a row of zeros to a center is 1, within this tolerance.
const ZERO_ROW_TOLERANCE: f64 = 1e-6;
/// The estimated cycles per row to select and sort the exemplars.
const SELECTION_CYCLES_PER_ROW: usize = 30;

/// Returns, for each center, the indices of the `n_exemplars` rows of its cluster that are nearest to it,
/// nearest first. Exact ties go to the lower row index.
///
/// A row belongs to its nearest center, so a small cluster has fewer exemplars. A row of zero weight is never
/// an exemplar, nor is a row of zeros under the cosine metric.
///
/// ```
/// use ndarray::array;
///
/// let x = array![[3.0], [1.0], [-1.0], [9.0]];
/// let exemplars = nucleate::select_exemplars(&x, &array![[0.0], [10.0]], 2, &nucleate::Options::new())?;
/// assert_eq!(exemplars, [vec![1, 2], vec![3]]);
/// # Ok::<(), nucleate::Error>(())
/// ```
pub fn select_exemplars(
    x: &impl Input,
    centers: &impl Input,
    n_exemplars: usize,
    options: &Options,
) -> Result<Vec<Vec<u32>>> {
    ensure!(n_exemplars > 0, "n_exemplars must be at least 1, got 0.");
    options.run_with_centers(x.source(), centers.source(), ZeroRowPolicy::Unchecked, |data, centers| {
        let (labels, distances) = assign_with_distances(data, &centers)?;
        let clusters = memory::collect(0..centers.len())?;
        let members = collect_members(data, &labels, centers.len(), &clusters)?;
        drop(labels);
        data.exec.map(members, SELECTION_CYCLES_PER_ROW * data.n_rows, |mut rows| {
            remove_excluded_rows(data, &distances, &mut rows)?;
            let compare =
                |a: &u32, b: &u32| distances[*a as usize].total_cmp(&distances[*b as usize]).then(a.cmp(b));
            if rows.len() > n_exemplars {
                rows.select_nth_unstable_by(n_exemplars, compare);
                rows.truncate(n_exemplars);
            }
            data.exec.sort(&mut rows, compare)?;
            Ok(rows)
        })
    })
}

/// Removes from the ascending `rows` those of zero weight, and those that have no direction. Only rows whose
/// entry in `distances` is that of a row of zeros are read again.
fn remove_excluded_rows(data: &View, distances: &[f64], rows: &mut Vec<u32>) -> Result<()> {
    let mut zero_rows = Vec::new();
    if data.dataset.metric == Metric::Cosine {
        let may_be_zero = |row: &u32| (distances[*row as usize] - 1.0).abs() < ZERO_ROW_TOLERANCE;
        let candidates: Vec<u32> = rows.iter().copied().filter(may_be_zero).collect();
        data.for_each_gathered_tile(0, &candidates, |offset, tile| {
            for index in 0..tile.len() {
                let mut is_zero = true;
                tile.for_each_entry(index, |_, x| is_zero &= x == 0.0);
                zero_rows.extend(is_zero.then_some(candidates[offset + index]));
            }
            Ok(())
        })?;
    }
    rows.retain(|row| data.weight(*row as usize) > 0.0 && zero_rows.binary_search(row).is_err());
    Ok(())
}
