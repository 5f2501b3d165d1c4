//! The `tenon` command.

fn main() -> std::process::ExitCode {
    tenon_cli::run(std::env::args_os(), tenon_cli::connect).into()
}
