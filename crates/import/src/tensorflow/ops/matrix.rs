//! Products of matrices, and their bands and diagonals.

use netkiln_graph::compose::{self, positions_along};
use netkiln_graph::{DType, Expr, ensure};

use super::network::fused_tail;
use super::{Call, Operator, one, unsupported};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("MatMul", |n| product(n, ["transpose_a", "transpose_b"])),
    one("_FusedMatMul", |n| fused_tail(n, product(n, ["transpose_a", "transpose_b"])?, 1)),
    one("BatchMatMul BatchMatMulV2 BatchMatMulV3", |n| product(n, ["adj_x", "adj_y"])),
    one("Einsum", |n| Ok(compose::einsum(n.text("equation", ""), &n.all_inputs()?)?)),
    one("Cross", cross),
    one("MatrixBandPart", band),
    one("MatrixDiag MatrixDiagV2 MatrixDiagV3", from_diagonal),
    one("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3", diagonal),
    one("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3", set_diagonal),
];

fn product<'b>(n: &Call<'_, 'b>, flags: [&'static str; 2]) -> Result<Expr<'b>> {
    let operand = |index: usize| -> Result<Expr<'b>> {
        let x = n.input(index)?;
        let (x, rows) = (x.cast(n.dtype("Tout", x.dtype())?), x.axis(-2)?);
        Ok(if n.flag(flags[index], false) { x.move_axis(rows, rows + 1) } else { x })
    };
    Ok(operand(0)?.matmul(operand(1)?))
}

fn cross<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [a, b] = n.inputs()?;
    let last = a.axis(-1)?;
    let part = |x: Expr<'b>, index: usize| x.with_extent(last, &3.into()).at(last, index % 3);
    Ok(Expr::stack(
        &[1, 2, 3].map(|i| part(a, i) * part(b, i + 1) - part(a, i + 1) * part(b, i)),
        last,
    ))
}

/// Each element's row and column.
fn coordinates(x: Expr) -> Result<(Expr, Expr)> {
    Ok((positions_along(x, x.axis(-2)?), positions_along(x, x.axis(-1)?)))
}

fn band<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, lower, upper] = n.inputs()?;
    let (row, column) = coordinates(x)?;
    let within = |distance: Expr<'b>, limit: Expr<'b>| {
        limit.less(0) | distance.less_equal(limit.cast(DType::I64))
    };
    Ok((within(row - column, lower) & within(column - row, upper)).select(x, 0))
}

/// The first row and column of the diagonal that input `index` names, by default the main one.
fn diagonal_start(n: &Call, index: usize) -> Result<(i64, i64)> {
    // Alignment matters only among several diagonals.
    n.ignore(&["align"]);
    let offsets = if index < n.items.len() { n.known_ints(index, "diagonal")? } else { vec![0] };
    match offsets[..] {
        [k] | [k, _] if offsets.last() == Some(&k) && k.unsigned_abs() < 1 << 31 => {
            Ok(((-k).max(0), k.max(0)))
        }
        _ => Err(unsupported("k", format!("{offsets:?}"))),
    }
}

fn with_diagonal<'b>(x: Expr<'b>, values: Expr<'b>, (top, left): (i64, i64)) -> Result<Expr<'b>> {
    let ((row, column), last) = (coordinates(x)?, values.axis(-1)?);
    let of_row =
        (x.builder().iota(x.dim(x.axis_from_end(2))) - top).clamp(0, &(values.dim(last) - 1));
    Ok((row - top)
        .equal(column - left)
        .select(values.gather(last, of_row).unsqueeze(&[last + 1]), x))
}

fn from_diagonal<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (values, (top, left)) = (n.input(0)?, diagonal_start(n, 1)?);
    let (last, is_plain) = (values.axis(-1)?, n.items.len() == 1);
    let (rows, columns) =
        if is_plain { (-1, -1) } else { (n.known_int(2, "rows")?, n.known_int(3, "columns")?) };
    let extent = |given: i64, start: i64| match given {
        _ if rows < 0 && columns < 0 => values.dim(last) + top + left,
        ..0 => values.dim(last) + start,
        _ => given.into(),
    };
    let shape = [&values.shape()[..last], &[extent(rows, top), extent(columns, left)]].concat();
    let fill = if is_plain { values.like(0) } else { n.input(4)? };
    with_diagonal(fill.broadcast_to(&shape), values, (top, left))
}

fn set_diagonal<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    with_diagonal(n.input(0)?, n.input(1)?, diagonal_start(n, 2)?)
}

fn diagonal<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, (top, left)) = (n.input(0)?, diagonal_start(n, 1)?);
    let axis = x.axis(-2)?;
    let (rows, columns) = (x.dim(axis), x.dim(axis + 1));
    let length = (&rows - top).minimum(&(&columns - left));
    ensure!(length.upper_bound() >= 0, "{} has no such diagonal", x.ty());
    let positions = n.builder.iota(length) * &(&columns + 1) + &(&columns * top + left);
    Ok(x.reshape(&[&x.shape()[..axis], &[rows * columns]].concat()).gather(axis, positions))
}
