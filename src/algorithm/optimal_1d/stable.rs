//! A numerically stable solver for inputs where prefix sums lose precision, such as weights of very different
//! magnitudes.
//!
//! It is the same dynamic program, about ten times slower. The cost of a segment is computed by merging
//! shorter segments (Chan, Golub and LeVeque 1983), which adds only non-negative terms.

use crate::Result;
use crate::kernel::f64::segment_cost::PrefixSums;
use crate::runtime::executor::Exec;
use crate::runtime::memory;
use std::ops::Range;

/// Number of points per leaf of the segment tree. Partial leaves are merged point by point.
const LEAF_LEN: usize = 16;
/// Ranges with fewer end indices are solved on the current thread.
const MIN_PARALLEL_ENDS: usize = 1 << 10;

/// Statistics of consecutive points. Their mean is `anchor + offset`, stored in two parts so that a large
/// `anchor` does not round away `offset`.
#[derive(Clone, Copy, Default)]
pub(super) struct Segment {
    weight: f64,
    anchor: f64,
    offset: f64,
    cost: f64,
}

impl Segment {
    /// Each element of `points` is `[weight, value]`.
    pub fn from_points(points: &[PrefixSums]) -> Self {
        points.iter().fold(Self::default(), |segment, &point| segment.merge(Self::from_point(point)))
    }

    fn from_point([weight, anchor]: PrefixSums) -> Self {
        Self { weight, anchor, offset: 0.0, cost: 0.0 }
    }

    pub fn mean(self) -> f64 {
        self.anchor + self.offset
    }

    fn merge(self, other: Self) -> Self {
        let (heavy, light) = if self.weight >= other.weight { (self, other) } else { (other, self) };
        if light.weight == 0.0 {
            return heavy;
        }
        let weight = heavy.weight + light.weight;
        let mean_difference = (light.anchor - heavy.anchor) + (light.offset - heavy.offset);
        let cost = heavy.cost
            + light.cost
            + light.weight * (heavy.weight / weight) * mean_difference * mean_difference;
        Self {
            weight,
            anchor: heavy.anchor,
            offset: heavy.offset + mean_difference * (light.weight / weight),
            cost,
        }
    }
}

/// A segment tree whose leaves hold `LEAF_LEN` points each.
struct SegmentTree<'a> {
    points: &'a [PrefixSums],
    nodes: Vec<Segment>,
}

impl<'a> SegmentTree<'a> {
    fn new(points: &'a [PrefixSums]) -> Result<Self> {
        let leaf_count = points.len() / LEAF_LEN;
        let mut nodes = memory::collect((0..2 * leaf_count).map(|_| Segment::default()))?;
        nodes[leaf_count..]
            .iter_mut()
            .zip(points.chunks(LEAF_LEN))
            .for_each(|(node, leaf)| *node = Segment::from_points(leaf));
        (1..leaf_count).rev().for_each(|node| nodes[node] = nodes[2 * node].merge(nodes[2 * node + 1]));
        Ok(Self { points, nodes })
    }

    fn query_range(&self, Range { start, end }: Range<usize>) -> Segment {
        let first_leaf = start.div_ceil(LEAF_LEN);
        let end_leaf = end / LEAF_LEN;
        if first_leaf >= end_leaf {
            return Segment::from_points(&self.points[start..end]);
        }
        let mut segment = Segment::from_points(&self.points[start..first_leaf * LEAF_LEN])
            .merge(Segment::from_points(&self.points[end_leaf * LEAF_LEN..end]));
        let mut left = first_leaf + self.nodes.len() / 2;
        let mut right = end_leaf + self.nodes.len() / 2;
        while left < right {
            if left % 2 == 1 {
                segment = segment.merge(self.nodes[left]);
            }
            if right % 2 == 1 {
                segment = segment.merge(self.nodes[right - 1]);
            }
            (left, right) = (left.div_ceil(2), right / 2);
        }
        segment
    }
}

/// Returns, for each `end`, the negated minimum cost of up to `k` clusters on the first `end` points.
///
/// A cost above `max_cost` cannot be part of the optimum and is treated as infinite. Its rounding error would
/// otherwise corrupt the search for smaller costs.
pub(super) fn compute_best_gains(
    points: &[PrefixSums],
    k: usize,
    max_cost: f64,
    exec: &Exec,
) -> Result<Vec<f64>> {
    let tree = SegmentTree::new(points)?;
    let mut costs =
        memory::collect((0..points.len() + 1).map(|end| if end == 0 { 0.0 } else { f64::INFINITY }))?;
    let mut next_costs: Vec<f64> = memory::allocate_zeroed(costs.len())?;
    for _ in 0..k {
        Layer { tree: &tree, previous_costs: &costs, max_cost, exec }.solve_range(
            1,
            0..points.len(),
            &mut next_costs[1..],
        )?;
        std::mem::swap(&mut costs, &mut next_costs);
    }
    costs.iter_mut().for_each(|cost| *cost = -*cost);
    Ok(costs)
}

/// One layer of the dynamic program, which adds one cluster to `previous_costs`.
struct Layer<'a> {
    tree: &'a SegmentTree<'a>,
    previous_costs: &'a [f64],
    max_cost: f64,
    exec: &'a Exec<'a>,
}

impl Layer<'_> {
    /// Writes to `out[i]` the minimum cost for the end `first_end + i`, with the last cluster beginning in
    /// `starts`.
    fn solve_range(&self, first_end: usize, starts: Range<usize>, out: &mut [f64]) -> Result<()> {
        let (earlier, remainder) = out.split_at_mut(out.len() / 2);
        let Some((middle_cost, later)) = remainder.split_first_mut() else { return Ok(()) };
        let end = first_end + earlier.len();
        let stop = starts.end.min(end);
        let mut segment = self.tree.query_range(stop..end);
        let mut best = (f64::INFINITY, starts.start);
        for start in (starts.start..stop).rev() {
            segment = segment.merge(Segment::from_point(self.tree.points[start]));
            if self.previous_costs[start] + segment.cost <= best.0 {
                best = (self.previous_costs[start] + segment.cost, start);
            }
        }
        if best.0 > self.max_cost {
            // The cost is nondecreasing in `end`, so all later ends also exceed `max_cost`.
            *middle_cost = f64::INFINITY;
            later.fill(f64::INFINITY);
            return self.solve_range(first_end, starts, earlier);
        }
        *middle_cost = best.0;
        let is_parallel = later.len() >= MIN_PARALLEL_ENDS;
        let mut halves =
            [(first_end, starts.start..best.1 + 1, earlier), (end + 1, best.1..starts.end, later)]
                .into_iter();
        let solve_range = |(first_end, starts, out)| self.solve_range(first_end, starts, out);
        if is_parallel {
            self.exec.try_for_each(halves, usize::MAX, solve_range)
        } else {
            halves.try_for_each(solve_range)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_inertia(points: &[PrefixSums]) -> f64 {
        let weight: f64 = points.iter().map(|[weight, _]| weight).sum();
        let mean = points.iter().map(|[weight, x]| weight * x).sum::<f64>() / weight;
        points.iter().map(|[weight, x]| weight * (x - mean).powi(2)).sum()
    }

    fn solve_brute_force(points: &[PrefixSums], k: usize) -> f64 {
        let starts = if k > 1 { 1..points.len() } else { 0..0 };
        starts
            .map(|start| solve_brute_force(&points[..start], k - 1) + compute_inertia(&points[start..]))
            .fold(compute_inertia(points), f64::min)
    }

    #[test]
    fn best_gains_match_brute_force_for_every_prefix() -> Result<()> {
        let points: Vec<PrefixSums> =
            (0..3 * LEAF_LEN + 5).map(|i| [(1 + i * 7 % 5) as f64, (i * i + i % 3) as f64]).collect();
        for k in 1..=3 {
            let gains = compute_best_gains(&points, k, f64::INFINITY, &Exec::new(true, None, None))?;
            for end in 1..=points.len() {
                let expected_cost = solve_brute_force(&points[..end], k);
                assert!(
                    (gains[end] + expected_cost).abs() <= 1e-9 * (1.0 + expected_cost),
                    "k {k}, end {end}"
                );
            }
        }
        Ok(())
    }
}
