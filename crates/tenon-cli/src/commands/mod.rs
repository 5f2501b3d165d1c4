//! A module for each command. Each has its `Arguments`, whose doc lines are its help, and a `run`.

use tenon::Result;

use crate::Status;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    // /// Does something
    // Name(name::Arguments),
}

impl Command {
    pub(crate) fn run(self) -> Result<Status> {
        match self {
            // Self::Name(arguments) => name::run(&arguments).map(Status::from),
        }
    }
}
