//! Recognizes a product that slides along one axis, such as a convolution over time.

use netkiln_graph::{DType, Dim};
use netkiln_plan::affine::{is, typical, typical_count};
use netkiln_plan::{Affine, Buffers, Constant, Kernel, Piece, View, Work};

use crate::cost::{Convolution, Filter, Line, MIN_CHANNELS};

/// A filter is packed tap by tap, and a longer one is better served by a Fourier transform.
const MAX_TAPS: usize = 512;

/// Where the elements of such a product are. Its pixels are evenly spaced, with dense channels.
pub struct Sliding {
    /// The axis of the kernel that it slides along. Those before it count lines, and those after it
    /// have one coordinate, but for the last.
    pub axis: usize,
    /// Over the lines, at the first tap of their first result.
    pub input: View,
    /// From one pixel to the next, in elements.
    pub pitch: usize,
}

/// Also gives the filters, as a dense `[taps, inputs, outputs]`.
pub fn recognize(kernel: &Kernel, buffers: &Buffers) -> Option<(Sliding, Convolution, Constant)> {
    let Work::Product(product) = &kernel.work else { return None };
    let (left, right, rank) = (&product.left, &product.right, kernel.shape.len());
    let ((outputs, outer), (inputs, window)) =
        (kernel.shape.split_last()?, product.depth.split_last()?);
    let (outputs @ MIN_CHANNELS.., inputs @ MIN_CHANNELS..) =
        (outputs.as_usize()?, inputs.as_usize()?)
    else {
        return None;
    };
    let (axis, channel) = (outer.iter().rposition(|extent| !is(extent, 1))?, rank + window.len());
    let suits = (left.dtype, right.dtype) == (DType::F32, DType::F32)
        && is(&left.at.strides[channel], 1)
        && (0..outer.len()).all(|axis| !right.at.varies(axis));
    let source = buffers.weights(right).filter(|_| suits)?.clone();
    let step = left.at.strides[axis].as_usize().filter(|&step| step > 0)?;

    let mut input = left.with(left.at.permute(&Vec::from_iter(0..axis)));
    let mut from = right.at.permute(&[channel, channel, rank - 1]);
    let long = Vec::from_iter((0..window.len()).filter(|&axis| !is(&window[axis], 1)));
    let (taps, reach) = match long[..] {
        [] => {
            from.strides[0] = Dim::ZERO;
            (1, step)
        }
        [along] => {
            let taps = window[along].as_usize().filter(|taps| (2..=MAX_TAPS).contains(taps))?;
            let reach = left.at.strides[rank + along].as_const().filter(|&reach| reach != 0)?;
            from.strides[0] = right.at.strides[rank + along].clone();
            // A transposed convolution's taps go backwards.
            if reach < 0 {
                input.at.offset = &input.at.offset + reach * (taps as i64 - 1);
                from.offset = &from.offset + &from.strides[0] * (taps - 1);
                from.strides[0] = -&from.strides[0];
            }
            (taps, reach.unsigned_abs() as usize)
        }
        _ => return None,
    };
    let pitch = step.min(reach);
    let line = Line { taps, stride: step / pitch, dilation: reach / pitch };
    let overlaps = if taps == 1 { inputs % 2 == 0 && outputs % 2 == 0 } else { line.stride < taps };
    if !overlaps || !step.max(reach).is_multiple_of(pitch) {
        return None;
    }

    let shape = [taps, inputs, outputs].map(Dim::from).to_vec();
    let (elements, to) = (typical_count(&shape), Affine::dense(&shape));
    let filters = Constant { source, elements, pieces: Some(vec![Piece { from, to, shape }]) };
    let sizes = Convolution {
        filter: Filter::Line(line),
        images: typical_count(&outer[..axis]),
        height: 1,
        width: typical(&outer[axis]),
        inputs,
        outputs,
        left: left.dtype,
        right: right.dtype,
    };
    Some((Sliding { axis, input, pitch }, sizes, filters))
}
