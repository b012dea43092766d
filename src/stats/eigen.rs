//! The leading eigenpairs of a symmetric matrix, by the Lanczos method with full reorthogonalization.

use crate::Result;
use crate::kernel::f64::vector;
use crate::runtime::matrix::Matrix;
use crate::runtime::memory;
use crate::runtime::rng::Stream;
use crate::sample::retain_top_k;
use rand::RngExt;

/// Lanczos steps per requested eigenpair. The leading ones then converge, and the last are approximate.
const STEPS_PER_EIGENPAIR: usize = 2;
/// Relative values below this threshold are treated as rounding error.
const ROUNDING_THRESHOLD: f64 = 1e-12;
/// The Jacobi method converges quadratically, so a few sweeps are sufficient.
const JACOBI_SWEEPS: usize = 8;

pub(crate) struct Eigenpairs {
    /// The positive eigenvalues, in descending order.
    pub values: Vec<f64>,
    /// The orthonormal Lanczos vectors.
    basis: Matrix,
    /// The eigenvector of each of `values`, as coefficients of the rows of `basis`.
    coefficients: Matrix,
}

impl Eigenpairs {
    /// Computes at most `max_count` eigenpairs of a matrix of shape `(size, size)`. `multiply` replaces a
    /// vector with its product with the matrix.
    pub fn compute(
        size: usize,
        max_count: usize,
        multiply: &mut dyn FnMut(&mut [f64]) -> Result<()>,
    ) -> Result<Self> {
        let steps = STEPS_PER_EIGENPAIR * max_count;
        let mut rng = Stream::Lanczos.create_rng(0);
        let mut basis = Matrix::with_capacity(steps, size)?;
        let mut projected = Matrix::zeros(steps, steps)?;
        let mut lanczos_vector = memory::allocate_zeroed(size)?;
        for step in 0..steps {
            if !orthonormalize(&mut lanczos_vector, &basis) {
                // One Krylov sequence finds only one eigenvector per distinct eigenvalue, so restart from a
                // random vector.
                lanczos_vector.fill_with(|| rng.random::<f64>() - 0.5);
                multiply(&mut lanczos_vector)?;
                if !orthonormalize(&mut lanczos_vector, &basis) {
                    break;
                }
            }
            basis.push(&lanczos_vector)?;
            multiply(&mut lanczos_vector)?;
            for (other, direction) in basis.rows().enumerate() {
                let product = vector::compute_dot(direction, &lanczos_vector);
                projected.row_mut(step)[other] = product;
                projected.row_mut(other)[step] = product;
            }
        }
        let eigenvectors = diagonalize(&mut projected)?;
        let get_eigenvalue = |index: &usize| projected.row(*index)[*index];
        let mut leading: Vec<usize> = (0..basis.len()).collect();
        retain_top_k(&mut leading, max_count, get_eigenvalue);
        let min_eigenvalue = leading.first().map_or(0.0, |first| ROUNDING_THRESHOLD * get_eigenvalue(first));
        leading.retain(|index| get_eigenvalue(index) > min_eigenvalue.max(0.0));
        let coefficients = Matrix::from_rows(steps, leading.iter().map(|&index| eigenvectors.row(index)))?;
        Ok(Self { values: leading.iter().map(get_eigenvalue).collect(), basis, coefficients })
    }

    /// Overwrites `out` with the eigenvector of `values[index]`, scaled to the norm `length`.
    pub fn write_vector(&self, index: usize, length: f64, out: &mut [f64]) {
        out.fill(0.0);
        for (direction, coefficient) in self.basis.rows().zip(self.coefficients.row(index)) {
            vector::add_scaled(direction, coefficient * length, out);
        }
    }
}

/// Makes `values` a unit vector orthogonal to `basis`. Returns `false` if it lies in the span of `basis`.
fn orthonormalize(values: &mut [f64], basis: &Matrix) -> bool {
    if !vector::normalize(values) {
        return false;
    }
    // The second Gram-Schmidt pass removes the rounding error of the first.
    for direction in basis.rows().chain(basis.rows()) {
        vector::add_scaled(direction, -vector::compute_dot(direction, values), values);
    }
    vector::compute_squared_norm(values).sqrt() > ROUNDING_THRESHOLD && vector::normalize(values)
}

/// Diagonalizes the symmetric `matrix` in place by the Jacobi method, leaving the eigenvalues on its
/// diagonal. Returns the eigenvectors as rows.
fn diagonalize(matrix: &mut Matrix) -> Result<Matrix> {
    let size = matrix.dim;
    let mut vectors = Matrix::zeros(size, size)?;
    (0..size).for_each(|i| vectors.row_mut(i)[i] = 1.0);
    let pairs = (0..size).flat_map(|q| (0..q).map(move |p| (p, q)));
    for (p, q) in std::iter::repeat_n(pairs, JACOBI_SWEEPS).flatten() {
        let off_diagonal = matrix.row(p)[q];
        let diagonal_difference = matrix.row(q)[q] - matrix.row(p)[p];
        if off_diagonal == 0.0 {
            continue;
        }
        let cotangent = diagonal_difference / (2.0 * off_diagonal);
        let tangent = cotangent.signum() / (cotangent.abs() + (cotangent * cotangent + 1.0).sqrt());
        let cosine = 1.0 / (tangent * tangent + 1.0).sqrt();
        let rotate = |values: &mut [f64], a: usize, b: usize| {
            (values[a], values[b]) =
                (cosine * (values[a] - tangent * values[b]), cosine * (tangent * values[a] + values[b]));
        };
        matrix.rows_mut().for_each(|row| rotate(row, p, q));
        for column in 0..size {
            rotate(&mut matrix.values, p * size + column, q * size + column);
            rotate(&mut vectors.values, p * size + column, q * size + column);
        }
    }
    Ok(vectors)
}
