//! Aligned, zeroed memory.

use bytemuck::Pod;
use bytes::Bytes;

use crate::{Result, admit, error};

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;

/// Zeroed bytes that start on a cache line. Pages cost nothing until they are written.
#[derive(Default)]
pub struct Buffer {
    words: Vec<u64>,
    start: usize,
    len: usize,
}

impl Buffer {
    /// Allocates `len` bytes, or fails without aborting if there is no memory to write them all.
    pub fn zeroed(len: usize) -> Result<Self> {
        admit(len)?;
        Self::unwritten(len)
    }

    /// Zeros that will only be read, and so take addresses but no memory.
    pub(crate) fn unwritten(len: usize) -> Result<Self> {
        let words: Vec<u64> = len
            .checked_add(ALIGNMENT)
            .and_then(|padded| bytemuck::allocation::try_zeroed_vec(padded.div_ceil(8)).ok())
            .ok_or_else(|| error!(Memory, "can't allocate {len} bytes"; "use a smaller batch or input"))?;
        let start = words.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Ok(Self { words, start, len })
    }

    /// Allocates a copy of `bytes`.
    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut buffer = Self::zeroed(bytes.len())?;
        buffer.as_mut_slice().copy_from_slice(bytes);
        Ok(buffer)
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The whole elements of type `T` that it holds.
    pub fn as_slice<T: Pod>(&self) -> &[T] {
        let bytes: &[u8] = bytemuck::cast_slice(&self.words);
        bytemuck::cast_slice(&bytes[self.start..][..self.len - self.len % size_of::<T>()])
    }

    /// The whole elements of type `T` that it holds, for writing.
    pub fn as_mut_slice<T: Pod>(&mut self) -> &mut [T] {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.words);
        bytemuck::cast_slice_mut(&mut bytes[self.start..][..self.len - self.len % size_of::<T>()])
    }

    /// Freezes it for sharing, without a copy.
    pub fn into_bytes(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self.as_slice()
    }
}
