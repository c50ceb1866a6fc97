//! `netkiln build`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use netkiln_driver::{BuildOptions, Footprint, Target, printable, replace_file};
use netkiln_import::{FileRead, track_reads};

use crate::arguments::{CodeArguments, ModelArguments, TargetArguments};
use crate::{depfile, progress, table, watch};

/// Compile a model to a library, with C and C++ headers beside it
#[derive(Args)]
#[command(after_help = "Examples:
  netkiln build model.onnx --shape input=1,3,224,224 -o libmodel.so
  netkiln build model.onnx --dim seq=1..512 --target aarch64-apple-darwin -o libmodel.a
  netkiln build model.tflite --target thumbv7em-none-eabihf --max-ram 64K -o model.c
  netkiln build model.onnx --dim batch=1 -o libmodel.so --watch")]
pub struct Build {
    /// The file to write. Its extension gives its kind
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// What the library's functions begin with [default: OUT's stem, less a leading `lib`]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    target: TargetArguments,
    /// Add DWARF, and write the listing OUT.listing that it refers to. The code does not change
    #[arg(short = 'g', long)]
    debug_info: bool,
    /// Start no threads and import nothing. A host's parallel-for can still be used
    #[arg(long)]
    no_threads: bool,
    /// Let a .wasm file run on several threads. Its page must be cross-origin isolated for that
    #[arg(long, conflicts_with = "no_threads")]
    shared_memory: bool,
    /// Keep the weights in a file of their own, which the caller maps [default: NAME.weights beside
    /// OUT]
    #[arg(long, value_name = "FILE")]
    weights_file: Option<Option<PathBuf>>,
    /// The most RAM for a microcontroller's context, inputs and outputs, such as 30000 or 64K.
    /// Layers are tiled to fit
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    max_ram: Option<usize>,
    /// Report a microcontroller's flash and RAM as JSON
    #[arg(long)]
    json: bool,
    /// Also write the files that were read, as a rule for Make or Ninja
    #[arg(long, value_name = "FILE")]
    depfile: Option<PathBuf>,
    /// Keep running, and build again whenever a file that was read changes
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    code: CodeArguments,
    #[command(flatten)]
    model: ModelArguments,
}

impl Build {
    pub fn run(self) -> Result<()> {
        let target = self.target.target()?;
        if self.watch {
            watch::watch(&self.output, || self.build(&target))
        }
        self.build(&target).0
    }

    fn options(&self, target: &Target) -> Result<BuildOptions> {
        let options = self
            .code
            .options()?
            .target(target.clone())
            .threads(!self.no_threads)
            .shared_memory(self.shared_memory)
            .debug_info(self.debug_info);
        let options = self.name.iter().fold(options, |options, name| options.name(name));
        let options = self.weights_file.iter().cloned().fold(options, BuildOptions::weights_file);
        Ok(self.max_ram.into_iter().fold(options, BuildOptions::max_ram))
    }

    fn build(&self, target: &Target) -> (Result<()>, Vec<FileRead>) {
        let ((model, options), files) = progress::during("reading the model", || {
            track_reads(|| (self.model.load(), self.options(target)))
        });
        let write = || {
            let (model, options) = (model?, &options?);
            let paths = files.iter().map(|file| file.path.as_path());
            // The rule goes first: a build tool must never find a new library with an old list.
            if let Some(path) = &self.depfile {
                replace_file(path, depfile::rule(&self.output, paths)?.as_bytes())?;
            }
            match progress::during("compiling", || model.build_and_measure(&self.output, options))?
            {
                Some(footprint) if self.json => {
                    Ok(table::print_json(&serde_json::to_value(footprint)?)?)
                }
                Some(footprint) => Ok(report(&footprint)?),
                None => Ok(()),
            }
        };
        (write(), files)
    }
}

fn bytes(text: &str) -> Result<usize, String> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = match text[digits.len()..].to_ascii_uppercase().as_str() {
        "" | "B" => Some(1),
        "K" | "KB" | "KIB" => Some(1 << 10),
        "M" | "MB" | "MIB" => Some(1 << 20),
        _ => None,
    };
    let size =
        digits.parse().ok().zip(unit).and_then(|(count, unit)| usize::checked_mul(count, unit));
    size.ok_or_else(|| "give a number of bytes, such as 30000, 64K or 1M".to_owned())
}

fn report(footprint: &Footprint) -> io::Result<()> {
    let Footprint { flash, ram, context, inputs, outputs, float_layers, double_layers } = footprint;
    let users = |layers: &[String]| match layers {
        [] => "no layer".to_owned(),
        [only] => format!("`{}`", printable(only)),
        [first, rest @ ..] => format!("`{}` and {} more", printable(first), rest.len()),
    };
    writeln!(
        io::stdout(),
        "flash    {flash} bytes of constants, and the code\n\
         RAM      {ram} bytes (context {context}, inputs {inputs}, outputs {outputs}), \
         and the stack\n\
         floats   {}\n\
         doubles  {}",
        users(float_layers),
        users(double_layers)
    )
}
