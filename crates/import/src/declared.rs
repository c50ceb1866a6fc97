//! What a file says of its own interface, before any size is chosen.

use netkiln_graph::DType;

use crate::Extent;

pub struct DeclaredPort {
    pub name: String,
    pub dtype: Option<DType>,
    /// Absent if even the rank is unknown. An absent extent is open and has no name.
    pub shape: Option<Vec<Option<Extent>>>,
    /// Its whole type as ONNX spells it, which may be that of no tensor.
    pub spelling: Option<String>,
}

pub struct Declared {
    pub inputs: Vec<DeclaredPort>,
    pub outputs: Vec<DeclaredPort>,
    pub metadata: Vec<(String, String)>,
    /// The operator of each node, in branches and loops too.
    pub operators: Vec<String>,
    /// The elements of its initializers and constants.
    pub parameters: usize,
    /// Names and descriptions, under the keys that ONNX Runtime gives them.
    pub about: Vec<(&'static str, String)>,
    pub version: i64,
}
