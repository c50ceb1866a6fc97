//! Channels that no weight reads. Pruning leaves them in a model, and so does weight decay.

use netkiln_graph::{Expr, Op, Tensor};

use crate::site::{Outcome, Rule, Site, Skip, require};

/// The channels that are kept fill whole vectors.
const GRANULE: usize = 8;

/// The most nodes between the product that reads some channels and the one that computes them.
const MAX_DISTANCE: usize = 48;

pub(super) const DROP_UNREAD_CHANNELS: Rule = Rule {
    name: "drop-unread-channels",
    summary: "channels whose weights are all zero are neither multiplied nor computed",
    apply: drop_unread_channels,
};

/// The weights of a product that reads every channel for every column, if they are a constant.
fn dense_weights(op: &Op, inputs: &[Expr]) -> Option<Tensor> {
    let is_dense = matches!(op, Op::MatMul | Op::Conv { groups: 1, .. });
    (is_dense && inputs[1].as_encoded().is_none()).then(|| inputs[1].as_constant())?
}

fn drop_unread_channels<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    let weights = dense_weights(site.op, site.inputs).filter(|weights| !weights.is_empty());
    let weights = weights.filter(|weights| !weights.is_inflated(0)).ok_or(Skip::NoMatch)?;
    let (axis, mut size) = (weights.shape().len() - 2, weights.shape().to_vec());
    let channels = std::mem::replace(&mut size[axis], 1);
    let is_read = |&channel: &usize| {
        let mut start = vec![0; size.len()];
        start[axis] = channel;
        weights.sliced(&start, &vec![1; size.len()], &size).scalars().any(|x| x.as_f64() != 0.0)
    };
    let (mut kept, unread): (Vec<usize>, Vec<usize>) = (0..channels).partition(is_read);
    let count = kept.len().max(1).next_multiple_of(GRANULE);
    if count >= channels {
        return Err(Skip::NoMatch);
    }
    kept.extend(&unread[..count - kept.len()]);
    kept.sort_unstable();
    let kept = Vec::from_iter(kept.into_iter().map(|channel| channel as i64));
    let kept = site.pass.builder.constant(Tensor::from_slice(&[count], &kept));
    let x = only(site, site.inputs[0], kept, MAX_DISTANCE)?;
    site.pass.builder.set_origin(site.origin.clone());
    Ok(site.pass.builder.emit(site.op.clone(), &[x, gathered(site.inputs[1], axis, kept)?]))
}

fn gathered<'b>(constant: Expr<'b>, axis: usize, kept: Expr<'b>) -> Outcome<'b> {
    let part = constant.gather(axis, kept);
    require(part.is_constant(), "the weights are too large to fold")?;
    Ok(part)
}

/// The `kept` channels of `x`, computed from fewer columns of the products that it comes from.
fn only<'b>(site: &Site<'_, 'b>, x: Expr<'b>, kept: Expr<'b>, distance: usize) -> Outcome<'b> {
    const UNREACHED: Skip = Skip::Because("the channels do not come from a product by weights");
    let (b, node) = (site.pass.builder, x.node().filter(|_| distance > 0).ok_or(UNREACHED)?);
    let inputs = Vec::from_iter(node.inputs.iter().map(|&input| b.expr(input)));
    let last = |x: Expr| x.rank() - 1;
    if matches!(node.op, Op::Constant(_)) {
        return gathered(x, last(x), kept);
    }
    site.require_sole_reader(x)?;
    let of = |x: Expr<'b>| only(site, x, kept, distance - 1);
    let (op, inputs) = match &node.op {
        op if dense_weights(op, &inputs).is_some() => {
            (op.clone(), vec![inputs[0], gathered(inputs[1], last(inputs[1]), kept)?])
        }
        Op::Conv { window, groups }
            if [x, inputs[0]].iter().all(|x| x.dim(last(*x)) == (*groups).into()) =>
        {
            let groups = kept.dim(0).as_usize().expect("they are a constant");
            (Op::Conv { window: window.clone(), groups }, vec![of(inputs[0])?, of(inputs[1])?])
        }
        op if op.is_elementwise() || matches!(op, Op::Pool { .. }) => {
            let each = |&x: &Expr<'b>| if x.dim(last(x)).is_one() { Ok(x) } else { of(x) };
            (op.clone(), inputs.iter().map(each).collect::<Result<_, _>>()?)
        }
        _ => return Err(UNREACHED),
    };
    b.set_origin(node.origin.clone());
    Ok(b.emit(op, &inputs))
}
