//! Counts the nodes of a protocol buffer without keeping them, since decoding too many would take
//! gigabytes.

use netkiln_graph::check_node_count;
use prost::Message;

use crate::Result;

/// It has no size, so a list of them takes no memory.
#[derive(Clone, PartialEq, Message)]
struct Skipped {}

/// ONNX's and TensorFlow's graphs both begin so.
#[derive(Clone, PartialEq, Message)]
struct Graph {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Skipped>,
}

#[derive(Clone, PartialEq, Message)]
struct Onnx {
    #[prost(message, required, tag = "7")]
    graph: Graph,
}

#[derive(Clone, PartialEq, Message)]
struct MetaGraph {
    #[prost(message, required, tag = "2")]
    graph: Graph,
}

#[derive(Clone, PartialEq, Message)]
struct SavedModel {
    /// The file has a list, which is merged into this one.
    #[prost(message, required, tag = "2")]
    meta_graphs: MetaGraph,
}

/// A damaged file passes, and is left for the full decoding to describe.
fn check<M: Message + Default>(bytes: &[u8], graph_of: fn(M) -> Graph) -> Result<()> {
    Ok(check_node_count(M::decode(bytes).map_or(0, |file| graph_of(file).nodes.len()))?)
}

pub(crate) fn check_onnx(bytes: &[u8]) -> Result<()> {
    check(bytes, |file: Onnx| file.graph)
}

pub(crate) fn check_graph_def(bytes: &[u8]) -> Result<()> {
    check(bytes, |graph| graph)
}

pub(crate) fn check_saved_model(bytes: &[u8]) -> Result<()> {
    check(bytes, |file: SavedModel| file.meta_graphs.graph)
}
