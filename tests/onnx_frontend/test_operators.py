"""What ONNX's own cases leave out: older opsets, and random attributes, against onnxruntime."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_frontend.oracle import (
    Fixed,
    assert_agrees,
    assert_same,
    floats,
    integers,
    one_node,
    parse,
)
from support import ttir_ops

import ttweave

quick = settings(max_examples=40)
X = floats(2, 3, 4)
IMAGE = floats(1, 2, 4, 6)
CHANNELS = [floats(3, seed=seed) ** 2 for seed in range(4)]

OLDER_OPSETS = {
    "softmax flattens": one_node("Softmax", X, opset=11),
    "softmax over one axis": one_node("Softmax", X, opset=13, axis=1),
    "log softmax flattens": one_node("LogSoftmax", X, opset=7, axis=0),
    "hardmax flattens": one_node("Hardmax", X, opset=11),
    "reduce, axes attribute": one_node("ReduceSum", X, opset=11, axes=[-1, 0], keepdims=0),
    "reduce, axes input": one_node("ReduceSum", X, Fixed([-1, 0]), opset=13),
    "integer mean": one_node(
        "ReduceMean", integers(-9, 9, 4, 3, dtype=np.int32), opset=13, axes=[1]
    ),
    "squeeze": one_node("Squeeze", floats(1, 3, 1), opset=11, axes=[-1]),
    "unsqueeze": one_node("Unsqueeze", X, opset=11, axes=[4, 0]),
    "split": one_node("Split", X, opset=11, outputs=2, axis=2, split=[1, 3]),
    "slice": one_node("Slice", X, opset=9, starts=[1, -3], ends=[99, -1], axes=[0, 2]),
    "slice back from before the start": one_node(
        "Slice", X, Fixed([-99]), Fixed([-(2**63)]), Fixed([2]), Fixed([-1])
    ),
    "clip": one_node("Clip", X, opset=7, min=-0.5),
    "pad": one_node("Pad", X, opset=10, pads=[0, 1, 0, 0, 0, 2], value=1.5),
    "reflect and cut": one_node("Pad", IMAGE, Fixed([0, 0, -1, 2, 0, 0, 1, 0]), mode="reflect"),
    "top k": one_node("TopK", X, opset=9, outputs=2, k=2),
    "upsample": one_node("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 1.5], mode="linear"),
    "resize down": one_node("Resize", IMAGE, Fixed([1, 1, 0.6, 0.7], np.float32), opset=10),
    "dropout": one_node("Dropout", X, opset=7, ratio=0.3),
    "batch norm": one_node("BatchNormalization", X, *map(Fixed, CHANNELS), opset=7),
    "batch norm by activation": one_node(
        "BatchNormalization", X, *(floats(3, 4, seed=i) ** 2 for i in range(4)), opset=7, spatial=0
    ),
    "scatter": one_node("Scatter", X, integers(0, 3, 2, 1, 4), floats(2, 1, 4), opset=9, axis=1),
    "grid sample": one_node("GridSample", IMAGE, floats(1, 3, 3, 2), opset=16, mode="bicubic"),
    "roi align": one_node(
        "RoiAlign", IMAGE, np.float32([[0, 1, 7, 3]]), np.int64([0]), opset=10, sampling_ratio=2
    ),
}


@pytest.mark.parametrize("case", OLDER_OPSETS.values(), ids=OLDER_OPSETS)
def test_older_opsets(case):
    assert_agrees(*case)


@st.composite
def windows(draw, dilated=True):
    """Spatial sizes, and the attributes of a window that fits them."""
    rank = draw(st.integers(1, 3))

    def each(low, high):
        return draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))

    kernel = each(1, 3)
    attributes = {"kernel_shape": kernel, "strides": each(1, 3)}
    if auto_pad := draw(st.sampled_from(["", "", "", "VALID", "SAME_UPPER", "SAME_LOWER"])):
        # With a stride past the window, onnxruntime pads by a negative amount.
        attributes |= {"auto_pad": auto_pad, "strides": np.minimum(kernel, each(1, 3)).tolist()}
    else:
        attributes["pads"] = [draw(st.integers(0, size - 1)) for size in kernel * 2]
        attributes |= {"dilations": each(1, 2)} if dilated else {}
    return each(5, 8), attributes


@quick
@given(windows(), st.sampled_from([1, 2]))
def test_convolution(window, group):
    sizes, attributes = window
    weight = floats(6, 4 // group, *attributes["kernel_shape"])
    operands = floats(2, 4, *sizes), Fixed(weight), Fixed(floats(6))
    assert_agrees(*one_node("Conv", *operands, group=group, **attributes), tolerance=1e-4)


@quick
@given(windows(), st.sampled_from([1, 2]), st.booleans())
def test_transposed_convolution(window, group, extra):
    sizes, attributes = window
    if extra:
        attributes["output_padding"] = [step - 1 for step in attributes["strides"]]
    weight = floats(4, 3, *attributes["kernel_shape"])
    operands = floats(1, 4, *sizes), Fixed(weight), Fixed(floats(3 * group))
    assert_agrees(*one_node("ConvTranspose", *operands, group=group, **attributes), tolerance=1e-4)


@quick
@given(windows(), st.integers(0, 1), st.integers(0, 1))
def test_max_pool(window, ceil_mode, order):
    sizes, attributes = window
    x = floats(2, 2, *sizes).round()  # with ties
    attributes |= {"ceil_mode": ceil_mode, "storage_order": order}
    assert_agrees(*one_node("MaxPool", x, outputs=2, opset=22, **attributes))


@quick
@given(windows(dilated=False), st.integers(0, 1), st.integers(0, 1))
def test_average_pool(window, ceil_mode, include):
    sizes, attributes = window
    attributes |= {"ceil_mode": ceil_mode, "count_include_pad": include}
    assert_agrees(*one_node("AveragePool", floats(1, 2, *sizes), opset=22, **attributes))


@settings(quick, max_examples=150)
@given(
    st.lists(st.integers(1, 13), min_size=4, max_size=4),
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]),
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
)
def test_resize(sizes, mode, transform, rounding):
    attributes = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
    operands = floats(1, 2, *sizes[:2]), None, None, Fixed([1, 2, *sizes[2:]])
    assert_agrees(*one_node("Resize", *operands, mode=mode, **attributes), tolerance=1e-4)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, padding, align_corners):
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": align_corners}
    operands = floats(2, 3, 4, 5), floats(2, 6, 7, 2) * 2
    assert_agrees(*one_node("GridSample", *operands, **attributes), tolerance=1e-4)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [
        ("RNN", 1, {"clip": 0.7}),
        ("GRU", 3, {}),
        ("GRU", 3, {"activations": ["HardSigmoid", "LeakyRelu"], "activation_alpha": [0.3, 0.2]}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {"clip": 0.7}),
        ("LSTM", 4, {"input_forget": 1}),
    ],
)
def test_recurrences_with_ragged_batches(op, gates, attributes, direction):
    ways, size = 1 + (direction == "bidirectional"), 3
    weights = [floats(ways, gates * size, width) for width in (2, size)]
    operands = [floats(5, 3, 2), *map(Fixed, weights), Fixed(floats(ways, 2 * gates * size))]
    operands += [np.int32([5, 2, 3]), floats(ways, 3, size)]
    if op == "LSTM":
        operands += [floats(ways, 3, size, seed=1), Fixed(floats(ways, 3 * size))]
    attributes = {"hidden_size": size, "direction": direction, **attributes}
    attributes |= {name: each * ways for name, each in attributes.items() if type(each) is list}
    assert_agrees(*one_node(op, *operands, outputs=2 + (op == "LSTM"), **attributes))


@settings(quick, max_examples=100)
@given(st.lists(st.text("abcd", max_size=3), min_size=1, max_size=3), st.data())
def test_einsum(terms, data):
    used = sorted(set("".join(terms)))
    kept = "".join(data.draw(st.permutations(used))[: data.draw(st.integers(0, len(used)))])
    batches = [data.draw(st.sampled_from([(), (1,), (2,), (3, 1)])) for _ in terms]
    equation = ",".join(f"...{term}" for term in terms)
    equation += data.draw(st.sampled_from(["", f"->...{kept}"]))
    sizes = {"a": 2, "b": 3, "c": 1, "d": 4}
    operands = [floats(*b, *map(sizes.get, t)) for b, t in zip(batches, terms, strict=True)]
    model, *inputs = one_node("Einsum", *operands, equation=equation)
    expected = np.asarray(np.einsum(equation, *operands))
    assert_same(ttweave.compile(model).run(*inputs), [expected], 1e-4)


@pytest.mark.parametrize("stored", ["INT4", "UINT4", "INT8", "UINT16"])
def test_quantising_saturates_at_the_stored_width(stored):
    model = parse(
        """g (float[3, 8] x) => (float[3, 8] y) {
            q = QuantizeLinear<axis = 0>(x, scale, zero)
            y = DequantizeLinear<axis = 0>(q, scale, zero)
        }""",
        scale=np.float32([0.1, 0.01, 0.00002]),
    )
    zero = onnx.helper.make_tensor("zero", getattr(onnx.TensorProto, stored), [3], [0, 3, 7])
    model.graph.initializer.append(zero)
    assert_agrees(model, floats(3, 8))


def test_four_bit_weights_in_blocks():
    model = parse(
        """g (float[2, 40] x) => (float[2, 3] y) {
            real = DequantizeLinear<axis = 0, block_size = 16>(w, scale)
            y = MatMul(x, real)
        }""",
        scale=floats(3, 3),
    )
    stored = integers(-8, 8, 120).tolist()
    model.graph.initializer.append(
        onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [40, 3], stored)
    )
    assert_agrees(model, floats(2, 40), tolerance=1e-4)


def test_integer_products_are_exact_past_float32():
    a, b = integers(200, 256, 3, 2048, dtype=np.uint8), integers(200, 256, 2048, 5, dtype=np.uint8)
    zeros = np.uint8(3), Fixed(np.arange(5), np.uint8)
    assert_agrees(*one_node("MatMulInteger", a, Fixed(b), *zeros))


def test_shape_arithmetic_leaves_nothing_behind():
    model = parse("""g (float[batch, 3, width] x) => (float[batch, ?] y) {
        shape = Shape(x)
        zero = Constant<value_ints = [0]>()
        batch = Gather(shape, zero)
        tail = Shape<start = 1>(x)
        real = Cast<to = 11>(tail)
        product = ReduceProd(real)
        columns = Cast<to = 7>(product)
        target = Concat<axis = 0>(batch, columns)
        y = Reshape(x, target)
    }""")
    executable = ttweave.compile(model, dim={"batch": 2, "width": 4}, opt_level=0)
    assert ttir_ops(executable) == {"reshape": 1}
    assert_same(executable.run(X), [X.reshape(2, 12)])
