//! `tenon run`

mod arrays;
mod masks;
mod report;
mod samples;
mod sheet;

use std::path::{Path, PathBuf};

use tenon::Result;
use tenon_tensor::bail;
use tenon_tensor::file::check_writable;

use crate::options::{Compute, Format, Image, ModelSource, TaskName, Text, at_least_one};
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: ModelSource,
    /// Pictures or folders of them; texts, or .txt or .csv files of them; NAME=FILE.npy for each input; or one .npz
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Write the results to an .npz or a .csv file; masks go into a folder, or one into a .png file
    #[arg(long, value_name = "PATH")]
    out: Option<PathBuf>,
    /// How many classes to give for each picture or text [default: 5]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    top: Option<usize>,
    #[command(flatten)]
    task: TaskName,
    #[command(flatten)]
    compute: Compute,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    image: Image,
    #[command(flatten)]
    text: Text,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    arguments.out.iter().filter(|out| is_table(out)).try_for_each(|out| check_writable(out))?;
    let model = arguments.text.load(&arguments.model)?;
    let is_array = |input: &PathBuf| {
        let (written, has_ending) = (input.to_string_lossy(), ends_in(input, "npy") || ends_in(input, "npz"));
        let is_named = !input.exists() && written.contains('=');
        // A sentence may hold either too.
        if model.takes_text() {
            has_ending && (input.exists() || is_named || !written.contains(' '))
        } else {
            has_ending || is_named
        }
    };
    let has_arrays = arguments.inputs.is_empty() || arguments.inputs.iter().any(is_array);
    match &arguments.out {
        Some(out) if !is_table(out) && (has_arrays || model.takes_text() || !masks::can_go_to(out)) => {
            refuse_ending(out)?
        }
        _ => {}
    }
    if has_arrays && arguments.task.task.is_some() {
        output::warn("`--task` is ignored, because arrays give the model's outputs as they are");
    }
    if has_arrays { arrays::run(&model, arguments) } else { samples::run(&model, arguments) }
}

fn is_table(out: &Path) -> bool {
    ends_in(out, "npz") || ends_in(out, "csv")
}

fn refuse_ending(out: &Path) -> Result<()> {
    bail!(Input, "{}: results can't be written in this format", out.display(); "name an .npz or a .csv file; only masks go into a folder or a .png file")
}

fn ends_in(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}
