//! Exact silhouette coefficients (Rousseeuw 1987) in O(n) memory.
//!
//! The naive algorithm stores an n × n distance matrix. This implementation sorts the rows by cluster and
//! processes them in chunks. Every row accumulates its distances to the current chunk.

use super::column_projection::ColumnProjection;
use crate::Result;
use crate::data::Metric;
use crate::data::View;
use crate::kernel::TILE;
use crate::kernel::f64::vector;
use crate::kernel::tile::Tile;
use crate::runtime::memory;
use crate::sample::collect_members;
use crate::stats::pairwise::PackedPoints;

/// The accumulated distances of one row.
#[derive(Clone, Copy)]
struct DistanceAccumulator {
    /// The sum of distances to the cluster that is being processed.
    sum: f64,
    /// The mean distance to the row's own cluster.
    intra_mean: f64,
    /// The minimum mean distance to another cluster.
    min_inter_mean: f64,
}

/// The weights for a weighted silhouette, with one element per row of the view.
#[derive(Clone, Copy)]
pub(crate) struct RowWeights<'a> {
    /// The positive weight of each row.
    pub weights: &'a [f64],
    /// The part of each row's weight that represents the row itself, and is excluded from its intra-cluster
    /// mean.
    pub self_weights: &'a [f64],
}

/// Returns the silhouette coefficient of each row.
pub(crate) fn compute_silhouettes(data: &View, labels: &[u32], k: usize) -> Result<Vec<f64>> {
    compute_weighted_silhouettes(data, labels, k, None)
}

/// Returns the silhouette coefficient of each row, with mean distances weighted by `weights`.
pub(crate) fn compute_weighted_silhouettes(
    data: &View,
    labels: &[u32],
    k: usize,
    weights: Option<RowWeights>,
) -> Result<Vec<f64>> {
    let clusters = collect_members(data, labels, k, &(0..k).collect::<Vec<_>>())?;
    let order = memory::concat(&clusters)?;
    let ends: Vec<usize> =
        clusters.iter().scan(0, |end, rows| Some(*end + rows.len()).inspect(|next| *end = *next)).collect();
    let ordered_weights =
        weights.map(|weights| sort_by_cluster(weights.weights, labels, &ends)).transpose()?;
    let compute_size = |(rows, &end): (&Vec<u32>, &usize)| {
        ordered_weights
            .as_ref()
            .map_or(rows.len() as f64, |weights| vector::sum(&weights[end - rows.len()..end]))
    };
    let sizes: Vec<f64> = clusters.iter().zip(&ends).map(compute_size).collect();
    let compute_remaining_weight =
        |row: usize| sizes[labels[row] as usize] - weights.map_or(1.0, |weights| weights.self_weights[row]);
    let initial_state = DistanceAccumulator { sum: 0.0, intra_mean: 0.0, min_inter_mean: f64::INFINITY };
    let mut states = memory::collect(std::iter::repeat_n(initial_state, data.n_rows))?;
    let chunk = compute_chunk_len(data);
    for (start, rows) in (0..).step_by(chunk).zip(order.chunks(chunk)) {
        let (projection, copies) = match data.is_sparse() {
            true => ColumnProjection::from_rows(&data.dataset.view(), rows)
                .map(|(projection, copies)| (Some(projection), copies))?,
            false => (None, data.dataset.view().copy_rows(rows)?),
        };
        let points = PackedPoints::new(&copies, data.exec)?;
        let first_cluster = ends.partition_point(|&end| end <= start);
        let add_distances = |state: &mut DistanceAccumulator, row: usize, distances: &[f64]| {
            let mut offset = 0;
            for cluster in first_cluster..k {
                let end = ends[cluster] - start;
                let cluster_distances = &distances[offset..end.min(rows.len())];
                state.sum += match &ordered_weights {
                    Some(weights) => vector::compute_dot(
                        cluster_distances,
                        &weights[start + offset..][..cluster_distances.len()],
                    ),
                    None => vector::sum(cluster_distances),
                };
                if end > rows.len() {
                    break;
                }
                if cluster == labels[row] as usize {
                    state.intra_mean = state.sum / compute_remaining_weight(row);
                } else {
                    state.min_inter_mean = state.min_inter_mean.min(state.sum / sizes[cluster]);
                }
                (state.sum, offset) = (0.0, end);
            }
        };
        let cycles = data.estimate_read_cycles() * rows.len() / 8;
        data.exec.try_for_each(states.chunks_mut(TILE).enumerate(), cycles, |(index, states)| {
            data.for_each_tile(index * TILE..index * TILE + states.len(), |first, tile| {
                let mut accumulate_tile = |projected: &Tile| {
                    points.for_each_row(projected, |i, distances| {
                        if data.dataset.metric == Metric::Cosine {
                            let find_self_index =
                                || rows.iter().position(|&row| row == data.dataset_row(first + i));
                            convert_to_cosine(distances, tile.is_zero(i), find_self_index, &points);
                        }
                        add_distances(&mut states[i], first + i, distances);
                    })
                };
                match &projection {
                    Some(projection) => projection.with_tile(tile, accumulate_tile),
                    None => accumulate_tile(tile),
                }
            })
        })?;
    }
    let silhouette =
        |(row, &DistanceAccumulator { intra_mean, min_inter_mean, .. }): (usize, &DistanceAccumulator)| {
            let is_singleton = compute_remaining_weight(row) <= 0.0;
            if is_singleton || intra_mean == min_inter_mean {
                0.0
            } else {
                (min_inter_mean - intra_mean) / intra_mean.max(min_inter_mean)
            }
        };
    memory::collect(states.iter().enumerate().map(silhouette))
}

/// Stable counting sort of `values` by label. `ends` contains the exclusive end offset of each cluster.
fn sort_by_cluster(values: &[f64], labels: &[u32], ends: &[usize]) -> Result<Vec<f64>> {
    let mut sorted = memory::allocate_zeroed(values.len())?;
    let mut cursors = ends.to_vec();
    for (&value, &label) in values.iter().zip(labels).rev() {
        cursors[label as usize] -= 1;
        sorted[cursors[label as usize]] = value;
    }
    Ok(sorted)
}

/// Returns the row count of a chunk. It is sized for the per-core cache, but is at least `TILE` unless that
/// would exceed 16 MB.
fn compute_chunk_len(data: &View) -> usize {
    let entries_per_row = data.dataset.source.bytes() / data.dataset.source.shape().0 / size_of::<f64>() + 1;
    let dim = if data.is_sparse() { data.dim.min(TILE * entries_per_row) } else { data.dim };
    ((1 << 15) / dim).clamp(TILE, 1024).min((1 << 21) / dim).max(16) / 16 * 16
}

/// Converts Euclidean `distances` between unit vectors to cosine distances, which are half their squares. An
/// all-zero row is at distance 1 from every row except itself, whose index `find_self_index` returns.
fn convert_to_cosine(
    distances: &mut [f64],
    is_zero: bool,
    find_self_index: impl FnOnce() -> Option<usize>,
    points: &PackedPoints,
) {
    for (distance, &norm) in distances.iter_mut().zip(&points.squared_norms) {
        *distance = if is_zero || norm == 0.0 { 1.0 } else { 0.5 * *distance * *distance };
    }
    if is_zero && let Some(self_index) = find_self_index() {
        distances[self_index] = 0.0;
    }
}
