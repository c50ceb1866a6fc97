//! Computes small integer tensors as algebra, so that a model's own shape arithmetic vanishes.

use crate::{Binary, Builder, Compare, DType, Dim, Expr, Op, Scalar, Sizes, Tensor, Type, Unary};

/// The most elements that are tracked: enough for the pads of a tensor of the highest rank.
const MAX_ELEMENTS: usize = 2 * crate::MAX_RANK;

/// The most terms that a tracked result has, so that repeated products cannot blow up.
const MAX_TERMS: usize = 32;

impl Expr<'_> {
    /// The elements as sizes, if the tensor is small and each is a whole number that is known
    /// before any data is.
    pub fn as_dims(self) -> Option<Vec<Dim>> {
        let node = self.node()?;
        match &node.op {
            Op::Dims { values, .. } => Some(values.clone()),
            Op::Constant(tensor) if tensor.len() <= MAX_ELEMENTS => {
                tensor.scalars().map(whole_number).collect()
            }
            Op::Cast(dtype) => match &self.builder().node_of(node.inputs[0])?.op {
                Op::Dims { values, .. } if fit(values, *dtype) => Some(values.clone()),
                _ => None,
            },
            _ => None,
        }
    }
}

fn whole_number(x: Scalar) -> Option<Dim> {
    let value = x.as_i64();
    (Scalar::from_i64(x.dtype(), value) == x && (value >= 0 || x.dtype().is_signed()))
        .then(|| value.into())
}

/// A size with no bound is taken to fit, since the model's own runtime would fail on one that did
/// not.
fn fit(values: &[Dim], dtype: DType) -> bool {
    let (least, greatest) = dtype.integer_range();
    let bounds = |value: &Dim| {
        if dtype.bits() < 32 {
            (value.lower_bound(), value.upper_bound())
        } else {
            value.typical_bounds()
        }
    };
    values.iter().map(bounds).all(|(low, high)| least <= low.into() && i128::from(high) <= greatest)
}

pub(super) fn fold<'b>(
    b: &'b Builder,
    op: &Op,
    inputs: &[Expr<'b>],
    ty: &Type,
) -> Option<Expr<'b>> {
    let known = |x: &Expr| x.as_dims().or_else(|| rounded_quotient(op, *x));
    let operands: Vec<Vec<Dim>> = inputs.iter().map(known).collect::<Option<_>>()?;
    let shape = ty.fixed_shape().filter(|shape| shape.iter().product::<usize>() <= MAX_ELEMENTS)?;
    // Number all the operands' elements, and let the evaluator say where each goes.
    let pool = operands.concat();
    let mut numbers = 0..;
    let mut numbered = Vec::new();
    for x in inputs {
        let number = |_: &[usize]| Scalar::from_i64(DType::I64, numbers.next().unwrap_or_default());
        numbered.push(Tensor::from_fn(DType::I64, &x.ty().fixed_shape()?, number));
    }
    let pick = |number: Scalar| &pool[number.bits() as usize];
    let values: Vec<Dim> = match op {
        _ if op.is_elementwise() => {
            let spread: Vec<Vec<Scalar>> =
                numbered.iter().map(|x| x.broadcast(&shape).scalars().collect()).collect();
            let element = |at: usize| {
                apply(op, &spread.iter().map(|x| pick(x[at])).collect::<Vec<_>>(), ty.dtype)
            };
            (0..shape.iter().product()).map(element).collect::<Option<_>>()?
        }
        Op::Reduce { kind, .. } if shape.iter().all(|&extent| extent == 1) => {
            let join = |total: Dim, next| binary(kind.binary(), &total, next, ty.dtype);
            vec![pool[1..].iter().try_fold(pool.first()?.clone(), join)?]
        }
        Op::Reshape { .. }
        | Op::Transpose { .. }
        | Op::Broadcast { .. }
        | Op::Slice { .. }
        | Op::Concat { .. }
        | Op::Pad { .. }
        | Op::Gather { .. }
        | Op::Scatter { combine: None } => {
            if matches!(op, Op::Gather { .. } | Op::Scatter { .. }) {
                numbered[1] = inputs[1].as_constant()?;
            }
            let numbered: Vec<&Tensor> = numbered.iter().collect();
            op.evaluate(&numbered, &ty.with_dtype(DType::I64), &Sizes::default())
                .ok()?
                .scalars()
                .map(pick)
                .cloned()
                .collect()
        }
        _ => return None,
    };
    if !fit(&values, ty.dtype) {
        return None;
    }
    let sizes = b.emit(Op::Dims { values, shape }, &[]);
    Some(if ty.dtype == DType::I64 || sizes.as_constant().is_some() {
        sizes.cast(ty.dtype)
    } else {
        b.push(Op::Cast(ty.dtype), &[sizes], ty.clone())
    })
}

/// What `op` rounds `x` to, if `x` is sizes over a whole number, in floats. Division of whole
/// numbers that a float holds exactly never rounds across another.
fn rounded_quotient(op: &Op, x: Expr) -> Option<Vec<Dim>> {
    let is_up = match op {
        Op::Unary(Unary::Ceil) => true,
        Op::Unary(Unary::Floor | Unary::Trunc) | Op::Cast(DType::I32 | DType::I64) => false,
        _ => return None,
    };
    let node =
        x.node().filter(|node| node.op == Op::Binary(Binary::Div) && x.dtype().is_float())?;
    let [sizes, divisor] = [0, 1].map(|position| x.builder().expr(node.inputs[position]));
    let divisor = whole_number(divisor.as_splat()?).filter(|divisor| divisor.lower_bound() > 0)?;
    let rounded = |size: &Dim| {
        (size.lower_bound() >= 0)
            .then(|| if is_up { size.ceil_div(&divisor) } else { size.floor_div(&divisor) })
    };
    sizes.as_dims().filter(|_| sizes.shape() == x.shape())?.iter().map(rounded).collect()
}

fn apply(op: &Op, operands: &[&Dim], dtype: DType) -> Option<Dim> {
    let truth = |holds: bool| Dim::from(i64::from(holds));
    match (op, operands) {
        (Op::Cast(DType::Bool), &[x]) => compare(Compare::Ne, x, &Dim::ZERO).map(truth),
        (
            Op::Cast(_) | Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc),
            &[x],
        ) => Some(x.clone()),
        (Op::Unary(Unary::Neg), &[x]) => binary(Binary::Sub, &Dim::ZERO, x, dtype),
        (Op::Unary(Unary::Abs), &[x]) => binary(Binary::Max, x, &-x, dtype),
        (Op::Binary(op), &[a, b]) => binary(*op, a, b, dtype),
        (Op::Compare(op), &[a, b]) => compare(*op, a, b).map(truth),
        (Op::Select, &[condition, a, b]) => {
            Some(if condition.as_const()? != 0 { a.clone() } else { b.clone() })
        }
        _ => None,
    }
}

fn binary(op: Binary, a: &Dim, b: &Dim, dtype: DType) -> Option<Dim> {
    // Truncation is floor division only for a dividend that is not negative.
    let divides = !dtype.is_float() && a.lower_bound() >= 0 && b.lower_bound() >= 0;
    let result = match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div if divides => a.floor_div(b),
        Binary::Div if b.lower_bound() > 0 => a.exact_div(b)?,
        Binary::Rem if divides && b.lower_bound() > 0 => a - a.floor_div(b) * b,
        Binary::Min => a.minimum(b),
        Binary::Max => a.maximum(b),
        _ => return None,
    };
    let saturated = result.typical_bounds().0 <= -i64::MAX || result.typical() == i64::MAX;
    (!saturated && result.factor_count() <= MAX_TERMS).then_some(result)
}

/// The comparison's result, if it is the same for all sizes.
fn compare(op: Compare, a: &Dim, b: &Dim) -> Option<bool> {
    let (holds, fails) = match op {
        Compare::Eq => (a == b, a.differs_from(b)),
        Compare::Ne => (a.differs_from(b), a == b),
        Compare::Lt => (a.less_than(b), b.at_most(a)),
        Compare::Le => (a.at_most(b), b.less_than(a)),
    };
    (holds || fails).then_some(holds)
}
