//! Variables, both resources and TensorFlow 1's references, and restoring them.

use netkiln_graph::{Binary, DType, Expr, compose, ensure, invalid};

use super::indexing::{batched_gather, scatter_rows};
use super::{Call, Item, Operator, effect, items, one};
use crate::tensorflow::proto::{Node, Value};
use crate::tensorflow::tensor;
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    items("Assign", "", |n| updated(n, assign(n, None))),
    items("AssignAdd", "", |n| updated(n, assign(n, Some(Binary::Add)))),
    items("AssignSub", "", |n| updated(n, assign(n, Some(Binary::Sub)))),
    effect("AssignVariableOp", |n| assign(n, None)),
    effect("AssignAddVariableOp", |n| assign(n, Some(Binary::Add))),
    effect("AssignSubVariableOp", |n| assign(n, Some(Binary::Sub))),
    effect("DisableCopyOnRead", |_| Ok(())),
    one("ReadVariableOp", read),
    one("ResourceGather", gather),
    one("ResourceGatherNd", |n| Ok(compose::gather_nd(read(n)?, n.input(1)?, 0))),
    effect("ResourceScatterAdd", |n| scatter(n, Some(Binary::Add))),
    effect("ResourceScatterMax", |n| scatter(n, Some(Binary::Max))),
    effect("ResourceScatterMin", |n| scatter(n, Some(Binary::Min))),
    effect("ResourceScatterMul", |n| scatter(n, Some(Binary::Mul))),
    effect("ResourceScatterUpdate", |n| scatter(n, None)),
    effect("ResourceScatterNdAdd", |n| scatter_nd(n, Some(Binary::Add))),
    effect("ResourceScatterNdUpdate", |n| scatter_nd(n, None)),
    items("RestoreV2", "", restore),
    items("VarHandleOp", "", |n| Ok(vec![Item::Handle(declared_name(n))])),
    one("VarIsInitializedOp IsVariableInitialized", |n| {
        read(n).map(|_| n.builder.scalar(DType::Bool, 1.0))
    }),
    items("Variable VariableV2", "", |n| Ok(vec![Item::Reference(declared_name(n))])),
    one("VariableShape", |n| {
        Ok(n.builder.dims(&read(n)?.shape()).cast(n.dtype("out_type", DType::I32)?))
    }),
];

fn declared_name<'b>(n: &Call<'_, 'b>) -> &'b str {
    n.ignore(&["shape", "shared_name"]);
    variable_name(n.node)
}

/// The name of the variable that a node declares.
pub(in crate::tensorflow) fn variable_name(node: &Node) -> &str {
    let shared = if let Some(Value::Text(name)) = node.attribute("shared_name") {
        str::from_utf8(name).ok()
    } else {
        None
    };
    // TensorFlow gives every anonymous resource one and the same shared name, which is no identity.
    shared
        .filter(|name| !matches!(*name, "" | "cd2c89b7-88b7-44c8-ad83-06c2a9158347"))
        .unwrap_or(&node.name)
}

fn name<'b>(n: &Call<'_, 'b>) -> Result<&'b str> {
    match n.item(0)? {
        Item::Handle(name) | Item::Reference(name) => Ok(name),
        other => Err(invalid!("its first input is {}, not a variable", other.description()).into()),
    }
}

fn read<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    n.importer.read(name(n)?)
}

fn assign(n: &Call, combine: Option<Binary>) -> Result<()> {
    // A variable that cannot be restored is an error only if the model reads it.
    if n.importer.checkpoint.is_some() && matches!(n.item(1)?, Item::Opaque(_)) {
        return Ok(());
    }
    let given = n.input(1)?;
    let value = match combine {
        Some(op) => read(n)?.binary(op, given),
        None => given,
    };
    n.importer.assign(name(n)?, value)
}

/// The output of an operator that gives back the variable that it has changed.
fn updated<'b>(n: &Call<'_, 'b>, change: Result<()>) -> Result<Vec<Item<'b>>> {
    change?;
    Ok(vec![n.item(0)?.clone()])
}

fn gather<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let batch = n.int("batch_dims", 0);
    batched_gather(read(n)?, n.input(1)?, batch, batch)
}

fn scatter(n: &Call, combine: Option<Binary>) -> Result<()> {
    n.importer.assign(name(n)?, scatter_rows(read(n)?, n.input(1)?, n.input(2)?, combine)?)
}

fn scatter_nd(n: &Call, combine: Option<Binary>) -> Result<()> {
    super::indexing::refuse_ignoring_bad_indices(n)?;
    n.importer.assign(name(n)?, compose::scatter_nd(read(n)?, n.input(1)?, n.input(2)?, combine))
}

fn restore<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let outside = || Error::Unsupported("reading a checkpoint while the model runs".to_owned());
    let checkpoint = n.importer.checkpoint.ok_or_else(outside)?;
    let (Item::Strings(names), Item::Strings(slices)) = (n.item(1)?, n.item(2)?) else {
        return Err(outside());
    };
    if slices.iter().any(|slice| !slice.is_empty()) {
        return Err(Error::Unsupported("a variable that is stored in partitions".to_owned()));
    }
    let types = n.list("dtypes").map_or(&[][..], |list| &list.types);
    ensure!(types.len() == names.len(), "it needs a type for each name");
    let entry = |(name, &code): (&bytes::Bytes, _)| match tensor::dtype(code) {
        Ok(_) => Ok(Item::Tensor(n.builder.constant(checkpoint.tensor(name)?))),
        Err(_) => Ok(Item::Opaque("a tensor of an unsupported type")),
    };
    names.iter().zip(types).map(entry).collect()
}
