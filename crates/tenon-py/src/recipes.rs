//! Fine-tuning and evaluation, with their data and their log.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyList, PyString, PyTuple};
use tenon::data::{DataOptions, Source};
use tenon::{Event, Feeds, Port, Targets};
use tenon_tensor::{ensure, error};

use crate::data::Dataset;
use crate::detach::{attached, detached, poll};
use crate::failure::Result;
use crate::model::Model;
use crate::options::Keywords;
use crate::quantize::to_data;
use crate::trainer::to_targets;
use crate::values::to_feeds;

#[pyfunction]
pub(crate) fn finetune(model: &Model, data: &Bound<'_, PyAny>, options: Bound<'_, PyDict>) -> Result<Model> {
    let keywords = Keywords(options);
    let (options, reading, report) = (keywords.finetune()?, keywords.data()?, keywords.report()?);
    let source = match to_path(data)? {
        Some(path) => detached(data.py(), || Source::open_with(path, &reading, log))?,
        None => to_source(data, model.0.inputs(), &reading)?,
    };
    detached(data.py(), || {
        let result = tenon::finetune(&model.0, source, &options, log)?;
        // The model is worth more than its report.
        if let Some(Err(error)) =
            report.filter(|_| options.is_first_rank()).map(|path| result.write_report(path))
        {
            log(Event::Warning(&error.message()))?;
        }
        Ok(Model(result.model))
    })
}

#[pyfunction]
pub(crate) fn evaluate(model: &Model, data: &Bound<'_, PyAny>, options: Bound<'_, PyDict>) -> Result<String> {
    let keywords = Keywords(options);
    let (options, reading, report) = (keywords.evaluate()?, keywords.data()?, keywords.report()?);
    let source = match to_path(data)? {
        Some(path) => detached(data.py(), || Source::open_for(&model.0, path, &reading, log))?,
        None => to_source(data, model.0.inputs(), &reading)?,
    };
    detached(data.py(), || {
        let evaluation = tenon::evaluate(&model.0, source, &options, log)?;
        report.iter().try_for_each(|path| evaluation.write_report(path))?;
        Ok(evaluation.to_json().to_string())
    })
}

#[pyfunction]
pub(crate) fn export_c(
    model: &Model,
    folder: std::path::PathBuf,
    data: Option<(Bound<'_, PyAny>, bool)>,
    options: Bound<'_, PyDict>,
) -> Result<String> {
    let (py, mut options) = (options.py(), Keywords(options).export()?);
    options.data = data
        .map(|(samples, is_labelled)| to_data(&samples, is_labelled, model, &DataOptions::default()))
        .transpose()?;
    detached(py, || Ok(tenon::export_c(&model.0, folder, &options, log)?.to_json().to_string()))
}

pub(crate) fn to_path(data: &Bound<'_, PyAny>) -> Result<Option<std::path::PathBuf>> {
    Ok(data.is_instance_of::<PyString>().then(|| data.extract()).transpose()?)
}

/// A dataset, or else batches for a model with these `inputs`. Of `reading`, only the task can still apply.
pub(crate) fn to_source(data: &Bound<'_, PyAny>, inputs: Vec<Port>, reading: &DataOptions) -> Result<Source> {
    refuse_unused(reading)?;
    if let Ok(dataset) = data.cast::<Dataset>() {
        let Dataset(dataset, task) = dataset.get();
        return Ok(Source::from(dataset.clone()).with_task(reading.task.or(*task)));
    }
    let (batches, inputs) = (data.clone().unbind(), Arc::new(inputs));
    Ok(Source::from_batches(move || {
        let (iterator, inputs) = (attached(|py| Ok(batches.bind(py).try_iter()?.unbind()))?, inputs.clone());
        Ok(converted(iterator, move |batch| to_batch(batch, &inputs)))
    })
    .with_task(reading.task))
}

fn refuse_unused(reading: &DataOptions) -> tenon::Result<()> {
    let is_usual =
        reading.columns.is_empty() && reading.group_by.is_none() && reading.ignore == Default::default();
    ensure!(is_usual, Input, "`columns`, `group_by` and `ignore` say how a path is read, but the data is no path";
        "give them to `tenon.data.Dataset`, or leave them out");
    Ok(())
}

/// A Python iterator, for detached work to draw from.
pub(crate) fn converted<T>(
    iterator: Py<PyIterator>,
    convert: impl Fn(&Bound<'_, PyAny>) -> Result<T>,
) -> impl Iterator<Item = tenon::Result<T>> {
    std::iter::from_fn(move || {
        attached(|py| iterator.bind(py).clone().next().map(|item| convert(&item?)).transpose()).transpose()
    })
}

fn to_batch(batch: &Bound<'_, PyAny>, inputs: &[Port]) -> Result<(Feeds, Targets)> {
    let is_pair = batch.is_instance_of::<PyTuple>() || batch.is_instance_of::<PyList>();
    let pair = batch.extract::<[Bound<'_, PyAny>; 2]>().ok().filter(|_| is_pair);
    let [feeds, targets] = pair.ok_or_else(
        || error!(Input, "a batch of `data` is not a pair"; "give a list of (feeds, targets), such as [(x, y)]"),
    )?;
    Ok((to_feeds(&feeds, inputs)?, to_targets(&targets)?))
}

/// Tells Python's logger `tenon`. What was assumed is a warning, so that it shows with no set-up.
pub(crate) fn log(event: Event<'_>) -> tenon::Result<()> {
    let (level, text) = match event {
        Event::Note(text) | Event::Warning(text) => ("warning", text.to_owned()),
        Event::Skipped(broken) => ("warning", format!("skipped {broken}")),
        Event::Plan(plan) => ("info", plan.to_string()),
        Event::Epoch(epoch) => ("info", epoch.to_json().to_string()),
        _ => return poll(),
    };
    attached(|py| {
        py.import("logging")?.call_method1("getLogger", ("tenon",))?.call_method1(level, (text,))?;
        Ok(())
    })
}
