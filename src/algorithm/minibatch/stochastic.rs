//! Stochastic passes: centers are exponential moving averages of batches, with a decaying learning rate.
//!
//! In high dimensions, a row's contribution to its own center makes Lloyd's algorithm converge early to a
//! poor optimum. Here that contribution has mostly decayed before the row is visited again. Centers with a
//! low removal cost are moved to split other clusters along their principal axis. The method follows e-means
//! (Bessa et al. 2026).

use super::running::RunningMeans;
use crate::Result;
use crate::assign::NearestEstimator;
use crate::init::parallel::{WeightedSample, compute_max_sample_rows};
use crate::kernel::f64::vector;
use crate::kernel::simd;
use crate::lloyd::{LloydParams, SamplingBackend};
use crate::runtime::executor::{Exec, Progress, Stage};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory::{self, with_scratch};
use crate::runtime::rng::Stream;
use crate::sample::{self, Batch, MAX_REPORTED_FAR_ROWS, SelectedRow};
use crate::stats::batch::{BatchStats, HalfClusters};
use crate::stats::inertia::Inertia;
use rand::RngExt;
use std::f64::consts::PI;

/// A batch has at least `BATCH_ROWS_PER_CLUSTER * k` rows, and at least `MIN_BATCH_ROWS` to amortize the
/// center update.
const BATCH_ROWS_PER_CLUSTER: usize = 4;
const MIN_BATCH_ROWS: usize = 256;
/// Target number of updates in a run, so that more passes give larger batches.
const TARGET_STEPS: usize = 160;
/// Bounds on the number of batches per pass that is derived from `TARGET_STEPS`.
const MIN_TARGET_BATCHES: usize = 8;
const MAX_TARGET_BATCHES: usize = 64;
/// The fraction of the running mass that the first batch replaces. It is high so that centers can move far
/// from their initial positions.
const INITIAL_LEARNING_RATE: f64 = 0.38;
/// The limit on that fraction for larger batches. The axes and removal costs must outlast one batch.
const MAX_LEARNING_RATE: f64 = 0.8;
/// The final learning rate times the batches per pass. The averaging window is then about one pass.
const FINAL_LEARNING_RATE_PER_PASS: f64 = 1.1;
/// Number of steps between reassignments, so that the moving sums can adapt to the previous one.
const REASSIGN_INTERVAL: usize = 3;
/// Splits stop at this fraction of the run, because the two centers need several batches to separate.
const SPLIT_PHASE_FRACTION: f64 = 0.9;
/// A center may be moved if its removal cost is at most this fraction of the median.
const LOW_REMOVAL_COST_FRACTION: f64 = 0.3;
/// Discount on the per-pass totals, so that they apply only where the moving sum has decayed by chance.
const PASS_TOTAL_DISCOUNT: f64 = 0.5;
/// The split gain due to noise alone, as a fraction of the mean cost of one row.
const AXIS_NOISE: f64 = 0.7;
/// The minimum fraction of a gain left after subtracting noise, so that splits can still be ranked.
const MIN_GAIN_FRACTION: f64 = 1e-3;
/// Scale of the axis that both halves of a split inherit. It is small, so that new rows soon dominate it.
const INHERITED_AXIS_SCALE: f64 = 0.15;
/// Target size of each half of the initialization sample when `k` is smaller, so that the sample is likely to
/// include small clusters.
const INIT_SAMPLE_ROWS: usize = 512;

/// Updates `centers` over `passes` passes. Returns the number of passes started, and the inertia of the
/// batches of the last pass, extrapolated to a full pass.
pub(crate) fn run_passes(
    sampler: &mut dyn SamplingBackend,
    centers: &mut Matrix,
    passes: usize,
    params: &LloydParams,
    seed: u64,
) -> Result<(usize, Inertia)> {
    let exec = sampler.exec();
    let n_rows = sampler.shape().0;
    let k = centers.len();
    let target_batches = count_batches_per_pass(n_rows, k, passes);
    let n_batches = target_batches.min(sampler.max_batches_per_pass());
    // If the backend limits the batches, each step replaces several, and must make their progress.
    let batch_size_ratio = target_batches as f64 / n_batches as f64;
    let initial_rate = (INITIAL_LEARNING_RATE * batch_size_ratio).min(MAX_LEARNING_RATE);
    let reassign_interval = ((REASSIGN_INTERVAL as f64 / batch_size_ratio) as usize).max(1);
    let total_steps = passes * n_batches;
    let mut rng = Stream::StochasticPasses.create_rng(seed);
    let mut step_count = 0;
    let mut state = PassState {
        axes: Matrix::zeros(k, centers.dim)?,
        removal_costs: vec![RemovalCost::UNKNOWN; k],
        row_weight: 0.0,
        far_rows: Vec::new(),
        running: RunningMeans::new(centers.try_clone(exec)?),
    };
    let mut estimator = NearestEstimator::default();
    let mut last_pass_inertia = Inertia::zeros(k);
    for _ in 0..passes {
        let seed = rng.random();
        for index in (0..n_batches).take_while(|_| !exec.is_stop_requested()) {
            let batch = sampler.compute_batch_stats(
                &state.running.centers,
                Some(HalfClusters { axes: &state.axes, estimator: &mut estimator }),
                Batch { index, count: n_batches, seed },
            )?;
            let inertia = params.unscale_inertia(batch.inertia.total() * n_batches as f64);
            // The running mean over the batches so far estimates the full pass.
            for (mean, cost) in last_pass_inertia.by_cluster.iter_mut().zip(&batch.inertia.by_cluster) {
                *mean += (cost * n_batches as f64 - *mean) / (index + 1) as f64;
            }
            let progress = step_count as f64 / total_steps as f64;
            let rate = compute_learning_rate(initial_rate, progress, n_batches);
            state.update_centers(batch, 1.0 - rate, params, exec)?;
            step_count += 1;
            if index + 1 == n_batches {
                state.removal_costs.iter_mut().for_each(RemovalCost::end_pass);
            }
            let window_passes = 1.0 / (n_batches as f64 * rate);
            if step_count % reassign_interval == 0 && progress < SPLIT_PHASE_FRACTION {
                state.reassign_centers(Targets::SplitsAndFarRows, window_passes, params, exec)?;
            } else if step_count == total_steps {
                state.reassign_centers(Targets::FarRows, window_passes, params, exec)?;
            }
            let report = Progress::new(Stage::Batches, step_count, Some(total_steps), Some(inertia));
            exec.report_progress(report.with_centers(&state.running.centers, params.prescale));
        }
    }
    *centers = state.running.centers;
    Ok((step_count.div_ceil(n_batches), last_pass_inertia))
}

fn count_batches_per_pass(n_rows: usize, k: usize, passes: usize) -> usize {
    debug_assert!(passes > 0);
    let max_batches = (TARGET_STEPS / passes).clamp(MIN_TARGET_BATCHES, MAX_TARGET_BATCHES);
    (n_rows / (BATCH_ROWS_PER_CLUSTER * k).max(MIN_BATCH_ROWS)).clamp(1, max_batches)
}

/// Cosine decay from `initial_rate` as `progress` goes from 0 to 1.
fn compute_learning_rate(initial_rate: f64, progress: f64, batches_per_pass: usize) -> f64 {
    let final_rate = (FINAL_LEARNING_RATE_PER_PASS / batches_per_pass as f64).min(1.0);
    final_rate + (initial_rate - final_rate).max(0.0) * 0.5 * (1.0 + (PI * progress).cos())
}

/// The increase in inertia if a center were removed.
#[derive(Clone, Copy)]
struct RemovalCost {
    /// Exponentially decayed sum, on the scale of the running mass.
    moving_sum: f64,
    /// Undecayed totals. A rare group, or a cluster in sorted data, is absent from most batches but present
    /// in every pass.
    this_pass: f64,
    last_pass: f64,
    /// Whether the cluster has received a row, or has existed at the end of a pass.
    is_known: bool,
}

impl RemovalCost {
    const UNKNOWN: Self = Self { moving_sum: 0.0, this_pass: 0.0, last_pass: 0.0, is_known: false };

    /// The initial cost of a center that was just relocated.
    fn from_moving_sum(moving_sum: f64) -> Self {
        Self { moving_sum, is_known: true, ..Self::UNKNOWN }
    }

    fn end_pass(&mut self) {
        self.last_pass = self.this_pass;
        self.this_pass = 0.0;
        self.is_known = true;
    }

    /// Returns the removal cost on the scale of the running mass. `window_passes` is the length of the
    /// averaging window, in passes.
    fn estimate_cost(&self, window_passes: f64) -> f64 {
        self.moving_sum.max(PASS_TOTAL_DISCOUNT * window_passes * self.this_pass.max(self.last_pass))
    }
}

/// The allowed destinations of relocated centers.
#[derive(Clone, Copy, PartialEq)]
enum Targets {
    SplitsAndFarRows,
    /// For the last step, when no batches remain to separate the centers of a split.
    FarRows,
}

/// Exponentially decayed sums, all on the scale of the running mass.
struct PassState {
    running: RunningMeans,
    /// For each cluster, the sum of (row - center), negated for rows on the negative side of the current
    /// axis. As in power iteration, it converges toward the direction of greatest spread.
    axes: Matrix,
    removal_costs: Vec<RemovalCost>,
    /// The mean row weight in the last batch.
    row_weight: f64,
    /// The highest-cost rows since the last reassignment. Each key is the gain from moving a center to that
    /// row.
    far_rows: Vec<SelectedRow>,
}

impl PassState {
    /// Updates the running means and `axes` from the half-cluster sums in `batch`. `decay` is the fraction of
    /// the previous mass that is retained.
    fn update_centers(
        &mut self,
        batch: BatchStats,
        decay: f64,
        params: &LloydParams,
        exec: &Exec,
    ) -> Result<()> {
        let BatchStats { sums: halves, inertia: costs, far_rows } = batch;
        self.record_far_rows(far_rows);
        let weight: f64 = halves.stats.iter().map(|half| half.weight).sum();
        self.row_weight = weight / halves.stats.iter().map(|half| half.count as f64).sum::<f64>().max(1.0);
        let get_cluster_weight = |cluster: usize| halves.weight(2 * cluster) + halves.weight(2 * cluster + 1);
        for (cluster, cost) in self.removal_costs.iter_mut().enumerate() {
            let removal = costs.removal_costs.get(cluster).unwrap_or(&0.0);
            cost.moving_sum = decay * cost.moving_sum + removal;
            cost.this_pass += removal;
            cost.is_known |= get_cluster_weight(cluster) > 0.0;
        }
        let updates = self.running.accumulate_batch(get_cluster_weight, &costs.by_cluster, decay)?;
        let cycles = 4 * self.axes.values.len();
        let clusters = self.running.centers.rows_mut().zip(self.axes.rows_mut()).zip(updates).enumerate();
        exec.try_for_each(clusters, cycles, |(cluster, ((center, axis), update))| {
            let Some(update) = update else {
                simd!(_ => axis.iter_mut().for_each(|x| *x *= decay));
                return Ok(());
            };
            with_scratch!(buffer: Vec<f64> => memory::get_scratch_slice(buffer, center.len()).map(|negative_mean| {
                update.apply(center, params, |center, positive_mean| {
                    let weights = [2 * cluster, 2 * cluster + 1].map(|half| halves.weight(half));
                    // An empty half uses the mean of the other half, with zero weight.
                    halves.write_mean(2 * cluster + usize::from(weights[0] == 0.0), positive_mean);
                    halves.write_mean(2 * cluster + usize::from(weights[1] > 0.0), negative_mean);
                    let negative_fraction = weights[1] / get_cluster_weight(cluster);
                    let elements =
                        axis.iter_mut().zip(center).zip(positive_mean.iter_mut().zip(negative_mean.iter()));
                    simd!(_ => elements.for_each(|((axis, center), (positive, negative))| {
                        *axis = decay * *axis + weights[0] * (*positive - center)
                            - weights[1] * (negative - center);
                        *positive += negative_fraction * (negative - *positive);
                    }));
                });
            }))
        })
    }

    /// Adds `rows` to `far_rows`. Each key is capped by the weighted squared distance to the rows already
    /// there, since one center would serve all rows that are close together.
    fn record_far_rows(&mut self, rows: Vec<SelectedRow>) {
        for mut row in rows {
            let squared_distances = self
                .far_rows
                .iter()
                .map(|other| vector::compute_squared_distance(&row.values, &other.values));
            row.key = row.key.min(row.weight * squared_distances.fold(f64::INFINITY, f64::min));
            self.far_rows.push(row);
        }
        sample::retain_top_k(
            &mut self.far_rows,
            MAX_REPORTED_FAR_ROWS.min(self.removal_costs.len()),
            |row| row.key,
        );
    }

    /// Returns the estimated gain from splitting each cluster along its axis.
    fn compute_split_gains(&self, exec: &Exec) -> Result<Vec<f64>> {
        // `axis / mass` is the offset from the center to the mean of either half. Part of its length is
        // noise.
        let gain = |((axis, &mass), spread): ((&[f64], &f64), &f64)| {
            let gain =
                if mass > 0.0 { mass * vector::compute_scaled_squared_norm(axis, 1.0 / mass) } else { 0.0 };
            Ok((gain - AXIS_NOISE * spread * self.row_weight).max(MIN_GAIN_FRACTION * gain))
        };
        let clusters = self.axes.rows().zip(&self.running.mass).zip(&self.running.variances);
        exec.map(clusters, self.axes.values.len() / 4, gain)
    }

    /// Relocates the centers whose removal cost is far below the median, or below the gain of a far row.
    fn reassign_centers(
        &mut self,
        targets: Targets,
        window_passes: f64,
        params: &LloydParams,
        exec: &Exec,
    ) -> Result<()> {
        let k = self.removal_costs.len();
        let far_rows = std::mem::take(&mut self.far_rows);
        let removal_costs: Vec<f64> =
            self.removal_costs.iter().map(|removal_cost| removal_cost.estimate_cost(window_passes)).collect();
        let mut candidates: Vec<u32> =
            (0..k as u32).filter(|&center| self.removal_costs[center as usize].is_known).collect();
        candidates.sort_by(|&a, &b| removal_costs[a as usize].total_cmp(&removal_costs[b as usize]));
        let Some(&median) = candidates.get(candidates.len() / 2) else { return Ok(()) };
        let cost_threshold = LOW_REMOVAL_COST_FRACTION * removal_costs[median as usize];

        let mut gains = vec![0.0; k];
        let mut low_cost_count = 0;
        if targets == Targets::SplitsAndFarRows {
            gains = self.compute_split_gains(exec)?;
            low_cost_count =
                candidates.partition_point(|&center| removal_costs[center as usize] <= cost_threshold);
        }
        gains.extend(far_rows.iter().map(|row| row.key * window_passes));
        let is_below_gain = |&(&center, &gain): &(&u32, &f64)| removal_costs[center as usize] < gain;
        candidates.truncate(
            low_cost_count.max(candidates.iter().zip(&gains[k..]).take_while(is_below_gain).count()),
        );

        for (center, target) in
            self.running.pair_with_targets(&candidates, |center, _| removal_costs[center], &gains, exec)?
        {
            match target.checked_sub(k) {
                Some(far_row_index) => {
                    self.move_to_row(center, &far_rows[far_row_index], window_passes, params)
                }
                None => self.split_cluster(
                    target,
                    center,
                    (removal_costs[target] / 2.0).max(cost_threshold),
                    params,
                )?,
            }
        }
        Ok(())
    }

    /// Moves `center` to `row` and resets its statistics.
    fn move_to_row(&mut self, center: usize, row: &SelectedRow, window_passes: f64, params: &LloydParams) {
        params.move_center_to(self.running.centers.row_mut(center), &row.values);
        (self.running.mass[center], self.running.variances[center]) = (row.weight * window_passes, 0.0);
        self.axes.row_mut(center).fill(0.0);
        self.removal_costs[center] =
            RemovalCost { this_pass: row.key, ..RemovalCost::from_moving_sum(row.key * window_passes) };
    }

    /// Moves `center` to split the cluster `donor` along its axis, and sets both removal costs to
    /// `removal_cost`.
    fn split_cluster(
        &mut self,
        donor: usize,
        center: usize,
        removal_cost: f64,
        params: &LloydParams,
    ) -> Result<()> {
        let offset =
            memory::collect(self.axes.row(donor).iter().map(|axis| axis / self.running.mass[donor]))?;
        let mass = self.running.mass[donor];
        self.running.split_cluster(donor, center, &offset, params);
        for cluster in [donor, center] {
            self.axes
                .row_mut(cluster)
                .iter_mut()
                .zip(&offset)
                .for_each(|(axis, x)| *axis = INHERITED_AXIS_SCALE * mass * x);
            self.removal_costs[cluster] = RemovalCost::from_moving_sum(removal_cost);
        }
        Ok(())
    }
}

/// Returns `k` initial centers for [`run_passes`] from one low-cost pass: k-means++ on a sample
/// drawn half by weight and half by squared distance.
pub(crate) fn initialize_centers(
    sampler: &mut dyn SamplingBackend,
    k: usize,
    params: &LloydParams,
    seed: u64,
) -> Result<Matrix> {
    let dim = sampler.shape().1;
    let mut rng = Stream::StochasticInit.create_rng(seed);
    let sample_size = k.max(compute_max_sample_rows(dim).min(INIT_SAMPLE_ROWS));
    let mut sampled_rows = sampler.sample_rows(sample_size, Some(rng.random()))?;
    // A row heavier than the smallest key is nearly always sampled, and represents only itself. Each other
    // row represents about that much weight.
    let min_key = sampled_rows[sampled_rows.len() - 1].key;
    let first_center = sample::to_matrix(dim, &sampled_rows[..1])?;
    sampled_rows.extend(sampler.oversample_rows(&first_center, 0, sample_size as f64, rng.random())?.1);
    let weights = memory::collect(sampled_rows.iter().map(|row| (row.weight / min_key).max(1.0)))?;
    let mut centers = WeightedSample::from_points(sample::to_matrix(dim, &sampled_rows)?, weights)
        .select_centers(sampler.exec(), k, Some(1), seed)?;
    centers.rows_mut().for_each(|center| _ = params.project_and_round(center));
    Ok(centers)
}
