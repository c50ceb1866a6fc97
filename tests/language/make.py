"""Writes models.json and logits.npz: small models of each architecture, and what `transformers` computes for them.

python tests/language/make.py        # needs torch and transformers 5
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers

sys.path.append(str(Path(__file__).parents[1] / "python"))
from tiny_language import CALLS, DATA, TOKENS, VOCABULARY, weights

COMMON = {"vocab_size": VOCABULARY, "bos_token_id": 260, "eos_token_id": 262, "pad_token_id": None}
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
# The first call is longer than the original context, so transformers takes the long factors from the start.
LONGROPE = {"short_factor": [1.0] * 6, "long_factor": [1.0, 1.5, 2.0, 3.0, 5.0, 8.0]}
# As version 4 of transformers wrote them, which most published models still have.
CONFIGS = {
    "llama": {"model_type": "llama", "tie_word_embeddings": True, "rope_theta": 100000.0},
    "llama3": {"model_type": "llama", "head_dim": 32, "rope_scaling": {"rope_type": "llama3", **LLAMA3}},
    "llama-biased": {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4},
    "mistral": {"model_type": "mistral", "sliding_window": 9},
    "qwen2": {"model_type": "qwen2", "sliding_window": 9, "use_sliding_window": False, "max_window_layers": 1},
    "qwen2-sliding": {"model_type": "qwen2", "sliding_window": 9, "use_sliding_window": True, "max_window_layers": 1},
    "qwen3": {"model_type": "qwen3", "head_dim": 24, "tie_word_embeddings": True},
    "gemma3": {
        "model_type": "gemma3_text",
        "num_hidden_layers": 7,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "query_pre_attn_scalar": 32,
        "sliding_window": 9,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "gemma3-other": {
        "model_type": "gemma3_text",
        "head_dim": 32,
        "query_pre_attn_scalar": 20,
        "sliding_window": 9,
        "sliding_window_pattern": 2,
        "rope_local_base_freq": 100.0,
    },
    "phi3": {"model_type": "phi3"},
    "phi3-long": {
        "model_type": "phi3",
        "partial_rotary_factor": 0.75,
        "original_max_position_embeddings": 16,
        "rope_scaling": {"type": "longrope", **LONGROPE},
    },
    "gpt2": {"model_type": "gpt2", "n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 128},
}


def main():
    cases, logits = {}, {}
    for name, own in CONFIGS.items():
        given = COMMON | (own if name == "gpt2" else SIZES | own)
        config = transformers.AutoConfig.for_model(**json.loads(json.dumps(given)))
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
        shapes = {key: list(parameter.shape) for key, parameter in model.named_parameters()}
        model.load_state_dict({key: torch.from_numpy(array) for key, array in weights(shapes).items()}, strict=False)
        with torch.no_grad():
            logits[name] = model(torch.from_numpy(TOKENS)[None].long()).logits[0, np.cumsum(CALLS) - 1].numpy()
        cases[name] = {"config": given, "saved": json.loads(config.to_json_string()), "shapes": shapes}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(case)}" for name, case in cases.items())
    (DATA / "models.json").write_text(f"{{\n{lines}\n}}\n")
    np.savez(DATA / "logits.npz", **logits)


if __name__ == "__main__":
    main()
