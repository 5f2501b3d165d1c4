//! `tenon run` on pictures or texts.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};
use tenon::data::write_npz;
use tenon::{Model, Prediction, Predictor, Result, Task, Tensor};
use tenon_data::read_texts;
use tenon_tensor::ensure;

use super::masks::MaskFiles;
use super::report::{Report, source};
use super::{Arguments, ends_in, is_table, refuse_ending};
use crate::output;
use crate::progress::Reporter;
use crate::units::counted;

pub(super) fn run(model: &Model, arguments: &Arguments) -> Result<()> {
    let (out, mut reporter) = (arguments.out.as_deref(), Reporter::new());
    let wants_arrays = out.is_some_and(|out| ends_in(out, "npz"));
    let predictor =
        predictor(model, arguments, &mut reporter).map_err(|error| arguments.model.blame(error))?;
    ensure!(
        wants_arrays || predictor.task().is_some(),
        Input, "the model doesn't give one row of scores for a {}, so it has no classes to show", noun(model);
        "write its outputs with `--out FILE.npz`; if they are masks, use `--task segment`"
    );
    let files = mask_files(&predictor, &arguments.inputs, out)?;
    let mut report = Report::new(&predictor, arguments.top);
    let mut keep = |mut prediction: Prediction| {
        prediction.mask.iter().try_for_each(|mask| files.save(&prediction.path, mask))?;
        prediction.outputs.retain(|_| wants_arrays);
        report.add(prediction);
        Ok(())
    };
    if model.takes_text() {
        texts(&arguments.inputs)?.iter().try_for_each(|text| keep(predictor.run_text(text)?))?;
    } else {
        predictor.for_each(&arguments.inputs, |event| reporter.show(event), keep)?;
    }
    let skipped = reporter.skipped();
    drop(reporter);

    match out {
        Some(path) if wants_arrays => {
            write_npz(path, &arrays(model, predictor.classes(), report.predictions())?)?
        }
        Some(path) if is_table(path) => report.write_csv(path)?,
        _ => {}
    }
    if skipped > 0 {
        output::warn(format_args!("skipped {}", counted(skipped, "picture")));
    }
    let (count, has_masks) = (report.predictions().len(), predictor.task() == Some(Task::Segment));
    match out {
        _ if arguments.format.json => {
            let samples: Value = (0..count).map(|at| report.to_json(at, &files)).collect();
            let task = predictor.task().map(|task| task.to_string());
            output::json(&json!({"task": task, format!("{}s", noun(model)): samples, "skipped": skipped}))
        }
        Some(path) => {
            let noun = if is_table(path) { "result" } else { "mask" };
            output::print(format_args!("Wrote {} to {}", counted(count, noun), path.display()))
        }
        None if has_masks => {
            output::print(report.table()).map(|()| output::note("note: `--out FOLDER` writes the masks"))
        }
        None => output::print(report.table()),
    }
}

fn noun(model: &Model) -> &'static str {
    if model.takes_text() { "text" } else { "picture" }
}

/// Each input is a text, unless it is one word that names a table or a `.txt` file, or such a file exists.
fn texts(inputs: &[PathBuf]) -> Result<Vec<Arc<str>>> {
    let mut texts = Vec::new();
    for input in inputs {
        let (written, is_listing) =
            (input.to_string_lossy(), ["txt", "csv", "tsv"].iter().any(|own| ends_in(input, own)));
        match is_listing && (input.is_file() || !written.contains(' ')) {
            true => texts.extend(read_texts(input)?),
            false => {
                let is_path = input.exists()
                    && (written.contains(std::path::is_separator) || input.extension().is_some());
                ensure!(!is_path, Input, "{written}: the model takes texts"; "give sentences, or a .txt or .csv file of them");
                if input.exists() {
                    output::warn(format_args!(
                        "`{written}` is taken as a text, and not as the path that it also is"
                    ));
                }
                texts.push(written.into());
            }
        }
    }
    Ok(texts)
}

/// Asking for masks says what a model is for, if it doesn't say so itself.
fn predictor(model: &Model, arguments: &Arguments, reporter: &mut Reporter) -> Result<Predictor> {
    let wants_masks = arguments.out.as_deref().is_some_and(|out| !is_table(out)) && model.task()?.is_none();
    let task = arguments.task.task.or(wants_masks.then_some(Task::Segment));
    let (image, options) = (arguments.image.options(), arguments.compute.session_options());
    let made = Predictor::for_task(model, task, &image, &options, |event| reporter.show(event));
    made.map_err(|error| {
        if task == arguments.task.task {
            error
        } else {
            error.help("only masks go into a folder or a .png file; name an .npz or a .csv file")
        }
    })
}

fn mask_files(predictor: &Predictor, inputs: &[PathBuf], out: Option<&Path>) -> Result<MaskFiles> {
    match out.filter(|out| !is_table(out)) {
        Some(out) if predictor.task() == Some(Task::Segment) => MaskFiles::plan(inputs, out),
        Some(out) => refuse_ending(out).map(|()| MaskFiles::default()),
        None => Ok(MaskFiles::default()),
    }
}

/// The model's outputs with a row for each sample, then the paths or texts, the classes and their probabilities.
fn arrays(model: &Model, classes: &[String], predictions: &[Prediction]) -> Result<Vec<(String, Tensor)>> {
    let mut arrays = Vec::new();
    for (index, port) in model.outputs().into_iter().enumerate() {
        let rows = predictions.iter().map(|prediction| prediction.outputs[index].tensor());
        arrays.push((
            port.name.clone(),
            stacked(&rows.collect::<Result<Vec<_>>>()?).map_err(|error| error.at(port.name))?,
        ));
    }
    let sources = Tensor::from_strings(&[predictions.len()], predictions.iter().map(source).collect())?;
    arrays.push((if model.takes_text() { "texts" } else { "paths" }.into(), sources));
    if !classes.is_empty() {
        arrays.push(("classes".into(), Tensor::from_strings(&[classes.len()], classes.into())?));
    }
    let chances: Vec<f32> =
        predictions.iter().flat_map(|prediction| &prediction.probabilities).copied().collect();
    if !chances.is_empty() {
        arrays.push(("probabilities".into(), Tensor::new(&[predictions.len(), classes.len()], &chances)?));
    }
    // A file can't hold one name twice, and the model's own come first.
    let mut names = std::collections::HashSet::new();
    arrays.retain(|(name, _)| names.insert(name.clone()));
    Ok(arrays)
}

fn stacked(rows: &[&Tensor]) -> Result<Tensor> {
    let first = rows[0].ty();
    ensure!(rows.iter().all(|row| row.ty() == first), Shape, "its shape differs from one input to the next"; "run them one at a time");
    let shape = [&[rows.len()], first.shape.strip_prefix(&[1]).unwrap_or(&first.shape)].concat();
    if rows[0].as_strings().is_ok() {
        return Tensor::from_strings(
            &shape,
            rows.iter().flat_map(|row| row.as_strings()).flatten().cloned().collect(),
        );
    }
    Tensor::from_bytes(first.dtype, &shape, rows.iter().flat_map(|row| row.bytes()).copied().collect())
}
