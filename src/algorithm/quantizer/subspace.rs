//! Column ranges exposed as matrices: either read in place, or copied so that a pass reads no other columns.

use crate::data::{Block, Form, Input, Source, View};
use crate::kernel::tile::{Real, Rows, Tile};
use crate::runtime::executor::chunk_ranges;
use crate::runtime::memory;
use crate::{Float, Result};
use ndarray::Array2;
use std::marker::PhantomData;
use std::ops::Range;

/// Number of rows that one task copies.
const BLOCK_ROWS: usize = 512;

/// Adapts a [`Source`] to an [`Input`] whose centers have the element type `F`.
pub(crate) struct TypedSource<'a, F>(pub &'a dyn Source, pub PhantomData<F>);

impl<F: Float> Input for TypedSource<'_, F> {
    type Float = F;

    fn source(&self) -> &dyn Source {
        self.0
    }
}

/// A zero-copy view of `columns` of `rows`.
pub(crate) struct Subspace<'a> {
    pub rows: View<'a>,
    pub columns: Range<usize>,
}

/// Returns the size in bytes of one element of a subspace of `rows`.
pub(crate) fn get_element_size(rows: &View) -> usize {
    if rows.dataset.form() == Form::F32 { size_of::<f32>() } else { size_of::<f64>() }
}

impl Source for Subspace<'_> {
    fn shape(&self) -> (usize, usize) {
        (self.rows.n_rows, self.columns.len())
    }

    fn form(&self) -> Form {
        if self.rows.dataset.form() == Form::F32 { Form::F32 } else { Form::F64 }
    }

    fn bytes(&self) -> usize {
        self.rows.dataset.source.bytes() / self.rows.dim * self.columns.len()
    }

    fn read(&self, rows: &[u32], block: &mut Block) -> Result<()> {
        let len = rows.len() * self.columns.len();
        self.rows.for_each_gathered_tile(0, rows, |_, tile| match self.form() {
            Form::F32 => block.dense::<f32>(len).map(|out| copy_columns(tile, self.columns.clone(), out)),
            _ => block.dense::<f64>(len).map(|out| copy_columns(tile, self.columns.clone(), out)),
        })
    }
}

/// Copies each of `subspaces`, `dim` columns wide, for the range `rows`, in one pass over `data`.
pub(crate) fn copy_subspaces(
    data: &View,
    rows: Range<usize>,
    subspaces: Range<usize>,
    dim: usize,
) -> Result<Vec<Box<dyn Source>>> {
    match data.dataset.form() {
        Form::F32 => copy_subspaces_as::<f32>(data, rows, subspaces, dim),
        _ => copy_subspaces_as::<f64>(data, rows, subspaces, dim),
    }
}

fn copy_subspaces_as<F: Float>(
    data: &View,
    rows: Range<usize>,
    subspaces: Range<usize>,
    dim: usize,
) -> Result<Vec<Box<dyn Source>>> {
    let mut buffers: Vec<Vec<F>> =
        subspaces.clone().map(|_| memory::allocate_zeroed(rows.len() * dim)).collect::<Result<_>>()?;
    let mut output_blocks: Vec<_> =
        buffers.iter_mut().map(|buffer| buffer.chunks_mut(BLOCK_ROWS * dim)).collect();
    let tasks = chunk_ranges(rows.len(), BLOCK_ROWS).map(|row_range| {
        (row_range, output_blocks.iter_mut().filter_map(Iterator::next).collect::<Vec<_>>())
    });
    data.exec.try_for_each(tasks, rows.len() * data.dim, |(row_range, mut outputs)| {
        let start = rows.start + row_range.start;
        data.for_each_tile(start..start + row_range.len(), |first_row, tile| {
            for (subspace, out) in subspaces.clone().zip(&mut outputs) {
                let out = &mut out[(first_row - start) * dim..][..tile.len() * dim];
                copy_columns(tile, subspace * dim..(subspace + 1) * dim, out);
            }
            Ok(())
        })
    })?;
    let to_matrix = |buffer| {
        Array2::from_shape_vec((rows.len(), dim), buffer)
            .expect("each buffer must have length rows.len() * dim")
    };
    Ok(buffers.into_iter().map(|buffer| Box::new(to_matrix(buffer)) as Box<dyn Source>).collect())
}

/// Writes `columns` of each row of `tile` to `out`, in row-major order.
fn copy_columns<F: Float>(tile: &Tile, columns: Range<usize>, out: &mut [F]) {
    fn copy_dense<T: Real, F: Float>(rows: &Rows<T>, columns: Range<usize>, out: &mut [F]) {
        for (i, out) in out.chunks_exact_mut(columns.len()).enumerate() {
            out.iter_mut()
                .zip(&rows.row(i)[columns.clone()])
                .for_each(|(out, x)| *out = F::from_f64(x.into_f64()));
        }
    }
    match tile {
        Tile::F32(rows) => copy_dense(rows, columns, out),
        Tile::F64(rows) => copy_dense(rows, columns, out),
        Tile::Sparse(_) => {
            out.fill(F::from_f64(0.0));
            for (i, out) in out.chunks_exact_mut(columns.len()).enumerate() {
                tile.for_each_entry(i, |column, x| {
                    if columns.contains(&column) {
                        out[column - columns.start] = F::from_f64(x);
                    }
                });
            }
        }
    }
}
