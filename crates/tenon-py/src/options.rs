//! Options that arrive as a dict of keyword arguments.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tenon::optim::{Adam, Optimizer, Sgd};
use tenon::{Loss, TrainerOptions};
use tenon_tensor::error;

use crate::failure::{Failure, Result};

/// Keyword arguments. A value of the wrong type is refused under its name.
pub(crate) struct Keywords<'py>(pub(crate) Bound<'py, PyDict>);

impl<'py> Keywords<'py> {
    /// The value of `name`, unless it is absent or `None`.
    pub(crate) fn get<T: FromPyObjectOwned<'py>>(&self, name: &str) -> Result<Option<T>> {
        let given = self.0.get_item(name)?.filter(|value| !value.is_none());
        let value = given.map(|value| value.extract::<T>().map_err(Into::<PyErr>::into)).transpose();
        value.map_err(|error| Failure::from(error).at(self.0.py(), format!("`{name}`")))
    }

    /// Overwrites a default with the value of `name`, if there is one.
    pub(crate) fn set<T: FromPyObjectOwned<'py>>(&self, name: &str, option: &mut T) -> Result<()> {
        if let Some(value) = self.get(name)? {
            *option = value;
        }
        Ok(())
    }

    /// The options of a trainer, those of its loss and its optimiser among them.
    pub(crate) fn trainer(&self) -> Result<TrainerOptions> {
        let mut options = TrainerOptions::default();
        (options.loss, options.optimizer) = (self.loss()?, self.optimizer()?);
        (options.class_axis, options.threads) = (self.get("class_axis")?, self.get("threads")?);
        self.set("freeze", &mut options.freeze)?;
        self.set("also_train", &mut options.also_train)?;
        self.set("freeze_statistics", &mut options.freeze_statistics)?;
        self.set("seed", &mut options.seed)?;
        Ok(options)
    }

    fn loss(&self) -> Result<Loss> {
        let mut loss =
            self.get::<String>("loss")?.map_or_else(|| Ok(Loss::default()), |name| name.parse())?;
        if let Loss::CrossEntropy(settings) = &mut loss {
            (settings.class_weights, settings.ignore_index) =
                (self.get("weight")?, self.get("ignore_index")?);
            self.set("label_smoothing", &mut settings.label_smoothing)?;
        }
        Ok(loss)
    }

    fn optimizer(&self) -> Result<Optimizer> {
        let (lr, weight_decay) = (self.required("lr")?, self.required("weight_decay")?);
        let adam = || -> Result<Adam> {
            let (mut adam, [first, second]) = (Adam::new(lr, weight_decay), self.required("betas")?);
            (adam.betas, adam.eps) = ((first, second), self.required("eps")?);
            Ok(adam)
        };
        Ok(match self.required::<String>("optimizer")?.as_str() {
            "adam" => Optimizer::Adam(adam()?),
            "adamw" => Optimizer::AdamW(adam()?),
            _ => {
                let mut sgd = Sgd::new(lr, self.required("momentum")?);
                (sgd.weight_decay, sgd.nesterov) = (weight_decay, self.required("nesterov")?);
                Optimizer::Sgd(sgd)
            }
        })
    }

    pub(crate) fn required<T: FromPyObjectOwned<'py>>(&self, name: &str) -> Result<T> {
        Ok(self.get(name)?.ok_or_else(|| error!(Input, "`{name}` can't be None"))?)
    }
}
