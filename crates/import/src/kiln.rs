//! Netkiln's own files, whose inputs, outputs and bounds are already settled.

use bytes::Bytes;
use netkiln_graph::{Model, Symbol, read_kiln, with_guards};

use crate::interface::{self, DeclaredInput};
use crate::{Error, Options, Result};

pub(crate) fn import(bytes: Bytes, options: &Options) -> Result<Model> {
    let model = read_kiln(bytes)
        .and_then(with_guards)
        .map_err(|cause| Error::Malformed(cause.to_string()))?;
    let flags = [
        ("--shape", options.shapes.is_empty()),
        ("--dim", options.dims.is_empty()),
        ("--const", options.consts.is_empty()),
        ("--feed", options.feeds.is_empty()),
        ("--fetch", options.fetches.is_empty()),
        ("--state", options.states.is_empty()),
        ("--ops", options.operators.definitions.is_empty()),
        ("--signature", options.signature.is_none()),
    ];
    if let Some((flag, _)) = flags.iter().find(|(_, is_absent)| !is_absent) {
        return Err(Error::Options(format!(
            "{flag} cannot change a .kiln file; give it when building that file"
        )));
    }
    // Declaring the inputs again checks the samples against them.
    let inputs = model.inputs.iter().zip(&model.graph.params);
    let declared: Vec<_> = inputs
        .map(|(port, &value)| DeclaredInput::of_type(&port.name, model.type_of(value)))
        .collect();
    if !options.samples.is_empty() {
        let bounds =
            |dim: &Symbol| dim.min()..=if dim.is_unbounded() { i64::MAX } else { dim.max() };
        let dims = model.dims.iter().map(|dim| (dim.name().to_owned(), bounds(dim))).collect();
        interface::translate(
            &Options { dims, ..options.clone() },
            &Default::default(),
            |interface| interface.declare_inputs(&declared, &[]).map(drop),
        )?;
    }
    Ok(model)
}
