//! The gradients of branches and loops. Their regions are computed again on the way back.

use netkiln_graph::compose::{stack_for, write_row};
use netkiln_graph::{
    Binary, Compare, DType, Error, Expr, Fault, Graph, Node, Op, Result, Type, Value,
};
use rustc_hash::FxHashSet;

use super::backward::{Backward, Sums, reads};
use super::{LOOP_BOUND, zeros};

/// Each loop's body is built four times, so nesting multiplies the work.
const MAX_NESTED_LOOPS: usize = 4;

/// A limit this large says no more than the counter's type does.
const USELESS_LIMIT: i64 = i32::MAX as i64 - 1;

impl<'m, 'b> Backward<'_, 'm, 'b> {
    /// The values from outside that a node's regions read, and that cotangents are wanted for.
    fn captured(&self, node: &'m Node, output: Value) -> Result<Vec<Value>> {
        let (mut seen, mut draws) = (FxHashSet::default(), false);
        for region in node.op.regions() {
            seen.extend(&region.params);
            region.walk(&mut |inner| {
                seen.extend(
                    inner
                        .outputs
                        .iter()
                        .chain(inner.op.regions().flat_map(|region| &region.params)),
                );
                draws |= inner.op == Op::Seed;
            });
        }
        if draws {
            return Err(self.refusal(node, output, "draws random numbers, so it has no gradient"));
        }
        let read = reads(node).into_iter().skip(node.inputs.len());
        Ok(read.filter(|&value| self.is_active(value) && seen.insert(value)).collect())
    }

    /// Runs `graph` again on `params`, and passes the cotangents of its results back to `wanted`,
    /// on top of `sums`.
    fn pull_back(
        &mut self,
        (node, output): (&'m Node, Value),
        (graph, params): (&'m Graph, &[Expr<'b>]),
        seeds: impl IntoIterator<Item = (Value, Expr<'b>)>,
        (wanted, sums): (&[Value], Sums<'b>),
    ) -> Result<Vec<Expr<'b>>> {
        let outer = std::mem::replace(&mut self.sums, sums);
        self.replay.run(graph, params)?;
        for (result, cotangent) in seeds {
            self.add(
                result,
                cotangent.apply(Op::Reshape { shape: self.replay.get(result).shape() }),
            );
            self.note_reader(result, node, output);
        }
        self.region(graph)?;
        let sums = std::mem::replace(&mut self.sums, outer);
        Ok(wanted.iter().map(|value| self.sum_or_zeros(&sums, *value)).collect())
    }

    fn sum_or_zeros(&self, sums: &Sums<'b>, value: Value) -> Expr<'b> {
        sums.get(&value)
            .copied()
            .unwrap_or_else(|| zeros(self.replay.builder, &self.replay.get(value).ty(), 0.0))
    }

    pub(super) fn branch(
        &mut self,
        node: &'m Node,
        output: Value,
        graphs: [&'m Graph; 2],
    ) -> Result<()> {
        let (builder, captured) = (self.replay.builder, self.captured(node, output)?);
        let cotangents: Vec<Option<Expr>> =
            node.outputs.iter().map(|output| self.sums.get(output).copied()).collect();
        let [then, otherwise] = graphs.map(|graph| {
            let seeds = graph
                .results
                .iter()
                .zip(&cotangents)
                .filter_map(|(&result, g)| Some((result, (*g)?)));
            builder.region(&[], |_| {
                self.pull_back((node, output), (graph, &[]), seeds, (&captured, Sums::default()))
            })
        });
        let terms = builder.if_else(self.replay.get(node.inputs[0]), then?, otherwise?)?;
        captured.into_iter().zip(terms).for_each(|(value, term)| self.add(value, term));
        Ok(())
    }

    /// The loop runs again to record the carried values that the way back needs. Then a loop goes
    /// back over them.
    pub(super) fn repeat(&mut self, node: &'m Node, output: Value, body: &'m Graph) -> Result<()> {
        if !self.model().defined_extents(node).is_empty() {
            return Err(self.refusal(
                node,
                output,
                "carries a tensor that changes size, so it has no gradient",
            ));
        } else if self.loops == MAX_NESTED_LOOPS {
            let problem =
                format!("is inside {MAX_NESTED_LOOPS} other loops, so it has no gradient");
            return Err(self.refusal(node, output, &problem));
        }
        let (b, captured) = (self.replay.builder, self.captured(node, output)?);
        let (types, inputs) = (self.replay.types(&body.params), self.replay.all(&node.inputs));
        let maximum = self.max_trips(body, &types, &inputs[1..])?.ok_or_else(|| {
            let problem = format!(
                "may repeat any number of times, so its gradient needs --dim {LOOP_BOUND}=0..MAX"
            );
            self.refusal(node, output, &problem)
        })?;
        let active: Vec<usize> =
            (0..types.len()).filter(|&at| self.is_active(body.params[at])).collect();
        let wanted: Vec<Value> =
            active.iter().map(|&at| body.params[at]).chain(captured.iter().copied()).collect();
        let ends = active.iter().map(|&at| node.outputs[at]).chain(captured.iter().copied());
        let last: Vec<Expr> = ends.map(|value| self.sum_or_zeros(&self.sums, value)).collect();
        let step_back = |pass: &mut Self, state: &[Expr<'b>], cotangents: &[Expr<'b>]| {
            let seeds =
                active.iter().map(|&at| body.results[at + 1]).zip(cotangents.iter().copied());
            let sums =
                captured.iter().copied().zip(cotangents[active.len()..].iter().copied()).collect();
            pass.pull_back((node, output), (body, state), seeds, (&wanted, sums))
        };

        self.loops += 1;
        let both: Vec<Type> = types.iter().cloned().chain(last.iter().map(|x| x.ty())).collect();
        let trial = b.region(&both, |params| {
            step_back(self, &params[..types.len()], &params[types.len()..])
        })?;
        let recorded: Vec<usize> =
            read_params(&trial).into_iter().filter(|&at| at < types.len()).collect();
        let (trips, tapes) = self.record(body, &inputs, &recorded, maximum)?;
        let first = b.while_loop(trips.greater(0), &[&[trips], &last[..]].concat(), |carried| {
            let (index, mut state) = (carried[0] - 1, inputs[1..].to_vec());
            recorded.iter().zip(&tapes).for_each(|(&at, tape)| state[at] = tape.gather(0, index));
            Ok::<_, Error>(
                [vec![index.greater(0), index], step_back(self, &state, &carried[1..])?].concat(),
            )
        })?;
        self.loops -= 1;

        self.sums.extend(captured.iter().copied().zip(first[1 + active.len()..].iter().copied()));
        for (&at, &cotangent) in active.iter().zip(&first[1..]) {
            self.add(node.inputs[at + 1], cotangent);
            self.note_reader(node.inputs[at + 1], node, output);
        }
        Ok(())
    }

    /// How often the loop runs, and a row for each time of each `recorded` value.
    fn record(
        &mut self,
        body: &Graph,
        inputs: &[Expr<'b>],
        recorded: &[usize],
        maximum: i64,
    ) -> Result<(Expr<'b>, Vec<Expr<'b>>)> {
        let (b, count) = (self.replay.builder, body.params.len());
        let mut initial = [&inputs[1..], &[b.dim(0)]].concat();
        for &at in recorded {
            initial.push(stack_for(b, &initial[at].ty(), &maximum.into())?);
        }
        let mut results = b.while_loop(inputs[0], &initial, |carried| {
            let index = carried[count];
            b.assert(index.less(maximum), Fault::Bound, format!("{LOOP_BOUND} is above {maximum}"));
            let mut next = self.replay.run(body, &carried[..count])?;
            next.push(index + 1);
            next.extend(
                recorded
                    .iter()
                    .zip(&carried[count + 1..])
                    .map(|(&at, &tape)| write_row(tape, index, carried[at])),
            );
            Ok::<_, Error>(next)
        })?;
        Ok((results[count], results.split_off(count + 1)))
    }

    /// A bound on how often a loop runs: from a counter that its condition holds below a limit, or
    /// from the user.
    fn max_trips(
        &mut self,
        body: &Graph,
        types: &[Type],
        initial: &[Expr<'b>],
    ) -> Result<Option<i64>> {
        let (b, mut params) = (self.replay.builder, Vec::new());
        let next = b.probe(types, |carried| {
            params = carried.to_vec();
            self.replay.run(body, carried)
        })?;
        let operands = |x: Expr<'b>, op: Op| {
            x.node()
                .filter(|node| node.op == op)
                .map(|node| [0, 1].map(|at| b.expr(node.inputs[at])))
        };
        let counts_up = |at: usize| {
            let is_step =
                |x: Expr| matches!(x.dtype(), DType::I32 | DType::I64) && x.range().0 >= 1;
            operands(next[at + 1], Op::Binary(Binary::Add))
                .is_some_and(|[x, step]| x == params[at] && is_step(step))
        };
        let (mut conditions, mut bounds) = (vec![next[0]], Vec::from_iter(self.max_iterations));
        let mut seen = FxHashSet::default();
        while let Some(condition) = conditions.pop() {
            let parts = operands(condition, Op::Binary(Binary::And)).into_iter().flatten();
            conditions.extend(parts.filter(|part| seen.insert(part.value())));
            if let Some([counter, limit]) = operands(condition, Op::Compare(Compare::Lt))
                && let Some(at) =
                    (0..types.len()).find(|&at| next[at + 1] == counter && counts_up(at))
            {
                bounds.push(limit.range().1.saturating_sub(initial[at].range().0));
            }
        }
        Ok(bounds
            .into_iter()
            .min()
            .filter(|&maximum| maximum < USELESS_LIMIT)
            .map(|maximum| maximum.max(1)))
    }
}

/// The positions of the parameters that a region's results or effects are computed from.
fn read_params(graph: &Graph) -> Vec<usize> {
    let mut live: FxHashSet<Value> = graph.results.iter().copied().collect();
    for node in graph.nodes.iter().rev() {
        if node.op.has_effects() || node.outputs.iter().any(|output| live.contains(output)) {
            live.extend(reads(node));
        }
    }
    (0..graph.params.len()).filter(|&at| live.contains(&graph.params[at])).collect()
}
