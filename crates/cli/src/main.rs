//! The `netkiln` command.

#![forbid(unsafe_code)]

mod arguments;
mod arrays;
mod commands;
mod inputs;
mod table;

use std::process::ExitCode;

use clap::Parser;

/// Compiles neural networks to native libraries.
#[derive(Parser)]
#[command(name = "netkiln", version)]
enum Command {
    Build(commands::build::Build),
    Run(commands::run::Run),
    Bench(commands::bench::Bench),
    Profile(commands::profile::Profile),
    Inspect(commands::inspect::Inspect),
    Explain(commands::explain::Explain),
    Verify(commands::verify::Verify),
    Quantize(commands::quantize::Quantize),
    Opt(commands::opt::Opt),
    Ops(commands::ops::Ops),
    Targets(commands::targets::Targets),
}

fn main() -> ExitCode {
    let done = match Command::parse() {
        Command::Build(command) => command.run(),
        Command::Run(command) => command.run(),
        Command::Bench(command) => command.run(),
        Command::Profile(command) => command.run(),
        Command::Inspect(command) => command.run(),
        Command::Explain(command) => command.run(),
        Command::Verify(command) => command.run(),
        Command::Quantize(command) => command.run(),
        Command::Opt(command) => command.run(),
        Command::Ops(command) => command.run(),
        Command::Targets(command) => command.run(),
    };
    let Err(error) = done else { return ExitCode::SUCCESS };
    // A reader that has had enough, such as `head`, is no failure.
    if error.downcast_ref::<std::io::Error>().is_some_and(|cause| cause.kind() == std::io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let message: Vec<String> = format!("{error:#}").lines().map(table::printable).collect();
    eprintln!("error: {}", message.join("\n"));
    ExitCode::from(if matches!(error.downcast_ref(), Some(netkiln::Error::Internal(_))) { 101 } else { 1 })
}
