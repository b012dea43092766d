//! Float64 operations on single vectors: distances, norms, dot products and sums.

use crate::Float;
use crate::kernel::tile::Real;
use crate::kernel::{LANES, Lanes};
use crate::kernel::{prefetch, simd};
use fearless_simd::{f64x4, f64x8, prelude::*};

/// Converts the first `N` of `values` to float64.
#[inline(always)]
pub(crate) fn widen_to_f64<T: Real, const N: usize>(values: &[T]) -> [f64; N] {
    let values = &values[..N];
    let mut result = [0.0; N];
    for i in 0..N {
        result[i] = values[i].into();
    }
    result
}

/// Iterates `$j` over `0..$len` in steps of 32, 8, 4 and 1, and prefetches the same columns of the row at
/// `$address`.
macro_rules! for_each_column_chunk {
    ($len:expr, $address:expr, $j:ident, $step32:block, $step8:block, $step4:block, $step1:block) => {{
        let len = $len;
        let prefetch_address = $address;
        let mut $j = 0;
        prefetch(prefetch_address.wrapping_add(len).wrapping_sub(1));
        while len - $j >= 32 {
            for line in 0..size_of::<T>() / 2 {
                prefetch(prefetch_address.wrapping_add($j).wrapping_byte_add(64 * line));
            }
            $step32
            $j += 32;
        }
        prefetch(prefetch_address.wrapping_add($j));
        for _ in 0..3 {
            if len - $j >= 8 {
                $step8
                $j += 8;
                prefetch(prefetch_address.wrapping_add($j.min(len - 1)));
            }
        }
        if len - $j >= 4 {
            $step4
            $j += 4;
        }
        for _ in 0..3 {
            if $j < len {
                $step1
                $j += 1;
            }
        }
    }};
}
pub(crate) use for_each_column_chunk;

/// Returns the squared distances from `row` to `N` centers. Each result is bit-identical for any `N`.
#[inline(always)]
pub(crate) fn compute_squared_distances_simd<S: Lanes, T: Real, const N: usize>(
    s: S,
    row: &[T],
    mut centers: [&[f64]; N],
    prefetch_address: *const T,
) -> [f64; N] {
    for c in 0..N {
        centers[c] = &centers[c][..row.len()];
    }
    let mut sums8 = [[f64x8::splat(s, 0.0); 4]; N];
    let mut sums4 = [f64x4::splat(s, 0.0); N];
    let mut sums1 = [0.0; N];
    for_each_column_chunk!(
        row.len(),
        prefetch_address,
        j,
        {
            let row = &row[j..j + 32];
            for c in 0..N {
                let center = &centers[c][j..j + 32];
                for i in 0..4 {
                    let difference = f64x8::load_array(s, widen_to_f64(&row[8 * i..]))
                        - f64x8::from_slice(s, &center[8 * i..][..8]);
                    // Without AVX-512, the registers cannot hold four sums for each of two centers.
                    let sum = &mut sums8[c][if S::WIDE { i } else { i % 2 }];
                    *sum = difference.mul_add(difference, *sum);
                }
            }
        },
        {
            for c in 0..N {
                let difference = f64x8::load_array(s, widen_to_f64(&row[j..]))
                    - f64x8::from_slice(s, &centers[c][j..j + 8]);
                sums8[c][0] = difference.mul_add(difference, sums8[c][0]);
            }
        },
        {
            for c in 0..N {
                let difference = f64x4::load_array(s, widen_to_f64(&row[j..]))
                    - f64x4::from_slice(s, &centers[c][j..j + 4]);
                sums4[c] = difference * difference;
            }
        },
        {
            for c in 0..N {
                let difference = row[j].into() - centers[c][j];
                sums1[c] += difference * difference;
            }
        }
    );
    for c in 0..N {
        if row.len() >= 32 {
            sums8[c][0] = (sums8[c][0] + sums8[c][1]) + (sums8[c][2] + sums8[c][3]);
        }
        if row.len() >= 4 {
            let (low, high) = sums8[c][0].split();
            sums1[c] += (low + high + sums4[c]).reduce_sum();
        }
    }
    sums1
}

/// Returns the squared Euclidean distance between `a` and `b`.
pub(crate) fn compute_squared_distance(a: &[f64], b: &[f64]) -> f64 {
    simd!(s => compute_squared_distances_simd(s, a, [b], a.as_ptr())[0])
}

/// `sum += weight * row`.
pub(crate) fn add_scaled(row: &[f64], weight: f64, sum: &mut [f64]) {
    simd!(_ => sum.iter_mut().zip(row).for_each(|(sum, x)| *sum += weight * x))
}

/// A squared norm is computed as the sequential sum over chunks of this length.
pub(crate) const NORM_CHUNK_LEN: usize = 512;

#[inline(always)]
fn compute_squared_norm_simd<S: Lanes, T: Real>(s: S, row: &[T]) -> f64 {
    let mut total = 0.0;
    for chunk in row.chunks(NORM_CHUNK_LEN) {
        total += compute_squared_distances_simd(
            s,
            chunk,
            [&[0.0; NORM_CHUNK_LEN]],
            chunk.as_ptr().wrapping_add(NORM_CHUNK_LEN),
        )[0];
    }
    total
}

/// Overwrites `center` with `point` rounded to `F`. Returns the squared distance that the center moved.
pub(crate) fn replace_center<F: Float>(center: &mut [f64], point: &[f64]) -> f64 {
    replace_center_with::<F>(center, point, |_, new| new)
}

/// Like [`replace_center`], with each new coordinate computed as `combine(center[i], source[i])`.
pub(crate) fn replace_center_with<F: Float>(
    center: &mut [f64],
    source: &[f64],
    combine: impl Fn(f64, f64) -> f64,
) -> f64 {
    // For fewer than `LANES` columns, scalar code costs less than SIMD dispatch.
    let replace_scalar = |center: &mut [f64], source: &[f64]| -> f64 {
        let replace_element = |(old, &new): (&mut f64, &f64)| {
            let new = F::from_f64(combine(*old, new)).into_f64();
            (new - std::mem::replace(old, new)).powi(2)
        };
        center.iter_mut().zip(source).map(replace_element).sum()
    };
    let (vectors, tail) = center.as_chunks_mut::<LANES>();
    let (new_vectors, new_tail) = source.as_chunks::<LANES>();
    if vectors.is_empty() {
        return replace_scalar(tail, new_tail);
    }
    replace_scalar(tail, new_tail)
        + simd!(s => {
            let mut sums = [f64x8::splat(s, 0.0); 2];
            for (old, new) in vectors.iter_mut().zip(new_vectors) {
                let mut new = *new;
                for i in 0..LANES {
                    new[i] = combine(old[i], new[i]);
                }
                let mut halves = [f64x8::from_slice(s, &new[..8]), f64x8::from_slice(s, &new[8..])];
                if F::SINGLE {
                    halves = halves[0].narrow(halves[1]).widen().into();
                }
                for (half, old) in old.as_chunks_mut::<8>().0.iter_mut().enumerate() {
                    let shift = halves[half] - f64x8::load_array_ref(s, old);
                    sums[half] = shift.mul_add(shift, sums[half]);
                    halves[half].store_array(old);
                }
            }
            (sums[0] + sums[1]).reduce_sum()
        })
}

/// Sums `len` terms. `add(start, sums)` must add term `start + i` to `sums[i]` for each `i`.
#[inline(always)]
fn sum_terms(len: usize, mut add: impl FnMut(usize, &mut [f64])) -> f64 {
    let mut total = [0.0];
    let vector_len = len / LANES * LANES;
    // For fewer than `LANES` terms, scalar code costs less than SIMD dispatch.
    if vector_len > 0 {
        total[0] = simd!(s => {
            let mut sums = [0.0; LANES];
            for start in (0..vector_len).step_by(LANES) {
                add(start, &mut sums);
            }
            (f64x8::from_slice(s, &sums[..8]) + f64x8::from_slice(s, &sums[8..])).reduce_sum()
        });
    }
    (vector_len..len).for_each(|start| add(start, &mut total));
    total[0]
}

/// Returns the squared Euclidean norm of `row`.
pub(crate) fn compute_squared_norm<T: Real>(row: &[T]) -> f64 {
    simd!(s => compute_squared_norm_simd(s, row))
}

/// Returns the squared norm of `row * factor`, for use when that of `row` could overflow or underflow.
pub(crate) fn compute_scaled_squared_norm(row: &[f64], factor: f64) -> f64 {
    sum_terms(
        row.len(),
        #[inline(always)]
        |start, sums| {
            let values = &row[start..][..sums.len()];
            sums.iter_mut().zip(values).for_each(|(sum, x)| *sum += (x * factor).powi(2));
        },
    )
}

/// Returns the dot product of `point - origin` with `direction`.
pub(crate) fn compute_centered_dot(origin: &[f64], point: &[f64], direction: &[f64]) -> f64 {
    sum_terms(
        point.len(),
        #[inline(always)]
        |start, sums| {
            let [origin, point, direction] =
                [origin, point, direction].map(|values| &values[start..][..sums.len()]);
            for i in 0..sums.len() {
                sums[i] += (point[i] - origin[i]) * direction[i];
            }
        },
    )
}

/// Scales `row`, which may have any finite magnitude, to unit norm. Returns false and leaves `row` unchanged
/// if it is all zeros.
pub(crate) fn normalize(row: &mut [f64]) -> bool {
    let mut squared = compute_squared_norm(row);
    if !(1e-200..1e200).contains(&squared) {
        let largest = row.iter().fold(0.0, |max: f64, x| max.max(x.abs()));
        if largest == 0.0 {
            return false;
        }
        row.iter_mut().for_each(|x| *x /= largest);
        squared = compute_squared_norm(row);
    }
    let factor = 1.0 / squared.sqrt();
    simd!(_ => row.iter_mut().for_each(|x| *x *= factor));
    true
}

/// Returns the dot product of `row` and `other`, and prefetches the row at `prefetch_address`.
#[inline(always)]
pub(crate) fn compute_dot_simd<S: Lanes, T: Real>(
    s: S,
    row: &[T],
    other: &[f64],
    prefetch_address: *const T,
) -> f64 {
    let mut sums = [f64x8::splat(s, 0.0); 2];
    let (chunks, tail) = row.as_chunks::<16>();
    for (index, (row, other)) in chunks.iter().zip(other.as_chunks::<16>().0).enumerate() {
        for i in 0..2 {
            prefetch(prefetch_address.wrapping_add(16 * index + 8 * i));
            sums[i] = f64x8::load_array(s, widen_to_f64(&row[8 * i..]))
                .mul_add(f64x8::from_slice(s, &other[8 * i..][..8]), sums[i]);
        }
    }
    prefetch(prefetch_address.wrapping_add(row.len() - 1));
    (sums[0] + sums[1]).reduce_sum()
        + tail.iter().zip(&other[16 * chunks.len()..]).map(|(x, y)| x.into_f64() * y).sum::<f64>()
}

pub(crate) fn compute_dot(a: &[f64], b: &[f64]) -> f64 {
    simd!(s => compute_dot_simd(s, a, b, a.as_ptr()))
}

/// Sums `values` with eight partial sums, so that the loop vectorizes.
pub(crate) fn sum(values: &[f64]) -> f64 {
    let (chunks, tail) = values.as_chunks::<8>();
    let vector_sum = simd!(s => {
        let mut total = f64x8::splat(s, 0.0);
        for chunk in chunks {
            total += f64x8::load_array_ref(s, chunk);
        }
        total.reduce_sum()
    });
    vector_sum + tail.iter().sum::<f64>()
}
