//! Labels rows by traversing a binary tree of centers from the root.

use crate::Result;
use crate::assign::rerank;
use crate::data::View;
use crate::kernel::TILE;
use crate::kernel::f64::tile_distances::{self, ExactCenters};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;

/// Maximum rows per task, so that there are enough tasks for load balancing.
const MAX_BLOCK_ROWS: usize = 2048;

/// Returns the leaf label of each row, following the nearer center at each branch. Branch `i` has rows `2i`
/// and `2i + 1` of `centers`, and `children[j]` is the node below center `j`.
pub(crate) fn assign_by_tree(data: &View, centers: &Matrix, children: &[Child]) -> Result<Vec<u32>> {
    debug_assert!(!children.is_empty() && children.len() == centers.len());
    let exact_centers = ExactCenters::new(centers);
    let mut labels = memory::allocate_zeroed(data.n_rows)?;
    let block_rows = data.block_len(TILE, MAX_BLOCK_ROWS);
    data.exec.try_for_each(
        labels.chunks_mut(block_rows).enumerate(),
        8 * data.estimate_read_cycles(),
        |(block_index, labels)| {
            let mut pairs = Vec::new();
            let mut next_pairs = Vec::new();
            let mut distances = Vec::new();
            data.for_each_tile(
                block_index * block_rows..block_index * block_rows + labels.len(),
                |first_row, tile| {
                    pairs.extend((0..tile.len() as u32).flat_map(|row| [(0, row), (1, row)]));
                    while !pairs.is_empty() {
                        tile_distances::compute_pair_distances(tile, &exact_centers, &pairs, &mut distances);
                        for (pair, distances) in
                            pairs.as_chunks::<2>().0.iter().zip(distances.as_chunks::<2>().0)
                        {
                            let (left, row) = pair[0];
                            let nearest_child = rerank::select_nearest(
                                data,
                                tile,
                                row as usize,
                                centers,
                                &[left, left + 1],
                                distances,
                            )?
                            .label;
                            match children[nearest_child as usize] {
                                Child::Leaf(label) => {
                                    labels[first_row - block_index * block_rows + row as usize] = label
                                }
                                Child::Branch(branch) => {
                                    next_pairs.extend([(2 * branch, row), (2 * branch + 1, row)])
                                }
                            }
                        }
                        pairs.clear();
                        std::mem::swap(&mut pairs, &mut next_pairs);
                    }
                    Ok(())
                },
            )
        },
    )?;
    Ok(labels)
}

/// A child of a branch: a leaf with its label, or another branch with its index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Child {
    Leaf(u32),
    Branch(u32),
}
