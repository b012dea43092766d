//! A lower bound on distances from a few orthonormal directions, and a search that prunes with it.
//!
//! Let P hold m orthonormal directions, and let r(x) = sqrt(|x|² - |Px|²) be the norm of the residual of x.
//! The residuals of x and c are at least |r(x) - r(c)| apart, so
//!
//! ```text
//! |x - c|² >= |Px - Pc|² + (r(x) - r(c))²
//! ```
//!
//! The right side is a squared distance in m + 1 dimensions. [`basis`] maps rows and centers to these
//! coordinates, [`tree`] sorts the centers into a k-d tree, and [`search`] traverses it with 16 rows at a
//! time.
//!
//! # Rounding error
//!
//! The notation is that of [`error_bound`](super::error_bound).
//!
//! **Coordinates.** The stored directions B are only nearly orthonormal. If |BBᵀ - I| <= ε in the Frobenius
//! norm, the polar factor P of B is orthonormal and within ε of B. Rounding B to float32 adds u, and each
//! product passes through at most h roundings. Each computed coordinate yᵢ therefore satisfies
//!
//! ```text
//! |yᵢ - (Px)ᵢ| <= g|x|,   g = ε + (h + 2)u
//! ```
//!
//! The sum over the columns is split into chunks, so that h is far below d for long rows.
//!
//! **Residual.** The subtraction |x|² - |y|² cancels. Its absolute error is at most
//!
//! ```text
//! δ(x) = 2g|x| Σ|yᵢ| + m g²|x|²      // |y|² against |Px|²
//!      + (d/4 + m + 16)u|x|²         // the two sums of squares; |x|² has four partial sums
//! ```
//!
//! The stored residual is r' = sqrt(max(|x|² - |y|², 0) + δ), so r <= r' and r'² <= r² + 2δ. Expanding the
//! squares gives (r'(x) - r'(c))² <= (r(x) - r(c))² + 2δ(x) + 2δ(c). The term 2δ is a point's *deduction*.
//!
//! **Score.** With z = (r', y), and |c| <= |x| + D,
//!
//! ```text
//! |z(x) - z(c)|² - 2δ(x) - 2δ(c) <= ((1 + ρ)D + 2ρ|x|)²,   ρ = g sqrt(m)
//! ```
//!
//! [`ErrorBound::for_projection`](super::error_bound::ErrorBound::for_projection) adds ρ to the float32
//! bound. The left side is computed as |z(x)|² + |z(c)|² - 2z(x)·z(c). Each squared norm has a relative error
//! of (m + 4)u, and the m + 3 roundings of the sum apply to terms whose magnitudes total at most 2(|z(x)|² +
//! |z(c)|²). Multiplying both squared norms by 1 - (3m + 16)u covers both.
//!
//! **Boxes.** The distance from z(x) to a box that contains z(c) is at most |z(x) - z(c)|. It is a sum of
//! squared differences, whose rounding the float32 bound covers.
//!
//! **Prices.** Adding a price p >= 0 to the left side of the score's inequality, and replacing D with
//! sqrt(D² + p), keeps it valid. [`prices`] multiplies p by the same factor as the squared norms.
//!
//! A score gives no upper bound. Upper bounds come from [`pairs`].

pub(crate) mod basis;
pub(crate) mod pairs;
pub(crate) mod prices;
pub(crate) mod search;
#[cfg(test)]
mod tests;
pub(crate) mod tree;

use super::Lanes;
use super::error_bound::ROUNDOFF;
use super::layout::CacheLine;
use fearless_simd::{f32x16, prelude::*};

/// Number of directions or centers that are multiplied with a strip together. With 256-bit vectors, their
/// sums fill 12 of the 16 registers.
pub(crate) const PANEL: usize = 6;

/// One coefficient for each direction or center of a panel.
type PanelColumn = [f32; PANEL];

/// Returns the number of values per projected point: the residual norm, `direction_count` coordinates, the
/// squared norm of those values, and the deduction.
pub(crate) const fn count_point_values(direction_count: usize) -> usize {
    direction_count + 3
}

/// Returns an upper bound on the squared norm of row `lane` of a projected strip.
#[inline]
pub(crate) fn get_squared_norm(strip: &[CacheLine], lane: usize) -> f32 {
    strip[strip.len() - 2].get_f32(lane)
}

/// Returns the factor 1 - (3m + 16)u that is applied to the squared norms in a score.
#[inline(always)]
fn compute_norm_factor(direction_count: usize) -> f32 {
    1.0 - (3 * direction_count + 16) as f32 * ROUNDOFF
}

/// Adds to `sums[i]` the dot product of each lane of `lines` with entry `i` of the `columns`.
#[inline(always)]
fn add_panel_products<S: Lanes>(
    s: S,
    lines: &[CacheLine],
    columns: &[PanelColumn],
    mut sums: [f32x16<S>; PANEL],
) -> [f32x16<S>; PANEL] {
    let columns = &columns[..lines.len()];
    for j in 0..lines.len() {
        let values = lines[j].load_f32(s);
        for i in 0..PANEL {
            sums[i] = values.mul_add(columns[j][i], sums[i]);
        }
    }
    sums
}
