//! What every edit needs: finding the way around a graph, and changing it without leaving loose ends.

mod constant;
mod editor;
mod layer;
mod links;
mod sizes;

pub(crate) use constant::{Constant, is_trainable, permutation, transpose};
pub(crate) use editor::Editor;
pub(crate) use layer::{Layer, LayerKind, Operand};
pub(crate) use links::Links;
pub(crate) use sizes::{Size, Sizes};
