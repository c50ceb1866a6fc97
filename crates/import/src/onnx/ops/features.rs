//! The operators of the `ai.onnx.ml` domain that prepare features.

use netkiln_graph::compose::{LookupTable, ordered_key, ordered_keys};
use netkiln_graph::{DType, Dim, Expr, Reduction, Scalar, Tensor, ensure, invalid};

use super::classical::floats;
use super::{Call, Item, Operator, items, one};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    one("ArrayFeatureExtractor", 1, extract),
    one("Binarizer", 1, |n| {
        n.input(0).map(|x| x.greater(n.float("threshold", 0.0)).cast(x.dtype()))
    }),
    items("CategoryMapper", 1, |n| {
        name_numbers(n, n.ints("cats_int64s").map(<[i64]>::to_vec), "cats_strings")
    }),
    one("FeatureVectorizer", 1, join_features),
    one("Imputer", 1, impute),
    items("LabelEncoder", 1, |n| name_numbers(n, None, "classes_strings")),
    items("LabelEncoder", 2, encode_labels),
    one("Normalizer", 1, normalize),
    one("OneHotEncoder", 1, one_hot),
    one("Scaler", 1, |n| {
        Ok((n.input(0)?.cast(DType::F32) - floats(n, "offset")?) * floats(n, "scale")?)
    }),
];

fn extract<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?.with_rank(2);
    Ok(x.gather(x.axis_from_end(1), n.input(1)?.flatten()))
}

fn normalize<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?.cast(DType::F32);
    let axes = [x.axis(-1)?];
    let norms = [
        ("MAX", x.reduce(Reduction::Max, &axes)),
        ("L1", x.abs().sum(&axes)),
        ("L2", (x * x).sum(&axes).sqrt()),
    ];
    let norm = n.choice("norm", &norms)?;
    Ok(norm.equal(0.0).select(x, x / norm))
}

/// Each input is cut, or filled with zeros, to its stated width.
fn join_features<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (inputs, widths) = (n.all_inputs()?, n.required("inputdimensions", Call::ints)?);
    ensure!(inputs.len() == widths.len(), "it needs a width for each input");
    let part = |(x, &width): (&Expr<'b>, &i64)| {
        let x = x.cast(DType::F32).with_rank(2);
        let rows = x.reshape(&[x.dim(0), Dim::product(&x.shape()[1..])]);
        let kept = rows.dim(1).minimum(&width.into());
        rows.narrow(1, 0, &kept).pad(&[Dim::ZERO; 2], &[Dim::ZERO, Dim::from(width) - kept], 0.0)
    };
    Ok(Expr::concat(&inputs.iter().zip(widths).map(part).collect::<Vec<_>>(), 1))
}

fn impute<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, real, whole) =
        (n.input(0)?, n.float("replaced_value_float", 0.0), n.int("replaced_value_int64", 0));
    n.ignore(&["imputed_value_floats", "imputed_value_int64s"]);
    let (is_missing, values) = match x.dtype().is_float() {
        true => (
            if real.is_nan() { x.not_equal(x) } else { x.equal(real) },
            floats(n, "imputed_value_floats")?,
        ),
        false => (x.equal(whole), n.vector(n.required("imputed_value_int64s", Call::ints)?)),
    };
    Ok(is_missing.select(values.cast(x.dtype()), x))
}

fn one_hot<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, categories) =
        (n.input(0)?.cast(DType::I64), n.vector(n.required("cats_int64s", Call::ints)?));
    let matches = x.unsqueeze(&[x.rank()]).equal(categories);
    if !n.flag("zeros", true) {
        let are_known =
            matches.reduce(Reduction::Max, &[x.rank()]).flatten().reduce(Reduction::Min, &[0]);
        n.builder.assert(
            are_known.reshape(&[]),
            netkiln_graph::Fault::Index,
            "a category is unknown",
        );
    }
    Ok(matches.cast(DType::F32))
}

/// Looks up `x` among `keys` for one of some strings, or else for the default one.
fn find_string<'b>(
    n: &Call<'_, 'b>,
    x: Expr<'b>,
    keys: &[i64],
    mut strings: Vec<String>,
) -> Result<Vec<Item<'b>>> {
    n.ignore(&["default_int64", "default_float"]);
    let positions =
        Tensor::from_slice(&[strings.len()], &(0..strings.len() as i64).collect::<Vec<_>>());
    let codes = LookupTable::new(keys, &positions)?.find(x, n.builder.dim(strings.len()));
    strings
        .push(String::from_utf8_lossy(n.text("default_string").unwrap_or(b"_Unused")).into_owned());
    Ok(vec![Item::Strings(codes, strings.into())])
}

/// Without `keys`, the strings are numbered from zero.
fn name_numbers<'b>(
    n: &Call<'_, 'b>,
    keys: Option<Vec<i64>>,
    strings: &str,
) -> Result<Vec<Item<'b>>> {
    let strings = n.required(strings, Call::strings)?;
    find_string(
        n,
        n.input(0)?,
        &keys.unwrap_or_else(|| (0..strings.len() as i64).collect()),
        strings,
    )
}

/// The keys or the values, in whichever attribute has them.
fn entries(n: &Call, side: &str) -> Result<Tensor> {
    let integers =
        n.ints(&format!("{side}_int64s")).map(|list| Tensor::from_slice(&[list.len()], list));
    let reals =
        n.floats(&format!("{side}_floats")).map(|list| Tensor::from_slice(&[list.len()], list));
    let given = n.tensor(&format!("{side}_tensor"))?.or(integers).or(reals);
    given.ok_or_else(|| Error::Unsupported(format!("a table whose {side} are not numbers")))
}

fn encode_labels<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let (x, keys) = (n.input(0)?, entries(n, "keys")?);
    ensure!(x.dtype() == keys.dtype(), "its keys are {}, unlike its input", keys.dtype());
    let (x, keys): (_, Vec<i64>) = match x.dtype().is_float() {
        true => (
            ordered_keys(x),
            keys.scalars().map(|key| ordered_key(key.cast(x.widen().dtype()))).collect(),
        ),
        false => (x, keys.to_vec()),
    };
    if let Some(strings) = n.strings("values_strings") {
        return find_string(n, x, &keys, strings);
    }
    n.ignore(&["default_string"]);
    let (values, real, whole) =
        (entries(n, "values")?, n.float("default_float", -0.0), n.int("default_int64", -1));
    let absent = match n.tensor("default_tensor")? {
        Some(given) => {
            given.scalars().next().ok_or_else(|| invalid!("its default_tensor is empty"))?
        }
        None if values.dtype().is_float() => Scalar::from_f64(values.dtype(), real),
        None => Scalar::from_i64(values.dtype(), whole),
    };
    Ok(vec![Item::Tensor(LookupTable::new(&keys, &values)?.find(x, n.builder.constant(absent)))])
}
