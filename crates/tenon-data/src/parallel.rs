//! Decoding many files at once.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use tenon_tensor::{Error, Result, error};

/// One for each core, up to a limit, since each holds a finished batch.
pub(crate) fn decoding_threads() -> usize {
    thread::available_parallelism().map_or(1, |cores| cores.get().min(8))
}

pub(crate) fn no_thread(cause: std::io::Error) -> Error {
    error!(Memory, "can't start a thread to read the data: {cause}")
}

/// Does `work` for each index below `count`. `report` gets the outcomes in any order, on the calling thread.
pub(crate) fn for_each<T: Send>(
    count: usize,
    work: impl Fn(usize) -> T + Sync,
    mut report: impl FnMut(usize, T) -> Result<()>,
) -> Result<()> {
    let (next, work) = (&AtomicUsize::new(0), &work);
    thread::scope(|scope| {
        let (sender, outcomes) = mpsc::channel();
        for sender in std::iter::repeat_n(sender, decoding_threads()) {
            let claims = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let worker = move || {
                let mut indices = claims.take_while(|&index| index < count);
                indices.try_for_each(|index| sender.send((index, work(index))).ok())
            };
            thread::Builder::new().spawn_scoped(scope, worker).map_err(no_thread)?;
        }
        outcomes.into_iter().try_for_each(|(index, outcome)| report(index, outcome))
    })
}
