//! A module for each command. Each has its `Arguments`, whose doc lines are its help, and a `run`.

mod bench;
mod edit;
mod inspect;

use tenon::Result;

use crate::Status;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show a model's inputs, outputs, layers and size, and what Tenon can't run or train
    Inspect(inspect::Arguments),
    /// Cut a model, replace its head or change its input shapes
    Edit(edit::Arguments),
    /// Time a run or a training step, as a whole or layer by layer
    Bench(bench::Arguments),
}

impl Command {
    pub(crate) fn run(self) -> Result<Status> {
        match self {
            Self::Inspect(arguments) => inspect::run(&arguments).map(Status::from),
            Self::Edit(arguments) => edit::run(&arguments).map(Status::from),
            Self::Bench(arguments) => bench::run(&arguments).map(Status::from),
        }
    }
}
