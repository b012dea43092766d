//! 512-bit [`Registers`] for Skylake and Cascade Lake.
//!
//! The AVX-512 token of `fearless_simd` also requires the extensions of Ice Lake, and its `Simd` trait is
//! sealed. On these processors, only the scorers' inner loop has 512 bits, and the other kernels use AVX2.

use super::registers::{Registers, Term};
use crate::kernel::LANES;
use crate::kernel::layout::CacheLine;
use std::arch::is_x86_feature_detected;
use std::arch::x86_64::*;

/// A token that guarantees AVX-512 F, BW, DQ and VL, and AVX-512 VNNI if `VNNI` is true.
#[derive(Clone, Copy)]
pub(crate) struct Zmm<const VNNI: bool>(());

impl<const VNNI: bool> Zmm<VNNI> {
    /// Returns the token if the processor and the operating system support its features.
    pub fn detect() -> Option<Self> {
        let is_supported = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && (!VNNI || is_x86_feature_detected!("avx512vnni"));
        is_supported.then_some(Self(()))
    }

    /// Calls `kernel`, which is compiled for the token's features if it is `#[inline(always)]`.
    #[inline(always)]
    pub fn vectorize(self, kernel: impl FnOnce()) {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn run_without_vnni(kernel: impl FnOnce()) {
            kernel()
        }
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn run_with_vnni(kernel: impl FnOnce()) {
            kernel()
        }
        // SAFETY: the token guarantees the features of the function that is called.
        unsafe { if VNNI { run_with_vnni(kernel) } else { run_without_vnni(kernel) } }
    }
}

impl<const VNNI: bool> Registers for Zmm<VNNI> {
    type Vector = __m512i;

    #[inline(always)]
    fn count_center_sums(self) -> usize {
        LANES
    }

    #[inline(always)]
    fn load_line(self, line: &CacheLine) -> __m512i {
        // SAFETY: both types have 64 bytes, and every bit pattern is valid for both.
        unsafe { std::mem::transmute::<CacheLine, __m512i>(*line) }
    }

    #[inline(always)]
    fn store_line(self, vector: __m512i) -> CacheLine {
        // SAFETY: as in `load_line`.
        unsafe { std::mem::transmute::<__m512i, CacheLine>(vector) }
    }

    #[inline(always)]
    fn broadcast_word(self, word: u32) -> __m512i {
        // SAFETY: the token guarantees AVX-512 F.
        unsafe { _mm512_set1_epi32(word.cast_signed()) }
    }

    #[inline(always)]
    fn add_term(self, term: Term, sum: __m512i, rows: __m512i, center: __m512i) -> __m512i {
        // SAFETY: the token guarantees AVX-512 F and BW, and VNNI in the arms that use it.
        unsafe {
            match term {
                Term::SquaredDifference => {
                    let difference = _mm512_sub_ps(_mm512_castsi512_ps(rows), _mm512_castsi512_ps(center));
                    _mm512_castps_si512(_mm512_fmadd_ps(difference, difference, _mm512_castsi512_ps(sum)))
                }
                Term::Int16Dot if VNNI => _mm512_dpwssd_epi32(sum, rows, center),
                Term::Int16Dot => _mm512_add_epi32(sum, _mm512_madd_epi16(rows, center)),
                Term::Int8Dot | Term::Int8DotByEvex if VNNI => _mm512_dpbusd_epi32(sum, rows, center),
                Term::Int8Dot | Term::Int8DotByEvex => {
                    unreachable!(
                        "32-bit sums of int8 products require VNNI, but the level avx512bw is active"
                    )
                }
                Term::WrappingInt8Dot => _mm512_add_epi16(sum, _mm512_maddubs_epi16(rows, center)),
            }
        }
    }
}
