//! A table of 16-bit lower bounds, with one bound for each row and group of centers.
//!
//! A bound is stored as a *code*: the number of whole steps in it, up to `u16::MAX`. The step is a power of
//! two, so the conversions have no rounding error, and they round in the direction that keeps a bound valid.

use super::error_bound::ROUND_UP;
use super::layout::{CacheLine, transpose};
use super::{LANES, Lanes, prefetch, simd};
use fearless_simd::{f32x16, i32x16, prelude::*, u16x16, u32x16};

/// The codes of [`LANES`] consecutive groups. A row of the table is padded to whole vectors.
pub(crate) type CodeVector = [u16; LANES];

/// The minimum number of steps in the norm of a typical row. A step is then at most a tenth of that row's
/// int8 error, and the codes cover at least 8 times its norm.
const MIN_STEPS_PER_NORM: f32 = 4096.0;

/// The prefetch distance in a scan of the table, 2 KB, which covers the latency of main memory.
const PREFETCH_VECTORS: usize = 64;

/// Converts between distances and codes.
#[derive(Clone, Copy)]
pub(crate) struct BoundScale {
    step: f32,
    inverse_step: f32,
}

impl BoundScale {
    /// Returns a scale for rows at about `typical_norm` from the origin, in normalized units.
    pub fn new(typical_norm: f32) -> Self {
        let step =
            ((typical_norm / MIN_STEPS_PER_NORM) as u64).checked_ilog2().map_or(1, |bit| 1u64 << bit) as f32;
        Self { step, inverse_step: step.recip() }
    }

    /// Returns the largest code whose distance does not exceed `distance`, or 0.
    #[inline(always)]
    pub fn encode(self, distance: f32) -> u16 {
        (distance * self.inverse_step) as u16
    }

    #[inline(always)]
    pub fn encode_vector<S: Lanes>(self, distances: f32x16<S>) -> u32x16<S> {
        (distances * self.inverse_step)
            .max(0.0)
            .min(f32::from(u16::MAX))
            .to_int::<i32x16<S>>()
            .cast_unsigned()
    }

    #[inline(always)]
    pub fn decode(self, code: u16) -> f32 {
        f32::from(code) * self.step
    }

    #[inline(always)]
    pub fn decode_vector<S: Lanes>(self, s: S, codes: &CodeVector) -> f32x16<S> {
        let (low, high) = u16x16::load_array_ref(s, codes).widen();
        low.combine(high).bitcast::<i32x16<S>>().to_float::<f32x16<S>>() * self.step
    }

    /// Returns the codes of `drifts`, rounded up and padded with zeros.
    pub fn encode_drifts(self, drifts: &[f32]) -> Vec<CodeVector> {
        let mut codes = vec![[0; LANES]; drifts.len().div_ceil(LANES)];
        for (code, drift) in codes.as_flattened_mut().iter_mut().zip(drifts) {
            *code = (drift * self.inverse_step).ceil() as u16;
        }
        codes
    }
}

#[inline(always)]
pub(super) fn store_codes<S: Lanes>(codes: u32x16<S>, out: &mut CodeVector) {
    let (low, high) = codes.split();
    low.narrow(high).store_array(out);
}

/// The labels and distance bounds of a block of rows.
pub(crate) struct BoundTable<'a> {
    pub scale: BoundScale,
    pub labels: &'a mut [u32],
    /// Upper bound on each row's distance to its assigned center.
    pub upper: &'a mut [f32],
    /// Shape `(n_rows, vector_count)`. Lower bounds on the distances to the centers of each group, excluding
    /// the row's assigned center.
    pub lower: &'a mut [CodeVector],
    pub vector_count: usize,
}

/// The amounts by which a center update loosens the bounds.
pub(crate) struct TableDrift<'a> {
    pub center_drifts: &'a [f32],
    pub group_drifts: Vec<CodeVector>,
}

impl BoundTable<'_> {
    #[inline(always)]
    pub fn get_row_codes(&mut self, row: usize) -> &mut [CodeVector] {
        &mut self.lower[row * self.vector_count..][..self.vector_count]
    }

    /// Reduces the lower bound of (`row`, `group`) to at most `distance`.
    #[inline(always)]
    pub fn include_distance(&mut self, row: usize, group: usize, distance: f32) {
        let new_code = self.scale.encode(distance);
        let code = &mut self.get_row_codes(row).as_flattened_mut()[group];
        *code = new_code.min(*code);
    }

    /// Loosens the bounds of the rows from `first_row` on, until `active_rows` is full of rows with a lower
    /// bound that does not exceed their upper bound. Returns the number of those rows, and the first row that
    /// was not updated.
    pub fn update_rows(
        &mut self,
        drift: &TableDrift,
        first_row: usize,
        active_rows: &mut [u32],
    ) -> (usize, usize) {
        let mut active_count = 0;
        let mut row = first_row;
        simd!(s => while row < self.upper.len() && active_count < active_rows.len() {
            let mut min_codes = u16x16::splat(s, u16::MAX);
            let codes = self.get_row_codes(row);
            let group_drifts = &drift.group_drifts[..codes.len()];
            for index in 0..codes.len() {
                prefetch(codes.as_ptr().wrapping_add(index + PREFETCH_VECTORS));
                let drifts = u16x16::load_array_ref(s, &group_drifts[index]);
                let loosened = u16x16::load_array_ref(s, &codes[index]).max(drifts) - drifts;
                loosened.store_array(&mut codes[index]);
                min_codes = min_codes.min(loosened);
            }
            self.upper[row] = (self.upper[row] + drift.center_drifts[self.labels[row] as usize]) * ROUND_UP;
            active_rows[active_count] = row as u32;
            active_count += usize::from(min_codes.simd_le(self.scale.encode(self.upper[row])).any_true());
            row += 1;
        });
        (active_count, row)
    }

    /// Replaces the lower bounds of a strip of `rows`. `bounds` has one line for each group, padding
    /// included.
    pub fn store_strip_bounds(&mut self, rows: &[u32], bounds: &[CacheLine]) {
        simd!(s => for (index, lines) in bounds.as_chunks::<LANES>().0.iter().enumerate() {
            let mut codes = [u32x16::splat(s, 0); LANES];
            for group in 0..LANES {
                codes[group] = self.scale.encode_vector(lines[group].load_f32(s));
            }
            let codes = transpose(codes);
            for (lane, &row) in rows.iter().enumerate() {
                store_codes(codes[lane], &mut self.get_row_codes(row as usize)[index]);
            }
        })
    }
}
