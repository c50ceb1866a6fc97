//! Adds gradients to a model, and the loss and updates that train it.

mod backward;
mod control;
mod loss;
mod update;

use std::collections::BTreeMap;

use netkiln_graph::{
    Builder, Dim, Expr, Model, Origin, Port, Replay, Result, Value, ensure, invalid,
};

use backward::Backward;
pub use loss::Loss;
pub use update::Optimizer;

/// The dimension by which the user bounds the loops that a gradient passes through.
pub const LOOP_BOUND: &str = "loop_iterations";

/// What to add to a model.
#[derive(Clone, Debug, Default)]
pub struct Derivation {
    /// Pairs of an output and a tensor.
    pub gradients: Vec<(String, String)>,
    /// Whether each differentiated output's cotangent is an input. Otherwise it is all ones.
    pub takes_cotangents: bool,
    pub loss: Option<Loss>,
    /// The variables that each call updates so as to lower the loss.
    pub trained: Vec<String>,
    pub optimizer: Optimizer,
    /// Without one, it is an input.
    pub learning_rate: Option<f32>,
    pub max_iterations: Option<i64>,
}

impl Derivation {
    pub fn is_empty(&self) -> bool {
        self.gradients.is_empty() && self.loss.is_none() && self.trained.is_empty()
    }

    /// Whether this may add an input of that name.
    pub fn adds_input(&self, name: &str) -> bool {
        (self.takes_cotangents && name.starts_with(COTANGENT))
            || (self.loss.is_some() && [loss::LABEL, update::LEARNING_RATE].contains(&name))
    }
}

const COTANGENT: &str = "cotangent/";

/// The model with all that `derivation` asks for. An input named by [`Port::probe`] stands for the
/// tensor that it is added to, and becomes zero.
pub fn derive(model: &Model, derivation: &Derivation) -> Result<Model> {
    let with_loss = derivation.loss.map(|loss| loss::add(model, loss)).transpose()?;
    let model = with_loss.as_ref().unwrap_or(model);
    let builder = Builder::after(model);
    // Adding negative zero changes no bit of any number.
    let zero = |port: &Port, ty: &_| port.probed().map(|_| zeros(&builder, ty, -0.0));
    let (mut replay, mut results) = Replay::whole(&builder, model, zero)?;
    let mut next_values = results.split_off(model.outputs.len());
    let mut outputs: Vec<(Port, Expr)> = model.outputs.iter().cloned().zip(results).collect();

    let (tensors, mut cotangents) = (wanted(model, derivation)?, BTreeMap::new());
    for &output in tensors.iter().flat_map(|tensor| &tensor.outputs) {
        let (port, value) = &outputs[output];
        let is_possible = !derivation.takes_cotangents || can_be_input(model, *value);
        ensure!(
            is_possible,
            "--cotangent needs an output whose shape the inputs' shapes decide, unlike `{}`",
            port.name
        );
        cotangents.entry(output).or_insert_with(|| match derivation.takes_cotangents {
            true => builder.input(format!("{COTANGENT}{}", port.name).as_str(), value.ty()),
            false => builder.full(value.dtype(), &value.shape(), 1.0),
        });
    }
    // Tensors that have the same outputs share one backward pass.
    let mut gradients = BTreeMap::new();
    for Wanted { outputs: of, .. } in &tensors {
        let together = tensors
            .iter()
            .filter(|tensor| tensor.outputs == *of && !gradients.contains_key(&tensor.value));
        let sources: Vec<(&str, Value)> =
            together.map(|tensor| (tensor.name, tensor.value)).collect();
        if !sources.is_empty() {
            let seeds: Vec<_> = of.iter().map(|output| (*output, cotangents[output])).collect();
            let found =
                Backward::gradients(&mut replay, &seeds, &sources, derivation.max_iterations)?;
            gradients.extend(sources.iter().map(|source| source.1).zip(found));
        }
    }
    for Wanted { name, value, .. } in tensors {
        let gradient =
            gradients[&value].unwrap_or_else(|| zeros(&builder, model.type_of(value), 0.0));
        outputs.push((format!("grad/{name}").as_str().into(), gradient));
    }
    if !derivation.trained.is_empty() {
        update::train(&mut replay, derivation, &mut next_values)?;
    }
    finish(&builder, model, outputs, &next_values)
}

/// Whether the caller knows the shape of `value` before a call.
fn can_be_input(model: &Model, value: Expr) -> bool {
    value.shape().iter().flat_map(Dim::symbols).all(|symbol| model.dims.contains(&symbol))
}

fn zeros<'b>(builder: &'b Builder, ty: &netkiln_graph::Type, zero: f64) -> Expr<'b> {
    builder.full(ty.dtype, &ty.shape, zero)
}

/// Ends a model that adds ports to `source`.
fn finish(
    builder: &Builder,
    source: &Model,
    outputs: Vec<(Port, Expr)>,
    next_values: &[Expr],
) -> Result<Model> {
    builder.set_origin(Origin::default());
    let mut model = builder.finish(outputs, next_values)?;
    model.metadata = source.metadata.clone();
    for (ports, old) in [(&model.inputs, &source.inputs), (&model.outputs, &source.outputs)] {
        let kept =
            old.iter().filter(|&port| port.probed().is_none() || ports.contains(port)).count();
        let taken =
            ports[kept..].iter().find(|added| old.iter().any(|port| port.name == added.name));
        ensure!(
            taken.is_none(),
            "the model already has a tensor `{}`",
            taken.map_or("", |port| &port.name)
        );
    }
    Ok(model)
}

/// A parameter of the model, and the outputs whose sum is differentiated with respect to it.
struct Wanted<'m> {
    name: &'m str,
    value: Value,
    outputs: Vec<usize>,
}

fn wanted<'m>(model: &'m Model, derivation: &Derivation) -> Result<Vec<Wanted<'m>>> {
    let inputs = model.inputs.iter().map(|port| port.probed().unwrap_or(&port.name));
    let params: Vec<&str> =
        inputs.chain(model.variables.iter().map(|variable| variable.name.as_str())).collect();
    let outputs: Vec<&str> = model.outputs.iter().map(|port| port.name.as_str()).collect();
    let mut tensors: Vec<Wanted> = Vec::new();
    for (output, tensor) in &derivation.gradients {
        let output = position(&outputs, output).ok_or_else(|| {
            let known = outputs.join("`, `");
            invalid!(
                "--grad-of names `{output}`, but the outputs are `{known}`; --fetch makes another"
            )
        })?;
        let param = position(&params, tensor).ok_or_else(|| {
            invalid!(
                "--wrt names `{tensor}`, which is no input, \
                weight or tensor that the outputs are computed from"
            )
        })?;
        let value = model.graph.params[param];
        for (name, value) in
            [(outputs[output], model.graph.results[output]), (params[param], value)]
        {
            let ty = model.type_of(value);
            ensure!(ty.dtype.is_float(), "`{name}` is {ty}, and only floats have gradients");
        }
        match tensors.iter_mut().find(|known| known.value == value) {
            Some(known) => {
                known.outputs.extend(Some(output).filter(|output| !known.outputs.contains(output)))
            }
            None => tensors.push(Wanted { name: params[param], value, outputs: vec![output] }),
        }
    }
    Ok(tensors)
}

/// TensorFlow's `node:0` is `node`.
fn position(names: &[&str], name: &str) -> Option<usize> {
    let find = |name: &str| names.iter().position(|known| *known == name);
    find(name).or_else(|| find(name.strip_suffix(":0")?))
}
