//! Decoded pictures, kept while they fit a budget.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tenon_tensor::Result;

use crate::picture::{Fitted, Frame, Picture};

/// Nothing is evicted: an epoch visits every picture once, so one picture is as good to keep as another.
pub(crate) struct Cache {
    budget: usize,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    frame: Option<Frame>,
    pictures: HashMap<usize, Arc<Fitted>>,
    bytes: usize,
}

impl Cache {
    pub fn new(budget: usize) -> Self {
        Self { budget, kept: Mutex::default() }
    }

    /// The picture at `path`, which is known as `id`.
    pub fn load(&self, id: usize, path: &Path, frame: Frame) -> Result<Arc<Fitted>> {
        if let Some(found) = self.kept_for(frame).pictures.get(&id) {
            return Ok(found.clone());
        }
        let fitted = Arc::new(frame.fit(&Picture::open(path)?));
        let mut kept = self.kept_for(frame);
        let bytes = kept.bytes + fitted.picture.pixels.len() + size_of::<Fitted>();
        if bytes <= self.budget && kept.pictures.insert(id, fitted.clone()).is_none() {
            kept.bytes = bytes;
        }
        Ok(fitted)
    }

    /// Forgets the pictures of any other frame.
    fn kept_for(&self, frame: Frame) -> MutexGuard<'_, Kept> {
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        if kept.frame != Some(frame) {
            *kept = Kept { frame: Some(frame), ..Kept::default() };
        }
        kept
    }
}
