//! What a file says of its own interface, before any size is chosen.

use netkiln_graph::DType;
use serde_json::{Value, json};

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
}

impl Declared {
    /// In the form of a signature, with null for what the file leaves unsaid.
    pub fn as_json(&self) -> Value {
        let extent = |extent: &Option<Extent>| match extent {
            Some(Extent::Fixed(fixed)) => json!(fixed),
            Some(Extent::Named(name)) => json!(name),
            None => json!("?"),
        };
        let port = |port: &DeclaredPort| {
            let shape: Option<Value> =
                port.shape.as_ref().map(|shape| shape.iter().map(extent).collect());
            let mut json = json!({ "name": port.name, "dtype": port.dtype.map(|dtype| dtype.numpy_name()), "shape": shape });
            if port.dtype.is_none() {
                json["type"] = json!(port.spelling);
            }
            json
        };
        let [inputs, outputs, overridable]: [Value; 3] =
            [&self.inputs, &self.outputs, &self.overridable]
                .map(|ports| ports.iter().map(port).collect());
        let [metadata, mut about]: [Value; 2] =
            [self.metadata.iter().cloned().collect(), self.about.iter().cloned().collect()];
        about["version"] = self.version.into();
        json!({ "inputs": inputs, "outputs": outputs, "overridable": overridable, "metadata": metadata, "about": about })
    }
}
