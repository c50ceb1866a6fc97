//! Matrices that stay in blocks from their file to the kernel that multiplies by them.
//!
//! An [`Encoded`](crate::Encoded) constant is decoded when it is packed, so any op can take it.
//! These are too large for that, and only the ops that hold one read it.

mod format;
mod quantize;
mod unpack;

use std::hash::{Hash, Hasher};
use std::ops::Range;

pub use format::{BlockFormat, Coding};
use half::{bf16, f16};
pub use unpack::Block;

use crate::{DType, Result, Tensor, ensure};

/// A matrix of f32 whose rows are each a run of blocks. Cloning shares the bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocks {
    format: BlockFormat,
    /// Dense u8, with a row for each of the matrix's.
    bytes: Tensor,
}

impl Blocks {
    pub fn new(format: BlockFormat, bytes: Tensor) -> Result<Blocks> {
        let is_whole = matches!(bytes.shape(), [_, row] if row.is_multiple_of(format.bytes()));
        ensure!(
            bytes.dtype() == DType::U8 && is_whole && !bytes.is_empty() && !bytes.is_inflated(0),
            "{} is not rows of {format} blocks",
            bytes.ty()
        );
        Ok(Blocks {
            format,
            bytes: Tensor::from_bytes(DType::U8, bytes.shape(), bytes.to_dense_bytes())?,
        })
    }

    pub fn format(&self) -> BlockFormat {
        self.format
    }

    pub fn bytes(&self) -> &Tensor {
        &self.bytes
    }

    pub fn rows(&self) -> usize {
        self.bytes.shape()[0]
    }

    /// The elements in a row.
    pub fn depth(&self) -> usize {
        self.bytes.shape()[1] / self.format.bytes() * self.format.size()
    }

    /// Some of the rows, which must exist.
    pub fn narrow(&self, rows: Range<usize>) -> Blocks {
        let size = [rows.len(), self.bytes.shape()[1]];
        Blocks { format: self.format, bytes: self.bytes.sliced(&[rows.start, 0], &[1, 1], &size) }
    }

    pub fn row_bytes(&self, row: usize) -> &[u8] {
        let length = self.bytes.shape()[1];
        &self.bytes.raw()[row * length..][..length]
    }

    pub fn decode_row(&self, row: usize) -> Vec<f32> {
        let bytes = self.row_bytes(row);
        let Some(coding) = self.format.coding() else {
            let halves = bytes.as_chunks().0.iter();
            return match self.format {
                BlockFormat::F16 => halves.map(|&x| f16::from_le_bytes(x).to_f32()).collect(),
                BlockFormat::BF16 => halves.map(|&x| bf16::from_le_bytes(x).to_f32()).collect(),
                _ => bytes.as_chunks().0.iter().map(|&x| f32::from_le_bytes(x)).collect(),
            };
        };
        let (mut block, mut values) = (Block::new(&coding), Vec::with_capacity(self.depth()));
        for bytes in bytes.chunks(self.format.bytes()) {
            block.read(self.format, bytes);
            values.extend(block.values(&coding));
        }
        values
    }

    pub fn decode_rows(&self) -> impl ExactSizeIterator<Item = Vec<f32>> {
        (0..self.rows()).map(|row| self.decode_row(row))
    }
}

impl Eq for Blocks {}

/// As [`Tensor::fingerprint`].
impl Hash for Blocks {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.format.hash(state);
        self.bytes.fingerprint(state);
    }
}
