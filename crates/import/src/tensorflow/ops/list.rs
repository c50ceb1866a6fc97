//! TensorLists and TensorArrays. An array's content travels along its flow, so its handle carries
//! nothing.

use netkiln_graph::compose::write_row;
use netkiln_graph::{DType, Dim, Expr, Reduction, ensure, invalid};

use super::{Call, Item, Operator, effect, items, many, one};
use crate::Result;
use crate::tensorflow::item::{List, Rows};
use crate::tensorflow::proto::Value;

pub(super) const OPERATORS: &[Operator] = &[
    items("EmptyTensorList", "", |n| unwritten(n, Dim::ZERO, 0)),
    items("TensorListReserve", "", |n| unwritten(n, n.size(1, "length")?, 0)),
    items("TensorListFromTensor", "", |n| output(List::of(n.input(0)?))),
    one("TensorListLength", |n| length(n, 0)),
    one("TensorListElementShape", element_shape),
    one("TensorListStack", stack),
    one("TensorListGetItem TensorListGather", |n| Ok(rows(n, 0, 2)?.gather(0, n.input(1)?))),
    items("TensorListSetItem", "", set_item),
    items("TensorListPushBack", "", push),
    items("TensorListPopBack", "output_handle tensor", pop),
    items("TensorListScatter TensorListScatterV2", "", scatter_new),
    items("TensorListScatterIntoExistingList", "", |n| {
        scatter(n, &growing(list(n, 0)?), n.input(2)?, n.input(1)?)
    }),
    many("TensorListConcatV2", "tensor lengths", |n| concat(rows(n, 0, 1)?)),
    items("TensorArrayV3", "handle flow", new_array),
    one("TensorArraySizeV3", |n| length(n, 1)),
    one("TensorArrayReadV3 TensorArrayGatherV3", |n| Ok(array_rows(n, 2)?.gather(0, n.input(1)?))),
    items("TensorArrayWriteV3", "", |n| write(n, list(n, 3)?, n.input(1)?, n.input(2)?)),
    items("TensorArrayScatterV3", "", |n| scatter(n, list(n, 3)?, n.input(1)?, n.input(2)?)),
    many("TensorArrayConcatV3", "value lengths", |n| concat(array_rows(n, 1)?)),
    effect("TensorArrayCloseV3", |_| Ok(())),
];

fn list<'c, 'b>(n: &'c Call<'_, 'b>, index: usize) -> Result<&'c List<'b>> {
    match n.item(index)? {
        Item::List(list) => Ok(list),
        other => {
            Err(invalid!("its input {index} is {}, not a tensor list", other.description()).into())
        }
    }
}

fn output(list: List) -> Result<Vec<Item>> {
    Ok(vec![Item::List(list)])
}

fn growing<'b>(list: &List<'b>) -> List<'b> {
    List { grows: true, ..list.clone() }
}

/// The shape of elements that an input states, if it leaves nothing open.
fn stated_shape(n: &Call, index: usize) -> Result<Option<Vec<Dim>>> {
    let shape = n.input(index)?;
    Ok(shape
        .as_dims()
        .filter(|dims| shape.rank() == 1 && dims.iter().all(|dim| dim.lower_bound() >= 0)))
}

fn declared_shape(n: &Call) -> Option<Vec<Dim>> {
    let shape = n.attribute("element_shape", |value| {
        if let Value::Shape(shape) = value { Some(shape) } else { None }
    });
    let dims = shape.filter(|shape| !shape.unknown_rank)?.dims.iter();
    dims.map(|dim| (dim.size >= 0).then(|| dim.size.into())).collect()
}

fn rows<'b>(n: &Call<'_, 'b>, index: usize, shape_index: usize) -> Result<Expr<'b>> {
    list(n, index)?.stacked(n.builder, stated_shape(n, shape_index)?.as_deref())
}

fn array_rows<'b>(n: &Call<'_, 'b>, index: usize) -> Result<Expr<'b>> {
    n.ignore(&["element_shape_except0"]);
    list(n, index)?.stacked(n.builder, declared_shape(n).as_deref())
}

fn unwritten<'b>(n: &Call<'_, 'b>, length: Dim, shape_index: usize) -> Result<Vec<Item<'b>>> {
    let rows = Rows::Unwritten { length, shape: stated_shape(n, shape_index)? };
    output(List { dtype: n.dtype("element_dtype", DType::F32)?, rows, grows: false })
}

fn new_array<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    n.ignore(&["clear_after_read", "identical_element_shapes", "tensor_array_name"]);
    let rows = Rows::Unwritten { length: n.size(0, "length")?, shape: declared_shape(n) };
    let list =
        List { dtype: n.dtype("dtype", DType::F32)?, rows, grows: n.flag("dynamic_size", false) };
    Ok(vec![Item::Opaque("the handle of a TensorArray"), Item::List(list)])
}

fn length<'b>(n: &Call<'_, 'b>, index: usize) -> Result<Expr<'b>> {
    Ok(n.builder.dim(list(n, index)?.length()).cast(DType::I32))
}

fn element_shape<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let shape = match &list(n, 0)?.rows {
        Rows::Stacked(rows) => Some(rows.shape().into_iter().skip(1).collect()),
        Rows::Unwritten { shape, .. } => shape.clone(),
    };
    Ok(shape
        .map_or(n.builder.dim(-1), |shape| n.builder.dims(&shape))
        .cast(n.dtype("shape_type", DType::I32)?))
}

fn stack<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (rows, count) = (rows(n, 0, 1)?, n.int("num_elements", -1));
    Ok(if count < 0 { rows } else { rows.with_extent(0, &count.into()) })
}

/// The list's rows, with room for the index `last` if the list grows.
fn room<'b>(
    n: &Call<'_, 'b>,
    list: &List<'b>,
    element: &[Dim],
    last: Expr<'b>,
) -> Result<Expr<'b>> {
    let rows = list.stacked(n.builder, Some(element))?;
    if !list.grows {
        return Ok(rows);
    }
    let length = n.interface.size((last.cast(DType::I64) + 1).max(&list.length()), "length")?;
    let added = n.builder.full(list.dtype, &[&[length - list.length()], element].concat(), 0.0);
    Ok(Expr::concat(&[rows, added], 0))
}

fn write<'b>(
    n: &Call<'_, 'b>,
    list: &List<'b>,
    index: Expr<'b>,
    row: Expr<'b>,
) -> Result<Vec<Item<'b>>> {
    output(list.with_rows(write_row(room(n, list, &row.shape(), index)?, index, row)))
}

fn set_item<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let list =
        List { grows: n.flag("resize_if_index_out_of_bounds", false), ..list(n, 0)?.clone() };
    write(n, &list, n.input(1)?, n.input(2)?)
}

fn scatter<'b>(
    n: &Call<'_, 'b>,
    list: &List<'b>,
    indices: Expr<'b>,
    values: Expr<'b>,
) -> Result<Vec<Item<'b>>> {
    ensure!(
        values.rank() > 0 && indices.rank() == 1,
        "{} cannot place the rows of {}",
        indices.ty(),
        values.ty()
    );
    // Unstacking a whole tensor is the common use, and needs no copy.
    let counts_up = indices == n.builder.iota(values.dim(0)).cast(indices.dtype());
    if counts_up && (list.length() == values.dim(0) || list.grows && list.length().is_zero()) {
        return output(list.with_rows(values));
    }
    let last = indices.reduce(Reduction::Max, &[0]).reshape(&[]);
    output(
        list.with_rows(room(n, list, &values.shape()[1..], last)?.scatter(indices, values, None)),
    )
}

fn scatter_new<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let [values, indices] = n.inputs()?;
    let length =
        if n.items.len() > 3 { n.interface.size(n.input(3)?.max(0), "length")? } else { Dim::ZERO };
    let list =
        List { dtype: values.dtype(), rows: Rows::Unwritten { length, shape: None }, grows: true };
    scatter(n, &list, indices, values)
}

fn push<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let (list, row) = (list(n, 0)?, n.input(1)?);
    output(list.with_rows(Expr::concat(
        &[list.stacked(n.builder, Some(&row.shape()))?, row.unsqueeze(&[0])],
        0,
    )))
}

fn pop<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let rows = rows(n, 0, 1)?;
    let last = rows.dim(0) - 1;
    Ok(vec![Item::List(List::of(rows.narrow(0, 0, &last))), Item::Tensor(rows.at(0, last))])
}

fn concat(rows: Expr) -> Result<Vec<Expr>> {
    let shape = rows.shape();
    ensure!(shape.len() > 1, "scalars cannot be concatenated");
    let lengths = rows.builder().dim(&shape[1]).broadcast_to(&shape[..1]);
    Ok(vec![rows.reshape(&[&[Dim::product(&shape[..2])], &shape[2..]].concat()), lengths])
}
