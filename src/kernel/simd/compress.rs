//! Conversion of lane masks to lists.

use crate::kernel::{LANES, Lanes};
use bytemuck::Pod;
use fearless_simd::{mask32x16, prelude::*, u32x16};

/// Iterates over the indices of the set bits in ascending order.
#[inline(always)]
pub(crate) fn iter_set_bits(mut bits: u64) -> impl ExactSizeIterator<Item = usize> {
    (0..bits.count_ones()).map(move |_| {
        let index = bits.trailing_zeros() as usize;
        bits &= bits - 1;
        index
    })
}

/// Returns the vector `[first, first + 1, ..., first + 15]`.
#[inline(always)]
pub(crate) fn make_lane_indices<S: Lanes>(s: S, first: u32) -> u32x16<S> {
    u32x16::load_array(s, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]) + first
}

/// Appends to `out` the lanes of `vector` that `mask` selects. `T` must be a 32-bit type.
#[inline(always)]
pub(crate) fn push_selected_lanes<S: Lanes, T: Pod>(
    s: S,
    vector: u32x16<S>,
    mask: mask32x16<S>,
    out: &mut Vec<T>,
) {
    const { assert!(size_of::<T>() == 4) };
    out.reserve(LANES);
    let start = out.spare_capacity_mut().as_mut_ptr();
    let count = if S::WIDE {
        // SAFETY: capacity for `LANES` elements was reserved.
        unsafe { start.cast::<[u32; LANES]>().write_unaligned(vector.compress(mask).to_array()) };
        mask.to_bitmask().count_ones() as usize
    } else {
        // Two overlapping stores cost less than joining the halves in registers.
        let (low, high) = vector.split();
        let (low_mask, high_mask) = s.split_mask32x16(mask);
        let low_count = low_mask.to_bitmask().count_ones() as usize;
        // SAFETY: as above, because `low_count` is at most `LANES / 2`.
        unsafe {
            start.cast::<[u32; LANES / 2]>().write_unaligned(low.compress(low_mask).to_array());
            start
                .add(low_count)
                .cast::<[u32; LANES / 2]>()
                .write_unaligned(high.compress(high_mask).to_array());
        }
        low_count + high_mask.to_bitmask().count_ones() as usize
    };
    // SAFETY: `count` more elements are initialized, and every bit pattern is a valid `T`.
    unsafe { out.set_len(out.len() + count) };
}
