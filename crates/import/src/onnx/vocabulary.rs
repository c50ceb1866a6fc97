//! The strings and the keys that a model knows, by which its inputs of those kinds are numbered.

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::proto::{Model, Node};
use super::tensor::strings;

/// The attributes whose strings an input's may be compared with.
const KEYS: &[&str] = &["cats_strings", "classes_strings", "keys_strings", "pool_strings"];

/// Each string that an operator looks for or that a constant holds, once.
pub(super) fn of_model(model: &Model) -> Vec<String> {
    let mut known = IndexSet::new();
    for graph in model.graphs() {
        for attribute in graph.nodes.iter().flat_map(|node| &node.attributes) {
            if KEYS.contains(&attribute.name.as_str()) {
                known.extend(strings(&attribute.strings));
            }
            known.extend(attribute.tensor.iter().flat_map(|tensor| strings(&tensor.strings)));
        }
        known.extend(graph.initializers.iter().flat_map(|tensor| strings(&tensor.strings)));
    }
    known.into_iter().collect()
}

/// The keys that the first `DictVectorizer` of a map looks for.
pub(super) fn of_map(model: &Model, name: &str) -> Option<Vec<Value>> {
    let is_reader = |node: &&Node| node.operator == "DictVectorizer" && node.inputs == [name];
    let reader = model.graph.as_ref()?.nodes.iter().find(is_reader)?;
    let keys = reader.attributes.iter().flat_map(|attribute| {
        let words = strings(&attribute.strings).into_iter().map(Value::String);
        words.chain(attribute.ints.iter().map(|number| json!(number)))
    });
    Some(keys.collect())
}
