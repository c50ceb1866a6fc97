//! Between text and tokens, as a model's own files say.

mod folder;
mod gguf;
mod keys;
mod splitting;

use std::path::Path;

pub use folder::add_tokenizer;
use netkiln_driver::Result;
use netkiln_import::language::{Metadata, read_gguf_metadata};
use tokenizers::{DecodeOptions, DecodeStream, EncodeOptions};

use crate::chat::{self, Message};
use crate::refused;

/// The tokens that end a turn, which many files do not list as ends.
const ENDS_OF_TURN: [&str; 6] =
    ["<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>", "<|endoftext|>"];

/// Unicode keeps this one for a program's own use. Between two of them is the number of a piece of
/// a message that only looks like a special token.
const ESCAPE: char = '\u{fdd0}';

/// How many tokens of a prompt bear on the text of the next.
const DECODING_CONTEXT: usize = 4;

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// The text of each special token, and [`ESCAPE`].
    specials: Vec<String>,
    /// The token that begins a text, where `inner` does not add it.
    start: Option<u32>,
    ends: Vec<u32>,
    /// The text of the tokens that begin and end a text.
    marks: [String; 2],
    template: Option<String>,
}

fn failed(cause: tokenizers::Error) -> netkiln_driver::Error {
    refused(format!("the model's tokenizer fails: {cause}"))
}

impl Tokenizer {
    /// From a GGUF file or a Hugging Face folder.
    pub fn read(path: &Path) -> Result<Tokenizer> {
        let metadata = if path.is_dir() { folder::read(path) } else { read_gguf_metadata(path) };
        Tokenizer::new(&metadata.map_err(refused)?)
    }

    fn new(metadata: &Metadata) -> Result<Tokenizer> {
        let id = |key| metadata.count(key).map(|id| id.map(|id| id as u32)).map_err(refused);
        let (inner, adds_start) = match metadata.text(keys::JSON).map_err(refused)? {
            Some(json) => (tokenizers::from_str(json), false),
            None => {
                let (json, adds_start) = gguf::as_json(metadata).map_err(refused)?;
                (tokenizers::from_str(&json), adds_start)
            }
        };
        let inner = inner.map_err(failed)?;
        let added = inner.get_added_vocabulary().get_added_tokens_decoder().map(|(_, token)| token);
        let mut specials: Vec<String> = added
            .filter(|token| token.special && !token.content.is_empty())
            .map(|token| token.content)
            .collect();
        specials.push(ESCAPE.into());
        let listed = metadata.numbers(keys::ENDS).map_err(refused)?.map(|ids| ids.to_vec::<u32>());
        let mut ends = listed.unwrap_or_default();
        ends.extend([id(keys::EOS)?, id(keys::EOT)?].into_iter().flatten());
        ends.extend(ENDS_OF_TURN.iter().filter_map(|text| inner.token_to_id(text)));
        Ok(Tokenizer {
            specials,
            start: id(keys::BOS)?.filter(|_| adds_start),
            ends,
            marks: [id(keys::BOS)?, id(keys::EOS)?]
                .map(|id| id.and_then(|id| inner.id_to_token(id)).unwrap_or_default()),
            template: metadata.text(keys::TEMPLATE).map_err(refused)?.map(str::to_owned),
            inner,
        })
    }

    fn encode_with(&self, text: &str, options: EncodeOptions) -> Result<Vec<u32>> {
        let encoded =
            self.inner.encode(text, &options.without_padding().without_truncation()).wait();
        Ok(encoded.map_err(failed)?.iter().flat_map(|encoding| encoding.ids()).copied().collect())
    }

    /// A text to be continued. It may spell special tokens, and gets the one that begins a text if
    /// the model wants that.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self
            .start
            .into_iter()
            .chain(self.encode_with(text, EncodeOptions::default())?)
            .collect())
    }

    pub fn has_template(&self) -> bool {
        self.template.is_some()
    }

    /// A conversation to be answered. Only the template gives special tokens: a message that spells
    /// one stays text.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        let template = self.template.as_deref().ok_or_else(|| {
            refused(
                "the model has no chat template, so it can only continue a text that is given \
                as a prompt",
            )
        })?;
        let escape = |message: &Message| {
            let (mut rest, mut content) = (message.content.as_str(), String::new());
            while let Some(next) = rest.chars().next() {
                match self.specials.iter().position(|special| rest.starts_with(special)) {
                    Some(number) => {
                        content += &format!("{ESCAPE}{number}{ESCAPE}");
                        rest = &rest[self.specials[number].len()..];
                    }
                    None => {
                        content.push(next);
                        rest = &rest[next.len_utf8()..];
                    }
                }
            }
            Message { content, ..message.clone() }
        };
        let [bos, eos] = &self.marks;
        let text =
            chat::render(template, &Vec::from_iter(messages.iter().map(escape)), [bos, eos])?;
        let mut tokens = Vec::new();
        for (index, piece) in text.split(ESCAPE).enumerate() {
            let escaped = piece
                .parse()
                .ok()
                .filter(|_| index % 2 == 1)
                .and_then(|number: usize| self.specials.get(number));
            let options =
                EncodeOptions::no_specials().with_encode_special_tokens(escaped.is_some());
            tokens.extend(self.encode_with(escaped.map_or(piece, String::as_str), options)?);
        }
        // Some templates leave the first token to the tokenizer.
        let start = self.start.filter(|start| tokens.first() != Some(start));
        Ok(start.into_iter().chain(tokens).collect())
    }

    pub fn is_end(&self, token: u32) -> bool {
        self.ends.contains(&token)
    }

    /// Decodes what follows `earlier`, without special tokens.
    pub(crate) fn stream(&self, earlier: &[u32]) -> DecodeStream {
        let latest = &earlier[earlier.len().saturating_sub(DECODING_CONTEXT)..];
        self.inner.decode_stream(latest.to_vec(), DecodeOptions::default())
    }
}
