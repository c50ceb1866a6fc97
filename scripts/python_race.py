"""Times Netkiln's Python package beside what it stands in for.

python scripts/python_race.py programs NAME...   whole programs of tests/integrations/programs, such as embed.py
python scripts/python_race.py open MODEL...      opening a session and its first call, in a fresh process
python scripts/python_race.py torch              torch.compile, eager PyTorch and Inductor; it needs transformers
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

PROGRAMS = Path(__file__).parents[1] / "tests/integrations/programs"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race_program(name: str, scratch: Path) -> None:
    def run(*prefix: str) -> float:
        command: list[str | Path] = [sys.executable, *prefix, PROGRAMS / name, scratch / "results.npz"]
        return seconds(partial(subprocess.run, command, check=True, capture_output=True))

    cold = run("-m", "netkiln")
    theirs, warm = map(min, zip(*((run(), run("-m", "netkiln")) for _ in range(2)), strict=True))
    print(f"{name}: ONNX Runtime {theirs:.2f} s; Netkiln {warm:.2f} s, and {cold:.2f} s with an empty cache")


# Open dimensions have the size 1 on the first axis, and 32 on the others.
OPENING = """
import importlib, sys, time, numpy
runtime = importlib.import_module(sys.argv[1])
start = time.perf_counter()
session = runtime.InferenceSession(sys.argv[2])
opened = time.perf_counter()
def ones(port):
    shape = [size if isinstance(size, int) else 32 if axis else 1 for axis, size in enumerate(port.shape)]
    return numpy.ones(shape, port.type[7:-1].replace("float", "float32"))
session.run(None, {port.name: ones(port) for port in session.get_inputs()})
print(time.perf_counter() - start, opened - start)
"""


def race_opening(model: str) -> None:
    def run(runtime: str) -> list[float]:
        printed = subprocess.run([sys.executable, "-c", OPENING, runtime, model], check=True, capture_output=True)
        return [float(part) * 1e3 for part in printed.stdout.split()]

    for runtime in ["onnxruntime", "netkiln.onnxruntime"]:
        total, opened = min(run(runtime) for _ in range(4))
        print(f"{Path(model).name}, {runtime}: open {opened:.1f} ms, with the first call {total:.1f} ms")


def race_torch() -> None:
    import torch
    import torchvision
    import transformers

    bert = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
    for module, x in [
        (torchvision.models.resnet18().eval(), torch.randn(1, 3, 224, 224)),
        (transformers.BertModel(bert).eval(), torch.randint(1000, (1, 128))),
    ]:
        runners = {"eager": module} | {name: torch.compile(module, backend=name) for name in ["netkiln", "inductor"]}
        with torch.no_grad():
            first = {name: seconds(partial(runner, x)) for name, runner in runners.items()}
            for name, runner in runners.items():
                best = min(seconds(partial(runner, x)) for _ in range(30))
                error = (runner(x)[0] - module(x)[0]).abs().max()
                times = f"{best * 1e3:.1f} ms, first call {first[name]:.1f} s"
                print(f"{type(module).__name__}, {name}: {times}, error {error:.0e}", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        os.environ.update(NETKILN_CACHE_DIR=f"{scratch}/netkiln", TORCHINDUCTOR_CACHE_DIR=f"{scratch}/inductor")
        match sys.argv[1:]:
            case ["programs", *names]:
                for name in names:
                    race_program(name, Path(scratch))
            case ["open", *models]:
                for model in models:
                    race_opening(model)
            case ["torch"]:
                race_torch()
            case _:
                sys.exit(__doc__)
