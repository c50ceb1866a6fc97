//! Branches, loops, and sizes that the data decides.

use netkiln_graph::{DType, Dim, Error, Expr, Fault, Tensor, Unary, compose, read_kiln};

use crate::problem::{Problem, judge, trials};

fn count(p: &Problem, limit: usize) -> Expr<'_> {
    p.given(&[], Tensor::from_slice(&[], &[p.number(0..=limit) as i64]))
}

#[test]
fn branches_read_outer_values_and_differ_in_size() {
    trials(20, |p| {
        let x = p.input(DType::F32, &[p.size(2..=9), p.size(1..=20)]);
        let outer = x.unary(Unary::Tanh);
        let then =
            p.b.region::<Error>(&[], |_| Ok(vec![Expr::concat(&[outer, x], 1), outer])).unwrap();
        let otherwise =
            p.b.region::<Error>(&[], |_| Ok(vec![outer.narrow(0, 1, 1) * 2.0, x + outer])).unwrap();
        let results = p.b.if_else(p.input(DType::Bool, &[]), then, otherwise).unwrap();
        vec![results[0], results[0].sum(&[0]), results[1] + outer]
    });
}

#[test]
fn loops_swap_update_and_nest() {
    trials(20, |p| {
        let (x, turns) = (p.input(DType::F32, &[6.into(), p.size(1..=20)]), count(p, 6));
        let (start, outer) = (p.b.dim(0), x.unary(Unary::Sigmoid));
        let body = |carried: &[_]| -> Result<Vec<Expr>, Error> {
            let &[turn, a, b, stack] = carried else { unreachable!() };
            let inner = p.b.while_loop::<Error>(start.less(turn), &[start, a], |inner| {
                Ok(vec![(inner[0] + 1.0).less(turn), inner[0] + 1.0, inner[1].reverse(0) * outer])
            })?;
            let row: Expr = b.gather(0, turn);
            Ok(vec![
                (turn + 1.0).less(turns),
                turn + 1.0,
                b,
                inner[1],
                compose::write_row(stack, turn, row),
            ])
        };
        p.b.while_loop(start.less(turns), &[start, x, outer, x], body).unwrap()
    });
}

#[test]
fn a_recurrent_layer_multiplies_the_steps_of_its_sequence() {
    trials(20, |p| {
        let (steps, depth, width) = (p.number(1..=9), p.number(1..=40), p.number(1..=20));
        let (axis, batch) = (p.number(0..=1), p.size(1..=4));
        let mut shape = vec![batch.clone(), depth.into()];
        shape.insert(axis, steps.into());
        let sequence = p.input(DType::F32, &shape);
        let first = p.input(DType::F32, &[batch, width.into()]);
        let (start, turns, is_reversed) = (p.b.dim(0), count(p, steps), p.one_in(2));
        let body = |carried: &[_]| -> Result<Vec<Expr>, Error> {
            let &[turn, state]: &[Expr; 2] = carried.try_into().unwrap();
            let step =
                sequence.gather(axis, if is_reversed { p.b.dim(steps - 1) - turn } else { turn });
            let joined = Expr::concat(&[step, state], 1);
            let gate = joined.matmul(p.constant(DType::F32, &[depth + width, width]));
            let next = step.matmul(p.constant(DType::F32, &[depth, width])) + gate * 0.1;
            Ok(vec![(turn + 1.0).less(turns), turn + 1.0, next.unary(Unary::Sigmoid)])
        };
        p.b.while_loop(start.less(turns), &[start, first], body).unwrap()
    });
}

#[test]
fn a_loop_grows_a_tensor_up_to_its_bound() {
    trials(20, |p| {
        let (x, turns) = (p.input(DType::F32, &[2.into(), 1.into(), p.size(1..=20)]), count(p, 9));
        let start = p.b.dim(0);
        let grow = || {
            p.b.while_loop::<Error>(start.less(turns), &[start, x], |carried| {
                let next = carried[1].sum(&[1]).unary(Unary::Tanh);
                Ok(vec![
                    (carried[0] + 1.0).less(turns),
                    carried[0] + 1.0,
                    Expr::concat(&[carried[1], next], 1),
                ])
            })
        };
        let Err(Error::Unbounded { name }) = grow() else { panic!("the length has no bound") };
        p.b.set_bounds(&name, 0, 8);
        grow().unwrap()
    });
}

#[test]
fn the_data_decides_sizes() {
    trials(20, |p| {
        let x = p.input(DType::F32, &[p.size(1..=6), p.size(4..=20)]);
        let k = p.b.size(count(p, 4).min(4.0), "k", 0).unwrap();
        let (values, positions) = compose::top_k(x, 1, &k, p.one_in(2));
        vec![
            compose::non_zero(x.greater(0.3)),
            Expr::concat(&[x.unary(Unary::Exp), values], 1),
            positions,
        ]
    });
}

#[test]
fn an_assertion_is_a_status() {
    trials(6, |p| {
        let x = p.input(DType::F32, &[5.into()]);
        p.b.assert(x.sum(&[0]).squeeze(&[0]).greater(0.0), Fault::Assertion, "the sum is positive");
        vec![x * 2.0]
    });
}

/// A value is written straight to its place in an output, which must wait until its size is known
/// to fit there.
#[test]
fn a_size_that_does_not_fit_is_a_status_before_any_store() {
    trials(60, |p| {
        let n = match p.one_in(2) {
            true => p.b.size(count(p, 40).clamp(0.0, 40.0), "n", 0).unwrap(),
            false => p.input(DType::F32, &[p.free(0..=40)]).dim(0),
        };
        let x = (p.b.iota(&n).cast(DType::F32) * 0.01).exp();
        let (short, zero) = (&n - 30, [Dim::ZERO]);
        let y = match p.number(0..=3) {
            0 => x.reshape(&[4.into()]),
            1 => x.pad(&zero, &[short], 0.0),
            2 => x.pad(&[short], &zero, 0.0),
            _ => Expr::concat(&[x, p.b.full(DType::F32, &[short], 1.0)], 0),
        };
        // A condition that is also data must still be checked first.
        vec![y, p.b.dim(&n).equal(4), p.b.dim(0).less_equal(&(n - 30))]
    });
}

/// More sizes than one step binds, each of which becomes its neighbour's.
#[test]
fn a_loop_passes_many_sizes_round() {
    const LISTS: usize = 70;
    let all = |item: fn(usize) -> String| (0..LISTS).map(item).collect::<String>();
    let text = [
        "kiln 1\n%yes = constant bool[] 1\n%no = constant bool[] 0\n".to_owned(),
        all(|at| {
            format!("symbol s{at} min=0 max=5\n%x{at} = iota shape=[{}] axis=0\n", 1 + at % 5)
        }),
        format!(
            "%again{} = while %yes, %yes{}",
            all(|at| format!(", %y{at}")),
            all(|at| format!(", %x{at}"))
        ),
        format!(" : bool[]{}", all(|at| format!(", i64[s{at}]"))),
        format!(" with %go_on{} {{\n", all(|at| format!(", %now{at}"))),
        format!(
            "yield %go_on, %no{}\n}}\n",
            all(|at| format!(", %now{}", (at + LISTS - 1) % LISTS))
        ),
        all(|at| format!("output \"y{at}\" = %y{at}\n")),
    ];
    judge(&read_kiln(text.concat()).unwrap(), &[]).unwrap();
}
