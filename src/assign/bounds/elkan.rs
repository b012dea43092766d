//! The assigner with a lower bound for each row and center (Elkan 2003), for wide rows.
//!
//! With many columns, distances are similar, so a bound on a large group of centers rarely prunes it. Here a
//! group is a single center, or a few if memory is short, and only the pairs that remain are scored:
//!
//! ```text
//! for each row:
//!     loosen its bounds by the center shifts, and skip it if every lower bound exceeds the upper bound
//!     score the assigned center, to tighten the upper bound
//!     if most groups are still active, or in the first pass:
//!         compute all lower bounds with the tiled int8 scorer, and start again from its best center
//!     score the centers of the active groups
//!     if more than one center may be the nearest: rerank those in float64
//! ```

use super::drift::Drift;
use super::pair_search::{PassCenters, label_block};
use crate::Result;
use crate::assign::assigner::{Assigner, Centers, Labels, MoveSink, compute_block_len};
use crate::assign::plan::work::WorkCounters;
use crate::assign::prepared_plan::PreparedPlan;
use crate::data::View;
use crate::kernel::LANES;
use crate::kernel::bound_table::{BoundScale, BoundTable, CodeVector};
use crate::kernel::error_bound::to_lower_bound;
use crate::kernel::f64::tile_distances::ExactCenters;
use crate::kernel::f64::vector::compute_squared_distance;
use crate::kernel::layout::Slots;
use crate::kernel::query::pruned::Positions;
use crate::kernel::scorer::float32::Float32Centers;
use crate::kernel::scorer::int8::{ErrorGranularity, Int8Centers};
use crate::kernel::scorer::listed_pairs::PairCenters;
use crate::runtime::matrix::Matrix;

/// The rows that are sampled for the scale of the bounds, which only has to be right to a factor of about 2.
const SCALE_SAMPLE_ROWS: usize = 16;

pub(crate) struct Elkan<'a> {
    prepared: PreparedPlan<'a>,
    labels: Labels,
    scale: BoundScale,
    /// The bounds of all rows. [`BoundTable`] describes them.
    upper: Vec<f32>,
    lower: Vec<CodeVector>,
    positions: Positions,
    pair_centers: PairCenters,
    /// The duplicate centers that the previous pass hid, which `lower` may exclude. `None` before the first
    /// pass.
    hidden: Option<Vec<u32>>,
}

impl<'a> Elkan<'a> {
    pub fn new(prepared: PreparedPlan<'a>, labels: Labels) -> Result<Self> {
        let PreparedPlan { data, groups, plan, shape, .. } = &prepared;
        let positions = Positions::new(&groups.slot_to_center[..shape.k], plan.group_size);
        Ok(Self {
            labels,
            scale: estimate_bound_scale(data)?,
            upper: data.exec.allocate_zeroed(data.n_rows)?,
            lower: data.exec.allocate_zeroed(data.n_rows * groups.len().div_ceil(LANES))?,
            pair_centers: PairCenters::new(positions.vector_count(), data.dim)?,
            positions,
            hidden: None,
            prepared,
        })
    }
}

/// Scales the bounds to the third quartile of a sample's row norms, which outliers do not affect.
fn estimate_bound_scale(view: &View) -> Result<BoundScale> {
    let normalization = &view.dataset.normalization;
    let origin = &normalization.origin()[..view.dim];
    let sample = view.copy_rows(&view.select_evenly_spaced_rows(SCALE_SAMPLE_ROWS))?;
    let mut squared_norms: Vec<f64> =
        sample.rows().map(|row| compute_squared_distance(row, origin)).collect();
    squared_norms.sort_unstable_by(f64::total_cmp);
    Ok(BoundScale::new(to_lower_bound(squared_norms[squared_norms.len() * 3 / 4], normalization.scale)))
}

/// Packs `centers` for the tiled scorer, in the order of the groups and without the `hidden` ones.
fn pack_tiled_centers(prepared: &PreparedPlan, centers: &Matrix, hidden: &[u32]) -> Result<Int8Centers> {
    let PreparedPlan { data, groups, .. } = prepared;
    let masked = &groups.list_hidden_slots(hidden);
    let slots = Slots { centers: &groups.slot_to_center, masked, group_size: groups.slot_to_center.len() };
    let floats = Float32Centers::pack(centers, slots, &data.dataset.normalization, data.exec)?;
    Int8Centers::pack(&floats, slots, ErrorGranularity::ByCenter, data.exec)
}

impl Assigner for Elkan<'_> {
    fn assign(&mut self, centers: Centers, sink: &mut MoveSink) -> Result<WorkCounters> {
        let scale = self.scale;
        let prepared = &self.prepared;
        let positions = &self.positions;
        let data = &prepared.data;
        let drift = self.hidden.as_ref().map(|hidden| Drift::new(prepared, centers, hidden)).transpose()?;
        let hidden = self.hidden.insert(self.labels.find_duplicates_to_hide(prepared, centers.points)?);
        let has_moved = |&center: &usize| drift.is_none() || centers.squared_shifts[center] != 0.0;
        self.pair_centers.update_centers(
            centers.points,
            |position| positions.find_center(position).filter(has_moved),
            &data.dataset.normalization,
            data.exec,
        )?;
        let pass_centers = PassCenters {
            tiled: &pack_tiled_centers(prepared, centers.points, hidden)?,
            listed: &self.pair_centers,
            positions,
            exact: &ExactCenters::new(centers.points),
        };
        let drift = drift.as_ref().map(|drift| drift.to_table_drift(scale));
        let block_len = compute_block_len(prepared);
        let vector_count = prepared.groups.len().div_ceil(LANES);
        let bounds = self.upper.chunks_mut(block_len).zip(self.lower.chunks_mut(block_len * vector_count));
        self.labels.run_pass(prepared, pass_centers.exact, bounds, sink, |rows, labels, (upper, lower)| {
            let table = BoundTable { scale, labels, upper, lower, vector_count };
            label_block(prepared, pass_centers, drift.as_ref(), rows.start, table)
        })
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
