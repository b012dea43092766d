//! The crate's one error type.

/// The reason that a call failed. Invalid input returns an error and never panics.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Error {
    /// A parameter or an input is invalid. The message names the cause.
    #[error("{0}")]
    Invalid(String),
    /// The data contains NaN or infinity. The fields locate the first such element.
    #[error("Input X contains {} at row {row}, column {column}.", if *nan { "NaN" } else { "infinity" })]
    NotFinite {
        /// The zero-based row index.
        row: usize,
        /// The zero-based column index.
        column: usize,
        /// `true` for NaN, `false` for infinity.
        nan: bool,
    },
    /// The values are finite, but their squared distances overflow `f64`.
    #[error("Squared distances overflow float64. Divide the data, or the weights, by a constant.")]
    Overflow,
    /// An allocation failed. The field is the requested size in bytes.
    #[error("Cannot allocate {0} bytes.")]
    OutOfMemory(usize),
    /// The cancellation callback returned `true`.
    #[error("Cancelled.")]
    Cancelled,
}

/// A result whose error is [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// Returns [`Error::Invalid`] with the formatted `$message` if `$condition` is false.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let is_satisfied: bool = $condition;
        if !is_satisfied {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;
