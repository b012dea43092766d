//! Instruction set selection, and the operations that need architecture-specific intrinsics.

#[cfg(target_arch = "aarch64")]
mod arm;
pub(crate) mod compress;
pub(crate) mod prefetch;
pub(crate) mod registers;
#[cfg(target_arch = "x86_64")]
mod x86;
#[cfg(target_arch = "x86_64")]
pub(crate) mod zmm;

use crate::{Error, Result};
use fearless_simd::{Level, Simd, i16x32, i32x16, prelude::*, u32x16};
#[cfg(target_arch = "x86_64")]
use std::arch::is_x86_feature_detected;
use std::sync::LazyLock;

/// The baseline instruction set, which every processor of the target architecture supports.
#[cfg(target_arch = "x86_64")]
type Portable = fearless_simd::Sse2;
#[cfg(not(target_arch = "x86_64"))]
type Portable = fearless_simd::Fallback;

fn get_portable_isa() -> Isa {
    #[cfg(target_arch = "x86_64")]
    return Isa::Portable(Level::baseline().as_sse2().expect("SSE2 is part of x86-64"));
    #[cfg(not(target_arch = "x86_64"))]
    return Isa::Portable(Portable::new());
}

#[derive(Clone, Copy)]
pub(crate) enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
    Portable(Portable),
}

/// The 512-bit registers of a level whose token is [`Isa::Avx2`].
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub(crate) enum ZmmRegisters {
    WithVnni(zmm::Zmm<true>),
    WithoutVnni(zmm::Zmm<false>),
}

/// An instruction set that `NUCLEATE_SIMD` can name. Levels with the same `isa` share their compiled kernels.
#[derive(Clone, Copy)]
struct SimdLevel {
    name: &'static str,
    isa: Isa,
    byte_products: ByteProducts,
    #[cfg(target_arch = "x86_64")]
    zmm: Option<ZmmRegisters>,
}

impl SimdLevel {
    fn new(name: &'static str, isa: Isa, byte_products: ByteProducts) -> Self {
        Self {
            name,
            isa,
            byte_products,
            #[cfg(target_arch = "x86_64")]
            zmm: None,
        }
    }
}

/// Returns the supported levels above the portable one, fastest first.
#[cfg(target_arch = "x86_64")]
fn detect_native_levels() -> impl Iterator<Item = SimdLevel> {
    use ByteProducts::{Into16Bits, Into32Bits, Into32BitsByEvex};
    let extend_avx2 = |name, byte_products, zmm| {
        let isa = Isa::Avx2(Level::new().as_avx2()?);
        Some(SimdLevel { name, isa, byte_products, zmm })
    };
    [
        Level::new().as_avx512().map(|token| SimdLevel::new("avx512", Isa::Avx512(token), Into32Bits)),
        extend_avx2("avxvnni", Into32Bits, None).filter(|_| is_x86_feature_detected!("avxvnni")),
        zmm::Zmm::detect().and_then(|token| {
            extend_avx2("avx512vnni", Into32BitsByEvex, Some(ZmmRegisters::WithVnni(token)))
        }),
        zmm::Zmm::detect()
            .and_then(|token| extend_avx2("avx512bw", Into16Bits, Some(ZmmRegisters::WithoutVnni(token)))),
        extend_avx2("avx2", Into16Bits, None),
    ]
    .into_iter()
    .flatten()
}

#[cfg(target_arch = "aarch64")]
fn detect_native_levels() -> impl Iterator<Item = SimdLevel> {
    let has_dot_product = std::arch::is_aarch64_feature_detected!("dotprod");
    let byte_products = if has_dot_product { ByteProducts::Into32Bits } else { ByteProducts::None };
    Level::new().as_neon().map(|token| SimdLevel::new("neon", Isa::Neon(token), byte_products)).into_iter()
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn detect_native_levels() -> impl Iterator<Item = SimdLevel> {
    std::iter::empty()
}

fn detect_levels() -> impl Iterator<Item = SimdLevel> {
    detect_native_levels().chain([SimdLevel::new("portable", get_portable_isa(), ByteProducts::None)])
}

static ACTIVE_LEVEL: LazyLock<Result<SimdLevel>> = LazyLock::new(|| {
    let forced = std::env::var("NUCLEATE_SIMD").unwrap_or_default();
    detect_levels().find(|level| forced.is_empty() || forced.eq_ignore_ascii_case(level.name)).ok_or_else(
        || {
            let levels = simd_levels().join(", ");
            Error::Invalid(format!(
                "NUCLEATE_SIMD={forced} is not supported by this processor. Expected one of: {levels}."
            ))
        },
    )
});

/// Returns the instruction sets that this processor supports, fastest first.
pub fn simd_levels() -> Vec<&'static str> {
    detect_levels().map(|level| level.name).collect()
}

/// Returns the active instruction set: the one named by `NUCLEATE_SIMD` if it is set, otherwise the fastest.
pub fn simd_level() -> Result<&'static str> {
    ACTIVE_LEVEL.as_ref().map(|level| level.name).map_err(Clone::clone)
}

#[inline]
pub(crate) fn get_active_isa() -> Isa {
    ACTIVE_LEVEL.as_ref().map_or_else(|_| get_portable_isa(), |level| level.isa)
}

#[cfg(target_arch = "x86_64")]
#[inline]
pub(crate) fn get_active_zmm_registers() -> Option<ZmmRegisters> {
    ACTIVE_LEVEL.as_ref().ok()?.zmm
}

/// Returns whether [`with_widest_registers!`] has wider registers than the active token.
#[inline]
pub(crate) fn has_zmm_registers() -> bool {
    cfg_select! {
        target_arch = "x86_64" => get_active_zmm_registers().is_some(),
        _ => false,
    }
}

/// Like [`simd!`](crate::kernel::simd!), but binds the widest [`Registers`](registers::Registers) of the
/// active level to `$registers`.
macro_rules! with_widest_registers {
    ($registers:ident => $body:expr) => {
        'dispatch: {
            #[cfg(target_arch = "x86_64")]
            if let Some(zmm) = $crate::kernel::simd::get_active_zmm_registers() {
                use $crate::kernel::simd::ZmmRegisters::{WithVnni, WithoutVnni};
                break 'dispatch match zmm {
                    WithVnni($registers) => $registers.vectorize(#[inline(always)] || $body),
                    WithoutVnni($registers) => $registers.vectorize(#[inline(always)] || $body),
                };
            }
            break 'dispatch $crate::kernel::simd!($registers => $body);
        }
    };
}
pub(crate) use with_widest_registers;

/// The int8 dot product instruction of the active instruction set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ByteProducts {
    None,
    /// 16-bit sums from [`Lanes::add_dot4_wrapping`], widened by [`Lanes::add_wrapped_sums`].
    Into16Bits,
    /// 32-bit sums from [`Lanes::add_dot4`].
    Into32Bits,
    /// 32-bit sums from [`Lanes::add_dot4`], with the EVEX (AVX-512) encoding.
    Into32BitsByEvex,
}

pub(crate) fn detect_byte_products() -> ByteProducts {
    ACTIVE_LEVEL.as_ref().map_or(ByteProducts::None, |level| level.byte_products)
}

/// A SIMD token with the integer dot product and float16 operations that the kernels need.
pub(crate) trait Lanes: Simd {
    /// Whether the registers can hold the accumulators for 64 rows × 4 centers.
    const WIDE: bool = false;
    /// Offset added to the int8 codes of rows if the instruction requires unsigned bytes.
    const ROW_OFFSET: i32 = 128;
    /// Whether [`detect_byte_products`] can return [`ByteProducts::Into16Bits`].
    const MAY_USE_16_BIT_SUMS: bool = false;
    /// Whether it can return [`ByteProducts::Into32BitsByEvex`], which requires `EVEX = true` in
    /// [`Lanes::add_dot4`].
    const MAY_NEED_EVEX: bool = false;

    /// Adds to each lane of `sum` the dot product of the four bytes in that lane of `rows` with the four
    /// signed bytes in that lane of `centers`.
    fn add_dot4<const EVEX: bool>(
        self,
        sum: i32x16<Self>,
        rows: u32x16<Self>,
        centers: u32x16<Self>,
    ) -> i32x16<Self>;

    /// Like [`Lanes::add_dot4`] for each 16-bit half of a lane, modulo 2¹⁶. The bytes of `centers` must be
    /// within ±64.
    fn add_dot4_wrapping(
        self,
        _sums: u32x16<Self>,
        _rows: u32x16<Self>,
        _centers: u32x16<Self>,
    ) -> u32x16<Self> {
        unreachable!("add_dot4_wrapping requires AVX2, but another instruction set is active")
    }

    /// Adds to each lane of `sum` the two signed 16-bit halves of that lane of `sums`.
    #[inline(always)]
    fn add_wrapped_sums(self, sum: i32x16<Self>, sums: u32x16<Self>) -> i32x16<Self> {
        self.add_dot2(sum, sums, u32x16::splat(self, 0x0001_0001))
    }

    /// Converts float16 bit patterns to float32. Returns `None` if there is no hardware instruction for it.
    #[inline(always)]
    fn convert_f16_to_f32(self, _: [u16; 16]) -> Option<[f32; 16]> {
        None
    }

    /// Transposes 16 rows of 8 words into 8 vectors. `pairs[i]` holds row `2 * i`, then row `2 * i + 1`.
    #[inline(always)]
    fn transpose_row_pairs(self, mut pairs: [u32x16<Self>; 8]) -> [u32x16<Self>; 8] {
        for _ in 0..3 {
            let previous = pairs;
            for i in 0..4 {
                (pairs[i], pairs[i + 4]) = previous[2 * i].deinterleave(previous[2 * i + 1]);
            }
        }
        pairs
    }

    /// Adds to each lane of `sum` the dot product of the two signed 16-bit halves of `a` and `b`.
    #[inline(always)]
    fn add_dot2(self, sum: i32x16<Self>, a: u32x16<Self>, b: u32x16<Self>) -> i32x16<Self> {
        sum + a.bitcast::<i16x32<Self>>().pairwise_dot_product(b.bitcast::<i16x32<Self>>())
    }
}

impl Lanes for Portable {
    fn add_dot4<const EVEX: bool>(self, _: i32x16<Self>, _: u32x16<Self>, _: u32x16<Self>) -> i32x16<Self> {
        unreachable!("add_dot4 requires int8 dot products, but the portable instruction set is active")
    }
}
