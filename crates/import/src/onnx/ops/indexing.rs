//! Operators that follow indices or find them.

use netkiln_graph::compose::{self, positions_along};
use netkiln_graph::{Binary, DType, Expr, resolve_axis};

use super::{Call, Operator, many, one};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("Compress", 9, compress),
    one("EyeLike", 9, eye),
    one("Gather", 1, |n| Ok(compose::take(n.input(0)?, n.axis(0)?, n.input(1)?))),
    one("GatherElements", 11, |n| {
        Ok(compose::gather_elements(n.input(0)?, n.axis(0)?, n.input(1)?))
    }),
    one("GatherND", 11, |n| {
        Ok(compose::gather_nd(n.input(0)?, n.input(1)?, n.count("batch_dims", 0)?))
    }),
    one("NonZero", 9, |n| Ok(compose::non_zero(n.input(0)?))),
    one("OneHot", 9, one_hot),
    one("ReverseSequence", 10, reverse_sequence),
    one("Scatter", 9, scatter_elements),
    one("ScatterElements", 11, scatter_elements),
    one("ScatterND", 11, |n| scatter(n, compose::scatter_nd)),
    many("TopK", 1, top_k),
    one("Trilu", 14, triangle),
];

fn compress<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, kept) = (n.input(0)?, compose::true_positions(n.input(1)?));
    Ok(if n.has("axis") { x.gather(n.axis(0)?, kept) } else { x.flatten().gather(0, kept) })
}

fn one_hot<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (indices, depth, values) =
        (n.input(0)?.cast(DType::I64), n.interface.size(n.input(1)?, "depth")?, n.input(2)?);
    let axis = resolve_axis(n.int("axis", -1), indices.rank() + 1)?;
    let indices = if n.opset >= 11 { compose::wrap_indices(indices, &depth) } else { indices };
    Ok(compose::one_hot(indices, &depth, axis).select(values.at(0, 1), values.at(0, 0)))
}

/// Runs a scatter of the data, the indices and the updates, with the node's reduction.
fn scatter<'b>(
    n: &Call<'_, 'b>,
    write: impl Fn(Expr<'b>, Expr<'b>, Expr<'b>, Option<Binary>) -> Expr<'b>,
) -> Result<Expr<'b>> {
    let (data, indices, updates) = (n.input(0)?, n.input(1)?, n.input(2)?);
    let [add, mul, max, min] = [Binary::Add, Binary::Mul, Binary::Max, Binary::Min].map(Some);
    if n.text("reduction") != Some(b"mean") {
        let combine = n.choice(
            "reduction",
            &[("none", None), ("add", add), ("mul", mul), ("max", max), ("min", min)],
        )?;
        return Ok(write(data, indices, updates, combine));
    }
    let wide = if data.dtype().is_float() { DType::F64 } else { DType::I64 };
    let ones = |x: Expr| n.builder.full(wide, &x.shape(), 1.0);
    let sums = write(data.cast(wide), indices, updates.cast(wide), add);
    let counts = write(ones(data), indices, ones(updates), add);
    let means = if wide.is_float() { sums / counts } else { compose::floor_div(sums, counts) };
    Ok(means.cast(data.dtype()))
}

fn scatter_elements<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let axis = n.axis(0)?;
    scatter(n, |data, indices, updates, combine| {
        compose::scatter_elements(
            data,
            axis,
            indices,
            updates.with_extents(&indices.shape()),
            combine,
        )
    })
}

fn top_k<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (x, axis) = (n.input(0)?, n.axis(-1)?);
    // Sorted results also serve where any order would do.
    n.ignore(&["sorted"]);
    let k = match n.optional(1)? {
        // One past the extent is enough to be refused, and gives a computed k a bound.
        Some(k) if k.as_dims().is_none() => {
            n.interface.size(k.min(&n.interface.reach(&x.dim(axis))), "k")?
        }
        Some(k) => n.interface.size(k, "k")?,
        None => n.required_int("k")?.into(),
    };
    let (values, indices) = compose::top_k(x, axis, &k, n.flag("largest", true));
    Ok(vec![values, indices])
}

fn triangle<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let diagonal = positions_along(x, x.axis(-1)?) - positions_along(x, x.axis(-2)?);
    let first = n.optional(1)?.map_or(n.builder.dim(0), |k| k.reshape(&[]));
    let kept = if n.flag("upper", true) {
        diagonal.greater_equal(first)
    } else {
        diagonal.less_equal(first)
    };
    Ok(kept.select(x, 0.0))
}

fn eye<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let diagonal = positions_along(x, x.axis(1)?) - positions_along(x, 0);
    Ok(diagonal.equal(n.int("k", 0)).cast(n.dtype("dtype")?.unwrap_or(x.dtype())))
}

fn reverse_sequence<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let (time, batch) = (x.axis(n.int("time_axis", 0))?, x.axis(n.int("batch_axis", 1))?);
    Ok(compose::reverse_sequences(x, time, batch, n.input(1)?))
}
