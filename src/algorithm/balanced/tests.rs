//! Tests the assignment against exhaustive search, and the steps that only rare inputs execute.

use super::allocation::{Allocation, Fragment, iter_row_fragments};
use super::limits::{Capacities, Supplies};
use super::rounding;
use crate::oracle::{self, make_seeded_config};
use crate::runtime::rng::Rng;
use crate::{Options, SizeLimits, assign_within};
use ndarray::Array2;
use proptest::prelude::*;
use rand::{RngExt, SeedableRng};

/// Returns lower and upper bounds, each within 2 of random loads that sum to `total`.
fn generate_bounds(total: i64, k: usize, rng: &mut Rng) -> (Vec<i64>, Vec<i64>) {
    let mut loads = vec![0; k];
    (0..total).for_each(|_| loads[rng.random_range(0..k)] += 1);
    let mut draw_bounds =
        |load: &i64| ((load - rng.random_range(0..3)).max(0), load + rng.random_range(0..3));
    loads.iter().map(&mut draw_bounds).unzip()
}

fn are_within_bounds(loads: &[i64], min_loads: &[i64], max_loads: &[i64]) -> bool {
    loads.iter().zip(min_loads.iter().zip(max_loads)).all(|(load, (min, max))| (min..=max).contains(&load))
}

fn compute_loads(labels: &[u32], k: usize, supplies: Supplies) -> Vec<i64> {
    let mut loads = vec![0; k];
    labels.iter().enumerate().for_each(|(row, &label)| loads[label as usize] += supplies.get(row));
    loads
}

/// `weights` must be integers.
fn to_supplies(weights: &[f64]) -> Supplies<'_> {
    Supplies::Weights { weights, unit: 1.0, scale: 1.0, max_supply: i64::MAX }
}

/// Returns an allocation and its row weights. Most rows are split, so that the fragments form cycles.
fn generate_split_rows(n_rows: usize, k: usize, rng: &mut Rng) -> (Allocation, Vec<f64>) {
    let mut allocation = Allocation { labels: vec![0; n_rows], fragments: Vec::new(), loads: vec![0; k] };
    let mut generate_row = |row: u32| {
        let mut fragments = Vec::new();
        let required_cluster = rng.random_range(0..k);
        for cluster in 0..k {
            if cluster == required_cluster || rng.random_bool(0.3) {
                fragments.push(Fragment { row, cluster: cluster as u32, amount: rng.random_range(1..10) });
            }
        }
        fragments.iter().for_each(|fragment| allocation.loads[fragment.cluster as usize] += fragment.amount);
        allocation.record_row(fragments.iter().copied());
        fragments.iter().map(|fragment| fragment.amount as f64).sum()
    };
    let weights = (0..n_rows as u32).map(&mut generate_row).collect();
    (allocation, weights)
}

/// Asserts that the fragments of each row sum to its supply, and those of each cluster to its load.
fn assert_flow_conservation(allocation: &Allocation, supplies: Supplies) {
    let mut loads = vec![0; allocation.loads.len()];
    for (row, &label) in allocation.labels.iter().enumerate() {
        let fragments = iter_row_fragments(row, label, &allocation.fragments, supplies);
        assert!(fragments.clone().all(|fragment| fragment.amount > 0));
        assert!(fragments.clone().any(|fragment| fragment.cluster == label));
        assert_eq!(fragments.clone().map(|fragment| fragment.amount).sum::<i64>(), supplies.get(row));
        fragments.for_each(|fragment| loads[fragment.cluster as usize] += fragment.amount);
    }
    assert_eq!(loads, allocation.loads);
}

proptest! {
    #![proptest_config(make_seeded_config(500))]

    #[test]
    fn assignment_cost_matches_exhaustive_search(n_rows in 1..=8_usize, k in 1..=3_usize, seed: u64) {
        let rng = &mut Rng::seed_from_u64(seed);
        // On a small integer grid, ties and duplicates are common, and sums of costs are exact.
        let mut generate_points =
            |count| Array2::from_shape_simple_fn((count, 2), || f64::from(rng.random_range(0..4)));
        let x = generate_points(n_rows);
        let centers = generate_points(k);
        let (min_loads, max_loads) = generate_bounds(n_rows as i64, k, rng);
        let is_feasible = |labels: &[u32]| {
            are_within_bounds(&compute_loads(labels, k, Supplies::Ones), &min_loads, &max_loads)
        };
        let compute_costs = |labels: &[u32]| -> Vec<f64> {
            (0..n_rows).map(|row| oracle::compute_squared_distance(x.row(row), centers.row(labels[row] as usize))).collect()
        };
        let base = k as u32;
        let digit_count = n_rows as u32;
        let min_cost = (0..base.pow(digit_count))
            .map(|code| (0..digit_count).map(|digit| code / base.pow(digit) % base).collect::<Vec<_>>())
            .filter(|labels| is_feasible(labels))
            .map(|labels| compute_costs(&labels).iter().sum())
            .fold(f64::INFINITY, f64::min);

        let [min, max] =
            [&min_loads, &max_loads].map(|loads| loads.iter().map(|&load| load as f64).collect::<Vec<_>>());
        let sizes = SizeLimits { min: Some(min[..].into()), max: Some(max[..].into()) };
        let (labels, distances) = assign_within(&x, &centers, sizes, &Options::new()).unwrap();
        prop_assert!(is_feasible(&labels));
        prop_assert_eq!(&distances, &compute_costs(&labels));
        prop_assert_eq!(distances.iter().sum::<f64>(), min_cost);
    }

    #[test]
    fn rounding_changes_each_load_by_less_than_one_row(n_rows in 1..30_usize, k in 1..12_usize, seed: u64) {
        let (mut allocation, weights) = generate_split_rows(n_rows, k, &mut Rng::seed_from_u64(seed));
        let supplies = to_supplies(&weights);
        let loads = allocation.loads.clone();
        let labels = allocation.labels.clone();
        let fragments = allocation.fragments.clone();
        rounding::round_split_rows(&mut allocation);
        assert_flow_conservation(&allocation, supplies);
        prop_assert_eq!(&allocation.loads, &loads);
        let split_row_count = allocation.fragments.chunk_by(|a, b| a.row == b.row).count();
        prop_assert!(split_row_count < k, "expected fewer than k={} split rows, got {}", k, split_row_count);
        for (row, &label) in allocation.labels.iter().enumerate() {
            let mut row_fragments = iter_row_fragments(row, labels[row], &fragments, supplies);
            prop_assert!(row_fragments.any(|fragment| fragment.cluster == label));
        }
        for (cluster, load) in compute_loads(&allocation.labels, k, supplies).into_iter().enumerate() {
            let in_cluster = fragments.iter().filter(|fragment| fragment.cluster as usize == cluster);
            let max_supply = in_cluster.map(|fragment| supplies.get(fragment.row as usize)).max();
            prop_assert!((load - loads[cluster]).abs() < max_supply.unwrap_or(1));
        }
    }

    #[test]
    fn force_feasibility_satisfies_the_bounds(n_rows in 1..30_usize, k in 1..12_usize, seed: u64) {
        let rng = &mut Rng::seed_from_u64(seed);
        let (mut allocation, weights) = generate_split_rows(n_rows, k, rng);
        let supplies = to_supplies(&weights);
        let total = allocation.loads.iter().sum();
        let (min_loads, max_loads) = generate_bounds(total, k, rng);
        let capacities = Capacities::from_bounds(min_loads, max_loads, total, supplies);
        allocation.force_feasibility(&capacities);
        assert_flow_conservation(&allocation, supplies);
        prop_assert!(are_within_bounds(&allocation.loads, &capacities.lower, &capacities.upper));
    }
}
