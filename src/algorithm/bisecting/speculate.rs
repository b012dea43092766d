//! Computes splits speculatively in parallel, because one small leaf cannot use many threads. The resulting
//! tree is unchanged.

use super::node::{Node, Priority, Split};
use super::params::BisectParams;
use super::split::split_leaf;
use crate::Result;
use crate::assign::FitData;
use crate::init::Init;
use crate::lloyd::LloydParams;
use crate::runtime::matrix::Matrix;
use std::collections::BinaryHeap;

/// A leaf is oversized if its score is at least this multiple of the root's score divided by `k`.
const OVERSIZED_FACTOR: f64 = 2.0;
/// A leaf whose score is within this factor of the highest score is likely to be split.
const LIKELY_SCORE_RATIO: f64 = 2.0;
/// Number of leaves per additional thread. Leaf sizes differ, so load balancing needs several.
const LEAVES_PER_THREAD: usize = 8;
/// Number of levels below a leaf that are split speculatively. Each level stores its own row indices.
const DESCENDANT_LEVELS: usize = 3;
/// With more rows, those index lists are large, and a single split already saturates the pool.
const MAX_ROWS_FOR_DESCENDANTS: usize = 1 << 19;

pub(super) struct SpeculativeSplits<'a> {
    data: &'a FitData<'a>,
    config: &'a BisectParams<'a>,
    params: &'a LloydParams,
    /// A leaf with at least this score is very likely to be split.
    oversized_score: f64,
}

impl<'a> SpeculativeSplits<'a> {
    pub fn new(data: &'a FitData, config: &'a BisectParams, params: &'a LloydParams, root: &Node) -> Self {
        let oversized_score = OVERSIZED_FACTOR * root.compute_score(config.strategy) / config.k as f64;
        Self { data, config, params, oversized_score }
    }

    /// Computes the split of `required_leaf` and of other leaves that are likely to be split, and stores them
    /// in `nodes`.
    pub fn compute_splits(
        &self,
        required_leaf: usize,
        leaves: &mut BinaryHeap<Priority>,
        nodes: &mut [Node],
        centers: &Matrix,
    ) -> Result<()> {
        let ids = self.select_likely_leaves(required_leaf, leaves, nodes);
        let levels = if self.can_speculate() && self.data.n_rows <= MAX_ROWS_FOR_DESCENDANTS {
            DESCENDANT_LEVELS
        } else {
            0
        };
        let data = self.data;
        let splits = data
            .exec
            .map(&ids, usize::MAX, |&id| self.split_subtree(data, &nodes[id], centers.row(id), levels))?;
        ids.into_iter().zip(splits).for_each(|(id, split)| nodes[id].split = Some(split));
        Ok(())
    }

    /// An `Init::Custom` callback must be called only for splits that are applied, and in their order.
    fn can_speculate(&self) -> bool {
        !matches!(self.config.init, Init::Custom(_))
    }

    /// Returns `required_leaf`, followed by the highest-priority leaves that are likely to need a split and
    /// have none yet.
    fn select_likely_leaves(
        &self,
        required_leaf: usize,
        leaves: &mut BinaryHeap<Priority>,
        nodes: &[Node],
    ) -> Vec<usize> {
        let threads = self.data.exec.thread_count();
        let remaining_splits = self.config.k - nodes.len().div_ceil(2);
        let max_leaves = 1 + LEAVES_PER_THREAD * (threads - 1);
        let count = if self.can_speculate() {
            remaining_splits.div_ceil(2).max(remaining_splits.min(2)).min(max_leaves)
        } else {
            1
        };
        let next_leaves: Vec<Priority> = (1..count).map_while(|_| leaves.pop()).collect();
        let min_score = (nodes[required_leaf].compute_score(self.config.strategy) / LIKELY_SCORE_RATIO)
            .min(self.oversized_score);
        let likely = next_leaves.iter().filter(|leaf| leaf.score() >= min_score).map(|leaf| leaf.id());
        let ids = [required_leaf].into_iter().chain(likely.filter(|&id| nodes[id].split.is_none())).collect();
        leaves.extend(next_leaves);
        ids
    }

    /// Splits `node`, and recursively its oversized descendants up to `levels` levels below it.
    fn split_subtree(
        &self,
        data: &FitData,
        node: &Node,
        center: &[f64],
        levels: usize,
    ) -> Result<Box<Split>> {
        let mut split = Box::new(split_leaf(data, node, center, self.config, self.params)?);
        let should_split = |child: &Node| {
            levels > 0
                && child.inertia > 0.0
                && child.compute_score(self.config.strategy) >= self.oversized_score
        };
        let children =
            split.children.iter_mut().zip(split.centers.rows()).filter(|(child, _)| should_split(child));
        data.exec.try_for_each(children, usize::MAX, |(child, center)| {
            child.split = Some(self.split_subtree(data, child, center, levels - 1)?);
            Ok(())
        })?;
        Ok(split)
    }
}
