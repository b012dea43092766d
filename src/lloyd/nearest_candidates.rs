//! The state that a local backend keeps between the rounds of k-means||.

use crate::Result;
use crate::assign::FitData;
use crate::runtime::matrix::Matrix;
use crate::stats::nearest::assign_with_distances;

/// Rows per task when merging the distances of two rounds.
const ROWS_PER_TASK: usize = 1 << 15;

/// The nearest candidate of each row and the squared distance to it, so that a round scores only the new
/// candidates.
#[derive(Default)]
pub(super) struct NearestCandidates {
    pub labels: Vec<u32>,
    pub distances: Vec<f64>,
}

impl NearestCandidates {
    /// Updates each row's nearest candidate. The first `previous_count` of `candidates` must be scored
    /// already.
    pub fn update_rows(&mut self, data: &FitData, candidates: &Matrix, previous_count: usize) -> Result<()> {
        if previous_count == candidates.len() {
            return Ok(());
        }
        let new_candidates = Matrix::from_rows(candidates.dim, candidates.rows().skip(previous_count))?;
        let (labels, distances) = assign_with_distances(data, &new_candidates)?;
        if previous_count == 0 {
            *self = Self { labels, distances };
            return Ok(());
        }
        let tasks = self.labels.chunks_mut(ROWS_PER_TASK).zip(self.distances.chunks_mut(ROWS_PER_TASK));
        data.exec.try_for_each(tasks.enumerate(), data.n_rows, |(task, (best_labels, best_distances))| {
            let rows = best_labels.iter_mut().zip(best_distances).zip(task * ROWS_PER_TASK..);
            for ((best_label, best_distance), row) in rows {
                if distances[row] < *best_distance {
                    *best_label = previous_count as u32 + labels[row];
                    *best_distance = distances[row];
                }
            }
            Ok(())
        })
    }
}
