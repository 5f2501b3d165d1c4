//! `tenon diff`

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tenon::data::{Source, read_npz};
use tenon::{Comparison, Diff, DiffOptions, Feeds, Model, Result, Tolerance};
use tenon_data::metadata::IMAGE_PREFIX;
use tenon_tensor::{Context, error};

use crate::options::{Compute, Format, Image, InputShapes, at_least_one};
use crate::progress::Reporter;
use crate::table::Table;
use crate::{Status, output, units};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// An .onnx file
    #[arg(value_name = "A")]
    first: PathBuf,
    /// The .onnx file to compare it with
    #[arg(value_name = "B", required_unless_present = "expect")]
    second: Option<PathBuf>,
    /// Compare with recorded arrays instead: `in:NAME` for each input, `out:NAME` for each output
    #[arg(long, value_name = "FILE.npz", conflicts_with_all = ["second", "data"])]
    expect: Option<PathBuf>,
    /// Run on this dataset, or on an .npz of feeds [default: seeded noise]
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// How many samples of a dataset to use
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = at_least_one)]
    samples: usize,
    /// What the noise follows from
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// The relative tolerance
    #[arg(long, value_name = "R", default_value_t = Tolerance::default().relative, value_parser = tolerance)]
    rtol: f64,
    /// The absolute tolerance
    #[arg(long, value_name = "A", default_value_t = Tolerance::default().absolute, value_parser = tolerance)]
    atol: f64,
    #[command(flatten)]
    shapes: InputShapes,
    #[command(flatten)]
    compute: Compute,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    image: Image,
}

fn tolerance(text: &str) -> Result<f64> {
    let number = text.parse().ok().filter(|number| (0.0..f64::INFINITY).contains(number));
    number.ok_or_else(|| error!(Input, "expected a number, 0 or more"))
}

pub(super) fn run(arguments: &Arguments) -> Result<Status> {
    let diff = compare(arguments)?;
    if arguments.format.json {
        output::json(&json!({
            "agree": diff.first.is_none(),
            "first": diff.first.as_ref().map(to_json),
            "outputs": Value::from_iter(diff.outputs.iter().map(to_json)),
            "values": Value::from_iter(diff.values.iter().map(to_json)),
        }))?;
    } else if diff.is_quantized && diff.first.is_some() {
        output::print(format_args!("{}\n\n{}{}", noise_table(&diff), verdict(&diff), noisiest(&diff)))?;
    } else {
        output::print(format_args!("{}\n\n{}", table(&diff), verdict(&diff)))?;
    }
    Ok(if diff.first.is_none() { Status::Success } else { Status::Failure })
}

fn compare(arguments: &Arguments) -> Result<Diff> {
    let mut options = DiffOptions::default();
    options.tolerance = Tolerance { relative: arguments.rtol, absolute: arguments.atol };
    (options.seed, options.session) = (arguments.seed, arguments.compute.session_options());
    let load = |path: &Path| arguments.shapes.apply(Model::load(path)?).at(|| path.display());
    let first = load(&arguments.first)?;
    match (&arguments.second, &arguments.expect) {
        (_, Some(path)) => tenon::diff_recorded(&first, &read_npz(path)?, &options)
            .at(|| format!("{} against {}", arguments.first.display(), path.display())),
        (Some(path), None) => {
            let second = load(path)?;
            // A quantised model stores the preprocessing that its float original may lack.
            let has_preprocessing =
                |model: &Model| model.metadata().any(|(key, _)| key.starts_with(IMAGE_PREFIX));
            let is_guide =
                has_preprocessing(&second) && !has_preprocessing(&first) && first.inputs() == second.inputs();
            let guide = if is_guide { &second } else { &first };
            let batches =
                arguments.data.as_ref().map_or(Ok(Vec::new()), |data| batches(guide, data, arguments))?;
            tenon::diff(&first, &second, &batches, &options)
        }
        (None, None) => Err(error!(Input, "there is nothing to compare with"; "name a second model")),
    }
}

/// An `.npz` with no targets is one set of feeds, which need not have a batch.
fn batches(model: &Model, path: &Path, arguments: &Arguments) -> Result<Vec<Feeds>> {
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npz")) {
        let arrays = read_npz(path)?;
        let is_input = model.inputs().iter().any(|input| input.name == "y");
        if is_input || arrays.iter().all(|(name, _)| name != "y") {
            return Ok(vec![Feeds::from_arrays(model, &arrays)]);
        }
    }
    let (image, mut reporter) = (arguments.image.options(), Reporter::new());
    Source::open_for(model, path, &tenon::data::DataOptions::default(), |event| reporter.show(event))?
        .feeds_for(model, arguments.samples, &image, |event| reporter.show(event))
}

/// The value where they part, and the outputs.
fn table(diff: &Diff) -> Table {
    let mut table = Table::new(&["Value", ">Largest difference", ">Largest element", "Result"]);
    let inner = diff.first.iter().filter(|first| diff.outputs.iter().all(|output| output.name != first.name));
    for value in inner.chain(&diff.outputs) {
        table.row(extremes(value).into_iter().chain([result(value)]));
    }
    table
}

/// Every value that both models have, with how far it stands above what rounding has done to it.
fn noise_table(diff: &Diff) -> Table {
    let mut table = Table::new(&["Value", ">Largest difference", ">Largest element", ">Signal to noise"]);
    for value in diff.values.iter().chain(&diff.outputs) {
        let ratio = value.signal_to_noise().filter(|ratio| ratio.is_finite());
        let ratio = ratio.map_or_else(|| result(value), |ratio| format!("{ratio:.1} dB"));
        table.row(extremes(value).into_iter().chain([ratio]));
    }
    table
}

fn noisiest(diff: &Diff) -> String {
    let values = diff.values.iter().chain(&diff.outputs);
    let worst =
        values.filter_map(|value| Some((value.signal_to_noise()?, value))).min_by(|a, b| a.0.total_cmp(&b.0));
    worst.filter(|(ratio, _)| ratio.is_finite()).map_or(String::new(), |(ratio, value)| {
        format!("\nThe noisiest value is `{}`, at {ratio:.1} dB.", output::printable(&value.name))
    })
}

/// A value's name, its largest difference and its largest element.
fn extremes(value: &Comparison) -> [String; 3] {
    let number = |number: f64| match number {
        _ if value.mismatch.is_some() => String::new(),
        0.0 => "0".into(),
        _ => format!("{number:.2e}"),
    };
    [value.name.clone(), number(value.difference), number(value.magnitude)]
}

fn result(value: &Comparison) -> String {
    match (&value.mismatch, value.differing) {
        (Some(mismatch), _) => mismatch.clone(),
        (None, 0) => "agrees".into(),
        (None, differing) => {
            format!("{} of {} differ", units::count(differing), units::count(value.elements))
        }
    }
}

fn verdict(diff: &Diff) -> String {
    if let Some(first) = &diff.first {
        let node = first.node.as_ref().map_or(String::new(), |node| format!("{node}, in "));
        return format!("They first differ at {node}`{}`.", first.name);
    }
    let mut differing = diff.values.iter().filter(|value| !value.agrees());
    match (differing.next(), diff.values.len()) {
        (None, 0) => "They agree.".into(),
        (None, shared) => format!("They agree, also in {}.", units::counted(shared, "inner value")),
        (Some(first), shared) => format!(
            "The outputs agree. Of {} with the same name, {} differ, from `{}` on.",
            units::counted(shared, "inner value"),
            differing.count() + 1,
            first.name
        ),
    }
}

fn to_json(value: &Comparison) -> Value {
    json!({
        "name": value.name, "node": value.node, "agree": value.agrees(), "elements": value.elements,
        "differing": value.differing, "difference": value.difference, "magnitude": value.magnitude,
        "signal_to_noise": value.signal_to_noise(), "mismatch": value.mismatch,
    })
}
