//! Exact search that prunes with a lower bound from the principal components of the centers.
//!
//! ```text
//! project a batch of rows, and sort them by their leaf in the tree of the centers
//! for each strip of 16 sorted rows:
//!     best       = the centers with the lowest lower bounds, or the previous label
//!     cutoff     = an upper bound on the distances to those centers, from float32 distances
//!     candidates = the other centers whose lower bound is at most cutoff
//!     for each candidate whose lower bound is still at most cutoff:
//!         compute its float32 distance, and update cutoff
//! rerank in float64 the rows for which several centers are within cutoff
//! ```
//!
//! A range search has a fixed cutoff instead, and a minimum-cost search adds a price to each center
//! ([`scan`]).
//!
//! The search needs no bounds from an earlier pass. It is fast if a few directions hold most of the variance,
//! as in images and their descriptors, which [`probe`] tests.
//! [`kernel::projection`](crate::kernel::projection) derives the bound.

pub(super) mod assigner;
pub(super) mod cost;
mod directions;
mod encode;
pub(super) mod probe;
pub(super) mod scan;
mod search;
mod shortlist;
pub(super) mod top_k;

use crate::Result;
use crate::data::{View, get_index_range};
use crate::kernel::layout::CacheLine;
use crate::kernel::projection::basis::Basis;
use crate::kernel::projection::tree::CenterTree;
use crate::kernel::tile::{Rows, Tile};
use crate::kernel::{LANES, TILE};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use encode::EncodedRows;

/// Centers in the coordinates of their principal directions.
pub(crate) struct ProjectedCenters {
    basis: Basis,
    tree: CenterTree,
    /// The centers as float32, in row-major layout.
    normalized_centers: Vec<CacheLine>,
}

impl ProjectedCenters {
    /// Finds `direction_count` directions and projects `centers`, for searches with the dense rows of `view`.
    /// The centers with the indices `hidden` are left out of the tree. Returns `None` if orthogonalization
    /// fails.
    pub fn new(
        view: &View,
        centers: &Matrix,
        hidden: &[u32],
        direction_count: usize,
    ) -> Result<Option<Self>> {
        let basis = Basis::pack(&directions::find_directions(view, centers, direction_count)?)?;
        basis.map(|basis| Self::from_basis(basis, view, centers, hidden)).transpose()
    }

    pub fn direction_count(&self) -> usize {
        self.basis.direction_count()
    }

    fn from_basis(basis: Basis, view: &View, centers: &Matrix, hidden: &[u32]) -> Result<Self> {
        let dim = centers.dim;
        let mut encoded = EncodedRows::default();
        let cycles = centers.values.len() * basis.direction_count() / LANES;
        let tiles = centers.values.chunks(TILE * dim).zip(encoded.split_into_tiles(&basis, centers.len())?);
        view.exec.try_for_each(tiles, cycles, |(values, out)| {
            let len = values.len() / dim;
            let tile = Tile::F64(Rows { values, dim, ids: get_index_range(len), len });
            out.encode(&basis, &tile, &view.dataset.normalization)
        })?;
        let mut is_hidden: Vec<bool> = memory::allocate_zeroed(centers.len())?;
        hidden.iter().for_each(|&center| is_hidden[center as usize] = true);
        let mut members = memory::collect(0..centers.len() as u32)?;
        members.retain(|&center| !is_hidden[center as usize]);
        let tree = CenterTree::build(&basis, &mut encoded.points, &members, view.exec)?;
        Ok(Self { basis, tree, normalized_centers: encoded.normalized })
    }
}
