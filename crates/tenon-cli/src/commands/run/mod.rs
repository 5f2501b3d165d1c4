//! `tenon run`

mod arrays;
mod pictures;

use std::path::{Path, PathBuf};

use tenon::Result;
use tenon_tensor::file::check_writable;
use tenon_tensor::{Context, ensure};

use crate::options::{Compute, Format, Image, ModelSource, at_least_one};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: ModelSource,
    /// Pictures or folders of them; or NAME=FILE.npy for each input; or one .npz
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Write the results to an .npz or a .csv file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// How many classes to give for each picture [default: 5]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    top: Option<usize>,
    #[command(flatten)]
    compute: Compute,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    image: Image,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    if let Some(out) = &arguments.out {
        check_ending(out).at(|| out.display())?;
        check_writable(out)?;
    }
    let has_pictures = !arguments.inputs.is_empty() && !arguments.inputs.iter().any(|input| is_array(input));
    let model = arguments.model.load()?;
    if has_pictures { pictures::run(&model, arguments) } else { arrays::run(&model, arguments) }
}

fn is_array(input: &Path) -> bool {
    let is_named = !input.exists() && input.to_string_lossy().contains('=');
    is_named || ends_in(input, "npy") || ends_in(input, "npz")
}

fn check_ending(out: &Path) -> Result<()> {
    let is_known = ends_in(out, "npz") || ends_in(out, "csv");
    ensure!(is_known, Input, "results can't be written in this format"; "name an .npz or a .csv file");
    Ok(())
}

fn ends_in(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}
