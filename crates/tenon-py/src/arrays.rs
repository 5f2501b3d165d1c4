//! Tensors to and from NumPy's arrays. Both ways copy, so neither side can change the other's.

use numpy::{PyArray1, PyArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PyTuple};
use tenon::{DType, Tensor};
use tenon_tensor::error;

use crate::failure::Result;

/// The Python side, which leaves NumPy's many layouts to NumPy.
fn helpers(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    Ok(MODULE.get_or_try_init(py, || py.import("tenon._arrays").map(Bound::unbind))?.bind(py))
}

/// Anything array-like. Python's own numbers, which have no width, take the `wanted` type.
pub(crate) fn to_tensor(value: &Bound<'_, PyAny>, wanted: Option<DType>) -> Result<Tensor> {
    let py = value.py();
    let parts = helpers(py)?.call_method1(intern!(py, "take_apart"), (value, wanted.map(DType::name)))?;
    let (name, shape, elements): (String, Vec<usize>, Bound<'_, PyAny>) = parts.extract()?;
    let dtype = DType::from_name(&name).ok_or_else(|| error!(Input, "ONNX has no tensors of {name}"))?;
    if dtype == DType::String {
        return Ok(Tensor::from_strings(&shape, elements.extract()?)?);
    }
    let bytes = as_bytes(elements)?.try_readonly().map_err(PyErr::from)?;
    let bytes = bytes.as_slice().map_err(PyErr::from)?;
    Ok(Tensor::from_bytes(dtype, &shape, tenon_tensor::Buffer::copy_of(bytes)?.into_bytes())?)
}

pub(crate) fn to_array<'py>(py: Python<'py>, tensor: &Tensor) -> Result<Bound<'py, PyAny>> {
    let shape = PyTuple::new(py, tensor.shape())?;
    if let Ok(strings) = tensor.as_strings() {
        return Ok(helpers(py)?.call_method1(intern!(py, "text"), (PyList::new(py, strings)?, shape))?);
    }
    let blank = helpers(py)?.call_method1(intern!(py, "blank"), (tensor.dtype().name(), shape))?;
    let (array, memory): (Bound<'py, PyAny>, Bound<'py, PyAny>) = blank.extract()?;
    let mut memory = as_bytes(memory)?.try_readwrite().map_err(PyErr::from)?;
    memory.as_slice_mut().map_err(PyErr::from)?.copy_from_slice(tensor.bytes());
    Ok(array)
}

fn as_bytes(array: Bound<'_, PyAny>) -> PyResult<Bound<'_, PyArray1<u8>>> {
    Ok(array.cast_into()?)
}
