//! Building models from layers, and decoding with them.

mod decoder;
mod layer;
mod symbol;

pub(crate) use decoder::{Decoder, shift_right};
pub(crate) use layer::Layer;
pub(crate) use symbol::Symbol;
