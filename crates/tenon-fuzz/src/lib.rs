//! What is fuzzed, and how its inputs are changed. `cargo fuzz` and this crate's own seeded runner share it.
//!
//! To fuzz something else, write a [`Target`] in `targets/` and add it to [`TARGETS`].

mod mutate;
mod targets;
mod verdict;

use std::path::Path;

pub use targets::TARGETS;
use tenon_tensor::Result;
pub use tenon_tensor::Rng;
pub use verdict::Verdict;

/// One way for untrusted bytes to enter Tenon.
pub struct Target {
    /// What the scripts call it.
    pub name: &'static str,
    /// Valid inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Changes an input a little. It may borrow from a second one.
    pub mutate: fn(&[u8], &[u8], &mut Rng) -> Vec<u8>,
    /// Does with an input what a user would. It may write into the folder.
    run: fn(&[u8], &Path) -> Result<()>,
}

impl Target {
    /// The target called `name`.
    pub fn named(name: &str) -> Option<&'static Self> {
        TARGETS.iter().find(|target| target.name == name)
    }

    /// What Tenon makes of `input`.
    pub fn judge(&self, input: &[u8]) -> Verdict {
        let folder = tempfile::tempdir().expect("there is a folder for temporary files");
        verdict::of(|| (self.run)(input, folder.path()))
    }
}
