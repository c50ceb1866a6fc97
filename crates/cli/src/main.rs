//! The `netkiln` command.

fn main() -> std::process::ExitCode {
    netkiln_cli::run(std::env::args_os().collect(), &std::env::current_exe().unwrap_or_default())
        .into()
}
