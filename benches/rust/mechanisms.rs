//! Prints the speedup from each mechanism: `cargo bench --bench mechanisms --features ablation`.
//!
//! Names after `--` select mechanisms. Each mechanism is timed on a task that it targets, alternately enabled
//! and disabled. A mechanism with a speedup under 15% on every workload should be removed.

use ndarray::{Array2, s};
use nucleate::Mechanism::*;
use nucleate::{BalancedKMeans, Csr, Effort, Init, Input, KMeans, Mechanism, Options, switch_off};
use rand::{RngExt, SeedableRng};
use std::time::{Duration, Instant};

type Rng = rand_xoshiro::Xoshiro256PlusPlus;

/// Generates approximately Gaussian clusters of unit variance, with centers uniform in `[-spread, spread]`.
fn generate_mixture(n_rows: usize, dim: usize, n_components: usize, spread: f32) -> Array2<f32> {
    let rng = &mut Rng::seed_from_u64(0);
    let centers = Array2::from_shape_simple_fn((n_components, dim), || rng.random_range(-spread..=spread));
    let mut x =
        Array2::from_shape_simple_fn((n_rows, dim), || (0..3).map(|_| rng.random_range(-1.0..1.0)).sum());
    x.outer_iter_mut().for_each(|mut row| row += &centers.row(rng.random_range(0..n_components)));
    x
}

fn run_lloyd(x: &impl Input, k: usize) {
    KMeans::new(k).init(Init::First).effort(Effort::Plain).max_iter(20).tol(0.0).fit(x).unwrap();
}

fn run_predict(x: &Array2<f32>, n_rows: usize, k: usize) {
    nucleate::predict(&x.slice(s![k..k + n_rows, ..]), &x.slice(s![..k, ..]), &Options::new()).unwrap();
}

fn report_speedup(mechanism: Mechanism, name: &str, task: impl Fn()) {
    let selected: Vec<String> = std::env::args().skip(1).filter(|name| !name.starts_with('-')).collect();
    if !selected.is_empty() && !selected.contains(&format!("{mechanism:?}")) {
        return;
    }
    let mut best_time = [Duration::MAX; 2];
    for _ in 0..5 {
        for (best_time, disabled) in best_time.iter_mut().zip([None, Some(mechanism)]) {
            switch_off(disabled);
            let start = Instant::now();
            task();
            *best_time = start.elapsed().min(*best_time);
        }
    }
    println!("| {mechanism:?} | {name} | {:.2}x |", best_time[1].div_duration_f64(best_time[0]));
}

fn benchmark_sparse_rows() {
    let n_rows = 50_000;
    let dim = 15_000;
    let entries_per_row = 100;
    let rng = &mut Rng::seed_from_u64(0);
    let row_offsets: Vec<u32> = (0..=n_rows).map(|row| row * entries_per_row).collect();
    let columns: Vec<u32> = (0..n_rows * entries_per_row)
        .map(|entry| entry % entries_per_row * 150 + rng.random_range(0..150))
        .collect();
    let values: Vec<f32> = columns.iter().map(|_| rng.random()).collect();
    let x = Csr::new(dim, &row_offsets, &columns, &values).unwrap();
    report_speedup(SparseInt16, "Lloyd, sparse 50,000 × 15,000, k=32", || run_lloyd(&x, 32));
    report_speedup(SparseInt16, "Lloyd, sparse 50,000 × 15,000, k=100", || run_lloyd(&x, 100));
}

fn benchmark_short_rows() {
    let narrow = generate_mixture(300_000, 10, 8, 1.5);
    report_speedup(Int16, "Lloyd, 300,000 × 10, k=8", || run_lloyd(&narrow, 8));
    let narrow_f64 = narrow.slice(s![..50_000, ..]).mapv(f64::from);
    report_speedup(Float32Copy, "k-means++, float64 50,000 × 10, k=30", || {
        drop(nucleate::kmeans_plusplus(&narrow_f64, 30, None, &Options::new()))
    });
    let repeated_rows = Array2::from_shape_fn(narrow.dim(), |(row, column)| narrow[[row % 29_989, column]]);
    report_speedup(MergeDuplicates, "Lloyd, 300,000 × 10, 10% distinct, k=64", || {
        run_lloyd(&repeated_rows, 64)
    });
    let half_equal = Array2::from_shape_fn(narrow.dim(), |(row, column)| narrow[[row % 2 * row, column]]);
    report_speedup(HideDuplicates, "Predict, 200,000 × 10, 50% duplicates, k=200", || {
        run_predict(&half_equal, 200_000, 200)
    });

    let table = generate_mixture(100_000, 32, 100, 1.7);
    report_speedup(Int16, "Lloyd, 100,000 × 32, k=100", || run_lloyd(&table, 100));
    report_speedup(Int16Bounds, "Lloyd, 100,000 × 32, k=100", || run_lloyd(&table, 100));
    let unclustered = generate_mixture(100_000, 5, 1, 0.0);
    report_speedup(Int16Bounds, "Lloyd, 100,000 × 5, k=150", || run_lloyd(&unclustered, 150));
    let planar = generate_mixture(500_000, 2, 300, 100.0);
    report_speedup(Bounds, "Lloyd, 500,000 × 2, k=1,000", || run_lloyd(&planar, 1000));
    report_speedup(Groups, "Lloyd, 500,000 × 2, k=1,000", || run_lloyd(&planar, 1000));
    report_speedup(Neighbors, "Lloyd, 500,000 × 2, k=400", || run_lloyd(&planar, 400));
}

fn benchmark_long_rows() {
    let tall = generate_mixture(250_000, 256, 40, 0.4);
    report_speedup(PartialInt16Copy, "Lloyd, 250,000 × 256, k=20", || run_lloyd(&tall, 20));
    report_speedup(Int16Shortlist, "Lloyd, 20,000 × 256, k=100", || {
        run_lloyd(&tall.slice(s![..20_000, ..]), 100)
    });

    let wide = generate_mixture(20_000, 784, 40, 0.2);
    for mechanism in [Elkan, Int8, Int8Copy] {
        report_speedup(mechanism, "Lloyd, 20,000 × 784, k=200", || run_lloyd(&wide, 200));
    }
    for mechanism in [Int16Shortlist, Int8CenterErrors] {
        report_speedup(mechanism, "Predict, 15,000 × 784, k=100", || run_predict(&wide, 15_000, 100));
    }
    report_speedup(Int8CenterErrors, "Predict, 15,000 × 784, k=500", || run_predict(&wide, 15_000, 500));
    let diffuse = generate_mixture(10_000, 1500, 400, 0.2);
    report_speedup(Int16Shortlist, "Predict, 9,000 × 1,500, k=40", || run_predict(&diffuse, 9_000, 40));
    let low_rank = generate_mixture(31_000, 12, 1, 0.0).dot(&generate_mixture(12, 256, 1, 0.0));
    report_speedup(Projection, "Predict, 30,000 × 256 of rank 12, k=1,000", || {
        run_predict(&low_rank, 30_000, 1000)
    });
    report_speedup(Projection, "k-means++, 31,000 × 256 of rank 12, k=1,000", || {
        drop(nucleate::kmeans_plusplus(&low_rank, 1000, None, &Options::new()))
    });
    report_speedup(Projection, "Fast effort, 31,000 × 256 of rank 12, k=1,000", || {
        KMeans::new(1000).effort(Effort::Fast).fit(&low_rank).unwrap();
    });
    report_speedup(Projection, "Equal sizes, 31,000 × 256 of rank 12, k=500", || {
        BalancedKMeans::new(500).init(Init::First).max_iter(5).fit(&low_rank).unwrap();
    });
    report_speedup(RowMajor, "Predict, 15,000 × 784, k=4", || run_predict(&wide, 15_000, 4));
    report_speedup(SmallQuery, "Predict, 1 × 784, k=256", || run_predict(&wide, 1, 256));
    let column_major = wide.t().as_standard_layout().into_owned().reversed_axes();
    report_speedup(Repack, "Lloyd, column-major 20,000 × 784, k=50", || run_lloyd(&column_major, 50));
}

fn main() {
    let level = nucleate::simd_level().unwrap();
    println!("| Mechanism | Task, at SIMD level {level} | Speedup |\n| --- | --- | --- |");
    benchmark_short_rows();
    benchmark_long_rows();
    benchmark_sparse_rows();
}
