//! `netkiln verify`

mod search;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use netkiln::unstable::{self, graph, optimize};
use netkiln::{Error, Model, ModelOptions, Tensor};
use serde_json::json;

use self::search::Search;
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

struct Findings {
    /// Of each output that was compared, by its name.
    errors: Vec<(String, f64)>,
    /// If they are too large, the first layer at which the evaluator disagrees.
    first: Option<String>,
}

impl Verify {
    pub fn run(self) -> Result<()> {
        let known: Option<BTreeMap<String, Tensor>> =
            self.expected.as_deref().map(arrays::read_npz).transpose()?.map(BTreeMap::from_iter);
        ensure!(known.as_ref().is_none_or(|known| !known.is_empty()), "--expected holds no arrays");
        let Findings { errors, first } = self.run.with_model(Missing::Invent, |options, model, inputs| {
            self.compare(options, model, inputs, known.as_ref())
        })?;
        let passes = |error: f64| error <= self.tolerance;
        let passed = errors.iter().all(|(_, error)| passes(*error));
        if self.json {
            let outputs: Vec<_> = errors.iter().map(|(name, error)| json!({ "name": name, "error": error })).collect();
            table::print_json(&json!({ "passed": passed, "outputs": outputs, "first_difference": first }))?;
        } else {
            let row = |(name, error): &(String, f64)| {
                vec![name.clone(), format!("{error:.1e}"), if passes(*error) { "ok" } else { "differs" }.into()]
            };
            let style = |index: usize| if passes(errors[index].1) { table::GOOD } else { table::BAD };
            table::print_styled(&["~output", ">error", "verdict"], &errors.iter().map(row).collect::<Vec<_>>(), style)?;
        }
        let place = match first {
            Some(layer) => format!(", first at {}", table::printable(&layer)),
            None if known.is_some() => " from --expected, but each layer agrees with the evaluator: \
                suspect the inputs, the expected outputs or the importer"
                .to_owned(),
            None => String::new(),
        };
        ensure!(passed, "the outputs differ{place}");
        Ok(())
    }

    fn compare(
        &self,
        options: &ModelOptions,
        model: &Model,
        inputs: &[Tensor],
        known: Option<&BTreeMap<String, Tensor>>,
    ) -> netkiln::Result<Findings> {
        // Narrow weights are chosen after the rewrites, and the evaluator must have the same ones.
        let graph = match unstable::narrows(options) {
            true => unstable::graph_of(model).clone(),
            false => unstable::import(&self.run.model.model, options)?,
        };
        let names: Vec<String> = graph.outputs.iter().map(|port| port.name.clone()).collect();
        if let Some(name) = known.into_iter().flat_map(BTreeMap::keys).find(|name| !names.contains(name)) {
            let hint = graph::did_you_mean(name, &names);
            return Err(Error::Refused(format!("--expected has `{name}`, which is not an output{hint}")));
        }
        let (compiled, evaluated) = (|graph: &_| self.compiled(graph, inputs), |graph: &_| evaluated(graph, inputs));
        let actual = compiled(&graph)?;
        let wanted: Vec<Option<graph::Tensor>> = match known {
            Some(known) => names.iter().map(|name| known.get(name).map(unstable::view_of).cloned()).collect(),
            None => evaluated(&graph)?.into_iter().map(Some).collect(),
        };
        let judged = |((name, actual), wanted): (_, Option<graph::Tensor>)| Some((name, error(actual, &wanted?)));
        let errors: Vec<(String, f64)> = names.into_iter().zip(&actual).zip(wanted).filter_map(judged).collect();
        let search = Search { model: &graph, compiled: &compiled, evaluated: &evaluated, tolerance: self.tolerance };
        let first =
            if errors.iter().all(|(_, error)| *error <= self.tolerance) { None } else { search.first_difference()? };
        Ok(Findings { errors, first })
    }

    fn compiled(&self, graph: &graph::Model, inputs: &[Tensor]) -> netkiln::Result<Vec<graph::Tensor>> {
        let rewrites = optimize::Options { fuel: self.fuel, ..Default::default() };
        let (graph, _) =
            optimize::optimize(graph.clone(), &rewrites).map_err(|error| Error::Refused(error.to_string()))?;
        let mut session = unstable::model(graph).compile(&self.run.code.options())?.session(self.run.threads.into())?;
        Ok(session.run(inputs)?.iter().map(|output| unstable::view_of(output).clone()).collect())
    }
}

fn evaluated(graph: &graph::Model, inputs: &[Tensor]) -> netkiln::Result<Vec<graph::Tensor>> {
    let inputs: Vec<graph::Tensor> = inputs.iter().map(|input| unstable::view_of(input).clone()).collect();
    graph::evaluate(graph, &inputs).map_err(|error| Error::Refused(format!("the evaluator stopped: {error}")))
}
