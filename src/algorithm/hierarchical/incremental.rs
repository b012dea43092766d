//! Exact labels that are updated from the centers that moved (Kaukoranta, Fränti and Nevalainen 2000).
//!
//! If a row's own center is no farther than before, no unmoved center can have become its nearest, so the row
//! is scored against the moved centers only. Near convergence at large `k`, few centers move in each
//! iteration. Bounds for groups of centers gain much less there, because nearly every group contains a center
//! that moved.

use super::partitions::{filter_rows, gather_rows};
use crate::Result;
use crate::assign::{self, Assigner, Centers, FitData, Labels, MoveSink, WorkCounters};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::stats::inertia::compute_assigned_distances;
use crate::stats::nearest::assign_with_distances;

/// Squared distances within this ratio may be a tie. Their rounding error is far smaller.
const TIE_RATIO: f64 = 1.0 + 1e-9;
/// The rows whose results one task writes.
const SCATTER_TASK_ROWS: usize = 1 << 15;

/// The nearest center of each row, and the squared distance to it.
pub(super) struct NearestCenters {
    pub labels: Vec<u32>,
    pub squared_distances: Vec<f64>,
}

impl NearestCenters {
    /// Labels all rows. Calls `report_rows` with the row count of each finished block.
    pub fn compute(data: &FitData, centers: &Matrix, report_rows: impl Fn(usize) + Sync) -> Result<Self> {
        // Unused centers are copies of center 0. They win no tie, but would make all of its rows ambiguous.
        let is_distinct = |&center: &u32| center == 0 || centers.row(center as usize) != centers.row(0);
        let distinct: Vec<u32> = (0..centers.len() as u32).filter(is_distinct).collect();
        let subset = (distinct.len() < centers.len()).then(|| gather_rows(centers, &distinct)).transpose()?;
        let mut labels =
            assign::compute_labels_with_sink(data, subset.as_ref().unwrap_or(centers), &mut |pass, _| {
                pass.run_blocks(data, |moves| report_rows(moves.len()))
            })?;
        if subset.is_some() {
            labels.iter_mut().for_each(|label| *label = distinct[*label as usize]);
        }
        let squared_distances = compute_assigned_distances(data, &labels, centers)?;
        Ok(Self { labels, squared_distances })
    }

    /// Updates the labels after the centers at the ascending indices `moved` have changed. `data` has all
    /// rows.
    pub fn update(&mut self, data: &FitData, centers: &Matrix, moved: &[u32]) -> Result<()> {
        if moved.is_empty() {
            return Ok(());
        }
        let mut has_moved = memory::allocate_zeroed::<bool>(centers.len())?;
        moved.iter().for_each(|&center| has_moved[center as usize] = true);
        let previous_distances = std::mem::replace(
            &mut self.squared_distances,
            compute_assigned_distances(data, &self.labels, centers)?,
        );
        let may_be_farther = |row: usize| {
            has_moved[self.labels[row] as usize]
                && TIE_RATIO * self.squared_distances[row] >= previous_distances[row]
        };
        let farther_rows = filter_rows(data, may_be_farther)?;
        let other_rows = filter_rows(data, |row| !may_be_farther(row))?;
        drop(previous_distances);
        let contested_rows = self.find_contested_rows(data, &other_rows, centers, moved)?;
        drop(other_rows);
        self.relabel_rows(data, &farther_rows, centers)?;
        self.relabel_rows(data, &contested_rows, centers)
    }

    /// Those of `rows` for which a `moved` center other than their own may now be the nearest.
    fn find_contested_rows(
        &self,
        data: &FitData,
        rows: &[u32],
        centers: &Matrix,
        moved: &[u32],
    ) -> Result<Vec<u32>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let subset = data.subset(rows);
        let (nearest_moved, squared_distances) =
            assign_with_distances(&subset, &gather_rows(centers, moved)?)?;
        let indices = filter_rows(&subset, |index| {
            let row = rows[index] as usize;
            moved[nearest_moved[index] as usize] != self.labels[row]
                && squared_distances[index] <= TIE_RATIO * self.squared_distances[row]
        })?;
        memory::collect(indices.iter().map(|&index| rows[index as usize]))
    }

    /// Scores the ascending `rows` against all centers.
    fn relabel_rows(&mut self, data: &FitData, rows: &[u32], centers: &Matrix) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let nearest = Self::compute(&data.subset(rows), centers, |_| ())?;
        let outputs = self
            .labels
            .chunks_mut(SCATTER_TASK_ROWS)
            .zip(self.squared_distances.chunks_mut(SCATTER_TASK_ROWS));
        data.exec.try_for_each(outputs.enumerate(), 4 * rows.len(), |(task, (labels, squared_distances))| {
            let first_row = task * SCATTER_TASK_ROWS;
            let [start, end] = [first_row, first_row + labels.len()]
                .map(|limit| rows.partition_point(|&row| (row as usize) < limit));
            for index in start..end {
                let offset = rows[index] as usize - first_row;
                labels[offset] = nearest.labels[index];
                squared_distances[offset] = nearest.squared_distances[index];
            }
            Ok(())
        })
    }
}

/// [`NearestCenters`] as an assigner for the Lloyd loop.
pub(super) struct IncrementalAssigner<'a> {
    data: FitData<'a>,
    /// `None` before the first pass.
    nearest: Option<NearestCenters>,
    labels: Labels,
}

impl<'a> IncrementalAssigner<'a> {
    pub fn new(data: FitData<'a>) -> Self {
        Self { data, nearest: None, labels: Labels::default() }
    }
}

impl Assigner for IncrementalAssigner<'_> {
    fn assign(&mut self, centers: Centers, sink: &mut MoveSink) -> Result<WorkCounters> {
        let nearest = match &mut self.nearest {
            Some(nearest) => {
                let shifts = (0..).zip(centers.squared_shifts);
                let moved: Vec<u32> =
                    shifts.filter(|&(_, &shift)| shift != 0.0).map(|(center, _)| center).collect();
                nearest.update(&self.data, centers.points, &moved)?;
                nearest
            }
            None => {
                self.labels = Labels::new(&self.data)?;
                self.nearest.insert(NearestCenters::compute(&self.data, centers.points, |_| ())?)
            }
        };
        self.labels.apply_precomputed(&self.data, &nearest.labels, centers.points, sink)
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn take_labels(&mut self) -> Labels {
        self.nearest = None;
        std::mem::take(&mut self.labels)
    }
}
