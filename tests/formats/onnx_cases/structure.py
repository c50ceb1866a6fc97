"""Control flow, functions, sequences and the ways that a file holds constants."""

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

from .case import Case, case


@case
def control(c: Case) -> None:
    x = c.real(4, 3)

    def branch(operator: str) -> onnx.GraphProto:
        return parser.parse_graph(f"g () => (float[4, 3] y) {{ y = {operator}({x}) }}")

    for holds in (True, False):
        c.op("If", c.given(holds, "bool"), then_branch=branch("Neg"), else_branch=branch("Exp"))
    adding = "g (float[3] s, float[3] row) => (float[3] t, float[3] y) { t = Add(s, row) y = Mul(t, row) }"
    c.op("Scan", c.real(3), x, body=parser.parse_graph(adding), num_scan_inputs=1, scan_input_directions=[1], outputs=2)
    squaring = parser.parse_graph("g (float[2, 3] a) => (float[2, 3] b) { b = Mul(a, a) }")
    halves = c.step("SplitToSequence", x, c.fixed(2))
    c.op("ConcatFromSequence", c.step("SequenceMap", halves, body=squaring), axis=1)
    c.op("ConcatFromSequence", c.step("SequenceConstruct", x, c.real(4, 3)), axis=1, new_axis=1)
    optional = c.step("Optional", x)
    c.op("OptionalHasElement", optional)
    c.op("OptionalGetElement", optional)


@case
def sequences(c: Case) -> None:
    x = c.real(2, 3)
    body = f"""body (int64 i, bool go, seq(float[2, 3]) s)
        => (bool more, seq(float[2, 3]) t) {{
        f = Cast <to = 1> (i) row = Add({x}, f) t = SequenceInsert(s, row)
        top = ReduceMax <keepdims = 0> (row) more = Less(top, {c.given(4.5)}) }}"""
    start = ["", c.fixed(True, "bool"), c.step("SequenceEmpty")]
    rows = c.step("Loop", *start, body=parser.parse_graph(body))
    c.op("SequenceLength", rows)
    c.op("SequenceAt", rows, c.fixed(-2))
    rows = c.step("SequenceInsert", rows, x, c.fixed(1))
    c.op("ConcatFromSequence", c.step("SequenceErase", rows, c.fixed(2)), axis=1)


@case
def local_functions(c: Case) -> None:
    text = """<domain: "local", opset_import: ["": 21]>
        Leak <slope> (x) => (y) { n = Neg(x) y = LeakyRelu <alpha: float = @slope> (n) }"""
    c.functions.append(parser.parse_function(text))
    c.op("local.Leak", c.op("local.Leak", c.real(6), slope=0.5), slope=3.0)


@case
def external_data(c: Case) -> None:
    c.is_external = True
    c.op("Gemm", c.real(2, 3), c.weight(4, 3), c.weight(4), transB=1, alpha=0.5)


@case
def sparse_constants(c: Case) -> None:
    values = numpy_helper.from_array(np.float32([1, 2, 3]), "sparse")
    c.sparse.append(helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64([0, 4, 5])), [2, 3]))
    c.op("Add", c.real(2, 3), "sparse")
