//! The work of the kernels that read a matrix of blocks, and of attention.

use netkiln_graph::{self as graph, Blocks, Dim};

use crate::buffer::View;
use crate::task::Role;

/// Work that a device computes as a whole, by schedules of its own.
#[derive(Clone, Debug)]
pub enum Whole {
    /// Over `[row, depth]`: rounds rows as [`graph::BlockProduct::rounds`] says. Its formula only
    /// stores, to a dense buffer of f32 that nothing but products reads, so a device may keep the
    /// rounded rows there in any form that fits.
    Round {
        input: View,
    },
    /// Over `[row, column]`. The rows of `left` are dense, and are a `Round`'s if it `rounds`.
    Product {
        left: View,
        weights: View,
        blocks: Blocks,
        rounds: bool,
    },
    /// Over `[row, depth]`. The i32 indices have been checked.
    Rows {
        indices: View,
        weights: View,
        blocks: Blocks,
    },
    Attention(Attention),
}

/// Over `[query, head, feature]`. The features of all three operands are dense.
#[derive(Clone, Debug)]
pub struct Attention {
    pub op: graph::Attention,
    pub queries: View,
    /// With `values`, over `[group, key, feature]`.
    pub keys: View,
    pub values: View,
    pub groups: usize,
    /// How many keys there are.
    pub total: Dim,
}

/// The operands with their roles, by shared or by unique reference.
macro_rules! operands {
    ($work:expr) => {
        match $work {
            Whole::Round { input } => vec![(Role::Input, input)],
            Whole::Product { left: input, weights, .. }
            | Whole::Rows { indices: input, weights, .. } => {
                vec![(Role::Input, input), (Role::Right, weights)]
            }
            Whole::Attention(Attention { queries, keys, values, .. }) => {
                [queries, keys, values].map(|view| (Role::Input, view)).into()
            }
        }
    };
}

impl Whole {
    pub fn name(&self) -> &'static str {
        match self {
            Whole::Round { .. } => "round",
            Whole::Product { .. } => "block-product",
            Whole::Rows { .. } => "block-rows",
            Whole::Attention(_) => "attention",
        }
    }

    pub fn operands(&self) -> Vec<(Role, &View)> {
        operands!(self)
    }

    pub fn views_mut(&mut self) -> Vec<&mut View> {
        let operands: Vec<(Role, &mut View)> = operands!(self);
        operands.into_iter().map(|(_, view)| view).collect()
    }

    /// The multiply-adds for each result. A query is counted as seeing half of the keys.
    pub fn depth(&self) -> Dim {
        match self {
            Whole::Round { .. } | Whole::Rows { .. } => Dim::ONE,
            Whole::Product { blocks, .. } => blocks.depth().into(),
            Whole::Attention(attention) => attention.total.clone(),
        }
    }
}
