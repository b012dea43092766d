//! The coordinator of a distributed fit, which runs the algorithm and requests statistics from the
//! partitions.

use super::compression::{MessageMatrix, restore_half_anchors, round_to_float32};
use super::message::{
    BatchUnit, Candidates, FitContext, Query, Reply, ReplyKind, Request, RequestKind, StatsShape,
    make_mismatch_error, validate_selected_rows,
};
use crate::api::model::check_finite_inertia;
use crate::data::moments::MIN_SAFE_DISTANCE;
use crate::lloyd::{Backend, LloydParams, SamplingBackend};
use crate::runtime::error::ensure;
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use crate::sample::{Batch, SelectedRow};
use crate::stats::batch::{BatchStats, HalfClusters};
use crate::stats::inertia::{self, Inertia};
use crate::stats::sums::ClusterSums;
use crate::{Error, Float, KMeans, Metric, Model, Result};

/// Sends a request to every partition, and returns the merged reply.
pub type Transport<'a> = dyn FnMut(&Request) -> Result<Reply> + 'a;

/// Each batch costs a round trip, so a pass has fewer and larger batches than in memory.
const MAX_BATCHES_PER_PASS: usize = 8;
/// The maximum if the centers have at least `LARGE_CENTER_ELEMENTS` elements. A batch then costs a reply of
/// at least 256 kB from each partition that it reads.
const MAX_BATCHES_FOR_LARGE_CENTERS: usize = 4;
const LARGE_CENTER_ELEMENTS: usize = 1 << 15;
/// A batch of fewer whole partitions would leave workers idle.
const MIN_PARTITIONS_PER_BATCH: usize = 4;
/// A batch of whole partitions must be as representative as this many random rows for each cluster. If the
/// rows are sorted by cluster, such batches miss most clusters, and the fit ends with a higher inertia.
const MIN_EFFECTIVE_ROWS_PER_CLUSTER: f64 = 64.0;

/// A backend that accesses the rows only through `transport`.
struct DistributedBackend<'a, 't> {
    exec: &'a Exec<'a>,
    transport: &'a mut Transport<'t>,
    metric: Metric,
    fit: FitContext,
    row_count: usize,
    partition_count: usize,
    /// The part of the total scatter that is due to differences between the means of the partitions.
    between_scatter: f64,
    last_assignment: Option<Assignment>,
    /// The seed of the most recent round of k-means||.
    last_round_seed: Option<u64>,
}

/// Centers, and the statistics of the rows nearest to each.
struct Assignment {
    centers: Matrix,
    sums: ClusterSums,
    /// `None` until it is requested, because it may cost a pass.
    inertia: Option<Inertia>,
}

impl DistributedBackend<'_, '_> {
    /// Sends one request. It counts as a pass over the data, unless it is a draw or a batch after the first.
    fn send_request(&mut self, kind: RequestKind) -> Result<ReplyKind> {
        self.exec.check_cancelled()?;
        if !matches!(
            kind,
            RequestKind::Draw { .. } | RequestKind::HalfClusters { batch: Batch { index: 1.., .. }, .. }
        ) {
            self.exec.count_pass();
        }
        let query = Some(Query { fit: self.fit.clone(), kind });
        Ok((self.transport)(&Request { metric: self.metric, query })?.0)
    }

    /// Sends a request for the statistics of `clusters` clusters, and validates the reply.
    fn request_stats(&mut self, kind: RequestKind, clusters: usize) -> Result<BatchStats> {
        let is_batch = matches!(kind, RequestKind::HalfClusters { .. });
        let shape = StatsShape {
            clusters,
            sums: if is_batch { 2 * clusters } else { clusters },
            dim: self.shape().1,
        };
        match self.send_request(kind)? {
            ReplyKind::Statistics(statistics) => statistics.into_batch_stats(shape),
            // All partitions of a batch can be empty.
            ReplyKind::NoRows if is_batch => Ok(BatchStats {
                sums: ClusterSums::zeros(shape.sums, shape.dim, self.exec)?,
                inertia: Inertia::zeros(clusters),
                far_rows: Vec::new(),
            }),
            _ => Err(make_mismatch_error()),
        }
    }

    fn request_assignment(&mut self, centers: &Matrix, needs_inertia: bool) -> Result<BatchStats> {
        let kind = RequestKind::Assign { centers: MessageMatrix::new(centers, self.exec)?, needs_inertia };
        self.request_stats(kind, centers.len())
    }

    fn build_candidates(&self, points: &Matrix, previous_count: usize) -> Result<Candidates> {
        let previous_seed = self.last_round_seed.filter(|_| previous_count > 0);
        Ok(Candidates { points: MessageMatrix::new(points, self.exec)?, previous_seed })
    }

    /// Sends a request for rows, and returns at most `count` validated rows.
    fn request_rows(&mut self, kind: RequestKind, count: usize) -> Result<Vec<SelectedRow>> {
        let (ReplyKind::TopKeys { mut selected_rows, .. } | ReplyKind::Farthest { mut selected_rows, .. }) =
            self.send_request(kind)?
        else {
            return Err(make_mismatch_error());
        };
        selected_rows.truncate(count);
        validate_selected_rows(&selected_rows, self.shape().1).map(|()| selected_rows)
    }

    /// Selects whole partitions if there are many similar ones, so that a pass reads each only once.
    fn select_batch_unit(&self, batch_count: usize) -> BatchUnit {
        // The mean of a partition varies as much as that of `scatter / between_scatter` random rows.
        let partitions_per_batch = self.partition_count / batch_count;
        let min_effective_rows = MIN_EFFECTIVE_ROWS_PER_CLUSTER * self.fit.clusters as f64;
        let is_representative = self.between_scatter
            <= self.fit.moments.scatter * (partitions_per_batch as f64 / min_effective_rows);
        if partitions_per_batch >= MIN_PARTITIONS_PER_BATCH && is_representative {
            BatchUnit::Partitions
        } else {
            BatchUnit::Rows
        }
    }

    fn last_assignment(&self) -> &Assignment {
        self.last_assignment.as_ref().expect("assign must be called before its statistics are read")
    }
}

impl<'a> Backend<'a> for DistributedBackend<'a, '_> {
    fn exec(&self) -> &'a Exec<'a> {
        self.exec
    }

    fn assign(&mut self, centers: &Matrix) -> Result<()> {
        if self.last_assignment.as_ref().is_some_and(|last| last.centers.rows().eq(centers.rows())) {
            return Ok(());
        }
        let sums = self.request_assignment(centers, false)?.sums;
        self.last_assignment =
            Some(Assignment { centers: centers.try_clone(self.exec)?, sums, inertia: None });
        Ok(())
    }

    fn sums(&self) -> &ClusterSums {
        &self.last_assignment().sums
    }

    fn find_farthest_rows(&mut self, count: usize) -> Result<Vec<SelectedRow>> {
        let centers = MessageMatrix::new(&self.last_assignment().centers, self.exec)?;
        self.request_rows(RequestKind::Farthest { centers, count }, count)
    }

    fn compute_inertia(&mut self) -> Result<Inertia> {
        if let Some(inertia) = &self.last_assignment().inertia {
            return Ok(inertia.clone());
        }
        let centers = self.last_assignment().centers.try_clone(self.exec)?;
        let BatchStats { sums, inertia, .. } = self.request_assignment(&centers, true)?;
        check_finite_inertia(inertia.total())?;
        self.last_assignment = Some(Assignment { centers, sums, inertia: Some(inertia.clone()) });
        Ok(inertia)
    }

    fn estimate_inertia(&mut self) -> Result<f64> {
        let Assignment { centers, sums, .. } = self.last_assignment();
        match inertia::estimate_inertia(centers, sums, self.exec)? {
            Some(inertia) => Ok(inertia),
            None => Ok(self.compute_inertia()?.total()),
        }
    }
}

impl<'a> SamplingBackend<'a> for DistributedBackend<'a, '_> {
    fn shape(&self) -> (usize, usize) {
        (self.row_count, self.fit.moments.mean.len())
    }

    fn sample_rows(&mut self, count: usize, seed: Option<u64>) -> Result<Vec<SelectedRow>> {
        // The summary reported a row with positive weight, so an empty sample is an invalid reply.
        Some(self.request_rows(RequestKind::Draw { count, seed }, count)?)
            .filter(|selected_rows| !selected_rows.is_empty())
            .ok_or_else(make_mismatch_error)
    }

    fn oversample_rows(
        &mut self,
        candidates: &Matrix,
        previous_count: usize,
        expected: f64,
        seed: u64,
    ) -> Result<(f64, Vec<SelectedRow>)> {
        let kind = RequestKind::Oversample {
            candidates: self.build_candidates(candidates, previous_count)?,
            expected,
            seed,
        };
        self.last_round_seed = Some(seed);
        let ReplyKind::Sample { selected_rows, potential, .. } = self.send_request(kind)? else {
            return Err(make_mismatch_error());
        };
        validate_selected_rows(&selected_rows, self.shape().1)?;
        Ok((check_finite_inertia(potential)?, selected_rows))
    }

    fn compute_candidate_sums(&mut self, candidates: &Matrix, previous_count: usize) -> Result<ClusterSums> {
        let kind =
            RequestKind::CandidateSums { candidates: self.build_candidates(candidates, previous_count)? };
        Ok(self.request_stats(kind, candidates.len())?.sums)
    }

    fn max_batches_per_pass(&self) -> usize {
        let has_large_centers = self.fit.clusters.saturating_mul(self.shape().1) >= LARGE_CENTER_ELEMENTS;
        if has_large_centers { MAX_BATCHES_FOR_LARGE_CENTERS } else { MAX_BATCHES_PER_PASS }
    }

    fn compute_batch_stats(
        &mut self,
        centers: &Matrix,
        halves: Option<HalfClusters>,
        batch: Batch,
    ) -> Result<BatchStats> {
        let Some(HalfClusters { axes, .. }) = halves else {
            debug_assert_eq!(batch.count, 1);
            return self.request_assignment(centers, true);
        };
        // An axis only selects the half of a row, which needs little precision.
        let mut axes = axes.try_clone(self.exec)?;
        round_to_float32(&mut axes.values);
        let kind = RequestKind::HalfClusters {
            centers: MessageMatrix::new(centers, self.exec)?,
            axes: MessageMatrix::new(&axes, self.exec)?,
            batch,
            unit: self.select_batch_unit(batch.count),
        };
        let mut statistics = self.request_stats(kind, centers.len())?;
        restore_half_anchors(&mut statistics.sums, centers)?;
        Ok(statistics)
    }
}

impl KMeans<'_> {
    /// Clusters the rows of all partitions through `transport`. The model has no labels; call `predict` on
    /// each partition to compute them.
    pub fn fit_distributed<F: Float>(&self, transport: &mut Transport) -> Result<Model<F>> {
        self.validate_params()?;
        ensure!(
            self.options.weights.is_none(),
            "weights must be passed to each partition of a distributed fit, not to the builder."
        );
        let exec = self.options.exec();
        let metric = self.options.metric;
        exec.check_cancelled()?;
        exec.count_pass();
        let summary = match transport(&Request { metric, query: None })?.0 {
            ReplyKind::Summary(summary) => summary,
            ReplyKind::NoRows => {
                return Err(Error::Invalid("X needs at least one row, but every partition is empty.".into()));
            }
            _ => return Err(make_mismatch_error()),
        };
        summary.validate()?;
        self.stopping.validate(self.config.clusters, summary.rows)?;
        let moments = &summary.moments;
        ensure!(
            !(summary.has_distinct_rows
                && metric == Metric::Euclidean
                && check_finite_inertia(moments.scatter)? < MIN_SAFE_DISTANCE * MIN_SAFE_DISTANCE),
            "Squared distances underflow float64. Multiply the data by a constant."
        );
        let weight_unit = summary.weights.compute_unit();
        let params = LloydParams { weight_unit, ..self.stopping.to_lloyd_params::<F>(moments, metric)? };
        let mut backend = DistributedBackend {
            exec: &exec,
            transport,
            metric,
            between_scatter: summary.moments.scatter - summary.within_scatter,
            fit: FitContext { clusters: self.config.clusters, weight_unit, moments: summary.moments },
            row_count: summary.rows,
            partition_count: summary.partitions,
            last_assignment: None,
            last_round_seed: None,
        };
        self.fit_backend(&mut backend, &params)
    }
}
