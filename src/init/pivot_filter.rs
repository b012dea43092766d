//! Skips the rows that no candidate can hit, by the triangle inequality with the first seed as the pivot.
//!
//! The distance between a row and a candidate is at least the difference of their distances to the pivot. In
//! heavy-tailed data most candidates are outliers, and this bound excludes nearly all other rows without
//! reading them.

use crate::Result;
use crate::assign::{FitData, RangeSearcher};
use crate::kernel::query::range::RangeHits;
use crate::kernel::simd::compress::{make_lane_indices, push_selected_lanes};
use crate::kernel::{LANES, simd};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory::with_scratch;
use fearless_simd::{f32x16, prelude::*};

/// Rows with fewer columns are scored in about the time that the filter takes.
const MIN_DIM: usize = 8;
/// With fewer elements, the setup of a pass costs more than the filter saves.
const MIN_ELEMENTS: usize = 1 << 20;
/// Exceeds twice the relative error of a distance in a hit list.
const RELATIVE_MARGIN: f32 = 2e-3;
/// The number of evenly spaced rows on which the active fraction is estimated.
const SAMPLE_ROWS: usize = 8 * LANES;
/// A filtered pass selects one seed. It costs less than an unfiltered pass that selects `step_count` seeds up
/// to an active fraction of `BREAK_EVEN_STEPS / step_count`, and at most `MAX_ACTIVE_FRACTION`.
const BREAK_EVEN_STEPS: f32 = 3.0;
const MAX_ACTIVE_FRACTION: f32 = 0.4;
/// The weight of a new estimate in the running mean. Single estimates vary widely with the candidates.
const ESTIMATE_WEIGHT: f32 = 0.25;

/// Enough rows to amortize the task overhead of a copy.
const ROWS_PER_TASK: usize = 1 << 14;

pub(super) struct PivotFilter<'a> {
    data: FitData<'a>,
    /// The normalized squared distance from each row to the pivot, padded to a multiple of `LANES`.
    pivot_distances: Vec<f32>,
    /// The running mean of the fraction of active rows, which are those that the bound does not exclude.
    active_fraction: Option<f32>,
}

impl<'a> PivotFilter<'a> {
    /// Returns `None` if filtering cannot gain on the shape of `data`. `distances` holds the normalized
    /// squared distances to the first seed.
    pub fn new(data: FitData<'a>, distances: &[f32]) -> Result<Option<Self>> {
        if data.shares_few_columns()
            || data.dim < MIN_DIM
            || data.n_rows.saturating_mul(data.dim) < MIN_ELEMENTS
        {
            return Ok(None);
        }
        let mut pivot_distances = Vec::new();
        let padded_len = data.n_rows.next_multiple_of(LANES);
        data.exec.extend(&mut pivot_distances, padded_len, ROWS_PER_TASK, data.n_rows, |task, out| {
            out.iter_mut().zip(&distances[task * ROWS_PER_TASK..]).for_each(|(out, &x)| *out = x);
            Ok(())
        })?;
        Ok(Some(Self { data, pivot_distances, active_fraction: None }))
    }

    /// Updates the running mean with the candidates `rows`, and returns whether filtered passes cost less
    /// than an unfiltered pass that covers `step_count` steps.
    pub fn probe_candidates(&mut self, rows: &[u32], limits: &[f32], step_count: usize) -> bool {
        let sample = self.data.select_evenly_spaced_rows(SAMPLE_ROWS);
        let gather = |values: &[f32]| Vec::from_iter(sample.iter().map(|&row| values[row as usize]));
        let mut active_rows = Vec::new();
        self.list_active_rows(rows, &gather(&self.pivot_distances), &gather(limits), &mut active_rows);
        let estimate = active_rows.len() as f32 / SAMPLE_ROWS as f32;
        let mean = self.active_fraction.get_or_insert(estimate);
        *mean += ESTIMATE_WEIGHT * (estimate - *mean);
        *mean <= MAX_ACTIVE_FRACTION.min(BREAK_EVEN_STEPS / step_count as f32)
    }

    /// Appends to `hits[c]` every index `i` for which the normalized squared distance from row `base + i` to
    /// candidate `c` is below `limits[i]`. `points` is a copy of the candidates `rows`.
    pub fn search_range(
        &self,
        (rows, points): (&[u32], &Matrix),
        base: usize,
        limits: &[f32],
        hits: &mut [RangeHits],
    ) -> Result<()> {
        with_scratch!(scratch: (Vec<u32>, Vec<u32>, Vec<f32>) => {
            let (active_rows, members, active_limits) = scratch;
            self.list_active_rows(rows, &self.pivot_distances[base..], limits, active_rows);
            if !active_rows.is_empty() {
                self.data.map_to_dataset_rows(base, active_rows, members);
                active_limits.clear();
                active_limits.extend(active_rows.iter().map(|&row| limits[row as usize]));
                let exec = self.data.exec.serial();
                let mut searcher = RangeSearcher::new(self.data.subset(members).with_exec(&exec), 1);
                searcher.pack_candidates(points, 0, active_limits)?.search_range(0, active_limits, hits)?;
                for list in hits {
                    list.rows.iter_mut().for_each(|row| *row = active_rows[*row as usize]);
                }
            }
            Ok(())
        })
    }

    /// Overwrites `out` with each index `i` of `limits` for which a row at `pivot_distances[i]` may be within
    /// `limits[i]` of one of the candidates `rows`.
    fn list_active_rows(&self, rows: &[u32], pivot_distances: &[f32], limits: &[f32], out: &mut Vec<u32>) {
        let candidate_radii =
            Vec::from_iter(rows.iter().map(|&row| self.pivot_distances[row as usize].sqrt()));
        let (full_strips, tail) = limits.as_chunks::<LANES>();
        let mut last_strip = [0.0; LANES];
        last_strip[..tail.len()].copy_from_slice(tail);
        let pivot_strips = pivot_distances.as_chunks::<LANES>().0;
        out.clear();
        simd!(s => for strip in 0..limits.len().div_ceil(LANES) {
            let limits = f32x16::load_array_ref(s, full_strips.get(strip).unwrap_or(&last_strip));
            let radii = f32x16::load_array_ref(s, &pivot_strips[strip]).sqrt();
            let mut min_gaps = f32x16::splat(s, f32::INFINITY);
            for &candidate_radius in &candidate_radii {
                min_gaps = min_gaps.min((radii - candidate_radius).abs());
            }
            let lower_bounds = (min_gaps * (1.0 - RELATIVE_MARGIN) - radii * RELATIVE_MARGIN).max(0.0);
            let active_lanes = (lower_bounds * lower_bounds).simd_lt(limits);
            if active_lanes.any_true() {
                push_selected_lanes(s, make_lane_indices(s, (strip * LANES) as u32), active_lanes, out);
            }
        });
    }
}
