//! Passes along axes: reductions, softmax and norms by a workgroup's invocations together, and
//! running totals and sorting by each on its own.

use netkiln_graph::{Compare, DType, Dim, Reduction};
use netkiln_plan::affine::{typical, upper};
use netkiln_plan::{Affine, AxisReduction, AxisReductionKind as Kind, Formula, Kernel, Term};
use netkiln_runtime::gpu::{MAX_INVOCATIONS, Need};

use super::scheduler::{Dispatch, ENOUGH_GROUPS, Refusal, Scheduler, expected};
use crate::shader::arithmetic::{binary, compare, constant, held_as};
use crate::shader::{Writer, elements};

/// The elements that an invocation is given before a row gets more invocations, and before it gets
/// more workgroups.
const LEAST_EACH: usize = 4;
const MOST_EACH: usize = 32;

const REDUCE: &str = "
fn work(group: i32, local: i32) {
    let place = place_of(group, local);
    var total = identity();
    for (var at = place.first; at < place.end; at += LANES) {
        total = join(total, element(place.row, at));
    }
    total = across_join(total, local, place.lane);
    if (place.lane == 0) & (place.row < row_count()) { finish(place.row, place.part, total); }
}";

const SOFTMAX: &str = "
fn work(group: i32, local: i32) {
    let place = place_of(group, local);
    var peak = -infinity();
    for (var at = place.first; at < place.end; at += LANES) {
        peak = top(peak, element(place.row, at));
    }
    peak = across_top(peak, local, place.lane);
    var sum = 0.0;
    for (var at = place.first; at < place.end; at += LANES) {
        sum += exponential(element(place.row, at) - peak);
    }
    let scale = 1.0 / across_plus(sum, local, place.lane);
    for (var at = place.first; at < place.end; at += LANES) {
        finish(place.row, at, exponential(element(place.row, at) - peak) * scale);
    }
}";

/// The mean is taken of the differences from the first element, which are exact where a row is far
/// from zero.
const NORMALIZE: &str = "
fn work(group: i32, local: i32) {
    let place = place_of(group, local);
    var shift = 0.0;
    var mean = 0.0;
    if SUBTRACTS_MEAN == 1 {
        if place.end > 0 { shift = element(place.row, 0); }
        for (var at = place.first; at < place.end; at += LANES) {
            mean += element(place.row, at) - shift;
        }
        mean = across_plus(mean, local, place.lane) / f32(row_length());
    }
    var squares = 0.0;
    for (var at = place.first; at < place.end; at += LANES) {
        let centred = (element(place.row, at) - shift) - mean;
        squares += centred * centred;
    }
    let scale = 1.0 / sqrt(across_plus(squares, local, place.lane) / f32(row_length()) + epsilon());
    for (var at = place.first; at < place.end; at += LANES) {
        finish(place.row, at, ((element(place.row, at) - shift) - mean) * scale);
    }
}";

/// `fn name(x, y)`, and `fn across_name`, which joins the values of a row's invocations through
/// shared memory or through subgroups.
fn joining(name: &str, kind: Reduction, dtype: DType, need: Need) -> String {
    let pair = format!(
        "fn {name}(x: Held, y: Held) -> Held {{ return {}; }}\n",
        binary(kind.binary(), dtype, "x", "y")
    );
    let in_subgroup = match kind {
        Reduction::Sum => "subgroupAdd(own)",
        Reduction::Product => "subgroupMul(own)",
        Reduction::Max => "subgroupMax(own)",
        Reduction::Min => "subgroupMin(own)",
    };
    let in_subgroup = match dtype.is_float() && matches!(kind, Reduction::Max | Reduction::Min) {
        true => format!("select({in_subgroup}, nan(), subgroupOr(u32(is_nan(own))) != 0u)"),
        false => in_subgroup.to_owned(),
    };
    let body = match need {
        Need::Subgroups => format!(
            "let joined = {in_subgroup};
    workgroupBarrier();
    if subgroup.lane == 0 {{ partials[subgroup.number] = joined; }}
    workgroupBarrier();
    var total = partials[0];
    for (var other = 1; other < subgroup.count; other++) {{
        total = {name}(total, partials[other]);
    }}
    return total;"
        ),
        _ => format!(
            "if LANES == 1 {{ return own; }}
    workgroupBarrier();
    partials[local] = own;
    for (var gap = LANES / 2; gap > 0; gap /= 2) {{
        workgroupBarrier();
        if lane < gap {{
            partials[local] = {name}(partials[local], partials[local + gap * PITCH]);
        }}
    }}
    workgroupBarrier();
    return partials[local - lane * PITCH];"
        ),
    };
    format!("{pair}fn across_{name}(own: Held, local: i32, lane: i32) -> Held {{\n    {body}\n}}\n")
}

/// Declares `row_count`, `row_length`, `element(row, at)` and `finish(row, at, result)`. `store` is
/// over the kept axes and then `stored` more, which `at` numbers.
fn declare(
    writer: &mut Writer,
    shape: &[Dim],
    work: &AxisReduction,
    store: (&Formula, &[Dim], DType),
) {
    let (kept, (store, stored, result)) = (shape.len() - work.axes, store);
    let mut at = |space: &[Dim], formula: &Formula| {
        let (rows, along) = (Vec::from_iter(0..kept), Vec::from_iter(kept..space.len()));
        let affines = Vec::from_iter(formula.affines());
        let (located, point) = writer.locate(space, &[("row", &rows), ("at", &along)], &affines);
        let (statements, value) = writer.formula(formula, &point, "result");
        (located + &statements, value)
    };
    let (read, value) = at(shape, &work.input);
    let (written, _) = at(&[&shape[..kept], stored].concat(), store);
    writer.declare(&format!(
        "alias Held = {};\nfn element(row: i32, at: i32) -> Held {{\n{read}return {value};\n}}\n\
         fn finish(row: i32, at: i32, result: {}) {{\n{written}}}",
        held_as(work.input.dtype()),
        held_as(result),
    ));
    writer.extent("row_count", &elements(&shape[..kept]));
    writer.extent("row_length", &elements(&shape[kept..]));
}

impl Scheduler<'_> {
    pub fn axis_reduction(
        &mut self,
        kernel: &Kernel,
        work: &AxisReduction,
    ) -> Result<Vec<Dispatch>, Refusal> {
        let (rows, along) = kernel.shape.split_at(kernel.shape.len() - work.axes);
        let (count, length) = (expected(&elements(rows)), expected(&elements(along)));
        let parts = (length / (MAX_INVOCATIONS * MOST_EACH)).min(4 * ENOUGH_GROUPS / count);
        match work.kind {
            Kind::Cumulative(_) | Kind::ArgSort { .. } => Ok(vec![self.in_order(kernel, work)?]),
            Kind::Reduce(kind) if parts > 1 => {
                let (partial, rest) =
                    self.in_parts((rows, &kernel.store), parts, (kind, work.input.dtype()))?;
                Ok(vec![self.together(&kernel.shape, work, (&partial, &[parts.into()]))?, rest])
            }
            Kind::Reduce(_) => {
                Ok(vec![self.together(&kernel.shape, work, (&kernel.store, &[]))?])
            }
            _ => Ok(vec![self.together(&kernel.shape, work, (&kernel.store, along))?]),
        }
    }

    /// A formula that stores partial results, over `shape` and then the parts, and the dispatch
    /// that joins them and runs `store`.
    pub fn in_parts(
        &mut self,
        (shape, store): (&[Dim], &Formula),
        parts: usize,
        (kind, dtype): (Reduction, DType),
    ) -> Result<(Formula, Dispatch), Refusal> {
        let dtype = if dtype.is_float() { DType::F32 } else { dtype };
        let mut partials = self.allocate(dtype, &[&[parts.into()], shape].concat())?;
        partials.at.strides.rotate_left(1);
        let work = AxisReduction {
            kind: Kind::Reduce(kind),
            input: Formula::load(partials.clone()),
            axes: 1,
        };
        let rest = self.together(&[shape, &[parts.into()]].concat(), &work, (store, &[]))?;
        let rest = Dispatch { schedule: format!("joins {parts} parts"), share: 0.0, ..rest };
        Ok((Formula::leaf(Term::Result, dtype).stored(partials), rest))
    }

    fn together(
        &self,
        shape: &[Dim],
        work: &AxisReduction,
        (store, stored): (&Formula, &[Dim]),
    ) -> Result<Dispatch, Refusal> {
        let (mut writer, dtype, kept) =
            (self.writer(), work.input.dtype(), shape.len() - work.axes);
        declare(&mut writer, shape, work, (store, stored, dtype));
        let (body, joins) = match work.kind {
            Kind::Reduce(kind) => {
                writer.declare(&format!(
                    "fn identity() -> Held {{ return {}; }}",
                    constant(kind.identity(dtype))
                ));
                (REDUCE, vec![("join", kind)])
            }
            Kind::Normalize { epsilon, subtract_mean } => {
                writer.constants(&[("SUBTRACTS_MEAN", subtract_mean.into())]);
                writer.declare(&format!(
                    "fn epsilon() -> f32 {{ return float({}u); }}",
                    epsilon.to_bits()
                ));
                (NORMALIZE, vec![("plus", Reduction::Sum)])
            }
            _ => (SOFTMAX, vec![("top", Reduction::Max), ("plus", Reduction::Sum)]),
        };
        let parts =
            if matches!(work.kind, Kind::Reduce(_)) { typical(&elements(stored)) } else { 1 };
        let (count, length) = (elements(&shape[..kept]), elements(&shape[kept..]));
        // Neighbouring invocations should read neighbouring elements.
        let closest = |at: &Affine| {
            (0..shape.len())
                .filter(|&axis| at.varies(axis))
                .min_by_key(|&axis| at.strides[axis].typical().abs())
        };
        let is_across =
            work.input.views().find_map(|view| closest(&view.at)).is_some_and(|axis| axis < kept);
        let room = match expected(&count).next_power_of_two() {
            rows if is_across && rows >= MAX_INVOCATIONS * ENOUGH_GROUPS => 4,
            rows if is_across && !length.is_unbounded() => MAX_INVOCATIONS / rows.min(16),
            _ => MAX_INVOCATIONS,
        };
        let wanted = if length.is_unbounded() {
            MAX_INVOCATIONS
        } else {
            typical(&length) / parts / LEAST_EACH
        };
        let lanes = wanted.next_power_of_two().min(room);
        let rows = if lanes >= 32 && !is_across { 1 } else { MAX_INVOCATIONS / lanes };
        writer.constants(&[
            ("LANES", lanes),
            ("ROWS", rows),
            ("PITCH", if is_across { rows } else { 1 }),
            ("PARTS", parts),
            ("INVOCATIONS", lanes * rows),
        ]);
        let has_subgroups = rows == 1 && (dtype.is_float() || dtype == DType::I32);
        let variant = |need| {
            let joins: String =
                joins.iter().map(|&(name, kind)| joining(name, kind, dtype, need)).collect();
            (need, [include_str!("reduction.wgsl"), &joins, body].concat())
        };
        let needs = [Need::Subgroups, Need::Nothing].into_iter().skip(usize::from(!has_subgroups));
        let extent = (count.ceil_div(&rows.into()) * parts, 2 * typical(&length) / parts / lanes);
        let schedule = format!(
            "{lanes} invocations for a row{}",
            if has_subgroups { ", by subgroups" } else { "" }
        );
        self.dispatch(writer, needs.map(variant).collect(), extent, schedule)
    }

    fn in_order(
        &self,
        Kernel { shape, store, .. }: &Kernel,
        work: &AxisReduction,
    ) -> Result<Dispatch, Refusal> {
        let (mut writer, dtype) = (self.writer(), work.input.dtype());
        let (rows, along) = shape.split_at(shape.len() - work.axes);
        let result = if matches!(work.kind, Kind::ArgSort { .. }) { DType::I64 } else { dtype };
        declare(&mut writer, shape, work, (store, along, result));
        let rounds = upper(&elements(along));
        if let Kind::Cumulative(kind) = work.kind {
            let body = format!(
                "var total: Held = {};
for (var at = 0; at < row_length(); at++) {{
    let next = element(index, at);
    total = {};
    finish(index, at, total);
}}\n",
                constant(kind.identity(dtype)),
                binary(kind.binary(), dtype, "total", "next"),
            );
            return self.for_each(
                writer,
                (&elements(rows), rounds),
                &body,
                "an invocation for each row",
            );
        }
        // An element's place is the number of those that come before it. NaN is the greatest.
        let (x, y) =
            if work.kind == (Kind::ArgSort { descending: true }) { ("y", "x") } else { ("x", "y") };
        let by_nan = if dtype.is_float() {
            format!(" | (is_nan({y}) & !is_nan({x}))")
        } else {
            String::new()
        };
        let less = compare(Compare::Lt, dtype, x, y);
        writer.declare(&format!(
            "fn precedes(x: Held, y: Held) -> bool {{ return {less}{by_nan}; }}"
        ));
        let body = "let row = quotient(index, row_length());
let at = index - row * row_length();
let own = element(row, at);
var rank = 0;
for (var other = 0; other < row_length(); other++) {
    let rival = element(row, other);
    rank += i32(precedes(rival, own) | ((other < at) & !precedes(own, rival)));
}
finish(row, rank, extend(at));\n";
        self.for_each(
            writer,
            (&elements(shape), rounds),
            body,
            "each element counts those before it",
        )
    }
}
