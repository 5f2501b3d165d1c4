//! Telling whether data is still what it was.

use std::path::Path;

use tenon_tensor::{Result, Tensor};

use super::{Dataset, Inputs, Targets};
use crate::parallel;

/// A CRC-32 of a list of byte strings. It shows accidents, not forgeries. Checkpoints store it, so it never changes.
#[derive(Clone, Default)]
pub struct Fingerprint(crc32fast::Hasher);

impl Fingerprint {
    /// Adds one string.
    pub fn add(&mut self, bytes: &[u8]) {
        self.add_number(bytes.len());
        self.0.update(bytes);
    }

    /// Adds a tensor's shape and elements.
    pub fn add_tensor(&mut self, tensor: &Tensor) {
        tensor.shape().iter().for_each(|&size| self.add_number(size));
        match tensor.as_strings() {
            Ok(texts) => texts.iter().for_each(|text| self.add(text.as_bytes())),
            Err(_) => self.add(tensor.bytes()),
        }
    }

    fn add_number(&mut self, number: usize) {
        self.0.update(&(number as u64).to_le_bytes());
    }

    /// Of all that has been added so far.
    pub fn finish(&self) -> u32 {
        self.0.clone().finalize()
    }
}

/// One that can't be read counts as empty, as it is skipped.
fn of_file(path: &Path) -> usize {
    crc32fast::hash(&std::fs::read(path).unwrap_or_default()) as usize
}

impl Dataset {
    /// Adds its samples' contents, in order, but not where they lie. `progress` gets the number of those done.
    #[doc(hidden)]
    pub fn add_to(
        &self,
        print: &mut Fingerprint,
        mut progress: impl FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        let (mut files, mut done) = (vec![[0; 2]; self.len()], 0);
        let read = |index| {
            [self.path(index), self.masks().map(|masks| masks.path(self.id(index)))]
                .map(|path| path.map_or(0, of_file))
        };
        parallel::for_each(if self.path(0).is_some() { self.len() } else { 0 }, read, |index, own| {
            (files[index], done) = (own, done + 1);
            progress(done)
        })?;
        for (&id, own) in self.ids.iter().zip(files) {
            print.add_number(self.groups.as_ref().map_or(0, |groups| groups[id]));
            match &*self.inputs {
                Inputs::Files(_) => own.into_iter().for_each(|file| print.add_number(file)),
                Inputs::Pictures(pictures) => print.add(&pictures[id].pixels),
                Inputs::Texts(texts) => print.add(texts[id].as_bytes()),
                Inputs::Arrays(_) => print.add_number(id),
            }
        }
        if let Inputs::Arrays(arrays) = &*self.inputs {
            arrays.iter().for_each(|(_, array)| print.add_tensor(array));
        }
        match &self.targets {
            Targets::Masks(masks) => print.add(masks.legend.ignored().unwrap_or_default().as_bytes()),
            _ => print.add_tensor(&self.targets(&Vec::from_iter(0..self.len()))?),
        }
        Ok(())
    }
}
