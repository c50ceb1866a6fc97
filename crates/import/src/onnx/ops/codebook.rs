//! Weights whose 4-bit codes pick values from a fixed table, as bitsandbytes stores them.

use netkiln_graph::{DType, Expr, Tensor, ensure};

use super::{Call, Operator, one};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[one("MatMulBnb4", 1, product)];

/// FP4's magnitudes, in twelfths. A code's highest bit is its sign.
const FP4: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];

/// Quantiles of the normal distribution, from the QLoRA paper.
#[rustfmt::skip]
const NF4: [f32; 16] = [
    -1.0, -0.696_192_8, -0.525_073_05, -0.394_917_5, -0.284_441_38, -0.184_773_43, -0.091_050_036,
    0.0, 0.079_580_3, 0.160_930_2, 0.246_112_3, 0.337_915_24, 0.440_709_83, 0.562_617,
    0.722_956_84, 1.0,
];

/// The blocks run on from row to row, and a byte's high half comes first.
fn product<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    // This only keeps ONNX Runtime from reusing the decoded weights.
    n.ignore(&["training_mode"]);
    let table = match n.required_int("quant_type")? {
        0 => [FP4.map(|it| it / 12.0), FP4.map(|it| -it / 12.0)].concat(),
        1 => NF4.to_vec(),
        other => return Err(Error::Unsupported(format!("quant_type = {other}"))),
    };
    let (x, bytes) = (n.input(0)?, n.interface.constant(n.input(1)?, "its weights")?);
    let scales = n.interface.constant(n.input(2)?, "its absmax")?.to_f64s();
    let (rows, depth, block) = (n.count("N", 0)?, n.count("K", 0)?, n.count("block_size", 0)?);
    let count = rows.saturating_mul(depth);
    ensure!(
        bytes.dtype() == DType::U8
            && block > 0
            && bytes.len() >= count.div_ceil(2)
            && scales.len() >= count.div_ceil(block),
        "its weights are not {rows} rows of {depth} codes, in blocks of {block}"
    );
    n.builder.spend_bytes(count * size_of::<f32>())?;
    let bytes = bytes.to_dense_bytes();
    let codes = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).take(count);
    let decode = |(at, code): (usize, u8)| table[usize::from(code)] * scales[at / block] as f32;
    let values: Vec<f32> = codes.enumerate().map(decode).collect();
    let weights = n.builder.constant(Tensor::from_slice(&[rows, depth], &values));
    let weights = if n.flag("transB", true) { weights.transpose(&[1, 0]) } else { weights };
    Ok(x.widen().matmul(weights.cast(x.widen().dtype())).cast(x.dtype()))
}
