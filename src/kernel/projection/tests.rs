//! Tests the bounds of the projection against float64 distances.
//!
//! The residuals of all test points are parallel. The exact lower bound then equals the distance, so only the
//! error terms keep the computed bound below it.

use super::basis::{Basis, MAX_ORTHONORMALITY_ERROR};
use super::pairs::{bound_distance, count_row_lines, normalize_rows};
use super::search::TreeSearch;
use super::tree::CenterTree;
use super::{count_point_values, get_squared_norm};
use crate::kernel::LANES;
use crate::kernel::error_bound::to_upper_bound;
use crate::kernel::f64::vector;
use crate::kernel::layout::{self, CacheLine};
use crate::kernel::normalization::{Normalization, Precision};
use crate::kernel::scorer::float32;
use crate::kernel::tile::{Rows, Tile, get_index_range};
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::runtime::rng::Rng;
use rand::{RngExt, SeedableRng};

/// Enough centers for a tree of four leaves and a partial last panel.
const K: usize = 100;

#[derive(Clone, Copy, Debug)]
struct Distribution {
    dim: usize,
    direction_count: usize,
    /// The coordinates are within `spread` of a random mean, which is within `offset` of the origin.
    offset: f64,
    spread: f64,
    /// The maximum norm of a residual.
    residual: f64,
    /// The relative error of each stored direction.
    perturbation: f64,
}

const NEAR_ORIGIN: Distribution =
    Distribution { dim: 70, direction_count: 12, offset: 0.0, spread: 1.0, residual: 1.0, perturbation: 0.0 };

/// One strip of rows and `K` centers, which need no normalization.
struct TestCase {
    rows: Matrix,
    centers: Matrix,
    /// The projected rows.
    strip: Vec<CacheLine>,
    tree: CenterTree,
}

/// Returns `count` orthonormal rows: the first rows of a random Householder reflection.
fn generate_orthonormal_rows(count: usize, dim: usize, rng: &mut Rng) -> Matrix {
    let mut normal: Vec<f64> = (0..dim).map(|_| rng.random_range(-1.0..1.0)).collect();
    vector::normalize(&mut normal);
    let mut rows = Matrix::zeros(count, dim).unwrap();
    for (index, row) in rows.rows_mut().enumerate() {
        row[index] = 1.0;
        vector::add_scaled(&normal, -2.0 * normal[index], row);
    }
    rows
}

fn allocate_lines(count: usize) -> Vec<CacheLine> {
    vec![CacheLine([0; LANES]); count]
}

fn to_tile(points: &Matrix) -> Tile<'_> {
    Tile::F64(Rows {
        values: &points.values,
        dim: points.dim,
        ids: get_index_range(points.len()),
        len: points.len(),
    })
}

fn make_normalization(dim: usize) -> Normalization {
    Normalization::new(vec![0.0; dim], 0.0, Precision::Double)
}

fn project_points(basis: &Basis, points: &Matrix) -> Vec<CacheLine> {
    let strip_count = points.len().div_ceil(LANES);
    let mut strips = allocate_lines(strip_count * float32::strip_len(points.dim));
    layout::load_floats(&to_tile(points), &make_normalization(points.dim), &mut strips);
    let mut projected = allocate_lines(strip_count * count_point_values(basis.direction_count()));
    basis.project_strips(&strips, &mut projected);
    projected
}

impl Distribution {
    fn generate_case(self, seed: u64) -> TestCase {
        let rng = &mut Rng::seed_from_u64(seed);
        let axes = generate_orthonormal_rows(self.direction_count + 1, self.dim, rng);
        let mean: Vec<f64> =
            (0..self.direction_count).map(|_| self.offset * rng.random_range(-1.0..1.0)).collect();
        let [rows, centers] = [LANES, K].map(|count| {
            let mut points = Matrix::zeros(count, self.dim).unwrap();
            for point in points.rows_mut() {
                for (axis, mean) in axes.rows().zip(&mean) {
                    vector::add_scaled(axis, mean + self.spread * rng.random_range(-1.0..1.0), point);
                }
                vector::add_scaled(
                    axes.row(self.direction_count),
                    self.residual * rng.random::<f64>(),
                    point,
                );
            }
            points
        });
        let mut directions = Matrix::from_rows(self.dim, axes.rows().take(self.direction_count)).unwrap();
        for direction in directions.rows_mut() {
            let axis = axes.row(rng.random_range(0..self.direction_count));
            vector::add_scaled(axis, self.perturbation * rng.random_range(-1.0..1.0), direction);
        }
        let basis = Basis::pack(&directions).unwrap().unwrap();
        let point_len = count_point_values(self.direction_count);
        let mut points = vec![0.0_f32; K * point_len];
        layout::store_words(
            &project_points(&basis, &centers),
            point_len,
            bytemuck::cast_slice_mut(&mut points),
        );
        let tree = CenterTree::build(&basis, &mut points, get_index_range(K), &Exec::default()).unwrap();
        TestCase { strip: project_points(&basis, &rows), rows, centers, tree }
    }
}

impl TestCase {
    fn compute_distance(&self, lane: usize, center: u32) -> f64 {
        let pairs = self.rows.row(lane).iter().zip(self.centers.row(center as usize));
        pairs.map(|(x, c)| (x - c) * (x - c)).sum::<f64>().sqrt()
    }

    /// Returns the candidates within `cutoffs`, with no center set aside as the best.
    fn list_candidates(&self, cutoffs: [f32; LANES]) -> TreeSearch {
        let mut search = TreeSearch::default();
        search.set_best_centers([u32::MAX; LANES]);
        search.list_candidates(&self.tree, &self.strip, &cutoffs);
        search
    }

    /// Asserts lower <= distance for every pair, and returns the minimum ratio of the two.
    fn check_lower_bounds(&self) -> f64 {
        let mut min_ratio = f64::INFINITY;
        for (lane, candidates) in self.list_candidates([f32::INFINITY; LANES]).candidates.iter().enumerate() {
            assert_eq!(candidates.len(), K);
            for candidate in candidates {
                let distance = self.compute_distance(lane, candidate.center);
                assert!(f64::from(candidate.lower) <= distance, "{} <= {distance}", candidate.lower);
                min_ratio = min_ratio.min(f64::from(candidate.lower) / distance);
            }
        }
        min_ratio
    }

    /// Asserts that neither a box nor a threshold excludes `center` if the cutoff of one row is its distance.
    fn check_center_at_cutoff(&self, center: u32) {
        let lane = center as usize % LANES;
        let mut cutoffs = [0.0; LANES];
        cutoffs[lane] = to_upper_bound(self.compute_distance(lane, center).powi(2), 1.0);
        assert!(self.list_candidates(cutoffs).candidates[lane].iter().any(|listed| listed.center == center));
    }

    fn check_pair_bounds(&self) {
        let row_lines = count_row_lines(self.rows.dim);
        let [rows, centers] = [&self.rows, &self.centers].map(|points| {
            let mut lines = allocate_lines(points.len() * row_lines);
            normalize_rows(&to_tile(points), &make_normalization(points.dim), &mut lines);
            lines
        });
        for (lane, row) in rows.chunks(row_lines).enumerate() {
            for (index, center) in (0..).zip(centers.chunks(row_lines)) {
                let [lower, upper] =
                    bound_distance(row, get_squared_norm(&self.strip, lane), center).map(f64::from);
                let distance = self.compute_distance(lane, index);
                assert!(lower <= distance && distance <= upper, "{lower} <= {distance} <= {upper}");
            }
        }
    }
}

#[test]
fn bounds_hold_for_every_offset_scale_and_perturbation() {
    let mut seed = 0;
    for (dim, direction_count) in [(13, 6), (70, 12), (300, 48)] {
        for perturbation in [0.0, MAX_ORTHONORMALITY_ERROR / 20.0] {
            for (offset, residual) in
                [(0.0, 1.0), (0.0, 0.0), (30.0, 0.0), (1e3, 1.0), (1e3, 1e3), (1e7, 1.0)]
            {
                // Squares underflow at the first scale. At the last two, rows and then centers are out of
                // range.
                for spread in [1e-22, 1.0, 1e9, 1e17, 1e19] {
                    let [offset, residual] = [offset, residual].map(|value| value * spread);
                    seed += 1;
                    let case = Distribution { dim, direction_count, offset, spread, residual, perturbation }
                        .generate_case(seed);
                    case.check_lower_bounds();
                    case.check_pair_bounds();
                    (0..K as u32).step_by(7).for_each(|center| case.check_center_at_cutoff(center));
                }
            }
        }
    }
}

#[test]
fn lower_bound_is_tight_near_the_origin() {
    let min_ratio = NEAR_ORIGIN.generate_case(0).check_lower_bounds();
    assert!(min_ratio > 0.999, "{min_ratio}");
}

#[test]
fn best_centers_are_the_nearest_if_the_bound_is_tight() {
    let case = NEAR_ORIGIN.generate_case(1);
    let mut search = TreeSearch::default();
    search.find_best_centers(&case.tree, &case.strip, 3, std::iter::empty());
    for lane in 0..LANES {
        let mut expected = get_index_range(K).to_vec();
        expected.sort_by(|&a, &b| case.compute_distance(lane, a).total_cmp(&case.compute_distance(lane, b)));
        assert_eq!(search.iter_best_centers(lane).collect::<Vec<_>>(), expected[..3]);
    }
}

#[test]
fn basis_accepts_zero_directions_and_rejects_dependent_ones() {
    let mut directions = generate_orthonormal_rows(6, 20, &mut Rng::seed_from_u64(0));
    directions.row_mut(2).fill(0.0);
    assert!(Basis::pack(&directions).unwrap().is_some());
    let (first, third) = directions.two_rows_mut(0, 2);
    third.copy_from_slice(first);
    assert!(Basis::pack(&directions).unwrap().is_none());
}
