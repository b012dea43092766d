//! The assigner for [`Pruning::Projection`](crate::assign::plan::Pruning::Projection). It stores no bounds.

use super::ProjectedCenters;
use super::search::{LabelAccess, ProjectedSearch, SearchGoal};
use crate::Result;
use crate::assign::assigner::{Assigner, Centers, Labels, MoveSink};
use crate::assign::plan::work::WorkCounters;
use crate::assign::prepared_plan::PreparedPlan;
use crate::kernel::f64::tile_distances::ExactCenters;
use crate::kernel::projection::basis::Basis;
use std::cell::Cell;
use std::iter::repeat;

pub(in crate::assign) struct ProjectionAssigner<'a> {
    prepared: PreparedPlan<'a>,
    labels: Labels,
    /// The directions of the previous pass. `None` before the first pass, whose centers `prepared` holds.
    basis: Option<Basis>,
}

impl<'a> ProjectionAssigner<'a> {
    pub fn new(prepared: PreparedPlan<'a>, labels: Labels) -> Self {
        Self { prepared, labels, basis: None }
    }
}

impl Assigner for ProjectionAssigner<'_> {
    fn assign(&mut self, centers: Centers, sink: &mut MoveSink) -> Result<WorkCounters> {
        let has_previous_labels = self.basis.is_some();
        let projected = match self.basis.take() {
            Some(basis) => {
                let duplicates = self.labels.find_duplicates_to_hide(&self.prepared, centers.points)?;
                ProjectedCenters::from_basis(basis, &self.prepared.data, centers.points, &duplicates)?
            }
            None => self.prepared.projected.take().expect("Pruning::Projection requires projected centers"),
        };
        let search =
            ProjectedSearch::new(&self.prepared.data, &projected, SearchGoal::Nearest { result_count: 1 });
        let exact = &ExactCenters::new(centers.points);
        let work = self.labels.run_pass(&self.prepared, exact, repeat(()), sink, |rows, labels, ()| {
            let labels = Cell::from_mut(labels).as_slice_of_cells();
            let access =
                if has_previous_labels { LabelAccess::Update(labels) } else { LabelAccess::Write(labels) };
            let mut reranked = 0;
            let work = search.search_block(rows.clone(), access, &mut |queue| {
                reranked += queue.len();
                queue.rerank(search.view, rows.start, exact, |result| {
                    labels[result.row].set(result.nearest.label)
                })
            })?;
            Ok(WorkCounters { reranked, ..work })
        });
        self.basis = Some(projected.basis);
        work
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn take_labels(&mut self) -> Labels {
        std::mem::take(&mut self.labels)
    }
}
