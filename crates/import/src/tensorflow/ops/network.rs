//! Biases, normalizations and softmaxes.

use netkiln_graph::{Dim, Expr, Unary, compose, ensure};

use super::data_format::Layout;
use super::{Call, Operator, many, one, unsupported};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("BiasAdd BiasAddV1", bias_add),
    many("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", BATCH_NORM_OUTPUTS, batch_norm),
    one("BatchNormWithGlobalNormalization", global_batch_norm),
    one("LRN", local_response_norm),
    one("LogSoftmax", |n| Ok(compose::log_softmax(n.input(0)?, n.input(0)?.axis(-1)?))),
    one("Softmax", |n| Ok(n.input(0)?.softmax(n.input(0)?.axis(-1)?))),
    many("SoftmaxCrossEntropyWithLogits", "loss backprop", |n| {
        cross_entropy(n.ranked(0, 2)?, n.input(1)?)
    }),
    many("SparseSoftmaxCrossEntropyWithLogits", "loss backprop", sparse_cross_entropy),
];

const BATCH_NORM_OUTPUTS: &str =
    "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3";

fn bias_add<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    Ok(x + n.ranked(1, 1)?.along(Layout::of(n, x.rank())?.channel_axis, x.rank()))
}

/// Normalizes by a vector each of scales, offsets, means and variances.
fn normalized<'b>(x: Expr<'b>, axis: usize, vectors: [Expr<'b>; 4], epsilon: f64) -> Expr<'b> {
    let [scale, offset, mean, variance] = vectors.map(|vector| vector.along(axis, x.rank()));
    let factor = scale / (variance + epsilon).sqrt();
    (x.cast(scale.dtype()) * factor + (offset - mean * factor)).cast(x.dtype())
}

fn batch_norm<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let [x, scale, offset, mean, variance] = n.inputs()?;
    let (axis, epsilon) = (Layout::of(n, x.rank())?.channel_axis, n.float("epsilon", 1e-4));
    let share = n.float("exponential_avg_factor", 1.0);
    if !n.flag("is_training", true) {
        let y = normalized(x, axis, [scale, offset, mean, variance], epsilon);
        return Ok(vec![y, mean, variance, mean, variance, x.widen().like(0)]);
    }
    let others: Vec<usize> = (0..x.rank()).filter(|&other| other != axis).collect();
    let (wide, count) =
        (x.widen(), others.iter().fold(Dim::ONE, |count, &other| count * x.dim(other)));
    let [centre, spread] = compose::mean_and_variance(wide, &others);
    let (centred, centre, spread) = (wide - centre, centre.flatten(), spread.flatten());
    let y =
        normalized(centred, axis, [scale, offset, centre.like(0), spread], epsilon).cast(x.dtype());
    let unbiased = spread * &count / &(&count - 1).maximum(&Dim::ONE);
    let running = |old: Expr<'b>, new: Expr<'b>| {
        if share == 1.0 { new } else { old * (1.0 - share) + new * share }
    };
    Ok(vec![y, running(mean, centre), running(variance, unbiased), centre, spread, wide.like(0)])
}

fn global_batch_norm<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, mean, variance, offset, scale] = n.inputs()?;
    let scale = if n.flag("scale_after_normalization", false) { scale } else { scale.like(1) };
    Ok(normalized(
        x,
        x.axis(-1)?,
        [scale, offset, mean, variance],
        n.float("variance_epsilon", 0.0),
    ))
}

/// Applies what TensorFlow's optimizer has fused after a product. Its operands are the inputs from
/// the third on.
pub(super) fn fused_tail<'b>(
    n: &Call<'_, 'b>,
    mut y: Expr<'b>,
    channel_axis: usize,
) -> Result<Expr<'b>> {
    n.ignore(&["num_args", "num_host_args"]);
    let (epsilon, slope) = (n.float("epsilon", 1e-4), n.float("leakyrelu_alpha", 0.2));
    let mut operands = 2..;
    let mut operand = || n.input(operands.next().unwrap_or_default());
    for step in n.list("fused_ops").into_iter().flat_map(|list| &list.texts) {
        y = match &*String::from_utf8_lossy(step) {
            "BiasAdd" => y + operand()?.along(channel_axis, y.rank()),
            "Add" => y + operand()?,
            "FusedBatchNorm" => normalized(
                y,
                channel_axis,
                [operand()?, operand()?, operand()?, operand()?],
                epsilon,
            ),
            "Elu" => compose::elu(y, 1.0),
            "GeluApproximate" => y.unary(Unary::GeluTanh),
            "GeluExact" => y.unary(Unary::Gelu),
            "LeakyRelu" => compose::leaky_relu(y, slope),
            "Relu" => compose::relu(y),
            "Relu6" => y.clamp(0.0, 6.0),
            "Sigmoid" => y.sigmoid(),
            "Tanh" => y.tanh(),
            other => return Err(unsupported("fused_ops", other)),
        };
    }
    Ok(y)
}

fn local_response_norm<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, radius) = (n.ranked(0, 4)?, n.int("depth_radius", 5));
    ensure!(radius >= 0, "its depth_radius is negative");
    let size = 2 * radius.min(x.dim(3).upper_bound()) as usize + 1;
    let (scale, bias, power) = (n.float("alpha", 1.0), n.float("bias", 1.0), n.float("beta", 0.5));
    Ok(compose::LocalResponse { size, scale, bias, power }.apply(x, 3))
}

fn cross_entropy<'b>(logits: Expr<'b>, labels: Expr<'b>) -> Result<Vec<Expr<'b>>> {
    Ok(vec![
        -(labels * compose::log_softmax(logits, 1)).sum(&[1]).squeeze(&[1]),
        logits.softmax(1) - labels,
    ])
}

fn sparse_cross_entropy<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (logits, labels) = (n.ranked(0, 2)?, n.ranked(1, 1)?);
    let loss =
        -compose::gather_elements(compose::log_softmax(logits, 1), 1, labels.unsqueeze(&[1]))
            .squeeze(&[1]);
    Ok(vec![
        loss,
        logits.softmax(1) - compose::one_hot(labels, &logits.dim(1), 1).cast(logits.dtype()),
    ])
}
