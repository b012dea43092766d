//! Tests of weighted size limits and of stored size-limited models, through the public API.

use ndarray::{Array2, array};
use nucleate::*;

/// Returns 200 distinct rows on a grid, and weights from 1 to 9 with one of 150.
fn generate_weighted_rows() -> (Array2<f64>, Vec<f64>) {
    let x = Array2::from_shape_fn((200, 2), |(row, column)| [row / 10, row % 10][column] as f64);
    let weights = (0..200).map(|row| if row == 95 { 150.0 } else { f64::from(1 + row * 7 % 9) }).collect();
    (x, weights)
}

#[test]
fn weighted_limits_hold_and_predict_reproduces_the_labels() {
    let (x, weights) = generate_weighted_rows();
    let mean_load = weights.iter().sum::<f64>() / 4.0;
    let builder = BalancedKMeans::new(4).size_min(mean_load - 1.0).size_max(mean_load + 1.0);
    let fitted = builder.weights(&weights).fit(&x).unwrap();
    assert!(fitted.cluster_weights.iter().all(|load| (load - mean_load).abs() <= 1.0));
    assert_eq!(fitted.predict(&x).unwrap(), fitted.model.labels);
    assert_eq!(fitted.predict(&x.mapv(|value| value as f32)).unwrap(), fitted.model.labels);
    #[cfg(feature = "serde")]
    {
        let restored: BalancedModel<f64> =
            serde_json::from_str(&serde_json::to_string(&fitted).unwrap()).unwrap();
        assert_eq!(restored, fitted);
        let bytes = postcard::to_vec(&fitted).unwrap();
        assert_eq!(postcard::from_bytes::<BalancedModel<f64>>(&bytes).unwrap(), fitted);
        assert_eq!(restored.predict(&x).unwrap(), fitted.model.labels);
    }
}

#[test]
fn assign_within_satisfies_weighted_limits_or_reports_the_best_load() {
    let sizes = SizeLimits { min: None, max: Some(7.0.into()) };
    let assign_labels = |weights: &[f64]| {
        let options = Options::new().weights(weights);
        assign_within(&array![[0.0], [1.0], [10.0]], &array![[0.0], [10.0]], sizes, &options)
    };
    assert_eq!(assign_labels(&[4.0, 4.0, 1.0]).unwrap().0, [0, 1, 1]);
    assert!(assign_labels(&[4.0, 4.0, 4.0]).unwrap_err().to_string().contains("best load reached is 8"));
    assert!(assign_labels(&[1.0, 8.0, 1.0]).unwrap_err().to_string().contains("row 1 has sample_weight=8"));
}

#[cfg(feature = "serde")]
#[test]
fn stored_balanced_model_predicts_its_labels() {
    let stored: BalancedModel<f64> = serde_json::from_str(include_str!("stored/balanced-0.2.json")).unwrap();
    assert_eq!(stored.cluster_weights, [2.0, 4.0]);
    let x = array![[0.0], [1.0], [2.0], [3.0], [4.0], [50.0]];
    assert_eq!(stored.predict(&x).unwrap(), [1, 1, 1, 1, 0, 0]);
}

#[cfg(feature = "serde")]
#[test]
fn positional_formats_keep_the_field_layout_of_stored_models() {
    let stored: BalancedModel<f64> = serde_json::from_str(include_str!("stored/balanced-0.2.json")).unwrap();
    let history = nucleate::History { weights: vec![1.0], radii: vec![2.0], steps: 3, ..Default::default() };
    let balanced_fields = (&stored.model, &stored.prices, &stored.cluster_weights);
    let history_fields = (&history.weights, &history.radii, history.steps, history.unchecked);
    let bytes = postcard::to_vec(&(balanced_fields, history_fields, 7_u8)).unwrap();
    let restored: (BalancedModel<f64>, nucleate::History, u8) = postcard::from_bytes(&bytes).unwrap();
    assert_eq!(restored, (stored, history, 7));
}
