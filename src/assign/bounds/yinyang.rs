//! The assigner that prunes by the triangle inequality: Yinyang k-means (Ding et al. 2015).
//!
//! Each row stores an upper bound on the distance to its assigned center and, per group of centers, a lower
//! bound on the distance to the other centers. A center update loosens the bounds by the drift. A row is
//! scored only against its *active* groups: those whose lower bound does not exceed its upper bound. With one
//! group, this is the algorithm of Hamerly (2010).

use super::drift::Drift;
use crate::Result;
use crate::assign::assigner::{Assigner, Centers, Labels, MoveSink, compute_block_len};
use crate::assign::block::Block;
use crate::assign::cascade::{Cascade, LabelMode};
use crate::assign::plan::Plan;
use crate::assign::plan::work::WorkCounters;
use crate::assign::prepared_plan::PreparedPlan;
use crate::kernel::LANES;

pub(crate) struct Yinyang<'a> {
    prepared: PreparedPlan<'a>,
    labels: Labels,
    /// The bounds of all blocks, concatenated. [`Block`] describes the layout within a block.
    upper: Vec<f32>,
    lower: Vec<f32>,
    /// The duplicate centers that the previous pass hid, which `lower` excludes. `None` before the first
    /// pass.
    hidden: Option<Vec<u32>>,
}

impl<'a> Yinyang<'a> {
    pub fn new(prepared: PreparedPlan<'a>, labels: Labels) -> Result<Self> {
        let exec = prepared.data.exec;
        let padded_rows = prepared.data.n_rows.next_multiple_of(LANES);
        let upper = exec.allocate_zeroed(padded_rows)?;
        let lower = exec.allocate_zeroed(padded_rows * prepared.groups.len())?;
        Ok(Self { prepared, labels, upper, lower, hidden: None })
    }
}

impl Assigner for Yinyang<'_> {
    fn assign(&mut self, centers: Centers, sink: &mut MoveSink) -> Result<WorkCounters> {
        let prepared = &self.prepared;
        let drift = self.hidden.as_ref().map(|hidden| Drift::new(prepared, centers, hidden)).transpose()?;
        let duplicates = self.hidden.insert(self.labels.find_duplicates_to_hide(prepared, centers.points)?);
        let cascade = Cascade::new(prepared, centers.points, duplicates)?;
        let block_len = compute_block_len(prepared);
        let bounds =
            self.upper.chunks_mut(block_len).zip(self.lower.chunks_mut(block_len * prepared.groups.len()));
        self.labels.run_pass(prepared, cascade.exact(), bounds, sink, |rows, labels, (upper, lower)| {
            let block = &mut Block { rows, labels, upper, lower };
            let Some(drift) = &drift else {
                return cascade.label_block(&prepared.data, block, LabelMode::All { drift: 0.0 });
            };
            drift.update_bounds(block.bounds());
            cascade.label_block(&prepared.data, block, LabelMode::Active)
        })
    }

    fn switch_to_fallback(&mut self) -> Option<Plan> {
        self.prepared.switch_to_fallback()
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn take_labels(&mut self) -> Labels {
        std::mem::take(&mut self.labels)
    }

    fn upper_bounds(&self) -> Option<&[f32]> {
        Some(&self.upper)
    }
}
