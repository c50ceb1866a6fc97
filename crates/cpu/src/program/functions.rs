//! Gives each layer a function of its own name, and records what the parts of each function
//! compute.
//!
//! Layers that differ only in addresses have equal kernels, which a back end compiles once. Each
//! still gets a copy, so that an address alone tells the layer. Past a budget, a layer gets only an
//! entry that calls a shared copy.

use netkiln_graph::{Origin, Source};
use netkiln_kernel::{Architecture, Builder, Function, Global, Type};
use rustc_hash::FxHashMap;

use super::Generator;

/// Copies may hold this many instructions, and one more for so many bytes of weights. An
/// instruction takes about five bytes, so they add little to the file, or to what a call reads.
const FREE_INSTRUCTIONS: usize = 4096;
const WEIGHT_BYTES_EACH: usize = 128;

/// The instructions of a function that have one `Inst::origin`.
#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    /// They compute these nodes.
    Computes(Vec<Source>),
    /// They start another function, which computes these.
    Starts(Origin),
}

/// What debug information says of a function.
#[derive(Clone, Debug, Default)]
pub struct FunctionInfo {
    /// What its symbol is mangled from.
    pub path: Vec<String>,
    pub description: String,
    /// The layer that it belongs to, or those that share it.
    pub layers: Vec<Source>,
    /// For the origins from 1 on.
    pub parts: Vec<Part>,
}

/// What has been made of one body.
struct Made {
    /// The latest layer to use it, and that layer's function.
    latest: (Origin, Global),
    shared: Option<Global>,
}

#[derive(Default)]
pub struct Functions {
    /// By the function without its name.
    made: FxHashMap<Function, Made>,
    copied_instructions: usize,
    /// By position in the program.
    pub infos: Vec<Option<FunctionInfo>>,
}

impl Generator<'_> {
    /// Adds what `b` has built, as the function of `origin`.
    pub(super) fn add_function(
        &self,
        b: &Builder,
        kind: &str,
        origin: &Origin,
        description: &str,
        parts: Vec<Part>,
    ) -> Global {
        let (function, layer) = (b.finish("", None), origin.sources().first());
        let Functions { made, copied_instructions, infos } = &mut *self.functions.borrow_mut();
        let mut define =
            |function: Function, folder: &str, layers: Vec<Source>, parts: Vec<Part>| {
                let mut program = self.program.borrow_mut();
                let mut path = layer_path(self.linkage.name, folder);
                let level = self.linkage.level.map(|level| format!("_{level}")).unwrap_or_default();
                path.push(identifier(&format!("{kind}_{}{level}", program.functions.len())));
                infos.resize(program.functions.len(), None);
                let name = mangle(&path);
                infos.push(Some(FunctionInfo {
                    path,
                    description: description.to_owned(),
                    layers,
                    parts,
                }));
                program.add_function(Function { name, ..function })
            };
        let (name, layers) =
            (layer.map_or("", |layer| &layer.name), Vec::from_iter(layer.cloned()));
        let Some(known) = made.get_mut(&function) else {
            let global = define(function.clone(), name, layers, parts);
            made.insert(function, Made { latest: (origin.clone(), global), shared: None });
            return global;
        };
        if known.latest.0 == *origin {
            return known.latest.1;
        }
        let instructions = function.types.len();
        if *copied_instructions + instructions <= self.copy_budget() {
            *copied_instructions += instructions;
            known.latest = (origin.clone(), define(function, name, layers, parts));
            return known.latest.1;
        }
        let entry = self.builder();
        let params: Vec<_> =
            function.body.params.iter().map(|_| entry.param(Type::Index)).collect();
        let shared =
            *known.shared.get_or_insert_with(|| define(function, "shared", Vec::new(), Vec::new()));
        entry.set_origin(1);
        entry.call(shared, &params, None);
        let computes = parts.iter().any(|part| matches!(part, Part::Computes(_)));
        let part = if computes {
            Part::Computes(origin.sources().to_vec())
        } else {
            Part::Starts(origin.clone())
        };
        known.latest = (origin.clone(), define(entry.finish("", None), name, layers, vec![part]));
        if let Global::Function(index) = shared {
            infos[index as usize].iter_mut().for_each(|info| info.layers.extend(layer.cloned()));
        }
        known.latest.1
    }

    fn copy_budget(&self) -> usize {
        // An engine would compile each copy of WebAssembly again, and so would a C compiler.
        if self.machine.architecture == Architecture::Wasm || self.linkage.is_source {
            0
        } else {
            FREE_INSTRUCTIONS + self.linkage.weights.size() / WEIGHT_BYTES_EACH
        }
    }
}

/// A part of a symbol follows its length, and so must not begin with a digit.
fn identifier(text: &str) -> String {
    let guard = text.starts_with(|c: char| c.is_ascii_digit()).then_some('_');
    guard
        .into_iter()
        .chain(text.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }))
        .collect()
}

/// A layer's name as nested names of C++.
pub fn layer_path(model: &str, layer: &str) -> Vec<String> {
    const LONGEST_PATH: usize = 120;
    // Long names differ at their ends.
    let kept: String =
        layer.chars().skip(layer.chars().count().saturating_sub(LONGEST_PATH)).collect();
    [model]
        .into_iter()
        .chain(kept.split('/'))
        .filter(|part| !part.is_empty())
        .map(identifier)
        .collect()
}

/// A symbol that the tools of C++ show as `model::path::to::layer`.
pub fn mangle(path: &[String]) -> String {
    format!("_ZN{}E", path.iter().map(|part| format!("{}{part}", part.len())).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layers_path_becomes_nested_names() {
        assert_eq!(mangle(&layer_path("m", "/block.1/7/é")), "_ZN1m7block_12_71_E");
    }
}
