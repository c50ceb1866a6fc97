//! What a model's file says of its interface, before anything is imported.

use netkiln_import as import;
use serde_json::{Value, json};

/// In the form of a signature, with null for what the file leaves unsaid.
pub fn declared_as_json(declared: &import::Declared) -> Value {
    let extent = |extent: &Option<import::Extent>| match extent {
        Some(import::Extent::Fixed(fixed)) => json!(fixed),
        Some(import::Extent::Named(name)) => json!(name),
        None => json!("?"),
    };
    let port = |port: &import::DeclaredPort| {
        let shape: Option<Value> = port.shape.as_ref().map(|shape| shape.iter().map(extent).collect());
        let mut json =
            json!({ "name": port.name, "dtype": port.dtype.map(|dtype| dtype.numpy_name()), "shape": shape });
        if port.dtype.is_none() {
            json["type"] = json!(port.spelling);
        }
        json
    };
    let [inputs, outputs]: [Value; 2] =
        [&declared.inputs, &declared.outputs].map(|ports| ports.iter().map(port).collect());
    let [metadata, mut about]: [Value; 2] =
        [declared.metadata.iter().cloned().collect(), declared.about.iter().cloned().collect()];
    about["version"] = declared.version.into();
    json!({ "inputs": inputs, "outputs": outputs, "metadata": metadata, "about": about })
}
