//! A file as a protobuf buffer, so that weights are read once, into the memory where they stay.

use std::io::Read;

use bytes::{Buf, Bytes};
use tenon_tensor::{Buffer, Error, Result, error};

const WINDOW: usize = 1 << 16;

/// [`Buf`] has no way to fail. After a failure this gives zeros, which are no valid field, and
/// [`finish`](Self::finish) gives the error.
pub(super) struct Reader<R> {
    source: R,
    window: Vec<u8>,
    /// How much of the window has been consumed. It is less than the whole while any bytes remain.
    used: usize,
    /// The bytes of the source that lie beyond the window.
    unread: usize,
    failure: Option<Error>,
}

impl<R: Read> Reader<R> {
    pub(super) fn new(source: R, len: usize) -> Self {
        let mut reader = Self { source, window: Vec::new(), used: 0, unread: len, failure: None };
        reader.refill();
        reader
    }

    pub(super) fn finish(self) -> Result<()> {
        self.failure.map_or(Ok(()), Err)
    }

    fn refill(&mut self) {
        let mut window = std::mem::take(&mut self.window);
        window.resize(self.unread.min(WINDOW), 0);
        self.read_into(&mut window);
        (self.window, self.used) = (window, 0);
    }

    fn read_into(&mut self, target: &mut [u8]) {
        self.unread -= target.len();
        if self.failure.is_none() {
            self.failure =
                self.source.read_exact(target).err().map(|cause| error!(Io, "can't read it: {cause}"));
        }
        if self.failure.is_some() {
            target.fill(0);
        }
    }
}

impl<R: Read> Buf for Reader<R> {
    fn remaining(&self) -> usize {
        self.window.len() - self.used + self.unread
    }

    fn chunk(&self) -> &[u8] {
        &self.window[self.used..]
    }

    fn advance(&mut self, count: usize) {
        self.used += count.min(self.remaining());
        while self.used >= self.window.len() && self.unread > 0 {
            let beyond = self.used - self.window.len();
            self.refill();
            self.used = beyond;
        }
    }

    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        let len = len.min(self.remaining());
        let mut buffer = match Buffer::zeroed(len) {
            Ok(buffer) => buffer,
            Err(failure) => {
                self.failure.get_or_insert(failure.help("the model needs more memory than is free"));
                self.advance(len);
                return Bytes::new();
            }
        };
        let (buffered, rest) = buffer.as_mut_slice().split_at_mut(len.min(self.chunk().len()));
        buffered.copy_from_slice(&self.chunk()[..buffered.len()]);
        self.read_into(rest);
        self.advance(buffered.len());
        buffer.into_bytes()
    }
}
