"""Race Netkiln against ONNX Runtime, LiteRT with XNNPACK, and OpenVINO, and print a Markdown table."""

import argparse
import fnmatch
import json
import platform
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from html import escape
from pathlib import Path

import models
import numpy as np
import runtimes

HERE = Path(__file__).parent
NETKILN = HERE.parents[1] / "target" / "release" / "netkiln"
PEERS = ["ONNX Runtime", "LiteRT", "OpenVINO"]
ROUNDS = 5


@dataclass
class Result:
    name: str
    seconds: dict[str, float]
    operations: int
    build_seconds: float
    library_bytes: int
    context_bytes: int
    first_result_seconds: float

    def lead(self) -> float:
        return min(time for name, time in self.seconds.items() if name in PEERS) / self.seconds["Netkiln"]


def netkiln(*arguments: str | Path) -> str:
    return subprocess.run([NETKILN, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def peak_operations(scratch: Path) -> float:
    """Of one core, from a loop of multiply-adds that owes nothing to Netkiln."""
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    subprocess.run(["cc", "-O2", native, "-ffp-contract=fast", HERE / "peak.c", "-o", scratch / "peak"], check=True)
    return float(subprocess.check_output([scratch / "peak"]))


def race(calls: dict[str, runtimes.Call]) -> dict[str, float]:
    """The lower quartile of each one's times, in alternating rounds."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            time.sleep(0.1)  # lets the last runtime's workers stop spinning
            call()
            deadline = time.perf_counter() + 0.1
            while (start := time.perf_counter()) < deadline:
                call()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.quantiles(all, n=4, method="inclusive")[0] for name, all in times.items()}


def measure(model: models.Model, threads: int, scratch: Path) -> Result:
    path, inputs, built = model.path(), model.random_inputs(), scratch / f"{model.name}.so"
    start = time.perf_counter()
    netkiln("build", path, "-o", built, "--name", "model", "--cpu", "native", *model.options())
    build_seconds = time.perf_counter() - start
    library = runtimes.Library(built, inputs, threads)
    is_tflite = path.suffix == ".tflite"
    own, expected = (runtimes.litert if is_tflite else runtimes.onnxruntime)(path, inputs, threads)
    for actual, wanted in zip(library.outputs, expected, strict=True):
        error = np.linalg.norm(actual - wanted.astype(np.float64))
        if error > (0.25 if model.quantized else 1e-3) * np.linalg.norm(wanted) + 1e-6 * wanted.size**0.5:
            raise SystemExit(f"{model.name}: Netkiln's answer differs from the format's own runtime's")
    calls: dict[str, runtimes.Call] = {"Netkiln": library, PEERS[is_tflite]: own}
    # Its 8-bit products saturate on AVX2, so its answers there are not comparable.
    if not model.quantized and (call := runtimes.openvino(path, inputs, threads)):
        calls["OpenVINO"] = call
    seconds = race(calls)
    library.close()
    operations = 2 * json.loads(netkiln("inspect", path, "--json", *model.options()))["multiply_adds"]
    sizes = built.stat().st_size, library.memory.size
    return Result(model.name, seconds, operations, build_seconds, *sizes, library.first_result_seconds)


def row(result: Result, peak: float) -> str:
    times = [f"{result.seconds[name] * 1e3:.3g}" if name in result.seconds else "" for name in ["Netkiln", *PEERS]]
    share = result.operations / result.seconds["Netkiln"] / peak
    sizes = [f"{size / 1e6:.1f}" for size in (result.library_bytes, result.context_bytes)]
    rest = [f"{result.lead():.2f}×", f"{share:.0%}", f"{result.build_seconds:.2f}", *sizes]
    return f"| {' | '.join([result.name, *times, *rest, f'{result.first_result_seconds * 1e3:.3g}'])} |"


def chart(results: list[Result]) -> str:
    left, unit, pitch = 170, 400 / max(result.lead() for result in results), 24
    bottom = 36 + pitch * len(results)
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    parts.append(f'<text x="{left}" y="20">Speed beside the fastest peer (the line)</text>')
    for index, result in enumerate(sorted(results, key=Result.lead, reverse=True)):
        y, width = 34 + pitch * index, unit * result.lead()
        parts.append(f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{escape(result.name)}</text>')
        parts.append(f'<rect x="{left}" y="{y}" width="{width:.0f}" height="18" fill="#c8552b"/>')
        parts.append(f'<text x="{left + width + 6:.0f}" y="{y + 13}">{result.lead():.2f}×</text>')
    parts.append(f'<path d="M{left + unit:.0f} 28V{bottom}" stroke="black"/>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="630" height="{bottom + 8}" font-family="sans-serif"'
    return "\n".join([f'{head} font-size="13">', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark/run", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="only the models whose names match")
    parser.add_argument(
        "--models", type=Path, action="append", default=[], help="also those of a list like models.toml"
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--chart", type=Path, help="write a chart here, as SVG")
    arguments = parser.parse_args()
    listed = [model for manifest in [HERE / "models.toml", *arguments.models] for model in models.load(manifest)]
    chosen = [model for model in listed if any(fnmatch.fnmatch(model.name, text) for text in arguments.patterns)]
    if not chosen:
        parser.error(f"the models are {', '.join(model.name for model in listed)}")
    columns = ["Model", *(f"{name} ms" for name in ["Netkiln", *PEERS]), "Lead", "Of peak", "Build s", "Library MB"]
    columns += ["Context MB", "First result ms"]
    print(f"| {' | '.join(columns)} |\n| --- {'| ---: ' * (len(columns) - 1)}|")
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        peak = peak_operations(Path(scratch)) * arguments.threads
        for model in chosen:
            results.append(measure(model, arguments.threads, Path(scratch)))
            print(row(results[-1], peak), flush=True)
    mean = statistics.geometric_mean(result.lead() for result in results)
    print(f"\nThe geometric mean of the leads is {mean:.2f}×. The float peak is {peak / 1e9:.0f} GFLOP/s.")
    if arguments.chart:
        arguments.chart.write_text(chart(results), encoding="utf-8")


if __name__ == "__main__":
    main()
