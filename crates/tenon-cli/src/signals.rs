//! Ctrl-C and SIGTERM end the command at once, except while it has work to save.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};
use tenon_tensor::{Result, ensure};

struct Flags {
    ends_at_once: Arc<AtomicBool>,
    /// The signal that has come, or 0.
    caught: Arc<AtomicUsize>,
}

static FLAGS: LazyLock<Flags> = LazyLock::new(|| {
    let flags = Flags { ends_at_once: Arc::new(true.into()), caught: Arc::default() };
    for signal in [SIGINT, SIGTERM] {
        // These run in order. Where they can't be installed, the signal does what it always did.
        let _ = flag::register_conditional_default(signal, flags.ends_at_once.clone())
            .and_then(|_| flag::register_usize(signal, flags.caught.clone(), signal as usize));
    }
    // A second Ctrl-C is meant. A second SIGTERM is often only a launcher passing on the first.
    let _ = flag::register(SIGINT, flags.ends_at_once.clone());
    flags
});

/// While one exists, a signal is only noted.
pub(crate) struct Deferral;

impl Deferral {
    pub(crate) fn new() -> Self {
        FLAGS.ends_at_once.store(false, Ordering::SeqCst);
        Self
    }

    /// Fails once a signal has come.
    pub(crate) fn check(&self) -> Result<()> {
        ensure!(FLAGS.caught.load(Ordering::SeqCst) == 0, Interrupted, "training was stopped");
        Ok(())
    }
}

impl Drop for Deferral {
    fn drop(&mut self) {
        FLAGS.ends_at_once.store(true, Ordering::SeqCst);
    }
}

/// Dies of the signal that was noted, if one was, so that a shell's loop ends too.
pub(crate) fn obey() {
    if let Some(signal @ 1..) = LazyLock::get(&FLAGS).map(|flags| flags.caught.load(Ordering::SeqCst)) {
        let _ = low_level::emulate_default_handler(signal as i32);
    }
}
