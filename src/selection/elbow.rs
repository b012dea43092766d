//! Finds the elbow of the inertia curve.
//!
//! Measuring from the chord between the first and the last `k` makes the result depend on the range. Here
//! each `k` is measured from the chord between its own neighbors. Both axes are logarithmic, so the curve for
//! data without cluster structure is approximately linear.

use super::ScoredK;

/// The neighbors of `k` are this factor below and above it. Closer ones would mostly reflect the variance
/// between fits.
const NEIGHBOR_RATIO: f64 = 1.5;

/// Returns the log-scale distance of each entry below the chord between its neighbors. `total_inertia` is the
/// inertia at `k = 1`.
pub(super) fn compute_elbow_scores(entries: &[ScoredK], total_inertia: f64) -> impl Iterator<Item = f64> {
    let to_log_point = |entry: &ScoredK| ((entry.k as f64).ln(), entry.inertia.ln());
    entries.iter().enumerate().map(move |(index, entry)| {
        if entry.inertia == 0.0 {
            return f64::INFINITY;
        }
        if entry.k == 1 {
            return f64::NEG_INFINITY;
        }
        let (k, inertia) = to_log_point(entry);
        let lower_index = entries.partition_point(|other| other.k as f64 * NEIGHBOR_RATIO <= entry.k as f64);
        let upper_index = entries.partition_point(|other| (other.k as f64) < entry.k as f64 * NEIGHBOR_RATIO);
        let left = if index == 0 {
            (0.0, total_inertia.ln())
        } else {
            to_log_point(&entries[lower_index.saturating_sub(1)])
        };
        let right = to_log_point(&entries[upper_index.min(entries.len() - 1)]);
        left.1 + (right.1 - left.1) * (k - left.0) / (right.0 - left.0) - inertia
    })
}

#[cfg(test)]
mod tests {
    use super::super::criteria::argmax;
    use super::*;

    #[test]
    fn elbow_is_independent_of_k_range() {
        let inertia = |k: f64| k.min(7.0).powi(-3) / (k / 7.0).max(1.0);
        for (min_k, max_k) in [(1, 8), (2, 12), (5, 200)] {
            let entry = |k: usize| ScoredK { k, inertia: inertia(k as f64), ..ScoredK::default() };
            let entries: Vec<ScoredK> = (min_k..=max_k).map(entry).collect();
            assert_eq!(entries[argmax(compute_elbow_scores(&entries, inertia(1.0)))].k, 7);
        }
    }
}
