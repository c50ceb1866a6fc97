//! The memory that steps read and write.

use netkiln_graph::{DType, Dim, MAX_TENSOR_BYTES, Origin, Type};
use rustc_hash::FxHashMap;

use crate::affine::{Affine, typical_count};
use crate::constant::{Constant, Source};
use crate::error::{Error, Result};

/// Below this, no sum of buffers overflows, however they are placed.
const MAX_ALLOCATED_BYTES: usize = 1 << 56;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub usize);

#[derive(Clone, Debug)]
pub enum Buffer {
    Input(usize),
    Output(usize),
    Constant(Constant),
    /// The weights of a product or a window, as the model has them. A device packs them into
    /// constants.
    Weights(Source),
    /// In the context, for as long as steps use it.
    Workspace(Type),
    /// In the context, from call to call.
    Variable(Type),
    /// In the running thread's own memory, within one task.
    Scratch {
        offset: Dim,
    },
}

/// Elements of a buffer, by coordinates.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub buffer: BufferId,
    pub dtype: DType,
    pub at: Affine,
}

impl View {
    pub fn with(&self, at: Affine) -> View {
        View { buffer: self.buffer, dtype: self.dtype, at }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Buffers {
    all: Vec<Buffer>,
    constants: FxHashMap<Constant, BufferId>,
    /// Of all the buffers in the context, as if none shared memory.
    allocated_bytes: usize,
}

/// The [typical](crate::affine::typical) bytes of a tensor that `origin` needs, unless they pass
/// the limit.
pub(crate) fn checked_bytes(dtype: DType, shape: &[Dim], origin: &Origin) -> Result<usize> {
    match typical_count(shape).saturating_mul(dtype.size()) {
        bytes if bytes <= MAX_TENSOR_BYTES => Ok(bytes),
        _ => Err(Error::new(
            origin,
            format!("an intermediate tensor of shape {shape:?}, which is too large"),
        )),
    }
}

impl Buffers {
    pub fn add(&mut self, buffer: Buffer) -> BufferId {
        self.all.push(buffer);
        BufferId(self.all.len() - 1)
    }

    /// Equal constants share one buffer.
    pub fn constant(&mut self, constant: Constant) -> BufferId {
        *self.constants.entry(constant).or_insert_with_key(|constant| {
            self.all.push(Buffer::Constant(constant.clone()));
            BufferId(self.all.len() - 1)
        })
    }

    /// A dense tensor in the workspace, for `origin`.
    pub fn allocate(&mut self, dtype: DType, shape: &[Dim], origin: &Origin) -> Result<View> {
        self.allocated_bytes += checked_bytes(dtype, shape, origin)?;
        if self.allocated_bytes > MAX_ALLOCATED_BYTES {
            return Err(Error::new(
                origin,
                format!("tensors of more than 2^{} bytes in all", MAX_ALLOCATED_BYTES.ilog2()),
            ));
        }
        let buffer = self.add(Buffer::Workspace(Type { dtype, shape: shape.to_vec() }));
        Ok(View { buffer, dtype, at: Affine::dense(shape) })
    }

    /// By the numbers in their ids.
    pub fn all(&self) -> &[Buffer] {
        &self.all
    }

    /// What `view` shows, if that is weights which have not been packed.
    pub fn weights(&self, view: &View) -> Option<&Source> {
        if let Buffer::Weights(source) = &self[view.buffer] { Some(source) } else { None }
    }
}

impl Buffer {
    /// The bytes that it typically takes in the context, if it lies there.
    pub fn context_bytes(&self) -> Option<usize> {
        let (Buffer::Workspace(ty) | Buffer::Variable(ty)) = self else { return None };
        Some(typical_count(&ty.shape) * ty.dtype.size())
    }
}

impl std::ops::Index<BufferId> for Buffers {
    type Output = Buffer;

    fn index(&self, id: BufferId) -> &Buffer {
        &self.all[id.0]
    }
}

impl std::ops::IndexMut<BufferId> for Buffers {
    fn index_mut(&mut self, id: BufferId) -> &mut Buffer {
        &mut self.all[id.0]
    }
}
