//! Bindings for the table encoder.
//!
//! The `rows` of a `CallContext` that is passed with columns only give the table's shape, for the thread
//! count.

use super::call::CallContext;
use super::guard::run_guarded;
use super::input::{TypedSource, with_float};
use super::parse_choice;
use crate::{Column, ColumnSpec, ColumnSummary, Element, Scaling, TableEncoder};
use numpy::prelude::*;
use numpy::{PyArray1, PyArray2};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

/// The cost of encoding one value, in the unit of [`CallContext::run`].
const DISTANCES_PER_ROW: usize = 256;

const SCALINGS: [(&str, Scaling); 3] =
    [("robust", Scaling::Robust), ("standard", Scaling::Standard), ("none", Scaling::None)];

type SpecConstructor = fn(String) -> ColumnSpec;
const COLUMN_KINDS: [(&str, SpecConstructor); 4] = [
    ("numeric", ColumnSpec::numeric),
    ("log", ColumnSpec::log),
    ("ordinal", ColumnSpec::ordinal),
    ("categorical", ColumnSpec::categorical),
];

/// The chunks of one column: one-dimensional arrays of the same dtype.
type ColumnChunks<'py> = Vec<Bound<'py, PyAny>>;

/// Borrows `chunks`, or returns `None` unless all are aligned arrays of `T`.
fn borrow_chunks<'a, T: Element + numpy::Element>(chunks: &'a ColumnChunks) -> Option<Column<'a>> {
    let views = chunks.iter().map(|chunk| {
        let array = chunk.cast::<PyArray1<T>>().ok().filter(|array| array.is_aligned())?;
        // SAFETY: `chunks` keeps the array alive, and the crate never writes to an input. The borrow checks
        // of `numpy` would take quadratic time for the columns of one array.
        Some(unsafe { array.as_array() })
    });
    views.collect::<Option<_>>().map(Column::from_chunks)
}

fn borrow_columns<'a>(columns: &'a [ColumnChunks]) -> PyResult<Vec<Column<'a>>> {
    let borrow_column = |chunks| {
        borrow_chunks::<f64>(chunks)
            .or_else(|| borrow_chunks::<f32>(chunks))
            .or_else(|| borrow_chunks::<i64>(chunks))
            .or_else(|| borrow_chunks::<i32>(chunks))
            .ok_or_else(|| {
                PyTypeError::new_err("Expected aligned 1-D arrays of float64, float32, int64 or int32.")
            })
    };
    columns.iter().map(borrow_column).collect()
}

/// A fitted table encoder.
#[pyclass(frozen, module = "nucleate._nucleate_core")]
pub(super) struct TableEncoding(crate::TableEncoding);

#[pymethods]
impl TableEncoding {
    /// Fits `columns`. Each of `specs` is a column's name, kind and weight.
    #[staticmethod]
    fn fit(
        call: CallContext,
        columns: Vec<ColumnChunks>,
        specs: Vec<(String, String, f64)>,
        scaling: &str,
        max_categories: usize,
    ) -> PyResult<Self> {
        let create_spec = |(name, kind, weight): (String, String, f64)| {
            Ok(parse_choice("kind", &kind, &COLUMN_KINDS)?(name).weight(weight))
        };
        let specs = specs.into_iter().map(create_spec).collect::<crate::Result<Vec<_>>>()?;
        let scaling = parse_choice("scaling", scaling, &SCALINGS)?;
        let columns = borrow_columns(&columns)?;
        let encoding = call.run(4 * DISTANCES_PER_ROW, |job| {
            TableEncoder::new(specs)
                .scaling(scaling)
                .max_categories(max_categories)
                .options(job.options)
                .fit(&columns)
        });
        encoding.map(Self)
    }

    #[staticmethod]
    fn from_json(text: &str) -> PyResult<Self> {
        run_guarded(|_| serde_json::from_str(text).map(Self).map_err(convert_json_error))
    }

    fn to_json(&self) -> PyResult<String> {
        run_guarded(|_| serde_json::to_string(&self.0).map_err(convert_json_error))
    }

    /// Returns the codes of each column's indicators, or `None` for a column that is not categorical.
    fn get_category_codes(&self) -> Vec<Option<&[u32]>> {
        let codes = self.0.summaries().map(|summary| match summary {
            ColumnSummary::Numeric(_) => None,
            ColumnSummary::Categorical(summary) => Some(&summary.codes[..]),
        });
        codes.collect()
    }

    fn prefers_sparse(&self) -> bool {
        self.0.prefers_sparse()
    }

    fn transform<'py>(
        &self,
        call: CallContext<'py>,
        columns: Vec<ColumnChunks>,
        is_f32: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let columns = borrow_columns(&columns)?;
        with_float!(is_f32, F => {
            let features = call.run(DISTANCES_PER_ROW, |job| self.0.transform::<F>(&columns, &job.options))?;
            Ok(features.into_pyarray(call.py()).into_any())
        })
    }

    /// Returns the values, column indices and row pointers of a CSR matrix.
    fn transform_sparse<'py>(
        &self,
        call: CallContext<'py>,
        columns: Vec<ColumnChunks>,
        is_f32: bool,
    ) -> PyResult<[Bound<'py, PyAny>; 3]> {
        let py = call.py();
        let columns = borrow_columns(&columns)?;
        with_float!(is_f32, F => {
            let features =
                call.run(DISTANCES_PER_ROW, |job| self.0.transform_sparse::<F>(&columns, &job.options))?;
            Ok([
                features.values.into_pyarray(py).into_any(),
                features.columns.into_pyarray(py).into_any(),
                features.starts.into_pyarray(py).into_any(),
            ])
        })
    }

    fn inverse_transform<'py>(&self, call: CallContext<'py>) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let values = call.run(DISTANCES_PER_ROW, |job| {
            self.0.inverse_transform(&TypedSource::<f64>::new(job.source), &job.options)
        })?;
        Ok(values.into_pyarray(call.py()))
    }
}

fn convert_json_error(error: serde_json::Error) -> PyErr {
    PyValueError::new_err(format!("Invalid encoder state: {error}"))
}
