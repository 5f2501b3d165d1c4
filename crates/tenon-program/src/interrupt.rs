//! Lets the program that embeds Tenon stop a long run, as Python does on Ctrl-C.

use std::sync::OnceLock;

use tenon_tensor::Result;

static CHECK: OnceLock<fn() -> Result<()>> = OnceLock::new();

/// Has `check` called often, on the thread that asked for the work. Only the first call counts.
pub fn install(check: fn() -> Result<()>) {
    CHECK.get_or_init(|| check);
}

/// Fails if the work should stop. It is called only where stopping leaves the weights whole.
pub fn check() -> Result<()> {
    CHECK.get().map_or(Ok(()), |check| check())
}
