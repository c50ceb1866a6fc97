//! What a file says of its own interface, before any size is chosen.

use netkiln_graph::DType;
use serde_json::{Value, json};

use crate::{Error, Extent};

/// Absent if even the rank is unknown. An absent extent is open and has no name.
type Shape = Option<Vec<Option<Extent>>>;

pub struct DeclaredPort {
    pub name: String,
    pub dtype: Option<DType>,
    pub shape: Shape,
    /// For an input that is no tensor of numbers, the one that stands for it in compiled code.
    pub stand_in: Option<(DType, Shape)>,
    /// Its whole type as ONNX spells it, which may be that of no tensor.
    pub spelling: Option<String>,
}

pub struct Declared {
    pub inputs: Vec<DeclaredPort>,
    pub outputs: Vec<DeclaredPort>,
    /// The inputs that have a value already, which a caller may replace.
    pub overridable: Vec<DeclaredPort>,
    pub metadata: Vec<(String, String)>,
    /// The operator of each node, in branches and loops too.
    pub operators: Vec<String>,
    /// The elements of its initializers and constants.
    pub parameters: usize,
    /// Names and descriptions, under the keys that ONNX Runtime gives them.
    pub about: Vec<(&'static str, String)>,
    pub version: i64,
    /// The entries of a build's metadata that say what its inputs of strings or maps stand for.
    pub meanings: Vec<(String, String)>,
    pub initializers: Vec<String>,
    /// The refusal of the operators that have no translation, if its outputs need any.
    pub unsupported: Option<Error>,
    /// Whether it has blocks of channels, whose size its shapes leave open.
    pub needs_block_size: bool,
}

impl Declared {
    /// In the form of a signature, with null for what the file leaves unsaid.
    pub fn as_json(&self) -> Value {
        let extent = |extent: &Option<Extent>| match extent {
            Some(Extent::Fixed(fixed)) => json!(fixed),
            Some(Extent::Named(name)) => json!(name),
            None => json!("?"),
        };
        let tensor = |dtype: Option<DType>, shape: &Shape| {
            let shape: Option<Value> =
                shape.as_ref().map(|shape| shape.iter().map(extent).collect());
            json!({ "dtype": dtype.map(|dtype| dtype.numpy_name()), "shape": shape })
        };
        let port = |port: &DeclaredPort| {
            let mut json = tensor(port.dtype, &port.shape);
            json["name"] = json!(port.name);
            if port.dtype.is_none() {
                json["type"] = json!(port.spelling);
            }
            if let Some((dtype, shape)) = &port.stand_in {
                json["stand_in"] = tensor(Some(*dtype), shape);
            }
            json
        };
        let [inputs, outputs, overridable]: [Value; 3] =
            [&self.inputs, &self.outputs, &self.overridable]
                .map(|ports| ports.iter().map(port).collect());
        let [metadata, mut about]: [Value; 2] =
            [self.metadata.iter().cloned().collect(), self.about.iter().cloned().collect()];
        about["version"] = self.version.into();
        json!({
            "inputs": inputs, "outputs": outputs, "overridable": overridable,
            "metadata": metadata, "about": about, "initializers": self.initializers,
            "meanings": self.meanings.iter().cloned().collect::<Value>(),
            "unsupported": self.unsupported.as_ref().map(Error::to_string),
            "needs_block_size": self.needs_block_size,
        })
    }
}
