//! Weights in the form that their file stores them in.

mod decode;
mod view;

use std::hash::{Hash, Hasher};

use crate::{DType, Result, Tensor, Type, ensure};

/// An f32 constant whose elements are `(code - zero_point) * scale`. Cloning shares the bytes.
///
/// The codes are cut into blocks, and each block has one scale and one zero point. A block is the
/// whole tensor, one channel, or a run along some axis. The last block of an axis may be short.
#[derive(Clone, Debug, PartialEq)]
pub struct Encoded {
    codes: Tensor,
    /// No extent passes the codes' own.
    block: Vec<usize>,
    /// These two have the shape of the grid, and may be broadcast to it.
    scales: Option<Tensor>,
    zero_points: Option<Tensor>,
}

impl Encoded {
    /// The most bytes that are worth holding decoded. A larger weight is decoded by the calls that
    /// read it.
    pub const MAX_DECODED_BYTES: usize = 64 << 20;

    /// Whether codes may have this type, all of whose values an f32 holds.
    pub fn is_code(dtype: DType) -> bool {
        dtype != DType::Bool && dtype.bits() <= 16
    }

    /// Along each axis, the scales and the zero points have an element for each block, or one for
    /// all.
    pub fn new(
        codes: Tensor,
        block: &[usize],
        scales: Option<Tensor>,
        zero_points: Option<Tensor>,
    ) -> Result<Encoded> {
        let ty = codes.ty();
        ensure!(Encoded::is_code(ty.dtype), "codes are numbers of up to 16 bits, not {ty}");
        ensure!(
            !codes.is_empty() && !codes.is_inflated(0),
            "the codes {ty} are empty, or repeat too much"
        );
        ensure!(
            block.len() == ty.rank() && !block.contains(&0),
            "{ty} cannot be cut into blocks of {block:?}"
        );
        let block =
            block.iter().zip(codes.shape()).map(|(&block, &extent)| block.min(extent)).collect();
        let bare = Encoded { codes, block, scales: None, zero_points: None };
        let grid = bare.grid();
        for given in scales.iter().chain(&zero_points) {
            let fits = given.shape().len() == grid.len()
                && given
                    .shape()
                    .iter()
                    .zip(&grid)
                    .all(|(&extent, &blocks)| extent == 1 || extent == blocks);
            ensure!(fits, "{ty} has {grid:?} blocks, which {} does not fit", given.ty());
            let is_exact = Encoded::is_code(given.dtype()) || given.dtype() == DType::F32;
            ensure!(is_exact, "scales and zero points are f32 or narrower, not {}", given.dtype());
        }
        let [scales, zero_points] =
            [scales, zero_points].map(|given| given.map(|given| given.broadcast(&grid)));
        Ok(Encoded { scales, zero_points, ..bare })
    }

    /// Codes that stand for themselves.
    pub fn widened(codes: Tensor) -> Result<Encoded> {
        let whole = codes.shape().to_vec();
        Encoded::new(codes, &whole, None, None)
    }

    pub fn codes(&self) -> &Tensor {
        &self.codes
    }

    /// A block's extent along each axis.
    pub fn block(&self) -> &[usize] {
        &self.block
    }

    /// The number of blocks along each axis.
    pub fn grid(&self) -> Vec<usize> {
        self.shape()
            .iter()
            .zip(&self.block)
            .map(|(extent, &block)| extent.div_ceil(block))
            .collect()
    }

    /// One for each block. Without them, each is 1.
    pub fn scales(&self) -> Option<&Tensor> {
        self.scales.as_ref()
    }

    /// One for each block. Without them, each is 0.
    pub fn zero_points(&self) -> Option<&Tensor> {
        self.zero_points.as_ref()
    }

    pub fn shape(&self) -> &[usize] {
        self.codes.shape()
    }

    /// The type of the decoded constant.
    pub fn ty(&self) -> Type {
        self.codes.ty().with_dtype(DType::F32)
    }

    /// The bytes of the codes, scales and zero points.
    pub fn stored_bytes(&self) -> usize {
        self.parts().map(|part| part.dtype().bytes_for(part.without_broadcast().len())).sum()
    }

    pub fn decoded_bytes(&self) -> usize {
        DType::F32.bytes_for(self.codes.len())
    }

    fn parts(&self) -> impl Iterator<Item = &Tensor> {
        [&self.codes].into_iter().chain(&self.scales).chain(&self.zero_points)
    }
}

impl Eq for Encoded {}

/// As [`Tensor::fingerprint`]: it takes constant time, so equal large parts agree only if they are
/// the same view.
impl Hash for Encoded {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.block.hash(state);
        self.parts().for_each(|part| part.fingerprint(state));
    }
}
