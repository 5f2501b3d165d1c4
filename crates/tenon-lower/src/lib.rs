//! Turns ONNX operators into primitives. This is the only place that knows what an operator means, and so
//! the only source of shape rules.
//!
//! Lowering is partial evaluation. Shapes are concrete, so shape arithmetic folds away; sequences and
//! optionals exist only while it runs; and what steers the graph (a branch, a trip count, a shape that
//! depends on data) is computed as soon as it is needed.

mod arity;
mod attributes;
mod engine;
mod frame;
mod lowerer;
mod node;
mod ops;
mod prepared;
mod table;

pub use lowerer::{BatchStatistics, Lowered, Lowerer, Request};
pub use ops::conv_weight_order;
pub use table::operators;

/// What a name in a graph stands for while it is lowered.
pub type Item<'g> = tenon_tensor::Nested<tenon_program::Value<'g>>;
