//! Multi-start search on a float32 copy of a small table, under the Euclidean metric.
//!
//! On such a table an exact Lloyd iteration mostly pays for setup: converting rows, packing centers and
//! bounding errors. Starts only have to be ranked, so they share one copy and need no exact labels.
//!
//! ```text
//! copy the rows once                                                   (rows)
//! for each start, but only the first 4 if they all reach one optimum:
//!     draw 4k seeds, and merge their clusters down to k                (seeding, merge)
//!     run 2 passes of Hartigan's method                                (clustering)
//! continue the 3 best distinct starts until they converge or fall behind
//! ```
//!
//! The result is only a set of initial centers. The caller runs Lloyd's algorithm on the original rows.
//! Under size limits, Lloyd iterations with prices ([`priced`]) replace Hartigan's method.

mod clustering;
mod merge;
mod priced;
mod rows;
mod seeding;

use crate::Result;
use crate::algorithm::multi_start::{improve_starts, is_one_optimum, run_round, select_survivors};
use crate::assign::FitData;
use crate::data::Metric;
use crate::lloyd::LloydParams;
use crate::runtime::matrix::Matrix;
use crate::runtime::rng::Stream;
use crate::sample;
use clustering::{Assignment, Clustering};
use priced::PricedClustering;
use rows::{Line, PackedRows};
use std::ops::{Range, RangeInclusive};

/// The limit on rows × columns, which keeps the copy near 16 MB.
const MAX_ELEMENTS: usize = 1 << 21;
pub(crate) const MAX_CLUSTERS: usize = merge::MAX_MERGED_CLUSTERS / seeding::SEEDS_PER_CENTER;
/// The search ends after this number of starts if they all reach one optimum. With 3, more fits ended 1%
/// above the best.
const MIN_STARTS: usize = 4;
/// Otherwise the pairs of starts that fit in `EXTRA_WORK` follow. The total is at most `MAX_STARTS`, and
/// `STARTS_PER_CLUSTER * k` because the number of local optima grows with `k`.
const EXTRA_WORK: usize = 3_000_000;
const MAX_STARTS: usize = 16;
const STARTS_PER_CLUSTER: usize = 3;
/// The passes before the starts are ranked. One ranked them measurably worse, and four no better.
const INITIAL_PASSES: usize = 2;
const FINALIST_COUNT: usize = 3;
const MAX_FINALIST_PASSES: usize = 12;
/// A start has converged when a pass lowers its inertia by less than this fraction.
const TOLERANCE: f64 = 5e-4;
/// A finalist continues while this number of passes at its last gain would reach the best inertia.
const CATCH_UP_PASSES: f64 = 12.0;
/// Under size limits, half of the starts suit tight limits and half loose ones.
const MIN_PRICED_STARTS: usize = 6;
const MAX_PRICED_STARTS: usize = 12;
const PRICED_FINALIST_COUNT: usize = 2;
/// Under size limits: the iterations before the starts are ranked, and the maximum for each finalist.
const INITIAL_PRICED_ITERATIONS: usize = 6;
const MAX_PRICED_ITERATIONS: usize = 20;
/// Below this fraction of the total squared norm, float32 rounding could decide the ranking.
const MIN_RELATIVE_INERTIA: f64 = 1e-6;

/// Returns the best `k` centers from several starts. The seeds of start 0 include `initial_centers`, if any.
/// `start_work` is the work of one start, in rows × columns × centers.
///
/// Returns `None` if the metric is not Euclidean, the problem is too large, or float32 is too imprecise.
pub(super) fn search_starts(
    data: &FitData,
    k: usize,
    initial_centers: Option<&Matrix>,
    start_work: usize,
    params: &LloydParams,
    seed: u64,
) -> Result<Option<Matrix>> {
    let Some(rows) = pack_rows(data, k, params, seed)? else { return Ok(None) };
    let run_starts = |indices: Range<usize>| {
        improve_starts(data, Vec::from_iter(indices), |_, index| {
            let rng = &mut Stream::MultiStart.create_task_rng(seed, index as u64);
            let first_seeds = match initial_centers {
                Some(centers) if index == 0 => &rows.pack_centers(centers),
                _ => rows.sample_point(rng),
            };
            let centers = seeding::select_centers(&rows, first_seeds, k, rng);
            let mut clustering =
                Clustering::from_assignment(&rows, Assignment::from_centers(&rows, &centers));
            run_passes(&mut clustering, &rows, INITIAL_PASSES, f64::INFINITY);
            Ok((clustering.inertia, clustering))
        })
    };
    let mut starts = run_starts(0..MIN_STARTS)?;
    if !is_one_optimum(&starts) {
        let affordable_count = count_affordable_starts(start_work);
        starts.extend(run_starts(MIN_STARTS..affordable_count.min(MAX_STARTS).min(STARTS_PER_CLUSTER * k))?);
    }
    let finalists = select_survivors(starts, FINALIST_COUNT);
    let target_inertia = finalists[0].inertia;
    let best = run_round(data, finalists, 1, |_, mut clustering| {
        run_passes(&mut clustering, &rows, MAX_FINALIST_PASSES, target_inertia);
        Ok((clustering.inertia, clustering))
    })?
    .remove(0);
    unpack_result(&rows, &best.centers, best.inertia, params)
}

/// Like [`search_starts`] under `limits`, the allowed fraction of the total weight for each cluster.
/// `effort_factor` multiplies the start count. Returns the centers and their prices.
pub(crate) fn search_limited_starts(
    data: &FitData,
    limits: &[RangeInclusive<f32>],
    start_work: usize,
    effort_factor: usize,
    params: &LloydParams,
    seed: u64,
) -> Result<Option<(Matrix, Vec<f64>)>> {
    let k = limits.len();
    let Some(rows) = pack_rows(data, k, params, seed)? else { return Ok(None) };
    let start_count =
        effort_factor * count_affordable_starts(start_work).clamp(MIN_PRICED_STARTS, MAX_PRICED_STARTS);
    let finalists = run_round(
        data,
        Vec::from_iter(0..start_count),
        effort_factor * PRICED_FINALIST_COUNT,
        |_, index| {
            let rng = &mut Stream::MultiStart.create_task_rng(seed, index as u64);
            // Merged seeds suit loose limits. Random rows follow the weight, as centers do under tight
            // limits.
            let centers = match index % 2 {
                0 => seeding::select_centers(&rows, rows.sample_point(rng), k, rng),
                _ => (0..k).flat_map(|_| rows.sample_point(rng)).copied().collect(),
            };
            let mut clustering = PricedClustering::from_centers(&rows, centers);
            clustering.run_iterations(&rows, limits, INITIAL_PRICED_ITERATIONS);
            Ok((clustering.inertia, clustering))
        },
    )?;
    let best = run_round(data, finalists, 1, |_, mut clustering| {
        clustering.run_iterations(&rows, limits, MAX_PRICED_ITERATIONS);
        Ok((clustering.inertia, clustering))
    })?
    .remove(0);
    let prices = Vec::from_iter(best.prices.iter().map(|&price| rows.unpack_squared_distance(price)));
    let centers = unpack_result(&rows, &best.centers, best.inertia, params)?;
    Ok(centers.filter(|_| prices.iter().all(|price| price.is_finite())).map(|centers| (centers, prices)))
}

/// Returns an even count, which suits two threads.
fn count_affordable_starts(start_work: usize) -> usize {
    MIN_STARTS + 2 * (EXTRA_WORK / 2 / start_work)
}

/// Copies the rows of `data` relative to a random row, or returns `None` if the search does not apply.
fn pack_rows(data: &FitData, k: usize, params: &LloydParams, seed: u64) -> Result<Option<PackedRows>> {
    let is_small = data.n_rows.saturating_mul(data.dim) <= MAX_ELEMENTS && k <= MAX_CLUSTERS;
    if !is_small || params.metric != Metric::Euclidean {
        return Ok(None);
    }
    let origin = data.copy_rows(&[sample::get_single_row(sample::sample_rows(data, 1, seed)?)?])?;
    PackedRows::new(data, origin.row(0))
}

/// Converts `centers` to the units of the data, or returns `None` if `inertia` is too small to trust them.
fn unpack_result(
    rows: &PackedRows,
    centers: &[Line],
    inertia: f64,
    params: &LloydParams,
) -> Result<Option<Matrix>> {
    let mut centers = rows.unpack_centers(centers)?;
    centers.rows_mut().for_each(|center| _ = params.project_and_round(center));
    let is_precise = inertia > MIN_RELATIVE_INERTIA * rows.total_squared_norm;
    Ok((is_precise && centers.values.iter().all(|x| x.is_finite())).then_some(centers))
}

/// Runs up to `max_passes` passes, until `clustering` converges or `target_inertia` appears unreachable.
fn run_passes(clustering: &mut Clustering, rows: &PackedRows, max_passes: usize, target_inertia: f64) {
    for _ in 0..max_passes {
        let Clustering { inertia, last_gain, .. } = *clustering;
        if last_gain <= TOLERANCE * inertia || inertia - target_inertia > CATCH_UP_PASSES * last_gain {
            break;
        }
        clustering.run_pass(rows);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::assign::with_points;
    use crate::kernel::f64::vector::compute_squared_distance;
    use crate::runtime::executor::Exec;
    use rand::RngExt;

    #[test]
    fn tracked_inertia_matches_float64_inertia_of_centers() -> Result<()> {
        let mut rng = Stream::MultiStart.create_rng(0);
        let mut points = Matrix::zeros(203, 19)?;
        points.values.fill_with(|| rng.random());
        let weights: Vec<f64> = (0..points.len()).map(|row| (row % 4) as f64).collect();
        with_points(&points, Some(&weights), &Exec::default(), |data| {
            let rows = PackedRows::new(data, points.row(0))?.expect("points must be in the float32 range");
            let centers = seeding::select_centers(&rows, rows.point(0), 7, &mut rng);
            let mut clustering =
                Clustering::from_assignment(&rows, Assignment::from_centers(&rows, &centers));
            while clustering.last_gain > 0.0 {
                clustering.run_pass(&rows);
            }
            let compute_inertia = |centers: &Matrix| -> f64 {
                let compute_cost = |(point, weight): (&[f64], &f64)| {
                    let distances = centers.rows().map(|center| compute_squared_distance(point, center));
                    weight * distances.fold(f64::INFINITY, f64::min)
                };
                points.rows().zip(&weights).map(compute_cost).sum()
            };
            let expected = compute_inertia(&rows.unpack_centers(&clustering.centers)?)
                / compute_inertia(&data.copy_rows(&[0])?);
            let actual = clustering.inertia / rows.total_squared_norm;
            assert!((actual / expected - 1.0).abs() < 1e-4, "expected {expected}, got {actual}");
            Ok(())
        })
    }
}
