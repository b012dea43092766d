//! Top-k search of centers that are not packed, for too few rows to amortize packing them.
//!
//! ```text
//! for each row:
//!     score every center where it is stored
//!     candidates = the centers that the error bound does not exclude, and those with a non-finite score
//!     copy and validate only the candidates, and rerank them like any other search
//! ```
//!
//! An invalid center has a non-finite score, so it is reported even though most centers are never copied.

use super::top_k::{TopKBuffer, TopKResult};
use crate::Result;
use crate::assign::centers::copy_centers;
use crate::assign::plan::tuning;
use crate::assign::rerank::RerankQueue;
use crate::data::{Dataset, Metric, Values, View};
use crate::kernel::direct::single_row::{self, ActiveCenters, ScanMode};
use crate::kernel::f64::tile_distances::{self, ExactCenters};
use crate::kernel::tile::Tile;
use crate::kernel::{LANES, TILE, error_bound, simd};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory::{self, with_scratch};

/// The outputs that the caller needs for each row.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OutputKind {
    /// The label of the nearest center. Its distance may be left at 0.
    Label,
    /// The labels of this many nearest centers, and the squared distances to them.
    TopK(usize),
}

impl OutputKind {
    pub fn result_count(self) -> usize {
        match self {
            Self::Label => 1,
            Self::TopK(result_count) => result_count,
        }
    }
}

/// Whether the centers are known to be finite. `Unchecked` disables early abandoning, so that every
/// non-finite value is detected.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FiniteCheck {
    Finite,
    Unchecked,
}

#[derive(Default)]
struct Scratch {
    /// The row as float32, padded with `LANES` zeros.
    row_float32: Vec<f32>,
    /// The first list holds the candidates of the current row, in ascending order.
    candidate_lists: [ActiveCenters; 2],
    /// Float64 scores with shape `(tile rows, k)`.
    scores: Vec<f64>,
    ranked_scores: Vec<f64>,
    queue: RerankQueue,
}

/// Returns the nearest of the dense `centers` for each of `rows`, under the metric of `rows`. `centers` must
/// have the Euclidean metric, so that they are read as stored.
pub(crate) fn search_in_place(
    rows: &View,
    centers: &View,
    output_kind: OutputKind,
    finite_check: FiniteCheck,
) -> Result<TopKResult> {
    let result_count = output_kind.result_count();
    let metric = rows.dataset.metric;
    let mut labels = memory::allocate_zeroed(rows.n_rows * result_count)?;
    let mut squared = memory::allocate_zeroed(rows.n_rows * result_count)?;
    with_scratch!(scratch: Scratch => rows.for_each_tile(0..rows.n_rows, |first_row, tile| {
        // Scored in float64 on first need, for all rows of the tile in one pass over the centers.
        let mut has_scores = false;
        for (index, row) in (first_row..first_row + tile.len()).enumerate() {
            match centers.dataset.source.contiguous() {
                Some(Values::F32(values))
                    if result_count == 1
                        && metric == Metric::Euclidean
                        && scratch.copy_as_float32(tile, index, rows.dim) =>
                {
                    scratch.filter_in_float32(values, rows.dim, finite_check)
                }
                _ => {
                    if !std::mem::replace(&mut has_scores, true) {
                        scratch.compute_float64_scores(tile, centers, metric)?;
                    }
                    scratch.filter_in_float64(index, centers, metric, result_count)?
                }
            }
            let labels = &mut labels[row * result_count..][..result_count];
            match scratch.candidate_lists[0].centers[..] {
                // A single candidate has a finite score if it has excluded another center.
                [label] if output_kind == OutputKind::Label && centers.n_rows > 1 => labels[0] = label,
                _ => {
                    let squared = &mut squared[row * result_count..][..result_count];
                    scratch.rerank_candidates(rows, row, centers, labels, squared)?
                }
            }
        }
        Ok(())
    }))?;
    Ok((labels, squared))
}

impl Scratch {
    /// Copies `row` to `row_float32`. Returns whether the conversion was exact.
    fn copy_as_float32(&mut self, tile: &Tile, row: usize, dim: usize) -> bool {
        self.row_float32.clear();
        self.row_float32.resize(dim + LANES, 0.0);
        if let Tile::F32(rows) = tile {
            self.row_float32[..dim].copy_from_slice(rows.row(row));
            return true;
        }
        let mut is_exact = true;
        tile.for_each_entry(row, |column, x| {
            self.row_float32[column] = x as f32;
            is_exact &= f64::from(x as f32) == x;
        });
        is_exact
    }

    /// Lists the `centers` that may be nearest to `row_float32`.
    fn filter_in_float32(&mut self, centers: &[f32], dim: usize, finite_check: FiniteCheck) {
        let may_abandon = finite_check == FiniteCheck::Finite
            && centers.len() >= tuning::EARLY_ABANDON_MIN_ELEMENTS
            && dim >= tuning::EARLY_ABANDON_MIN_DIM;
        let scan_mode = if may_abandon { ScanMode::EarlyAbandon } else { ScanMode::Full };
        single_row::find_candidates(&self.row_float32, centers, scan_mode, &mut self.candidate_lists);
    }

    /// Writes the squared distance from each row of `tile` to each of `centers` to `scores`, or NaN for a
    /// zero center under the cosine metric. The rows and the centers swap roles in the distance kernel.
    fn compute_float64_scores(&mut self, tile: &Tile, centers: &View, metric: Metric) -> Result<()> {
        let k = centers.n_rows;
        let mut rows = Matrix::zeros(tile.len(), centers.dim)?;
        simd!(_ => for index in 0..tile.len() {
            tile.copy_row(index, rows.row_mut(index))
        });
        let rows = ExactCenters::new(&rows);
        let scores = memory::get_scratch_slice(&mut self.scores, tile.len() * k)?;
        let normalized_centers;
        let centers = match metric {
            Metric::Euclidean => *centers,
            Metric::Cosine => {
                normalized_centers = Dataset::new(centers.dataset.source, centers.exec, None, metric);
                normalized_centers.view()
            }
        };
        centers.for_each_tile(0..k, |first, centers| {
            for (row, scores) in (0..).zip(scores.chunks_exact_mut(k)) {
                let scores = &mut scores[first..][..centers.len()];
                tile_distances::compute_assigned_distances(centers, &rows, &[row; TILE], scores);
                if metric == Metric::Cosine {
                    (0..centers.len()).filter(|&i| centers.is_zero(i)).for_each(|i| scores[i] = f64::NAN);
                }
            }
            Ok(())
        })
    }

    /// Lists the `centers` that may be among the `result_count` nearest to row `index` of `scores`.
    fn filter_in_float64(
        &mut self,
        index: usize,
        centers: &View,
        metric: Metric,
        result_count: usize,
    ) -> Result<()> {
        let scores = &self.scores[index * centers.n_rows..][..centers.n_rows];
        let cutoff_score = if result_count == 1 {
            scores.iter().fold(f64::INFINITY, |min, &score| if score < min { score } else { min })
        } else {
            let ranked_scores = memory::get_scratch_slice(&mut self.ranked_scores, scores.len())?;
            ranked_scores.copy_from_slice(scores);
            *ranked_scores.select_nth_unstable_by_key(result_count - 1, |score| score.to_bits()).1
        };
        let center_error = if metric == Metric::Cosine { error_bound::UNIT_CENTER_ERROR } else { 0.0 };
        let threshold = error_bound::compute_float64_threshold(cutoff_score, centers.dim, center_error);
        let is_excluded = |score: f64| score > threshold && score.is_finite();
        let candidates = &mut self.candidate_lists[0].centers;
        candidates.clear();
        candidates
            .extend((0..).zip(scores).filter(|(_, score)| !is_excluded(**score)).map(|(center, _)| center));
        Ok(())
    }

    /// Writes the nearest candidates of `row` to `labels`, and their distances to `squared`.
    fn rerank_candidates(
        &mut self,
        rows: &View,
        row: usize,
        centers: &View,
        labels: &mut [u32],
        squared: &mut [f64],
    ) -> Result<()> {
        let candidates = &self.candidate_lists[0].centers;
        let (points, _) = copy_centers(centers, candidates, rows.dataset.metric)?;
        self.queue.clear();
        self.queue.push(0, 0..candidates.len() as u32);
        let mut top_k = TopKBuffer::new_empty(row..row + 1, labels.len(), labels, squared);
        top_k.insert_candidates(rows, &ExactCenters::new(&points), &mut self.queue)?;
        top_k.ensure_finite()?;
        labels.iter_mut().for_each(|label| *label = candidates[*label as usize]);
        Ok(())
    }
}
