//! `netkiln quantize` for a language model, which needs no samples.

use std::path::Path;

use anyhow::{Result, ensure};
use netkiln_driver::{Frontend, ModelOptions, write_file};
use netkiln_graph::BlockFormat;
use netkiln_import::language::{Checkpoint, read_checkpoint, write_gguf};
use serde_json::json;

use crate::table;

pub fn quantize(model: &Path, options: &ModelOptions, output: &Path, as_json: bool) -> Result<()> {
    ensure!(
        output.extension().is_some_and(|extension| extension == "gguf"),
        "for a language model -o must name a .gguf file, which `build` and `generate` then take"
    );
    let options = Frontend::new(options).import_options()?;
    let mut checkpoint = read_checkpoint(model, &options)?;
    if model.is_dir() {
        netkiln_generate::add_tokenizer(&mut checkpoint, model)?;
    }
    let bytes = |checkpoint: &Checkpoint| {
        checkpoint.tensors.values().map(|blocks| blocks.bytes().len()).sum::<usize>()
    };
    let before = bytes(&checkpoint);
    checkpoint.quantize(options.block_format.unwrap_or(BlockFormat::Q8_0))?;
    write_file(output, |out| write_gguf(&checkpoint, out))?;

    let after = bytes(&checkpoint);
    if as_json {
        return Ok(table::print_json(&json!({ "bytes_before": before, "bytes_after": after }))?);
    }
    let megabytes = |bytes: usize| format!("{:.1} MB", bytes as f64 / 1e6);
    Ok(table::print(&["weights before", "after"], &[vec![megabytes(before), megabytes(after)]])?)
}
