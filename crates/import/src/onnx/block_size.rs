//! The number of channels in a block of ONNX Runtime's NCHWc layout.
//!
//! It is the vector width of the CPU that the model was optimized on, and decides the order of the
//! weights. The file does not state it, so it is taken from the shapes or else from the user.

use rustc_hash::FxHashMap;

use super::proto::{Graph, Model, Node};
use crate::{Error, Options, Result};

pub(super) const DOMAIN: &str = "com.microsoft.nchwc";

/// The name that `--dim` gives it.
pub(crate) const DIMENSION: &str = "nchwc_block";

/// With AVX2, and with AVX-512 or NEON.
const SIZES: [usize; 2] = [8, 16];

/// Whether the optimizer could have written the graph's convolutions for blocks of `size`.
fn fits(graph: &Graph, size: i64) -> bool {
    let shapes: FxHashMap<&str, &[i64]> =
        graph.initializers.iter().map(|tensor| (&*tensor.name, &tensor.dims[..])).collect();
    let named = |operator: &'static str| {
        graph.nodes.iter().filter(move |node| node.domain == DOMAIN && node.operator == operator)
    };
    let filters = |node: &'_ Node| match shapes.get(node.inputs.get(1)?.as_str())? {
        [outputs, inputs, ..] => Some((*outputs, *inputs)),
        _ => None,
    };
    let convolved: FxHashMap<&String, (i64, i64)> =
        named("Conv").filter_map(|node| node.outputs.first().zip(filters(node))).collect();
    let padding = |node: &Node| {
        let kept = node.attributes.iter().find(|attribute| attribute.name == "channels")?;
        Some(convolved.get(node.inputs.first()?)?.0.saturating_sub(kept.int))
    };
    let is_whole = |&(outputs, inputs): &(i64, i64)| {
        outputs % size == 0 && (inputs < size || inputs % size == 0)
    };
    convolved.values().all(is_whole)
        && named("ReorderOutput").filter_map(padding).all(|padding| padding < size)
}

/// The sizes that the model may have been written for. There are none unless it has such operators.
pub(super) fn candidates(model: &Model) -> Vec<usize> {
    let graphs = model.graphs();
    let nodes =
        || graphs.iter().flat_map(|graph| &graph.nodes).filter(|node| node.domain == DOMAIN);
    // Without convolutions, only a shape that splits off the block could show its size.
    let mut constants = graphs.iter().flat_map(|graph| &graph.initializers);
    let matters = nodes().any(|node| node.operator == "Conv") || constants.any(|it| it.dims == [5]);
    let sizes = &SIZES[..if matters { SIZES.len() } else { 1 }];
    let is_possible = |&size: &usize| graphs.iter().all(|graph| fits(graph, size as i64));
    sizes.iter().copied().filter(|size| nodes().next().is_some() && is_possible(size)).collect()
}

pub(super) fn choose(model: &Model, options: &Options) -> Result<usize> {
    let (possible, given) = (candidates(model), options.dims.get(DIMENSION));
    let is_given = |&&size: &&usize| given.is_none_or(|it| *it == (size as i64..=size as i64));
    match possible.iter().filter(is_given).collect::<Vec<_>>()[..] {
        [&size] => Ok(size),
        [] if possible.is_empty() => {
            Err(Error::Unsupported("a block of neither 8 nor 16 channels".to_owned()))
        }
        [] => Err(Error::Options(format!("--dim {DIMENSION} can only be one of {possible:?}"))),
        _ => Err(Error::Options(format!(
            "ONNX Runtime ordered these weights for one CPU, and the file does not say which; give \
             --dim {DIMENSION}=16 if that had AVX-512 or was ARM, and --dim {DIMENSION}=8 if not"
        ))),
    }
}
