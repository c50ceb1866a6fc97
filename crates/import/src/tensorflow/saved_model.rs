//! A SavedModel: the graph for serving, one of its signatures, and its variables' values.

use bytes::Bytes;
use netkiln_graph::{Model, did_you_mean};
use prost::Message;

use super::body::Body;
use super::checkpoint::Checkpoint;
use super::entry::Entry;
use super::importer::{Importer, Variables};
use super::item::Item;
use super::program::Program;
use super::walk::Walk;
use super::{library, proto};
use crate::file::Files;
use crate::interface::{self, listed};
use crate::{Error, Options, Result};

const DEFAULT_SIGNATURE: &str = "serving_default";

/// Imports the content of `saved_model.pb`.
pub(crate) fn import(bytes: Bytes, files: &Files, options: &Options) -> Result<Model> {
    let damaged = |cause: String| {
        Error::Malformed(format!("the SavedModel is truncated or damaged: {cause}"))
    };
    crate::outline::check_saved_model(&bytes)?;
    let mut saved = proto::SavedModel::decode(bytes).map_err(|cause| damaged(cause.to_string()))?;
    for named in saved.meta_graphs.iter_mut().flat_map(|meta| &mut meta.signatures) {
        // A signature is a map, whose order in the file means nothing.
        for bindings in [&mut named.signature.inputs, &mut named.signature.outputs] {
            bindings.sort_by(|a, b| a.key.cmp(&b.key));
        }
    }
    let is_for_serving = |meta: &&proto::MetaGraph| meta.info.tags == ["serve"];
    let meta = saved.meta_graphs.iter().find(is_for_serving).or(saved.meta_graphs.first());
    let meta = meta.ok_or_else(|| damaged("it has no graph".to_owned()))?;
    let signature = choose_signature(meta, options)?;
    let library = library(&meta.graph);
    let body = Body::new(&meta.graph.nodes, &[], &library)?;
    let variables = Variables::default();
    let entry = Entry::new(&meta.graph, &body, signature, &variables, files);
    entry.check_support(options)?;
    let is_variable =
        |node: &proto::Node| matches!(node.op.as_str(), "VarHandleOp" | "VariableV2" | "Variable");
    if let Some(saver) = meta.saver.as_ref().filter(|_| meta.graph.nodes.iter().any(is_variable)) {
        restore(&body, saver, files, &variables)?;
    }
    entry.translate(options)
}

/// The signature to compile. Fetching tensors by their own names needs none.
fn choose_signature<'m>(
    meta: &'m proto::MetaGraph,
    options: &Options,
) -> Result<Option<&'m proto::Signature>> {
    let wanted = options.signature.as_deref().unwrap_or(DEFAULT_SIGNATURE);
    let found = meta.signatures.iter().find(|named| named.name == wanted);
    if found.is_some() || (options.signature.is_none() && !options.fetches.is_empty()) {
        return Ok(found.map(|named| &named.signature));
    }
    let mut names: Vec<&str> = meta.signatures.iter().map(|named| named.name.as_str()).collect();
    names.retain(|name| !name.starts_with("__saved_model"));
    names.sort_unstable();
    let names = listed(names.iter()) + &did_you_mean(wanted, &names);
    Err(Error::Options(format!(
        "the SavedModel has no signature `{wanted}`; for --signature it offers {names}"
    )))
}

/// Runs the graph's own restoring node, which alone says which entry of the checkpoint belongs to
/// which variable.
fn restore(body: &Body, saver: &proto::Saver, files: &Files, variables: &Variables) -> Result<()> {
    let checkpoint = Checkpoint::open(files)?;
    let missing = |name: &str| {
        Error::Malformed(format!("the SavedModel's saver names `{name}`, which is no node"))
    };
    let find = |name: &str| body.find(name).ok_or_else(|| missing(name));
    let filename = find(&saver.filename_tensor)?;
    let program =
        Program::new(body, &[filename], &[find(&saver.restore_node)?], &Default::default())?;
    interface::translate(&Options::default(), files, |interface| {
        let mut importer = Importer::new(interface, &program, variables);
        importer.checkpoint = Some(&checkpoint);
        let fed = [(filename, Item::Opaque("a file name"))].into_iter().collect();
        Walk::through(&importer, &program.main, fed).map(drop)
    })
}
