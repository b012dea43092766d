//! The float32 scorer: sums of squared differences, with one row per lane.
//!
//! Unlike the dot product form, direct differences have no catastrophic cancellation, so this scorer is the
//! fallback for the less precise ones.

use super::sums::{self, CenterStrips};
use crate::Result;
use crate::kernel::error_bound::{ErrorBound, MAX_CENTER_SQUARED_NORM};
use crate::kernel::layout::{self, CacheLine, Slots};
use crate::kernel::normalization::Normalization;
use crate::kernel::query::top_k_by_row::ScoreByRow;
use crate::kernel::query::top1::PackedCenters;
use crate::kernel::simd::registers::Term;
use crate::kernel::tile::{Rows, Tile};
use crate::kernel::{LANES, Lanes, QUAD};
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use fearless_simd::{f32x16, prelude::*, u32x16};

/// Number of lines per strip: one per column, plus one of squared norms.
pub(crate) fn strip_len(dim: usize) -> usize {
    dim + 1
}

/// Normalized centers, in the same strip layout as rows.
pub(crate) struct Float32Centers {
    pub(super) strips: Vec<CacheLine>,
    pub(super) dim: usize,
    /// The slots whose score is infinite for every row.
    pub(super) masked: Vec<usize>,
}

impl Float32Centers {
    pub fn pack(centers: &Matrix, slots: Slots, normalization: &Normalization, exec: &Exec) -> Result<Self> {
        let dim = centers.dim;
        let len = strip_len(centers.dim);
        let mut strips = Vec::new();
        let line_count = slots.centers.len().div_ceil(LANES) * len;
        exec.extend(&mut strips, line_count, len, centers.values.len(), |strip, out| {
            let ids = &slots.centers[strip * LANES..];
            let rows = Rows { values: &centers.values, dim, ids, len: ids.len().min(LANES) };
            layout::load_floats(&Tile::F64(rows), normalization, out);
            Ok(())
        })?;
        let hidden = slots.collect_masked_slots(|slot| {
            strips[slot / LANES * len + dim].get_f32(slot % LANES) > MAX_CENTER_SQUARED_NORM
        });
        hidden.iter().for_each(|slot| strips[slot / LANES * len].0[slot % LANES] = f32::MAX.to_bits());
        Ok(Self { strips, dim, masked: hidden })
    }
}

impl PackedCenters for Float32Centers {
    #[inline(always)]
    fn strip_len(&self) -> usize {
        strip_len(self.dim)
    }

    #[inline(always)]
    fn compute_error_bound<S: Lanes>(&self, s: S, strip: &[CacheLine], _: usize, _: f32) -> ErrorBound<S> {
        ErrorBound::for_float32(s, strip[self.dim].load_f32(s), self.dim)
    }

    #[inline(always)]
    fn compute_scores<S: Lanes, const P: usize>(
        &self,
        s: S,
        strips: &[&[CacheLine]; P],
        bounds: &[ErrorBound<S>; P],
        slot: usize,
    ) -> [[f32x16<S>; P]; QUAD] {
        let centers = &self.strips[slot / LANES * self.strip_len()..][..self.dim];
        let zeros = [[u32x16::splat(s, 0); P]; QUAD];
        let sums =
            sums::add_terms(s, Term::SquaredDifference, zeros, *strips, centers, slot % LANES, &mut None);
        self.convert_sums(s, strips, bounds, slot, sums)
    }

    #[inline(always)]
    fn as_center_strips(&self) -> Option<CenterStrips<'_>> {
        Some(CenterStrips {
            lines: &self.strips,
            strip_len: self.strip_len(),
            word_count: self.dim,
            term: Term::SquaredDifference,
            bias_line: 0,
        })
    }
}

impl ScoreByRow for Float32Centers {
    #[inline(always)]
    fn compute_row_scores<S: Lanes>(&self, s: S, strip: &[CacheLine], lane: usize, out: &mut [CacheLine]) {
        /// Independent sums per center, which hide the latency of an addition.
        const SUM_COUNT: usize = 4;
        let (row_chunks, row_tail) = strip[..self.dim].as_chunks::<SUM_COUNT>();
        for (centers, out) in self.strips.chunks_exact(self.strip_len()).zip(out) {
            let (center_chunks, center_tail) = centers[..self.dim].as_chunks::<SUM_COUNT>();
            let mut sums = [f32x16::splat(s, 0.0); SUM_COUNT];
            for j in 0..row_chunks.len() {
                for i in 0..SUM_COUNT {
                    let difference = center_chunks[j][i].load_f32(s) - row_chunks[j][i].get_f32(lane);
                    sums[i] = difference.mul_add(difference, sums[i]);
                }
            }
            let mut sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
            for j in 0..row_tail.len() {
                let difference = center_tail[j].load_f32(s) - row_tail[j].get_f32(lane);
                sum = difference.mul_add(difference, sum);
            }
            *out = CacheLine::from_f32(sum);
        }
    }
}
