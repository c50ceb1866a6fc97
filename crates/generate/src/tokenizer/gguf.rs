//! The `tokenizer.json` that GGUF's lists of tokens stand for.

use std::cmp::Reverse;

use netkiln_import::language::Metadata;
use netkiln_import::{Error, Result};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::{keys, splitting};

/// What SentencePiece writes for a space.
const SPACE: &str = "\u{2581}";

fn lacking(key: &str) -> Error {
    Error::Malformed(format!("the model has no tokenizer: it lacks `{key}`"))
}

/// Also gives whether a text begins with a token, which the description leaves out.
pub fn as_json(metadata: &Metadata) -> Result<(String, bool)> {
    let tokens = metadata.texts(keys::TOKENS)?.ok_or_else(|| lacking(keys::TOKENS))?;
    let types =
        metadata.numbers(keys::TYPES)?.map(|types| types.to_vec::<i32>()).unwrap_or_default();
    let is =
        |key, default| Ok::<_, Error>(metadata.real(key)?.map_or(default, |truth| truth != 0.0));
    // The first of equal tokens is the one that text is encoded as.
    let ids: FxHashMap<&str, usize> =
        tokens.iter().enumerate().rev().map(|(id, text)| (text.as_str(), id)).collect();
    let kind = metadata.text(keys::MODEL)?.ok_or_else(|| lacking(keys::MODEL))?;
    // Phi-3's special tokens take in the space after them, which GGUF does not say.
    let is_greedy = kind == "llama" && metadata.text("general.architecture")? == Some("phi3");
    let added = |((id, text), &ty): ((usize, &String), &i32)| {
        let is_added = [keys::UNKNOWN, keys::CONTROL, keys::USER_DEFINED].contains(&ty);
        (is_added && !text.is_empty() && ids[text.as_str()] == id).then(|| {
            let rstrip = is_greedy && !["<unk>", "<s>", "<|endoftext|>"].contains(&text.as_str());
            json!({
                "id": id, "content": text, "special": ty != keys::USER_DEFINED,
                "normalized": false, "single_word": false, "lstrip": false, "rstrip": rstrip,
            })
        })
    };
    let added: Vec<Value> = tokens.iter().enumerate().zip(&types).filter_map(added).collect();

    let (mut described, merges, adds_bos) = match kind {
        "gpt2" => {
            let name = metadata.text(keys::SPLITTING)?.unwrap_or("gpt-2");
            let splitting = splitting::ALL.iter().find(|known| known.names.contains(&name));
            let splitting = splitting
                .ok_or_else(|| Error::Unsupported(format!("the pre-tokenizer `{name}`")))?;
            let merges = metadata.texts(keys::MERGES)?.ok_or_else(|| lacking(keys::MERGES))?;
            let described = json!({
                "pre_tokenizer": splitting.pre_tokenizer(),
                "decoder": {
                    "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true,
                    "use_regex": true,
                },
                "model": { "type": "BPE", "ignore_merges": splitting.prefers_whole },
            });
            (
                described,
                merges.iter().filter_map(|merge| merge.split_once(' ')).collect(),
                splitting.adds_bos,
            )
        }
        "llama" => {
            let scores = metadata.numbers(keys::SCORES)?.ok_or_else(|| lacking(keys::SCORES))?;
            let unknown = tokens
                .iter()
                .zip(&types)
                .find(|(_, ty)| **ty == keys::UNKNOWN)
                .map(|(text, _)| text);
            let described = sentence_piece(is(keys::ADDS_SPACE, true)?, unknown);
            (described, merges_by_score(tokens, &scores.to_vec(), &ids), true)
        }
        other => return Err(Error::Unsupported(format!("the tokenizer `{other}`"))),
    };
    described["version"] = "1.0".into();
    described["added_tokens"] = added.into();
    described["model"]["merges"] =
        merges.into_iter().map(|(first, second)| json!([first, second])).collect();
    let own = tokens.iter().enumerate().filter(|(id, text)| ids[text.as_str()] == *id);
    described["model"]["vocab"] = own.map(|(id, text)| (text.as_str(), id)).collect();
    Ok((described.to_string(), is(keys::ADDS_BOS, adds_bos)?))
}

fn sentence_piece(adds_space: bool, unknown: Option<&String>) -> Value {
    let replace =
        |from, to| json!({ "type": "Replace", "pattern": { "String": from }, "content": to });
    let prepend = adds_space.then(|| json!({ "type": "Prepend", "prepend": SPACE }));
    let strip =
        adds_space.then(|| json!({ "type": "Strip", "content": " ", "start": 1, "stop": 0 }));
    let decoders =
        [replace(SPACE, " "), json!({ "type": "ByteFallback" }), json!({ "type": "Fuse" })];
    json!({
        "normalizer": {
            "type": "Sequence",
            "normalizers": Vec::from_iter(prepend.into_iter().chain([replace(" ", SPACE)])),
        },
        "decoder": {
            "type": "Sequence", "decoders": Vec::from_iter(decoders.into_iter().chain(strip)),
        },
        "model": { "type": "BPE", "byte_fallback": true, "fuse_unk": true, "unk_token": unknown },
    })
}

/// SentencePiece joins whichever neighbours make the token with the highest score.
fn merges_by_score<'a>(
    tokens: &'a [String],
    scores: &[f32],
    ids: &FxHashMap<&str, usize>,
) -> Vec<(&'a str, &'a str)> {
    /// Trying every cut of a longer token would take quadratic time.
    const MAX_TOKEN_BYTES: usize = 256;
    let mut merges = Vec::new();
    for (text, &score) in
        tokens.iter().zip(scores).filter(|(text, _)| text.len() <= MAX_TOKEN_BYTES)
    {
        let cuts = text.char_indices().skip(1).map(|(at, _)| text.split_at(at));
        merges.extend(
            cuts.filter(|(first, second)| ids.contains_key(first) && ids.contains_key(second))
                .map(|cut| (score, cut)),
        );
    }
    let lengths = |(first, second): (&str, &str)| Reverse((first.len(), second.len()));
    merges.sort_by(|a, b| b.0.total_cmp(&a.0).then(lengths(a.1).cmp(&lengths(b.1))));
    merges.into_iter().map(|(_, cut)| cut).collect()
}
