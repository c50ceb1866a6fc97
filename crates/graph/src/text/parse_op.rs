//! Reads an op's attributes, and constants.

use bytes::Bytes;

use super::cursor::{Cursor, Symbols};
use crate::{
    Attention, Binary, BlockFormat, BlockProduct, Blocks, Compare, Encoded, Fault, Forest, Graph,
    Op, Reduction, Result, Tensor, Type, Unary, Window, ensure, invalid,
};

/// The op of a name, with empty regions if it has any.
pub(super) fn op(name: &str, c: &mut Cursor, symbols: &Symbols, data: &Bytes) -> Result<Op> {
    let dims = |c: &mut Cursor, key| c.key(key)?.dims(symbols);
    let axis = |c: &mut Cursor| c.key("axis")?.literal();
    let kind = |c: &mut Cursor| c.key("kind")?.named("a reduction", Reduction::from_name);
    let window = |c: &mut Cursor| -> Result<Window> {
        let (strides, dilations) = (c.literals("strides")?, c.literals("dilations")?);
        Ok(Window { strides, dilations, before: dims(c, "before")?, after: dims(c, "after")? })
    };
    let blocks = |c: &mut Cursor| {
        let format = c.key("format")?.named("a format of blocks", BlockFormat::from_name)?;
        Blocks::new(format, tensor(c.key("bytes")?, data)?)
    };
    Ok(match name {
        "constant" => Op::Constant(tensor(c, data)?),
        "encoded" => {
            let (codes, block) = (tensor(c, data)?, c.literals("block")?);
            let mut optional = |key| c.eat(key).then(|| tensor(c, data)).transpose();
            Op::Encoded(
                Encoded::new(codes, &block, optional("scales=")?, optional("zero_points=")?)?
                    .into(),
            )
        }
        "dims" => Op::Dims { values: dims(c, "values")?, shape: c.literals("shape")? },
        "iota" => Op::Iota { shape: dims(c, "shape")?, axis: axis(c)? },
        "select" => Op::Select,
        "cast" => Op::Cast(c.key("to")?.dtype()?),
        "bitcast" => Op::Bitcast(c.key("to")?.dtype()?),
        "reshape" => Op::Reshape { shape: dims(c, "shape")? },
        "transpose" => Op::Transpose { order: c.literals("order")? },
        "broadcast" => Op::Broadcast { shape: dims(c, "shape")? },
        "slice" => Op::Slice {
            start: dims(c, "start")?,
            step: c.literals("step")?,
            size: dims(c, "size")?,
        },
        "concat" => Op::Concat { axis: axis(c)? },
        "pad" => Op::Pad { before: dims(c, "before")?, after: dims(c, "after")? },
        "gather" => Op::Gather { axis: axis(c)? },
        "scatter" if c.eat("combine=none") => Op::Scatter { combine: None },
        "scatter" => Op::Scatter {
            combine: Some(c.key("combine")?.named("a binary op", Binary::from_name)?),
        },
        "reduce" => Op::Reduce { kind: kind(c)?, axes: c.literals("axes")? },
        "cumulative" => Op::Cumulative { kind: kind(c)?, axis: axis(c)? },
        "argsort" => Op::ArgSort { descending: c.key("descending")?.literal()? },
        "softmax" => Op::Softmax { axis: axis(c)? },
        "normalize" => Op::Normalize {
            axes: c.literals("axes")?,
            epsilon: c.key("epsilon")?.literal()?,
            subtract_mean: c.key("subtract_mean")?.literal()?,
        },
        "matmul" => Op::MatMul,
        "conv" => Op::Conv { window: window(c)?, groups: c.key("groups")?.literal()? },
        "conv_transpose" => {
            Op::ConvTranspose { window: window(c)?, groups: c.key("groups")?.literal()? }
        }
        "pool" => Op::Pool { kind: kind(c)?, size: c.literals("size")?, window: window(c)? },
        "forest" => {
            let kind = kind(c)?;
            let mut table = |key| tensor(c.key(key)?, data);
            Op::Forest(
                Forest::new(kind, table("roots")?, table("splits")?, table("leaves")?)?.into(),
            )
        }
        "block_product" => {
            let product = BlockProduct { weights: blocks(c)?, rounds: c.key("rounds")?.literal()? };
            Op::BlockProduct(product.into())
        }
        "block_rows" => Op::BlockRows(blocks(c)?.into()),
        "attention" => Op::Attention(Attention {
            scale: c.key("scale")?.literal()?,
            window: c.eat("window=").then(|| c.literal()).transpose()?,
        }),
        "if" => Op::If { then: Graph::default(), otherwise: Graph::default() },
        "while" => Op::While { body: Graph::default() },
        "size" => Op::Size { symbol: c.key("symbol")?.symbol(symbols)? },
        "assert" => {
            let fault = c.key("fault")?.named("a fault", Fault::from_name)?;
            Op::Assert { fault, message: c.key("message")?.string()? }
        }
        "seed" => Op::Seed,
        "extern" => Op::Extern {
            operator: c.key("operator")?.string()?,
            attributes: c.key("attributes")?.string()?,
        },
        _ => (Unary::from_name(name).map(Op::Unary))
            .or(Binary::from_name(name).map(Op::Binary))
            .or(Compare::from_name(name).map(Op::Compare))
            .ok_or_else(|| invalid!("`{name}` is not an op"))?,
    })
}

/// A type; the shape that is stored, if that is broadcast; then one element, a list or an offset
/// into `data`.
pub(super) fn tensor(c: &mut Cursor, data: &Bytes) -> Result<Tensor> {
    let ty = c.ty(&Symbols::default())?;
    let shape = ty.fixed_shape().ok_or_else(|| invalid!("{ty} is not a constant's type"))?;
    let stored_shape = if c.sees("stored=") { c.literals("stored")? } else { shape.clone() };
    let fits = stored_shape.len() == shape.len()
        && stored_shape.iter().zip(&shape).all(|(a, b)| *a == 1 || a == b);
    ensure!(fits, "{stored_shape:?} does not broadcast to {ty}");
    let stored = if c.eat("@") {
        let start: usize = c.literal()?;
        let size = Type::new(ty.dtype, stored_shape.iter().copied()).max_bytes();
        let end = start.checked_add(size).filter(|&end| end <= data.len());
        let end = end.ok_or_else(|| {
            invalid!("the file is truncated: the bytes of this constant are missing")
        })?;
        Tensor::from_bytes(ty.dtype, &stored_shape, data.slice(start..end))?
    } else if c.sees("[") {
        let elements = c.list(|c| c.element(ty.dtype))?;
        ensure!(
            elements.len() == stored_shape.iter().product(),
            "{} elements do not fill {ty}",
            elements.len()
        );
        Tensor::from_scalars(ty.dtype, &stored_shape, elements)
    } else {
        Tensor::splat(c.element(ty.dtype)?, &stored_shape)
    };
    Ok(stored.broadcast(&shape))
}
