//! Approximate top-k search: each row is compared with the centers of the `n_probe` partitions whose means
//! are nearest to it.
//!
//! This is an inverted file (IVF) over the centers (Sivic and Zisserman 2003). The rows of a block are
//! bucketed by the partitions that they probe, so that each partition is scored against full tiles. Both
//! levels use the exact [top-k search](super::top_k), so the result depends only on the partitions.

use super::top_k::{TopKBuffer, TopKCenters, TopKPacker, TopKResult, search_in_blocks};
use crate::Result;
use crate::assign::workspace::FitData;
use crate::kernel::TILE;
use crate::kernel::f64::tile_distances::ExactCenters;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;

/// Approximate (row, partition) pairs per block: enough to fill each partition's tiles, within 1 to 2 MB.
const PROBES_PER_BLOCK: usize = 1 << 16;

/// An inverted file: non-empty partitions of the centers, each with its mean.
pub(crate) struct IvfIndex {
    means: Matrix,
    members: Vec<Vec<u32>>,
}

/// The means and partitions of an [`IvfIndex`], packed for top-k search.
pub(super) struct PackedPartitions {
    means: TopKCenters,
    partitions: Vec<TopKCenters>,
}

impl IvfIndex {
    /// Returns the partition count for `k` centers. A row that probes p of g partitions scores g + pk/g
    /// points, which g = sqrt(4k) minimizes for p = 4.
    pub fn compute_partition_count(k: usize) -> usize {
        (4 * k).isqrt().min(k)
    }

    /// Builds the index. `labels[center]` is the row of `means` that the center is assigned to.
    pub fn new(means: &Matrix, labels: &[u32]) -> Result<Self> {
        let mut members = vec![Vec::new(); means.len()];
        (0..).zip(labels).for_each(|(center, &label)| members[label as usize].push(center));
        members.retain(|members| !members.is_empty());
        // Sort by first member, so that a row that ties with all means probes the partition of center 0.
        members.sort_unstable_by_key(|members| members[0]);
        let non_empty_means = members.iter().map(|members| means.row(labels[members[0] as usize] as usize));
        Ok(Self { means: Matrix::from_rows(means.dim, non_empty_means)?, members })
    }

    /// Returns the `result_count` nearest centers of each row within its `n_probe` nearest partitions. If
    /// those have fewer than `result_count` centers, all partitions are searched.
    pub fn search_top_k(
        &self,
        data: &FitData,
        centers: &Matrix,
        result_count: usize,
        n_probe: usize,
    ) -> Result<TopKResult> {
        let packed = self.pack(&TopKPacker::for_rows(data), centers)?;
        self.search_packed(&packed, data, centers, result_count, n_probe)
    }

    pub(super) fn pack(&self, packer: &TopKPacker, centers: &Matrix) -> Result<PackedPartitions> {
        let partitions = packer.exec.map(&self.members, 4 * centers.values.len(), |members| {
            let points =
                Matrix::from_rows(centers.dim, members.iter().map(|&center| centers.row(center as usize)))?;
            packer.pack(&points, members.clone())
        })?;
        Ok(PackedPartitions { means: packer.pack_all(&self.means)?, partitions })
    }

    /// [`Self::search_top_k`] with the result of [`Self::pack`].
    pub(super) fn search_packed(
        &self,
        PackedPartitions { means, partitions }: &PackedPartitions,
        data: &FitData,
        centers: &Matrix,
        result_count: usize,
        n_probe: usize,
    ) -> Result<TopKResult> {
        let n_probe = n_probe.min(partitions.len());
        let exact = ExactCenters::new(centers);
        let exact_means = ExactCenters::new(&self.means);
        let block_len = data.block_len(TILE, PROBES_PER_BLOCK / n_probe);
        let centers_per_row = partitions.len() + n_probe * centers.len() / partitions.len();
        search_in_blocks(data, result_count, block_len, centers_per_row, |top_k| {
            let rows: Vec<u32> = (0..top_k.rows.len() as u32).collect();
            let mut probed = memory::allocate_zeroed(rows.len() * n_probe)?;
            let mut squared = memory::allocate_zeroed(rows.len() * n_probe)?;
            let mut nearest_means =
                TopKBuffer::new_empty(top_k.rows.clone(), n_probe, &mut probed, &mut squared);
            means.update_top_k(data, &exact_means, &rows, &mut nearest_means)?;
            nearest_means.ensure_finite()?;
            let mut rows_by_partition = vec![Vec::new(); partitions.len()];
            for (&row, probed) in rows.iter().zip(probed.chunks_exact(n_probe)) {
                probed.iter().for_each(|&partition| rows_by_partition[partition as usize].push(row));
            }
            partitions
                .iter()
                .zip(&rows_by_partition)
                .try_for_each(|(partition, rows)| partition.update_top_k(data, &exact, rows, top_k))?;
            let incomplete_rows = top_k.clear_incomplete_rows();
            partitions
                .iter()
                .try_for_each(|partition| partition.update_top_k(data, &exact, &incomplete_rows, top_k))
        })
    }
}
