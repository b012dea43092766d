//! Checks range searches, minimum-cost searches and estimates that are forced to prune by projection against
//! a float64 oracle.

use super::min_cost::{MinCostSearcher, PricedCenters};
use super::range::RangeSearcher;
use crate::Metric;
use crate::assign::NearestEstimate;
use crate::assign::projection::ProjectedCenters;
use crate::assign::workspace::{FitData, Passes, Workspace};
use crate::data::{Dataset, get_index_range, moments};
use crate::kernel::error_bound::MAX_LOWER_BOUND;
use crate::kernel::f64::vector::compute_squared_distance;
use crate::kernel::projection::PANEL;
use crate::kernel::query::range::RangeHits;
use crate::oracle::{self, DATA_KINDS, make_seeded_config};
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use ndarray::Array2;
use proptest::prelude::*;
use proptest::sample::select;

/// The oracle sums in a different order, and a limit is rounded to float32.
const SUMMATION_TOLERANCE: f64 = 1e-13;
const LIMIT_TOLERANCE: f64 = 2e-7;

/// Calls `check` with the rows `x`, the `centers`, their projection, and the squared distance of every pair.
fn with_projection(
    x: &Array2<f64>,
    centers: &Array2<f64>,
    direction_count: usize,
    check: impl FnOnce(FitData, &Matrix, ProjectedCenters, &Array2<f64>),
) {
    let exec = Exec::default();
    let mut dataset = Dataset::new(x, &exec, None, Metric::Euclidean);
    moments::prepare_for_fit(&mut dataset).unwrap();
    let workspace = Workspace::new(&dataset, Passes::Few);
    let data = workspace.bind_dataset(&dataset);
    let points = Matrix::from_array(centers).unwrap();
    let projected = ProjectedCenters::new(&data, &points, &[], direction_count).unwrap().unwrap();
    let distances = Array2::from_shape_fn((x.nrows(), centers.nrows()), |(row, center)| {
        oracle::compute_squared_distance(x.row(row), centers.row(center))
    });
    check(data, &points, projected, &distances)
}

/// Gives each row a limit just above its distance to one center, and checks the hits of all centers.
fn check_range_search(data: FitData, points: &Matrix, projected: ProjectedCenters, distances: &Array2<f64>) {
    let (row_count, k) = distances.dim();
    let normalized = distances * data.dataset.normalization.scale.powi(2);
    let limits: Vec<f32> = (0..row_count)
        .map(|row| (normalized[[row, row % k]] * (1.0 + 5.0 * LIMIT_TOLERANCE)) as f32)
        .collect();
    let mut searcher = RangeSearcher::new(data, k);
    let mut packed = searcher.pack_candidates(points, 0, &limits).unwrap();
    packed.projected = Some(projected);
    let mut hits: Vec<RangeHits> = (0..k).map(|_| RangeHits::default()).collect();
    packed.search_range(0, &limits, &mut hits).unwrap();
    for (center, list) in hits.iter().enumerate() {
        assert!(list.rows.is_sorted());
        for (row, &limit) in limits.iter().enumerate() {
            let expected = normalized[[row, center]];
            match list.rows.binary_search(&(row as u32)) {
                Ok(index) => {
                    assert!(list.distances[index] < limit);
                    assert!(
                        (f64::from(list.distances[index]) - expected).abs()
                            <= LIMIT_TOLERANCE * expected + f64::from(f32::MIN_POSITIVE)
                    );
                }
                Err(_) => assert!(
                    (expected * (1.0 + LIMIT_TOLERANCE)) as f32 >= limit,
                    "row {row} is a hit of center {center}"
                ),
            }
        }
    }
}

/// Checks that the candidates of each row include a center of minimum cost. Prices and margins are
/// `price_factor` and `margin_factor` times a typical squared distance.
fn check_min_cost_search(
    data: FitData,
    points: &Matrix,
    projected: ProjectedCenters,
    distances: &Array2<f64>,
    (price_factor, margin_factor): (f64, f64),
) {
    let (row_count, k) = distances.dim();
    let typical = distances[[0, 0]].max(f64::MIN_POSITIVE);
    let prices: Vec<f64> =
        (0..k).map(|center| price_factor * typical * ((center % 7) as f64 - 3.0)).collect();
    let mut searcher = MinCostSearcher::for_one_pass(data);
    let mut packed = searcher.pack_centers(points).unwrap();
    packed.projected = Some(projected);
    let priced = PricedCenters::new(&packed, &prices, &vec![margin_factor * typical; k], typical);
    let mut best_centers = vec![0; row_count];
    let mut candidates = vec![Vec::new(); row_count];
    priced
        .search_min_cost(
            0..row_count,
            &mut best_centers,
            |_, _, _| {},
            |result| candidates[result.row] = result.centers.to_vec(),
        )
        .unwrap();
    for (row, listed) in candidates.iter().enumerate() {
        let get_cost = |center: usize| distances[[row, center]] + prices[center];
        let min_cost = (0..k).map(get_cost).fold(f64::INFINITY, f64::min);
        let best_center = best_centers[row] as usize;
        let cost =
            listed.iter().map(|&center| get_cost(center as usize)).fold(get_cost(best_center), f64::min);
        let tolerance = SUMMATION_TOLERANCE * (distances[[row, best_center]] + prices[best_center].abs());
        assert!(cost <= min_cost + tolerance, "row {row}: expected cost {min_cost}, got {cost}");
    }
}

/// Checks the estimated distances to the two nearest centers, and the distance to the estimated label.
fn check_estimates(data: FitData, _: &Matrix, projected: ProjectedCenters, distances: &Array2<f64>) {
    let normalization = &data.dataset.normalization;
    let rows = data.copy_rows(get_index_range(data.n_rows)).unwrap();
    let mut estimates: Vec<NearestEstimate> = bytemuck::zeroed_vec(data.n_rows);
    if !projected.estimate_nearest(&data, 0, &mut estimates).unwrap() {
        assert!(
            distances
                .iter()
                .any(|squared| squared.sqrt() * normalization.scale > 0.5 * f64::from(MAX_LOWER_BOUND))
        );
        return;
    }
    for ((estimate, squared), row) in estimates.iter().zip(distances.outer_iter()).zip(rows.rows()) {
        let normalized: Vec<f64> =
            squared.iter().map(|squared| squared.sqrt() * normalization.scale).collect();
        let mut sorted = normalized.clone();
        sorted.sort_by(f64::total_cmp);
        // Rounding to float32 moves the row in proportion to its norm.
        let norm = compute_squared_distance(row, normalization.origin()).sqrt() * normalization.scale;
        let is_close =
            |actual: f64, expected: f64| (actual - expected).abs() <= 1e-4 * expected + 1e-6 * norm + 1e-14;
        assert!(is_close(estimate.nearest_distance.into(), sorted[0]));
        assert!(is_close(estimate.second_distance.into(), sorted[1]));
        assert!(is_close(normalized[estimate.label as usize], sorted[0]));
    }
}

proptest! {
    #![proptest_config(make_seeded_config(96))]

    #[test]
    fn projected_scans_match_oracle(
        kind in select(DATA_KINDS.to_vec()),
        (n_rows, dim, k) in select(vec![(700, 7, 130), (333, 50, 37), (300, 263, 61), (70, 20, 2)]),
        direction_count in select(vec![PANEL, 4 * PANEL]),
        price_factor in select(vec![0.0, 1e-7, 0.05, 1e3]),
        margin_factor in select(vec![0.0, 0.1, f64::INFINITY]),
        seed: u64,
    ) {
        let centers = oracle::generate_data(kind, k, dim, !seed);
        let x = oracle::move_near_boundaries(oracle::generate_data(kind, n_rows, dim, seed), &centers);
        with_projection(&x, &centers, direction_count, check_range_search);
        with_projection(&x, &centers, direction_count, check_estimates);
        with_projection(&x, &centers, direction_count, |data, points, projected, distances| {
            check_min_cost_search(data, points, projected, distances, (price_factor, margin_factor))
        });
    }
}
