//! The algebra of sizes, against plain arithmetic.

use netkiln_graph::{Dim, Symbol};

fn symbol(name: &str, min: i64, max: i64) -> Dim {
    Symbol::new(name, min, max).into()
}

/// A random expression over `a` and `b`, with its value at each point.
fn random(seed: &mut u64, depth: u32, points: &[(i64, i64)]) -> (Dim, Vec<i64>) {
    *seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
    let (choice, constant) = (*seed >> 33, (*seed >> 50) as i64 % 9 - 2);
    if depth == 0 {
        return match choice % 4 {
            0 => (symbol("a", 0, 9), points.iter().map(|point| point.0).collect()),
            1 => (symbol("b", 1, 6), points.iter().map(|point| point.1).collect()),
            _ => (constant.into(), vec![constant; points.len()]),
        };
    }
    let (x, left) = random(seed, depth - 1, points);
    let (y, right) = random(seed, (choice / 8) as u32 % depth, points);
    let (dim, compute): (Dim, fn(i64, i64) -> i64) = match choice % 7 {
        0 => (x + y, |a, b| a + b),
        1 => (x - y, |a, b| a - b),
        2 => (x * y, |a, b| a * b),
        3 => (x.minimum(&y), i64::min),
        4 => (x.maximum(&y), i64::max),
        _ => {
            (x.floor_div(&y), |a, b| if b == 0 { 0 } else { (a as f64 / b as f64).floor() as i64 })
        }
    };
    (dim, left.into_iter().zip(right).map(|(a, b)| compute(a, b)).collect())
}

#[test]
fn simplification_and_bounds_keep_every_value() {
    let points: Vec<(i64, i64)> = (0..=9).flat_map(|a| (1..=6).map(move |b| (a, b))).collect();
    let mut seed = 1;
    for _ in 0..1500 {
        let (dim, values) = random(&mut seed, 4, &points);
        for (&(a, b), value) in points.iter().zip(values) {
            let at_point =
                dim.substitute(&|symbol| Some(if symbol.name() == "a" { a } else { b }.into()));
            assert_eq!(at_point.as_const(), Some(value), "{dim} at a = {a}, b = {b}");
            assert!(
                (dim.lower_bound()..=dim.upper_bound()).contains(&value),
                "the bounds of {dim} miss {value}"
            );
        }
    }
}

#[test]
fn strided_layers_collapse_to_one_division() {
    let halve = |extent: Dim, _| (extent - 1).floor_div(&2.into()) + 1;
    assert_eq!((0..5).fold(symbol("h", 1, 999), halve).to_string(), "floordiv(h + 31, 32)");
}

#[test]
fn proofs_see_through_atoms() {
    let n = symbol("n", 1, 512);
    assert_eq!(n.minimum(&512.into()), n);
    assert!(n.minimum(&8.into()).at_most(&n));
    assert!((n.floor_div(&2.into()) * 2).at_most(&n));
    assert!(!n.at_most(&(n.floor_div(&2.into()) * 2)));
}

#[test]
fn polynomials_divide_exactly_or_not_at_all() {
    let (a, b) = (symbol("a", 1, 9), symbol("b", 1, 9));
    assert_eq!(((&a + 1) * (&b + &a) * 6).exact_div(&(&a * 2 + 2)), Some((&a + &b) * 3));
    assert_eq!((&a * &b + 1).exact_div(&a), None);
    assert_eq!(a.exact_div(&Dim::ZERO), None);
}
