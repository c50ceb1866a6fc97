//! The tokenizer in a Hugging Face folder, as GGUF's metadata.

use std::path::Path;

use netkiln_graph::{DType, Element, Tensor, plain_text};
use netkiln_import::language::{Checkpoint, Metadata, Setting, read_json};
use netkiln_import::{Error, Result, read_file};
use serde_json::Value;

use super::keys;
use super::splitting::Splitting;

const TOKENIZER_FILE: &str = "tokenizer.json";

fn text(folder: &Path, name: &str) -> Result<String> {
    let bytes = read_file(&folder.join(name))?;
    Ok(plain_text(&bytes)
        .map_err(|cause| Error::Malformed(format!("in {name}, {cause}")))?
        .into_owned())
}

/// Null if there is no such file.
fn optional_json(folder: &Path, name: &str) -> Result<Value> {
    let path = folder.join(name);
    Ok(if path.exists() { read_json(&read_file(&path)?, name)?.into() } else { Value::Null })
}

fn vector<T: Element>(values: &[T]) -> Setting {
    Setting::Numbers(Tensor::from_slice(&[values.len()], values))
}

pub fn read(folder: &Path) -> Result<Metadata> {
    let (mut metadata, json) = (Metadata::default(), text(folder, TOKENIZER_FILE)?);
    let [settings, model, generation] =
        ["tokenizer_config.json", "config.json", "generation_config.json"]
            .map(|name| optional_json(folder, name));
    let (settings, model, generation) = (settings?, model?, generation?);

    let listed = |key: &str| {
        let given = [&generation[key], &model[key]].into_iter();
        let ids =
            given.flat_map(|ids| ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice));
        Vec::from_iter(ids.filter_map(|id| u32::try_from(id.as_u64()?).ok()))
    };
    let added =
        read_json(json.as_bytes(), TOKENIZER_FILE)?.remove("added_tokens").unwrap_or_default();
    for (key, name) in [(keys::BOS, "bos_token"), (keys::EOS, "eos_token")] {
        let text = settings[name].get("content").unwrap_or(&settings[name]);
        let named = added.as_array().into_iter().flatten().find(|token| token["content"] == *text);
        let id = named
            .and_then(|token| token["id"].as_f64())
            .or(listed(&format!("{name}_id")).first().map(|&id| id.into()));
        id.into_iter().for_each(|id| metadata.set(key, DType::U32, id));
    }
    metadata.0.insert(keys::ENDS.to_owned(), vector(&listed("eos_token_id")));

    const TEMPLATE_FILE: &str = "chat_template.jinja";
    let template = match &settings["chat_template"] {
        _ if folder.join(TEMPLATE_FILE).exists() => Some(text(folder, TEMPLATE_FILE)?),
        Value::Array(named) => {
            let default = named.iter().find(|one| one["name"] == "default");
            default.and_then(|one| one["template"].as_str()).map(str::to_owned)
        }
        one => one.as_str().map(str::to_owned),
    };
    template.into_iter().for_each(|template| metadata.set_text(keys::TEMPLATE, template));
    metadata.set_text(keys::JSON, json);
    Ok(metadata)
}

/// Adds the folder's tokenizer to its checkpoint, if it has one. llama.cpp does not read
/// `tokenizer.json`, so this adds GGUF's own lists too where they can describe it.
pub fn add_tokenizer(checkpoint: &mut Checkpoint, folder: &Path) -> Result<()> {
    if !folder.join(TOKENIZER_FILE).exists() {
        return Ok(());
    }
    let (count, metadata) = (checkpoint.vocabulary(), &mut checkpoint.metadata);
    metadata.0.extend(read(folder)?.0);
    let tokenizer = optional_json(folder, TOKENIZER_FILE)?;
    let Some(vocabulary) = tokenizer["model"]["vocab"].as_object() else { return Ok(()) };

    let is_sentence_piece = tokenizer["model"]["byte_fallback"] == true;
    let mut tokens: Vec<(String, i32)> =
        (0..count).map(|id| (format!("[PAD{id}]"), keys::UNUSED)).collect();
    let mut put = |id: &Value, text: &str, ty: i32| {
        id.as_u64()
            .and_then(|id| tokens.get_mut(id as usize))
            .into_iter()
            .for_each(|token| *token = (text.to_owned(), ty));
    };
    for (text, id) in vocabulary {
        let is_byte = is_sentence_piece && text.len() == 6 && text.starts_with("<0x");
        put(id, text, if is_byte { keys::BYTE } else { keys::NORMAL });
    }
    for token in tokenizer["added_tokens"].as_array().into_iter().flatten() {
        let ty = if token["special"] == true { keys::CONTROL } else { keys::USER_DEFINED };
        put(&token["id"], token["content"].as_str().unwrap_or_default(), ty);
    }

    if is_sentence_piece {
        // Its tokens are numbered in the order of their merges.
        metadata.0.insert(
            keys::SCORES.to_owned(),
            vector(&Vec::from_iter((0..count).map(|id| -(id as f32)))),
        );
        let steps = format!("{}{}", tokenizer["normalizer"], tokenizer["pre_tokenizer"]);
        let adds_space =
            ["\"Prepend\"", "\"first\"", "\"always\""].iter().any(|word| steps.contains(word));
        metadata.set(keys::ADDS_SPACE, DType::Bool, u8::from(adds_space).into());
    } else if let Some(splitting) = Splitting::of(&tokenizer) {
        let merge = |merge: &Value| {
            merge
                .as_str()
                .map(str::to_owned)
                .or_else(|| Some(format!("{} {}", merge[0].as_str()?, merge[1].as_str()?)))
        };
        let merges =
            tokenizer["model"]["merges"].as_array().into_iter().flatten().filter_map(merge);
        metadata.0.insert(keys::MERGES.to_owned(), Setting::Texts(merges.collect()));
        metadata.set_text(keys::SPLITTING, splitting.names[0]);
    } else {
        return Ok(());
    }
    let (texts, types): (Vec<String>, Vec<i32>) = tokens.into_iter().unzip();
    metadata.set_text(keys::MODEL, if is_sentence_piece { "llama" } else { "gpt2" });
    metadata.0.extend([
        (keys::TOKENS.to_owned(), Setting::Texts(texts)),
        (keys::TYPES.to_owned(), vector(&types)),
    ]);
    let adds_bos =
        tokenizer["post_processor"].to_string().contains("\"single\":[{\"SpecialToken\"");
    metadata.set(keys::ADDS_BOS, DType::Bool, u8::from(adds_bos).into());
    Ok(())
}
