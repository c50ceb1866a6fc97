//! `netkiln inspect`

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::Result;
use clap::Args;
use netkiln::unstable::graph::{self, Dim, Op};
use netkiln::{Port, unstable};
use serde_json::json;

use crate::arguments::ModelArguments;
use crate::table;

/// Show a model's inputs, outputs, operators, parameters and arithmetic
#[derive(Args)]
#[command(after_help = "Example:\n  netkiln inspect model.onnx --dim batch=1")]
pub struct Inspect {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArguments,
}

#[derive(Default)]
struct Census {
    /// Of the source nodes that are left after constants are folded.
    operators: BTreeMap<String, usize>,
    parameters: usize,
    /// Of products and convolutions, with a loop's body counted once.
    multiply_adds: i64,
}

fn census(model: &graph::Model) -> Census {
    let (mut census, mut sources) = (Census::default(), BTreeSet::new());
    model.graph.walk(&mut |node| {
        let shape = |value: graph::Value| &model.type_of(value).shape;
        let by_each_weight =
            |pixels: &[Dim]| Dim::product(&pixels[..pixels.len() - 1]) * Dim::product(shape(node.inputs[1]));
        let work = match &node.op {
            Op::Constant(tensor) => return census.parameters += tensor.without_broadcast().len(),
            Op::MatMul => Dim::product(shape(node.outputs[0]).iter().chain(shape(node.inputs[0]).last())),
            Op::Conv { .. } => by_each_weight(shape(node.outputs[0])),
            Op::ConvTranspose { .. } => by_each_weight(shape(node.inputs[0])),
            _ => Dim::ZERO,
        };
        census.multiply_adds = census.multiply_adds.saturating_add(work.upper_bound());
        sources.extend(node.origin.sources().iter().map(|source| (&source.operator, &source.name)));
    });
    sources.into_iter().for_each(|(operator, _)| *census.operators.entry(operator.to_string()).or_default() += 1);
    census
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let graph = unstable::import(&self.model.model, &self.model.options()?)?;
        let Census { operators, parameters, multiply_adds } = census(&graph);
        let signature = unstable::model(graph).signature();
        if self.json {
            let report = json!({
                "signature": signature,
                "operators": operators,
                "parameters": parameters,
                "multiply_adds": multiply_adds,
            });
            return Ok(table::print_json(&report)?);
        }
        let port = |role: &'static str| {
            move |port: &Port| vec![role.to_owned(), table::tail(&port.name, 48), port.type_text()]
        };
        let dims = signature
            .dims
            .iter()
            .map(|dim| vec!["dimension".into(), dim.name.clone(), format!("{}..{}", dim.min, dim.max)]);
        let ports = signature.inputs.iter().map(port("input")).chain(signature.outputs.iter().map(port("output")));
        table::print(&["role", "name", "type"], &ports.chain(dims).collect::<Vec<_>>())?;
        writeln!(std::io::stdout())?;
        let rows: Vec<_> = operators.into_iter().map(|(operator, count)| vec![operator, count.to_string()]).collect();
        table::print(&["operator", ">nodes"], &rows)?;
        Ok(writeln!(std::io::stdout(), "\n{parameters} parameters, at most {multiply_adds} multiply-adds")?)
    }
}
