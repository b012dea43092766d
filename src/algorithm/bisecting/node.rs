//! The nodes of the tree under construction, and the priority order of its leaves.

use super::params::Strategy;
use crate::assign::FitData;
use crate::lloyd::RunOutcome;
use crate::runtime::matrix::Matrix;
use std::cmp::Reverse;

pub(super) struct Node {
    pub inertia: f64,
    pub size: usize,
    pub weight: f64,
    /// The dataset row indices. Cleared when the node is split.
    pub rows: Vec<u32>,
    /// Depends only on the path from the root, so the result does not depend on when the split is computed.
    pub seed: u64,
    pub split: Option<Box<Split>>,
}

pub(super) struct Split {
    pub children: [Node; 2],
    pub centers: Matrix,
    pub outcome: RunOutcome,
}

impl Node {
    pub fn new(data: &FitData, inertia: f64, rows: Vec<u32>) -> Self {
        let weight = data.subset(&rows).total_weight();
        Self { inertia, size: rows.len(), weight, rows, seed: 0, split: None }
    }

    pub fn compute_score(&self, strategy: Strategy) -> f64 {
        match strategy {
            Strategy::BiggestInertia => self.inertia,
            Strategy::LargestCluster => self.size as f64,
            Strategy::SizeAndInertia => self.size as f64 * self.inertia,
        }
    }
}

impl Split {
    pub fn has_empty_child(&self) -> bool {
        self.children.iter().any(|child| child.weight == 0.0)
    }
}

/// The key of a leaf in the priority queue. Fields compare in order, and the greatest key is split first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Priority {
    pub is_divisible: bool,
    /// Scores are non-negative, so their bit patterns have the same order as their values.
    score_bits: u64,
    /// Ties go to the older leaf.
    id: Reverse<usize>,
}

impl Priority {
    pub fn from_node(nodes: &[Node], id: usize, strategy: Strategy) -> Self {
        let node = &nodes[id];
        Self {
            is_divisible: node.inertia > 0.0,
            score_bits: node.compute_score(strategy).to_bits(),
            id: Reverse(id),
        }
    }

    /// The key of a leaf whose split had an empty child: below all divisible leaves, and above all others.
    pub fn from_deferred_leaf(id: usize) -> Self {
        Self { is_divisible: false, score_bits: u64::MAX, id: Reverse(id) }
    }

    pub fn id(self) -> usize {
        self.id.0
    }

    pub fn score(self) -> f64 {
        f64::from_bits(self.score_bits)
    }
}
