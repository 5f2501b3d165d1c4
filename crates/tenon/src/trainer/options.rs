//! What a trainer is told.

use tenon_tensor::Tensor;

use crate::optim::{Optimizer, Schedule};
use crate::{Loss, Memory, Targets};

/// How a [`Trainer`](super::Trainer) trains.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TrainerOptions {
    /// What is minimised, for the first output.
    pub loss: Loss,
    /// In place of `loss`: one for each of some outputs, by name. Their weighted sum is minimised.
    pub losses: Option<Vec<(String, Loss)>>,
    /// What an output's loss is multiplied by, if not 1.
    pub loss_weights: Vec<(String, f64)>,
    /// The axis of an output that the classes run along: by default the last, or axis 1 after a convolution.
    pub class_axis: Option<i64>,
    /// The outputs that have a `class_axis` of their own.
    pub class_axes: Vec<(String, i64)>,
    /// How the weights change.
    pub optimizer: Optimizer,
    /// How the learning rate changes.
    pub schedule: Option<Schedule>,
    /// Before an update, the gradients are scaled down together until their norm is at most this.
    pub clip_norm: Option<f64>,
    /// Before an update, and before `clip_norm`, each element of a gradient is cut off at this size.
    pub clip_value: Option<f64>,
    /// What stays as it is: `backbone` for all but the head, or patterns for the names of weights or of
    /// their nodes, such as `layer1` or `*.bias`. A frozen batch norm uses its stored statistics.
    pub freeze: Vec<String>,
    /// Patterns for constants that are to be trained although they don't look like weights.
    pub also_train: Vec<String>,
    /// Makes every batch norm use its stored statistics, and leave them alone.
    pub freeze_statistics: bool,
    /// Makes a running variance follow the batch's own, as ONNX defines it, and not the unbiased one as in PyTorch.
    pub biased_variance: bool,
    /// How much of the forward pass is kept for the backward pass.
    pub memory: Memory,
    /// What Dropout's random numbers follow from.
    pub seed: u64,
    /// How many threads to compute on; by default, one for each core.
    pub threads: Option<usize>,
    /// Where to compute.
    pub device: crate::Device,
    /// The processes that train together. Each makes the same calls, with its own share of every batch, except
    /// that [`fit`](super::Trainer::fit) deals out a dataset itself. They start from rank 0's weights and seed.
    pub ranks: Option<crate::Ranks>,
}

/// Where a backward pass starts, and what it returns. With both targets and gradients, their effects add up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Backward {
    /// The targets of the trainer's losses. An output that is given a gradient needs none.
    pub targets: Option<Targets>,
    /// The caller's own gradients, by the name of their output.
    pub output_gradients: Vec<(String, Tensor)>,
    /// The inputs and parameters whose gradients are returned.
    pub wrt: Vec<String>,
    /// Whether the pass adds to the parameters' gradients, as it does by default.
    pub accumulate: bool,
}

impl Default for Backward {
    fn default() -> Self {
        Self { targets: None, output_gradients: Vec::new(), wrt: Vec::new(), accumulate: true }
    }
}
