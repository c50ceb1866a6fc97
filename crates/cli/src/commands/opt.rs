//! `netkiln opt`

use std::io::Write;

use anyhow::Result;
use clap::{Args, ValueEnum};
use netkiln_driver::{Frontend, Stage};
use netkiln_optimize as optimize;

use crate::arguments::{CodeArguments, ModelArguments, TargetArguments};
use crate::table;

#[derive(Clone, Copy, ValueEnum)]
enum Form {
    /// The graph, in the text form that `.kiln` files hold
    Graph,
    /// The kernels that it is fused into, for any device
    Fused,
    /// The kernels that each level of CPU runs, and their buffers
    Plan,
    /// The loop IR
    Kernels,
    /// The machine code
    Assembly,
}

/// Run rewrites on a model, and print it or a later stage of it
#[derive(Args)]
#[command(after_help = "Example:\n  netkiln opt test.kiln --rule fold-pad-into-conv --remarks")]
pub struct Opt {
    /// Run only the rules with these names
    #[arg(long, value_name = "NAME")]
    rule: Vec<String>,
    /// Stop after this many rewrites
    #[arg(long, value_name = "N")]
    fuel: Option<usize>,
    /// Say, on standard error, why each rule that nearly matched declined
    #[arg(long)]
    remarks: bool,
    /// What to print
    #[arg(long, value_name = "FORM", default_value = "graph")]
    emit: Form,
    #[command(flatten)]
    target: TargetArguments,
    #[command(flatten)]
    code: CodeArguments,
    #[command(flatten)]
    model: ModelArguments,
}

impl Opt {
    pub fn run(self) -> Result<()> {
        let model_options = self.model.options()?;
        let frontend = Frontend::new(&model_options);
        let options = optimize::Options { fuel: self.fuel, only: self.rule, remarks: self.remarks };
        let (graph, report) = frontend.optimize(frontend.read(&self.model.model)?, &options)?;
        report
            .remarks
            .iter()
            .for_each(|remark| eprintln!("{}", table::printable(&remark.to_string())));
        let stage = match self.emit {
            Form::Graph => return Ok(write!(std::io::stdout().lock(), "{graph}")?),
            Form::Fused => Stage::Fused,
            Form::Plan => Stage::Plan,
            Form::Kernels => Stage::Kernels,
            Form::Assembly => Stage::Assembly,
        };
        let text = netkiln_driver::Model::from_graph(graph).dump(
            stage,
            self.target.target()?,
            &self.code.options()?,
        )?;
        Ok(write!(std::io::stdout().lock(), "{text}")?)
    }
}
