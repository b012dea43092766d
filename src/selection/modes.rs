//! Finds clusters within one numeric column, which a reference with the same marginals cannot detect.
//!
//! For each `k`, the column is partitioned optimally. The clusters are modes if the density is lower between
//! adjacent centers than at them. Repeated values are not modes, so that a discrete column has none.

use super::points::WeightedPoints;
use super::sweep::fit_default;
use crate::Result;
use crate::kernel::f64::vector;
use crate::lloyd::LloydParams;
use crate::runtime::executor::Exec;

/// The largest `k` that is tried for one column. Two such columns form a grid of 144 clusters.
pub(super) const MAX_MODES: usize = 12;
/// The width of the windows in which densities are compared, relative to the distance between two centers.
const WINDOW_FRACTION: f64 = 1.0 / 3.0;
/// The largest ratio of the density between modes to that at them. Two equal Gaussians reach it at 3.5
/// standard deviations apart.
const MAX_DENSITY_RATIO: f64 = 0.5;
/// The number of standard errors by which those densities must differ.
const Z_THRESHOLD: f64 = 3.0;
/// Clusters that are too small for a density estimate must be this many times their own width apart.
const ISOLATION_RATIO: f64 = 3.0;
/// Fewer distinct values have no meaningful width.
const MIN_DISTINCT_VALUES: usize = 3;

/// A partition of a column into modes.
pub(super) struct Modes {
    pub count: usize,
    /// The log ratio of a uniform column's inertia at `k = count` to this column's, for equal variances.
    pub gap: f64,
}

/// One distinct value of a column, with its total weight and its cluster.
struct Atom {
    value: f64,
    weight: f64,
    label: u32,
}

/// Returns the partition of `column` into modes that has the largest gap. `column` must have one feature.
pub(super) fn find_modes(column: &WeightedPoints, exec: &Exec, seed: u64) -> Result<Option<Modes>> {
    let values = &column.matrix.values;
    let sorted_rows = column.sort_rows_by(|row| values[row])?;
    let equal_rows: Vec<&[usize]> = sorted_rows.chunk_by(|&a, &b| values[a] == values[b]).collect();
    let variance = column.compute_variances()[0];
    let effective_row_count = vector::compute_squared_norm(&column.weights).recip();
    let mut best: Option<Modes> = None;
    for k in 2..=MAX_MODES.min(equal_rows.len() / MIN_DISTINCT_VALUES) {
        let params = LloydParams::euclidean(1);
        let fit = column.run_fit(exec, params, |data, params| fit_default(data, k, params, seed))?;
        let to_atom = |rows: &&[usize]| Atom {
            value: values[rows[0]],
            weight: column.sum_weights(rows),
            label: fit.labels[rows[0]],
        };
        let atoms: Vec<Atom> = equal_rows.iter().map(to_atom).collect();
        let get_center = |atom: &Atom| fit.centers.row(atom.label as usize)[0];
        let inertia: f64 =
            atoms.iter().map(|atom| atom.weight * (atom.value - get_center(atom)).powi(2)).sum();
        let gap = (variance / (k * k) as f64 / inertia).ln();
        if gap <= best.as_ref().map_or(0.0, |modes| modes.gap) {
            continue;
        }
        let clusters: Vec<&[Atom]> = atoms.chunk_by(|a, b| a.label == b.label).collect();
        let centers: Vec<f64> = clusters.iter().map(|cluster| get_center(&cluster[0])).collect();
        if are_isolated(&clusters) || has_density_minima(&atoms, &centers, effective_row_count) {
            best = Some(Modes { count: k, gap });
        }
    }
    Ok(best)
}

/// Returns whether each pair of adjacent `clusters` is much farther apart than either is wide.
fn are_isolated(clusters: &[&[Atom]]) -> bool {
    let get_width = |cluster: &[Atom]| cluster[cluster.len() - 1].value - cluster[0].value;
    clusters.iter().all(|cluster| cluster.len() >= MIN_DISTINCT_VALUES)
        && clusters.array_windows().all(|[left, right]| {
            let distance = right[0].value - left[left.len() - 1].value;
            distance >= ISOLATION_RATIO * get_width(left).max(get_width(right))
        })
}

/// Returns whether the density is lower midway between each pair of adjacent `centers` than at both, and
/// significantly so in total.
fn has_density_minima(atoms: &[Atom], centers: &[f64], row_count: f64) -> bool {
    let mut mode_count = 0.0;
    let mut midpoint_count = 0.0;
    for &[left, right] in centers.array_windows() {
        let radius = WINDOW_FRACTION * (right - left) / 2.0;
        let get_window_weights = |middle: f64| {
            atoms.iter().filter(move |atom| (atom.value - middle).abs() <= radius).map(|atom| atom.weight)
        };
        let compute_mode_weight = |center: f64| {
            let weight: f64 = get_window_weights(center).sum();
            let is_repeated_value = get_window_weights(center).any(|atom_weight| 2.0 * atom_weight >= weight);
            if is_repeated_value { 0.0 } else { weight }
        };
        let mode_weight = compute_mode_weight(left).min(compute_mode_weight(right));
        let midpoint_weight: f64 = get_window_weights(left.midpoint(right)).sum();
        if midpoint_weight >= mode_weight {
            return false;
        }
        mode_count += row_count * mode_weight;
        midpoint_count += row_count * midpoint_weight;
    }
    midpoint_count <= MAX_DENSITY_RATIO * mode_count
        && mode_count - midpoint_count > Z_THRESHOLD * (mode_count + midpoint_count).sqrt()
}
