//! The types of values.

use std::fmt;

use crate::{DType, Dim, Result, ensure};

/// The most bytes that one tensor may take at its bounds. It keeps all size arithmetic far from
/// overflow.
pub const MAX_TENSOR_BYTES: usize = 1 << 44;

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 32;

/// The most factors in the product of a tensor's extents, once that is multiplied out.
const MAX_COUNT_FACTORS: usize = 1 << 12;

/// A dense tensor's element type and extents. A list is a tensor whose first axis is its length.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub shape: Vec<Dim>,
}

impl Type {
    pub fn new(dtype: DType, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Type {
        Type { dtype, shape: shape.into_iter().map(Into::into).collect() }
    }

    pub fn scalar(dtype: DType) -> Type {
        Type { dtype, shape: Vec::new() }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn element_count(&self) -> Dim {
        Dim::product(&self.shape)
    }

    /// The extents, if all are constants.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(Dim::as_usize).collect()
    }

    /// The most bytes that a tensor of this type takes, saturating.
    pub fn max_bytes(&self) -> usize {
        self.dtype.bytes_for(self.largest_extents().fold(1, usize::saturating_mul))
    }

    pub fn is_unbounded(&self) -> bool {
        self.shape.iter().any(Dim::is_unbounded)
    }

    fn largest_extents(&self) -> impl Iterator<Item = usize> {
        self.shape.iter().map(|extent| usize::try_from(extent.upper_bound()).unwrap_or(0))
    }

    pub fn with_shape(&self, shape: Vec<Dim>) -> Type {
        Type { dtype: self.dtype, shape }
    }

    pub fn with_dtype(&self, dtype: DType) -> Type {
        Type { dtype, shape: self.shape.clone() }
    }

    /// The extent of an axis, or an error that names it.
    pub fn extent(&self, axis: usize) -> Result<&Dim> {
        self.shape.get(axis).ok_or_else(|| crate::invalid!("{self} has no axis {axis}"))
    }

    /// The one axis at which `shape` differs from this type's, if there is exactly one.
    ///
    /// A reshape to such a shape only restates an extent that was asserted equal.
    pub fn restated_axis(&self, shape: &[Dim]) -> Option<usize> {
        let mut differing =
            self.shape.iter().zip(shape).enumerate().filter(|(_, (from, to))| from != to);
        let (axis, _) = differing.next()?;
        (self.rank() == shape.len() && differing.next().is_none()).then_some(axis)
    }

    /// Refuses a type that passes the stated limits or has a negative extent.
    pub fn check_limits(&self) -> Result<()> {
        ensure!(
            self.rank() <= MAX_RANK,
            "a tensor has {} axes, and the limit is {MAX_RANK}",
            self.rank()
        );
        self.shape.iter().try_for_each(Dim::check_length)?;
        let terms = self
            .shape
            .iter()
            .map(|extent| extent.terms().count().max(1))
            .fold(1, usize::saturating_mul);
        let share = |extent: &Dim| {
            extent.factor_count().saturating_mul(terms / extent.terms().count().max(1))
        };
        let factors = self.shape.iter().map(share).fold(0, usize::saturating_add);
        ensure!(
            factors <= MAX_COUNT_FACTORS,
            "a tensor's size passes the limit of {MAX_COUNT_FACTORS} factors"
        );
        ensure!(
            self.shape.iter().all(|extent| extent.upper_bound() >= 0),
            "{self} has a negative extent"
        );
        // An empty axis does not excuse the others, since strides multiply them.
        // Where there is no bound, a context checks the sizes that its caller names.
        let count = self
            .shape
            .iter()
            .map(|extent| extent.typical().max(1) as usize)
            .fold(1, usize::saturating_mul);
        ensure!(
            self.dtype.bytes_for(count) <= MAX_TENSOR_BYTES,
            "{self} passes the limit of 2^44 bytes for a tensor"
        );
        Ok(())
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let extents: Vec<String> = self.shape.iter().map(Dim::to_string).collect();
        write!(f, "{}[{}]", self.dtype, extents.join(","))
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
