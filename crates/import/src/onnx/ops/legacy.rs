//! Operators as they were before opset 7, and the experimental ones that ONNX has withdrawn.

use netkiln_graph::{DType, Dim, Expr, compose, ensure, invalid};

use super::{Call, Operator, many, network, one, window};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("Affine", 1, |n| Ok(n.input(0)? * n.float("alpha", 1.0) + n.float("beta", 0.0))),
    many("BatchNormalization", 1, batch_norm),
    one("Cast", 1, cast),
    one("Concat", 1, |n| Ok(Expr::concat(&n.all_inputs()?, n.axis(1)?))),
    one("ConstantFill", 1, fill),
    one("Crop", 1, crop),
    many("Dropout", 1, dropout),
    one("Gemm", 1, gemm),
    one("ImageScaler", 1, scale_image),
    one("MeanVarianceNormalization", 1, normalize),
    one("MemcpyFromHost", 1, |n| n.input(0)),
    one("MemcpyToHost", 1, |n| n.input(0)),
    one("PRelu", 1, parametric_relu),
    one("ParametricSoftplus", 1, |n| {
        Ok(compose::softplus(n.input(0)? * n.float("beta", 1.0)) * n.float("alpha", 1.0))
    }),
    one("Scale", 1, |n| Ok(n.input(0)? * n.float("scale", 1.0))),
    one("ScaledTanh", 1, |n| {
        Ok((n.input(0)? * n.float("beta", 1.0)).tanh() * n.float("alpha", 1.0))
    }),
    one("Tile", 1, tile),
];

/// The names of the element types, in the order of their numbers.
const TYPE_NAMES: &str = "UNDEFINED FLOAT UINT8 INT8 UINT16 INT16 INT32 INT64 STRING BOOL FLOAT16 \
                          DOUBLE UINT32 UINT64";

fn cast<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let numbered: Vec<(&str, i64)> = TYPE_NAMES.split(' ').zip(0..).collect();
    Ok(n.input(0)?.cast(crate::onnx::tensor::dtype(n.choice("to", &numbered)?)?))
}

/// It repeats along one axis.
fn tile<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, axis) = (n.input(0)?, n.known_int(2, "axis")?);
    let (axis, mut repeats) =
        (x.axis(axis.ok_or_else(|| invalid!("it has no axis"))?)?, vec![Dim::ONE; x.rank()]);
    repeats[axis] = n.interface.size(n.input(1)?, "repeats")?;
    Ok(compose::tile(x, &repeats))
}

/// Exporters left `is_test` at its default of training, and every runtime infers all the same.
fn batch_norm<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    n.ignore(&["is_test"]);
    network::batch_norm(n)
}

fn dropout<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    n.ignore(&["is_test", "ratio"]);
    let x = n.input(0)?;
    Ok(vec![x, n.builder.full(x.dtype(), &x.shape(), 1.0)])
}

fn gemm<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    // The bias now always broadcasts.
    n.ignore(&["broadcast"]);
    network::gemm(n)
}

/// A vector of slopes has one for each channel.
fn parametric_relu<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, slope) = (n.input(0)?, n.input(1)?);
    Ok(compose::leaky_relu(
        x,
        if slope.rank() == 1 && x.rank() > 1 { slope.along(1, x.rank()) } else { slope },
    ))
}

fn scale_image<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let y = n.input(0)? * n.float("scale", 1.0);
    Ok(n.floats("bias").map_or(y, |bias| y + n.vector(bias).cast(y.dtype()).along(1, y.rank())))
}

fn normalize<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, first) = (n.input(0)?.widen(), if n.flag("across_channels", false) { 1 } else { 2 });
    let [mean, variance] = compose::mean_and_variance(x, &(first..x.rank()).collect::<Vec<_>>());
    let y =
        if n.flag("normalize_variance", true) { (x - mean) / variance.sqrt() } else { x - mean };
    Ok(y.cast(n.input(0)?.dtype()))
}

/// `scale` is the result's height and width, in place of the far borders.
fn crop<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, border) = (n.input(0)?, window::dims(n.required("border", Call::ints)?));
    let [left, top, right, bottom] =
        <[Dim; 4]>::try_from(border).map_err(|_| invalid!("it needs four borders"))?;
    let size = n
        .ints("scale")
        .map_or_else(|| vec![x.dim(2) - &top - bottom, x.dim(3) - &left - right], window::dims);
    ensure!(size.len() == 2, "its scale must have two entries");
    Ok(x.narrow(2, top, &size[0]).narrow(3, left, &size[1]))
}

fn fill<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let listed = |name| window::dims(n.ints(name).unwrap_or_default());
    let shape = match (n.flag("input_as_shape", false), n.optional(0)?) {
        (true, _) => n.shape(0)?,
        (false, Some(x)) => x.shape(),
        (false, None) => listed("shape"),
    };
    let dtype = n.dtype("dtype")?.unwrap_or(DType::F32);
    Ok(n.builder.full(dtype, &[shape, listed("extra_shape")].concat(), n.float("value", 0.0)))
}
