//! Tensors that go into a model and come out of it.

use bytes::Bytes;
use netkiln_graph::{DType, Element};

use crate::{Error, Result};

/// A dense, row-major tensor. Cloning shares its elements.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor(pub(crate) netkiln_graph::Tensor);

impl Tensor {
    /// Takes little-endian elements, which must fill the shape exactly.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Result<Tensor> {
        netkiln_graph::Tensor::from_bytes(dtype, shape, Bytes::from(bytes))
            .map(Tensor)
            .map_err(Error::refused)
    }

    /// Copies elements, which must fill the shape exactly.
    pub fn from_slice<T: Element>(shape: &[usize], elements: &[T]) -> Result<Tensor> {
        let flat = netkiln_graph::Tensor::from_slice(&[elements.len()], elements);
        netkiln_graph::Tensor::from_bytes(flat.dtype(), shape, flat.to_dense_bytes())
            .map(Tensor)
            .map_err(Error::refused)
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype()
    }

    /// Its extent along each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// Its elements, little-endian.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0.raw()[..self.dtype().bytes_for(self.0.len())]
    }

    /// A copy of its elements, each converted to `T`.
    pub fn to_vec<T: Element>(&self) -> Vec<T> {
        self.0.to_vec()
    }
}
