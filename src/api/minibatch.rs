//! The builder for mini-batch k-means.

use super::kmeans::label_all_rows;
use super::model::check_finite_inertia;
use super::options::{StoppingCriteria, ZeroRowPolicy, setters, shared_setters};
use crate::algorithm::minibatch::sampled::{BatchSource, MiniBatchParams, Refinement, Trainer};
use crate::algorithm::minibatch::{RunningMeans, Subcluster, Subclusters};
use crate::assign::FitData;
use crate::data::Dataset;
use crate::lloyd::{Fit, LloydParams, Precision, RunOutcome};
use crate::runtime::error::ensure;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::stats::inertia::Inertia;
use crate::stats::nearest;
use crate::{Float, History, Init, Input, Model, Options, Result};

/// Mini-batch k-means: updates the centers after each small batch of rows.
///
/// ```
/// let learner = nucleate::MiniBatchKMeans::new(2);
/// let first = learner.partial_fit(&ndarray::array![[0.0], [10.0]], None)?;
/// let model = learner.partial_fit(&ndarray::array![[2.0], [12.0]], Some(&first))?;
/// assert_eq!(model.centers.sum(), 1.0 + 11.0);
/// # Ok::<(), nucleate::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct MiniBatchKMeans<'a> {
    config: MiniBatchParams<'a>,
    compute_labels: bool,
    stopping: StoppingCriteria,
    options: Options<'a>,
}

impl<'a> MiniBatchKMeans<'a> {
    /// Creates a builder for `clusters` clusters, with default parameters.
    pub fn new(clusters: usize) -> Self {
        let config = MiniBatchParams {
            k: clusters,
            init: Init::PLUS_PLUS,
            n_init: None,
            init_size: None,
            batch_size: 1024,
            max_no_improvement: Some(10),
            reassignment_ratio: 0.01,
        };
        Self {
            config,
            compute_labels: true,
            stopping: StoppingCriteria { max_iter: 100, tol: 0.0 },
            options: Options::new(),
        }
    }

    setters! {
        /// The initialization method, which runs on a sample of `init_size` rows. Greedy k-means++ by
        /// default.
        init(init: Init<'a>) => config.init = init;
        /// The number of initializations to try. By default 3 for random and custom initialization, otherwise
        /// 1.
        n_init(trial_count: usize) => config.n_init = Some(trial_count);
        /// The row count of the initialization sample. By default `3 * batch_size`, or `3 * clusters` if that
        /// is too small.
        init_size(row_count: usize) => config.init_size = Some(row_count);
        /// The row count of a batch. 1,024 by default.
        batch_size(row_count: usize) => config.batch_size = row_count;
        /// Stops after `batches` consecutive batches without a new minimum of the smoothed inertia. 10 by
        /// default.
        max_no_improvement(batches: Option<usize>) => config.max_no_improvement = batches;
        /// A center whose weight is below `ratio` times the maximum weight is reassigned, if removing it has
        /// a low cost. 0.01 by default.
        reassignment_ratio(ratio: f64) => config.reassignment_ratio = ratio;
        /// Whether to label all rows after training. If false, the inertia is an estimate.
        compute_labels(compute: bool) => compute_labels = compute;
        /// The maximum number of epochs (passes over the data). 100 by default.
        max_iter(passes: usize) => stopping.max_iter = passes;
        /// As [`KMeans::tol`](crate::KMeans::tol), for one batch. 0, the default, disables this stopping
        /// criterion.
        tol(tol: f64) => stopping.tol = tol;
    }
    shared_setters!();

    fn validate_params(&self) -> Result<()> {
        let config = &self.config;
        ensure!(config.n_init != Some(0), "n_init must be at least 1, got 0.");
        ensure!(config.batch_size > 0, "batch_size must be at least 1, got 0.");
        ensure!(
            config.reassignment_ratio >= 0.0,
            "reassignment_ratio must be at least 0, got {}.",
            config.reassignment_ratio
        );
        config.init.validate()
    }

    /// Clusters the rows of `x`.
    pub fn fit<X: Input>(&self, x: &X) -> Result<Model<X::Float>> {
        self.validate_params()?;
        self.options.run_fit(x, self.config.k, self.stopping, |data, params| {
            let mut trainer =
                Trainer::initialize(data, &self.config, params, self.options.seed, Refinement::None)?;
            let (estimated_inertia, outcome) =
                trainer.fit_batches(data, &self.config, params, self.options.seed)?;
            if !self.compute_labels {
                return TrainingResult { assignment: None, estimated_inertia, outcome }
                    .into_model(trainer, data, params);
            }
            let assignment = label_all_rows(data, &mut trainer.running.centers, params)?;
            TrainingResult { assignment: Some(assignment), estimated_inertia, outcome }
                .into_model(trainer, data, params)
        })
    }

    /// Runs one update with `x` as the batch. Continues from `previous`, or initializes new centers if it is
    /// `None`.
    pub fn partial_fit<X: Input>(
        &self,
        x: &X,
        previous: Option<&Model<X::Float>>,
    ) -> Result<Model<X::Float>> {
        if let Some(previous) = previous {
            return self.resume(x, &previous.centers, previous.history.as_ref());
        }
        self.validate_params()?;
        self.options.run_fit(x, self.config.k, self.stopping, |data, params| {
            self.run_step(
                Trainer::initialize(data, &self.config, params, self.options.seed, Refinement::Lloyd)?,
                data,
                params,
            )
        })
    }

    /// Runs [`Self::partial_fit`] from the borrowed `centers` and `history` of a model.
    pub fn resume<X: Input>(
        &self,
        x: &X,
        centers: &impl Input,
        history: Option<&History>,
    ) -> Result<Model<X::Float>> {
        self.validate_params()?;
        self.options.run_with_centers(
            x.source(),
            centers.source(),
            ZeroRowPolicy::ZeroWeight,
            |data, centers| {
                let Dataset { metric, prescale, weight_unit, .. } = *data.dataset;
                let params = LloydParams {
                    metric,
                    precision: Precision::from_float::<X::Float>(),
                    max_iter: 1,
                    tolerance: 0.0,
                    momentum: None,
                    prescale,
                    weight_unit,
                };
                self.run_step(restore_trainer(centers, history, &params)?, data, &params)
            },
        )
    }

    fn run_step<F: Float>(
        &self,
        mut trainer: Trainer,
        data: &FitData,
        params: &LloydParams,
    ) -> Result<Model<F>> {
        let estimated_inertia = trainer.fit_batch(data, BatchSource::Stream, &self.config, params)?.inertia;
        let assignment =
            self.compute_labels.then(|| nearest::assign_with_inertia(data, &trainer.running.centers));
        TrainingResult {
            assignment: assignment.transpose()?,
            estimated_inertia,
            outcome: RunOutcome::default(),
        }
        .into_model(trainer, data, params)
    }
}

impl History {
    /// Creates the state in which each of `n_clusters` centers is the mean of rows whose total weight is its
    /// entry in `cluster_weights`. [`MiniBatchKMeans::resume`] then adds new
    /// rows to those means, instead of replacing them.
    ///
    /// ```
    /// use ndarray::array;
    /// use nucleate::{History, MiniBatchKMeans};
    ///
    /// let history = History::from_cluster_weights(&[3.0, 1.0], 2)?;
    /// let centers = array![[0.0], [100.0]];
    /// let model = MiniBatchKMeans::new(2).resume(&array![[4.0]], &centers, Some(&history))?;
    /// assert_eq!(model.centers, array![[1.0], [100.0]]);
    /// # Ok::<(), nucleate::Error>(())
    /// ```
    pub fn from_cluster_weights(cluster_weights: &[f64], n_clusters: usize) -> Result<Self> {
        ensure!(
            cluster_weights.len() == n_clusters,
            "cluster_weights must have length n_clusters={n_clusters}, got {}.",
            cluster_weights.len()
        );
        for (cluster, weight) in cluster_weights.iter().enumerate() {
            ensure!(
                (0.0..f64::INFINITY).contains(weight),
                "cluster_weights must be finite and non-negative, got {weight} at index {cluster}."
            );
        }
        // The radii are moving averages, which the first batches fill in.
        let radii = memory::allocate_zeroed(n_clusters)?;
        Ok(Self { weights: memory::concat(&[cluster_weights])?, radii, ..Self::default() })
    }
}

/// Validates `history` and builds a trainer from it, converting its weights and radii to the units of
/// `params`.
fn restore_trainer(centers: Matrix, history: Option<&History>, params: &LloydParams) -> Result<Trainer> {
    let Some(history) = history else { return Ok(Trainer::new(centers)) };
    let mut running = RunningMeans::new(centers);
    let k = running.mass.len();
    ensure!(
        history.weights.len() == k && history.radii.len() == k,
        "history.weights and history.radii must have length n_clusters={k}, got {} and {}.",
        history.weights.len(),
        history.radii.len()
    );
    ensure!(
        history.weights.iter().chain(&history.radii).all(|x| (0.0..f64::INFINITY).contains(x)),
        "history.weights and history.radii must be finite and non-negative."
    );
    running.mass =
        history.weights.iter().map(|weight| (weight / params.weight_unit).min(f64::MAX / 2.0)).collect();
    running.variances =
        history.radii.iter().map(|radius| (radius * params.prescale).powi(2).min(f64::MAX)).collect();
    let dim = running.centers.dim;
    let is_valid = |subcluster: &Subcluster| {
        subcluster.cluster < k
            && subcluster.mean.len() == dim
            && subcluster.mean.iter().all(|x| x.is_finite())
            && [subcluster.weight, subcluster.radius].iter().all(|x| (0.0..f64::INFINITY).contains(x))
    };
    ensure!(
        history.subclusters.iter().all(is_valid),
        "Each of history.subclusters must have a cluster below n_clusters={k}, a mean of {dim} finite values, \
         and a finite, non-negative weight and radius."
    );
    let subclusters = convert_subclusters(
        &history.subclusters,
        |x| x * params.prescale,
        |weight| weight / params.weight_unit,
    )?;
    Ok(Trainer {
        running,
        steps: history.steps,
        rows_since_check: history.unchecked,
        subclusters: Subclusters(subclusters),
    })
}

/// Returns `subclusters` in other units of length and weight.
fn convert_subclusters(
    subclusters: &[Subcluster],
    convert_length: impl Fn(f64) -> f64,
    convert_weight: impl Fn(f64) -> f64,
) -> Result<Vec<Subcluster>> {
    let convert = |subcluster: &Subcluster| {
        Ok(Subcluster {
            weight: convert_weight(subcluster.weight).min(f64::MAX),
            radius: convert_length(subcluster.radius).min(f64::MAX),
            mean: memory::collect(subcluster.mean.iter().map(|&x| convert_length(x)))?,
            ..*subcluster
        })
    };
    subclusters.iter().map(convert).collect()
}

/// The result of a fit or of one update.
struct TrainingResult {
    /// The labels and their inertia, if `compute_labels` is set.
    assignment: Option<(Vec<u32>, Inertia)>,
    /// The inertia to report if `assignment` is `None`.
    estimated_inertia: f64,
    outcome: RunOutcome,
}

impl TrainingResult {
    fn into_model<F: Float>(
        self,
        trainer: Trainer,
        data: &FitData,
        params: &LloydParams,
    ) -> Result<Model<F>> {
        let Trainer {
            running: RunningMeans { centers, mass, variances: spread },
            steps,
            rows_since_check: unchecked,
            subclusters,
        } = trainer;
        let subclusters = convert_subclusters(
            &subclusters.0,
            |x| x / params.prescale,
            |weight| weight * params.weight_unit,
        )?;
        let weights = mass.iter().map(|mass| (mass * params.weight_unit).min(f64::MAX)).collect();
        let radii = spread.iter().map(|spread| spread.sqrt() / params.prescale).collect();
        let inertia = self.assignment.as_ref().map_or(self.estimated_inertia, |(_, costs)| costs.total());
        let (labels, costs) = self.assignment.unwrap_or_else(|| (Vec::new(), Inertia::zeros(centers.len())));
        Ok(Model {
            history: Some(History { weights, radii, steps, unchecked, subclusters }),
            inertia: check_finite_inertia(params.unscale_inertia(inertia))?,
            ..Model::from_fit(
                Fit { centers, labels, inertia: costs, outcome: self.outcome },
                params,
                data.exec,
            )?
        })
    }
}
