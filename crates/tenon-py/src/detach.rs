//! Work that runs without the interpreter's lock, and still answers Ctrl-C.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use tenon_tensor::{ensure, error};

use crate::failure::Result;

/// Taking the interpreter's lock may mean waiting for another thread, so it is done rarely.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

thread_local! {
    /// When to look for signals again. Only threads that came from Python have a time.
    static NEXT_POLL: Cell<Option<Instant>> = const { Cell::new(None) };
    /// The exception that is stopping this thread's work.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Runs `work` while other Python threads do. An exception from [`attached`] replaces its result.
pub(crate) fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> tenon::Result<T> + Send) -> Result<T> {
    tenon_program::interrupt::install(poll);
    // Work that panicked may have left one.
    RAISED.take();
    let outer = NEXT_POLL.replace(Some(Instant::now() + POLL_INTERVAL));
    let result = py.detach(work);
    NEXT_POLL.set(outer);
    match RAISED.take() {
        Some(exception) => Err(exception.into()),
        None => Ok(result?),
    }
}

/// Calls back into Python from detached work, which an exception stops.
pub(crate) fn attached<T>(call: impl FnOnce(Python<'_>) -> Result<T>) -> tenon::Result<T> {
    Python::attach(call).map_err(|failure| {
        RAISED.set(Some(failure.into()));
        error!(Interrupted, "Python raised an exception")
    })
}

/// Runs Python's signal handlers, if it is time to.
pub(crate) fn poll() -> tenon::Result<()> {
    ensure!(RAISED.with_borrow(Option::is_none), Interrupted, "Python raised an exception");
    if NEXT_POLL.get().is_some_and(|due| Instant::now() >= due) {
        attached(|py| Ok(py.check_signals()?))?;
        NEXT_POLL.set(Some(Instant::now() + POLL_INTERVAL));
    }
    Ok(())
}
