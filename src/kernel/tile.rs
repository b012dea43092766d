//! Borrowed views of dense and sparse rows, as the kernels read them.

use super::LANES;

/// Maximum `len` for [`get_index_range`].
pub(crate) const MAX_INDEX_RANGE_LEN: usize = 4096;

/// Returns `0..len` as a static slice. `len` must be at most [`MAX_INDEX_RANGE_LEN`].
pub(crate) fn get_index_range(len: usize) -> &'static [u32] {
    static INDICES: [u32; MAX_INDEX_RANGE_LEN] = {
        let mut indices = [0; MAX_INDEX_RANGE_LEN];
        let mut i = 0;
        while i < MAX_INDEX_RANGE_LEN {
            indices[i] = i as u32;
            i += 1;
        }
        indices
    };
    &INDICES[..len]
}

/// `f32` or `f64`.
pub(crate) trait Real: Copy + Into<f64> {
    #[inline(always)]
    fn into_f64(self) -> f64 {
        self.into()
    }
}
impl<F: crate::Float> Real for F {}

#[inline(always)]
pub(crate) fn compute_median([a, b, c]: [f64; 3]) -> f64 {
    a.min(b).max(a.max(b).min(c))
}

/// Dense rows selected by index from row-major storage.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a, T> {
    pub values: &'a [T],
    pub dim: usize,
    /// Row indices. The first `len` belong to this tile; the remaining ones are used only for prefetching.
    pub ids: &'a [u32],
    pub len: usize,
}

impl<'a, T> Rows<'a, T> {
    #[inline(always)]
    pub fn row(&self, index: usize) -> &'a [T] {
        &self.values[self.ids[index] as usize * self.dim..][..self.dim]
    }

    /// Returns the address of a later row to prefetch while row `index` is read. Without prefetching, each
    /// non-contiguous row would cause a cache miss.
    #[inline(always)]
    pub fn get_prefetch_address(&self, index: usize) -> *const T {
        let row_bytes = self.dim * size_of::<T>();
        let prefetch_distance = if row_bytes > 1024 {
            4
        } else if row_bytes > 256 {
            12
        } else {
            32
        };
        let id = self.ids[(index + prefetch_distance).min(self.ids.len() - 1)];
        self.values.as_ptr().wrapping_add(id as usize * self.dim)
    }
}

/// Evaluates `$body`, with a compile-time `dim` if `$rows.dim` is 2 or 3 (such as coordinates or colors).
macro_rules! specialize_dim {
    ($rows:ident => $body:expr) => {
        match $rows.dim {
            2 => specialize_dim!(@ $rows, 2, $body),
            3 => specialize_dim!(@ $rows, 3, $body),
            _ => $body,
        }
    };
    (@ $rows:ident, $dim:literal, $body:expr) => {{
        let $rows = Rows { dim: $dim, ..$rows };
        $body
    }};
}
pub(crate) use specialize_dim;

/// Returns `values[start..start + LANES]`. If fewer values remain, copies them to `buffer` and pads with the
/// last value.
#[inline(always)]
pub(super) fn get_padded_vector<'a, T: Copy>(
    values: &'a [T],
    start: usize,
    buffer: &'a mut Option<[T; LANES]>,
) -> &'a [T; LANES] {
    #[cold]
    fn pad_tail<T: Copy>(tail: &[T]) -> [T; LANES] {
        std::array::from_fn(|lane| tail[lane.min(tail.len() - 1)])
    }
    match values[start..].first_chunk() {
        Some(vector) => vector,
        None => buffer.insert(pad_tail(&values[start..])),
    }
}

/// A slice of `f32` or `f64` values.
#[derive(Clone, Copy, Debug)]
pub enum Values<'a> {
    /// Single precision.
    F32(&'a [f32]),
    /// Double precision.
    F64(&'a [f64]),
}

/// Evaluates `$body` with `$name` bound to the slice inside `$values`, a [`Values`].
macro_rules! with_values {
    ($values:expr, $name:ident => $body:expr) => {
        match $values {
            $crate::kernel::tile::Values::F32($name) => $body,
            $crate::kernel::tile::Values::F64($name) => $body,
        }
    };
}
pub(crate) use with_values;

/// The column indices and values of a sparse row. Column indices are unique.
pub(crate) type SparseRow<'a> = (&'a [u32], Values<'a>);

/// Calls `visit(lane, column, value)` for each entry, cycling over four lanes so that per-lane sums have
/// independent dependency chains.
#[inline(always)]
pub(super) fn visit_entries_in_lanes((columns, values): SparseRow, mut visit: impl FnMut(usize, usize, f64)) {
    with_values!(values, values => {
        let (columns, tail_columns) = columns.as_chunks::<4>();
        let (values, tail_values) = values.as_chunks::<4>();
        for (columns, values) in columns.iter().zip(values) {
            (0..4).for_each(|lane| visit(lane, columns[lane] as usize, values[lane].into_f64()));
        }
        for (&column, value) in tail_columns.iter().zip(tail_values) {
            visit(0, column as usize, value.into_f64());
        }
    })
}

#[derive(Clone, Copy)]
pub(crate) struct SparseRows<'a> {
    /// The start and end offsets of each row in `columns` and `values`.
    pub spans: &'a [(usize, usize)],
    pub columns: &'a [u32],
    pub values: Values<'a>,
}

impl<'a> SparseRows<'a> {
    /// Prefetches row `index + 2`.
    #[inline(always)]
    pub fn prefetch_row(&self, index: usize) {
        if let Some(&(start, end)) = self.spans.get(index + 2) {
            // A fixed count avoids a branch misprediction. The hardware prefetcher covers longer rows.
            for entry in (0..8).map(|line| end.min(start + 16 * line)) {
                super::prefetch(self.columns.as_ptr().wrapping_add(entry));
                with_values!(self.values, values => super::prefetch(values.as_ptr().wrapping_add(entry)));
            }
        }
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> SparseRow<'a> {
        self.prefetch_row(index);
        let (start, end) = self.spans[index];
        let values = match self.values {
            Values::F32(values) => Values::F32(&values[start..end]),
            Values::F64(values) => Values::F64(&values[start..end]),
        };
        (&self.columns[start..end], values)
    }
}

/// Up to [`TILE`](super::TILE) rows, in the storage format of their source.
#[derive(Clone, Copy)]
pub(crate) enum Tile<'a> {
    F32(Rows<'a, f32>),
    F64(Rows<'a, f64>),
    Sparse(SparseRows<'a>),
}

impl<'a> Tile<'a> {
    /// Returns the sparse rows. Panics if the tile is dense.
    #[inline(always)]
    pub fn as_sparse(&self) -> &SparseRows<'a> {
        let Self::Sparse(rows) = self else { unreachable!("expected a sparse tile, got a dense tile") };
        rows
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        match self {
            Self::F32(rows) => rows.len,
            Self::F64(rows) => rows.len,
            Self::Sparse(rows) => rows.spans.len(),
        }
    }

    /// Calls `visit(column, value)` for each stored element of row `index`.
    #[inline(always)]
    pub fn for_each_entry(&self, index: usize, mut visit: impl FnMut(usize, f64)) {
        match self {
            Self::F32(rows) => rows.row(index).iter().enumerate().for_each(|(j, &x)| visit(j, x.into())),
            Self::F64(rows) => rows.row(index).iter().enumerate().for_each(|(j, &x)| visit(j, x)),
            Self::Sparse(rows) => {
                let (columns, values) = rows.row(index);
                with_values!(values, values => for (&column, &value) in columns.iter().zip(values) {
                    visit(column as usize, value.into_f64());
                });
            }
        }
    }

    pub fn is_zero(&self, index: usize) -> bool {
        let values = match self {
            Self::F32(rows) => Values::F32(rows.row(index)),
            Self::F64(rows) => Values::F64(rows.row(index)),
            Self::Sparse(rows) => rows.row(index).1,
        };
        with_values!(values, values => values.iter().all(|&x| x == 0.0))
    }

    /// Writes row `index` to `out` as a dense float64 vector.
    #[inline(always)]
    pub fn copy_row(&self, index: usize, out: &mut [f64]) {
        match self {
            Self::F32(rows) => out.iter_mut().zip(rows.row(index)).for_each(|(out, &x)| *out = x.into()),
            Self::F64(rows) => out.copy_from_slice(rows.row(index)),
            Self::Sparse(_) => {
                out.fill(0.0);
                self.for_each_entry(index, |column, value| out[column] = value);
            }
        }
    }
}
