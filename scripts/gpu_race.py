"""Times one call at batch 1 on a GPU: Netkiln, eager PyTorch and ONNX Runtime's CUDA provider. It needs no network.

python scripts/gpu_race.py [--precision f16] [--gpu N] [--rehearse] [MODEL...]

It needs netkiln, torch, torchvision, onnx and onnxruntime-gpu. The weights are random. Each call starts and ends with
arrays on the host. In f32 the peers do without TF32, and in f16 they hold the whole model as halves.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import netkiln
import numpy as np
import onnxruntime
import torch
import torchvision

Runner = Callable[[], Any]

ROUNDS, CALLS = 10, 50
# Of the largest error, over the largest magnitude of the answer.
TOLERANCES = {"f32": 1e-3, "f16": 3e-2}


def bert() -> Any:
    """BERT-base's encoder, on token ids."""
    layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, activation="gelu", batch_first=True)
    encoder = torch.nn.TransformerEncoder(layer, 12, enable_nested_tensor=False)
    return torch.nn.Sequential(torch.nn.Embedding(30522, 768), torch.nn.LayerNorm(768), encoder)


MODELS: dict[str, Callable[[], tuple[Any, Any]]] = {
    "resnet50": lambda: (torchvision.models.resnet50(), torch.randn(1, 3, 224, 224)),
    "mobilenet-v3": lambda: (torchvision.models.mobilenet_v3_large(), torch.randn(1, 3, 224, 224)),
    "bert": lambda: (bert(), torch.randint(30522, (1, 128))),
}


def settled(module: Any, x: Any) -> Any:
    """With the statistics of its batch norms taken from data, so that activations neither vanish nor overflow."""
    norms = [part for part in module.modules() if isinstance(part, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
    if norms:
        module.train()(torch.randn(8, *x.shape[1:]))
    return module.eval()


def exported(module: Any, x: Any, path: Path) -> Path:
    # Without gradients, PyTorch would fuse each layer into an operator that it cannot export.
    with torch.enable_grad():
        torch.onnx.export(module, (x,), path, input_names=["x"], opset_version=17, dynamo=False)
    return path


def runners(module: Any, x: Any, scratch: Path, options: argparse.Namespace) -> tuple[dict[str, Runner], str]:
    """Each runtime's call, and the name of Netkiln's device."""
    single = exported(module, x, scratch / "single.onnx")
    ours = netkiln.load(single, device="gpu", precision=options.precision, gpu=options.gpu, cache_dir=None)
    feeds = {"x": x.numpy()}
    ours.run(None, feeds)
    device = str(ours.device)
    if device.startswith("software") and not options.rehearse:
        raise SystemExit(f"{device} is no GPU; --rehearse checks the answers on it, and gives no times")

    place, dtype = ("cpu" if options.rehearse else "cuda"), (torch.half if options.precision == "f16" else torch.float)
    eager, own = copy.deepcopy(module).to(place, dtype), (x.to(dtype) if x.is_floating_point() else x)
    provider = "CPUExecutionProvider" if options.rehearse else "CUDAExecutionProvider"
    settings = {} if options.rehearse else {"use_tf32": 0}
    path = exported(eager, own.to(place), scratch / "peer.onnx")
    session = onnxruntime.InferenceSession(path, providers=[(provider, settings)])
    if provider not in session.get_providers():
        raise SystemExit(f"ONNX Runtime has no {provider}")
    return {
        "Netkiln": lambda: ours.run(None, feeds)[0],
        "PyTorch": lambda: eager(own.to(place)).cpu().numpy(),
        "ONNX Runtime": lambda: session.run(None, {"x": own.numpy()})[0],
    }, device


def medians(all_runners: dict[str, Runner]) -> dict[str, float]:
    """In milliseconds. The runtimes take turns, and the first round only warms up."""
    times: dict[str, list[float]] = {name: [] for name in all_runners}
    for _ in range(1 + ROUNDS):
        for name, run in all_runners.items():
            for _ in range(CALLS):
                start = time.perf_counter()
                run()
                times[name].append(1e3 * (time.perf_counter() - start))
    return {name: statistics.median(own[CALLS:]) for name, own in times.items()}


def race(name: str, options: argparse.Namespace) -> str:
    torch.manual_seed(0)
    module, x = MODELS[name]()
    expected = settled(module, x)(x).numpy()
    with TemporaryDirectory() as scratch:
        all_runners, device = runners(module, x, Path(scratch), options)
    for runtime, run in all_runners.items():
        error = np.abs(run() - expected).max() / np.abs(expected).max()
        if not error <= TOLERANCES[options.precision]:
            raise SystemExit(f"{name}: {runtime} is off by {error:.1e}")
    if options.rehearse:
        return f"{name}: the answers agree on {device}"
    times = medians(all_runners)
    ratio = min(times["PyTorch"], times["ONNX Runtime"]) / times["Netkiln"]
    listed = ", ".join(f"{runtime} {ms:.3f} ms" for runtime, ms in times.items())
    return f"{name} on {device} ({torch.cuda.get_device_name()} for the peers): {listed}; ratio {ratio:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--precision", choices=list(TOLERANCES), default="f32")
    parser.add_argument("--gpu", type=int, default=0, help="as `netkiln devices` numbers it")
    parser.add_argument("--rehearse", action="store_true", help="run the peers on the CPU, and only compare answers")
    options = parser.parse_args()
    if unknown := set(options.models) - MODELS.keys():
        parser.error(f"there is no model {sorted(unknown)}")
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    with torch.no_grad():
        for name in options.models or MODELS:
            print(race(name, options), flush=True)


if __name__ == "__main__":
    main()
