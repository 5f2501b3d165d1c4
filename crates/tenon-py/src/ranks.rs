//! MPI's collectives, through `mpi4py`.

use pyo3::prelude::*;
use pyo3::{ffi, intern};
use tenon::Ranks;
use tenon::internal::Transport;
use tenon_tensor::error;

use crate::detach::detached;
use crate::failure::Result;

/// An object of `tenon._ranks`.
struct Comm {
    object: Py<PyAny>,
    rank: usize,
    size: usize,
    machine: String,
}

/// Every rank must call it.
pub(crate) fn to_ranks(object: &Bound<'_, PyAny>) -> Result<Ranks> {
    let comm = Comm::new(object)?;
    detached(object.py(), || Ranks::over(comm))
}

/// All the processes that were started with this one.
#[cfg(feature = "command")]
pub(crate) fn world() -> tenon::Result<Ranks> {
    let comm = Python::attach(|py| {
        let comm = py.import("tenon._ranks").and_then(|module| Comm::new(&module.call_method0("world")?));
        comm.map_err(|error| error!(Unsupported, "{}", error.value(py)))
    });
    Ranks::over(comm?)
}

impl Comm {
    fn new(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (rank, size, machine) = object.getattr("place")?.extract()?;
        Ok(Self { object: object.clone().unbind(), rank, size, machine })
    }

    /// Calls `method` with views of the two buffers, which are not copied.
    fn call(&self, method: &str, input: &[u8], output: &mut [u8]) -> tenon::Result<()> {
        let called = Python::attach(|py| -> PyResult<()> {
            let view = |start: *mut u8, len: usize, access| {
                // SAFETY: the memory is borrowed for all of `call`, and `input` is only read. The methods keep
                // nothing, and both views are released before it returns, so that even a traceback can't reach it.
                unsafe {
                    Bound::from_owned_ptr_or_err(
                        py,
                        ffi::PyMemoryView_FromMemory(start.cast(), len as _, access),
                    )
                }
            };
            let views = [
                view(input.as_ptr().cast_mut(), input.len(), READ)?,
                view(output.as_mut_ptr(), output.len(), WRITE)?,
            ];
            let outcome = self.object.call_method1(py, method, (&views[0], &views[1])).map(drop);
            let released = views.map(|view| view.call_method0(intern!(py, "release")).map(drop));
            released.into_iter().fold(outcome, PyResult::and)
        });
        called.map_err(|cause| error!(Io, "MPI has failed: {cause}"))
    }
}

/// Python's `PyBUF_READ` and `PyBUF_WRITE`.
const READ: std::ffi::c_int = 0x100;
const WRITE: std::ffi::c_int = 0x200;

impl Transport for Comm {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn machine(&self) -> String {
        self.machine.clone()
    }

    fn broadcast(&self, bytes: &mut [u8]) -> tenon::Result<()> {
        self.call("broadcast", &[], bytes)
    }

    fn gather(&self, own: &[u8], all: &mut [u8]) -> tenon::Result<()> {
        self.call("gather", own, all)
    }

    fn exchange(&self, parts: &[u8], received: &mut [u8]) -> tenon::Result<()> {
        self.call("exchange", parts, received)
    }

    fn sum(&self, own: &[f32], total: &mut [f32]) -> tenon::Result<()> {
        self.call("sum", bytemuck::cast_slice(own), bytemuck::cast_slice_mut(total))
    }
}
