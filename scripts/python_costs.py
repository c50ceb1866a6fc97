"""Measures what the Python package costs. It needs the netkiln and onnx packages.

python scripts/python_costs.py              the time of a call on a model that does next to nothing
python scripts/python_costs.py MODEL.onnx   the memory of a text encoder's session, as it meets new lengths (Linux)
"""

import os
import sys
import timeit
from pathlib import Path

import netkiln
import numpy as np
from onnx import TensorProto, helper


def time_a_call() -> None:
    inputs, outputs = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [1])] for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "call", inputs, outputs)
    session = netkiln.load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString())
    scope, calls = {"session": session, "x": np.ones(1, np.float32)}, 20_000
    for call in ['session.run(None, {"x": x})', 'session.run(["y"], {"x": x})']:
        print(f"{call}: {min(timeit.repeat(call, globals=scope, number=calls, repeat=25)) / calls * 1e6:.2f} µs")


def weigh_shapes(model: Path) -> None:
    def resident() -> int:
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    before, session = resident(), netkiln.load(model)
    print(f"the file: {model.stat().st_size / 1e6:.0f} MB")
    for length in [16, 50, 128, 33]:
        feeds = {port.name: np.ones((1, length), np.int64) for port in session.get_inputs()}
        session.run(None, feeds)
        print(f"after length {length}: {(resident() - before) / 1e6:.0f} MB")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        weigh_shapes(Path(sys.argv[1]))
    else:
        time_a_call()
