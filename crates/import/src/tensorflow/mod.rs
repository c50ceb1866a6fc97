//! TensorFlow's GraphDef and SavedModel.
//!
//! `entry` cuts the graph at its inputs and outputs, `plan` orders what lies between, `walk` goes
//! through it, and `ops` has a table row for each operator.

mod body;
mod call;
mod checkpoint;
mod control;
mod entry;
mod importer;
mod item;
mod ops;
mod plan;
mod program;
mod saved_model;
mod standalone;
mod tensor;
mod user;
mod walk;
mod wiring;

use bytes::Bytes;
use netkiln_graph::Model;
use prost::Message;

pub use ops::operators;
pub(crate) use saved_model::import as import_saved_model;
pub(crate) use standalone::{Attribute, Standalone};

use crate::file::Files;
use crate::tensorflow_proto::{self as proto, config, text};
use crate::{Config, Error, Options, Result};
use body::{Body, Library};
use entry::Entry;
use importer::Variables;

/// The file in a SavedModel's folder that holds its graphs.
pub(crate) const SAVED_MODEL_FILE: &str = "saved_model.pb";

pub(crate) fn import_graph(bytes: Bytes, files: &Files, options: &Options) -> Result<Model> {
    let damaged =
        |cause| Error::Malformed(format!("the GraphDef is truncated or damaged: {cause}"));
    crate::outline::check_graph_def(&bytes)?;
    let graph = proto::Graph::decode(bytes).map_err(damaged)?;
    if options.signature.is_some() {
        return Err(Error::Options(
            "a GraphDef has no signatures; choose its outputs with --fetch".to_owned(),
        ));
    }
    let library = library(&graph);
    let (body, signature) =
        (Body::new(&graph.nodes, &[], &library)?, options.config.as_ref().map(Config::signature));
    Entry::new(&graph, &body, signature.as_ref(), &Variables::default(), files).translate(options)
}

pub(crate) fn import_text_graph(bytes: &[u8], files: &Files, options: &Options) -> Result<Model> {
    let damaged =
        |cause| Error::Malformed(format!("the text GraphDef is truncated or damaged: {cause}"));
    import_graph(text::to_binary(bytes, "GraphDef").map_err(damaged)?, files, options)
}

fn library(graph: &proto::Graph) -> Library<'_> {
    let functions = graph.library.iter().flat_map(|library| &library.functions);
    Library {
        functions: functions.map(|function| (function.signature.name.as_str(), function)).collect(),
        is_operator: |op| ops::find(op).is_some(),
        table_fillers: ops::TABLE_FILLERS,
        first_port: |op, output| {
            ops::find(op).map_or(Some(0), |operator| operator.first_port(output))
        },
    }
}
