//! Encodes rows and centers in the two formats that a search by projection reads.

use crate::Result;
use crate::kernel::layout::{self, CacheLine};
use crate::kernel::normalization::Normalization;
use crate::kernel::projection::basis::Basis;
use crate::kernel::projection::count_point_values;
use crate::kernel::projection::pairs::{count_row_lines, normalize_rows};
use crate::kernel::scorer::float32;
use crate::kernel::tile::Tile;
use crate::kernel::{LANES, TILE};
use crate::runtime::memory::{get_scratch_slice, with_scratch};

/// Both fields are in row-major layout.
#[derive(Default)]
pub(super) struct EncodedRows {
    /// The projections.
    pub points: Vec<f32>,
    /// The normalized float32 rows. A search reads rows out of order, which would be slow in a source that is
    /// column-major or needs decoding.
    pub normalized: Vec<CacheLine>,
}

/// The part of [`EncodedRows`] that belongs to one tile.
pub(super) struct EncodedTile<'a> {
    points: &'a mut [f32],
    normalized: &'a mut [CacheLine],
}

impl EncodedRows {
    /// Allocates at least `row_count` rows, and returns the output for each tile of them.
    pub fn split_into_tiles<'a>(
        &'a mut self,
        basis: &Basis,
        row_count: usize,
    ) -> Result<impl Iterator<Item = EncodedTile<'a>> + use<'a>> {
        let point_len = count_point_values(basis.direction_count());
        let row_lines = count_row_lines(basis.dim());
        let points = get_scratch_slice(&mut self.points, row_count * point_len)?;
        let normalized = get_scratch_slice(&mut self.normalized, row_count * row_lines)?;
        let tiles = points.chunks_mut(TILE * point_len).zip(normalized.chunks_mut(TILE * row_lines));
        Ok(tiles.map(|(points, normalized)| EncodedTile { points, normalized }))
    }
}

impl EncodedTile<'_> {
    /// Writes the rows of `tile`.
    pub fn encode(self, basis: &Basis, tile: &Tile, normalization: &Normalization) -> Result<()> {
        let strip_count = tile.len().div_ceil(LANES);
        let point_len = count_point_values(basis.direction_count());
        with_scratch!(scratch: (Vec<CacheLine>, Vec<CacheLine>) => {
            let strips = get_scratch_slice(&mut scratch.0, strip_count * float32::strip_len(basis.dim()))?;
            let projected = get_scratch_slice(&mut scratch.1, strip_count * point_len)?;
            normalize_rows(tile, normalization, self.normalized);
            layout::load_floats(tile, normalization, strips);
            basis.project_strips(strips, projected);
            layout::store_words(projected, point_len, bytemuck::cast_slice_mut(self.points));
            Ok(())
        })
    }
}
