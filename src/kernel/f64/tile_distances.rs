//! Float64 distances from the rows of a tile to selected centers, by direct differences. The exact rerank
//! uses them for ambiguous rows.

use super::sparse_distance::NormCache;
use super::vector::{compute_dot_simd, compute_scaled_squared_norm, compute_squared_distances_simd};
use crate::kernel::tile::{Real, Rows, Tile, specialize_dim};
use crate::kernel::{Lanes, simd};
use crate::runtime::matrix::Matrix;

/// A squared distance below this value may have lost precision to underflow.
pub(crate) const UNDERFLOW_THRESHOLD: f64 = 1e-280;
/// 2^600. Scaling differences by this factor brings such squared distances into the normal range.
pub(crate) const UNDERFLOW_SCALE: f64 = f64::from_bits((1023 + 600) << 52);

/// Returns the squared distance from row `row` of `tile` to `center`, with each difference multiplied by
/// [`UNDERFLOW_SCALE`].
#[cold]
pub(crate) fn compute_scaled_distance(tile: &Tile, row: usize, center: &[f64]) -> f64 {
    let mut differences = center.to_vec();
    tile.for_each_entry(row, |column, x| differences[column] -= x);
    compute_scaled_squared_norm(&differences, UNDERFLOW_SCALE)
}

/// Float64 centers, with cached squared norms for distances to sparse rows.
pub(crate) struct ExactCenters<'a> {
    pub centers: &'a Matrix,
    norms: NormCache,
}

impl<'a> ExactCenters<'a> {
    pub fn new(centers: &'a Matrix) -> Self {
        Self { centers, norms: NormCache::default() }
    }

    /// Uses precomputed squared `norms`, which must equal the results of
    /// `compute_squared_norm`.
    pub fn with_norms(centers: &'a Matrix, norms: &[f64]) -> Self {
        Self { centers, norms: NormCache::from_squared_norms(norms) }
    }
}

/// Writes to `out[i]` the squared distance for `get_pair(i)`, which returns `(row index in the tile,
/// center)`.
#[inline(always)]
fn compute_distances(
    tile: &Tile,
    exact: &ExactCenters,
    out: &mut [f64],
    get_pair: impl Fn(usize) -> (usize, usize),
) {
    #[inline(always)]
    fn compute_dense<S: Lanes, T: Real>(
        s: S,
        rows: Rows<T>,
        centers: &[f64],
        out: &mut [f64],
        get_pair: impl Fn(usize) -> (usize, usize),
    ) {
        specialize_dim!(rows => for (i, out) in out.iter_mut().enumerate() {
            let (row, center) = get_pair(i);
            [*out] = compute_squared_distances_simd(s, rows.row(row), [&centers[center * rows.dim..]], rows.get_prefetch_address(row));
        })
    }
    let Matrix { values, dim } = exact.centers;
    match *tile {
        Tile::F32(rows) => simd!(s => compute_dense(s, rows, values, out, get_pair)),
        Tile::F64(rows) => simd!(s => compute_dense(s, rows, values, out, get_pair)),
        Tile::Sparse(rows) => out.iter_mut().enumerate().for_each(|(i, out)| {
            let (row, center) = get_pair(i);
            *out = exact.norms.compute_squared_distance(rows.row(row), values, *dim, center);
        }),
    }
}

/// Writes to `out[i]` the squared distance from row `i` to center `labels[i]`.
pub(crate) fn compute_assigned_distances(tile: &Tile, exact: &ExactCenters, labels: &[u32], out: &mut [f64]) {
    compute_distances(tile, exact, &mut out[..tile.len()], |row| (row, labels[row] as usize));
}

/// Writes the squared distance of each `(center, row index in the tile)` in `pairs` to `out`.
pub(crate) fn compute_pair_distances(
    tile: &Tile,
    exact: &ExactCenters,
    pairs: &[(u32, u32)],
    out: &mut Vec<f64>,
) {
    out.resize(pairs.len(), 0.0);
    compute_distances(tile, exact, out, |i| (pairs[i].1 as usize, pairs[i].0 as usize));
}

/// Writes the squared distances from each row to its candidate centers to `out`. `centers` is the
/// concatenation of the candidate lists, and `lengths[i]` is the list length of row `i`.
pub(crate) fn compute_candidate_distances(
    tile: &Tile,
    exact: &ExactCenters,
    lengths: &[u32],
    centers: &[u32],
    out: &mut [f64],
) {
    /// Processes two centers at a time to amortize loading the row.
    #[inline(always)]
    fn compute_dense<S: Lanes, T: Real>(
        s: S,
        rows: Rows<T>,
        points: &Matrix,
        lengths: &[u32],
        centers: &[u32],
        out: &mut [f64],
    ) {
        let mut start = 0;
        for (row, &length) in lengths[..rows.len].iter().enumerate() {
            let list = start..start + length as usize;
            for first in list.clone().step_by(2) {
                let second = (first + 1).min(list.end - 1);
                let center_pair = [points.row(centers[first] as usize), points.row(centers[second] as usize)];
                [out[first], out[second]] = compute_squared_distances_simd(
                    s,
                    rows.row(row),
                    center_pair,
                    rows.get_prefetch_address(row),
                );
            }
            start = list.end;
        }
    }
    match *tile {
        Tile::F32(rows) => simd!(s => compute_dense(s, rows, exact.centers, lengths, centers, out)),
        Tile::F64(rows) => simd!(s => compute_dense(s, rows, exact.centers, lengths, centers, out)),
        Tile::Sparse(rows) => {
            let Matrix { values, dim } = exact.centers;
            let row_indices = (0..tile.len()).flat_map(|row| std::iter::repeat_n(row, lengths[row] as usize));
            for ((row, &center), out) in row_indices.zip(centers).zip(out) {
                *out = exact.norms.compute_squared_distance(rows.row(row), values, *dim, center as usize);
            }
        }
    }
}

/// Writes to `out[i]` the dot product of row `i` with row `labels[i]` of `others`.
pub(crate) fn compute_assigned_dots(tile: &Tile, others: &Matrix, labels: &[u32], out: &mut [f64]) {
    simd!(s => for (i, (out, &label)) in out.iter_mut().zip(labels).enumerate() {
        let other = others.row(label as usize);
        match tile {
            Tile::F32(rows) => *out = compute_dot_simd(s, rows.row(i), other, rows.get_prefetch_address(i)),
            Tile::F64(rows) => *out = compute_dot_simd(s, rows.row(i), other, rows.get_prefetch_address(i)),
            Tile::Sparse(_) => {
                *out = 0.0;
                tile.for_each_entry(i, |column, value| *out += value * other[column]);
            }
        }
    })
}
