"""Build chains, wide fans and residual ladders of growing size, and check that the cost grows in step.

    cargo build --release && python scripts/scaling.py

It needs GNU time and the onnx package. It fails if ten times the nodes take more than fifteen times the
time or the memory.
"""

import argparse
import itertools
import resource
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx

WIDTH = 8
MOST_GROWTH = 15

# An operator, its result and its operands. Those that begin with `w` are matrices of weights, and `k` numbers.
Node = tuple[str, str, list[str]]


def chain(count: int) -> Iterator[Node]:
    """Layers, each of a product and an activation."""
    last = "x"
    for layer in range(count // 2):
        yield "MatMul", f"p{layer}", [last, f"w{layer}"]
        yield "Tanh", (last := f"t{layer}"), [f"p{layer}"]


def elementwise(count: int) -> Iterator[Node]:
    """A chain that could all be one formula."""
    last = "x"
    for layer in range(count // 2):
        yield "Add", f"a{layer}", [last, "x"]
        yield "Tanh", (last := f"t{layer}"), [f"a{layer}"]


def distinct(count: int) -> Iterator[Node]:
    """Layers that each need a kernel of their own, since each has another number in its code."""
    last = "x"
    for layer in range(count // 2):
        yield "Mul", f"m{layer}", [last, f"k{layer}"]
        yield "Softmax", (last := f"s{layer}"), [f"m{layer}"]


def fan(count: int) -> Iterator[Node]:
    """Layers that all read the input, and are all joined."""
    for layer in range(count // 2):
        yield "MatMul", f"p{layer}", ["x", f"w{layer}"]
        yield "Tanh", f"t{layer}", [f"p{layer}"]
    yield "Concat", "joined", [f"t{layer}" for layer in range(count // 2)]


def ladder(count: int) -> Iterator[Node]:
    """Residual blocks, through which the number of paths doubles each time."""
    last = "x"
    for layer in range(count // 3):
        yield "MatMul", f"p{layer}", [last, f"w{layer}"]
        yield "Tanh", f"t{layer}", [f"p{layer}"]
        yield "Add", f"a{layer}", [last, f"t{layer}"]
        last = f"a{layer}"


def weights_of(nodes: list[Node]) -> Iterator[tuple[str, np.ndarray]]:
    random = np.random.default_rng(0)
    for name in (name for _, _, operands in nodes for name in operands if name[0] in "wk"):
        yield name, random.normal(0, 0.3, (WIDTH, WIDTH) if name[0] == "w" else (1, 1)).astype(np.float32)


def as_onnx(nodes: list[Node]) -> bytes:
    def node(op: str, name: str, operands: list[str]) -> onnx.NodeProto:
        return onnx.helper.make_node(op, operands, [name], axis=1 if op == "Concat" else None)

    graph = onnx.helper.make_graph(
        [node(*each) for each in nodes],
        "scaling",
        [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, WIDTH])],
        [onnx.helper.make_empty_tensor_value_info(nodes[-1][1])],
        [onnx.numpy_helper.from_array(array, name) for name, array in weights_of(nodes)],
    )
    return bytes(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]).SerializeToString())


def as_graphdef(nodes: list[Node]) -> bytes:
    def constant(name: str, tensor: str) -> str:
        return f'node {{ name: "{name}" op: "Const" attr {{ key: "value" value {{ tensor {{ {tensor} }} }} }} }}'

    def shape(rows: int, columns: int = WIDTH) -> str:
        return f"{{ dim {{ size: {rows} }} dim {{ size: {columns} }} }}"

    typed = f'attr {{ key: "dtype" value {{ type: DT_FLOAT }} }} attr {{ key: "shape" value {{ shape {shape(1)} }} }}'
    lines = [f'node {{ name: "x" op: "Placeholder" {typed} }}']
    for name, array in weights_of(nodes):
        lines.append(constant(name, f"dtype: DT_FLOAT tensor_shape {shape(*array.shape)} float_val: {array.flat[0]}"))
    for op, name, operands in nodes:
        if op == "Concat":
            lines.append(constant("axis", "dtype: DT_INT32 int_val: 1"))
            op, operands = "ConcatV2", [*operands, "axis"]
        lines.append(f'node {{ name: "{name}" op: "{op}" input: {operands} }}')
    return "\n".join(lines).encode()


GRAPHS: dict[str, Callable[[int], Iterator[Node]]] = {
    it.__name__: it for it in (chain, elementwise, distinct, fan, ladder)
}
FORMATS = {"onnx": as_onnx, "pbtxt": as_graphdef}


def cost(command: list[str | Path]) -> tuple[float, float]:
    """Seconds of CPU time, and the most megabytes resident. GNU time keeps this process's own memory out of that."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    timed = subprocess.run(["time", "-f", "%M", *command], check=True, stderr=subprocess.PIPE, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, int(timed.stderr) / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=list(GRAPHS))
    parser.add_argument("--format", choices=FORMATS, default="onnx")
    parser.add_argument("--nodes", type=int, nargs="+", default=[2_000, 20_000, 200_000])
    parser.add_argument("--netkiln", type=Path, default=Path(__file__).parents[1] / "target/release/netkiln")
    arguments = parser.parse_args()
    print(f"| Graph | {' | '.join(f'{count:,} nodes' for count in arguments.nodes)} | Worst growth |")
    print(f"| --- {'| ---: ' * (len(arguments.nodes) + 1)}|")
    worst = 0.0
    with tempfile.TemporaryDirectory() as scratch:
        model, library = Path(scratch, "model"), Path(scratch, "libmodel.so")
        for name in arguments.graphs:
            costs = []
            for count in arguments.nodes:
                model.write_bytes(FORMATS[arguments.format](list(GRAPHS[name](count))))
                costs.append(cost([arguments.netkiln, "build", model, "-o", library]))
            growth = max(more / less for a, b in itertools.pairwise(costs) for less, more in zip(a, b, strict=True))
            cells = [f"{seconds:.2f} s, {megabytes:.0f} MB" for seconds, megabytes in costs]
            print(f"| {name} | {' | '.join(cells)} | {growth:.1f}× |", flush=True)
            worst = max(worst, growth)
    raise SystemExit(worst > MOST_GROWTH)


if __name__ == "__main__":
    main()
