//! Zero-copy row sources over NumPy and SciPy arrays.

use crate::runtime::float::NumpyBool;
use crate::runtime::memory;
use crate::{Chunks, Csr, Element, Float, Input, Result, Source, Strided};
use half::{bf16, f16};
use ndarray::Array2;
use numpy::prelude::*;
use numpy::{PyArray1, PyArrayDescr, PyArrayDyn, PyUntypedArray};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use std::marker::PhantomData;

type UntypedArray<'py> = Bound<'py, PyUntypedArray>;

pub(super) enum InputRows<'py> {
    Dense(UntypedArray<'py>),
    Chunked(ChunkedRows<'py>),
    Sparse(SparseRows<'py>),
}

/// Arrays of one element type, treated as concatenated along the row axis.
#[derive(FromPyObject)]
pub(super) struct ChunkedRows<'py> {
    parts: Vec<UntypedArray<'py>>,
    /// Whether `parts` contain bfloat16 bit patterns, for which NumPy has no dtype.
    bfloat16: bool,
    /// A function from a row index to a string such as "row 3 of b.npy", for error messages.
    #[pyo3(attribute("_describe_row"), default)]
    describe_row: Option<Bound<'py, PyAny>>,
}

impl ChunkedRows<'_> {
    /// Returns a source over all `parts`, whose element type must be `T`.
    fn source<T: Element>(&self) -> PyResult<Box<dyn Source + '_>> {
        let views = self.parts.iter().map(view_as_strided::<T>).collect::<PyResult<_>>()?;
        Ok(Box::new(Chunks::from_strided(views)?))
    }
}

#[derive(FromPyObject)]
pub(super) struct SparseRows<'py> {
    starts: UntypedArray<'py>,
    columns: UntypedArray<'py>,
    values: UntypedArray<'py>,
    width: usize,
}

impl<'py> FromPyObject<'_, 'py> for InputRows<'py> {
    type Error = PyErr;

    fn extract(rows: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        match rows.cast::<PyUntypedArray>() {
            Ok(array) => Ok(Self::Dense(array.to_owned())),
            Err(_) if rows.hasattr("parts")? => rows.extract().map(Self::Chunked),
            Err(_) => rows.extract().map(Self::Sparse),
        }
    }
}

/// Any array argument other than [`InputRows`]. The Python layer makes it contiguous, and its layout is
/// validated on each access.
pub(super) struct ContiguousArray<'py, T>(UntypedArray<'py>, PhantomData<T>);

impl<'py, T: numpy::Element> FromPyObject<'_, 'py> for ContiguousArray<'py, T> {
    type Error = PyErr;

    fn extract(array: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(Self(array.cast::<PyArrayDyn<T>>()?.as_untyped().clone(), PhantomData))
    }
}

impl<T: Element> ContiguousArray<'_, T> {
    pub fn as_slice(&self) -> PyResult<&[T]> {
        view_as_slice(&self.0)
    }

    pub fn to_vec(&self) -> PyResult<Vec<T>> {
        Ok(try_copy(self.as_slice()?)?)
    }

    pub fn to_matrix(&self) -> PyResult<Array2<T>> {
        let shape = to_pair(self.0.shape())?;
        Ok(Array2::from_shape_vec(shape, self.to_vec()?)
            .expect("the array must have rows * columns elements"))
    }
}

/// Copies `values`. Returns `Error::OutOfMemory` if allocation fails.
pub(super) fn try_copy<T: Copy>(values: &[T]) -> Result<Vec<T>> {
    let mut copy = Vec::new();
    memory::reserve(&mut copy, values.len())?;
    copy.extend_from_slice(values);
    Ok(copy)
}

/// Converts the shape or strides of a two-dimensional array to a pair.
fn to_pair<T: Copy>(axes: &[T]) -> PyResult<(T, T)> {
    match *axes {
        [first, second] => Ok((first, second)),
        _ => Err(PyTypeError::new_err(format!("Expected a two-dimensional array, got ndim={}.", axes.len()))),
    }
}

/// A source paired with the element type `F` of the centers fitted to it.
pub(super) struct TypedSource<'a, F>(&'a dyn Source, PhantomData<F>);

impl<'a, F> TypedSource<'a, F> {
    pub fn new(source: &'a dyn Source) -> Self {
        Self(source, PhantomData)
    }
}

impl<F: Float> Input for TypedSource<'_, F> {
    type Float = F;

    fn source(&self) -> &dyn Source {
        self.0
    }
}

/// Evaluates `$body` with `$type` aliased to the element type of `$array`.
macro_rules! with_element {
    ($array:expr, $type:ident => $body:expr) => {
        with_element!(@ $array, $type, $body; b'f' f32, b'f' f64, b'f' f16, b'u' u8, b'u' u16, b'u' u32, b'u' u64,
            b'i' i8, b'i' i16, b'i' i32, b'i' i64, b'b' NumpyBool)
    };
    (@ $array:expr, $type:ident, $body:expr; $($kind:literal $element:ty),+) => {{
        let dtype = $array.dtype();
        match dtype.kind() {
            $($kind if dtype.itemsize() == size_of::<$element>() => {
                type $type = $element;
                $body
            })+
            b'V' if is_bfloat16(&dtype) => {
                type $type = bf16;
                $body
            }
            _ => return Err(PyTypeError::new_err(format!("Arrays of {dtype} cannot be clustered."))),
        }
    }};
}

/// NumPy reports the bfloat16 type of ml_dtypes as two opaque bytes, so it is identified by name.
fn is_bfloat16(dtype: &Bound<PyArrayDescr>) -> bool {
    dtype.itemsize() == size_of::<bf16>() && dtype.typeobj().name().is_ok_and(|name| name == "bfloat16")
}

fn get_data_pointer(array: &UntypedArray) -> *const u8 {
    // SAFETY: the pointer is to a live NumPy array.
    unsafe { (*numpy::npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast_const().cast() }
}

/// Borrows the elements of `array` after validating its layout. `T` must be the array's element type.
fn view_as_slice<'a, T: Element>(array: &'a UntypedArray) -> PyResult<&'a [T]> {
    if array.is_empty() {
        return Ok(&[]);
    }
    let dtype = array.dtype();
    let has_native_layout = array.is_c_contiguous()
        && dtype.itemsize() == size_of::<T>()
        && dtype.is_native_byteorder() != Some(false);
    if !has_native_layout || !get_data_pointer(array).cast::<T>().is_aligned() {
        return Err(PyTypeError::new_err("Expected a contiguous, aligned array in native byte order."));
    }
    // SAFETY: `array` outlives the slice, its layout is validated above, and every bit pattern is a valid
    // `T`.
    Ok(unsafe { std::slice::from_raw_parts(get_data_pointer(array).cast(), array.len()) })
}

/// Borrows a two-dimensional `array` of any layout. `T` must be its element type.
fn view_as_strided<'a, T: Element>(array: &'a UntypedArray) -> PyResult<Strided<'a, T>> {
    let dtype = array.dtype();
    if dtype.itemsize() != size_of::<T>() {
        return Err(PyTypeError::new_err(format!(
            "Expected elements of {} bytes, got {dtype}.",
            size_of::<T>()
        )));
    }
    let shape = to_pair(array.shape())?;
    let strides = to_pair(array.strides())?;
    let swapped = dtype.is_native_byteorder() == Some(false);
    // SAFETY: `shape` and `strides` belong to `array`, which the result borrows, and its elements have the
    // size of `T`.
    Ok(unsafe { Strided::from_raw(get_data_pointer(array), shape, strides, swapped) })
}

impl InputRows<'_> {
    /// Returns the shard that holds `row` and the index in it, as text, if the rows are shards.
    pub fn describe_row(&self, row: usize) -> Option<String> {
        let Self::Chunked(chunks) = self else { return None };
        chunks.describe_row.as_ref()?.call1((row,)).ok()?.extract().ok()
    }

    pub fn is_f32(&self) -> bool {
        let values = match self {
            Self::Dense(values) | Self::Sparse(SparseRows { values, .. }) => Some(values),
            Self::Chunked(chunks) => chunks.parts.first(),
        };
        values.is_some_and(|values| values.dtype().kind() == b'f' && values.dtype().itemsize() == 4)
    }

    pub fn source(&self) -> PyResult<Box<dyn Source + '_>> {
        Ok(match self {
            Self::Dense(array) => with_element!(array, T => Box::new(view_as_strided::<T>(array)?)),
            Self::Chunked(chunks) => match chunks.parts.first() {
                None => return Err(PyTypeError::new_err("Expected at least one chunk, got 0.")),
                Some(_) if chunks.bfloat16 => chunks.source::<bf16>()?,
                Some(first) => with_element!(first, T => chunks.source::<T>()?),
            },
            Self::Sparse(SparseRows { starts, columns, values, width }) => {
                with_element!(values, T => match starts.dtype().itemsize() {
                    4 => Box::new(Csr::<T, i32>::new(*width, view_as_slice(starts)?, view_as_slice(columns)?, view_as_slice(values)?)?),
                    _ => Box::new(Csr::<T, i64>::new(*width, view_as_slice(starts)?, view_as_slice(columns)?, view_as_slice(values)?)?),
                })
            }
        })
    }
}

/// Converts `labels` to int32, the label dtype of scikit-learn, without a copy.
pub(super) fn to_labels_array(py: Python<'_>, labels: Vec<u32>) -> Bound<'_, PyArray1<i32>> {
    PyArray1::from_vec(py, bytemuck::cast_vec(labels))
}

/// Evaluates `$body` with `$float` aliased to `f32` if `$is_f32` is true, and otherwise to `f64`.
macro_rules! with_float {
    ($is_f32:expr, $float:ident => $body:expr) => {
        if $is_f32 {
            type $float = f32;
            $body
        } else {
            type $float = f64;
            $body
        }
    };
}
pub(super) use with_float;
