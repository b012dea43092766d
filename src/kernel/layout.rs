//! Conversion between rows and strips. A strip is 16 transposed rows, so each column fills one vector. Rows
//! and centers use the same layout.

use super::normalization::{Element, Normalization};
use super::tile::{Rows, Tile, Values, get_padded_vector, with_values};
use super::{LANES, Lanes, TILE};
use super::{prefetch, simd};
use bytemuck::{Pod, Zeroable};
use fearless_simd::{f32x8, f32x16, f64x8, prelude::*, u8x64, u32x8, u32x16};

/// The order in which centers are packed.
#[derive(Clone, Copy)]
pub(crate) struct Slots<'a> {
    /// The center index of each slot. The length is a multiple of `QUAD`.
    pub centers: &'a [u32],
    /// Slots that must never be selected: padding, and duplicates of a center with a lower index.
    pub masked: &'a [usize],
    /// Number of slots per group. The last group may be smaller.
    pub group_size: usize,
}

impl Slots<'_> {
    /// Returns the slots for which `is_out_of_range(slot)` is true, followed by `self.masked`.
    pub(super) fn collect_masked_slots(self, is_out_of_range: impl Fn(usize) -> bool) -> Vec<usize> {
        (0..self.centers.len())
            .filter(|&slot| is_out_of_range(slot))
            .chain(self.masked.iter().copied())
            .collect()
    }
}

/// One 32-bit word from each of 16 rows, aligned to a cache line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct CacheLine(pub [u32; LANES]);

impl CacheLine {
    #[inline(always)]
    pub fn load_u32<S: Lanes>(&self, s: S) -> u32x16<S> {
        u32x16::load_array_ref(s, &self.0)
    }

    #[inline(always)]
    pub fn load_f32<S: Lanes>(&self, s: S) -> f32x16<S> {
        self.load_u32(s).bitcast()
    }

    #[inline(always)]
    pub fn get_f32(&self, lane: usize) -> f32 {
        f32::from_bits(self.0[lane])
    }

    #[inline(always)]
    pub fn from_f32<S: Lanes>(floats: f32x16<S>) -> Self {
        Self(floats.bitcast::<u32x16<S>>().to_array())
    }
}

/// Number of elements that one load reads from a row.
const HALF_LANES: usize = LANES / 2;

/// An element type that converts to a 32-bit word of a strip.
pub(crate) trait Word: Copy + Default {
    type Context;

    /// Converts two `chunks` of different rows, which both start at `column`, to one vector.
    fn load<S: Lanes>(
        s: S,
        chunks: [&[Self; HALF_LANES]; 2],
        column: usize,
        context: &Self::Context,
    ) -> u32x16<S>;
}

impl Word for u32 {
    type Context = ();

    #[inline(always)]
    fn load<S: Lanes>(s: S, [low, high]: [&[u32; HALF_LANES]; 2], _: usize, _: &()) -> u32x16<S> {
        u32x8::load_array_ref(s, low).combine(u32x8::load_array_ref(s, high))
    }
}

impl Word for f32 {
    type Context = Normalization;

    #[inline(always)]
    fn load<S: Lanes>(
        s: S,
        [low, high]: [&[f32; HALF_LANES]; 2],
        column: usize,
        normalization: &Normalization,
    ) -> u32x16<S> {
        let origin = f32x8::from_slice(s, &normalization.origin_f32[column..][..HALF_LANES]);
        let values = f32x8::load_array_ref(s, low).combine(f32x8::load_array_ref(s, high));
        ((values - origin.combine(origin)) * normalization.scale as f32).bitcast()
    }
}

impl Word for f64 {
    type Context = Normalization;

    #[inline(always)]
    fn load<S: Lanes>(
        s: S,
        [low, high]: [&[f64; HALF_LANES]; 2],
        column: usize,
        normalization: &Normalization,
    ) -> u32x16<S> {
        let origin = f64x8::from_slice(s, &normalization.origin[column..][..HALF_LANES]);
        let low = f64x8::load_array_ref(s, low) - origin;
        let high = f64x8::load_array_ref(s, high) - origin;
        (low * normalization.scale).narrow(high * normalization.scale).bitcast()
    }
}

/// Transposes an `N` × `N` matrix of 64-byte vectors. `N` must be 8 or 16.
#[inline(always)]
pub(super) fn transpose<S: Lanes, V: SimdBase<S, ByteVector = u8x64<S>>, const N: usize>(
    mut matrix: [V; N],
) -> [V; N] {
    if N == HALF_LANES {
        for _ in 0..3 {
            let previous = matrix;
            for i in 0..N / 2 {
                (matrix[2 * i], matrix[2 * i + 1]) = previous[i].interleave(previous[i + N / 2]);
            }
        }
        return matrix;
    }
    let s = matrix[0].token();
    let mut halves = [[u32x16::splat(s, 0); HALF_LANES]; 2];
    for i in 0..N / 2 {
        let even = matrix[2 * i].bitcast::<u32x16<S>>().split();
        let odd = matrix[2 * i + 1].bitcast::<u32x16<S>>().split();
        halves[0][i] = even.0.combine(odd.0);
        halves[1][i] = even.1.combine(odd.1);
    }
    for half in 0..2 {
        let columns = s.transpose_row_pairs(halves[half]);
        for i in 0..N / 2 {
            matrix[half * HALF_LANES + i] = columns[i].bitcast();
        }
    }
    matrix
}

/// Transposes rows `first..first + LANES` into `out`. Lanes past `rows.len` repeat the last row.
#[inline(always)]
fn gather_strip<S: Lanes, T: Word>(
    s: S,
    rows: &Rows<T>,
    first: usize,
    context: &T::Context,
    out: &mut [CacheLine],
) {
    let dim = rows.dim;
    let out = &mut out[..rows.dim];
    // Short rows take less time to process, so they need a larger prefetch distance.
    let prefetch_distance = if dim * size_of::<T>() <= 512 { TILE } else { LANES };
    let starts = compute_row_offsets(rows, first, rows.len);
    let prefetch_starts = compute_row_offsets(rows, first + prefetch_distance, rows.ids.len());
    let prefetch_column = |column: usize| {
        for lane in 0..LANES {
            prefetch(rows.values.as_ptr().wrapping_add(prefetch_starts[lane] + column));
        }
    };
    prefetch_column(dim - 1);
    if dim < HALF_LANES {
        return gather_narrow_strip(s, rows, &starts, context, out);
    }
    assert!(starts.iter().fold(0, |max_start, &start| max_start.max(start)) + dim <= rows.values.len());
    for chunk in 0..dim.div_ceil(HALF_LANES) {
        if (chunk * size_of::<[T; HALF_LANES]>()).is_multiple_of(size_of::<CacheLine>()) {
            prefetch_column(chunk * HALF_LANES);
        }
        // The last chunk overlaps the previous one, so that no load reads past the end of the row.
        let column = (chunk * HALF_LANES).min(dim - HALF_LANES);
        // SAFETY: the chunk is within the row, and the largest row offset was checked above.
        let vectors = unsafe { transpose_chunks(s, rows.values, &starts, column, context) };
        let lines = &mut out[column..][..HALF_LANES];
        for i in 0..HALF_LANES {
            vectors[i].store_array(&mut lines[i].0);
        }
    }
}

/// Returns one vector for each of the columns `column..column + HALF_LANES` of the rows at `starts`.
///
/// # Safety
///
/// `start + column + HALF_LANES` must be at most `values.len()` for each of `starts`.
#[inline(always)]
unsafe fn transpose_chunks<S: Lanes, T: Word>(
    s: S,
    values: &[T],
    starts: &[usize; LANES],
    column: usize,
    context: &T::Context,
) -> [u32x16<S>; HALF_LANES] {
    let mut pairs = [u32x16::splat(s, 0); HALF_LANES];
    for i in 0..HALF_LANES {
        // SAFETY: the caller guarantees that the chunk is within `values`.
        let get_chunk = |lane: usize| unsafe { &*values.as_ptr().add(starts[lane] + column).cast() };
        pairs[i] = T::load(s, [get_chunk(2 * i), get_chunk(2 * i + 1)], column, context);
    }
    s.transpose_row_pairs(pairs)
}

/// [`gather_strip`] for `dim < HALF_LANES`. Elements past the end of a row are discarded.
#[inline(always)]
fn gather_narrow_strip<S: Lanes, T: Word>(
    s: S,
    rows: &Rows<T>,
    starts: &[usize; LANES],
    context: &T::Context,
    out: &mut [CacheLine],
) {
    let padded;
    let mut values = rows.values;
    let mut starts = *starts;
    if starts.iter().fold(0, |max_start, &start| max_start.max(start)) + HALF_LANES > values.len() {
        padded = pad_rows(values, &starts, rows.dim);
        (values, starts) = (padded.as_flattened(), std::array::from_fn(|lane| lane * HALF_LANES));
    }
    // SAFETY: `values` has `HALF_LANES` elements after every start; it was checked or padded above.
    let vectors = unsafe { transpose_chunks(s, values, &starts, 0, context) };
    for i in 0..HALF_LANES {
        if let Some(line) = out.get_mut(i) {
            vectors[i].store_array(&mut line.0);
        }
    }
}

/// Returns the offsets in `rows.values` of rows `first..first + LANES`. Indices from `end` on use row `end -
/// 1`.
#[inline(always)]
fn compute_row_offsets<T>(rows: &Rows<T>, first: usize, end: usize) -> [usize; LANES] {
    let mut ids = [rows.ids[end - 1]; LANES];
    match rows.ids[first.min(end)..end].split_first_chunk() {
        Some((chunk, _)) => ids = *chunk,
        None => ids.iter_mut().zip(&rows.ids[first.min(end)..end]).for_each(|(out, &id)| *out = id),
    }
    let mut starts = [0; LANES];
    for lane in 0..LANES {
        starts[lane] = ids[lane] as usize * rows.dim;
    }
    starts
}

#[cold]
fn pad_rows<T: Word>(values: &[T], starts: &[usize; LANES], dim: usize) -> [[T; HALF_LANES]; LANES] {
    let mut padded = [[T::default(); HALF_LANES]; LANES];
    for (row, &start) in padded.iter_mut().zip(starts) {
        match values[start..].first_chunk() {
            Some(chunk) => *row = *chunk,
            None => row.iter_mut().zip(&values[start..][..dim]).for_each(|(out, &x)| *out = x),
        }
    }
    padded
}

#[inline(always)]
fn load_strips<S: Lanes, T: Word<Context = Normalization> + Element>(
    s: S,
    rows: &Rows<T>,
    normalization: &Normalization,
    out: &mut [CacheLine],
) {
    for (strip, first) in out.chunks_exact_mut(rows.dim + 1).zip((0..rows.len).step_by(LANES)) {
        if rows.len <= MAX_BROADCAST_ROWS {
            broadcast_strip(s, rows, normalization, strip);
        } else {
            gather_strip(s, rows, first, normalization, strip);
        }
        append_norms(s, strip);
    }
}

/// Maximum rows for which storing each element separately is faster than transposing a full strip.
const MAX_BROADCAST_ROWS: usize = 3;

/// Like [`gather_strip`] for very few rows. Broadcasts the last row, and then overwrites one lane for each of
/// the others.
#[inline(always)]
fn broadcast_strip<S: Lanes, T: Element>(
    s: S,
    rows: &Rows<T>,
    normalization: &Normalization,
    out: &mut [CacheLine],
) {
    let origin = T::origin(normalization).as_chunks::<LANES>().0;
    for lane in (0..rows.len).rev() {
        let row = rows.row(lane);
        for (chunk, lines) in out[..rows.dim].chunks_mut(LANES).enumerate() {
            let padding = &mut None;
            let values = get_padded_vector(row, chunk * LANES, padding);
            let words = CacheLine::from_f32(T::normalize(s, values, &origin[chunk], normalization.scale)).0;
            if lane + 1 == rows.len {
                for column in 0..lines.len() {
                    u32x16::splat(s, words[column]).store_array(&mut lines[column].0);
                }
            } else {
                for column in 0..lines.len() {
                    lines[column].0[lane] = words[column];
                }
            }
        }
    }
}

/// Writes the squared norm of each row to the last line of `strip`.
#[inline(always)]
fn append_norms<S: Lanes>(s: S, strip: &mut [CacheLine]) {
    let Some((norm, coordinates)) = strip.split_last_mut() else { return };
    let mut sums = [f32x16::splat(s, 0.0); 4];
    let (chunks, tail) = coordinates.as_chunks::<4>();
    for chunk in chunks {
        for i in 0..4 {
            sums[i] = chunk[i].load_f32(s).mul_add(chunk[i].load_f32(s), sums[i]);
        }
    }
    for line in tail {
        sums[0] = line.load_f32(s).mul_add(line.load_f32(s), sums[0]);
    }
    *norm = CacheLine::from_f32((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

/// [`load_floats`] for the column-major rows `first..first + TILE`, which need no transpose.
pub(crate) fn load_columns(
    values: Values,
    first: usize,
    normalization: &Normalization,
    out: &mut [CacheLine],
) {
    #[inline(always)]
    fn load_tile<S: Lanes, T: Element>(
        s: S,
        values: &[T],
        first: usize,
        normalization: &Normalization,
        out: &mut [CacheLine],
    ) {
        let strip_len = out.len() / (TILE / LANES);
        let n_rows = values.len() / (strip_len - 1);
        // With many columns, the next tile would be evicted before use, so prefetch a later column.
        let prefetch_offset = if strip_len <= 64 { 2 * TILE } else { 16 * n_rows };
        for (column, column_values) in values.chunks_exact(n_rows).enumerate() {
            let column_values = &column_values[first..][..TILE];
            (0..=size_of_val(column_values)).step_by(64).for_each(|offset| {
                prefetch(column_values.as_ptr().wrapping_add(prefetch_offset).wrapping_byte_add(offset))
            });
            let origin = [T::origin(normalization)[column]; LANES];
            for (strip, column_values) in column_values.as_chunks().0.iter().enumerate() {
                out[strip * strip_len + column] =
                    CacheLine::from_f32(T::normalize(s, column_values, &origin, normalization.scale));
            }
        }
        out.chunks_exact_mut(strip_len).for_each(
            #[inline(always)]
            |strip| append_norms(s, strip),
        );
    }
    with_values!(values, values => simd!(s => load_tile(s, values, first, normalization, out)))
}

/// Writes `tile` to `out` as float32 strips: one line per normalized column, then one line of squared norms.
pub(crate) fn load_floats(tile: &Tile, normalization: &Normalization, out: &mut [CacheLine]) {
    match tile {
        Tile::F32(rows) => simd!(s => load_strips(s, rows, normalization, out)),
        Tile::F64(rows) => simd!(s => load_strips(s, rows, normalization, out)),
        Tile::Sparse(_) => unreachable!("load_floats expected a dense tile, got a sparse tile"),
    }
}

/// Transposes `rows` of 32-bit words into strips, without conversion.
pub(crate) fn load_words(rows: &Rows<u32>, out: &mut [CacheLine]) {
    simd!(s => for (strip, first) in out.chunks_exact_mut(rows.dim).zip((0..rows.len).step_by(LANES)) {
        gather_strip(s, rows, first, &(), strip);
    })
}

/// Transposes the first `out.len()` words of up to [`LANES`] `rows`, which have `stride` lines each, into one
/// strip. The remaining lanes repeat the last row.
pub(crate) fn transpose_padded_rows(rows: &[CacheLine], stride: usize, out: &mut [CacheLine]) {
    assert!(out.len() <= stride * LANES && stride <= rows.len());
    let starts = std::array::from_fn(|lane| (lane * stride).min(rows.len() - stride) * LANES);
    let words: &[u32] = bytemuck::cast_slice(rows);
    simd!(s => for chunk in 0..out.len().div_ceil(HALF_LANES) {
        // SAFETY: the chunk starts within a row, whose length is a multiple of `HALF_LANES`.
        let vectors = unsafe { transpose_chunks(s, words, &starts, chunk * HALF_LANES, &()) };
        for i in 0..HALF_LANES {
            if let Some(line) = out.get_mut(chunk * HALF_LANES + i) {
                vectors[i].store_array(&mut line.0);
            }
        }
    })
}

/// Transposes the columns in `matrix` into the rows of `out`, which has row stride `dim` and may hold fewer
/// than `N` rows.
///
/// Each store writes `N` elements and may overwrite the start of the next row, so callers must write columns
/// in descending order.
#[inline(always)]
fn store_transposed<S: Lanes, V: SimdBase<S, ByteVector = u8x64<S>>, const N: usize>(
    matrix: [V; N],
    out: &mut [V::Element],
    dim: usize,
) {
    for (row, vector) in transpose(matrix).iter().enumerate() {
        match out.get_mut(row * dim..) {
            Some(tail) if tail.len() >= N => vector.store_slice(&mut tail[..N]),
            Some(tail) => tail.copy_from_slice(&vector.as_slice()[..tail.len()]),
            None => break,
        }
    }
}

/// The inverse of [`load_words`]. Writes `out.len() / dim` rows of `dim` words.
pub(crate) fn store_words(strips: &[CacheLine], dim: usize, out: &mut [u32]) {
    simd!(s => for (strip, rows) in strips.chunks_exact(dim).zip(out.chunks_mut(dim * LANES)) {
        for (chunk, lines) in strip.chunks(LANES).enumerate().rev() {
            let mut matrix = [u32x16::splat(s, 0); LANES];
            for (vector, line) in matrix.iter_mut().zip(lines) {
                *vector = line.load_u32(s);
            }
            store_transposed(matrix, &mut rows[chunk * LANES..], dim);
        }
    })
}

/// Transposes the first `column_count` of `columns` into the rows of `out`, which has row stride `dim`.
///
/// As with [`store_transposed`], callers must write columns in descending order.
pub(crate) fn store_columns_as_rows<F: Pod>(
    columns: &[[F; TILE]; LANES],
    column_count: usize,
    out: &mut [F],
    dim: usize,
) {
    #[inline(always)]
    fn write_rows<S: Lanes, V: SimdBase<S, Element: Pod, ByteVector = u8x64<S>>, const N: usize>(
        s: S,
        (columns, column_count): (&[V::Element], usize),
        (out, dim): (&mut [V::Element], usize),
    ) {
        for first in (0..column_count).step_by(N).rev() {
            for (strip, start) in (first..out.len()).step_by(N * dim).enumerate() {
                let mut matrix = [V::splat(s, Zeroable::zeroed()); N];
                for column in 0..N {
                    matrix[column] = V::from_slice(s, &columns[(first + column) * TILE + strip * N..][..N]);
                }
                store_transposed(matrix, &mut out[start..], dim);
            }
        }
    }
    let columns = columns.as_flattened();
    if size_of::<F>() == size_of::<f64>() {
        let columns = bytemuck::cast_slice(columns);
        let out = bytemuck::cast_slice_mut(out);
        simd!(s => write_rows::<_, f64x8<_>, HALF_LANES>(s, (columns, column_count), (out, dim)))
    } else {
        let columns = bytemuck::cast_slice(columns);
        let out = bytemuck::cast_slice_mut(out);
        simd!(s => write_rows::<_, u32x16<_>, LANES>(s, (columns, column_count), (out, dim)))
    }
}

/// Copies `rows` of `strips`, which have `strip_len` lines each, to consecutive lanes of the strips `out`.
pub(crate) fn gather_lanes(strips: &[CacheLine], strip_len: usize, rows: &[u32], out: &mut [CacheLine]) {
    let words: &[u32] = bytemuck::cast_slice(strips);
    for (rows, out) in rows.chunks(LANES).zip(out.chunks_exact_mut(strip_len)) {
        let mut starts = [0; LANES];
        for lane in 0..LANES {
            let row = rows[lane.min(rows.len() - 1)] as usize;
            starts[lane] = row / LANES * strip_len * LANES + row % LANES;
        }
        let max_start = starts.iter().fold(0, |max_start, &start| max_start.max(start));
        assert!(max_start + (strip_len - 1) * LANES < words.len());
        for (line, out) in out.iter_mut().enumerate() {
            for lane in 0..LANES {
                // SAFETY: the largest index was checked above.
                out.0[lane] = unsafe { *words.get_unchecked(starts[lane] + line * LANES) };
            }
        }
    }
}
