//! The containers that ONNX puts around tensors.

use crate::{Result, Tensor, bail};

/// A tensor, or one of ONNX's containers of them. An optional that holds something is just that thing.
#[derive(Clone, Debug, PartialEq)]
pub enum Nested<T> {
    /// One tensor.
    Tensor(T),
    /// A list.
    Sequence(Vec<Nested<T>>),
    /// A vector of keys, and a vector with the value of each.
    Map(T, T),
    /// An optional that holds nothing.
    Empty,
}

/// What a model takes or gives.
pub type Data = Nested<Tensor>;

impl<T> From<T> for Nested<T> {
    fn from(tensor: T) -> Self {
        Self::Tensor(tensor)
    }
}

impl<T> Nested<T> {
    /// The tensor, or an error if it is a container.
    pub fn tensor(&self) -> Result<&T> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            Self::Sequence(_) => bail!(Model, "expected a tensor, but got a sequence"),
            Self::Map(..) => bail!(Model, "expected a tensor, but got a map"),
            Self::Empty => bail!(Model, "expected a tensor, but got an empty optional"),
        }
    }

    /// The tensors in it, in order.
    pub fn leaves(&self) -> Vec<&T> {
        match self {
            Self::Tensor(tensor) => vec![tensor],
            Self::Sequence(items) => items.iter().flat_map(Self::leaves).collect(),
            Self::Map(keys, values) => vec![keys, values],
            Self::Empty => Vec::new(),
        }
    }

    /// The same containers around other things, made in the order of [`leaves`](Self::leaves).
    pub fn try_map<U>(&self, convert: &mut impl FnMut(&T) -> Result<U>) -> Result<Nested<U>> {
        Ok(match self {
            Self::Tensor(tensor) => Nested::Tensor(convert(tensor)?),
            Self::Sequence(items) => {
                Nested::Sequence(items.iter().map(|item| item.try_map(convert)).collect::<Result<_>>()?)
            }
            Self::Map(keys, values) => Nested::Map(convert(keys)?, convert(values)?),
            Self::Empty => Nested::Empty,
        })
    }
}
