//! A batch assigned to its nearest centers, with per-cluster weights, inertia and sums.

use crate::Result;
use crate::assign::FitData;
use crate::data::View;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::sample::collect_members;
use crate::stats::inertia::Inertia;
use crate::stats::nearest::assign_with_distances;
use crate::stats::sums::ClusterSums;

/// From this `dim`, clearing and reading a cluster's dense sum costs more than a separate pass over its
/// sparse rows.
const ON_DEMAND_MIN_DIM: usize = 1 << 13;

pub(super) struct LabeledBatch<'a> {
    pub data: View<'a>,
    pub labels: Vec<u32>,
    /// The squared distance from each row to its nearest center.
    pub distances: Vec<f64>,
    pub costs: Inertia,
    /// The total row weight of each cluster.
    pub weights: Vec<f64>,
    sums: Sums,
}

enum Sums {
    Precomputed(ClusterSums),
    /// The row indices of each cluster. Dense sums of wide sparse rows are much larger than the batch, so
    /// each is computed on demand, while it fits in cache.
    OnDemand(Vec<Vec<u32>>),
}

impl<'a> LabeledBatch<'a> {
    pub fn new(data: &FitData<'a>, centers: &Matrix) -> Result<Self> {
        let k = centers.len();
        let (labels, distances) = assign_with_distances(data, centers)?;
        let costs = Inertia::from_distances(data, k, &labels, &distances)?;
        let (weights, sums) = if data.is_sparse() && data.dim >= ON_DEMAND_MIN_DIM {
            let cluster_rows = collect_members(data, &labels, k, &memory::collect(0..k)?)?;
            let weights = cluster_rows.iter().map(|rows| data.subset(rows).total_weight());
            (memory::collect(weights)?, Sums::OnDemand(cluster_rows))
        } else {
            let sums = ClusterSums::from_labels(data, &labels, k)?;
            (memory::collect((0..k).map(|cluster| sums.weight(cluster)))?, Sums::Precomputed(sums))
        };
        Ok(Self { data: **data, labels, distances, costs, weights, sums })
    }

    /// Calls `visit(sums, index)`, where entry `index` of `sums` holds the sum of `cluster`.
    pub fn with_sums<T>(&self, cluster: usize, visit: impl FnOnce(&ClusterSums, usize) -> T) -> Result<T> {
        match &self.sums {
            Sums::Precomputed(sums) => Ok(visit(sums, cluster)),
            Sums::OnDemand(cluster_rows) => {
                let rows = self.data.subset(&cluster_rows[cluster]);
                Ok(visit(&ClusterSums::from_labels(&rows, &memory::allocate_zeroed(rows.n_rows)?, 1)?, 0))
            }
        }
    }
}
