//! A restart from the longest-processing-time rule (Graham 1969), which ignores the distances.

use super::super::limits::sum_bounds;
use super::super::weighted_limits::LoadBounds;
use super::Packing;
use crate::Result;
use crate::runtime::memory;
use std::collections::BinaryHeap;

/// Assigns the rows in descending order of supply, each to the cluster furthest below its target load.
///
/// The targets sum to the total supply, and lie at the same fraction between the bounds of each cluster.
pub(super) fn assign_heaviest_first(packing: &mut Packing, bounds: &LoadBounds) -> Result<()> {
    let mut rows = Vec::new();
    memory::reserve(&mut rows, packing.labels.len())?;
    rows.extend(packing.iter_movable_rows());
    let supplies = packing.supplies;
    let get_supply = |row: u32| supplies.get(row as usize);
    packing.data.exec.sort(&mut rows, |&a, &b| get_supply(b).cmp(&get_supply(a)).then(a.cmp(&b)))?;
    let supply_above_lower = i128::from(packing.loads.iter().sum::<i64>()) - sum_bounds(&bounds.lower);
    let total_range = (sum_bounds(&bounds.upper) - sum_bounds(&bounds.lower)).max(1);
    let compute_target = |(&lower, &upper): (&i64, &i64)| {
        lower + (i128::from(upper - lower) * supply_above_lower / total_range) as i64
    };
    let mut deficits: BinaryHeap<(i64, usize)> =
        bounds.lower.iter().zip(&bounds.upper).map(compute_target).zip(0..).collect();
    for row in rows {
        let (deficit, cluster) = &mut *deficits.peek_mut().expect("k is at least 1");
        *deficit -= get_supply(row);
        packing.move_row(row, *cluster);
    }
    Ok(())
}
