//! A k-d tree of projected centers (Friedman, Bentley and Finkel 1977), whose leaves are ranges of panels.

use super::basis::Basis;
use super::{PANEL, PanelColumn, compute_norm_factor, count_point_values};
use crate::Result;
use crate::kernel::error_bound::MAX_CENTER_SQUARED_NORM;
use crate::runtime::executor::Exec;
use crate::runtime::memory;
use std::ops::Range;

/// Number of leading coordinates that splits and boxes use: the residual norm and the first panel. In later
/// coordinates, nearly every box contains every row.
pub(super) const BOX_DIM: usize = 1 + PANEL;
/// Maximum panels per leaf. Testing a box costs about as much as scoring half a panel.
const MAX_LEAF_PANELS: usize = 6;
/// The deduction of a center that is out of range. It makes the center a candidate of every row.
const OUT_OF_RANGE_DEDUCTION: f32 = 1e37;
/// Approximate cycles per center for one level of the tree.
const SPLIT_CYCLES: usize = 40;

/// A range of panels, with the bounding box of its centers.
#[derive(Clone)]
pub(super) struct Node {
    pub low: [f32; BOX_DIM],
    pub high: [f32; BOX_DIM],
    /// The maximum deduction of the centers.
    pub deduction: f32,
    pub panels: Range<usize>,
    /// The first child has the centers whose coordinate `axis` is at most `split_value`.
    pub axis: usize,
    pub split_value: f32,
}

#[derive(Clone)]
pub(crate) struct CenterTree {
    /// A complete binary tree. The children of node `i` are `2i + 1` and `2i + 2`.
    pub(super) nodes: Vec<Node>,
    /// For each panel: its coordinates multiplied by -2, then the terms of the scores that depend only on the
    /// center.
    pub(super) panels: Vec<PanelColumn>,
    /// The center index of each slot. The last panel is padded with copies of its last center, not listed
    /// here.
    pub(super) slot_to_center: Vec<u32>,
    pub(super) direction_count: usize,
    pub(super) projection_error: f32,
}

/// The values of a center that determine its position in the tree.
#[derive(Clone, Copy)]
struct Entry {
    coordinates: [f32; BOX_DIM],
    deduction: f32,
    center: u32,
}

impl CenterTree {
    /// Builds the tree of the centers with the indices `members`, which must not be empty. `points` holds all
    /// centers as projected by `basis`, in row-major order.
    pub fn build(basis: &Basis, points: &mut [f32], members: &[u32], exec: &Exec) -> Result<Self> {
        let direction_count = basis.direction_count();
        let point_len = count_point_values(direction_count);
        points.chunks_exact_mut(point_len).for_each(replace_if_out_of_range);
        let get_point = |center: u32| &points[center as usize * point_len..][..point_len];
        let mut entries = memory::collect(members.iter().map(|&center| {
            let point = get_point(center);
            Entry { coordinates: std::array::from_fn(|j| point[j]), deduction: point[point_len - 1], center }
        }))?;
        let nodes = build_nodes(&mut entries, exec)?;

        let panel_len = direction_count + 2;
        let mut panels: Vec<PanelColumn> = Vec::new();
        let column_count = entries.len().div_ceil(PANEL) * panel_len;
        exec.extend(&mut panels, column_count, panel_len, PANEL * column_count, |panel, out| {
            for i in 0..PANEL {
                let point = get_point(entries[(panel * PANEL + i).min(entries.len() - 1)].center);
                out.iter_mut().zip(point).for_each(|(column, coordinate)| column[i] = -2.0 * coordinate);
                out[panel_len - 1][i] =
                    point[point_len - 2] * compute_norm_factor(direction_count) - point[point_len - 1];
            }
            Ok(())
        })?;
        let slot_to_center = memory::collect(entries.iter().map(|entry| entry.center))?;
        Ok(Self {
            nodes,
            panels,
            slot_to_center,
            direction_count,
            projection_error: basis.projection_error(),
        })
    }

    /// Returns the node index of the leaf whose region contains the projected `point`.
    #[inline]
    pub fn find_leaf(&self, point: &[f32]) -> usize {
        (0..self.nodes.len().ilog2()).fold(0, |index, _| {
            let node = &self.nodes[index];
            2 * index + 1 + usize::from(point[node.axis] > node.split_value)
        })
    }
}

/// Moves a projected center whose scores could overflow to the origin, with `OUT_OF_RANGE_DEDUCTION`.
fn replace_if_out_of_range(point: &mut [f32]) {
    if let [coordinates @ .., squared_norm, deduction] = point
        && !(0.0..=MAX_CENTER_SQUARED_NORM).contains(squared_norm)
    {
        coordinates.fill(0.0);
        *squared_norm = 0.0;
        *deduction = OUT_OF_RANGE_DEDUCTION;
    }
}

/// Sorts `entries` into slot order and returns the nodes. The nodes of one level are built in parallel.
fn build_nodes(entries: &mut [Entry], exec: &Exec) -> Result<Vec<Node>> {
    let leaf_count = entries.len().div_ceil(PANEL * MAX_LEAF_PANELS).next_power_of_two();
    let cycles = SPLIT_CYCLES * entries.len();
    let mut nodes = Vec::new();
    memory::reserve(&mut nodes, 2 * leaf_count)?;
    let mut level = vec![(0, entries)];
    while level.len() <= leaf_count {
        let splits =
            exec.map(level, cycles, |(first_panel, entries)| Ok(split_node(first_panel, entries)))?;
        level = Vec::new();
        for (node, children) in splits {
            nodes.push(node);
            level.extend(children);
        }
    }
    Ok(nodes)
}

/// Returns the node of `entries`, and the first panel and the entries of each child. The split is at the
/// middle panel, along the coordinate of maximum variance.
fn split_node(first_panel: usize, entries: &mut [Entry]) -> (Node, [(usize, &mut [Entry]); 2]) {
    let mut low = [f32::INFINITY; BOX_DIM];
    let mut high = [f32::NEG_INFINITY; BOX_DIM];
    let mut sums = [0.0; BOX_DIM];
    let mut squared_sums = [0.0; BOX_DIM];
    for entry in entries.iter() {
        for (j, &coordinate) in entry.coordinates.iter().enumerate() {
            low[j] = low[j].min(coordinate);
            high[j] = high[j].max(coordinate);
            sums[j] += f64::from(coordinate);
            squared_sums[j] += f64::from(coordinate).powi(2);
        }
    }
    let compute_scatter = |j: usize| squared_sums[j] - sums[j].powi(2) / entries.len() as f64;
    let axis = (0..BOX_DIM).max_by(|&a, &b| compute_scatter(a).total_cmp(&compute_scatter(b))).unwrap_or(0);
    let deduction = entries.iter().map(|entry| entry.deduction).fold(0.0, f32::max);
    let panels = first_panel..first_panel + entries.len().div_ceil(PANEL);
    let left_panel_count = panels.len() / 2;
    let compare = |a: &Entry, b: &Entry| a.coordinates[axis].total_cmp(&b.coordinates[axis]);
    let split_value = entries.select_nth_unstable_by(left_panel_count * PANEL, compare).1.coordinates[axis];
    let (left, right) = entries.split_at_mut(left_panel_count * PANEL);
    let children = [(first_panel, left), (first_panel + left_panel_count, right)];
    (Node { low, high, deduction, panels, axis, split_value }, children)
}
