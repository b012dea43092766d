//! Moves the centers of empty clusters to the farthest rows of other clusters, many at a time.
//!
//! Each cluster donates at most one row. Equal rows are in one cluster, so no two centers get the same
//! position.

use super::cluster_stats::MaxRow;
use crate::Result;
use crate::data::View;
use crate::lloyd::LloydParams;
use crate::relocate::move_to_row;
use crate::runtime::matrix::Matrix;
use crate::sample::retain_top_k;

/// A center that was moved to the farthest row of the cluster `donor`.
pub(super) struct Relocation {
    pub center: u32,
    pub donor: u32,
}

/// Returns the relocations in ascending order of `center`. `get_farthest_row` is keyed by the squared
/// distance.
pub(super) fn relocate_empty_clusters(
    data: &View,
    centers: &mut Matrix,
    get_farthest_row: impl Fn(u32) -> MaxRow,
    params: &LloydParams,
) -> Result<Vec<Relocation>> {
    let clusters = 0..centers.len() as u32;
    let empty: Vec<u32> = clusters.clone().filter(|&cluster| get_farthest_row(cluster).is_none()).collect();
    if empty.is_empty() {
        return Ok(Vec::new());
    }
    let squared_radius = |cluster: u32| get_farthest_row(cluster).key;
    let mut donors: Vec<u32> =
        clusters.filter(|&cluster| squared_radius(cluster) > params.squared_rounding_error()).collect();
    retain_top_k(&mut donors, empty.len(), |&cluster| squared_radius(cluster));
    let relocations = empty.into_iter().zip(donors).map(|(center, donor)| {
        move_to_row(data, centers.row_mut(center as usize), get_farthest_row(donor).row, params)?;
        Ok(Relocation { center, donor })
    });
    relocations.collect()
}
