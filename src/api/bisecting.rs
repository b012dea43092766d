//! The builder for bisecting k-means.

use super::model::export_centers;
use super::options::{StoppingCriteria, setters, shared_setters};
use crate::algorithm::bisecting::{BisectParams, fit_bisecting};
use crate::lloyd::{self, Fit, LocalBackend};
use crate::runtime::error::ensure;
use crate::{Hierarchy, Init, Input, Model, Options, Result, Strategy};

/// Bisecting k-means: starts from one cluster, and splits one leaf at a time until there are `clusters`
/// leaves.
///
/// ```
/// let x = ndarray::array![[0.0], [1.0], [10.0], [11.0], [100.0]];
/// let model = nucleate::BisectingKMeans::new(3).fit(&x)?;
/// let halves = model.hierarchy.unwrap().cut(2)?;
/// assert!(halves[0] == halves[3] && halves[3] != halves[4]);
/// # Ok::<(), nucleate::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct BisectingKMeans<'a> {
    config: BisectParams<'a>,
    refine: bool,
    stopping: StoppingCriteria,
    options: Options<'a>,
}

impl<'a> BisectingKMeans<'a> {
    /// Creates a builder for `clusters` clusters, with default parameters.
    pub fn new(clusters: usize) -> Self {
        let config = BisectParams {
            k: clusters,
            init: Init::Random,
            trials: 1,
            tol: StoppingCriteria::DEFAULT.tol,
            strategy: Strategy::default(),
        };
        Self { config, refine: false, stopping: StoppingCriteria::DEFAULT, options: Options::new() }
    }

    setters! {
        /// The initialization method of each split. Random rows by default; [`Init::Centers`] is rejected.
        init(init: Init<'a>) => config.init = init;
        /// The number of trials per split, of which the one with the lowest inertia is kept. 1 by default.
        n_init(trials: usize) => config.trials = trials;
        /// The rule that selects the next leaf to split.
        strategy(strategy: Strategy) => config.strategy = strategy;
        /// Whether to finish with Lloyd's algorithm on all leaves. Prediction then uses the nearest center.
        refine(refine: bool) => refine = refine;
        /// As [`KMeans::max_iter`](crate::KMeans::max_iter), for each split.
        max_iter(iterations: usize) => stopping.max_iter = iterations;
        /// A split stops when the sum of its squared center shifts is at most `tol` times the leaf's mean
        /// squared radius.
        tol(tol: f64) => stopping.tol = tol;
    }
    shared_setters!();

    /// Clusters the rows of `x`.
    pub fn fit<X: Input>(&self, x: &X) -> Result<Model<X::Float>> {
        ensure!(self.config.trials > 0, "n_init must be at least 1, got 0.");
        ensure!(
            !matches!(self.config.init, Init::Centers(_)),
            "init cannot be given centers in bisecting k-means, which initializes each split separately."
        );
        self.config.init.validate()?;
        self.options.run_fit(x, self.config.k, self.stopping, |data, params| {
            let (mut fit, tree) = fit_bisecting(
                data,
                &BisectParams { tol: self.stopping.tol, ..self.config },
                params,
                self.options.seed,
            )?;
            let hierarchy = Hierarchy {
                parents: tree.parents,
                centers: export_centers(&tree.centers, params.prescale, data.exec)?,
                inertia: tree.inertia.iter().map(|&inertia| params.unscale_inertia(inertia)).collect(),
                sizes: tree.sizes,
                labels: crate::runtime::memory::concat(&[&fit.labels])?,
            };
            if self.refine {
                let mut backend = LocalBackend::new(*data);
                let mut centers = fit.centers;
                let outcome = lloyd::run_lloyd(&mut backend, &mut centers, params)?;
                fit = Fit::from_backend(&mut backend, centers, outcome)?;
            }
            Ok(Model {
                hierarchy: Some(hierarchy),
                descends: !self.refine,
                ..Model::from_fit(fit, params, data.exec)?
            })
        })
    }
}
