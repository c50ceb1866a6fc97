//! Constants, operators that pass values on, checks, calls, and functional control flow.

use netkiln_graph::{DType, Expr, Fault, Reduction, ensure, invalid};

use super::math::is_finite;
use super::{Call, Item, Operator, effect, items, one};
use crate::tensorflow::program::Function;
use crate::tensorflow::proto::Value;
use crate::tensorflow::tensor;
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    effect("Assert", assert),
    items("Case StatelessCase", "", case),
    one("CheckNumerics CheckNumericsV2", check_numerics),
    items("Const HostConst", "", constant),
    items("Enter RefEnter", "", enter),
    one("EnsureShape", ensure_shape),
    items(
        "Identity IdentityN Snapshot StopGradient DeepCopy GuaranteeConst PlaceholderWithDefault",
        "",
        identity,
    ),
    items("PreventGradient Print", "", identity),
    items("If StatelessIf", "", branch),
    // Inside its loop the condition holds.
    one("LoopCond", |n| Ok(n.builder.scalar(DType::Bool, 1.0))),
    items("NextIteration RefNextIteration RefIdentity", "", |n| Ok(n.items.clone())),
    effect("NoOp ControlTrigger", |_| Ok(())),
    items("OptionalFromValue OptionalNone", "", |_| Ok(vec![Item::Opaque("an optional")])),
    items("PartitionedCall StatefulPartitionedCall", "", |n| {
        n.importer.call(n.function("f")?, &n.items)
    }),
    one("Placeholder PlaceholderV2", |_| Err(invalid!("nothing feeds it").into())),
    effect("PrintV2", print),
    items("While StatelessWhile", "", repeat),
    // The walk translates these, as it must see the nodes around them.
    one("Exit RefExit", misplaced),
    Operator { outputs: "output value_index", ..one("Merge RefMerge", misplaced) },
    Operator { outputs: "output_false output_true", ..one("Switch RefSwitch", misplaced) },
];

fn misplaced<'b>(_: &Call<'_, 'b>) -> Result<Expr<'b>> {
    Err(invalid!("it is in no conditional or loop").into())
}

fn constant<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let value =
        n.attribute(
            "value",
            |value| if let Value::Tensor(tensor) = value { Some(tensor) } else { None },
        );
    let value = value.ok_or_else(|| invalid!("it has no value"))?;
    let part = |code, part| {
        tensor::read_part(value, code, part, n.builder).map(|part| n.builder.constant(part))
    };
    Ok(vec![match (value.dtype, tensor::part_code(value.dtype)) {
        (tensor::STRING, _) => Item::Strings(&value.strings),
        (_, Some(code)) => Item::Complex([part(code, 0)?, part(code, 1)?]),
        _ => Item::Tensor(n.builder.constant(tensor::read(value, n.builder)?)),
    }])
}

fn identity<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    n.ignore(&["shape", "message", "first_n", "summarize"]);
    let read = |item: &Item<'b>| match item {
        Item::Reference(name) => n.importer.read(name).map(Item::Tensor),
        other => Ok(other.clone()),
    };
    n.items.iter().map(read).collect()
}

fn enter<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    n.ignore(&["frame_name", "is_constant"]);
    if n.node.op == "RefEnter" { Ok(n.items.clone()) } else { identity(n) }
}

/// Compiled code prints nothing.
fn print(n: &Call) -> Result<()> {
    n.ignore(&["output_stream", "end"]);
    Ok(())
}

fn all(x: Expr) -> Expr {
    x.flatten().reduce(Reduction::Min, &[0]).reshape(&[])
}

fn assert(n: &Call) -> Result<()> {
    n.ignore(&["summarize"]);
    n.builder.assert(n.input(0)?.reshape(&[]), Fault::Assertion, "the model's assertion failed");
    Ok(())
}

fn check_numerics<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let message = format!("a tensor holds NaN or infinity: {}", n.text("message", ""));
    n.builder.assert(all(is_finite(x)), Fault::Assertion, message);
    Ok(x)
}

fn ensure_shape<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let shape =
        n.attribute(
            "shape",
            |value| if let Value::Shape(shape) = value { Some(shape) } else { None },
        );
    let Some(shape) = shape.filter(|shape| !shape.unknown_rank) else { return Ok(x) };
    ensure!(shape.dims.len() == x.rank(), "{} does not have {} axes", x.ty(), shape.dims.len());
    let known = shape.dims.iter().enumerate().filter(|(_, dim)| dim.size >= 0);
    Ok(known.fold(x, |x, (axis, dim)| x.with_extent(axis, &dim.size.into())))
}

/// A scalar is true unless it is zero, and any other tensor unless it is empty.
fn truth(x: Expr) -> Expr {
    if x.rank() == 0 { x.cast(DType::Bool) } else { x.builder().dim(x.element_count()).greater(0) }
}

fn branch<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let (then, otherwise) = (n.function("then_branch")?, n.function("else_branch")?);
    n.importer.branch(truth(n.input(0)?), &mut |holds| {
        n.importer.call(if holds { then } else { otherwise }, &n.items[1..])
    })
}

fn case<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let names = n.list("branches").into_iter().flat_map(|list| &list.functions);
    let branches: Vec<_> =
        names.map(|named| n.importer.function(&named.name)).collect::<Result<_>>()?;
    ensure!(!branches.is_empty(), "it has no branches");
    // An index that is out of range takes the last branch.
    let (index, last) = (n.ranked(0, 0)?, branches.len() as i64 - 1);
    choose(n, index.less(0).select(index.like(last), index), 0, &branches)
}

/// Halves the branches, which are numbered from `first`, until one is left.
fn choose<'b>(
    n: &Call<'_, 'b>,
    index: Expr<'b>,
    first: usize,
    branches: &[&'b Function],
) -> Result<Vec<Item<'b>>> {
    if let [only] = branches {
        return n.importer.call(only, &n.items[1..]);
    }
    let (low, high) = branches.split_at(branches.len() / 2);
    let middle = first + low.len();
    n.importer.branch(index.less(middle as i64), &mut |is_low| {
        if is_low { choose(n, index, first, low) } else { choose(n, index, middle, high) }
    })
}

/// Whatever the body only reads is among its arguments. That stays outside the loop, so that
/// constants stay known.
fn repeat<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let (condition, body) = (n.function("cond")?, n.function("body")?);
    ensure!(body.results.len() == n.items.len(), "its body must give a value for each input");
    let changing: Vec<usize> =
        (0..n.items.len()).filter(|&position| !body.passes_through(position)).collect();
    let pick = |all: &[Item<'b>]| {
        changing.iter().map(|&position| all[position].clone()).collect::<Vec<_>>()
    };
    let complete = |carried: &[Item<'b>]| {
        let mut all = n.items.clone();
        changing.iter().zip(carried).for_each(|(&position, item)| all[position] = item.clone());
        all
    };
    let test = |carried: &[Item<'b>]| match &n.importer.call(condition, &complete(carried))?[..] {
        [result] => n.importer.tensor(result).map(truth),
        _ => Err(Error::Malformed("its condition must give one value".to_owned())),
    };
    let step = |carried: &[Item<'b>]| Ok(pick(&n.importer.call(body, &complete(carried))?));
    Ok(complete(&n.importer.repeat(pick(&n.items), &test, &step)?))
}
