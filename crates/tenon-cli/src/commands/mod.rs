//! A module for each command. Each has its `Arguments`, whose doc lines are its help, and a `run`.

mod bench;
mod completions;
mod convert;
mod demo;
mod devices;
mod diff;
mod edit;
mod eval;
mod export;
mod inspect;
mod n2d2;
mod quantize;
mod run;
mod train;
mod zoo;

use tenon::Result;

use crate::{Connect, Status};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// See the whole job, offline, on a built-in sample
    Demo(demo::Arguments),
    /// Show a model's inputs, outputs, layers and size, and what Tenon can't run, train or export
    Inspect(inspect::Arguments),
    /// Run a model on pictures, texts or arrays
    Run(run::Arguments),
    /// Measure a model on labelled data
    Eval(eval::Arguments),
    /// Fine-tune a model on your data
    Train(train::Arguments),
    /// Cut or simplify a model, or change its head, input shapes or opset
    Edit(edit::Arguments),
    /// Shrink a model to int8, and report what that loses
    Quantize(quantize::Arguments),
    /// Turn an MXNet checkpoint or N2D2's INI file into an ONNX file
    Convert(convert::Arguments),
    /// Write a model as standalone C, and check that it gives the same answers
    Export(export::Arguments),
    /// Find the first layer where two models part, or check one against recorded outputs
    Diff(diff::Arguments),
    /// Time a run or a training step, as a whole or layer by layer
    Bench(bench::Arguments),
    /// List the CPU and the GPUs that --device can name
    Devices(devices::Arguments),
    /// List the pretrained models that zoo:NAME stands for
    Zoo(zoo::Arguments),
    /// Run N2D2's own command line on an INI file
    #[command(disable_help_flag = true)]
    N2d2(n2d2::Arguments),
    /// Print a script with which a shell completes commands and flags
    Completions(completions::Arguments),
}

impl Command {
    pub(crate) fn run(self, connect: Connect) -> Result<Status> {
        match self {
            Self::Demo(arguments) => demo::run(&arguments).map(Status::from),
            Self::Devices(arguments) => devices::run(&arguments).map(Status::from),
            Self::Inspect(arguments) => inspect::run(&arguments).map(Status::from),
            Self::Run(arguments) => run::run(&arguments).map(Status::from),
            Self::Eval(arguments) => eval::run(&arguments).map(Status::from),
            Self::Train(arguments) => train::run(&arguments, connect).map(Status::from),
            Self::Edit(arguments) => edit::run(&arguments).map(Status::from),
            Self::Quantize(arguments) => quantize::run(&arguments).map(Status::from),
            Self::Convert(arguments) => convert::run(&arguments).map(Status::from),
            Self::Export(arguments) => export::run(&arguments),
            Self::Diff(arguments) => diff::run(&arguments),
            Self::Bench(arguments) => bench::run(&arguments).map(Status::from),
            Self::N2d2(arguments) => n2d2::run(&arguments),
            Self::Completions(arguments) => completions::run(&arguments).map(Status::from),
            Self::Zoo(arguments) => zoo::run(&arguments).map(Status::from),
        }
    }
}
