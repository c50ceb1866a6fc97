//! Ops that work on each element alone.

use crate::tensor::Offsets;
use crate::{Binary, DType, Dim, Element, Op, Result, Tensor, Type, ensure};

pub(super) fn infer(op: &Op, inputs: &[&Type]) -> Result<Type> {
    let dtypes: Vec<DType> = inputs.iter().map(|x| x.dtype).collect();
    let dtype = match (op, &dtypes[..]) {
        (Op::Unary(op), &[x]) if op.accepts(x) => x,
        (Op::Binary(op), &[a, b]) if a == b && op.accepts(a) => a,
        (Op::Compare(_), [a, b]) if a == b => DType::Bool,
        (Op::Select, &[DType::Bool, a, b]) if a == b => a,
        (Op::Cast(to), [_]) => *to,
        (Op::Bitcast(to), [from]) if to.bits() == from.bits() && *to != DType::Bool => *to,
        _ => return Err(op.refuses(inputs)),
    };
    let shapes: Vec<&[Dim]> = inputs.iter().map(|x| &x.shape[..]).collect();
    Ok(Type { dtype, shape: common_shape(&shapes)? })
}

/// The shape that all of these broadcast to, where ranks are equal and extents are equal or the
/// literal 1.
pub(super) fn common_shape(shapes: &[&[Dim]]) -> Result<Vec<Dim>> {
    let mut common = shapes[0].to_vec();
    for shape in &shapes[1..] {
        ensure!(shape.len() == common.len(), "the shapes {shapes:?} differ in rank");
        for (common, extent) in common.iter_mut().zip(*shape) {
            if common.is_one() {
                *common = extent.clone();
            }
            ensure!(
                extent.is_one() || extent == common,
                "the shapes {shapes:?} do not broadcast together"
            );
        }
    }
    Ok(common)
}

pub(super) fn evaluate(op: &Op, inputs: &[&Tensor], dtype: DType, shape: &[usize]) -> Tensor {
    Tensor::map_in_memory_order(inputs, shape, |operands| {
        let shape = operands[0].shape();
        match (op, operands) {
            (Op::Binary(Binary::Mul), [a, b]) if dtype == DType::F32 => zip_f32(a, b, |a, b| a * b),
            (Op::Binary(Binary::Add), [a, b]) if dtype == DType::F32 => zip_f32(a, b, |a, b| a + b),
            (Op::Unary(op), [x]) => {
                Tensor::from_scalars(dtype, shape, x.scalars().map(|x| op.apply(x)))
            }
            (Op::Binary(op), [a, b]) => Tensor::from_scalars(
                dtype,
                shape,
                a.scalars().zip(b.scalars()).map(|(a, b)| op.apply(a, b)),
            ),
            (Op::Compare(op), [a, b]) => {
                let holds = a.scalars().zip(b.scalars()).map(|(a, b)| op.apply(a, b).to_scalar());
                Tensor::from_scalars(dtype, shape, holds)
            }
            (Op::Select, [condition, a, b]) => Tensor::from_fn(dtype, shape, |at| {
                if condition.get(at).bits() != 0 { a.get(at) } else { b.get(at) }
            }),
            (Op::Cast(_), [x]) if x.dtype().bits() <= 16 && x.len() >> x.dtype().bits() > 1 => {
                cast_by_table(x, dtype)
            }
            (Op::Cast(_), [x]) => {
                Tensor::from_scalars(dtype, shape, x.scalars().map(|x| x.cast(dtype)))
            }
            (Op::Bitcast(_), [x]) => x.bitcast(dtype),
            _ => unreachable!("inference has checked the operands of {}", op.name()),
        }
    })
}

/// Widens weights: there are fewer bit patterns than elements, so each is converted once.
fn cast_by_table(x: &Tensor, dtype: DType) -> Tensor {
    let patterns = 0..1u64 << x.dtype().bits();
    let table: Vec<_> =
        patterns.map(|bits| crate::Scalar::from_bits(x.dtype(), bits).cast(dtype)).collect();
    Tensor::from_scalars(dtype, x.shape(), x.scalars().map(|x| table[x.bits() as usize]))
}

/// Scales and shifts weights, a row at a time. A row spans as many inner axes as both operands step
/// evenly through.
fn zip_f32(a: &Tensor, b: &Tensor, f: impl Fn(f32, f32) -> f32) -> Tensor {
    let shape = a.shape();
    let [a_step, b_step] = [a, b].map(|x| x.strides().last().copied().unwrap_or(0));
    let (mut outer, mut row) = (shape.len(), 1);
    while outer > 0
        && a.strides()[outer - 1] == a_step * row
        && b.strides()[outer - 1] == b_step * row
    {
        outer -= 1;
        row *= shape[outer];
    }
    let [a_rows, b_rows] = [a, b].map(|x| Offsets::new(&shape[..outer], &x.strides()[..outer]));
    let [a_elements, b_elements] = [a, b].map(|x| x.raw().as_chunks::<4>().0);
    let apply = |a, b| f(f32::from_le_bytes(a), f32::from_le_bytes(b)).to_le_bytes();
    let mut elements: Vec<[u8; 4]> = Vec::with_capacity(a.len());
    for (i, j) in a_rows.zip(b_rows) {
        let (left, right) = (&a_elements[i..], &b_elements[j..]);
        match (a_step, b_step) {
            (1, 0) => elements.extend(left[..row].iter().map(|&x| apply(x, right[0]))),
            _ => elements.extend((0..row).map(|k| apply(left[k * a_step], right[k * b_step]))),
        }
    }
    Tensor::from_bytes(DType::F32, shape, elements.into_flattened().into())
        .expect("the rows fill the shape")
}
