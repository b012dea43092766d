//! A 64-bit hash of a row's values.
//!
//! It is a sum with one term for each element, and the term of a zero is 0. A dense row and a sparse row with
//! the same values therefore have the same hash, in any order of the columns.

use crate::Result;
use crate::kernel::prefetch;
use crate::kernel::tile::{Real, Rows, Tile, specialize_dim};
use crate::runtime::memory;
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

/// 2^64 divided by the golden ratio, which is odd (Knuth's multiplicative hashing).
const MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;

/// A map whose keys are hashes from this module, which need no further hashing.
pub(crate) type HashIndex<V> = HashMap<u64, V, BuildHasherDefault<IdentityHasher>>;

#[derive(Default)]
pub(crate) struct IdentityHasher(u64);

impl Hasher for IdentityHasher {
    #[inline(always)]
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("the keys of a HashIndex must be u64");
    }

    #[inline(always)]
    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }
}

/// Returns the exclusive or of the two halves of the 128-bit product.
#[inline(always)]
fn multiply_folded(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    (product >> 64) as u64 ^ product as u64
}

/// Returns a pseudorandom odd multiplier for `column`.
#[inline]
fn compute_column_key(column: usize) -> u64 {
    let key = (column as u64 + 1).wrapping_mul(MULTIPLIER);
    multiply_folded(key, key ^ MULTIPLIER.rotate_left(32)) | 1
}

/// Adds the term of the element `x` to `sum`.
#[inline(always)]
fn add_element(sum: u64, column_key: u64, x: f64) -> u64 {
    // Adding 0.0 converts -0.0 to 0.0.
    sum.wrapping_add(multiply_folded((x + 0.0).to_bits(), column_key))
}

/// Hashes the row that consists of `values`.
#[inline]
pub(crate) fn hash_values(values: impl Iterator<Item = f64>) -> u64 {
    values.enumerate().fold(0, |sum, (column, x)| add_element(sum, compute_column_key(column), x))
}

pub(super) struct RowHasher {
    column_keys: Vec<u64>,
}

impl RowHasher {
    pub fn new(dim: usize) -> Result<Self> {
        Ok(Self { column_keys: memory::collect((0..dim).map(compute_column_key))? })
    }

    /// Writes the hash of each row of `tile` to `out`.
    pub fn hash_tile(&self, tile: &Tile, out: &mut [u64]) {
        match *tile {
            Tile::F32(rows) => specialize_dim!(rows => self.hash_dense_rows(rows, out)),
            Tile::F64(rows) => specialize_dim!(rows => self.hash_dense_rows(rows, out)),
            Tile::Sparse(_) => {
                for (i, hash) in out[..tile.len()].iter_mut().enumerate() {
                    *hash = 0;
                    tile.for_each_entry(i, |column, x| {
                        *hash = add_element(*hash, self.column_keys[column], x)
                    });
                }
            }
        }
    }

    #[inline(always)]
    fn hash_dense_rows<T: Real>(&self, rows: Rows<T>, out: &mut [u64]) {
        let column_keys = &self.column_keys[..rows.dim];
        for (i, hash) in out[..rows.len].iter_mut().enumerate() {
            prefetch(rows.get_prefetch_address(i));
            let row = rows.row(i);
            let mut sum = 0;
            for column in 0..rows.dim {
                sum = add_element(sum, column_keys[column], row[column].into_f64());
            }
            *hash = sum;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_of_small_integers_have_distinct_hashes() {
        const COLUMN_COUNT: usize = 9;
        let hash_digits =
            |row: usize| hash_values((0..COLUMN_COUNT).map(|column| (row >> (2 * column) & 3) as f64 - 1.0));
        let row_count = 1 << (2 * COLUMN_COUNT);
        let rows: HashIndex<usize> = (0..row_count).map(|row| (hash_digits(row), row)).collect();
        assert_eq!(rows.len(), row_count);
    }
}
