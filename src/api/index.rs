//! [`CenterIndex`]: centers that are prepared once for many searches.

use super::search::{SearchCenters, search_centers, to_arrays};
use crate::assign::PreparedIndex;
use crate::assign::query::in_place::OutputKind;
use crate::data::Dataset;
use crate::runtime::error::ensure;
use crate::{Input, Metric, Options, Result};
use ndarray::{Array2, ArrayView2};
use std::fmt;

/// Centers that are prepared once, for searches of one row or a few at a time.
///
/// A search gives the same result as [`assign_nearest`](crate::assign_nearest), without packing the centers
/// on every call. The index holds its own copy of the centers. It is immutable, and threads can share it.
///
/// ```
/// use ndarray::array;
/// use nucleate::{CenterIndex, Options};
///
/// let index = CenterIndex::new(&array![[0.0], [9.0], [4.0]], &Options::new())?;
/// let (labels, squared) = index.search(&array![[8.0]], 2, None, &Options::new())?;
/// assert_eq!(labels, array![[1, 2]]);
/// assert_eq!(squared, array![[1.0, 16.0]]);
/// # Ok::<(), nucleate::Error>(())
/// ```
pub struct CenterIndex {
    pub(crate) prepared: PreparedIndex,
    metric: Metric,
}

impl CenterIndex {
    /// Copies and packs `centers` for the metric of `options`.
    ///
    /// Fails if a center is not finite, or is all zeros under the cosine metric.
    pub fn new(centers: &impl Input, options: &Options) -> Result<Self> {
        crate::simd_level()?;
        let source = centers.source();
        let dim = source.shape().1;
        ensure!(dim > 0, "The centers need at least one column, got 0.");
        let exec = options.exec();
        let (centers, _) = options.read_centers(source, dim, &exec)?;
        // Queries most likely have the element type of the centers.
        let expected_form = Dataset::new(source, &exec, None, options.metric).form();
        Ok(Self { prepared: PreparedIndex::new(centers, expected_form, &exec)?, metric: options.metric })
    }

    /// Returns the `n_nearest` nearest centers of each row of `x`, nearest first, and the squared distances
    /// to them. Both have the shape `(n_rows, n_nearest)`.
    ///
    /// `n_probe` is as in [`assign_nearest`](crate::assign_nearest). The first search that uses it clusters
    /// the centers, and later ones reuse those groups. The metric is the index's, whichever `options` has.
    pub fn search(
        &self,
        x: &impl Input,
        n_nearest: usize,
        n_probe: Option<usize>,
        options: &Options,
    ) -> Result<(Array2<u32>, Array2<f64>)> {
        let centers = SearchCenters::Indexed(&self.prepared);
        let options = options.metric(self.metric);
        let result = search_centers(x.source(), centers, OutputKind::TopK(n_nearest), n_probe, &options)?;
        Ok(to_arrays(result, n_nearest))
    }

    /// The centers, with shape `(k, n_columns)`. Under the cosine metric they have unit length.
    pub fn centers(&self) -> ArrayView2<'_, f64> {
        self.prepared.centers().view()
    }

    /// The distance metric.
    pub fn metric(&self) -> Metric {
        self.metric
    }
}

impl fmt::Debug for CenterIndex {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("CenterIndex")
            .field("shape", &self.centers().dim())
            .field("metric", &self.metric)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::oracle::{DataKind, generate_data};
    use crate::{Error, assign_nearest};

    #[test]
    fn search_matches_assign_nearest_on_all_threads() {
        for (metric, dim, k) in
            [(Metric::Euclidean, 3, 9), (Metric::Euclidean, 130, 301), (Metric::Cosine, 20, 70)]
        {
            let options = Options::new().metric(metric);
            let x = generate_data(DataKind::Blobs, 40, dim, 1);
            let centers = generate_data(DataKind::Blobs, k, dim, 2);
            let index = CenterIndex::new(&centers, &options).unwrap();
            let check_rows = |row_count: usize| {
                let rows = x.slice(ndarray::s![..row_count, ..]);
                for (n_nearest, n_probe) in [(1, None), (5, None), (5, Some(2))] {
                    let expected = assign_nearest(&rows, &centers, n_nearest, n_probe, &options);
                    assert_eq!(index.search(&rows, n_nearest, n_probe, &Options::new()), expected);
                }
            };
            std::thread::scope(|scope| {
                for row_count in [1, 4, 40] {
                    scope.spawn(move || check_rows(row_count));
                }
            });
        }
    }

    #[test]
    fn new_rejects_empty_centers() {
        for shape in [(0, 2), (2, 0)] {
            let result = CenterIndex::new(&Array2::<f64>::zeros(shape), &Options::new());
            assert!(matches!(result, Err(Error::Invalid(_))));
        }
    }
}
