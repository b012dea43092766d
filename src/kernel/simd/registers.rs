//! The vector operations of the scorers' inner loop, which are fewer than those of a SIMD token.

use super::Lanes;
use crate::kernel::QUAD;
use crate::kernel::layout::CacheLine;
use fearless_simd::{f32x16, prelude::*, u32x16};

/// The term that one 32-bit word of a row and one word of a center add to their sum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Term {
    /// The squared difference of two float32 values.
    SquaredDifference,
    /// As in [`Lanes::add_dot2`].
    Int16Dot,
    /// As in [`Lanes::add_dot4`].
    Int8Dot,
    /// As in [`Lanes::add_dot4`], with the EVEX encoding.
    Int8DotByEvex,
    /// As in [`Lanes::add_dot4_wrapping`].
    WrappingInt8Dot,
}

/// Vector registers of 16 32-bit lanes.
pub(crate) trait Registers: Copy {
    type Vector: Copy;

    /// Returns the number of centers whose sums with one strip of rows stay in the registers.
    fn count_center_sums(self) -> usize;

    fn load_line(self, line: &CacheLine) -> Self::Vector;

    fn store_line(self, vector: Self::Vector) -> CacheLine;

    fn broadcast_word(self, word: u32) -> Self::Vector;

    /// Adds `term` of `rows` and `center` to `sum` in each lane. `term` must be a constant after inlining.
    fn add_term(
        self,
        term: Term,
        sum: Self::Vector,
        rows: Self::Vector,
        center: Self::Vector,
    ) -> Self::Vector;
}

impl<S: Lanes> Registers for S {
    type Vector = u32x16<S>;

    #[inline(always)]
    fn count_center_sums(self) -> usize {
        QUAD
    }

    #[inline(always)]
    fn load_line(self, line: &CacheLine) -> u32x16<S> {
        line.load_u32(self)
    }

    #[inline(always)]
    fn store_line(self, vector: u32x16<S>) -> CacheLine {
        CacheLine(vector.to_array())
    }

    #[inline(always)]
    fn broadcast_word(self, word: u32) -> u32x16<S> {
        u32x16::splat(self, word)
    }

    #[inline(always)]
    fn add_term(self, term: Term, sum: u32x16<S>, rows: u32x16<S>, center: u32x16<S>) -> u32x16<S> {
        match term {
            Term::SquaredDifference => {
                let difference = rows.bitcast::<f32x16<S>>() - center.bitcast::<f32x16<S>>();
                difference.mul_add(difference, sum.bitcast::<f32x16<S>>()).bitcast()
            }
            Term::Int16Dot => self.add_dot2(sum.bitcast(), rows, center).bitcast(),
            Term::Int8Dot => self.add_dot4::<false>(sum.bitcast(), rows, center).bitcast(),
            Term::Int8DotByEvex => self.add_dot4::<true>(sum.bitcast(), rows, center).bitcast(),
            Term::WrappingInt8Dot => self.add_dot4_wrapping(sum, rows, center),
        }
    }
}
