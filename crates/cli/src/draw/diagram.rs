//! What is drawn: boxes in the order that they run, and arrows between them.

use std::collections::{BTreeMap, BTreeSet};

use netkiln_driver::{Port, Signature, StepInfo, Storage};
use netkiln_graph::{Graph, Model, Node, Op};
use netkiln_import::FileNode;

use crate::steps::{kernel_kind, layer_name};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// An input, an output or a variable.
    Port,
    Work,
}

pub struct Shape {
    pub role: Role,
    pub name: String,
    pub detail: String,
    /// What a pointer that rests on it shows.
    pub note: String,
    /// From 0 to 1, in a profile.
    pub heat: Option<f64>,
    /// The shapes that have an arrow to it. They all come earlier.
    pub sources: BTreeSet<usize>,
}

#[derive(Default)]
pub struct Diagram {
    pub shapes: Vec<Shape>,
    /// The arrows from the end of a loop to its head, which take no part in the layout.
    pub back_edges: Vec<(usize, usize)>,
}

impl Diagram {
    fn add(&mut self, role: Role, name: &str, detail: String, sources: BTreeSet<usize>) -> usize {
        let note = format!("{name}: {detail}");
        self.shapes.push(Shape { role, name: name.to_owned(), detail, note, heat: None, sources });
        self.shapes.len() - 1
    }

    fn add_port(&mut self, port: &Port, sources: BTreeSet<usize>) -> usize {
        self.add(Role::Port, &port.name, port.type_text(), sources)
    }

    /// Each arrow, as the positions of its ends.
    pub fn arrows(&self) -> impl Iterator<Item = (usize, usize)> {
        self.shapes
            .iter()
            .enumerate()
            .flat_map(|(to, shape)| shape.sources.iter().map(move |&from| (from, to)))
    }

    /// A box for each node that is not a constant, and an arrow for each of the file's own edges
    /// between them. `None` unless these nodes give every output, as they do not give a gradient.
    pub fn of_file(nodes: &[FileNode], model: &Model, signature: &Signature) -> Option<Diagram> {
        let (mut diagram, mut makers) =
            (Diagram::default(), BTreeMap::<&str, Option<usize>>::new());
        for port in &signature.inputs {
            makers.insert(&port.name, Some(diagram.add_port(port, BTreeSet::new())));
        }
        for (variable, &param) in
            model.variables.iter().zip(&model.graph.params[signature.inputs.len()..])
        {
            let detail = format!("variable {}", model.type_of(param));
            makers.insert(
                &variable.name,
                Some(diagram.add(Role::Port, &variable.name, detail, BTreeSet::new())),
            );
        }
        let (mut outputs, mut heads) = (BTreeMap::new(), Vec::new());
        for node in nodes {
            let sources =
                node.reads.iter().filter_map(|name| *makers.get(name.as_str())?).collect();
            let detail = node
                .ty
                .iter()
                .fold(node.operator.clone(), |operator, ty| format!("{operator} {ty}"));
            let shape =
                (!node.is_constant).then(|| diagram.add(Role::Work, &node.name, detail, sources));
            makers.extend(node.writes.iter().map(|name| (name.as_str(), shape)));
            outputs.extend(node.outputs.iter().map(|name| (name.as_str(), shape)));
            heads.extend(node.reads_back.as_deref().zip(shape));
        }
        diagram.back_edges = heads
            .into_iter()
            .filter_map(|(end, head)| Some(((*makers.get(end)?)?, head)))
            .collect();
        for port in &signature.outputs {
            let maker = outputs.get(port.name.as_str()).or(makers.get(port.name.as_str()))?;
            diagram.add_port(port, maker.iter().copied().collect());
        }
        (!nodes.is_empty()).then_some(diagram)
    }

    /// The same from the imported graph, whose nodes are gathered by the source nodes that they
    /// came from.
    pub fn of_nodes(model: &Model, signature: &Signature) -> Diagram {
        let makers = vec![BTreeSet::new(); model.value_count()];
        let mut walk = Walk { model, diagram: Diagram::default(), makers, boxes: BTreeMap::new() };
        for (index, &param) in model.graph.params.iter().enumerate() {
            let shape = match signature.inputs.get(index) {
                Some(port) => walk.diagram.add_port(port, BTreeSet::new()),
                None => {
                    let name = &model.variables[index - signature.inputs.len()].name;
                    walk.diagram.add(
                        Role::Port,
                        name,
                        format!("variable {}", model.type_of(param)),
                        BTreeSet::new(),
                    )
                }
            };
            walk.makers[param.index()].insert(shape);
        }
        walk.region(&model.graph);
        for (port, result) in signature.outputs.iter().zip(&model.graph.results) {
            walk.diagram.add_port(port, walk.makers[result.index()].clone());
        }
        walk.diagram
    }

    /// After fusion: the inputs, then a box for each step, and then the outputs.
    pub fn of_steps<'a>(
        steps: impl IntoIterator<Item = &'a StepInfo>,
        signature: &Signature,
    ) -> Diagram {
        let (mut diagram, mut writers) =
            (Diagram::default(), BTreeMap::<Storage, BTreeSet<usize>>::new());
        for (index, port) in signature.inputs.iter().enumerate() {
            writers.insert(Storage::Input(index), [diagram.add_port(port, BTreeSet::new())].into());
        }
        for step in steps {
            let sources =
                step.reads.iter().filter_map(|read| writers.get(read)).flatten().copied().collect();
            let operators: Vec<&str> =
                step.origin.sources().iter().map(|source| &*source.operator).collect();
            let detail = format!("{}: {}", kernel_kind(step), operators.join(" + "));
            let name = layer_name(step);
            let shape = diagram.add(
                Role::Work,
                name,
                detail.trim_end_matches([':', ' ']).to_owned(),
                sources,
            );
            diagram.shapes[shape].note = format!("{}: {}", step.origin, step.description);
            step.writes
                .iter()
                .for_each(|&written| _ = writers.entry(written).or_default().insert(shape));
        }
        for (index, port) in signature.outputs.iter().enumerate() {
            diagram.add_port(port, writers.remove(&Storage::Output(index)).unwrap_or_default());
        }
        diagram
    }
}

struct Walk<'a> {
    model: &'a Model,
    diagram: Diagram,
    /// For each value, the shapes that it comes from.
    makers: Vec<BTreeSet<usize>>,
    /// By the name of the source node.
    boxes: BTreeMap<&'a str, usize>,
}

impl<'a> Walk<'a> {
    fn region(&mut self, graph: &'a Graph) {
        for node in graph
            .nodes
            .iter()
            .filter(|node| !matches!(node.op, Op::Constant(_) | Op::Encoded(_) | Op::Dims { .. }))
        {
            let shape = self.shape_for(node);
            let read = node.inputs.iter().flat_map(|input| &self.makers[input.index()]);
            self.diagram.shapes[shape].sources.extend(read.filter(|&&maker| maker < shape));
            let mut makers = BTreeSet::new();
            for region in node.op.regions() {
                region.params.iter().for_each(|param| self.makers[param.index()] = [shape].into());
                self.region(region);
                makers
                    .extend(region.results.iter().flat_map(|result| &self.makers[result.index()]));
            }
            makers.insert(shape);
            node.outputs.iter().for_each(|output| self.makers[output.index()] = makers.clone());
        }
    }

    /// The ops that one source node became share a box, which shows the type of the last.
    fn shape_for(&mut self, node: &'a Node) -> usize {
        let source = node.origin.sources().first();
        let (name, operator) = source
            .map_or((node.op.name(), node.op.name()), |source| (&source.name, &source.operator));
        let mut add = || self.diagram.add(Role::Work, name, String::new(), BTreeSet::new());
        let index =
            if source.is_some() { *self.boxes.entry(name).or_insert_with(add) } else { add() };
        let ty = node
            .outputs
            .first()
            .map(|&output| format!(" {}", self.model.type_of(output)))
            .unwrap_or_default();
        let shape = &mut self.diagram.shapes[index];
        (shape.detail, shape.note) = (format!("{operator}{ty}"), format!("{name}: {operator}{ty}"));
        index
    }
}
