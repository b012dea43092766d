//! Center drift: the amount by which distance bounds are loosened after a center update.
//!
//! The basic rule subtracts the maximum shift in a group from every row's lower bound for that group. A
//! center that is far from a row's assigned center is also far from the row, whatever its shift (Ryšavý and
//! Hamerly 2016). At low `dim`, only the shifts of the assigned center's `NEIGHBOR_COUNT` nearest neighbors
//! are therefore subtracted in full.

use crate::Result;
use crate::assign::assigner::Centers;
use crate::assign::plan::tuning::NEIGHBOR_COUNT;
use crate::assign::plan::{Pruning, Shape};
use crate::assign::prepared_plan::PreparedPlan;
use crate::kernel::QUAD;
use crate::kernel::bound_table::{BoundScale, TableDrift};
use crate::kernel::bounds::{self, Neighborhood, RowBounds};
use crate::kernel::error_bound::{to_lower_bound, to_upper_bound};
use crate::kernel::f64::pairwise::PointTable;
use crate::runtime::executor::chunk_ranges;
use crate::runtime::matrix::Matrix;

/// Estimated cycles to compute and rank one center-to-center distance, excluding the per-column cost.
const RANKING_CYCLES: usize = 12;

/// Upper bounds on the center shifts since the previous pass, in normalized units.
pub(crate) struct Drift {
    center_shifts: Vec<f32>,
    /// The maximum shift in each group.
    group_shifts: Vec<f32>,
    neighborhoods: Option<Vec<Neighborhood>>,
}

impl Drift {
    /// `hidden` lists the centers that the previous lower bounds exclude. They count as an infinite shift.
    pub fn new(prepared: &PreparedPlan, centers: Centers, hidden: &[u32]) -> Result<Self> {
        debug_assert_eq!(centers.squared_shifts.len(), centers.points.len());
        let scale = prepared.data.dataset.normalization.scale;
        let bound = |&squared: &f64| if squared == 0.0 { 0.0 } else { to_upper_bound(squared, scale) };
        let center_shifts: Vec<f32> = centers.squared_shifts.iter().map(bound).collect();
        let mut candidate_shifts = center_shifts.clone();
        hidden.iter().for_each(|&center| candidate_shifts[center as usize] = f32::INFINITY);
        let max_group_shift = |group| {
            prepared
                .groups
                .members(group)
                .iter()
                .map(|&center| candidate_shifts[center as usize])
                .fold(0.0, f32::max)
        };
        let group_shifts = (0..prepared.groups.len()).map(max_group_shift).collect();
        let neighborhoods = (prepared.plan.pruning == Pruning::Neighbors)
            .then(|| compute_neighborhoods(prepared, centers.points, &center_shifts, &candidate_shifts))
            .transpose()?;
        Ok(Self { center_shifts, group_shifts, neighborhoods })
    }

    pub fn to_table_drift(&self, scale: BoundScale) -> TableDrift<'_> {
        TableDrift {
            center_drifts: &self.center_shifts,
            group_drifts: scale.encode_drifts(&self.group_shifts),
        }
    }

    /// Loosens the upper and lower bounds in `rows` by the drift.
    pub fn update_bounds(&self, rows: RowBounds) {
        match &self.neighborhoods {
            Some(neighborhoods) => {
                bounds::update_bounds_by_neighbors(rows, neighborhoods, &self.group_shifts)
            }
            None => bounds::update_bounds(rows, &self.center_shifts, &self.group_shifts),
        }
    }
}

/// Computes a [`Neighborhood`] for each center. `shifts` loosen the upper bounds. `candidate_shifts` loosen
/// the lower bounds, and are infinite for hidden centers.
fn compute_neighborhoods(
    prepared: &PreparedPlan,
    centers: &Matrix,
    shifts: &[f32],
    candidate_shifts: &[f32],
) -> Result<Vec<Neighborhood>> {
    let k = centers.len();
    let exec = prepared.data.exec;
    let scale = prepared.data.dataset.normalization.scale;
    debug_assert!(k > NEIGHBOR_COUNT);
    let table = PointTable::new(centers, exec)?;
    let chunk_results =
        exec.map(chunk_ranges(k, QUAD), k * k * (RANKING_CYCLES + centers.dim / 8), |chunk| {
            let mut all_distances = Vec::new();
            let mut ranked = Vec::<u64>::new();
            table.compute_distances(
                &centers.values[chunk.start * centers.dim..chunk.end * centers.dim],
                &mut all_distances,
            );
            let compute_neighborhood = |(center, distances): (usize, &mut [f64])| {
                distances[center] = f64::INFINITY;
                // Non-negative floats have the same order as their bit patterns.
                ranked.clear();
                ranked.extend_from_slice(bytemuck::cast_slice(&distances[..k]));
                let (nearest, &mut beyond, _) = ranked.select_nth_unstable(NEIGHBOR_COUNT);
                let [gap, beyond] =
                    [nearest.iter().fold(beyond, |min, &bits| min.min(bits)), beyond].map(f64::from_bits);
                let neighbor_shifts = distances
                    .iter()
                    .zip(candidate_shifts)
                    .map(|(&distance, &shift)| if distance < beyond { shift } else { 0.0 });
                let bound = |distance: f64| to_lower_bound(distance * distance, scale);
                Neighborhood {
                    drift: shifts[center],
                    nearest_distance: bound(gap),
                    max_neighbor_drift: neighbor_shifts.fold(0.0, f32::max),
                    non_neighbor_distance: bound(beyond),
                }
            };
            Ok(chunk
                .zip(all_distances.chunks_exact_mut(table.stride()))
                .map(compute_neighborhood)
                .collect::<Vec<_>>())
        })?;
    Ok(chunk_results.concat())
}

/// Estimates, in data units, how much `squared_shifts` would reduce the gap between a row's lower and upper
/// bounds. Returns infinity if `squared_shifts` is empty.
pub(crate) fn estimate_typical_drift(shape: &Shape, squared_shifts: &[f64]) -> f64 {
    /// The maximum shift among a center's neighbors rarely exceeds this multiple of the median shift.
    const NEIGHBORS_TO_MEDIAN: f64 = 4.0;
    if squared_shifts.is_empty() {
        return f64::INFINITY;
    }
    let mut squared = squared_shifts.to_vec();
    let (_, &mut median, above) = squared.select_nth_unstable_by(squared_shifts.len() / 2, f64::total_cmp);
    let median_shift = median.sqrt();
    let max_shift = above.iter().fold(median, |max, &shift| max.max(shift)).sqrt();
    median_shift
        + if shape.uses_neighbor_bounds() {
            max_shift.min(NEIGHBORS_TO_MEDIAN * median_shift)
        } else {
            max_shift
        }
}
