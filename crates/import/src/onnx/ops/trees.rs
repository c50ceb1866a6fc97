//! The three operators for ensembles of decision trees, and how each lists its nodes.

use indexmap::IndexMap;
use netkiln_graph::{DType, Expr, Reduction, ensure, invalid};
use rustc_hash::FxHashMap;

use super::classical::{Labels, Transform, most_likely};
use super::ensemble::{Branch, Ensemble, Node, Test};
use super::{Call, Item, Operator, items, one};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    one("TreeEnsemble", 5, ensemble),
    items("TreeEnsembleClassifier", 1, classify),
    one("TreeEnsembleRegressor", 1, regress),
];

/// In the order of their numbers.
const TESTS: [(&str, Test); 7] = [
    ("BRANCH_LEQ", Test::AtMost),
    ("BRANCH_LT", Test::Below),
    ("BRANCH_GTE", Test::AtLeast),
    ("BRANCH_GT", Test::Above),
    ("BRANCH_EQ", Test::Among),
    ("BRANCH_NEQ", Test::NotAmong),
    ("BRANCH_MEMBER", Test::Among),
];
const MEMBER: usize = 6;

/// In the order of their numbers. `None` is the mean.
const AGGREGATES: [(&str, Option<Reduction>); 4] = [
    ("AVERAGE", None),
    ("SUM", Some(Reduction::Sum)),
    ("MIN", Some(Reduction::Min)),
    ("MAX", Some(Reduction::Max)),
];

fn tensor_values(n: &Call, name: &str) -> Result<Option<Vec<f64>>> {
    Ok(n.tensor(name)?.map(|tensor| tensor.to_f64s()))
}

/// A list of floats, or the tensor that may hold them in double precision.
fn reals(n: &Call, name: &str) -> Result<Vec<f64>> {
    let listed = n.floats(name).unwrap_or_default().iter().map(|&x| x.into());
    Ok(tensor_values(n, &format!("{name}_as_tensor"))?.unwrap_or_else(|| listed.collect()))
}

fn ints<'b>(n: &Call<'_, 'b>, name: &str, count: usize) -> Result<&'b [i64]> {
    let list = n.ints(name).unwrap_or_default();
    ensure!(list.len() == count, "its `{name}` has {} entries, not {count}", list.len());
    Ok(list)
}

/// A negative number becomes one that nothing has, and is refused with the others.
fn index(number: i64) -> usize {
    number.try_into().unwrap_or(usize::MAX / 2)
}

fn holds_if_missing(n: &Call, node: usize) -> bool {
    n.ints("nodes_missing_value_tracks_true")
        .and_then(|all| all.get(node))
        .is_some_and(|&holds| holds != 0)
}

fn aggregated<'b>(n: &Call<'_, 'b>, trees: &Ensemble, kind: Option<Reduction>) -> Result<Expr<'b>> {
    // These are hints about speed.
    n.ignore(&["nodes_hitrates", "nodes_hitrates_as_tensor"]);
    let x = n.input(0)?.with_rank(2);
    let scores = trees.scores(
        if x.dtype() == DType::F64 { x } else { x.cast(DType::F32) },
        kind.unwrap_or(Reduction::Sum),
    )?;
    Ok(if kind.is_some() { scores } else { scores / trees.roots.len() as f64 })
}

fn ensemble<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let values = |name| tensor_values(n, name).map(Option::unwrap_or_default);
    let (modes, splits, weights) =
        (values("nodes_modes")?, values("nodes_splits")?, values("leaf_weights")?);
    let (count, members) = (modes.len(), values("membership_values")?);
    ensure!(splits.len() == count, "its nodes_splits and nodes_modes differ in length");
    let side = |ids, leaves| Ok::<_, Error>((ints(n, ids, count)?, ints(n, leaves, count)?));
    let sides = [
        side("nodes_falsenodeids", "nodes_falseleafs")?,
        side("nodes_truenodeids", "nodes_trueleafs")?,
    ];
    let (mut sets, mut nodes) = (members.split(|member| member.is_nan()), Vec::new());
    for (at, &feature) in ints(n, "nodes_featureids", count)?.iter().enumerate() {
        let mode = modes[at] as usize;
        let test =
            TESTS.get(mode).ok_or_else(|| Error::Unsupported(format!("the node mode {mode}")))?.1;
        let values = if mode == MEMBER { sets.next() } else { Some(&splits[at..=at]) };
        let values =
            values.ok_or_else(|| invalid!("its membership_values has too few sets"))?.to_vec();
        let next = sides.map(|(ids, leaves)| {
            index(ids[at]).saturating_add(if leaves[at] != 0 { count } else { 0 })
        });
        let holds_if_missing = holds_if_missing(n, at);
        nodes.push(Node::Branch(Branch {
            feature: index(feature),
            test,
            values,
            holds_if_missing,
            next,
        }));
    }
    let leaves = ints(n, "leaf_targetids", weights.len())?.iter().zip(weights);
    nodes.extend(leaves.map(|(&target, weight)| Node::Leaf(vec![(index(target), weight)])));
    let roots = n.required("tree_roots", Call::ints)?.iter().map(|&root| index(root)).collect();
    let kind = AGGREGATES
        .get(n.count("aggregate_function", 1)?)
        .ok_or_else(|| invalid!("it has no such aggregate"))?
        .1;
    let scores =
        aggregated(n, &Ensemble { nodes, roots, targets: n.count("n_targets", 1)? }, kind)?;
    Ok(Transform::numbered(n)?.apply(scores).cast(n.input(0)?.dtype()))
}

/// The trees of the two older operators. `prefix` begins the names of the leaves' attributes.
fn listed_trees(n: &Call, prefix: &str, targets: usize) -> Result<Ensemble> {
    let (modes, thresholds) = (n.required("nodes_modes", Call::texts)?, reals(n, "nodes_values")?);
    ensure!(thresholds.len() == modes.len(), "its nodes_values and nodes_modes differ in length");
    let list = |name| ints(n, name, modes.len());
    let (trees, features) = (list("nodes_treeids")?, list("nodes_featureids")?);
    let sides = [list("nodes_falsenodeids")?, list("nodes_truenodeids")?];
    let places: FxHashMap<_, usize> = trees.iter().zip(list("nodes_nodeids")?).zip(0..).collect();
    let find = |tree: i64, node: i64| {
        places
            .get(&(&tree, &node))
            .copied()
            .ok_or_else(|| invalid!("tree {tree} has no node {node}"))
    };
    let (mut nodes, mut roots) = (Vec::new(), IndexMap::new());
    for (at, mode) in modes.iter().enumerate() {
        roots.entry(trees[at]).or_insert(at);
        nodes.push(match TESTS.iter().find(|(name, _)| mode == name.as_bytes()) {
            Some(&(_, test)) => Node::Branch(Branch {
                feature: index(features[at]),
                test,
                values: vec![thresholds[at]],
                holds_if_missing: holds_if_missing(n, at),
                next: [find(trees[at], sides[0][at])?, find(trees[at], sides[1][at])?],
            }),
            None if mode == "LEAF" => Node::Leaf(Vec::new()),
            None => {
                return Err(Error::Unsupported(format!("the node mode {}", mode.escape_ascii())));
            }
        });
    }
    let weights = reals(n, &format!("{prefix}_weights"))?;
    let list = |name| ints(n, &format!("{prefix}_{name}"), weights.len());
    let (trees, leaves, ids) = (list("treeids")?, list("nodeids")?, list("ids")?);
    for (at, &weight) in weights.iter().enumerate() {
        // Old converters also wrote weights for branches, which no runtime reads.
        if let Node::Leaf(own) = &mut nodes[find(trees[at], leaves[at])?] {
            own.push((index(ids[at]), weight));
        }
    }
    Ok(Ensemble { nodes, roots: roots.into_values().collect(), targets })
}

fn with_base<'b>(n: &Call<'_, 'b>, scores: Expr<'b>) -> Result<Expr<'b>> {
    let base = reals(n, "base_values")?;
    let sum = if base.is_empty() { scores } else { scores + n.vector(&base).cast(scores.dtype()) };
    Ok(sum.with_extents(&scores.shape()))
}

fn regress<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let kind = n.choice("aggregate_function", &[&AGGREGATES[1..], &AGGREGATES[..1]].concat())?;
    let scores = aggregated(n, &listed_trees(n, "target", n.count("n_targets", 1)?)?, kind)?;
    Ok(Transform::named(n)?.apply(with_base(n, scores)?).cast(DType::F32))
}

fn classify<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let (labels, transform) = (Labels::of(n, "classlabels_int64s")?, Transform::named(n)?);
    let ids = n.ints("class_ids").unwrap_or_default();
    let only_class =
        ids.first().filter(|&first| labels.count() == 2 && ids.iter().all(|id| id == first));
    let Some(&class) =
        only_class.filter(|_| reals(n, "base_values").is_ok_and(|base| base.len() < 2))
    else {
        if only_class.is_some() {
            return Err(Error::Unsupported(
                "two base_values where the leaves score only one of two classes".into(),
            ));
        }
        let scores = with_base(
            n,
            aggregated(n, &listed_trees(n, "class", labels.count())?, Some(Reduction::Sum))?,
        )?;
        return Ok(vec![
            labels.at(n, most_likely(scores)),
            Item::Tensor(transform.apply(scores).cast(DType::F32)),
        ]);
    };
    // The one score is the second class's. As in ONNX Runtime, it is a probability unless some
    // weight is negative.
    let column = index(class).min(1);
    let sums = aggregated(n, &listed_trees(n, "class", column + 1)?, Some(Reduction::Sum))?;
    let score = with_base(n, sums.narrow(1, column, 1))?;
    let is_probability = reals(n, "class_weights")?.iter().all(|&weight| weight >= 0.0);
    let chosen =
        score.greater(if is_probability { 0.5 } else { 0.0 }).squeeze(&[1]).cast(DType::I64);
    let beside = |first: Expr<'b>| Expr::concat(&[first, score], 1);
    let scores = match transform {
        _ if column == 1 => transform.apply(beside(score.like(0.0).broadcast_to(&score.shape()))),
        Transform::Logistic => beside(-score).sigmoid(),
        Transform::Probit => {
            return Err(Error::Unsupported("PROBIT of one score for two classes".into()));
        }
        _ if is_probability => beside(score.like(1.0) - score),
        _ => beside(-score),
    };
    Ok(vec![labels.at(n, chosen), Item::Tensor(scores.cast(DType::F32))])
}
