//! Element types, shapes and constants.

use bytes::Bytes;
use netkiln_graph::{Builder, DType, Scalar, Tensor, Type, ensure, invalid};

use super::proto;
use crate::{Error, Extent, Result};

pub(super) const STRING: i32 = 7;

/// What is added to a type's number to make it a reference to a variable of that type.
const REFERENCE: i32 = 100;

pub(super) fn dtype(code: i32) -> Result<DType> {
    let refuse = |name: &str| Err(Error::Unsupported(format!("the element type {name}")));
    Ok(match code % REFERENCE {
        1 => DType::F32,
        2 => DType::F64,
        3 => DType::I32,
        4 => DType::U8,
        5 => DType::I16,
        6 => DType::I8,
        9 => DType::I64,
        10 => DType::Bool,
        14 => DType::BF16,
        17 => DType::U16,
        19 => DType::F16,
        22 => DType::U32,
        23 => DType::U64,
        STRING => return refuse("string"),
        8 => return refuse("complex64"),
        18 => return refuse("complex128"),
        11 => return refuse("qint8"),
        12 => return refuse("quint8"),
        13 => return refuse("qint32"),
        20 => return refuse("resource"),
        21 => return refuse("variant"),
        _ => return refuse(&format!("number {code}")),
    })
}

/// The code of the type of each part, if `code` is that of a complex type.
pub(super) fn part_code(code: i32) -> Option<i32> {
    [(8, 1), (18, 2)].into_iter().find(|entry| entry.0 == code).map(|entry| entry.1)
}

/// The real or the imaginary part of a complex constant, whose parts have the type `code`.
pub(super) fn read_part(
    tensor: &proto::Tensor,
    code: i32,
    part: usize,
    builder: &Builder,
) -> Result<Tensor> {
    let size = dtype(code)?.size();
    let own = proto::Tensor {
        dtype: code,
        shape: tensor.shape.clone(),
        content: tensor.content.chunks(size).skip(part).step_by(2).flatten().copied().collect(),
        floats: tensor.complex_floats.iter().skip(part).step_by(2).copied().collect(),
        doubles: tensor.complex_doubles.iter().skip(part).step_by(2).copied().collect(),
        ..proto::Tensor::default()
    };
    read(&own, builder)
}

/// A shape that may leave its rank or some extents open.
pub(super) fn partial_shape(shape: &proto::Shape) -> Option<Vec<Option<Extent>>> {
    let extent = |dim: &proto::Dimension| dim.size.try_into().ok().map(Extent::Fixed);
    (!shape.unknown_rank).then(|| shape.dims.iter().map(extent).collect())
}

fn full_shape(dtype: DType, shape: Option<&proto::Shape>) -> Result<Vec<usize>> {
    let sizes: Vec<i64> = shape.iter().flat_map(|shape| &shape.dims).map(|dim| dim.size).collect();
    let ty = Type::new(dtype, sizes);
    ty.check_limits()?;
    Ok(ty.fixed_shape().ok_or_else(|| invalid!("a constant has the type {ty}"))?)
}

pub(super) fn from_bytes(code: i32, shape: Option<&proto::Shape>, bytes: Bytes) -> Result<Tensor> {
    let dtype = dtype(code)?;
    Ok(Tensor::from_bytes(dtype, &full_shape(dtype, shape)?, bytes)?)
}

/// A constant. If it lists too few values the last repeats, and if it lists none they are zero.
pub(super) fn read(tensor: &proto::Tensor, builder: &Builder) -> Result<Tensor> {
    if !tensor.content.is_empty() {
        return from_bytes(tensor.dtype, tensor.shape.as_ref(), tensor.content.clone());
    }
    let dtype = dtype(tensor.dtype)?;
    let shape = full_shape(dtype, tensor.shape.as_ref())?;
    let bits: Vec<u64> = match dtype {
        DType::F32 => tensor.floats.iter().map(|x| x.to_bits().into()).collect(),
        DType::F64 => tensor.doubles.iter().map(|x| x.to_bits()).collect(),
        DType::F16 | DType::BF16 => tensor.halves.iter().map(|&x| x as u64).collect(),
        DType::Bool => tensor.bools.iter().map(|&x| x.into()).collect(),
        DType::I64 => tensor.int64s.iter().map(|&x| x as u64).collect(),
        DType::U32 => tensor.uint32s.iter().map(|&x| x.into()).collect(),
        DType::U64 => tensor.uint64s.clone(),
        _ => tensor.ints.iter().map(|&x| x as u64).collect(),
    };
    let (count, last) = (shape.iter().product(), bits.last().copied().unwrap_or(0));
    if bits.len() <= 1 {
        return Ok(Tensor::splat(Scalar::from_bits(dtype, last), &shape));
    }
    ensure!(bits.len() <= count, "a constant of shape {shape:?} lists {} values", bits.len());
    builder.spend_bytes(dtype.bytes_for(count))?;
    let elements = bits.into_iter().chain(std::iter::repeat(last)).take(count);
    Ok(Tensor::from_scalars(dtype, &shape, elements.map(|bits| Scalar::from_bits(dtype, bits))))
}
