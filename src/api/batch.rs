//! Many independent fits in one call.

use crate::algorithm::batch::{Threads, solve_in_parallel};
use crate::init::copy_centers;
use crate::runtime::error::ensure;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::{Error, Float, Init, Input, KMeans, Model, Options, Result};
use ndarray::{Array2, Array3, s};

/// The results of [`KMeans::fit_batch`], in the order of the problems.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BatchModel<F> {
    /// The centers, with shape `(n_problems, k, dim)`.
    pub centers: Array3<F>,
    /// The concatenated labels of all problems.
    pub labels: Vec<u32>,
    /// The offset of each problem in `labels`, followed by `labels.len()`.
    pub starts: Vec<usize>,
    /// The inertia of each problem.
    pub inertia: Vec<f64>,
    /// The row count of each cluster, with shape `(n_problems, k)`.
    pub cluster_sizes: Array2<usize>,
}

impl<F> BatchModel<F> {
    /// Returns the labels of the problem with index `problem`.
    pub fn labels_of(&self, problem: usize) -> &[u32] {
        &self.labels[self.starts[problem]..self.starts[problem + 1]]
    }
}

impl Options<'_> {
    /// Returns the options for one of several parallel problems. The observer is removed, because progress
    /// reports do not identify their problem.
    pub(super) fn to_subproblem_options(self, threads: Threads) -> Self {
        let mut options = self.serial(threads == Threads::One);
        options.observer = None;
        options
    }
}

impl KMeans<'_> {
    /// Clusters matrices with equal column counts in parallel. Each result is bit-identical to that of
    /// [`Self::fit`].
    ///
    /// The sample weights of all problems are concatenated. [`Init::Centers`] contains either `k` centers
    /// shared by all problems, or the concatenated `k` centers of each problem. Labels are always computed,
    /// the observer is not called, and errors include the problem index.
    ///
    /// ```
    /// let x = ndarray::array![[[0.0_f32], [1.0], [9.0]], [[0.0], [7.0], [9.0]]];
    /// let problems: Vec<_> = x.outer_iter().collect();
    /// let batch = nucleate::KMeans::new(2).fit_batch(&problems)?;
    /// assert_eq!(batch.inertia, [0.5, 2.0]);
    /// assert_eq!(batch.labels_of(1), [0, 1, 1]);
    /// # Ok::<(), nucleate::Error>(())
    /// ```
    pub fn fit_batch<X: Input + Sync>(&self, problems: &[X]) -> Result<BatchModel<X::Float>> {
        let shapes = memory::collect(problems.iter().map(|x| x.source().shape()))?;
        self.fit_batch_with(&shapes, |index, kmeans| kmeans.fit(&problems[index]))
    }

    /// Implements [`Self::fit_batch`] for problems with the given `shapes`. `fit` receives a problem index
    /// and the builder configured for that problem.
    pub(crate) fn fit_batch_with<F: Float>(
        &self,
        shapes: &[(usize, usize)],
        fit: impl Fn(usize, &KMeans) -> Result<Model<F>> + Sync,
    ) -> Result<BatchModel<F>> {
        let starts = self.check_batch(shapes)?;
        let problem_count = shapes.len();
        let k = self.config.clusters;
        let dim = shapes[0].1;
        let mut centers = memory::allocate_zeroed((problem_count * k).saturating_mul(dim))?;
        let mut labels = memory::allocate_zeroed(starts[problem_count])?;
        let mut sizes = memory::allocate_zeroed(problem_count * k)?;
        let mut remaining_labels = &mut labels[..];
        let outputs = centers.chunks_mut(k * dim).zip(sizes.chunks_mut(k)).zip(shapes);
        let outputs = memory::collect(outputs.map(|((centers, sizes), &(row_count, _))| {
            (
                row_count,
                (
                    centers,
                    sizes,
                    remaining_labels
                        .split_off_mut(..row_count)
                        .expect("labels must have one element per row"),
                ),
            )
        }))?;
        let exec = self.options.exec();
        let initial_centers = match self.config.init {
            Init::Centers(centers) if centers.shape() == (problem_count * k, dim) => {
                Some(copy_centers(centers, &exec)?)
            }
            _ => None,
        };
        let initial_centers = initial_centers.as_ref().map(Matrix::view);
        let inertia = solve_in_parallel(&exec, outputs, |index, (centers, sizes, labels), threads| {
            let mut kmeans = self.options(self.options.to_subproblem_options(threads)).compute_labels(true);
            kmeans.options.weights =
                self.options.weights.map(|weights| &weights[starts[index]..starts[index + 1]]);
            let problem_centers =
                initial_centers.as_ref().map(|centers| centers.slice(s![index * k..(index + 1) * k, ..]));
            let kmeans = problem_centers.as_ref().map_or(kmeans, |start| kmeans.init(Init::Centers(start)));
            let model = fit(index, &kmeans).map_err(|error| add_problem_index(index, error))?;
            centers.iter_mut().zip(&model.centers).for_each(|(out, &x)| *out = x);
            sizes.iter_mut().zip(&model.cluster_sizes).for_each(|(out, &size)| *out = size);
            labels.iter_mut().zip(&model.labels).for_each(|(out, &label)| *out = label);
            Ok(model.inertia)
        })?;
        Ok(BatchModel {
            centers: Array3::from_shape_vec((problem_count, k, dim), centers)
                .expect("centers must have problem_count * k * dim elements"),
            cluster_sizes: Array2::from_shape_vec((problem_count, k), sizes)
                .expect("sizes must have problem_count * k elements"),
            labels,
            starts,
            inertia,
        })
    }

    /// Validates the parameters and `shapes`. Returns the row offset of each problem, followed by the total
    /// row count.
    fn check_batch(&self, shapes: &[(usize, usize)]) -> Result<Vec<usize>> {
        self.validate_params()?;
        self.stopping.validate(self.config.clusters, usize::MAX)?;
        ensure!(!shapes.is_empty(), "The batch must contain at least one problem, got 0.");
        let mut starts = memory::allocate_zeroed::<usize>(shapes.len() + 1)?;
        let first_dim = shapes[0].1;
        for (index, &(row_count, dim)) in shapes.iter().enumerate() {
            ensure!(dim > 0, "Problem {index} has no columns.");
            ensure!(dim == first_dim, "Problem {index} has {dim} columns, but problem 0 has {first_dim}.");
            self.stopping
                .validate(self.config.clusters, row_count)
                .map_err(|error| add_problem_index(index, error))?;
            starts[index + 1] = starts[index].saturating_add(row_count);
        }
        let total_row_count = starts[shapes.len()];
        memory::check_allocatable(total_row_count)?;
        let weight_count = self.options.weights.map_or(total_row_count, <[f64]>::len);
        ensure!(
            weight_count == total_row_count,
            "sample_weight has {weight_count} values, but the problems have {total_row_count} rows."
        );
        Ok(starts)
    }
}

/// Prefixes the message of `error` with the problem `index`. Cancellation and allocation errors are
/// unchanged.
fn add_problem_index(index: usize, error: Error) -> Error {
    match error {
        Error::Cancelled | Error::OutOfMemory(_) => error,
        _ => Error::Invalid(format!("Problem {index}: {error}")),
    }
}
