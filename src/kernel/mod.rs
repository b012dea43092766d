//! SIMD kernels. Each kernel is written once for 16 lanes and compiled for every instruction set.
//!
//! A *tile* is up to [`TILE`] rows, a *strip* is [`LANES`] transposed rows, and a *quad* is [`QUAD`] centers.
//! A *slot* is the position of a center in packed order. A *score* approximates a squared distance within the
//! limits that [`error_bound`] derives.
//!
//! By convention, `s` is the SIMD token, `P` is the number of strips processed together, `p` indexes those
//! strips, and `c` indexes the centers of a quad.

pub(crate) mod bound_table;
pub(crate) mod bounds;
pub(crate) mod direct;
pub(crate) mod error_bound;
pub(crate) mod f64;
pub(crate) mod layout;
pub(crate) mod normalization;
pub(crate) mod projection;
pub(crate) mod query;
pub(crate) mod scorer;
pub(crate) mod simd;
pub(crate) mod tile;

pub(crate) use simd::prefetch::{PrefetchRange, prefetch};
pub(crate) use simd::{ByteProducts, Isa, Lanes, detect_byte_products, get_active_isa};
pub use simd::{simd_level, simd_levels};

/// Number of 32-bit lanes per vector, which is also the number of rows per strip.
pub(crate) const LANES: usize = 16;
/// Maximum number of rows per tile.
pub(crate) const TILE: usize = 4 * LANES;
/// Number of centers scored together.
pub(crate) const QUAD: usize = 4;

/// Evaluates `$body`, compiled for the active instruction set, with the SIMD token bound to `$s`.
macro_rules! dispatch_simd {
    ($s:pat => $body:expr) => {
        match $crate::kernel::get_active_isa() {
            #[cfg(target_arch = "x86_64")]
            $crate::kernel::Isa::Avx512(token) => $crate::kernel::simd!(@run token, $s, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::kernel::Isa::Avx2(token) => $crate::kernel::simd!(@run token, $s, $body),
            #[cfg(target_arch = "aarch64")]
            $crate::kernel::Isa::Neon(token) => $crate::kernel::simd!(@run token, $s, $body),
            $crate::kernel::Isa::Portable(token) => $crate::kernel::simd!(@run token, $s, $body),
        }
    };
    (@run $token:ident, $s:pat, $body:expr) => {{
        let $s = $token;
        fearless_simd::Simd::vectorize($token, #[inline(always)] || $body)
    }};
}
pub(crate) use dispatch_simd as simd;

/// Returns whether the active instruction set is AVX-512.
pub(crate) fn is_wide() -> bool {
    simd!(s => is_wide_for(s))
}

#[inline(always)]
fn is_wide_for<S: Lanes>(_: S) -> bool {
    S::WIDE
}
