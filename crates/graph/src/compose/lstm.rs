//! The LSTM cell. The formats differ in where each gate's weights lie and in their activations,
//! which callers supply.

use crate::Expr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Input,
    Forget,
    Candidate,
    Output,
}

pub struct LstmCell<'b> {
    /// For the input, forget and output gates: what the memory is multiplied by before it joins the
    /// gate's sum.
    pub peepholes: [Option<Expr<'b>>; 3],
    /// The input or the forget gate, if it has no weights of its own and is one less the other.
    pub coupled: Option<Gate>,
    /// The greatest magnitude of the memory, if this is positive.
    pub clip: f64,
}

/// All that one step computes.
pub struct LstmStep<'b> {
    pub input: Expr<'b>,
    pub forget: Expr<'b>,
    pub candidate: Expr<'b>,
    pub output: Expr<'b>,
    pub memory: Expr<'b>,
    /// The new memory after its activation.
    pub squashed: Expr<'b>,
    pub hidden: Expr<'b>,
}

impl<'b> LstmCell<'b> {
    /// `sum` gives a gate's share of the products with the weights, `activate` finishes a gate, and
    /// `squash` is the activation of the new memory.
    pub fn step(
        &self,
        memory: Expr<'b>,
        sum: impl Fn(Gate) -> Expr<'b>,
        activate: impl Fn(Gate, Expr<'b>) -> Expr<'b>,
        squash: impl Fn(Expr<'b>) -> Expr<'b>,
    ) -> LstmStep<'b> {
        let [at_input, at_forget, at_output] = self.peepholes;
        let gate = |gate: Gate, peephole: Option<Expr<'b>>, memory: Expr<'b>| {
            let sum = sum(gate);
            activate(gate, peephole.map_or(sum, |peephole| sum + peephole * memory))
        };
        let (input, forget) = if self.coupled == Some(Gate::Input) {
            let forget = gate(Gate::Forget, at_forget, memory);
            (forget.like(1.0) - forget, forget)
        } else {
            let input = gate(Gate::Input, at_input, memory);
            let is_coupled = self.coupled == Some(Gate::Forget);
            (
                input,
                if is_coupled {
                    input.like(1.0) - input
                } else {
                    gate(Gate::Forget, at_forget, memory)
                },
            )
        };
        let (kept, candidate) = (forget * memory, gate(Gate::Candidate, None, memory));
        let memory = kept + input * candidate;
        let memory = if self.clip > 0.0 { memory.clamp(-self.clip, self.clip) } else { memory };
        let (output, squashed) = (gate(Gate::Output, at_output, memory), squash(memory));
        LstmStep { input, forget, candidate, output, memory, squashed, hidden: output * squashed }
    }
}
