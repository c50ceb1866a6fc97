"""Measures a language model beside llama.cpp, whose programs must be on the PATH.

python scripts/language_race.py FILE.gguf... [--threads N]      tokens per second, in alternating rounds
python scripts/language_race.py FILE.gguf... --text FILE.txt    perplexity, as llama-perplexity defines it
"""

import argparse
import json
import re
import subprocess
import time
from pathlib import Path

import netkiln
import numpy as np

PROMPT, GENERATED, ROUNDS = 512, 64, 3
WINDOW, WINDOWS = 512, 4


def our_speeds(model: netkiln.LanguageModel, seed: int) -> tuple[float, float]:
    tokens = np.random.default_rng(seed).integers(200, 5000, PROMPT + GENERATED).tolist()
    times = [time.perf_counter()]
    for count in range(PROMPT, len(tokens) + 1):
        model.logits(tokens[:count])
        times.append(time.perf_counter())
    return PROMPT / (times[1] - times[0]), GENERATED / (times[-1] - times[1])


def their_speeds(path: Path, threads: int) -> tuple[float, float]:
    """With or without flash attention, whichever is faster."""

    def speed(work: str) -> float:
        arguments = f"{work} -t {threads} -fa 0,1 -r 1 -o json".split()
        report = subprocess.check_output(["llama-bench", "-m", str(path), *arguments], stderr=subprocess.DEVNULL)
        return max(float(test["avg_ts"]) for test in json.loads(report))

    return speed(f"-p {PROMPT} -n 0"), speed(f"-p 0 -n {GENERATED} -d {PROMPT}")


def our_perplexity(model: netkiln.LanguageModel, text: str) -> float:
    """Over the second half of each window. A model that wants a first token has it in every window."""
    tokens, first, losses = model.tokenize(text), model.tokenize(""), []
    for start in range(0, WINDOW * WINDOWS, WINDOW):
        window = first + tokens[start + len(first) : start + WINDOW]
        for count in range(WINDOW // 2 + 1, WINDOW):
            logits = model.logits(window[:count]).astype(np.float64)
            losses.append(np.logaddexp.reduce(logits) - logits[window[count]])
    return float(np.exp(np.mean(losses)))


def their_perplexity(path: Path, text: Path, threads: int) -> float:
    arguments = ["-m", str(path), "-f", str(text), *f"-c {WINDOW} --chunks {WINDOWS} -t {threads}".split()]
    report = subprocess.check_output(["llama-perplexity", *arguments], stderr=subprocess.STDOUT, text=True)
    return float(re.findall(r"PPL = ([\d.]+)", report)[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--text", type=Path)
    given = parser.parse_args()
    for path in given.files:
        model = netkiln.LanguageModel(path, threads=given.threads, context=1024)
        if given.text:
            ours = our_perplexity(model, given.text.read_text(encoding="utf-8"))
            print(f"{path.name}: {ours:.3f}; llama.cpp {their_perplexity(path, given.text, given.threads):.3f}")
            continue
        rounds = [(*our_speeds(model, seed), *their_speeds(path, given.threads)) for seed in range(ROUNDS)]
        best = np.max(rounds, axis=0)
        for phase, (own, other) in zip(("prompt", "generation"), best.reshape(2, 2).T, strict=True):
            print(f"{path.name}, {phase}: {own:.0f} tokens/s; llama.cpp {other:.0f}; {own / other:.2f} times")


if __name__ == "__main__":
    main()
