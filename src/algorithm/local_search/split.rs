//! Trial splits: estimates the centers and the inertia gain from splitting a cluster in two.

use crate::Result;
use crate::algorithm::two_means::fit_two_means;
use crate::assign::FitData;
use crate::init::Init;
use crate::kernel::f64::anchor::Anchor;
use crate::lloyd::{Fit, LloydParams};
use crate::runtime::matrix::Matrix;
use crate::runtime::rng::Stream;
use crate::sample::{collect_members, resample_rows};
use crate::stats::inertia::compute_inertia;
use std::ops::Range;

/// A sample of this size is enough to estimate the split of a cluster.
const MAX_SAMPLE_ROWS: usize = 512;
/// The sample limit is `n_rows / ROWS_PER_SAMPLED_ROW`, and at least `MIN_SAMPLE_ROWS`. On small data with
/// few clusters, full samples would cost more than the Lloyd run that evaluates the swap.
const MIN_SAMPLE_ROWS: usize = 128;
const ROWS_PER_SAMPLED_ROW: usize = 16;
/// A sample is representative if its extrapolated inertia divided by the cluster's inertia is in this range.
const REPRESENTATIVE_INERTIA_RATIO: Range<f64> = 0.75..1.33;
/// An approximate split is sufficient, because a Lloyd run follows it.
const MAX_SPLIT_ITERATIONS: usize = 6;

/// The result of a trial split of one cluster.
pub(crate) struct Split {
    centers: SplitCenters,
    /// The estimated row count of each half.
    pub sizes: Vec<usize>,
    /// The estimated decrease in inertia.
    pub gain: f64,
}

/// The two centers of a split. Many splits are cached at once, so the means of a few wide sparse rows, which
/// are mostly zeros, are stored sparse.
enum SplitCenters {
    Dense(Matrix),
    Sparse([Anchor; 2]),
}

impl SplitCenters {
    fn new(centers: Matrix, rows: &FitData) -> Self {
        match rows.has_fewer_entries_than_columns() {
            true => Self::Sparse([0, 1].map(|half| Anchor::from_nonzeros(centers.row(half)))),
            false => Self::Dense(centers),
        }
    }
}

impl Split {
    /// Writes the center of `half` (0 or 1) to `out`, which has length `dim`.
    pub fn write_center(&self, half: usize, out: &mut [f64]) {
        match &self.centers {
            SplitCenters::Dense(centers) => out.copy_from_slice(centers.row(half)),
            SplitCenters::Sparse(centers) => {
                out.fill(0.0);
                centers[half].for_each_entry(|column, value| out[column] = value);
            }
        }
    }
}

/// Runs an approximate 2-means on each of `clusters`, which must have positive inertia in `fit`.
///
/// The splits are only proposals, and the Lloyd run that evaluates one uses every row. A large cluster is
/// therefore sampled, unless the sample misestimates its inertia, as when a few outliers
/// dominate it.
pub(crate) fn compute_splits(
    data: &FitData,
    fit: &Fit,
    clusters: &[usize],
    params: &LloydParams,
    seed: u64,
) -> Result<Vec<Split>> {
    let params =
        LloydParams { max_iter: params.max_iter.min(MAX_SPLIT_ITERATIONS), tolerance: 0.0, ..*params };
    let cluster_rows = collect_members(data, &fit.labels, fit.centers.len(), clusters)?;
    let sample_limit = (data.n_rows / ROWS_PER_SAMPLED_ROW).clamp(MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS);
    let cycles = cluster_rows.iter().map(|rows| 20_000 + 10 * data.subset(rows).estimate_read_cycles()).sum();
    data.exec.map(cluster_rows.iter().zip(clusters), cycles, |(rows, &cluster)| {
        let cluster_inertia = fit.inertia.by_cluster[cluster];
        let seed = Stream::TrialSplit.derive_task_seed(seed, cluster as u64);
        let mut split_rows = data.subset(rows);
        let mut inertia = cluster_inertia;
        let sampled_rows;
        if rows.len() > sample_limit {
            sampled_rows = resample_rows(&split_rows, sample_limit, seed)?;
            let sample = data.subset(&sampled_rows).without_weights();
            let center = Matrix::from_rows(data.dim, [fit.centers.row(cluster)])?;
            let sample_inertia = compute_inertia(&sample, &[0; MAX_SAMPLE_ROWS], &center)?.total();
            let estimated_inertia = sample_inertia / sample_limit as f64 * split_rows.total_weight();
            if REPRESENTATIVE_INERTIA_RATIO.contains(&(estimated_inertia / cluster_inertia)) {
                split_rows = sample;
                inertia = sample_inertia;
            }
        }
        let fit = fit_two_means(&split_rows, &Init::PlusPlus { trials: Some(3) }, &params, seed)?;
        let split = Split {
            centers: SplitCenters::new(fit.centers, &split_rows),
            gain: 1.0 - fit.inertia.total() / inertia,
            sizes: fit.inertia.sizes,
        };
        let first_size = split.sizes[0] * rows.len() / (split.sizes[0] + split.sizes[1]);
        Ok(Split {
            sizes: vec![first_size, rows.len() - first_size],
            gain: cluster_inertia * split.gain,
            ..split
        })
    })
}
