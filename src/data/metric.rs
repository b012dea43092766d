//! The distance metrics.

/// The distance metric between rows and centers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Metric {
    /// Euclidean (L2) distance.
    #[default]
    Euclidean,
    /// Cosine distance: rows and centers are normalized to unit length. An all-zero row gets label 0 and
    /// weight 0.
    Cosine,
}

impl Metric {
    /// Whether a center with `squared_norm` is used without renormalization. This must hold for fitted
    /// centers, so that prediction reproduces their labels.
    pub(crate) fn is_valid_center_norm(self, squared_norm: f64) -> bool {
        self == Self::Euclidean || (squared_norm - 1.0).abs() <= 4e-7
    }
}
