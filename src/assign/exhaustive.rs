//! The assigner that scores every row against every center, as in Lloyd's algorithm. It stores no bounds.

use super::assigner::{Assigner, Centers, Labels, MoveSink};
use super::block::Block;
use super::bounds::drift::estimate_typical_drift;
use super::cascade::{Cascade, LabelMode};
use super::plan::work::WorkCounters;
use super::prepared_plan::PreparedPlan;
use crate::Result;
use std::iter::repeat;

pub(super) struct Exhaustive<'a> {
    prepared: PreparedPlan<'a>,
    labels: Labels,
}

impl<'a> Exhaustive<'a> {
    pub fn new(prepared: PreparedPlan<'a>, labels: Labels) -> Self {
        Self { prepared, labels }
    }
}

impl Assigner for Exhaustive<'_> {
    fn assign(&mut self, centers: Centers, sink: &mut MoveSink) -> Result<WorkCounters> {
        let prepared = &self.prepared;
        let cascade = Cascade::new(
            prepared,
            centers.points,
            &self.labels.find_duplicates_to_hide(prepared, centers.points)?,
        )?;
        let mode = LabelMode::All { drift: estimate_typical_drift(&prepared.shape, centers.squared_shifts) };
        self.labels.run_pass(prepared, cascade.exact(), repeat(()), sink, |rows, labels, ()| {
            Block::with_scratch_bounds(rows, labels, prepared.groups.len(), |block| {
                cascade.label_block(&prepared.data, block, mode)
            })
        })
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn take_labels(&mut self) -> Labels {
        std::mem::take(&mut self.labels)
    }
}
