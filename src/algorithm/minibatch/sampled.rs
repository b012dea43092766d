//! Mini-batch k-means (Sculley 2010): batches are sampled with replacement, and centers are running means.

use super::labeled_batch::LabeledBatch;
use super::running::RunningMeans;
use super::subclusters::Subclusters;
use crate::Result;
use crate::assign::FitData;
use crate::init::{self, Init, Reporting};
use crate::lloyd::{self, Fit, LloydParams, LocalBackend, Momentum, RunOutcome};
use crate::runtime::executor::{Progress, Stage};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::runtime::rng::{Rng, Stream};
use crate::sample::{self, Sample, WeightedRowSampler};
use crate::stats::inertia::Inertia;
use crate::stats::nearest;
use rand::RngExt;

/// The default `init_size` is this multiple of `batch_size`, or of `k` if that is below `k`, as in
/// scikit-learn.
const INIT_SIZE_FACTOR: usize = 3;
/// Default `n_init` for random initialization, as in scikit-learn.
const DEFAULT_N_INIT: usize = 3;
/// Number of Lloyd iterations that refine the initial centers. The first few give most of the gain.
const REFINE_ITERATIONS: usize = 5;
const REFINE_MOMENTUM: Momentum = Momentum::nesterov(0.6);
/// Rows per cluster between checks for low-mass centers, so that a low mass is not due to chance.
const CHECK_ROWS_PER_CLUSTER: usize = 10;
/// Comparing high-dimensional centers costs as much as many steps. After `WARMUP_STEPS` steps, checks are
/// therefore at least `dim / COLUMNS_PER_INTERVAL_ROW` rows apart.
const WARMUP_STEPS: usize = 8;
const COLUMNS_PER_INTERVAL_ROW: usize = 4;

/// A stream's batches of up to this size may hold too few rows of a new group to show it. Subclusters track
/// them all, and larger batches only if their inertia is unexpectedly high.
const MAX_SMALL_BATCH_ROWS: usize = 64;

/// The refinement that follows k-means++ on the initialization sample.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Refinement {
    None,
    /// `REFINE_ITERATIONS` Lloyd iterations, for running means that never decay their first batches.
    Lloyd,
}

/// The result of one mini-batch step.
pub(crate) struct StepOutcome {
    /// The inertia of the batch before the center update.
    pub inertia: f64,
    /// The sum of the squared center shifts.
    pub shift: f64,
}

/// An exponential moving average of the batch inertia, for early stopping.
struct SmoothedInertia {
    rate: f64,
    value: f64,
    min_value: f64,
    no_improvement_count: usize,
}

impl SmoothedInertia {
    /// Sets the averaging window to about one pass.
    fn new(batch_size: usize, n_rows: usize) -> Self {
        let rate = (2.0 * batch_size as f64 / (n_rows + 1) as f64).min(1.0);
        Self { rate, value: 0.0, min_value: f64::INFINITY, no_improvement_count: 0 }
    }

    /// Adds the `inertia` of `step`, counted from 1. Step 1 only measures the initial centers, so the average
    /// restarts at step 2.
    fn record_step(&mut self, step: usize, inertia: f64) {
        self.value += if step <= 2 { 1.0 } else { self.rate } * (inertia - self.value);
        if step > 1 {
            self.no_improvement_count += 1;
            if self.value < self.min_value {
                (self.min_value, self.no_improvement_count) = (self.value, 0);
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct MiniBatchParams<'a> {
    pub k: usize,
    pub init: Init<'a>,
    pub n_init: Option<usize>,
    pub init_size: Option<usize>,
    pub batch_size: usize,
    pub max_no_improvement: Option<usize>,
    pub reassignment_ratio: f64,
}

/// The state of a mini-batch fit.
pub(crate) struct Trainer {
    pub running: RunningMeans,
    pub steps: usize,
    /// Number of rows processed since the last check for low-mass centers.
    pub rows_since_check: usize,
    pub subclusters: Subclusters,
}

/// The origin of a batch.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BatchSource {
    /// A random sample of all rows.
    Sample,
    /// The next rows of a stream, in any order.
    Stream,
}

impl Trainer {
    pub fn new(centers: Matrix) -> Self {
        Self {
            running: RunningMeans::new(centers),
            steps: 0,
            rows_since_check: 0,
            subclusters: Subclusters::default(),
        }
    }

    /// Initializes the centers `n_init` times on a sample of `data`, and keeps those with the lowest inertia
    /// on the sample.
    pub fn initialize(
        data: &FitData,
        config: &MiniBatchParams,
        params: &LloydParams,
        seed: u64,
        refinement: Refinement,
    ) -> Result<Self> {
        let init_size = config.init_size.unwrap_or(config.batch_size.saturating_mul(INIT_SIZE_FACTOR));
        let init_size = if init_size < config.k { INIT_SIZE_FACTOR * config.k } else { init_size };
        let select_centers =
            |sample: &FitData| Self::select_centers(sample, config, params, seed, refinement);
        let centers = if init_size < data.n_rows && !matches!(config.init, Init::Centers(_) | Init::First) {
            Sample::draw(data, init_size, Stream::InitSample.derive_seed(seed))?
                .with_data(data, select_centers)?
        } else {
            select_centers(data)?
        };
        Ok(Self::new(centers))
    }

    /// Returns the best of `n_init` sets of initial centers for `sample`.
    fn select_centers(
        sample: &FitData,
        config: &MiniBatchParams,
        params: &LloydParams,
        seed: u64,
        refinement: Refinement,
    ) -> Result<Matrix> {
        let run_count = config.init.resolve_n_init(config.n_init, DEFAULT_N_INIT);
        let best = lloyd::select_best_fit(sample.exec, run_count, |run| {
            let seed = Stream::Restart.derive_task_seed(seed, run);
            let mut backend = LocalBackend::new(*sample);
            let mut centers = init::initialize_centers(
                &mut backend,
                &config.init,
                config.k,
                params,
                seed,
                Reporting::Progress,
            )?;
            // On sparse rows with little column overlap, each row's contribution to its own center stalls
            // Lloyd's algorithm.
            if refinement == Refinement::Lloyd
                && !sample.shares_few_columns()
                && matches!(config.init, Init::PlusPlus { .. })
            {
                let params =
                    LloydParams { max_iter: REFINE_ITERATIONS, momentum: Some(REFINE_MOMENTUM), ..*params };
                lloyd::run_lloyd_silently(&mut backend, &mut centers, &params)?;
            }
            let costs = if run_count > 1 {
                nearest::assign_with_inertia(sample, &centers)?.1
            } else {
                Inertia::zeros(0)
            };
            Ok(Fit { centers, labels: Vec::new(), inertia: costs, outcome: RunOutcome::default() })
        })?;
        Ok(best.centers)
    }

    /// Updates the centers from `batch`.
    pub fn fit_batch(
        &mut self,
        batch: &FitData,
        source: BatchSource,
        config: &MiniBatchParams,
        params: &LloydParams,
    ) -> Result<StepOutcome> {
        let mut labeled = LabeledBatch::new(batch, &self.running.centers)?;
        // A group that never had a center is already included in the variances, so it causes no inertia
        // spike. Steps that are powers of two therefore also check, except on very wide rows, where a check
        // costs as much as many steps.
        let has_spike = self.running.has_inertia_spike(&labeled);
        let may_have_new_group = has_spike || self.steps.is_power_of_two() && !batch.is_very_wide();
        if config.reassignment_ratio > 0.0
            && may_have_new_group
            && self.running.recover_new_groups(batch, &labeled.distances, params)?
        {
            labeled = LabeledBatch::new(batch, &self.running.centers)?;
            self.subclusters.0.clear();
        }
        let tracks_rows = source == BatchSource::Stream
            && config.reassignment_ratio > 0.0
            && (has_spike || batch.n_rows <= MAX_SMALL_BATCH_ROWS);
        let due_clusters =
            if tracks_rows { self.subclusters.track_rows(&labeled, &self.running)? } else { Vec::new() };
        let decay = match source {
            // Early batches were labeled by poor centers, so batch `t` gets a weight proportional to `t^2`.
            BatchSource::Sample => (self.steps as f64 / (self.steps + 1) as f64).powi(2),
            BatchSource::Stream => 1.0,
        };
        let shift = self.running.update_centers(&labeled, decay, params)?;
        let low_mass_centers = self.advance_step(batch, config);
        if self.running.reassign_centers(&low_mass_centers, &labeled, params)? {
            self.subclusters.0.clear();
        }
        for due_cluster in due_clusters {
            self.subclusters.promote_subcluster(due_cluster, &mut self.running, params, batch.exec)?;
        }
        Ok(StepOutcome { inertia: labeled.costs.total(), shift })
    }

    /// Advances the counters. If a check is due, returns the centers whose mass is below `reassignment_ratio`
    /// times the maximum.
    fn advance_step(&mut self, batch: &FitData, config: &MiniBatchParams) -> Vec<u32> {
        self.steps = self.steps.saturating_add(1);
        self.rows_since_check = self.rows_since_check.saturating_add(batch.n_rows);
        let min_interval = if self.steps <= WARMUP_STEPS { 0 } else { batch.dim / COLUMNS_PER_INTERVAL_ROW };
        if self.rows_since_check < min_interval.max(CHECK_ROWS_PER_CLUSTER * config.k) {
            return Vec::new();
        }
        self.rows_since_check = 0;
        let mass = &self.running.mass;
        let min_mass = config.reassignment_ratio * mass.iter().fold(0.0, |max_mass: f64, &x| max_mass.max(x));
        let mut low_mass_centers: Vec<u32> =
            (0..mass.len() as u32).filter(|&center| mass[center as usize] < min_mass).collect();
        sample::retain_top_k(&mut low_mass_centers, batch.n_rows.div_ceil(2), |&center| {
            -mass[center as usize]
        });
        low_mass_centers
    }

    /// Trains on random batches until a stopping criterion is met. Returns the estimated inertia and the
    /// outcome.
    pub fn fit_batches(
        &mut self,
        data: &FitData,
        config: &MiniBatchParams,
        params: &LloydParams,
        seed: u64,
    ) -> Result<(f64, RunOutcome)> {
        let batch_size = config.batch_size.min(data.n_rows);
        let max_steps = params.max_iter.saturating_mul(data.n_rows) / batch_size;
        let nonuniform_weights =
            data.weights.filter(|weights| weights.iter().any(|&weight| weight != weights[0]));
        let weighted_sampler = nonuniform_weights.map(|_| WeightedRowSampler::new(data)).transpose()?;
        let dataset_weight = weighted_sampler
            .as_ref()
            .map_or(data.n_rows as f64 * data.weight(0), WeightedRowSampler::total_weight);
        let draw_row = |rng: &mut Rng| match &weighted_sampler {
            Some(weighted_sampler) => weighted_sampler.sample_row(rng),
            None => rng.random_range(0..data.n_rows as u32),
        };
        let mut smoothed = SmoothedInertia::new(batch_size, data.n_rows);
        let mut rng = Stream::MiniBatches.create_rng(seed);
        let mut converged = false;
        while self.steps < max_steps && !converged && (self.steps == 0 || !data.exec.is_stop_requested()) {
            let rows = memory::collect((0..batch_size).map(|_| draw_row(&mut rng)))?;
            let batch = data.subset(&rows).without_weights();
            let StepOutcome { inertia, shift } =
                self.fit_batch(&batch, BatchSource::Sample, config, params)?;
            smoothed.record_step(self.steps, inertia / batch_size as f64 * dataset_weight);
            if self.steps > 1 {
                converged = (params.tolerance > 0.0 && shift <= params.tolerance)
                    || config.max_no_improvement.is_some_and(|limit| smoothed.no_improvement_count >= limit);
            }
            let inertia = Some(params.unscale_inertia(smoothed.value));
            let progress = Progress::new(Stage::Batches, self.steps, Some(max_steps), inertia);
            data.exec.report_progress(progress.with_centers(&self.running.centers, params.prescale));
        }
        Ok((
            smoothed.value,
            RunOutcome { n_iter: (self.steps * batch_size).div_ceil(data.n_rows), converged },
        ))
    }
}
