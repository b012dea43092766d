//! Input storage ([`Source`] and its implementations), and the [`Dataset`] and [`View`] through which
//! algorithms read rows.

mod chunks;
mod csr;
mod dataset;
mod dense;
pub(crate) mod duplicates;
mod metric;
pub(crate) mod moments;
mod origin;
pub(crate) mod repack;
mod source;
mod subset;

pub use crate::kernel::tile::Values;
pub(crate) use crate::kernel::tile::get_index_range;
pub use chunks::Chunks;
pub use csr::{Csr, Index};
pub(crate) use dataset::{Dataset, View};
pub(crate) use dense::is_consecutive;
pub use dense::{Strided, matrix};
pub use metric::Metric;
pub(crate) use source::check_storage;
pub use source::{Block, Form, Input, Source};
pub(crate) use subset::Subset;
