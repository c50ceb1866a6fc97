//! Every elementwise op on every type, at the values where arithmetic goes wrong.

use netkiln_graph::{Binary, Compare, DType, Expr, Scalar, Tensor, Unary};

use crate::problem::{Problem, fixed, trials};

pub fn types() -> Vec<DType> {
    DType::ALL.into_iter().filter(|dtype| !dtype.is_packed()).collect()
}

pub fn extremes(dtype: DType) -> Vec<Scalar> {
    if dtype.is_float() {
        let values = [
            0.0,
            0.5,
            1.0,
            1.5,
            2.5,
            3.0,
            7.25,
            127.5,
            255.0,
            300.0,
            4e4,
            3e9,
            1e19,
            f64::INFINITY,
            f64::NAN,
        ];
        return values
            .into_iter()
            .flat_map(|x| [x, -x])
            .map(|x| Scalar::from_f64(dtype, x))
            .collect();
    }
    let (least, greatest) = if dtype == DType::Bool { (0, 1) } else { dtype.integer_range() };
    let values =
        [0, 1, 2, 3, 7, 8, 31, 32, 64, 100, -1, -2, -7, least, least + 1, greatest - 1, greatest];
    values.into_iter().map(|x| Scalar::from_i64(dtype, x as i64)).collect()
}

/// Every pair of extremes, in two inputs.
fn pairs(p: &Problem, dtype: DType) -> (Expr<'_>, Expr<'_>) {
    let values = extremes(dtype);
    let count = values.len().pow(2);
    let input = |pick: &dyn Fn(usize) -> usize| {
        p.given(&fixed(&[count]), Tensor::from_fn(dtype, &[count], |at| values[pick(at[0])]))
    };
    (input(&|at| at / values.len()), input(&|at| at % values.len()))
}

/// The outputs that `make` gives for the ops that the type has.
fn accepted<'p, T: Copy>(
    p: &'p Problem,
    kinds: &[T],
    make: impl Fn(T) -> Expr<'p>,
) -> Vec<Expr<'p>> {
    kinds
        .iter()
        .map(|&kind| (make(kind), p.b.check()))
        .filter(|(_, typed)| typed.is_ok())
        .map(|(y, _)| y)
        .collect()
}

#[test]
fn unary_ops() {
    for dtype in types() {
        trials(1, |p| {
            let x = pairs(p, dtype).1;
            // Sines are accurate for arguments of moderate size.
            let moderate = |kind| {
                if matches!(kind, Unary::Sin | Unary::Cos) { x.clamp(-300.0, 300.0) } else { x }
            };
            accepted(p, Unary::ALL, |kind| moderate(kind).unary(kind))
        });
    }
}

#[test]
fn binary_ops_and_comparisons() {
    for dtype in types() {
        trials(1, |p| {
            let (x, y) = pairs(p, dtype);
            let compared = accepted(p, Compare::ALL, |kind| x.compare(kind, y));
            [
                accepted(p, Binary::ALL, |kind| x.binary(kind, y)),
                compared,
                vec![x.not_equal(0.0).select(y, x)],
            ]
            .concat()
        });
    }
}

#[test]
fn casts() {
    for from in types() {
        trials(1, |p| {
            let x = pairs(p, from).1;
            let finite = if from.is_float() { x.equal(x).select(x, 1.0) } else { x };
            let same_bits = accepted(p, &types(), |to| finite.bitcast(to))
                .into_iter()
                .filter(|y| !y.dtype().is_float());
            accepted(p, &types(), |to| x.cast(to)).into_iter().chain(same_bits).collect()
        });
    }
}
