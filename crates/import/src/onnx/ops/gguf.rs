//! Weights in GGUF's formats. Those that have 32 elements in a block, and begin each with its
//! scale, may be computed. The others are constants.

use netkiln_graph::{BlockFormat, Blocks, DType, Dim, Expr, compose, ensure};

use super::{Call, Operator, one, window};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[one("DequantizePacked", 29, dequantize)];

const BLOCK: usize = 32;

/// From a row of bytes for each block to a row of real numbers.
type Decoder = for<'s, 'b> fn(&Call<'s, 'b>, Expr<'b>) -> Expr<'b>;

/// Each with the bytes of a block.
const FORMATS: &[(&str, (usize, Decoder))] = &[
    ("gguf:q4_0", (18, |_, x| (nibbles(x, 2).cast(DType::F32) - 8.0) * half(x, 0))),
    ("gguf:q4_1", (20, |_, x| nibbles(x, 4).cast(DType::F32) * half(x, 0) + half(x, 2))),
    ("gguf:q5_0", (22, |_, x| (five_bits(x, 2) - 16.0) * half(x, 0))),
    ("gguf:q5_1", (24, |_, x| five_bits(x, 4) * half(x, 0) + half(x, 2))),
    ("gguf:q8_0", (34, |_, x| signed_bytes(x, 2) * half(x, 0))),
    ("gguf:q8_1", (36, |_, x| signed_bytes(x, 4) * half(x, 0))),
    (
        "gguf:iq4_nl",
        (18, |n, x| n.vector(&UNEVEN_STEPS).cast(DType::F32).gather(0, nibbles(x, 2)) * half(x, 0)),
    ),
    ("gguf:mxfp4", (17, |n, x| n.vector(&SMALL_FLOATS).gather(0, nibbles(x, 1)) * power_of_two(x))),
];

const UNEVEN_STEPS: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
const SMALL_FLOATS: [f32; 16] =
    [0.0, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0, 0.0, -1.0, -2.0, -3.0, -4.0, -6.0, -8.0, -12.0];

fn half(blocks: Expr, at: usize) -> Expr {
    let [low, high] = [at, at + 1].map(|at| blocks.narrow(1, at, 1).cast(DType::U16));
    (low | (high << 8)).bitcast(DType::F16).widen()
}

/// `2^(first byte - 128)`, of which the two least are denormal.
fn power_of_two(blocks: Expr) -> Expr {
    let exponent = blocks.narrow(1, 0, 1).cast(DType::I32);
    exponent.less(2).select((exponent + 1) << 21, (exponent - 1) << 23).bitcast(DType::F32)
}

fn signed_bytes(blocks: Expr, at: usize) -> Expr {
    blocks.narrow(1, at, BLOCK).bitcast(DType::I8).cast(DType::F32)
}

/// All the low halves of the bytes come before the high ones.
fn nibbles(blocks: Expr, at: usize) -> Expr {
    let bytes = blocks.narrow(1, at, BLOCK / 2);
    Expr::concat(&[bytes & 15, bytes >> 4], 1)
}

/// Four bytes of fifth bits, and then the nibbles.
fn five_bits(blocks: Expr, at: usize) -> Expr {
    let places = blocks.builder().iota(8).cast(DType::U8);
    let fifth = ((blocks.narrow(1, at, 4).unsqueeze(&[2]) >> places) & 1)
        .reshape(&[blocks.dim(0), BLOCK.into()]);
    (nibbles(blocks, at + 4) | (fifth << 4)).cast(DType::F32)
}

fn dequantize<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, name) = (n.input(0)?, n.required("format", Call::text)?);
    let shape = window::dims(n.required("shape", Call::ints)?);
    ensure!(x.dtype() == DType::U8, "its input must be u8");
    let rows = |size: usize, bytes: usize| {
        x.reshape(&[Dim::product(&shape).floor_div(&size.into()), bytes.into()])
    };
    let values = match str::from_utf8(name)
        .ok()
        .and_then(|name| BlockFormat::from_name(name.strip_prefix("gguf:")?))
        .filter(|format| format.size() > BLOCK)
    {
        Some(format) => {
            let blocks = Blocks::new(
                format,
                n.interface.constant(rows(format.size(), format.bytes()), "its input")?,
            )?;
            compose::block_rows(&blocks, n.builder.iota(blocks.rows()))
        }
        None => {
            let (bytes, decode) = n.choice("format", FORMATS)?;
            decode(n, rows(BLOCK, bytes))
        }
    };
    Ok(values.reshape(&shape).cast(n.dtype("output_dtype")?.unwrap_or(DType::F32)))
}
