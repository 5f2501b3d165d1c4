//! Tells a proper error from a fault, even a fault that Tenon caught and turned into an error.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use tenon_tensor::{ErrorKind, Result, ensure};

/// A changed model may well be slow. It is then stopped as by Ctrl-C, and hangs only if it doesn't answer.
const PATIENCE: Duration = Duration::from_millis(500);

static FIRST_FAULT: Mutex<Option<String>> = Mutex::new(None);
static STARTED: Mutex<Option<Instant>> = Mutex::new(None);

/// What came of one input.
pub enum Verdict {
    /// It was used to the end.
    Accepted,
    /// It was turned down, with this message.
    Refused(String),
    /// Something panicked, on whichever thread, or gave an internal error.
    Fault(String),
}

fn note(fault: String) {
    FIRST_FAULT.lock().unwrap().get_or_insert(fault);
}

fn poll() -> Result<()> {
    let is_early = STARTED.lock().unwrap().is_none_or(|started| started.elapsed() < PATIENCE);
    ensure!(is_early, Interrupted, "it takes too long");
    Ok(())
}

/// Looks at the result of a step that later steps can do without.
pub(crate) fn attempt<T>(result: Result<T>) -> Option<T> {
    if let Some(error) = result.as_ref().err().filter(|error| error.kind() == ErrorKind::Internal) {
        note(format!("internal error: {}", error.message()));
    }
    result.ok()
}

pub(crate) fn of(work: impl FnOnce() -> Result<()>) -> Verdict {
    static HOOKS: Once = Once::new();
    HOOKS.call_once(|| {
        // A hook sees a panic before anything can catch it.
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            note(panic.to_string().replace('\n', " "));
            earlier(panic);
        }));
        tenon_program::interrupt::install(poll);
    });
    *STARTED.lock().unwrap() = Some(Instant::now());
    let result = panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or(Ok(()));
    *STARTED.lock().unwrap() = None;
    attempt(result.clone());
    match (FIRST_FAULT.lock().unwrap().take(), result) {
        (Some(fault), _) => Verdict::Fault(fault),
        (None, Ok(())) => Verdict::Accepted,
        (None, Err(error)) => Verdict::Refused(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use tenon_tensor::error;

    use super::*;

    #[test]
    fn a_caught_panic_and_an_internal_error_are_faults() {
        let caught = || std::thread::spawn(|| panic!("lost")).join().map_err(|_| error!(Input, "damaged"));
        assert!(matches!(of(caught), Verdict::Fault(fault) if fault.contains("lost")));
        assert!(matches!(of(|| Err(error!(Internal, "missing"))), Verdict::Fault(_)));
        assert!(matches!(of(|| Err(error!(Input, "damaged"))), Verdict::Refused(_)));
        assert!(matches!(of(|| Ok(())), Verdict::Accepted));
    }
}
