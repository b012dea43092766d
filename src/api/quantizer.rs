//! Product quantization: one k-means codebook per subspace (a contiguous range of columns), and one code byte
//! per row and subspace.

use super::model::check_finite_inertia;
use super::options::setters;
use crate::algorithm::batch::{Threads, solve_in_parallel};
use crate::algorithm::quantizer::encoder::{Encoder, MAX_CODEBOOK_SIZE};
use crate::algorithm::quantizer::subspace::{self, Subspace, TypedSource};
use crate::data::View;
use crate::kernel::TILE;
use crate::runtime::error::ensure;
use crate::runtime::executor::{Exec, chunk_ranges};
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::runtime::rng::Stream;
use crate::sample::Sample;
use crate::{Effort, Error, Float, Init, Input, KMeans, Metric, Options, Result, Source};
use ndarray::{Array2, Array3};
use std::marker::PhantomData;

/// Below this cluster count, Lloyd's algorithm reaches the same inertia as stochastic passes in less time.
const MIN_CLUSTERS_FOR_FAST_EFFORT: usize = 64;
/// Both iteration limits give lower inertia than the conventional 25 Lloyd iterations from random rows.
const DEFAULT_FAST_MAX_ITER: usize = 4;
const DEFAULT_LLOYD_MAX_ITER: usize = 50;
/// Subspaces that train concurrently may use this many bytes plus a quarter of the input size, which
/// satisfies the documented memory bound.
const TRAINING_BUDGET_BYTES: usize = 24 << 20;
/// The working memory of one subspace fit, per row.
const FIT_BYTES_PER_ROW: usize = 64;
/// The size of the block of rows that `encode_by_subspace` copies at a time.
const ENCODING_BLOCK_BYTES: usize = 8 << 20;
/// The minimum codebook size (`k * dim`) and row count at which the integer scorers amortize copying the rows
/// and packing the centers.
const MIN_ELEMENTS_FOR_SUBSPACE_ENCODING: usize = 8192;
const MIN_ROWS_FOR_SUBSPACE_ENCODING: usize = 1024;

/// Splits the columns into equal contiguous subspaces, and clusters each one (Jégou, Douze and Schmid 2011).
///
/// ```
/// use nucleate::{Options, ProductQuantizer};
///
/// let x = ndarray::array![[0.0_f32, 0.0, 5.0, 5.0], [0.0, 0.0, 7.0, 7.0], [1.0, 1.0, 5.0, 5.0]];
/// let codebooks = ProductQuantizer::new(2).clusters(2).fit(&x)?;
/// let codes = codebooks.encode(&x, &Options::new())?;
/// assert_eq!(codes.dim(), (3, 2));
/// assert_eq!(codebooks.decode(&codes, &Options::new())?, x);
/// # Ok::<(), nucleate::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct ProductQuantizer<'a> {
    subspaces: usize,
    max_samples: Option<usize>,
    effort: Option<Effort>,
    max_iter: Option<usize>,
    kmeans: KMeans<'a>,
}

/// The centers of all subspaces, packed for encoding and decoding.
pub struct Codebooks<F> {
    centers: Array3<F>,
    encoder: Encoder,
    /// The weighted squared reconstruction error of the training rows. 0 after [`Self::from_centers`].
    pub inertia: f64,
    /// The maximum iteration count over all subspaces.
    pub n_iter: usize,
}

/// The result of fitting one subspace.
struct SubspaceFit<F> {
    centers: Array2<F>,
    inertia: f64,
    n_iter: usize,
}

impl<'a> ProductQuantizer<'a> {
    /// Creates a quantizer with `subspaces` subspaces, which must divide the column count.
    pub fn new(subspaces: usize) -> Self {
        Self {
            subspaces,
            max_samples: None,
            effort: None,
            max_iter: None,
            kmeans: KMeans::new(MAX_CODEBOOK_SIZE),
        }
    }

    setters! {
        /// The number of centers per subspace: at most 256, which is the default.
        clusters(clusters: usize) => kmeans.config.clusters = clusters;
        /// Trains on a random sample of at most `row_count` rows, and reads no other rows. All rows by
        /// default.
        max_samples(row_count: usize) => max_samples = Some(row_count);
        /// The initialization method of each subspace. [`Init::Centers`] and [`Init::Custom`] are rejected.
        init(init: Init<'a>) => kmeans.config.init = init;
        /// See [`KMeans::n_init`].
        n_init(run_count: usize) => kmeans.config.n_init = Some(run_count);
        /// The search effort per codebook. By default [`Effort::Fast`] for 64 or more clusters, otherwise
        /// [`Effort::Plain`].
        effort(effort: Effort) => effort = Some(effort);
        /// See [`KMeans::max_iter`]. By default 4 with [`Effort::Fast`], and otherwise 50.
        max_iter(iterations: usize) => max_iter = Some(iterations);
        /// See [`KMeans::tol`].
        tol(tol: f64) => kmeans.stopping.tol = tol;
        /// See [`Options::seed`].
        seed(seed: u64) => kmeans.options.seed = seed;
        /// Replaces all shared options. The metric must be Euclidean, and the observer is not called.
        options(options: Options<'a>) => kmeans.options = options;
    }

    /// Fits a codebook to each subspace of `x`.
    pub fn fit<X: Input>(&self, x: &X) -> Result<Codebooks<X::Float>> {
        let kmeans = self.build_kmeans();
        let options = &self.kmeans.options;
        self.validate_params(x.source().shape())?;
        options.with_dataset(x.source(), |dataset| {
            let data = dataset.view();
            let sample = self.sample_rows(&data)?;
            let rows = sample.as_ref().map_or(data, |sample| data.subset(&sample.rows));
            let kmeans = match &sample {
                Some(sample) => kmeans.weights(&sample.weights),
                None => kmeans,
            };
            let fits =
                train_subspaces::<X::Float>(&kmeans, &rows, self.subspaces).map_err(clear_error_location)?;
            let shape = (self.subspaces, kmeans.config.clusters, data.dim / self.subspaces);
            let centers: Vec<_> = fits
                .iter()
                .map(|fit| fit.centers.as_slice().expect("centers must be in row-major order"))
                .collect();
            let centers = Array3::from_shape_vec(shape, memory::concat(&centers)?)
                .expect("centers must have subspaces * k * dim elements");
            Ok(Codebooks {
                inertia: check_finite_inertia(fits.iter().map(|fit| fit.inertia).sum())?,
                n_iter: fits.iter().fold(0, |max_n_iter, fit| max_n_iter.max(fit.n_iter)),
                ..Codebooks::pack_centers(centers, data.exec)?
            })
        })
    }

    /// Returns the builder that fits each subspace, with the defaults of `effort` and `max_iter` resolved.
    fn build_kmeans(&self) -> KMeans<'a> {
        let prefers_fast = self.kmeans.config.clusters >= MIN_CLUSTERS_FOR_FAST_EFFORT;
        let effort = self.effort.unwrap_or(if prefers_fast { Effort::Fast } else { Effort::Plain });
        let default_max_iter =
            if effort == Effort::Fast { DEFAULT_FAST_MAX_ITER } else { DEFAULT_LLOYD_MAX_ITER };
        self.kmeans.effort(effort).max_iter(self.max_iter.unwrap_or(default_max_iter))
    }

    fn validate_params(&self, (row_count, dim): (usize, usize)) -> Result<()> {
        let subspaces = self.subspaces;
        let k = self.kmeans.config.clusters;
        self.kmeans.validate_params()?;
        check_options(&self.kmeans.options)?;
        ensure!(
            !self.kmeans.config.init.is_user_provided(),
            "init must name an initialization method for a product quantizer, got centers or a callable."
        );
        ensure!(
            subspaces > 0 && dim.is_multiple_of(subspaces),
            "n_subspaces={subspaces} must divide the number of columns, n_features={dim}."
        );
        ensure!(
            k <= MAX_CODEBOOK_SIZE,
            "n_clusters must be at most {MAX_CODEBOOK_SIZE}, since a code is one byte, not {k}."
        );
        let max_samples = self.max_samples.unwrap_or(usize::MAX);
        ensure!(max_samples >= k, "max_samples={max_samples} should be >= n_clusters={k}.");
        self.build_kmeans().stopping.validate(k, row_count)
    }

    /// Returns the training sample, or `None` to train on all rows. Its total weight is that of the sampled
    /// rows in the caller's units, so that `inertia` refers to the sample.
    fn sample_rows(&self, data: &View) -> Result<Option<Sample>> {
        let Some(size) = self.max_samples.filter(|&size| size < data.n_rows) else { return Ok(None) };
        let mut sample =
            Sample::draw(data, size, Stream::TrainingSample.derive_seed(self.kmeans.options.seed))?;
        let weight_scale = data.dataset.weight_unit / sample.compute_expansion_factor(data);
        sample.weights.iter_mut().for_each(|weight| *weight *= weight_scale);
        // A fit requires `clusters` rows, even if fewer have positive weight.
        let row_count = sample.rows.len().max(self.kmeans.config.clusters);
        sample.rows.resize(row_count, sample.rows.last().copied().unwrap_or(0));
        sample.weights.resize(row_count, 0.0);
        Ok(Some(sample))
    }
}

/// Fits every subspace, copying as many at a time as the memory budget allows. If one copy exceeds the
/// budget, the subspaces are read in place, one after another.
fn train_subspaces<F: Float>(kmeans: &KMeans, rows: &View, subspaces: usize) -> Result<Vec<SubspaceFit<F>>> {
    let fit = |kmeans: KMeans, source: &dyn Source| {
        let model = kmeans.fit(&TypedSource::<F>(source, PhantomData))?;
        Ok(SubspaceFit { centers: model.centers, inertia: model.inertia, n_iter: model.n_iter })
    };
    let dim = rows.dim / subspaces;
    let threads = rows.exec.thread_count();
    let budget_bytes = TRAINING_BUDGET_BYTES
        + if rows.dataset.is_memory_mapped { 0 } else { rows.dataset.source.bytes() / 4 };
    let max_concurrent =
        budget_bytes / (rows.n_rows * (dim * subspace::get_element_size(rows) + FIT_BYTES_PER_ROW));
    if max_concurrent == 0 {
        let kmeans = kmeans.options(kmeans.options.to_subproblem_options(if threads == 1 {
            Threads::One
        } else {
            Threads::All
        }));
        return chunk_ranges(rows.dim, dim)
            .map(|columns| fit(kmeans, &Subspace { rows: *rows, columns }))
            .collect();
    }
    let mut fits = Vec::new();
    for subspace_range in chunk_ranges(
        subspaces,
        if max_concurrent > threads { max_concurrent / threads * threads } else { max_concurrent },
    ) {
        let copies = subspace::copy_subspaces(rows, 0..rows.n_rows, subspace_range, dim)?;
        let problems = copies.iter().map(|copy| (rows.n_rows, &**copy)).collect();
        fits.extend(solve_in_parallel(rows.exec, problems, |_, copy, threads| {
            fit(kmeans.options(kmeans.options.to_subproblem_options(threads)).memory_mapped(false), copy)
        })?);
    }
    Ok(fits)
}

fn check_options(options: &Options) -> Result<()> {
    ensure!(
        options.metric == Metric::Euclidean,
        "metric must be Euclidean for a product quantizer, got {:?}.",
        options.metric
    );
    Ok(())
}

/// Replaces `Error::NotFinite`, whose location is relative to a subspace, with `Error::Overflow`.
/// `with_dataset` then searches the full input for the non-finite element.
fn clear_error_location(error: Error) -> Error {
    if matches!(error, Error::NotFinite { .. }) { Error::Overflow } else { error }
}

impl<F: Float> Codebooks<F> {
    /// Creates codebooks from `centers`, with shape `(subspaces, k, dim)`.
    pub fn from_centers(centers: Array3<F>) -> Result<Self> {
        let shape = centers.dim();
        ensure!(
            !centers.is_empty() && shape.1 <= MAX_CODEBOOK_SIZE,
            "Codebooks need a subspace, a column, and between 1 and {MAX_CODEBOOK_SIZE} centers, but have shape {shape:?}."
        );
        ensure!(centers.iter().all(|&x| x.into().is_finite()), "The codebooks contain NaN or infinity.");
        let row_major = memory::collect(centers.iter().copied())?;
        Self::pack_centers(
            Array3::from_shape_vec(shape, row_major)
                .expect("row_major must have as many elements as centers"),
            &Exec::new(true, None, None),
        )
    }

    /// Builds the encoder for `centers`, which must be finite and in row-major order.
    fn pack_centers(centers: Array3<F>, exec: &Exec) -> Result<Self> {
        let (_, k, dim) = centers.dim();
        let widened = centers.outer_iter().map(|codebook| {
            let mut matrix = Matrix::with_capacity(k, dim)?;
            matrix.storage_mut().extend(codebook.iter().map(|&x| x.into()));
            Ok(matrix)
        });
        let encoder = Encoder::new(widened.collect::<Result<_>>()?, exec)?;
        Ok(Self { centers, encoder, inertia: 0.0, n_iter: 0 })
    }

    /// Returns the centers, with shape `(subspaces, k, dim)` in row-major order, which is the layout that
    /// faiss uses.
    pub fn centers(&self) -> &Array3<F> {
        &self.centers
    }

    /// Returns the index of the nearest center for each row and subspace. Exact ties go to the lower index.
    pub fn encode(&self, x: &impl Input, options: &Options) -> Result<Array2<u8>> {
        let (subspaces, k, dim) = self.centers.dim();
        let (row_count, column_count) = x.source().shape();
        check_options(options)?;
        ensure!(
            column_count == subspaces * dim,
            "X has {column_count} features, but the codebooks have {}.",
            subspaces * dim
        );
        let codes = options.with_dataset(x.source(), |dataset| {
            let data = dataset.view();
            let block_rows = ENCODING_BLOCK_BYTES / (column_count * subspace::get_element_size(&data));
            if k * dim >= MIN_ELEMENTS_FOR_SUBSPACE_ENCODING && row_count >= MIN_ROWS_FOR_SUBSPACE_ENCODING {
                self.encode_by_subspace(&data, block_rows.max(MIN_ROWS_FOR_SUBSPACE_ENCODING), options)
                    .map_err(clear_error_location)
            } else {
                self.encoder.encode(&data)
            }
        })?;
        Ok(Array2::from_shape_vec((row_count, subspaces), codes)
            .expect("codes must have row_count * subspaces elements"))
    }

    /// Copies `block_rows` rows at a time, and encodes each subspace of the copy with the general `predict`
    /// path.
    fn encode_by_subspace(&self, data: &View, block_rows: usize, options: &Options) -> Result<Vec<u8>> {
        let (subspaces, _, dim) = self.centers.dim();
        let mut codes = Vec::new();
        let mut options = options.memory_mapped(false);
        options.weights = None;
        memory::reserve(&mut codes, data.n_rows * subspaces)?;
        for rows in chunk_ranges(data.n_rows, block_rows) {
            let copies = subspace::copy_subspaces(data, rows.clone(), 0..subspaces, dim)?;
            let problems = copies.iter().map(|copy| (rows.len(), &**copy)).collect();
            let labels = solve_in_parallel(data.exec, problems, |subspace, copy, threads| {
                let centers = self.encoder.codebooks[subspace].view();
                super::predict(
                    &TypedSource::<F>(copy, PhantomData),
                    &centers,
                    &options.to_subproblem_options(threads),
                )
            })?;
            let len = rows.len() * subspaces;
            data.exec.extend(&mut codes, len, TILE * subspaces, len, |tile_index, out| {
                for (row, out) in (tile_index * TILE..).zip(out.chunks_exact_mut(subspaces)) {
                    out.iter_mut().zip(&labels).for_each(|(out, labels)| *out = labels[row] as u8);
                }
                Ok(())
            })?;
        }
        Ok(codes)
    }

    /// Reconstructs each row by concatenating the centers that its `codes` select.
    pub fn decode(&self, codes: &impl Input, options: &Options) -> Result<Array2<F>> {
        let (subspaces, k, dim) = self.centers.dim();
        let (row_count, column_count) = codes.source().shape();
        check_options(options)?;
        ensure!(
            column_count == subspaces,
            "The codes have {column_count} columns, but there are {subspaces} subspaces."
        );
        let centers = self.centers.as_slice().expect("centers must be in row-major order");
        let full_dim = subspaces * dim;
        let len = row_count.saturating_mul(full_dim);
        let mut values = Vec::new();
        options.with_dataset(codes.source(), |dataset| {
            dataset.exec.extend(&mut values, len, TILE * full_dim, len, |tile_index, out| {
                let mut codes = memory::allocate_zeroed(subspaces)?;
                dataset.view().for_each_tile(tile_index * TILE..tile_index * TILE + out.len() / full_dim, |first, tile| {
                    for (i, out) in out.chunks_exact_mut(full_dim).enumerate() {
                        tile.copy_row(i, &mut codes);
                        for (subspace, (out, &code)) in out.chunks_exact_mut(dim).zip(&codes).enumerate() {
                            ensure!(
                                code < k as f64 && f64::from(code as u8) == code,
                                "A code must be an integer from 0 to {}, but is {code} at row {}, column {subspace}.",
                                k - 1,
                                first + i
                            );
                            out.copy_from_slice(&centers[(subspace * k + code as usize) * dim..][..dim]);
                        }
                    }
                    Ok(())
                })
            })
        })?;
        Ok(Array2::from_shape_vec((row_count, full_dim), values)
            .expect("values must have row_count * full_dim elements"))
    }
}
