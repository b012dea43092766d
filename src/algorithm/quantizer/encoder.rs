//! Encodes each subspace of each row as the index of its nearest center, in one pass over prepacked
//! codebooks.
//!
//! Labeling each subspace separately would repack its codebook on every call and transpose the rows for a
//! scorer, which few rows or small codebooks do not amortize. Ambiguous rows go to [`rerank`].

use crate::Result;
use crate::assign::rerank;
use crate::data::{View, get_index_range};
use crate::kernel::TILE;
use crate::kernel::direct::codebook::{PackedCodebook, round_to_f32};
use crate::kernel::f64::tile_distances::{self, ExactCenters};
use crate::kernel::tile::{Rows, Tile};
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory::{self, with_scratch};

/// Maximum codebook size, since each code is a `u8`.
pub(crate) const MAX_CODEBOOK_SIZE: usize = 256;

pub(crate) struct Encoder {
    /// The centers of each subspace.
    pub codebooks: Vec<Matrix>,
    packed: Vec<PackedCodebook>,
}

#[derive(Default)]
struct Scratch {
    /// The current tile converted to float32.
    tile_f32: Vec<f32>,
    /// One row converted to float64.
    row_f64: Vec<f64>,
    /// The (row in tile, subspace) pairs that need a float64 rerank.
    ambiguous_pairs: Vec<(usize, usize)>,
}

impl Encoder {
    /// Packs `codebooks`, which must be finite and have the same shape.
    pub fn new(codebooks: Vec<Matrix>, exec: &Exec) -> Result<Self> {
        let cycles = codebooks.len() * codebooks[0].len().pow(2);
        Ok(Self { packed: exec.map(&codebooks, cycles, PackedCodebook::new)?, codebooks })
    }

    /// Returns the codes in row-major order, with shape (`n_rows`, number of subspaces).
    pub fn encode(&self, data: &View) -> Result<Vec<u8>> {
        let subspace_count = self.packed.len();
        let block_rows = data.block_len(TILE, 4 * TILE);
        let mut codes = Vec::new();
        let cycles = (data.n_rows * data.dim).saturating_mul(self.codebooks[0].len()) / 8;
        let code_count = data.n_rows * subspace_count;
        data.exec.extend(
            &mut codes,
            code_count,
            block_rows * subspace_count,
            cycles,
            |block_index, out| {
                let start = block_index * block_rows;
                let rows = start..start + out.len() / subspace_count;
                with_scratch!(scratch: Scratch => data.for_each_tile(rows, |first_row, tile| {
                    self.encode_tile(data, tile, scratch, &mut out[(first_row - start) * subspace_count..])
                }))
            },
        )?;
        Ok(codes)
    }

    fn encode_tile(&self, data: &View, tile: &Tile, scratch: &mut Scratch, codes: &mut [u8]) -> Result<()> {
        let subspace_count = self.packed.len();
        let dim = self.codebooks[0].dim;
        let len = tile.len();
        let row_f64 = memory::get_scratch_slice(&mut scratch.row_f64, data.dim)?;
        let mut rounding_errors = [0.0; TILE];
        let rows = match *tile {
            Tile::F32(rows) => rows,
            _ => {
                let values = memory::get_scratch_slice(&mut scratch.tile_f32, len * data.dim)?;
                for (i, out) in values.chunks_exact_mut(data.dim).enumerate() {
                    tile.copy_row(i, row_f64);
                    rounding_errors[i] = round_to_f32(row_f64, out);
                }
                Rows { values, dim: data.dim, ids: get_index_range(len), len }
            }
        };
        scratch.ambiguous_pairs.clear();
        for (subspace, packed) in self.packed.iter().enumerate() {
            packed.search_nearest(
                &rows,
                subspace * dim,
                &rounding_errors,
                #[inline(always)]
                |row, best_candidate| match best_candidate {
                    Some(code) => codes[row * subspace_count + subspace] = code,
                    None => scratch.ambiguous_pairs.push((row, subspace)),
                },
            );
        }
        scratch.ambiguous_pairs.sort_unstable();
        for row_pairs in scratch.ambiguous_pairs.chunk_by(|a, b| a.0 == b.0) {
            tile.copy_row(row_pairs[0].0, row_f64);
            for &(row, subspace) in row_pairs {
                codes[row * subspace_count + subspace] =
                    rerank_code(data, &row_f64[subspace * dim..][..dim], &self.codebooks[subspace])?;
            }
        }
        Ok(())
    }
}

/// Returns the index of the center nearest to `row`, using float64 distances.
fn rerank_code(data: &View, row: &[f64], centers: &Matrix) -> Result<u8> {
    let tile = Tile::F64(Rows { values: row, dim: row.len(), ids: &[0], len: 1 });
    let candidates = get_index_range(centers.len());
    let mut squared_distances = [0.0; MAX_CODEBOOK_SIZE];
    tile_distances::compute_candidate_distances(
        &tile,
        &ExactCenters::new(centers),
        &[candidates.len() as u32],
        candidates,
        &mut squared_distances,
    );
    Ok(rerank::select_nearest(data, &tile, 0, centers, candidates, &squared_distances)?.label as u8)
}
