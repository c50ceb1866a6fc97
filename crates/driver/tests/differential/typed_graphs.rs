//! Random graphs over every element type, on extreme values. Each op is exact, so no rounding can
//! hide a fault.

use netkiln_graph::{
    Binary, Compare, DType, Dim, Error, Expr, Reduction, Tensor, Unary, Window, compose,
};

use crate::elementwise::{extremes, types};
use crate::graphs::{MAX_ELEMENTS, movement};
use crate::problem::{Problem, Size, trials};

fn extreme_values(p: &Problem, dtype: DType, shape: &[usize]) -> Tensor {
    let values = extremes(dtype);
    Tensor::from_fn(dtype, shape, |_| p.pick(&values))
}

fn input<'p>(p: &'p Problem, dtype: DType, shape: &[Size]) -> Expr<'p> {
    let extents: Vec<usize> = shape.iter().map(|size| size.value).collect();
    // Arithmetic on random floats would round.
    let is_extreme = dtype.is_float() || p.one_in(2);
    p.given(
        shape,
        if is_extreme { extreme_values(p, dtype, &extents) } else { p.values(dtype, &extents) },
    )
}

/// It may leave an error in the builder, where the type lacks the op that was drawn.
fn exact<'p>(p: &'p Problem, x: Expr<'p>, like: Expr<'p>) -> Option<Expr<'p>> {
    let (axis, is_float) = (p.number(0..=x.rank() - 1), x.dtype().is_float());
    let kinds = if is_float { &[Reduction::Max, Reduction::Min] } else { Reduction::ALL };
    let binaries = if is_float { &[Binary::Min, Binary::Max] } else { Binary::ALL };
    Some(match p.number(0..=11) {
        0 => x.unary(p.pick(&[
            Unary::Neg,
            Unary::Abs,
            Unary::Not,
            Unary::Floor,
            Unary::Ceil,
            Unary::Round,
        ])),
        1 | 2 => x.binary(p.pick(binaries), like),
        3 => {
            let length = if p.one_in(2) { 1 } else { x.dim(axis).as_usize()? };
            x.binary(
                p.pick(binaries),
                p.b.constant(extreme_values(p, x.dtype(), &[length])).along(axis, x.rank()),
            )
        }
        4 => x.compare(p.pick(Compare::ALL), like),
        5 => x.compare(p.pick(Compare::ALL), like.reverse(axis)).select(x, like),
        6 | 7 => x.cast(p.pick(&types())),
        8 => x.reduce(p.pick(kinds), &[axis]),
        9 => x.cumulative(p.pick(kinds), axis),
        10 => compose::arg_extreme(x, Reduction::Max, axis, p.one_in(2)).cast(x.dtype()),
        _ if x.dim(axis).lower_bound() > 0 => compose::top_k(x, axis, &Dim::ONE, p.one_in(2)).0,
        _ => return None,
    })
}

/// A layer on bytes, as a quantized model has it. Its scales are powers of two, and its sums fit a
/// float.
fn quantized<'p>(p: &'p Problem, x: Expr<'p>) -> Option<Expr<'p>> {
    let channels = x.dim(x.rank() - 1).as_usize().filter(|channels| (1..=24).contains(channels))?;
    let (stored, spatial) = (p.pick(&[DType::I8, DType::U8]), x.rank().checked_sub(2)?);
    let (scale, zero) =
        (p.b.scalar(DType::F32, 0.125), p.b.scalar(stored, p.pick(&[0.0, 3.0, 127.0])));
    let real = compose::dequantize(x.cast(stored), scale, zero);
    let weights = |shape: &[usize]| p.constant(DType::I8, shape).cast(DType::F32) * (1.0 / 64.0);
    let is_roomy =
        (1..=2).contains(&spatial) && x.shape().iter().all(|extent| extent.lower_bound() > 0);
    let ends = vec![Dim::ONE; spatial];
    let window = Window {
        strides: vec![p.number(1..=2); spatial],
        before: ends.clone(),
        after: ends,
        ..Window::unit(spatial)
    };
    let filters = |inputs: usize, outputs: usize| {
        weights(&[vec![3; spatial], vec![inputs, outputs]].concat())
    };
    let sums = match p.number(0..=3) {
        // As floats, Winograd's algorithm would round.
        0 if is_roomy => real.conv(filters(channels, p.number(1..=7)), window, 1),
        1 if is_roomy => real.conv(filters(1, channels), window, channels),
        2 if is_roomy => real.pool(Reduction::Max, &vec![3; spatial], window),
        _ => real.matmul(weights(&[channels, p.number(1..=20)])),
    };
    Some(compose::quantize(sums, scale * p.pick(&[1.0, 16.0]), zero, stored))
}

fn controlled<'p>(p: &'p Problem, x: Expr<'p>, like: Expr<'p>) -> Option<Expr<'p>> {
    if p.one_in(2) {
        let [then, otherwise] = [x.reverse(0), like.max(x)]
            .map(|y| p.b.region::<Error>(&[], |_| Ok(vec![y.min(like)])));
        return Some(p.b.if_else(p.input(DType::Bool, &[]), then.ok()?, otherwise.ok()?).ok()?[0]);
    }
    let step = |_, state: &[Expr<'p>]| Ok(vec![state[1].reverse(0), state[0].max(like)]);
    Some(compose::scan::<Error>(&p.b, &p.size(0..=3).dim_of(p), &[x, like], step).ok()?[0])
}

impl Size {
    /// The extent, with an input to give it if it is free.
    fn dim_of(self, p: &Problem) -> Dim {
        p.input(DType::U8, &[self]).dim(0)
    }
}

#[test]
fn random_graphs() {
    trials(300, |p| {
        let (least, dtype) = (usize::from(!p.one_in(8)), p.pick(&types()));
        let shape: Vec<Size> =
            (0..p.number(1..=4)).map(|_| p.size(least..=p.pick(&[2, 5, 11, 19]))).collect();
        let shape =
            &shape[usize::from(shape.iter().map(|size| size.value).product::<usize>() > 3000)..];
        let mut values = vec![input(p, dtype, shape), input(p, dtype, shape)];
        for _ in 0..p.number(2..=16) {
            let x = if p.one_in(3) { p.pick(&values) } else { values[values.len() - 1] };
            let like = p.pick(
                &values.iter().copied().filter(|other| other.ty() == x.ty()).collect::<Vec<_>>(),
            );
            let made = match p.number(0..=15) {
                0 => controlled(p, x, like),
                1 | 2 => quantized(p, x),
                3..=8 => movement(p, x, like, !x.dtype().is_float()),
                _ => exact(p, x, like),
            };
            let is_valid = p.b.check().is_ok();
            values.extend(
                made.filter(|y| is_valid && y.element_count().upper_bound() < MAX_ELEMENTS),
            );
        }
        [values[values.len() - 1]]
            .into_iter()
            .chain((0..p.number(0..=3)).map(|_| p.pick(&values)))
            .collect()
    });
}
