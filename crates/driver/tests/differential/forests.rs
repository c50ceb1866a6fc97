//! Ensembles of decision trees.

use netkiln_graph::{DType, Forest, Op, Reduction, Tensor, TreeNode};

use crate::problem::{Problem, trials};

/// Splits share their children, and some forests have long chains of them.
fn forest(p: &Problem, key: DType, features: usize) -> Forest {
    let (splits, leaves, reach) =
        (p.number(0..=p.pick(&[6, 60])), p.number(1..=20), p.pick(&[2, 60]));
    let node = |before: usize| match before == 0 || p.one_in(5) {
        true => TreeNode::Leaf(p.number(0..=leaves - 1)).code(),
        false => TreeNode::Split(p.number(before.saturating_sub(reach)..=before - 1)).code(),
    };
    let thresholds = p.values(key, &[splits]).to_vec::<i64>();
    let split = |row: usize| {
        let threshold = if p.one_in(2) { thresholds[row] } else { p.number(0..=2) as i64 - 1 };
        [p.number(0..=features - 1) as i64, threshold, node(row), node(row)]
    };
    let table = Tensor::from_slice(&[splits, 4], &(0..splits).flat_map(split).collect::<Vec<_>>());
    let roots: Vec<i64> = (0..p.number(0..=27)).map(|_| node(splits)).collect();
    let values = p
        .values(p.pick(&[DType::F32, DType::F64]), &[p.pick(&[1, 1, 3, 9]), leaves])
        .transposed(&[1, 0]);
    Forest::new(p.pick(Reduction::ALL), Tensor::from_slice(&[roots.len()], &roots), table, values)
        .unwrap()
}

#[test]
fn forests() {
    trials(40, |p| {
        let (key, features, rows) =
            (p.pick(&[DType::I32, DType::I64]), p.number(1..=9), p.size(0..=p.pick(&[2, 150])));
        let keys = match p.one_in(3) {
            true => p.input(key, &[features.into(), rows]).transpose(&[1, 0]),
            false => p.input(key, &[rows, features.into()]),
        };
        // Small keys often equal a threshold.
        let keys = if p.one_in(2) { keys % 3 } else { keys };
        let scores = keys.apply(Op::Forest(forest(p, key, features).into()));
        vec![if p.one_in(2) { scores.sigmoid() } else { scores }]
    });
}
