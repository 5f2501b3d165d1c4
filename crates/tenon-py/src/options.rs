//! Options that arrive as a dict of keyword arguments.

use std::path::PathBuf;
use std::str::FromStr;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tenon::data::{DataOptions, LoaderOptions, parse_size};
use tenon::optim::{Adam, Adaptive, Optimizer, Schedule, Sgd};
use tenon::{EvaluateOptions, FinetuneOptions, FitOptions, ImageOptions, Loss, Ranks, TrainerOptions};
use tenon_tensor::error;
use tenon_tensor::file::check_writable;

use crate::failure::{Failure, Result};
use crate::ranks::to_ranks;

/// Keyword arguments. A value of the wrong type is refused under its name.
pub(crate) struct Keywords<'py>(pub(crate) Bound<'py, PyDict>);

impl<'py> Keywords<'py> {
    /// The value of `name`, unless it is absent or `None`.
    pub(crate) fn get<T: FromPyObjectOwned<'py>>(&self, name: &str) -> Result<Option<T>> {
        let given = self.0.get_item(name)?.filter(|value| !value.is_none());
        let value = given.map(|value| value.extract::<T>().map_err(Into::<PyErr>::into)).transpose();
        value.map_err(|error| Failure::from(error).at(self.0.py(), format!("`{name}`")))
    }

    pub(crate) fn device(&self) -> Result<tenon::Device> {
        Ok(self.get::<String>("device")?.map(|name| name.parse()).transpose()?.unwrap_or_default())
    }

    /// Overwrites a default with the value of `name`, if there is one.
    fn set<T: FromPyObjectOwned<'py>>(&self, name: &str, option: &mut T) -> Result<()> {
        if let Some(value) = self.get(name)? {
            *option = value;
        }
        Ok(())
    }

    /// The options of a trainer, those of its loss and its optimiser among them.
    pub(crate) fn trainer(&self) -> Result<TrainerOptions> {
        let mut options = TrainerOptions::default();
        (options.loss, options.optimizer) = (self.loss()?.unwrap_or_default(), self.optimizer()?);
        (options.class_axis, options.threads) = (self.get("class_axis")?, self.get("threads")?);
        options.device = self.device()?;
        self.set("freeze", &mut options.freeze)?;
        self.set("also_train", &mut options.also_train)?;
        (options.losses, options.schedule) = (self.losses()?, self.schedule()?);
        (options.clip_norm, options.clip_value) = (self.get("clip_norm")?, self.get("clip_value")?);
        self.set("loss_weights", &mut options.loss_weights)?;
        self.set("class_axes", &mut options.class_axes)?;
        self.set("freeze_statistics", &mut options.freeze_statistics)?;
        self.set("biased_variance", &mut options.biased_variance)?;
        options.memory = self.parsed("memory")?.unwrap_or_default();
        self.set("seed", &mut options.seed)?;
        options.ranks = self.ranks()?;
        Ok(options)
    }

    fn ranks(&self) -> Result<Option<Ranks>> {
        let sends_halves = self.get("half_gradients")?.unwrap_or(false);
        let ranks = self.get::<Bound<'py, PyAny>>("comm")?.as_ref().map(to_ranks).transpose()?;
        Ok(ranks.map(|ranks| ranks.with_half_gradients(sends_halves)))
    }

    /// Where to write a report, which is checked before the job.
    pub(crate) fn report(&self) -> Result<Option<PathBuf>> {
        let path: Option<PathBuf> = self.get("report")?;
        path.iter().try_for_each(|path| check_writable(path))?;
        Ok(path)
    }

    pub(crate) fn finetune(&self) -> Result<FinetuneOptions> {
        let mut options = FinetuneOptions::default();
        (options.image, options.augment) = (self.image()?, self.parsed("augment")?);
        (options.epochs, options.batch_size) = (self.get("epochs")?, self.get("batch_size")?);
        (options.loss, options.lr) = (self.loss()?, self.get("lr")?);
        (options.val_split, options.threads) = (self.get("val_split")?, self.get("threads")?);
        options.device = self.device()?;
        options.optimizer = self.parsed("optimizer")?.unwrap_or_default();
        options.memory = self.parsed("memory")?.unwrap_or_default();
        self.set("freeze", &mut options.freeze)?;
        self.set("seed", &mut options.seed)?;
        self.set("resume", &mut options.resume)?;
        (options.checkpoint, options.ranks) = (self.get("checkpoint")?, self.ranks()?);
        Ok(options)
    }

    pub(crate) fn fit(&self) -> Result<FitOptions> {
        let mut options = FitOptions::default();
        (options.image, options.augment) = (self.image()?, self.parsed("augment")?.unwrap_or_default());
        options.patience = self.get("patience")?;
        self.set("epochs", &mut options.epochs)?;
        self.set("batch_size", &mut options.batch_size)?;
        Ok(options)
    }

    pub(crate) fn export(&self) -> Result<tenon::ExportOptions> {
        let mut options = tenon::ExportOptions::default();
        (options.image, options.io) = (self.image()?, self.parsed("io")?.unwrap_or_default());
        (options.samples, options.threads) = (self.get("samples")?, self.get("threads")?);
        options.device = self.device()?;
        self.set("name", &mut options.name)?;
        self.set("check", &mut options.check)?;
        Ok(options)
    }

    pub(crate) fn evaluate(&self) -> Result<EvaluateOptions> {
        let mut options = EvaluateOptions::default();
        (options.image, options.batch_size) = (self.image()?, self.get("batch_size")?);
        (options.loss, options.class_axis) = (self.loss()?, self.get("class_axis")?);
        options.threads = self.get("threads")?;
        options.device = self.device()?;
        Ok(options)
    }

    pub(crate) fn loader(&self) -> Result<LoaderOptions> {
        Ok(LoaderOptions {
            batch_size: self.required("batch_size")?,
            shuffle: self.required("shuffle")?,
            augment: self.parsed("augment")?.unwrap_or_default(),
            drop_last: self.required("drop_last")?,
            seed: self.required("seed")?,
            ..LoaderOptions::default()
        })
    }

    pub(crate) fn data(&self) -> Result<DataOptions> {
        let mut options = DataOptions::default();
        (options.task, options.group_by) = (self.parsed("task")?, self.get("group_by")?);
        options.ignore = self.parsed("ignore")?.unwrap_or_default();
        self.set("columns", &mut options.columns)?;
        Ok(options)
    }

    pub(crate) fn image(&self) -> Result<ImageOptions> {
        let mut options = ImageOptions::default();
        options.size = self.get::<String>("size")?.map(|size| parse_size(&size)).transpose()?;
        (options.preset, options.resize) = (self.parsed("preprocess")?, self.parsed("resize")?);
        (options.mean, options.std) = (self.get("mean")?, self.get("std")?);
        self.set("bgr", &mut options.bgr)?;
        Ok(options)
    }

    fn loss(&self) -> Result<Option<Loss>> {
        let mut loss = self.parsed("loss")?;
        if let Some(Loss::CrossEntropy(settings)) = &mut loss {
            (settings.class_weights, settings.ignore_index) =
                (self.get("weight")?, self.get("ignore_index")?);
            self.set("label_smoothing", &mut settings.label_smoothing)?;
        }
        Ok(loss)
    }

    fn losses(&self) -> Result<Option<Vec<(String, Loss)>>> {
        let named: Option<Vec<(String, Bound<'py, PyDict>)>> = self.get("losses")?;
        let loss = |(output, options)| Ok((output, Self(options).loss()?.unwrap_or_default()));
        named.map(|named| named.into_iter().map(loss).collect()).transpose()
    }

    fn schedule(&self) -> Result<Option<Schedule>> {
        let Some(kind) = self.get::<String>("schedule")? else { return Ok(None) };
        if kind == "StepDecay" {
            return Ok(Some(Schedule::StepDecay {
                every: self.required("every")?,
                factor: self.required("factor")?,
            }));
        }
        let (steps, warmup, floor) =
            (self.required("steps")?, self.required("warmup")?, self.required("floor")?);
        Ok(Some(match kind.as_str() {
            "Cosine" => Schedule::Cosine { steps, warmup, floor },
            _ => Schedule::Linear { steps, warmup, floor },
        }))
    }

    pub(crate) fn optimizer(&self) -> Result<Optimizer> {
        let (lr, weight_decay) = (self.required("lr")?, self.required("weight_decay")?);
        let adam = || -> Result<Adam> {
            let (mut adam, [first, second]) = (Adam::new(lr, weight_decay), self.required("betas")?);
            (adam.betas, adam.eps) = ((first, second), self.required("eps")?);
            Ok(adam)
        };
        Ok(match self.required::<String>("optimizer")?.as_str() {
            "adam" => Optimizer::Adam(adam()?),
            "adaptive" => {
                let mut adaptive = Adaptive::new(self.required::<String>("rule")?.parse()?, lr);
                (adaptive.betas, adaptive.eps, adaptive.weight_decay) =
                    (adam()?.betas, adam()?.eps, weight_decay);
                adaptive.momentum_decay = self.required("momentum_decay")?;
                Optimizer::Adaptive(adaptive)
            }
            "adamw" => Optimizer::AdamW(adam()?),
            _ => {
                let mut sgd = Sgd::new(lr, self.required("momentum")?);
                (sgd.weight_decay, sgd.nesterov) = (weight_decay, self.required("nesterov")?);
                Optimizer::Sgd(sgd)
            }
        })
    }

    /// A value that is given by its name, as on the command line.
    fn parsed<T: FromStr<Err = tenon::Error>>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.get::<String>(name)?.map(|text| text.parse()).transpose()?)
    }

    pub(crate) fn required<T: FromPyObjectOwned<'py>>(&self, name: &str) -> Result<T> {
        Ok(self.get(name)?.ok_or_else(|| error!(Input, "`{name}` can't be None"))?)
    }
}
