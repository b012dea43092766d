//! Scorers: kernels that approximate the squared distances from rows to centers, with error bounds.

#[cfg(test)]
mod bound_tests;
pub(crate) mod float32;
pub(crate) mod int16;
pub(crate) mod int8;
pub(crate) mod int8_codes;
pub(crate) mod listed_pairs;
pub(crate) mod quantize_rows;
pub(crate) mod row_major;
pub(crate) mod sparse;
pub(crate) mod sparse_table;
pub(crate) mod sums;
