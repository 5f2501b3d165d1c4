//! Programs of primitives in SSA form, with concrete shapes.
//!
//! A [`Builder`] makes a [`Program`]; [`Builder::gradients`] differentiates it; [`passes`] simplify and
//! fuse it; [`plan`] lays its values out in one arena. [`reference`] runs it plainly, and is the oracle
//! for every back end.

mod builder;
mod gradient;
pub mod interrupt;
mod known;
pub mod ops;
pub mod passes;
pub mod plan;
mod program;
pub mod reference;
mod rounding;
mod texts;
mod value;

pub use builder::Builder;
pub use known::{Leaf, Oracle};
pub use ops::Op;
pub use program::{Instruction, Origin, Phase, Program, Source, ValueId, ValueInfo};
pub use texts::collect_texts;
pub use value::{Operand, Value};
