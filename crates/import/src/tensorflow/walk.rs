//! Translates a plan's nodes in order, and turns Switch and Merge into branches and loops.

use std::cell::RefCell;

use netkiln_graph::{DType, Expr, Origin, ensure, invalid};
use rustc_hash::FxHashMap;

use super::body::Edge;
use super::call::Call;
use super::importer::Importer;
use super::item::Item;
use super::plan::{Plan, flow_op};
use super::program::Function;
use super::wiring::{Note, Notes};
use super::{ops, user};
use crate::{Error, Result};

/// What became of a node.
#[derive(Clone)]
enum Outcome<'b> {
    Computed(Vec<Item<'b>>),
    /// A Switch, which has its item at one port only.
    Switched(Item<'b>, usize),
    /// A Switch whose predicate the data decides.
    Undecided(Expr<'b>),
    Skipped(Skip<'b>),
}

/// Why an edge has no item.
#[derive(Clone, Copy, PartialEq)]
enum Skip<'b> {
    /// It is on a side that is not taken.
    Dead,
    /// It has one only if the predicate has this truth. The Merge that ends the conditional
    /// translates it.
    Unless(Expr<'b>, bool),
}

type Arrival<'b> = Result<Item<'b>, Skip<'b>>;

pub(super) struct Walk<'s, 'b> {
    importer: &'s Importer<'b>,
    plan: &'b Plan<'b>,
    fed: FxHashMap<Edge, Item<'b>>,
    outcomes: RefCell<Vec<Option<Outcome<'b>>>>,
    /// The predicates of the conditionals that are being translated, and the side of each.
    assumed: RefCell<Vec<(Expr<'b>, bool)>>,
    /// Kept only if the file's nodes are wanted.
    notes: RefCell<Notes<'b>>,
}

impl<'s, 'b> Walk<'s, 'b> {
    /// Translates the whole plan.
    pub fn through(
        importer: &'s Importer<'b>,
        plan: &'b Plan<'b>,
        fed: FxHashMap<Edge, Item<'b>>,
    ) -> Result<Self> {
        // Nodes that nothing needs are not translated, but each has a place here.
        importer.interface.builder.spend_steps(plan.nodes.len() + fed.len())?;
        let outcomes = RefCell::new(vec![None; plan.nodes.len()]);
        let (assumed, notes) = Default::default();
        let walk = Walk { importer, plan, fed, outcomes, assumed, notes };
        walk.run(&plan.frames[0].members)?;
        Ok(walk)
    }

    /// The item of an edge, unless it is on one side of a conditional.
    pub fn item(&self, edge: Edge) -> Result<Option<Item<'b>>> {
        Ok(self.arrival(edge)?.ok())
    }

    /// Whether an edge has been left behind in a loop.
    pub fn is_in_loop(&self, edge: Edge) -> bool {
        !self.fed.contains_key(&edge) && self.outcomes.borrow()[edge.node].is_none()
    }

    pub fn result(&self, edge: Edge) -> Result<Item<'b>> {
        let label = || self.plan.nodes[edge.node].label();
        Ok(self
            .item(edge)?
            .ok_or_else(|| invalid!("{} has a value on only one side of a conditional", label()))?)
    }

    pub fn take_notes(&self) -> Notes<'b> {
        self.notes.take()
    }

    fn arrival(&self, edge: Edge) -> Result<Arrival<'b>> {
        if let Some(item) = self.fed.get(&edge) {
            return Ok(Ok(item.clone()));
        }
        let malformed = |what: String| {
            Error::Malformed(format!("{} {what}", self.plan.nodes[edge.node].label()))
        };
        Ok(match &self.outcomes.borrow()[edge.node] {
            Some(Outcome::Computed(items)) if edge.port < items.len() => {
                Ok(items[edge.port].clone())
            }
            Some(Outcome::Computed(_)) => {
                return Err(malformed(format!("has no output {}", edge.port)));
            }
            Some(Outcome::Switched(item, port)) if *port == edge.port => Ok(item.clone()),
            Some(Outcome::Switched(..)) => Err(Skip::Dead),
            Some(Outcome::Undecided(predicate)) => Err(Skip::Unless(*predicate, edge.port == 1)),
            Some(Outcome::Skipped(skip)) => Err(*skip),
            None => {
                return Err(malformed(
                    "is inside a loop, and cannot be read from outside it".to_owned(),
                ));
            }
        })
    }

    fn skip_of(&self, node: usize) -> Option<Skip<'b>> {
        match self.outcomes.borrow()[node] {
            Some(Outcome::Skipped(skip)) => Some(skip),
            _ => None,
        }
    }

    fn set(&self, node: usize, outcome: Option<Outcome<'b>>) {
        match &outcome {
            _ if self.importer.interface.options.wiring.is_none() => {}
            Some(Outcome::Computed(items)) => self.note(node, items),
            Some(Outcome::Switched(item, _)) => self.note(node, std::slice::from_ref(item)),
            _ => {}
        }
        self.outcomes.borrow_mut()[node] = outcome;
    }

    fn note(&self, node: usize, items: &[Item<'b>]) {
        let (op, mut notes) = (&self.plan.nodes[node].op, self.notes.borrow_mut());
        let is_call = op.ends_with("PartitionedCall") || ops::find(op).is_none();
        // A loop's test is also translated for the first values, which may be constants.
        let is_constant = notes.get(&node).is_none_or(|earlier| earlier.is_constant)
            && !items.is_empty()
            && items.iter().all(|item| self.importer.is_constant(item));
        let (ty, variable) = match items.first() {
            Some(Item::Tensor(x)) => (Some(x.ty()), None),
            Some(&(Item::Handle(name) | Item::Reference(name))) => (None, Some(name)),
            _ => (None, None),
        };
        let callee = self.importer.last_call.take().filter(|_| is_call);
        let is_steered = self.is_steered(node, &notes);
        notes.insert(node, Note { ty, is_constant, is_steered, variable, callee });
    }

    fn is_steered(&self, node: usize, notes: &Notes) -> bool {
        let inputs = &self.plan.steps[node].inputs;
        let is_data = |&edge: &Edge| {
            self.item(edge).ok().flatten().is_some_and(|item| !self.importer.is_constant(&item))
        };
        let passes_on = |edge: &Edge| {
            notes.get(&edge.node).is_some_and(|note| note.is_constant && note.is_steered)
        };
        match flow_op(&self.plan.nodes[node]) {
            "LoopCond" => true,
            "Switch" if inputs.last().is_some_and(is_data) => true,
            _ => inputs.iter().any(passes_on),
        }
    }

    /// Translates some nodes afresh.
    fn run(&self, nodes: &[usize]) -> Result<()> {
        let b = &self.importer.interface.builder;
        nodes.iter().for_each(|&node| self.set(node, None));
        for &index in nodes {
            // The first Exit of a loop settles the others too.
            if self.outcomes.borrow()[index].is_some() {
                continue;
            }
            let node = &self.plan.nodes[index];
            self.importer.interface.count_node(prost::Message::encoded_len(node))?;
            let outer = b.set_origin(Origin::new(&node.name, &node.op));
            let outcome = self.translate(index);
            b.set_origin(outer);
            // The builder's error is the earlier one, and so the cause.
            let outcome = b.check().map_err(Error::from).and(outcome);
            self.set(index, Some(outcome.map_err(|error| error.in_node(node.label()))?));
        }
        Ok(())
    }

    fn translate(&self, index: usize) -> Result<Outcome<'b>> {
        let (node, step) = (&self.plan.nodes[index], &self.plan.steps[index]);
        if let Some(frame) = step.leaves {
            return self.leave_loop(index, frame);
        }
        if flow_op(node) == "Merge" {
            return self.merge(index);
        }
        let arrivals = self.arrivals(index)?;
        let skips = arrivals.iter().filter_map(|arrival| arrival.as_ref().err().copied());
        if let Some(skip) =
            strongest(skips.chain(step.controls.iter().filter_map(|&node| self.skip_of(node))))
        {
            return Ok(Outcome::Skipped(skip));
        }
        let inputs: Vec<Item> = arrivals.into_iter().flatten().collect();
        if flow_op(node) == "Switch" {
            return self.switch(&inputs);
        }
        let importer = self.importer;
        let outputs =
            match (importer.interface.options.operators.find("", &node.op), ops::find(&node.op)) {
                (Some(operator), _) => {
                    let inputs: Vec<Expr> =
                        inputs.iter().map(|item| importer.tensor(item)).collect::<Result<_>>()?;
                    let outputs = user::translate(node, &inputs, operator)?;
                    // A function names an output where the main graph numbers it, and the file need
                    // not say which is which.
                    if outputs.len() > 1
                        && !importer.is_main(self.plan)
                        && ops::find(&node.op).is_none()
                    {
                        return Err(Error::Unsupported(
                            "a user's operator with several outputs inside a function".into(),
                        ));
                    }
                    outputs.into_iter().map(Item::Tensor).collect()
                }
                (None, Some(operator)) => operator.translate(&Call::new(importer, node, inputs))?,
                (None, None) => importer.call(importer.function(&node.op)?, &inputs)?,
            };
        let named = |(port, item)| match item {
            Item::Tensor(x) if port == 0 => Item::Tensor(importer.named(&node.name, x)),
            Item::Tensor(x) => Item::Tensor(importer.named(&format!("{}:{port}", node.name), x)),
            other => other,
        };
        Ok(Outcome::Computed(outputs.into_iter().enumerate().map(named).collect()))
    }

    fn arrivals(&self, node: usize) -> Result<Vec<Arrival<'b>>> {
        self.plan.steps[node].inputs.iter().map(|&edge| self.arrival(edge)).collect()
    }

    fn switch(&self, inputs: &[Item<'b>]) -> Result<Outcome<'b>> {
        let [item, predicate] = inputs else {
            return Err(invalid!("it takes a value and a predicate").into());
        };
        let predicate = self.importer.tensor(predicate)?.reshape(&[]);
        let assumed = self
            .assumed
            .borrow()
            .iter()
            .find(|(known, _)| *known == predicate)
            .map(|&(_, truth)| truth);
        Ok(match predicate.as_truth().or(assumed) {
            Some(truth) => Outcome::Switched(item.clone(), truth.into()),
            None => Outcome::Undecided(predicate),
        })
    }

    fn merge(&self, node: usize) -> Result<Outcome<'b>> {
        let b = &self.importer.interface.builder;
        let mut skips = Vec::new();
        for (position, arrival) in self.arrivals(node)?.into_iter().enumerate() {
            match arrival {
                Ok(item) => {
                    let item = if let Item::Reference(_) = item {
                        Item::Tensor(self.importer.tensor(&item)?)
                    } else {
                        item
                    };
                    return Ok(Outcome::Computed(vec![
                        item,
                        Item::Tensor(b.scalar(DType::I32, position as f64)),
                    ]));
                }
                Err(Skip::Dead) => {}
                Err(skip) => skips.push(skip),
            }
        }
        match skips[..] {
            [first @ Skip::Unless(predicate, _), ..] if skips.iter().any(|&skip| skip != first) => {
                self.conditional(node, predicate)
            }
            _ => Ok(Outcome::Skipped(skips.first().copied().unwrap_or(Skip::Dead))),
        }
    }

    /// Translates the nodes that were put off before a Merge, once for each truth of the predicate.
    fn conditional(&self, merge: usize, predicate: Expr<'b>) -> Result<Outcome<'b>> {
        let is_put_off = |node: usize| {
            matches!(
                self.outcomes.borrow()[node],
                Some(Outcome::Undecided(_) | Outcome::Skipped(Skip::Unless(..)))
            )
        };
        let nodes = self.plan.ancestors(merge, is_put_off);
        let before: Vec<_> =
            nodes.iter().map(|&node| self.outcomes.borrow()[node].clone()).collect();
        let items = self.importer.branch(predicate, &mut |truth| {
            self.assumed.borrow_mut().push((predicate, truth));
            let outcome = self.run(&nodes).and_then(|()| self.merge(merge));
            self.assumed.borrow_mut().pop();
            nodes.iter().zip(&before).for_each(|(&node, outcome)| self.set(node, outcome.clone()));
            match outcome? {
                Outcome::Computed(items) => Ok(items),
                _ => Err(Error::Unsupported("a Merge that may receive no value".to_owned())),
            }
        })?;
        Ok(Outcome::Computed(items))
    }

    /// Translates the loop that `exit` leaves, and settles its other Exits that are waiting.
    fn leave_loop(&self, exit: usize, frame: usize) -> Result<Outcome<'b>> {
        let (plan, frame) = (self.plan, &self.plan.frames[frame]);
        if let Some(skip) =
            strongest(plan.steps[exit].after.iter().filter_map(|&enter| self.skip_of(enter)))
        {
            return Ok(Outcome::Skipped(skip));
        }
        let (merges, others): (Vec<usize>, Vec<usize>) =
            frame.members.iter().partition(|&&node| plan.steps[node].next.is_some());
        let conditions: Vec<usize> =
            others.iter().copied().filter(|&node| plan.nodes[node].op == "LoopCond").collect();
        let [condition] = conditions[..] else {
            return Err(invalid!("its loop needs exactly one LoopCond").into());
        };
        let is_tested = |node: usize| {
            others
                .binary_search_by_key(&plan.steps[node].position, |&other| {
                    plan.steps[other].position
                })
                .is_ok()
        };
        let tested = plan.ancestors(condition, is_tested);
        let source = |node: usize| {
            Ok(*plan.steps[node].inputs.first().ok_or_else(|| invalid!("it has no input"))?)
        };
        let first_input = |node: usize| source(node).and_then(|edge| self.result(edge));
        let bind = |items: &[Item<'b>]| {
            merges.iter().zip(items).for_each(|(&node, item)| {
                self.set(node, Some(Outcome::Computed(vec![item.clone()])))
            });
        };
        let test = |items: &[Item<'b>]| {
            bind(items);
            self.run(&tested)?;
            self.importer.tensor(&first_input(condition)?)
        };
        let body = |items: &[Item<'b>]| {
            bind(items);
            self.run(&others)?;
            merges.iter().filter_map(|&merge| plan.steps[merge].next).map(first_input).collect()
        };
        let initial = merges.iter().map(|&merge| first_input(merge)).collect::<Result<_>>()?;
        let results = self.importer.nested(|| self.importer.repeat(initial, &test, &body))?;
        frame.members.iter().for_each(|&node| self.set(node, None));

        let carried: FxHashMap<usize, Item> = merges.iter().copied().zip(results).collect();
        let outcome = |exit: usize| {
            let switch = source(exit)?.node;
            ensure!(
                plan.nodes.get(switch).is_some_and(|node| flow_op(node) == "Switch"),
                "it must read a Switch"
            );
            let result = carried.get(&source(switch)?.node);
            let result =
                result.ok_or_else(|| invalid!("its Switch must read one of the loop's Merges"))?;
            Ok::<_, Error>(Outcome::Computed(vec![result.clone()]))
        };
        for &other in &frame.exits {
            if self.outcomes.borrow()[other].is_none() {
                self.set(other, Some(outcome(other)?));
            }
        }
        outcome(exit)
    }
}

/// The reason to skip a node, from those of its sources: a dead one decides.
fn strongest<'b>(skips: impl Iterator<Item = Skip<'b>>) -> Option<Skip<'b>> {
    skips.min_by_key(|&skip| skip != Skip::Dead)
}

impl<'b> Importer<'b> {
    /// Writes out a function's body.
    pub fn call(
        &self,
        function: &'b Function<'b>,
        arguments: &[Item<'b>],
    ) -> Result<Vec<Item<'b>>> {
        let (given, taken) = (arguments.len(), function.parameters.len());
        ensure!(given == taken, "it gives {given} arguments to a function that takes {taken}");
        let fed = function.parameters.iter().copied().zip(arguments.iter().cloned()).collect();
        self.nested(|| {
            let walk = Walk::through(self, &function.plan, fed)?;
            self.last_call.set(Some((function, walk.take_notes())));
            function.results.iter().map(|&edge| walk.result(edge)).collect()
        })
    }
}
