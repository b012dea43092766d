//! The split history of a bisecting fit.

use super::traversal::Child;
use crate::runtime::error::ensure;
use crate::runtime::memory;
use crate::{Error, Result};
use ndarray::Array2;

/// The tree of splits. Node 0 is the root, and split `i` divides node `parents[i]` into nodes `2i + 1` and
/// `2i + 2`.
///
/// At every depth, clusters are numbered from left to right.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Hierarchy<F> {
    /// For each split, the index of the node that it divided.
    pub parents: Vec<usize>,
    /// The center of each node, one per row.
    pub centers: Array2<F>,
    /// The inertia of each node.
    pub inertia: Vec<f64>,
    /// The row count of each node.
    pub sizes: Vec<usize>,
    /// The leaf label of each training row.
    pub labels: Vec<u32>,
}

impl<F> Hierarchy<F> {
    /// Returns the labels of the training rows after the first `k - 1` splits, when there were `k` clusters.
    pub fn cut(&self, k: usize) -> Result<Vec<u32>> {
        self.validate_tree()?;
        let leaf_count = self.parents.len() + 1;
        ensure!((1..=leaf_count).contains(&k), "k must be between 1 and {leaf_count}, got {k}.");
        let mut node_labels = vec![0; self.inertia.len()];
        (0..)
            .zip(collect_leaves(&self.parents[..k - 1]))
            .for_each(|(cluster, node)| node_labels[node] = cluster);
        (2 * k - 1..node_labels.len())
            .for_each(|node| node_labels[node] = node_labels[self.parents[(node - 1) / 2]]);
        let coarse_labels: Vec<u32> =
            collect_leaves(&self.parents).into_iter().map(|node| node_labels[node]).collect();
        ensure!(
            self.labels.iter().all(|&leaf| (leaf as usize) < leaf_count),
            "hierarchy.labels must be less than the leaf count {leaf_count}, got {}.",
            self.labels.iter().max().unwrap_or(&0)
        );
        memory::collect(self.labels.iter().map(|&leaf| coarse_labels[leaf as usize]))
    }

    /// Returns the splits as a SciPy linkage matrix over the leaves, last split first.
    ///
    /// The height of a split is the total inertia just before it, so heights increase toward the root.
    pub fn linkage(&self) -> Result<Vec<[f64; 4]>> {
        self.validate_tree()?;
        let leaves = collect_leaves(&self.parents);
        let mut linkage_ids = vec![0; self.inertia.len()];
        let mut leaf_counts = vec![1; self.inertia.len()];
        leaves.iter().enumerate().for_each(|(cluster, &node)| linkage_ids[node] = cluster);
        let mut height: f64 = leaves.iter().map(|&node| self.inertia[node]).sum();
        let merge = |(merge_index, (split, &node)): (usize, (usize, &usize))| {
            let left = 2 * split + 1;
            let right = 2 * split + 2;
            height += (self.inertia[node] - self.inertia[left] - self.inertia[right]).max(0.0);
            (linkage_ids[node], leaf_counts[node]) =
                (leaves.len() + merge_index, leaf_counts[left] + leaf_counts[right]);
            [linkage_ids[left] as f64, linkage_ids[right] as f64, height, leaf_counts[node] as f64]
        };
        Ok(self.parents.iter().enumerate().rev().enumerate().map(merge).collect())
    }

    /// Returns the node index of each leaf, from left to right.
    pub fn leaves(&self) -> Result<Vec<usize>> {
        self.validate_tree().map(|()| collect_leaves(&self.parents))
    }

    /// Returns the [`Child`] for each node except the root.
    pub(crate) fn children(&self) -> Result<Vec<Child>> {
        let mut children = vec![Child::Leaf(0); self.inertia.len()];
        (0..).zip(self.leaves()?).for_each(|(label, node)| children[node] = Child::Leaf(label));
        (0..).zip(&self.parents).for_each(|(split, &node)| children[node] = Child::Branch(split));
        Ok(children.split_off(1))
    }

    /// Checks that the fields describe a binary tree. They are public and may have been deserialized.
    fn validate_tree(&self) -> Result<()> {
        let node_count = 2 * self.parents.len() + 1;
        let mut is_split = vec![false; node_count];
        let invalid_split = self
            .parents
            .iter()
            .enumerate()
            .find(|&(i, &node)| node > 2 * i || std::mem::replace(&mut is_split[node], true));
        if let Some((i, node)) = invalid_split {
            return Err(Error::Invalid(format!(
                "hierarchy.parents[{i}] must be an unsplit node with index at most {}, got {node}.",
                2 * i
            )));
        }
        ensure!(
            self.inertia.len() == node_count && self.centers.nrows() == node_count,
            "hierarchy.inertia and hierarchy.centers must have length {node_count}, got {} and {}.",
            self.inertia.len(),
            self.centers.nrows()
        );
        Ok(())
    }
}

/// Returns the leaf node indices, from left to right, of the tree with the splits `parents`.
pub(super) fn collect_leaves(parents: &[usize]) -> Vec<usize> {
    let mut node_splits = vec![None; 2 * parents.len() + 1];
    parents.iter().enumerate().for_each(|(split, &node)| node_splits[node] = Some(split));
    let mut leaf_nodes = Vec::new();
    let mut stack = vec![0];
    while let Some(node) = stack.pop() {
        match node_splits[node] {
            Some(split) => stack.extend([2 * split + 2, 2 * split + 1]),
            None => leaf_nodes.push(node),
        }
    }
    leaf_nodes
}
