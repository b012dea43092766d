//! Initial centers from more clusters than required, merged by Ward's method (1963).
//!
//! k-means++ must place each center well on its only draw. With several times as many draws, nearly every
//! group of rows gets a center, and the merges decide which groups deserve one. On real tables, 10 such
//! starts reach the best optimum more often than 24 from k-means++ or random rows do.

use super::clustering::{Assignment, Clustering};
use super::merge::merge_clusters;
use super::rows::{Line, PackedRows};
use crate::kernel::QUAD;
use crate::runtime::rng::Rng;
use rand::RngExt;

/// Seeds per final center. With 3, twice as many fits ended 1% above the best, and 5 gained nothing.
pub(super) const SEEDS_PER_CENTER: usize = 4;

/// Returns `k` initial centers. The seeds include `first_seeds`, which must not be empty.
pub(super) fn select_centers(rows: &PackedRows, first_seeds: &[Line], k: usize, rng: &mut Rng) -> Vec<Line> {
    let seed_count = SEEDS_PER_CENTER * k;
    let mut assignment = Assignment::from_centers(rows, first_seeds);
    let mut drawn_count = first_seeds.len() / rows.point_len;
    let mut seeds = Vec::new();
    // D² sampling, with up to `QUAD` seeds for each pass, which costs little more than one.
    while drawn_count < seed_count {
        seeds.clear();
        for _ in 0..drawn_count.min(QUAD).min(seed_count - drawn_count) {
            seeds.extend_from_slice(rows.point(assignment.sample_row(rows, rng.random())));
            drawn_count += 1;
        }
        assignment.add_centers(rows, &seeds);
    }
    let Clustering { centers, weights, .. } = Clustering::from_assignment(rows, assignment);
    merge_clusters(centers, &weights, rows.dim, k)
}
