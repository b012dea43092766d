//! Selected rows of a source, as a source of their own.
//!
//! Unlike a subset [`View`](super::View), it has its own size and row indices. A dataset of it therefore
//! plans its copies and passes for the selected rows alone.

use super::dense::check_row_indices;
use super::source::{Block, Form, Source};
use crate::Result;
use crate::kernel::TILE;
use crate::kernel::tile::Values;

pub(crate) struct Subset<'a> {
    pub source: &'a dyn Source,
    /// Row indices of `source`. In ascending order, they read a memory map sequentially.
    pub rows: &'a [u32],
}

impl Subset<'_> {
    /// Writes the source indices of at most `TILE` of `rows` to `buffer`, and returns them.
    fn map_rows<'b>(&self, rows: &[u32], buffer: &'b mut [u32; TILE]) -> &'b [u32] {
        buffer.iter_mut().zip(rows).for_each(|(out, &row)| *out = self.rows[row as usize]);
        &buffer[..rows.len().min(TILE)]
    }
}

impl Source for Subset<'_> {
    fn shape(&self) -> (usize, usize) {
        (self.rows.len(), self.source.shape().1)
    }

    fn form(&self) -> Form {
        self.source.form()
    }

    fn bytes(&self) -> usize {
        self.source.bytes().div_ceil(self.source.shape().0).saturating_mul(self.rows.len())
    }

    fn borrow_rows(&self, rows: &mut [u32], len: usize) -> Option<Values<'_>> {
        rows.iter_mut().for_each(|row| *row = self.rows[*row as usize]);
        self.source.contiguous().or_else(|| self.source.borrow_rows(rows, len))
    }

    fn entries(&self) -> Option<(&[u32], Values<'_>)> {
        self.source.entries()
    }

    fn may_change(&self) {
        self.source.may_change();
    }

    fn expect(&self, rows: &[u32]) {
        self.source.expect(self.map_rows(rows, &mut [0; TILE]));
    }

    fn read(&self, rows: &[u32], block: &mut Block) -> Result<()> {
        check_row_indices(rows, self.rows.len())?;
        self.source.read(self.map_rows(rows, &mut [0; TILE]), block)
    }
}
