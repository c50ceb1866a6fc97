//! Where GGUF keeps a tokenizer.

/// A whole `tokenizer.json`, which then stands for the lists below.
pub const JSON: &str = "tokenizer.huggingface.json";
/// `gpt2` for merges of bytes, and `llama` for SentencePiece.
pub const MODEL: &str = "tokenizer.ggml.model";
/// A name for how text is split before its bytes are merged.
pub const SPLITTING: &str = "tokenizer.ggml.pre";
pub const TOKENS: &str = "tokenizer.ggml.tokens";
pub const TYPES: &str = "tokenizer.ggml.token_type";
pub const SCORES: &str = "tokenizer.ggml.scores";
pub const MERGES: &str = "tokenizer.ggml.merges";
pub const BOS: &str = "tokenizer.ggml.bos_token_id";
pub const EOS: &str = "tokenizer.ggml.eos_token_id";
pub const EOT: &str = "tokenizer.ggml.eot_token_id";
pub const ENDS: &str = "tokenizer.ggml.eos_token_ids";
pub const ADDS_BOS: &str = "tokenizer.ggml.add_bos_token";
pub const ADDS_SPACE: &str = "tokenizer.ggml.add_space_prefix";
pub const TEMPLATE: &str = "tokenizer.chat_template";

/// The values of [`TYPES`].
pub const NORMAL: i32 = 1;
pub const UNKNOWN: i32 = 2;
pub const CONTROL: i32 = 3;
pub const USER_DEFINED: i32 = 4;
pub const UNUSED: i32 = 5;
pub const BYTE: i32 = 6;
