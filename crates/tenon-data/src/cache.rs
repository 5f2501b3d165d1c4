//! Decoded pictures, kept while they fit a budget.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tenon_tensor::Result;

use crate::picture::{Fitted, Frame};

/// A sample's picture or mask, by its id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Picture(usize),
    Mask(usize),
}

/// Nothing is evicted: an epoch visits every picture once, so one picture is as good to keep as another.
pub(crate) struct Cache {
    budget: usize,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    frame: Option<Frame>,
    pictures: HashMap<Key, Arc<Fitted>>,
    bytes: usize,
}

impl Cache {
    pub fn new(budget: usize) -> Self {
        Self { budget, kept: Mutex::default() }
    }

    /// Another with the same budget.
    pub fn emptied(&self) -> Self {
        Self::new(self.budget)
    }

    /// What is kept under `key`, or else what `decode` gives.
    pub fn load(
        &self,
        key: Key,
        frame: Frame,
        decode: impl FnOnce() -> Result<Fitted>,
    ) -> Result<Arc<Fitted>> {
        if let Some(found) = self.kept_for(frame).pictures.get(&key) {
            return Ok(found.clone());
        }
        let fitted = Arc::new(decode()?);
        let mut kept = self.kept_for(frame);
        let bytes = kept.bytes + fitted.picture.pixels.len() + size_of::<Fitted>();
        if bytes <= self.budget && kept.pictures.insert(key, fitted.clone()).is_none() {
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
