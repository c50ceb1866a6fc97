//! The weights in a Hugging Face folder, renamed and arranged as GGUF has them.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use netkiln_graph::{BlockFormat, Blocks, DType, Tensor};
use safetensors::{Dtype, SafeTensors};

use super::architecture::{GEMMA3, Pairs};
use super::checkpoint::{Checkpoint, OUTPUT};
use super::config::{Config, Converted, read_json};
use crate::file::Files;
use crate::{Error, Result};

const SINGLE_FILE: &str = "model.safetensors";
const INDEX_FILE: &str = "model.safetensors.index.json";

/// What the modules around the decoder put before a name, in the order that they nest.
const WRAPPERS: [&str; 4] = ["model.", "language_model.", "model.", "transformer."];

/// Parts that take no part in a call on tokens: an encoder of images, and buffers that follow from
/// the configuration.
const UNUSED: [&str; 5] = [
    "vision_tower.",
    "multi_modal_projector.",
    ".rotary_emb.inv_freq",
    ".attn.bias",
    ".attn.masked_bias",
];

/// A module's name, without the number of its layer, and GGUF's name for it.
const NAMES: [(&str, &str); 26] = [
    ("embed_tokens", "token_embd"),
    ("norm", "output_norm"),
    ("lm_head", "output"),
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.qkv_proj", "attn_qkv"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("self_attn.o_proj", "attn_output"),
    ("pre_feedforward_layernorm", "ffn_norm"),
    ("post_feedforward_layernorm", "post_ffw_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.gate_up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
    // GPT-2's.
    ("wte", "token_embd"),
    ("wpe", "position_embd"),
    ("ln_f", "output_norm"),
    ("ln_1", "attn_norm"),
    ("attn.c_attn", "attn_qkv"),
    ("attn.c_proj", "attn_output"),
    ("ln_2", "ffn_norm"),
    ("mlp.c_fc", "ffn_up"),
    ("mlp.c_proj", "ffn_down"),
];

pub(super) fn read(config: &[u8], files: &Files) -> Result<Checkpoint> {
    let config = Config::read(config)?;
    let Converted { metadata, vectors } = config.convert()?;
    let mut checkpoint = Checkpoint { metadata, tensors: Default::default() };
    for (name, values) in vectors {
        checkpoint.tensors.insert(name.to_owned(), vector(&values)?);
    }
    for (given, stored) in stored_tensors(files)? {
        let name = renamed(&given, &config);
        if name == OUTPUT && config.is("tie_word_embeddings") {
            continue;
        }
        let blocks = arranged(&given, &name, stored, &config)
            .map_err(|cause| cause.in_node(format!("`{given}`")))?;
        if checkpoint.tensors.insert(name, blocks).is_some() {
            return Err(Error::Malformed(format!("the model has `{given}` under two names")));
        }
    }
    if !config.is("tie_word_embeddings") && !checkpoint.tensors.contains_key(OUTPUT) {
        return Err(Error::Malformed(
            "the model lacks `lm_head.weight`, so it gives no logits".to_owned(),
        ));
    }
    Ok(checkpoint)
}

/// A tensor's element type, its shape and its bytes.
type Stored = (Dtype, Vec<usize>, Bytes);

fn stored_tensors(files: &Files) -> Result<BTreeMap<String, Stored>> {
    let names: BTreeSet<String> = match [SINGLE_FILE, INDEX_FILE].map(|name| files.has(name)) {
        [true, _] => [SINGLE_FILE.to_owned()].into(),
        [_, true] => {
            let index = read_json(&files.beside(INDEX_FILE)?, INDEX_FILE)?;
            let places =
                index.get("weight_map").and_then(|map| map.as_object()).into_iter().flatten();
            places.filter_map(|(_, file)| Some(file.as_str()?.to_owned())).collect()
        }
        _ => {
            return Err(Error::NotAModel(format!(
                "the folder has config.json, but no {SINGLE_FILE}"
            )));
        }
    };
    let mut tensors = BTreeMap::new();
    for name in names {
        let file = files.beside(&name)?;
        let (header, listed) = SafeTensors::read_metadata(&file).map_err(|cause| {
            Error::Malformed(format!("{name} is truncated or damaged: {cause}"))
        })?;
        let data = file.slice(size_of::<u64>() + header..);
        for (name, info) in listed
            .tensors()
            .into_iter()
            .filter(|(name, _)| !UNUSED.iter().any(|part| name.contains(part)))
        {
            tensors.insert(
                name,
                (
                    info.dtype,
                    info.shape.clone(),
                    data.slice(info.data_offsets.0..info.data_offsets.1),
                ),
            );
        }
    }
    Ok(tensors)
}

/// A name that is not known stays, for the decoder to refuse.
fn renamed(given: &str, config: &Config) -> String {
    let bare =
        WRAPPERS.iter().fold(given, |name, wrapper| name.strip_prefix(wrapper).unwrap_or(name));
    let (module, kind) = bare.rsplit_once('.').unwrap_or_default();
    let in_layer = module.strip_prefix("layers.").or(module.strip_prefix("h."));
    let (layer, module) = match in_layer.and_then(|rest| rest.split_once('.')) {
        Some((number, module)) => (format!("blk.{number}."), module),
        None => (String::new(), module),
    };
    let known = match module {
        "post_attention_layernorm" if config.architecture.has_post_norms => {
            Some("post_attention_norm")
        }
        "post_attention_layernorm" => Some("ffn_norm"),
        _ => NAMES.iter().find(|(own, _)| *own == module).map(|names| names.1),
    };
    known.map_or_else(|| given.to_owned(), |known| format!("{layer}{known}.{kind}"))
}

fn vector(values: &[f32]) -> Result<Blocks> {
    let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    Ok(Blocks::new(
        BlockFormat::F32,
        Tensor::from_bytes(DType::U8, &[1, bytes.len()], bytes.into())?,
    )?)
}

fn arranged(
    given: &str,
    name: &str,
    (dtype, shape, mut bytes): Stored,
    config: &Config,
) -> Result<Blocks> {
    let format = match dtype {
        Dtype::F32 => BlockFormat::F32,
        Dtype::F16 => BlockFormat::F16,
        Dtype::BF16 => BlockFormat::BF16,
        other => return Err(Error::Unsupported(format!("the element type {other}"))),
    };
    let (mut rows, size) = match shape[..] {
        [length] | [length, _] if !bytes.is_empty() => (length, format.bytes()),
        _ => return Err(Error::Malformed(format!("its shape is {shape:?}"))),
    };
    // GPT-2 has a column for each output.
    if given.contains(".c_") && shape.len() == 2 {
        (bytes, rows) = (
            if size == 2 { transposed::<2> } else { transposed::<4> }(&bytes, rows).into(),
            shape[1],
        );
    }
    // Hugging Face always rotates a feature from each half of a head.
    let is_rotated = name.contains(".attn_q.") || name.contains(".attn_k.");
    if is_rotated && config.architecture.rotary == Some(Pairs::Neighbours) {
        let (head, length) = (config.head_size()?, bytes.len() / rows);
        if head % 2 == 1 || !rows.is_multiple_of(head) {
            return Err(Error::Malformed(format!("its {rows} rows are not heads of {head}")));
        }
        let source = |row: usize| row - row % head + row % head / 2 + row % 2 * (head / 2);
        bytes = Vec::from_iter((0..rows).map(|row| &bytes[source(row) * length..][..length]))
            .concat()
            .into();
    }
    let rows = if shape.len() == 1 { 1 } else { rows };
    let blocks =
        Blocks::new(format, Tensor::from_bytes(DType::U8, &[rows, bytes.len() / rows], bytes)?)?;
    if shape.len() == 2 {
        return Ok(blocks);
    }
    // Gemma stores how far each of a norm's scales is from one.
    let shift = if config.architecture.name == GEMMA3.name && name.ends_with("norm.weight") {
        1.0
    } else {
        -0.0
    };
    vector(&Vec::from_iter(blocks.decode_row(0).into_iter().map(|value| value + shift)))
}

fn transposed<const SIZE: usize>(bytes: &[u8], rows: usize) -> Vec<u8> {
    const BAND: usize = 16;
    let (from, mut to) = (bytes.as_chunks::<SIZE>().0, vec![[0; SIZE]; bytes.len() / SIZE]);
    let columns = from.len() / rows;
    for (band, from) in from.chunks(BAND * columns).enumerate() {
        for (column, to) in to.chunks_mut(rows).enumerate() {
            to[band * BAND..]
                .iter_mut()
                .zip(from[column..].iter().step_by(columns))
                .for_each(|(to, from)| *to = *from);
        }
    }
    to.into_flattened()
}
