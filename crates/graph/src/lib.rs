//! Netkiln's tensor IR: types, symbolic dimensions, ops, text form and reference evaluator.

#![forbid(unsafe_code)]

mod allowance;
mod builder;
pub mod compose;
mod dim;
mod dtype;
mod encoded;
mod error;
mod evaluate;
mod expr;
mod guard;
mod model;
mod op;
mod origin;
mod replay;
mod scalar;
mod suggestion;
mod tensor;
mod text;
mod types;
mod verify;

pub use allowance::Allowance;
pub use builder::Builder;
pub use dim::{Atom, Dim, Symbol};
pub use dtype::DType;
pub use encoded::Encoded;
pub use error::{Error, Result};
pub use evaluate::{Sizes, State, evaluate, evaluate_with_state};
pub use expr::{Expr, Operand, resolve_axis};
pub use guard::with_guards;
pub use model::{
    DefinedExtent, Graph, MAX_NESTING, MAX_NODES, Model, Node, Port, Quantization, Value, Values, Variable,
    check_node_count,
};
pub use op::{
    Binary, Compare, Fault, Flow, Forest, Op, Reduction, Split, Step, TreeNode, Unary, Window, inverse_order,
    is_identity_order, permute,
};
pub use origin::{Origin, Source};
pub use replay::Replay;
pub use scalar::{Element, Scalar};
pub use suggestion::did_you_mean;
pub use tensor::Tensor;
pub use text::{first_statement, is_kiln, plain_text, read_kiln, size_from_text, write_kiln};
pub use types::{MAX_RANK, MAX_TENSOR_BYTES, Type};
pub use verify::verify;
