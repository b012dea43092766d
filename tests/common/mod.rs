//! A naive float64 oracle, and generators of numerically difficult data.
#![allow(dead_code)]

use ndarray::{Array2, ArrayView1, Axis};
use proptest::test_runner::{Config, RngSeed};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

/// Returns a proptest configuration with a fixed seed and `cases` cases. `PROPTEST_CASES` overrides the
/// count.
pub fn make_seeded_config(cases: u32) -> Config {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    }
}

pub fn compute_squared_distance(a: ArrayView1<f64>, b: ArrayView1<f64>) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum()
}

/// Returns the index of the center nearest to `row`, and its squared distance. Ties go to the lower index.
pub fn find_nearest_center(row: ArrayView1<f64>, centers: &Array2<f64>) -> (u32, f64) {
    let distances = (0..).zip(centers.outer_iter().map(|center| compute_squared_distance(row, center)));
    distances.fold((0, f64::INFINITY), |best, next| if next.1 < best.1 { next } else { best })
}

pub fn compute_labels(x: &Array2<f64>, centers: &Array2<f64>) -> Vec<u32> {
    x.outer_iter().map(|row| find_nearest_center(row, centers).0).collect()
}

/// Runs Lloyd's algorithm with scikit-learn's stopping rules. Returns the centers, labels and iteration
/// count, or `None` if a cluster becomes empty.
pub fn run_lloyd(
    x: &Array2<f64>,
    weights: &[f64],
    mut centers: Array2<f64>,
    max_iter: usize,
    tol: f64,
) -> Option<(Array2<f64>, Vec<u32>, usize)> {
    let tolerance = tol * x.var_axis(Axis(0), 0.0).mean()?;
    let mut previous_labels = Vec::new();
    let mut n_iter = 0;
    while n_iter < max_iter {
        let current_labels = compute_labels(x, &centers);
        let mut means = Array2::zeros(centers.dim());
        let mut cluster_weights = vec![0.0; centers.nrows()];
        for ((row, &label), &weight) in x.outer_iter().zip(&current_labels).zip(weights) {
            means.row_mut(label as usize).scaled_add(weight, &row);
            cluster_weights[label as usize] += weight;
        }
        if cluster_weights.contains(&0.0) {
            return None;
        }
        means.outer_iter_mut().zip(cluster_weights).for_each(|(mut mean, weight)| mean /= weight);
        let shift = (&means - &centers).pow2().sum();
        (centers, n_iter) = (means, n_iter + 1);
        if current_labels == previous_labels || shift <= tolerance {
            break;
        }
        previous_labels = current_labels;
    }
    let labels = compute_labels(x, &centers);
    (0..centers.nrows() as u32).all(|cluster| labels.contains(&cluster)).then_some((centers, labels, n_iter))
}

#[derive(Clone, Copy, Debug)]
pub enum DataKind {
    Blobs,
    /// Small integers, which produce exact distance ties.
    Lattice,
    /// `Lattice` plus noise below float32 resolution.
    NearTies,
    Duplicates,
    FarOffset,
    HeavyTails,
    /// Two groups at offsets 0 and 1e9, so that float32 cannot resolve the rows of the second.
    TwoScales,
    MostlyZeros,
}

pub const DATA_KINDS: [DataKind; 8] = [
    DataKind::Blobs,
    DataKind::Lattice,
    DataKind::NearTies,
    DataKind::Duplicates,
    DataKind::FarOffset,
    DataKind::HeavyTails,
    DataKind::TwoScales,
    DataKind::MostlyZeros,
];

/// Generates a `(row_count, dim)` matrix of the given `kind` from `seed`.
pub fn generate_data(kind: DataKind, row_count: usize, dim: usize, seed: u64) -> Array2<f64> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let blob_centers = Array2::from_shape_simple_fn((37, dim), || rng.random_range(-2.0..2.0));
    let mut x = Array2::zeros((row_count, dim));
    for mut row in x.outer_iter_mut() {
        let blob_index = rng.random_range(0..37);
        let row_draw = rng.random::<f64>();
        for (element, &base) in row.iter_mut().zip(blob_centers.row(blob_index)) {
            let noise: f64 = rng.random_range(-1.5..1.5);
            *element = match kind {
                DataKind::Blobs => base + noise,
                DataKind::Lattice => (base + noise).round(),
                DataKind::NearTies => (base + noise).round() + 1e-9 * noise,
                DataKind::Duplicates => base + if row_draw < 0.8 { 0.0 } else { noise },
                DataKind::FarOffset => 3e6 + base + noise,
                DataKind::HeavyTails => (base + noise) / row_draw.powi(3).max(1e-12),
                DataKind::TwoScales => base + noise + if row_draw < 0.4 { 1e9 } else { 0.0 },
                DataKind::MostlyZeros => f64::from(base + noise > 1.5) * (base + noise),
            };
        }
    }
    x
}

/// Moves every fourth row close to the boundary between its two nearest centers. The remaining offset ranges
/// from 1e-8 to 1e-2 of the distance between those centers.
pub fn move_near_boundaries(mut x: Array2<f64>, centers: &Array2<f64>) -> Array2<f64> {
    for (index, mut row) in x.outer_iter_mut().step_by(4).enumerate() {
        let mut ranked: Vec<_> = centers
            .outer_iter()
            .map(|center| (compute_squared_distance(row.view(), center), center))
            .collect();
        ranked.select_nth_unstable_by(1, |a, b| a.0.total_cmp(&b.0));
        let (first_distance, first) = ranked[0];
        let (second_distance, second) = ranked[1];
        let offset = 10f64.powi(-2 - (index % 7) as i32) * if index % 2 == 0 { 1.0 } else { -1.0 };
        if first != second {
            row.scaled_add(
                (second_distance - first_distance) / (2.0 * compute_squared_distance(first, second)) + offset,
                &(&second - &first),
            );
        }
    }
    x
}

/// Returns the CSR row pointers, column indices and values of `x`.
pub fn to_csr_parts(x: &Array2<f64>) -> (Vec<u32>, Vec<u32>, Vec<f64>) {
    let mut starts = vec![0];
    let mut columns = Vec::new();
    let mut values = Vec::new();
    for row in x.outer_iter() {
        for (column, &value) in (0..).zip(row).filter(|element| *element.1 != 0.0) {
            columns.push(column);
            values.push(value);
        }
        starts.push(columns.len() as u32);
    }
    (starts, columns, values)
}
