//! `tenon completions`

use clap::CommandFactory;
use clap_complete::Shell;
use tenon::Result;

use crate::output;

#[derive(clap::Args)]
#[command(after_help = "For bash, add this to ~/.bashrc:  source <(tenon completions bash)")]
pub(crate) struct Arguments {
    /// The shell to write a script for
    shell: Shell,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut crate::Arguments::command(), "tenon", &mut script);
    output::print(String::from_utf8_lossy(&script).replace('\t', "    ").trim_end())
}
