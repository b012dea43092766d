//! Center initialization without a subsequent fit.

use super::model::export_centers;
use super::options::StoppingCriteria;
use crate::init::{self, Reporting, plus_plus};
use crate::lloyd::LocalBackend;
use crate::{Init, Input, Options, Result};
use ndarray::Array2;

/// Returns the `k` rows that k-means++ selects, and their indices. `trials` is as in [`Init::PlusPlus`].
///
/// ```
/// let x = ndarray::array![[0.0], [0.0], [0.0], [5.0]];
/// let (centers, rows) = nucleate::kmeans_plusplus(&x, 2, Some(1), &nucleate::Options::new())?;
/// assert!(rows.contains(&3) && centers.sum() == 5.0);
/// # Ok::<(), nucleate::Error>(())
/// ```
pub fn kmeans_plusplus<X: Input>(
    x: &X,
    k: usize,
    trials: Option<usize>,
    options: &Options,
) -> Result<(Array2<X::Float>, Vec<u32>)> {
    Init::PlusPlus { trials }.validate()?;
    options.run_fit(x, k, StoppingCriteria::DEFAULT, |data, params| {
        let rows = plus_plus::select_greedy_seeds(data, k, trials, options.seed, Reporting::Progress)?;
        Ok((export_centers(&data.copy_rows(&rows)?, params.prescale, data.exec)?, rows))
    })
}

/// Returns the `k` initial centers that `init` selects.
pub fn initial_centers<X: Input>(x: &X, k: usize, init: Init, options: &Options) -> Result<Array2<X::Float>> {
    init.validate()?;
    options.run_fit(x, k, StoppingCriteria::DEFAULT, |data, params| {
        let centers = init::initialize_centers(
            &mut LocalBackend::new(*data),
            &init,
            k,
            params,
            options.seed,
            Reporting::Progress,
        )?;
        export_centers(&centers, params.prescale, data.exec)
    })
}
