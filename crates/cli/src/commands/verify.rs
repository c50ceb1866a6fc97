//! `netkiln verify`

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Args;
use netkiln::unstable::{self, graph, optimize};
use netkiln::{Error, ModelOptions, Tensor};
use serde_json::json;

use crate::inputs::{Missing, RunArguments};
use crate::{arrays, table};

/// Check the compiled code against the reference evaluator, or against known outputs
#[derive(Args)]
#[command(after_help = "Example:\n  netkiln verify model.onnx --inputs in.npz --expected out.npz")]
pub struct Verify {
    /// Compare with these outputs, keyed by name, and not with the evaluator's
    #[arg(long, value_name = "OUT.npz")]
    expected: Option<PathBuf>,
    /// The largest error that passes, as a share of an output's largest magnitude
    #[arg(long, value_name = "SHARE", default_value_t = 1e-3)]
    tolerance: f64,
    /// Stop rewriting after this many steps, to find the one at fault
    #[arg(long, value_name = "N")]
    fuel: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    run: RunArguments,
}

/// The largest difference over the largest finite magnitude; infinite if the types or a NaN differ.
fn error(actual: &graph::Tensor, expected: &graph::Tensor) -> f64 {
    let (got, wanted) = (actual.to_f64s(), expected.to_f64s());
    let difference = |(a, e): (&f64, &f64)| match (a - e).abs() {
        _ if a == e || (a.is_nan() && e.is_nan()) => 0.0,
        apart if apart.is_nan() => f64::INFINITY,
        apart => apart,
    };
    let scale =
        wanted.iter().map(|value| value.abs()).filter(|size| size.is_finite()).fold(f64::MIN_POSITIVE, f64::max);
    if actual.ty() == expected.ty() {
        got.iter().zip(&wanted).map(difference).fold(0.0, f64::max) / scale
    } else {
        f64::INFINITY
    }
}

impl Verify {
    pub fn run(self) -> Result<()> {
        let known: Option<BTreeMap<String, Tensor>> =
            self.expected.as_deref().map(arrays::read_npz).transpose()?.map(BTreeMap::from_iter);
        let (errors, first) =
            self.run.with_model(Missing::Invent, |options, _, inputs| self.compare(options, inputs, known.as_ref()))?;
        if let Some(name) =
            known.iter().flat_map(BTreeMap::keys).find(|name| !errors.iter().any(|(output, _)| output == *name))
        {
            let hint = unstable::graph::did_you_mean(name, errors.iter().map(|(output, _)| output));
            bail!("--expected has `{name}`, which is not an output{hint}");
        }
        let passed = errors.iter().all(|(_, error)| *error <= self.tolerance);
        if self.json {
            let outputs: Vec<_> = errors.iter().map(|(name, error)| json!({ "name": name, "error": error })).collect();
            table::print_json(&json!({ "passed": passed, "outputs": outputs, "first_difference": first }))?;
        } else {
            let row = |(name, error): &(String, f64)| {
                vec![
                    table::tail(name, 60),
                    format!("{error:.1e}"),
                    if *error <= self.tolerance { "ok" } else { "differs" }.into(),
                ]
            };
            table::print(&["output", ">error", "verdict"], &errors.iter().map(row).collect::<Vec<_>>())?;
        }
        ensure!(passed, "the outputs differ{}", first.map(|layer| format!(", first at {layer}")).unwrap_or_default());
        Ok(())
    }

    /// Each output's error and, if the evaluator disagrees, the first layer at which it does.
    fn compare(
        &self,
        options: &ModelOptions,
        inputs: &[Tensor],
        known: Option<&BTreeMap<String, Tensor>>,
    ) -> netkiln::Result<Findings> {
        let graph = unstable::import(&self.run.model.model, options)?;
        let names = graph.outputs.iter().map(|port| port.name.clone());
        let actual = self.compiled(&graph, inputs)?;
        if let Some(known) = known {
            let judged = |(name, actual)| Some((error(actual, unstable::view_of(known.get(&name)?)), name));
            return Ok((names.zip(&actual).filter_map(judged).map(|(error, name)| (name, error)).collect(), None));
        }
        let errors: Vec<f64> =
            actual.iter().zip(evaluated(&graph, inputs)?).map(|(actual, wanted)| error(actual, &wanted)).collect();
        let first = if errors.iter().all(|error| *error <= self.tolerance) {
            None
        } else {
            self.first_difference(&graph, inputs)?
        };
        Ok((names.zip(errors).collect(), first))
    }

    fn compiled(&self, graph: &graph::Model, inputs: &[Tensor]) -> netkiln::Result<Vec<graph::Tensor>> {
        let rewrites = optimize::Options { fuel: self.fuel, ..Default::default() };
        let (graph, _) =
            optimize::optimize(graph.clone(), &rewrites).map_err(|error| Error::Refused(error.to_string()))?;
        let mut session = unstable::model(graph).compile(&self.run.code.options())?.session(self.run.threads.into())?;
        Ok(session.run(inputs)?.iter().map(|output| unstable::view_of(output).clone()).collect())
    }

    /// Makes every value an output, and finds the first that is wrong.
    fn first_difference(&self, graph: &graph::Model, inputs: &[Tensor]) -> netkiln::Result<Option<String>> {
        let computed = graph.graph.nodes.iter().filter(|node| !node.inputs.is_empty());
        let values = computed.flat_map(|node| node.outputs.iter().map(move |&value| (value, &node.origin)));
        let values: Vec<_> = values.filter(|&(value, _)| !graph.type_of(value).dtype.is_packed()).collect();
        let mut open = graph.clone();
        open.graph.results.splice(..graph.outputs.len(), values.iter().map(|&(value, _)| value));
        open.outputs = (0..values.len()).map(|index| index.to_string().as_str().into()).collect();
        let (actual, expected) = (self.compiled(&open, inputs)?, evaluated(&open, inputs)?);
        let wrong = actual.iter().zip(&expected).position(|(actual, wanted)| error(actual, wanted) > self.tolerance);
        Ok(wrong.map(|index| values[index].1.to_string()))
    }
}

type Findings = (Vec<(String, f64)>, Option<String>);

fn evaluated(graph: &graph::Model, inputs: &[Tensor]) -> netkiln::Result<Vec<graph::Tensor>> {
    let inputs: Vec<graph::Tensor> = inputs.iter().map(|input| unstable::view_of(input).clone()).collect();
    graph::evaluate(graph, &inputs).map_err(|error| Error::Refused(format!("the evaluator stopped: {error}")))
}
