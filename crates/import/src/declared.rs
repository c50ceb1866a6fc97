//! What a file says of its own interface, before any size is chosen.

use std::path::Path;

use bytes::Bytes;
use netkiln_graph::DType;

use crate::format::{self, Format};
use crate::{Extent, Result, file, onnx};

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

/// The interface of an ONNX file. The other formats' is known only once they are read.
pub fn declared(path: &Path) -> Result<Option<Declared>> {
    if path.is_dir() { Ok(None) } else { declared_in_bytes(file::read_if(path, format::check_head)?) }
}

pub fn declared_in_bytes(bytes: impl Into<Bytes>) -> Result<Option<Declared>> {
    let bytes = bytes.into();
    matches!(format::detect(&bytes)?, Format::Onnx).then(|| onnx::interface_of(bytes)).transpose()
}
