//! The backend for rows that this process reads directly: an assigner, and cluster sums updated from its
//! moves.

use super::backend::{Backend, SamplingBackend};
use super::nearest_candidates::NearestCandidates;
use crate::Result;
use crate::assign::{Assigner, Centers, FitData, PlannedAssigner, Usage};
use crate::kernel::f64::vector;
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::sample::{self, Batch, SelectedRow};
use crate::stats::batch::{BatchStats, HalfClusters};
use crate::stats::inertia::{Inertia, compute_inertia_from_sums, estimate_inertia};
use crate::stats::sums::ClusterSums;

/// Rows per task when copying labels.
const ROWS_PER_TASK: usize = 1 << 15;

pub(crate) struct LocalBackend<'a, A = PlannedAssigner<'a>> {
    pub data: FitData<'a>,
    pub assigner: A,
    assignment: Option<Assignment>,
    nearest_candidates: NearestCandidates,
}

/// The centers of the assigner's current labels, and the cluster sums for those labels.
struct Assignment {
    centers: Matrix,
    sums: ClusterSums,
    /// Number of rows that changed cluster in the last assignment.
    moved_count: usize,
}

impl Assignment {
    /// Replaces the stored centers with `centers`, and returns the squared shift of each.
    fn move_centers(&mut self, centers: &Matrix, exec: &Exec) -> Result<Vec<f64>> {
        self.moved_count = 0;
        let cycles = centers.values.len() / 2 + 100 * centers.len();
        exec.map(self.centers.rows_mut().zip(centers.rows()), cycles, |(previous, center)| {
            // `MIN_POSITIVE` keeps a shift nonzero when its square underflows.
            Ok(if previous == center {
                0.0
            } else {
                vector::replace_center::<f64>(previous, center).max(f64::MIN_POSITIVE)
            })
        })
    }
}

impl<'a> LocalBackend<'a> {
    pub fn new(data: FitData<'a>) -> Self {
        Self::with_assigner(data, PlannedAssigner::new(data, Usage::Iterate))
    }
}

impl<'a, A: Assigner> LocalBackend<'a, A> {
    pub fn with_assigner(data: FitData<'a>, assigner: A) -> Self {
        Self { data, assigner, assignment: None, nearest_candidates: NearestCandidates::default() }
    }

    fn assignment(&self) -> &Assignment {
        self.assignment.as_ref().expect("Backend::assign must be called before reading the assignment")
    }

    fn labels(&self) -> &[u32] {
        self.assigner.labels().as_slice()
    }

    /// Updates the labels and sums after the centers have moved by `squared_shifts`.
    fn update_labels(&mut self, squared_shifts: &[f64]) -> Result<()> {
        let Assignment { centers, sums, moved_count } =
            self.assignment.as_mut().expect("assignment must be set before update_labels");
        let centers = Centers { points: centers, squared_shifts };
        *moved_count = self.assigner.assign(centers, &mut |pass, _| sums.apply_pass(&self.data, pass))?.moved;
        sums.recompute_imprecise(&self.data, self.assigner.labels().as_slice())
    }

    /// Reassigns the rows to the unchanged centers. Call this after changing the assigner's settings.
    pub fn reassign_rows(&mut self) -> Result<()> {
        self.update_labels(&vec![0.0; self.assignment().centers.len()])
    }

    pub fn copy_labels(&self) -> Result<Vec<u32>> {
        let labels = self.labels();
        let mut copy = Vec::new();
        self.data.exec.extend(&mut copy, labels.len(), ROWS_PER_TASK, labels.len(), |task, out| {
            out.copy_from_slice(&labels[task * ROWS_PER_TASK..][..out.len()]);
            Ok(())
        })?;
        Ok(copy)
    }

    /// The fraction of rows that changed cluster in the last assignment.
    pub fn moved_fraction(&self) -> f64 {
        self.assignment().moved_count as f64 / self.data.n_rows as f64
    }
}

impl<'a, A: Assigner> Backend<'a> for LocalBackend<'a, A> {
    fn exec(&self) -> &'a Exec<'a> {
        self.data.view.exec
    }

    fn assign(&mut self, centers: &Matrix) -> Result<()> {
        let k = centers.len();
        let exec = self.data.exec;
        if let Some(assignment) = self.assignment.as_mut().filter(|previous| previous.centers.len() == k) {
            let squared_shifts = assignment.move_centers(centers, exec)?;
            let has_moved = squared_shifts.iter().any(|&shift| shift != 0.0);
            return if has_moved { self.update_labels(&squared_shifts) } else { Ok(()) };
        }
        self.take_labels();
        self.nearest_candidates = NearestCandidates::default();
        let sums = ClusterSums::zeros(k, self.data.dim, exec)?;
        self.assignment = Some(Assignment { centers: centers.try_clone(exec)?, sums, moved_count: 0 });
        self.update_labels(&[])
    }

    fn sums(&self) -> &ClusterSums {
        &self.assignment().sums
    }

    fn find_farthest_rows(&mut self, count: usize) -> Result<Vec<SelectedRow>> {
        sample::select_farthest_rows(
            &self.data,
            self.labels(),
            &self.assignment().centers,
            self.assigner.upper_bounds(),
            count,
        )
    }

    fn compute_inertia(&mut self) -> Result<Inertia> {
        compute_inertia_from_sums(&self.data, self.labels(), &self.assignment().centers, self.sums())
    }

    fn estimate_inertia(&mut self) -> Result<f64> {
        match estimate_inertia(&self.assignment().centers, self.sums(), self.data.exec)? {
            Some(inertia) => Ok(inertia),
            None => Ok(self.compute_inertia()?.total()),
        }
    }

    fn take_labels(&mut self) -> Vec<u32> {
        self.assignment.take().map(|_| self.assigner.take_labels().into_vec()).unwrap_or_default()
    }
}

impl<'a> SamplingBackend<'a> for LocalBackend<'a> {
    fn shape(&self) -> (usize, usize) {
        (self.data.n_rows, self.data.dim)
    }

    fn local_data(&self) -> Option<FitData<'a>> {
        Some(self.data)
    }

    fn sample_rows(&mut self, count: usize, seed: Option<u64>) -> Result<Vec<SelectedRow>> {
        let keyed_rows = match seed {
            Some(seed) => sample::sample_rows(&self.data, count, seed)?,
            None => sample::select_first_rows(&self.data, count),
        };
        sample::fetch_rows(&self.data, &keyed_rows, None)
    }

    fn oversample_rows(
        &mut self,
        candidates: &Matrix,
        previous_count: usize,
        expected_count: f64,
        seed: u64,
    ) -> Result<(f64, Vec<SelectedRow>)> {
        self.nearest_candidates.update_rows(&self.data, candidates, previous_count)?;
        let (potential, keyed_rows) =
            sample::oversample_rows(&self.data, &self.nearest_candidates.distances, expected_count, seed)?;
        Ok((potential, sample::fetch_rows(&self.data, &keyed_rows, None)?))
    }

    fn compute_candidate_sums(&mut self, candidates: &Matrix, previous_count: usize) -> Result<ClusterSums> {
        // Labeling all rows before summing them would read a streamed file twice.
        if self.data.dataset.is_streamed() {
            return Ok(self.compute_batch_stats(candidates, None, Batch::ALL)?.sums);
        }
        self.nearest_candidates.update_rows(&self.data, candidates, previous_count)?;
        let labels = std::mem::take(&mut self.nearest_candidates).labels;
        ClusterSums::from_labels(&self.data, &labels, candidates.len())
    }

    fn compute_batch_stats(
        &mut self,
        centers: &Matrix,
        halves: Option<HalfClusters>,
        batch: Batch,
    ) -> Result<BatchStats> {
        self.nearest_candidates = NearestCandidates::default();
        BatchStats::from_batch(&self.data, centers, halves, batch)
    }
}
