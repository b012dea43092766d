//! The int16 quantization grid: its origin and scale, and the mapping of rows and centers onto it.

use super::encode::RowSelection;
use crate::Result;
use crate::data::View;
use crate::kernel::f64::vector;
use crate::kernel::layout::CacheLine;
use crate::kernel::normalization::Normalization;
use crate::kernel::scorer::int16::GRID_RADIUS;
use crate::kernel::simd;
use crate::runtime::matrix::Matrix;
use std::ops::Range;

/// Range of the sample size for fitting the grid. The sample costs little relative to a pass, and leaves
/// under 1% of the rows outside the grid.
const SAMPLE_SIZE_RANGE: std::ops::RangeInclusive<usize> = 32..=512;

pub(super) struct Grid {
    normalization: Normalization,
    /// Converts normalized values to grid units.
    factor: f32,
}

impl Grid {
    /// Fits a grid that contains nearly all rows of `view`. Returns `None` if the sampled rows are identical
    /// or not finite.
    pub fn from_view(view: &View) -> Result<Option<Self>> {
        let count = (view.n_rows / 32).clamp(*SAMPLE_SIZE_RANGE.start(), *SAMPLE_SIZE_RANGE.end());
        let sample = view.copy_rows(&view.select_evenly_spaced_rows(count))?;
        // Compute the mean relative to the first row, so that a large offset causes no loss of precision.
        let first = sample.row(0);
        let mut origin = vec![0.0; view.dim];
        simd!(_ => for row in sample.rows() {
            origin.iter_mut().zip(row).zip(first).for_each(|((sum, x), first)| *sum += x - first);
        });
        origin.iter_mut().zip(first).for_each(|(sum, first)| *sum = first + *sum / count as f64);
        let mut squared: Vec<f64> =
            sample.rows().map(|row| vector::compute_squared_distance(row, &origin)).collect();
        let [second_farthest, median] =
            [count - 2, count / 2].map(|rank| squared.select_nth_unstable_by(rank, f64::total_cmp).1.sqrt());
        // Extrapolate the tail of the distance distribution by `second_farthest - median`.
        let radius = 1.05 * second_farthest + (second_farthest - median);
        let normalization = Normalization::new(origin, radius, view.dataset.precision());
        let factor = (f64::from(GRID_RADIUS) / (radius * normalization.scale)) as f32;
        // Normalization scales `radius` to about 2^30, so a `factor` outside this range means that it failed.
        Ok((1e-6..1.0).contains(&factor).then_some(Self { normalization, factor }))
    }

    /// Returns the number of grid units per data unit.
    pub fn scale(&self) -> f64 {
        self.normalization.scale * f64::from(self.factor)
    }

    /// Quantizes `rows` and writes their int16 strips to `out`.
    pub fn encode_rows(&self, view: &View, rows: Range<usize>, out: &mut [CacheLine]) -> Result<()> {
        self.encode_selection(RowSelection::from_range(view, rows), out)
    }

    pub fn encode_selection(&self, selection: RowSelection, out: &mut [CacheLine]) -> Result<()> {
        selection.write_int16_strips(&self.normalization, self.factor, out)
    }

    /// Returns `centers` in grid units, not rounded, with `dim` padded to a multiple of 8.
    pub fn transform_centers(&self, centers: &Matrix) -> Result<Matrix> {
        let mut points = Matrix::zeros(centers.len(), centers.dim.next_multiple_of(8))?;
        let scale = self.scale();
        let origin = self.normalization.origin();
        simd!(_ => for (point, center) in points.rows_mut().zip(centers.rows()) {
            let columns = point.iter_mut().zip(center).zip(origin);
            columns.for_each(|((out, x), origin)| *out = (x - origin) * scale);
        });
        Ok(points)
    }
}
