//! Greedy decoding with one library and a growing cache, token for token against the evaluator.

use netkiln_driver::{BuildOptions, TensorExt};
use netkiln_graph::{
    self as graph, Builder, DType, Dim, Expr, Reduction, Scalar, Symbol, Tensor, Type, Unary,
    Variable, compose,
};
use netkiln_optimize as optimize;

const STEPS: usize = 96;
const WORDS: usize = 61;
const HEADS: usize = 3;
const WIDTH: usize = 24;

fn cache_type(length: Dim) -> Type {
    Type::new(DType::F32, [HEADS.into(), length, (WIDTH / HEADS).into()])
}

fn empty_cache() -> Tensor {
    Tensor::from_slice::<f32>(&[HEADS, 0, WIDTH / HEADS], &[])
}

/// One attention layer. The caches are variables if `kept`, and otherwise further inputs and
/// outputs.
fn decoder(kept: bool) -> graph::Model {
    let (b, mut random) = (Builder::new(), fastrand::Rng::with_seed(1));
    let mut weights = |rows: usize, columns: usize| {
        b.constant(Tensor::from_fn(DType::F32, &[rows, columns], |_| {
            Scalar::from_f64(DType::F32, random.f64() - 0.5)
        }))
    };
    let token = b.input("token", Type::new(DType::I64, [1]));
    let past = Dim::from(Symbol::new("past", 0, STEPS as i64));
    let caches = ["keys", "values"].map(|name| match kept {
        true => b.variable(
            Variable { name: name.to_owned(), initial: empty_cache() },
            cache_type(past.clone()),
        ),
        false => b.input(name, cache_type(past.clone())),
    });
    let x = weights(WORDS, WIDTH).gather(0, token) + weights(STEPS + 1, WIDTH).narrow(0, &past, 1);
    let [query, key, value] =
        [(); 3].map(|()| x.matmul(weights(WIDTH, WIDTH)).reshape(&cache_type(Dim::ONE).shape));
    let [keys, values] = [Expr::concat(&[caches[0], key], 1), Expr::concat(&[caches[1], value], 1)];
    let mixed = (query.matmul(keys.transpose(&[0, 2, 1])) * 4.0)
        .softmax(2)
        .matmul(values)
        .reshape(&x.shape());
    let logits =
        (x + mixed).normalize(&[1], 1e-5, true).unary(Unary::Gelu).matmul(weights(WIDTH, WORDS));
    let next = ("next".into(), compose::arg_extreme(logits, Reduction::Max, 1, false).flatten());
    match kept {
        true => b.finish(vec![next], &[keys, values]),
        false => {
            b.finish(vec![next, ("all keys".into(), keys), ("all values".into(), values)], &[])
        }
    }
    .unwrap()
}

/// Feeds each call's outputs to the next, and gives the tokens.
fn decode(kept: bool, mut call: impl FnMut(&[Tensor]) -> Vec<Tensor>) -> Vec<i64> {
    let mut tensors = vec![Tensor::from_slice(&[1], &[0i64]), empty_cache(), empty_cache()];
    tensors.truncate(if kept { 1 } else { 3 });
    let step = |_| {
        tensors = call(&tensors);
        tensors[0].to_vec::<i64>()[0]
    };
    (0..STEPS).map(step).collect()
}

#[test]
fn decoding_matches_the_evaluator() {
    let reference = decoder(false);
    let expected = decode(false, |inputs| graph::evaluate(&reference, inputs).unwrap());
    assert!(
        expected.iter().collect::<std::collections::BTreeSet<_>>().len() > 10,
        "the text is too dull to judge by"
    );
    for kept in [false, true] {
        let (model, _) = optimize::optimize(decoder(kept), &optimize::Options::default()).unwrap();
        let mut session = netkiln_driver::Model::from_graph(model)
            .compile(&BuildOptions::new())
            .unwrap()
            .session(2)
            .unwrap();
        for _ in 0..2 {
            let actual = decode(kept, |inputs| {
                let outputs = session
                    .run(&inputs.iter().map(netkiln_driver::Tensor::from_view).collect::<Vec<_>>())
                    .unwrap();
                outputs.iter().map(|output| output.view().clone()).collect()
            });
            assert_eq!(actual, expected);
            if kept {
                // The bound is on the cache that a call reads, as it is where the cache is an
                // input.
                let token = [netkiln_driver::Tensor::from_slice(&[1], &[0i64]).unwrap()];
                assert_eq!(session.state_dims().unwrap(), [STEPS as i64]);
                session.run(&token).unwrap();
                assert!(matches!(
                    session.run(&token),
                    Err(netkiln_driver::Error::Status { status: 5, .. })
                ));

                session.rewind(&[10]).unwrap();
                let again = session
                    .run(&[netkiln_driver::Tensor::from_slice(&[1], &[expected[9]]).unwrap()])
                    .unwrap();
                assert_eq!(again[0].to_vec::<i64>(), [expected[10]]);
                assert!(session.rewind(&[12]).is_err(), "a cache cannot be wound forward");
            }
            session.reset();
        }
    }
}
