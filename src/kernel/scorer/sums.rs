//! The inner loop of the float32, int16 and int8 scorers: a sum of terms over the words of a row and a
//! center.
//!
//! Short rows call [`add_terms`] from the kernel that ranks the scores, so that the sums stay in registers.
//! Long rows go through [`CenterStrips::store_sums`], which is blocked for the L1 cache:
//!
//! ```text
//! for each strip of centers:
//!     for each block of words:
//!         for each quad of that strip:    // or all 16 centers at once, in 512-bit registers
//!             add the terms of the block to the stored sums
//! ```
//!
//! The first quad loads a block of the rows and of the centers into the L1 cache, and the other three reuse
//! it. Without blocks, each quad would read both strips from the L2 cache once they exceed the L1 cache,
//! which at 32 KB they do from 256 float32 columns.

use crate::kernel::layout::CacheLine;
use crate::kernel::simd::prefetch::PrefetchCursor;
use crate::kernel::simd::registers::{Registers, Term};
use crate::kernel::simd::{has_zmm_registers, with_widest_registers};
use crate::kernel::{LANES, Lanes, QUAD};
use std::ops::Range;

/// Minimum words per row that amortize storing each sum and loading it again.
const MIN_BLOCKED_WORDS: usize = 64;
/// Like [`MIN_BLOCKED_WORDS`], on processors where only the blocked loop has 512-bit registers.
const MIN_BLOCKED_WORDS_WITH_ZMM: usize = 16;
/// Steps of a [`PrefetchCursor`] for each two prefetches. It suffices for int16 from 16 centers on.
const STEPS_PER_PREFETCH: usize = 4;
/// Words per block. They amortize loading and storing the sums, and are few enough that the loads of the
/// first quad overlap with the arithmetic of the others.
const BLOCK_WORDS: usize = 32;
/// Words per chunk of [`Term::WrappingInt8Dot`]. Longer chunks would save few multiplications and would force
/// a larger quantization step for rows whose elements have similar magnitudes.
pub(crate) const CHUNK_WORDS: usize = 8;

/// Returns whether rows of `word_count` words use [`CenterStrips::store_sums`]. A token with 512-bit
/// registers instead scores four strips of rows together, which reuses each word of a center as often.
#[inline(always)]
pub(crate) fn is_blocked<S: Lanes>(word_count: usize) -> bool {
    !S::WIDE
        && word_count >= MIN_BLOCKED_WORDS_WITH_ZMM
        && (word_count >= MIN_BLOCKED_WORDS || has_zmm_registers())
}

/// Adds to `sums[c][p]` the terms of strip `rows[p]` and the center in lane `first_lane + c` of `centers`.
/// `first_lane` must be a multiple of `C`. Advances `cursor` by one step per word, strip and quad.
#[inline(always)]
pub(crate) fn add_terms<R: Registers, const C: usize, const P: usize>(
    registers: R,
    term: Term,
    mut sums: [[R::Vector; P]; C],
    mut rows: [&[CacheLine]; P],
    centers: &[CacheLine],
    first_lane: usize,
    cursor: &mut Option<PrefetchCursor>,
) -> [[R::Vector; P]; C] {
    // These two steps change no value. They let the compiler remove the bounds checks.
    let first_lane = first_lane % LANES / C * C;
    for p in 0..P {
        rows[p] = &rows[p][..centers.len()];
    }
    for j in 0..centers.len() {
        if let Some(cursor) = cursor {
            cursor.advance(P * C / QUAD);
        }
        for c in 0..C {
            let center = registers.broadcast_word(centers[j].0[first_lane + c]);
            for p in 0..P {
                sums[c][p] = registers.add_term(term, sums[c][p], registers.load_line(&rows[p][j]), center);
            }
        }
    }
    sums
}

/// Returns initial sums for [`add_terms`]: lane `first_lane + c` of `biases` for center `c`.
#[inline(always)]
pub(crate) fn broadcast_biases<R: Registers, const C: usize, const P: usize>(
    registers: R,
    biases: &CacheLine,
    first_lane: usize,
) -> [[R::Vector; P]; C] {
    let mut sums = [[registers.broadcast_word(0); P]; C];
    for c in 0..C {
        sums[c] = [registers.broadcast_word(biases.0[first_lane % LANES / C * C + c]); P];
    }
    sums
}

/// Returns the wrapping 16-bit sums of [`add_terms`] over the words of one `chunk`.
#[inline(always)]
pub(crate) fn compute_chunk_sums<R: Registers, const C: usize>(
    registers: R,
    rows: &[CacheLine],
    centers: &[CacheLine],
    biases: &[CacheLine],
    chunk: usize,
    first_lane: usize,
) -> [[R::Vector; 1]; C] {
    let words = chunk * CHUNK_WORDS..centers.len().min((chunk + 1) * CHUNK_WORDS);
    let sums = broadcast_biases(registers, &biases[chunk], first_lane);
    add_terms(
        registers,
        Term::WrappingInt8Dot,
        sums,
        [&rows[words.clone()]],
        &centers[words],
        first_lane,
        &mut None,
    )
}

/// Centers in strips of `strip_len` lines, each of which starts with `word_count` words.
#[derive(Clone, Copy)]
pub(crate) struct CenterStrips<'a> {
    pub lines: &'a [CacheLine],
    pub strip_len: usize,
    pub word_count: usize,
    pub term: Term,
    /// The line of a strip that holds the initial sums of the integer terms. [`Term::WrappingInt8Dot`] has
    /// one such line for each chunk.
    pub bias_line: usize,
}

impl CenterStrips<'_> {
    /// Writes the sums of the strip `rows` to `out`, with one line for each of `slots`. Both ends of `slots`
    /// must be multiples of [`QUAD`]. Advances `cursor` as in [`add_terms`].
    #[inline(never)]
    pub fn store_sums(
        &self,
        rows: &[CacheLine],
        slots: Range<usize>,
        cursor: &mut Option<PrefetchCursor>,
        out: &mut [CacheLine],
    ) {
        with_widest_registers!(registers => {
            self.store_sums_with(registers, registers.count_center_sums(), rows, slots, cursor, out)
        })
    }

    /// Scores up to `batch_len` centers together, which must be [`QUAD`] or [`LANES`].
    #[inline(always)]
    fn store_sums_with<R: Registers>(
        &self,
        registers: R,
        batch_len: usize,
        rows: &[CacheLine],
        slots: Range<usize>,
        cursor: &mut Option<PrefetchCursor>,
        out: &mut [CacheLine],
    ) {
        // A local copy stays in registers.
        let mut local_cursor = *cursor;
        let mut slot = slots.start;
        while slot < slots.end {
            let first_lane = slot % LANES;
            let center_count = (LANES - first_lane).min(slots.end - slot);
            let centers = &self.lines[slot / LANES * self.strip_len..][..self.strip_len];
            let pair = StripPair {
                rows: &rows[..self.word_count],
                centers: &centers[..self.word_count],
                biases: &centers[self.bias_line..],
                first_lane,
            };
            let out = &mut out[slot - slots.start..][..center_count];
            if batch_len == LANES && center_count == LANES {
                pair.dispatch_term::<R, LANES>(registers, self.term, &mut local_cursor, out);
            } else {
                pair.dispatch_term::<R, QUAD>(registers, self.term, &mut local_cursor, out);
            }
            slot += center_count;
        }
        *cursor = local_cursor;
    }
}

/// The words of one strip of rows and one strip of centers, whose lanes are scored from `first_lane` on.
struct StripPair<'a> {
    rows: &'a [CacheLine],
    centers: &'a [CacheLine],
    biases: &'a [CacheLine],
    first_lane: usize,
}

impl StripPair<'_> {
    /// Writes the sums of `out.len()` centers, `C` at a time. Each arm is compiled for a constant `term`.
    #[inline(always)]
    fn dispatch_term<R: Registers, const C: usize>(
        &self,
        registers: R,
        term: Term,
        cursor: &mut Option<PrefetchCursor>,
        out: &mut [CacheLine],
    ) {
        let out = out.as_chunks_mut::<C>().0;
        match term {
            Term::SquaredDifference => self.sum_blocks(registers, Term::SquaredDifference, cursor, out),
            Term::Int16Dot => self.sum_blocks(registers, Term::Int16Dot, cursor, out),
            Term::Int8Dot => self.sum_blocks(registers, Term::Int8Dot, cursor, out),
            Term::Int8DotByEvex => self.sum_blocks(registers, Term::Int8DotByEvex, cursor, out),
            Term::WrappingInt8Dot => self.sum_chunks(registers, cursor, out),
        }
    }

    #[inline(always)]
    fn sum_blocks<R: Registers, const C: usize>(
        &self,
        registers: R,
        term: Term,
        cursor: &mut Option<PrefetchCursor>,
        out: &mut [[CacheLine; C]],
    ) {
        let biases = if term == Term::SquaredDifference { &CacheLine([0; LANES]) } else { &self.biases[0] };
        for block in 0..self.rows.len().div_ceil(BLOCK_WORDS) {
            let words = block * BLOCK_WORDS..self.rows.len().min((block + 1) * BLOCK_WORDS);
            let rows = &self.rows[words.clone()];
            let centers = &self.centers[words];
            for batch in 0..out.len() {
                let lane = self.first_lane + batch * C;
                advance_cursor(cursor, rows.len() * C / QUAD);
                let mut sums = broadcast_biases::<R, C, 1>(registers, biases, lane);
                if block > 0 {
                    for c in 0..C {
                        sums[c] = [registers.load_line(&out[batch][c])];
                    }
                }
                let sums = add_terms(registers, term, sums, [rows], centers, lane, &mut None);
                for c in 0..C {
                    out[batch][c] = registers.store_line(sums[c][0]);
                }
            }
        }
    }

    /// Like [`Self::sum_blocks`] for wrapping 16-bit sums. Each chunk is a block, and is widened at its end.
    #[inline(always)]
    fn sum_chunks<R: Registers, const C: usize>(
        &self,
        registers: R,
        cursor: &mut Option<PrefetchCursor>,
        out: &mut [[CacheLine; C]],
    ) {
        let ones = registers.broadcast_word(0x0001_0001);
        out.as_flattened_mut().fill(CacheLine([0; LANES]));
        for chunk in 0..self.rows.len().div_ceil(CHUNK_WORDS) {
            for batch in 0..out.len() {
                let lane = self.first_lane + batch * C;
                advance_cursor(cursor, CHUNK_WORDS * C / QUAD);
                let sums =
                    compute_chunk_sums::<R, C>(registers, self.rows, self.centers, self.biases, chunk, lane);
                for c in 0..C {
                    let total = registers.load_line(&out[batch][c]);
                    out[batch][c] =
                        registers.store_line(registers.add_term(Term::Int16Dot, total, sums[c][0], ones));
                }
            }
        }
    }
}

/// Advances `cursor` by `step_count` steps, rounded up to a multiple of [`STEPS_PER_PREFETCH`].
#[inline(always)]
fn advance_cursor(cursor: &mut Option<PrefetchCursor>, step_count: usize) {
    if let Some(cursor) = cursor {
        for _ in 0..step_count.div_ceil(STEPS_PER_PREFETCH) {
            cursor.advance(STEPS_PER_PREFETCH);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::{ByteProducts, PrefetchRange, detect_byte_products, simd};
    use crate::runtime::rng::Rng;
    use rand::{RngExt, SeedableRng};

    fn list_supported_terms() -> impl Iterator<Item = Term> {
        let int8_term = match detect_byte_products() {
            ByteProducts::None => None,
            ByteProducts::Into16Bits => Some(Term::WrappingInt8Dot),
            ByteProducts::Into32Bits => Some(Term::Int8Dot),
            ByteProducts::Into32BitsByEvex => Some(Term::Int8DotByEvex),
        };
        [Term::SquaredDifference, Term::Int16Dot].into_iter().chain(int8_term)
    }

    /// Returns random words for which every sum is exact. Only `is_row` bytes use the full 8 bits.
    fn generate_lines(rng: &mut Rng, term: Term, is_row: bool, line_count: usize) -> Vec<CacheLine> {
        let mut generate_word = |_| match term {
            Term::SquaredDifference => (rng.random_range(-99..99) as f32).to_bits(),
            Term::WrappingInt8Dot if !is_row => {
                u32::from_le_bytes([(); 4].map(|()| rng.random_range(-64..=64_i8).cast_unsigned()))
            }
            _ => rng.random(),
        };
        (0..line_count).map(|_| CacheLine(std::array::from_fn(&mut generate_word))).collect()
    }

    /// Returns the bits of one sum, in scalar arithmetic. `center` continues with its biases.
    fn compute_expected_sum(term: Term, row: &[u32], center: &[u32], row_offset: i32) -> u32 {
        let biases = &center[row.len()..];
        let get_half = |word: u32, half: usize| i64::from((word >> (16 * half)) as i16);
        let multiply_bytes = |j: usize, half: usize| -> i64 {
            let multiply = |byte: usize| {
                let x = row[j].to_le_bytes()[byte];
                let x = if row_offset == 0 { i64::from(x.cast_signed()) } else { i64::from(x) };
                x * i64::from(center[j].to_le_bytes()[byte].cast_signed())
            };
            multiply(2 * half) + multiply(2 * half + 1)
        };
        let sum_halves = |multiply: &dyn Fn(usize, usize) -> i64| {
            (i64::from(biases[0]) + (0..row.len()).map(|j| multiply(j, 0) + multiply(j, 1)).sum::<i64>())
                as u32
        };
        let sum_chunk_half = |chunk: usize, half: usize| {
            let words = chunk * CHUNK_WORDS..row.len().min((chunk + 1) * CHUNK_WORDS);
            i32::from(
                (get_half(biases[chunk], half) + words.map(|j| multiply_bytes(j, half)).sum::<i64>()) as i16,
            )
        };
        match term {
            Term::SquaredDifference => {
                let square = |j: usize| (f32::from_bits(row[j]) - f32::from_bits(center[j])).powi(2);
                (0..row.len()).map(square).sum::<f32>().to_bits()
            }
            Term::Int16Dot => sum_halves(&|j, half| get_half(row[j], half) * get_half(center[j], half)),
            Term::Int8Dot | Term::Int8DotByEvex => sum_halves(&multiply_bytes),
            Term::WrappingInt8Dot => (0..row.len().div_ceil(CHUNK_WORDS))
                .map(|chunk| sum_chunk_half(chunk, 0) + sum_chunk_half(chunk, 1))
                .sum::<i32>()
                .cast_unsigned(),
        }
    }

    fn get_row_offset<S: Lanes>(_: S) -> i32 {
        S::ROW_OFFSET
    }

    fn get_lane(lines: &[CacheLine], lane: usize) -> Vec<u32> {
        lines.iter().map(|line| line.0[lane]).collect()
    }

    /// Checks the widest registers, and the token's registers with the batches of the 512-bit ones.
    #[test]
    fn blocked_sums_match_scalar_arithmetic() {
        let rng = &mut Rng::seed_from_u64(0);
        let row_offset = simd!(s => get_row_offset(s));
        for term in list_supported_terms() {
            for (word_count, slots) in [(16, 0..48), (33, 4..40), (71, 20..28), (96, 12..36)] {
                let strip_len = word_count + usize::div_ceil(word_count, CHUNK_WORDS);
                let rows = generate_lines(rng, term, true, word_count);
                let lines = &generate_lines(rng, term, false, 3 * strip_len);
                let centers = CenterStrips { lines, strip_len, word_count, term, bias_line: word_count };
                let cursor = &mut PrefetchRange::from_offset(&rows, 0).to_cursor(word_count);
                let mut widest = vec![CacheLine([1; LANES]); slots.len()];
                let mut by_strip = widest.clone();
                centers.store_sums(&rows, slots.clone(), cursor, &mut widest);
                simd!(s => centers.store_sums_with(s, LANES, &rows, slots.clone(), &mut None, &mut by_strip));
                for (index, slot) in slots.enumerate() {
                    let center = get_lane(&lines[slot / LANES * strip_len..][..strip_len], slot % LANES);
                    let expected: [u32; LANES] = std::array::from_fn(|lane| {
                        compute_expected_sum(term, &get_lane(&rows, lane), &center, row_offset)
                    });
                    assert_eq!(widest[index].0, expected, "{term:?}, {word_count} words, slot {slot}");
                    assert_eq!(by_strip[index].0, expected, "{term:?}, {word_count} words, slot {slot}");
                }
            }
        }
    }
}
