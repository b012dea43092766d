//! The numeric types of inputs and results.

use bytemuck::Pod;
use half::{bf16, f16};

mod sealed {
    pub trait Sealed {}
}

/// The element type of a model's centers: `f32` or `f64`.
pub trait Float: Element<Wide = Self> + Into<f64> + std::fmt::Debug + PartialOrd {
    /// Whether this is `f32`.
    const SINGLE: bool;
    /// Rounds `value` to the nearest value of this type.
    fn from_f64(value: f64) -> Self;
}

impl Float for f32 {
    const SINGLE: bool = true;

    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value as f32
    }
}

impl Float for f64 {
    const SINGLE: bool = false;

    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value
    }
}

/// An element type of input data: a float, including [`half::f16`] and [`half::bf16`], or an integer of up to
/// 64 bits.
pub trait Element: Pod + Send + Sync + sealed::Sealed {
    /// The element type of the fitted centers: `f32` for `f32` data, otherwise `f64`.
    type Float: Float;
    /// The float type that values are converted to: `f32` if it represents every value exactly, otherwise
    /// `f64`.
    type Wide: Float;
    /// Whether `Self` is the same type as [`Self::Wide`].
    const NATIVE: bool = false;

    /// Converts the value to [`Self::Wide`].
    fn widen(self) -> Self::Wide;
}

macro_rules! elements {
    ($($type:ty),* => $wide:ty, $float:ty, $native:literal) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            type Float = $float;
            type Wide = $wide;
            const NATIVE: bool = $native;

            #[inline(always)]
            fn widen(self) -> $wide {
                self as $wide
            }
        }
    )*};
}

elements!(f32 => f32, f32, true);
elements!(f64 => f64, f64, true);
elements!(u8, i8, u16, i16 => f32, f64, false);
elements!(u32, i32, u64, i64 => f64, f64, false);

impl sealed::Sealed for f16 {}
impl Element for f16 {
    type Float = f64;
    type Wide = f32;

    /// Uses no branches or calls, unlike the `half` crate's conversions, so that a loop over a row
    /// vectorizes.
    #[inline(always)]
    fn widen(self) -> f32 {
        let bits = u32::from(self.to_bits());
        let min_normal = Self::MIN_POSITIVE.to_f32_const();
        let rebased = ((bits & 0x7fff) << 13) + (112 << 23);
        let magnitude = match bits & 0x7c00 {
            0 => (f32::from_bits(rebased + (1 << 23)) - min_normal).to_bits(),
            exponent => rebased + if exponent == 0x7c00 { 112 << 23 } else { 0 },
        };
        f32::from_bits(magnitude | (bits & 0x8000) << 16)
    }
}

impl sealed::Sealed for bf16 {}
impl Element for bf16 {
    type Float = f64;
    type Wide = f32;

    /// A `bf16` is the upper 16 bits of an `f32`.
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }
}

/// A NumPy boolean. Every nonzero byte is true and converts to 1.0.
#[cfg(feature = "python")]
#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub(crate) struct NumpyBool(u8);

#[cfg(feature = "python")]
impl sealed::Sealed for NumpyBool {}
#[cfg(feature = "python")]
impl Element for NumpyBool {
    type Float = f64;
    type Wide = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from(self.0.min(1))
    }
}

#[cfg(test)]
#[test]
fn every_f16_widens_exactly() {
    for half in (0..=u16::MAX).map(f16::from_bits) {
        assert!(half.widen().to_bits() == half.to_f32().to_bits() || half.is_nan() && half.widen().is_nan());
    }
}
