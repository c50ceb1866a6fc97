//! How the architectures differ, beyond their sizes and the tensors that they have.
//!
//! Tensors decide the rest: a bias, a norm of queries and keys, a norm after a layer, a gate,
//! learned positions, and whether projections are joined in one matrix.

use netkiln_graph::Unary;

use crate::interface::listed;
use crate::{Error, Result};

/// Which features of a head are rotated together.
#[derive(Clone, Copy, PartialEq)]
pub enum Pairs {
    Neighbours,
    Halves,
}

#[derive(Clone, Copy)]
pub struct Architecture {
    /// In GGUF.
    pub name: &'static str,
    /// In a Hugging Face configuration.
    pub model_types: &'static [&'static str],
    /// `None` where positions are learned.
    pub rotary: Option<Pairs>,
    /// Whether its norms are layer norms, and not RMS norms.
    pub subtracts_mean: bool,
    pub activation: Unary,
    /// Whether embeddings are multiplied by the square root of their size.
    pub scales_embeddings: bool,
    /// Whether there are norms after attention and after the feed-forward layer too.
    pub has_post_norms: bool,
    /// Where there is a sliding window, the last of each so many layers sees past it.
    pub window_period: Option<usize>,
    /// Whether a configuration's window counts only with `use_sliding_window`.
    pub window_is_opt_in: bool,
}

const LLAMA: Architecture = Architecture {
    name: "llama",
    model_types: &["llama", "mistral"],
    rotary: Some(Pairs::Neighbours),
    subtracts_mean: false,
    activation: Unary::Silu,
    scales_embeddings: false,
    has_post_norms: false,
    window_period: None,
    window_is_opt_in: false,
};

const IN_HALVES: Architecture = Architecture { rotary: Some(Pairs::Halves), ..LLAMA };

const QWEN2: Architecture =
    Architecture { name: "qwen2", model_types: &["qwen2"], window_is_opt_in: true, ..IN_HALVES };

pub const GEMMA3: Architecture = Architecture {
    name: "gemma3",
    model_types: &["gemma3", "gemma3_text"],
    activation: Unary::GeluTanh,
    scales_embeddings: true,
    has_post_norms: true,
    window_period: Some(6),
    ..IN_HALVES
};

const ALL: [Architecture; 6] = [
    LLAMA,
    QWEN2,
    Architecture { name: "qwen3", model_types: &["qwen3"], ..QWEN2 },
    GEMMA3,
    Architecture { name: "phi3", model_types: &["phi3"], ..IN_HALVES },
    Architecture {
        name: "gpt2",
        model_types: &["gpt2"],
        rotary: None,
        subtracts_mean: true,
        activation: Unary::GeluTanh,
        ..LLAMA
    },
];

impl Architecture {
    /// The one that has `name` among its `names`.
    pub fn find(name: &str, names: fn(&Architecture) -> &[&'static str]) -> Result<Architecture> {
        ALL.into_iter().find(|known| names(known).contains(&name)).ok_or_else(|| {
            Error::NotAModel(format!(
                "its architecture is `{name}`, and those of language models are {}; export another \
                 kind of model to ONNX",
                listed(ALL.iter().flat_map(names))
            ))
        })
    }

    pub fn epsilon_key(&self) -> &'static str {
        match self.subtracts_mean {
            true => "attention.layer_norm_epsilon",
            false => "attention.layer_norm_rms_epsilon",
        }
    }
}
