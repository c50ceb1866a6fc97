//! Cuts a graph into the clusters that Netkiln compiles, and the parts between them that another
//! runtime runs.
//!
//! Each node goes to the earliest part of its kind that follows all that it reads. Parts of the two
//! kinds alternate, so there is no cycle among them, and there are as few as there can be.

use std::collections::BTreeMap;

use bytes::Bytes;
use globset::Glob;
use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::json;

use super::declared::declared;
use super::proto::{self, Node};
use super::{decode, main_graph, ops, order, tensor};
use crate::format::{self, Format};
use crate::{Error, Result, UserOperators};

/// Leaving the other runtime and coming back costs about as much as it takes to run this many light
/// nodes.
const FEWEST_LIGHT_NODES: usize = 4;

/// One of these, or of the operators whose names hold one of these, pays for a cluster by itself.
const HEAVY: &[&str] =
    &["Attention", "Conv", "Einsum", "GRU", "Gemm", "LSTM", "Loop", "MatMul", "RNN", "Scan"];

/// These cost another runtime next to nothing.
const FREE: &[&str] = &["Flatten", "Identity", "Reshape", "Shape", "Size", "Squeeze", "Unsqueeze"];

/// These give numbers whatever they read.
const GIVE_NUMBERS: &[&str] =
    &["Cast", "Equal", "RegexFullMatch", "Shape", "Size", "TfIdfVectorizer"];

/// What decides the cuts, besides the model.
#[derive(Clone, Debug, Default)]
pub struct Cuts {
    /// Globs for the names or operators of nodes that are not to be compiled.
    pub kept_out: Vec<String>,
    /// Nodes that compiling has refused, by their place in the file, and why.
    pub refused: BTreeMap<usize, String>,
    pub operators: UserOperators,
}

#[derive(Clone, Debug, Default)]
pub struct Part {
    pub is_compiled: bool,
    pub nodes: Vec<PartNode>,
    /// The places of the nodes that compute its constants. Each part that needs such a node has it.
    pub constants: Vec<usize>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct PartNode {
    /// Among the file's nodes.
    pub place: usize,
    pub name: String,
    pub operator: String,
    /// Why it is not compiled.
    pub why: Option<String>,
}

/// The parts, in the order that they run.
pub fn partition(bytes: Bytes, cuts: &Cuts) -> Result<Vec<Part>> {
    if !matches!(format::detect(&bytes)?, Format::Onnx) {
        return Err(Error::Options("only an ONNX model can fall back to ONNX Runtime".to_owned()));
    }
    let model = decode(bytes)?;
    let graph = main_graph(&model)?;
    let outputs: Vec<&str> = graph.outputs.iter().map(|output| output.name.as_str()).collect();
    let places: FxHashMap<*const Node, usize> =
        graph.nodes.iter().map(std::ptr::from_ref).zip(0..).collect();
    let scheduled = order::schedule(&graph.nodes, &outputs, &[])?.into_iter();
    let mut entries: Vec<Entry> =
        scheduled.map(|node| Entry::new(node, places[&std::ptr::from_ref(node)])).collect();
    find_obstacles(&model, graph, cuts, &mut entries)?;
    find_constants(graph, &outputs, &mut entries);
    loop {
        let stages = stages(&entries);
        let pays = |stage: &[usize]| {
            let operators = || stage.iter().map(|&at| entries[at].node.operator.as_str());
            operators().any(|operator| HEAVY.iter().any(|heavy| operator.contains(heavy)))
                || operators().filter(|operator| !FREE.contains(operator)).count()
                    >= FEWEST_LIGHT_NODES
        };
        let wasted = stages
            .iter()
            .filter(|stage| stages.len() > 1 && entries[stage[0]].why.is_none() && !pays(stage));
        let wasted: Vec<usize> = wasted.flatten().copied().collect();
        if wasted.is_empty() {
            return Ok(parts(graph, &outputs, &entries, &stages));
        }
        wasted.into_iter().for_each(|at| {
            entries[at].why = Some("its cluster is too small to pay for a call".into())
        });
    }
}

struct Entry<'m> {
    node: &'m Node,
    place: usize,
    reads: Vec<&'m str>,
    why: Option<String>,
    is_constant: bool,
}

impl<'m> Entry<'m> {
    fn new(node: &'m Node, place: usize) -> Entry<'m> {
        Entry { node, place, reads: node.reads(), why: None, is_constant: false }
    }

    fn writes(&self) -> impl Iterator<Item = &'m str> + use<'m> {
        self.node.outputs.iter().map(String::as_str).filter(|name| !name.is_empty())
    }
}

/// Whether a node's outputs hold something other than numbers, as far as its operator and
/// attributes tell.
fn gives_other_things(node: &Node, reads_other_things: bool) -> bool {
    let is_other = |code: i64| tensor::dtype(code).is_err();
    let says_so = |attribute: &proto::Attribute| match attribute.name.as_str() {
        "to" => is_other(attribute.int),
        "value" => attribute.tensor.as_ref().is_some_and(|value| is_other(value.data_type.into())),
        name => matches!(
            name,
            "value_string" | "value_strings" | "values_strings" | "classlabels_strings"
        ),
    };
    let has_numbers_for_them =
        node.attributes.iter().any(|attribute| attribute.name.starts_with("values_"));
    node.attributes.iter().any(says_so)
        || (reads_other_things
            && !has_numbers_for_them
            && !GIVE_NUMBERS.contains(&node.operator.as_str()))
}

fn find_obstacles(
    model: &proto::Model,
    graph: &proto::Graph,
    cuts: &Cuts,
    entries: &mut [Entry],
) -> Result<()> {
    let glob = |pattern: &String| Glob::new(pattern).map(|glob| glob.compile_matcher());
    let globs: Vec<_> = cuts
        .kept_out
        .iter()
        .map(glob)
        .collect::<Result<_, _>>()
        .map_err(|cause| Error::Options(cause.to_string()))?;
    let matches = |glob: &globset::GlobMatcher, node: &Node| {
        glob.is_match(node.label()) || glob.is_match(&node.operator)
    };
    if let Some(glob) =
        globs.iter().find(|glob| !entries.iter().any(|entry| matches(glob, entry.node)))
    {
        return Err(Error::Options(format!(
            "the pattern `{}` matches no node and no operator",
            glob.glob()
        )));
    }
    let typed = graph
        .inputs
        .iter()
        .chain(&graph.outputs)
        .chain(&graph.value_infos)
        .filter(|info| info.ty.is_some());
    let mut others: FxHashSet<&str> =
        typed.filter(|info| declared(info).is_err()).map(|info| &*info.name).collect();
    let stored =
        graph.initializers.iter().filter(|stored| tensor::dtype(stored.data_type.into()).is_err());
    others.extend(stored.map(|stored| &*stored.name));
    for entry in entries {
        let read = entry.reads.iter().copied().find(|name| others.contains(name));
        if gives_other_things(entry.node, read.is_some()) {
            others.extend(entry.writes());
        }
        let other = read.or_else(|| entry.writes().find(|name| others.contains(name)));
        let unsupported = match ops::check_support(model, &[entry.node], &cuts.operators) {
            Err(Error::UnsupportedOperators(missing)) => {
                Some(format!("{} is not supported", missing[0].operator))
            }
            _ => None,
        };
        let pattern = globs.iter().find(|glob| matches(glob, entry.node));
        entry.why = (pattern.map(|glob| format!("the pattern `{}` keeps it out", glob.glob())))
            .or(unsupported)
            .or(other.map(|name| format!("`{name}` is not a tensor of numbers")))
            .or(cuts.refused.get(&entry.place).cloned());
    }
    Ok(())
}

/// A constant that crossed a boundary would be an input there, and so could not be a weight or a
/// shape.
fn find_constants(graph: &proto::Graph, outputs: &[&str], entries: &mut [Entry]) {
    let mut constants: FxHashSet<&str> =
        graph.initializers.iter().map(|tensor| tensor.name.as_str()).collect();
    let outputs: FxHashSet<&str> = outputs.iter().copied().collect();
    for entry in
        entries.iter_mut().filter(|entry| entry.why.is_none() || entry.node.operator == "Constant")
    {
        let is_random = ["Random", "Bernoulli", "Multinomial", "Dropout"]
            .iter()
            .any(|it| entry.node.operator.starts_with(it));
        let is_output = entry.writes().any(|name| outputs.contains(name));
        if !is_random && !is_output && entry.reads.iter().all(|name| constants.contains(name)) {
            entry.is_constant = true;
            constants.extend(entry.writes());
        }
    }
}

/// The entries of each part. Those with even numbers are compiled, before empty ones are dropped.
fn stages(entries: &[Entry]) -> Vec<Vec<usize>> {
    let (mut stage_of, mut stages) =
        (FxHashMap::<&str, usize>::default(), Vec::<Vec<usize>>::new());
    for (at, entry) in entries.iter().enumerate().filter(|(_, entry)| !entry.is_constant) {
        let earliest =
            entry.reads.iter().filter_map(|name| stage_of.get(name).copied()).max().unwrap_or(0);
        let stage = earliest + usize::from(earliest.is_multiple_of(2) != entry.why.is_none());
        stage_of.extend(entry.writes().map(|name| (name, stage)));
        stages.resize(stages.len().max(stage + 1), Vec::new());
        stages[stage].push(at);
    }
    stages.retain(|stage| !stage.is_empty());
    stages
}

fn parts(
    graph: &proto::Graph,
    outputs: &[&str],
    entries: &[Entry],
    stages: &[Vec<usize>],
) -> Vec<Part> {
    let stored: FxHashSet<&str> =
        graph.initializers.iter().map(|tensor| tensor.name.as_str()).collect();
    let constants = entries.iter().enumerate().filter(|(_, entry)| entry.is_constant);
    let constants: FxHashMap<&str, usize> =
        constants.flat_map(|(at, it)| it.writes().map(move |name| (name, at))).collect();
    let mut wanted: FxHashSet<&str> = outputs.iter().copied().collect();
    let mut parts = Vec::new();
    for stage in stages.iter().rev() {
        let members = || stage.iter().map(|&at| &entries[at]);
        let own: FxHashSet<&str> = members().flat_map(Entry::writes).collect();
        let mut read: IndexSet<&str> =
            members().flat_map(|entry| entry.reads.iter().copied()).collect();
        let (mut needed, mut next) = (Vec::new(), 0);
        while let Some(name) = read.get_index(next) {
            if let Some(&at) = constants.get(name) {
                needed.push(at);
                read.extend(&entries[at].reads);
            }
            next += 1;
        }
        needed.sort_unstable();
        needed.dedup();
        read.retain(|name| {
            !own.contains(name) && !stored.contains(name) && !constants.contains_key(name)
        });
        let node = |Entry { node, place, why, .. }: &Entry| PartNode {
            place: *place,
            name: node.label().to_owned(),
            operator: node.operator.clone(),
            why: why.clone(),
        };
        parts.push(Part {
            is_compiled: entries[stage[0]].why.is_none(),
            nodes: members().map(node).collect(),
            constants: needed.into_iter().map(|at| entries[at].place).collect(),
            inputs: read.iter().map(|&name| name.to_owned()).collect(),
            outputs: members()
                .flat_map(Entry::writes)
                .filter(|name| wanted.contains(name))
                .map(str::to_owned)
                .collect(),
        });
        wanted.extend(read);
    }
    parts.reverse();
    parts
}

impl Part {
    pub fn as_json(&self) -> serde_json::Value {
        let node = |it: &PartNode| {
            json!({
                "place": it.place, "name": it.name, "operator": it.operator, "why": it.why,
            })
        };
        json!({
            "compiled": self.is_compiled,
            "nodes": self.nodes.iter().map(node).collect::<Vec<_>>(),
            "constants": self.constants,
            "inputs": self.inputs,
            "outputs": self.outputs,
        })
    }
}
