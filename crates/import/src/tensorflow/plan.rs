//! Orders the nodes that some tensors need, and recovers the loops that Enter, Merge and Exit spell
//! out.

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::body::{Body, Edge};
use super::proto::{self, Value};
use crate::{Error, Result};

/// What one node reads.
#[derive(Clone, Default)]
pub(super) struct Step {
    pub inputs: Vec<Edge>,
    /// The nodes that only have to run first.
    pub controls: Vec<usize>,
    /// The nodes of its own frame that it waits for. A loop's first Exit waits for each Enter, and
    /// the others for it.
    pub after: Vec<usize>,
    /// For a loop's Merge, the NextIteration that feeds it, which is not among `inputs`.
    pub next: Option<usize>,
    /// For an Exit, the frame that it leaves.
    pub leaves: Option<usize>,
    /// Its place in the order of running.
    pub position: usize,
}

/// The outermost level or one loop. A loop's Enters and Exits are members of the frame around it.
#[derive(Default)]
pub(super) struct Frame {
    /// In the order that they run.
    pub members: Vec<usize>,
    pub exits: Vec<usize>,
    enters: Vec<usize>,
    parent: usize,
}

#[derive(Default)]
pub(super) struct Plan<'p> {
    pub nodes: &'p [proto::Node],
    /// A step for each node, empty unless the node is needed.
    pub steps: Vec<Step>,
    /// The outermost frame is first.
    pub frames: Vec<Frame>,
    /// The needed nodes of all frames, each after those that it reads.
    pub order: Vec<usize>,
}

/// The operator, where it does not matter whether it passes on a reference to a variable.
pub(super) fn flow_op(node: &proto::Node) -> &str {
    node.op.strip_prefix("Ref").unwrap_or(&node.op)
}

impl<'p> Plan<'p> {
    pub fn new(body: &Body<'p>, fed: &[Edge], targets: &[Edge]) -> Result<Self> {
        let steps = vec![Step::default(); body.nodes.len()];
        let frames = vec![Frame::default()];
        let mut plan = Plan { nodes: body.nodes, steps, frames, order: Vec::new() };
        let fed: FxHashSet<Edge> = fed.iter().copied().collect();
        let mut roots: Vec<usize> =
            targets.iter().filter(|edge| !fed.contains(edge)).map(|edge| edge.node).collect();
        let (mut pending, mut seen) = (roots.clone(), FxHashSet::default());
        while let Some(node) = pending.pop() {
            if seen.insert(node) {
                let step = read_step(body, &body.nodes[node], &fed)?;
                pending.extend(step.after.iter().chain(&step.next));
                roots.extend(step.next);
                plan.steps[node] = step;
            }
        }
        let order = plan.ordered(&roots)?;
        let frame_of = plan.assign_frames(&order)?;
        for (position, node) in plan.ordered(&order)?.into_iter().enumerate() {
            plan.steps[node].position = position;
            plan.frames[frame_of[node]].members.push(node);
        }
        Ok(Plan { order, ..plan })
    }

    pub fn needed_nodes(&self) -> Vec<&'p proto::Node> {
        self.frames.iter().flat_map(|frame| &frame.members).map(|&node| &self.nodes[node]).collect()
    }

    /// The nodes that `node` waits for through others that `follow` admits, in the order that they
    /// run.
    pub fn ancestors(&self, node: usize, follow: impl Fn(usize) -> bool) -> Vec<usize> {
        let (mut found, mut seen, mut pending) =
            (Vec::new(), FxHashSet::default(), self.steps[node].after.clone());
        while let Some(node) = pending.pop() {
            if follow(node) && seen.insert(node) {
                found.push(node);
                pending.extend(&self.steps[node].after);
            }
        }
        found.sort_by_key(|&node| self.steps[node].position);
        found
    }

    /// The roots and all that they wait for, each after its sources.
    fn ordered(&self, roots: &[usize]) -> Result<Vec<usize>> {
        let (mut is_open, mut is_done) =
            (vec![false; self.nodes.len()], vec![false; self.nodes.len()]);
        let mut order = Vec::new();
        let mut pending: Vec<(usize, bool)> =
            roots.iter().rev().map(|&root| (root, false)).collect();
        while let Some((node, has_sources)) = pending.pop() {
            if has_sources {
                is_done[node] = true;
                order.push(node);
            } else if !is_done[node] {
                if std::mem::replace(&mut is_open[node], true) {
                    return Err(Error::Malformed(format!(
                        "{} depends on itself",
                        self.nodes[node].label()
                    )));
                }
                pending.push((node, true));
                pending.extend(self.steps[node].after.iter().rev().map(|&source| (source, false)));
            }
        }
        Ok(order)
    }

    /// Finds the frame that each node is a member of, and makes a loop's Exits wait for its Enters.
    fn assign_frames(&mut self, order: &[usize]) -> Result<Vec<usize>> {
        let (mut member_of, mut read_in) = (vec![0; self.nodes.len()], vec![0; self.nodes.len()]);
        let mut names = IndexMap::new();
        for &index in order {
            let node = &self.nodes[index];
            let malformed = |what: &str| Error::Malformed(format!("{} {what}", node.label()));
            // A node with no sources is in the outermost frame, which a loop may read directly.
            let mut inner = self.steps[index]
                .after
                .iter()
                .map(|&source| read_in[source])
                .filter(|&frame| frame > 0);
            let frame = inner.next().unwrap_or(0);
            if inner.any(|other| other != frame) {
                return Err(malformed("reads from two different loops"));
            }
            (member_of[index], read_in[index]) = (frame, frame);
            match (flow_op(node), node.attribute("frame_name")) {
                ("Enter", Some(Value::Text(name))) => {
                    read_in[index] = *names.entry((frame, name)).or_insert_with(|| {
                        self.frames.push(Frame { parent: frame, ..Frame::default() });
                        self.frames.len() - 1
                    });
                    self.frames[read_in[index]].enters.push(index);
                }
                ("Enter", _) => return Err(malformed("names no frame")),
                ("Exit" | "NextIteration" | "LoopCond", _) if frame == 0 => {
                    return Err(malformed("is in no loop"));
                }
                ("Merge", _) if frame == 0 && self.steps[index].next.is_some() => {
                    return Err(malformed("is in no loop"));
                }
                ("Exit", _) => {
                    (member_of[index], read_in[index]) =
                        (self.frames[frame].parent, self.frames[frame].parent);
                    self.frames[frame].exits.push(index);
                    self.steps[index].leaves = Some(frame);
                }
                _ => {}
            }
        }
        for frame in &self.frames {
            if let Some((&first, others)) = frame.exits.split_first() {
                self.steps[first].after.clone_from(&frame.enters);
                others.iter().for_each(|&exit| self.steps[exit].after = vec![first]);
            }
        }
        Ok(member_of)
    }
}

fn read_step(body: &Body, node: &proto::Node, fed: &FxHashSet<Edge>) -> Result<Step> {
    // What these operators would print is never computed.
    let wanted = match node.op.as_str() {
        "Assert" | "Print" => 1,
        "PrintV2" => 0,
        _ => usize::MAX,
    };
    let mut step = Step::default();
    for name in &node.inputs {
        let control = name.strip_prefix('^');
        let missing =
            || Error::Malformed(format!("{} reads `{name}`, which nothing defines", node.label()));
        let edge = body.find(control.unwrap_or(name)).ok_or_else(missing)?;
        let is_computed = !fed.contains(&edge);
        if control.is_some() {
            step.controls.extend(is_computed.then_some(edge.node));
        } else if is_computed
            && flow_op(node) == "Merge"
            && flow_op(&body.nodes[edge.node]) == "NextIteration"
        {
            step.next = Some(edge.node);
        } else if step.inputs.len() < wanted {
            step.inputs.push(edge);
            step.after.extend(is_computed.then_some(edge.node));
        }
    }
    step.after.splice(..0, step.controls.iter().copied());
    Ok(step)
}
