//! Checks every plan against a naive float64 oracle. `make test` runs these tests at each SIMD level.

use super::assigner::{Centers, Labels};
use super::plan::tuning::NEIGHBOR_COUNT;
use super::plan::{Plan, Pruning, ScorerKind};
use super::planned::create_assigner;
use super::prepared_plan::PreparedPlan;
use super::projection::ProjectedCenters;
use super::workspace::{FitData, Passes, Workspace};
use crate::data::{Dataset, moments};
use crate::kernel::f64::sum_accumulator::NO_CLUSTER;
use crate::kernel::projection::PANEL;
use crate::kernel::{ByteProducts, LANES, QUAD, detect_byte_products};
use crate::oracle::{self, DATA_KINDS, DataKind, make_seeded_config};
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::{Csr, Metric, Source};
use ndarray::{Array2, s};
use proptest::prelude::*;
use proptest::sample::select;

/// Returns every plan that the kernels support for `data`, including plans that the planner would not select.
fn list_supported_plans(data: &FitData, k: usize) -> Vec<Plan> {
    use ScorerKind::*;
    let scorers: &[(ScorerKind, Option<ScorerKind>)] = match data.is_sparse() {
        true => &[(SparseFloat32, None), (SparseInt16, None)],
        false => &[
            (Float32, None),
            (RowMajor, None),
            (Int8, Some(Float32)),
            (Int8, Some(RowMajor)),
            (Int16, Some(Float32)),
            (Int16, Some(RowMajor)),
        ],
    };
    let one_group = k.next_multiple_of(QUAD);
    let mut plans = Vec::new();
    for &(scorer, fallback) in scorers {
        for pruning in [Pruning::None, Pruning::Yinyang, Pruning::Neighbors] {
            for group_size in [one_group, (k / 3).max(1).next_multiple_of(QUAD)] {
                for copied_rows in [0, data.n_rows / 2 / LANES * LANES, data.n_rows] {
                    plans.push(Plan { scorer, fallback, pruning, group_size, copied_rows });
                }
            }
        }
    }
    plans.retain(|plan| {
        let is_row_major = plan.scorer == RowMajor || plan.fallback == Some(RowMajor);
        let supports_groups = matches!(plan.scorer, Float32 | Int8) && !is_row_major;
        (plan.group_size == one_group || supports_groups)
            && (plan.copied_rows == 0 || plan.fallback.is_some())
            && (!is_row_major || data.dim >= LANES)
            && (plan.scorer != Int8 || detect_byte_products() != ByteProducts::None)
            && (plan.pruning != Pruning::Neighbors || k > NEIGHBOR_COUNT)
    });
    if !data.is_sparse() && detect_byte_products() != ByteProducts::None {
        for (group_size, copied_rows) in [(1, data.n_rows), (1, 0), (2, data.n_rows / 2), (3, data.n_rows)] {
            plans.push(Plan {
                scorer: Int8,
                fallback: Some(Float32),
                pruning: Pruning::Elkan,
                group_size,
                copied_rows,
            });
        }
    }
    for direction_count in [PANEL, 4 * PANEL].into_iter().filter(|_| !data.is_sparse()) {
        let pruning = Pruning::Projection { direction_count };
        plans.push(Plan { scorer: Float32, fallback: None, pruning, group_size: one_group, copied_rows: 0 });
    }
    plans
}

/// Returns a sequence of center matrices with duplicates, their separation, small shifts and one large shift.
fn generate_center_sequence(kind: DataKind, k: usize, dim: usize, seed: u64) -> Vec<Array2<f64>> {
    let start = oracle::generate_data(kind, k, dim, seed);
    let target = oracle::generate_data(kind, k, dim, !seed);
    let interpolate = |fraction: f64| &start + &((&target - &start) * fraction);
    let mut with_duplicates = start.clone();
    with_duplicates.slice_mut(s![k / 2..k / 2 * 2, ..]).assign(&start.slice(s![..k / 2, ..]));
    let mut with_large_shift = interpolate(0.002);
    with_large_shift.row_mut(k / 3).assign(&target.row(0));
    vec![
        with_duplicates,
        start.clone(),
        interpolate(1e-9),
        interpolate(0.001),
        interpolate(0.002),
        with_large_shift,
        interpolate(0.05),
    ]
}

fn check_every_plan(source: &dyn Source, x: &Array2<f64>, steps: &[Array2<f64>]) {
    let exec = Exec::default();
    let k = steps[0].nrows();
    let mut dataset = Dataset::new(source, &exec, None, Metric::Euclidean);
    moments::prepare_for_fit(&mut dataset).unwrap();
    let expected: Vec<Vec<(u32, f64)>> = steps
        .iter()
        .map(|centers| x.outer_iter().map(|row| oracle::find_nearest_center(row, centers)).collect())
        .collect();
    for plan in list_supported_plans(&Workspace::new(&dataset, Passes::Few).bind_dataset(&dataset), k) {
        let workspace = Workspace::new(&dataset, Passes::Many { k });
        let data = workspace.bind_dataset(&dataset);
        let first_centers = &Matrix::from_array(&steps[0]).unwrap();
        // No int16 grid can be fitted if nearly all rows are identical.
        let Some(mut prepared) = PreparedPlan::new(data, first_centers, plan).unwrap() else { continue };
        if let Pruning::Projection { direction_count } = plan.pruning {
            prepared.projected = ProjectedCenters::new(&data, first_centers, &[], direction_count).unwrap();
        }
        let mut assigner =
            create_assigner(prepared.with_copies().unwrap().unwrap(), Labels::new(&data).unwrap()).unwrap();
        let mut replayed_labels = vec![NO_CLUSTER; x.nrows()];
        for (step, centers) in steps.iter().enumerate() {
            let before = steps[..step].last().into_iter().flat_map(|centers| centers.outer_iter());
            let squared_shifts: Vec<f64> = before
                .zip(centers.outer_iter())
                .map(|(old, new)| oracle::compute_squared_distance(old, new))
                .collect();
            let points = &Matrix::from_array(centers).unwrap();
            let run = assigner.assign(Centers { points, squared_shifts: &squared_shifts }, &mut |pass, _| {
                for block in 0..x.nrows().div_ceil(pass.block_len) {
                    (pass.label_block)(block)?.for_each(|moved| {
                        assert_eq!(
                            std::mem::replace(&mut replayed_labels[moved.row as usize], moved.to),
                            moved.from
                        )
                    });
                }
                Ok(())
            });
            run.unwrap();
            assert!(assigner.labels().as_slice() == replayed_labels, "{plan:?}, step {step}");
            for (row, (&label, &(best, min_squared))) in
                replayed_labels.iter().zip(&expected[step]).enumerate()
            {
                // The oracle sums in a different order, so it may resolve a near tie differently.
                let is_near_tie = || {
                    let assigned_center = centers.row(label as usize);
                    oracle::compute_squared_distance(x.row(row), assigned_center)
                        <= min_squared * (1.0 + 1e-13)
                        && assigned_center != centers.row(best as usize)
                };
                assert!(
                    label == best || is_near_tie(),
                    "{plan:?}, step {step}: expected label {best} for row {row}, got {label}"
                );
            }
        }
    }
}

proptest! {
    #![proptest_config(make_seeded_config(40))]

    #[test]
    fn every_dense_plan_matches_oracle(
        kind in select(DATA_KINDS.to_vec()),
        (n_rows, dim, k) in select(vec![(4900, 2, 23), (700, 5, 530), (4500, 17, 6), (1100, 50, 37), (333, 131, 70), (257, 300, 3), (150, 263, 61), (70, 20, 1)]),
        is_float32: bool,
        seed: u64,
    ) {
        let steps = generate_center_sequence(kind, k, dim, seed);
        let x = oracle::generate_data(kind, n_rows, dim, seed);
        let x = if k > 1 { oracle::move_near_boundaries(x, &steps[3]) } else { x };
        if is_float32 {
            let x_float32 = x.mapv(|value| value as f32);
            check_every_plan(&x_float32, &x_float32.mapv(f64::from), &steps);
        } else {
            check_every_plan(&x, &x, &steps);
        }
    }

    #[test]
    fn every_sparse_plan_matches_oracle(
        kind in select(DATA_KINDS.to_vec()), dim in 1..90usize, k in select(vec![2, 3, 9, 17, 40, 270]), seed: u64,
    ) {
        let steps = generate_center_sequence(kind, k, dim, seed);
        let x = oracle::move_near_boundaries(oracle::generate_data(kind, 300, dim, seed), &steps[3]);
        let (starts, columns, values) = oracle::to_csr_parts(&x);
        check_every_plan(&Csr::new(dim, &starts, &columns, &values).unwrap(), &x, &steps);
    }
}
