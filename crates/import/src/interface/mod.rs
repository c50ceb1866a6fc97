//! What every importer does with the user's options: declares inputs, and learns the values that
//! decide shapes.

mod inputs;
mod state;
mod watched;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use netkiln_graph::{
    Builder, DType, Dim, Expr, Model, Op, Port, Symbol, Tensor, Value, compose, did_you_mean,
    ensure,
};
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use inputs::DeclaredInput;

use crate::file::Files;
use crate::{Error, FileNode, Options, Result};

/// A sample is frozen to settle a size only if it has at most this many elements; a larger one is
/// data.
const MAX_FROZEN_ELEMENTS: usize = 64;

/// The most entries in a list of sizes that the data decides: the pads of a tensor of the highest
/// rank.
const MAX_COMPUTED_SIZES: usize = 2 * netkiln_graph::MAX_RANK;

/// The most elements of a constant that is read as a list of sizes, axes or the like, and the most
/// parts of a split.
pub(crate) const MAX_LIST: usize = 1 << 16;

/// Reading this many bytes of a node costs as much as adding a node.
const BYTES_PER_STEP: usize = 256;

/// One attempt at translating a model.
pub(crate) struct Interface<'a> {
    pub builder: Builder,
    pub options: &'a Options,
    files: &'a Files,
    /// The samples that have become constants.
    frozen: &'a BTreeSet<String>,
    /// What earlier attempts found that dimensions without bounds must be at least.
    minimums: &'a BTreeMap<String, i64>,
    input_names: RefCell<FxHashMap<Value, String>>,
    /// The names of dimensions that the inputs mention.
    dimension_names: RefCell<BTreeSet<String>>,
    /// Those of them that have no bound.
    open_dims: RefCell<FxHashMap<String, Symbol>>,
    states: RefCell<Vec<state::StateInput>>,
    watched: RefCell<watched::Watched>,
    file_nodes: RefCell<Vec<FileNode>>,
}

/// How often a translation is repeated for higher minimums. The second time nearly always finds
/// none.
const MAX_RAISES: usize = 3;

/// Runs a translation, again with more samples frozen each time that it needs their values, and
/// again when it has found that a dimension needs a minimum.
pub(crate) fn translate<T>(
    options: &Options,
    files: &Files,
    attempt: impl Fn(&Interface) -> Result<T>,
) -> Result<T> {
    let (mut frozen, mut minimums, mut raises) = (BTreeSet::new(), BTreeMap::new(), 0);
    loop {
        let interface = Interface {
            builder: Builder::new(),
            options,
            files,
            frozen: &frozen,
            minimums: &minimums,
            input_names: RefCell::default(),
            dimension_names: RefCell::default(),
            open_dims: RefCell::default(),
            states: RefCell::default(),
            watched: RefCell::default(),
            file_nodes: RefCell::default(),
        };
        interface.count_node(0)?;
        for (name, bounds) in &options.dims {
            interface.builder.set_bounds(name, *bounds.start(), *bounds.end());
        }
        let (result, needed) = (attempt(&interface), interface.builder.needed_minimums());
        if !needed.is_empty() && raises < MAX_RAISES {
            minimums.extend(needed);
            raises += 1;
            continue;
        }
        let error = match result {
            Ok(model) => {
                options
                    .wiring
                    .iter()
                    .for_each(|wiring| _ = wiring.replace(interface.file_nodes.take()));
                return Ok(model);
            }
            Err(error) => error,
        };
        match error.root() {
            Error::NotConstant { inputs, .. } if interface.has_samples_for(inputs) => {
                frozen.extend(inputs.clone())
            }
            _ => return Err(error),
        }
    }
}

impl Interface<'_> {
    /// Counts a node that takes `bytes` to describe. Functions and bodies are translated wherever
    /// they are called, so a small file could otherwise make any amount of work.
    pub fn count_node(&self, bytes: usize) -> Result<()> {
        let given = self.options.consts.values().map(|tensor| tensor.raw().len());
        self.builder.allow_for(given.fold(self.files.size(), usize::saturating_add));
        Ok(self.builder.spend_steps(1 + bytes / BYTES_PER_STEP)?)
    }

    /// Keeps nodes of the main graph, if those are wanted.
    pub fn note_nodes<I: IntoIterator<Item = FileNode>>(&self, nodes: impl FnOnce() -> I) {
        if self.options.wiring.is_some() {
            self.file_nodes.borrow_mut().extend(nodes());
        }
    }

    fn has_samples_for(&self, inputs: &[String]) -> bool {
        !inputs.is_empty() && inputs.iter().all(|input| self.options.samples.contains_key(input))
    }

    /// The inputs whose values `x` is computed from. Absent if anything else bears on it, or
    /// `admits` refuses a step.
    fn deciding_inputs(&self, x: Expr, admits: impl Fn(Expr) -> bool) -> Option<Vec<String>> {
        let mut inputs = BTreeSet::new();
        let (mut pending, mut seen) = (vec![x.value()], FxHashSet::default());
        while let Some(value) = pending.pop() {
            match Some(self.builder.expr(value)).filter(|&step| admits(step))?.node() {
                Some(node) => {
                    pending.extend(node.inputs.iter().filter(|&&input| seen.insert(input)))
                }
                None => _ = inputs.insert(self.input_names.borrow().get(&value)?.clone()),
            }
        }
        Some(inputs.into_iter().collect())
    }

    /// Whether `x` is known before any data is.
    pub fn follows_from_sizes(&self, x: Expr) -> bool {
        self.deciding_inputs(x, |_| true).is_some_and(|inputs| inputs.is_empty())
    }

    /// The value of something that only a constant can be, such as an axis.
    pub fn constant(&self, x: Expr, what: &str) -> Result<Tensor> {
        self.builder.check()?;
        let inputs = || self.deciding_inputs(x, |_| true).unwrap_or_default();
        x.as_constant()
            .ok_or_else(|| Error::NotConstant { what: what.to_owned(), inputs: inputs() })
    }

    /// Asks for a new attempt if small samples would make `x` a constant, by no more than light
    /// arithmetic.
    pub fn prefer_constant(&self, x: Expr, what: &str) -> Result<()> {
        self.builder.check()?;
        let is_small = |count: i64| count <= MAX_FROZEN_ELEMENTS as i64;
        // The search may cover the whole graph, for each size that the data decides, so it is not
        // begun in vain.
        if !self.options.samples.values().any(|sample| is_small(sample.len() as i64)) {
            return Ok(());
        }
        let is_light = |step: Expr| match step.node() {
            Some(node) => !matches!(
                node.op,
                Op::MatMul | Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Seed
            ),
            None => is_small(step.element_count().upper_bound()),
        };
        match self.deciding_inputs(x, is_light).filter(|inputs| self.has_samples_for(inputs)) {
            Some(inputs) => Err(Error::NotConstant { what: what.to_owned(), inputs }),
            None => Ok(()),
        }
    }

    /// An integer tensor's elements as sizes of at least `min`. Those that the data decides are
    /// named for `role`.
    pub fn sizes(&self, x: Expr, role: &str, min: i64) -> Result<Vec<Dim>> {
        let x = x.cast(DType::I64).flatten();
        if let Some(known) = x.as_dims() {
            return Ok(known);
        }
        self.prefer_constant(x, role)?;
        let count = x
            .dim(0)
            .as_usize()
            .filter(|&count| count <= MAX_COMPUTED_SIZES || x.as_constant().is_some());
        let count = count.filter(|&count| count <= MAX_LIST);
        let count =
            count.ok_or_else(|| Error::Unsupported(format!("a {role} of type {}", x.ty())))?;
        let role = |index| if count == 1 { role.to_owned() } else { format!("{role}{index}") };
        (0..count)
            .map(|index| Ok(self.builder.size(element(x, index), &role(index), min)?))
            .collect()
    }

    /// A single size, as [`Interface::sizes`] finds it.
    pub fn size(&self, x: Expr, role: &str) -> Result<Dim> {
        let mut sizes = self.sizes(x, role, 0)?;
        ensure!(sizes.len() == 1, "the {role} must be one number, not {}", x.ty());
        Ok(sizes.swap_remove(0))
    }

    /// One past the most that `extent` can be. A computed index that is limited to this has a
    /// bound, and acts the same.
    pub fn reach(&self, extent: &Dim) -> Dim {
        if extent.is_unbounded() {
            self.builder.ceiling(extent) + 1
        } else {
            (extent.upper_bound() + 1).into()
        }
    }

    /// `start, start + step, ..`, short of `limit`.
    pub fn range<'b>(&self, start: Expr<'b>, limit: Expr<'b>, step: Expr<'b>) -> Result<Expr<'b>> {
        let [start, limit, step] = [start, limit, step].map(|x| x.reshape(&[]));
        let is = |x: Expr, value: f64| x.as_splat().is_some_and(|x| x.as_f64() == value);
        ensure!(!is(step, 0.0), "its step is zero");
        let length = self.size(compose::range_length(start, limit, step), "length")?;
        let counted = start.builder().iota(length).cast(start.widen().dtype());
        let values = if is(start, 0.0) && is(step, 1.0) {
            counted
        } else {
            counted * step.widen() + start.widen()
        };
        Ok(values.cast(start.dtype()))
    }

    /// Ends a model that has no variables of its own.
    pub fn finish<'b>(&'b self, outputs: Vec<(Port, Expr<'b>)>) -> Result<Model> {
        self.finish_with_state(outputs, &[])
    }

    /// Ends the model, after checking that each `--dim` named something.
    ///
    /// `next_values` has an entry for each variable that the importer added, in order.
    pub fn finish_with_state<'b>(
        &'b self,
        mut outputs: Vec<(Port, Expr<'b>)>,
        next_values: &[Expr<'b>],
    ) -> Result<Model> {
        let mut next_values = next_values.to_vec();
        self.close_states(&mut outputs, &mut next_values)?;
        self.close_weights(&mut next_values);
        let names = self.dimension_names.borrow();
        match self
            .options
            .dims
            .keys()
            .find(|&name| !names.contains(name) && !self.builder.has_symbol(name))
        {
            Some(name) => Err(Error::Options(format!(
                "--dim names `{name}`, which is no dimension of the model; its inputs have {}{}",
                listed(names.iter()),
                did_you_mean(name, names.iter())
            ))),
            None => Ok(self.builder.finish(outputs, &next_values)?),
        }
    }
}

/// One element of a vector. It looks through a concatenation, where known sizes often stand beside
/// a computed one.
pub(crate) fn element(vector: Expr, index: usize) -> Expr {
    let mut start = 0;
    for &part in vector
        .node()
        .iter()
        .filter(|node| matches!(node.op, Op::Concat { .. }))
        .flat_map(|node| &node.inputs)
    {
        let part = vector.builder().expr(part);
        let Some(length) = part.dim(0).as_usize() else { break };
        if index < start + length {
            return part.at(0, index - start);
        }
        start += length;
    }
    vector.at(0, index)
}

/// Names for a message.
pub(crate) fn listed(names: impl Iterator<Item = impl std::fmt::Display>) -> String {
    let names: Vec<String> = names.map(|name| format!("`{name}`")).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}
