//! Datasets and their batches.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tenon::data::{Batch, Batches, Splits, Tokenizer};
use tenon::{Event, Task};
use tenon_tensor::{Context, bail, error};

use crate::arrays::to_array;
use crate::detach::{detached, poll};
use crate::failure::Result;
use crate::model::Model;
use crate::options::Keywords;
use crate::recipes::log;
use crate::values::to_dict;

/// With the task that it was opened for, which bare arrays don't show.
#[pyclass(frozen, module = "tenon._native")]
pub(crate) struct Dataset(pub(crate) tenon::data::Dataset, pub(crate) Option<Task>);

#[pymethods]
impl Dataset {
    #[new]
    fn new(path: PathBuf, part: Option<&str>, options: Bound<'_, PyDict>) -> Result<Self> {
        let (py, options) = (options.py(), Keywords(options).data()?);
        detached(py, || {
            let splits = tenon::data::Dataset::open_with(&path, &options, |_, _| poll())?;
            splits.warnings.iter().try_for_each(|warning| log(Event::Warning(warning)))?;
            let dataset = choose(splits, part).at(|| path.display())?;
            Ok(Self(options.task.map_or(Ok(dataset.clone()), |task| dataset.for_task(task))?, options.task))
        })
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn classes(&self) -> &[String] {
        self.0.classes()
    }

    fn names(&self) -> &[String] {
        self.0.names()
    }

    fn task(&self) -> Option<String> {
        self.0.task().or(self.1).map(|task| task.to_string())
    }

    fn labels(&self) -> &[usize] {
        self.0.labels()
    }

    fn split(&self, fraction: f64, seed: u64) -> Result<(Self, Self)> {
        let (rest, held) = self.0.split(fraction, seed)?;
        Ok((Self(rest, self.1), Self(held, self.1)))
    }

    fn sample(&self, count: usize, seed: u64) -> Self {
        Self(self.0.sample(count, seed), self.1)
    }

    fn loader(&self, model: &Model, options: Bound<'_, PyDict>) -> Result<Loader> {
        let (py, keywords) = (options.py(), Keywords(options));
        let (mut options, image) = (keywords.loader()?, keywords.image()?);
        detached(py, || {
            if self.0.has_texts() {
                return Tokenizer::of(&model.0)?.loader(self.0.clone(), options).map(Loader);
            }
            if self.0.has_pictures() {
                options.preprocess = Some(image.for_model(&model.0, log)?);
            }
            tenon::data::Loader::new(self.0.clone(), options).map(Loader)
        })
    }
}

fn choose(splits: Splits, wanted: Option<&str>) -> tenon::Result<tenon::data::Dataset> {
    let parts = [("train", splits.train), ("val", splits.validation), ("test", splits.test)];
    let parts: Vec<_> = parts.into_iter().filter_map(|(name, part)| Some((name, part?))).collect();
    let names = parts.iter().map(|(name, _)| format!("\"{name}\"")).collect::<Vec<_>>().join(" or ");
    match (wanted, &parts[..]) {
        (None, [(_, only)]) => Ok(only.clone()),
        (None, _) => bail!(Input, "it has several parts"; "give `part` as {names}"),
        (Some(wanted), _) => {
            let found = parts.into_iter().find_map(|(name, part)| (name == wanted).then_some(part));
            found.ok_or_else(|| error!(Input, "it has no part `{wanted}`"; "give `part` as {names}"))
        }
    }
}

#[pyclass(frozen, module = "tenon._native")]
struct Loader(tenon::data::Loader);

#[pymethods]
impl Loader {
    fn __len__(&self) -> usize {
        self.0.batches_per_epoch()
    }

    fn epoch(&self, number: u64) -> Result<Epoch> {
        Ok(Epoch(Mutex::new(self.0.epoch(number)?)))
    }
}

#[pyclass(frozen, module = "tenon._native")]
struct Epoch(Mutex<Batches>);

#[pymethods]
impl Epoch {
    fn next<'py>(&self, py: Python<'py>) -> Result<Option<(Bound<'py, PyAny>, Bound<'py, PyAny>)>> {
        let batch = detached(py, || {
            let mut batches = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let (batch, skipped) = (batches.next(), batches.take_skipped());
            drop(batches);
            skipped.iter().try_for_each(|broken| log(Event::Skipped(broken)))?;
            batch.transpose()
        })?;
        let Some(Batch { inputs, targets, .. }) = batch else { return Ok(None) };
        let feeds = match &inputs[..] {
            [(None, pictures)] => to_array(py, pictures)?,
            named => to_dict(py, named.iter().filter_map(|(name, array)| Some((name.as_ref()?, array))))?
                .into_any(),
        };
        Ok(Some((feeds, to_array(py, &targets)?)))
    }
}
