//! Tests of the crate's public API.

mod common;

use common::{DataKind, generate_data};
use ndarray::{Array2, array, s};
use nucleate::*;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

fn run_on_threads<T: Send>(threads: usize, operation: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(operation)
}

#[test]
fn simd_level_matches_environment_override() {
    let expected = std::env::var("NUCLEATE_SIMD").unwrap_or_else(|_| simd_levels()[0].to_string());
    assert_eq!(simd_level().unwrap(), expected);
}

#[test]
fn same_seed_gives_identical_models_for_any_thread_count() {
    for (row_count, dim, k) in [(20_011, 5, 20), (33_001, 8, 250), (4099, 101, 100)] {
        let weights: Vec<f64> = (0..row_count).map(|row| (row as f64).sqrt()).collect();
        let x = generate_data(DataKind::Blobs, row_count, dim, 1);
        let fit_all = || {
            let mut fits = [Effort::Auto, Effort::Fast]
                .map(|effort| KMeans::new(k).effort(effort).weights(&weights).max_iter(8).fit(&x))
                .to_vec();
            fits.push(KMeans::new(k).init(Init::PARALLEL).effort(Effort::Plain).max_iter(3).fit(&x));
            fits.push(MiniBatchKMeans::new(k).max_iter(2).fit(&x));
            fits.push(BisectingKMeans::new(k).fit(&x));
            fits.into_iter().collect::<Result<Vec<_>>>().unwrap()
        };
        let single_threaded = run_on_threads(1, fit_all);
        for threads in [2, 7, 40] {
            assert!(run_on_threads(threads, fit_all) == single_threaded, "{threads} threads, {dim} columns");
        }
    }
}

#[test]
fn layouts_and_types_do_not_change_the_fit() {
    let bytes = generate_data(DataKind::Lattice, 700, 9, 2).mapv(|value| (value + 10.0) as u8);
    let x = bytes.mapv(f64::from);
    let builder = KMeans::new(6).init(Init::First).effort(Effort::Plain);
    let expected = builder.fit(&x).unwrap();
    let reversed = x.slice(s![..;-1, ..]).to_owned();
    assert_eq!(builder.fit(&bytes).unwrap(), expected);
    assert_eq!(builder.fit(&bytes.mapv(half::f16::from)).unwrap(), expected);
    assert_eq!(builder.fit(&bytes.mapv(half::bf16::from)).unwrap(), expected);
    assert_eq!(builder.fit(&x.t().as_standard_layout().t()).unwrap(), expected);
    assert_eq!(builder.fit(&reversed.slice(s![..;-1, ..])).unwrap(), expected);
}

#[test]
fn slices_work_as_input_and_output() {
    let x = generate_data(DataKind::Blobs, 500, 7, 3).mapv(|value| value as f32);
    let values: Vec<f32> = x.iter().copied().collect();
    let rows = matrix(&values, (500, 7)).unwrap();
    let model = KMeans::new(5).fit(&rows).unwrap();
    assert_eq!(model, KMeans::new(5).fit(&x).unwrap());
    let centers = model.centers.as_slice().unwrap();
    assert_eq!(predict(&rows, &matrix(centers, (5, 7)).unwrap(), &Options::new()).unwrap(), model.labels);
    assert_eq!(model.transform(&rows).unwrap().as_slice().unwrap().len(), 500 * 5);
    for shape in [(499, 7), (501, 7), (usize::MAX, 2)] {
        assert!(matrix(&values, shape).unwrap_err().to_string().contains("3500 values"));
    }
}

#[test]
fn initial_centers_accept_any_element_type() {
    let x = generate_data(DataKind::Lattice, 700, 9, 2);
    let initial_centers = x.slice(s![..6, ..]);
    let fit = |initial_centers: &dyn Source| {
        KMeans::new(6).init(Init::Centers(initial_centers)).max_iter(2).fit(&x).unwrap()
    };
    let values_f32: Vec<f32> = initial_centers.iter().map(|&value| value as f32).collect();
    assert_eq!(fit(&matrix(&values_f32, (6, 9)).unwrap()), fit(&initial_centers));
    assert_eq!(fit(&initial_centers.mapv(half::bf16::from_f64)), fit(&initial_centers));
}

#[test]
fn chunked_fit_matches_contiguous_fit() {
    let x = generate_data(DataKind::Blobs, 3000, 20, 4);
    let slices = [0..0, 0..1, 1..70, 70..70, 70..3000].map(|rows| x.slice(s![rows, ..]));
    let chunks = Chunks::new(slices).unwrap();
    assert_eq!(KMeans::new(9).fit(&chunks).unwrap(), KMeans::new(9).fit(&x).unwrap());
    assert_eq!(MiniBatchKMeans::new(9).fit(&chunks).unwrap(), MiniBatchKMeans::new(9).fit(&x).unwrap());
    assert!(Chunks::new([x.view(), x.slice(s![.., 1..])]).is_err() && Chunks::<f64>::new([]).is_err());
}

/// A source that computes its rows on demand.
struct ComputedSource;

impl Source for ComputedSource {
    fn shape(&self) -> (usize, usize) {
        (1000, 2)
    }

    fn form(&self) -> Form {
        Form::F32
    }

    fn bytes(&self) -> usize {
        0
    }

    fn read(&self, rows: &[u32], block: &mut Block) -> Result<()> {
        for (out, &row) in block.dense::<f32>(2 * rows.len())?.chunks_mut(2).zip(rows) {
            out.copy_from_slice(&[(row % 2) as f32, (row / 500 * 100) as f32]);
        }
        Ok(())
    }
}

impl Input for ComputedSource {
    type Float = f32;

    fn source(&self) -> &dyn Source {
        self
    }
}

#[test]
fn custom_source_can_be_fitted() {
    let model = KMeans::new(2).fit(&ComputedSource).unwrap();
    assert_eq!((model.inertia, model.cluster_sizes), (250.0, vec![500, 500]));
}

/// A source that forwards only the documented methods of `Source`.
struct ForwardingSource<'a>(&'a dyn Source);

impl Source for ForwardingSource<'_> {
    fn shape(&self) -> (usize, usize) {
        self.0.shape()
    }

    fn form(&self) -> Form {
        self.0.form()
    }

    fn bytes(&self) -> usize {
        self.0.bytes()
    }

    fn read(&self, rows: &[u32], block: &mut Block) -> Result<()> {
        self.0.read(rows, block)
    }
}

impl Input for ForwardingSource<'_> {
    type Float = f64;

    fn source(&self) -> &dyn Source {
        self
    }
}

#[test]
fn a_source_can_wrap_sparse_rows() {
    let x = Csr::new(3, &[0_u32, 1, 2, 3, 4], &[0_u32, 0, 2, 2], &[1.0, 3.0, 11.0, 13.0]).unwrap();
    let model = KMeans::new(2).fit(&ForwardingSource(x.source())).unwrap();
    assert_eq!((model.inertia, model.cluster_sizes), (4.0, vec![2, 2]));
}

#[cfg(feature = "serde")]
#[test]
fn request_with_wrong_column_count_is_rejected() {
    let x = generate_data(DataKind::Blobs, 50, 2, 0);
    let mut rejected_count = 0;
    let mut transport = |request: &distributed::Request| {
        let text = serde_json::to_string(request).unwrap();
        if let Some((prefix, remainder)) = text.split_once(r#""dim":[3,2],"data":["#) {
            let suffix = remainder.split_once(']').unwrap().1;
            let empty = serde_json::from_str(&format!(r#"{prefix}"dim":[3,0],"data":[]{suffix}"#)).unwrap();
            assert!(distributed::serve(&empty, &x, 0, &Options::new()).is_err());
            rejected_count += 1;
        }
        distributed::serve(request, &x, 0, &Options::new())
    };
    KMeans::new(3).init(Init::First).fit_distributed::<f64>(&mut transport).unwrap();
    assert!(rejected_count > 0);
}

#[test]
fn bad_input_is_an_error_that_names_the_cause() {
    let x = array![[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]];
    let get_message = |result: Result<Model<f64>>| result.unwrap_err().to_string();
    let nan = array![[0.0, f64::NAN]];
    let cases = [
        (KMeans::new(0).fit(&x), "n_clusters"),
        (KMeans::new(4).fit(&x), "n_samples=3"),
        (KMeans::new(1).max_iter(0).fit(&x), "max_iter"),
        (KMeans::new(1).n_init(0).fit(&x), "n_init"),
        (KMeans::new(1).tol(f64::NAN).fit(&x), "tol"),
        (KMeans::new(1).weights(&[1.0]).fit(&x), "1 values"),
        (KMeans::new(1).weights(&[1.0, -1.0, 1.0]).fit(&x), "row 1"),
        (KMeans::new(1).init(Init::Centers(&x)).fit(&x), "number of clusters"),
        (KMeans::new(1).init(Init::Centers(&nan)).fit(&x), "initial centers contain NaN"),
        (KMeans::new(1).init(Init::PlusPlus { trials: Some(0) }).fit(&x), "n_local_trials"),
        (KMeans::new(1).fit(&nan), "NaN at row 0, column 1"),
        (KMeans::new(1).fit(&Array2::<f64>::zeros((3, 0))), "one column"),
        (KMeans::new(1).fit(&Csr::new(2, &[0, 5], &[0], &[1.0]).unwrap()), "row pointer"),
        (KMeans::new(1).fit(&Csr::new(2, &[0, 1], &[-1], &[1.0]).unwrap()), "column index"),
        (MiniBatchKMeans::new(1).batch_size(0).fit(&x), "batch_size"),
        (BisectingKMeans::new(3).init(Init::Centers(&x)).fit(&x), "given centers"),
    ];
    for (result, cause) in cases {
        let message = get_message(result);
        assert!(message.contains(cause), "{message:?} should mention {cause:?}");
    }
    let mut hierarchy = BisectingKMeans::new(3).fit(&x).unwrap().hierarchy.unwrap();
    hierarchy.parents[1] = 9;
    assert!(
        hierarchy.cut(2).is_err()
            && hierarchy.linkage().is_err()
            && descend(&x, &hierarchy, &Options::new()).is_err()
    );
}

#[test]
fn a_fit_can_be_cancelled_or_stopped() {
    let x = generate_data(DataKind::Blobs, 2000, 4, 3);
    assert_eq!(KMeans::new(9).cancel(&|| true).fit(&x), Err(Error::Cancelled));
    let call_count = AtomicUsize::new(0);
    let observer = |progress: &Progress| {
        call_count.fetch_add(1, Relaxed);
        if progress.stage == Stage::Lloyd { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let model = KMeans::new(9).init(Init::First).effort(Effort::Plain).observer(&observer).fit(&x).unwrap();
    assert_eq!((call_count.into_inner(), model.n_iter, model.converged), (1, 1, false));
    assert_eq!(model.labels, common::compute_labels(&x, &model.centers));
}

#[cfg(feature = "serde")]
#[test]
fn distributed_fit_matches_local_fit() {
    let x = generate_data(DataKind::Blobs, 900, 5, 4);
    let partitions = [0..1, 1..1, 1..400, 400..900].map(|rows| x.slice(s![rows, ..]));
    let mut transport = |request: &distributed::Request| {
        let serve = |(index, part)| distributed::serve(request, part, index, &Options::new());
        distributed::merge(partitions.iter().enumerate().map(serve).collect::<Result<Vec<_>>>()?)
    };
    let builder = KMeans::new(7).init(Init::First).effort(Effort::Plain);
    let local = builder.fit(&x).unwrap();
    let partitioned = builder.fit_distributed::<f64>(&mut transport).unwrap();
    assert_eq!((partitioned.n_iter, partitioned.cluster_sizes), (local.n_iter, local.cluster_sizes));
    assert!((partitioned.centers - local.centers).iter().all(|difference| difference.abs() < 1e-12));
}

#[cfg(feature = "serde")]
#[test]
fn stored_models_deserialize_without_loss() {
    for text in [include_str!("stored/models-0.1.json"), include_str!("stored/models-0.2.json")] {
        let models: Vec<Model<f64>> = serde_json::from_str(text).unwrap();
        assert_eq!(models.len(), 3);
        assert_eq!(
            serde_json::to_value(&models).unwrap(),
            serde_json::from_str::<serde_json::Value>(text).unwrap()
        );
        for model in models {
            assert_eq!(model.predict(&array![[0.0], [1.0], [10.0], [11.0], [100.0]]).unwrap(), model.labels);
        }
    }
}

#[test]
fn profiles_are_nan_for_empty_cluster_and_reject_invalid_labels() {
    let x = array![[1.0, 0.1], [3.0, 0.1], [8.0, 0.1]];
    let options = Options::new().metric(Metric::Cosine);
    let result = profiles(&x, &[1, 1, 2], 3, &options).unwrap();
    assert!(result.means.row(0).iter().chain(result.deviations.row(0)).all(|x| x.is_nan()));
    assert_eq!(result.means.slice(s![1.., ..]), array![[2.0, 0.1], [8.0, 0.1]]);
    assert_eq!(result.overall_std, [(26.0_f64 / 3.0).sqrt(), 0.0]);
    assert!(profiles(&x, &[0, 1, 3], 3, &options).is_err());
    assert!(profiles(&x, &[0, 1], 3, &options).is_err());
}

#[test]
fn balanced_model_satisfies_limits_and_predicts_with_prices() {
    let x = array![[0.0], [1.0], [2.0], [3.0], [4.0], [50.0]];
    let fitted = BalancedKMeans::new(2).size_max(4).fit(&x).unwrap();
    let Model { centers, labels, .. } = &fitted.model;
    let near = labels[0];
    let far = 1 - labels[0];
    assert_eq!(labels, &[near, near, near, near, far, far]);
    assert_eq!([near, far].map(|cluster| fitted.cluster_weights[cluster as usize]), [4.0, 2.0]);
    assert_eq!(&fitted.predict(&x).unwrap(), labels);

    let predict_with_prices = |prices: &[f64]| predict_priced(&x, centers, prices, &Options::new());
    assert_eq!(&predict_with_prices(&fitted.prices).unwrap(), labels);
    assert_eq!(predict_with_prices(&[0.0, 0.0]).unwrap(), [near, near, near, near, near, far]);
    assert!(predict_with_prices(&[0.0]).is_err() && predict_with_prices(&[0.0, f64::NAN]).is_err());

    #[cfg(feature = "serde")]
    {
        let text = serde_json::to_string(&fitted).unwrap();
        assert_eq!(serde_json::from_str::<BalancedModel<f64>>(&text).unwrap(), fitted);
    }
}

#[test]
fn balanced_distances_are_in_input_units_or_report_overflow() {
    let compute_distances = |scale: f64| {
        let x = array![[0.0], [1.0]] * scale;
        let centers = array![[0.0], [4.0]] * scale;
        assign_within(&x, &centers, SizeLimits::default(), &Options::new()).map(|result| result.1)
    };
    let tiny = 2_f64.powi(-500);
    assert_eq!(compute_distances(tiny).unwrap(), [0.0, 9.0 * tiny * tiny]);
    assert!(matches!(compute_distances(1e200), Err(Error::Overflow)));
}
