//! Adds a price to the squared distance of each center. A search then orders the centers by their *priced
//! distance*, sqrt(D² + price - lowest price).

use super::tree::CenterTree;
use super::{PANEL, compute_norm_factor};
use crate::kernel::error_bound::{MAX_ROW_SQUARED_NORM, ROUND_DOWN, ROUND_UP, UNDERFLOW_MARGIN};
use crate::kernel::query::min_cost::PackedPrices;

/// A tree whose scores bound priced distances.
pub(crate) struct PricedTree {
    pub tree: CenterTree,
    /// A lower and an upper bound on each center's price minus the lowest price.
    price_bounds: Vec<[f32; 2]>,
}

impl PricedTree {
    /// Returns `None` if a price is so large that a score could overflow.
    pub fn new(tree: &CenterTree, prices: &PackedPrices) -> Option<Self> {
        let min_price = prices.lower.iter().copied().fold(f32::INFINITY, f32::min);
        let shift_price =
            |(lower, upper): (&f32, &f32)| [(lower - min_price) * ROUND_DOWN, (upper - min_price) * ROUND_UP];
        let price_bounds: Vec<[f32; 2]> = prices.lower.iter().zip(&prices.upper).map(shift_price).collect();
        if !price_bounds.iter().all(|&[_, upper]| upper <= MAX_ROW_SQUARED_NORM) {
            return None;
        }
        let mut tree = tree.clone();
        let norm_factor = compute_norm_factor(tree.direction_count);
        let panel_len = tree.direction_count + 2;
        for (panel, centers) in tree.panels.chunks_exact_mut(panel_len).zip(tree.slot_to_center.chunks(PANEL))
        {
            for (i, center_term) in panel[panel_len - 1].iter_mut().enumerate() {
                let center = centers[i.min(centers.len() - 1)];
                *center_term += price_bounds[center as usize][0] * norm_factor;
            }
        }
        Some(Self { tree, price_bounds })
    }

    /// Converts a lower and an upper bound on the distance to `center` into bounds on its priced distance.
    pub fn add_price(&self, center: u32, [lower, upper]: [f32; 2]) -> [f32; 2] {
        let [min_price, max_price] = self.price_bounds[center as usize];
        let lower = lower.max(0.0);
        [
            (lower * lower + min_price).sqrt() * ROUND_DOWN - UNDERFLOW_MARGIN,
            (upper * upper + max_price).sqrt() * ROUND_UP + UNDERFLOW_MARGIN,
        ]
    }
}
