//! Open any ONNX model, cut it, train it, shrink it and ship it.
//!
//! ```no_run
//! use tenon::{Model, Session, Tensor};
//!
//! let session = Session::new(&Model::load("resnet18.onnx")?)?;
//! let outputs = session.run(Tensor::zeros(tenon::DType::F32, &[1, 3, 224, 224])?)?;
//! # Ok::<(), tenon::Error>(())
//! ```

mod arrays;
mod bench;
mod cache;
mod diff;
mod edit;
mod feeds;
mod gradients;
mod loss;
mod model;
pub mod optim;
mod runtime;
mod session;
mod summary;
mod survey;
#[doc(hidden)]
pub mod text;
mod trainer;

pub use arrays::to_arrays;
pub use bench::{Bench, BenchOptions, Timing, bench};
pub use diff::{Comparison, Diff, DiffOptions, Tolerance, diff, diff_recorded};
pub use feeds::Feeds;
pub use gradients::gradients;
pub use loss::{CrossEntropy, Loss};
pub use model::{Model, Port};
pub use session::{Session, SessionOptions};
pub use summary::{Constant, HeadSummary, Layer, Summary, Training};
pub use tenon_model::{Dim, ValueType};
pub use tenon_tensor::{DType, Data, Element, Error, ErrorKind, Nested, Number, Result, Tensor};
pub use trainer::{Backward, Trainer, TrainerOptions};
