//! Compares the encoder with a naive implementation that expands weights to repeated rows.

use super::categorical::INDICATOR_VALUE;
use super::covariance::compute_covariance;
use super::{EncoderParams, TableModel};
use crate::runtime::executor::Exec;
use crate::runtime::rng::Rng;
use crate::{Column, ColumnSpec, ColumnSummary, Options, Scaling, TableEncoder, TableEncoding};
use ndarray::{Array2, Axis, array};
use rand::{RngExt, SeedableRng};

fn borrow_columns(table: &Array2<f64>) -> Vec<Column<'_>> {
    table.columns().into_iter().map(Column::new).collect()
}

fn encode_table(encoding: &TableEncoding, table: &Array2<f64>) -> Array2<f64> {
    encoding.transform(&borrow_columns(table), &Options::new()).unwrap()
}

/// Returns the specs of [`generate_table`], whose columns encode as 1, 3, 1 and 2 features with at most 3
/// categories.
fn create_specs() -> [ColumnSpec; 4] {
    [
        ColumnSpec::numeric("a"),
        ColumnSpec::categorical("b"),
        ColumnSpec::numeric("c"),
        ColumnSpec::categorical("d"),
    ]
}

/// Returns correlated columns, of which the third is heavy-tailed.
fn generate_table(row_count: usize, missing_fraction: f64) -> Array2<f64> {
    let mut rng = Rng::seed_from_u64(row_count as u64);
    let mut table = Array2::zeros((row_count, 4));
    for mut row in table.rows_mut() {
        let [shared, a, b, c, d]: [f64; 5] = rng.random();
        row.assign(&array![
            shared + a,
            (3.0 * shared + 2.0 * b).floor(),
            shared / (c + 0.01),
            f64::from(shared > d)
        ]);
        row.mapv_inplace(|x| if rng.random_bool(missing_fraction) { f64::NAN } else { x });
    }
    table
}

fn compute_mean_and_std(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    (mean, (values.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / count).sqrt())
}

fn clamp_values(values: &[f64], lower: f64, upper: f64) -> Vec<f64> {
    values.iter().map(|x| x.clamp(lower, upper)).collect()
}

#[track_caller]
fn assert_close(actual: f64, expected: f64) {
    assert!((actual - expected).abs() <= 1e-9 * expected.abs().max(1.0), "got {actual}, expected {expected}");
}

#[test]
fn robust_scaling_matches_oracle_on_repeated_rows() {
    for row_count in [300, 5_000, 40_000] {
        let values = generate_table(row_count, 0.1).column(2).to_vec();
        // The lowest values have no weight, so the first sampled cutoff of the lower tail fails.
        let get_weight = |(row, &x): (usize, &f64)| if x < 0.2 { 0.0 } else { (row % 4) as f64 };
        let weights: Vec<f64> = values.iter().enumerate().map(get_weight).collect();
        let repeated =
            values.iter().zip(&weights).flat_map(|(&x, &weight)| std::iter::repeat_n(x, weight as usize));
        let mut sorted: Vec<f64> = repeated.filter(|x| !x.is_nan()).collect();
        sorted.sort_by(f64::total_cmp);
        let low = sorted[sorted.len() / 100];
        let high = sorted[sorted.len() - 1 - sorted.len() / 100];
        let (winsorized_mean, winsorized_std) = compute_mean_and_std(&clamp_values(&sorted, low, high));
        let lower = winsorized_mean - 3.0 * winsorized_std;
        let upper = winsorized_mean + 3.0 * winsorized_std;
        let (center, scale) = compute_mean_and_std(&clamp_values(&sorted, lower, upper));

        let columns = [Column::new(&values)];
        let encoding = TableEncoder::new([ColumnSpec::numeric("x")]).weights(&weights).fit(&columns).unwrap();
        let features = encoding.transform::<f64>(&columns, &Options::new()).unwrap();
        for (&feature, x) in features.iter().zip(&values) {
            assert_close(feature, if x.is_nan() { 0.0 } else { (x.clamp(lower, upper) - center) / scale });
        }
        let Some(ColumnSummary::Numeric(summary)) = encoding.summaries().next() else {
            panic!("expected a numeric summary")
        };
        let (mean, std) = compute_mean_and_std(&sorted);
        assert_eq!([summary.min, summary.low, summary.high], [sorted[0], low, high]);
        assert_close(summary.mean, mean);
        assert_close(summary.std, std);
        assert_close(
            summary.skewness,
            sorted.iter().map(|x| ((x - mean) / std).powi(3)).sum::<f64>() / sorted.len() as f64,
        );
    }
}

/// Returns the centered features of a table from [`generate_table`], with NaN for missing values.
fn compute_centered_features(encoding: &TableEncoding, table: &Array2<f64>) -> Array2<f64> {
    let mut features = encode_table(encoding, table);
    for (values, range) in table.columns().into_iter().zip(encoding.feature_ranges()) {
        for feature in range {
            let mut column = features.column_mut(feature);
            column.zip_mut_with(&values, |x, value| *x = if value.is_nan() { f64::NAN } else { *x });
            let observed: Vec<f64> = column.iter().copied().filter(|x| !x.is_nan()).collect();
            column -= compute_mean_and_std(&observed).0;
        }
    }
    features
}

fn compute_pairwise_covariance(features: &Array2<f64>) -> Array2<f64> {
    Array2::from_shape_fn((features.ncols(), features.ncols()), |(a, b)| {
        let products: Vec<f64> =
            features.rows().into_iter().map(|row| row[a] * row[b]).filter(|x| !x.is_nan()).collect();
        compute_mean_and_std(&products).0
    })
}

#[test]
fn covariance_matches_pairwise_complete_oracle() {
    let table = generate_table(20_000, 0.3);
    let columns = borrow_columns(&table);
    let specs = create_specs();
    let exec = Exec::default();
    let params = EncoderParams { specs: &specs, scaling: Scaling::Robust, max_categories: 3 };
    let model = TableModel::fit(&columns, None, &params, &exec).unwrap();
    let covariance = compute_covariance(&model.columns, &columns, None, &exec).unwrap().unwrap();
    let encoding = TableEncoder::new(specs).max_categories(3).fit(&columns).unwrap();
    let expected = compute_pairwise_covariance(&compute_centered_features(&encoding, &table));
    ndarray::Zip::from(covariance.view())
        .and(&expected)
        .for_each(|&actual, &expected| assert_close(actual, expected));
}

#[test]
fn imputed_values_are_gaussian_conditional_means() {
    let table = generate_table(500, 0.0);
    let encoding = TableEncoder::new(create_specs()).max_categories(3).fit(&borrow_columns(&table)).unwrap();
    let centered = compute_centered_features(&encoding, &table);
    let means = encode_table(&encoding, &table).mean_axis(Axis(0)).unwrap();
    let covariance = compute_pairwise_covariance(&centered);
    // The first two columns are missing, and they have the features 0 to 3.
    let mut queries = table.slice(ndarray::s![..20, ..]).to_owned();
    queries.slice_mut(ndarray::s![.., ..2]).fill(f64::NAN);
    for (actual, row) in encode_table(&encoding, &queries).rows().into_iter().zip(centered.rows()) {
        // Solves (covariance + 0.5 I) solution = row for the observed features, by Gauss-Seidel iteration.
        let mut solution = ndarray::Array1::<f64>::zeros(7);
        for feature in (4..7).cycle().take(600) {
            let residual = row[feature] - covariance.row(feature).dot(&solution) - 0.5 * solution[feature];
            solution[feature] += residual / (covariance[[feature, feature]] + 0.5);
        }
        let expected = covariance.dot(&solution) + &means;
        assert_close(actual[0], expected[0]);
        (1..4)
            .for_each(|feature| assert_close(actual[feature], expected[feature].clamp(0.0, INDICATOR_VALUE)));
    }
}

#[test]
fn features_do_not_depend_on_threads_chunks_or_output_form() {
    let table = generate_table(40_000, 0.1);
    let encoder = TableEncoder::new(create_specs());
    let encoding = encoder.clone().serial(true).fit(&borrow_columns(&table)).unwrap();
    let split_column = |column| {
        let chunks = table.axis_chunks_iter(Axis(0), 777).map(|rows| rows.index_axis_move(Axis(1), column));
        Column::from_chunks(chunks.collect())
    };
    let chunked: Vec<Column> = (0..4).map(split_column).collect();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    assert_eq!(pool.install(|| encoder.fit(&chunked)).unwrap(), encoding);

    let sparse = pool.install(|| encoding.transform_sparse::<f64>(&chunked, &Options::new())).unwrap();
    let mut expanded = Array2::zeros((table.nrows(), sparse.dim));
    for (row, span) in sparse.starts.windows(2).enumerate() {
        for entry in span[0] as usize..span[1] as usize {
            expanded[[row, sparse.columns[entry] as usize]] = sparse.values[entry];
        }
    }
    assert_eq!(expanded, encode_table(&encoding, &table));
}

#[test]
fn inverse_transform_restores_values_and_codes() {
    let table = array![
        [0.0, 7.0, 0.0, 1e-170],
        [9.0, 3.0, 2.0, 3e-170],
        [99.0, 7.0, 1.0, 2e-170],
        [5.0, 9.0, 1.0, 0.0]
    ];
    let specs = [
        ColumnSpec::log("a").weight(4.0),
        ColumnSpec::categorical("b"),
        ColumnSpec::ordinal("c"),
        ColumnSpec::numeric("d"),
    ];
    let encoding = TableEncoder::new(specs).fit(&borrow_columns(&table)).unwrap();
    let features = encode_table(&encoding, &table);
    assert_close(features.column(0).std(0.0), 2.0);
    let decoded = encoding.inverse_transform(&features, &Options::new()).unwrap();
    let units = array![1.0, 1.0, 1.0, 1e-170];
    ndarray::Zip::from(&(decoded / &units))
        .and(&(table / &units))
        .for_each(|&actual, &expected| assert_close(actual, expected));
}

#[test]
fn invalid_input_is_an_error_that_names_the_cause() {
    let get_message = |spec: ColumnSpec, values: &[f64]| {
        TableEncoder::new([spec]).fit(&[Column::new(values)]).unwrap_err().to_string()
    };
    assert!(
        get_message(ColumnSpec::numeric("x"), &[0.0, f64::INFINITY])
            .contains("infinity at row 1, column 'x'")
    );
    assert!(get_message(ColumnSpec::log("x"), &[-2.0, 1.0]).contains("-2.0 at row 0"));
    assert!(get_message(ColumnSpec::categorical("x"), &[0.0, 1.5]).contains("codes must be integers"));
    assert!(get_message(ColumnSpec::categorical("x"), &[-1.0]).contains("all its values are missing"));
    assert!(get_message(ColumnSpec::numeric("x").weight(0.0), &[1.0]).contains("weight of column 'x'"));
    assert!(get_message(ColumnSpec::numeric("x"), &[]).contains("at least 1 row"));
    let encoder = TableEncoder::new([ColumnSpec::numeric("x"), ColumnSpec::numeric("y")]);
    assert!(encoder.fit(&[Column::new(&[1.0])]).is_err());
    assert!(encoder.fit(&[Column::new(&[1.0]), Column::new(&[1.0, 2.0])]).is_err());
}

#[cfg(feature = "serde")]
mod stored {
    use super::*;
    use serde_json::{Value, json};

    const STORED_TEXT: &str = include_str!("../../tests/stored/table-encoding-0.3.json");

    #[test]
    fn stored_encoding_deserializes_without_loss() {
        let stored: Value = serde_json::from_str(STORED_TEXT).unwrap();
        let encoding: TableEncoding = serde_json::from_value(stored["encoding"].clone()).unwrap();
        assert_eq!(serde_json::to_value(&encoding).unwrap(), stored["encoding"]);
        let rows: Vec<[Option<f64>; 4]> = serde_json::from_value(stored["rows"].clone()).unwrap();
        let expected: Vec<Vec<f64>> = serde_json::from_value(stored["features"].clone()).unwrap();
        let table = Array2::from(rows).mapv(|x| x.unwrap_or(f64::NAN));
        let features = encode_table(&encoding, &table);
        assert_eq!(features.len(), expected.concat().len());
        features.iter().zip(expected.concat()).for_each(|(&actual, expected)| assert_close(actual, expected));
    }

    #[test]
    fn invalid_stored_state_is_rejected() {
        let edits = [
            ("/version", json!(2)),
            ("/columns", json!([])),
            ("/columns/0/spec/kind", json!("categorical")),
            ("/columns/0/spec/weight", json!(-1.0)),
            ("/columns/0/distribution/numeric/scale", json!(0.0)),
            ("/columns/0/distribution/numeric/lower", json!(1e9)),
            ("/columns/3/distribution/categorical/codes", json!([1, 0])),
            ("/columns/3/distribution/categorical/fractions", json!([1.0])),
            ("/groups", json!([])),
            ("/groups/0/column_count", json!(5)),
            ("/groups/0/rank", json!(17)),
            ("/groups/0/loadings", json!([])),
            ("/groups/0/noise_variance", json!(0.0)),
        ];
        for (pointer, value) in edits {
            let mut state = serde_json::from_str::<Value>(STORED_TEXT).unwrap()["encoding"].take();
            *state.pointer_mut(pointer).unwrap() = value;
            assert!(serde_json::from_value::<TableEncoding>(state).is_err(), "{pointer} was accepted");
        }
    }
}
