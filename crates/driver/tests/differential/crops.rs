//! Results of which only a part is read, and gathers by indices that follow a pattern.

use netkiln_graph::{DType, Dim, Expr, Reduction, Scalar, Tensor, Unary};

use crate::problem::{Problem, fixed, trials};

/// A few elements from either end of one axis.
fn part<'p>(p: &'p Problem, x: Expr<'p>) -> Expr<'p> {
    let axis = p.number(0..=x.rank() - 1);
    let least = x.dim(axis).lower_bound() as usize;
    let size = p.number(1..=least.min(3));
    let skipped = p.number(0..=least - size);
    let from_end = x.dim(axis) - (size + skipped) as i64;
    x.narrow(axis, if p.one_in(2) { from_end } else { skipped.into() }, size)
}

#[test]
fn a_part_of_a_transformer_layer() {
    trials(80, |p| {
        let (batch, tokens) = (p.size(1..=3), p.size(3..=12));
        let (heads, features) = (p.number(1..=3), p.number(2..=6));
        let width = heads * features;
        let x = p.input(DType::F32, &[batch.clone(), tokens.clone(), width.into()]);
        let dense = |x| {
            Expr::matmul(x, p.constant(DType::F32, &[width, width]))
                + p.constant(DType::F32, &[width])
        };
        let shape = [batch.dim, tokens.dim, Dim::from(heads), features.into()];
        let [queries, keys, values] =
            [(); 3].map(|()| dense(x).reshape(&shape).transpose(&[0, 2, 1, 3]));
        let weights = queries.matmul(keys.transpose(&[0, 1, 3, 2])).softmax(3);
        let mixed = x + dense(weights.matmul(values).transpose(&[0, 2, 1, 3]).reshape(&x.shape()));
        let axis = p.pick(&[1, 2, 2]);
        let y = match p.number(0..=3) {
            0 => mixed.normalize(&[axis], 0.1, true),
            1 => mixed - mixed.reduce(Reduction::Max, &[axis]),
            2 => mixed.cumulative(Reduction::Sum, axis),
            _ => mixed,
        };
        let y = y + dense(y.unary(Unary::Tanh));
        let first = if p.one_in(3) { part(p, part(p, y)) } else { part(p, y) };
        if p.one_in(2) { vec![first] } else { vec![first, part(p, p.pick(&[y, mixed, weights]))] }
    });
}

/// Indices of `shape` that are a linear function of their coordinates, or nearly. Also gives a
/// number above all of them.
fn patterned<'p>(p: &'p Problem, shape: &[usize]) -> (Expr<'p>, usize) {
    let steps = Vec::from_iter(shape.iter().map(|_| p.number(0..=6) as i64 - 3));
    let reach: i64 = shape.iter().zip(&steps).map(|(&n, step)| (n as i64 - 1) * step.abs()).sum();
    let odd = p.one_in(4).then(|| Vec::from_iter(shape.iter().map(|&n| p.number(0..=n - 1))));
    let table = Tensor::from_fn(DType::I64, shape, |at| {
        let linear: i64 = at.iter().zip(&steps).map(|(&at, step)| at as i64 * step).sum();
        Scalar::from_i64(DType::I64, reach + linear + i64::from(odd.as_deref() == Some(at)))
    });
    (p.b.constant(table), 2 * reach as usize + 2)
}

#[test]
fn gathers_by_evenly_spaced_indices() {
    trials(60, |p| {
        let shape = Vec::from_iter((0..p.number(1..=2)).map(|_| p.number(1..=12)));
        let (indices, limit) = patterned(p, &shape);
        let (axis, mut extents) = (p.number(0..=1), vec![p.size(1..=10)]);
        // Where it is too short, the call must fail.
        extents.insert(axis, if p.one_in(8) { (limit / 2).into() } else { p.size(limit..=limit) });
        let x = p.input(DType::F32, &extents);
        let y = if p.one_in(2) { x } else { x * x }.gather(axis, indices);
        let square =
            y.transpose(&Vec::from_iter((0..y.rank() - 2).chain([y.rank() - 1, y.rank() - 2])));
        vec![if p.one_in(2) { y.matmul(square) } else { y }]
    });
}

#[test]
fn scores_of_relative_positions() {
    trials(20, |p| {
        let (heads, tokens, depth) = (p.number(1..=3), p.number(1..=12), p.number(1..=9));
        let (positions, reach) = (2 * tokens + p.number(0..=20), p.number(1..=tokens));
        let table = p.operand(DType::F32, &fixed(&[heads, depth, positions]));
        let scores = p.input(DType::F32, &fixed(&[heads, tokens, depth])).matmul(table);
        let indices = Tensor::from_fn(DType::I64, &[heads, tokens, tokens], |at| {
            let distance = (at[1] as i64 - at[2] as i64).clamp(-(reach as i64), reach as i64);
            let middle = (at[0] * tokens + at[1]) * positions + positions / 2;
            Scalar::from_i64(DType::I64, middle as i64 + distance)
        });
        vec![scores.flatten().gather(0, p.b.constant(indices))]
    });
}
