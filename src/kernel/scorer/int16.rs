//! The int16 scorer: rows and centers are quantized to a shared grid, so a score takes a few integer
//! instructions.
//!
//! It ranks centers, and bounds the distances to the best two and the difference between their scores. A
//! row is ambiguous if rounding could account for that difference (see
//! [`error_bound`](crate::kernel::error_bound)) or if the row is outside the grid.

use super::quantize_rows::ROUNDING_OFFSET;
use super::sums::{self, CenterStrips};
use crate::kernel::error_bound::{to_lower_bound, to_upper_bound};
use crate::kernel::layout::CacheLine;
use crate::kernel::query::shortlist::{Candidate, Shortlist};
use crate::kernel::simd::compress::iter_set_bits;
use crate::kernel::simd::prefetch::PrefetchCursor;
use crate::kernel::simd::registers::Term;
use crate::kernel::{LANES, Lanes, PrefetchRange, QUAD, TILE};
use crate::kernel::{prefetch, simd};
use crate::runtime::matrix::Matrix;
use fearless_simd::{f32x16, f64x8, i32x16, prelude::*, u32x16};

/// The grid is a ball of this radius, so that scores and their differences fit in 32 bits.
pub(crate) const GRID_RADIUS: f32 = 31_900.0;
/// With a larger `dim`, rounding could move a row too far outside the grid.
pub(crate) const MAX_DIM: usize = 4096;
/// Upper bound on every score and on the squared norm of every rounded point.
const MAX_SCORE: i32 = 1_600_000_000;
/// Exceeds the float32 rounding error of a squared distance that is computed from a score.
const SQUARED_DISTANCE_MARGIN: f32 = 1024.0;
/// The first word of a row outside the grid. Its squared norm exceeds [`MAX_SCORE`].
pub(super) const OFF_GRID_WORD: u32 = 0x7fff_7fff;

/// Offsets of the metadata lines after the words of a strip of centers: half the squared norm, and the tag.
const HALF_NORM_LINE: usize = 0;
const TAG_LINE: usize = 1;
const METADATA_LINES: usize = 2;

/// Number of lines per strip. Each line holds two columns.
pub(crate) fn strip_len(dim: usize) -> usize {
    dim.div_ceil(2)
}

/// Multiplies the float32 strips in `floats`, which have `dim` columns, by `factor` and rounds them to the
/// grid.
pub(crate) fn quantize_strips(floats: &[CacheLine], dim: usize, factor: f32, out: &mut [CacheLine]) {
    simd!(s => for (floats, out) in floats.chunks_exact(dim + 1).zip(out.chunks_exact_mut(strip_len(dim))) {
        let is_on_grid = (floats[dim].load_f32(s) * factor * factor).simd_le(GRID_RADIUS * GRID_RADIUS);
        let mut off_grid_word = u32x16::splat(s, OFF_GRID_WORD);
        for (pair, out) in floats[..dim].chunks(2).zip(out) {
            let word = round_to_grid(s, &pair[0], factor) & 0xffff;
            let word = match pair.get(1) {
                Some(line) => word | (round_to_grid(s, line, factor) << 16),
                None => word,
            };
            *out = CacheLine(is_on_grid.select(word, off_grid_word).to_array());
            off_grid_word = u32x16::splat(s, 0);
        }
    })
}

/// Rounds `line * factor`. The result is in the low bits.
#[inline(always)]
fn round_to_grid<S: Lanes>(s: S, line: &CacheLine, factor: f32) -> u32x16<S> {
    (line.load_f32(s) * factor + ROUNDING_OFFSET).to_bits()
}

/// Centers quantized to the grid, in the same strip layout as rows.
pub(crate) struct Int16Centers {
    /// The negated coordinates in pairs, then the metadata lines.
    strips: Vec<CacheLine>,
    /// The number of centers, rounded up to a multiple of [`QUAD`].
    slot_count: usize,
    pair_count: usize,
    /// The low score bits, which are replaced by the center's tag: its index, plus a top bit if it is outside
    /// the grid.
    tag_mask: i32,
    /// If all centers are near the origin, they are rounded to a grid that is finer by this factor. Scores
    /// are scaled by the same factor.
    center_scale: f32,
    /// The quantization errors of a row and of a center, and the maximum center norm, in row grid units.
    row_error: f32,
    center_error: f32,
    max_center_norm: f32,
    /// The contribution of each center to the error of a score difference: its norm times `row_error`, in
    /// score units.
    error_terms: Vec<i32>,
    /// An ambiguous row with more candidates than this is recorded as a candidate overflow.
    max_candidates: usize,
}

/// Quantized rows to label.
pub(crate) struct GridRows<'a> {
    pub strips: &'a [CacheLine],
    /// The indices that identify the rows in the [`Shortlist`].
    pub rows: std::ops::Range<usize>,
    /// Memory to prefetch at a constant rate during scoring, so that later loads do not stall.
    pub prefetch_range: PrefetchRange,
}

/// The score margins of the first strip of rows, in grid units.
#[derive(Clone, Copy, Default)]
pub(crate) struct Margins {
    /// Upper bound on the distance to the assigned center.
    pub upper: [f32; LANES],
    /// Half the difference between the squared distances to the second-best and best centers.
    pub gap: [f32; LANES],
    /// Upper bound on the rounding error of `gap`.
    pub error: [f32; LANES],
}

/// Receives distance bounds, which are valid for the rows without a candidate overflow.
pub(crate) struct GridBounds<'a> {
    /// Upper bound on the distance to the best center.
    pub upper: &'a mut [f32],
    /// Lower bound on the distance to every other center.
    pub lower: &'a mut [f32],
    /// Normalized units per grid unit.
    pub unit: f64,
}

/// The outputs of [`Int16Centers::assign_labels`] other than the labels.
struct LabelOutput<'a, 'b> {
    bounds: Option<GridBounds<'b>>,
    /// `bounds.unit`, rounded up and down.
    upper_unit: f32,
    lower_unit: f32,
    rows: std::ops::Range<usize>,
    shortlist: &'a mut Shortlist,
    margins: Margins,
}

/// For each row of a strip, score thresholds above which a center cannot be the nearest.
#[derive(Clone, Copy)]
struct ScoreThresholds {
    /// Valid for every center.
    global: [i32; LANES],
    /// Valid for a center after adding its `error_terms` entry and that of the assigned center.
    base: [i32; LANES],
}

impl Int16Centers {
    /// Packs `points`, which are in grid units and have `dim` columns padded to a multiple of 8. Centers
    /// listed in `masked` are never selected.
    ///
    /// A center outside the grid is projected onto its boundary. The projection is no farther from any row on
    /// the grid, so it can still be excluded.
    pub fn pack(points: &Matrix, dim: usize, masked: &[usize], max_candidates: usize) -> Self {
        let k = points.len();
        let pair_count = strip_len(dim);
        let grid_radius = f64::from(GRID_RADIUS + 1.0);
        let off_grid = k.next_power_of_two() as u32;
        let line_count = pair_count + METADATA_LINES;
        let mut strips = vec![CacheLine([0; LANES]); k.div_ceil(LANES) * line_count];
        let mut norms = vec![0.0; k];
        simd!(s => for (center_norm, point) in norms.iter_mut().zip(points.rows()) {
            let mut norm = f64x8::splat(s, 0.0);
            for values in point.as_chunks().0 {
                norm += f64x8::load_array_ref(s, values) * f64x8::load_array_ref(s, values);
            }
            *center_norm = norm.reduce_sum().sqrt();
        });
        let max_center_norm =
            norms.iter().fold(1.0, |max_norm: f64, &center_norm| max_norm.max(center_norm)).min(grid_radius);
        let center_scale = f64::from((grid_radius / max_center_norm) as f32);
        let mut max_squared_error = 0.0f64;
        simd!(s => for (center, (&center_norm, point)) in norms.iter().zip(points.rows()).enumerate() {
            let (lines, metadata) = strips[center / LANES * line_count..][..line_count].split_at_mut(pair_count);
            let lane = center % LANES;
            let factor = if center_norm > grid_radius { grid_radius / center_norm } else { center_scale };
            let mut norm = f64x8::splat(s, 0.0);
            let mut squared_error = f64x8::splat(s, 0.0);
            for (words, values) in lines.chunks_mut(4).zip(point.as_chunks().0) {
                let exact = f64x8::load_array_ref(s, values) * factor;
                let levels = exact.round_ties_even();
                norm += levels * levels;
                squared_error += (exact - levels) * (exact - levels);
                // As with `ROUNDING_OFFSET`, but 1.5 * 2^52.
                let negated = (-levels + 6_755_399_441_055_744.0).to_array().map(|x| x.to_bits() as u32);
                for (word, pair) in words.iter_mut().zip(negated.as_chunks::<2>().0) {
                    word.0[lane] = pair[0] & 0xffff | pair[1] << 16;
                }
            }
            metadata[HALF_NORM_LINE].0[lane] = (0.5 * norm.reduce_sum() / center_scale) as u32;
            metadata[TAG_LINE].0[lane] = center as u32 | if center_norm > grid_radius { off_grid } else { 0 };
            max_squared_error = if center_norm.is_finite() {
                max_squared_error.max(squared_error.reduce_sum())
            } else {
                f64::INFINITY
            };
        });
        for center in masked.iter().copied().chain(k..k.next_multiple_of(QUAD)) {
            let strip = &mut strips[center / LANES * line_count..][..line_count];
            strip.iter_mut().for_each(|line| line.0[center % LANES] = 0);
            strip[pair_count + HALF_NORM_LINE].0[center % LANES] = MAX_SCORE as u32;
        }
        // The margins cover the float32 rounding in quantizing a row and in the ambiguity test.
        let center_error = (max_squared_error.sqrt() / center_scale) as f32 * 1.001;
        let row_error = 0.501 * (dim as f32).sqrt() + 0.02;
        let max_center_norm = max_center_norm as f32 + center_error;
        let compute_error_term = |center_norm: &f64| {
            ((center_norm.min(grid_radius) as f32 + center_error) * row_error * center_scale as f32).min(1e8)
                as i32
                + 1
        };
        Self {
            error_terms: norms.iter().map(compute_error_term).collect(),
            max_candidates,
            strips,
            slot_count: k.next_multiple_of(QUAD),
            pair_count,
            tag_mask: 2 * off_grid as i32 - 1,
            center_scale: center_scale as f32,
            row_error,
            center_error,
            max_center_norm,
        }
    }

    /// Writes the label of each row to `labels`, and adds the candidates of ambiguous rows to `shortlist`.
    pub fn assign_labels(
        &self,
        GridRows { strips, rows, prefetch_range: next }: GridRows,
        labels: &mut [u32],
        bounds: Option<GridBounds>,
        shortlist: &mut Shortlist,
    ) -> Margins {
        debug_assert_eq!(labels.len(), rows.len().next_multiple_of(LANES));
        shortlist.reserve_scores(self.slot_count * (TILE / LANES));
        let labels = labels.as_chunks_mut().0;
        let unit = bounds.as_ref().map_or(0.0, |bounds| bounds.unit);
        let upper_unit = to_upper_bound(1.0, unit);
        let lower_unit = to_lower_bound(1.0, unit);
        let mut output =
            LabelOutput { bounds, upper_unit, lower_unit, rows, shortlist, margins: Margins::default() };
        match next.to_cursor(self.slot_count / QUAD * self.pair_count * labels.len()) {
            // Each arm is compiled separately, so the inner loop has no branch on `cursor`.
            Some(cursor) => simd!(s => self.label_all_strips(s, strips, labels, &mut output, Some(cursor))),
            None => simd!(s => self.label_all_strips(s, strips, labels, &mut output, None)),
        }
        output.margins
    }

    #[inline(always)]
    fn label_all_strips<S: Lanes>(
        &self,
        s: S,
        strips: &[CacheLine],
        labels: &mut [[u32; LANES]],
        output: &mut LabelOutput,
        mut cursor: Option<PrefetchCursor>,
    ) {
        let mut first = 0;
        while first < labels.len() {
            let strips = &strips[first * self.pair_count..];
            let labels = &mut labels[first..];
            first += match S::WIDE && labels.len() >= 4 {
                true => self.label_strips::<S, 4>(s, strips, first, labels, output, &mut cursor),
                false => self.label_strips::<S, 1>(s, strips, first, labels, output, &mut cursor),
            };
        }
    }

    #[inline(always)]
    fn label_strips<S: Lanes, const P: usize>(
        &self,
        s: S,
        strips: &[CacheLine],
        first: usize,
        labels: &mut [[u32; LANES]],
        output: &mut LabelOutput,
        cursor: &mut Option<PrefetchCursor>,
    ) -> usize {
        let pair_count = self.pair_count;
        let mask = self.tag_mask;
        let mut rows = [strips; P];
        for p in 0..P {
            rows[p] = &strips[p * pair_count..][..pair_count];
        }
        let line_count = pair_count + METADATA_LINES;
        let is_blocked = sums::is_blocked::<S>(pair_count);
        if is_blocked {
            let center_strips = CenterStrips {
                lines: &self.strips,
                strip_len: line_count,
                word_count: pair_count,
                term: Term::Int16Dot,
                bias_line: pair_count + HALF_NORM_LINE,
            };
            let slots = 0..self.slot_count;
            // Passing `cursor` itself would move it from registers to memory for short rows too.
            let mut blocked_cursor = *cursor;
            center_strips.store_sums(rows[0], slots, &mut blocked_cursor, &mut output.shortlist.scores);
            *cursor = blocked_cursor;
        }
        let mut best = [i32x16::splat(s, MAX_SCORE); P];
        let mut second = best;
        for index in 0..self.slot_count / QUAD {
            let lane = index * QUAD % LANES;
            let (words, metadata) =
                self.strips[index * QUAD / LANES * line_count..][..line_count].split_at(pair_count);
            let mut sums = sums::broadcast_biases::<S, QUAD, P>(s, &metadata[HALF_NORM_LINE], lane);
            if is_blocked {
                let stored = &output.shortlist.scores[index * QUAD..][..QUAD];
                for c in 0..QUAD {
                    sums[c] = [stored[c].load_u32(s); P];
                }
            } else {
                sums = sums::add_terms(s, Term::Int16Dot, sums, rows, words, lane, cursor);
            }
            let mut scores = [best; QUAD];
            for c in 0..QUAD {
                for p in 0..P {
                    let key = (sums[c][p].cast_signed() & !mask) | metadata[TAG_LINE].0[lane + c] as i32;
                    scores[c][p] = key;
                    second[p] = second[p].min(best[p].max(key));
                    best[p] = best[p].min(key);
                }
            }
            if self.max_candidates > 0 {
                let stored = &mut output.shortlist.scores[index * QUAD * P..][..QUAD * P];
                for c in 0..QUAD {
                    for p in 0..P {
                        stored[c * P + p] = CacheLine(scores[c][p].cast_unsigned().to_array());
                    }
                }
            }
        }
        let mut norms = [i32x16::splat(s, 0); P];
        let prefetch_offset = P * pair_count * (1 + 16 / pair_count);

        for j in 0..pair_count {
            for p in 0..P {
                if cursor.is_none() {
                    prefetch(rows[p].as_ptr().wrapping_add(j + prefetch_offset));
                }
                norms[p] = s.add_dot2(norms[p], rows[p][j].load_u32(s), rows[p][j].load_u32(s));
            }
        }
        for p in 0..P {
            let gap: f32x16<S> = (second[p] - best[p] - (2 * mask + 3)).to_float();
            let score: f32x16<S> = (best[p] + (mask + 2)).to_float();
            let norm: f32x16<S> = norms[p].to_float();
            let upper =
                score.mul_add(2.0 / self.center_scale, norm + SQUARED_DISTANCE_MARGIN).max(0.0).sqrt()
                    + (self.row_error + self.center_error);
            let max_gap_error =
                upper.min(self.max_center_norm).mul_add(self.row_error, upper * self.center_error)
                    * (2.0 * self.center_scale);
            if first + p == 0 {
                upper.store_array(&mut output.margins.upper);
                (gap / self.center_scale).store_array(&mut output.margins.gap);
                (max_gap_error / self.center_scale).store_array(&mut output.margins.error);
            }
            if let Some(bounds) = &mut output.bounds {
                let score: f32x16<S> = (second[p] - (mask + 2)).to_float();
                let lower =
                    score.mul_add(2.0 / self.center_scale, norm - SQUARED_DISTANCE_MARGIN).max(0.0).sqrt()
                        - (self.row_error + self.center_error);
                let lanes = (first + p) * LANES..(first + p + 1) * LANES;
                (upper * output.upper_unit).store_slice(&mut bounds.upper[lanes.clone()]);
                (lower * output.lower_unit).store_slice(&mut bounds.lower[lanes]);
            }
            let tag = best[p] & mask;
            let on_grid = norms[p].simd_lt(MAX_SCORE) & tag.simd_le(mask >> 1);
            let is_unambiguous = gap.simd_gt(max_gap_error) & on_grid;
            tag.cast_unsigned().store_array(&mut labels[p]);
            if !is_unambiguous.all_true() {
                // An error below 1e8 can be added to any score without overflow.
                let base_score = best[p] + (2 * mask + 4);
                let is_bounded = on_grid & max_gap_error.simd_lt(1e8);
                let center_gap_error = (upper * self.center_error * (2.0 * self.center_scale)).min(1e8);
                let thresholds = ScoreThresholds {
                    global: (base_score + max_gap_error.to_int::<i32x16<S>>()).to_array(),
                    base: (base_score + center_gap_error.to_int::<i32x16<S>>()).to_array(),
                };
                let ambiguous = AmbiguousLanes {
                    lanes: (!is_unambiguous).to_bitmask(),
                    bounded: is_bounded.to_bitmask(),
                    thresholds,
                    first_line: p,
                    line_stride: P,
                };
                self.push_candidates(
                    output.rows.start + (first + p) * LANES,
                    &ambiguous,
                    &mut labels[p],
                    output,
                );
            }
        }
        P
    }

    /// Adds the candidates of the ambiguous rows in the strip that starts at `first_row`. A row without a
    /// valid threshold, or with candidate overflow, gets the placeholder label 0.
    #[inline(never)]
    fn push_candidates(
        &self,
        first_row: usize,
        ambiguous: &AmbiguousLanes,
        labels: &mut [u32; LANES],
        output: &mut LabelOutput,
    ) {
        let Shortlist { candidates, overflows, scores } = &mut *output.shortlist;
        for lane in iter_set_bits(ambiguous.lanes) {
            let row = (first_row + lane) as u32;
            let label = labels[lane];
            let initial_len = candidates.len();
            if self.max_candidates > 0
                && ambiguous.bounded >> lane & 1 == 1
                && output.rows.contains(&(row as usize))
            {
                let lines = scores[ambiguous.first_line..].iter().step_by(ambiguous.line_stride);
                let keys = lines.map(|line| line.0[lane] as i32);
                let base_threshold = ambiguous.thresholds.base[lane] + self.error_terms[label as usize];
                for (slot, (error_term, key)) in (0..).zip(self.error_terms.iter().zip(keys)) {
                    if key <= ambiguous.thresholds.global[lane].min(base_threshold + error_term)
                        && slot != label
                    {
                        candidates.push(Candidate { row, slot, lower: f32::NEG_INFINITY });
                    }
                }
                if candidates.len() - initial_len <= self.max_candidates {
                    continue;
                }
                candidates.truncate(initial_len);
            }
            labels[lane] = 0;
            if output.rows.contains(&(row as usize)) {
                overflows.push(Candidate { row, slot: 0, lower: f32::NEG_INFINITY });
            }
        }
    }
}

/// The ambiguous rows of one strip. `lanes` has one bit per row.
struct AmbiguousLanes {
    lanes: u64,
    /// Bit mask of the lanes whose `thresholds` are valid.
    bounded: u64,
    thresholds: ScoreThresholds,
    /// The scores of slot `i` are at `first_line + i * line_stride` in [`Shortlist::scores`].
    first_line: usize,
    line_stride: usize,
}
