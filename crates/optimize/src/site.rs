//! What a rule sees, and the account of what the rules have done.

use std::cell::{Cell, RefCell};

use netkiln_graph::{Binary, Builder, DType, Expr, Op, Origin, Type};
use rustc_hash::FxHashMap;

use crate::demand::Demand;
use crate::{Options, Remark, Report};

/// How deeply rules may apply to the nodes that other rules make.
const MAX_DEPTH: usize = 4;

/// The most nodes that are searched for the origins of a matched pattern.
const MAX_PATTERN: usize = 32;

/// A named rewrite. It builds its replacement only after it has matched; what a declining rule
/// built is dead code.
pub(crate) struct Rule {
    pub name: &'static str,
    pub summary: &'static str,
    pub apply: for<'s, 'b> fn(&Site<'s, 'b>) -> Outcome<'b>,
}

/// The value to use in place of a node's, or why there is none.
pub(crate) type Outcome<'b> = Result<Expr<'b>, Skip>;

pub(crate) enum Skip {
    NoMatch,
    /// A near miss.
    Because(&'static str),
}

pub(crate) fn require(holds: bool, reason: &'static str) -> Result<(), Skip> {
    if holds { Ok(()) } else { Err(Skip::Because(reason)) }
}

/// The op that computes a value, and its operands.
pub(crate) fn producer(x: Expr) -> Option<(Op, Vec<Expr>)> {
    let node = x.node()?;
    Some((node.op.clone(), node.inputs.iter().map(|&input| x.builder().expr(input)).collect()))
}

/// The operands of a value, if `op` computes it.
pub(crate) fn operands<'b, const N: usize>(x: Expr<'b>, op: &Op) -> Option<[Expr<'b>; N]> {
    let node = x.node().filter(|node| node.op == *op)?;
    Some(<[_; N]>::try_from(&node.inputs[..]).ok()?.map(|input| x.builder().expr(input)))
}

/// The operand that varies and the constant one, if a commutative `op` of those computes the value.
pub(crate) fn with_constant(x: Expr, op: Binary) -> Option<(Expr, Expr)> {
    constant_last(operands(x, &Op::Binary(op))?)
}

pub(crate) fn constant_last([a, b]: [Expr; 2]) -> Option<(Expr, Expr)> {
    [(a, b), (b, a)].into_iter().find(|(_, constant)| constant.is_constant())
}

/// The value of a constant that has one element.
pub(crate) fn number(x: Expr) -> Option<f64> {
    Some(x.as_splat().filter(|_| x.element_count().is_one())?.as_f64())
}

/// Counts rewrites against the fuel, and collects remarks.
pub(crate) struct Ledger<'o> {
    options: &'o Options,
    spent: Cell<usize>,
    report: RefCell<Report>,
}

impl<'o> Ledger<'o> {
    pub fn new(options: &'o Options) -> Self {
        Ledger { options, spent: Cell::new(0), report: RefCell::default() }
    }

    pub fn allows(&self, rule: &str) -> bool {
        let is_chosen =
            self.options.only.is_empty() || self.options.only.iter().any(|name| name == rule);
        is_chosen && self.options.fuel.is_none_or(|fuel| self.spent.get() < fuel)
    }

    pub fn record(
        &self,
        rule: &'static str,
        op: &Op,
        origin: &Origin,
        declined: Option<&'static str>,
    ) {
        let report = &mut *self.report.borrow_mut();
        if declined.is_none() {
            self.spent.set(self.spent.get() + 1);
            *report.applied.entry(rule).or_default() += 1;
        }
        if self.options.remarks {
            report.remarks.push(Remark { rule, op: op.name(), origin: origin.clone(), declined });
        }
    }

    pub fn into_report(self) -> Report {
        self.report.into_inner()
    }
}

/// What the sites of one pass share.
pub(crate) struct Pass<'b> {
    pub builder: &'b Builder,
    pub rules: &'b [Rule],
    pub ledger: &'b Ledger<'b>,
    /// How many readers each new value will have, as far as the old model tells.
    pub readers: RefCell<FxHashMap<netkiln_graph::Value, u32>>,
}

/// A node that is about to be built. Its operands are already rewritten.
pub(crate) struct Site<'s, 'b> {
    pub pass: &'s Pass<'b>,
    pub op: &'s Op,
    pub inputs: &'s [Expr<'b>],
    pub ty: &'s Type,
    pub origin: &'s Origin,
    pub demand: &'s Demand<'s>,
    pub depth: usize,
}

impl<'b> Site<'_, 'b> {
    /// Builds what the first matching rule gives, or else the node itself.
    pub fn build(&self) -> Expr<'b> {
        let Pass { builder, rules, ledger, .. } = self.pass;
        for rule in rules.iter().filter(|rule| self.depth < MAX_DEPTH && ledger.allows(rule.name)) {
            builder.set_origin(self.origin.clone());
            // The fuel is taken first, since the rule may go on to apply others.
            ledger.spent.update(|spent| spent + 1);
            let outcome = (rule.apply)(self);
            ledger.spent.update(|spent| spent - 1);
            let declined = match outcome {
                Ok(result) if result.ty() == *self.ty => {
                    ledger.record(rule.name, self.op, self.origin, None);
                    return result;
                }
                Ok(_) => "the node also broadcasts",
                Err(Skip::Because(reason)) => reason,
                Err(Skip::NoMatch) => continue,
            };
            ledger.record(rule.name, self.op, self.origin, Some(declined));
        }
        builder.set_origin(self.origin.clone());
        builder.emit(self.op.clone(), self.inputs)
    }

    /// Builds a node of a replacement, to which the pass's rules apply in turn.
    pub fn rewritten(&self, op: &Op, inputs: &[Expr<'b>]) -> Expr<'b> {
        let builder = self.pass.builder;
        let types: Vec<Type> = inputs.iter().map(|x| x.ty()).collect();
        let Ok(Some(ty)) = op.infer(&types.iter().collect::<Vec<_>>()) else {
            return builder.emit(op.clone(), inputs);
        };
        let origin = builder.set_origin(Origin::default());
        let result =
            Site { op, inputs, ty: &ty, origin: &origin, depth: self.depth + 1, ..*self }.build();
        builder.set_origin(origin);
        result
    }

    /// The node's operands, if it is this binary op.
    pub fn binary(&self, op: Binary) -> Result<[Expr<'b>; 2], Skip> {
        self.inputs.try_into().ok().filter(|_| *self.op == Op::Binary(op)).ok_or(Skip::NoMatch)
    }

    /// Declines if something else reads a value too, for then its node would run twice.
    pub fn require_sole_reader(&self, x: Expr) -> Result<(), Skip> {
        require(self.is_sole_reader(x), "an intermediate has a second use")
    }

    pub fn is_sole_reader(&self, x: Expr) -> bool {
        self.pass.readers.borrow().get(&x.value()).is_none_or(|&readers| readers <= 1)
    }

    /// Gives the replacement the origins of all the nodes between `leaves` and this one.
    pub fn absorb_down_to(&self, leaves: &[Expr<'b>]) {
        let (mut pending, mut nodes) = (self.inputs.to_vec(), Vec::new());
        while let Some(x) = pending.pop().filter(|_| nodes.len() < MAX_PATTERN) {
            if let Some(node) =
                x.node().filter(|node| !leaves.contains(&x) && !node.inputs.is_empty())
            {
                pending.extend(node.inputs.iter().map(|&input| x.builder().expr(input)));
                nodes.push(node);
            }
        }
        nodes.sort_by_key(|node| node.outputs[0]);
        let earlier =
            nodes.iter().fold(Origin::default(), |origin, node| origin.merged(&node.origin));
        self.pass.builder.set_origin(earlier.merged(self.origin));
    }
}

/// Whether the arithmetic is precise enough to be regrouped.
pub(crate) fn is_wide_float(x: Expr) -> bool {
    matches!(x.dtype(), DType::F32 | DType::F64)
}

/// Whether a value is a constant whose stored elements all pass a test.
pub(crate) fn all_elements(x: Expr, test: impl Fn(f64) -> bool) -> bool {
    x.as_constant().is_some_and(|tensor| {
        tensor.without_broadcast().scalars().all(|value| test(value.as_f64()))
    })
}
