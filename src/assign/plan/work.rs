//! Operation counts of a pass, from which the next plan is selected. No timings are used.

use super::tuning;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WorkCounters {
    /// Number of rows that changed cluster or were assigned for the first time.
    pub moved: usize,
    /// Number of (row, center) pairs that the plan's scorer processed.
    pub(crate) scored: usize,
    /// Number of pairs that the fallback scorer processed.
    pub(crate) rescored: usize,
    /// Number of pairs that were reranked in float64.
    pub(crate) reranked: usize,
    /// Number of rows sampled from those that int16 labeled.
    pub(crate) sampled: usize,
    /// Estimated number of the `sampled` rows that bounds would have left active.
    pub(crate) sampled_active: f32,
}

impl WorkCounters {
    pub(crate) fn add(&mut self, other: Self) {
        self.moved += other.moved;
        self.scored += other.scored;
        self.rescored += other.rescored;
        self.reranked += other.reranked;
        self.sampled += other.sampled;
        self.sampled_active += other.sampled_active;
    }

    /// Returns the cost of rescoring and reranking, as a fraction of the cost of scoring `scored` pairs in
    /// float32.
    pub(crate) fn rerank_overhead(&self) -> f32 {
        (self.rescored + tuning::RERANK_COST * self.reranked) as f32 / self.scored.max(1) as f32
    }

    pub(crate) fn active_fraction(&self) -> Option<f32> {
        (self.sampled > 0).then(|| self.sampled_active / self.sampled as f32)
    }
}
