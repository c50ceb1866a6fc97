//! `netkiln build`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use netkiln_driver::{BuildOptions, replace_file};
use netkiln_import::{FileRead, track_reads};

use crate::arguments::{CodeArguments, ModelArguments, TargetArguments};
use crate::{depfile, progress, watch};

/// Compile a model to a library, with C and C++ headers beside it
#[derive(Args)]
#[command(after_help = "Examples:
  netkiln build model.onnx --shape input=1,3,224,224 -o libmodel.so
  netkiln build model.onnx --dim seq=1..512 --target aarch64-apple-darwin -o libmodel.a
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
        let options = self
            .code
            .options()
            .target(self.target.target()?)
            .threads(!self.no_threads)
            .shared_memory(self.shared_memory)
            .debug_info(self.debug_info);
        let options = self.name.iter().fold(options, |options, name| options.name(name));
        let options = self.weights_file.iter().cloned().fold(options, BuildOptions::weights_file);
        if self.watch {
            watch::watch(&self.output, || self.build(&options))
        }
        self.build(&options).0
    }

    fn build(&self, options: &BuildOptions) -> (Result<()>, Vec<FileRead>) {
        let (model, files) =
            progress::during("reading the model", || track_reads(|| self.model.load()));
        let write = || {
            let (model, paths) = (model?, files.iter().map(|file| file.path.as_path()));
            // The rule goes first: a build tool must never find a new library with an old list.
            if let Some(path) = &self.depfile {
                replace_file(path, depfile::rule(&self.output, paths)?.as_bytes())?;
            }
            Ok(progress::during("compiling", || model.build(&self.output, options))?)
        };
        (write(), files)
    }
}
