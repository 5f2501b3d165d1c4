//! The `tenon` command, as a library, so that the Python package can install it too.
//!
//! A command parses flags and prints. What it computes lives in the `tenon` crate.

mod commands;
mod options;
mod output;
mod progress;
mod signals;

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};

use clap::Parser;
use tenon::internal::{table, units};
use tenon::{Ranks, Result};
use tenon_tensor::error;

use crate::commands::Command;

/// Open any ONNX model, cut it, train it, shrink it and ship it.
#[derive(Parser)]
#[command(name = "tenon", bin_name = "tenon", version, arg_required_else_help = true)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

/// How a command ended, if not in an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Success = 0,
    /// A problem with the input, or a check that failed.
    Failure = 1,
    WrongUsage = 2,
}

impl From<()> for Status {
    fn from((): ()) -> Self {
        Self::Success
    }
}

/// Reaches the other processes that `mpirun` has started.
pub type Connect = fn() -> Result<Ranks>;

/// Through the system's MPI, if this build has it.
pub fn connect() -> Result<Ranks> {
    #[cfg(feature = "mpi")]
    return Ranks::world();
    #[cfg(not(feature = "mpi"))]
    Err(error!(Unsupported, "this build of Tenon has no MPI, so each process would train a copy of its own";
        "build it with `--features mpi`, use the Python package with `pip install 'tenon-ml[mpi]'`, or start one process"))
}

/// Runs a command line, which starts with the program's own name, and gives its exit status.
///
/// The status is 0 for success, 1 for a problem with the input or a failed check, and 2 for wrong usage.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString>>, connect: Connect) -> u8 {
    let outcome = match Arguments::try_parse_from(args.into_iter().map(Into::into)) {
        Ok(Arguments { command }) => catch_unwind(AssertUnwindSafe(|| command.run(connect)))
            .unwrap_or_else(|_| Err(error!(Internal, "the command stopped unexpectedly"))),
        Err(usage) if usage.use_stderr() => {
            output::note(usage.to_string().trim_end());
            Ok(Status::WrongUsage)
        }
        Err(help) => output::print(help.to_string().trim_end()).map(Status::from),
    };
    let status = outcome.unwrap_or_else(|error| {
        output::note(format_args!("error: {error}"));
        Status::Failure
    });
    signals::obey();
    status as u8
}
