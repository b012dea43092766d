//! [`Lanes`] for NEON.

use super::Lanes;
use fearless_simd::{Neon, i32x4, i32x16, prelude::*, u32x4, u32x16};
use std::arch::aarch64::{int32x4_t, uint32x4_t};

#[inline(always)]
fn add_quarter_dot4(token: Neon, sum: i32x4<Neon>, rows: u32x4<Neon>, centers: u32x4<Neon>) -> i32x4<Neon> {
    let mut sum: int32x4_t = sum.into();
    let rows: uint32x4_t = rows.into();
    let centers: uint32x4_t = centers.into();
    // SAFETY: the instruction accesses only registers, and the int8 scorer runs only if
    // `detect_byte_products` finds `dotprod`. The intrinsic for `sdot` is unstable.
    unsafe {
        std::arch::asm!(
            ".arch_extension dotprod",
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sum, in(vreg) rows, in(vreg) centers,
            options(nomem, nostack, preserves_flags),
        );
    }
    sum.simd_into(token)
}

impl Lanes for Neon {
    const ROW_OFFSET: i32 = 0;

    #[inline(always)]
    fn add_dot4<const EVEX: bool>(
        self,
        sum: i32x16<Self>,
        rows: u32x16<Self>,
        centers: u32x16<Self>,
    ) -> i32x16<Self> {
        let sum = sum.split();
        let rows = rows.split();
        let (s0, s1) = sum.0.split();
        let (s2, s3) = sum.1.split();
        let (r0, r1) = rows.0.split();
        let (r2, r3) = rows.1.split();
        let centers = centers.split();
        let (c0, c1) = centers.0.split();
        let (c2, c3) = centers.1.split();
        let low = add_quarter_dot4(self, s0, r0, c0).combine(add_quarter_dot4(self, s1, r1, c1));
        low.combine(add_quarter_dot4(self, s2, r2, c2).combine(add_quarter_dot4(self, s3, r3, c3)))
    }
}
