//! Finds candidate center positions among the far rows, the rows farthest from their assigned centers.
//!
//! The baseline places a center at the farthest row. In high dimensions no other row is reassigned to it,
//! because rows are farther from each other than from their mean. A candidate therefore starts at the mean of
//! a few rows near the farthest row.

use super::merge_cost::Merge;
use super::merge_queue::{MergeQueue, Overlap};
use crate::Result;
use crate::data::View;
use crate::lloyd::LloydParams;
use crate::runtime::matrix::Matrix;
use crate::sample::{retain_top_k, select_top_rows};
use crate::stats::inertia::compute_assigned_distances;
use crate::stats::sums::ClusterSums;

/// Enough far rows to detect any group without a center, and for its gain to exceed that of a redundant
/// center.
pub(crate) const MAX_FAR_ROWS: usize = 256;
/// The search stops after this many candidates with insufficient gain, such as those at isolated outliers.
const MAX_FAILURES: usize = 3;
/// Rows in a candidate's initial mean. The mean of 8 rows of a group is nearer to the group's other rows than
/// a center outside the group is.
const INITIAL_MEAN_ROWS: usize = 8;
/// Maximum mean updates per candidate. A group that justifies a center is detected within a few iterations.
const MAX_MEAN_ITERATIONS: usize = 3;

/// A candidate position for a new center, with statistics of the far rows that would be reassigned to it.
pub(crate) struct CandidateCenter {
    pub center: Matrix,
    pub n_rows: usize,
    pub weight: f64,
    /// The inertia of the reassigned rows with respect to `center`.
    pub inertia: f64,
    /// The decrease in inertia of the reassigned rows.
    pub gain: f64,
}

/// A merge that removes a center, and the position at which that center is reinserted.
pub(crate) struct Relocation {
    pub merge: Merge,
    pub candidate: CandidateCenter,
}

#[derive(Clone)]
pub(crate) struct FarRows<'a> {
    data: View<'a>,
    /// Dataset row indices, in descending order of initial distance.
    rows: Vec<u32>,
    /// The squared distance from each row to its center, or to an earlier candidate if that is nearer.
    distances: Vec<f64>,
    /// Whether each row has been reassigned to a candidate or used to initialize one.
    is_visited: Vec<bool>,
}

impl<'a> FarRows<'a> {
    /// Selects up to `count` rows of positive weight with the largest nonzero squared `distances`.
    pub fn new(data: &View<'a>, distances: &[f64], count: usize) -> Result<Self> {
        let get_key = |row: usize| if data.weight(row) > 0.0 { distances[row] } else { 0.0 };
        let (distances, rows): (Vec<f64>, Vec<u32>) =
            select_top_rows(data, count, get_key)?.into_iter().unzip();
        Ok(Self {
            data: *data,
            distances,
            is_visited: vec![false; rows.len()],
            rows: rows.iter().map(|&row| data.dataset_row(row as usize)).collect(),
        })
    }

    /// Returns relocations whose estimated gain exceeds the cost of their merge. No two merges have a cluster
    /// in common.
    ///
    /// Each reassigned row represents `scale` rows of the full data, except the row that initialized the
    /// candidate, which counts once because it is always reassigned.
    pub fn propose_relocations(
        mut self,
        merges: &[Merge],
        scale: f64,
        params: &LloydParams,
    ) -> Result<Vec<Relocation>> {
        let mut relocations = Vec::new();
        let mut queue = MergeQueue::new(merges.to_vec(), merges.len(), Overlap::None);
        let mut failure_count = 0;
        while failure_count < MAX_FAILURES {
            let Some(merge) =
                queue.find_merge(None).filter(|merge| merge.cost < scale * self.compute_inertia())
            else {
                break;
            };
            let Some(candidate) = self.next_candidate(params)? else { break };
            let row_count = candidate.n_rows.max(1) as f64;
            if candidate.gain / row_count * (1.0 + scale * (row_count - 1.0)) > merge.cost {
                queue.accept_merge(merge, None);
                relocations.push(Relocation { merge, candidate });
            } else {
                failure_count += 1;
            }
        }
        Ok(relocations)
    }

    /// Returns the inertia of the far rows, an upper bound on the gain of any candidate.
    fn compute_inertia(&self) -> f64 {
        let far_view = self.data.subset(&self.rows);
        self.distances.iter().enumerate().map(|(row, distance)| far_view.weight(row) * distance).sum()
    }

    /// Builds a candidate from the farthest unvisited row, and updates the distances of the rows reassigned
    /// to it. Returns `None` if all rows are visited.
    pub fn next_candidate(&mut self, params: &LloydParams) -> Result<Option<CandidateCenter>> {
        let Some(start_row) = self.is_visited.iter().position(|is_visited| !is_visited) else {
            return Ok(None);
        };
        self.is_visited[start_row] = true;
        let (mut candidate, mut distances) =
            self.evaluate_candidate(self.compute_mean(&[start_row], params)?)?;
        let mut members = Vec::from_iter(0..self.rows.len());
        retain_top_k(&mut members, INITIAL_MEAN_ROWS, |&row| self.distances[row] - distances[row]);
        for _ in 0..MAX_MEAN_ITERATIONS {
            let (next, next_distances) = self.evaluate_candidate(self.compute_mean(&members, params)?)?;
            let reassigned = self.find_reassigned_rows(&next_distances);
            if next.gain > candidate.gain {
                (candidate, distances) = (next, next_distances);
            }
            if reassigned.is_empty() || reassigned == members {
                break;
            }
            members = reassigned;
        }
        for row in self.find_reassigned_rows(&distances) {
            (self.distances[row], self.is_visited[row]) = (distances[row], true);
        }
        Ok(Some(candidate))
    }

    /// Returns the indices into `self.rows` for which `distances` is below the current distance.
    fn find_reassigned_rows(&self, distances: &[f64]) -> Vec<usize> {
        (0..self.rows.len()).filter(|&row| distances[row] < self.distances[row]).collect()
    }

    /// Returns the mean of `members` (indices into `self.rows`) as a valid center.
    fn compute_mean(&self, members: &[usize], params: &LloydParams) -> Result<Matrix> {
        let rows: Vec<u32> = members.iter().map(|&member| self.rows[member]).collect();
        let sums = ClusterSums::from_labels(&self.data.subset(&rows), &vec![0; rows.len()], 1)?;
        let mut center = Matrix::zeros(1, self.data.dim)?;
        sums.write_mean(0, center.row_mut(0));
        // Under the cosine metric, a zero mean has no direction, so the first member is used instead.
        if !params.project_and_round(center.row_mut(0)) {
            center = self.data.dataset.view().copy_rows(&rows[..1])?;
            params.project_and_round(center.row_mut(0));
        }
        Ok(center)
    }

    /// Returns the candidate at `center`, and the squared distance from each far row to it.
    fn evaluate_candidate(&self, center: Matrix) -> Result<(CandidateCenter, Vec<f64>)> {
        let far_view = self.data.subset(&self.rows);
        let distances = compute_assigned_distances(&far_view, &vec![0; far_view.n_rows], &center)?;
        let mut candidate = CandidateCenter { center, n_rows: 0, weight: 0.0, inertia: 0.0, gain: 0.0 };
        for row in self.find_reassigned_rows(&distances) {
            candidate.n_rows += 1;
            candidate.weight += far_view.weight(row);
            candidate.inertia += far_view.weight(row) * distances[row];
            candidate.gain += far_view.weight(row) * (self.distances[row] - distances[row]);
        }
        Ok((candidate, distances))
    }
}
