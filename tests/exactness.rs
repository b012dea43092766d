//! Checks that every optimized path gives the same result as the naive algorithm.

mod common;

use common::{
    DATA_KINDS, DataKind, compute_squared_distance, find_nearest_center, generate_data, make_seeded_config,
};
use ndarray::{Array2, ArrayView2, s};
use nucleate::{Csr, Effort, Float, Init, Input, KMeans, Metric, Model, Options};
use proptest::prelude::*;
use proptest::sample::select;

fn assert_nearest_labels(x: &Array2<f64>, centers: &Array2<f64>, labels: &[u32]) {
    for (index, (row, &label)) in x.outer_iter().zip(labels).enumerate() {
        let (best, min_distance) = find_nearest_center(row, centers);
        let assigned_distance = compute_squared_distance(row, centers.row(label as usize));
        assert!(
            assigned_distance <= min_distance * (1.0 + 1e-12),
            "row {index}: expected {best} at {min_distance}, got {label} at {assigned_distance}"
        );
        assert!(
            label == best || centers.row(label as usize) != centers.row(best as usize),
            "row {index}: expected the lower index {best} among duplicate centers, got {label}"
        );
    }
}

fn assert_consistent_model<F: Float>(x: &Array2<f64>, input: &impl Input, model: &Model<F>) {
    let centers = model.centers.mapv(Into::into);
    assert_nearest_labels(x, &centers, &model.labels);
    assert!(model.labels == model.predict(input).unwrap());
    let inertia: f64 = x
        .outer_iter()
        .zip(&model.labels)
        .map(|(row, &c)| compute_squared_distance(row, centers.row(c as usize)))
        .sum();
    assert!(
        (model.inertia - inertia).abs() <= 1e-10 * inertia,
        "expected inertia {inertia}, got {}",
        model.inertia
    );
}

/// `(row_count, dim, k)` triples that together cover every assignment plan: grid, single-group and
/// multi-group bounds, with and without quantized codes, and strip and row-major layouts.
const SHAPES: [(usize, usize, usize); 16] = [
    (203, 739, 22),
    (601, 96, 2),
    (6007, 5, 1030),
    (2309, 140, 70),
    (2060, 170, 200),
    (4500, 301, 7),
    (9001, 1, 17),
    (12_007, 3, 21),
    (3001, 2, 401),
    (2500, 7, 5),
    (7000, 13, 13),
    (2203, 17, 45),
    (2100, 19, 391),
    (2111, 50, 3),
    (2049, 97, 101),
    (300, 131, 67),
];

proptest! {
    #![proptest_config(make_seeded_config(48))]

    #[test]
    fn lloyd_agrees_with_the_naive_algorithm(
        row_count in 40..1500usize, dim in 1..70usize, k in 1..20usize, seed: u64, weighted: bool,
        tol in select(vec![0.0, 1e-4, 1e-2]), max_iter in select(vec![1, 3, 300]),
    ) {
        let x = generate_data(DataKind::Blobs, row_count, dim, seed);
        let weights: Vec<f64> = (0..row_count).map(|row| if weighted { 0.5 + (row % 7) as f64 } else { 1.0 }).collect();
        let initial_centers = x.slice(s![..k, ..]).to_owned();
        let expected = common::run_lloyd(&x, &weights, initial_centers.clone(), max_iter, tol);
        prop_assume!(expected.is_some());
        let (centers, labels, n_iter) = expected.unwrap();
        let builder = KMeans::new(k).init(Init::Centers(&initial_centers)).max_iter(max_iter).tol(tol);
        let model = if weighted { builder.weights(&weights) } else { builder }.fit(&x).unwrap();
        prop_assert_eq!((model.n_iter, model.labels), (n_iter, labels));
        prop_assert!((model.centers - centers).iter().all(|difference| difference.abs() < 1e-11));
    }

    #[test]
    fn pruned_and_filtered_labels_are_the_nearest(
        kind in select(DATA_KINDS.to_vec()),
        (row_count, dim, k) in select(SHAPES.to_vec()),
        iterations in 1..25usize,
        seed: u64,
        is_f32: bool,
    ) {
        let x = generate_data(kind, row_count, dim, seed);
        let builder = KMeans::new(k).init(Init::First).effort(Effort::Plain).max_iter(iterations).tol(0.0);
        if is_f32 {
            let x_f32 = x.mapv(|value| value as f32);
            assert_consistent_model(&x_f32.mapv(f64::from), &x_f32, &builder.fit(&x_f32).unwrap());
        } else {
            assert_consistent_model(&x, &x, &builder.fit(&x).unwrap());
        }
    }

    #[test]
    fn local_search_returns_consistent_model(
        kind in select(DATA_KINDS.to_vec()),
        (row_count, dim, k) in select(SHAPES.to_vec()),
        effort in select(vec![Effort::Auto, Effort::Fast]),
        seed: u64,
    ) {
        let x = generate_data(kind, row_count.min(7000), dim, seed);
        assert_consistent_model(&x, &x, &KMeans::new(k.min(64)).effort(effort).seed(seed).fit(&x).unwrap());
    }

    #[test]
    fn sparse_labels_are_the_nearest(kind in select(DATA_KINDS.to_vec()), dim in 1..90usize, k in 1..70usize, iterations in 1..12usize, seed: u64) {
        let x = generate_data(kind, 500, dim, seed);
        let (starts, columns, values) = common::to_csr_parts(&x);
        let sparse = Csr::new(dim, &starts, &columns, &values).unwrap();
        assert_consistent_model(&x, &sparse, &KMeans::new(k).effort(Effort::Plain).max_iter(iterations).seed(seed).fit(&sparse).unwrap());
    }

    #[test]
    fn exact_ties_go_to_the_lower_index(row_count in 1..900usize, dim in 1..60usize, k in 1..300usize, seed: u64) {
        let x = generate_data(DataKind::Lattice, row_count, dim, seed);
        let centers = generate_data(DataKind::Lattice, k, dim, seed);
        let (labels, distances) = nucleate::assign(&x, &centers, &Options::new()).unwrap();
        let expected: Vec<(u32, f64)> = x.outer_iter().map(|row| find_nearest_center(row, &centers)).collect();
        prop_assert_eq!(labels.into_iter().zip(distances).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn rows_near_a_boundary_get_the_nearest_label(
        kind in select(DATA_KINDS.to_vec()),
        (dim, k) in select(vec![(2, 17), (9, 130), (33, 20), (150, 24), (150, 70), (140, 135), (112, 3), (333, 10)]),
        scale in select(vec![1.0, 0.05]), seed: u64,
    ) {
        let centers = generate_data(kind, k, dim, seed) * scale;
        let x = common::move_near_boundaries(generate_data(kind, 4200 + 32 * k, dim, seed), &centers);
        assert_nearest_labels(&x, &centers, &nucleate::predict(&x, &centers, &Options::new()).unwrap());
    }

    #[test]
    fn sparse_rows_near_a_boundary_get_the_nearest_label(
        kind in select(DATA_KINDS.to_vec()),
        dim in 3..150usize,
        k in select(vec![2, 9, 17, 32, 33, 70]),
        seed: u64,
    ) {
        let centers = generate_data(kind, k, dim, seed);
        let x = common::move_near_boundaries(generate_data(kind, 700, dim, seed), &centers);
        let (starts, columns, values) = common::to_csr_parts(&x);
        let sparse = Csr::new(dim, &starts, &columns, &values).unwrap();
        assert_nearest_labels(&x, &centers, &nucleate::predict(&sparse, &centers, &Options::new()).unwrap());
    }

    #[test]
    fn high_dimensional_rows_get_the_nearest_of_near_duplicate_centers(
        kind in select(DATA_KINDS.to_vec()),
        dim in 47..140usize,
        copy_count in 2..8usize,
        noise_exponent in -9..-2i32,
        seed: u64,
    ) {
        let base_centers = generate_data(kind, 42, dim, seed);
        let noise = generate_data(DataKind::Lattice, 42, dim, !seed);
        let centers = Array2::from_shape_fn((42, dim), |(i, j)| base_centers[[i / copy_count, j]] + noise[[i, j]] * 10f64.powi(noise_exponent));
        let x = generate_data(kind, 5600, dim, seed);
        assert_nearest_labels(&x, &centers, &nucleate::predict(&x, &centers, &Options::new()).unwrap());
    }

    #[test]
    fn small_query_returns_the_nearest_center(
        kind in select(DATA_KINDS.to_vec()),
        dim in select(vec![3, 16, 37, 256, 331]),
        k in select(vec![5, 33, 530]),
        offset in 0..16usize,
        seed: u64,
    ) {
        let buffer = generate_data(kind, k + 5, dim, seed).mapv(|value| value as f32);
        let values = &buffer.as_slice().unwrap()[offset.min(dim)..];
        let centers = ArrayView2::from_shape((k, dim), &values[..k * dim]).unwrap();
        let x = ArrayView2::from_shape((4, dim), &values[k * dim..][..4 * dim]).unwrap();
        let labels = nucleate::predict(&x, &centers, &Options::new().finite_centers(true)).unwrap();
        assert_nearest_labels(&x.mapv(f64::from), &centers.mapv(f64::from), &labels);
    }

    #[test]
    fn column_major_input_gives_identical_model(
        kind in select(DATA_KINDS.to_vec()),
        (row_count, dim, k) in select(SHAPES.to_vec()),
        is_f32: bool,
        seed: u64,
    ) {
        fn assert_same_fit<F: Float<Float = F>>(x: Array2<F>, builder: KMeans) {
            let column_major = x.t().as_standard_layout().into_owned().reversed_axes();
            assert!(builder.fit(&x).unwrap() == builder.fit(&column_major).unwrap());
        }
        let x = generate_data(kind, row_count.min(2500), dim, seed);
        let builder = KMeans::new(k.min(40)).seed(seed);
        if is_f32 { assert_same_fit(x.mapv(|value| value as f32), builder) } else { assert_same_fit(x, builder) }
    }

    #[test]
    fn labels_are_exact_for_centers_of_any_magnitude(exponent in -140..140i32, outlier_exponent in 0..40i32, seed: u64) {
        let x = generate_data(DataKind::Blobs, 300, 15, seed) * 10f64.powi(exponent.min(100));
        let mut centers = x.slice(s![..70, ..]).to_owned();
        centers.row_mut(3).mapv_inplace(|value| value * 10f64.powi(outlier_exponent));
        assert_nearest_labels(&x, &centers, &nucleate::predict(&x, &centers, &Options::new()).unwrap());
    }
}

#[test]
fn high_dimensional_zero_rows_get_label_zero_under_cosine() {
    let mut x = generate_data(DataKind::Blobs, 3000, 64, 0);
    x.slice_mut(s![5..;101, ..]).fill(0.0);
    for seed in 0..8 {
        let model =
            KMeans::new(2).metric(Metric::Cosine).seed(seed).fit(&x.mapv(|value| value as f32)).unwrap();
        assert!(model.labels[5..].iter().step_by(101).all(|&label| label == 0), "seed {seed}");
    }
}

#[test]
fn reassigned_outlier_leaves_no_rounding_error_in_cluster_sum() {
    // Row 3 is first assigned to cluster 0, and moves to cluster 1 after the first center update.
    let x = ndarray::array![[0.1_f64], [0.2], [0.3], [1e17], [1.4e17]];
    let initial_centers = ndarray::array![[0.0], [2.2e17]];
    let model = KMeans::new(2).init(Init::Centers(&initial_centers)).tol(0.0).fit(&x).unwrap();
    assert_eq!(model.labels, [0, 0, 0, 1, 1]);
    assert!((model.centers[[0, 0]] - 0.2_f64).abs() < 1e-15);
}
