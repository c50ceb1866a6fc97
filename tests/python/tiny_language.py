"""Small random language models, as Hugging Face folders. tests/language has their shapes, and their logits."""

import json
import zlib
from pathlib import Path

import numpy as np

DATA = Path(__file__).parents[1] / "language"
VOCABULARY = 272
# The tokens in each call: prompts and single steps, over one cache.
CALLS = (21, 1, 1, 3, 1, 40, 1)
TOKENS = np.random.RandomState(0).randint(0, VOCABULARY, sum(CALLS)).astype(np.int32)

SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
MERGES = ["Ġ t", "h e", "Ġt he", "1 2"]
TEMPLATE = (
    "{% for message in messages %}\n"
    "<|im_start|>{{ message.role }}\n{{ message['content'].strip() }}<|im_end|>\n"
    "{% endfor %}\n"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def cases():
    return json.loads((DATA / "models.json").read_text())


def weights(shapes):
    """Each tensor follows from its name. They are large enough that every part of a model shows in its logits."""
    made = {}
    for name, shape in shapes.items():
        normal = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape).astype(np.float32)
        is_scale = len(shape) == 1 and name.endswith("weight")
        made[name] = normal * np.float32(0.3 if len(shape) == 1 else 0.15) + is_scale
    return made


def write_safetensors(path, tensors):
    index, end = {}, 0
    for name, array in tensors.items():
        dtype = {"float32": "F32", "float16": "F16", "uint16": "BF16"}[array.dtype.name]
        index[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [end, end := end + array.nbytes]}
    header = json.dumps(index).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + b"".join(a.tobytes() for a in tensors.values()))


def byte_characters():
    """What byte-level tokenizers write for each byte."""
    kept = [*range(33, 127), *range(161, 173), *range(174, 256)]
    moved = [byte for byte in range(256) if byte not in kept]
    return [chr(byte if byte in kept else 256 + moved.index(byte)) for byte in range(256)]


def tokenizer():
    """A token for each byte, then the merged ones, then the special ones."""
    tokens = [*byte_characters(), *(merge.replace(" ", "") for merge in MERGES), *SPECIALS]
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    return {
        "version": "1.0",
        "added_tokens": [{"id": tokens.index(text), "content": text, **flags} for text in SPECIALS],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {text: id for id, text in enumerate(tokens)}, "merges": MERGES},
    }


def write_folder(folder, name="llama", template=TEMPLATE, **changes):
    case = cases()[name]
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(case["config"] | changes))
    write_safetensors(folder / "model.safetensors", weights(case["shapes"]))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer()))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|im_end|>", "chat_template": template}))
    return folder
