//! Bounds a size that the data decides by the sizes that the caller gives, where no number bounds
//! it.

use rustc_hash::FxHashMap;

use super::column::Column;
use super::ratio::Ratio;
use crate::{Binary, Builder, Dim, Expr, Op, Reduction, Symbol, Unary, Value};

/// How many nodes one search may visit, and how far back it may go.
const BUDGET: usize = 1 << 10;
const MAX_DEPTH: usize = 128;

/// The most bounds that are kept for one value.
const MAX_BOUNDS: usize = 8;

/// The most elements of a constant that are read.
const MAX_SCANNED: usize = 256;

impl Expr<'_> {
    /// A size that no element is above, in terms of the free dimensions. It is not negative.
    pub fn ceiling(self) -> Option<Dim> {
        let mut search =
            Search { b: self.builder(), known: FxHashMap::default(), budget: BUDGET, depth: 0 };
        let bounds = search.bounds(self, Side::Above, Column::ALL);
        search.size(&bounds).filter(|size| size.typical() < Symbol::LIMIT)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Side {
    Above,
    Below,
}

impl Side {
    fn other(self) -> Side {
        if self == Side::Above { Side::Below } else { Side::Above }
    }
}

/// How far from zero the elements can be on one side. Each of these holds, so none says that
/// nothing is known.
type Bounds = Vec<Ratio>;

fn zero() -> Bounds {
    vec![Ratio::number(0.0)]
}

fn is_zero(bounds: &Bounds) -> bool {
    bounds.iter().any(Ratio::is_zero)
}

struct Search<'b> {
    b: &'b Builder,
    known: FxHashMap<(Value, Side, Column), Bounds>,
    budget: usize,
    depth: usize,
}

impl<'b> Search<'b> {
    /// The best of the bounds, as a ceiling.
    fn size(&self, bounds: &Bounds) -> Option<Dim> {
        let sizes = bounds.iter().filter_map(|bound| bound.rounded_up(|size| self.b.ceiling(size)));
        sizes.min_by_key(|size| {
            (size.typical() >= Symbol::LIMIT, size.is_unbounded(), size.typical())
        })
    }

    /// Joins bounds as sizes. A lone one that is not zero stays a ratio, in which something may yet
    /// cancel.
    fn joined(&self, mut all: Vec<Bounds>, join: impl Fn(Dim, Dim) -> Dim) -> Bounds {
        all.retain(|bounds| !is_zero(bounds));
        if all.len() <= 1 {
            return all.pop().unwrap_or_else(zero);
        }
        let sizes: Option<Vec<Dim>> = all.iter().map(|bounds| self.size(bounds)).collect();
        sizes.and_then(|sizes| sizes.into_iter().reduce(join)).map(Ratio::of).into_iter().collect()
    }

    fn highest(&self, all: Vec<Bounds>) -> Bounds {
        self.joined(all, |a, b| a.maximum(&b))
    }

    fn sum(&self, all: Vec<Bounds>) -> Bounds {
        self.joined(all, |a, b| a + b)
    }

    fn bounds(&mut self, x: Expr<'b>, side: Side, column: Column) -> Bounds {
        if let Some(known) = self.known.get(&(x.value(), side, column)) {
            return known.clone();
        }
        let (least, greatest) = x.range();
        let by_range = if side == Side::Above { greatest } else { least.saturating_neg() }.max(0);
        let by_range = Some(Ratio::number(by_range as f64))
            .filter(|_| by_range < Symbol::LIMIT && !x.dtype().is_float());
        let mut bounds = Vec::from_iter(by_range);
        // A narrow type may wrap or round what its operands' bounds add up to.
        if self.budget > 0 && self.depth < MAX_DEPTH && x.dtype().bits() >= 32 && !is_zero(&bounds)
        {
            (self.budget, self.depth) = (self.budget - 1, self.depth + 1);
            bounds.extend(self.derived(x, side, column).into_iter().flatten().take(MAX_BOUNDS));
            self.depth -= 1;
        }
        self.known.insert((x.value(), side, column), bounds.clone());
        bounds
    }

    fn derived(&mut self, x: Expr<'b>, side: Side, column: Column) -> Option<Bounds> {
        let (b, node) = (self.b, x.node()?);
        let sign: i64 = if side == Side::Above { 1 } else { -1 };
        let input = |position: usize| b.expr(node.inputs[position]);
        let of = |search: &mut Self, position: usize, side: Side| match column.source(x, position) {
            Some(column) => search.bounds(input(position), side, column),
            None => zero(),
        };
        let all = |search: &mut Self, positions: &[usize]| {
            Vec::from_iter(positions.iter().map(|&at| of(search, at, side)))
        };
        let product = |left: &Bounds, right: &Bounds| match is_zero(left) || is_zero(right) {
            true => zero(),
            false => left
                .iter()
                .flat_map(|a| right.iter().map(|b| a.times(b, x.dtype().is_float())))
                .collect(),
        };
        let size = |size: Dim| vec![Ratio::of(size.maximum(&Dim::ZERO))];
        Some(match &node.op {
            Op::Constant(tensor) if tensor.len() <= MAX_SCANNED => {
                vec![Ratio::number(
                    tensor.scalars().map(|x| x.as_f64() * sign as f64).fold(0.0, f64::max),
                )]
            }
            Op::Dims { values, .. } => {
                size(values.iter().map(|value| value * sign).reduce(|a, b| a.maximum(&b))?)
            }
            Op::Iota { shape, axis } => size(shape[*axis].clone() - 1),
            Op::ArgSort { .. } => size(input(0).shape().pop()? - 1),
            Op::Cast(_) | Op::Reshape { .. } | Op::Transpose { .. } | Op::Broadcast { .. } => {
                of(self, 0, side)
            }
            Op::Slice { .. } | Op::Gather { .. } | Op::Unary(Unary::Trunc) => of(self, 0, side),
            Op::Reduce { kind: Reduction::Max | Reduction::Min, .. } => of(self, 0, side),
            // A bound as a size is whole already.
            Op::Unary(Unary::Floor) if side == Side::Above => of(self, 0, side),
            Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round) => {
                let bounds = of(self, 0, side);
                size(self.size(&bounds)?)
            }
            Op::Unary(Unary::Neg) => of(self, 0, side.other()),
            Op::Binary(op @ (Binary::Min | Binary::Max))
                if (*op == Binary::Min) == (side == Side::Above) =>
            {
                // The second is usually the limit, so the search spends its budget there first.
                let limit = of(self, 1, side);
                if is_zero(&limit) { limit } else { [limit, of(self, 0, side)].concat() }
            }
            Op::Concat { .. } | Op::Pad { .. } | Op::Binary(Binary::Min | Binary::Max) => {
                let parts = all(self, &Vec::from_iter(0..node.inputs.len()));
                self.highest(parts)
            }
            Op::Select | Op::Scatter { combine: None } => {
                let parts = all(self, if node.op == Op::Select { &[1, 2] } else { &[0, 2] });
                self.highest(parts)
            }
            Op::Binary(op @ (Binary::Add | Binary::Sub)) => {
                let terms = vec![
                    of(self, 0, side),
                    of(self, 1, if *op == Binary::Add { side } else { side.other() }),
                ];
                self.sum(terms)
            }
            Op::Binary(Binary::Mul) => {
                let signs = [(side, Side::Above), (side.other(), Side::Below)];
                let cases =
                    signs.map(|(left, right)| product(&of(self, 0, left), &of(self, 1, right)));
                self.highest(cases.into())
            }
            Op::Binary(Binary::Div) => {
                let least =
                    Some(input(1).range().0).filter(|&least| least > 0 && !x.dtype().is_float());
                let divisor =
                    exact(input(1), 0).or(least.map(|least| Ratio::number(least as f64)))?;
                product(&of(self, 0, side), &vec![divisor.inverse()])
            }
            Op::Binary(Binary::Rem) if input(1).range().0 >= 0 => of(self, 1, Side::Above),
            Op::Reduce { kind: Reduction::Sum, axes } => {
                let count =
                    Dim::product(&Vec::from_iter(axes.iter().map(|&axis| input(0).dim(axis))));
                product(&of(self, 0, side), &size(count))
            }
            Op::Cumulative { kind: Reduction::Sum, axis } => {
                product(&of(self, 0, side), &size(input(0).dim(*axis)))
            }
            _ => return None,
        })
    }
}

/// What every element equals, but for rounding, if that is not negative.
fn exact(x: Expr, depth: usize) -> Option<Ratio> {
    if let Some(number) = x.as_splat() {
        return Some(number.as_f64()).filter(|&number| number >= 0.0).map(Ratio::number);
    } else if let Some([size]) = x.as_dims().as_deref() {
        return (size.lower_bound() >= 0).then(|| Ratio::of(size.clone()));
    }
    let node = x.node().filter(|_| x.dtype().is_float() && x.dtype().bits() >= 32 && depth < 6)?;
    let of = |position: usize| exact(x.builder().expr(node.inputs[position]), depth + 1);
    match node.op {
        Op::Cast(_) | Op::Reshape { .. } | Op::Broadcast { .. } => of(0),
        Op::Binary(Binary::Mul) => Some(of(0)?.times(&of(1)?, true)),
        Op::Binary(Binary::Div) => Some(of(0)?.times(&of(1)?.inverse(), true)),
        _ => None,
    }
}
