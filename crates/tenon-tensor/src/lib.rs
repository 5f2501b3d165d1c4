//! The vocabulary that every Tenon crate shares: element types, shapes, tensors and errors.

mod buffer;
mod convert;
mod dtype;
mod error;
pub mod file;
mod headroom;
pub mod minifloat;
mod nested;
mod random;
pub mod shape;
mod tensor;

pub use buffer::Buffer;
pub use convert::Number;
pub use dtype::{DType, Element};
pub use error::{Context, Error, ErrorKind, Result};
pub use half::{bf16, f16};
pub use headroom::{Headroom, admit, room_for};
pub use nested::{Data, Nested};
pub use random::Rng;
pub use tensor::{Tensor, TensorType};
