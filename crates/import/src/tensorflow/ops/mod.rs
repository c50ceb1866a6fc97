//! The operator tables.

mod complex;
mod data_format;
mod flow;
mod image;
mod indexing;
mod layout;
mod list;
mod math;
mod matrix;
mod network;
mod quantized;
mod random;
mod recurrent;
mod reduce;
mod search;
mod shape;
mod table;
mod variable;
mod window;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use netkiln_graph::Expr;

pub(super) use table::FILLERS as TABLE_FILLERS;
pub(super) use variable::variable_name;

use super::call::{Call, unsupported};
use super::item::Item;
use crate::Result;

const TABLES: &[&[Operator]] = &[
    complex::OPERATORS,
    flow::OPERATORS,
    image::OPERATORS,
    indexing::OPERATORS,
    layout::OPERATORS,
    list::OPERATORS,
    math::OPERATORS,
    matrix::OPERATORS,
    network::OPERATORS,
    quantized::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    search::OPERATORS,
    shape::OPERATORS,
    table::OPERATORS,
    variable::OPERATORS,
    window::OPERATORS,
];

static ROWS: LazyLock<BTreeMap<&str, &Operator>> = LazyLock::new(|| {
    let rows = TABLES.iter().copied().flatten();
    rows.flat_map(|row| row.names.split(' ').map(move |name| (name, row))).collect()
});

type One = for<'s, 'b> fn(&Call<'s, 'b>) -> Result<Expr<'b>>;
type Many = for<'s, 'b> fn(&Call<'s, 'b>) -> Result<Vec<Expr<'b>>>;
type Items = for<'s, 'b> fn(&Call<'s, 'b>) -> Result<Vec<Item<'b>>>;
type Effect = for<'s, 'b> fn(&Call<'s, 'b>) -> Result<()>;

enum Translation {
    One(One),
    Many(Many),
    Items(Items),
    Effect(Effect),
}

pub(super) struct Operator {
    /// The operators that share the translation, with spaces between.
    names: &'static str,
    /// The outputs' names with spaces between, by which functions refer to them. Empty for one
    /// output or one list.
    outputs: &'static str,
    translation: Translation,
}

const fn one(names: &'static str, translate: One) -> Operator {
    Operator { names, outputs: "", translation: Translation::One(translate) }
}

const fn many(names: &'static str, outputs: &'static str, translate: Many) -> Operator {
    Operator { names, outputs, translation: Translation::Many(translate) }
}

const fn items(names: &'static str, outputs: &'static str, translate: Items) -> Operator {
    Operator { names, outputs, translation: Translation::Items(translate) }
}

const fn effect(names: &'static str, translate: Effect) -> Operator {
    Operator { names, outputs: "", translation: Translation::Effect(translate) }
}

impl Operator {
    pub fn has_outputs(&self) -> bool {
        !matches!(self.translation, Translation::Effect(_))
    }

    /// The port at which a named output starts.
    pub fn first_port(&self, output: &str) -> Option<usize> {
        if self.outputs.is_empty() {
            Some(0)
        } else {
            self.outputs.split(' ').position(|name| name == output)
        }
    }

    pub fn translate<'b>(&self, n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
        complex::translate(n, self)?.map_or_else(|| self.apply(n), Ok)
    }

    fn apply<'b>(&self, n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
        let outputs = match self.translation {
            Translation::One(translate) => vec![Item::Tensor(translate(n)?)],
            Translation::Many(translate) => translate(n)?.into_iter().map(Item::Tensor).collect(),
            Translation::Items(translate) => translate(n)?,
            Translation::Effect(translate) => translate(n).map(|()| Vec::new())?,
        };
        n.refuse_unread_attributes()?;
        Ok(outputs)
    }
}

pub(super) fn find(name: &str) -> Option<&'static Operator> {
    ROWS.get(name).copied()
}

/// The names of the supported TensorFlow operators, sorted.
pub fn operators() -> Vec<&'static str> {
    ROWS.keys().copied().collect()
}
