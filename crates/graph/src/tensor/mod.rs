//! Constants and the evaluator's values.

mod view;

use std::fmt;
use std::hash::{Hash, Hasher};

use bytes::Bytes;
use smallvec::SmallVec;

pub(crate) use view::{Offsets, advance, dense_strides};

use crate::{DType, Element, Result, Scalar, Type, ensure};

pub(crate) type Extents = SmallVec<[usize; 4]>;

/// Tensors up to this many elements hash by content; larger ones hash by where their bytes are.
const HASHED_ELEMENTS: usize = 64;

/// An immutable strided view of little-endian elements, which may be misaligned. Cloning shares the
/// bytes.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Extents,
    strides: Extents,
    /// Starts at the first element.
    bytes: Bytes,
}

impl Tensor {
    /// Views dense row-major bytes, which must be exactly as many as the shape needs.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: Bytes) -> Result<Tensor> {
        let ty = Type::new(dtype, shape.iter().copied());
        ty.check_limits()?;
        ensure!(
            bytes.len() == ty.max_bytes(),
            "{ty} takes {} bytes, but has {}",
            ty.max_bytes(),
            bytes.len()
        );
        Ok(Tensor::dense(dtype, shape, bytes))
    }

    fn dense(dtype: DType, shape: &[usize], bytes: Bytes) -> Tensor {
        Tensor { dtype, shape: shape.into(), strides: dense_strides(shape), bytes }
    }

    /// Copies row-major elements. Panics unless they fill the shape.
    pub fn from_slice<T: Element>(shape: &[usize], elements: &[T]) -> Tensor {
        Tensor::from_scalars(T::DTYPE, shape, elements.iter().map(|element| element.to_scalar()))
    }

    /// Collects row-major elements of type `dtype`. Panics unless they fill the shape.
    pub fn from_scalars(
        dtype: DType,
        shape: &[usize],
        elements: impl IntoIterator<Item = Scalar>,
    ) -> Tensor {
        let count = shape.iter().product();
        let mut bytes: Vec<u8> = Vec::with_capacity(dtype.bytes_for(count));
        let mut written = 0;
        for element in elements {
            match bytes.last_mut() {
                Some(last) if dtype.is_packed() && written % 2 == 1 => {
                    *last |= (element.bits() as u8) << 4
                }
                _ => bytes.extend_from_slice(&element.bits().to_le_bytes()[..dtype.size()]),
            }
            written += 1;
        }
        assert_eq!(written, count, "the elements must fill the shape {shape:?}");
        Tensor::dense(dtype, shape, bytes.into())
    }

    /// Computes each element from its index.
    pub fn from_fn(
        dtype: DType,
        shape: &[usize],
        mut element: impl FnMut(&[usize]) -> Scalar,
    ) -> Tensor {
        let mut at = vec![0; shape.len()];
        let elements = (0..shape.iter().product()).map(|_: usize| {
            let value = element(&at);
            advance(&mut at, shape);
            value
        });
        Tensor::from_scalars(dtype, shape, elements)
    }

    /// A tensor of any shape that stores one element.
    pub fn splat(value: Scalar, shape: &[usize]) -> Tensor {
        let one = Tensor::from_scalars(value.dtype(), &[], [value]);
        Tensor { shape: shape.into(), strides: shape.iter().map(|_| 0).collect(), ..one }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn ty(&self) -> Type {
        Type::new(self.dtype, self.shape.iter().copied())
    }

    /// The step of each axis, in elements. It is zero along a broadcast axis.
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// The bytes from the first element on, to be read with [`Tensor::strides`].
    pub fn raw(&self) -> &[u8] {
        &self.bytes
    }

    /// As [`Tensor::raw`], without a copy.
    pub fn into_raw(self) -> Bytes {
        self.bytes
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the elements lie in row-major order with no gaps.
    pub fn is_dense(&self) -> bool {
        let dense = dense_strides(&self.shape);
        self.is_empty()
            || (0..dense.len())
                .all(|axis| self.shape[axis] == 1 || self.strides[axis] == dense[axis])
    }

    /// The element at an index, which must be in range.
    pub fn get(&self, at: &[usize]) -> Scalar {
        self.at_offset(at.iter().zip(&self.strides).map(|(index, stride)| index * stride).sum())
    }

    fn at_offset(&self, offset: usize) -> Scalar {
        let bits = match self.dtype.bits() {
            4 => (self.bytes[offset / 2] >> (offset % 2 * 4)).into(),
            8 => self.bytes[offset].into(),
            16 => u16::from_le_bytes(self.bytes.as_chunks().0[offset]).into(),
            32 => u32::from_le_bytes(self.bytes.as_chunks().0[offset]).into(),
            _ => u64::from_le_bytes(self.bytes.as_chunks().0[offset]),
        };
        Scalar::from_bits(self.dtype, bits)
    }

    /// The elements in row-major order.
    pub fn scalars(&self) -> impl Iterator<Item = Scalar> {
        Offsets::new(&self.shape, &self.strides).map(|offset| self.at_offset(offset))
    }

    /// The row-major bytes, shared with this tensor if it is dense.
    pub fn to_dense_bytes(&self) -> Bytes {
        if self.is_dense() {
            self.bytes.slice(..self.dtype.bytes_for(self.len()))
        } else {
            Tensor::from_scalars(self.dtype, &self.shape, self.scalars()).bytes
        }
    }

    /// The elements in row-major order, cast to `T`.
    pub fn to_vec<T: Element>(&self) -> Vec<T> {
        self.scalars().map(T::from_scalar).collect()
    }

    pub fn to_f64s(&self) -> Vec<f64> {
        self.scalars().map(Scalar::as_f64).collect()
    }

    /// The one value that all elements have, if there are any and they agree.
    pub fn as_splat(&self) -> Option<Scalar> {
        let stored = self.without_broadcast();
        let mut elements = stored.scalars();
        let first = elements.next()?;
        // Dense elements all agree if their bytes equal themselves one element on, which is far
        // quicker to see.
        let is_periodic = || {
            let (bytes, size) = (stored.to_dense_bytes(), self.dtype.size());
            bytes[size..] == bytes[..bytes.len() - size]
        };
        let agree = (!self.dtype.is_packed() && stored.is_dense() && is_periodic())
            || elements.all(|x| x == first);
        agree.then_some(first)
    }

    fn is_same_view(&self, other: &Tensor) -> bool {
        self.bytes.as_ptr() == other.bytes.as_ptr() && self.strides == other.strides
    }

    /// Feeds a hasher in constant time: equal large tensors agree only if they are the same view.
    pub fn fingerprint(&self, state: &mut impl Hasher) {
        (self.dtype, &self.shape).hash(state);
        if self.len() <= HASHED_ELEMENTS {
            self.scalars().for_each(|element| element.hash(state));
        } else {
            (self.bytes.as_ptr(), &self.strides).hash(state);
        }
    }
}

/// Compares types, shapes and the bits of the elements.
impl PartialEq for Tensor {
    fn eq(&self, other: &Tensor) -> bool {
        let same_elements = || {
            let stored = Tensor::stored_shape(&[self, other], &self.shape);
            let [ours, theirs] = [self, other].map(|x| x.without_broadcast().broadcast(&stored));
            ours.scalars().eq(theirs.scalars())
        };
        (self.dtype, &self.shape) == (other.dtype, &other.shape)
            && (self.is_same_view(other) || same_elements())
    }
}

impl From<Scalar> for Tensor {
    fn from(value: Scalar) -> Tensor {
        Tensor::splat(value, &[])
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shown: Vec<String> =
            self.scalars().take(16).map(|element| element.to_string()).collect();
        let more = if shown.len() < self.len() { ", ..." } else { "" };
        write!(f, "{} [{}{more}]", self.ty(), shown.join(", "))
    }
}
