//! ONNX's element types and constants.

use std::cell::RefCell;
use std::collections::hash_map::Entry;

use bytes::Bytes;
use netkiln_graph::{Builder, DType, Element, Scalar, Tensor, Type, ensure, invalid};
use rustc_hash::FxHashMap;

use super::proto;
use crate::file::Files;
use crate::{Error, Result};

/// The value of `Tensor::location` for data in another file.
const EXTERNAL: i32 = 1;

pub(super) const STRING: i64 = 8;

pub(super) fn strings(texts: &[Bytes]) -> Vec<String> {
    texts.iter().map(|text| String::from_utf8_lossy(text).into_owned()).collect()
}

pub(super) fn dtype(code: i64) -> Result<DType> {
    let unsupported = |name: &str| Err(Error::Unsupported(format!("the element type {name}")));
    Ok(match code {
        1 => DType::F32,
        2 => DType::U8,
        3 => DType::I8,
        4 => DType::U16,
        5 => DType::I16,
        6 => DType::I32,
        7 => DType::I64,
        9 => DType::Bool,
        10 => DType::F16,
        11 => DType::F64,
        12 => DType::U32,
        13 => DType::U64,
        16 => DType::BF16,
        21 => DType::U4,
        22 => DType::I4,
        STRING => return unsupported("string"),
        14 | 15 => return unsupported("complex"),
        17..=20 | 24 => return unsupported("float8"),
        23 => return unsupported("float4"),
        _ => return unsupported(&format!("number {code}")),
    })
}

/// Reads the constants of one decoded file.
pub(super) struct TensorReader<'a> {
    files: &'a Files,
    /// By the address of their description, so that all the uses of one share its bytes.
    known: RefCell<FxHashMap<*const proto::Tensor, Tensor>>,
}

impl<'a> TensorReader<'a> {
    pub fn new(files: &'a Files) -> Self {
        TensorReader { files, known: RefCell::default() }
    }

    pub fn read(&self, tensor: &proto::Tensor) -> Result<Tensor> {
        Ok(match self.known.borrow_mut().entry(tensor) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => place.insert(self.decode(tensor)?).clone(),
        })
    }

    pub fn read_sparse(&self, sparse: &proto::SparseTensor, builder: &Builder) -> Result<Tensor> {
        let (values, indices) = (self.read(&sparse.values)?, self.read(&sparse.indices)?);
        let ty = Type::new(values.dtype(), sparse.dims.iter().copied());
        ty.check_limits()?;
        let shape =
            ty.fixed_shape().ok_or_else(|| invalid!("a sparse constant has the type {ty}"))?;
        let count: usize = shape.iter().product();
        let extents = if indices.shape().len() == 1 { &[count][..] } else { &shape };
        ensure!(
            indices.len() == values.len() * extents.len(),
            "a sparse constant's indices do not fit its values"
        );
        builder.spend_bytes(count.saturating_mul(size_of::<Scalar>()))?;
        let (mut dense, mut coordinates) =
            (vec![Scalar::from_bits(ty.dtype, 0); count], indices.scalars());
        for value in values.scalars() {
            let position = extents.iter().try_fold(0, |outer, &extent| {
                Some(
                    outer * extent
                        + usize::try_from(coordinates.next()?.as_i64())
                            .ok()
                            .filter(|&at| at < extent)?,
                )
            });
            dense[position
                .ok_or_else(|| invalid!("a sparse constant has an index outside {ty}"))?] = value;
        }
        Ok(Tensor::from_scalars(ty.dtype, &shape, dense))
    }

    fn decode(&self, tensor: &proto::Tensor) -> Result<Tensor> {
        let malformed = |cause: String| {
            Error::Malformed(format!("the constant `{}` is damaged: {cause}", tensor.name))
        };
        let dtype = dtype(tensor.data_type.into())?;
        let shape: Vec<usize> =
            (tensor.dims.iter().map(|&extent| extent.try_into()).collect::<Result<_, _>>())
                .map_err(|_| malformed(format!("its shape is {:?}", tensor.dims)))?;
        let bytes = match &tensor.raw {
            _ if tensor.location == EXTERNAL => {
                self.external(tensor, &Type::new(dtype, shape.iter().copied()))?
            }
            Some(raw) if !raw.is_empty() => raw.clone(),
            _ => listed_bytes(tensor, dtype),
        };
        Tensor::from_bytes(dtype, &shape, bytes).map_err(|cause| malformed(cause.to_string()))
    }

    fn external(&self, tensor: &proto::Tensor, ty: &Type) -> Result<Bytes> {
        let entry = |key: &str| {
            tensor.external.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
        };
        let location = entry("location").unwrap_or_default();
        let refuse = |cause: &str| {
            Error::Malformed(format!("the data of `{}` is in `{location}`, {cause}", tensor.name))
        };
        let file = self
            .files
            .beside(location)
            .map_err(|error| error.in_node(format!("the data of `{}`", tensor.name)))?;
        let number = |key, default| {
            entry(key).map_or(Ok(default), str::parse).map_err(|_| refuse("at no valid place"))
        };
        let start: usize = number("offset", 0)?;
        let end =
            start.checked_add(number("length", ty.max_bytes())?).filter(|&end| end <= file.len());
        Ok(file.slice(start..end.ok_or_else(|| refuse("which is too short"))?))
    }
}

/// The bytes of elements given as a list. Narrow types come as the bits of an int32, and 4-bit ones
/// two at a time.
fn listed_bytes(tensor: &proto::Tensor, dtype: DType) -> Bytes {
    fn pack<T: Element>(elements: &[T], dtype: DType) -> Bytes {
        let narrowed =
            elements.iter().map(|element| Scalar::from_bits(dtype, element.to_scalar().bits()));
        Tensor::from_scalars(dtype, &[elements.len()], narrowed).to_dense_bytes()
    }
    match dtype {
        DType::F32 => pack(&tensor.floats, dtype),
        DType::F64 => pack(&tensor.doubles, dtype),
        DType::I64 => pack(&tensor.int64s, dtype),
        DType::U32 | DType::U64 => pack(&tensor.uint64s, dtype),
        DType::I4 | DType::U4 => pack(&tensor.int32s, DType::U8),
        _ => pack(&tensor.int32s, dtype),
    }
}
