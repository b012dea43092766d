//! The statistics of a cluster that decide whether it is merged or split.

/// The row with the maximum key among those seen.
#[derive(Clone, Copy)]
pub(super) struct MaxRow {
    pub row: u32,
    pub key: f64,
}

impl MaxRow {
    /// The value before any row is seen.
    pub const NONE: Self = Self { row: 0, key: f64::NEG_INFINITY };

    pub fn is_none(&self) -> bool {
        self.key == f64::NEG_INFINITY
    }

    pub fn update(&mut self, row: u32, key: f64) {
        if key > self.key {
            *self = Self { row, key };
        }
    }
}

/// Statistics of a cluster's rows of positive weight, relative to their mean.
#[derive(Clone, Copy)]
pub(super) struct ClusterStats {
    pub weight: f64,
    pub inertia: f64,
    /// Keyed by the squared distance.
    pub farthest_row: MaxRow,
    /// Keyed by the weight times the squared distance.
    pub costliest_row: MaxRow,
    /// Keyed by the negated squared distance.
    pub nearest_row: MaxRow,
}

impl ClusterStats {
    pub const EMPTY: Self = Self {
        weight: 0.0,
        inertia: 0.0,
        farthest_row: MaxRow::NONE,
        costliest_row: MaxRow::NONE,
        nearest_row: MaxRow::NONE,
    };

    /// Records everything about a row but its contribution to [`Self::weight`], which comes from the cluster
    /// sums.
    pub fn record_row(&mut self, row: u32, weight: f64, squared_distance: f64) {
        self.inertia += weight * squared_distance;
        self.farthest_row.update(row, squared_distance);
        self.costliest_row.update(row, weight * squared_distance);
        self.nearest_row.update(row, -squared_distance);
    }

    /// False for an empty cluster, and for one that was split after its rows were recorded.
    pub fn has_rows(&self) -> bool {
        !self.nearest_row.is_none()
    }
}
