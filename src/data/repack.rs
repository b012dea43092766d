//! A row-major copy of an array whose rows are not contiguous, such as a data frame's.
//!
//! A row of a column-major array occupies one cache line per element, and a fit gathers individual rows in
//! every pass. A fit therefore copies such an array once, in its original element type, if it is at most
//! `MAX_COPY_BYTES`. Otherwise each tile is transposed when it is read.

use super::source::{Repacker, Source};
use crate::runtime::executor::Exec;
use crate::{Error, Result};

/// The largest copy that the memory guarantee allows.
const MAX_COPY_BYTES: usize = 1 << 30;

/// Returns a row-major copy of `source`, or `None` if its rows are already contiguous, it exceeds
/// `MAX_COPY_BYTES`, or allocation fails.
pub(crate) fn try_copy_row_major(source: &dyn Source, exec: &Exec) -> Result<Option<Box<dyn Source>>> {
    if source.bytes() > MAX_COPY_BYTES {
        return Ok(None);
    }
    match source.repack(Repacker(exec)) {
        Err(Error::OutOfMemory(_)) => Ok(None),
        copy => copy,
    }
}
