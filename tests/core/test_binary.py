"""The flatbuffer, the weights beside it, and system descriptors."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import jax.numpy as jnp
import networks
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file
from support import sample

import ttweave
from ttweave import CompileError
from ttweave.binary import weights
from ttweave.binary.modules import decode_module, encode_module
from ttweave.binary.reader import read_buffer
from ttweave.binary.schema import parse_schema
from ttweave.binary.system import built_in_system, read_system
from ttweave.binary.targets import lacking_ops, read_binary
from ttweave.binary.ttnn_schema import SCHEMA
from ttweave.binary.writer import write_buffer

X, MATRIX = sample((4, 64), np.float32), sample((64, 64), np.float32, 1)
SAVED = Path(__file__).with_name("saved")
pytestmark = pytest.mark.usefixtures("constants_as_weights")

CACHE_UPDATE = """func.func @main(%cache: tensor<1x2x32x32xbf16>, %new: tensor<1x2x1x32xbf16>,
    %at: tensor<1xi32>) -> tensor<1x2x32x32xbf16> {
  "ttir.update_cache"(%cache, %new, %at) <{batch_offset = 0 : i32}>
    : (tensor<1x2x32x32xbf16>, tensor<1x2x1x32xbf16>, tensor<1xi32>) -> ()
  return %cache : tensor<1x2x32x32xbf16>
}"""


def dense(scale=1, **options):
    return ttweave.compile(lambda x: jnp.tanh(x @ (MATRIX * scale)), X, **options)


TOY = parse_schema(
    "",
    """
enum Colour u16: Red Green=5 Blue
union Either: Leaf other:Node=4
struct Pair: a:u64 b:u64
table Leaf: text:string flag:bool? colours:[Colour]
table Node: small:i8=3 _ big:i64 pair:Pair either:Either leaves:[Leaf] numbers:[f64] raw:[u8]
""",
)
LEAVES = st.fixed_dictionaries(
    {},
    optional={
        "text": st.text(),
        "flag": st.booleans(),
        "colours": st.lists(st.sampled_from(["Red", "Green", "Blue"])).map(tuple),
    },
)
NODES = st.fixed_dictionaries(
    {"small": st.integers(-128, 127), "big": st.integers(-(2**63), 2**63 - 1)},
    optional={
        "pair": st.fixed_dictionaries({"a": st.integers(0, 2**64 - 1), "b": st.integers(0, 9)}),
        "either": st.tuples(st.just("Leaf"), LEAVES)
        | st.tuples(st.just("other"), st.deferred(lambda: NODES)),
        "leaves": st.lists(LEAVES, max_size=3).map(tuple),
        "numbers": st.lists(st.floats(allow_nan=False)).map(tuple),
        "raw": st.binary(),
    },
)


@given(NODES)
def test_the_codec_round_trips(node):
    assert (
        read_buffer(TOY, "Node", b"TOYS", write_buffer(TOY, "Node", b"TOYS", node), "toy") == node
    )


def test_a_field_that_the_schema_lacks_is_named():
    with pytest.raises(CompileError, match=r"no Leaf\.height"):
        write_buffer(TOY, "Leaf", b"TOYS", {"height": 1})


def test_the_same_input_gives_the_same_bytes(tmp_path):
    files = [
        [path.read_bytes() for path in dense().save(tmp_path / f"{name}.ttnn")] for name in "ab"
    ]
    assert files[0] == files[1]
    assert files[0][0][8:12] == b"TTNN"


def test_decoding_loses_nothing():
    executable = ttweave.compile(
        networks.resnet(jnp.bfloat16), sample((2, 3, 32, 32), jnp.bfloat16)
    )
    again = decode_module(encode_module(decode_module(executable.binary, "a")), "b")
    assert ttweave.Executable(executable.graph, again, {}).ttnn.count(
        "\n"
    ) == executable.ttnn.count("\n")
    assert ttweave.Executable(executable.graph, again, {}).python == executable.python


def test_a_binary_of_format_1_still_runs():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    (result,) = ttweave.load(SAVED / "format1.ttnn").run(x)
    np.testing.assert_array_equal(
        result, np.maximum(x @ (np.arange(1200).reshape(3, 400) % 7 - 3) + 1, 0)
    )


def test_weights_of_another_binary_are_refused(tmp_path):
    dense().save(tmp_path / "a.ttnn")
    dense(2).save(tmp_path / "b.ttnn")
    (tmp_path / "b.safetensors").replace(tmp_path / "a.safetensors")
    with pytest.raises(CompileError, match="weights of another binary"):
        ttweave.load(tmp_path / "a.ttnn")
    with pytest.raises(CompileError, match=r"b\.safetensors is missing"):
        ttweave.load(tmp_path / "b.ttnn")


def test_the_users_own_safetensors_is_never_replaced(tmp_path):
    save_file({"w": MATRIX}, tmp_path / "model.safetensors")
    before = (tmp_path / "model.safetensors").read_bytes()
    with pytest.raises(CompileError, match="not written by ttweave"):
        dense().save(tmp_path / "model.ttnn")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "model.safetensors": before
    }


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_pair(failure, tmp_path, monkeypatch):
    before = {path: path.read_bytes() for path in dense().save(tmp_path / "model.ttnn")}

    def half_written(path, *_):
        path.write_bytes(b"half")
        raise failure

    monkeypatch.setattr(weights, "write_weights", half_written)
    with pytest.raises(CompileError if isinstance(failure, OSError) else KeyboardInterrupt):
        dense(2).save(tmp_path / "model.ttnn")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_write_that_really_fails_leaves_the_old_pair(tmp_path):
    before = {path: path.read_bytes() for path in dense().save(tmp_path / "model.ttnn")}
    newer = dense(2, precision="tf32")  # without kernels, it is smaller than its weights
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (100, len(newer.binary)):  # for neither file, and for the binary alone
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(CompileError, match=r"cannot write .*too large"):
                newer.save(tmp_path / "model.ttnn")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_interrupt_between_the_two_files_waits_for_the_second(tmp_path, monkeypatch):
    dense().save(tmp_path / "model.ttnn")
    newer, replace = dense(2), Path.replace

    def interrupted(source, target):
        replace(source, target)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Path, "replace", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            newer.save(tmp_path / "model.ttnn")
    finally:
        signal.signal(signal.SIGINT, before)
    np.testing.assert_array_equal(ttweave.load(tmp_path / "model.ttnn").run(X), newer.run(X))


def test_weights_with_one_bit_changed_are_refused(tmp_path):
    binary, beside = dense().save(tmp_path / "model.ttnn")
    content = beside.read_bytes()
    beside.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(CompileError, match="has changed since it was written"):
        ttweave.load(binary)


def test_an_unknown_schema_is_refused_with_both_hashes():
    binary = dense().binary.replace(SCHEMA.hash.encode(), b"ab" * 32)
    with pytest.raises(CompileError, match=f"{'ab' * 32}.*{SCHEMA.hash}"):
        decode_module(binary, "model.ttnn")


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        content[rng.randrange(len(content))] ^= rng.randrange(1, 256)
    return bytes(content[: rng.randrange(len(content))] if rng.random() < 0.2 else content)


def test_every_damaged_binary_is_refused():
    binary, rng = dense().binary, random.Random(0)
    for _ in range(1000):
        if (content := damaged(binary, rng)) != binary:
            with pytest.raises(CompileError):
                decode_module(content, "model.ttnn")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grid_size": {"y": 2**31 - 1, "x": 8}}, "the limits are"),
        ({"l1_size": 0}, "the limits are"),
        ({"arch": "Quasar"}, "not supported"),
    ],
)
def test_an_impossible_chip_is_refused(change, message, tmp_path):
    system = built_in_system("wormhole")
    system["chip_descs"] = [system["chip_descs"][0] | change]
    saved = write_buffer(SCHEMA, "SystemDescRoot", b"TTSY", {"system_desc": system})
    (tmp_path / "card.ttsys").write_bytes(saved)
    with pytest.raises(CompileError, match=message):
        ttweave.compile(jnp.sin, X, system_desc=tmp_path / "card.ttsys")


@pytest.mark.parametrize(("card", "arch"), [("p150", "blackhole"), ("n150", "wormhole")])
def test_built_in_descriptors_are_those_of_real_cards(card, arch, shared):
    saved = read_system(shared / f"corpus/system_desc/{card}_system_desc.ttsys")
    if arch == "blackhole":  # its firmware has grown since this one was saved
        saved["chip_descs"][0]["l1_unreserved_base"] += 384
    assert saved == built_in_system(arch)


def test_a_cards_descriptor_goes_into_the_binary(shared):
    path = shared / "corpus/system_desc/n300_system_desc.ttsys"
    executable = ttweave.compile(jnp.sin, X, system_desc=path)
    assert decode_module(executable.binary, "").system == read_system(path)


def assert_same_content(ours, theirs, where):
    """What we wrote is what flatc reads. It leaves defaults in, and splits a union in two."""
    if isinstance(ours, dict) and ours.keys() == SCHEMA.structs["CoreRange"].keys():
        nested = "start_coord" in theirs
        for name, number in ours.items():
            corner, _, axis = name.rpartition("_")
            assert number == (theirs[corner][axis] if nested else theirs[name]), where
    elif isinstance(ours, dict):
        for name, value in ours.items():
            if isinstance(value, tuple) and value and f"{name}_type" in theirs:
                assert theirs[f"{name}_type"] == value[0], where
                value = value[1]
            assert_same_content(value, theirs[name], f"{where}.{name}")
    elif isinstance(ours, tuple | bytes):
        assert len(ours) == len(theirs), where
        for mine, other in zip(ours, theirs, strict=True):
            assert_same_content(mine, other, where)
    elif isinstance(ours, float):
        assert ours == pytest.approx(theirs, rel=1e-5, abs=1e-6, nan_ok=True), where
    else:
        assert ours == theirs, where


def assert_flatc_agrees(path, checkout):
    include = Path(checkout, "include")
    options = [
        "--json",
        "--strict-json",
        "--defaults-json",
        "--size-prefixed",
        "--raw-binary",
        "--no-warnings",
    ]
    schema = include / "ttmlir/Target/TTNN/binary.fbs"
    subprocess.run(
        ["flatc", *options, "-o", path.parent, "-I", include, schema, "--", path], check=True
    )
    text = path.with_suffix(".json").read_text()
    text = (
        text.replace(": nan", ": NaN")
        .replace(": -nan", ": NaN")
        .replace(": inf", ": Infinity")
        .replace(": -inf", ": -Infinity")
    )
    ours = read_binary(path.read_bytes(), path)
    compared = {name: ours[name] for name in ("schema_hash", "programs")}
    assert_same_content(compared, json.loads(text), path.name)


@pytest.mark.parametrize("variable", ["TT_MLIR", "TT_MLIR_OTHER"])
def test_flatc_reads_every_op_as_meant(variable, tmp_path):
    """`TT_MLIR` is a checkout of our commit, and `TT_MLIR_OTHER` of any other."""
    if not ((checkout := os.environ.get(variable)) and shutil.which("flatc")):
        pytest.skip(f"needs flatc, and a tt-mlir checkout in {variable}")
    target = {
        "schema": Path(checkout),
        "schema_hash": SCHEMA.hash if variable == "TT_MLIR" else "a" * 64,
    }
    from vendor.op_models import EMITTED, OP_MODELS, ops_of

    seen = set()
    for model in OP_MODELS.values():
        seen |= ops_of(executable := model(**target))
        assert_flatc_agrees(executable.save(tmp_path / "model.ttnn")[0], checkout)
    assert EMITTED - seen == lacking_ops(executable.schema)
