//! The lowest-cost center found for a row, updated by several threads without a lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A cost in the high 32 bits and a center in the low 32, so that the minimum is independent of the order of
/// updates.
///
/// The high half of a non-negative float64 sorts as the whole value does, and keeps six decimal digits.
pub(super) struct RowChoice(AtomicU64);

fn pack_choice(cost: f64, center: u32) -> u64 {
    cost.to_bits() >> 32 << 32 | u64::from(center)
}

impl RowChoice {
    pub fn new(center: u32) -> Self {
        Self(AtomicU64::new(pack_choice(0.0, center)))
    }

    pub fn center(&self) -> u32 {
        self.0.load(Relaxed) as u32
    }

    pub fn cost(&self) -> f64 {
        f64::from_bits(self.0.load(Relaxed) >> 32 << 32)
    }

    pub fn set(&self, cost: f64, center: u32) {
        self.0.store(pack_choice(cost, center), Relaxed);
    }

    pub fn set_if_lower(&self, cost: f64, center: u32) {
        let candidate = pack_choice(cost, center);
        if candidate < self.0.load(Relaxed) {
            self.0.fetch_min(candidate, Relaxed);
        }
    }
}
