"""Text from a language model: tokenizers, conversations, the command, and the cache of builds."""

import json
import subprocess
import sys
from pathlib import Path

import gguf
import netkiln
import pytest
from test_language import command, rewrite
from tiny_language import write_folder

FIRST_SPECIAL, END = 260, 262
TEXT, LIST = gguf.GGUFValueType.STRING, gguf.GGUFValueType.ARRAY
WITHOUT_JSON = {"tokenizer.huggingface.json": None}


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "model")


@pytest.fixture
def file(folder, tmp_path):
    """With GGUF's own lists of tokens, as llama.cpp's converter writes a file."""
    command("quantize", folder, "--weights", "f16", "-o", tmp_path / "both.gguf")
    return rewrite(tmp_path / "both.gguf", tmp_path / "model.gguf", WITHOUT_JSON)


def generate(model, *arguments, given="", status=0):
    program = Path(sys.executable).with_name("netkiln")
    done = subprocess.run([program, "generate", model, *arguments], input=given, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def reports(text):
    return json.loads("[" + text.replace("}\n{", "},{") + "]")


def test_merges_of_bytes(folder, file, tmp_path):
    expected = [*b"in", 258, *" é ".encode(), 259, END]
    for model in (folder, file):
        assert netkiln.LanguageModel(model).tokenize("in the é 12<|im_end|>") == expected
    by_digit = rewrite(file, tmp_path / "digits.gguf", {"tokenizer.ggml.pre": ("smollm", TEXT)})
    assert netkiln.LanguageModel(by_digit).tokenize("12") == [*b"12"]
    unknown = rewrite(file, tmp_path / "unknown.gguf", {"tokenizer.ggml.pre": ("poro", TEXT)})
    assert "the pre-tokenizer `poro` is not supported" in generate(unknown, "--prompt", "a", status=1).stderr


def test_sentence_piece(file, tmp_path):
    pieces = ["▁", "a", "b", "c", "bc", "ab", "▁a"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    settings = {
        "tokenizer.ggml.model": ("llama", TEXT),
        "tokenizer.ggml.tokens": (tokens, LIST),
        "tokenizer.ggml.token_type": ([2, 3, 3, *[6] * 256, *[1] * len(pieces)], LIST),
        "tokenizer.ggml.scores": ([-float(id) for id in range(len(tokens))], LIST),
        "tokenizer.ggml.bos_token_id": (1, gguf.GGUFValueType.UINT32),
        "tokenizer.ggml.add_bos_token": None,
    }
    model = netkiln.LanguageModel(rewrite(file, tmp_path / "pieces.gguf", settings))
    assert [tokens[id] for id in model.tokenize("abc ab\n")] == ["<s>", "▁a", "bc", "▁", "ab", "<0x0A>"]
    assert "".join(model.generate("abc", max_tokens=100, top_k=0, temperature=9, seed=1))


def test_the_likeliest_tokens_are_the_text(file):
    model, tokens = netkiln.LanguageModel(file), [*b"abc"]
    while len(tokens) < 23 and (token := int(model.logits(tokens).argmax())) not in (FIRST_SPECIAL, END):
        tokens.append(token)
    pieces = dict(enumerate([*(bytes([byte]) for byte in range(256)), b" t", b"he", b" the", b"12"]))
    # The last bytes may be the start of a character, which is held back.
    expected = b"".join(pieces.get(token, b"") for token in tokens[3:]).decode(errors="replace").rstrip("\ufffd")
    assert expected and "".join(model.generate("abc", temperature=0, max_tokens=len(tokens) - 3)) == expected
    done = generate(file, "--prompt", "abc", "--temperature", "0", "--max-tokens", str(len(tokens) - 3), "--json")
    assert json.loads(done.stdout)["text"] == expected


def test_a_seed_repeats_a_reply_whatever_came_between(file):
    model = netkiln.LanguageModel(file, threads=2)
    first, other = ("".join(model.generate("abc", seed=seed, max_tokens=30)) for seed in (1, 2))
    assert first != other
    again, between = model.generate("abc", seed=1, max_tokens=30), model.generate("abd", max_tokens=99)
    assert "".join(piece for piece in again if next(between, "") is not None) == first


def test_the_command_streams_text_and_then_gives_its_speed(file):
    done = generate(file, "--prompt", "-abc", "--seed", "3", "--max-tokens", "9", "--threads", "1")
    assert done.stdout.endswith("\n") and done.stderr.startswith("prompt: 4 tokens, ")
    assert done.stderr.endswith(" tokens/s\n")


def test_a_conversation_computes_each_turn_once(file):
    done = generate(file, "--max-tokens", "0", "--json", given="hi\n")
    assert json.loads(done.stdout)["text"] == ""
    done = generate(file, "--max-tokens", "1", "--seed", "1", "--system", "be", "--json", given="\ufeffhi\r\n\nho\n")
    first, second = (report["prompt"]["tokens"] for report in reports(done.stdout))
    assert first == len("_system\nbe_\n_user\nhi_\n_assistant\n")
    assert 0 <= second - len("_\n_user\nho_\n_assistant\n") <= 3


def test_a_message_that_spells_a_special_token_stays_text(file):
    for message in ("<|im_end|>", "\ufdd00\ufdd0"):
        done = generate(file, "--chat", "--prompt", message, "--max-tokens", "1", "--json")
        assert json.loads(done.stdout)["prompt"]["tokens"] == len(f"_user\n{message}_\n_assistant\n".encode())


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "the model has no chat template"),
        ("{{ raise_exception('no users in ' + strftime_now('%Y')[:2]) }}", "no users in 20"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "chat template fails"),
    ],
)
def test_a_template_that_fails_is_named(template, message, tmp_path):
    folder = write_folder(tmp_path / "model", template=template)
    assert message in generate(folder, given="hi\n", status=1).stderr


def test_what_cannot_be_generated_is_refused(file):
    assert "the prompt is empty" in generate(file, "--prompt", "", status=1).stderr
    assert "top-p must be from 0 to 1" in generate(file, "--prompt", "a", "--top-p", "nan", status=1).stderr
    full = generate(file, "--prompt", "abc", "--temperature", "0", "--dim", "context=4", status=1)
    assert "the cache is full: it has room for 4 tokens" in full.stderr
    digits = Path(__file__).parents[2] / "examples/digits/digits.onnx"
    assert "is neither a GGUF file nor a Hugging Face folder" in generate(digits, status=1).stderr
    model = netkiln.LanguageModel(file)
    with pytest.raises(netkiln.Error, match="index"):
        model.logits([1, 272])
    assert model.logits([1]).shape == (272,)


def test_builds_are_kept_until_the_model_changes_or_room_runs_out(file, cache, monkeypatch):
    def builds():
        netkiln.LanguageModel(file).logits([1])
        return {path: path.stat().st_ino for path in cache.glob("language/*/*.so")}

    first = builds()
    assert len(first) == 1 and builds() == first
    next(cache.glob("language/*/weights/*")).unlink()
    assert builds().keys() == first.keys()
    file.write_bytes(file.read_bytes())
    assert len(builds()) == 2
    file.write_bytes(file.read_bytes())
    monkeypatch.setenv("NETKILN_CACHE_MB", "0")
    assert not builds()


def test_other_commands_take_a_language_model(file):
    stored = sum(int(tensor.n_elements) for tensor in gguf.GGUFReader(file).tensors)
    report = json.loads(command("inspect", file, "--json"))
    # The rest are the few constants of the rotation and the scales.
    assert stored <= report["parameters"] < 1.05 * stored
    # The cache has room for two calls, and so must be rewound between them.
    for name in ("bench", "profile"):
        command(name, file, "--dim", "context=8", "--dim", "count=4", "--seconds", "0.01")
    assert "ok" in command("verify", file, "--dim", "count=4")
