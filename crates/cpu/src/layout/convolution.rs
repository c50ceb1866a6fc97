//! Recognizes the products that Winograd's algorithm can take.

use netkiln_graph::{DType, Dim};
use netkiln_plan::affine::{is, typical, typical_count};
use netkiln_plan::{Affine, Buffers, Constant, Kernel, Piece, Work};

use super::line::{self, Sliding};
use crate::cost::{Convolution, Filter, MIN_CHANNELS};

pub struct DenseConvolution {
    /// As a dense `[taps.., inputs, outputs]`.
    pub filters: Constant,
    pub sizes: Convolution,
    pub input_magnitude: u64,
    /// If its filter is a line.
    pub sliding: Option<Sliding>,
}

impl DenseConvolution {
    pub fn of(kernel: &Kernel, buffers: &Buffers) -> Option<DenseConvolution> {
        DenseConvolution::square(kernel, buffers).or_else(|| {
            let (sliding, sizes, filters) = line::recognize(kernel, buffers)?;
            Some(DenseConvolution { filters, sizes, input_magnitude: 0, sliding: Some(sliding) })
        })
    }

    /// A 3×3 convolution of stride one, over `[image, row, column, 1, channel]`.
    fn square(kernel: &Kernel, buffers: &Buffers) -> Option<DenseConvolution> {
        let (Work::Product(product), [images, height, width, groups, outputs]) =
            (&kernel.work, &kernel.shape[..])
        else {
            return None;
        };
        let (left, right) = (&product.left, &product.right);
        let filter_shape = [&product.depth[..], std::slice::from_ref(outputs)].concat();
        let &[3, 3, inputs @ (MIN_CHANNELS..), outputs @ (MIN_CHANNELS..)] =
            &filter_shape.iter().map(Dim::as_usize).collect::<Option<Vec<_>>>()?[..]
        else {
            return None;
        };
        let slides = |axis: usize| {
            is(&kernel.shape[axis], 1) || left.at.strides[axis] == left.at.strides[axis + 4]
        };
        let types_suit = matches!(
            (left.dtype, right.dtype),
            (DType::F32, DType::F32) | (DType::I16 | DType::I8 | DType::U8, DType::I8)
        );
        let is_dense = is(groups, 1)
            && is(&left.at.strides[7], 1)
            && (0..4).all(|axis| !right.at.varies(axis));
        let source = buffers
            .weights(right)
            .filter(|_| types_suit && is_dense && slides(1) && slides(2))?
            .clone();
        let piece = Piece {
            from: right.at.permute(&[5, 6, 7, 4]),
            to: Affine::dense(&filter_shape),
            shape: filter_shape,
        };
        let [images, height, width] = [images, height, width].map(typical);
        Some(DenseConvolution {
            filters: Constant {
                source,
                elements: typical_count(&piece.shape),
                pieces: Some(vec![piece]),
            },
            sizes: Convolution {
                filter: Filter::Square,
                images,
                height,
                width,
                inputs,
                outputs,
                left: left.dtype,
                right: right.dtype,
                sparse_share: None,
            },
            input_magnitude: product.left_magnitude,
            sliding: None,
        })
    }
}
