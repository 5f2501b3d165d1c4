//! Training.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, TryLockError};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping, PyString};
use tenon::data::Source;
use tenon::{Backward, Fit, Milestone, Port, Targets};
use tenon_tensor::bail;

use crate::arrays::{to_array, to_tensor};
use crate::detach::{attached, detached};
use crate::failure::Result;
use crate::model::Model;
use crate::options::Keywords;
use crate::recipes::{log, to_source};
use crate::values::{to_dict, to_feeds, to_list, to_named_tensors};

#[pyclass(frozen, module = "tenon._native")]
pub(crate) struct Trainer {
    trainer: Mutex<tenon::Trainer>,
    inputs: Vec<Port>,
    /// Whether `fit` has been asked to stop.
    is_stopping: AtomicBool,
}

#[pymethods]
impl Trainer {
    #[new]
    fn new(model: &Model, options: Bound<'_, PyDict>) -> Result<Self> {
        let (py, options) = (options.py(), Keywords(options).trainer()?);
        let trainer = detached(py, || tenon::Trainer::new(&model.0, &options))?;
        Ok(Self { trainer: Mutex::new(trainer), inputs: model.0.inputs(), is_stopping: false.into() })
    }

    fn model(&self, py: Python<'_>) -> Result<Model> {
        detached(py, || self.lock()?.model()).map(Model)
    }

    fn lr(&self) -> Result<f64> {
        Ok(self.lock()?.lr())
    }

    fn set_lr(&self, lr: f64) -> Result<()> {
        Ok(self.lock()?.set_lr(lr)?)
    }

    fn set_optimizer(&self, options: Bound<'_, PyDict>) -> Result<()> {
        Ok(self.lock()?.set_optimizer(&Keywords(options).optimizer()?)?)
    }

    fn parameter<'py>(&self, py: Python<'py>, name: &str) -> Result<Bound<'py, PyAny>> {
        to_array(py, &detached(py, || self.lock()?.parameter(name))?)
    }

    fn set_parameter(&self, name: &str, value: &Bound<'_, PyAny>) -> Result<()> {
        let (py, value) = (value.py(), to_tensor(value, None)?);
        detached(py, || self.lock()?.set_parameter(name, &value))
    }

    fn hold(&self, names: Vec<String>) -> Result<()> {
        Ok(self.lock()?.hold(&names)?)
    }

    fn step(&self, py: Python<'_>, feeds: &Bound<'_, PyAny>, targets: &Bound<'_, PyAny>) -> Result<f64> {
        let (feeds, targets) = (to_feeds(feeds, &self.inputs)?, to_targets(targets)?);
        detached(py, || self.lock()?.step(feeds, targets))
    }

    fn planned_bytes(&self, feeds: &Bound<'_, PyAny>, targets: &Bound<'_, PyAny>) -> Result<usize> {
        let (py, feeds, targets) = (feeds.py(), to_feeds(feeds, &self.inputs)?, to_targets(targets)?);
        detached(py, || self.lock()?.planned_bytes(feeds, targets))
    }

    fn losses(&self) -> Result<Vec<(String, f64)>> {
        Ok(self.lock()?.losses().to_vec())
    }

    fn passes(&self) -> Result<u64> {
        Ok(self.lock()?.passes())
    }

    fn forward<'py>(
        &self,
        feeds: &Bound<'py, PyAny>,
        also: Vec<String>,
        repeat: Option<u64>,
    ) -> Result<Bound<'py, PyAny>> {
        let (py, feeds) = (feeds.py(), to_feeds(feeds, &self.inputs)?);
        to_list(py, &detached(py, || self.lock()?.forward_with(feeds, &also, repeat))?)
    }

    fn backward<'py>(
        &self,
        targets: Option<&Bound<'py, PyAny>>,
        output_grads: &Bound<'py, PyAny>,
        wrt: Vec<String>,
        accumulate: bool,
    ) -> Result<Bound<'py, PyDict>> {
        let (py, mut from) = (output_grads.py(), Backward::default());
        (from.targets, from.accumulate) = (targets.map(to_targets).transpose()?, accumulate);
        (from.output_gradients, from.wrt) = (to_named_tensors(output_grads, "output_grads")?, wrt);
        to_dict(py, from.wrt.iter().zip(&detached(py, || self.lock()?.backward(&from))?))
    }

    fn update(&self, py: Python<'_>) -> Result<()> {
        detached(py, || self.lock()?.update())
    }

    /// `on_step` gets the fields of a step, and `on_epoch` an epoch's JSON. The trainer is free while they run.
    fn fit(
        &self,
        data: &Bound<'_, PyAny>,
        validation: Option<&Bound<'_, PyAny>>,
        options: Bound<'_, PyDict>,
        on_step: Option<Py<PyAny>>,
        on_epoch: Py<PyAny>,
    ) -> Result<()> {
        let (mut options, source) = (Keywords(options).fit()?, self.source(data)?);
        options.validation = validation.map(|data| self.source(data)).transpose()?;
        self.is_stopping.store(false, Ordering::Relaxed);
        detached(data.py(), || {
            let mut fit = Fit::new(&mut *self.lock()?, source, &options, log)?;
            loop {
                let milestone = fit.advance(&mut *self.lock()?, log)?;
                match (milestone, &on_step) {
                    (None, _) => return Ok(()),
                    (Some(Milestone::Step { epoch, step, loss, lr, .. }), Some(on_step)) => {
                        attached(|py| Ok(on_step.call1(py, (epoch, step, loss, lr)).map(drop)?))?;
                    }
                    (Some(Milestone::Epoch(epoch)), _) => {
                        attached(|py| Ok(on_epoch.call1(py, (epoch.to_json().to_string(),)).map(drop)?))?;
                    }
                    _ => {}
                }
                if self.is_stopping.swap(false, Ordering::Relaxed) {
                    fit.stop();
                }
            }
        })
    }

    fn stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    fn evaluate(&self, data: &Bound<'_, PyAny>, options: Bound<'_, PyDict>) -> Result<String> {
        let (options, source) = (Keywords(options).evaluate()?, self.source(data)?);
        detached(data.py(), || Ok(self.lock()?.evaluate(source, &options, log)?.to_json().to_string()))
    }

    fn zero_grad(&self, py: Python<'_>) -> Result<()> {
        detached(py, || self.lock().map(|mut trainer| trainer.zero_grad()))
    }
}

impl Trainer {
    fn source(&self, data: &Bound<'_, PyAny>) -> Result<Source> {
        if !data.is_instance_of::<PyString>() {
            return to_source(data, self.inputs.clone(), &Default::default());
        }
        let path: std::path::PathBuf = data.extract()?;
        detached(data.py(), || self.lock()?.open_data(path))
    }

    /// Waiting could deadlock: the call in progress may be the one that asked Python for a batch.
    fn lock(&self) -> tenon::Result<MutexGuard<'_, tenon::Trainer>> {
        match self.trainer.try_lock() {
            Ok(trainer) => Ok(trainer),
            Err(TryLockError::Poisoned(trainer)) => Ok(trainer.into_inner()),
            Err(TryLockError::WouldBlock) => {
                bail!(Input, "the trainer is in the middle of another call"; "use it from one thread at a time")
            }
        }
    }
}

pub(crate) fn to_targets(targets: &Bound<'_, PyAny>) -> Result<Targets> {
    if targets.cast::<PyMapping>().is_ok() {
        return Ok(to_named_tensors(targets, "targets")?.into_iter().collect());
    }
    Ok(to_tensor(targets, None).map_err(|failure| failure.at(targets.py(), "`targets`"))?.into())
}
