//! The leaves of the tree as an inverted file over the centers: which centers each holds, and which a row
//! probes.

use crate::Result;
use crate::assign::{self, FitData};
use crate::data::View;
use crate::kernel::f64::vector;
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::runtime::rng::Stream;
use crate::sample::{collect_members, retain_top_k};
use rand::seq::SliceRandom;
use std::ops::Range;

/// The number of partitions that a partition's rows can probe. The limit keeps a row's work independent of
/// `k`.
const MAX_NEIGHBOR_COUNT: usize = 128;
/// The rows that one task filters.
const FILTER_TASK_ROWS: usize = 1 << 15;

pub(super) struct Partitions {
    pub partition_by_center: Vec<u32>,
    /// The center indices of each partition, ascending. A partition may have none.
    pub center_lists: Vec<Vec<u32>>,
    /// The mean of each partition's centers.
    centroids: Matrix,
    /// For each partition, the nearest others. Empty until [`Self::update_centroids`].
    neighbors: Vec<Vec<u32>>,
}

/// Pairs of a partition and the rows that probe it.
pub(super) type Probes = Vec<(u32, Vec<u32>)>;

impl Partitions {
    /// Centers that are in none of the `leaves` join the first.
    pub fn new(leaves: &[Range<usize>], centers: &Matrix) -> Result<Self> {
        let mut partition_by_center = memory::allocate_zeroed(centers.len())?;
        (0..).zip(leaves).for_each(|(partition, leaf)| partition_by_center[leaf.clone()].fill(partition));
        let mut partitions = Self {
            partition_by_center,
            center_lists: vec![Vec::new(); leaves.len()],
            centroids: Matrix::zeros(leaves.len(), centers.dim)?,
            neighbors: Vec::new(),
        };
        partitions.rebuild_center_lists();
        Ok(partitions)
    }

    pub fn len(&self) -> usize {
        self.center_lists.len()
    }

    /// Recomputes [`Self::center_lists`] from [`Self::partition_by_center`].
    pub fn rebuild_center_lists(&mut self) {
        self.center_lists.iter_mut().for_each(Vec::clear);
        for (center, &partition) in (0..).zip(&self.partition_by_center) {
            self.center_lists[partition as usize].push(center);
        }
    }

    /// Recomputes the centroids from `centers`. They move little, so the neighbor lists are computed only
    /// once.
    pub fn update_centroids(&mut self, centers: &Matrix, exec: &Exec) -> Result<()> {
        let tasks = self.centroids.rows_mut().zip(&self.center_lists);
        exec.try_for_each(tasks, centers.values.len(), |(centroid, center_list)| {
            centroid.fill(0.0);
            let fraction = 1.0 / center_list.len() as f64;
            for &center in center_list {
                vector::add_scaled(centers.row(center as usize), fraction, centroid);
            }
            Ok(())
        })?;
        if self.neighbors.is_empty() {
            let cycles = self.len() * self.centroids.values.len();
            self.neighbors =
                exec.map(0..self.len(), cycles, |partition| Ok(self.find_neighbors(partition)))?;
        }
        Ok(())
    }

    fn find_neighbors(&self, partition: usize) -> Vec<u32> {
        let centroid = self.centroids.row(partition);
        let distances = self.centroids.rows().map(|other| vector::compute_squared_distance(centroid, other));
        let mut others: Vec<(f64, u32)> = distances.zip(0..).collect();
        others.swap_remove(partition);
        retain_top_k(&mut others, MAX_NEIGHBOR_COUNT, |&(squared_distance, _)| -squared_distance);
        others.into_iter().map(|(_, other)| other).collect()
    }

    /// Chooses the partitions that the rows of `data`, which belong to `partition`, probe besides their own.
    ///
    /// Shuffles the neighbor partitions into `probe_count` groups. Each row probes the nearest partition of
    /// each group. So it always probes the nearest neighbor, and over several passes most of the next few.
    pub fn choose_probes(
        &self,
        data: &FitData,
        partition: usize,
        probe_count: usize,
        seed: u64,
    ) -> Result<Probes> {
        let mut neighbors = self.neighbors[partition].clone();
        neighbors.retain(|&neighbor| !self.center_lists[neighbor as usize].is_empty());
        if data.n_rows == 0 || neighbors.is_empty() {
            return Ok(Vec::new());
        }
        neighbors.shuffle(&mut Stream::ProbeGroups.create_task_rng(seed, partition as u64));
        let mut probes = Vec::new();
        for group in neighbors.chunks(neighbors.len().div_ceil(probe_count)) {
            let nearest = estimate_labels(data, &gather_rows(&self.centroids, group)?)?;
            let row_lists = collect_members(data, &nearest, group.len(), &Vec::from_iter(0..group.len()))?;
            probes.extend(group.iter().copied().zip(row_lists).filter(|(_, rows)| !rows.is_empty()));
        }
        Ok(probes)
    }

    /// Inverts `probes`: for each partition, the lists of rows that probe it.
    pub fn group_by_target<'a>(&self, probes: &'a [Probes]) -> Vec<Vec<&'a [u32]>> {
        let mut row_lists = vec![Vec::new(); self.len()];
        for (partition, rows) in probes.iter().flatten() {
            row_lists[*partition as usize].push(rows.as_slice());
        }
        row_lists
    }
}

/// Copies the rows of `points` at `indices`.
pub(super) fn gather_rows(points: &Matrix, indices: &[u32]) -> Result<Matrix> {
    Matrix::from_rows(points.dim, indices.iter().map(|&index| points.row(index as usize)))
}

/// The indices of the rows that satisfy `predicate`, ascending.
pub(super) fn filter_rows(data: &View, predicate: impl Fn(usize) -> bool + Sync) -> Result<Vec<u32>> {
    let row_lists = data.exec.map(data.stripes(FILTER_TASK_ROWS), data.n_rows, |rows| {
        Ok(rows.filter(|&row| predicate(row)).map(|row| row as u32).collect::<Vec<_>>())
    })?;
    memory::concat(&row_lists)
}

/// The approximately nearest of `points` for each row. Reranking the ambiguous rows would gain almost
/// nothing.
pub(super) fn estimate_labels(data: &FitData, points: &Matrix) -> Result<Vec<u32>> {
    let estimates = assign::NearestEstimator::stateless().estimate_nearest(data, points)?;
    memory::collect(estimates.iter().map(|estimate| estimate.label))
}
