//! Two products with a softmax between them, under the masks that models have.

use netkiln_graph::{DType, Expr, Scalar, Tensor};

use crate::contractions::source;
use crate::problem::{Problem, Size, trials};

/// Whether each query may see each key: those up to it, those near it, or those before the padding.
/// The last two may leave a query nothing.
fn visible<'p>(p: &'p Problem, queries: &Size, keys: &Size) -> Expr<'p> {
    let (kind, reach, length) = (p.number(0..=3), p.number(0..=20), p.number(0..=keys.value));
    let rows = if kind == 3 { 1.into() } else { queries.clone() };
    let is_seen = |query: usize, key: usize| match kind {
        0 => key <= query,
        1 => key.abs_diff(3 * query) <= reach,
        2 => key >= length && query % 17 != 5,
        _ => key < length,
    };
    let all = (0..rows.value * keys.value).map(|at| is_seen(at / keys.value, at % keys.value));
    let mask = Tensor::from_scalars(
        DType::Bool,
        &[1, rows.value, keys.value],
        all.map(|is_seen| Scalar::from_i64(DType::Bool, is_seen.into())),
    );
    p.given(&[1.into(), rows, keys.clone()], mask)
}

fn masked<'p>(p: &'p Problem, scores: Expr<'p>, is_seen: Expr<'p>) -> Expr<'p> {
    let hidden = scores.like(p.pick(&[f64::NEG_INFINITY, f32::MIN.into(), f32::MIN.into()]));
    match p.one_in(2) {
        true => is_seen.select(scores, hidden),
        false => scores + is_seen.select(scores.like(0.0), hidden),
    }
}

#[test]
fn masked_attention() {
    trials(48, |p| {
        let (heads, queries) = (p.size(1..=3), p.size(12..=p.pick(&[20, 60])));
        let keys = p.size(p.pick(&[12..=40, 96..=150, 96..=300]));
        let depth = Size::from(p.pick(&[16, 32, p.number(1..=20)]));
        let q = source(p, DType::F32, &[heads.clone(), queries.clone(), depth.clone()]);
        let k = source(p, DType::F32, &[heads.clone(), keys.clone(), depth]);
        let v = source(p, DType::F32, &[heads, keys.clone(), p.number(12..=40).into()]);
        let mut scores = q.matmul(k.transpose(&[0, 2, 1])) * p.pick(&[0.25, 3.0, -1.0]);
        if !p.one_in(4) {
            scores = masked(p, scores, visible(p, &queries, &keys));
        }
        let shares = scores.softmax(2);
        let cleared = shares.not_equal(shares).select(shares.like(0.0), shares);
        let y = if p.one_in(3) { cleared } else { shares }.matmul(v);
        vec![if p.one_in(2) { y.transpose(&[1, 0, 2]).tanh() } else { y }]
    });
}

#[test]
fn a_hidden_key_or_value_that_is_not_a_number_still_spreads() {
    trials(4, |p| {
        let (queries, keys, spoiled) = (Size::from(14), p.size(130..=140), p.number(0..=1));
        let [k, v] = [0, 1].map(|operand| {
            let mut values = p.values(DType::F32, &[keys.value * 16]).to_vec::<f32>();
            if operand == spoiled {
                values[120 * 16 + 3] = f32::NAN;
            }
            p.given(
                &[1.into(), keys.clone(), 16.into()],
                Tensor::from_slice(&[1, keys.value, 16], &values),
            )
        });
        let mask = Vec::from_iter((0..keys.value).map(|key| if key < 20 { 0.0 } else { f32::MIN }));
        let mask = p.given(
            &[1.into(), 1.into(), keys.clone()],
            Tensor::from_slice(&[1, 1, keys.value], &mask),
        );
        let q = p.input(DType::F32, &[1.into(), queries, 16.into()]);
        vec![(q.matmul(k.transpose(&[0, 2, 1])) + mask).softmax(2).matmul(v)]
    });
}
