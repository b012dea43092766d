//! Times each kernel through the public call that it dominates: `cargo bench`. One item is one row-center
//! pair.

use divan::{Bencher, counter::ItemsCount};
use ndarray::{Array2, s};
use nucleate::{Csr, Init, KMeans, Options};
use rand::{RngExt, SeedableRng};

/// `(n_rows, dim, k)`. The shapes cover the int16, float32 and int8 scorers.
const SHAPES: [(usize, usize, usize); 6] = [
    (200_000, 3, 64),
    (100_000, 32, 50),
    (20_000, 784, 10),
    (100_000, 16, 256),
    (20_000, 128, 1024),
    (20_000, 768, 512),
];

fn main() {
    divan::main();
}

fn run_benchmark<T>(
    bencher: Bencher,
    (n_rows, dim, k): (usize, usize, usize),
    task: impl Fn(&Array2<f32>, &Array2<f32>) -> T,
) {
    let mut rng = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(0);
    let x = Array2::from_shape_simple_fn((n_rows, dim), || rng.random());
    let centers = x.slice(s![..k, ..]).to_owned();
    bencher.counter(ItemsCount::new(n_rows * k)).bench_local(|| task(&x, &centers));
}

#[divan::bench(args = SHAPES, max_time = 1)]
fn bench_predict(bencher: Bencher, shape: (usize, usize, usize)) {
    run_benchmark(bencher, shape, |x, centers| nucleate::predict(x, centers, &Options::new()).unwrap());
}

#[divan::bench(args = SHAPES, max_time = 1)]
fn bench_transform(bencher: Bencher, shape: (usize, usize, usize)) {
    run_benchmark(bencher, shape, |x, centers| nucleate::transform(x, centers, &Options::new()).unwrap());
}

#[divan::bench(args = SHAPES, max_time = 1)]
fn bench_kmeans_plusplus(bencher: Bencher, shape: (usize, usize, usize)) {
    run_benchmark(bencher, shape, |x, _| {
        nucleate::kmeans_plusplus(x, shape.2, None, &Options::new()).unwrap()
    });
}

#[divan::bench(args = SHAPES, max_time = 1)]
fn bench_ten_lloyd_iterations(bencher: Bencher, shape: (usize, usize, usize)) {
    let builder =
        KMeans::new(shape.2).init(Init::First).effort(nucleate::Effort::Plain).max_iter(10).tol(0.0);
    run_benchmark(bencher, shape, |x, _| builder.fit(x).unwrap());
}

#[divan::bench(args = [4, 20, 100], max_time = 1)]
fn bench_sparse_predict(bencher: Bencher, k: usize) {
    let n_rows = 20_000;
    let dim = 30_000;
    let entries_per_row = 100;
    let row_offsets: Vec<u32> = (0..=n_rows).map(|row| row * entries_per_row).collect();
    let columns: Vec<u32> =
        (0..n_rows * entries_per_row).map(|entry| entry % entries_per_row * 300 + entry * 7 % 299).collect();
    let values = vec![1.0_f32; columns.len()];
    let x = Csr::new(dim, &row_offsets, &columns, &values).unwrap();
    let centers = Array2::from_shape_fn((k, dim), |(center, column)| (center * column % 97) as f32 * 1e-4);
    bencher
        .counter(ItemsCount::new(n_rows as usize * k))
        .bench_local(|| nucleate::predict(&x, &centers, &Options::new()).unwrap());
}
