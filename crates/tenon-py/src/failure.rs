//! Failures on either side of the border.

use pyo3::prelude::*;

pyo3::import_exception!(tenon._errors, Error);

/// An exception on its way to Python. Tenon's own errors become `tenon.Error`.
pub(crate) struct Failure(PyErr);

pub(crate) type Result<T> = std::result::Result<T, Failure>;

impl From<tenon::Error> for Failure {
    fn from(error: tenon::Error) -> Self {
        Self(Error::new_err(error.to_string()))
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

impl Failure {
    /// Names the argument that could not be converted.
    pub(crate) fn at(self, py: Python<'_>, place: impl std::fmt::Display) -> Self {
        match self.0.is_instance_of::<pyo3::exceptions::PyException>(py) {
            true => Self(Error::new_err(format!("{place}: {}", self.0.value(py)))),
            false => self,
        }
    }
}
