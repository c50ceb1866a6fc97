//! Tensors that gradients are taken with respect to. They must not be folded into their neighbours.

use indexmap::IndexMap;
use netkiln_graph::{DType, Dim, Expr, Port, Value, Variable, invalid};

use super::Interface;

#[derive(Default)]
pub(super) struct Watched {
    probes: IndexMap<String, Value>,
    /// Each with its place among all the model's variables.
    weights: IndexMap<String, (usize, Value)>,
}

impl Interface<'_> {
    /// What an importer uses for the tensor of that name, which is no input. It may ask more than
    /// once.
    pub fn named<'b>(&'b self, name: &str, x: Expr<'b>) -> Expr<'b> {
        let (b, watched) = (&self.builder, &mut *self.watched.borrow_mut());
        let is_weight =
            self.options.trained.contains(name) && matches!(x.dtype(), DType::F32 | DType::F64);
        if let Some(initial) = (is_weight && x.rank() > 0).then(|| x.as_constant()).flatten() {
            let declare = || {
                (
                    b.variable_count(),
                    b.variable(Variable { name: name.into(), initial }, x.ty()).value(),
                )
            };
            return b.expr(watched.weights.entry(name.to_owned()).or_insert_with(declare).1);
        } else if !self.options.wrt.iter().any(|wanted| wanted == name) {
            return x;
        } else if !x.dtype().is_float() {
            return b.fail(invalid!("`{name}` is {}, and only floats have gradients", x.ty()));
        }
        let is_free =
            |symbol: netkiln_graph::Symbol| self.dimension_names.borrow().contains(symbol.name());
        if !x.shape().iter().flat_map(Dim::symbols).all(is_free) {
            return b.fail(invalid!("--wrt names `{name}`, whose shape the data decides"));
        }
        x + b.expr(
            *watched
                .probes
                .entry(name.to_owned())
                .or_insert_with(|| b.input(Port::probe(name), x.ty()).value()),
        )
    }

    /// Gives each trained weight itself as its next value, which training later replaces.
    pub(super) fn close_weights<'b>(&'b self, next: &mut Vec<Expr<'b>>) {
        for &(position, weight) in self.watched.borrow().weights.values() {
            next.insert(position.min(next.len()), self.builder.expr(weight));
        }
    }
}
