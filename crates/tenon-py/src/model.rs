//! Models.

use std::path::PathBuf;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use tenon::{Dim, Port, ValueType};

use crate::detach::detached;
use crate::failure::Result;
use crate::values::to_dict;

#[pyclass(frozen, module = "tenon._native")]
pub(crate) struct Model(pub(crate) tenon::Model);

/// A name, the whole type in words, and a tensor's element type and shape.
type PortFields = (String, String, Option<&'static str>, Option<Vec<Py<PyAny>>>);

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> Result<Self> {
        detached(py, || tenon::Model::load(path)).map(Self)
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, bytes: &[u8]) -> Result<Self> {
        detached(py, || tenon::Model::from_bytes(bytes)).map(Self)
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        detached(py, || self.0.save(path))
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &detached(py, || self.0.to_bytes())?))
    }

    fn inputs(&self, py: Python<'_>) -> PyResult<Vec<PortFields>> {
        self.0.inputs().into_iter().map(|port| fields(py, port)).collect()
    }

    fn outputs(&self, py: Python<'_>) -> PyResult<Vec<PortFields>> {
        self.0.outputs().into_iter().map(|port| fields(py, port)).collect()
    }

    fn metadata(&self) -> Vec<(&str, &str)> {
        self.0.metadata().collect()
    }

    fn parameters<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        to_dict(py, detached(py, || self.0.parameters())?.iter().map(|(name, tensor)| (name, tensor)))
    }
}

fn fields(py: Python<'_>, Port { name, ty, .. }: Port) -> PyResult<PortFields> {
    let ValueType::Tensor { dtype, shape } = &ty else { return Ok((name, ty.to_string(), None, None)) };
    let size = |dim: &Dim| match dim {
        Dim::Fixed(size) => size.into_py_any(py),
        Dim::Named(name) => name.into_py_any(py),
        Dim::Unknown => Ok(py.None()),
    };
    let shape = shape.as_ref().map(|dims| dims.iter().map(size).collect()).transpose()?;
    Ok((name, ty.to_string(), Some(dtype.name()), shape))
}
