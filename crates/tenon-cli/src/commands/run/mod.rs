//! `tenon run`

mod arrays;

use std::path::{Path, PathBuf};

use tenon::Result;
use tenon_tensor::file::check_writable;
use tenon_tensor::{Context, ensure};

use crate::options::{Compute, Format, ModelSource};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: ModelSource,
    /// NAME=FILE.npy for each input, or one .npz
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Write the results to an .npz or a .csv file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    compute: Compute,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    if let Some(out) = &arguments.out {
        check_ending(out).at(|| out.display())?;
        check_writable(out)?;
    }
    arrays::run(&arguments.model.load()?, arguments)
}

fn check_ending(out: &Path) -> Result<()> {
    let is_known = ends_in(out, "npz") || ends_in(out, "csv");
    ensure!(is_known, Input, "results can't be written in this format"; "name an .npz or a .csv file");
    Ok(())
}

fn ends_in(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}
