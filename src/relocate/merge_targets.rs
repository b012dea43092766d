//! Finds each center's merge target: a near neighbor that would receive its rows if it were removed.
//!
//! The baseline computes all pairwise center distances. With many queries, each center probes only the
//! `PROBED_GROUPS` nearest groups of centers. An approximate neighbor can only overestimate the merge cost.

use crate::Result;
use crate::assign::{Assigner, FitData, IvfIndex, with_points};
use crate::lloyd::{self, LloydParams, LocalBackend};
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::stats::pairwise::find_nearest_neighbors;

/// With fewer queries than this, exhaustive search costs less than building the groups.
const MIN_GROUPED_QUERIES: usize = 2048;
const PROBED_GROUPS: usize = 8;
/// Lloyd iterations for grouping centers. More iterations barely improve the recall of a probe.
pub(crate) const GROUPING_ITERATIONS: usize = 4;

/// Clusters the rows of `centers` into groups. Evenly spaced initial rows follow the density of the centers,
/// which keeps the group sizes similar.
pub(crate) fn group_centers(centers: &FitData, params: &LloydParams) -> Result<IvfIndex> {
    let initial_rows = centers.select_evenly_spaced_rows(IvfIndex::compute_partition_count(centers.n_rows));
    let mut means = centers.copy_rows(&initial_rows)?;
    let mut backend = LocalBackend::new(*centers);
    lloyd::run_lloyd_silently(&mut backend, &mut means, params)?;
    means.scale(1.0 / params.prescale);
    IvfIndex::new(&means, backend.assigner.labels().as_slice())
}

/// Returns, for each center index in `queries`, an approximate nearest other center and the squared distance
/// to it.
pub(crate) fn find_merge_targets(
    centers: &Matrix,
    queries: &[u32],
    exec: &Exec,
) -> Result<Vec<(usize, f64)>> {
    if queries.len() < MIN_GROUPED_QUERIES {
        return find_nearest_neighbors(centers, queries, exec);
    }
    let (nearest, squared_distances) = with_points(centers, None, exec, |data| {
        let groups = group_centers(data, &LloydParams::euclidean(GROUPING_ITERATIONS))?;
        groups.search_top_k(&data.subset(queries), centers, 2, PROBED_GROUPS)
    })?;
    let select_neighbor = |(index, &query): (usize, &u32)| {
        let index = 2 * index + usize::from(nearest[2 * index] == query);
        (nearest[index] as usize, squared_distances[index])
    };
    Ok(queries.iter().enumerate().map(select_neighbor).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::f64::vector::compute_squared_distance;
    use crate::runtime::rng::Rng;
    use rand::{RngExt, SeedableRng};

    #[test]
    fn grouped_search_finds_nearest_center_with_high_recall() -> Result<()> {
        let k = MIN_GROUPED_QUERIES + 1;
        let exec = Exec::default();
        let mut rng = Rng::seed_from_u64(0);
        let mut centers = Matrix::zeros(k, 5)?;
        centers.values.fill_with(|| rng.random());
        centers.values.copy_within(..5, 5);
        let queries = Vec::from_iter((0..k as u32).rev());
        let actual = find_merge_targets(&centers, &queries, &exec)?;
        let expected = find_nearest_neighbors(&centers, &queries, &exec)?;
        for (&query, &(target, distance)) in queries.iter().zip(&actual) {
            assert_ne!(query as usize, target);
            assert!(
                (distance - compute_squared_distance(centers.row(query as usize), centers.row(target))).abs()
                    < 1e-12
            );
        }
        let miss_count =
            actual.iter().zip(&expected).filter(|(actual, expected)| actual.0 != expected.0).count();
        assert!(miss_count < k / 100, "expected under 1% of {k} queries to miss, got {miss_count}");
        Ok(())
    }
}
