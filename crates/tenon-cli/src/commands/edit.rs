//! `tenon edit`

use std::path::{Path, PathBuf};

use clap::ArgGroup;
use serde_json::json;
use tenon::{Model, Result, ValueType};
use tenon_tensor::Context;
use tenon_tensor::file::check_writable;

use crate::options::{Format, Image, InputShapes, ModelSource, at_least_one};
use crate::output;
use crate::progress::Reporter;
use crate::table::Table;

#[derive(clap::Args)]
#[command(group(
    ArgGroup::new("edits").required(true).multiple(true)
        .args(["cut_after", "cut_before", "classes", "input_shape", "embed_preprocessing", "opset", "simplify"])
), group(
    ArgGroup::new("pictures").multiple(true).requires("embed_preprocessing")
        .args(["size", "preprocess", "mean", "std", "bgr", "resize"])
))]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: ModelSource,
    /// The .onnx file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Drop what comes after this value or node, and make it an output. Repeat it for several
    #[arg(long, value_name = "NAME")]
    cut_after: Vec<String>,
    /// Drop what comes before this value or node, and make it an input. Repeat it for several
    #[arg(long, value_name = "NAME")]
    cut_before: Vec<String>,
    /// Replace the head with an untrained one for this many classes
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    classes: Option<usize>,
    #[command(flatten)]
    shapes: InputShapes,
    /// Put resizing and normalising in the graph, which then takes a uint8 RGB picture of any size
    #[arg(long)]
    embed_preprocessing: bool,
    /// Upgrade the standard operators to this version
    #[arg(long, value_name = "N")]
    opset: Option<i64>,
    /// Fold constants and batch norms, and drop the nodes that do nothing
    #[arg(long)]
    simplify: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    image: Image,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    check_writable(&arguments.out)?;
    let model = edit(arguments.model.load()?, arguments).at(|| arguments.model.path.display())?;
    save(&model, &arguments.out, &arguments.format)
}

/// Writes a model, and prints its inputs and outputs.
pub(super) fn save(model: &Model, out: &Path, format: &Format) -> Result<()> {
    model.save(out)?;

    let (inputs, outputs) = (model.inputs(), model.outputs());
    for port in inputs.iter().chain(&outputs) {
        if matches!(port.ty, ValueType::Unknown | ValueType::Tensor { shape: None, .. }) {
            output::warn(format_args!(
                "the shape of `{}` could not be learnt, so the file declares none",
                port.name
            ));
        }
    }
    if format.json {
        let out = out.to_string_lossy();
        return output::json(
            &json!({"out": out, "inputs": output::ports(&inputs), "outputs": output::ports(&outputs)}),
        );
    }
    let mut table = Table::new(&["", ""]);
    for (side, ports) in [("Input", inputs), ("Output", outputs)] {
        ports.iter().for_each(|port| table.row([side, &format!("{}: {}", port.name, port.ty)]));
    }
    table.row(["Wrote", &out.to_string_lossy()]);
    output::print(table)
}

/// Cutting comes first, so that a head that needs one size doesn't stop its backbone from taking another.
fn edit(mut model: Model, arguments: &Arguments) -> Result<Model> {
    let [inputs, outputs] = [&arguments.cut_before, &arguments.cut_after]
        .map(|names| names.iter().map(String::as_str).collect::<Vec<_>>());
    if !inputs.is_empty() || !outputs.is_empty() {
        model = model.cut(&inputs, &outputs)?;
    }
    if let Some(classes) = arguments.classes {
        model = model.replace_head(classes)?;
    }
    model = arguments.shapes.apply(model)?;
    if arguments.embed_preprocessing {
        let mut reporter = Reporter::new();
        model = model.embed_preprocessing(&arguments.image.options(), |event| reporter.show(event))?;
    }
    if let Some(version) = arguments.opset {
        model = model.with_opset(version)?;
    }
    if arguments.simplify { model.simplify() } else { Ok(model) }
}
