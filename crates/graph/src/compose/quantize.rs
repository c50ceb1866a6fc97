//! Between real numbers and the integers that stand for them. Scales and zero points broadcast
//! against the data.

use crate::{DType, Encoded, Expr};

/// `round(x / scale) + zero_point`, with ties to even, saturated to `dtype`.
pub fn quantize<'b>(x: Expr<'b>, scale: Expr<'b>, zero_point: Expr<'b>, dtype: DType) -> Expr<'b> {
    ((x.cast(scale.dtype()) / scale).widen().round() + zero_point.cast(scale.widen().dtype()))
        .cast(dtype)
}

/// `(q - zero_point) * scale`, in the scale's type.
pub fn dequantize<'b>(q: Expr<'b>, scale: Expr<'b>, zero_point: Expr<'b>) -> Expr<'b> {
    let real = scale.widen().dtype();
    (steps_from(q, zero_point, real) * scale.widen()).cast(scale.dtype())
}

/// As [`dequantize`], but in the scales' widened type, and by blocks of `block` codes along `axis`.
///
/// The scales and zero points have an element for each block, or only one in all.
pub fn dequantize_blocks<'b>(
    q: Expr<'b>,
    [scales, zero_points]: [Expr<'b>; 2],
    axis: usize,
    block: usize,
) -> Expr<'b> {
    let b = q.builder();
    let encoded = || {
        let mut extents = vec![1; q.rank()];
        *extents.get_mut(axis)? = block;
        let constant = |x: Expr| {
            let x = x.as_constant()?;
            Some(if x.len() == 1 { x.reshaped(&vec![1; q.rank()]) } else { x })
        };
        let zero_points = Some(constant(zero_points)?).filter(|_| !is_zero(zero_points));
        let codes = q.as_constant().filter(|_| scales.dtype().is_float())?;
        let weights = Encoded::new(codes, &extents, Some(constant(scales)?), zero_points).ok()?;
        b.spend_bytes(weights.decoded_bytes()).ok().map(|()| b.encoded(weights))
    };
    encoded().unwrap_or_else(|| {
        let spread = |x: Expr<'b>| match unpacked(x) {
            x if x.element_count().is_one() => x.reshape(&[]),
            x => x.gather(axis, b.iota(q.dim(axis)) / i64::try_from(block).unwrap_or(i64::MAX)),
        };
        dequantize(q, spread(scales.widen()), spread(zero_points))
    })
}

/// 4-bit integers as bytes, which can be moved and picked. Any other tensor stays as it is.
pub fn unpacked(x: Expr) -> Expr {
    match x.dtype() {
        DType::I4 => x.cast(DType::I8),
        DType::U4 => x.cast(DType::U8),
        _ => x,
    }
}

/// An 8-bit activation less its zero point, as the left operand of an integer contraction.
pub fn centred<'b>(q: Expr<'b>, zero_point: Expr<'b>) -> Expr<'b> {
    steps_from(q, zero_point, DType::I16)
}

/// An 8-bit weight less its zero point, as the right operand of an integer contraction: i8 if that
/// holds it.
pub fn centred_weights<'b>(q: Expr<'b>, zero_point: Expr<'b>) -> Expr<'b> {
    let steps = || {
        let weights =
            Encoded::widened(q.as_constant().filter(|codes| codes.dtype().bits() <= 8)?).ok()?;
        let zero_points = Some(zero_point)
            .filter(|zero| zero.rank() <= q.rank())?
            .with_rank(q.rank())
            .as_constant()?;
        let fits = zero_points
            .shape()
            .iter()
            .zip(weights.shape())
            .all(|(&ours, &theirs)| ours == 1 || ours == theirs);
        let weights = Some(weights)
            .filter(|weights| fits && weights.decoded_bytes() <= Encoded::MAX_DECODED_BYTES)?;
        q.builder().spend_bytes(weights.decoded_bytes()).ok()?;
        Some(q.builder().constant(weights.less(&zero_points)?.steps()?.0))
    };
    match (q.dtype(), zero_point.as_splat().map(|zero| zero.as_i64())) {
        (DType::I8, Some(0)) => q,
        (DType::U8, Some(128)) => (q ^ 128).bitcast(DType::I8),
        _ => steps().unwrap_or_else(|| centred(q, zero_point)),
    }
}

/// `q - zero_point` in `dtype`.
fn steps_from<'b>(q: Expr<'b>, zero_point: Expr<'b>, dtype: DType) -> Expr<'b> {
    if is_zero(zero_point) { q.cast(dtype) } else { q.cast(dtype) - zero_point.cast(dtype) }
}

fn is_zero(x: Expr) -> bool {
    x.as_splat().is_some_and(|value| value.bits() == 0)
}
