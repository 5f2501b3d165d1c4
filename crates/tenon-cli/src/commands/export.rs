//! `tenon export`

use std::path::PathBuf;

use tenon::data::{CalibrationData, DataOptions};
use tenon::{Export, ExportOptions, Io, Model, Result};
use tenon_tensor::Context;

use crate::options::{Compute, Format, Image, InputShapes, ModelSource, at_least_one};
use crate::progress::Reporter;
use crate::table::Table;
use crate::units::{bytes, count, counted, flops};
use crate::{Status, output};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: ModelSource,
    /// The folder to write into; files there that Tenon didn't write are left alone
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The prefix of the files, the function and the macros
    #[arg(long, default_value = "model")]
    name: String,
    #[command(flatten)]
    shapes: InputShapes,
    /// Drop what comes after this value or node, and make it an output. Repeat it for several
    #[arg(long, value_name = "NAME")]
    cut_after: Vec<String>,
    /// What the function takes and gives: float, or int8 for a quantised model with no floating point at all
    #[arg(long, value_name = "KIND", default_value = "float")]
    io: Io,
    /// Where the test vectors come from: as for eval, or unlabelled pictures or arrays [default: seeded noise]
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// How many samples become test vectors [default: 10 of the data, or 2 of noise]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    samples: Option<usize>,
    /// Don't build and run the test program
    #[arg(long)]
    no_check: bool,
    #[command(flatten)]
    compute: Compute,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    image: Image,
}

pub(super) fn run(arguments: &Arguments) -> Result<Status> {
    let mut options = ExportOptions::default();
    (options.name, options.io, options.check) = (arguments.name.clone(), arguments.io, !arguments.no_check);
    options.image = arguments.image.options();
    (options.threads, options.device) = (arguments.compute.threads, arguments.compute.device);
    let model = edit(arguments.model.load()?, arguments).at(|| arguments.model.path.display())?;
    let mut reporter = Reporter::new();
    let open =
        |path| CalibrationData::open_for(&model, path, &DataOptions::default(), |event| reporter.show(event));
    (options.data, options.samples) = (arguments.data.as_ref().map(open).transpose()?, arguments.samples);
    let export = tenon::export_c(&model, &arguments.out, &options, move |event| reporter.show(event));
    let export = export.map_err(|error| arguments.model.blame(error))?;

    if arguments.format.json {
        output::json(&export.to_json())?;
    } else {
        output::print(table(&export, arguments))?;
    }
    if export.check.is_some_and(|trial| !trial.passed) {
        output::note(
            "error: the C code failed its check\n  help: this is a bug in Tenon or in the compiler; please report it",
        );
        return Ok(Status::Failure);
    }
    Ok(Status::Success)
}

fn edit(model: Model, arguments: &Arguments) -> Result<Model> {
    let outputs: Vec<_> = arguments.cut_after.iter().map(String::as_str).collect();
    arguments.shapes.apply(if outputs.is_empty() { model } else { model.cut(&[], &outputs)? })
}

fn table(export: &Export, arguments: &Arguments) -> Table {
    let mut table = Table::new(&["", ""]);
    let size = |size: usize, what: &str| match size {
        ..1000 => format!("{} of {what}", bytes(size)),
        _ => format!("{} of {what} ({} bytes)", bytes(size), count(size)),
    };
    let files = format!("{} in {}", counted(export.files.len(), "file"), arguments.out.display());
    table.row(["Wrote", &format!("{files}; start with {}.h", arguments.name)]);
    table.row(["RAM", &size(export.arena_bytes, "arena")]);
    table.row(["Flash", &(size(export.weight_bytes, "weights") + ", and the code")]);
    table.row(["Operations", &flops(export.flops)]);
    match &export.check {
        None => table.row([
            "Check",
            &format!("not run; `make test` compares {}", counted(export.vectors, "test vector")),
        ]),
        Some(trial) => {
            table.row(["Check", &format!("built with {}", trial.compiler)]);
            trial.report.lines().for_each(|line| table.row(["", line]));
        }
    }
    table
}
