//! Quantising, with its samples.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tenon::QuantizeOptions;
use tenon::data::{CalibrationData, DataOptions};

use crate::detach::{attached, detached};
use crate::failure::Result;
use crate::model::Model;
use crate::options::Keywords;
use crate::recipes::{converted, log, to_path, to_source};
use crate::values::{to_feeds, to_named_tensors};

/// Gives the model and its report. `samples` are a path, a dict of arrays, a dataset, or batches.
#[pyfunction]
pub(crate) fn quantize(
    model: &Model,
    samples: &Bound<'_, PyAny>,
    is_labelled: bool,
    options: Bound<'_, PyDict>,
) -> Result<(Model, String)> {
    let keywords = Keywords(options);
    let (options, data) = (to_options(&keywords)?, to_data(samples, is_labelled, model, &keywords.data()?)?);
    let report = keywords.report()?;
    detached(samples.py(), || {
        let result = tenon::quantize(&model.0, data, &options, log)?;
        report.iter().try_for_each(|path| result.write_report(path))?;
        Ok((Model(result.model.clone()), result.to_string()))
    })
}

fn to_options(keywords: &Keywords) -> Result<QuantizeOptions> {
    let mut options = QuantizeOptions::default();
    (options.image, options.threads) = (keywords.image()?, keywords.get("threads")?);
    options.device = keywords.device()?;
    (options.samples, options.max_drop) = (keywords.get("count")?, keywords.get("max_drop")?);
    options.calibration = keywords.required::<String>("calibration")?.parse()?;
    (options.epochs, options.seed) = (keywords.required("epochs")?, keywords.required("seed")?);
    (options.keep_float, options.full_range) =
        (keywords.required("keep_float")?, keywords.required("full_range")?);
    options.report = keywords.required("measure")?;
    Ok(options)
}

pub(crate) fn to_data(
    samples: &Bound<'_, PyAny>,
    is_labelled: bool,
    model: &Model,
    reading: &DataOptions,
) -> Result<CalibrationData> {
    if let Some(path) = to_path(samples)? {
        return detached(samples.py(), || CalibrationData::open_for(&model.0, path, reading, log));
    }
    if samples.is_instance_of::<PyDict>() {
        return Ok(CalibrationData::from_arrays(to_named_tensors(samples, "samples")?));
    }
    if is_labelled {
        return Ok(to_source(samples, model.0.inputs(), reading)?.into());
    }
    let (batches, inputs) = (samples.clone().unbind(), Arc::new(model.0.inputs()));
    Ok(CalibrationData::from_feeds(move || {
        let (iterator, inputs) = (attached(|py| Ok(batches.bind(py).try_iter()?.unbind()))?, inputs.clone());
        Ok(converted(iterator, move |feeds| to_feeds(feeds, &inputs)))
    }))
}
