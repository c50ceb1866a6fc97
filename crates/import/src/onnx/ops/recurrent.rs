//! RNN, GRU and LSTM. The input's product with its weights is taken for all steps before the loop.

use netkiln_graph::compose::{self, Gate, LstmCell, recur};
use netkiln_graph::{DType, Dim, Expr, Fault, Reduction, ensure};

use super::{Call, Operator, many};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    many("GRU", 1, |n| {
        recurrent(n, Cell::Gru { resets_product: n.flag("linear_before_reset", false) })
    }),
    many("LSTM", 1, |n| recurrent(n, Cell::Lstm { couples_gates: n.flag("input_forget", false) })),
    many("RNN", 1, |n| recurrent(n, Cell::Plain)),
];

pub(super) const MICROSOFT_OPERATORS: &[Operator] =
    &[many("DynamicQuantizeLSTM", 1, quantized_lstm)];

/// The activations stay in floats, where ONNX Runtime rounds them to bytes.
fn quantized_lstm<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let weights = |index: usize, scale: usize| {
        let spread = |x: Expr<'b>| if x.rank() == 1 { x.along(0, 3) } else { x.unsqueeze(&[1]) };
        let real = compose::dequantize(
            n.input(index)?,
            spread(n.input(scale)?),
            spread(n.input(scale + 1)?),
        );
        Ok::<_, Error>(real.transpose(&[0, 2, 1]))
    };
    run(
        n,
        Cell::Lstm { couples_gates: n.flag("input_forget", false) },
        [weights(1, 8)?, weights(2, 10)?],
    )
}

#[derive(Clone, Copy)]
enum Cell {
    Plain,
    Gru { resets_product: bool },
    Lstm { couples_gates: bool },
}

type Activation = Box<dyn for<'b> Fn(Expr<'b>) -> Expr<'b>>;

/// The activations of all directions, each with the node's clipping before it.
fn activations(n: &Call, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let names: Vec<String> = match n.texts("activations") {
        Some(given) => {
            given.iter().map(|name| name.escape_ascii().to_string().to_lowercase()).collect()
        }
        None => defaults.repeat(directions).into_iter().map(str::to_owned).collect(),
    };
    ensure!(names.len() >= defaults.len() * directions, "it has too few activations");
    let parameters = |name| {
        let mut given = n.floats(name).unwrap_or_default().iter();
        move |default: f64| given.next().map_or(default, |&value| value.into())
    };
    let (mut alpha, mut beta) = (parameters("activation_alpha"), parameters("activation_beta"));
    let with = |a: f64, b: f64, f: fn(Expr, f64, f64) -> Expr| -> Activation {
        Box::new(move |x| f(x, a, b))
    };
    let activation = |name: &String| {
        Ok(match name.as_str() {
            "sigmoid" => with(0.0, 0.0, |x, _, _| x.sigmoid()),
            "tanh" => with(0.0, 0.0, |x, _, _| x.tanh()),
            "relu" => with(0.0, 0.0, |x, _, _| compose::relu(x)),
            "softplus" => with(0.0, 0.0, |x, _, _| compose::softplus(x)),
            "softsign" => with(0.0, 0.0, |x, _, _| compose::softsign(x)),
            "elu" => with(alpha(1.0), 0.0, |x, a, _| compose::elu(x, a)),
            "leakyrelu" => with(alpha(0.01), 0.0, |x, a, _| compose::leaky_relu(x, a)),
            "thresholdedrelu" => with(alpha(1.0), 0.0, |x, a, _| x.greater(a).select(x, 0.0)),
            "hardsigmoid" => with(alpha(0.2), beta(0.5), compose::hard_sigmoid),
            "affine" => with(alpha(1.0), beta(0.0), |x, a, b| x * a + b),
            "scaledtanh" => with(alpha(1.0), beta(1.0), |x, a, b| (x * b).tanh() * a),
            _ => return Err(Error::Unsupported(format!("the activation {name}"))),
        })
    };
    names.iter().map(activation).collect()
}

/// One direction's cell, with what it needs inside the loop.
struct Direction<'a, 'b> {
    cell: Cell,
    hidden: Dim,
    /// `[hidden, gates * hidden]`
    weights: Expr<'b>,
    /// The recurrent bias, where it could not be added before the loop.
    bias: Option<Expr<'b>>,
    peepholes: Option<Expr<'b>>,
    activations: &'a [Activation],
    clip: Option<f64>,
}

impl<'b> Direction<'_, 'b> {
    /// Some neighbouring gates' columns.
    fn gates(&self, x: Expr<'b>, first: usize, count: usize) -> Expr<'b> {
        x.narrow(x.rank().saturating_sub(1), &self.hidden * first, &self.hidden * count)
    }

    fn activate(&self, which: usize, x: Expr<'b>) -> Expr<'b> {
        self.activations[which](self.clip.map_or(x, |limit| x.clamp(-limit, limit)))
    }

    fn step(&self, input: Expr<'b>, state: &[Expr<'b>]) -> Vec<Expr<'b>> {
        match self.cell {
            Cell::Plain => vec![self.activate(0, state[0].matmul(self.weights) + input)],
            Cell::Gru { resets_product } => vec![self.gru(input, state[0], resets_product)],
            Cell::Lstm { couples_gates } => self.lstm(input, state[0], state[1], couples_gates),
        }
    }

    /// The gates are in the order update, reset, candidate.
    fn gru(&self, input: Expr<'b>, hidden: Expr<'b>, resets_product: bool) -> Expr<'b> {
        let product = hidden.matmul(if resets_product {
            self.weights
        } else {
            self.gates(self.weights, 0, 2)
        });
        let product = self.bias.map_or(product, |bias| product + bias);
        let gate =
            |index| self.activate(0, self.gates(product, index, 1) + self.gates(input, index, 1));
        let (update, reset) = (gate(0), gate(1));
        let recalled = if resets_product {
            reset * self.gates(product, 2, 1)
        } else {
            (reset * hidden).matmul(self.gates(self.weights, 2, 1))
        };
        (update.like(1.0) - update) * self.activate(1, recalled + self.gates(input, 2, 1))
            + update * hidden
    }

    /// The gates are in the order input, output, forget, candidate.
    fn lstm(
        &self,
        input: Expr<'b>,
        hidden: Expr<'b>,
        memory: Expr<'b>,
        couples_gates: bool,
    ) -> Vec<Expr<'b>> {
        let sums = hidden.matmul(self.weights) + input;
        let peepholes = [0, 2, 1].map(|index| self.peepholes.map(|all| self.gates(all, index, 1)));
        let sum = |gate| match gate {
            Gate::Input => self.gates(sums, 0, 1),
            Gate::Output => self.gates(sums, 1, 1),
            Gate::Forget => self.gates(sums, 2, 1),
            Gate::Candidate => self.gates(sums, 3, 1),
        };
        let activate = |gate, sum| self.activate(usize::from(gate == Gate::Candidate), sum);
        let cell =
            LstmCell { peepholes, coupled: couples_gates.then_some(Gate::Forget), clip: 0.0 };
        let step = cell.step(memory, sum, activate, |memory| self.activations[2](memory));
        vec![step.hidden, step.memory]
    }
}

fn recurrent<'b>(n: &Call<'_, 'b>, cell: Cell) -> Result<Vec<Expr<'b>>> {
    // In early opsets this said whether the first output is used.
    n.ignore(&["output_sequence"]);
    run(n, cell, [n.input(1)?, n.input(2)?])
}

fn run<'b>(
    n: &Call<'_, 'b>,
    cell: Cell,
    [of_input, of_state]: [Expr<'b>; 2],
) -> Result<Vec<Expr<'b>>> {
    let (defaults, state_count): (&[&str], usize) = match cell {
        Cell::Plain => (&["tanh"], 1),
        Cell::Gru { .. } => (&["sigmoid", "tanh"], 1),
        Cell::Lstm { .. } => (&["sigmoid", "tanh", "tanh"], 2),
    };
    let senses: &[bool] = n.choice(
        "direction",
        &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])],
    )?;
    let activations = activations(n, defaults, senses.len())?;
    let is_batch_first = n.flag("layout", false);
    let time_first =
        |x: Expr<'b>| x.transpose(if is_batch_first { &[1, 0, 2] } else { &[0, 1, 2] });
    let (x, hidden) = (time_first(n.input(0)?.widen()), of_state.dim(2));
    n.only("hidden_size", hidden.upper_bound())?;
    let state_shape = [x.dim(1), hidden.clone()];
    let lengths = n.optional(4)?.map(|lengths| lengths.cast(DType::I64).with_extents(&[x.dim(1)]));
    if let Some(lengths) = lengths {
        let fit =
            (lengths.greater_equal(0) & lengths.less_equal(&x.dim(0))).reduce(Reduction::Min, &[0]);
        n.builder.assert(
            fit.reshape(&[]),
            Fault::Index,
            "a sequence's length is outside the input",
        );
    }

    let mut runs = Vec::new();
    for (index, (&backward, activations)) in
        senses.iter().zip(activations.chunks(defaults.len())).enumerate()
    {
        let own = |x: Expr<'b>| x.widen().at(0, index);
        let mut inputs = x.matmul(own(of_input).transpose(&[1, 0]));
        let mut bias = None;
        if let Some(both) = n.optional(3)?.map(own) {
            let width = inputs.dim(2);
            let (outer, inner) = (both.narrow(0, 0, &width), both.narrow(0, &width, &width));
            bias = matches!(cell, Cell::Gru { resets_product: true }).then_some(inner);
            inputs = inputs + if bias.is_some() { outer } else { outer + inner };
        }
        let initial = |position: usize| {
            let given = n
                .optional(5 + position)?
                .map(|state| own(time_first(state)).with_extents(&state_shape));
            Ok(given.unwrap_or_else(|| n.builder.full(x.dtype(), &state_shape, 0.0)))
        };
        let state: Vec<Expr> = (0..state_count).map(initial).collect::<Result<_>>()?;
        let (weights, peepholes) = (own(of_state).transpose(&[1, 0]), n.optional(7)?.map(own));
        let clip = n.given_float("clip");
        let direction =
            Direction { cell, hidden: hidden.clone(), weights, bias, peepholes, activations, clip };
        runs.push(recur(inputs, lengths, backward, &state, |input, state| {
            direction.step(input, state)
        })?);
    }

    let dtype = n.input(0)?.dtype();
    let stacked = |output: usize, axis| {
        Expr::stack(&runs.iter().map(|run| run[output]).collect::<Vec<_>>(), axis)
    };
    let steps = if is_batch_first { stacked(0, 1).move_axis(2, 0) } else { stacked(0, 1) };
    let states = (1..=state_count).map(|output| time_first(stacked(output, 0)));
    Ok([steps].into_iter().chain(states).map(|output| output.cast(dtype)).collect())
}
