//! One operator without a graph around it, for TFLite, which defines many of its operators to be
//! TensorFlow's.

use netkiln_graph::Expr;

use super::call::Call;
use super::importer::{Importer, Variables};
use super::item::Item;
use super::ops;
use super::program::Program;
use super::proto::{self, Content, List, Node};
use crate::interface::Interface;
use crate::{Error, Result};

pub(crate) type Attribute = proto::Value;

impl Attribute {
    pub(crate) fn ints(ints: Vec<i64>) -> Attribute {
        Attribute::List(List { ints, ..List::default() })
    }
}

pub(crate) struct Standalone {
    node: Node,
    program: Program<'static>,
    variables: Variables,
}

impl Standalone {
    pub fn new(operator: &str, attributes: Vec<(&str, Attribute)>) -> Standalone {
        let attribute = |(name, value): (&str, _)| proto::Attribute {
            name: name.to_owned(),
            content: Some(Content { value: Some(value) }),
        };
        let node = Node {
            op: operator.to_owned(),
            attributes: attributes.into_iter().map(attribute).collect(),
            ..Node::default()
        };
        Standalone { node, program: Program::default(), variables: Variables::default() }
    }

    pub fn translate<'b>(
        &'b self,
        interface: &'b Interface<'b>,
        inputs: &[Expr<'b>],
    ) -> Result<Vec<Expr<'b>>> {
        let unsupported = || Error::Unsupported(format!("TensorFlow's {}", self.node.op));
        let importer = Importer::new(interface, &self.program, &self.variables);
        let call =
            Call::new(&importer, &self.node, inputs.iter().copied().map(Item::Tensor).collect());
        let tensor = |item| if let Item::Tensor(y) = item { Ok(y) } else { Err(unsupported()) };
        ops::find(&self.node.op)
            .ok_or_else(unsupported)?
            .translate(&call)?
            .into_iter()
            .map(tensor)
            .collect()
    }
}
