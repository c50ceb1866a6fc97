//! Reductions, norms, running totals and sorting.

use netkiln_graph::{DType, Expr, Op, Reduction};

use crate::problem::{Problem, Size, trials};

fn tensor(p: &Problem, dtype: DType, least: usize) -> Expr<'_> {
    let rank = p.number(1..=4);
    let shape: Vec<Size> =
        (0..rank).map(|_| p.size(least..=p.pick(&[3, [300, 80, 20, 10][rank - 1]]))).collect();
    let x = p.input(dtype, &shape);
    if p.one_in(3) { x.transpose(&p.order(rank)) } else { x }
}

fn axes(p: &Problem, x: Expr) -> Vec<usize> {
    let always = p.number(0..=x.rank() - 1);
    (0..x.rank()).filter(|&axis| axis == always || p.one_in(3)).collect()
}

const TYPES: [DType; 9] = {
    use DType::*;
    [F32, F32, F32, F64, I32, I64, U8, I16, U32]
};

#[test]
fn reductions() {
    trials(150, |p| {
        let x = tensor(p, p.pick(&TYPES), 0);
        let x = if p.one_in(3) { x * x } else { x };
        vec![x.reduce(p.pick(Reduction::ALL), &axes(p, x)) + 1.0]
    });
}

#[test]
fn running_totals() {
    trials(40, |p| {
        let x = tensor(p, p.pick(&TYPES), 0);
        vec![x.cumulative(p.pick(Reduction::ALL), p.number(0..=x.rank() - 1))]
    });
}

#[test]
fn softmax() {
    trials(60, |p| {
        let x = tensor(p, p.pick(&[DType::F32, DType::F32, DType::F64]), 1) * p.pick(&[1.0, 30.0]);
        vec![x.softmax(p.number(0..=x.rank() - 1)) * 2.0]
    });
}

#[test]
fn norms() {
    trials(60, |p| {
        let x = tensor(p, p.pick(&[DType::F32, DType::F32, DType::F64]), 1);
        vec![x.normalize(&axes(p, x), 1e-2, p.one_in(2)) * x]
    });
}

#[test]
fn sorting_is_stable() {
    trials(40, |p| {
        vec![tensor(p, p.pick(&TYPES), 0).apply(Op::ArgSort { descending: p.one_in(2) })]
    });
}

#[test]
fn softmax_of_long_rows() {
    trials(4, |p| vec![p.input(DType::F32, &[p.size(1..=5), p.size(512..=700)]).softmax(1)]);
}

/// Several vectors of channels share each pass.
#[test]
fn norms_over_time() {
    trials(10, |p| {
        let x = p.input(DType::F32, &[p.size(1..=2), p.size(1..=30), p.size(30..=300)]);
        vec![x.normalize(&[1], 1e-2, p.one_in(2)) * x]
    });
}

/// A vector's worth of rows are finished together.
#[test]
fn reductions_of_short_rows() {
    trials(16, |p| {
        let x = p.input(DType::F32, &[p.size(1..=2), p.size(32..=70), p.number(4..=40).into()]);
        let y = x.reduce(p.pick(Reduction::ALL), &[2]).sigmoid();
        vec![if p.one_in(2) { y.transpose(&[1, 0, 2]) } else { y }]
    });
}
