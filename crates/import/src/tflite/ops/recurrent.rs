//! Recurrent layers. Their state is a variable, which lasts from call to call. Quantized ones
//! compute in floats.

use netkiln_graph::compose::{self, Gate, LstmCell};
use netkiln_graph::{Dim, Expr, ensure};

use super::{Activation, Call, Row, many, real};
use crate::tflite::call::UNLIMITED;
use crate::tflite::scope::state_name;
use crate::{Error, Result};

pub(super) const OPERATORS: &[Row] = &[
    real(16, "LSTM", single_lstm),
    real(44, "UNIDIRECTIONAL_SEQUENCE_LSTM", sequence_lstm),
    many(52, "BIDIRECTIONAL_SEQUENCE_LSTM", bidirectional_lstm),
    real(24, "RNN", |n| Ok(rnn(n, n.real(0)?.unsqueeze(&[0]), n.activation(0)?)?.squeeze(&[0]))),
    real(35, "UNIDIRECTIONAL_SEQUENCE_RNN", |n| {
        over_time(n.real(0)?, n.option(0)?, |x| rnn(n, x, n.activation(1)?))
    }),
    real(27, "SVDF", svdf),
];

/// Where the inputs of one direction of an LSTM are.
struct Lstm {
    /// The first of: four input and four recurrent weights, three peepholes, four biases, a
    /// projection and its bias.
    weights: usize,
    /// The output's, which the cell's follows.
    state: usize,
    /// The first of four layer norm scales, if the operator can have them.
    norms: Option<usize>,
    backward: bool,
}

const ONE_WAY: Lstm = Lstm { weights: 1, state: 18, norms: Some(20), backward: false };

/// Stores the next value of the state that `input` is.
fn keep<'b>(n: &Call<'_, 'b>, input: usize, value: Expr<'b>) -> Result<()> {
    let held = n
        .coding(input)?
        .map_or(value, |coding| coding.round(value / coding.scale(value), UNLIMITED));
    let mut variables = n.scope.importer.variables.borrow_mut();
    if let Some(variable) = variables.get_mut(&state_name(n.scope.number, n.tensor(input)?)) {
        *variable = held.reshape(&variable.shape());
    }
    Ok(())
}

fn times_weights<'b>(x: Expr<'b>, weights: Expr<'b>) -> Expr<'b> {
    x.matmul(weights.transpose(&[1, 0]))
}

/// Runs `layer`, which takes and gives `[time, batch, features]`.
fn over_time<'b>(
    x: Expr<'b>,
    time_major: bool,
    layer: impl FnOnce(Expr<'b>) -> Result<Expr<'b>>,
) -> Result<Expr<'b>> {
    let swap = |x: Expr<'b>| if time_major { x } else { x.transpose(&[1, 0, 2]) };
    layer(swap(x)).map(swap)
}

fn rnn<'b>(n: &Call<'_, 'b>, x: Expr<'b>, activation: Activation) -> Result<Expr<'b>> {
    let (inputs, recurrent) = (times_weights(x, n.real(1)?) + n.real(3)?, n.real(2)?);
    let cell = |input, state: &[Expr<'b>]| {
        vec![activation.apply(times_weights(state[0], recurrent) + input)]
    };
    let results = compose::recur(inputs, None, false, &[n.real(4)?], cell)?;
    keep(n, 4, results[1])?;
    Ok(results[0])
}

fn single_lstm<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    if n.option::<i8>(3)? != 0 {
        return Err(Error::Unsupported("the basic LSTM kernel".to_owned()));
    }
    Ok(lstm(n, n.real(0)?.unsqueeze(&[0]), &ONE_WAY)?.squeeze(&[0]))
}

fn sequence_lstm<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    if n.option(5)? {
        return Err(Error::Unsupported("an LSTM with diagonal recurrent weights".to_owned()));
    }
    over_time(n.real(0)?, n.option(3)?, |x| lstm(n, x, &ONE_WAY))
}

fn bidirectional_lstm<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    if n.has(39) {
        return Err(Error::Unsupported("an LSTM with an auxiliary input".to_owned()));
    }
    let time_major = n.operator.options.optional(4)?.unwrap_or(true);
    let direction = |weights, state, backward| {
        over_time(n.real(0)?, time_major, |x| {
            lstm(n, x, &Lstm { weights, state, norms: None, backward })
        })
    };
    let both = [direction(1, 35, false)?, direction(18, 37, true)?];
    let outputs = if n.option(3)? { vec![Expr::concat(&both, 2)] } else { both.to_vec() };
    outputs.into_iter().enumerate().map(|(index, y)| n.finish(index, y, Activation::NONE)).collect()
}

/// The gates are in the order of [`Gate`]. Without the first, it is one less the second.
fn lstm<'b>(n: &Call<'_, 'b>, x: Expr<'b>, at: &Lstm) -> Result<Expr<'b>> {
    let first_gate = usize::from(!n.has(at.weights));
    let joined = |first: usize| {
        (first_gate..4)
            .map(|gate| n.real(first + gate))
            .collect::<Result<Vec<_>>>()
            .map(|parts| Expr::concat(&parts, 0))
    };
    let (recurrent, bias) = (joined(at.weights + 4)?, joined(at.weights + 11)?);
    let norms = at.norms.filter(|&first| n.has(first + 1)).map(joined).transpose()?;
    let peepholes = [
        n.optional_real(at.weights + 8)?,
        n.optional_real(at.weights + 9)?,
        n.optional_real(at.weights + 10)?,
    ];
    let (projection, projection_bias) =
        (n.optional_real(at.weights + 15)?, n.optional_real(at.weights + 16)?);
    let (activation, units) = (n.activation(0)?, n.real(at.weights + 1)?.dim(0));
    let [cell_clip, projection_clip] = [n.option::<f32>(1)?, n.option(2)?].map(f64::from);
    let lstm =
        LstmCell { peepholes, coupled: (first_gate == 1).then_some(Gate::Input), clip: cell_clip };

    let inputs = times_weights(x, joined(at.weights)?);
    let cell = |input: Expr<'b>, state: &[Expr<'b>]| {
        let sums = times_weights(state[0], recurrent) + input;
        let part = |all: Expr<'b>, gate: Gate| {
            all.narrow(all.axis_from_end(1), &units * (gate as usize - first_gate) as i64, &units)
        };
        let activate = |gate: Gate, sum: Expr<'b>| {
            let sum = norms.map_or(sum, |norms| {
                sum.normalize(&[1], 1e-8, true) * part(norms, gate) + part(bias, gate)
            });
            if gate == Gate::Candidate { activation.apply(sum) } else { sum.sigmoid() }
        };
        let step = lstm.step(
            state[1],
            |gate| part(sums, gate),
            activate,
            |memory| activation.apply(memory),
        );
        let Some(projection) = projection else { return vec![step.hidden, step.memory] };
        let projected = times_weights(step.hidden, projection);
        let output = projection_bias.map_or(projected, |bias| projected + bias);
        vec![
            if projection_clip > 0.0 {
                output.clamp(-projection_clip, projection_clip)
            } else {
                output
            },
            step.memory,
        ]
    };
    let by_batch =
        |state: Expr<'b>| state.reshape(&[x.dim(1), state.element_count().floor_div(&x.dim(1))]);
    let state = [by_batch(n.real(at.state)?), by_batch(n.real(at.state + 1)?)];
    let results = compose::recur(
        if norms.is_some() { inputs } else { inputs + bias },
        None,
        at.backward,
        &state,
        cell,
    )?;
    keep(n, at.state, results[1])?;
    keep(n, at.state + 1, results[2])?;
    Ok(results[0])
}

/// Each filter keeps its last responses, and weighs them over time; each unit sums `rank` filters.
fn svdf<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, time_weights, rank) = (n.real(0)?, n.real(2)?, Dim::from(n.positive(0, 0)?));
    ensure!(x.rank() == 2 && time_weights.rank() == 2, "its input and weights need two axes");
    let (batch, filters, memory) = (x.dim(0), time_weights.dim(0), time_weights.dim(1));
    let past = n.real(4)?.reshape(&[batch.clone(), filters.clone(), memory.clone()]).narrow(
        2,
        1,
        memory - 1,
    );
    let history = Expr::concat(&[past, times_weights(x, n.real(1)?).unsqueeze(&[2])], 2);
    keep(n, 4, history)?;
    let y = (history * time_weights)
        .sum(&[2])
        .reshape(&[batch, filters.floor_div(&rank), rank])
        .sum(&[2])
        .squeeze(&[2]);
    Ok(n.activation(1)?.apply(n.optional_real(3)?.map_or(y, |bias| y + bias)))
}
