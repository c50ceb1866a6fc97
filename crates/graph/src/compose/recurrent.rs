//! Counted loops, and the recurrent cells that run in them.

use crate::{Builder, DType, Dim, Error, Expr, Result, Type};

/// Runs `step` for each index below `extent`. It maps the index and the state to the next state
/// followed by outputs.
///
/// The result is the final state, followed by each output stacked along a new first axis in the
/// order of the steps.
pub fn scan<'b, E: From<Error>>(
    b: &'b Builder,
    extent: &Dim,
    state: &[Expr<'b>],
    mut step: impl FnMut(Expr<'b>, &[Expr<'b>]) -> Result<Vec<Expr<'b>>, E>,
) -> Result<Vec<Expr<'b>>, E> {
    let (length, kept) = (b.dim(extent), state.len());
    if extent.is_one() {
        let results = step(b.dim(0), state)?;
        return Ok(results
            .iter()
            .enumerate()
            .map(|(i, x)| if i < kept { *x } else { x.unsqueeze(&[0]) })
            .collect());
    }
    let mut initial = [&[b.dim(0)], state].concat();
    let types: Vec<Type> = initial.iter().map(|x| x.ty()).collect();
    for output in b.probe(&types, |params| step(params[0], &params[1..]))?.iter().skip(kept) {
        initial.push(stack_for(b, &output.ty(), extent)?);
    }
    let results = b.while_loop(length.greater(0), &initial, |carried| {
        let (index, stacks) = (carried[0], &carried[1 + kept..]);
        let mut next = step(index, &carried[1..=kept])?;
        for (output, stack) in next.iter_mut().skip(kept).zip(stacks) {
            *output = write_row(*stack, index, *output);
        }
        Ok::<_, E>([vec![(index + 1).less(length), index + 1], next].concat())
    })?;
    Ok(results[1..].to_vec())
}

/// Zeros with room for `extent` rows of a type.
pub fn stack_for<'b>(b: &'b Builder, row: &Type, extent: &Dim) -> Result<Expr<'b>> {
    let is_settled =
        row.shape.iter().flat_map(Dim::symbols).all(|symbol| b.has_symbol(symbol.name()));
    crate::ensure!(
        is_settled,
        "a loop stacks {row}, whose size may change from one iteration to the next"
    );
    Ok(b.full(row.dtype, &[std::slice::from_ref(extent), &row.shape].concat(), 0.0))
}

/// `stack` with one row replaced.
pub fn write_row<'b>(stack: Expr<'b>, index: Expr<'b>, row: Expr<'b>) -> Expr<'b> {
    stack.scatter(index.unsqueeze(&[0]), row.unsqueeze(&[0]), None)
}

/// Runs a cell over `[time, batch, features]`, whose product with the input weights is already
/// taken.
///
/// The cell maps one step's input and the state to the next state, whose first entry is also the
/// step's output. Past a batch entry's length, the state stays and the output is zero. The result
/// is the outputs, then the state.
pub fn recur<'b>(
    inputs: Expr<'b>,
    lengths: Option<Expr<'b>>,
    backward: bool,
    state: &[Expr<'b>],
    cell: impl Fn(Expr<'b>, &[Expr<'b>]) -> Vec<Expr<'b>>,
) -> Result<Vec<Expr<'b>>> {
    let steps = inputs.dim(0);
    let length = inputs.builder().dim(&steps);
    let mut results = scan(inputs.builder(), &steps, state, |index, state| {
        let time = if backward { length - 1 - index } else { index };
        let mut next = cell(inputs.gather(0, time), state);
        let mut output = next[0];
        if let Some(lengths) = lengths {
            let is_live = time.less(lengths.cast(DType::I64)).along(0, 2);
            output = is_live.select(output, 0.0);
            next.iter_mut()
                .zip(state)
                .for_each(|(next, &kept)| *next = is_live.select(*next, kept));
        }
        next.push(output);
        Ok::<_, Error>(next)
    })?;
    results.rotate_right(1);
    if backward {
        results[0] = results[0].reverse(0);
    }
    Ok(results)
}
