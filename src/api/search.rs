//! The search behind `predict`, `assign`, `assign_nearest` and `CenterIndex`. It prepares only as much of the
//! centers as the query amortizes:
//!
//! | Centers | Rows | Preparation |
//! | --- | --- | --- |
//! | Stored | At most `SMALL_QUERY_MAX_ROWS` | None: the centers are scored in place |
//! | Indexed | At most `INDEX_MAX_ROWS`, or any number with `n_probe` | None: the index has packed them |
//! | Either | More | Packed for a plan that is selected for these rows |
//!
//! The same float64 rerank decides every label, so the result does not depend on the case.

use super::options::{StoppingCriteria, ZeroRowPolicy, check_centers};
use crate::assign::plan::tuning::{self, Mechanism};
use crate::assign::query::in_place::{FiniteCheck, OutputKind, search_in_place};
use crate::assign::query::top_k::TopKResult;
use crate::assign::{IvfIndex, Passes, PreparedIndex, Workspace, search_top_k};
use crate::data::{Dataset, Form, View};
use crate::kernel::TILE;
use crate::relocate::merge_targets::{GROUPING_ITERATIONS, group_centers};
use crate::runtime::error::ensure;
use crate::runtime::matrix::Matrix;
use crate::stats::nearest;
use crate::{Metric, Options, Result, Source};
use ndarray::Array2;

/// The centers to search.
#[derive(Clone, Copy)]
pub(super) enum SearchCenters<'a> {
    /// The caller's centers, not yet validated.
    Stored(&'a dyn Source),
    Indexed(&'a PreparedIndex),
}

/// Reshapes the labels and distances to `(n_rows, n_nearest)`.
pub(super) fn to_arrays((labels, squared): TopKResult, n_nearest: usize) -> (Array2<u32>, Array2<f64>) {
    let shape = (labels.len() / n_nearest, n_nearest);
    (
        Array2::from_shape_vec(shape, labels).expect("labels must have n_rows * n_nearest elements"),
        Array2::from_shape_vec(shape, squared).expect("distances must have n_rows * n_nearest elements"),
    )
}

/// Returns the nearest `centers` of each row of `x`.
pub(super) fn search_centers(
    x: &dyn Source,
    centers: SearchCenters,
    output_kind: OutputKind,
    n_probe: Option<usize>,
    options: &Options,
) -> Result<TopKResult> {
    let n_nearest = output_kind.result_count();
    let (row_count, dim) = x.shape();
    let indexed_centers;
    let (centers, index): (&dyn Source, _) = match centers {
        SearchCenters::Stored(centers) => (centers, None),
        SearchCenters::Indexed(index) => {
            indexed_centers = index.centers().view();
            (&indexed_centers, Some(index))
        }
    };
    let k = centers.shape().0;
    ensure!(n_nearest > 0, "n_nearest must be at least 1, got 0.");
    ensure!(n_probe != Some(0), "n_probe must be at least 1, got 0.");
    ensure!(n_nearest <= k.max(1), "n_nearest={n_nearest} should be at most the number of centers, {k}.");
    let n_probe = n_probe.filter(|&n_probe| n_probe < IvfIndex::compute_partition_count(k));
    if let Some(index) = index.filter(|_| n_probe.is_some() || row_count <= tuning::INDEX_MAX_ROWS) {
        return options.with_dataset(x, |dataset| {
            check_centers(centers, dim)?;
            let workspace = Workspace::new(dataset, Passes::Few);
            let data = &workspace.bind_dataset(dataset);
            let build_groups = |centers: &Matrix| build_center_groups(centers, options);
            match n_probe {
                Some(n_probe) => index.search_probed(data, n_nearest, n_probe, build_groups),
                None => index.search_exact(data, n_nearest),
            }
        });
    }
    let is_small = row_count <= tuning::SMALL_QUERY_MAX_ROWS
        && tuning::get_disabled_mechanism() != Some(Mechanism::SmallQuery);
    if is_small && n_probe.is_none() && centers.form() != Form::Sparse {
        let finite_check = if options.finite_centers { FiniteCheck::Finite } else { FiniteCheck::Unchecked };
        return options.with_dataset(x, |dataset| {
            check_centers(centers, dim)?;
            let centers = Dataset::new(centers, dataset.exec, None, Metric::Euclidean);
            search_in_place(&dataset.view(), &centers.view(), output_kind, finite_check)
        });
    }
    options.run_with_centers(x, centers, ZeroRowPolicy::Unchecked, |data, centers| {
        let (labels, squared) = match (n_probe, output_kind) {
            (Some(n_probe), _) => {
                build_center_groups(&centers, options)?.search_top_k(data, &centers, n_nearest, n_probe)?
            }
            (None, OutputKind::Label) => (crate::assign::compute_labels(data, &centers)?, Vec::new()),
            (None, OutputKind::TopK(1)) => nearest::assign_with_distances(data, &centers)?,
            (None, OutputKind::TopK(_)) => search_top_k(data, &centers, n_nearest)?,
        };
        // The distances are already checked for overflow, so a second pass is needed only to rescale them.
        let is_prescaled = data.dataset.prescale != 1.0;
        Ok((labels, if is_prescaled { unscale_squared_distances(squared, data)? } else { squared }))
    })
}

/// Clusters `centers` into the groups that an `n_probe` search probes. Sample weights in `options` are
/// ignored.
fn build_center_groups(centers: &Matrix, options: &Options) -> Result<IvfIndex> {
    let group_count = IvfIndex::compute_partition_count(centers.len());
    let mut options = options.memory_mapped(false);
    options.weights = None;
    options.run_fit(
        &centers.view(),
        group_count,
        StoppingCriteria { max_iter: GROUPING_ITERATIONS, ..StoppingCriteria::DEFAULT },
        group_centers,
    )
}

/// Converts `squared` from prescaled units to input units. Returns `Error::Overflow` if a result is not
/// finite.
pub(super) fn unscale_squared_distances(mut squared: Vec<f64>, data: &View) -> Result<Vec<f64>> {
    let inverse = 1.0 / data.dataset.prescale;
    let cycles = 2 * squared.len();
    data.exec.try_for_each(squared.chunks_mut(data.block_len(TILE, 4096)), cycles, |block| {
        // `inverse` is a power of two, so each product is exact. `inverse * inverse` could underflow.
        block.iter_mut().for_each(|distance| *distance = *distance * inverse * inverse);
        nearest::ensure_finite(block)
    })?;
    Ok(squared)
}
