//! `netkiln build`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use crate::arguments::{CodeArguments, ModelArguments, TargetArguments};

/// Compile a model to a library, with a C header beside it
#[derive(Args)]
#[command(after_help = "Example:\n  netkiln build model.onnx --shape input=1,3,224,224 -o libmodel.so")]
pub struct Build {
    /// The file to write. Its extension gives its kind
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// What the library's functions begin with [default: OUT's stem, less a leading `lib`]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    target: TargetArguments,
    /// Start no threads and import nothing. A host's parallel-for can still be used
    #[arg(long)]
    no_threads: bool,
    /// Keep the weights in a file of their own, which the caller maps [default: NAME.weights beside OUT]
    #[arg(long, value_name = "FILE")]
    weights_file: Option<Option<PathBuf>>,
    #[command(flatten)]
    code: CodeArguments,
    #[command(flatten)]
    model: ModelArguments,
}

impl Build {
    pub fn run(self) -> Result<()> {
        let options = self.code.options().target(self.target.target()?).threads(!self.no_threads);
        let options = self.name.iter().fold(options, |options, name| options.name(name));
        let options = self.weights_file.into_iter().fold(options, netkiln::BuildOptions::weights_file);
        Ok(self.model.load()?.build(&self.output, &options)?)
    }
}
