//! Training.

use std::sync::{Mutex, MutexGuard, TryLockError};

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tenon::{Backward, Port, Tensor};
use tenon_tensor::bail;

use crate::arrays::to_tensor;
use crate::detach::detached;
use crate::failure::Result;
use crate::model::Model;
use crate::options::Keywords;
use crate::recipes::{log, to_source};
use crate::values::{to_dict, to_feeds, to_list, to_named_tensors};

#[pyclass(frozen, module = "tenon._native")]
pub(crate) struct Trainer {
    trainer: Mutex<tenon::Trainer>,
    inputs: Vec<Port>,
}

#[pymethods]
impl Trainer {
    #[new]
    fn new(model: &Model, options: Bound<'_, PyDict>) -> Result<Self> {
        let (py, options) = (options.py(), Keywords(options).trainer()?);
        let trainer = detached(py, || tenon::Trainer::new(&model.0, &options))?;
        Ok(Self { trainer: Mutex::new(trainer), inputs: model.0.inputs() })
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

    fn step(&self, py: Python<'_>, feeds: &Bound<'_, PyAny>, targets: &Bound<'_, PyAny>) -> Result<f64> {
        let (feeds, targets) = (to_feeds(feeds, &self.inputs)?, to_targets(targets)?);
        detached(py, || self.lock()?.step(feeds, &targets))
    }

    fn forward<'py>(&self, feeds: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
        let (py, feeds) = (feeds.py(), to_feeds(feeds, &self.inputs)?);
        to_list(py, &detached(py, || self.lock()?.forward(feeds))?)
    }

    fn backward<'py>(
        &self,
        targets: Option<&Bound<'py, PyAny>>,
        output_grads: &Bound<'py, PyAny>,
        wrt: Vec<String>,
    ) -> Result<Bound<'py, PyDict>> {
        let (py, mut from) = (output_grads.py(), Backward::default());
        from.targets = targets.map(to_targets).transpose()?;
        (from.output_gradients, from.wrt) = (to_named_tensors(output_grads, "output_grads")?, wrt);
        to_dict(py, from.wrt.iter().zip(&detached(py, || self.lock()?.backward(&from))?))
    }

    fn update(&self, py: Python<'_>) -> Result<()> {
        detached(py, || self.lock()?.update())
    }

    fn fit(&self, data: &Bound<'_, PyAny>, options: Bound<'_, PyDict>) -> Result<Vec<String>> {
        let (options, source) = (Keywords(options).fit()?, to_source(data, self.inputs.clone())?);
        let epochs = detached(data.py(), || self.lock()?.fit(source, &options, log))?;
        Ok(epochs.iter().map(|epoch| epoch.to_json().to_string()).collect())
    }

    fn evaluate(&self, data: &Bound<'_, PyAny>, options: Bound<'_, PyDict>) -> Result<String> {
        let (options, source) = (Keywords(options).evaluate()?, to_source(data, self.inputs.clone())?);
        detached(data.py(), || Ok(self.lock()?.evaluate(source, &options, log)?.to_json().to_string()))
    }

    fn zero_grad(&self, py: Python<'_>) -> Result<()> {
        detached(py, || self.lock().map(|mut trainer| trainer.zero_grad()))
    }
}

impl Trainer {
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

pub(crate) fn to_targets(targets: &Bound<'_, PyAny>) -> Result<Tensor> {
    to_tensor(targets, None).map_err(|failure| failure.at(targets.py(), "`targets`"))
}
