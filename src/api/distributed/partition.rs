//! Request handling on one partition.

use super::compression::compress_half_sums;
use super::message::{
    BatchUnit, Candidates, DataSummary, FitContext, Reply, ReplyKind, Request, RequestKind, SerializedStats,
    validate_column_count, validate_points,
};
use crate::api::weights::WeightRange;
use crate::assign::{FitData, NearestEstimator, Passes, Workspace};
use crate::data::Dataset;
use crate::data::moments;
use crate::lloyd::{Backend, LocalBackend, SamplingBackend};
use crate::runtime::error::ensure;
use crate::runtime::memory;
use crate::runtime::rng::Stream;
use crate::sample::Batch;
use crate::stats::batch::{BatchStats, HalfClusters};
use crate::stats::inertia::Inertia;
use crate::{Error, Input, Options, Result, Source};

/// Computes the reply to `request` for the `partition` with the given `index`. `options` supplies its sample
/// weights and threading.
pub fn serve(request: &Request, partition: &impl Input, index: usize, options: &Options) -> Result<Reply> {
    serve_stateless(request, partition.source(), index, options)
}

pub(super) fn serve_stateless(
    request: &Request,
    source: &dyn Source,
    index: usize,
    options: &Options,
) -> Result<Reply> {
    if source.shape().0 == 0 || !request.reads_partition(index) {
        return Ok(Reply(ReplyKind::NoRows));
    }
    let mut options = options.metric(request.metric);
    let Some(query) = &request.query else {
        options.weight_unit = Some(1.0);
        let summary =
            options.with_dataset(source, |dataset| summarize_partition(dataset, options.weights))?;
        return Ok(Reply(ReplyKind::Summary(summary)));
    };
    with_prepared_dataset(source, &query.fit, &options, |dataset| {
        // Estimated distances depend on `passes`, and must equal those of a partition that keeps its state.
        let passes = match query.kind {
            RequestKind::HalfClusters { .. } => Passes::Many { k: query.fit.clusters },
            _ => Passes::Few,
        };
        let workspace = Workspace::new(dataset, passes);
        RequestHandler::new(workspace.bind_dataset(dataset), false).handle_request(&query.kind, index)
    })
}

/// Validates `fit`, and runs `operation` on `source` with the weights and the normalization of that fit.
pub(super) fn with_prepared_dataset<T>(
    source: &dyn Source,
    fit: &FitContext,
    options: &Options,
    operation: impl FnOnce(&mut Dataset) -> Result<T>,
) -> Result<T> {
    let FitContext { weight_unit, ref moments, .. } = *fit;
    ensure!(
        weight_unit > 0.0 && weight_unit.is_finite(),
        "request.weight_unit must be positive and finite, got {weight_unit}."
    );
    validate_column_count(moments.mean.len(), source.shape().1)?;
    if !(0.0..f64::INFINITY).contains(&moments.scatter) || moments.mean.iter().any(|x| !x.is_finite()) {
        return Err(Error::Overflow);
    }
    let mut options = *options;
    options.weight_unit = Some(weight_unit);
    options.with_dataset(source, |dataset| {
        if options.weights.is_none() && weight_unit != 1.0 {
            dataset.weights =
                Some(memory::collect(std::iter::repeat_n(1.0 / weight_unit, dataset.view().n_rows))?.into());
        }
        moments::prepare_partition(dataset, moments)?;
        operation(dataset)
    })
}

/// A round of k-means|| that a partition has scored.
#[derive(Clone, Copy)]
struct ScoredRound {
    seed: u64,
    candidate_count: usize,
}

/// Replies to the requests of one fit. Its state refers to the centers that it last received, so it stays
/// valid if requests are skipped or repeated.
pub(super) struct RequestHandler<'a> {
    pub backend: LocalBackend<'a>,
    /// Whether more requests follow, which amortize distance bounds and quantized copies.
    is_reused: bool,
    /// The round whose nearest candidates `backend` holds.
    scored_round: Option<ScoredRound>,
}

impl<'a> RequestHandler<'a> {
    pub fn new(data: FitData<'a>, is_reused: bool) -> Self {
        Self { backend: LocalBackend::new(data), is_reused, scored_round: None }
    }

    /// Computes the reply of partition `index`. After an error, the handler must not be used again.
    pub fn handle_request(&mut self, kind: &RequestKind, index: usize) -> Result<Reply> {
        let data = self.backend.data;
        let derive_seed = |seed: u64| Stream::Partition.derive_task_seed(seed, index as u64);
        let scored_round = self.scored_round.take();
        let count_scored = |candidates: &Candidates| {
            scored_round
                .filter(|round| Some(round.seed) == candidates.previous_seed)
                .map_or(0, |round| round.candidate_count.min(candidates.points.shape().0))
        };
        Ok(Reply(match *kind {
            RequestKind::Draw { count, seed } => ReplyKind::TopKeys {
                selected_rows: self.backend.sample_rows(count, seed.map(derive_seed))?,
                count,
            },
            RequestKind::Assign { ref centers, needs_inertia } if self.is_reused => {
                self.backend.assign(&validate_points(centers, data.dim)?)?;
                let inertia = if needs_inertia {
                    self.backend.compute_inertia()?
                } else {
                    Inertia::zeros(centers.shape().0)
                };
                ReplyKind::Statistics(SerializedStats::from_sums(self.backend.sums(), inertia, data.exec)?)
            }
            RequestKind::Assign { ref centers, .. } => {
                let statistics =
                    BatchStats::from_batch(&data, &validate_points(centers, data.dim)?, None, Batch::ALL)?;
                ReplyKind::Statistics(SerializedStats::new(statistics, data.exec)?)
            }
            RequestKind::HalfClusters { ref centers, ref axes, batch, unit } => {
                ensure!(
                    batch.is_valid(),
                    "request.batch must have index < count < 65536, got index={}, count={}.",
                    batch.index,
                    batch.count
                );
                ensure!(
                    axes.shape() == centers.shape(),
                    "request.axes must have the same shape as request.centers, {:?}.",
                    centers.shape()
                );
                let centers = validate_points(centers, data.dim)?;
                let axes = validate_points(axes, data.dim)?;
                let batch = match unit {
                    BatchUnit::Rows => Batch { seed: derive_seed(batch.seed), ..batch },
                    BatchUnit::Partitions => Batch::ALL,
                };
                // Frees any bounds, whose memory reservation could change the plan of the estimates.
                self.backend.take_labels();
                // A partition that has lost its state must give the same estimates.
                let halves = HalfClusters { axes: &axes, estimator: &mut NearestEstimator::stateless() };
                let mut statistics = self.backend.compute_batch_stats(&centers, Some(halves), batch)?;
                compress_half_sums(&mut statistics.sums, &centers)?;
                ReplyKind::Statistics(SerializedStats::new(statistics, data.exec)?)
            }
            RequestKind::Farthest { ref centers, count } => {
                self.backend.assign(&validate_points(centers, data.dim)?)?;
                ReplyKind::Farthest { selected_rows: self.backend.find_farthest_rows(count)?, count }
            }
            RequestKind::Oversample { ref candidates, expected, seed } => {
                let points = validate_points(&candidates.points, data.dim)?;
                let (potential, selected_rows) = self.backend.oversample_rows(
                    &points,
                    count_scored(candidates),
                    expected,
                    derive_seed(seed),
                )?;
                self.scored_round = Some(ScoredRound { seed, candidate_count: points.len() });
                ReplyKind::Sample { selected_rows, potential, expected }
            }
            RequestKind::CandidateSums { ref candidates } => {
                let points = validate_points(&candidates.points, data.dim)?;
                let sums = self.backend.compute_candidate_sums(&points, count_scored(candidates))?;
                ReplyKind::Statistics(SerializedStats::from_sums(
                    &sums,
                    Inertia::zeros(points.len()),
                    data.exec,
                )?)
            }
        }))
    }
}

/// Computes the row count, weight range and moments of `dataset`, with the moments in input units.
fn summarize_partition(dataset: &mut Dataset, weights: Option<&[f64]>) -> Result<DataSummary> {
    let mut moments = moments::prepare_for_fit(dataset)?;
    let rows = dataset.view().n_rows;
    let has_distinct_rows = moments.scatter > 0.0;
    moments.mean.iter_mut().for_each(|mean| *mean /= dataset.prescale);
    moments.scatter = moments.scatter / dataset.prescale / dataset.prescale;
    Ok(DataSummary {
        rows,
        partitions: 1,
        within_scatter: moments.scatter,
        moments,
        weights: WeightRange::from_weights(weights, rows, dataset.exec)?,
        has_distinct_rows,
    })
}
