//! The labels of the fitted rows that the prices do not determine, stored by row hash for prediction.
//!
//! These are the rows that were pinned or repaired, and the rows that tie between two centers. A tied row is
//! stored even if the prices reproduce its label now, because another container or instruction set can round
//! its distances differently.

use super::edge_generator::{compute_block_len, find_min_cost_center};
use crate::assign::rerank::RerankResult;
use crate::assign::{FitData, MinCostSearcher, PricedCenters};
use crate::data::{Dataset, View};
use crate::kernel::tile::Tile;
use crate::runtime::executor::chunk_ranges;
use crate::runtime::matrix::Matrix;
use crate::{Metric, Result};
use std::collections::BTreeMap;
use std::ops::Range;

/// Priced costs tie if they differ by less than this fraction: ten times the error bound of a distance.
const TIE_TOLERANCE: f64 = 1e-11;

/// The label of every row whose [`hash_row`] is `row_hash`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LabelOverride {
    pub row_hash: u64,
    pub label: u32,
}

/// Returns the overrides with which `prices` reproduce `labels`, sorted by hash. If equal rows have different
/// labels, the label with the most weight is stored.
pub(crate) fn find_overrides(
    data: &FitData,
    centers: &Matrix,
    prices: &[f64],
    labels: &[u32],
) -> Result<Vec<LabelOverride>> {
    let dataset = create_unscaled_dataset(data);
    let unscaled = dataset.view();
    let hashes = hash_undetermined_rows(data, &unscaled, centers, prices, labels)?;
    if hashes.is_empty() {
        return Ok(Vec::new());
    }
    let sum_stripe = |rows: Range<usize>| {
        let mut weights = BTreeMap::<(u64, u32), f64>::new();
        for_each_row_hash(&unscaled, rows, |row, hash| {
            if hashes.binary_search(&hash).is_ok() {
                *weights.entry((hash, labels[row])).or_default() += data.weight(row);
            }
        })?;
        Ok(weights)
    };
    let weights =
        data.exec.reduce(data.stripes(0), estimate_hash_cycles(data), sum_stripe, |weights, partial| {
            partial.into_iter().for_each(|(key, weight)| *weights.entry(key).or_default() += weight)
        })?;
    let weights: Vec<((u64, u32), f64)> = weights.into_iter().collect();
    let heaviest_labels = weights
        .chunk_by(|(a, _), (b, _)| a.0 == b.0)
        .filter_map(|equal_rows| equal_rows.iter().max_by(|(_, a), (_, b)| a.total_cmp(b)));
    Ok(heaviest_labels.map(|&((row_hash, label), _)| LabelOverride { row_hash, label }).collect())
}

/// Replaces the entry in `labels` of each row of `data` that has an override.
pub(crate) fn apply_overrides(data: &View, overrides: &[LabelOverride], labels: &mut [u32]) -> Result<()> {
    if overrides.is_empty() {
        return Ok(());
    }
    let mut overrides = overrides.to_vec();
    overrides.sort_by_key(|entry| entry.row_hash);
    let dataset = create_unscaled_dataset(data);
    let block_len = compute_block_len(data);
    let blocks = chunk_ranges(data.n_rows, block_len).zip(labels.chunks_mut(block_len));
    data.exec.try_for_each(blocks, estimate_hash_cycles(data), |(rows, labels)| {
        for_each_row_hash(&dataset.view(), rows.clone(), |row, hash| {
            if let Ok(index) = overrides.binary_search_by_key(&hash, |entry| entry.row_hash) {
                labels[row - rows.start] = overrides[index].label;
            }
        })
    })
}

/// Returns the sorted hashes of the rows whose label is not the unique minimum of the priced costs.
fn hash_undetermined_rows(
    data: &FitData,
    unscaled: &View,
    centers: &Matrix,
    prices: &[f64],
    labels: &[u32],
) -> Result<Vec<u64>> {
    let mut searcher = MinCostSearcher::for_one_pass(*data);
    let packed_centers = searcher.pack_centers(centers)?;
    let priced_centers = PricedCenters::new(&packed_centers, prices, &vec![0.0; prices.len()], 0.0);
    // With equal prices, ties are as rare as without limits, and the model remains a nearest-center model.
    let includes_ties = prices.iter().any(|&price| price != prices[0]);
    let blocks = chunk_ranges(data.n_rows, compute_block_len(data));
    let block_hashes = data.exec.map(blocks, priced_centers.estimate_cycles(), |rows| {
        let labels = &labels[rows.clone()];
        let add_label = |offset: usize, best_center: u32, add_center: &mut dyn FnMut(u32)| {
            if labels[offset] != best_center {
                add_center(labels[offset]);
            }
        };
        let mut offsets = Vec::new();
        priced_centers.search_min_cost(rows.clone(), &mut vec![0; rows.len()], add_label, |reranked| {
            let is_reproduced = find_min_cost_center(&reranked, prices) == Ok(labels[reranked.row]);
            if !is_reproduced || includes_ties && has_tie(&reranked, prices, labels[reranked.row]) {
                offsets.push(reranked.row as u32);
            }
        })?;
        let mut hashes = Vec::new();
        unscaled.for_each_gathered_tile(rows.start, &offsets, |_, tile| {
            hashes.extend((0..tile.len()).map(|index| hash_row(tile, index)));
            Ok(())
        })?;
        hashes.sort_unstable();
        hashes.dedup();
        hashes.shrink_to_fit();
        Ok(hashes)
    })?;
    let mut hashes = block_hashes.concat();
    data.exec.sort(&mut hashes, Ord::cmp)?;
    hashes.dedup();
    Ok(hashes)
}

/// Returns whether another candidate ties with `label`, which is the candidate of minimum priced cost.
fn has_tie(reranked: &RerankResult, prices: &[f64], label: u32) -> bool {
    let iter_costs = || {
        reranked.centers.iter().zip(reranked.squared).map(|(&center, squared)| {
            let price = prices[center as usize];
            (center, squared + price, TIE_TOLERANCE * (squared + price.abs()))
        })
    };
    iter_costs().find(|&(center, ..)| center == label).is_some_and(|(_, min_cost, min_error)| {
        iter_costs().any(|(center, cost, error)| center != label && cost - error <= min_cost + min_error)
    })
}

/// Returns the caller's values, without the normalization for the cosine metric or the prescale.
fn create_unscaled_dataset<'a>(data: &View<'a>) -> Dataset<'a> {
    Dataset::new(data.dataset.source, data.exec, None, Metric::Euclidean)
}

fn estimate_hash_cycles(data: &View) -> usize {
    data.estimate_read_cycles().saturating_mul(8)
}

/// Calls `visit(row, hash)` for each of `rows`.
fn for_each_row_hash(data: &View, rows: Range<usize>, mut visit: impl FnMut(usize, u64)) -> Result<()> {
    data.for_each_tile(rows, |first_row, tile| {
        (0..tile.len()).for_each(|index| visit(first_row + index, hash_row(tile, index)));
        Ok(())
    })
}

/// Hashes the nonzero values of a row as float64, with their columns. The terms are summed, so the hash is
/// the same for every dtype, for dense and sparse storage, and for any order of the entries.
///
/// Stored models contain these hashes, so this function must never change.
fn hash_row(tile: &Tile, index: usize) -> u64 {
    /// 2⁶⁴ divided by the golden ratio.
    const COLUMN_MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;
    let mut hash = 0_u64;
    tile.for_each_entry(index, |column, value| {
        let key = value.to_bits() ^ (column as u64 + 1).wrapping_mul(COLUMN_MULTIPLIER);
        hash = hash.wrapping_add(if value == 0.0 { 0 } else { mix_bits(key) });
    });
    hash
}

/// The output function of SplitMix64 (Steele, Lea and Flood 2014), which is a bijection.
#[inline]
fn mix_bits(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ bits >> 31
}
