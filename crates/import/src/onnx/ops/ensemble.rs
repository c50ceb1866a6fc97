//! Decision trees with ONNX's many kinds of tests, as forests that only compare integer keys.

use netkiln_graph::compose::{ordered_key, ordered_keys};
use netkiln_graph::{
    DType, Expr, Forest, Op, Reduction, Scalar, Tensor, TreeNode, ensure, invalid,
};

use crate::Result;
use crate::interface::MAX_LIST;
use crate::onnx::order::after_sources;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Test {
    AtMost,
    Below,
    AtLeast,
    Above,
    Among,
    NotAmong,
}

pub(super) struct Branch {
    pub feature: usize,
    pub test: Test,
    /// What the feature is compared with: one value, or for `Among` any number.
    pub values: Vec<f64>,
    pub holds_if_missing: bool,
    /// The nodes for when the test fails, and for when it holds.
    pub next: [usize; 2],
}

pub(super) enum Node {
    Branch(Branch),
    /// Targets and their weights.
    Leaf(Vec<(usize, f64)>),
}

pub(super) struct Ensemble {
    pub nodes: Vec<Node>,
    pub roots: Vec<usize>,
    pub targets: usize,
}

/// The targets that the leaves below a node give weights to.
#[derive(Clone, Copy, PartialEq)]
enum Scored {
    None,
    One(usize),
    Several,
}

impl Scored {
    fn with(self, other: Scored) -> Scored {
        match (self, other) {
            (Scored::None, only) | (only, Scored::None) => only,
            _ if self == other => self,
            _ => Scored::Several,
        }
    }
}

/// One forest under construction. Its first leaf has no weights.
struct Tables {
    roots: Vec<i64>,
    splits: Vec<[i64; 4]>,
    leaves: Vec<f64>,
}

impl Tables {
    /// A binary search among `cuts`. Keys up to the first go to `next[0]`, and each cut changes
    /// over to the other.
    fn search(&mut self, feature: usize, cuts: &[i64], next: [TreeNode; 2]) -> TreeNode {
        let middle = cuts.len() / 2;
        let Some(&threshold) = cuts.get(middle) else { return next[0] };
        let low = self.search(feature, &cuts[..middle], next);
        let high =
            self.search(feature, &cuts[middle + 1..], [next[(middle + 1) % 2], next[middle % 2]]);
        self.splits.push([feature as i64, threshold, low.code(), high.code()]);
        TreeNode::Split(self.splits.len() - 1)
    }
}

impl Branch {
    /// Whether the test holds for the least keys, and the keys after which its outcome changes.
    fn cuts(&self, dtype: DType) -> (bool, Vec<i64>) {
        let numbers = self.values.iter().filter(|value| !value.is_nan());
        let mut keys: Vec<i64> =
            numbers.map(|&value| ordered_key(Scalar::from_f64(dtype, value))).collect();
        keys.sort_unstable();
        keys.dedup();
        match (self.test, &keys[..]) {
            (Test::AtMost | Test::Above, &[key]) => (self.test == Test::AtMost, vec![key]),
            (Test::Below | Test::AtLeast, &[key]) => (self.test == Test::Below, vec![key - 1]),
            _ => (
                self.test == Test::NotAmong,
                keys.into_iter().flat_map(|key| [key - 1, key]).collect(),
            ),
        }
    }
}

impl Ensemble {
    /// The nodes that a root reaches, each after those below it, and what each node scores.
    fn survey(&self) -> Result<(Vec<usize>, Vec<Scored>)> {
        let below = |node: &Node| {
            if let Node::Branch(branch) = node { branch.next.to_vec() } else { Vec::new() }
        };
        let sources: Vec<Vec<usize>> = self.nodes.iter().map(below).collect();
        ensure!(
            sources.iter().flatten().chain(&self.roots).all(|&at| at < sources.len()),
            "a tree lacks a node"
        );
        let order =
            after_sources(&self.roots, &sources).map_err(|_| invalid!("a tree has a cycle"))?;
        let mut scored = vec![Scored::None; self.nodes.len()];
        for &at in &order {
            scored[at] = match &self.nodes[at] {
                Node::Branch(Branch { next, .. }) => scored[next[0]].with(scored[next[1]]),
                Node::Leaf(weights) => {
                    ensure!(
                        weights.iter().all(|weight| weight.0 < self.targets),
                        "a leaf scores no known target"
                    );
                    weights.iter().fold(Scored::None, |all, weight| all.with(Scored::One(weight.0)))
                }
            };
        }
        Ok((order, scored))
    }

    /// For f32 or f64 `[rows, features]`, the `[rows, targets]` reductions of the weights that the
    /// rows reach.
    pub fn scores<'b>(&self, x: Expr<'b>, kind: Reduction) -> Result<Expr<'b>> {
        ensure!(
            (1..=MAX_LIST).contains(&self.targets),
            "it must have from 1 to {MAX_LIST} targets"
        );
        let (b, dtype, (order, scored)) = (x.builder(), x.dtype(), self.survey()?);
        let (identity, greatest) =
            (kind.identity(DType::F64), ordered_key(Scalar::from_f64(dtype, f64::NAN)));
        let features = |&at: &usize| {
            if let Node::Branch(it) = &self.nodes[at] { it.feature.saturating_add(1) } else { 1 }
        };
        let features = order.iter().map(features).max().unwrap_or(1);
        ensure!(
            features as u64 <= x.dim(1).upper_bound() as u64,
            "a tree reads a feature that {} lacks",
            x.ty()
        );

        // Boosting gives each tree one class. A forest for each then spares the leaves the other
        // classes' zeros.
        let width = if scored.contains(&Scored::Several) { self.targets } else { 1 };
        let forest_of = |at: usize| match scored[at] {
            Scored::None => None,
            Scored::One(target) => Some(target / width),
            Scored::Several => Some(0),
        };
        let empty = |_| Tables {
            roots: Vec::new(),
            splits: Vec::new(),
            leaves: vec![identity.as_f64(); width],
        };
        let mut forests: Vec<Tables> = (0..self.targets / width).map(empty).collect();
        let (mut built, mut has_low_missing) = (vec![TreeNode::Leaf(0); self.nodes.len()], false);
        for at in order {
            let Some(tables) = forest_of(at).map(|forest| &mut forests[forest]) else { continue };
            built[at] = match &self.nodes[at] {
                Node::Leaf(weights) => {
                    b.spend_bytes(width * size_of::<f64>())?;
                    let first = tables.leaves.len();
                    tables.leaves.resize(first + width, identity.as_f64());
                    for &(target, weight) in weights {
                        let place = &mut tables.leaves[first + target % width];
                        let [old, new] = [*place, weight].map(|x| Scalar::from_f64(DType::F64, x));
                        *place = kind.binary().apply(old, new).as_f64();
                    }
                    TreeNode::Leaf(first / width)
                }
                Node::Branch(branch) => {
                    let (holds_first, mut cuts) = branch.cuts(dtype);
                    let holds_if_missing = branch.holds_if_missing || branch.test == Test::NotAmong;
                    // A missing value has the greatest key, and in a second copy of the features
                    // the least.
                    let is_low = cuts.len() % 2 == 1 && holds_if_missing == holds_first;
                    if cuts.len() % 2 == 0 && holds_if_missing != holds_first {
                        cuts.push(greatest - 1);
                    }
                    has_low_missing |= is_low;
                    let next = [holds_first, !holds_first]
                        .map(|holds| built[branch.next[usize::from(holds)]]);
                    tables.search(branch.feature + if is_low { features } else { 0 }, &cuts, next)
                }
            };
        }
        for &root in &self.roots {
            if let Some(forest) = forest_of(root) {
                forests[forest].roots.push(built[root].code());
            }
        }

        let mut keys = ordered_keys(x.narrow(1, 0, features));
        if has_low_missing {
            keys = Expr::concat(&[keys, keys.not_equal(greatest).select(keys, -greatest)], 1);
        }
        let walk = |Tables { roots, splits, leaves }: Tables| {
            let values = leaves.iter().map(|&value| Scalar::from_f64(dtype, value));
            let leaves = Tensor::from_scalars(dtype, &[leaves.len() / width, width], values);
            let splits = Tensor::from_slice(&[splits.len(), 4], splits.as_flattened());
            let forest =
                Forest::new(kind, Tensor::from_slice(&[roots.len()], &roots), splits, leaves)?;
            Ok(keys.apply(Op::Forest(forest.into())))
        };
        let scores = Expr::concat(&forests.into_iter().map(walk).collect::<Result<Vec<_>>>()?, 1);
        // A target that no leaf scores is zero.
        Ok(if kind == Reduction::Sum {
            scores
        } else {
            scores.not_equal(identity.as_f64()).select(scores, 0.0)
        })
    }
}
