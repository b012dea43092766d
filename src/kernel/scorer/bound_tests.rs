//! Tests the error bounds of each scorer against float64 distances.
//!
//! A very loose bound would pass any validity test. Each test therefore also asserts tightness: on some row,
//! the actual error exceeds half of the error that the bound allows.

use super::float32::{self, Float32Centers};
use super::int8::{ErrorGranularity, Int8Centers};
use super::int8_codes::{self, Operand};
use super::int16::{self, GridBounds, GridRows, Int16Centers};
use super::listed_pairs::PairCenters;
use super::quantize_rows::{self, RowFormat};
use super::row_major::RowMajorCenters;
use super::sparse::{SparseBuffers, SparseCenters, TableElementType};
use crate::kernel::error_bound::{ErrorBound, SPAN};
use crate::kernel::layout::{self, CacheLine, Slots};
use crate::kernel::normalization::{Normalization, Precision};
use crate::kernel::query::shortlist::Shortlist;
use crate::kernel::query::top1::{self, BestCandidates, PackedCenters, Query};
use crate::kernel::tile::{Rows, SparseRows, Tile, Values, get_index_range};
use crate::kernel::{ByteProducts, LANES, Lanes, PrefetchRange, TILE, detect_byte_products, simd};
use crate::oracle;
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::runtime::rng::Rng;
use fearless_simd::{f32x16, i32x16, prelude::*};
use ndarray::Array2;
use rand::{RngExt, SeedableRng};

const K: usize = 3;
const SLOTS: Slots = Slots { centers: &[0, 1, 2, 2], masked: &[3], group_size: 4 };

/// A tile of rows and `K` centers that need no normalization.
struct TestCase {
    x: Array2<f64>,
    centers: Array2<f64>,
}

/// Uniform points within `spread` of a random mean, which is within `offset` of the origin in each column.
#[derive(Clone, Copy)]
struct Distribution {
    dim: usize,
    /// Number of nonzero columns. Errors in many columns cancel, so a small count comes closest to a bound.
    nonzero_columns: usize,
    offset: f64,
    spread: f64,
}

impl Distribution {
    fn around_origin(dim: usize, nonzero_columns: usize) -> Self {
        Self { dim, nonzero_columns, offset: 0.0, spread: 1e3 }
    }

    fn far_from_origin(dim: usize, nonzero_columns: usize) -> Self {
        Self { dim, nonzero_columns, offset: 1e6, spread: 1.0 }
    }

    fn generate_case(self, rng: &mut Rng) -> TestCase {
        let mean: Vec<f64> =
            (0..self.nonzero_columns).map(|_| self.offset * rng.random_range(-1.0..1.0)).collect();
        let mut sample_points = |count| {
            let sample_element = |(_, column): (usize, usize)| {
                mean.get(column).map_or(0.0, |x| x + self.spread * rng.random_range(-1.0..1.0))
            };
            Array2::from_shape_fn((count, self.dim), sample_element)
        };
        TestCase { x: sample_points(TILE), centers: sample_points(K) }
    }

    /// Returns the maximum tightness that `check_case` reports over 300 random cases.
    fn measure_max_tightness(self, check_case: impl Fn(&TestCase) -> f64) -> f64 {
        (0..300)
            .map(|seed| check_case(&self.generate_case(&mut Rng::seed_from_u64(seed))))
            .fold(0.0, f64::max)
    }
}

impl TestCase {
    fn make_normalization(&self) -> Normalization {
        Normalization::new(vec![0.0; self.x.ncols()], 0.0, Precision::Double)
    }

    fn to_center_matrix(&self) -> Matrix {
        Matrix::from_array(&self.centers).unwrap()
    }

    fn as_tile(&self) -> Tile<'_> {
        Tile::F64(Rows {
            values: self.x.as_slice().unwrap(),
            dim: self.x.ncols(),
            ids: get_index_range(TILE),
            len: TILE,
        })
    }

    fn pack_float32(&self) -> (Float32Centers, Vec<CacheLine>) {
        let mut strips = allocate_strips(float32::strip_len(self.x.ncols()));
        layout::load_floats(&self.as_tile(), &self.make_normalization(), &mut strips);
        (
            Float32Centers::pack(
                &self.to_center_matrix(),
                SLOTS,
                &self.make_normalization(),
                &Exec::default(),
            )
            .unwrap(),
            strips,
        )
    }

    fn quantize_by_row(&self, format: RowFormat, strip_len: usize) -> Vec<CacheLine> {
        let mut strips = allocate_strips(strip_len);
        let mut buffer = vec![CacheLine([u32::MAX; LANES]); format.compute_buffer_len(self.x.ncols())];
        quantize_rows::quantize_rows(
            &self.as_tile(),
            &self.make_normalization(),
            format,
            &mut buffer,
            &mut strips,
        );
        strips
    }

    fn compute_distance(&self, row: usize, slot: u32) -> f64 {
        oracle::compute_squared_distance(
            self.x.row(row),
            self.centers.row(SLOTS.centers[slot as usize] as usize),
        )
        .sqrt()
    }

    /// Asserts every bound that a search returns. Returns the tightness: the maximum ratio of actual to
    /// allowed error for a best candidate.
    fn check_bounds(&self, centers: &impl PackedCenters, strips: &[CacheLine], typical: f32) -> f64 {
        let mut best = BestCandidates::EMPTY;
        let mut shortlist = Shortlist::default();
        let query = Query {
            strips,
            rows: get_index_range(TILE),
            slots: 0..4,
            typical_distance: typical,
            max_candidates: SPAN,
            prefetch_range: PrefetchRange::default(),
        };
        top1::search_nearest(centers, &query, &mut best, &mut shortlist);
        let check_row = |row: usize| {
            let lower = f64::from(best.lower[row]);
            let upper = f64::from(best.upper[row]);
            let distance = self.compute_distance(row, best.slot[row]);
            assert!(lower <= distance && distance <= upper, "{lower} <= {distance} <= {upper}");
            for slot in (0..K as u32).filter(|&slot| slot != best.slot[row]) {
                let listed = shortlist
                    .candidates
                    .iter()
                    .find(|candidate| (candidate.row as usize, candidate.slot) == (row, slot));
                assert!(
                    f64::from(listed.map_or(best.others_lower[row], |candidate| candidate.lower))
                        <= self.compute_distance(row, slot)
                );
                assert!(
                    listed.is_some() || self.compute_distance(row, slot) > distance,
                    "row {row}: slot {slot} may be the nearest but is not in the shortlist"
                );
            }
            // A lower bound clamped to zero gives no information about tightness.
            if lower > 0.0 { (2.0 * distance - lower - upper).abs() / (upper - lower) } else { 0.0 }
        };
        (0..TILE).map(check_row).fold(0.0, f64::max)
    }
}

fn allocate_strips(strip_len: usize) -> Vec<CacheLine> {
    vec![CacheLine([0; LANES]); TILE / LANES * strip_len]
}

fn assert_tight(tightness: f64) {
    assert!(tightness > 0.5, "expected tightness > 0.5, got {tightness}");
}

#[test]
fn float32_bounds_hold_and_are_tight() {
    let check_case = |case: &TestCase| {
        let (centers, strips) = case.pack_float32();
        case.check_bounds(&centers, &strips, 0.0)
    };
    assert_tight(Distribution::around_origin(3, 3).measure_max_tightness(check_case));
    assert_tight(Distribution::far_from_origin(1, 1).measure_max_tightness(check_case));
    Distribution::far_from_origin(200, 200).measure_max_tightness(check_case);
}

#[test]
fn row_major_bounds_hold_and_are_tight() {
    let check_case = |case: &TestCase| {
        let centers = RowMajorCenters::pack(
            &case.to_center_matrix(),
            SLOTS,
            &case.make_normalization(),
            &Exec::default(),
        )
        .unwrap();
        let mut strips = allocate_strips(centers.strip_len());
        centers.compute_strips(&case.as_tile(), &case.make_normalization(), &mut strips);
        case.check_bounds(&centers, &strips, 0.0)
    };
    assert_tight(Distribution::around_origin(37, 37).measure_max_tightness(check_case));
    // This scorer overestimates the row norm by a factor of up to 1.6.
    assert_tight(1.6 * Distribution::far_from_origin(16, 1).measure_max_tightness(check_case));
    Distribution::far_from_origin(200, 200).measure_max_tightness(check_case);
}

#[test]
fn int8_bounds_hold_and_are_tight() {
    if detect_byte_products() == ByteProducts::None {
        return;
    }
    for (granularity, typical) in
        [(ErrorGranularity::ByGroup, 0.0), (ErrorGranularity::ByCenter, f32::INFINITY)]
    {
        let check_case = |case: &TestCase| {
            let (floats, float_strips) = case.pack_float32();
            let dim = case.x.ncols();
            let mut strips = allocate_strips(int8_codes::strip_len(dim, Operand::Rows));
            int8_codes::quantize_strips(&float_strips, dim, Operand::Rows, &mut strips);
            case.check_bounds(
                &Int8Centers::pack(&floats, SLOTS, granularity, &Exec::default()).unwrap(),
                &strips,
                typical,
            )
        };
        assert_tight(Distribution::around_origin(2, 2).measure_max_tightness(check_case));
        Distribution::around_origin(150, 150).measure_max_tightness(check_case);
        Distribution::far_from_origin(13, 13).measure_max_tightness(check_case);
        // Rows parallel to the centers give the largest sums, which must still fit in 16 bits.
        Distribution::far_from_origin(150, 150).measure_max_tightness(check_case);
    }
}

#[test]
fn int8_bounds_hold_and_are_tight_for_rows_quantized_by_row() {
    if detect_byte_products() == ByteProducts::None {
        return;
    }
    let check_case = |case: &TestCase| {
        let strips =
            case.quantize_by_row(RowFormat::Int8, int8_codes::strip_len(case.x.ncols(), Operand::Rows));
        let floats = case.pack_float32().0;
        let check_granularity = |granularity, typical| {
            let centers = Int8Centers::pack(&floats, SLOTS, granularity, &Exec::default()).unwrap();
            case.check_bounds(&centers, &strips, typical)
        };
        check_granularity(ErrorGranularity::ByGroup, 0.0)
            .min(check_granularity(ErrorGranularity::ByCenter, f32::INFINITY))
    };
    assert_tight(Distribution::around_origin(2, 2).measure_max_tightness(check_case));
    // These rows also use the blocked loop. Rows parallel to the centers give the largest 16-bit sums.
    Distribution::around_origin(261, 261).measure_max_tightness(check_case);
    Distribution::far_from_origin(261, 261).measure_max_tightness(check_case);
}

#[test]
fn int16_codes_are_equal_by_row_and_by_strip() {
    for dim in [128, 131, 160, 209] {
        let case = Distribution::around_origin(dim, dim).generate_case(&mut Rng::seed_from_u64(0));
        // About half of the rows have a norm above the grid radius.
        let factor = int16::GRID_RADIUS / (1e3 * (dim as f32 / 3.0).sqrt());
        let mut expected = allocate_strips(int16::strip_len(dim));
        int16::quantize_strips(&case.pack_float32().1, dim, factor, &mut expected);
        assert!(expected[0].0.contains(&int16::OFF_GRID_WORD) && expected[1].0 != [0; LANES]);
        let strips = case.quantize_by_row(RowFormat::Int16 { factor }, int16::strip_len(dim));
        assert!(strips.iter().map(|line| line.0).eq(expected.iter().map(|line| line.0)), "dim={dim}");
    }
}

/// Returns the lower and upper bounds of the row in `words` for the first vector of `centers`.
#[inline(always)]
fn compute_pair_bounds<S: Lanes>(s: S, centers: &PairCenters, words: &[u32]) -> [[f32; LANES]; 2] {
    let row = centers.prepare_row(s, words);
    let mut dots = [0; LANES];
    dots[..K].copy_from_slice(&centers.compute_dots(&row, [0, 1, 2]));
    let bound = centers.compute_error_bound(&row, 0, dots[0]);
    let scores = centers.compute_scores(&row, &bound, 0, i32x16::load_array(s, dots));
    [scores.compute_lower_bounds(s, &bound).to_array(), scores.compute_upper_bounds(s, &bound).to_array()]
}

#[test]
fn listed_pair_bounds_hold_and_are_tight() {
    let check_case = |case: &TestCase| {
        let dim = case.x.ncols();
        let word_count = int8_codes::strip_len(dim, Operand::Rows);
        let mut strips = allocate_strips(word_count);
        int8_codes::quantize_strips(&case.pack_float32().1, dim, Operand::Rows, &mut strips);
        let mut words = vec![0; TILE * word_count + LANES];
        layout::store_words(&strips, word_count, &mut words[..TILE * word_count]);
        let mut centers = PairCenters::new(1, dim).unwrap();
        let find_center = |position| (position < K).then_some(position);
        centers
            .update_centers(
                &case.to_center_matrix(),
                find_center,
                &case.make_normalization(),
                &Exec::default(),
            )
            .unwrap();
        let mut tightness = 0.0;
        for row in 0..TILE {
            let [lower, upper] = simd!(s => compute_pair_bounds(s, &centers, &words[row * word_count..]));
            for slot in 0..K {
                let [lower, upper] = [lower[slot], upper[slot]].map(f64::from);
                let distance = case.compute_distance(row, slot as u32);
                assert!(lower <= distance && distance <= upper, "{lower} <= {distance} <= {upper}");
                if lower > 0.0 {
                    tightness = f64::max(tightness, (2.0 * distance - lower - upper).abs() / (upper - lower));
                }
            }
        }
        tightness
    };
    assert_tight(Distribution::around_origin(2, 2).measure_max_tightness(check_case));
    Distribution::around_origin(150, 150).measure_max_tightness(check_case);
    // Rows parallel to the centers give the largest dot products, which must still fit in 32 bits.
    check_case(&Distribution::far_from_origin(20_000, 20_000).generate_case(&mut Rng::seed_from_u64(0)));
}

#[test]
fn sparse_bounds_hold_and_are_tight() {
    let check_case = |element_type| {
        move |case: &TestCase| {
            let (starts, columns, values) = oracle::to_csr_parts(&case.x);
            let spans: Vec<_> = starts.windows(2).map(|ends| (ends[0] as usize, ends[1] as usize)).collect();
            let tile =
                Tile::Sparse(SparseRows { spans: &spans, columns: &columns, values: Values::F64(&values) });
            let centers = SparseCenters::pack(
                &case.to_center_matrix(),
                SLOTS,
                element_type,
                &case.make_normalization(),
                &Exec::default(),
            )
            .unwrap();
            case.check_bounds(
                &centers,
                centers
                    .compute_strips(&tile, &case.make_normalization(), &mut SparseBuffers::default())
                    .unwrap(),
                0.0,
            )
        }
    };
    for element_type in [TableElementType::Float32, TableElementType::Int16] {
        assert_tight(Distribution::around_origin(9, 2).measure_max_tightness(check_case(element_type)));
        Distribution { spread: 3e3, ..Distribution::far_from_origin(9, 1) }
            .measure_max_tightness(check_case(element_type));
        Distribution::around_origin(200, 150).measure_max_tightness(check_case(element_type));
    }
}

#[test]
fn int16_bounds_hold_and_are_tight() {
    // Centers near the grid boundary are rounded with the same step as the rows.
    let distribution = Distribution { spread: 2e4, ..Distribution::around_origin(2, 2) };
    let measure_max_tightness = |seed| {
        let rng = &mut Rng::seed_from_u64(seed);
        let dim = distribution.dim;
        let mut case = distribution.generate_case(rng);
        // Only a row within rounding error of a cluster boundary can be mislabeled.
        let first = case.centers.row(0).to_owned();
        let second = case.centers.row(1).to_owned();
        for mut row in case.x.outer_iter_mut() {
            row.assign(
                &((&first + &second) / 2.0
                    + ndarray::Array1::from_shape_simple_fn(dim, || rng.random_range(-1.0..1.0))),
            );
        }
        let mut points = Matrix::zeros(K, 8).unwrap();
        let mut strips = allocate_strips(int16::strip_len(dim));
        points
            .rows_mut()
            .zip(case.centers.outer_iter())
            .for_each(|(point, center)| point[..dim].copy_from_slice(center.as_slice().unwrap()));
        int16::quantize_strips(&case.pack_float32().1, dim, 1.0, &mut strips);
        let mut labels = [0; TILE];
        let mut shortlist = Shortlist::default();
        let rows = GridRows { strips: &strips, rows: 0..TILE, prefetch_range: PrefetchRange::default() };
        let mut upper = [0.0; TILE];
        let mut lower = [0.0; TILE];
        let bounds = Some(GridBounds { upper: &mut upper, lower: &mut lower, unit: 1.0 });
        let margins =
            Int16Centers::pack(&points, dim, &[], K).assign_labels(rows, &mut labels, bounds, &mut shortlist);
        let check_row = |row: usize| {
            let (nearest, _) = oracle::find_nearest_center(case.x.row(row), &case.centers);
            assert!(case.compute_distance(row, labels[row]) <= upper[row].into());
            for slot in (0..K as u32).filter(|&slot| slot != labels[row]) {
                assert!(f64::from(lower[row]) <= case.compute_distance(row, slot));
            }
            if nearest == labels[row] {
                return 0.0;
            }
            assert!(
                shortlist
                    .candidates
                    .iter()
                    .any(|candidate| (candidate.row as usize, candidate.slot) == (row, nearest))
            );
            assert!(margins.gap[row] <= margins.error[row]);
            f64::from(margins.gap[row] / margins.error[row])
        };
        (0..LANES).map(check_row).fold(0.0, f64::max)
    };
    assert_tight((0..3000).map(measure_max_tightness).fold(0.0, f64::max));
}

/// Returns the squared lower bound for `score`, and the value at `score` of the tangent that is tightest at
/// `distance_factor` times that lower bound.
#[inline(always)]
fn compute_bound_and_tangent<S: Lanes>(s: S, row_error: f32, score: f32, distance_factor: f32) -> (f64, f64) {
    let bound = ErrorBound::for_int8(s, f32x16::splat(s, 1e4), f32x16::splat(s, row_error), 0.0, 8);
    let lower = bound.compute_lower_bound(s, f32x16::splat(s, score)).max(0.0);
    let (slope, intercept) = bound.compute_tangent(lower * distance_factor);
    let [lower, slope, intercept] = [lower, slope, intercept].map(|lanes| f64::from(lanes.to_array()[0]));
    (lower * lower, slope * f64::from(score) - intercept)
}

#[test]
fn tangent_is_below_lower_bound_and_tight_at_its_distance() {
    let rng = &mut Rng::seed_from_u64(0);
    for _ in 0..20_000 {
        let [row_error, score, distance_factor] = [(); 3].map(|()| 10_f32.powf(rng.random_range(-4.0..4.0)));
        for distance_factor in [distance_factor, 1.0] {
            let (bound, tangent) =
                simd!(s => compute_bound_and_tangent(s, row_error, score, distance_factor));
            assert!(tangent <= bound, "{tangent} <= {bound}");
            let has_small_errors = bound > 0.81 * f64::from(score);
            if distance_factor == 1.0 && has_small_errors {
                assert!(tangent > 0.98 * bound, "expected tangent > 0.98 * {bound}, got {tangent}");
            }
        }
    }
}
