//! Searches a [`CenterTree`] with one projected strip, in two steps.
//!
//! ```text
//! find_best_centers:  the centers with the lowest scores. The caller computes their distances.
//! list_candidates:    all other centers whose lower bound does not exceed those distances.
//! ```
//!
//! A node is skipped only if its box is too far from all 16 rows, so the rows of a strip should be near each
//! other. The second step resumes at the nodes that the first skipped, and scores a panel again only if its
//! minimum score is within the threshold.

use super::tree::{BOX_DIM, CenterTree, Node};
use super::{PANEL, add_panel_products, compute_norm_factor};
use crate::kernel::error_bound::ErrorBound;
use crate::kernel::layout::CacheLine;
use crate::kernel::simd::compress::iter_set_bits;
use crate::kernel::{LANES, Lanes, prefetch, simd};
use fearless_simd::{f32x16, prelude::*, u32x16};
use std::ops::Range;

/// The center index of a rank that no center with a comparable score has filled.
pub(crate) const NO_CENTER: u32 = u32::MAX;
/// Number of lines whose loads finish in about the time that scoring a panel takes.
const PREFETCH_LINES_PER_PANEL: usize = 8;

/// A center that the lower bound does not exclude.
#[derive(Clone, Copy)]
pub(crate) struct BoundedCenter {
    /// Lower bound on the normalized distance from the row.
    pub lower: f32,
    pub center: u32,
}

/// One rank of the lowest scores of each row.
#[derive(Clone, Copy)]
struct Rank {
    scores: CacheLine,
    centers: CacheLine,
}

/// The state of the search of one strip. It can be reused for any strip and tree.
#[derive(Default)]
pub(crate) struct TreeSearch {
    /// Ascending by score in each lane.
    ranks: Vec<Rank>,
    /// The nodes that remain to be visited, and those that the first step skipped.
    stack: Vec<usize>,
    skipped_nodes: Vec<usize>,
    /// The panels that the first step scored, and the minimum score of each row in each of them.
    scored_panels: Vec<usize>,
    panel_minima: Vec<CacheLine>,
    /// The result of [`Self::list_candidates`] for each row.
    pub candidates: [Vec<BoundedCenter>; LANES],
    /// Number of panels that both steps scored.
    pub panel_count: usize,
}

impl TreeSearch {
    /// Finds the `count` centers with the lowest scores for each row of `strip`. Meanwhile prefetches the
    /// `upcoming` rows, whose distances the caller computes next.
    pub fn find_best_centers<'a>(
        &mut self,
        tree: &CenterTree,
        strip: &[CacheLine],
        count: usize,
        upcoming: impl Iterator<Item = &'a [CacheLine]>,
    ) {
        let mut upcoming = upcoming.flat_map(|row| row.chunks(PREFETCH_LINES_PER_PANEL));
        self.reset(CacheLine([NO_CENTER; LANES]), count);
        simd!(s => {
            let scorer = StripScorer::new(s, tree, strip);
            let mut threshold = f32x16::splat(s, f32::INFINITY);
            while let Some(panels) = self.find_next_leaf(&scorer, threshold) {
                for panel in panels {
                    for line in upcoming.next().unwrap_or_default() {
                        prefetch(line);
                    }
                    let scores = scorer.score_panel(panel);
                    let minimum = compute_minimum(&scores);
                    if minimum.simd_lt(threshold).any_true() {
                        threshold = self.insert_scores(s, tree.get_panel_centers(panel), &scores, threshold);
                    }
                    self.scored_panels.push(panel);
                    self.panel_minima.push(CacheLine::from_f32(minimum));
                }
            }
        });
        self.panel_count = self.scored_panels.len();
    }

    /// Replaces [`Self::find_best_centers`] if one center near each row is already known.
    pub fn set_best_centers(&mut self, centers: [u32; LANES]) {
        self.reset(CacheLine(centers), 1);
        std::mem::swap(&mut self.stack, &mut self.skipped_nodes);
    }

    /// Starts a traversal at the root, with `count` ranks that hold `centers` at infinite scores.
    fn reset(&mut self, centers: CacheLine, count: usize) {
        self.ranks.clear();
        self.ranks.resize(count, Rank { scores: CacheLine([f32::INFINITY.to_bits(); LANES]), centers });
        self.stack.clear();
        self.stack.push(0);
        self.skipped_nodes.clear();
        self.scored_panels.clear();
        self.panel_minima.clear();
        self.panel_count = 0;
    }

    /// Returns the centers that [`Self::find_best_centers`] found for row `lane`. A row that is out of range
    /// may have fewer than `count`.
    pub fn iter_best_centers(&self, lane: usize) -> impl Iterator<Item = u32> {
        self.ranks.iter().map(move |rank| rank.centers.0[lane]).filter(|&center| center != NO_CENTER)
    }

    /// Lists for each row the centers, other than its best centers, that may be within its normalized
    /// distance in `cutoffs`. `tree` and `strip` must be those of the preceding [`Self::find_best_centers`].
    pub fn list_candidates(&mut self, tree: &CenterTree, strip: &[CacheLine], cutoffs: &[f32; LANES]) {
        self.candidates.iter_mut().for_each(Vec::clear);
        std::mem::swap(&mut self.stack, &mut self.skipped_nodes);
        simd!(s => {
            let scorer = StripScorer::new(s, tree, strip);
            let bound = ErrorBound::for_projection(s, scorer.squared_norm, tree.projection_error);
            let threshold = bound.compute_threshold(s, f32x16::load_array_ref(s, cutoffs));
            let mut panels = std::mem::take(&mut self.scored_panels);
            let mut retained_count = 0;
            for (index, minimum) in self.panel_minima.iter().enumerate() {
                panels[retained_count] = panels[index];
                retained_count += usize::from(!minimum.load_f32(s).simd_gt(threshold).all_true());
            }
            panels.truncate(retained_count);
            while let Some(leaf_panels) = self.find_next_leaf(&scorer, threshold) {
                panels.extend(leaf_panels);
            }
            for &panel in &panels {
                let scores = scorer.score_panel(panel);
                self.push_candidates(s, tree.get_panel_centers(panel), &scores, threshold, &bound);
            }
            self.panel_count += panels.len();
            self.scored_panels = panels;
        })
    }

    /// Continues the depth-first traversal to the next leaf whose box is within `threshold` of some row, and
    /// returns its panels. A NaN score is never excluded.
    #[inline(always)]
    fn find_next_leaf<S: Lanes>(
        &mut self,
        scorer: &StripScorer<S>,
        threshold: f32x16<S>,
    ) -> Option<Range<usize>> {
        let nodes = &scorer.tree.nodes;
        while let Some(index) = self.stack.pop() {
            let node = &nodes[index];
            if scorer.score_box(node).simd_gt(threshold).all_true() {
                self.skipped_nodes.push(index);
            } else if index >= nodes.len() / 2 {
                return Some(node.panels.clone());
            } else {
                // The child that contains the middle row is visited first, which lowers the threshold early.
                let side = usize::from(scorer.coordinates[node.axis].get_f32(LANES / 2) > node.split_value);
                self.stack.extend([2 * index + 2 - side, 2 * index + 1 + side]);
            }
        }
        None
    }

    /// Inserts the `scores` of `centers` that are below `threshold` into the ranks. Returns the scores of the
    /// last rank.
    #[inline(always)]
    fn insert_scores<S: Lanes>(
        &mut self,
        s: S,
        centers: &[u32],
        scores: &[f32x16<S>; PANEL],
        mut threshold: f32x16<S>,
    ) -> f32x16<S> {
        let mut improving = 0;
        for i in 0..PANEL {
            improving |= u64::from(scores[i].simd_lt(threshold).any_true()) << i;
        }
        for i in iter_set_bits(improving & ((1 << centers.len()) - 1)) {
            let mut score = scores[i];
            let mut center = u32x16::splat(s, centers[i]);
            for rank in &mut self.ranks {
                let old_score = rank.scores.load_f32(s);
                let old_center = rank.centers.load_u32(s);
                let is_lower = score.simd_lt(old_score);
                threshold = is_lower.select(score, old_score);
                rank.scores = CacheLine::from_f32(threshold);
                rank.centers = CacheLine(is_lower.select(center, old_center).to_array());
                score = is_lower.select(old_score, score);
                center = is_lower.select(old_center, center);
            }
        }
        threshold
    }

    /// Appends each of `centers` to the candidates of the rows for which its score is not above `threshold`,
    /// unless it is among their best centers.
    #[inline(always)]
    fn push_candidates<S: Lanes>(
        &mut self,
        s: S,
        centers: &[u32],
        scores: &[f32x16<S>; PANEL],
        threshold: f32x16<S>,
        bound: &ErrorBound<S>,
    ) {
        let mut within_threshold = 0;
        for i in 0..PANEL {
            within_threshold |= u64::from(!scores[i].simd_gt(threshold).all_true()) << i;
        }
        for i in iter_set_bits(within_threshold & ((1 << centers.len()) - 1)) {
            let center = centers[i];
            let mut is_excluded = scores[i].simd_gt(threshold);
            for rank in &self.ranks {
                is_excluded |= rank.centers.load_u32(s).simd_eq(center);
            }
            let lower = bound.compute_lower_bound(s, scores[i]).to_array();
            for lane in iter_set_bits((!is_excluded).to_bitmask()) {
                self.candidates[lane].push(BoundedCenter { lower: lower[lane], center });
            }
        }
    }
}

#[inline(always)]
fn compute_minimum<S: Lanes>([a, b, c, d, e, f]: &[f32x16<S>; PANEL]) -> f32x16<S> {
    a.min(*b).min(c.min(*d)).min(e.min(*f))
}

impl CenterTree {
    /// Returns the center indices of `panel`, without padding.
    #[inline(always)]
    fn get_panel_centers(&self, panel: usize) -> &[u32] {
        &self.slot_to_center[panel * PANEL..self.slot_to_center.len().min((panel + 1) * PANEL)]
    }
}

/// Scores one projected strip against the panels and boxes of a tree.
struct StripScorer<'a, S: Lanes> {
    s: S,
    tree: &'a CenterTree,
    coordinates: &'a [CacheLine],
    squared_norm: f32x16<S>,
    deduction: f32x16<S>,
    /// The terms of a score that depend only on the row.
    row_term: f32x16<S>,
}

impl<'a, S: Lanes> StripScorer<'a, S> {
    #[inline(always)]
    fn new(s: S, tree: &'a CenterTree, strip: &'a [CacheLine]) -> Self {
        let (coordinates, tail) = strip.split_at(tree.direction_count + 1);
        let squared_norm = tail[0].load_f32(s);
        let deduction = tail[1].load_f32(s);
        let row_term = squared_norm * compute_norm_factor(tree.direction_count) - deduction;
        Self { s, tree, coordinates, squared_norm, deduction, row_term }
    }

    #[inline(always)]
    fn score_panel(&self, panel: usize) -> [f32x16<S>; PANEL] {
        let panel_len = self.coordinates.len() + 1;
        let columns = &self.tree.panels[panel * panel_len..][..panel_len];
        let mut sums = [self.row_term; PANEL];
        for i in 0..PANEL {
            sums[i] += columns[panel_len - 1][i];
        }
        add_panel_products(self.s, self.coordinates, columns, sums)
    }

    /// Returns a score that is valid for every center of `node`.
    #[inline(always)]
    fn score_box(&self, node: &Node) -> f32x16<S> {
        let coordinates = &self.coordinates[..BOX_DIM];
        let mut sum = f32x16::splat(self.s, 0.0);
        for j in 0..BOX_DIM {
            let coordinate = coordinates[j].load_f32(self.s);
            let difference = coordinate - coordinate.max(node.low[j]).min(node.high[j]);
            sum = difference.mul_add(difference, sum);
        }
        sum - (self.deduction + node.deduction)
    }
}
