//! The Bayesian information criterion (BIC) for spherical Gaussians with a shared variance. Higher is better.
//!
//! The log-likelihood scales with the number of columns. Constant or duplicate columns add no information and
//! would inflate the gain of every split, so only distinct non-constant columns are counted and measured.

use super::population::{Population, compute_cluster_weights};
use crate::Result;
use crate::data::{Metric, View};
use crate::lloyd::Fit;
use crate::runtime::memory;
use crate::runtime::rng::Stream;
use rand::RngExt;

/// Returns the BIC of clusters with the given `sizes` and total `inertia`, in `dim` dimensions.
pub(super) fn compute_spherical_bic(sizes: &[f64], inertia: f64, dim: usize) -> f64 {
    let row_count = sizes.iter().sum::<f64>();
    let cluster_count = sizes.len() as f64;
    let dim = dim as f64;
    if row_count <= cluster_count {
        return f64::NEG_INFINITY;
    }
    let variance = inertia / (dim * (row_count - cluster_count));
    let mixing_term: f64 =
        sizes.iter().filter(|&&size| size > 0.0).map(|size| size * (size / row_count).ln()).sum();
    let log_likelihood = mixing_term
        - 0.5 * dim * (row_count * (std::f64::consts::TAU * variance).ln() + row_count - cluster_count);
    log_likelihood - 0.5 * cluster_count * (dim + 1.0) * row_count.ln()
}

/// Computes the BIC for fits of one dataset.
pub(super) struct Bic<'a> {
    data: &'a View<'a>,
    population: &'a Population,
    /// The effective number of dimensions.
    pub dim: usize,
    /// The indices of non-constant columns that equal an earlier column, in ascending order.
    duplicate_columns: Vec<u32>,
}

impl<'a> Bic<'a> {
    pub fn new(data: &'a View<'a>, population: &'a Population) -> Result<Self> {
        let mut columns = hash_varying_columns(data)?;
        columns.sort_unstable();
        let mut duplicate_columns = Vec::new();
        memory::reserve(&mut duplicate_columns, columns.len())?;
        duplicate_columns
            .extend(columns.windows(2).filter(|pair| pair[0].0 == pair[1].0).map(|pair| pair[1].1));
        duplicate_columns.sort_unstable();
        // Normalized rows have one degree of freedom fewer.
        let redundant_dims = duplicate_columns.len() + usize::from(data.dataset.metric == Metric::Cosine);
        Ok(Self {
            data,
            population,
            dim: columns.len().saturating_sub(redundant_dims).max(1),
            duplicate_columns,
        })
    }

    /// Returns the BIC of `fit` in the units of the input data, without prescaling.
    pub fn score_fit(&self, fit: &Fit) -> Result<f64> {
        let unit_weight = self.population.unit_weight;
        let weights = compute_cluster_weights(self.data, fit);
        let inertia = (fit.inertia.total() - self.compute_duplicate_inertia(fit, &weights)?).max(0.0);
        let sizes: Vec<f64> = weights.iter().map(|weight| weight / unit_weight).collect();
        let rescaling = self.population.size() * self.dim as f64 * self.data.dataset.prescale.ln();
        Ok(compute_spherical_bic(&sizes, inertia / unit_weight, self.dim) + rescaling)
    }

    /// Returns the contribution of `duplicate_columns` to the inertia of `fit`.
    fn compute_duplicate_inertia(&self, fit: &Fit, cluster_weights: &[f64]) -> Result<f64> {
        let data = self.data;
        let duplicate_count = self.duplicate_columns.len();
        if duplicate_count == 0 {
            return Ok(0.0);
        }
        // For each cluster and duplicate column, the total weight of the rows with a stored entry in that
        // column.
        let mut stored_weight = memory::allocate_zeroed::<f64>(cluster_weights.len() * duplicate_count)?;
        let mut inertia = 0.0;
        data.for_each_tile(0..data.n_rows, |first_row, tile| {
            for i in 0..tile.len() {
                let cluster = fit.labels[first_row + i] as usize;
                let weight = data.weight(first_row + i);
                tile.for_each_entry(i, |column, x| {
                    if let Ok(index) = self.duplicate_columns.binary_search(&(column as u32)) {
                        inertia += weight * (x - fit.centers.row(cluster)[column]).powi(2);
                        stored_weight[cluster * duplicate_count + index] += weight;
                    }
                });
            }
            Ok(())
        })?;
        for ((center, weight), stored_weight) in
            fit.centers.rows().zip(cluster_weights).zip(stored_weight.chunks(duplicate_count))
        {
            for (&column, stored_weight) in self
                .duplicate_columns
                .iter()
                .zip(stored_weight)
                .filter(|(_, stored_weight)| *stored_weight < weight)
            {
                inertia += (weight - stored_weight) * center[column as usize].powi(2);
            }
        }
        Ok(inertia)
    }
}

/// Returns (hash, column index) for each column that is not constant over the rows with positive weight.
///
/// A column's hash is the sum over rows of the value's hash times a random row key. Zeros contribute nothing,
/// so sparse and dense inputs agree. The hash of a constant column is its value's hash times the sum of the
/// keys.
fn hash_varying_columns(data: &View) -> Result<Vec<(u64, u32)>> {
    // Integer values differ only in their high bits, which wrapping multiplication would discard.
    let hash = |x: f64| if x == 0.0 { 0 } else { x.to_bits() ^ (x.to_bits() >> 32) ^ (x.to_bits() >> 52) };
    let mut hashes = memory::allocate_zeroed::<u64>(data.dim)?;
    let mut last_hashes = memory::allocate_zeroed::<u64>(data.dim)?;
    let mut rng = Stream::ColumnHashes.create_rng(0);
    let mut key_sum = 0u64;
    data.for_each_tile(0..data.n_rows, |first_row, tile| {
        for i in (0..tile.len()).filter(|i| data.weight(first_row + i) > 0.0) {
            let key: u64 = rng.random();
            key_sum = key_sum.wrapping_add(key);
            tile.for_each_entry(i, |column, x| {
                last_hashes[column] = hash(x);
                hashes[column] = hashes[column].wrapping_add(key.wrapping_mul(last_hashes[column]));
            });
        }
        Ok(())
    })?;
    let mut columns =
        memory::collect(hashes.iter().zip(0..data.dim as u32).map(|(&hash, column)| (hash, column)))?;
    columns.retain(|&(hash, column)| hash != key_sum.wrapping_mul(last_hashes[column as usize]));
    Ok(columns)
}
