//! Product quantization (Jégou, Douze and Schmid 2011): [`subspace`] exposes column ranges as training data,
//! and [`encoder`] maps rows to codes.

pub(crate) mod encoder;
pub(crate) mod subspace;
