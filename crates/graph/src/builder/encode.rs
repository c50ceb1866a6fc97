//! Keeps weights encoded where folding would widen them to floats.
//!
//! A narrow constant that is cast to f32 becomes an [`Encoded`] one. That takes in the zero points
//! that are subtracted from it and the scales that it is multiplied by, and moves through changes
//! of layout. Any other op folds its values.

use crate::{Binary, Builder, DType, Encoded, Expr, Op, Sizes, Tensor, Type};

/// The node's value, if it is a weight that has an encoding.
pub(super) fn encode(b: &Builder, op: &Op, inputs: &[Expr], ty: &Type) -> Option<Encoded> {
    // Each new weight is decoded at some time, so it counts as a computed constant does.
    let afford = || b.spend_bytes(ty.max_bytes()).ok();
    let whole = |x: Expr| x.as_encoded().filter(|_| x.ty() == *ty);
    let smaller = |x: Expr| if whole(x).is_some() { None } else { x.as_constant() };
    let encoded = match (op, inputs) {
        (Op::Cast(DType::F32), &[x]) => {
            let codes = x.as_constant().filter(is_weight)?;
            afford()?;
            Encoded::widened(codes).ok()?
        }
        (Op::Binary(Binary::Sub), &[x, zero_points]) => {
            let (weights, zero_points) = (whole(x)?, smaller(zero_points)?);
            afford()?;
            weights.less(&zero_points)?
        }
        (Op::Binary(Binary::Mul), &[x, y]) => {
            let (weights, factors) =
                [(x, y), (y, x)].into_iter().find_map(|(x, y)| Some((whole(x)?, smaller(y)?)))?;
            afford()?;
            weights.times(&factors)?
        }
        (Op::Transpose { order }, &[x]) => x.as_encoded()?.transposed(order),
        (Op::Reshape { .. }, &[x]) => {
            let weights = x.as_encoded()?;
            let shape = ty
                .fixed_shape()
                .filter(|shape| shape.iter().product::<usize>() == weights.codes().len())?;
            if weights.codes().reshaped_view(&shape).is_none()
                || weights.grid().iter().any(|&blocks| blocks > 1)
            {
                b.spend_bytes(weights.stored_bytes()).ok()?;
            }
            weights.reshaped(&shape)?
        }
        (Op::Slice { start, step, .. }, &[x]) => {
            let (weights, size) =
                (x.as_encoded()?, ty.fixed_shape().filter(|size| !size.contains(&0))?);
            let start = Sizes::default().extents(start).ok()?;
            let is_within = |axis: usize| {
                let (first, extent) = (start[axis] as i128, weights.shape()[axis] as i128);
                first < extent
                    && (0..extent)
                        .contains(&(first + (size[axis] as i128 - 1) * i128::from(step[axis])))
            };
            (0..size.len()).all(is_within).then(afford)??;
            weights.sliced(&start, step, &size)?
        }
        (&Op::Concat { axis }, _) => {
            let parts: Vec<Encoded> =
                inputs.iter().map(|x| x.as_encoded()).collect::<Option<_>>()?;
            afford()?;
            Encoded::joined(&parts, axis, |tensors| {
                let types: Vec<Type> = tensors.iter().map(|tensor| tensor.ty()).collect();
                let ty = op.infer(&types.iter().collect::<Vec<_>>()).ok()??;
                op.evaluate(tensors, &ty, &Sizes::default()).ok()
            })?
        }
        _ => return None,
    };
    // One that has become a single number is of more use as that.
    encoded.codes().as_splat().is_none().then_some(encoded)
}

/// Biases and other vectors, and constants that repeat, are folded: they are small, and rewrites
/// need their values.
fn is_weight(codes: &Tensor) -> bool {
    Encoded::is_code(codes.dtype())
        && codes.shape().len() >= 2
        && codes.without_broadcast().len() == codes.len()
        && codes.as_splat().is_none()
}
