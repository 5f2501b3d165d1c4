//! The memory that a file will take once it is decoded. Two bytes can stand for a message of two thousand,
//! and the decoder has no way to fail when memory runs out.

use std::io::{self, BufReader, Read, Seek};

use crate::proto::{Attribute, Function, Graph, Node, SparseTensorProto, TensorProto, ValueInfo};

/// No file takes more for each of its bytes: an attribute takes at least two, and may get room for two.
pub(super) const MOST_PER_BYTE: usize = size_of::<Attribute>();

/// The decoder gives up there too.
const MAX_DEPTH: usize = 100;

/// What a field holds.
#[derive(Clone, Copy)]
enum Field {
    Model,
    Graph,
    Function,
    Node,
    Attribute,
    Tensor,
    Sparse,
    ValueInfo,
    Type,
    TensorType,
    Shape,
    /// Anything else, with about how many bytes each of its own takes.
    Opaque(usize),
}

impl Field {
    fn inner(self, tag: u64) -> Self {
        match (self, tag) {
            (Self::Model, 7) | (Self::Attribute, 6 | 11) => Self::Graph,
            (Self::Model, 25) => Self::Function,
            (Self::Graph, 1) | (Self::Function, 7) => Self::Node,
            (Self::Node, 5) | (Self::Function, 11) => Self::Attribute,
            (Self::Graph, 5) | (Self::Attribute, 5 | 10) => Self::Tensor,
            (Self::Graph, 11..=13) | (Self::Function, 12) => Self::ValueInfo,
            (Self::ValueInfo, 2) | (Self::Attribute, 14 | 15) => Self::Type,
            (Self::Type, 1 | 8) => Self::TensorType,
            (Self::TensorType, 2) => Self::Shape,
            (Self::Type, _) => Self::Opaque(64),
            (Self::Graph, 15) | (Self::Attribute, 22 | 23) => Self::Sparse,
            (Self::Sparse, 1 | 2) => Self::Tensor,
            _ => Self::Opaque(1),
        }
    }

    fn size(self) -> usize {
        match self {
            Self::Graph => size_of::<Graph>(),
            Self::Function => size_of::<Function>(),
            Self::Node => size_of::<Node>(),
            Self::Attribute => size_of::<Attribute>(),
            Self::Tensor => size_of::<TensorProto>(),
            Self::Sparse => size_of::<SparseTensorProto>(),
            Self::ValueInfo | Self::Type => size_of::<ValueInfo>(),
            _ => 64,
        }
    }
}

struct Scan<R> {
    source: BufReader<R>,
    at: u64,
    bytes: usize,
}

/// About how many bytes the `len` bytes of a model will take. It reads no weights.
pub(super) fn of(source: impl Read + Seek, len: u64) -> usize {
    let mut scan = Scan { source: BufReader::new(source), at: 0, bytes: 0 };
    // The decoder stops at the same damage, and says what it is.
    _ = scan.message(Field::Model, len, 0);
    scan.bytes
}

impl<R: Read + Seek> Scan<R> {
    fn message(&mut self, outer: Field, end: u64, depth: usize) -> io::Result<()> {
        while self.at < end {
            let key = self.number()?;
            let (field, len) = match key % 8 {
                0 => (None, self.number().map(|_| 0)?),
                1 => (None, 8),
                2 => (Some(outer.inner(key / 8)), self.number()?),
                5 => (None, 4),
                _ => (None, 0),
            };
            if self.at.saturating_add(len) > end || depth > MAX_DEPTH {
                return Err(io::ErrorKind::InvalidData.into());
            }
            // A list that grows has room for up to twice its items.
            self.bytes = self.bytes.saturating_add(2 * field.map_or(size_of::<u64>(), Field::size));
            match field.unwrap_or(Field::Opaque(0)) {
                Field::Opaque(factor) => {
                    self.bytes = self.bytes.saturating_add(factor.saturating_mul(len as usize));
                    self.source.seek_relative(len as i64)?;
                    self.at += len;
                }
                inner => self.message(inner, self.at + len, depth + 1)?,
            }
        }
        Ok(())
    }

    fn number(&mut self) -> io::Result<u64> {
        let (mut number, mut byte) = (0, [0]);
        for shift in (0..64).step_by(7) {
            self.source.read_exact(&mut byte)?;
            self.at += 1;
            number |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                break;
            }
        }
        Ok(number)
    }
}
