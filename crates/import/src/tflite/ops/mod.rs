//! The operator tables.

mod bit_generator;
mod borrowed;
mod complex;
mod control;
mod detection;
mod dilated;
mod math;
mod mediapipe;
mod network;
mod recurrent;
mod scalar_body;
mod shape;
mod stablehlo;
mod weighted;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use indexmap::IndexMap;
use netkiln_graph::Expr;

pub(super) use control::{ASSIGN_VARIABLE, CALL_ONCE, READ_VARIABLE, VAR_HANDLE};

use super::call::{Activation, Call};
use super::schema::{Code, File, Operator};
use super::scope::Item;
use crate::{Error, Result, UserOperators};

const TABLES: &[&[Row]] = &[
    complex::OPERATORS,
    control::OPERATORS,
    detection::OPERATORS,
    mediapipe::OPERATORS,
    borrowed::OPERATORS,
    math::OPERATORS,
    network::OPERATORS,
    recurrent::OPERATORS,
    shape::OPERATORS,
    stablehlo::OPERATORS,
    bit_generator::OPERATORS,
    dilated::OPERATORS,
    scalar_body::OPERATORS,
];

/// Built-in operators that have no translation, so that they are refused by name.
const UNTRANSLATED: &[(i32, &str)] = &[
    (10, "HASHTABLE_LOOKUP"),
    (15, "LSH_PROJECTION"),
    (29, "CONCAT_EMBEDDINGS"),
    (30, "SKIP_GRAM"),
    (33, "EMBEDDING_LOOKUP_SPARSE"),
    (46, "BIDIRECTIONAL_SEQUENCE_RNN"),
    (149, "MULTINOMIAL"),
    (173, "STABLEHLO_CUSTOM_CALL"),
];

static ROWS: LazyLock<BTreeMap<Code, &Row>> =
    LazyLock::new(|| TABLES.iter().copied().flatten().map(|row| (row.code, row)).collect());

type One = for<'s, 'b> fn(&Call<'s, 'b>) -> Result<Expr<'b>>;
type Many = for<'s, 'b> fn(&Call<'s, 'b>) -> Result<Vec<Expr<'b>>>;
type Items = for<'s, 'b> fn(&Call<'s, 'b>) -> Result<Vec<Item<'b>>>;

enum Translation {
    Real(One),
    Held(One),
    Many(Many),
    Items(Items),
    Borrowed(borrowed::Equivalent),
}

struct Row {
    code: Code<'static>,
    name: &'static str,
    translation: Translation,
}

/// An operator that gives real values, which are quantized if its output is.
const fn real(code: i32, name: &'static str, translate: One) -> Row {
    Row { code: Code::Builtin(code), name, translation: Translation::Real(translate) }
}

/// An operator that gives one tensor, as its output holds it.
const fn one(code: i32, name: &'static str, translate: One) -> Row {
    Row { code: Code::Builtin(code), name, translation: Translation::Held(translate) }
}

/// An operator that gives several tensors, as its outputs hold them.
const fn many(code: i32, name: &'static str, translate: Many) -> Row {
    Row { code: Code::Builtin(code), name, translation: Translation::Many(translate) }
}

/// An operator that takes or gives resources.
const fn items(code: i32, name: &'static str, translate: Items) -> Row {
    Row { code: Code::Builtin(code), name, translation: Translation::Items(translate) }
}

const fn custom(name: &'static str, translate: Many) -> Row {
    Row { code: Code::Custom(name), name, translation: Translation::Many(translate) }
}

/// The names of the TFLite operators that are supported, in order.
pub fn operators() -> Vec<&'static str> {
    let mut names: Vec<&str> = ROWS.values().map(|row| row.name).collect();
    names.sort();
    names
}

pub(super) fn name(code: Code) -> String {
    match (code, row(code)) {
        (_, Some(row)) => row.name.to_owned(),
        (Code::Custom(name), None) => name.to_owned(),
        (Code::Builtin(code), None) => match UNTRANSLATED.iter().find(|entry| entry.0 == code) {
            Some((_, name)) => (*name).to_owned(),
            None => format!("built-in operator {code}"),
        },
    }
}

fn row(code: Code) -> Option<&'static Row> {
    let rows: &BTreeMap<Code, &'static Row> = &ROWS;
    rows.get(&code).copied()
}

pub(super) fn translate<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let row = row(n.operator.code).ok_or_else(|| Error::Unsupported("this operator".to_owned()))?;
    complex::translate(n, row)?.map_or_else(|| row.translate(n), Ok)
}

impl Row {
    fn translate<'b>(&self, n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
        let tensors = match self.translation {
            Translation::Real(translate) => vec![n.finish(0, translate(n)?, Activation::NONE)?],
            Translation::Held(translate) => vec![translate(n)?],
            Translation::Many(translate) => translate(n)?,
            Translation::Borrowed(ref equivalent) => equivalent.translate(n)?,
            Translation::Items(translate) => return translate(n),
        };
        Ok(tensors.into_iter().map(Item::Tensor).collect())
    }
}

pub(super) fn calls_subgraphs(operator: &Operator) -> bool {
    control::callees(operator).is_ok_and(|callees| !callees.is_empty())
}

/// `operators` and those of the subgraphs that they call, each with its subgraph's number.
pub(super) fn reachable<'a>(
    file: &'a File,
    subgraph: usize,
    operators: &[&'a Operator<'a>],
    with_initializers: bool,
) -> Result<Vec<(usize, &'a Operator<'a>)>> {
    let mut reached: Vec<(usize, &Operator)> =
        operators.iter().map(|&operator| (subgraph, operator)).collect();
    let (mut seen, mut next) = (vec![false; file.subgraphs.len()], 0);
    while let Some(&(_, operator)) = reached.get(next) {
        next += 1;
        let followed = with_initializers || operator.code != Code::Builtin(CALL_ONCE);
        for number in control::callees(operator)?.into_iter().filter(|_| followed) {
            if seen.get_mut(number).is_some_and(|seen| !std::mem::replace(seen, true)) {
                reached.extend(
                    file.subgraphs[number].operators.iter().map(|operator| (number, operator)),
                );
            }
        }
    }
    Ok(reached)
}

/// Lists every operator that has no translation.
pub(super) fn check_support<'a>(
    file: &'a File,
    subgraph: usize,
    operators: &[&'a Operator<'a>],
    users: &UserOperators,
) -> Result<()> {
    let mut missing: IndexMap<String, Vec<String>> = IndexMap::new();
    for (number, operator) in reachable(file, subgraph, operators, true)? {
        if row(operator.code).is_none() && users.find("", &name(operator.code)).is_none() {
            missing
                .entry(name(operator.code))
                .or_default()
                .push(file.subgraphs[number].name_of(operator).to_owned());
        }
    }
    Error::refuse_operators(missing)
}
