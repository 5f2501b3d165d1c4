//! Open any ONNX model, cut it, train it, shrink it and ship it.
//!
//! ```no_run
//! use tenon::{Model, Session, Tensor};
//!
//! let session = Session::new(&Model::load("resnet18.onnx")?)?;
//! let outputs = session.run(Tensor::zeros(tenon::DType::F32, &[1, 3, 224, 224])?)?;
//! # Ok::<(), tenon::Error>(())
//! ```
//!
//! What this documentation shows is kept for good. What it hides serves the command and the Python package, and
//! may change at any time.

mod arrays;
mod backend;
mod bench;
mod cache;
pub mod data;
mod decoder;
mod device;
mod diff;
mod edit;
mod embed;
mod evaluate;
mod event;
mod export;
mod feeds;
mod finetune;
mod gradients;
mod host_primitives;
mod hub;
mod intake;
mod loss;
mod model;
mod mxnet;
pub mod nn;
mod nodes;
pub mod optim;
mod predict;
mod quantize;
mod ranks;
mod report;
mod runtime;
mod session;
mod simplify;
mod source;
mod splice;
mod statistics;
mod summary;
mod summed_head;
mod survey;
mod tap;
mod targets;
mod task;
mod text;
mod tokens;
mod trainer;
pub mod zoo;

pub use device::{Device, DeviceInfo, devices};
pub use diff::{Comparison, Diff, DiffOptions, Tolerance, diff, diff_recorded};
pub use evaluate::{Accuracy, ClassScore, EvaluateOptions, Evaluation, LabelScore, TargetScore, evaluate};
pub use event::{Event, Progress, Stage};
pub use export::{Export, ExportOptions, Io, Trial, export_c};
pub use feeds::Feeds;
pub use finetune::{FinetuneOptions, Finetuned, OptimizerKind, Plan, finetune};
pub use gradients::gradients;
pub use intake::ImageOptions;
pub use loss::{CrossEntropy, Loss};
pub use model::{Model, Port};
pub use mxnet::{MxnetCheckpoint, MxnetOptions};
pub use nodes::Node;
pub use predict::{Prediction, Predictor};
pub use quantize::{Calibration, QuantizeOptions, Quantized, QuantizedLayer, quantize};
pub use ranks::Ranks;
pub use session::{Session, SessionOptions};
pub use summary::Summary;
pub use targets::Targets;
pub use tenon_data::Task;
pub use tenon_model::{Dim, ValueType};
pub use tenon_tensor::{DType, Data, Element, Error, ErrorKind, Nested, Number, Result, Tensor};
pub use trainer::{Backward, Epoch, Fit, FitOptions, Memory, Milestone, Trainer, TrainerOptions};

/// What the command and the Python package need beyond the public interface.
#[doc(hidden)]
pub mod internal {
    pub use tenon_lower::operators;

    pub use crate::arrays::to_arrays;
    pub use crate::bench::{Bench, BenchOptions, Timing, bench};
    pub use crate::host_primitives::HostPrimitive;
    pub use crate::ranks::Transport;
    pub use crate::summary::{Constant, HeadSummary, Layer, Training};
    pub use crate::text::{printable, table, units};
}
