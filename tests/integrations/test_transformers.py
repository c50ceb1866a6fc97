"""Real checkpoints, beside `transformers`."""

import netkiln
import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

TEXT = "In 1843, Ada Lovelace wrote that the engine “weaves algebraic patterns”,\n\tjust as a loom weaves"


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"])
def test_a_real_checkpoint_gives_the_same_logits_and_text(name):
    folder = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"], ignore_patterns=["*/*"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ours = netkiln.LanguageModel(folder)
    tokens = tokenizer(TEXT, return_tensors="pt").input_ids
    assert ours.tokenize(TEXT) == tokens[0].tolist()
    with torch.no_grad():
        expected = theirs(tokens).logits[0, -1].numpy()
    assert np.linalg.norm(ours.logits(tokens[0].tolist()) - expected) < 2e-3 * np.linalg.norm(expected)

    prompt = TEXT
    if tokenizer.chat_template:
        prompt = [{"role": "user", "content": "What is the capital of France?"}]
        tokens = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_tensors="pt")["input_ids"]
    continued = theirs.generate(tokens, max_new_tokens=16, do_sample=False)[0, tokens.shape[1] :]
    text = "".join(ours.generate(prompt, max_tokens=16, temperature=0))
    assert text == tokenizer.decode(continued, skip_special_tokens=True)
