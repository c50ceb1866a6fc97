//! Linear models of the `ai.onnx.ml` domain, and what all its models share: labels and transforms
//! of scores.

use std::f64::consts::{PI, SQRT_2};
use std::rc::Rc;

use netkiln_graph::{DType, Dim, Expr, Reduction, compose, ensure, invalid};

use super::{Call, Item, Operator, items, one};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    items("LinearClassifier", 1, classify),
    one("LinearRegressor", 1, |n| {
        Ok(Transform::named(n)?.apply(linear(n, n.count("targets", 1)?)?))
    }),
    items("ZipMap", 1, zip_map),
];

pub(super) fn floats<'b>(n: &Call<'_, 'b>, name: &str) -> Result<Expr<'b>> {
    Ok(n.vector(n.required(name, Call::floats)?))
}

fn linear<'b>(n: &Call<'_, 'b>, count: usize) -> Result<Expr<'b>> {
    let x = n.input(0)?.cast(DType::F32).with_rank(2);
    let y = x.matmul(
        floats(n, "coefficients")?.reshape(&[Dim::from(count), x.dim(1)]).transpose(&[1, 0]),
    );
    Ok(if n.has("intercepts") { y + floats(n, "intercepts")? } else { y })
}

/// What is done to each row of scores.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transform {
    None,
    Softmax,
    Logistic,
    /// A softmax in which scores of zero stay zero.
    SoftmaxZero,
    Probit,
}

/// In the order of their numbers.
const TRANSFORMS: [(&str, Transform); 5] = [
    ("NONE", Transform::None),
    ("SOFTMAX", Transform::Softmax),
    ("LOGISTIC", Transform::Logistic),
    ("SOFTMAX_ZERO", Transform::SoftmaxZero),
    ("PROBIT", Transform::Probit),
];

impl Transform {
    pub fn named(n: &Call) -> Result<Transform> {
        n.choice("post_transform", &TRANSFORMS)
    }

    pub fn numbered(n: &Call) -> Result<Transform> {
        Ok(TRANSFORMS
            .get(n.count("post_transform", 0)?)
            .ok_or_else(|| invalid!("it has no such post_transform"))?
            .1)
    }

    pub fn apply(self, scores: Expr) -> Expr {
        match self {
            Transform::None => scores,
            Transform::Softmax => scores.softmax(1),
            Transform::Logistic => scores.sigmoid(),
            Transform::SoftmaxZero => {
                scores.abs().greater(1e-7).select(scores, f64::NEG_INFINITY).softmax(1)
            }
            // Winitzki's approximation of the inverse error function, which ONNX's reference code
            // uses too.
            Transform::Probit => {
                let (x, a) = (scores * 2.0 - 1.0, 0.147);
                let logarithm = ((-x + 1.0) * (x + 1.0)).ln();
                let v = logarithm * 0.5 + 2.0 / (PI * a);
                compose::sign(x) * ((v * v - logarithm / a).sqrt() - v).sqrt() * SQRT_2
            }
        }
    }
}

pub(super) enum Labels<'b> {
    Integers(&'b [i64]),
    Strings(Rc<[String]>),
}

impl<'b> Labels<'b> {
    /// `integers` names the attribute for labels that are numbers.
    pub fn of(n: &Call<'_, 'b>, integers: &str) -> Result<Labels<'b>> {
        match (n.ints(integers), n.strings("classlabels_strings")) {
            (_, Some(strings)) if !strings.is_empty() => Ok(Labels::Strings(strings.into())),
            (Some(integers @ [_, ..]), _) => Ok(Labels::Integers(integers)),
            _ => Err(invalid!("it has no labels").into()),
        }
    }

    pub fn count(&self) -> usize {
        match self {
            Labels::Integers(labels) => labels.len(),
            Labels::Strings(labels) => labels.len(),
        }
    }

    pub fn at(&self, n: &Call<'_, 'b>, classes: Expr<'b>) -> Item<'b> {
        match self {
            Labels::Integers(labels) => Item::Tensor(n.vector(labels).gather(0, classes)),
            Labels::Strings(labels) => Item::Strings(classes, labels.clone()),
        }
    }
}

/// The first class that has the greatest score, for each row.
pub(super) fn most_likely(scores: Expr) -> Expr {
    compose::arg_extreme(scores, Reduction::Max, 1, false).squeeze(&[1])
}

fn classify<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    // This records how the model was trained.
    n.ignore(&["multi_class"]);
    let (labels, count) =
        (Labels::of(n, "classlabels_ints")?, n.required("intercepts", Call::floats)?.len());
    ensure!(labels.count() == count, "it needs a row of coefficients for each label");
    let scores = linear(n, count)?;
    Ok(vec![labels.at(n, most_likely(scores)), Item::Tensor(Transform::named(n)?.apply(scores))])
}

fn zip_map<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let labels = Labels::of(n, "classlabels_int64s")?;
    let rows = n.input(0)?.with_rank(2);
    let keys = match &labels {
        Labels::Integers(labels) => serde_json::json!(labels),
        Labels::Strings(labels) => serde_json::json!(labels[..]),
    };
    Ok(vec![Item::Maps(
        rows.with_extents(&[rows.dim(0), labels.count().into()]),
        keys.to_string().into(),
    )])
}
