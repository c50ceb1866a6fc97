//! A plain number as an input's value.

use netkiln_graph::{DType, Tensor};

use super::DeclaredInput;
use crate::Extent;

/// `given` in the input's own type and shape, if it is a plain number that the type holds. Anything
/// else stays.
///
/// A command line and Python both give a number as a rank-0 i64, f64 or bool. An open extent
/// becomes 1.
pub(super) fn fitted(given: &Tensor, input: &DeclaredInput) -> Tensor {
    if !given.shape().is_empty() || !matches!(given.dtype(), DType::I64 | DType::F64 | DType::Bool)
    {
        return given.clone();
    }
    let (number, value) = (given.get(&[]), given.get(&[]).cast(input.dtype));
    let is_held = match input.dtype.is_float() {
        true => value.as_f64().is_finite() == number.as_f64().is_finite(),
        false => value.as_f64() == number.as_f64(),
    };
    let extent =
        |extent: &Option<Extent>| if let Some(Extent::Fixed(size)) = extent { *size } else { 1 };
    let shape: Vec<usize> = input.shape.iter().flatten().map(extent).collect();
    if is_held { Tensor::splat(value, &shape) } else { given.clone() }
}
