//! Assignment of rows to given centers, and distances to those centers.

use super::model::check_finite_inertia;
use super::options::ZeroRowPolicy;
use super::search::{SearchCenters, search_centers, to_arrays};
use crate::algorithm::bisecting;
use crate::assign::query::in_place::OutputKind;
use crate::data::Dataset;
use crate::runtime::matrix::Matrix;
use crate::stats::{nearest, pairwise};
use crate::{Float, Hierarchy, Input, Options, Result};
use ndarray::Array2;

/// Returns the index of the nearest center of each row. Exact ties go to the lower index.
pub fn predict(x: &impl Input, centers: &impl Input, options: &Options) -> Result<Vec<u32>> {
    Ok(search_centers(x.source(), SearchCenters::Stored(centers.source()), OutputKind::Label, None, options)?
        .0)
}

/// Returns the index of the nearest center of each row, and the squared distance to it.
pub fn assign(x: &impl Input, centers: &impl Input, options: &Options) -> Result<(Vec<u32>, Vec<f64>)> {
    search_centers(x.source(), SearchCenters::Stored(centers.source()), OutputKind::TopK(1), None, options)
}

/// Returns the `n_nearest` nearest centers of each row, nearest first, and the squared distances to them.
///
/// Exact ties go to the lower index. With `n_probe` the labels are approximate: the k centers are clustered
/// into 2√k groups (rounded down, and at most k), and each row searches only the `n_probe` groups with the
/// nearest means, unless those contain fewer than `n_nearest` centers. The distances are always exact for the
/// returned labels. For many searches of the same centers, use a [`CenterIndex`](crate::CenterIndex).
///
/// ```
/// use ndarray::array;
///
/// let (x, centers) = (array![[1.0], [8.0]], array![[0.0], [9.0], [4.0]]);
/// let (labels, squared) = nucleate::assign_nearest(&x, &centers, 2, None, &nucleate::Options::new())?;
/// assert_eq!(labels, array![[0, 2], [1, 2]]);
/// assert_eq!(squared, array![[1.0, 9.0], [1.0, 16.0]]);
/// # Ok::<(), nucleate::Error>(())
/// ```
pub fn assign_nearest(
    x: &impl Input,
    centers: &impl Input,
    n_nearest: usize,
    n_probe: Option<usize>,
    options: &Options,
) -> Result<(Array2<u32>, Array2<f64>)> {
    let result = search_centers(
        x.source(),
        SearchCenters::Stored(centers.source()),
        OutputKind::TopK(n_nearest),
        n_probe,
        options,
    )?;
    Ok(to_arrays(result, n_nearest))
}

/// Returns the distance (not squared) from each row to each center, with shape `(n_rows, k)`.
pub fn transform<X: Input>(x: &X, centers: &impl Input, options: &Options) -> Result<Array2<X::Float>> {
    options.run_with_centers(x.source(), centers.source(), ZeroRowPolicy::Unchecked, |data, centers| {
        let values = pairwise::compute_center_distances(data, &centers)?;
        Ok(Array2::from_shape_vec((data.n_rows, centers.len()), values)
            .expect("values must have n_rows * k elements"))
    })
}

/// Returns the weighted sum of squared distances from the rows to their nearest centers.
pub fn inertia(x: &impl Input, centers: &impl Input, options: &Options) -> Result<f64> {
    options.run_with_centers(x.source(), centers.source(), ZeroRowPolicy::ZeroWeight, |data, centers| {
        let Dataset { prescale, weight_unit, .. } = *data.dataset;
        check_finite_inertia(
            nearest::assign_with_inertia(data, &centers)?.1.total() / prescale * weight_unit / prescale,
        )
    })
}

/// Returns the leaf of `hierarchy` for each row, by descending to the child with the nearer center at each
/// split.
pub fn descend<F: Float>(x: &impl Input, hierarchy: &Hierarchy<F>, options: &Options) -> Result<Vec<u32>> {
    let children = hierarchy.children()?;
    options.run_with_centers(x.source(), &hierarchy.centers, ZeroRowPolicy::Unchecked, |data, centers| {
        if children.is_empty() {
            return crate::assign::compute_labels(data, &centers);
        }
        bisecting::traversal::assign_by_tree(
            data,
            &Matrix::from_rows(centers.dim, centers.rows().skip(1))?,
            &children,
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;
    use crate::oracle::{DataKind, generate_data};

    #[test]
    fn assign_nearest_matches_full_sort() {
        for (dim, k) in [(3, 9), (20, 300), (130, 70)] {
            let x = generate_data(DataKind::Blobs, 300, dim, 1);
            let centers = generate_data(DataKind::Blobs, k, dim, 2);
            let (labels, _) = assign_nearest(&x, &centers, 5, None, &Options::new()).unwrap();
            let (probed, squared) = assign_nearest(&x, &centers, 5, Some(2), &Options::new()).unwrap();
            for (index, row) in x.rows().into_iter().enumerate() {
                let distance_to = |center: u32| (&row - &centers.row(center as usize)).pow2().sum();
                let mut sorted: Vec<u32> = (0..k as u32).collect();
                sorted.sort_by(|&a, &b| distance_to(a).total_cmp(&distance_to(b)));
                assert_eq!(labels.row(index).to_vec(), sorted[..5]);
                for (&label, &squared) in probed.row(index).iter().zip(squared.row(index)) {
                    assert!((squared - distance_to(label)).abs() <= 1e-12 * squared);
                }
            }
        }
    }

    #[test]
    fn assign_nearest_rejects_out_of_range_counts() {
        let x = generate_data(DataKind::Blobs, 4, 2, 1);
        for (n_nearest, n_probe) in [(0, None), (5, None), (1, Some(0))] {
            let result = assign_nearest(&x, &x, n_nearest, n_probe, &Options::new());
            assert!(matches!(result, Err(Error::Invalid(_))));
        }
    }
}
