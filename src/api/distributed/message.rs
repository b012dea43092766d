//! The messages of a distributed fit, and the merging of replies. Every received message is validated before
//! use.

use super::compression::MessageMatrix;
use crate::api::weights::WeightRange;
use crate::data::moments::Moments;
use crate::kernel::f64::anchor::Anchor;
use crate::kernel::f64::sum_accumulator::ClusterStats;
use crate::runtime::error::ensure;
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::runtime::rng::Stream;
use crate::sample::{self, Batch, SelectedRow};
use crate::stats::batch::BatchStats;
use crate::stats::inertia::Inertia;
use crate::stats::sums::ClusterSums;
use crate::{Error, Metric, Result};
use rand::RngExt;
use serde::{Deserialize, Serialize};

/// The maximum row count in a message. Row counts are added without overflow checks.
const MAX_ROWS: usize = isize::MAX as usize / 4;

/// A request that the coordinator sends to every partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub(super) metric: Metric,
    /// `None` in the first request of a fit, which asks for the [`DataSummary`].
    pub(super) query: Option<Query>,
}

impl Request {
    /// Whether the reply of the partition with this `index` depends on its rows. If not, a transport may skip
    /// the partition.
    pub fn reads_partition(&self, index: usize) -> bool {
        let Some(Query {
            kind: RequestKind::HalfClusters { batch, unit: BatchUnit::Partitions, .. }, ..
        }) = &self.query
        else {
            return true;
        };
        // `serve` reports an invalid batch.
        if !batch.is_valid() {
            return true;
        }
        // Each run of `batch.count` partitions gives one to each batch, so a batch is evenly spaced in the
        // data.
        let mut rng = Stream::BatchRows.create_task_rng(batch.seed, (index / batch.count) as u64);
        (batch.index + rng.random_range(0..batch.count)) % batch.count == index % batch.count
    }
}

/// A request after the first. It is self-contained, so a partition can reply without any earlier request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Query {
    pub fit: FitContext,
    pub kind: RequestKind,
}

/// The values that are constant during a fit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct FitContext {
    pub clusters: usize,
    /// The divisor that all partitions apply to their sample weights.
    pub weight_unit: f64,
    /// The moments of all partitions together.
    pub moments: Moments,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum RequestKind {
    Draw {
        count: usize,
        seed: Option<u64>,
    },
    /// Requests the cluster sums. The inertia in the reply may be 0 unless `needs_inertia` is set.
    Assign {
        centers: MessageMatrix,
        needs_inertia: bool,
    },
    /// Requests the sums of half-clusters, in the form of `compress_half_sums`.
    HalfClusters {
        centers: MessageMatrix,
        axes: MessageMatrix,
        batch: Batch,
        unit: BatchUnit,
    },
    Farthest {
        centers: MessageMatrix,
        count: usize,
    },
    Oversample {
        candidates: Candidates,
        expected: f64,
        seed: u64,
    },
    CandidateSums {
        candidates: Candidates,
    },
}

/// What a batch consists of.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum BatchUnit {
    /// Some rows of every partition.
    Rows,
    /// All rows of some partitions.
    Partitions,
}

/// All k-means|| candidates so far.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Candidates {
    pub points: MessageMatrix,
    /// The seed of the previous round, whose candidates are the first rows of `points`.
    pub previous_seed: Option<u64>,
}

/// The reply of one partition, or the merged replies of several.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply(pub(super) ReplyKind);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum ReplyKind {
    NoRows,
    Summary(DataSummary),
    Statistics(SerializedStats),
    TopKeys { selected_rows: Vec<SelectedRow>, count: usize },
    Farthest { selected_rows: Vec<SelectedRow>, count: usize },
    Sample { selected_rows: Vec<SelectedRow>, potential: f64, expected: f64 },
}

/// The reply to the first request of a fit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct DataSummary {
    pub rows: usize,
    /// The number of non-empty partitions.
    pub partitions: usize,
    pub moments: Moments,
    /// The sum of the scatter of each partition about its own mean.
    pub within_scatter: f64,
    pub weights: WeightRange,
    /// Whether the rows are known to differ, even if their scatter underflowed to 0.
    pub has_distinct_rows: bool,
}

impl DataSummary {
    pub fn validate(&self) -> Result<()> {
        let is_valid =
            self.rows <= MAX_ROWS && self.moments.count <= self.rows && !self.moments.mean.is_empty();
        if is_valid { Ok(()) } else { Err(make_mismatch_error()) }
    }

    fn merge(&mut self, other: Self) -> Result<()> {
        self.validate().and(other.validate())?;
        if self.moments.mean.len() != other.moments.mean.len() {
            return Err(make_mismatch_error());
        }
        let both_have_weight = self.moments.count > 0 && other.moments.count > 0;
        self.has_distinct_rows |=
            other.has_distinct_rows || both_have_weight && self.moments.mean != other.moments.mean;
        self.rows += other.rows;
        self.partitions = self.partitions.saturating_add(other.partitions);
        self.within_scatter += other.within_scatter;
        self.weights = self.weights.merge(other.weights);
        self.moments.merge(other.moments);
        Ok(())
    }
}

/// The serialized form of [`BatchStats`]. Its fields may have inconsistent lengths until they are validated.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SerializedStats {
    totals: MessageMatrix,
    stats: Vec<ClusterStats>,
    anchors: Vec<Anchor>,
    costs: Inertia,
    far_rows: Vec<SelectedRow>,
}

/// The expected shape of batch statistics. `sums` is `2 * clusters` if the request has split axes, and
/// otherwise `clusters`.
#[derive(Clone, Copy)]
pub(super) struct StatsShape {
    pub clusters: usize,
    pub sums: usize,
    pub dim: usize,
}

impl SerializedStats {
    pub fn new(BatchStats { sums, inertia: costs, far_rows }: BatchStats, exec: &Exec) -> Result<Self> {
        let ClusterSums { totals, stats, anchors } = sums;
        Ok(Self { totals: MessageMatrix::new(&totals, exec)?, stats, anchors, costs, far_rows })
    }

    /// Copies `sums`, which stay in use.
    pub fn from_sums(sums: &ClusterSums, costs: Inertia, exec: &Exec) -> Result<Self> {
        Ok(Self {
            totals: MessageMatrix::new(&sums.totals, exec)?,
            stats: sums.stats.clone(),
            anchors: sums.anchors.clone(),
            costs,
            far_rows: Vec::new(),
        })
    }

    /// Validates all lengths and counts against the expected shape, and converts to [`BatchStats`].
    pub fn into_batch_stats(self, StatsShape { clusters, sums, dim }: StatsShape) -> Result<BatchStats> {
        let Self { totals, stats, anchors, costs, far_rows } = self;
        let is_valid_anchor = |anchor: &Anchor| match anchor {
            Anchor::Zero => true,
            Anchor::Dense(values) => values.len() == dim,
            Anchor::Sparse(entries) => entries.iter().all(|entry| (entry.0 as usize) < dim),
        };
        let has_valid_counts =
            |stats: &ClusterStats| (0..=MAX_ROWS as isize).contains(&stats.count) && stats.weight >= 0.0;
        let is_valid = sums > 0
            && dim > 0
            && totals.shape() == (sums, dim)
            && (stats.len(), anchors.len()) == (sums, sums)
            && (costs.by_cluster.len(), costs.sizes.len()) == (clusters, clusters)
            && [0, clusters].contains(&costs.removal_costs.len())
            && anchors.iter().all(is_valid_anchor)
            && stats.iter().all(has_valid_counts)
            && costs.sizes.iter().all(|&size| size <= MAX_ROWS);
        if !is_valid {
            return Err(make_mismatch_error());
        }
        validate_selected_rows(&far_rows, dim)?;
        Ok(BatchStats {
            sums: ClusterSums { totals: totals.to_matrix()?, stats, anchors },
            inertia: costs,
            far_rows,
        })
    }

    /// Merges the statistics in `replies` into these.
    fn merge(self, replies: impl Iterator<Item = ReplyKind>) -> Result<Self> {
        let (sums, dim) = self.totals.shape();
        let shape = StatsShape { clusters: self.costs.sizes.len(), sums, dim };
        let mut merged = self.into_batch_stats(shape)?;
        for reply in replies {
            let ReplyKind::Statistics(other) = reply else { return Err(make_mismatch_error()) };
            merged.merge(other.into_batch_stats(shape)?)?;
        }
        Self::new(merged, &Exec::new(true, None, None))
    }
}

/// Checks that each of `selected_rows` has `dim` finite values.
pub(super) fn validate_selected_rows(selected_rows: &[SelectedRow], dim: usize) -> Result<()> {
    let is_valid_row =
        |row: &SelectedRow| row.values.len() == dim && row.values.iter().all(|x| x.is_finite());
    if selected_rows.iter().all(is_valid_row) { Ok(()) } else { Err(make_mismatch_error()) }
}

/// Checks that a partition of `dim` columns matches a request.
pub(super) fn validate_column_count(expected_dim: usize, dim: usize) -> Result<()> {
    ensure!(
        expected_dim == dim,
        "The partitions differ in their number of columns: expected {expected_dim}, got {dim}."
    );
    Ok(())
}

/// Checks that the `points` of a request are non-empty, finite and have `dim` columns, and copies them.
pub(super) fn validate_points(points: &MessageMatrix, dim: usize) -> Result<Matrix> {
    let (row_count, column_count) = points.shape();
    validate_column_count(column_count, dim)?;
    ensure!(row_count > 0, "The request must contain at least one center, got 0.");
    let points = points.to_matrix()?;
    if points.values.iter().all(|x| x.is_finite()) { Ok(points) } else { Err(Error::Overflow) }
}

pub(super) fn make_mismatch_error() -> Error {
    Error::Invalid(
        "The replies do not answer the same request, or the partitions differ in their columns.".into(),
    )
}

/// Merges the `replies` of consecutive partitions, given in partition order. Merged replies can be merged
/// again.
pub fn merge(replies: impl IntoIterator<Item = Reply>) -> Result<Reply> {
    let mut replies =
        replies.into_iter().map(|reply| reply.0).filter(|reply| !matches!(reply, ReplyKind::NoRows));
    Ok(Reply(match replies.next() {
        None => ReplyKind::NoRows,
        Some(ReplyKind::Statistics(first)) => ReplyKind::Statistics(first.merge(replies)?),
        Some(first) => replies.try_fold(first, merge_pair)?,
    }))
}

fn merge_pair(first: ReplyKind, second: ReplyKind) -> Result<ReplyKind> {
    Ok(match (first, second) {
        (ReplyKind::Summary(mut merged), ReplyKind::Summary(next)) => {
            merged.merge(next)?;
            ReplyKind::Summary(merged)
        }
        (
            ReplyKind::TopKeys { mut selected_rows, count },
            ReplyKind::TopKeys { selected_rows: other_rows, .. },
        ) => {
            selected_rows.extend(other_rows);
            sample::retain_top_k(&mut selected_rows, count, |row| row.key);
            ReplyKind::TopKeys { selected_rows, count }
        }
        (
            ReplyKind::Farthest { mut selected_rows, count },
            ReplyKind::Farthest { selected_rows: other_rows, .. },
        ) => {
            sample::merge_top_rows(&mut selected_rows, other_rows, count);
            ReplyKind::Farthest { selected_rows, count }
        }
        (
            ReplyKind::Sample { mut selected_rows, potential, expected },
            ReplyKind::Sample { selected_rows: other_rows, potential: other, .. },
        ) => {
            let potential = potential + other;
            selected_rows.extend(other_rows);
            selected_rows.retain(|row| row.key > potential / expected);
            ReplyKind::Sample { selected_rows, potential, expected }
        }
        _ => return Err(make_mismatch_error()),
    })
}
