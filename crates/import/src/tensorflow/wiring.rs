//! The nodes of a graph as the file joins them, with each call replaced by its function's nodes.
//! A SavedModel's main graph is often no more than one call.

use netkiln_graph::Type;
use rustc_hash::FxHashMap;

use super::body::Edge;
use super::plan::Plan;
use super::program::Function;
use crate::FileNode;

/// What translating a node showed of it.
pub(super) struct Note<'b> {
    /// That of its first output.
    pub ty: Option<Type>,
    pub is_constant: bool,
    /// Whether the data decides if it runs. Even a constant then links a predicate to its Merge.
    pub is_steered: bool,
    /// The variable that its first output stands for.
    pub variable: Option<&'b str>,
    /// If it is a plain call.
    pub callee: Option<Callee<'b>>,
}

/// By the node's index. One on a side that is never taken has none.
pub(super) type Notes<'b> = FxHashMap<usize, Note<'b>>;

pub(super) type Callee<'b> = (&'b Function<'b>, Notes<'b>);

/// Where the value on an edge comes from.
#[derive(Clone)]
enum Source {
    /// An input or a variable, by the model's name for it.
    Port(String),
    /// By its place among those listed.
    Node(usize),
}

/// `lent` has the inputs that stand for variables, by the variables' names.
pub(super) fn file_nodes(
    (plan, notes): (&Plan, &Notes),
    inputs: &[(String, Edge)],
    outputs: &[(String, Edge)],
    lent: FxHashMap<&str, &str>,
) -> Vec<FileNode> {
    let mut list = List { nodes: Vec::new(), lent };
    let fed = inputs.iter().map(|(name, edge)| (*edge, Source::Port(name.clone())));
    let edges = Vec::from_iter(outputs.iter().map(|output| output.1));
    for ((name, _), source) in outputs.iter().zip(list.add(plan, notes, fed.collect(), &edges)) {
        if let Some(Source::Node(place)) = source {
            list.nodes[place].outputs.push(name.clone());
        }
    }
    list.nodes
}

struct List<'a> {
    nodes: Vec<FileNode>,
    lent: FxHashMap<&'a str, &'a str>,
}

impl List<'_> {
    /// Lists the nodes of a graph or a function, and gives the sources of its `results`.
    fn add(
        &mut self,
        plan: &Plan,
        notes: &Notes,
        mut edges: FxHashMap<Edge, Source>,
        results: &[Edge],
    ) -> Vec<Option<Source>> {
        let mut listed = FxHashMap::<usize, Source>::default();
        for (index, note) in plan.order.iter().filter_map(|&at| Some((at, notes.get(&at)?))) {
            let sources = sources_of(&plan.steps[index].inputs, &edges, &listed);
            if let Some((function, notes)) = &note.callee {
                let given = function.parameters.iter().zip(sources);
                let fed = given.filter_map(|(&edge, source)| Some((edge, source?))).collect();
                let results = self.add(&function.plan, notes, fed, &function.results);
                for (port, source) in results.into_iter().enumerate() {
                    if let Some(source) = source {
                        edges.entry(Edge { node: index, port }).or_insert(source);
                    }
                }
                continue;
            }
            let (node, place) = (&plan.nodes[index], self.nodes.len());
            // Such a node only names its variable, or only orders other nodes.
            let is_idle = sources.is_empty() && (note.variable.is_some() || node.op == "NoOp");
            let source = match note.variable.filter(|_| is_idle) {
                Some(name) => Source::Port(self.lent.get(name).unwrap_or(&name).to_string()),
                None => Source::Node(place),
            };
            listed.insert(index, source);
            self.nodes.push(FileNode {
                name: node.name.clone(),
                operator: node.op.clone(),
                reads: sources.into_iter().flatten().map(Source::tensor_name).collect(),
                reads_back: None,
                writes: vec![Source::Node(place).tensor_name()],
                outputs: Vec::new(),
                ty: note.ty.clone(),
                is_constant: (note.is_constant && !note.is_steered) || is_idle,
            });
        }
        for (&index, source) in &listed {
            if let (Source::Node(place), Some(next)) = (source, plan.steps[index].next) {
                self.nodes[*place].reads_back = listed.get(&next).cloned().map(Source::tensor_name);
            }
        }
        sources_of(results, &edges, &listed)
    }
}

/// An edge that is fed, or that leaves a call, has its own source. Any other has that of its node.
fn sources_of(
    wanted: &[Edge],
    edges: &FxHashMap<Edge, Source>,
    nodes: &FxHashMap<usize, Source>,
) -> Vec<Option<Source>> {
    wanted.iter().map(|edge| edges.get(edge).or(nodes.get(&edge.node)).cloned()).collect()
}

impl Source {
    /// The names of nodes repeat from function to function, so they cannot serve.
    fn tensor_name(self) -> String {
        match self {
            Source::Port(name) => name,
            Source::Node(place) => format!("\0{place}"),
        }
    }
}
