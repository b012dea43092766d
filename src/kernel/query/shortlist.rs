//! The candidate centers that the error bounds of a scorer could not exclude.

use crate::kernel::error_bound::SPAN;
use crate::kernel::layout::CacheLine;
use crate::kernel::simd::compress::{iter_set_bits, push_selected_lanes};
use crate::kernel::{LANES, Lanes, simd};
use fearless_simd::{f32x16, mask32x16, prelude::*, u32x16};

/// A center that may be nearer to `row` than its best candidate, or that no other lower bound applies to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub row: u32,
    pub slot: u32,
    /// Lower bound on the distance between `row` and the center in `slot`.
    pub lower: f32,
}

/// A list of candidates in struct-of-arrays layout, so that a vector of them can be appended at once.
#[derive(Default)]
pub(crate) struct CandidateList {
    rows: Vec<u32>,
    slots: Vec<u32>,
    lower_bounds: Vec<f32>,
}

impl CandidateList {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Candidate> {
        let fields = self.rows.iter().zip(&self.slots).zip(&self.lower_bounds);
        fields.map(|((&row, &slot), &lower)| Candidate { row, slot, lower })
    }

    pub fn truncate(&mut self, len: usize) {
        self.rows.truncate(len);
        self.slots.truncate(len);
        self.lower_bounds.truncate(len);
    }

    /// Replaces each row index `i` with `rows[i]`.
    pub fn map_rows(&mut self, rows: &[u32]) {
        self.rows.iter_mut().for_each(|row| *row = rows[*row as usize]);
    }

    pub fn clear(&mut self) {
        self.truncate(0);
    }

    #[inline(always)]
    pub fn push(&mut self, Candidate { row, slot, lower }: Candidate) {
        self.rows.push(row);
        self.slots.push(slot);
        self.lower_bounds.push(lower);
    }

    /// Appends one candidate for each set bit of `lanes`.
    #[inline(always)]
    pub(crate) fn push_lanes<S: Lanes>(
        &mut self,
        s: S,
        lanes: u64,
        rows: u32x16<S>,
        slots: u32x16<S>,
        lower_bounds: f32x16<S>,
    ) {
        if lanes != 0 {
            let lanes = mask32x16::from_bitmask(s, lanes);
            push_selected_lanes(s, rows, lanes, &mut self.rows);
            push_selected_lanes(s, slots, lanes, &mut self.slots);
            push_selected_lanes(s, lower_bounds.to_bits(), lanes, &mut self.lower_bounds);
        }
    }
}

#[derive(Default)]
pub(crate) struct Shortlist {
    pub candidates: CandidateList,
    /// One entry per row and span with more than `max_candidates` candidates. A more precise scorer must
    /// rescore these rows.
    pub overflows: CandidateList,
    /// Scratch buffer for the scores of the current tile.
    pub(crate) scores: Vec<CacheLine>,
}

/// The ambiguous rows of one strip: those for which several centers of a span may be the nearest.
pub(crate) struct AmbiguousStrip {
    pub rows: [u32; LANES],
    /// Bit mask of the ambiguous lanes.
    pub lanes: u64,
    pub slots: std::ops::Range<usize>,
    /// The scores of slot `slots.start + i` are at `first_line + i * line_stride` in [`Shortlist::scores`].
    pub first_line: usize,
    pub line_stride: usize,
    pub best: [u32; LANES],
    /// A center whose score exceeds this value cannot be the nearest.
    pub threshold: [f32; LANES],
    /// Lower bound on the distance to every center except `best`.
    pub lower: [f32; LANES],
    pub max_candidates: usize,
}

impl Shortlist {
    pub(crate) fn reserve_scores(&mut self, line_count: usize) {
        if self.scores.len() < line_count {
            self.scores.resize(line_count, CacheLine([0; LANES]));
        }
    }

    /// Appends the centers whose score is within `strip.threshold`. Returns the minimum score of the excluded
    /// centers per row, or 0 for a row that is unambiguous or has candidate overflow.
    #[inline(never)]
    pub(crate) fn push_candidates(&mut self, strip: &AmbiguousStrip) -> [f32; LANES] {
        let slot_masks = &mut [0_u16; SPAN][..strip.slots.len()];
        simd!(s => {
            let threshold = f32x16::load_array(s, strip.threshold);
            let best = u32x16::load_array(s, strip.best);
            let mut min_excluded = f32x16::splat(s, f32::INFINITY);
            let mut counts = u32x16::splat(s, 0);
            for (index, bits) in slot_masks.iter_mut().enumerate() {
                let scores = self.scores[strip.first_line + index * strip.line_stride].load_f32(s);
                // A NaN score is never excluded.
                let is_excluded = scores.simd_gt(threshold);
                let is_other = best.simd_ne((strip.slots.start + index) as u32);
                min_excluded = (is_excluded & is_other).select(min_excluded.min(scores), min_excluded);
                counts = (!is_excluded & is_other).select(counts + 1, counts);
                *bits = (!is_excluded & is_other).to_bitmask() as u16;
            }
            let is_ambiguous = mask32x16::from_bitmask(s, strip.lanes);
            let is_listed = counts.simd_le(strip.max_candidates as u32) & is_ambiguous;
            let listed = is_listed.to_bitmask();
            let rows = u32x16::load_array(s, strip.rows);
            let lower = f32x16::load_array(s, strip.lower);
            self.overflows.push_lanes(s, strip.lanes & !listed, rows, best, lower);
            // Most slots exceed the threshold of every row, so four slots share one branch.
            for (quad, masks) in slot_masks.as_chunks::<4>().0.iter().enumerate() {
                let bits = masks.iter().rev().fold(0, |bits, &mask| bits << LANES | u64::from(mask) & listed);
                for bit in iter_set_bits(bits) {
                    let slot = strip.slots.start + 4 * quad + bit / LANES;
                    let lane = bit % LANES;
                    let row = strip.rows[lane];
                    self.candidates.push(Candidate { row, slot: slot as u32, lower: strip.lower[lane] });
                }
            }
            is_listed.select(min_excluded, f32x16::splat(s, 0.0)).to_array()
        })
    }
}
