//! Encodes rows as features, and decodes features as rows. Each row is processed independently of the others.

use super::categorical::INDICATOR_VALUE;
use super::column::{Column, ColumnKind, find_invalid};
use super::impute::{FactorModel, FactorSolver, Factors};
use super::model::{ColumnModel, Distribution, TableModel, split_by_lengths};
use crate::data::View;
use crate::runtime::error::ensure;
use crate::runtime::executor::{Exec, chunk_ranges};
use crate::runtime::memory;
use crate::{Csr, Error, Float, Result};
use ndarray::Array2;
use std::ops::Range;
use std::sync::OnceLock;

/// The approximate number of output values in one task, which fit in the L2 cache with their input.
const FEATURES_PER_BLOCK: usize = 1 << 14;
/// The minimum number of rows in one task, which amortizes the cost of reading each column.
const MIN_BLOCK_LEN: usize = 32;

/// Encoded rows in compressed sparse row form, with sorted column indices.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SparseFeatures<F> {
    /// The number of features.
    pub dim: usize,
    /// Row `i` has the entries `starts[i]..starts[i + 1]`.
    pub starts: Vec<i32>,
    /// The feature index of each entry.
    pub columns: Vec<i32>,
    /// The value of each entry.
    pub values: Vec<F>,
}

impl<F: Float> SparseFeatures<F> {
    /// Borrows the rows as input for the clustering algorithms.
    pub fn as_csr(&self) -> Result<Csr<'_, F, i32>> {
        Csr::new(self.dim, &self.starts, &self.columns, &self.values)
    }
}

/// Encodes `columns`, which must match `model` and have equal lengths.
pub(crate) fn encode_dense<F: Float>(
    model: &TableModel,
    columns: &[Column],
    exec: &Exec,
) -> Result<Array2<F>> {
    let encoder = RowEncoder::new(model, columns, F::SINGLE);
    let row_count = columns[0].row_count();
    let dim = model.feature_count();
    let block_len = (FEATURES_PER_BLOCK / dim).max(MIN_BLOCK_LEN);
    let len = row_count.saturating_mul(dim);
    let mut features = Vec::new();
    exec.extend(
        &mut features,
        len,
        block_len * dim,
        encoder.estimate_cycles(),
        |block_index, out: &mut [F]| {
            let first_row = block_index * block_len;
            let block = encoder.read_block(first_row..first_row + out.len() / dim)?;
            for (row, out) in out.chunks_exact_mut(dim).enumerate() {
                encoder.encode_row(&block, row, |feature, value| out[feature] = F::from_f64(value));
            }
            Ok(())
        },
    )?;
    Ok(Array2::from_shape_vec((row_count, dim), features).expect("features must have length row_count * dim"))
}

/// Like [`encode_dense`], with the same values.
pub(crate) fn encode_sparse<F: Float>(
    model: &TableModel,
    columns: &[Column],
    exec: &Exec,
) -> Result<SparseFeatures<F>> {
    let encoder = RowEncoder::new(model, columns, F::SINGLE);
    let row_count = columns[0].row_count();
    let dim = model.feature_count();
    let block_len = (FEATURES_PER_BLOCK / columns.len()).max(MIN_BLOCK_LEN);
    let parts = exec.map(chunk_ranges(row_count, block_len), encoder.estimate_cycles(), |rows| {
        let block = encoder.read_block(rows.clone())?;
        let mut part = SparseFeatures { dim, starts: Vec::new(), columns: Vec::new(), values: Vec::new() };
        let max_entry_count = encoder.count_max_entries(&block);
        memory::reserve(&mut part.columns, max_entry_count)?;
        memory::reserve(&mut part.values, max_entry_count)?;
        for row in 0..rows.len() {
            part.starts.push(part.values.len() as i32);
            encoder.encode_row(&block, row, |feature, value| {
                if value != 0.0 {
                    part.columns.push(feature as i32);
                    part.values.push(F::from_f64(value));
                }
            });
        }
        Ok(part)
    })?;

    let entry_count: usize = parts.iter().map(|part| part.values.len()).sum();
    ensure!(
        entry_count.max(dim) <= i32::MAX as usize,
        "The sparse output would have {entry_count} entries, but the maximum is {}. Transform X in batches.",
        i32::MAX
    );
    let mut features = SparseFeatures { dim, starts: Vec::new(), columns: Vec::new(), values: Vec::new() };
    memory::reserve(&mut features.starts, row_count + 1)?;
    memory::reserve(&mut features.columns, entry_count)?;
    memory::reserve(&mut features.values, entry_count)?;
    for part in parts {
        exec.check_cancelled()?;
        let offset = features.values.len() as i32;
        features.starts.extend(part.starts.iter().map(|start| offset + start));
        features.columns.extend(part.columns);
        features.values.extend(part.values);
    }
    features.starts.push(entry_count as i32);
    Ok(features)
}

/// A column's model with the values that are derived from it once for each call.
struct PreparedColumn<'a> {
    model: &'a ColumnModel,
    features: Range<usize>,
    /// The square root of the column's weight.
    multiplier: f64,
    /// The range of the z-scores in the training data. Imputation clamps its input and output to it.
    z_range: [f64; 2],
}

struct PreparedGroup<'a> {
    model: &'a FactorModel,
    columns: Range<usize>,
    /// Computed for the first row that has a missing value.
    solver: OnceLock<Box<FactorSolver<'a>>>,
}

/// The result of [`ColumnModel::read_encoded`] for a range of rows, in column-major order.
struct EncodedBlock {
    values: Vec<f64>,
    row_count: usize,
}

impl EncodedBlock {
    #[inline(always)]
    fn get(&self, row: usize, column: usize) -> f64 {
        self.values[column * self.row_count + row]
    }
}

struct RowEncoder<'a> {
    model: &'a TableModel,
    inputs: &'a [Column<'a>],
    columns: Vec<PreparedColumn<'a>>,
    groups: Vec<PreparedGroup<'a>>,
    /// The largest finite value of the output type.
    max_feature: f64,
}

impl<'a> RowEncoder<'a> {
    fn new(model: &'a TableModel, inputs: &'a [Column<'a>], is_f32: bool) -> Self {
        let prepare_column = |(model, features): (&'a ColumnModel, _)| PreparedColumn {
            model,
            features,
            multiplier: model.spec.weight.sqrt(),
            z_range: match &model.distribution {
                Distribution::Numeric(numeric) => numeric.compute_z_range(model.spec.kind),
                Distribution::Categorical(_) => [0.0; 2],
            },
        };
        let prepare_group = |(model, columns)| PreparedGroup { model, columns, solver: OnceLock::new() };
        let group_ranges = split_by_lengths(model.groups.iter().map(|group| group.column_count));
        Self {
            model,
            inputs,
            columns: model.columns.iter().zip(model.feature_ranges()).map(prepare_column).collect(),
            groups: model.groups.iter().zip(group_ranges).map(prepare_group).collect(),
            max_feature: if is_f32 { f32::MAX.into() } else { f64::MAX },
        }
    }

    fn estimate_cycles(&self) -> usize {
        self.inputs[0].row_count().saturating_mul(16 * self.inputs.len())
    }

    fn read_block(&self, rows: Range<usize>) -> Result<EncodedBlock> {
        let mut values = memory::allocate_zeroed(rows.len() * self.columns.len())?;
        for ((out, column), input) in values.chunks_exact_mut(rows.len()).zip(&self.columns).zip(self.inputs)
        {
            column.model.read_encoded(input, rows.start, out)?;
            if let Some(index) = find_invalid(out, |x| x.abs() * column.multiplier > self.max_feature) {
                input.read(&column.model.spec, rows.start, out)?;
                let requirement = format!("its encoded magnitude must be at most {:.1e}", self.max_feature);
                return Err(column.model.spec.make_value_error(rows.start + index, out[index], &requirement));
            }
        }
        Ok(EncodedBlock { values, row_count: rows.len() })
    }

    /// Returns an upper bound on the number of features that [`Self::encode_row`] writes for all rows of
    /// `block`.
    fn count_max_entries(&self, block: &EncodedBlock) -> usize {
        let count_entries = |(values, column): (&[f64], &PreparedColumn)| {
            let missing_count = values.iter().filter(|x| x.is_nan()).count();
            values.len() - missing_count + missing_count * column.features.len()
        };
        block.values.chunks_exact(block.row_count).zip(&self.columns).map(count_entries).sum()
    }

    /// Calls `write(feature, value)` in ascending order of `feature`. The other features are zero.
    fn encode_row(&self, block: &EncodedBlock, row: usize, mut write: impl FnMut(usize, f64)) {
        for group in &self.groups {
            let mut factors = None;
            for (index, column) in group.columns.clone().zip(&self.columns[group.columns.clone()]) {
                let value = block.get(row, index);
                let first_feature = column.features.start;
                if value.is_nan() {
                    let factors = factors.get_or_insert_with(|| self.solve_factors(group, block, row));
                    for feature in column.features.clone() {
                        write(feature, self.impute_feature(group, column, feature, factors));
                    }
                } else if column.model.spec.kind != ColumnKind::Categorical {
                    write(first_feature, value * column.multiplier);
                } else if (value as usize) < column.features.len() {
                    write(first_feature + value as usize, INDICATOR_VALUE * column.multiplier);
                }
            }
        }
    }

    /// Returns the conditional mean of the factors of `group`, given the observed values of `row`.
    #[inline(never)]
    fn solve_factors(&self, group: &PreparedGroup<'a>, block: &EncodedBlock, row: usize) -> Factors {
        let create_solver =
            || Box::new(FactorSolver::new(group.model, &self.model.columns[group.columns.clone()]));
        let get_predictor = |index: usize| {
            let column = &self.columns[index];
            let mut value = block.get(row, index);
            let Distribution::Numeric(numeric) = &column.model.distribution else { return value };
            if !numeric.is_scaled {
                numeric.standardize(std::slice::from_mut(&mut value));
            }
            value.clamp(column.z_range[0], column.z_range[1])
        };
        group.solver.get_or_init(create_solver).solve_row(group.columns.clone().map(get_predictor))
    }

    /// Returns the conditional mean of `feature`, clamped to the range of the training data, in output units.
    #[inline(never)]
    fn impute_feature(
        &self,
        group: &PreparedGroup,
        column: &PreparedColumn,
        feature: usize,
        factors: &Factors,
    ) -> f64 {
        let group_start = self.columns[group.columns.start].features.start;
        let deviation = group.model.predict(feature - group_start, factors);
        let value = match &column.model.distribution {
            Distribution::Numeric(numeric) => {
                let z_score = deviation.clamp(column.z_range[0], column.z_range[1]);
                if numeric.is_scaled { z_score } else { numeric.unstandardize(z_score) }
            }
            Distribution::Categorical(summary) => {
                let mean = summary.fractions[feature - column.features.start] * INDICATOR_VALUE;
                (mean + deviation).clamp(0.0, INDICATOR_VALUE)
            }
        };
        value * column.multiplier
    }
}

/// Decodes the rows of `data`, which must have the features of `model`, to one value for each column.
pub(crate) fn decode_rows(model: &TableModel, data: &View) -> Result<Array2<f64>> {
    let column_count = model.columns.len();
    let feature_ranges = model.feature_ranges();
    let block_len = (FEATURES_PER_BLOCK / data.dim).max(MIN_BLOCK_LEN);
    let decode_block = |block_index: usize, out: &mut [f64]| {
        let first_row = block_index * block_len;
        let mut features = memory::allocate_zeroed::<f64>(data.dim)?;
        let mut out_rows = out.chunks_exact_mut(column_count).zip(first_row..);
        data.for_each_tile(first_row..data.n_rows.min(first_row + block_len), |_, tile| {
            for (index, (out, row)) in (0..tile.len()).zip(&mut out_rows) {
                features.fill(0.0);
                tile.for_each_entry(index, |feature, x| features[feature] = x);
                if let Some(column) = find_invalid(&features, |x| !x.is_finite()) {
                    return Err(Error::NotFinite { row, column, nan: features[column].is_nan() });
                }
                for ((out, column), range) in out.iter_mut().zip(&model.columns).zip(&feature_ranges) {
                    *out = decode_value(column, &features[range.clone()]);
                }
            }
            Ok(())
        })
    };
    let mut values = Vec::new();
    let cycles = data.n_rows.saturating_mul(8 * data.dim);
    data.exec.extend(
        &mut values,
        data.n_rows * column_count,
        block_len * column_count,
        cycles,
        decode_block,
    )?;
    Ok(Array2::from_shape_vec((data.n_rows, column_count), values)
        .expect("values must have length n_rows * column_count"))
}

fn decode_value(column: &ColumnModel, features: &[f64]) -> f64 {
    let numeric = match &column.distribution {
        Distribution::Numeric(numeric) => numeric,
        Distribution::Categorical(summary) => return summary.decode(features),
    };
    let unweighted = features[0] / column.spec.weight.sqrt();
    let value = if numeric.is_scaled { numeric.unstandardize(unweighted) } else { unweighted };
    match column.spec.kind {
        // Rounding error could otherwise give a negative value, which the transform rejects.
        ColumnKind::Log => value.exp_m1().max(0.0),
        ColumnKind::Ordinal => value.round(),
        ColumnKind::Numeric | ColumnKind::Categorical => value,
    }
}
