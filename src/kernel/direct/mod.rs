//! Float32 kernels that read rows as they are stored, without transposing them into strips.

pub(crate) mod codebook;
pub(crate) mod single_row;
