//! Immutable, shared, dense tensors.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use crate::shape::checked_len;
use crate::{Buffer, DType, Element, Result, bail, ensure, room_for};

/// An element type and a shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    /// The type of each element.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Vec<usize>,
}

impl TensorType {
    /// Pairs a type with a shape.
    pub fn new(dtype: DType, shape: impl Into<Vec<usize>>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether some axis has size zero.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The bytes that such a tensor takes in memory.
    pub fn byte_len(&self) -> usize {
        self.len() * self.dtype.size()
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape)
    }
}

/// A dense row-major array. It never changes, so clones share their memory.
///
/// Equality compares bits, so a NaN equals itself.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tensor {
    ty: TensorType,
    /// Aligned for the element type; empty for strings.
    bytes: Bytes,
    strings: Option<Arc<[String]>>,
}

impl Tensor {
    /// Copies `values` into a tensor of the given shape.
    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, Buffer::copy_of(bytemuck::cast_slice(values))?.into_bytes())
    }

    /// A tensor of zeros, or of empty strings.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        if dtype == DType::String {
            let len = checked_len(shape)?;
            let mut strings = room_for(len)?;
            strings.resize(len, String::new());
            return Self::from_strings(shape, strings);
        }
        Self::from_bytes(dtype, shape, Buffer::unwritten(checked_len(shape)? * dtype.size())?.into_bytes())
    }

    /// Allocates zeros and lets `fill` write them, viewed as `T`, before they are frozen.
    pub fn build<T: bytemuck::Pod>(
        dtype: DType,
        shape: &[usize],
        fill: impl FnOnce(&mut [T]) -> Result<()>,
    ) -> Result<Self> {
        let mut buffer = Buffer::zeroed(checked_len(shape)? * dtype.size())?;
        fill(buffer.as_mut_slice())?;
        Self::from_bytes(dtype, shape, buffer.into_bytes())
    }

    /// Wraps native-endian elements, copying them only if they are misaligned.
    ///
    /// A type narrower than a byte has one element in the low bits of each byte.
    pub fn from_bytes(dtype: DType, shape: &[usize], mut bytes: Bytes) -> Result<Self> {
        ensure!(dtype != DType::String, Input, "strings can't be made from raw bytes");
        let ty = TensorType::new(dtype, shape);
        let needed = checked_len(shape)? * dtype.size();
        ensure!(bytes.len() == needed, Shape, "{ty} needs {needed} bytes, but {} were given", bytes.len());
        if !bytes.as_ptr().addr().is_multiple_of(dtype.size().min(8)) {
            bytes = Buffer::copy_of(&bytes)?.into_bytes();
        }
        Ok(Self { ty, bytes, strings: None })
    }

    /// A tensor of text.
    pub fn from_strings(shape: &[usize], strings: Vec<String>) -> Result<Self> {
        let (needed, given) = (checked_len(shape)?, strings.len());
        ensure!(given == needed, Shape, "the shape {shape:?} needs {needed} strings, but {given} were given");
        let ty = TensorType::new(DType::String, shape);
        Ok(Self { ty, bytes: Bytes::new(), strings: Some(strings.into()) })
    }

    /// Its element type and shape.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// The type of each element.
    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.ty.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.ty.len()
    }

    /// Whether some axis has size zero.
    pub fn is_empty(&self) -> bool {
        self.ty.is_empty()
    }

    /// Its memory, as [`from_bytes`](Self::from_bytes) takes it.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Its elements, which must be of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        ensure!(self.dtype() == T::DTYPE, Input, "expected {}, but got {}", T::DTYPE, self.ty);
        Ok(self.view())
    }

    /// Its elements, which must be strings.
    pub fn as_strings(&self) -> Result<&[String]> {
        match &self.strings {
            Some(strings) => Ok(strings),
            None => bail!(Input, "expected strings, but got {}", self.ty),
        }
    }

    /// The same elements under another shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        ensure!(checked_len(shape)? == self.len(), Shape, "can't reshape {:?} to {shape:?}", self.shape());
        Ok(Self { ty: TensorType::new(self.dtype(), shape), ..self.clone() })
    }

    /// Its memory as a type of the element's size.
    pub(crate) fn view<T: bytemuck::Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&self.bytes)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.ty)?;
        match (self.len() <= 16).then(|| (self.as_strings(), self.to_vec::<f64>())) {
            Some((Ok(strings), _)) => write!(f, " {strings:?}"),
            Some((_, Ok(numbers))) => write!(f, " {numbers:?}"),
            _ => Ok(()),
        }
    }
}
