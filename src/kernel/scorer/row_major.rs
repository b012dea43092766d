//! The row-major scorer: float32 sums of squared differences, vectorized along each row.
//!
//! With few centers, transposing long rows into strips would cost more than scoring them.

use crate::Result;
use crate::kernel::error_bound::{ErrorBound, MAX_CENTER_SQUARED_NORM};
use crate::kernel::layout::{CacheLine, Slots};
use crate::kernel::normalization::{Element, Normalization};
use crate::kernel::query::top1::PackedCenters;
use crate::kernel::simd::compress::make_lane_indices;
use crate::kernel::tile::{Rows, Tile};
use crate::kernel::{LANES, Lanes, QUAD};
use crate::kernel::{prefetch, simd};
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use fearless_simd::{f32x16, prelude::*};

/// Number of rows scored together.
const BATCH_ROWS: usize = 4;

/// Normalized centers in row-major layout.
pub(crate) struct RowMajorCenters {
    lines: Vec<CacheLine>,
    squared_norms: Vec<f32>,
    dim: usize,
}

/// Returns the number of lines per center.
fn count_center_lines(dim: usize) -> usize {
    dim / LANES + 1
}

impl RowMajorCenters {
    /// Requires `centers.dim >= LANES`.
    pub fn pack(centers: &Matrix, slots: Slots, normalization: &Normalization, exec: &Exec) -> Result<Self> {
        debug_assert!(centers.dim >= LANES);
        let k = centers.len();
        let len = count_center_lines(centers.dim);
        let mut lines = Vec::new();
        let squared_norms =
            exec.extend(&mut lines, k * len, len, centers.values.len() / 2, |slot, out| {
                Ok(pack_center(centers.row(slots.centers[slot] as usize), normalization, out))
            })?;
        // The padding slots of the last quad are never scored.
        for slot in
            slots.collect_masked_slots(|slot| slot < k && squared_norms[slot] > MAX_CENTER_SQUARED_NORM)
        {
            if let Some(line) = lines.get_mut(slot * len) {
                line.0[0] = f32::MAX.to_bits();
            }
        }
        Ok(Self { lines, squared_norms, dim: centers.dim })
    }

    /// Writes strips to `out` with one line of scores per slot, then one line of upper bounds on the squared
    /// row norms.
    pub fn compute_strips(&self, tile: &Tile, normalization: &Normalization, out: &mut [CacheLine]) {
        let strips = out.chunks_exact_mut(self.strip_len());
        match tile {
            Tile::F32(rows) => simd!(s => score_rows(s, rows, normalization, self, strips)),
            Tile::F64(rows) => simd!(s => score_rows(s, rows, normalization, self, strips)),
            Tile::Sparse(_) => unreachable!("the row-major scorer expected a dense tile, got a sparse tile"),
        }
    }
}

impl PackedCenters for RowMajorCenters {
    #[inline(always)]
    fn strip_len(&self) -> usize {
        self.squared_norms.len().next_multiple_of(QUAD) + 1
    }

    #[inline(always)]
    fn compute_error_bound<S: Lanes>(&self, s: S, strip: &[CacheLine], _: usize, _: f32) -> ErrorBound<S> {
        // Each term passes through the additions of its lane, then four horizontal additions.
        ErrorBound::for_float32(s, strip[strip.len() - 1].load_f32(s), count_center_lines(self.dim) + 4)
    }

    #[inline(always)]
    fn compute_scores<S: Lanes, const P: usize>(
        &self,
        s: S,
        strips: &[&[CacheLine]; P],
        _: &[ErrorBound<S>; P],
        slot: usize,
    ) -> [[f32x16<S>; P]; QUAD] {
        let mut scores = [[f32x16::splat(s, 0.0); P]; QUAD];
        for c in 0..QUAD {
            for p in 0..P {
                scores[c][p] = strips[p][slot + c].load_f32(s);
            }
        }
        scores
    }
}

/// Returns the sums of adjacent lane pairs: those of `a`, then those of `b`.
#[inline(always)]
fn add_adjacent_lanes<S: Lanes>(a: f32x16<S>, b: f32x16<S>) -> f32x16<S> {
    let (even, odd) = a.deinterleave(b);
    even + odd
}

/// Reduces each of four vectors to four lanes. Applied twice, it gives the sums of 16 vectors.
#[inline(always)]
pub(crate) fn reduce_four_vectors<S: Lanes>([a, b, c, d]: [f32x16<S>; 4]) -> f32x16<S> {
    add_adjacent_lanes(add_adjacent_lanes(a, b), add_adjacent_lanes(c, d))
}

/// Returns the normalized last `row.len() % LANES` elements in the highest lanes, with zeros in the other
/// lanes. Requires `row.len() >= LANES`.
#[inline(always)]
fn normalize_tail<S: Lanes, T: Element>(s: S, row: &[T], normalization: &Normalization) -> f32x16<S> {
    let start = row.len() - LANES;
    let tail = T::normalize(
        s,
        &row[start..].as_chunks().0[0],
        &T::origin(normalization)[start..].as_chunks().0[0],
        normalization.scale,
    );
    make_lane_indices(s, (row.len() % LANES) as u32).simd_ge(LANES as u32).select(tail, f32x16::splat(s, 0.0))
}

/// Writes the normalized `center` to `out` and returns its squared norm.
fn pack_center(center: &[f64], normalization: &Normalization, out: &mut [CacheLine]) -> f32 {
    simd!(s => {
        let tail = normalize_tail(s, center, normalization);
        let vectors = center.as_chunks().0;
        let mut norm = tail * tail;
        out[vectors.len()] = CacheLine::from_f32(tail);
        for ((values, origin), out) in vectors.iter().zip(normalization.origin().as_chunks().0).zip(out) {
            let vector = f64::normalize(s, values, origin, normalization.scale);
            (*out, norm) = (CacheLine::from_f32(vector), vector.mul_add(vector, norm));
        }
        norm.reduce_sum()
    })
}

#[inline(always)]
fn score_rows<'a, S: Lanes, T: Element>(
    s: S,
    rows: &Rows<T>,
    normalization: &Normalization,
    RowMajorCenters { lines: centers, squared_norms: norms, .. }: &RowMajorCenters,
    strips: impl Iterator<Item = &'a mut [CacheLine]>,
) {
    let pass_count = norms.len().div_ceil(if S::WIDE { 4 } else { 1 });
    let infinity = f32x16::splat(s, f32::INFINITY);
    let min_batch_size = norms.len() / pass_count;
    let remainder = norms.len() % pass_count;
    let prefetch_step = (LANES * size_of::<T>()).div_ceil(pass_count);
    for (strip, first) in strips.zip((0..rows.len).step_by(LANES)) {
        strip.fill(CacheLine::from_f32(infinity));
        for (quarter, first) in (first..rows.len).step_by(BATCH_ROWS).take(LANES / BATCH_ROWS).enumerate() {
            let mut batch = RowBatch {
                rows: [&[]; BATCH_ROWS],
                tails: [infinity; BATCH_ROWS],
                prefetch_addresses: [std::ptr::null(); BATCH_ROWS],
                prefetch_step,
            };
            for i in 0..BATCH_ROWS {
                let row = (first + i).min(rows.len - 1);
                batch.rows[i] = rows.row(row);
                batch.prefetch_addresses[i] = rows.get_prefetch_address(row);
                batch.tails[i] = normalize_tail(s, batch.rows[i], normalization);
            }
            let mut first_center = 0;
            for pass in 0..pass_count {
                let center_count = min_batch_size + usize::from(pass < remainder);
                let centers = &centers[first_center * count_center_lines(rows.dim)..];
                let scores = match if S::WIDE { center_count } else { 1 } {
                    1 => batch.compute_scores::<1>(s, normalization, centers),
                    2 => batch.compute_scores::<2>(s, normalization, centers),
                    3 => batch.compute_scores::<3>(s, normalization, centers),
                    _ => batch.compute_scores::<4>(s, normalization, centers),
                };
                for (line, scores) in
                    strip[first_center..][..center_count].iter_mut().zip(scores.as_chunks::<BATCH_ROWS>().0)
                {
                    line.0.as_chunks_mut().0[quarter] = *scores;
                }
                first_center += center_count;
            }
        }
        // |x|² <= 2|x - c|² + 2|c|² for any center c.
        let mut bound = infinity;
        for (scores, &norm) in strip.iter().zip(norms) {
            let sum = scores.load_f32(s) + norm;
            bound = sum.simd_lt(bound).select(sum, bound);
        }
        strip[strip.len() - 1] = CacheLine::from_f32(bound * 2.5);
    }
}

struct RowBatch<'a, S: Lanes, T> {
    rows: [&'a [T]; BATCH_ROWS],
    tails: [f32x16<S>; BATCH_ROWS],
    /// Addresses of later rows, prefetched in increments of `prefetch_step` bytes so that their loads do not
    /// stall.
    prefetch_addresses: [*const T; BATCH_ROWS],
    prefetch_step: usize,
}

impl<S: Lanes, T: Element> RowBatch<'_, S, T> {
    /// Returns the bits of the squared distances to the first `C` centers, at index `center * BATCH_ROWS +
    /// row`.
    #[inline(always)]
    fn compute_scores<const C: usize>(
        &mut self,
        s: S,
        normalization: &Normalization,
        centers: &[CacheLine],
    ) -> [u32; LANES] {
        let vector_count = self.rows[0].len() / LANES;
        let scale = normalization.scale;
        let zero = f32x16::splat(s, 0.0);
        let origin = &T::origin(normalization).as_chunks().0[..vector_count];
        let mut rows = [origin; BATCH_ROWS];
        let mut lines = [centers; C];
        let mut sums = [[zero; BATCH_ROWS]; C];
        for c in 0..C {
            lines[c] = &centers[c * (vector_count + 1)..][..vector_count];
        }
        for i in 0..BATCH_ROWS {
            rows[i] = &self.rows[i].as_chunks().0[..vector_count];
            for c in 0..C {
                let difference = self.tails[i] - centers[c * (vector_count + 1) + vector_count].load_f32(s);
                sums[c][i] = difference * difference;
            }
        }
        for j in 0..vector_count {
            for i in 0..BATCH_ROWS {
                prefetch(self.prefetch_addresses[i].wrapping_byte_add(j * self.prefetch_step));
                let values = T::normalize(s, &rows[i][j], &origin[j], scale);
                for c in 0..C {
                    let difference = values - lines[c][j].load_f32(s);
                    sums[c][i] = difference.mul_add(difference, sums[c][i]);
                }
            }
        }
        self.prefetch_addresses
            .iter_mut()
            .for_each(|row| *row = row.wrapping_byte_add(vector_count * self.prefetch_step));
        let mut quarters = [zero; 4];
        for c in 0..C {
            quarters[c] = reduce_four_vectors(sums[c]);
        }
        reduce_four_vectors(quarters).to_bits().to_array()
    }
}
