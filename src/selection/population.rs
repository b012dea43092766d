//! Interprets row weights as observations.

use crate::data::View;
use crate::lloyd::Fit;

/// The rows with positive weight, interpreted as observations.
pub(super) struct Population {
    pub n_rows: usize,
    pub weight: f64,
    /// The weight of one observation: 1 if all weights are integers (frequency weights), and otherwise the
    /// mean weight.
    pub unit_weight: f64,
}

impl Population {
    pub fn from_data(data: &View) -> Self {
        let weights = || (0..data.n_rows).map(|row| data.weight(row)).filter(|&weight| weight > 0.0);
        let n_rows = weights().count();
        let weight = data.total_weight();
        let are_frequency_weights =
            data.dataset.weight_unit == 1.0 && weights().all(|weight| weight.fract() == 0.0);
        Self { n_rows, weight, unit_weight: if are_frequency_weights { 1.0 } else { weight / n_rows as f64 } }
    }

    /// The number of observations.
    pub fn size(&self) -> f64 {
        self.weight / self.unit_weight
    }
}

pub(super) fn compute_cluster_weights(data: &View, fit: &Fit) -> Vec<f64> {
    if data.weights.is_none() {
        return fit.inertia.sizes.iter().map(|&size| size as f64).collect();
    }
    let mut weights = vec![0.0; fit.centers.len()];
    fit.labels.iter().enumerate().for_each(|(row, &label)| weights[label as usize] += data.weight(row));
    weights
}
