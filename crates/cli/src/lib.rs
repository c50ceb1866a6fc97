//! The `netkiln` command, as a function, so that the Python package can install it too.

#![deny(unsafe_code)]

mod arguments;
mod arrays;
mod built;
mod commands;
mod depfile;
mod draw;
#[allow(unsafe_code, reason = "it has an allocator, and asks the system about signals")]
mod ending;
mod gradient_arguments;
mod inputs;
mod pins;
mod progress;
mod steps;
mod table;
mod watch;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;

use clap::{CommandFactory, Parser};

/// Compiles neural networks to native libraries.
#[derive(Parser)]
#[command(name = "netkiln", version)]
enum Command {
    Build(commands::build::Build),
    Run(commands::run::Run),
    Generate(commands::generate::Generate),
    Bench(commands::bench::Bench),
    Profile(commands::profile::Profile),
    Tune(commands::tune::Tune),
    Inspect(commands::inspect::Inspect),
    Explain(commands::explain::Explain),
    Verify(commands::verify::Verify),
    Symbolize(commands::symbolize::Symbolize),
    Quantize(commands::quantize::Quantize),
    Opt(commands::opt::Opt),
    Ops(commands::ops::Ops),
    Targets(commands::targets::Targets),
    Devices(commands::devices::Devices),
    /// Print the script that completes this command in a shell
    #[command(after_help = "Example:\n  source <(netkiln completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
    /// Print the CMake file that defines netkiln_add_model()
    #[command(after_help = "Example:\n  netkiln cmake > Netkiln.cmake")]
    Cmake,
}

impl Command {
    fn run(self, compiler: &Path) -> anyhow::Result<()> {
        match self {
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Command::command(), "netkiln", &mut script);
                std::io::stdout().write_all(&script).map_err(Into::into)
            }
            Command::Cmake => {
                std::io::stdout().write_all(include_bytes!("Netkiln.cmake")).map_err(Into::into)
            }
            Command::Build(command) => command.run(),
            Command::Run(command) => command.run(),
            Command::Generate(command) => command.run(compiler),
            Command::Bench(command) => command.run(),
            Command::Profile(command) => command.run(),
            Command::Tune(command) => command.run(),
            Command::Inspect(command) => command.run(),
            Command::Explain(command) => command.run(),
            Command::Verify(command) => command.run(),
            Command::Symbolize(command) => command.run(),
            Command::Quantize(command) => command.run(),
            Command::Opt(command) => command.run(),
            Command::Ops(command) => command.run(),
            Command::Targets(command) => command.run(),
            Command::Devices(command) => command.run(),
        }
    }
}

fn message(error: &anyhow::Error) -> String {
    format!("{error:#}").lines().map(table::printable).collect::<Vec<_>>().join("\n")
}

/// Gives the exit status. The first argument is the program's name, and `compiler` is the file
/// that holds this code.
pub fn run(arguments: Vec<OsString>, compiler: &Path) -> u8 {
    ending::prepare();
    let command = Command::parse_from(arguments);
    // No file is written over one that has been read, and this is what remembers those.
    let (done, _) = netkiln_import::track_reads(|| command.run(compiler));
    let Err(error) = done else { return 0 };
    // A reader that has had enough, such as `head`, is no failure.
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|cause| cause.kind() == std::io::ErrorKind::BrokenPipe)
    {
        return 0;
    }
    eprintln!("error: {}", message(&error));
    if matches!(error.downcast_ref(), Some(netkiln_driver::Error::Internal(_))) { 101 } else { 1 }
}
