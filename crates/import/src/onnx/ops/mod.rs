//! The operator tables. A row translates an operator from some opset on, until a later row for it
//! takes over.

mod attention;
mod classical;
mod codebook;
mod control;
mod distance;
mod ensemble;
mod features;
mod fused;
mod fused_attention;
mod fused_quantized;
mod gguf;
mod group_query;
mod indexing;
mod legacy;
mod loss;
mod math;
mod nchwc;
mod network;
mod ngrams;
mod packing;
mod patches;
mod quantized;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod sample;
mod selection;
mod sequence;
mod shape;
mod signal;
mod strings;
mod support_vectors;
mod taps;
mod trees;
mod window;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use indexmap::IndexMap;
use netkiln_graph::Expr;
use rustc_hash::FxHashSet;

use super::call::Call;
use super::proto::{Model, Node, Opset};
use super::scope::Item;
use crate::{Error, Result, UserOperators};

/// The tables, each with its domain. The standard domain is the empty one.
const TABLES: &[(&str, &[Operator])] = &[
    ("", attention::OPERATORS),
    ("", control::OPERATORS),
    ("", gguf::OPERATORS),
    ("", indexing::OPERATORS),
    ("", legacy::OPERATORS),
    ("", loss::OPERATORS),
    ("", math::OPERATORS),
    ("", network::OPERATORS),
    ("", ngrams::OPERATORS),
    ("", packing::OPERATORS),
    ("", patches::OPERATORS),
    ("", quantized::OPERATORS),
    ("", random::OPERATORS),
    ("", recurrent::OPERATORS),
    ("", reduce::OPERATORS),
    ("", resize::OPERATORS),
    ("", sample::OPERATORS),
    ("", selection::OPERATORS),
    ("", sequence::OPERATORS),
    ("", shape::OPERATORS),
    ("", signal::OPERATORS),
    ("", window::OPERATORS),
    ("ai.onnx.ml", classical::OPERATORS),
    ("ai.onnx.ml", features::OPERATORS),
    ("ai.onnx.ml", support_vectors::OPERATORS),
    ("ai.onnx.ml", trees::OPERATORS),
    ("ai.onnx.preview", attention::PREVIEW_OPERATORS),
    ("com.microsoft", codebook::OPERATORS),
    ("com.microsoft", distance::OPERATORS),
    ("com.microsoft", fused::OPERATORS),
    ("com.microsoft", fused_attention::OPERATORS),
    ("com.microsoft", fused_quantized::OPERATORS),
    ("com.microsoft", group_query::OPERATORS),
    ("com.microsoft", recurrent::MICROSOFT_OPERATORS),
    (super::block_size::DOMAIN, nchwc::OPERATORS),
    ("com.ms.internal.nhwc", window::CHANNELS_LAST_OPERATORS),
];

/// The rows for each domain and name.
static ROWS: LazyLock<BTreeMap<(&str, &str), Vec<&Operator>>> = LazyLock::new(|| {
    let mut rows: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (domain, table) in TABLES {
        table.iter().for_each(|row| rows.entry((*domain, row.name)).or_default().push(row));
    }
    rows
});

type One = for<'s, 'b> fn(&Call<'s, 'b>) -> Result<Expr<'b>>;
type Many = for<'s, 'b> fn(&Call<'s, 'b>) -> Result<Vec<Expr<'b>>>;
type Items = for<'s, 'b> fn(&Call<'s, 'b>) -> Result<Vec<Item<'b>>>;

enum Translation {
    One(One),
    Many(Many),
    Items(Items),
}

pub(super) struct Operator {
    name: &'static str,
    since: i64,
    translation: Translation,
}

/// An operator that gives one tensor.
const fn one(name: &'static str, since: i64, translate: One) -> Operator {
    Operator { name, since, translation: Translation::One(translate) }
}

/// An operator that gives several tensors.
const fn many(name: &'static str, since: i64, translate: Many) -> Operator {
    Operator { name, since, translation: Translation::Many(translate) }
}

/// An operator that may give sequences or optionals.
const fn items(name: &'static str, since: i64, translate: Items) -> Operator {
    Operator { name, since, translation: Translation::Items(translate) }
}

impl Operator {
    pub(super) fn translate<'b>(&self, call: &mut Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
        // Early opsets had this hint about memory on many operators.
        call.ignore(&["consumed_inputs"]);
        if let Some(results) = strings::translate(call, self)? {
            return Ok(results);
        }
        nchwc::through_blocks(call, self)?.map_or_else(|| self.apply(call), Ok)
    }

    fn apply<'b>(&self, call: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
        match self.translation {
            Translation::One(translate) => Ok(vec![Item::Tensor(translate(call)?)]),
            Translation::Many(translate) => {
                Ok(translate(call)?.into_iter().map(Item::Tensor).collect())
            }
            Translation::Items(translate) => translate(call),
        }
    }
}

/// The supported ONNX operators, sorted: each one's domain (empty for the standard one), name and
/// first opset.
pub fn operators() -> Vec<(&'static str, &'static str, i64)> {
    let first = |rows: &[&Operator]| rows.iter().map(|row| row.since).min().unwrap_or_default();
    ROWS.iter().map(|(&(domain, name), rows)| (domain, name, first(rows))).collect()
}

fn canonical(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

/// The row for a node and the version of its domain, or else a name for what is missing.
pub(super) fn find(opsets: &[Opset], node: &Node) -> Result<(&'static Operator, i64), String> {
    let (domain, name) = (canonical(&node.domain), node.operator.as_str());
    let full_name = || if domain.is_empty() { name.to_owned() } else { format!("{domain}.{name}") };
    let all_rows: &BTreeMap<(&str, &str), Vec<&'static Operator>> = &ROWS;
    let rows = all_rows.get(&(domain, name)).ok_or_else(full_name)?;
    let opset = opsets
        .iter()
        .find(|opset| canonical(&opset.domain) == domain)
        .map_or(0, |opset| opset.version);
    let row = rows.iter().filter(|row| row.since <= opset).max_by_key(|row| row.since);
    Ok((row.ok_or_else(|| format!("{} in opset {opset}", full_name()))?, opset))
}

/// Lists, all at once, the operators without a row in these nodes, their subgraphs and the
/// functions that they call.
pub(super) fn check_support(model: &Model, nodes: &[&Node], users: &UserOperators) -> Result<()> {
    let mut missing: IndexMap<String, Vec<String>> = IndexMap::new();
    let mut pending: Vec<(&Node, &[Opset])> =
        nodes.iter().rev().map(|&node| (node, &model.opsets[..])).collect();
    let mut entered = FxHashSet::default();
    while let Some((node, opsets)) = pending.pop() {
        pending.extend(
            node.subgraphs().flat_map(|graph| graph.nodes.iter().rev()).map(|node| (node, opsets)),
        );
        if users.find(&node.domain, &node.operator).is_some() {
            continue;
        } else if let Some(function) = model.function_for(node) {
            if entered.insert(function.key()) {
                pending
                    .extend(function.nodes.iter().rev().map(|node| (node, &function.opsets[..])));
            }
        } else if let Err(operator) = find(opsets, node) {
            missing.entry(operator).or_default().push(node.label().to_owned());
        }
    }
    Error::refuse_operators(missing)
}
