//! `netkiln verify`

mod search;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::Args;
use netkiln_driver::{Error, Frontend, Model, ModelOptions, Port, Tensor, TensorExt};
use netkiln_graph as graph;
use netkiln_optimize as optimize;
use serde_json::json;

use self::search::Search;
use crate::inputs::{Missing, RunArguments};
use crate::{arrays, built, table};

/// Check the compiled code against the reference evaluator, or against known outputs
#[derive(Args)]
#[command(after_help = "Example:\n  netkiln verify model.onnx --inputs in.npz --expected out.npz")]
pub struct Verify {
    /// Compare with these outputs, keyed by name, and not with the evaluator's
    #[arg(long, value_name = "OUT.npz")]
    expected: Option<PathBuf>,
    /// Check this built library against MODEL's evaluator, and compile nothing
    #[arg(long, value_name = "FILE", conflicts_with_all = ["expected", "fuel"])]
    library: Option<PathBuf>,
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
    let scale = wanted
        .iter()
        .map(|value| value.abs())
        .filter(|size| size.is_finite())
        .fold(f64::MIN_POSITIVE, f64::max);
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
        let is_built = built::is_built(&self.run.model.model);
        let Findings { errors, first } = match (&self.library, &known) {
            (Some(library), _) => self.library_against_model(library)?,
            (None, Some(known)) if is_built => self.library_against_known(known)?,
            (None, None) if is_built => {
                bail!("a library holds no graph; give --expected, or MODEL --library FILE")
            }
            (None, _) => self.run.with_model(Missing::Invent, |options, model, inputs| {
                self.compare(options, model, inputs, known.as_ref())
            })?,
        };
        let passes = |error: f64| error <= self.tolerance;
        let passed = errors.iter().all(|(_, error)| passes(*error));
        if self.json {
            let outputs: Vec<_> = errors
                .iter()
                .map(|(name, error)| json!({ "name": name, "error": error }))
                .collect();
            table::print_json(
                &json!({ "passed": passed, "outputs": outputs, "first_difference": first }),
            )?;
        } else {
            let row = |(name, error): &(String, f64)| {
                vec![
                    name.clone(),
                    format!("{error:.1e}"),
                    if passes(*error) { "ok" } else { "differs" }.into(),
                ]
            };
            let style =
                |index: usize| if passes(errors[index].1) { table::GOOD } else { table::BAD };
            table::print_styled(
                &["~output", ">error", "verdict"],
                &errors.iter().map(row).collect::<Vec<_>>(),
                style,
            )?;
        }
        let place = match first {
            Some(layer) => format!(", first at {}", table::printable(&layer)),
            None if known.is_some() && !is_built => {
                " from --expected, but each layer agrees with the evaluator: \
                suspect the inputs, the expected outputs or the importer"
                    .to_owned()
            }
            None => String::new(),
        };
        ensure!(passed, "the outputs differ{place}");
        Ok(())
    }

    fn library_against_known(&self, known: &BTreeMap<String, Tensor>) -> Result<Findings> {
        self.run.with_library(Missing::Invent, |library, inputs| {
            let names: Vec<String> =
                library.signature().outputs.iter().map(|port| port.name.clone()).collect();
            check_names(known, &names)?;
            let judged = |(name, actual): (String, Tensor)| {
                let error = error(actual.view(), known.get(&name)?.view());
                Some((name, error))
            };
            let actual = library.session(self.run.threads.into())?.run(inputs)?;
            Ok(Findings {
                errors: names.into_iter().zip(actual).filter_map(judged).collect(),
                first: None,
            })
        })
    }

    fn library_against_model(&self, path: &Path) -> Result<Findings> {
        let (library, inputs) = self.run.open(path, Missing::Invent)?;
        let (theirs, options) = (library.signature(), self.run.model.options()?);
        let sampled = |options: ModelOptions, (port, value): (&Port, &Tensor)| {
            options.sample(&port.name, value.clone())
        };
        let options = theirs.inputs.iter().zip(&inputs).fold(options, sampled);
        let graph = self.reference(&options, &Model::load(&self.run.model.model, &options)?)?;
        let outputs = theirs.outputs.iter().map(|port| &port.name);
        ensure!(
            graph.outputs.iter().map(|port| &port.name).eq(outputs.clone()),
            "the library and the model have different outputs; \
             give the model options that it was built with"
        );
        // An input whose values decide a shape has become a constant of the model.
        let is_kept =
            |(port, _): &(&Port, &Tensor)| graph.inputs.iter().any(|own| own.name == port.name);
        let kept: Vec<Tensor> =
            theirs.inputs.iter().zip(&inputs).filter(is_kept).map(|pair| pair.1.clone()).collect();
        let (actual, wanted) =
            (library.session(self.run.threads.into())?.run(&inputs)?, evaluated(&graph, &kept)?);
        let errors =
            actual.iter().zip(&wanted).map(|(actual, wanted)| error(actual.view(), wanted));
        Ok(Findings { errors: outputs.cloned().zip(errors).collect(), first: None })
    }

    /// The graph that the evaluator runs.
    fn reference(
        &self,
        options: &ModelOptions,
        model: &Model,
    ) -> netkiln_driver::Result<graph::Model> {
        // Narrow weights are chosen after the rewrites, and the evaluator must have the same ones.
        match Frontend::new(options).narrows() {
            true => Ok(model.graph().clone()),
            false => Frontend::new(options).read(&self.run.model.model),
        }
    }

    fn compare(
        &self,
        options: &ModelOptions,
        model: &Model,
        inputs: &[Tensor],
        known: Option<&BTreeMap<String, Tensor>>,
    ) -> netkiln_driver::Result<Findings> {
        let graph = self.reference(options, model)?;
        let names: Vec<String> = graph.outputs.iter().map(|port| port.name.clone()).collect();
        known.into_iter().try_for_each(|known| check_names(known, &names))?;
        let (compiled, evaluated) =
            (|graph: &_| self.compiled(graph, inputs), |graph: &_| evaluated(graph, inputs));
        let actual = compiled(&graph)?;
        let wanted: Vec<Option<graph::Tensor>> = match known {
            Some(known) => {
                names.iter().map(|name| known.get(name).map(Tensor::view).cloned()).collect()
            }
            None => evaluated(&graph)?.into_iter().map(Some).collect(),
        };
        let judged = |((name, actual), wanted): (_, Option<graph::Tensor>)| {
            Some((name, error(actual, &wanted?)))
        };
        let errors: Vec<(String, f64)> =
            names.into_iter().zip(&actual).zip(wanted).filter_map(judged).collect();
        let search = Search {
            model: &graph,
            compiled: &compiled,
            evaluated: &evaluated,
            tolerance: self.tolerance,
        };
        let first = if errors.iter().all(|(_, error)| *error <= self.tolerance) {
            None
        } else {
            search.first_difference()?
        };
        Ok(Findings { errors, first })
    }

    fn compiled(
        &self,
        graph: &graph::Model,
        inputs: &[Tensor],
    ) -> netkiln_driver::Result<Vec<graph::Tensor>> {
        let rewrites = optimize::Options { fuel: self.fuel, ..Default::default() };
        let (graph, _) = optimize::optimize(graph.clone(), &rewrites)
            .map_err(|error| Error::Refused(error.to_string()))?;
        let mut session = Model::from_graph(graph)
            .compile(&self.run.build_options()?)?
            .session(self.run.threads.into())?;
        Ok(session.run(inputs)?.iter().map(|output| output.view().clone()).collect())
    }
}

fn check_names(known: &BTreeMap<String, Tensor>, outputs: &[String]) -> netkiln_driver::Result<()> {
    known.keys().find(|name| !outputs.contains(name)).map_or(Ok(()), |name| {
        let hint = graph::did_you_mean(name, outputs);
        Err(Error::Refused(format!("--expected has `{name}`, which is not an output{hint}")))
    })
}

fn evaluated(
    graph: &graph::Model,
    inputs: &[Tensor],
) -> netkiln_driver::Result<Vec<graph::Tensor>> {
    let inputs: Vec<graph::Tensor> = inputs.iter().map(|input| input.view().clone()).collect();
    graph::evaluate(graph, &inputs)
        .map_err(|error| Error::Refused(format!("the evaluator stopped: {error}")))
}
