//! The columns of a table: their declarations, their storage, and validated reads.

use crate::runtime::executor::{Exec, chunk_ranges};
use crate::{Element, Error, Result};
use ndarray::ArrayView1;
use std::ops::Range;

/// The number of values that a column reduction reads at a time. They fit in the L1 cache.
const BLOCK_LEN: usize = 1024;
/// The minimum number of rows in one task of a reduction.
const MIN_STRIPE_LEN: usize = 1 << 14;
/// The maximum number of tasks in a reduction.
const MAX_STRIPE_COUNT: usize = 256;
/// The exclusive upper limit of category codes. A fit allocates a counter for each code up to the largest.
const CODE_LIMIT: f64 = (1 << 27) as f64;
/// Adding and subtracting this rounds a code to an integer. Unlike `f64::round`, that vectorizes with SSE2.
const ROUNDING_OFFSET: f64 = 1.0 / f64::EPSILON;

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
pub(super) enum ColumnKind {
    Numeric,
    Log,
    Ordinal,
    Categorical,
}

/// Declares how a [`TableEncoder`](crate::TableEncoder) treats one column. Error messages use its name.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct ColumnSpec {
    pub(super) name: String,
    pub(super) kind: ColumnKind,
    pub(super) weight: f64,
}

impl ColumnSpec {
    /// A column of numbers.
    pub fn numeric(name: impl Into<String>) -> Self {
        Self { name: name.into(), kind: ColumnKind::Numeric, weight: 1.0 }
    }

    /// A column of non-negative numbers `x`, which are replaced with `ln(1 + x)` before they are scaled.
    pub fn log(name: impl Into<String>) -> Self {
        Self { kind: ColumnKind::Log, ..Self::numeric(name) }
    }

    /// A column of integer ranks. They are scaled but never clipped, and the inverse transform rounds them.
    pub fn ordinal(name: impl Into<String>) -> Self {
        Self { kind: ColumnKind::Ordinal, ..Self::numeric(name) }
    }

    /// A column of category codes, which are integers below 2²⁷. A negative code is a missing value.
    pub fn categorical(name: impl Into<String>) -> Self {
        Self { kind: ColumnKind::Categorical, ..Self::numeric(name) }
    }

    /// The positive factor on this column's contribution to squared distances. 1 by default.
    #[must_use]
    pub fn weight(self, weight: f64) -> Self {
        Self { weight, ..self }
    }

    /// Returns the error for `value` in `row` of this column. `requirement` completes the sentence.
    pub(super) fn make_value_error(&self, row: usize, value: f64, requirement: &str) -> Error {
        let value = match value {
            f64::INFINITY => "infinity".to_owned(),
            f64::NEG_INFINITY => "-infinity".to_owned(),
            _ => format!("{value:?}"),
        };
        let name = &self.name;
        Error::Invalid(format!("Input X contains {value} at row {row}, column '{name}', but {requirement}."))
    }
}

/// The borrowed values of one column. NaN is a missing value.
pub struct Column<'a> {
    storage: Box<dyn Storage + 'a>,
    len: usize,
}

impl<'a> Column<'a> {
    /// Borrows a slice, an array or a one-dimensional `ndarray` view of any stride.
    pub fn new<T: Element>(values: impl Into<ArrayView1<'a, T>>) -> Self {
        Self::from_chunks(vec![values.into()])
    }

    /// Borrows the concatenation of `chunks`.
    pub fn from_chunks<T: Element>(chunks: Vec<ArrayView1<'a, T>>) -> Self {
        let mut len = 0;
        let mut starts = Vec::with_capacity(chunks.len());
        for chunk in &chunks {
            starts.push(len);
            len += chunk.len();
        }
        Self { storage: Box::new(ChunkedStorage { chunks, starts }), len }
    }

    pub(crate) fn row_count(&self) -> usize {
        self.len
    }

    /// Fills `out` with the values from `first_row` on, after validating them against `spec`.
    pub(super) fn read(&self, spec: &ColumnSpec, first_row: usize, out: &mut [f64]) -> Result<()> {
        self.storage.read(first_row, out);
        let check = |index: Option<usize>, out: &[f64], requirement: &str| {
            index.map_or(Ok(()), |index| {
                Err(spec.make_value_error(first_row + index, out[index], requirement))
            })
        };
        check(find_invalid(out, f64::is_infinite), out, "values must be finite or missing")?;
        match spec.kind {
            ColumnKind::Numeric | ColumnKind::Ordinal => Ok(()),
            ColumnKind::Log => {
                check(find_invalid(out, |x| x < 0.0), out, "log requires values of at least 0")
            }
            ColumnKind::Categorical => {
                out.iter_mut().for_each(|x| *x = if *x < 0.0 { f64::NAN } else { *x });
                let is_invalid =
                    |x: f64| (x >= CODE_LIMIT) | ((x + ROUNDING_OFFSET - ROUNDING_OFFSET - x).abs() > 0.0);
                check(find_invalid(out, is_invalid), out, "category codes must be integers below 2^27")
            }
        }
    }
}

/// Returns the index of the first invalid value. The search for any such value has no branch, and vectorizes.
pub(super) fn find_invalid(values: &[f64], is_invalid: impl Fn(f64) -> bool) -> Option<usize> {
    let has_invalid = values.iter().fold(false, |has_invalid, &x| has_invalid | is_invalid(x));
    if has_invalid { values.iter().position(|&x| is_invalid(x)) } else { None }
}

/// Erases the element type, so that the rest of the encoder is compiled once.
trait Storage: Send + Sync {
    fn read(&self, first_row: usize, out: &mut [f64]);
}

struct ChunkedStorage<'a, T> {
    chunks: Vec<ArrayView1<'a, T>>,
    /// The first row of each chunk.
    starts: Vec<usize>,
}

impl<T: Element> Storage for ChunkedStorage<'_, T> {
    fn read(&self, first_row: usize, mut out: &mut [f64]) {
        let first_chunk = self.starts.partition_point(|&start| start <= first_row) - 1;
        let mut offset = first_row - self.starts[first_chunk];
        for chunk in &self.chunks[first_chunk..] {
            let len = out.len().min(chunk.len() - offset);
            let (head, tail) = out.split_at_mut(len);
            match chunk.as_slice() {
                Some(values) => {
                    head.iter_mut().zip(&values[offset..]).for_each(|(out, x)| *out = x.widen().into())
                }
                None => head.iter_mut().zip(offset..).for_each(|(out, row)| *out = chunk[row].widen().into()),
            }
            if tail.is_empty() {
                break;
            }
            out = tail;
            offset = 0;
        }
    }
}

/// Splits `0..row_count` into the ranges of a reduction, which do not depend on the thread count.
pub(super) fn split_into_stripes(row_count: usize, min_len: usize) -> impl Iterator<Item = Range<usize>> {
    chunk_ranges(row_count, row_count.div_ceil(MAX_STRIPE_COUNT).max(min_len).max(MIN_STRIPE_LEN))
}

/// A column with its sample weights.
pub(super) struct WeightedColumn<'a> {
    pub spec: &'a ColumnSpec,
    pub column: &'a Column<'a>,
    pub weights: Option<&'a [f64]>,
    pub exec: &'a Exec<'a>,
}

/// The non-missing values with positive weight in one block of rows. It can be empty.
pub(super) struct ObservedBlock<'a> {
    pub values: &'a mut [f64],
    pub weights: &'a [f64],
    /// The total weight of the block's missing values.
    pub missing_weight: f64,
}

impl WeightedColumn<'_> {
    /// Adds every block to the accumulator of its stripe, and merges the accumulators in a fixed order.
    pub fn reduce<T: Send>(
        &self,
        min_stripe_len: usize,
        create: impl Fn() -> Result<T> + Sync,
        add: impl Fn(&mut T, ObservedBlock) -> Result<()> + Sync,
        merge: impl Fn(&mut T, T) + Sync,
    ) -> Result<T> {
        let reduce_stripe = |rows| {
            let mut accumulator = create()?;
            self.for_each_block(rows, &mut |block| add(&mut accumulator, block))?;
            Ok(accumulator)
        };
        let row_count = self.column.len;
        self.exec.reduce(split_into_stripes(row_count, min_stripe_len), 4 * row_count, reduce_stripe, merge)
    }

    fn for_each_block(
        &self,
        rows: Range<usize>,
        visit: &mut dyn FnMut(ObservedBlock) -> Result<()>,
    ) -> Result<()> {
        static UNIT_WEIGHTS: [f64; BLOCK_LEN] = [1.0; BLOCK_LEN];
        let mut values = vec![0.0; BLOCK_LEN.min(rows.len())];
        let mut observed_weights = values.clone();
        for block in chunk_ranges(rows.len(), BLOCK_LEN) {
            self.exec.check_cancelled()?;
            let first_row = rows.start + block.start;
            let values = &mut values[..block.len()];
            self.column.read(self.spec, first_row, values)?;
            let weights =
                &self.weights.map_or(&UNIT_WEIGHTS[..], |weights| &weights[first_row..])[..block.len()];
            if self.weights.is_none() && find_invalid(values, f64::is_nan).is_none() {
                visit(ObservedBlock { values, weights, missing_weight: 0.0 })?;
                continue;
            }
            let mut len = 0;
            let mut missing_weight = 0.0;
            for (index, &weight) in weights.iter().enumerate() {
                let value = values[index];
                values[len] = value;
                observed_weights[len] = weight;
                len += usize::from(!value.is_nan() && weight > 0.0);
                missing_weight += if value.is_nan() { weight } else { 0.0 };
            }
            visit(ObservedBlock {
                values: &mut values[..len],
                weights: &observed_weights[..len],
                missing_weight,
            })?;
        }
        Ok(())
    }

    /// Computes the range of the observed values. It also validates every value.
    pub fn compute_extent(&self) -> Result<Extent> {
        let add_block = |extent: &mut Extent, block: ObservedBlock| {
            extent.merge(Extent {
                min: find_min(block.values, |x| x),
                max: -find_min(block.values, |x| -x),
                observed_weight: crate::kernel::f64::vector::sum(block.weights),
                missing_weight: block.missing_weight,
            });
            Ok(())
        };
        self.reduce(0, || Ok(Extent::EMPTY), add_block, Extent::merge)
    }
}

/// Returns the minimum of `key(x)` over `values`, or infinity if there are none. No key may be NaN.
pub(super) fn find_min(values: &[f64], key: impl Fn(f64) -> f64) -> f64 {
    // Unlike `f64::min`, this compiles to one instruction.
    let select_min = |a: f64, b: f64| if a < b { a } else { b };
    let (chunks, remainder) = values.as_chunks::<8>();
    let mut lanes = [f64::INFINITY; 8];
    for chunk in chunks {
        lanes = std::array::from_fn(|lane| select_min(lanes[lane], key(chunk[lane])));
    }
    remainder.iter().map(|&x| key(x)).chain(lanes).fold(f64::INFINITY, select_min)
}

/// The range of a column's observed values, and the total weights of its observed and missing values.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub min: f64,
    pub max: f64,
    pub observed_weight: f64,
    pub missing_weight: f64,
}

impl Extent {
    const EMPTY: Self =
        Self { min: f64::INFINITY, max: f64::NEG_INFINITY, observed_weight: 0.0, missing_weight: 0.0 };

    fn merge(&mut self, other: Self) {
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.observed_weight += other.observed_weight;
        self.missing_weight += other.missing_weight;
    }

    pub fn is_empty(&self) -> bool {
        self.observed_weight == 0.0
    }

    pub fn missing_fraction(&self) -> f64 {
        self.missing_weight / (self.missing_weight + self.observed_weight)
    }
}
