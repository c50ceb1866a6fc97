//! Classification losses.

use netkiln_graph::{DType, Expr, Fault, Reduction, compose};

use super::{Call, Operator, many, one};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("NegativeLogLikelihoodLoss", 12, |n| negative_likelihood(n, n.input(0)?.widen())),
    many("SoftmaxCrossEntropyLoss", 12, cross_entropy),
];

fn cross_entropy<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let scores = n.input(0)?;
    let logarithms = compose::log_softmax(scores.widen(), scores.axis(1)?);
    Ok(vec![negative_likelihood(n, logarithms)?, logarithms.cast(scores.dtype())])
}

fn negative_likelihood<'b>(n: &Call<'_, 'b>, logarithms: Expr<'b>) -> Result<Expr<'b>> {
    let labels = n.input(1)?.cast(DType::I64);
    let ignored = n.given_int("ignore_index");
    let counts =
        ignored.map_or(n.builder.scalar(DType::Bool, 1.0), |ignored| labels.not_equal(ignored));
    let labels = counts.select(labels, 0);
    let least = labels.flatten().reduce(Reduction::Min, &[0]).reshape(&[]);
    n.builder.assert(least.greater_equal(0), Fault::Index, "a label is negative");
    let weights =
        n.optional(2)?.map_or(logarithms.like(1.0), |weights| weights.widen().gather(0, labels));
    let picked = compose::gather_elements(logarithms, 1, labels.unsqueeze(&[1])).squeeze(&[1]);
    let losses = counts.select(-picked * weights, 0.0);
    let total = |x: Expr<'b>| x.broadcast_to(&losses.shape()).flatten().sum(&[0]).reshape(&[]);
    let mean = total(losses) / total(counts.select(weights, 0.0));
    Ok(n.choice("reduction", &[("mean", mean), ("sum", total(losses)), ("none", losses)])?
        .cast(n.input(0)?.dtype()))
}
