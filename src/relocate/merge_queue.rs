//! Greedy pairing of merges with destinations. Each merge frees a center, which moves to a destination.
//!
//! The cost of a merge and the gain at a destination are estimated for the current clusters. They remain
//! valid only while no other move of the same round changes those clusters.

use super::merge_cost::Merge;

/// The clusters that several moves of one round may have in common.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Overlap {
    None,
    /// Any that are not removed. This suits merges that leave the merge target in place.
    UnlessRemoved,
}

#[derive(Clone, Copy, PartialEq)]
enum ClusterState {
    Unused,
    /// A merge target or a destination, so its center must stay.
    Pinned,
    Removed,
}

/// The merges that are still available in one round, by priority.
pub(crate) struct MergeQueue {
    /// In descending order of rank, so the best merge is last.
    merges: Vec<Merge>,
    states: Vec<ClusterState>,
    overlap: Overlap,
}

impl MergeQueue {
    /// Ranks `merges` of `k` clusters by ascending cost.
    pub fn new(merges: Vec<Merge>, k: usize, overlap: Overlap) -> Self {
        Self::with_ranking(merges, k, overlap, |merge| merge.cost)
    }

    /// Ranks `merges` by ascending `get_rank`. On a tie, the lighter cluster of a pair is removed.
    pub fn with_ranking(
        mut merges: Vec<Merge>,
        k: usize,
        overlap: Overlap,
        get_rank: impl Fn(&Merge) -> f64,
    ) -> Self {
        merges.sort_by(|a, b| {
            get_rank(b).total_cmp(&get_rank(a)).then(b.weight_fraction.total_cmp(&a.weight_fraction))
        });
        Self { merges, states: vec![ClusterState::Unused; k], overlap }
    }

    /// Returns the best available merge. `split_cluster` is the cluster to which its center would move, if
    /// the destination is a cluster. Returns `None` if that cluster is itself unavailable.
    pub fn find_merge(&mut self, split_cluster: Option<usize>) -> Option<Merge> {
        while self.merges.last().is_some_and(|merge| !self.is_available(merge)) {
            self.merges.pop();
        }
        if split_cluster.is_some_and(|cluster| !self.can_pin(cluster)) {
            return None;
        }
        let is_compatible = |merge: &&Merge| {
            split_cluster != Some(merge.removed_center)
                && (split_cluster != Some(merge.merge_target) || self.overlap == Overlap::UnlessRemoved)
        };
        self.merges.iter().rev().filter(is_compatible).find(|merge| self.is_available(merge)).copied()
    }

    /// Adds the move that [`Self::find_merge`] returned to the round.
    pub fn accept_merge(&mut self, merge: Merge, split_cluster: Option<usize>) {
        for cluster in split_cluster.into_iter().chain([merge.merge_target]) {
            if self.states[cluster] == ClusterState::Unused {
                self.states[cluster] = ClusterState::Pinned;
            }
        }
        self.states[merge.removed_center] = ClusterState::Removed;
    }

    fn can_pin(&self, cluster: usize) -> bool {
        match self.states[cluster] {
            ClusterState::Unused => true,
            ClusterState::Pinned => self.overlap == Overlap::UnlessRemoved,
            ClusterState::Removed => false,
        }
    }

    fn is_available(&self, merge: &Merge) -> bool {
        // An empty cluster has no rows for its merge target to receive.
        if merge.weight_fraction == 0.0 && self.overlap == Overlap::UnlessRemoved {
            return self.states[merge.removed_center] != ClusterState::Removed;
        }
        self.states[merge.removed_center] == ClusterState::Unused && self.can_pin(merge.merge_target)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the removed centers after pairing a star of merges into cluster 0 with destinations 4 and 5.
    fn pair_star(overlap: Overlap) -> Vec<usize> {
        let merges = (1..4).map(|center| Merge::new([center, 0], [1.0, 9.0], center as f64)).collect();
        let mut queue = MergeQueue::new(merges, 6, overlap);
        let pair = |destination| {
            let merge = queue.find_merge(Some(destination))?;
            queue.accept_merge(merge, Some(destination));
            Some(merge.removed_center)
        };
        (4..6).filter_map(pair).collect()
    }

    #[test]
    fn merge_target_is_shared_only_if_overlap_allows() {
        assert_eq!(pair_star(Overlap::None), [1]);
        assert_eq!(pair_star(Overlap::UnlessRemoved), [1, 2]);
    }
}
