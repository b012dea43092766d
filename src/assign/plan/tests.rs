//! Checks the invariants of the planner.

use super::*;

fn make_shape(n_rows: usize, dim: usize, k: usize) -> Shape {
    let cost_model =
        CostModel { int16_rate: 64.0, int8_cost: Some(0.8), listed_pair_cost: 5.0, switched_off: None };
    Shape { n_rows, dim, k, dataset_rows: n_rows, storage: Storage::Memory, is_reread: true, cost_model }
}

fn generate_shapes() -> impl Iterator<Item = Shape> {
    let dims = [1, 3, 16, 50, 130, 800, 5000];
    let sizes = [(100, 3), (5000, 10), (100_000, 100), (100_000, 500), (3_000_000, 5000)];
    dims.into_iter().flat_map(move |dim| sizes.map(|(n_rows, k)| make_shape(n_rows, dim, k)))
}

const USAGES: [Usage; 8] = [
    Usage::Once,
    Usage::Iterate,
    Usage::TopK,
    Usage::Prices { is_repeated: false },
    Usage::Prices { is_repeated: true },
    Usage::Estimate,
    Usage::Seeding { seed_count: 1, total_seeds: 100 },
    Usage::Seeding { seed_count: 50, total_seeds: 100 },
];

#[test]
fn plan_stays_within_memory_budget() {
    for (shape, usage) in generate_shapes().flat_map(|shape| USAGES.map(|usage| (shape, usage))) {
        for available_bytes in [0, 1 << 20, 1 << 26, 1 << 30] {
            let plan = create_plan(shape, usage, ScorerStats::default(), available_bytes);
            let shared = if plan.scorer == ScorerKind::Int8 {
                shape.compute_copy_bytes(plan.scorer, plan.copied_rows)
            } else {
                0
            };
            assert!(
                plan.compute_private_bytes(&shape) + shared <= available_bytes,
                "{shape:?} {usage:?} {plan:?}"
            );
        }
    }
}

#[test]
fn scorer_is_independent_of_memory_when_scores_are_read() {
    for (shape, &usage) in
        generate_shapes().flat_map(|shape| USAGES[3..].iter().map(move |usage| (shape, usage)))
    {
        let unlimited = create_plan(
            shape,
            usage,
            ScorerStats { has_int8_copy: true, ..ScorerStats::default() },
            usize::MAX,
        );
        let limited =
            create_plan(Shape { storage: Storage::File, ..shape }, usage, ScorerStats::default(), 0);
        assert_eq!(
            (unlimited.scorer, unlimited.group_size),
            (limited.scorer, limited.group_size),
            "{shape:?} {usage:?}"
        );
    }
}

#[test]
fn top_k_plan_has_bounds_one_group_and_no_copy() {
    for shape in generate_shapes() {
        let plan = create_plan(shape, Usage::TopK, ScorerStats::default(), usize::MAX);
        assert_ne!(plan.scorer, ScorerKind::Int16, "{shape:?}");
        assert!(plan.group_size >= shape.k && plan.copied_rows == 0, "{shape:?} {plan:?}");
    }
}

#[test]
fn scorer_stats_change_selected_scorer() {
    let scorer = |stats| create_plan(make_shape(100_000, 32, 384), Usage::Iterate, stats, usize::MAX).scorer;
    assert_eq!(scorer(ScorerStats::default()), ScorerKind::Int16);
    assert_eq!(
        scorer(ScorerStats { active_fraction: Some(0.0), ..ScorerStats::default() }),
        ScorerKind::Int8
    );
    assert_eq!(
        scorer(ScorerStats { int16_overhead: Some(1.0), int8_overhead: Some(1.0), ..ScorerStats::default() }),
        ScorerKind::Float32
    );
}

#[test]
fn wide_rows_get_the_smallest_groups_that_fit() {
    let shape = make_shape(100_000, 800, 512);
    let copy_bytes = shape.compute_copy_bytes(ScorerKind::Int8, shape.n_rows);
    let plan_with_bytes_per_row = |bytes: usize| {
        let plan =
            create_plan(shape, Usage::Iterate, ScorerStats::default(), copy_bytes + bytes * shape.n_rows);
        (plan.pruning == Pruning::Elkan).then_some(plan.group_size)
    };
    assert_eq!([1024, 1023, 256, 255].map(plan_with_bytes_per_row), [Some(1), Some(2), Some(4), None]);
}

#[test]
fn partial_int8_copy_leaves_memory_for_bounds() {
    let shape = make_shape(100_000, 800, 64);
    let plan = create_plan(shape, Usage::Iterate, ScorerStats::default(), 500 * shape.n_rows);
    assert_eq!((plan.pruning, plan.group_size), (Pruning::Elkan, 1));
    assert!((1..shape.n_rows).contains(&plan.copied_rows), "{plan:?}");
}

#[test]
fn single_pass_over_long_rows_prefers_int8_unless_it_reranks_often() {
    let mut shape = make_shape(100_000, 1280, 120);
    shape.cost_model.int16_rate = tuning::INT16_RATE_256_BITS;
    let select_scorer = |int8_overhead| {
        create_plan(shape, Usage::Once, ScorerStats { int8_overhead, ..ScorerStats::default() }, 0).scorer
    };
    assert_eq!(select_scorer(None), ScorerKind::Int8);
    assert_eq!(select_scorer(Some(0.2)), ScorerKind::Int8);
    assert_eq!(select_scorer(Some(0.4)), ScorerKind::Int16);
}

#[test]
fn int16_keeps_bounds_only_if_a_pass_is_long_enough() {
    let select_plan = |k| {
        let plan = create_plan(make_shape(10_000, 32, k), Usage::Iterate, ScorerStats::default(), usize::MAX);
        (plan.scorer, plan.pruning)
    };
    assert_eq!(select_plan(4), (ScorerKind::Int16, Pruning::None));
    assert_eq!(select_plan(100), (ScorerKind::Int16, Pruning::Yinyang));
}
