"""The manual's commands and samples work, and its links lead somewhere."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from string import ascii_lowercase
from urllib.parse import unquote, urlsplit

import numpy as np
import onnx.parser
import pytest
from markdown_it import MarkdownIt
from tiny_language import write_folder

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# These build the workspace, run these very tests, or take many minutes. Here a script must only exist.
NOT_RUN = re.compile(r"(python )?(?P<script>scripts/\S+)|(\w+=\S+ )*cargo (install|test) ")
# These need more of the machine than a default run has.
ONLY_UNDER_ALL = re.compile(r"perf |curl ")
IS_ALL = os.environ.get("NETKILN_ALL_TARGETS") == "1"
# By default these get a stand-in for the tutorial's model, which cannot give its answers.
NEEDS_THE_DOWNLOAD = re.compile(r"\./search |netkiln quantize SmolLM|\./continue ")
# What these print depends on the machine or on addresses, so only their status counts.
VARYING = re.compile(r"perf |gdb |addr2line |netkiln (symbolize|profile|generate) ")
# A sample in one of these languages is made of lines from one program that other tests build and run.
EXCERPTED = {"c", "cmake", "cpp", "go", "rust"}
PROGRAMS = [*ROOT.glob("examples/*/*"), *ROOT.glob("crates/*/src/**/*.rs")]

DECODER = """<ir_version: 9, opset_import: ["" : 20]>
g (float[1, 4] key, float[past, 4] cache) => (float[next, 4] grown, float[1, 4] y) {
  grown = Concat <axis = 0> (cache, key)
  y = Add(key, key)
}"""

STAND_IN = """<ir_version: 9, opset_import: ["" : 20]>
g (int64[batch_size, sequence_length] input_ids, int64[batch_size, sequence_length] attention_mask,
   int64[batch_size, sequence_length] token_type_ids) => (float[batch_size, sequence_length, 384] last_hidden_state) {
  last_hidden_state = Gather(table, input_ids)
}"""


def write_stand_in(folder):
    """A model with MiniLM's interface, which knows only letters."""
    pieces = ["[CLS]", "[SEP]", *ascii_lowercase, *(f"##{letter}" for letter in ascii_lowercase)]
    model, table = onnx.parser.parse_model(STAND_IN), np.eye(len(pieces), 384, dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    onnx.save(model, folder / "model.onnx")
    (folder / "vocab.txt").write_text("\n".join(pieces))


def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def anchors_of(page):
    """As GitHub makes them from headings."""
    tokens = tokens_of(page)
    headings = [
        text.content for opening, text in zip(tokens, tokens[1:], strict=False) if opening.type == "heading_open"
    ]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    inline = [child for token in tokens_of(page) for child in token.children or []]
    return [urlsplit(link) for child in inline if (link := child.attrGet("href") or child.attrGet("src"))]


@each_page
def test_links_and_anchors_exist(page):
    for link in (link for link in links_of(page) if not link.scheme):
        target = page.parent / unquote(link.path) if link.path else page
        assert target.exists(), link.geturl()
        assert not link.fragment or link.fragment in anchors_of(target), link.geturl()


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {ROOT / link.path for link in links_of(PAGES[0])}


@pytest.fixture
def folder(tmp_path):
    """The files that the manual's commands name."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("target", "node_modules"))
    shutil.copytree(ROOT / "examples/digits", tmp_path, dirs_exist_ok=True)
    image = np.load(tmp_path / "sample.npy")
    np.savez(tmp_path / "samples.npz", image=np.concatenate([image, image[..., ::-1]]))
    np.concatenate([image] * 8).tofile(tmp_path / "images.f32")
    onnx.save(onnx.parser.parse_model(DECODER), tmp_path / "decoder.onnx")
    (tmp_path / "package.json").write_text('{"type": "module"}')
    write_stand_in(tmp_path)
    write_folder(tmp_path / "SmolLM2-135M-Instruct", max_position_embeddings=4096)
    return tmp_path


def shell(script, folder, check=True):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-ec", script],
        cwd=folder,
        env=os.environ | {"PATH": path, "COLUMNS": "110", "TMPDIR": str(folder), "GOFLAGS": "-buildvcs=false"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    assert done.returncode == 0 or not check, f"{script}\n{done.stdout}"
    return done.stdout


def is_run(command):
    if left := NOT_RUN.match(command):
        assert not left["script"] or (ROOT / left["script"]).is_file(), command
        return False
    return not ONLY_UNDER_ALL.match(command) or IS_ALL


def check_transcript(text, folder):
    for entry in text.split("$ ")[1:]:
        command, _, shown = entry.partition("\n")
        if is_run(command):
            printed = shell(command, folder, check="error:" not in shown)
            varies = VARYING.match(command) or (NEEDS_THE_DOWNLOAD.match(command) and not IS_ALL)
            assert varies or printed.split() == shown.split(), f"{command}\n{printed}"


def check_sample(language, text, folder):
    def run_as(name, command):
        (folder / name).write_text(text)
        shell(command, folder)

    match language:
        case "sh":
            shell("\n".join(filter(is_run, text.splitlines())), folder)
        case "console":
            check_transcript(text, folder)
        case "kiln":
            name = named[1] if (named := re.match(r"// (\S+\.kiln)", text)) else "sample.kiln"
            run_as(name, f"netkiln opt {name}")
        case "c" if named := re.match(r"// (\S+\.c)\n", text):
            (folder / named[1]).write_text(text)
        case "python":
            run_as("sample.py", "python sample.py")
        case "js":
            shell("netkiln build digits.onnx --dim batch=1..64 --target wasm32-unknown-unknown -o digits.wasm", folder)
            run_as("sample.js", "node sample.js")
        case "make":
            run_as("Makefile", "make; make --question")
        case "ninja":
            run_as("build.ninja", "ninja")
        case "json":
            json.loads(text)
        case _ if language in EXCERPTED:
            sources = [path.read_text(errors="replace") for path in PROGRAMS if path.is_file()]
            assert any(all(line.strip() in source for line in text.splitlines()) for source in sources), text
        case _:
            assert language in {"mermaid", "text"}, text


@each_page
def test_commands_and_samples_work(page, folder):
    for block in (token for token in tokens_of(page) if token.type == "fence"):
        check_sample(block.info, block.content, folder)
