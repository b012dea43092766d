//! Nearest-center search that scores only the groups which a row's lower bounds do not prune.
//!
//! The dot products of the listed pairs are computed one by one. They are converted to bounds [`LANES`]
//! groups at a time, in the layout of the [`BoundTable`], so no center's metadata is gathered.

use crate::kernel::bound_table::{BoundTable, store_codes};
use crate::kernel::error_bound::ErrorBound;
use crate::kernel::scorer::listed_pairs::{PairCenters, PairRow};
use crate::kernel::simd::compress::{iter_set_bits, make_lane_indices, push_selected_lanes};
use crate::kernel::tile::Rows;
use crate::kernel::{LANES, Lanes, TILE, prefetch, simd};
use fearless_simd::{f32x16, i32x16, mask32x16, prelude::*, u16x16};

/// The number of rows between the one that is searched and the one that is prefetched.
const PREFETCH_ROWS: usize = 2;

/// Maps centers to the positions of [`PairCenters`]. Each vector of the table has `group_size` consecutive
/// vectors of positions: one for the first member of its groups, one for the second, and so on.
pub(crate) struct Positions {
    group_size: usize,
    center_to_position: Vec<u32>,
    /// 0 for padding, which is a candidate only if every center is.
    position_to_center: Vec<u32>,
}

impl Positions {
    /// `centers` lists the center indices, with each `group_size` consecutive ones forming a group.
    pub fn new(centers: &[u32], group_size: usize) -> Self {
        let mut center_to_position = vec![0; centers.len()];
        let mut position_to_center = vec![0; centers.len().next_multiple_of(LANES * group_size)];
        for (slot, &center) in centers.iter().enumerate() {
            let group = slot / group_size;
            let position = (group / LANES * group_size + slot % group_size) * LANES + group % LANES;
            center_to_position[center as usize] = position as u32;
            position_to_center[position] = center;
        }
        Self { group_size, center_to_position, position_to_center }
    }

    pub fn vector_count(&self) -> usize {
        self.position_to_center.len() / LANES
    }

    /// Returns the center at `position`, or `None` for padding.
    pub fn find_center(&self, position: usize) -> Option<usize> {
        let center = self.position_to_center[position] as usize;
        (self.center_to_position[center] as usize == position).then_some(center)
    }

    #[inline(always)]
    fn compute_group(&self, position: u32) -> usize {
        (position / (LANES * self.group_size) as u32) as usize * LANES + position as usize % LANES
    }
}

pub(crate) struct PrunedQuery<'a> {
    pub centers: &'a PairCenters,
    pub positions: &'a Positions,
    /// The int8 codes of the rows in row-major order, followed by [`LANES`] words of padding.
    pub codes: &'a Rows<'a, u32>,
    /// The index of each row in the table.
    pub rows: &'a [u32],
    /// A row with more pairs to score is deferred.
    pub max_pairs: usize,
}

struct ActiveRow<'a, S: Lanes> {
    /// The row's index in the table.
    row: usize,
    codes: &'a PairRow<'a, S>,
    bound: ErrorBound<S>,
    /// The largest code of an active group.
    max_code: u16,
}

/// Reusable buffers, and the rows that a search leaves without a label.
#[derive(Default)]
pub(crate) struct PrunedSearch {
    /// Rows with more than `max_pairs` pairs to score. Their bounds must be recomputed.
    pub deferred_rows: Vec<u32>,
    /// The number of pairs scored.
    pub pair_count: usize,
    /// The table's vectors that hold an active group of the current row: their index and a mask of those
    /// groups.
    active_vectors: Vec<(u32, u32)>,
    listed_positions: Vec<u32>,
    /// Indexed by position. Only the listed positions are up to date.
    dots: Vec<i32>,
    /// The positions that may be the nearest, with lower bounds on their distances.
    candidates: Vec<(u32, f32)>,
    candidate_centers: Vec<u32>,
}

impl PrunedSearch {
    /// Updates the labels and bounds of `query.rows`. For an ambiguous row, calls `queue_row(row,
    /// candidates)`, and leaves the candidate centers out of its lower bounds.
    pub fn search_rows(
        &mut self,
        query: &PrunedQuery,
        table: &mut BoundTable,
        queue_row: &mut dyn FnMut(u32, &[u32]),
    ) {
        self.dots.resize(query.positions.position_to_center.len(), 0);
        self.active_vectors.resize(table.vector_count, (0, 0));
        let Rows { values, dim, ids, .. } = *query.codes;
        simd!(s => for (index, &row) in query.rows.iter().enumerate() {
            let next_id = ids[(index + PREFETCH_ROWS).min(ids.len() - 1)];
            for line in 0..=dim.div_ceil(LANES) {
                prefetch(values.as_ptr().wrapping_add(next_id as usize * dim + line * LANES));
            }
            let codes = query.centers.prepare_row(s, &values[ids[index] as usize * dim..]);
            self.candidates.clear();
            self.search_row(s, query, &codes, table, row as usize);
            self.select_nearest(query.positions, table, row as usize, queue_row);
        })
    }

    /// Lists the row's candidates. Lists none if it keeps its label or is deferred.
    #[inline(always)]
    fn search_row<S: Lanes>(
        &mut self,
        s: S,
        query: &PrunedQuery,
        codes: &PairRow<S>,
        table: &mut BoundTable,
        row: usize,
    ) {
        let PrunedQuery { centers, positions, .. } = *query;
        let assigned = positions.center_to_position[table.labels[row] as usize];
        let lane = assigned as usize % LANES;
        let [dot] = centers.compute_dots(codes, [assigned]);
        self.pair_count += 1;
        let bound = centers.compute_error_bound(codes, assigned as usize, dot);
        let scores = centers.compute_scores(codes, &bound, assigned as usize / LANES, i32x16::splat(s, dot));
        table.upper[row] = table.upper[row].min(scores.compute_upper_bounds(s, &bound)[lane]);
        let max_code = table.scale.encode(table.upper[row]);
        let mut min_codes = u16x16::splat(s, u16::MAX);
        let next_tile_offset = TILE * table.vector_count;
        for codes in &*table.get_row_codes(row) {
            // The bounds of the next tile load while this one is scored.
            prefetch(std::ptr::from_ref(codes).wrapping_add(next_tile_offset));
            min_codes = min_codes.min(u16x16::load_array_ref(s, codes));
        }
        if min_codes.simd_gt(max_code).all_true() {
            return;
        }

        // From here on, the assigned center is searched like any other.
        let assigned_lower = scores.compute_lower_bounds(s, &bound)[lane];
        table.include_distance(row, positions.compute_group(assigned), assigned_lower);
        let mut vector_count = 0;
        let mut group_count = 0;
        for (vector, codes) in table.get_row_codes(row).iter().enumerate() {
            let mask = u16x16::load_array_ref(s, codes).simd_le(max_code).to_bitmask() as u32;
            self.active_vectors[vector_count] = (vector as u32, mask);
            vector_count += usize::from(mask != 0);
            group_count += mask.count_ones() as usize;
        }
        if group_count * positions.group_size > query.max_pairs {
            return self.deferred_rows.push(row as u32);
        }
        self.compute_listed_dots(s, query, codes, vector_count);
        let active_row = ActiveRow { row, codes, bound, max_code };
        for index in 0..vector_count {
            let vector = self.active_vectors[index].0 as usize;
            self.update_vector(s, query, &active_row, table, vector);
        }
    }

    /// Computes the dot products with the members of the active groups.
    #[inline(always)]
    fn compute_listed_dots<S: Lanes>(
        &mut self,
        s: S,
        query: &PrunedQuery,
        codes: &PairRow<S>,
        vector_count: usize,
    ) {
        let group_size = query.positions.group_size as u32;
        self.listed_positions.clear();
        for &(vector, mask) in &self.active_vectors[..vector_count] {
            for member in 0..group_size {
                let positions = make_lane_indices(s, (vector * group_size + member) * LANES as u32);
                push_selected_lanes(
                    s,
                    positions,
                    mask32x16::from_bitmask(s, mask.into()),
                    &mut self.listed_positions,
                );
            }
        }
        self.pair_count += self.listed_positions.len();
        // Two centers at a time share the loads of the row.
        let (pairs, remainder) = self.listed_positions.as_chunks::<2>();
        for &[first, second] in pairs {
            [self.dots[first as usize], self.dots[second as usize]] =
                query.centers.compute_dots(codes, [first, second]);
        }
        if let &[last] = remainder {
            [self.dots[last as usize]] = query.centers.compute_dots(codes, [last]);
        }
    }

    /// Replaces the bounds of the active groups in `vector`. Members that may be the
    /// nearest are listed as candidates instead.
    #[inline(always)]
    fn update_vector<S: Lanes>(
        &mut self,
        s: S,
        query: &PrunedQuery,
        active_row: &ActiveRow<S>,
        table: &mut BoundTable,
        vector: usize,
    ) {
        let &ActiveRow { row, codes, ref bound, max_code } = active_row;
        let scale = table.scale;
        let group_size = query.positions.group_size;
        let infinity = f32x16::splat(s, f32::INFINITY);
        let old_lower = scale.decode_vector(s, &table.get_row_codes(row)[vector]);
        let is_active = old_lower.simd_le(scale.decode(max_code));
        let mut new_lower = infinity;
        for member_vector in vector * group_size..(vector + 1) * group_size {
            let dots = i32x16::load_array_ref(s, &self.dots.as_chunks().0[member_vector]);
            let scores = query.centers.compute_scores(codes, bound, member_vector, dots);
            let lower = scores.compute_lower_bounds(s, bound).max(old_lower);
            let is_candidate = is_active & lower.simd_le(table.upper[row]);
            new_lower = new_lower.min(is_candidate.select(infinity, lower));
            if is_candidate.any_true() {
                let upper = is_candidate.select(scores.compute_upper_bounds(s, bound), infinity);
                table.upper[row] = table.upper[row].min(upper.reduce_min());
                for lane in iter_set_bits(is_candidate.to_bitmask()) {
                    self.candidates.push(((member_vector * LANES + lane) as u32, lower[lane]));
                }
            }
        }
        store_codes(
            scale.encode_vector(is_active.select(new_lower, old_lower)),
            &mut table.get_row_codes(row)[vector],
        );
    }

    /// Returns to the table the candidates that the final upper bound excludes. Labels the row if one
    /// remains, and queues it if several do.
    #[inline(always)]
    fn select_nearest(
        &mut self,
        positions: &Positions,
        table: &mut BoundTable,
        row: usize,
        queue_row: &mut dyn FnMut(u32, &[u32]),
    ) {
        self.candidate_centers.clear();
        for &(position, lower) in &self.candidates {
            if lower > table.upper[row] {
                table.include_distance(row, positions.compute_group(position), lower);
            } else {
                self.candidate_centers.push(positions.position_to_center[position as usize]);
            }
        }
        match self.candidate_centers[..] {
            [] => {}
            [nearest] => table.labels[row] = nearest,
            _ => queue_row(row as u32, &self.candidate_centers),
        }
    }
}
