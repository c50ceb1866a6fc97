//! Random graphs, in which fusion, placement and the memory plan meet shared values and awkward
//! layouts.

use netkiln_graph::{Binary, DType, Dim, Expr, Reduction, Tensor, Unary, Window};

use crate::problem::{Problem, Size, trials};

/// Values stay below this many elements at their largest.
pub const MAX_ELEMENTS: i64 = 20_000;

pub fn indices<'p>(p: &'p Problem, limit: usize, count: usize) -> Expr<'p> {
    let values: Vec<i64> = (0..count).map(|_| p.number(0..=limit - 1) as i64).collect();
    let tensor = Tensor::from_slice(&[count], &values);
    if p.one_in(2) { p.b.constant(tensor) } else { p.given(&[count.into()], tensor) }
}

/// An op that moves data, or `None` if the one that was drawn does not suit `x`.
pub fn movement<'p>(
    p: &'p Problem,
    x: Expr<'p>,
    like: Expr<'p>,
    may_add: bool,
) -> Option<Expr<'p>> {
    let axis = p.number(0..=x.rank() - 1);
    let least = x.dim(axis).lower_bound().max(0) as usize;
    Some(match p.number(0..=11) {
        0 | 1 => x.transpose(&p.order(x.rank())),
        2 if axis + 1 < x.rank() => {
            let mut shape = x.shape();
            shape[axis] = shape.remove(axis) * &shape[axis];
            x.reshape(&shape)
        }
        3 if x.rank() < 5 => {
            let inner = Dim::from(p.number(1..=4));
            let mut shape = x.shape();
            shape.splice(axis..=axis, [x.dim(axis).exact_div(&inner)?, inner]);
            x.reshape(&shape)
        }
        4 if least > 1 => {
            let (start, step) = (p.number(0..=least - 1), p.number(1..=2));
            x.stride(
                axis,
                start.into(),
                step as i64,
                (x.dim(axis) - start as i64).ceil_div(&step.into()),
            )
        }
        5 => x.reverse(axis),
        6 => Expr::concat(&[x, like, x][..p.number(2..=3)], axis),
        7 => {
            let amounts =
                || (0..x.rank()).map(|_| Dim::from(p.pick(&[0, 0, 1, 2]))).collect::<Vec<_>>();
            x.pad(&amounts(), &amounts(), p.pick(&[0.0, 0.5]))
        }
        8 if least > 0 => x.gather(axis, indices(p, least, p.number(1..=11))),
        9 if axis == 0 && least > 0 => {
            let count = p.number(1..=4);
            x.scatter(
                indices(p, least, count),
                like.gather(0, indices(p, least, count)),
                p.pick(&[None, may_add.then_some(Binary::Add)]),
            )
        }
        10 if least > 0 && p.one_in(2) => {
            let given = p.given(&[], Tensor::from_slice(&[], &[p.number(0..=least) as i64]));
            x.narrow(axis, 0, p.b.size(given.clamp(p.pick(&[0, 1]), least as i64), "kept", 0).ok()?)
        }
        // The call may have to stop here, before anything is stored where it does not fit.
        11 if x.dim(axis).as_const().is_none() && p.one_in(3) => {
            let claimed =
                Dim::from(p.number(least..=least + 2)).minimum(&x.dim(axis).upper_bound().into());
            x.with_extent(axis, &claimed)
        }
        _ => return None,
    })
}

fn arithmetic<'p>(p: &'p Problem, x: Expr<'p>, like: Expr<'p>) -> Option<Expr<'p>> {
    let axis = p.number(0..=x.rank() - 1);
    let channels = x.dim(x.rank() - 1).as_usize().filter(|&channels| channels > 0);
    let roomy = x.rank() >= 3 && x.shape().iter().all(|extent| extent.lower_bound() > 0);
    let spatial = x.rank().saturating_sub(2);
    let padded = Window {
        before: vec![Dim::ONE; spatial],
        after: vec![Dim::ONE; spatial],
        ..Window::unit(spatial)
    };
    let filters = |inputs: usize, outputs: usize| {
        p.constant(x.dtype(), &[vec![3; spatial], vec![inputs, outputs]].concat())
            * (1.0 / (inputs * spatial * 3) as f64)
    };
    Some(match p.number(0..=11) {
        0 => x.unary(p.pick(&[
            Unary::Tanh,
            Unary::Neg,
            Unary::Gelu,
            Unary::Sigmoid,
            Unary::HardSwish,
        ])),
        1..=3 => x.binary(p.pick(&[Binary::Add, Binary::Sub, Binary::Max]), like),
        4 => x * like.unary(Unary::Sigmoid),
        5 => x.binary(
            p.pick(&[Binary::Add, Binary::Mul]),
            p.constant(x.dtype(), &[x.dim(axis).as_usize()?]).along(axis, x.rank()),
        ),
        6 if x.dim(axis).lower_bound() > 0 => x - like.reduce(Reduction::Max, &[axis]),
        7 => x.softmax(axis),
        8 if x.rank() > 1 => x.matmul(
            p.constant(x.dtype(), &[channels?, p.pick(&[channels?, 5, 17])])
                * (1.0 / channels? as f64),
        ),
        9 if roomy && channels? < 50 => {
            x.conv(filters(channels?, p.pick(&[channels?, 9])), padded, 1)
        }
        10 if roomy => x.conv(filters(1, channels?), padded, channels?),
        11 if roomy => x.pool(Reduction::Max, &vec![3; spatial], padded),
        _ => return None,
    })
}

pub fn random_graph(p: &Problem, dtype: DType) -> Vec<Expr<'_>> {
    let least = usize::from(!p.one_in(12));
    let shape: Vec<Size> =
        (0..p.number(1..=4)).map(|_| p.size(least..=p.pick(&[2, 6, 10]))).collect();
    let mut values = vec![p.input(dtype, &shape), p.input(dtype, &shape)];
    for _ in 0..p.number(2..=24) {
        let x = if p.one_in(3) { p.pick(&values) } else { values[values.len() - 1] };
        let like = p.pick(
            &values.iter().copied().filter(|other| other.shape() == x.shape()).collect::<Vec<_>>(),
        );
        let made = if p.one_in(2) { movement(p, x, like, true) } else { arithmetic(p, x, like) };
        values.extend(made.filter(|y| y.element_count().upper_bound() < MAX_ELEMENTS));
    }
    [values[values.len() - 1]]
        .into_iter()
        .chain((0..p.number(0..=3)).map(|_| p.pick(&values)))
        .collect()
}

#[test]
fn random_graphs() {
    trials(300, |p| random_graph(p, DType::F32));
}

#[test]
fn an_index_out_of_range_is_a_status() {
    trials(10, |p| {
        let table = p.operand(DType::F32, &[7.into(), p.size(1..=20)]);
        let index =
            Tensor::from_slice(&[3], &[1, p.pick(&[7, -1, i64::MAX, i64::MIN, 1 << 32]), 2]);
        vec![table.gather(0, p.given(&[3.into()], index))]
    });
}

#[test]
fn a_scatter_leaves_its_input_for_other_readers() {
    trials(4, |p| {
        let x = p.input(DType::F32, &[3.into(), 4.into()]).tanh();
        let scattered = x.unsqueeze(&[1]).scatter(
            indices(p, 3, 2),
            p.input(DType::F32, &[2.into(), 1.into(), 4.into()]),
            None,
        );
        vec![scattered.squeeze(&[1]) * x]
    });
}
