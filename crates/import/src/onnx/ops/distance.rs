//! Distances between all pairs of rows, as nearest neighbours and Gaussian processes have them.

use netkiln_graph::{Expr, Reduction, ensure};

use super::{Call, Operator, one};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[one("CDist", 1, distances)];

/// Each is summed from differences. Expanding the square into a product would cancel badly for
/// near rows, which are those that matter.
fn distances<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (a, b) = (n.input(0)?, n.input(1)?);
    ensure!(a.rank() == 2 && b.rank() == 2, "it needs two matrices");
    let apart = a.unsqueeze(&[1]) - b.with_extent(1, &a.dim(1));
    let squares = (apart * apart).sum(&[2]);
    let metrics = [
        ("sqeuclidean", squares),
        ("euclidean", squares.sqrt()),
        ("cityblock", apart.abs().sum(&[2])),
        ("chebyshev", apart.abs().reduce(Reduction::Max, &[2])),
    ];
    Ok(n.choice("metric", &metrics)?.squeeze(&[2]))
}
