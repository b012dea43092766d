//! The builder for k-means.

use super::options::{StoppingCriteria, setters, shared_setters};
use crate::algorithm::fit::KMeansParams;
use crate::algorithm::merged::fit_dataset;
use crate::assign::{FitData, Passes, Workspace};
use crate::data::{Dataset, Subset};
use crate::lloyd::{self, Backend, Fit, Labeling, LloydParams, LocalBackend};
use crate::runtime::error::ensure;
use crate::runtime::executor::{Exec, Progress, Stage};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::runtime::rng::Stream;
use crate::sample::Sample;
use crate::stats::inertia::Inertia;
use crate::stats::nearest;
use crate::{Effort, Float, Init, Input, Model, Options, Result};

/// K-means: initialization, local search and Lloyd's algorithm.
///
/// ```
/// use nucleate::{Effort, Init, KMeans};
///
/// let x = ndarray::array![[0.0_f32, 0.0], [0.0, 1.0], [9.0, 0.0], [9.0, 1.0]];
/// let model = KMeans::new(2).init(Init::Random).effort(Effort::Plain).n_init(20).fit(&x)?;
/// assert_eq!(model.inertia, 1.0);
/// # Ok::<(), nucleate::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct KMeans<'a> {
    pub(super) config: KMeansParams<'a>,
    pub(super) stopping: StoppingCriteria,
    pub(super) labeling: Labeling,
    pub(super) max_samples: Option<usize>,
    pub(super) options: Options<'a>,
}

impl<'a> KMeans<'a> {
    /// Creates a builder for `clusters` clusters, with default parameters.
    pub fn new(clusters: usize) -> Self {
        let config = KMeansParams { clusters, init: Init::PLUS_PLUS, n_init: None, effort: Effort::Auto };
        Self {
            config,
            stopping: StoppingCriteria::DEFAULT,
            labeling: Labeling::Exact,
            max_samples: None,
            options: Options::new(),
        }
    }

    setters! {
        /// The initialization method. Greedy k-means++ by default.
        init(init: Init<'a>) => config.init = init;
        /// The number of initializations, of which the best is kept. By default 10 for random and custom
        /// initialization, otherwise 1.
        n_init(run_count: usize) => config.n_init = Some(run_count);
        /// The search effort, which trades fit time for lower inertia.
        effort(effort: Effort) => config.effort = effort;
        /// The maximum number of iterations in each run of Lloyd's algorithm. 300 by default.
        max_iter(iterations: usize) => stopping.max_iter = iterations;
        /// Stops when the sum of squared center shifts is at most `tol` times the mean column variance. 1e-4
        /// by default.
        tol(tol: f64) => stopping.tol = tol;
        /// Whether to compute `labels`, `cluster_sizes` and `cluster_inertia`. If false, [`Effort::Fast`]
        /// skips its final assignment pass and estimates the inertia; other efforts save no time. True by
        /// default.
        compute_labels(compute: bool) => labeling = if compute { Labeling::Exact } else { Labeling::Optional };
        /// Trains on a random sample of at most `row_count` rows, drawn according to the sample weights, and
        /// then labels all rows. Without `compute_labels`, the inertia is estimated from the sample. A
        /// distributed fit does not support it. By default, all rows are used.
        max_samples(row_count: Option<usize>) => max_samples = row_count;
    }
    shared_setters!();

    pub(super) fn validate_params(&self) -> Result<()> {
        ensure!(self.config.n_init != Some(0), "n_init must be at least 1, got 0.");
        if let Some(max_samples) = self.max_samples {
            let k = self.config.clusters;
            ensure!(max_samples >= k, "max_samples={max_samples} should be >= n_clusters={k}.");
        }
        self.config.init.validate()
    }

    /// Clusters the rows of `x`.
    pub fn fit<X: Input>(&self, x: &X) -> Result<Model<X::Float>> {
        self.validate_params()?;
        self.options.run_fit(x, self.config.clusters, self.stopping, |data, params| {
            // A sample has only rows of positive weight.
            let excludes_rows =
                |&size: &usize| (0..data.n_rows).filter(|&row| data.weight(row) > 0.0).nth(size).is_some();
            match self.max_samples.filter(excludes_rows) {
                Some(sample_size) => self.fit_subsampled(data, sample_size, params),
                None => {
                    let fit = fit_dataset(data, &self.config, self.labeling, params, self.options.seed)?;
                    self.build_model(fit, params, data.exec)
                }
            }
        })
    }

    /// Fits a model to the distributed rows that `backend` provides.
    #[cfg(feature = "serde")]
    pub(super) fn fit_backend<F: Float>(
        &self,
        backend: &mut dyn lloyd::SamplingBackend,
        params: &LloydParams,
    ) -> Result<Model<F>> {
        ensure!(
            self.max_samples.is_none_or(|size| size >= backend.shape().0),
            "A distributed fit does not support max_samples. Fit a sample of X, and then predict X."
        );
        let fit = crate::algorithm::fit::fit_kmeans_with_labeling(
            backend,
            &self.config,
            self.labeling,
            params,
            self.options.seed,
        )?;
        self.build_model(fit, params, backend.exec())
    }

    /// Converts `fit` to a model, which has labels and sizes only if `compute_labels` is set.
    fn build_model<F: Float>(&self, fit: Fit, params: &LloydParams, exec: &Exec) -> Result<Model<F>> {
        let mut model = Model::from_fit(fit, params, exec)?;
        if self.labeling == Labeling::Optional {
            model.labels = Vec::new();
            model.cluster_sizes.fill(0);
            model.cluster_inertia.fill(0.0);
        }
        Ok(model)
    }

    /// Trains on `sample_size` rows of `data`, which must be a view of a whole dataset, and labels all
    /// rows. The sample is read in place and in row order, so it needs only its indices and weights.
    fn fit_subsampled<F: Float>(
        &self,
        data: &FitData,
        sample_size: usize,
        params: &LloydParams,
    ) -> Result<Model<F>> {
        let sample = Sample::draw(data, sample_size, Stream::TrainingSample.derive_seed(self.options.seed))?;
        let initial_pass_count = data.exec.pass_count();
        let mut fit = self.fit_sample(data, sample, params)?;
        let sample_pass_count = data.exec.pass_count() - initial_pass_count;
        if self.labeling == Labeling::Exact {
            data.exec.set_heartbeat_progress(Progress::new(Stage::Labelling, 0, Some(data.n_rows), None));
            let workspace = Workspace::new(data.dataset, Passes::Few);
            (fit.labels, fit.inertia) =
                label_all_rows(&workspace.bind_dataset(data.dataset), &mut fit.centers, params)?;
        }
        let mut model = self.build_model(fit, params, data.exec)?;
        model.n_passes -= sample_pass_count;
        Ok(model)
    }

    /// Fits the rows of `sample`. The result has no labels, and its inertia estimates that of all rows.
    fn fit_sample(&self, data: &FitData, sample: Sample, params: &LloydParams) -> Result<Fit> {
        let expansion_factor = sample.compute_expansion_factor(data);
        let Sample { rows, mut weights } = sample;
        weights.iter_mut().for_each(|weight| *weight /= expansion_factor);
        let weights = data.weights.is_some().then_some(weights);
        let source = Subset { source: data.dataset.source, rows: &rows };
        let dataset = Dataset {
            source: &source,
            weights: weights.map(Into::into),
            normalization: data.dataset.normalization.clone(),
            ..*data.dataset
        };
        // A custom initializer expects row indices of the whole input.
        let mapped_seeder;
        let mut config = self.config;
        if let Init::Custom(seeder) = self.config.init {
            let rows = rows.as_slice();
            mapped_seeder = move |members: Option<&[u32]>, k: usize, seed: u64| {
                let map_members =
                    |members: &[u32]| memory::collect(members.iter().map(|&i| rows[i as usize]));
                let members = members.map(map_members).transpose()?;
                seeder(Some(members.as_deref().unwrap_or(rows)), k, seed)
            };
            config.init = Init::Custom(&mapped_seeder);
        }
        let workspace = Workspace::new(&dataset, Passes::Many { k: config.clusters });
        let sample_data = workspace.bind_dataset(&dataset);
        let mut fit = fit_dataset(&sample_data, &config, Labeling::Optional, params, self.options.seed)?;
        fit.inertia.by_cluster.iter_mut().for_each(|inertia| *inertia *= expansion_factor);
        Ok(Fit { labels: Vec::new(), ..fit })
    }
}

/// Labels the rows of `data` with `centers` that were trained on only some of them. The center of an empty
/// cluster moves to a far row.
pub(super) fn label_all_rows(
    data: &FitData,
    centers: &mut Matrix,
    params: &LloydParams,
) -> Result<(Vec<u32>, Inertia)> {
    let (labels, inertia) = nearest::assign_with_inertia(data, centers)?;
    // With sample weights, a cluster with rows can have zero weight. Nonzero inertia rules that out.
    let may_have_empty_cluster =
        inertia.sizes.contains(&0) || data.weights.is_some() && inertia.by_cluster.contains(&0.0);
    if !may_have_empty_cluster {
        return Ok((labels, inertia));
    }
    drop(labels);
    let mut backend = LocalBackend::new(*data);
    lloyd::assign_and_fill_empty(&mut backend, centers, params)?;
    let inertia = backend.compute_inertia()?;
    Ok((backend.take_labels(), inertia))
}
