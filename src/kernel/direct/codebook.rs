//! Nearest-center search for one short row against up to 256 centers, with one center per lane. The row is
//! not transposed.
//!
//! A score is a float32 sum of squared differences whose low bits hold the center index.
//! [`error_bound`](crate::kernel::error_bound) derives its bound, and defines e(x) and e(c).

use crate::Result;
use crate::kernel::error_bound::{SPAN, compute_codebook_threshold};
use crate::kernel::layout::CacheLine;
use crate::kernel::simd::compress::make_lane_indices;
use crate::kernel::tile::Rows;
use crate::kernel::{LANES, Lanes};
use crate::kernel::{prefetch, simd};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use fearless_simd::{f32x16, prelude::*, u32x16};

pub(crate) struct PackedCodebook {
    /// One line per column for every 16 centers. Padding and duplicates of earlier centers are infinite.
    strips: Vec<CacheLine>,
    dim: usize,
    /// e(c)², the maximum squared rounding error of a center.
    squared_error: f32,
}

/// Rounds `values` to float32 in `out`. Returns the squared norm of the rounding error.
pub(crate) fn round_to_f32(values: &[f64], out: &mut [f32]) -> f32 {
    out.iter_mut().zip(values).for_each(|(out, &x)| *out = x as f32);
    out.iter().zip(values).map(|(&rounded, x)| (f64::from(rounded) - x).powi(2)).sum::<f64>() as f32
}

impl PackedCodebook {
    pub fn new(centers: &Matrix) -> Result<Self> {
        debug_assert!(centers.len() <= SPAN);
        let dim = centers.dim;
        let infinite = CacheLine([f32::INFINITY.to_bits(); LANES]);
        let mut strips = memory::collect((0..centers.len().div_ceil(LANES) * dim).map(|_| infinite))?;
        let mut rounded = memory::allocate_zeroed(dim)?;
        let mut squared_error = 0.0f32;
        for (index, center) in centers.rows().enumerate() {
            if centers.rows().take(index).all(|earlier| earlier != center) {
                squared_error = squared_error.max(round_to_f32(center, &mut rounded));
                for (line, x) in strips[index / LANES * dim..].iter_mut().zip(&rounded) {
                    line.0[index % LANES] = x.to_bits();
                }
            }
        }
        Ok(Self { strips, dim, squared_error })
    }

    /// Calls `visit(row index, label)` with the center nearest to columns `first_column..first_column + dim`
    /// of each row. The label is `None` if the row is ambiguous, out of range or not finite.
    ///
    /// `squared_errors` holds e(x)² for each row.
    #[inline(always)]
    pub fn search_nearest(
        &self,
        rows: &Rows<f32>,
        first_column: usize,
        squared_errors: &[f32],
        mut visit: impl FnMut(usize, Option<u8>),
    ) {
        macro_rules! search_with_dim {
            ($s:ident, $dim:expr) => {
                for i in 0..rows.len {
                    let row = &rows.row(i)[first_column..][..$dim];
                    // The hardware prefetcher cannot track one stream per row of the tile.
                    prefetch(row.as_ptr().wrapping_add($dim + LANES));
                    visit(i, self.search_row($s, row, squared_errors[i]));
                }
            };
        }
        // With a compile-time `dim`, the row stays in registers.
        simd!(s => match self.dim {
            2 => search_with_dim!(s, 2),
            4 => search_with_dim!(s, 4),
            8 => search_with_dim!(s, 8),
            16 => search_with_dim!(s, 16),
            dim => search_with_dim!(s, dim),
        })
    }

    #[inline(always)]
    fn search_row<S: Lanes>(&self, s: S, row: &[f32], squared_error: f32) -> Option<u8> {
        // Scores keep their order as unsigned integers, and NaN sorts last.
        let mut best = u32x16::splat(s, u32::MAX);
        let mut indices = make_lane_indices(s, 0);
        let mut second = best;
        let mut remaining = &self.strips[..];
        while let Some((strip, tail)) = remaining.split_at_checked(row.len()) {
            let mut sum = f32x16::splat(s, 0.0);
            for j in 0..row.len() {
                let difference = f32x16::splat(s, row[j]) - strip[j].load_f32(s);
                sum = difference.mul_add(difference, sum);
            }
            let key = sum.to_bits() & !(SPAN as u32 - 1) | indices;
            (best, second) = (best.min(key), second.min(best.max(key)));
            (indices, remaining) = (indices + LANES as u32, tail);
        }
        let best_key = best.reduce_min();
        let threshold = compute_codebook_threshold(
            f32::from_bits(best_key),
            row.len(),
            squared_error + self.squared_error,
        )?;
        let other_scores: f32x16<S> = best.simd_eq(best_key).select(second, best).bitcast();
        (!other_scores.simd_le(threshold).any_true()).then_some(best_key as u8)
    }
}
