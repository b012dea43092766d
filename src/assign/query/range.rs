//! Range search for seeding: finds the rows that are nearer to a candidate seed than to their current seed.

use super::scan::{PackedCandidates, RowScan};
use crate::Result;
use crate::assign::plan::Usage;
use crate::assign::projection::ProjectedCenters;
use crate::assign::projection::probe::ProbeQuery;
use crate::assign::rerank::{RerankQueue, RowDistances};
use crate::assign::row_candidates::CandidatesByRow;
use crate::assign::workspace::FitData;
use crate::data::get_index_range;
use crate::kernel::TILE;
use crate::kernel::f64::tile_distances;
use crate::kernel::layout::CacheLine;
use crate::kernel::query::range::{RangeHits, RangeQuery};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory::with_scratch;

/// The state that all passes of one seeding share.
pub(crate) struct RangeSearcher<'a> {
    scan: RowScan<'a>,
    k: usize,
    /// The seed count at the last probe of the projection.
    probed_seed_count: usize,
}

impl<'a> RangeSearcher<'a> {
    /// Creates a searcher for a seeding that chooses `k` seeds.
    pub fn new(data: FitData<'a>, k: usize) -> Self {
        Self { scan: RowScan::new(data), k, probed_seed_count: 0 }
    }

    /// Selects a plan and packs the candidate `points` for one pass. `seed_count` seeds are already chosen,
    /// and `limits` holds the normalized squared distance of each row to them.
    pub fn pack_candidates<'b>(
        &'b mut self,
        points: &'b Matrix,
        seed_count: usize,
        limits: &[f32],
    ) -> Result<PackedCandidates<'b>> {
        // More seeds lower the limits, so the projection prunes more.
        if seed_count >= 2 * self.probed_seed_count {
            self.probed_seed_count = seed_count;
            self.scan.reset_directions();
        }
        let usage = Usage::Seeding { seed_count, total_seeds: self.k };
        self.scan.pack(points, usage, ProbeQuery::Range { squared_limits: limits })
    }
}

impl PackedCandidates<'_> {
    /// For each candidate `c`, writes to `hits[c]` every index `i` for which the distance from row `base + i`
    /// to `c` is below `limits[i]`.
    ///
    /// `limits` and the distances in `hits` are normalized squared distances.
    pub fn search_range(&self, base: usize, limits: &[f32], hits: &mut [RangeHits]) -> Result<()> {
        debug_assert_eq!(hits.len(), self.exact.centers.len());
        for list in hits.iter_mut() {
            list.rows.clear();
            list.distances.clear();
        }
        if let Some(projected) = &self.projected {
            return self.search_by_projection(projected, base, limits, hits);
        }
        let rows = base..base + limits.len();
        with_scratch!(ambiguous_pairs: Vec<(u32, u32)> => {
            let mut score = |first: usize, strips: &[CacheLine]| {
                let len = TILE.min(limits.len() - first);
                let mut squared = [0.0; TILE];
                squared[..len].copy_from_slice(&limits[first..first + len]);
                ambiguous_pairs.clear();
                let query = RangeQuery { strips, squared_limits: &squared, first_row: first as u32 };
                self.scorer().search_range(&query, hits, ambiguous_pairs);
                if ambiguous_pairs.is_empty() {
                    return Ok(());
                }
                self.resolve_ambiguous_pairs(base, first, &limits[first..first + len], ambiguous_pairs, hits)
            };
            self.for_each_tile(rows, &mut score)
        })
    }

    fn search_by_projection(
        &self,
        projected: &ProjectedCenters,
        base: usize,
        limits: &[f32],
        hits: &mut [RangeHits],
    ) -> Result<()> {
        let scale = self.view().dataset.normalization.scale;
        let mut candidates = CandidatesByRow::default();
        projected.list_range_candidates(self.view(), base, limits, &mut candidates)?;
        let mut queue = RerankQueue::default();
        candidates.drain(|row, centers| queue.push(row, centers));
        queue.compute_distances(
            self.view(),
            base,
            &self.exact,
            |_, _, RowDistances { row, centers, squared }| {
                for (&center, &squared) in centers.iter().zip(squared) {
                    hits[center as usize].push_if_below(row as u32, squared * scale * scale, limits[row]);
                }
                Ok(())
            },
        )
    }

    /// Computes the float64 distances of the (candidate, row) `ambiguous_pairs` in the tile that starts at
    /// row `base + first`, and appends those below `limits` to `hits`.
    fn resolve_ambiguous_pairs(
        &self,
        base: usize,
        first: usize,
        limits: &[f32],
        ambiguous_pairs: &[(u32, u32)],
        hits: &mut [RangeHits],
    ) -> Result<()> {
        let view = self.view();
        let scale = view.dataset.normalization.scale;
        let rows = get_index_range(limits.len());
        with_scratch!(distances: Vec<f64> => view.for_each_gathered_tile(base + first, rows, |_, tile| {
            tile_distances::compute_pair_distances(tile, &self.exact, ambiguous_pairs, distances);
            for (&(center, row), &squared) in ambiguous_pairs.iter().zip(distances.iter()) {
                let limit = limits[row as usize];
                hits[center as usize].push_if_below(first as u32 + row, squared * scale * scale, limit);
            }
            Ok(())
        }))
    }
}
