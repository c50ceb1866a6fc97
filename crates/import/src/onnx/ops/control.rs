//! If, Loop and Scan.

use netkiln_graph::compose::{scan, stack_for, write_row};
use netkiln_graph::{DType, Dim, Expr, Fault, Graph, Op, Symbol, Type, ensure, resolve_axis};

use super::{Call, Item, Operator, items, many};
use crate::onnx::proto;
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    items("If", 1, branch),
    items("Loop", 1, repeat),
    many("Scan", 8, scan_batches),
    many("Scan", 9, |n| scan_axes(n, &n.all_inputs()?, "scan_input_directions")),
];

/// The most iterations that are written out.
const MAX_UNROLLED: i64 = 4096;

fn as_tensors<'b>(items: &[Item<'b>]) -> Result<Vec<Expr<'b>>> {
    items.iter().map(Item::as_tensor).collect()
}

/// Tensors as items of the given kinds, and any further ones as they are.
fn restored<'b>(kinds: &[Item<'b>], tensors: &[Expr<'b>]) -> Vec<Item<'b>> {
    let restore = |(index, &x): (usize, _)| {
        kinds.get(index).map_or(Item::Tensor(x), |kind| kind.with_tensor(x))
    };
    tensors.iter().enumerate().map(restore).collect()
}

fn as_items<'b>(tensors: &[Expr<'b>]) -> Vec<Item<'b>> {
    tensors.iter().copied().map(Item::Tensor).collect()
}

fn branch<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let (b, condition) = (n.builder, n.input(0)?.reshape(&[]));
    let graphs = [n.graph("then_branch")?, n.graph("else_branch")?];
    if let Some(holds) = condition.as_truth() {
        return n.scope.call_graph(graphs[usize::from(!holds)], Vec::new());
    }
    let failing = |other: &Graph, error: Error| b.failing_branch(other, &error.to_string());
    let mut kinds = Vec::new();
    let regions = graphs.map(|graph| {
        b.region(&[], |_| {
            kinds = n.scope.call_graph(graph, Vec::new())?;
            as_tensors(&kinds)
        })
    });
    let ranks =
        |graph: &Graph| graph.results.iter().map(|&result| b.expr(result).rank()).sum::<usize>();
    let joined = match regions {
        [Ok(then), Ok(otherwise)] => match (ranks(&then), ranks(&otherwise)) {
            // PyTorch's `squeeze` asks whether an axis has extent 1, and the model goes on as if it
            // has.
            (first, second) if first < second && n.interface.follows_from_sizes(condition) => {
                let misfit = "the extent of an axis that the model squeezes is not 1";
                Ok(b.if_else(condition, then.clone(), b.failing_branch(&then, misfit)?)?)
            }
            _ => b.if_else(condition, then, otherwise).map_err(Error::from),
        },
        [Ok(then), Err(error)] if error.is_misfit() => {
            let otherwise = failing(&then, error)?;
            Ok(b.if_else(condition, then, otherwise)?)
        }
        [Err(error), Ok(otherwise)] if error.is_misfit() => {
            Ok(b.if_else(condition, failing(&otherwise, error)?, otherwise)?)
        }
        [Err(first), Err(second)] => Err(if first.is_misfit() { second } else { first }),
        [Err(error), _] | [_, Err(error)] => Err(error),
    };
    // Branches that cannot be compiled together still serve a run whose inputs choose one.
    joined.map(|outputs| restored(&kinds, &outputs)).or_else(|error| {
        n.interface.prefer_constant(condition, "its condition")?;
        Err(error)
    })
}

fn repeat<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let body = n.graph("body")?;
    let (limit, condition) =
        (n.optional(0)?.map(|x| x.reshape(&[])), n.optional(1)?.map(|x| x.reshape(&[])));
    let carried = n.inputs.len().saturating_sub(2);
    ensure!(body.outputs.len() > carried, "its body must give a condition and each carried value");
    if n.inputs.iter().skip(2).all(|item| matches!(item, Item::Tensor(_) | Item::Rows(_))) {
        return run_loop(n, body, limit, condition);
    }
    // Only a loop that is written out can carry elements of different shapes.
    unroll(n, body, limit, condition).or_else(|first| match first.root() {
        Error::NotConstant { .. } | Error::Unsupported(_) => run_loop(n, body, limit, condition)
            .map_err(
                |second| if matches!(second, Error::Unbounded { .. }) { second } else { first },
            ),
        _ => Err(first),
    })
}

/// The carried values as tensors. An empty sequence takes its element type from what the body makes
/// of it.
fn initial_state<'b>(
    n: &Call<'_, 'b>,
    body: &'b proto::Graph,
    given: &[Item<'b>],
) -> Result<Vec<Expr<'b>>> {
    let is_empty = |item: &Item| matches!(item, Item::Sequence(elements) if elements.is_empty());
    if !given.iter().any(is_empty) {
        return as_tensors(given);
    }
    let b = n.builder;
    let next = b.probe(&[], |_| {
        let counters = as_items(&[b.dim(0), b.scalar(DType::Bool, 1.0)]);
        as_tensors(&n.scope.call_graph(body, [&counters, given].concat())?)
    })?;
    let initial = |(item, next): (&Item<'b>, &Expr)| {
        let row = Type::new(next.dtype(), next.shape().into_iter().skip(1));
        if is_empty(item) { Ok(stack_for(b, &row, &Dim::ZERO)?) } else { item.as_tensor() }
    };
    given.iter().zip(&next[1..]).map(initial).collect()
}

fn run_loop<'b>(
    n: &Call<'_, 'b>,
    body: &'b proto::Graph,
    limit: Option<Expr<'b>>,
    condition: Option<Expr<'b>>,
) -> Result<Vec<Item<'b>>> {
    let (b, kinds) = (n.builder, n.inputs.get(2..).unwrap_or_default());
    let (state, carried) = (initial_state(n, body, kinds)?, kinds.len());
    let yes = b.scalar(DType::Bool, 1.0);
    // The body's condition, its next state and its outputs. Without a first condition, the body's
    // is ignored.
    let step = |index: Expr<'b>, state: &[Expr<'b>]| {
        // Restating the index's range lets sizes that are computed from it have bounds.
        let index = index.clamp(0, limit.map_or(i64::MAX, |limit| limit.range().1.max(1)) - 1);
        let mut results = as_tensors(
            &n.scope
                .call_graph(body, [as_items(&[index, yes]), restored(kinds, state)].concat())?,
        )?;
        results[0] = if condition.is_some() { results[0].reshape(&[]) } else { yes };
        Ok::<_, Error>(results)
    };
    let goes_on = |index: Expr<'b>, wanted: Expr<'b>| {
        limit.map_or(wanted, |limit| wanted & index.less(limit))
    };

    let mut initial = [&[b.dim(0)], &state[..]].concat();
    let mut count = None;
    if body.outputs.len() > carried + 1 {
        let types: Vec<Type> = initial.iter().map(|x| x.ty()).collect();
        let probed = b.probe(&types, |params| step(params[0], &params[1..]))?;
        let runs_to_limit =
            probed[0].as_truth() == Some(true) && condition.unwrap_or(yes).as_truth() == Some(true);
        let room = match limit {
            Some(limit) if runs_to_limit => n.interface.size(limit.max(0), "iterations")?,
            _ => max_of(count.insert(iteration_symbol(n, limit)?)),
        };
        for output in &probed[1 + carried..] {
            initial.push(stack_for(b, &output.ty(), &room)?);
        }
    }
    let (trips, starts) =
        (limit.and_then(Expr::ceiling), goes_on(b.dim(0), condition.unwrap_or(yes)));
    let mut results = b.limited_loop(trips, starts, &initial, |values| {
        let (index, stacks) = (values[0], &values[1 + carried..]);
        if let Some(count) = &count {
            b.assert(
                index.less(&max_of(count)),
                Fault::Bound,
                format!("{count} is above {}", max_of(count)),
            );
        }
        let mut next = step(index, &values[1..=carried])?;
        for (output, stack) in next[1 + carried..].iter_mut().zip(stacks) {
            *output = write_row(*stack, index, *output);
        }
        Ok::<_, Error>([&[goes_on(index + 1, next[0]), index + 1], &next[1..]].concat())
    })?;
    if let Some(count) = count {
        b.effect(Op::Size { symbol: count.clone() }, results[0]);
        results[1 + carried..]
            .iter_mut()
            .for_each(|stack| *stack = stack.narrow(0, 0, count.clone()));
    }
    Ok(restored(kinds, &results[1..]))
}

/// The symbol for how often a loop that may stop early has run.
fn iteration_symbol(n: &Call, limit: Option<Expr>) -> Result<Symbol> {
    limit.map_or(Ok(()), |limit| n.interface.prefer_constant(limit, "its trip count"))?;
    Ok(n.builder.fresh_symbol(
        "iterations",
        0,
        limit.and_then(Expr::ceiling).unwrap_or(i64::MAX.into()),
    )?)
}

fn max_of(count: &Symbol) -> Dim {
    count.ceiling().cloned().unwrap_or(count.max().into())
}

/// Writes out each iteration of a loop that carries sequences, so that their lengths stay known.
fn unroll<'b>(
    n: &Call<'_, 'b>,
    body: &'b proto::Graph,
    limit: Option<Expr<'b>>,
    mut condition: Option<Expr<'b>>,
) -> Result<Vec<Item<'b>>> {
    let known = |x: Expr, what: &str| {
        let value = n
            .interface
            .constant(x.reshape(&[]), &format!("the {what} of a loop that carries a sequence"))?;
        Ok::<_, Error>(value.get(&[]).as_i64())
    };
    let mut state = n.inputs[2..].to_vec();
    let mut rows = vec![Vec::new(); body.outputs.len() - 1 - state.len()];
    for index in 0..limit.map_or(Ok(i64::MAX), |limit| known(limit, "trip count"))? {
        if condition.map_or(Ok(1), |condition| known(condition, "condition"))? == 0 {
            break;
        }
        let inputs =
            [as_items(&[n.builder.dim(index), n.builder.scalar(DType::Bool, 1.0)]), state.clone()]
                .concat();
        let mut results = n.scope.call_graph(body, inputs)?;
        for (rows, output) in rows.iter_mut().zip(results.split_off(1 + state.len())) {
            let Item::Tensor(row) = output else {
                return Err(Error::Malformed("it stacks a sequence".to_owned()));
            };
            rows.push(row);
        }
        state = results.split_off(1);
        if let (Some(condition), Item::Tensor(next)) = (&mut condition, &results[0]) {
            *condition = *next;
        }
        if index >= MAX_UNROLLED {
            return Err(Error::Unsupported(format!(
                "carrying a sequence through over {MAX_UNROLLED} iterations"
            )));
        }
    }
    if rows.iter().any(Vec::is_empty) {
        return Err(Error::Unsupported(
            "stacking no iterations in a loop that carries a sequence".to_owned(),
        ));
    }
    Ok(state
        .into_iter()
        .chain(rows.iter().map(|rows| Item::Tensor(Expr::stack(rows, 0))))
        .collect())
}

/// In opset 8, every tensor has a leading batch axis.
fn scan_batches<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    if n.optional(0)?.is_some() {
        return Err(Error::Unsupported("its sequence_lens".to_owned()));
    }
    let inputs: Vec<Expr> =
        (1..n.inputs.len()).map(|index| n.input(index)).collect::<Result<_>>()?;
    scan(n.builder, &n.input(1)?.dim(0), &[], |entry, _| {
        scan_axes(n, &inputs.iter().map(|x| x.gather(0, entry)).collect::<Vec<_>>(), "directions")
    })
}

/// `directions` names the attribute that says which inputs are read backward.
fn scan_axes<'b>(
    n: &Call<'_, 'b>,
    inputs: &[Expr<'b>],
    directions: &'static str,
) -> Result<Vec<Expr<'b>>> {
    let (body, scanned) = (n.graph("body")?, n.count("num_scan_inputs", 0)?);
    ensure!(
        (1..=inputs.len()).contains(&scanned),
        "it cannot scan {scanned} of {} inputs",
        inputs.len()
    );
    let (state, scanned) = inputs.split_at(inputs.len() - scanned);
    ensure!(body.outputs.len() >= state.len(), "its body must give each carried value");
    let entry =
        |name, index: usize| n.ints(name).and_then(|list| list.get(index).copied()).unwrap_or(0);
    let turned = |x: Expr<'b>, name, index| if entry(name, index) != 0 { x.reverse(0) } else { x };

    let mut sources = Vec::new();
    for (index, x) in scanned.iter().enumerate() {
        sources.push(turned(
            x.move_axis(x.axis(entry("scan_input_axes", index))?, 0),
            directions,
            index,
        ));
    }
    let length: Dim = sources[0].dim(0);
    sources.iter_mut().for_each(|source| *source = source.with_extent(0, &length));
    let mut results = scan(n.builder, &length, state, |index, state| {
        let rows = sources.iter().map(|source| source.gather(0, index));
        as_tensors(
            &n.scope
                .call_graph(body, state.iter().copied().chain(rows).map(Item::Tensor).collect())?,
        )
    })?;
    for (index, stack) in results[state.len()..].iter_mut().enumerate() {
        let axis = resolve_axis(entry("scan_output_axes", index), stack.rank())?;
        *stack = turned(*stack, "scan_output_directions", index).move_axis(0, axis);
    }
    Ok(results)
}
