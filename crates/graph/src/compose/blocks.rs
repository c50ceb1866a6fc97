//! Products by [`Blocks`], and their rows, for operands of any rank.

use crate::{BlockProduct, Blocks, Dim, Expr, Op};

/// `x` times the transpose of `weights`. Rows of `x` that stop short of the last block's end are
/// filled up with zeros. See [`BlockProduct::rounds`], which floats ignore.
pub fn block_product<'b>(x: Expr<'b>, weights: &Blocks, rounds: bool) -> Expr<'b> {
    let mut shape = x.shape();
    let depth = shape.pop().unwrap_or(Dim::ONE);
    let missing = [Dim::ZERO, Dim::from(weights.depth()) - &depth];
    let rows =
        x.reshape(&[Dim::product(&shape), depth]).pad(&[Dim::ZERO, Dim::ZERO], &missing, 0.0);
    let rounds = rounds && weights.format().coding().is_some();
    shape.push(weights.rows().into());
    rows.apply(Op::BlockProduct(BlockProduct { weights: weights.clone(), rounds }.into()))
        .reshape(&shape)
}

/// The rows of `table` at `indices`.
pub fn block_rows<'b>(table: &Blocks, indices: Expr<'b>) -> Expr<'b> {
    let shape = [indices.shape(), vec![table.depth().into()]].concat();
    indices.flatten().apply(Op::BlockRows(table.clone().into())).reshape(&shape)
}
