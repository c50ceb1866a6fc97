//! The type that a file declares for a value.

use super::{proto, tensor};
use crate::interface::DeclaredInput;
use crate::{Error, Extent, Result};

/// The type of a value, which must be a tensor.
pub(super) fn declared(info: &proto::ValueInfo) -> Result<DeclaredInput> {
    let ty = info.ty.as_ref().and_then(|ty| ty.tensor.as_ref());
    let ty = ty.ok_or_else(|| {
        Error::Unsupported(format!("the input `{}`, which is not a tensor,", info.name))
    })?;
    let extent = |dim: &proto::Dimension| match dim.value {
        Some(value) => value.try_into().ok().map(Extent::Fixed),
        None if matches!(dim.name.as_str(), "" | "?" | "-1") => None,
        None => Some(Extent::Named(dim.name.clone())),
    };
    Ok(DeclaredInput {
        port: info.name.as_str().into(),
        dtype: tensor::dtype(ty.element.into())
            .map_err(|error| error.in_node(format!("input `{}`", info.name)))?,
        shape: ty.shape.as_ref().map(|shape| shape.dims.iter().map(extent).collect()),
    })
}
