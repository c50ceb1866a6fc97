//! Bounds a size that the data decides by the sizes that the caller gives, where no number bounds it.

use crate::{Binary, Dim, Expr, Op, Reduction, Symbol};

/// How many nodes one search may visit.
const BUDGET: usize = 256;

impl Expr<'_> {
    /// A size that no element of an integer tensor is above, in terms of the free dimensions.
    pub(super) fn ceiling(self) -> Option<Dim> {
        self.greatest(&mut { BUDGET })
    }

    pub(super) fn greatest(self, budget: &mut usize) -> Option<Dim> {
        let by_range = Some(self.range().1).filter(|&greatest| greatest < Symbol::LIMIT).map(Dim::from);
        *budget = budget.checked_sub(1)?;
        let derived = self.derived_greatest(budget).filter(|size| size.check_length().is_ok());
        // A narrow type may wrap what its operands' bounds add up to.
        derived.filter(|size| size.is_unbounded() || size.upper_bound() < Symbol::LIMIT).or(by_range)
    }

    fn derived_greatest(self, budget: &mut usize) -> Option<Dim> {
        let (b, node) =
            (self.builder(), self.node().filter(|_| self.dtype().is_integer() && self.dtype().bits() >= 32)?);
        let input = |position: usize| b.expr(node.inputs[position]);
        let is_positive = |position: usize| input(position).range().0 >= 0;
        let mut of = |position: usize| input(position).greatest(budget);
        let highest = |sizes: Option<Vec<Dim>>| sizes?.into_iter().reduce(|a, b| a.maximum(&b));
        match &node.op {
            Op::Dims { values, .. } => highest(Some(values.iter().map(|value| b.ceiling(value)).collect())),
            Op::Iota { shape, axis } => Some(b.ceiling(&shape[*axis]) - 1),
            Op::ArgSort { .. } => Some(b.ceiling(input(0).shape().last()?) - 1),
            Op::Cast(_) if input(0).dtype().is_float() => input(0).float_ceiling(budget),
            Op::Cast(_) | Op::Reshape { .. } | Op::Transpose { .. } | Op::Broadcast { .. } => of(0),
            Op::Slice { .. } | Op::Gather { .. } | Op::Reduce { kind: Reduction::Max | Reduction::Min, .. } => of(0),
            Op::Concat { .. } | Op::Pad { .. } | Op::Binary(Binary::Max) => {
                highest((0..node.inputs.len()).map(of).collect())
            }
            Op::Select => highest((1..3).map(of).collect()),
            Op::Binary(Binary::Min) => (0..2).filter_map(of).reduce(|a, b| a.minimum(&b)),
            Op::Binary(Binary::Add) => Some(of(0)? + of(1)?),
            Op::Binary(Binary::Sub) if input(1).range().0 > -Symbol::LIMIT => Some(of(0)? - input(1).range().0),
            Op::Binary(Binary::Mul) if is_positive(0) && is_positive(1) => Some(of(0)? * of(1)?),
            Op::Binary(Binary::Div) if input(1).range().0 > 0 => {
                Some(of(0)?.maximum(&Dim::ZERO).floor_div(&input(1).range().0.into()))
            }
            Op::Binary(Binary::Rem) if is_positive(1) => of(1),
            Op::Reduce { kind: Reduction::Sum, axes } => {
                let count = Dim::product(&Vec::from_iter(axes.iter().map(|&axis| input(0).dim(axis))));
                Some(of(0)?.maximum(&Dim::ZERO) * b.ceiling(&count))
            }
            Op::Cumulative { kind: Reduction::Sum, axis } => {
                Some(of(0)?.maximum(&Dim::ZERO) * b.ceiling(&input(0).dim(*axis)))
            }
            _ => None,
        }
    }
}
