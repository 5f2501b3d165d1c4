//! The ONNX graph, kept faithfully: reading, checking, editing and writing it.

mod file;
mod model;
mod node;
mod order;
pub mod proto;
mod storage;
mod types;
mod weights;

pub use model::Model;
pub use proto::{Attribute, Function, Graph, Node, Opset, TensorProto, ValueInfo};
pub use types::{Dim, ValueType};
