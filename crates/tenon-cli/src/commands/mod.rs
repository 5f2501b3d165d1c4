//! A module for each command. Each has its `Arguments`, whose doc lines are its help, and a `run`.

mod bench;
mod edit;

use tenon::Result;

use crate::Status;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Cut a model, replace its head or change its input shapes
    Edit(edit::Arguments),
    /// Time a run or a training step, as a whole or layer by layer
    Bench(bench::Arguments),
}

impl Command {
    pub(crate) fn run(self) -> Result<Status> {
        match self {
            Self::Edit(arguments) => edit::run(&arguments).map(Status::from),
            Self::Bench(arguments) => bench::run(&arguments).map(Status::from),
        }
    }
}
