//! The fused LSTM and GRU cells.

use netkiln_graph::compose::{Gate, LstmCell, scan};
use netkiln_graph::{DType, Expr};

use super::{Call, Operator, many};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    many("BlockLSTM BlockLSTMV2", "i cs f o ci co h", lstm_sequence),
    many("GRUBlockCell", "r u c h", gru_cell),
    many("LSTMBlockCell", "i cs f o ci co h", lstm_cell),
];

struct Lstm<'b> {
    input_weights: Expr<'b>,
    hidden_weights: Expr<'b>,
    bias: Expr<'b>,
    cell: LstmCell<'b>,
    forget_bias: f64,
    /// Whether the forget gate's weights come before the candidate's.
    forget_first: bool,
}

impl<'b> Lstm<'b> {
    /// Reads the weights, which start at input `first`, for an input `x`.
    fn new(n: &Call<'_, 'b>, first: usize, x: Expr<'b>) -> Result<Self> {
        let (weights, features) = (n.ranked(first, 2)?, x.dim(x.axis(-1)?));
        let peepholes = [n.input(first + 1)?, n.input(first + 2)?, n.input(first + 3)?];
        let is_v2 = n.node.op == "BlockLSTMV2";
        Ok(Lstm {
            input_weights: weights.narrow(0, 0, &features),
            hidden_weights: weights.narrow(0, &features, weights.dim(0) - &features),
            bias: n.input(first + 4)?,
            cell: LstmCell {
                peepholes: peepholes
                    .map(|weights| n.flag("use_peephole", false).then_some(weights)),
                coupled: None,
                clip: n.float("cell_clip", if is_v2 { 0.0 } else { 3.0 }),
            },
            forget_bias: n.float("forget_bias", if is_v2 { 0.0 } else { 1.0 }),
            forget_first: is_v2,
        })
    }

    fn project(&self, x: Expr<'b>) -> Expr<'b> {
        x.matmul(self.input_weights) + self.bias
    }

    /// The operator's seven outputs for one step.
    fn step(&self, projected: Expr<'b>, cell: Expr<'b>, hidden: Expr<'b>) -> Vec<Expr<'b>> {
        let (gates, size) = (projected + hidden.matmul(self.hidden_weights), cell.dim(1));
        let part =
            |position: usize| gates.with_extent(1, &(&size * 4)).narrow(1, &size * position, &size);
        let sum = |gate| match gate {
            Gate::Input => part(0),
            Gate::Forget => part(if self.forget_first { 1 } else { 2 }) + self.forget_bias,
            Gate::Candidate => part(if self.forget_first { 2 } else { 1 }),
            Gate::Output => part(3),
        };
        let activate =
            |gate, sum: Expr<'b>| if gate == Gate::Candidate { sum.tanh() } else { sum.sigmoid() };
        let step = self.cell.step(cell, sum, activate, Expr::tanh);
        vec![
            step.input,
            step.memory,
            step.forget,
            step.output,
            step.candidate,
            step.squashed,
            step.hidden,
        ]
    }
}

fn lstm_cell<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let x = n.ranked(0, 2)?;
    let lstm = Lstm::new(n, 3, x)?;
    Ok(lstm.step(lstm.project(x), n.ranked(1, 2)?, n.ranked(2, 2)?))
}

fn lstm_sequence<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (length, x) = (n.ranked(0, 0)?.cast(DType::I64), n.ranked(1, 3)?);
    let lstm = Lstm::new(n, 4, x)?;
    let projected = lstm.project(x);
    let results =
        scan(n.builder, &x.dim(0), &[n.ranked(2, 2)?, n.ranked(3, 2)?], |time, state| {
            let outputs = lstm.step(projected.gather(0, time), state[0], state[1]);
            let next = [outputs[1], outputs[6]];
            let kept = outputs.into_iter().map(|output| time.less(length).select(output, 0.0));
            Ok::<_, Error>(next.into_iter().chain(kept).collect())
        })?;
    Ok(results[2..].to_vec())
}

fn gru_cell<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let [x, hidden, gate_weights, candidate_weights, gate_bias, candidate_bias] = n.inputs()?;
    let gates = (Expr::concat(&[x, hidden], 1).matmul(gate_weights) + gate_bias).sigmoid();
    let size = hidden.dim(1);
    let (reset, update) = (gates.narrow(1, 0, &size), gates.narrow(1, &size, &size));
    let candidate =
        (Expr::concat(&[x, hidden * reset], 1).matmul(candidate_weights) + candidate_bias).tanh();
    Ok(vec![reset, update, candidate, update * (hidden - candidate) + candidate])
}
