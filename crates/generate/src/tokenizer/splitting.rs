//! How text is split before its bytes are merged. GGUF stores only a name for that.

use serde_json::{Value, json};

pub struct Splitting {
    /// The first is the one that is written.
    pub names: &'static [&'static str],
    /// Without one, the pattern is GPT-2's.
    pattern: Option<&'static str>,
    /// Whether each digit is set apart first.
    isolates_digits: bool,
    /// Whether a piece that is a token is taken whole, whatever the merges would give.
    pub prefers_whole: bool,
    /// What a file means if it does not say whether a text begins with a token.
    pub adds_bos: bool,
}

const GPT2: Splitting = Splitting {
    names: &["gpt-2", "phi-2"],
    pattern: None,
    isolates_digits: false,
    prefers_whole: false,
    adds_bos: false,
};

const LLAMA3: Splitting = Splitting {
    names: &["llama-bpe", "llama3", "llama-v3", "falcon3"],
    pattern: Some(concat!(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    )),
    prefers_whole: true,
    adds_bos: true,
    ..GPT2
};

pub const ALL: [Splitting; 7] = [
    GPT2,
    Splitting { names: &["smollm", "starcoder", "refact"], isolates_digits: true, ..GPT2 },
    LLAMA3,
    Splitting { names: &["smaug-bpe", "dbrx"], pattern: LLAMA3.pattern, ..GPT2 },
    Splitting {
        names: &["qwen2", "deepseek-r1-qwen"],
        pattern: Some(concat!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
            r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        )),
        ..GPT2
    },
    Splitting {
        names: &["tekken"],
        pattern: Some(concat!(
            r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
            r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
            r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        )),
        ..LLAMA3
    },
    Splitting {
        names: &["gpt-4o"],
        pattern: Some(concat!(
            r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
            r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
            r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        )),
        ..GPT2
    },
];

impl Splitting {
    /// As `tokenizer.json` has it.
    pub fn pre_tokenizer(&self) -> Value {
        let digits =
            self.isolates_digits.then(|| json!({ "type": "Digits", "individual_digits": true }));
        let split = self.pattern.map(|pattern| {
            json!({
                "type": "Split",
                "pattern": { "Regex": pattern },
                "behavior": "Isolated",
                "invert": false,
            })
        });
        let bytes = json!({
            "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true,
            "use_regex": self.pattern.is_none(),
        });
        json!({
            "type": "Sequence",
            "pretokenizers": Vec::from_iter(digits.into_iter().chain(split).chain([bytes])),
        })
    }

    /// The one that a `tokenizer.json` describes, if it has a name.
    pub fn of(tokenizer: &Value) -> Option<&'static Splitting> {
        let given = &tokenizer["pre_tokenizer"];
        let steps =
            given["pretokenizers"].as_array().map_or(std::slice::from_ref(given), Vec::as_slice);
        let pattern = steps.iter().find_map(|step| step["pattern"]["Regex"].as_str());
        let (digits, whole) = (
            steps.iter().any(|step| step["type"] == "Digits"),
            tokenizer["model"]["ignore_merges"] == true,
        );
        let is_plain = steps.len() == 1 + usize::from(digits) + usize::from(pattern.is_some());
        ALL.iter().find(|own| {
            is_plain
                && (own.pattern, own.isolates_digits, own.prefers_whole) == (pattern, digits, whole)
        })
    }
}
