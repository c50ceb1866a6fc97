//! The `netkiln` command.

fn main() -> std::process::ExitCode {
    netkiln_cli::run(std::env::args_os().collect()).into()
}
