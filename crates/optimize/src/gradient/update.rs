//! Optimizers: the next values of the variables that are trained.

use netkiln_graph::{
    DType, Expr, Origin, Replay, Result, Scalar, Tensor, Type, Value, Variable, ensure,
};

use super::Derivation;
use super::backward::Backward;

pub(super) const LEARNING_RATE: &str = "learning_rate";

/// The values that Kingma and Ba propose.
const ADAM_DECAYS: [f64; 2] = [0.9, 0.999];
const ADAM_EPSILON: f64 = 1e-8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Optimizer {
    #[default]
    Sgd,
    Adam,
}

/// Replaces the trained variables' entries in `next_values`, and adds those of the optimizer's own
/// variables.
pub(super) fn train<'b>(
    replay: &mut Replay<'_, 'b>,
    derivation: &Derivation,
    next_values: &mut Vec<Expr<'b>>,
) -> Result<()> {
    ensure!(derivation.loss.is_some(), "--train needs --loss");
    let (b, model) = (replay.builder, replay.model);
    let variables =
        model.variables.iter().zip(&model.graph.params[model.inputs.len()..]).enumerate();
    let (positions, sources): (Vec<usize>, Vec<(&str, Value)>) = variables
        .filter(|(_, (variable, _))| derivation.trained.contains(&variable.name))
        .map(|(position, (variable, &value))| (position, (variable.name.as_str(), value)))
        .unzip();
    let loss = model.outputs.len() - 1;
    let seed = replay.get(model.graph.results[loss]).like(1.0);
    let gradients =
        Backward::gradients(replay, &[(loss, seed)], &sources, derivation.max_iterations)?;
    ensure!(
        gradients.iter().any(Option::is_some),
        "the loss depends on no weight that --train names"
    );

    b.set_origin(Origin::new("update", "Optimizer"));
    let rate = match derivation.learning_rate {
        Some(rate) => b.scalar(DType::F32, rate.into()),
        None => b.input(LEARNING_RATE, Type::scalar(DType::F32)),
    };
    // A call at a rate of zero changes nothing, so it can evaluate the model.
    let updated = |old: Expr<'b>, new: Expr<'b>| rate.not_equal(0.0).select(new, old);
    let mut own_variable = |name: String, ty: Type, next: &dyn Fn(Expr<'b>) -> Expr<'b>| {
        let initial =
            Tensor::splat(Scalar::from_i64(ty.dtype, 0), &ty.fixed_shape().unwrap_or_default());
        let old = b.variable(Variable { name, initial }, ty);
        next_values.push(updated(old, next(old)));
        next_values[next_values.len() - 1]
    };
    let steps = (derivation.optimizer == Optimizer::Adam).then(|| {
        own_variable("adam/steps".to_owned(), Type::scalar(DType::I64), &|steps| steps + 1)
    });
    let mut weights = Vec::new();
    for ((position, (name, value)), gradient) in positions.into_iter().zip(sources).zip(gradients) {
        let (Some(gradient), old) = (gradient, replay.get(value)) else { continue };
        b.set_origin(Origin::new(&format!("update/{name}"), "Optimizer"));
        let direction = steps.map_or(gradient, |steps| {
            let moments = [
                ("mean", gradient, ADAM_DECAYS[0]),
                ("square", gradient * gradient, ADAM_DECAYS[1]),
            ];
            let [mean, square] = moments.map(|(kind, sample, decay)| {
                let decayed = |moment: Expr<'b>| moment * decay + sample * (1.0 - decay);
                let bias = -(steps.cast(old.dtype()) * decay.ln()).exp_m1();
                own_variable(format!("adam/{kind}/{name}"), old.ty(), &decayed) * bias.recip()
            });
            mean / (square.sqrt() + ADAM_EPSILON)
        });
        weights.push((position, updated(old, old - direction * rate.cast(old.dtype()))));
    }
    weights.into_iter().for_each(|(position, next)| next_values[position] = next);
    Ok(())
}
