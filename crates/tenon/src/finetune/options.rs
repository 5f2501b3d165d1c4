//! What a user may decide about fine-tuning.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use tenon_data::Augment;
use tenon_tensor::{Error, Result, bail, ensure};

use crate::optim::{Adam, Optimizer, Sgd};
use crate::{ImageOptions, Loss, Memory, Ranks};

/// How [`finetune`](crate::finetune) trains. Whatever is left out is chosen from the model and the data.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FinetuneOptions {
    /// How pictures are prepared.
    pub image: ImageOptions,
    /// How many times to go through the data. With 0, only the head is fitted.
    pub epochs: Option<usize>,
    /// The samples in a step, over all ranks.
    pub batch_size: Option<usize>,
    /// The learning rate at the end of the warm-up.
    pub lr: Option<f64>,
    /// How gradients change the weights.
    pub optimizer: OptimizerKind,
    /// What is minimised.
    pub loss: Option<Loss>,
    /// What stays as it is, as for a [trainer](crate::TrainerOptions::freeze).
    pub freeze: Vec<String>,
    /// Random changes to pictures.
    pub augment: Option<Augment>,
    /// The share of each class to validate on, if the data has no validation part.
    pub val_split: Option<f64>,
    /// How much a step keeps for its backward pass. A size also bounds the cache of decoded pictures.
    pub memory: Memory,
    /// Decides the split, the order, the augmentation and Dropout.
    pub seed: u64,
    /// How many threads to compute on; by default, one for each core.
    pub threads: Option<usize>,
    /// Where to compute.
    pub device: crate::Device,
    /// Where the run is saved after each epoch, every few minutes, and when `watch` stops it with
    /// [`Interrupted`](crate::ErrorKind::Interrupted). The file stays, for the caller to remove once the model is safe.
    pub checkpoint: Option<PathBuf>,
    /// The longest time between two checkpoints; by default three minutes.
    pub checkpoint_every: Option<Duration>,
    /// Whether to go on from `checkpoint`, if it exists.
    pub resume: bool,
    /// The processes that train together. Each is given the same model, data and options, and gets the same result.
    pub ranks: Option<Ranks>,
}

impl FinetuneOptions {
    /// Whether this process writes the files: it is alone, or rank 0.
    #[doc(hidden)]
    pub fn is_first_rank(&self) -> bool {
        self.ranks.as_ref().is_none_or(|ranks| ranks.rank() == 0)
    }

    pub(super) fn rank_count(&self) -> usize {
        self.ranks.as_ref().map_or(1, Ranks::size)
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(self.batch_size != Some(0), Input, "the batch size is 0"; "give at least 1");
        ensure!(!self.resume || self.checkpoint.is_some(), Input, "there is nothing to resume from"; "name the `checkpoint`");
        let lr = self.lr.unwrap_or(1.0);
        ensure!(lr > 0.0 && lr.is_finite(), Input, "the learning rate is {lr}"; "give a number above 0, such as 1e-4");
        let share = self.val_split.unwrap_or(0.0);
        ensure!((0.0..1.0).contains(&share), Input, "the validation split is {share}"; "give a number from 0 to below 1, such as 0.1");
        Ok(())
    }
}

/// An [`Optimizer`] with the usual settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OptimizerKind {
    /// With a momentum of 0.9.
    Sgd,
    /// With no weight decay.
    Adam,
    /// With a weight decay of 0.01.
    #[default]
    AdamW,
}

impl OptimizerKind {
    pub(super) fn at(self, lr: f64) -> Optimizer {
        match self {
            Self::Sgd => Optimizer::Sgd(Sgd::new(lr, 0.9)),
            Self::Adam => Optimizer::Adam(Adam::new(lr, 0.0)),
            Self::AdamW => Optimizer::AdamW(Adam::new(lr, 0.01)),
        }
    }
}

impl FromStr for OptimizerKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match &*name.to_lowercase() {
            "sgd" => Ok(Self::Sgd),
            "adam" => Ok(Self::Adam),
            "adamw" => Ok(Self::AdamW),
            _ => bail!(Input, "there is no optimiser `{name}`"; "use sgd, adam or adamw"),
        }
    }
}

impl fmt::Display for OptimizerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sgd => "SGD",
            Self::Adam => "Adam",
            Self::AdamW => "AdamW",
        })
    }
}
