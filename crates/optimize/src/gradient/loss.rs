//! Losses, which compare a model's output with a label.

use netkiln_graph::{
    Builder, DType, Expr, Fault, Model, Op, Origin, Replay, Result, Type, compose, ensure,
};

pub(super) const LABEL: &str = "label";
pub(super) const LOSS: &str = "loss";

/// Each is a mean over all that the output holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The label is the number of the right class along the output's last axis.
    SoftmaxCrossEntropy,
    /// The label has the output's type.
    MeanSquaredError,
}

/// The model with the input [`LABEL`] and the output [`LOSS`].
pub(super) fn add(model: &Model, loss: Loss) -> Result<Model> {
    ensure!(
        model.outputs.len() == 1,
        "--loss needs a model with one output; choose it with --fetch"
    );
    let b = Builder::after(model);
    let (_, results) = Replay::whole(&b, model, |_, _| None)?;
    let (port, output) = (&model.outputs[0], results[0]);
    ensure!(
        output.dtype().is_float(),
        "--loss needs an output of floats, but `{}` is {}",
        port.name,
        output.ty()
    );
    ensure!(
        super::can_be_input(model, output),
        "--loss needs an output whose shape the inputs' shapes decide"
    );
    b.set_origin(Origin::new(LOSS, "Loss"));
    let each = match loss {
        Loss::MeanSquaredError => {
            let error = output.widen() - b.input(LABEL, output.ty()).widen();
            error * error
        }
        Loss::SoftmaxCrossEntropy => {
            ensure!(
                output.rank() > 0,
                "--loss needs an axis of classes, but `{}` is a scalar",
                port.name
            );
            let (last, classes) = (output.rank() - 1, output.dim(output.rank() - 1));
            let label = b.input(LABEL, Type::new(DType::I64, &output.shape()[..last]));
            let is_stray = (label.less(0) | label.greater_equal(&classes))
                .cast(DType::I32)
                .flatten()
                .sum(&[0]);
            b.assert(is_stray.equal(0).reshape(&[]), Fault::Index, "a label is no class");
            let logarithms = compose::log_softmax(logits(output).widen(), last);
            -compose::one_hot(label, &classes, last).select(logarithms, 0.0).sum(&[last])
        }
    };
    let outputs =
        vec![(port.clone(), output), (LOSS.into(), each.flatten().mean(&[0]).reshape(&[]))];
    super::finish(&b, model, outputs, &results[1..])
}

/// A model that ends in a softmax of its own is not given a second.
fn logits(output: Expr) -> Expr {
    let b = output.builder();
    let mut inner = output;
    while let Some(node) = inner.node().filter(|node| matches!(node.op, Op::Reshape { .. })) {
        inner = b.expr(node.inputs[0]);
    }
    let is_over_classes = |axis: usize| {
        inner.dim(axis) == output.dim(output.rank() - 1)
            && inner.shape()[axis + 1..].iter().all(|rest| rest.is_one())
    };
    match inner
        .node()
        .filter(|node| matches!(node.op, Op::Softmax { axis } if is_over_classes(axis)))
    {
        Some(softmax) => b.expr(softmax.inputs[0]).reshape(&output.shape()),
        None => output,
    }
}
