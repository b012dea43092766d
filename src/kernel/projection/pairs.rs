//! Float32 distances for the few pairs that the projection does not exclude. They read half as many bytes as
//! float64 distances, and leave few rows ambiguous.

use crate::kernel::error_bound::compute_pair_bounds;
use crate::kernel::layout::CacheLine;
use crate::kernel::normalization::{Element, Normalization};
use crate::kernel::tile::{Rows, Tile};
use crate::kernel::{LANES, Lanes, simd};
use fearless_simd::{f32x16, prelude::*};

/// Returns the number of lines of a normalized row in row-major layout.
pub(crate) fn count_row_lines(dim: usize) -> usize {
    dim.div_ceil(LANES)
}

/// Writes the normalized rows of `tile` to `out`, each padded with zeros to [`count_row_lines`] lines.
pub(crate) fn normalize_rows(tile: &Tile, normalization: &Normalization, out: &mut [CacheLine]) {
    #[inline(always)]
    fn normalize<S: Lanes, T: Element>(
        s: S,
        rows: &Rows<T>,
        normalization: &Normalization,
        out: &mut [CacheLine],
    ) {
        let origin = T::origin(normalization).as_chunks::<LANES>().0;
        for (index, out) in out.chunks_exact_mut(count_row_lines(rows.dim)).take(rows.len).enumerate() {
            let (vectors, tail) = rows.row(index).as_chunks::<LANES>();
            for ((values, origin), out) in vectors.iter().zip(origin).zip(&mut *out) {
                *out = CacheLine::from_f32(T::normalize(s, values, origin, normalization.scale));
            }
            if !tail.is_empty() {
                out[vectors.len()] = CacheLine::from_f32(normalization.load_columns(
                    s,
                    rows.row(index),
                    vectors.len() * LANES,
                ));
            }
        }
    }
    match tile {
        Tile::F32(rows) => simd!(s => normalize(s, rows, normalization, out)),
        Tile::F64(rows) => simd!(s => normalize(s, rows, normalization, out)),
        Tile::Sparse(_) => unreachable!("normalize_rows expected a dense tile, got a sparse tile"),
    }
}

/// Returns a lower and an upper bound on the distance from `row` to `center`, which [`normalize_rows`] wrote.
/// `squared_norm` is that of the row.
pub(crate) fn bound_distance(row: &[CacheLine], squared_norm: f32, center: &[CacheLine]) -> [f32; 2] {
    /// Independent sums, which hide the latency of an addition.
    const SUM_COUNT: usize = 4;
    let score = simd!(s => {
        let (row_chunks, row_tail) = row.as_chunks::<SUM_COUNT>();
        let (center_chunks, center_tail) = center.as_chunks::<SUM_COUNT>();
        let mut sums = [f32x16::splat(s, 0.0); SUM_COUNT];
        for (row_lines, center_lines) in row_chunks.iter().zip(center_chunks) {
            for i in 0..SUM_COUNT {
                let difference = row_lines[i].load_f32(s) - center_lines[i].load_f32(s);
                sums[i] = difference.mul_add(difference, sums[i]);
            }
        }
        for (row_line, center_line) in row_tail.iter().zip(center_tail) {
            let difference = row_line.load_f32(s) - center_line.load_f32(s);
            sums[0] = difference.mul_add(difference, sums[0]);
        }
        ((sums[0] + sums[1]) + (sums[2] + sums[3])).reduce_sum()
    });
    compute_pair_bounds(score, squared_norm, row.len() + SUM_COUNT + LANES)
}
