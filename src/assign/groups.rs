//! Partitions the centers into groups. Each row stores one lower bound per group.

use crate::Result;
use crate::kernel::f64::vector;
use crate::kernel::{QUAD, simd};
use crate::runtime::executor::{Exec, chunk_ranges};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use std::ops::Range;

/// Matrix elements that one task sums for a split direction. Large enough to amortize merging the partial
/// sums.
const ELEMENTS_PER_TASK: usize = 1 << 14;
const MIN_CENTERS_PER_TASK: usize = 32;

/// A permutation of the centers into slots. Each range of `size` consecutive slots is one group.
pub(crate) struct Groups {
    /// The center index of each slot, padded to a multiple of [`QUAD`] by repeating the last entry.
    pub slot_to_center: Vec<u32>,
    /// The slot index of each center.
    pub center_to_slot: Vec<u32>,
    /// The group index of each center.
    center_to_group: Vec<u32>,
    size: usize,
}

impl Groups {
    /// Builds groups of `size` nearby centers by recursive bisection. With a single group, or groups of one,
    /// the centers keep their original order.
    pub fn from_centers(centers: &Matrix, size: usize, exec: &Exec) -> Result<Self> {
        let mut order: Vec<u32> = (0..centers.len() as u32).collect();
        let mut subsets = vec![order.as_mut_slice()];
        while size > 1 && subsets.iter().any(|subset| subset.len() > size) {
            let large = subsets.into_iter().filter(|subset| subset.len() > size);
            let halves = exec
                .map(large, 4 * centers.values.len(), |subset| bisect_centers(centers, subset, size, exec))?;
            subsets = halves.into_iter().flatten().collect();
        }
        Ok(Self::new(order, size))
    }

    fn new(mut slot_to_center: Vec<u32>, size: usize) -> Self {
        let mut center_to_slot = vec![0; slot_to_center.len()];
        (0..).zip(&slot_to_center).for_each(|(slot, &center)| center_to_slot[center as usize] = slot);
        let center_to_group = center_to_slot.iter().map(|slot| slot / size as u32).collect();
        slot_to_center
            .resize(slot_to_center.len().next_multiple_of(QUAD), slot_to_center[slot_to_center.len() - 1]);
        Self { slot_to_center, center_to_slot, center_to_group, size }
    }

    pub fn len(&self) -> usize {
        self.center_to_slot.len().div_ceil(self.size)
    }

    #[inline(always)]
    pub fn group_index(&self, center: u32) -> usize {
        self.center_to_group[center as usize] as usize
    }

    /// Writes the center index of each of `slots` to `out`.
    pub fn map_slots_to_centers(&self, slots: &[u32], out: &mut [u32]) {
        if self.len() == 1 {
            let last = self.center_to_slot.len() as u32 - 1;
            simd!(_ => out.iter_mut().zip(slots).for_each(|(out, &slot)| *out = slot.min(last)));
        } else {
            out.iter_mut().zip(slots).for_each(|(out, &slot)| *out = self.slot_to_center[slot as usize]);
        }
    }

    /// Returns the slots of `centers`, followed by the padding slots.
    pub fn list_hidden_slots(&self, centers: &[u32]) -> Vec<usize> {
        let padding = self.center_to_slot.len()..self.slot_to_center.len();
        centers.iter().map(|&center| self.center_to_slot[center as usize] as usize).chain(padding).collect()
    }

    /// Returns the slot range of `group`, including padding.
    pub fn slots(&self, group: usize) -> Range<usize> {
        group * self.size..self.slot_to_center.len().min((group + 1) * self.size)
    }

    /// Returns the center indices of `group`, excluding padding.
    pub fn members(&self, group: usize) -> &[u32] {
        &self.slot_to_center[group * self.size..self.center_to_group.len().min((group + 1) * self.size)]
    }
}

/// Splits the center indices in `order` into two halves, at a multiple of `size`. Each round partitions them
/// by their projection onto a direction, which after the first round is the difference of the two halves'
/// means.
fn bisect_centers<'a>(
    centers: &Matrix,
    order: &'a mut [u32],
    size: usize,
    exec: &Exec,
) -> Result<[&'a mut [u32]; 2]> {
    let split_index = order.len().div_ceil(size) / 2 * size;
    let mut direction = centers.row(order[order.len() - 1] as usize).to_vec();
    vector::add_scaled(centers.row(order[0] as usize), -1.0, &mut direction);
    let cycles = order.len() * (8 + centers.dim / 2);
    for round in 0..3 {
        if round > 0 {
            let sum_chunk = |indices: Range<usize>| {
                let mut sum = memory::allocate_zeroed(centers.dim)?;
                for position in indices {
                    let weight = if position < split_index {
                        -1.0 / split_index as f64
                    } else {
                        1.0 / (order.len() - split_index) as f64
                    };
                    vector::add_scaled(centers.row(order[position] as usize), weight, &mut sum);
                }
                Ok(sum)
            };
            let merge = |total: &mut Vec<f64>, partial: Vec<f64>| vector::add_scaled(&partial, 1.0, total);
            let chunk_len = (ELEMENTS_PER_TASK / centers.dim).max(MIN_CENTERS_PER_TASK);
            direction = exec.reduce(chunk_ranges(order.len(), chunk_len), cycles, sum_chunk, merge)?;
        }
        let project =
            |&center: &u32| Ok((vector::compute_dot(centers.row(center as usize), &direction), center));
        let mut projections = exec.map(order.iter(), cycles, project)?;
        projections.select_nth_unstable_by(split_index, |a, b| a.0.total_cmp(&b.0));
        order.iter_mut().zip(projections).for_each(|(slot, (_, center))| *slot = center);
    }
    let (left, right) = order.split_at_mut(split_index);
    Ok([left, right])
}

/// Returns the indices of the centers that are bitwise equal to a center of lower index.
pub(crate) fn find_duplicates(centers: &Matrix, exec: &Exec) -> Result<Vec<u32>> {
    let with_checksum = |(center, index)| Ok((compute_checksum(center), index));
    let mut order: Vec<(u64, u32)> =
        exec.map(centers.rows().zip(0..), centers.values.len() / 2, with_checksum)?;
    let bits = |center: u32| bytemuck::cast_slice::<f64, u64>(centers.row(center as usize));
    // Comparing checksums first avoids nearly all element-wise comparisons of centers.
    order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| (bits(a.1), a.1).cmp(&(bits(b.1), b.1))));
    let duplicate_pairs =
        order.windows(2).filter(|pair| pair[0].0 == pair[1].0 && bits(pair[0].1) == bits(pair[1].1));
    Ok(duplicate_pairs.map(|pair| pair[1].1).collect())
}

fn compute_checksum(center: &[f64]) -> u64 {
    simd!(_ => center.iter().fold(0, |sum: u64, value| sum.wrapping_add(value.to_bits())))
}
