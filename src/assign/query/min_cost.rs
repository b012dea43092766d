//! Minimum-cost search for size-constrained k-means, where cost = squared distance + the center's price.

use super::scan::{PackedCandidates, RowScan};
use crate::Result;
use crate::assign::plan::Usage;
use crate::assign::projection::probe::ProbeQuery;
use crate::assign::projection::scan::PricedProjection;
use crate::assign::rerank::{RerankQueue, RerankResult};
use crate::assign::row_candidates::CandidatesByRow;
use crate::assign::workspace::FitData;
use crate::kernel::LANES;
use crate::kernel::query::min_cost::{MinCostCandidates, MinCostQuery, PackedPrices};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory::with_scratch;
use std::ops::Range;

/// Maximum (row, center) pairs queued for reranking, so that their rows are still in cache.
const MAX_QUEUED_PAIRS: usize = 1 << 12;

/// A search with margins does about as much work as one for this many nearest centers.
const PROBED_RESULT_COUNT: usize = 3;

/// The state that all minimum-cost searches of the same rows share.
pub(crate) struct MinCostSearcher<'a> {
    scan: RowScan<'a>,
    usage: Usage,
}

impl<'a> MinCostSearcher<'a> {
    /// Creates a searcher for one pass over `data`.
    pub fn for_one_pass(data: FitData<'a>) -> Self {
        Self { scan: RowScan::new(data), usage: Usage::Prices { is_repeated: false } }
    }

    /// Creates a searcher for many passes over `data`, which may amortize a copy of the rows.
    pub fn for_many_passes(data: FitData<'a>) -> Self {
        Self { scan: RowScan::new(data), usage: Usage::Prices { is_repeated: true } }
    }

    /// Selects a plan and packs `centers`, for searches with any prices.
    pub fn pack_centers<'b>(&'b mut self, centers: &'b Matrix) -> Result<PackedCandidates<'b>> {
        self.scan.pack(centers, self.usage, ProbeQuery::Nearest { result_count: PROBED_RESULT_COUNT })
    }
}

/// Centers with prices (dual variables), which are added to the squared distances.
pub(crate) struct PricedCenters<'a> {
    centers: &'a PackedCandidates<'a>,
    prices: PackedPrices,
    typical: f32,
    projection: Option<PricedProjection<'a>>,
}

#[derive(Default)]
struct Scratch {
    results: MinCostCandidates,
    candidates: CandidatesByRow,
    row_centers: Vec<u32>,
    rerank_queue: RerankQueue,
}

impl<'a> PricedCenters<'a> {
    /// `typical` estimates a row's squared distance to its assigned center. It affects only the speed.
    pub fn new(centers: &'a PackedCandidates<'a>, prices: &[f64], margins: &[f64], typical: f64) -> Self {
        let scale = centers.view().dataset.normalization.scale;
        let prices = PackedPrices::new(prices, margins, scale);
        let projection =
            centers.projected.as_ref().and_then(|centers| PricedProjection::new(centers, &prices));
        Self { centers, prices, projection, typical: (typical.sqrt() * scale) as f32 }
    }

    /// Returns the estimated CPU cycles to search all rows.
    pub fn estimate_cycles(&self) -> usize {
        self.centers
            .view()
            .estimate_read_cycles()
            .saturating_mul(4 + self.centers.exact.centers.len() / LANES)
    }

    /// Writes a low-cost center for each of `rows` to `best_centers`, and calls `visit` with the float64
    /// distances of each row that has further candidates.
    ///
    /// A row's candidates are the minimum-cost center, a limited number of centers within that center's
    /// margin, and those that `add_candidates(row, best_center, push)` pushes. Row indices are relative to
    /// `rows.start`, and rows are visited in ascending order.
    pub fn search_min_cost(
        &self,
        rows: Range<usize>,
        best_centers: &mut [u32],
        mut add_candidates: impl FnMut(usize, u32, &mut dyn FnMut(u32)),
        mut visit: impl FnMut(RerankResult),
    ) -> Result<()> {
        let view = self.centers.view();
        let exact = &self.centers.exact;
        with_scratch!(scratch: Scratch => {
            let Scratch { results, candidates, row_centers, rerank_queue } = scratch;
            rerank_queue.clear();
            // Queues the rows from `first` that have `candidates` other than their `best_centers`.
            let mut queue_rows = |first: usize, best_centers: &[u32], candidates: &mut CandidatesByRow| {
                for (row, &best_center) in best_centers.iter().enumerate() {
                    let push = &mut |center| candidates.push(row as u32, center);
                    add_candidates(first + row, best_center, push);
                }
                candidates.drain(|row, centers| {
                    row_centers.clear();
                    row_centers.push(best_centers[row as usize]);
                    row_centers.extend(centers);
                    row_centers.sort_unstable();
                    row_centers.dedup();
                    rerank_queue.push(first as u32 + row, row_centers.iter().copied());
                });
                if rerank_queue.len() < MAX_QUEUED_PAIRS {
                    return Ok(());
                }
                rerank_queue.rerank(view, rows.start, exact, &mut visit)
            };
            if let Some(projection) = &self.projection {
                projection.list_candidates(view, rows.clone(), best_centers, candidates)?;
                queue_rows(0, &best_centers[..rows.len()], candidates)?;
            } else {
                self.centers.for_each_tile(rows.clone(), &mut |first, strips| {
                    let n_rows = results.best_centers.len().min(rows.len() - first);
                    let query =
                        MinCostQuery { strips, n_rows, prices: &self.prices, typical_distance: self.typical };
                    self.centers.scorer().search_min_cost(&query, results);
                    best_centers[first..][..n_rows].copy_from_slice(&results.best_centers[..n_rows]);
                    results.candidates.iter().for_each(|&(row, center)| candidates.push(row, center));
                    queue_rows(first, &results.best_centers[..n_rows], candidates)
                })?;
            }
            rerank_queue.rerank(view, rows.start, exact, &mut visit)
        })
    }
}
