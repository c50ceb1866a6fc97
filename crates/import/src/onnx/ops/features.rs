//! The operators of the `ai.onnx.ml` domain that prepare features.

use netkiln_graph::compose::{LookupTable, ordered_key, ordered_keys};
use netkiln_graph::{DType, Dim, Expr, Reduction, Scalar, Tensor, ensure, invalid};

use super::classical::floats;
use super::{Call, Item, Operator, items, one, strings};
use crate::onnx::tensor;
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    one("ArrayFeatureExtractor", 1, extract),
    one("Binarizer", 1, |n| {
        n.input(0).map(|x| x.greater(n.float("threshold", 0.0)).cast(x.dtype()))
    }),
    items("CategoryMapper", 1, |n| {
        map_categories(n, n.ints("cats_int64s").map(<[i64]>::to_vec), "cats_strings")
    }),
    one("DictVectorizer", 1, vectorize_map),
    one("FeatureVectorizer", 1, join_features),
    one("Imputer", 1, impute),
    items("LabelEncoder", 1, |n| map_categories(n, None, "classes_strings")),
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
    let words = n.strings("cats_strings").unwrap_or_default();
    let (x, categories) = match strings::look_up(n, &words)? {
        Some(x) => (x, n.builder.iota(words.len())),
        None => (n.input(0)?.cast(DType::I64), n.vector(n.required("cats_int64s", Call::ints)?)),
    };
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
    let held = n.string_tensor("default_tensor").and_then(|tensor| tensor.strings.first());
    let absent = held.map(|it| &it[..]).or(n.text("default_string")).unwrap_or(b"_Unused");
    strings.push(String::from_utf8_lossy(absent).into_owned());
    Ok(vec![Item::Strings(codes, strings.into())])
}

/// From strings to numbers, or back. Without `numbers`, the strings are numbered from zero.
fn map_categories<'b>(
    n: &Call<'_, 'b>,
    numbers: Option<Vec<i64>>,
    attribute: &str,
) -> Result<Vec<Item<'b>>> {
    let words = n.required(attribute, Call::strings)?;
    let numbers = numbers.unwrap_or_else(|| (0..words.len() as i64).collect());
    ensure!(numbers.len() == words.len(), "it needs a number for each string");
    let Some(places) = strings::look_up(n, &words)? else {
        return find_string(n, n.input(0)?, &numbers, words);
    };
    n.ignore(&["default_string"]);
    let table = n.vector(&[&[n.int("default_int64", -1)], &numbers[..]].concat());
    Ok(vec![Item::Tensor(table.gather(0, places + 1))])
}

/// The input is already a row, with a value for each of the keys.
fn vectorize_map<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let wanted = match n.strings("string_vocabulary") {
        Some(words) => serde_json::json!(words),
        None => serde_json::json!(n.required("int64_vocabulary", Call::ints)?),
    };
    match n.item(0) {
        Item::Maps(row, keys) if *keys == *wanted.to_string() => Ok(row),
        _ => Err(Error::Unsupported("a map that is no input, or has two vocabularies,".into())),
    }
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

/// The strings of one side of a table, in whichever attribute has them.
fn words(n: &Call, side: &str) -> Option<Vec<String>> {
    let held = n.string_tensor(&format!("{side}_tensor"));
    held.map(|tensor| tensor::strings(&tensor.strings)).or(n.strings(&format!("{side}_strings")))
}

/// The input and the keys, as integers that are equal where they are.
fn keyed<'b>(n: &Call<'_, 'b>) -> Result<(Expr<'b>, Vec<i64>)> {
    let words = words(n, "keys").unwrap_or_default();
    if let Some(places) = strings::look_up(n, &words)? {
        return Ok((places, (0..words.len() as i64).collect()));
    }
    let (x, keys) = (n.input(0)?, entries(n, "keys")?);
    ensure!(x.dtype() == keys.dtype(), "its keys are {}, unlike its input", keys.dtype());
    Ok(match x.dtype().is_float() {
        true => (
            ordered_keys(x),
            keys.scalars().map(|key| ordered_key(key.cast(x.widen().dtype()))).collect(),
        ),
        false => (x, keys.to_vec()),
    })
}

fn encode_labels<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let (x, keys) = keyed(n)?;
    if let Some(strings) = words(n, "values") {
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
