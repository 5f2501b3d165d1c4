//! Finding broken pictures before a run starts.

use std::fmt;
use std::path::PathBuf;

use tenon_tensor::{Error, Result};

use crate::{Dataset, Preprocess, parallel};

/// A picture that could not be read.
#[derive(Clone, Debug)]
pub struct Broken {
    /// Its file.
    pub path: PathBuf,
    /// Names the file, the cause and the fix.
    pub error: Error,
}

impl fmt::Display for Broken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl Dataset {
    /// Decodes every picture file and mask, drops those that are broken, and returns them. It fails if all are.
    ///
    /// The pictures are kept for later loaders with the same size. `progress` gets the number done and the total,
    /// on the calling thread; an error from it stops the work.
    pub fn verify(
        &mut self,
        preprocess: &Preprocess,
        mut progress: impl FnMut(usize, usize) -> Result<()>,
    ) -> Result<Vec<Broken>> {
        if self.path(0).is_none() {
            return Ok(Vec::new());
        }
        preprocess.check()?;
        let (mut sound, mut broken) = (Vec::new(), Vec::new());
        let decode = |index| self.decoded(index, preprocess.frame()).map(drop);
        parallel::for_each(self.len(), decode, |index, outcome| {
            match outcome {
                Ok(()) => sound.push(index),
                Err(error) => broken.push(self.broken(index, error)),
            }
            progress(sound.len() + broken.len(), self.len())
        })?;
        broken.sort_by(|a, b| a.path.cmp(&b.path));
        if let (Some(first), true) = (broken.first(), sound.is_empty()) {
            return Err(first.error.clone().at(format!("none of the {} pictures can be read", self.len())));
        }
        *self = self.subset(sound);
        Ok(broken)
    }

    pub(crate) fn broken(&self, index: usize, error: Error) -> Broken {
        Broken { path: self.path(index).map(PathBuf::from).unwrap_or_default(), error }
    }
}
