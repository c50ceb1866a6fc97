//! Weights whose 4-bit codes pick values from a fixed table, as bitsandbytes stores them.

use netkiln_graph::{DType, Dim, Expr, ensure};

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
    let (x, bytes, scales) = (n.input(0)?, n.input(1)?.flatten(), n.input(2)?.flatten());
    let shape = [n.required_int("N")?, n.required_int("K")?].map(Dim::from);
    let (block, count) = (n.required_int("block_size")?, Dim::product(&shape));
    ensure!(block > 0 && bytes.dtype() == DType::U8, "it needs bytes, and a positive block_size");
    let pairs: Vec<f32> = (0..256).flat_map(|byte| [table[byte >> 4], table[byte & 15]]).collect();
    let pairs = n.vector(&pairs).reshape(&[256.into(), 2.into()]);
    let values = pairs.gather(0, bytes.cast(DType::I32)).flatten().narrow(0, 0, &count);
    let scales = scales.widen().unsqueeze(&[1]).broadcast_to(&[scales.dim(0), block.into()]);
    let weights = (values * scales.flatten().narrow(0, 0, &count)).reshape(&shape);
    let weights = if n.flag("transB", true) { weights.transpose(&[1, 0]) } else { weights };
    Ok(x.widen().matmul(weights).cast(x.dtype()))
}
