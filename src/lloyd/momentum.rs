//! Momentum (Polyak 1964; Nesterov 1983) for Lloyd's algorithm.
//!
//! Plain Lloyd iterations move each center to its mean, and can take many small steps in the same direction.
//! Momentum extrapolates past the mean.

use super::params::{LloydParams, Momentum};
use crate::Result;
use crate::kernel::f64::vector;
use crate::kernel::simd;
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;

/// The previous centers, and the velocity that is added to each center's next update.
pub(super) struct MomentumState {
    previous: Matrix,
    velocity: Matrix,
    /// A checksum of each center's previous mean. `None` before the first update.
    checksums: Vec<Option<u64>>,
}

impl MomentumState {
    pub fn new(centers: &Matrix, exec: &Exec) -> Result<Self> {
        let velocity = Matrix::zeros(centers.len(), centers.dim)?;
        Ok(Self { previous: centers.try_clone(exec)?, velocity, checksums: vec![None; centers.len()] })
    }

    /// Extrapolates `means` in place. `shift` is the total squared shift of the preceding Lloyd step. Returns
    /// the total squared shift of the extrapolation.
    pub fn extrapolate(
        &mut self,
        means: &mut Matrix,
        momentum: Momentum,
        shift: f64,
        params: &LloydParams,
        exec: &Exec,
    ) -> Result<f64> {
        debug_assert_eq!(means.len(), self.previous.len());
        let Momentum { step_size, decay, damping, restart_factor } = momentum;
        let cycles = 3 * means.values.len() + 100 * means.len();
        let allows_restart = shift < restart_factor * params.tolerance;
        let centers = means
            .rows_mut()
            .zip(self.previous.rows_mut())
            .zip(self.velocity.rows_mut())
            .zip(&mut self.checksums);
        let shifts = exec.map(centers, cycles, |(((center, previous), velocity), last_checksum)| {
            // A center whose mean is unchanged must equal that mean exactly, or `tol=0` would never converge.
            let checksum = center.iter().fold(0, |sum: u64, x| sum.wrapping_add(x.to_bits()));
            let is_unchanged =
                last_checksum.replace(checksum).is_none_or(|last_checksum| last_checksum == checksum);
            let should_restart = is_unchanged
                || allows_restart && vector::compute_centered_dot(previous, center, velocity) < 0.0;
            let (step_scale, velocity_scale) =
                if should_restart { (1.0, 0.0) } else { (step_size + damping, 1.0) };
            let shift = params.move_center(center, |mean, point| {
                let elements = point.iter_mut().zip(mean).zip(previous.iter().zip(velocity));
                simd!(_ => elements.for_each(|((out, &mean), (&previous, velocity))| {
                    let step = mean - previous;
                    let extrapolation = (step_scale - 1.0) * (mean - previous) + velocity_scale * *velocity;
                    *out = mean + extrapolation;
                    *velocity = decay * (step + extrapolation) - damping * step;
                }));
            });
            previous.copy_from_slice(center);
            Ok(shift)
        })?;
        Ok(shifts.iter().sum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nesterov_extrapolates_changed_mean_and_keeps_unchanged_mean() -> Result<()> {
        let params = LloydParams::euclidean(9);
        let exec = Exec::new(true, None, None);
        let mut center = Matrix::zeros(1, 1)?;
        let mut state = MomentumState::new(&center, &exec)?;
        for (mean, expected) in [(4.0, 4.0), (6.0, 7.0), (10.0, 12.0), (10.0, 10.0)] {
            center.row_mut(0)[0] = mean;
            state.extrapolate(&mut center, Momentum::nesterov(0.5), 1.0, &params, &exec)?;
            assert_eq!(center.row(0), [expected]);
        }
        Ok(())
    }
}
