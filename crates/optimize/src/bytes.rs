//! Integer products on bytes, for CPUs that multiply four pairs of them at once.
//!
//! Steps that span at most 256 values are a byte plus a centre. The centre's share of each sum is the centre times a
//! sum of weights, so the result is exact.

use netkiln_graph::{Binary, DType, Dim, Expr, Model, Node, Op, Result, Tensor, Window};

use crate::rewriter::replace;
use crate::site::operands;

/// Gives each product of steps and constant bytes a left operand of bytes, where its range allows.
pub fn multiply_as_bytes(model: &Model) -> Result<Model> {
    replace(model, &as_bytes, None)
}

/// The bytes and the rank-0 centre whose sum is `x`.
fn split(x: Expr) -> Option<(Expr, Expr)> {
    let centred = |x| {
        let (least, greatest) = Expr::range(x);
        let centre = if least >= -128 && greatest < 128 { 0 } else { least + 128 };
        (greatest - least < 256).then(|| ((x - centre).cast(DType::I8), x.like(centre).cast(DType::I32)))
    };
    // A zero point that the call computes widens the range of the difference, but not that of what it is taken from.
    centred(x).or_else(|| {
        let [stored, zero] = operands(x, &Op::Binary(Binary::Sub)).filter(|[_, zero]| zero.element_count().is_one())?;
        let (bytes, centre) = centred(stored).filter(|_| stored.ty() == x.ty())?;
        Some((bytes, centre - zero.reshape(&[]).cast(DType::I32)))
    })
}

fn as_bytes<'b>(node: &Node, inputs: &[Expr<'b>]) -> Option<Expr<'b>> {
    let (Op::MatMul | Op::Conv { .. }, &[x, w]) = (&node.op, inputs) else { return None };
    let weights = w
        .as_constant()
        .filter(|weights| weights.dtype() == DType::I8 && !weights.is_empty() && !weights.is_inflated(0))?;
    let (b, (bytes, centre)) = (x.builder(), Some(x).filter(|x| x.dtype() == DType::I16).and_then(split)?);
    let sums = match &node.op {
        // A depthwise layer has no four products to add.
        Op::Conv { groups: 2.., .. } if w.dim(w.rank() - 2).is_one() => return None,
        Op::Conv { window, groups } => {
            let fill = -centre;
            if window.is_padded() && !(fill.range().0 >= -128 && fill.range().1 < 128) {
                return None;
            }
            let around = |ends: &[Dim]| [&[Dim::ZERO], ends, &[Dim::ZERO]].concat();
            let padded = bytes.pad(&around(&window.before), &around(&window.after), fill.cast(DType::I8));
            let Window { before, after, .. } = Window::unit(window.strides.len());
            b.emit(Op::Conv { window: Window { before, after, ..window.clone() }, groups: *groups }, &[padded, w])
        }
        _ if w.shape()[..w.rank() - 2].iter().all(Dim::is_one) => b.emit(Op::MatMul, &[bytes, w]),
        _ => return None,
    };
    if centre.range() == (0, 0) {
        return Some(sums);
    }
    let mut totals = vec![0i32; *weights.shape().last()?];
    for row in weights.to_vec::<i8>().chunks(totals.len()) {
        totals.iter_mut().zip(row).for_each(|(total, &weight)| *total = total.wrapping_add(weight.into()));
    }
    Some(sums + b.constant(Tensor::from_slice(&[totals.len()], &totals)) * centre)
}
