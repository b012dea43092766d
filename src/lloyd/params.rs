//! The parameters of Lloyd's algorithm.

use crate::Float;
use crate::data::Metric;
use crate::kernel::f64::vector;
use crate::kernel::simd;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory::with_scratch;

/// Rounding in the norm, the division and the store can separate two equal unit vectors by a few epsilons.
const UNIT_VECTOR_EPSILONS: f64 = 4.0;
/// With at least this many rows per center coordinate, reassigning one row has a negligible effect on a mean.
const SMOOTH_ROWS_PER_VALUE: usize = 64;
/// Momentum restarts are enabled below this multiple of the tolerance, where momentum mostly causes
/// oscillation.
const RESTART_FACTOR: f64 = 20.0;

/// The element type of the returned centers. Centers are rounded to it in every iteration, so that the labels
/// are exact for the returned values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Precision {
    F32,
    F64,
}

impl Precision {
    pub fn from_float<F: Float>() -> Self {
        if F::SINGLE { Self::F32 } else { Self::F64 }
    }

    pub fn epsilon(self) -> f64 {
        match self {
            Self::F32 => f32::EPSILON.into(),
            Self::F64 => f64::EPSILON,
        }
    }

    pub fn max_value(self) -> f64 {
        match self {
            Self::F32 => f32::MAX.into(),
            Self::F64 => f64::MAX,
        }
    }
}

/// The constraints on centers, and the stopping criteria.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LloydParams {
    pub metric: Metric,
    pub precision: Precision,
    pub max_iter: usize,
    /// The run has converged when the sum of the squared center shifts is at most this value.
    pub tolerance: f64,
    /// `None` for plain Lloyd iterations.
    pub momentum: Option<Momentum>,
    /// The dataset's prescale. [`Self::unscale_inertia`] converts by it and by `weight_unit`.
    pub prescale: f64,
    pub weight_unit: f64,
}

impl LloydParams {
    /// Returns parameters for at most `max_iter` Euclidean iterations on unscaled float64 points, with zero
    /// tolerance.
    pub const fn euclidean(max_iter: usize) -> Self {
        Self {
            metric: Metric::Euclidean,
            precision: Precision::F64,
            max_iter,
            tolerance: 0.0,
            momentum: None,
            prescale: 1.0,
            weight_unit: 1.0,
        }
    }

    /// Normalizes `point` to unit length if the metric is cosine. Returns false if that fails because it is
    /// zero.
    pub fn project_point(&self, point: &mut [f64]) -> bool {
        self.metric == Metric::Euclidean || vector::normalize(point)
    }

    /// Applies [`Self::project_point`] and returns its result, then rounds `point` to `self.precision`.
    pub fn project_and_round(&self, point: &mut [f64]) -> bool {
        let is_valid = self.project_point(point);
        if self.precision == Precision::F32 {
            simd!(_ => point.iter_mut().for_each(|x| *x = f64::from(*x as f32)));
        }
        is_valid
    }

    /// Moves `center` to the point that `fill(center, point)` writes, after projection and rounding. Returns
    /// the squared shift, which is 0 if the projection fails.
    #[inline]
    pub fn move_center(&self, center: &mut [f64], fill: impl FnOnce(&[f64], &mut [f64])) -> f64 {
        with_scratch!(point: Vec<f64> => {
            point.resize(center.len(), 0.0);
            fill(center, point);
            match (self.project_point(point), self.precision) {
                (false, _) => 0.0,
                (true, Precision::F32) => vector::replace_center::<f32>(center, point),
                (true, Precision::F64) => vector::replace_center::<f64>(center, point),
            }
        })
    }

    /// Like [`Self::move_center`], with a given `point`.
    pub fn move_center_to(&self, center: &mut [f64], point: &[f64]) -> f64 {
        self.move_center_with(center, point, |_, x| x)
    }

    /// Like [`Self::move_center`], with `combine(center[j], source[j])` as coordinate `j` of the new point.
    ///
    /// Under the Euclidean metric this takes one pass and no copy.
    pub fn move_center_with(
        &self,
        center: &mut [f64],
        source: &[f64],
        combine: impl Fn(f64, f64) -> f64,
    ) -> f64 {
        match (self.metric, self.precision) {
            (Metric::Euclidean, Precision::F32) => {
                vector::replace_center_with::<f32>(center, source, combine)
            }
            (Metric::Euclidean, Precision::F64) => {
                vector::replace_center_with::<f64>(center, source, combine)
            }
            _ => self.move_center(center, |center, point| {
                let elements = point.iter_mut().zip(center).zip(source);
                simd!(_ => elements.for_each(|((out, &old), &x)| *out = combine(old, x)));
            }),
        }
    }

    /// Converts `inertia` to the caller's units.
    pub fn unscale_inertia(&self, inertia: f64) -> f64 {
        inertia / self.prescale * self.weight_unit / self.prescale
    }

    /// The squared distance that rounding error can cause between the unit vectors of two parallel rows. It
    /// is 0 for the Euclidean metric.
    pub fn squared_rounding_error(&self) -> f64 {
        if self.metric == Metric::Cosine {
            (UNIT_VECTOR_EPSILONS * self.precision.epsilon()).powi(2)
        } else {
            0.0
        }
    }
}

/// A center's update is `step_size` times its Lloyd step (to its mean), plus `decay` times its previous
/// update, plus `damping` times the change in the Lloyd step. Stable if
/// `step_size + 2 * damping < 2 + 2 * decay`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Momentum {
    pub(super) step_size: f64,
    pub(super) decay: f64,
    pub(super) damping: f64,
    /// When the shift is below `restart_factor` times the tolerance, a center that has overshot is reset to
    /// its mean.
    pub(super) restart_factor: f64,
}

impl Momentum {
    /// Nesterov's method: extrapolates past the mean by `coefficient` times the mean's last displacement.
    pub const fn nesterov(coefficient: f64) -> Self {
        Self { step_size: 1.0, decay: coefficient, damping: coefficient, restart_factor: 0.0 }
    }

    /// Returns the momentum for the final convergence phase on `n_rows` rows, which can take hundreds of
    /// small steps.
    pub fn for_convergence(n_rows: usize, centers: &Matrix) -> Self {
        // A large step size prevents small clusters from converging, because each reassigned row shifts the
        // mean significantly.
        let is_smooth = n_rows >= SMOOTH_ROWS_PER_VALUE * centers.values.len();
        let (step_size, decay, damping) = if is_smooth { (1.8, 0.95, 0.7) } else { (1.0, 0.92, 0.92) };
        Self { step_size, decay, damping, restart_factor: RESTART_FACTOR }
    }
}
