"""`--schema`. The runtimes here are made up from our own schema, with everything renumbered."""

import hashlib
import re
import shutil
import subprocess

import jax
import jax.numpy as jnp
import networks
import numpy as np
import pytest
from click.testing import CliRunner
from core.test_binary import SAVED, assert_flatc_agrees
from support import assert_agrees, assert_like_jax, kernels, sample, ttnn_ops

import ttweave
from ttweave import CompileError, cli
from ttweave.binary.targets import read_binary
from ttweave.binary.ttnn_schema import SCHEMA

HASH = "0123456789abcdef" * 4
X, MATRIX = sample((4, 64), np.float32), sample((64, 64), np.float32, 1)
needs_flatc = pytest.mark.skipif(not shutil.which("flatc"), reason="needs flatc")


def dense(x):
    return jnp.tanh(x @ MATRIX)


def spelled(type):
    kinds = {"i": "int", "u": "uint", "f": "float"}
    return re.sub(r"\b([iuf])(\d+)\b", lambda found: kinds[found[1]] + found[2], type)


def declarations():
    """Each enum and union gains a first member, each table a first field, and orders turn round."""
    yield "namespace made.up; // table Commented { out: int; }"
    for name, (scalar, members) in SCHEMA.enums.items():
        yield f"enum {name} : {spelled(scalar)} {{ New, {', '.join(reversed(members))}, }}"
    for name, fields in SCHEMA.structs.items():
        yield f"struct {name} {{ {' '.join(f'{f}: {spelled(t)};' for f, t in fields.items())} }}"
    yield "namespace made.up.ops; table New {}"
    for name, members in SCHEMA.unions.items():
        listed = [m if m == table else f"{m}: {table}" for m, (_, table) in members.items()]
        yield f"union {name} {{ New, /* gone, */ {', '.join(reversed(listed))} }}"
    for name, fields in SCHEMA.tables.items():
        listed = ["old: int (deprecated);"]
        for field, (type, _, default) in reversed(fields.items()):
            given = " = null" if default is None else f" = {default}" if default else ""
            listed.append(f"{field}: {spelled(type)}{given if SCHEMA.scalar_format(type) else ''};")
        yield f"table {name} {{ {' '.join(listed)} }}"


def make_checkout(folder, *edits):
    text = "\n".join(declarations())
    for pattern, replacement in edits:
        text, count = re.subn(pattern, replacement, text)
        assert count, pattern
    sources = folder / "include/ttmlir/Target/TTNN"
    sources.mkdir(parents=True)
    (sources / "all.fbs").write_text(text)
    (sources / "binary.fbs").write_text(
        'include "ttmlir/Target/TTNN/all.fbs";\nroot_type made.up.ops.TTNNBinary;\n'
        'file_identifier "TTNN";\n'
    )
    return folder


def flatc(checkout, folder, *flags):
    root = checkout / "include/ttmlir/Target/TTNN/binary.fbs"
    command = ["flatc", "--no-warnings", *flags, "-I", checkout / "include", "-o", folder, root]
    subprocess.run(command, check=True)


def test_it_runs_and_is_inspected_without_the_checkout(tmp_path):
    checkout = make_checkout(tmp_path / "tt-mlir")
    (tmp_path / "dense.ttir").write_text(ttweave.compile(jnp.tanh, X).ttir)
    binary = tmp_path / "dense.ttnn"
    options = ["-o", binary, "--schema", checkout, "--schema-hash", HASH.upper()]
    result = CliRunner().invoke(
        cli.main, list(map(str, ["ttir", tmp_path / "dense.ttir", *options]))
    )
    assert result.exit_code == 0, result.output
    shutil.rmtree(checkout)
    assert read_binary(binary.read_bytes(), binary)["schema_hash"] == HASH
    assert_agrees(ttweave.load(binary).run(X)[0], np.tanh(X))
    assert "tanh" in str(ttweave.inspect(binary))


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_sources_with_a_mark_and_other_line_ends(line_end, tmp_path):
    options = {"schema": make_checkout(tmp_path), "schema_hash": HASH}
    text = ttweave.compile(jnp.tanh, X).ttir
    before = ttweave.compile(text, **options).binary
    for path in tmp_path.rglob("*.fbs"):
        path.write_text(path.read_text(), "utf-8-sig", newline=line_end)
    assert ttweave.compile(text, **options).binary == before


def test_a_saved_one_still_runs():
    (result,) = ttweave.load(SAVED / "other_schema.ttnn").run(X)
    assert_agrees(result, np.tanh(X))


@pytest.mark.mock
def test_the_mock_device_checks_it(tmp_path):
    executable = ttweave.compile(dense, X, schema=make_checkout(tmp_path), schema_hash=HASH)
    assert ttweave.check(executable.save(tmp_path / "dense.ttnn")[0], quick=True).ops


@needs_flatc
@pytest.mark.parametrize(
    ("network", "shape"), [(networks.decoder, (1, 32, 128)), (networks.resnet, (2, 3, 32, 32))]
)
def test_flatc_reads_it_and_its_bfbs_gives_the_same_bytes(network, shape, tmp_path):
    checkout = make_checkout(tmp_path / "tt-mlir")
    flatc(checkout, tmp_path, "--binary", "--schema")
    x = sample(shape, jnp.bfloat16)
    module = jax.jit(network(jnp.bfloat16)).lower(x)
    executable = ttweave.compile(module, schema=checkout, schema_hash=HASH)
    assert_flatc_agrees(executable.save(tmp_path / "model.ttnn")[0], checkout)
    assert_agrees(executable.run(x)[0], ttweave.compile(module).run(x)[0], 0)
    compiled = ttweave.compile(module, schema=tmp_path / "binary.bfbs", schema_hash=HASH)
    assert compiled.binary == executable.binary


@needs_flatc
def test_a_built_checkout_has_its_own_hash(tmp_path):
    built = make_checkout(tmp_path) / "build/include/ttmlir/Target/TTNN"
    flatc(tmp_path, built, "--cpp", "--bfbs-gen-embed")
    header = built / "binary_bfbs_generated.h"
    root = read_binary(assert_like_jax(dense, X, schema=tmp_path).binary, "")
    assert root["schema_hash"] == hashlib.sha256(header.read_bytes()).hexdigest()
    with pytest.raises(CompileError, match=f"has the hash {root['schema_hash']}, not {HASH}"):
        ttweave.compile(dense, X, schema=header, schema_hash=HASH)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ((r" transpose_b: bool;", ""), r"dot_general at .*has no MatmulOp\.transpose_b"),
        ((r" transpose_b: bool;", " transpose_b: string;"), r"has no MatmulOp\.transpose_b"),
        ((r" Tanh,", ""), r"tanh at .*has no EltwiseUnaryOpType\.Tanh"),
        ((r" MatmulOp,", ""), r"dot_general at .*has no OpType\.MatmulOp"),
        ((r"table MatmulOp \{", r"\g<0> c: string (required);"), r"requires MatmulOp\.c"),
        ((r"Dim2d \{ y: int32; x: int32;", "Dim2d { x: int32; y: int32;"), "has no "),
        ((r"schema_hash: string;", ""), "too old"),
        ((r"table TTNNBinary", "table Other"), "not the schema of a .ttnn file"),
        ((r"private: bool", "private bool"), "cannot read the schema"),
    ],
)
def test_what_the_runtime_lacks_is_named(edit, message, tmp_path):
    with pytest.raises(CompileError, match=message):
        ttweave.compile(
            dense, X, schema=make_checkout(tmp_path, edit), schema_hash=HASH, precision="tf32"
        )


def test_what_the_model_does_not_need_may_be_lacking(tmp_path):
    edits = [(" Conv2dOp,", ""), (r" semaphore_inputs: \S+;", ""), (r" dram_grid_size: \S+;", "")]
    assert_like_jax(dense, X, schema=make_checkout(tmp_path, *edits), schema_hash=HASH)


def test_a_default_that_differs_is_written_out(tmp_path):
    checkout = make_checkout(tmp_path, ("force: bool;", "force: bool = true;"))
    root = read_binary(ttweave.compile(dense, X, schema=checkout, schema_hash=HASH).binary, "")
    operations = [each["type"] for each in root["programs"][0]["operations"]]
    assert {fields["force"] for table, fields in operations if table == "DeallocateOp"} == {False}


def test_a_fusion_that_the_runtime_lacks_is_not_made(tmp_path):
    def residual_norm(x, y):
        return networks.rms_norm(x + y, networks.Weights(jnp.bfloat16))

    x = sample((1, 32, 128), jnp.bfloat16)
    checkout = make_checkout(tmp_path, (" DitRMSNormUnaryFusedOp,", ""))
    assert ttnn_ops(ttweave.compile(residual_norm, x, x))["dit_rms_norm_unary_fused"]
    executable = assert_like_jax(residual_norm, x, x, schema=checkout, schema_hash=HASH)
    assert kernels(executable) == {"add": 1, "norm": 1}


def test_a_hash_that_is_not_the_described_one_is_refused(tmp_path):
    binary = ttweave.compile(jnp.tanh, X, schema=make_checkout(tmp_path), schema_hash=HASH).binary
    (tmp_path / "a.ttnn").write_bytes((b"f" * 64).join(binary.rsplit(HASH.encode(), 1)))
    with pytest.raises(CompileError, match=f"{'f' * 64}.*{SCHEMA.hash}"):
        ttweave.load(tmp_path / "a.ttnn")


def test_wrong_options(tmp_path):
    checkout = make_checkout(tmp_path / "tt-mlir")
    for options, message in [
        ({"schema": checkout}, "give --schema-hash"),
        ({"schema_hash": HASH}, "needs schema too"),
        ({"schema": checkout, "schema_hash": "19c86fca"}, "64 hexadecimal digits"),
        ({"schema": checkout, "schema_hash": SCHEMA.hash}, "but not of"),
        ({"schema": tmp_path, "schema_hash": HASH}, "not a tt-mlir checkout"),
        ({"schema": __file__, "schema_hash": HASH}, r"not a tt-mlir checkout, a \.bfbs"),
        ({"schema": tmp_path / "absent", "schema_hash": HASH}, "cannot read"),
    ]:
        with pytest.raises(CompileError, match=message):
            ttweave.compile(jnp.tanh, X, **options)
