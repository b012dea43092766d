//! [`Lanes`] for AVX2 and AVX-512.

use super::Lanes;
use fearless_simd::{Avx2, Avx512, i32x8, i32x16, prelude::*, u32x8, u32x16};
use std::arch::x86_64::*;

impl Lanes for Avx512 {
    const WIDE: bool = true;

    #[inline(always)]
    fn convert_f16_to_f32(self, bits: [u16; 16]) -> Option<[f32; 16]> {
        // SAFETY: the token guarantees AVX-512, and `__m512` has the layout of `[f32; 16]`.
        Some(unsafe { std::mem::transmute::<__m512, [f32; 16]>(_mm512_cvtph_ps(bytemuck::cast(bits))) })
    }

    #[inline(always)]
    fn add_dot4<const EVEX: bool>(
        self,
        sum: i32x16<Self>,
        rows: u32x16<Self>,
        centers: u32x16<Self>,
    ) -> i32x16<Self> {
        // SAFETY: the token guarantees AVX-512 with VNNI.
        unsafe { _mm512_dpbusd_epi32(sum.into(), rows.into(), centers.into()) }.simd_into(self)
    }

    #[inline(always)]
    fn add_dot2(self, sum: i32x16<Self>, a: u32x16<Self>, b: u32x16<Self>) -> i32x16<Self> {
        // SAFETY: the token guarantees AVX-512 with VNNI.
        unsafe { _mm512_dpwssd_epi32(sum.into(), a.into(), b.into()) }.simd_into(self)
    }
}

/// Emits `vpdpbusd` as inline assembly, because the intrinsic is not inlined into kernels compiled for
/// AVX2.
///
/// # Safety
///
/// The processor must support AVX-VNNI, or AVX-512 VNNI and VL if `EVEX` is true.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn dpbusd<const EVEX: bool>(mut sum: __m256i, rows: __m256i, center: __m256i) -> __m256i {
    // SAFETY: the instruction accesses only registers.
    unsafe {
        std::arch::asm!(
            ".if {evex}",
            "{{evex}} vpdpbusd {0}, {1}, {2}",
            ".else",
            "{{vex}} vpdpbusd {0}, {1}, {2}",
            ".endif",
            inout(ymm_reg) sum, in(ymm_reg) rows, in(ymm_reg) center, evex = const EVEX as u8,
            options(nomem, nostack, preserves_flags),
        );
    }
    sum
}

#[inline(always)]
fn add_half_dot4_wrapping(
    token: Avx2,
    sums: u32x8<Avx2>,
    rows: u32x8<Avx2>,
    centers: u32x8<Avx2>,
) -> u32x8<Avx2> {
    // SAFETY: the token guarantees AVX2. Each pair sum saturates at 16 bits, but 2 × 255 × 64 fits.
    unsafe {
        let pairs = _mm256_maddubs_epi16(rows.into(), centers.into());
        _mm256_add_epi16(sums.into(), pairs).simd_into(token)
    }
}

/// Transposes the 8 × 8 matrix in the four vectors of `pairs`. Only the last of the three steps moves
/// words between 128-bit halves, which `deinterleave` would do in each step.
#[inline(always)]
fn transpose_eight_rows(token: Avx2, pairs: &[u32x16<Avx2>]) -> [u32x8<Avx2>; 8] {
    let mut columns = [u32x8::splat(token, 0); 8];
    // SAFETY: the token guarantees AVX2.
    unsafe {
        let mut two_rows = [[_mm256_setzero_si256(); 2]; 4];
        for i in 0..4 {
            let (even, odd) = pairs[i].split();
            two_rows[i][0] = _mm256_unpacklo_epi32(even.into(), odd.into());
            two_rows[i][1] = _mm256_unpackhi_epi32(even.into(), odd.into());
        }
        let mut four_rows = [[_mm256_setzero_si256(); 4]; 2];
        for i in 0..2 {
            for j in 0..2 {
                four_rows[i][2 * j] = _mm256_unpacklo_epi64(two_rows[2 * i][j], two_rows[2 * i + 1][j]);
                four_rows[i][2 * j + 1] = _mm256_unpackhi_epi64(two_rows[2 * i][j], two_rows[2 * i + 1][j]);
            }
        }
        let [low, high] = four_rows;
        for j in 0..4 {
            columns[j] = _mm256_permute2x128_si256::<0x20>(low[j], high[j]).simd_into(token);
            columns[j + 4] = _mm256_permute2x128_si256::<0x31>(low[j], high[j]).simd_into(token);
        }
    }
    columns
}

impl Lanes for Avx2 {
    const MAY_USE_16_BIT_SUMS: bool = true;
    const MAY_NEED_EVEX: bool = true;

    #[inline(always)]
    fn transpose_row_pairs(self, mut pairs: [u32x16<Self>; 8]) -> [u32x16<Self>; 8] {
        let low = transpose_eight_rows(self, &pairs[..4]);
        let high = transpose_eight_rows(self, &pairs[4..]);
        for i in 0..8 {
            pairs[i] = low[i].combine(high[i]);
        }
        pairs
    }

    #[inline(always)]
    fn convert_f16_to_f32(self, bits: [u16; 16]) -> Option<[f32; 16]> {
        let [low, high]: [__m128i; 2] = bytemuck::cast(bits);
        // SAFETY: the token guarantees F16C, which is part of its level.
        Some(bytemuck::cast(unsafe { [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)] }))
    }

    #[inline(always)]
    fn add_dot4<const EVEX: bool>(
        self,
        sum: i32x16<Self>,
        rows: u32x16<Self>,
        centers: u32x16<Self>,
    ) -> i32x16<Self> {
        let sum = sum.split();
        let rows = rows.split();
        let centers = centers.split();
        // SAFETY: called only if `detect_byte_products` reports 32-bit sums in this encoding.
        let (low, high) = unsafe {
            (
                dpbusd::<EVEX>(sum.0.into(), rows.0.into(), centers.0.into()),
                dpbusd::<EVEX>(sum.1.into(), rows.1.into(), centers.1.into()),
            )
        };
        i32x8::simd_from(self, low).combine(i32x8::simd_from(self, high))
    }

    #[inline(always)]
    fn add_dot4_wrapping(
        self,
        sums: u32x16<Self>,
        rows: u32x16<Self>,
        centers: u32x16<Self>,
    ) -> u32x16<Self> {
        let sums = sums.split();
        let rows = rows.split();
        let centers = centers.split();
        add_half_dot4_wrapping(self, sums.0, rows.0, centers.0)
            .combine(add_half_dot4_wrapping(self, sums.1, rows.1, centers.1))
    }
}
