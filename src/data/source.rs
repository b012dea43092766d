//! The interface between storage and the algorithms.

use crate::kernel::tile::{Real, Rows, SparseRows, Tile, Values, get_index_range, with_values};
use crate::kernel::{LANES, simd};
use crate::runtime::error::ensure;
use crate::runtime::executor::Exec;
use crate::runtime::memory;
use crate::{Float, Result};

/// Provides blocks of rows. Implement this trait and [`Input`] to cluster rows directly from custom storage.
pub trait Source: Sync {
    /// Returns `(n_rows, n_columns)`.
    fn shape(&self) -> (usize, usize);

    /// The format in which [`Self::read`] writes rows.
    fn form(&self) -> Form;

    /// The size of the stored data in bytes. It determines the memory budget of a fit's acceleration
    /// structures.
    fn bytes(&self) -> usize;

    /// Returns all values if they are contiguous in row-major order and match [`Self::form`]. They are then
    /// read in place.
    fn contiguous(&self) -> Option<Values<'_>> {
        None
    }

    /// Returns all values if they are contiguous in column-major order and match [`Self::form`].
    fn by_columns(&self) -> Option<Values<'_>> {
        None
    }

    /// Returns contiguous row-major values that include `rows[..len]`, and replaces `rows` with their indices
    /// in those values. After `None`, the contents of `rows` are unspecified.
    #[doc(hidden)]
    fn borrow_rows(&self, _rows: &mut [u32], _len: usize) -> Option<Values<'_>> {
        None
    }

    /// Returns a row-major copy, or `None` if the elements of each row are already adjacent.
    #[doc(hidden)]
    fn repack(&self, _: Repacker) -> Result<Option<Box<dyn Source>>> {
        Ok(None)
    }

    /// The column indices and values of a [`Csr`](crate::Csr), if they can be borrowed without conversion.
    #[doc(hidden)]
    fn entries(&self) -> Option<(&[u32], Values<'_>)> {
        None
    }

    /// Signals that code that may write to the storage, such as a Python callback, is going to run.
    #[doc(hidden)]
    fn may_change(&self) {}

    /// Hints that `rows` will be read next, so that they can be prefetched.
    #[doc(hidden)]
    fn expect(&self, _rows: &[u32]) {}

    /// Decodes `rows` (at most 64 indices) into `block`. Called concurrently from several threads, usually
    /// with ascending indices.
    fn read(&self, rows: &[u32], block: &mut Block) -> Result<()>;
}

/// Checks that the slices borrowed from `source`, which may be user-defined, match its shape and form.
pub(crate) fn check_storage(source: &dyn Source) -> Result<()> {
    let (n_rows, dim) = source.shape();
    for values in [source.contiguous(), source.by_columns()].into_iter().flatten() {
        let form = if let Values::F32(_) = values { Form::F32 } else { Form::F64 };
        let value_count = with_values!(values, values => values.len());
        ensure!(
            form == source.form() && Some(value_count) == n_rows.checked_mul(dim),
            "The source's values do not match its shape and form: expected {n_rows} x {dim} values of \
             form {:?}, got {value_count} of form {form:?}.",
            source.form()
        );
    }
    Ok(())
}

/// The executor on which `Source::repack` copies. Only this crate can name the type.
pub struct Repacker<'a>(pub(super) &'a Exec<'a>);

/// The input of the algorithms: a two-dimensional `ndarray` array or view, a slice viewed through
/// [`matrix`](crate::matrix), [`Chunks`](crate::Chunks), [`Csr`](crate::Csr), or a custom type.
pub trait Input {
    /// The element type of the fitted centers.
    type Float: Float;

    /// Returns the source of the rows.
    fn source(&self) -> &dyn Source;
}

/// The format in which a [`Source`] writes rows to a [`Block`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// Dense rows, written through `Block::dense::<f32>`.
    #[default]
    F32,
    /// Dense rows, written through `Block::dense::<f64>`.
    F64,
    /// Sparse rows, as written by [`Csr`](crate::Csr).
    Sparse,
}

/// A scratch buffer into which a [`Source`] decodes rows.
#[derive(Default)]
pub struct Block {
    form: Form,
    /// Dense values (`f32` or `f64`, according to `form`), or sparse values.
    pub(super) values: Vec<f64>,
    /// The start and end offsets of each sparse row's entries.
    pub(super) spans: Vec<(usize, usize)>,
    /// Whether `spans` indexes the source's entries instead of `columns` and `values`.
    pub(super) in_place: bool,
    /// Whether the current source implements `Source::entries`. A wrapper of a [`Csr`](crate::Csr) may not.
    pub(super) may_borrow: bool,
    /// The `len` of the last call to [`Self::dense`].
    dense_len: usize,
    /// The column count against which the sparse column indices were validated.
    pub(super) sparse_dim: usize,
    pub(super) columns: Vec<u32>,
    /// The index of the last entry written for each column. Used to detect duplicate entries.
    pub(super) last_entry_indices: Vec<usize>,
}

impl Block {
    /// Returns a buffer of `len` row-major values for the caller to overwrite.
    pub fn dense<F: Float>(&mut self, len: usize) -> Result<&mut [F]> {
        self.form = if F::SINGLE { Form::F32 } else { Form::F64 };
        self.dense_len = len;
        // `LANES` values of padding let the kernels load a whole SIMD vector at the end of the last row.
        let word_count = len.saturating_add(LANES).div_ceil(size_of::<f64>() / size_of::<F>());
        if self.values.len() < word_count {
            self.values = memory::allocate_zeroed(word_count)?;
        }
        Ok(&mut bytemuck::cast_slice_mut(&mut self.values)[..len])
    }

    /// Resets the block before a read from `source`.
    pub(super) fn reset(&mut self, source: &dyn Source) {
        self.may_borrow = source.entries().is_some();
        self.dense_len = 0;
        self.spans.clear();
    }

    /// Checks that `source`, which may be user-defined, wrote `len` rows of its declared column count and
    /// form.
    pub(super) fn check_rows(&self, source: &dyn Source, len: usize) -> Result<()> {
        let dim = source.shape().1;
        let is_complete = match self.form {
            Form::Sparse => self.spans.len() == len && self.sparse_dim <= dim,
            _ => self.dense_len == len * dim,
        };
        ensure!(
            is_complete && self.form == source.form(),
            "The source did not deliver {len} rows of {dim} columns in the form {:?}: got {} dense values \
             and {} sparse rows in the form {:?}.",
            source.form(),
            self.dense_len,
            self.spans.len(),
            self.form
        );
        Ok(())
    }

    pub(super) fn start_sparse(&mut self) {
        self.form = Form::Sparse;
        self.values.clear();
        self.columns.clear();
        self.spans.clear();
        self.in_place = false;
    }

    /// Returns the `len` rows that `source` last wrote, as a tile.
    pub(super) fn as_tile<'a>(&'a self, source: &'a dyn Source, len: usize) -> Tile<'a> {
        let ids = get_index_range(len);
        let dim = source.shape().1;
        match self.form {
            Form::F32 => Tile::F32(Rows { values: bytemuck::cast_slice(&self.values), dim, ids, len }),
            Form::F64 => Tile::F64(Rows { values: &self.values, dim, ids, len }),
            Form::Sparse => {
                let borrowed = source.entries().filter(|_| self.in_place);
                let (columns, values) = borrowed.unwrap_or((&self.columns, Values::F64(&self.values)));
                Tile::Sparse(SparseRows { spans: &self.spans, columns, values })
            }
        }
    }

    /// Copies `tile` into this block as float64, and applies `rescale` to the stored values of each row.
    pub(super) fn copy_rescaled(
        &mut self,
        tile: &Tile,
        dim: usize,
        rescale: impl Fn(&mut [f64]),
    ) -> Result<()> {
        if let Tile::Sparse(rows) = tile {
            self.start_sparse();
            simd!(_ => for i in 0..tile.len() {
                let (columns, values) = rows.row(i);
                let start = self.columns.len();
                self.columns.extend_from_slice(columns);
                with_values!(values, values => self.values.extend(values.iter().map(|x| x.into_f64())));
                self.spans.push((start, self.columns.len()));
            });
        } else {
            let out = self.dense::<f64>(tile.len() * dim)?.chunks_exact_mut(dim);
            simd!(_ => out.enumerate().for_each(#[inline(always)] |(i, out)| tile.copy_row(i, out)));
        }
        for i in 0..tile.len() {
            let is_sparse = self.form == Form::Sparse;
            let span = if is_sparse { self.spans[i].0..self.spans[i].1 } else { i * dim..(i + 1) * dim };
            rescale(&mut self.values[span]);
        }
        Ok(())
    }
}
