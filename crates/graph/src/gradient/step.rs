//! What every op's gradient rule takes and gives.

use crate::{Dim, Expr};

/// One node, on the way back to one of its operands. That operand and the output are floats.
pub struct Step<'s, 'b> {
    pub inputs: &'s [Expr<'b>],
    /// The operand's position among `inputs`.
    pub operand: usize,
    /// What [`Op::part_starts`](crate::Op::part_starts) gives, found once for all the operands.
    pub starts: &'s [Dim],
    pub output: Expr<'b>,
    /// Of the output, and of the same type.
    pub cotangent: Expr<'b>,
    /// The operand's cotangent so far, from the nodes that follow.
    pub sum: Option<Expr<'b>>,
}

/// What a node passes back to an operand.
pub enum Flow<'b> {
    /// A term of the operand's cotangent.
    Adds(Expr<'b>),
    /// The operand's cotangent, with [`Step::sum`] in it.
    Sum(Expr<'b>),
    /// Nothing, because the op is constant wherever it has a derivative.
    Flat,
    /// The op has no rule.
    Undefined,
}

impl<'b> From<Expr<'b>> for Flow<'b> {
    fn from(term: Expr<'b>) -> Self {
        Flow::Adds(term)
    }
}

impl<'b> Flow<'b> {
    pub(super) fn map(self, change: impl FnOnce(Expr<'b>) -> Expr<'b>) -> Self {
        if let Flow::Adds(term) = self { Flow::Adds(change(term)) } else { self }
    }
}

/// Sums a cotangent over the axes along which `operand` was broadcast.
pub(super) fn sum_to<'b>(all: Expr<'b>, operand: Expr<'b>) -> Expr<'b> {
    let repeated: Vec<usize> =
        (0..operand.rank()).filter(|&axis| operand.dim(axis).is_one()).collect();
    all.sum(&repeated)
}
