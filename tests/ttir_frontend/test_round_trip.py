"""`--emit ttir` reads back to the same text, for every canonical op."""

import re
from functools import partial

import ml_dtypes
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from support import assert_agrees, sample
from ttir_frontend.writing import compile_text

import ttweave
from ttweave import frontends
from ttweave.canonical_ir import Graph, Role, evaluate, ops, print_graph
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import Dense, Op
from ttweave.canonical_ir.types import BF16, BOOL, DTYPES, F32, I32, tensor_type
from ttweave.errors import UNKNOWN, Location
from ttweave.options import parse_options

CANONICAL = {op.name: op for op in vars(ops).values() if isinstance(op, Op)}
ON_A_MESH = {name for name, op in CANONICAL.items() if op.collective}  # see tests/mesh
UNPRINTED = {"argument", "output", "result", "update"}
BINARY = """
    add subtract multiply div remainder pow atan2 maximum minimum eq ne lt le logical_and logical_or
    logical_xor bitwise_and bitwise_or bitwise_xor logical_left_shift logical_right_shift
    right_shift
"""


def unusual(graph):
    """What tt-mlir's own op would refuse, or compute in another way."""

    def new(*shape, dtype=F32):
        return graph.argument("x", tensor_type(shape, dtype))

    q, k, mask = new(1, 4, 3, 8), new(1, 2, 5, 8), new(1, 1, 3, 5)
    attend = partial(ops.ATTENTION, is_causal=False, scale=0.25)
    padding = {"padding": (0, 2, 1, 3), "value": Dense(np.array(2**24 + 1, np.int32))}
    return [
        tt.gelu(q, "tanh"),
        ops.EMBEDDING(new(2, 1, 3, dtype=I32), new(4, 6)),
        ops.PAD(new(2, 3, dtype=I32), **padding),
        *[op(q, dim=2) for op in (ops.CUMMAX, ops.CUMMIN)],
        ops.SEARCHSORTED(new(5), q, right=False),
        ops.SEARCHSORTED(k, k, right=True),
        attend(q, k, k, is_causal=True),
        attend(q, k, new(1, 2, 5, 6)),
        attend(q, k, k, new(1, 1, 3, 1)),
        attend(q, k, k, mask, replaces_below=-0.5),
    ]


def every_op():
    """Among them are forms that only the optimiser makes."""
    graph = Graph()
    graph.location = Location('a "quoted" op', "C:\\modèle.py:3\n)")

    def new(*shape, dtype=F32, role=Role.INPUT):
        return graph.argument("näme", tensor_type(shape, dtype), role)

    x, row, flags = new(1, 2, 4, 4), new(4, role=Role.PARAMETER), new(1, 2, 4, 4, dtype=BOOL)
    whole, state = new(1, 2, 4, 4, dtype=I32), new(4, role=Role.STATE)
    matrix = new(4, 4, role=Role.PARAMETER)
    graph.update(state, tt.sin(state + row))
    results = []
    for name, op in CANONICAL.items():
        if op.elementwise and not op.attrs and op is not ops.WHERE:
            is_bits = "bitwise" in name or "shift" in name
            operand = whole if is_bits else flags if "logical" in name else x
            results.append(op(*[operand] * (2 if name in BINARY.split() else 1)))
    ops.PRINT(x * 2, message="x is {}")
    graph.location = UNKNOWN
    results += [tt.where(flags, x, 0.1), tt.gelu(x), tt.gelu(x, "tanh"), tt.cast(x, BF16)]
    graph.location = Location("", "a place alone")
    window = {"stride": (1, 2), "padding": (0, 1, 1, 0), "dilation": (1, 1)}
    results += [
        tt.bitcast(x, I32),
        tt.matmul(x, matrix),
        ops.LINEAR(x, matrix, row),
        ops.CONV2D(x, new(6, 2, 2, 2), new(1, 1, 1, 6), groups=2, **window),
        ops.MAX_POOL2D(x, kernel=(2, 2), **window),
        ops.RESHAPE(tt.reshape(x, (8, 4)), shape=(32,)),
        ops.PERMUTE(tt.transpose(x), permutation=(1, 0, 2, 3)),
        tt.broadcast_to(x, (3, 2, 4, 4)),
        ops.SLICE(x, begins=(0, 0, 1, 0), ends=(1, 2, 4, 4), step=(1, 1, 1, 2)),
        tt.concat([x, x], 1),
        tt.pad_axis(x, 1, 1, 2, -np.inf),
        tt.pad_axis(whole, 1, 1, 2, 2**24 + 1),
        tt.pad_axis(flags, 1, 1, 2, True),
        tt.flip(x, 2),
        ops.EMBEDDING(whole, matrix),
        ops.GATHER(x, whole, dim=3),
        *[ops.SCATTER(x, whole, x, dim=2, scatter_reduce_type=how) for how in ("invalid", "max")],
        tt.softmax(x, 1),
        ops.LAYER_NORM(x, row, row, epsilon=float(np.float32(1e-5))),
        ops.RMS_NORM(x, row, epsilon=float(np.float32(1e-6))),
        tt.attention(x, x, x, causal=True),
        tt.attention(x, x, x, x, scale=0.3),
        *unusual(graph),
        *[op(x, dim_arg=(1, 3), keep_dim=True) for op in (ops.SUM, ops.MEAN, ops.PROD, ops.MAX)],
        tt.min(x, 2),
        tt.all(flags, 1),
        tt.any(flags),
        tt.argmax(x, 3),
        *[op(x, dim=2) for op in (ops.CUMSUM, ops.CUMPROD)],
        tt.sort(x, 2, descending=True)[1],
        tt.sort(x, 3)[0],
        graph.constant(np.zeros((0, 3), np.float32)),
    ]
    ops.ASSERT(flags, message='all "true"')
    for index, result in enumerate(results):
        graph.output(result, f"result {index}" if index % 2 else None)
    ops.DEALLOC(tt.cos(row))
    return graph


def read_back(text):
    return print_graph(frontends.read(text, [], "ttir", parse_options()))


def test_every_canonical_op_reads_back_as_it_was_printed():
    text = print_graph(every_op())
    assert set(re.findall(r'"ttir\.(\w+)"', text)) == set(CANONICAL) - UNPRINTED - ON_A_MESH
    assert read_back(text) == text
    assert ttweave.compile(text, frontend="ttir", opt_level=0).ttir == text


def test_a_stand_in_computes_what_its_op_does():
    """tt-mlir knows nothing of the marks, so it runs the functions."""
    graph = Graph()
    for result in unusual(graph):
        graph.output(result)
    unmarked, count = re.subn(r"> \{[^{}]*ttweave\.op[^{}]*\}", ">", print_graph(graph))
    assert count == len(graph.outputs)
    arrays = [sample(a.shape, a.dtype.numpy, seed) for seed, a in enumerate(graph.arguments)]
    arrays = [array % 4 if array.dtype == np.int32 else array for array in arrays]
    results = ttweave.compile(unmarked, frontend="ttir", opt_level=0).run(*arrays)
    for actual, expected in zip(results, evaluate(graph, *arrays), strict=True):
        assert_agrees(actual, expected)


def test_ops_that_are_spelled_as_themselves_are_read_too():
    """Release 0.3 wrote them so."""
    plain = print_graph(every_op(), stand_ins=False)
    assert all(each in plain for each in ('"ttir.print"(', '"ttir.assert"(', '"tanh"}>'))
    assert read_back(plain) == print_graph(every_op())


def test_optimised_text_stays_as_it_is():
    text = ttweave.compile(print_graph(every_op()), frontend="ttir").ttir
    assert ttweave.compile(text).ttir == text


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.sampled_from(list(DTYPES.values())),
    array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=6),
    st.integers(0, 2**32),
    st.text(st.characters(codec="utf-8"), min_size=1),
)
def test_constants_and_names_keep_every_bit(dtype, shape, seed, name):
    octets = np.random.default_rng(seed).bytes(int(np.prod(shape)) * dtype.numpy.itemsize)
    array = np.frombuffer(octets, np.int8 if dtype.is_bool else dtype.numpy).reshape(shape)
    graph = Graph()
    graph.location = Location(name, name[::-1])
    graph.output(graph.constant(array > 0 if dtype.is_bool else array), name)
    text = print_graph(graph)
    assert read_back(text) == text


def test_an_op_edited_out_of_canonical_form_is_converted():
    text = compile_text(
        """func.func @main(%x: <2x3xbf16>) -> <2x1xbf16> {
          %0 = "ttir.sum"(%x) <{dim_arg = [1], keep_dim = true}> : (<2x3xbf16>) -> <2x1xbf16>
          return %0 : <2x1xbf16>
        }"""
    ).ttir
    exe = compile_text(text.replace("dim_arg = [1 : i32]", "dim = -1 : si32"))
    assert exe.ttir == text
    assert exe.run(np.ones((2, 3), ml_dtypes.bfloat16))[0].tolist() == [[3], [3]]
