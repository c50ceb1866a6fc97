"""Language models as libraries: each architecture and encoding, and files that are refused."""

import ctypes
import json
import subprocess
import sys
from pathlib import Path

import gguf
import netkiln
import numpy as np
import pytest
from tiny_language import CALLS, DATA, TOKENS, VOCABULARY, cases, weights, write_folder, write_safetensors

ROOT = Path(__file__).parents[2]
EXPECTED = np.load(DATA / "logits.npz")
ENCODINGS = ["F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "IQ4_NL", "IQ4_XS"]
ENCODINGS += [f"Q{bits}_K" for bits in range(2, 7)]
F32, IQ2 = gguf.GGMLQuantizationType.F32, gguf.GGMLQuantizationType.IQ2_XS


def command(*arguments, status=0):
    done = subprocess.run([Path(sys.executable).with_name("netkiln"), *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def logits(path, **options):
    model = netkiln.LanguageModel(path, **options)
    return np.stack([model.logits(TOKENS[:end].tolist()) for end in np.cumsum(CALLS)])


def error(actual, name):
    return np.linalg.norm(actual - EXPECTED[name]) / np.linalg.norm(EXPECTED[name])


@pytest.mark.parametrize("name", cases())
def test_an_architecture_agrees_with_transformers(name, tmp_path):
    folder = write_folder(tmp_path / "model", name)
    # The cache's half precision causes all of this.
    assert error(logits(folder), name) < 3e-3
    (folder / "config.json").write_text(json.dumps(cases()[name]["saved"]))
    assert error(logits(folder), name) < 3e-3
    command("quantize", folder, "--weights", "f16", "-o", tmp_path / "model.gguf")
    assert error(logits(tmp_path / "model.gguf"), name) < 1e-2


def test_shards_of_bfloat16_and_a_file_in_parts(tmp_path):
    folder = write_folder(tmp_path / "model")
    tensors = {name: (array.view(np.uint32) >> 16) for name, array in weights(cases()["llama"]["shapes"]).items()}
    write_safetensors(folder / "model.safetensors", {name: (a << 16).view(np.float32) for name, a in tensors.items()})
    expected = logits(folder)
    command("quantize", folder, "-o", tmp_path / "whole.gguf")
    (folder / "model.safetensors").unlink()
    places = {name: f"part{index % 2}.safetensors" for index, name in enumerate(tensors)}
    for file in set(places.values()):
        own = {name: array.astype(np.uint16) for name, array in tensors.items() if places[name] == file}
        write_safetensors(folder / file, own)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    np.testing.assert_allclose(logits(folder), expected, atol=1e-5)

    rewrite(tmp_path / "whole.gguf", tmp_path / "split.gguf", split_max_tensors=8)
    first, second, _ = sorted(tmp_path.glob("split-*"))
    np.testing.assert_array_equal(logits(first), logits(tmp_path / "whole.gguf"))
    assert "give the one whose name ends in -00001-of-00003.gguf" in command("inspect", second, status=1)


def rewrite(source, target, settings=None, tensors=None, **options):
    """Copies a GGUF file through llama.cpp's own package. A change to None removes something."""
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(target, "", **options)
    writer.kv_data[0].clear()
    own = {key: (field.contents(), *field.types) for key, field in reader.fields.items() if "GGUF." not in key}
    for key, setting in (own | (settings or {})).items():
        if setting:
            writer.add_key_value(key, *setting)
    for name, tensor in ({t.name: (t.data, t.tensor_type) for t in reader.tensors} | (tensors or {})).items():
        if tensor:
            writer.add_tensor(name, tensor[0], raw_dtype=tensor[1])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_an_encoding_is_read_as_llama_cpp_reads_it(encoding, tmp_path):
    kind = gguf.GGMLQuantizationType[encoding]
    size, length = gguf.GGML_QUANT_SIZES[kind]
    data = np.random.default_rng(0).integers(0, 256, (5, 512 // size * length), np.uint8)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(data, kind)
    (tmp_path / "rows.kiln").write_text(
        f'kiln 3\ninput %i "i": i32[5]\n%y = block_rows %i format={encoding.lower()} '
        f'bytes=u8[5,{data.shape[1]}] {data.ravel().tolist()}\noutput "y" = %y\n'
    )
    (actual,) = netkiln.load(tmp_path / "rows.kiln").run(None, {"i": np.arange(5, dtype=np.int32)})
    is_finite = np.isfinite(expected)
    assert is_finite.mean() > 0.7
    np.testing.assert_allclose(actual[is_finite], expected[is_finite], rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize(("width", "encoding"), [("int8", "Q8_0"), ("int4", "Q4_0")])
def test_quantize_writes_the_bytes_that_llama_cpp_would(width, encoding, tmp_path):
    folder, path = write_folder(tmp_path / "model", "qwen2"), tmp_path / "model.gguf"
    report = json.loads(command("quantize", folder, "--weights", width, "-o", path, "--json"))
    assert report["bytes_after"] < report["bytes_before"] / 3
    written = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    original = weights(cases()["qwen2"]["shapes"])["model.layers.1.mlp.down_proj.weight"]
    expected = gguf.quantize(original, gguf.GGMLQuantizationType[encoding])
    np.testing.assert_array_equal(written["blk.1.ffn_down.weight"].data, expected)
    assert written["output.weight"].tensor_type.name == "Q8_0"
    # Only the rounding of activations sets it apart from the same weights as floats.
    floats = {name: (gguf.dequantize(tensor.data, tensor.tensor_type), F32) for name, tensor in written.items()}
    exact = logits(rewrite(path, tmp_path / "floats.gguf", tensors=floats))
    assert np.linalg.norm(logits(path) - exact) < 0.05 * np.linalg.norm(exact)
    np.testing.assert_array_equal(logits(folder, weights=width), logits(path))


@pytest.fixture
def model(tmp_path):
    command("quantize", write_folder(tmp_path / "model"), "-o", tmp_path / "model.gguf")
    return tmp_path / "model.gguf"


def test_the_library_has_the_contracts_interface(model, tmp_path):
    command("build", model, "--dim", "context=24", "-o", tmp_path / "libmodel.so")
    library = ctypes.CDLL(tmp_path / "libmodel.so")
    library.model_signature.restype, library.model_context_size.restype = ctypes.c_char_p, ctypes.c_size_t
    signature = json.loads(library.model_signature())
    assert signature["dims"] == [{"name": "count", "min": 1, "max": 24}]
    assert [(port["name"], port["dtype"], port["shape"]) for port in signature["inputs"] + signature["outputs"]] == [
        ("tokens", "int32", ["count"]),
        ("logits", "float32", [VOCABULARY]),
    ]
    context, out = ctypes.create_string_buffer(library.model_context_size(2)), np.zeros(VOCABULARY, np.float32)

    def call(tokens):
        tokens = np.asarray(tokens, np.int32)
        return library.model_run(context, tokens.ctypes, out.ctypes, ctypes.c_int64(len(tokens)))

    assert library.model_init(context, 2) == 0
    assert call(TOKENS[:21]) == 0
    first = out.copy()
    assert [call(TOKENS[:4]), call([VOCABULARY]), call([-1]), call([]), call(TOKENS[:25])] == [5, 4, 4, 3, 3]
    assert [call(TOKENS[:3]), call([0])] == [0, 5]
    library.model_reset(context)
    assert call(TOKENS[:21]) == 0
    np.testing.assert_array_equal(out, first)
    library.model_close(context)


def test_tied_weights_are_held_once_and_the_cache_has_no_spare_room(model, tmp_path):
    command(
        "build", model, "--dim", "context=4096", "--dim", "count=1..8", "--weights-file", "-o", tmp_path / "libm.so"
    )
    stored = sum(tensor.n_bytes for tensor in gguf.GGUFReader(model).tensors)
    assert (tmp_path / "m.weights").stat().st_size < stored * 1.02
    library = ctypes.CDLL(tmp_path / "libm.so")
    cache = 2 * 2 * 4096 * 32 * 2
    assert cache < library.m_context_size(1) < cache * 1.1


@pytest.mark.parametrize("output", ["libmodel.a", "model.c"])
def test_the_c_example_generates_the_likeliest_tokens(output, model, tmp_path):
    command("build", model, "-o", tmp_path / "model.kiln")
    command("build", tmp_path / "model.kiln", "-o", tmp_path / output)
    sources = [ROOT / "examples/language/main.c", output]
    subprocess.run(["cc", "-O1", "-Wall", "-Werror", "-I.", *sources, "-pthread", "-lm"], cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / "a.out", "5", "200", "17"], text=True)
    loaded, tokens = netkiln.LanguageModel(model), [5, 200, 17]
    for _ in range(8):
        tokens.append(int(loaded.logits(tokens).argmax()))
    assert printed.split() == [str(token) for token in tokens[3:]]


TEXT, COUNT = gguf.GGUFValueType.STRING, gguf.GGUFValueType.UINT32


@pytest.mark.parametrize(
    ("settings", "tensors", "message"),
    [
        ({"general.architecture": ("mamba", TEXT)}, {}, "its architecture is `mamba`"),
        ({"llama.rope.scaling.type": ("yarn", TEXT)}, {}, "the rope scaling `yarn` is not supported"),
        ({"llama.expert_count": (8, COUNT)}, {}, "a mixture of experts"),
        ({"llama.block_count": None}, {}, "lacks its `llama.block_count`"),
        ({"llama.block_count": (2**31 - 1, COUNT)}, {}, "lacks the tensor `blk.2.attn_norm.weight`"),
        ({"llama.attention.head_count": ("four", TEXT)}, {}, "`llama.attention.head_count` is not"),
        ({"llama.attention.head_count": (5, COUNT)}, {}, "`blk.0.attn_q` does not have [80] rows"),
        ({"llama.rope.dimension_count": (18, COUNT)}, {}, "18 of a head's 16 features"),
        ({}, {"output.weight": (np.zeros((4, 74), np.uint8), IQ2)}, "the encoding IQ2_XS, which `output.weight` has"),
        ({}, {"output.weight": (np.ones((4, 32), np.float32), F32)}, "`output` takes 32 features, and is given 64"),
        ({}, {"output.weight": (np.ones((4, 64), np.float32), F32)}, "272 tokens, and logits for 4"),
        ({}, {"blk.0.attn_sinks.weight": (np.ones(4, np.float32), F32)}, "the tensor `blk.0.attn_sinks.weight`"),
        ({}, {"blk.1.ffn_gate.weight": None}, "`blk.1.ffn_up` does not have [96, 96] rows"),
    ],
)
def test_a_gguf_file_is_refused_by_name(settings, tensors, message, model, tmp_path):
    changed = rewrite(model, tmp_path / "changed.gguf", settings, tensors)
    assert message in command("build", changed, "-o", tmp_path / "libmodel.so", status=1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "bert"}, "its architecture is `bert`"),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "the rope scaling `yarn`"),
        ({"hidden_act": "relu"}, '`hidden_act` is "relu"'),
        ({"quantization_config": {"quant_method": "awq"}}, '`quantization_config` is "awq"'),
        ({"tie_word_embeddings": False}, "lacks `lm_head.weight`"),
        ({"hidden_size": "wide"}, "`hidden_size` is not a number"),
    ],
)
def test_a_folder_is_refused_by_name(changes, message, tmp_path):
    folder = write_folder(tmp_path / "model", **changes)
    assert message in command("build", folder, "-o", tmp_path / "libmodel.so", status=1)


def test_options_that_do_not_fit_are_refused(model, tmp_path):
    for options, message in [
        (["--dim", "context=1..9"], "--dim context takes one number"),
        (["--dim", "context=8", "--dim", "count=9"], "--dim count must allow"),
        (["--fetch", "logits"], "--fetch cannot change a language model"),
    ]:
        assert message in command("build", model, "-o", tmp_path / "libmodel.so", *options, status=1)
    learned = write_folder(tmp_path / "gpt2", "gpt2")
    assert "positions for 128 tokens" in command(
        "build", learned, "--dim", "context=129", "-o", tmp_path / "m.a", status=1
    )


def test_a_damaged_file_is_refused_or_runs(model, tmp_path):
    whole, damaged, random = model.read_bytes(), tmp_path / "damaged.gguf", np.random.default_rng(0)
    header = gguf.GGUFReader(model).data_offset
    for length in [4, 7, 23, 100, header - 40, header + 5, len(whole) - 40]:
        damaged.write_bytes(whole[:length])
        with pytest.raises(netkiln.Error, match="truncated or damaged"):
            netkiln.LanguageModel(damaged)
    refused = 0
    for place in [*random.integers(4, 800, 40), *random.integers(header - 1200, header, 40)]:
        damaged.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << random.integers(8)]) + whole[place + 1 :])
        try:
            netkiln.LanguageModel(damaged, context=8).logits([1, 2])
        except netkiln.Error:
            refused += 1
    assert refused > 40
    shard = tmp_path / "model/model.safetensors"
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(netkiln.Error, match="model.safetensors is truncated or damaged"):
        netkiln.LanguageModel(shard.parent)


def test_qwen_has_a_window_only_if_it_asks_for_one(tmp_path):
    plain = write_folder(tmp_path / "plain", "qwen3")
    unused = write_folder(tmp_path / "unused", "qwen3", sliding_window=9, max_window_layers=0)
    assert np.array_equal(logits(plain), logits(unused))
