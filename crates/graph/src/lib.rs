//! Netkiln's tensor IR: types, symbolic dimensions, ops, text form and reference evaluator.

#![forbid(unsafe_code)]

mod allowance;
mod blocks;
mod builder;
mod cancellation;
pub mod compose;
mod dim;
mod dtype;
mod encoded;
mod error;
mod evaluate;
mod fault;
mod gradient;
mod guard;
mod model;
mod named_enum;
mod op;
mod origin;
mod permutation;
mod replay;
mod scalar;
mod sizes;
mod suggestion;
mod tensor;
mod text;
mod types;
mod verify;

pub use allowance::Allowance;
pub use blocks::{Block, BlockFormat, Blocks, Coding};
pub use builder::{Builder, Expr, Operand, resolve_axis};
pub use cancellation::{Cancellation, checkpoint};
pub use dim::{Atom, Dim, Symbol};
pub use dtype::DType;
pub use encoded::Encoded;
pub use error::{Error, Result};
pub use evaluate::{State, evaluate, evaluate_with_state};
pub use fault::Fault;
pub use gradient::{Flow, Step};
pub use guard::with_guards;
pub use model::{
    DefinedExtent, MAX_NESTING, MAX_NODES, Model, Port, Quantization, Variable, check_node_count,
};
pub use op::{
    Attention, Binary, BlockProduct, Compare, Forest, Graph, Node, Op, Reduction, Split, TreeNode,
    Unary, Value, Values, Window,
};
pub use origin::{Origin, Source};
pub use permutation::{inverse_order, is_identity_order, permute};
pub use replay::Replay;
pub use scalar::{Element, Scalar};
pub use sizes::Sizes;
pub use suggestion::did_you_mean;
pub use tensor::Tensor;
pub use text::{first_statement, is_kiln, plain_text, read_kiln, size_from_text, write_kiln};
pub use types::{MAX_RANK, MAX_TENSOR_BYTES, Type};
pub use verify::verify;
