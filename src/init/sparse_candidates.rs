//! Range search for sparse candidates, over only the columns that they use.
//!
//! The baseline copies the candidates as dense points. Their table is then mostly zeros and exceeds the
//! cache. Here the used columns are renumbered from 1. Every candidate is zero in the other columns, so a
//! row's entries there are replaced by their norm, in column 0. That changes no distance.

use crate::Result;
use crate::data::View;
use crate::kernel::f64::anchor::Anchor;
use crate::kernel::f64::tile_distances::{ExactCenters, compute_pair_distances};
use crate::kernel::f64::vector::compute_squared_norm;
use crate::kernel::layout::Slots;
use crate::kernel::query::range::{RangeHits, RangeQuery, search_range};
use crate::kernel::scorer::sparse::{SparseBuffers, SparseCenters, TableElementType};
use crate::kernel::tile::{Real, SparseRows, Tile, Values, with_values};
use crate::kernel::{QUAD, TILE};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory::{self, with_scratch};

pub(super) struct SparseCandidates<'a> {
    data: View<'a>,
    /// The renumbered index of each column of `data`, or 0 if no candidate uses it.
    column_map: Vec<u32>,
    points: Matrix,
    packed: SparseCenters,
}

/// Scratch buffers for a tile with renumbered columns.
#[derive(Default)]
struct MappedRows {
    spans: Vec<(usize, usize)>,
    columns: Vec<u32>,
    values: Vec<f64>,
    /// One row's values in the unused columns.
    unused_values: Vec<f64>,
}

impl<'a> SparseCandidates<'a> {
    /// Whether `candidate_count` rows of `data` are expected to leave most columns unused.
    pub fn is_applicable(data: &View, candidate_count: usize) -> bool {
        data.is_sparse()
            && data.dataset.normalization.sparse_origin == Anchor::Zero
            && candidate_count * data.estimate_entries_per_row() < data.dim
    }

    /// Packs the view rows `rows` as candidates.
    pub fn new(data: View<'a>, rows: &[u32]) -> Result<Self> {
        let mut column_map: Vec<u32> = memory::allocate_zeroed(data.dim)?;
        let mut entries = Vec::new();
        let mut used_count = 0;
        data.for_each_gathered_tile(0, rows, |offset, tile| {
            for row in 0..tile.len() {
                tile.for_each_entry(row, |column, value| {
                    if column_map[column] == 0 {
                        used_count += 1;
                        column_map[column] = used_count;
                    }
                    entries.push((offset + row, column_map[column] as usize, value));
                });
            }
            Ok(())
        })?;
        let mut points = Matrix::zeros(rows.len(), used_count as usize + 1)?;
        entries.into_iter().for_each(|(candidate, column, value)| points.row_mut(candidate)[column] = value);
        let centers = Vec::from_iter(0..rows.len().next_multiple_of(QUAD) as u32);
        let slots = Slots { centers: &centers, masked: &[], group_size: centers.len() };
        let normalization = &data.dataset.normalization;
        let packed =
            SparseCenters::pack(&points, slots, TableElementType::Float32, normalization, data.exec)?;
        Ok(Self { data, column_map, points, packed })
    }

    /// Appends to `hits[c]` every index `i` for which the normalized squared distance from row `base + i` to
    /// candidate `c` is below `limits[i]`.
    pub fn search_range(&self, base: usize, limits: &[f32], hits: &mut [RangeHits]) -> Result<()> {
        let normalization = &self.data.dataset.normalization;
        let exact = ExactCenters::new(&self.points);
        let mut imprecise_pairs = Vec::new();
        let mut exact_distances = Vec::new();
        with_scratch!(scratch: (MappedRows, SparseBuffers) => self.data.for_each_tile(base..base + limits.len(), |first_row, tile| {
            let tile = scratch.0.map_columns(tile.as_sparse(), &self.column_map)?;
            let offset = first_row - base;
            let mut squared_limits = [0.0; TILE];
            squared_limits[..tile.len()].copy_from_slice(&limits[offset..][..tile.len()]);
            let strips = self.packed.compute_strips(&tile, normalization, &mut scratch.1)?;
            let query = RangeQuery { strips, squared_limits: &squared_limits, first_row: offset as u32 };
            imprecise_pairs.clear();
            search_range(&self.packed, &query, hits, &mut imprecise_pairs);
            compute_pair_distances(&tile, &exact, &imprecise_pairs, &mut exact_distances);
            for (&(candidate, row), squared_distance) in imprecise_pairs.iter().zip(&exact_distances) {
                let normalized = squared_distance * normalization.scale * normalization.scale;
                let limit = squared_limits[row as usize];
                hits[candidate as usize].push_if_below(query.first_row + row, normalized, limit);
            }
            Ok(())
        }))
    }
}

impl MappedRows {
    /// Returns a copy of `rows` whose column indices are replaced by their entries in `column_map`.
    fn map_columns(&mut self, rows: &SparseRows, column_map: &[u32]) -> Result<Tile<'_>> {
        let capacity = rows.spans.iter().map(|(start, end)| end - start + 1).sum();
        let out_columns = memory::get_scratch_slice(&mut self.columns, capacity)?;
        let out_values = memory::get_scratch_slice(&mut self.values, capacity)?;
        self.spans.clear();
        let mut start = 0;
        for row in 0..rows.spans.len() {
            let (columns, values) = rows.row(row);
            let out = (&mut out_columns[start..], &mut out_values[start..]);
            let unused_values = memory::get_scratch_slice(&mut self.unused_values, columns.len())?;
            let len =
                with_values!(values, values => map_row((columns, values), column_map, out, unused_values));
            self.spans.push((start, start + len));
            start += len;
        }
        Ok(Tile::Sparse(SparseRows {
            spans: &self.spans,
            columns: out_columns,
            values: Values::F64(out_values),
        }))
    }
}

/// Writes the entries of one row in the used columns, and then the norm of its other entries. Returns the
/// number of entries written. The output must have room for one more entry than the row has.
fn map_row<T: Real>(
    (columns, values): (&[u32], &[T]),
    column_map: &[u32],
    (out_columns, out_values): (&mut [u32], &mut [f64]),
    unused_values: &mut [f64],
) -> usize {
    let values = &values[..columns.len()];
    let out_values = &mut out_values[..out_columns.len()];
    let mut len = 0;
    // Each value is written to both lists and kept in one, because a branch would often be mispredicted.
    for index in 0..columns.len() {
        let column = column_map[columns[index] as usize];
        let value = values[index].into_f64();
        out_columns[len] = column;
        out_values[len] = value;
        unused_values[index - len] = value;
        len += usize::from(column != 0);
    }
    out_columns[len] = 0;
    out_values[len] = compute_squared_norm(&unused_values[..columns.len() - len]).sqrt();
    len + 1
}
