//! Recognizes a product that slides along one axis, such as a convolution over time, or one over an
//! image whose window is not 3×3 with a stride of one.

use netkiln_graph::{DType, Dim};
use netkiln_plan::affine::{is, typical, typical_count};
use netkiln_plan::{Affine, Buffers, Constant, Kernel, Piece, View, Work};

use crate::cost::{Convolution, Filter, Line, MIN_CHANNELS, Rows};

/// A filter is packed tap by tap, and a longer one is better served by a Fourier transform.
const MAX_TAPS: usize = 512;
const MAX_ROWS: usize = 32;

/// Where the elements of such a product are. Its pixels are evenly spaced, with dense channels.
pub struct Sliding {
    /// The axis of the kernel that it slides along. Those before it count lines, and those after it
    /// have one coordinate, but for the last.
    pub axis: usize,
    /// Over the lines, at the first tap of their first result. Where the window has several rows,
    /// the last axis of lines counts the rows of the input.
    pub input: View,
    /// From one pixel to the next, in elements.
    pub pitch: usize,
}

/// Also gives the filters, as a dense `[rows, taps, inputs, outputs]`.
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
    let long = Vec::from_iter((0..window.len()).filter(|&axis| !is(&window[axis], 1)));
    let (down, along) = match long[..] {
        [along] => (None, along),
        [down, along] => (Some(rank + down), along),
        _ => return None,
    };
    let taps = window[along].as_usize().filter(|taps| (2..=MAX_TAPS).contains(taps))?;
    let reach = left.at.strides[rank + along].as_const().filter(|&reach| reach != 0)?;
    let mut from = right.at.permute(&[down.unwrap_or(0), rank + along, channel, rank - 1]);
    let mut rows = Rows { taps: 1, stride: 1 };
    if let Some(down) = down {
        let (line, pitch) = (axis.checked_sub(1)?, &left.at.strides[down]);
        let stride = left.at.strides[line].exact_div(pitch).filter(|_| pitch.lower_bound() > 0)?;
        let taps = window[down - rank].as_usize().filter(|&taps| taps <= MAX_ROWS)?;
        rows =
            Rows { taps, stride: stride.as_usize().filter(|stride| (1..=taps).contains(stride))? };
        input.at.strides[line] = pitch.clone();
    }
    // A transposed convolution's taps go backwards.
    if reach < 0 {
        input.at.offset = &input.at.offset + reach * (taps as i64 - 1);
        from.offset = &from.offset + &from.strides[1] * (taps - 1);
        from.strides[1] = -&from.strides[1];
    }
    let reach = reach.unsigned_abs() as usize;
    let pitch = step.min(reach);
    let line = Line { taps, stride: step / pitch, dilation: reach / pitch, rows };
    if line.stride >= taps || !step.max(reach).is_multiple_of(pitch) {
        return None;
    }

    let shape = [rows.taps, taps, inputs, outputs].map(Dim::from).to_vec();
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
        sparse_share: None,
    };
    Some((Sliding { axis, input, pitch }, sizes, filters))
}
