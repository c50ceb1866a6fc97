//! The reference evaluator: plain, and sharing no code with the lowering.

use crate::{
    Dim, Element, Error, Fault, Graph, Model, Node, Op, Result, Sizes, Tensor, Type, Value, ensure,
    invalid,
};

/// What persists between calls of a model.
#[derive(Clone, Debug)]
pub struct State {
    pub variables: Vec<Tensor>,
    /// The state of the SplitMix64 generator that [`Op::Seed`] draws from.
    pub seed: u64,
}

impl State {
    /// The state before the first call.
    pub fn new(model: &Model) -> State {
        State {
            variables: model.variables.iter().map(|variable| variable.initial.clone()).collect(),
            seed: 0,
        }
    }

    fn draw(&mut self) -> u64 {
        self.seed = self.seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.seed ^ (self.seed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }
}

/// Computes a model's outputs in its first call. The inputs' shapes give the free dimensions.
pub fn evaluate(model: &Model, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    evaluate_with_state(model, inputs, &mut State::new(model))
}

/// Computes a model's outputs, and moves its state on by one call.
pub fn evaluate_with_state(
    model: &Model,
    inputs: &[Tensor],
    state: &mut State,
) -> Result<Vec<Tensor>> {
    ensure!(
        inputs.len() == model.inputs.len(),
        "the model takes {} inputs, not {}",
        model.inputs.len(),
        inputs.len()
    );
    let arguments = [inputs, &state.variables].concat();
    let mut sizes = Sizes::default();
    let params = || model.graph.params.iter().map(|&param| model.type_of(param)).zip(&arguments);
    for (index, (ty, argument)) in params().enumerate() {
        let fault = if index < inputs.len() { Fault::Dimension } else { Fault::Bound };
        for (symbol, &extent) in ty.shape.iter().map(Dim::as_symbol).zip(argument.shape()) {
            symbol.map_or(Ok(()), |symbol| sizes.bind(symbol, extent as i64, fault))?;
        }
    }
    params().try_for_each(|(ty, argument)| check_argument(ty, argument, &sizes))?;
    let mut machine = Machine { model, values: vec![None; model.value_count()], sizes, state };
    let mut outputs = machine.run(&model.graph, arguments)?;
    state.variables = outputs.split_off(model.outputs.len());
    Ok(outputs)
}

fn check_argument(ty: &Type, argument: &Tensor, sizes: &Sizes) -> Result<()> {
    if ty.dtype == argument.dtype() && sizes.extents(&ty.shape)? == argument.shape() {
        return Ok(());
    }
    Err(Error::Fault {
        fault: Fault::Dimension,
        message: format!("expected {ty}, but got {}", argument.ty()),
    })
}

struct Machine<'a> {
    model: &'a Model,
    values: Vec<Option<Tensor>>,
    sizes: Sizes,
    state: &'a mut State,
}

impl Machine<'_> {
    fn run(&mut self, graph: &Graph, arguments: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.write(&graph.params, arguments);
        for node in &graph.nodes {
            let outputs = self.step(node)?;
            self.write(&node.outputs, outputs);
        }
        self.read(&graph.results)
    }

    fn write(&mut self, values: &[Value], tensors: Vec<Tensor>) {
        for (value, tensor) in values.iter().zip(tensors) {
            self.values[value.index()] = Some(tensor);
        }
    }

    fn read(&self, values: &[Value]) -> Result<Vec<Tensor>> {
        let read = |value: &Value| {
            self.values[value.index()].clone().ok_or_else(|| invalid!("{value:?} is undefined"))
        };
        values.iter().map(read).collect()
    }

    fn step(&mut self, node: &Node) -> Result<Vec<Tensor>> {
        let mut inputs = self.read(&node.inputs)?;
        let first = |tensors: &[Tensor]| tensors[0].get(&[]).as_i64();
        match &node.op {
            Op::If { then, otherwise } => {
                let results =
                    self.run(if first(&inputs) != 0 { then } else { otherwise }, Vec::new())?;
                self.define_extents(node, &results)?;
                Ok(results)
            }
            Op::While { body } => loop {
                let carried = inputs.split_off(1);
                self.define_extents(node, &carried)?;
                if first(&inputs) == 0 {
                    return Ok(carried);
                }
                inputs = self.run(body, carried)?;
            },
            Op::Size { symbol } => {
                self.sizes.bind(symbol, first(&inputs), Fault::Bound).map(|()| Vec::new())
            }
            Op::Assert { .. } if first(&inputs) != 0 => Ok(Vec::new()),
            Op::Assert { fault, message } => {
                Err(Error::Fault { fault: *fault, message: message.clone() })
            }
            Op::Extern { operator, .. } => {
                Err(invalid!("`{operator}` is left to a C function, so it cannot be evaluated"))
            }
            Op::Seed => Ok(vec![self.state.draw().to_scalar().into()]),
            op => {
                let inputs: Vec<&Tensor> = inputs.iter().collect();
                Ok(vec![op.evaluate(&inputs, self.model.type_of(node.outputs[0]), &self.sizes)?])
            }
        }
    }

    fn define_extents(&mut self, node: &Node, outputs: &[Tensor]) -> Result<()> {
        self.model.defined_extents(node).iter().try_for_each(|defined| {
            self.sizes.bind(
                &defined.symbol,
                outputs[defined.output].shape()[defined.axis] as i64,
                Fault::Bound,
            )
        })
    }
}
