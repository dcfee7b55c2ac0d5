"""Each form that StableHLO comes in, through the API and the CLI, and what is refused."""

import io
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from click.testing import CliRunner
from jax import export, lax
from support import assert_agrees, sample, ttir_ops

import ttweave
from ttweave import CompileError
from ttweave.cli import main

X = sample((2, 3), np.float32)


def function(x):
    return lax.erfc(x) * 2


def module(body, result="tensor<2x3xf32>", argument="tensor<2x3xf32>"):
    return f"func.func @main(%x: {argument}) -> {result} {{\n{body}\nreturn %y : {result}\n}}\n"


def bytecode():
    buffer = io.BytesIO()
    jax.jit(function).lower(X).compiler_ir().operation.write_bytecode(buffer)
    return buffer.getvalue()


def text():
    return jax.jit(function).lower(X).as_text()


def exported():
    return export.export(jax.jit(function))(X)


FILES = {
    "text": lambda: text().encode(),
    "text from Windows": lambda: ("\n\n" + text()).replace("\n", "\r\n").encode("utf-8-sig"),
    "bytecode": bytecode,
    "portable artifact": lambda: exported().mlir_module_serialized,
    "saved export": lambda: bytes(exported().serialize()),
}


@pytest.mark.parametrize("form", FILES)
def test_files(form, tmp_path):
    (tmp_path / "MODEL.BIN").write_bytes(FILES[form]())
    assert_agrees(ttweave.compile(tmp_path / "MODEL.BIN").run(X)[0], function(X))


@pytest.mark.parametrize(
    "model", [text, bytecode, exported, lambda: jax.jit(function).lower(X), lambda: function]
)
def test_objects(model):
    assert_agrees(ttweave.compile(model(), X).run(X)[0], function(X))


@pytest.mark.parametrize("lowered", [False, True])
def test_captured_arrays_are_weights(lowered):
    weight, keys = sample((3, 400), np.float32), jax.random.split(jax.random.key(0), 200)

    def captures(x):
        return x @ weight, jax.random.key_data(keys) + x[0, :2].astype(np.uint32)

    model, examples = (jax.jit(captures).lower(X), []) if lowered else (captures, [X])
    for actual, wanted in zip(ttweave.compile(model, *examples).run(X), captures(X), strict=True):
        assert_agrees(actual, wanted)
    assert ttweave.verify(model, *examples).agrees


@pytest.mark.parametrize(
    "mesh", ["@mesh", '#stablehlo.mesh<axes=[<name = "a", size = 2>, <name = "b", size = 2>]>']
)
def test_groups_may_be_the_axes_of_a_mesh(mesh):
    groups = f'mesh = {mesh}, axes = [#stablehlo.axis_ref<name = "a">]'
    text = f"""module attributes {{mhlo.num_partitions = 4 : i32}} {{
    sdy.mesh @mesh = <["a"=2, "b"=2]>
    func.func @main(%x: tensor<1xi32>) -> tensor<2xi32> {{
      %0 = "stablehlo.all_gather"(%x) <{{all_gather_dim = 0 : i64, use_global_device_ids,
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,
        replica_groups = #stablehlo.replica_group_mesh_axes<{groups}>}}>
        : (tensor<1xi32>) -> tensor<2xi32>
      return %0 : tensor<2xi32>
    }} }}"""
    (result,) = ttweave.compile(text).run(np.arange(4, dtype=np.int32))
    assert result.tolist() == [0, 2, 1, 3, 0, 2, 1, 3]


def test_chlo_stays_whole():
    assert ttir_ops(ttweave.compile(text()))["erfc"] == 1


def test_a_composite_is_inlined():
    doubled = lax.composite(lambda x: x + x, "my.double")
    assert_agrees(ttweave.compile(doubled, X).run(X)[0], X + X)


def test_an_export_keeps_its_unused_arguments_and_picks_a_platform():
    model = export.export(jax.jit(lambda a, b: -b), platforms=["tpu", "cpu"])(X, X)
    assert_agrees(ttweave.compile(model).run(X * 2, X)[0], -X)


def polymorphic():
    def flatten(x):
        return jnp.concatenate([x, x[1:] + jnp.arange(3)]).reshape(-1) / x.shape[0]

    shape = export.symbolic_shape("batch, 3", constraints=["batch >= 2"])
    return flatten, export.export(jax.jit(flatten))(jax.ShapeDtypeStruct(shape, np.float32))


@pytest.mark.parametrize(
    "options", [{"dim": {"batch": 2}}, {"dim": ["batch=2"]}, {"input": {"arg0": "2x3:f32"}}]
)
def test_a_polymorphic_export_is_refined(options):
    flatten, model = polymorphic()
    assert_agrees(ttweave.compile(model, **options).run(X)[0], flatten(X))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "unknown dimensions batch.*--dim batch=SIZE"),
        ({"dim": {"size": 2}}, "no dimension named size"),
        ({"dim": {"batch": 1}}, "batch >= 2"),
        ({"dim": {"batch": "two"}}, "whole number"),
        ({"input": {"arg0": "2x4"}}, r"has shape \[2, 3\], not \[2, 4\]"),
        ({"input": {"arg0": "2x3:i32"}}, "element type f32"),
        ({"optlevel": 1}, "unknown option 'optlevel'"),
    ],
)
def test_wrong_options_are_refused(options, reason):
    with pytest.raises(CompileError, match=reason):
        ttweave.compile(polymorphic()[1], **options)


def test_marked_arguments_are_parameters():
    body = """%y = stablehlo.custom_call @tt.mark_argument(%x) {mhlo.frontend_attributes =
        {ttcore.argument_type = "parameter", ttir.name = "w"}}
        : (tensor<2x3xf32>) -> tensor<2x3xf32>"""
    (port,) = ttweave.compile(module(body)).module.entry.arguments
    assert (port.name, port.kind) == ("w", "parameter")


UNSUPPORTED = """%a = stablehlo.custom_call @mine(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>
%y = "other.op"(%a) : (tensor<2x3xf32>) -> tensor<2x3xf32>"""
REFUSED = {
    "empty": (lambda: b"", "is empty"),
    "blank": (lambda: b"\n\n", "must have a function @main"),
    "truncated text": (lambda: text()[:200].encode(), "not valid StableHLO: line"),
    "truncated bytecode": (lambda: bytecode()[:100], "not valid StableHLO"),
    "truncated artifact": (lambda: exported().mlir_module_serialized[:-40], "not valid StableHLO"),
    "truncated export": (lambda: bytes(exported().serialize()[:-400]), "model.mlir is not"),
    "another format": (lambda: b"\x08\x07\x12\xff\xfe", "not UTF-8 text"),
    "UTF-16": (lambda: text().encode("utf-16"), "not UTF-8 text"),
    "deep": (lambda: b"module attributes {a.b = " + b"[" * 100_000, "more than 1000 deep"),
    "unsupported ops": (
        lambda: module(UNSUPPORTED).encode(),
        "@mine at model.mlir:2:6\n  other.op at model.mlir:3:6",
    ),
    "unknown attribute": (
        lambda: module("%y = stablehlo.abs %x {dim = 1} : tensor<2x3xf32>").encode(),
        "attribute dim",
    ),
    "unknown dimension": (
        lambda: module("%y = stablehlo.abs %x : tensor<?xf32>", *["tensor<?xf32>"] * 2).encode(),
        "--dim arg0_0=SIZE",
    ),
    "float64": (
        lambda: module("%y = stablehlo.abs %x : tensor<f64>", *["tensor<f64>"] * 2).encode(),
        "cast the model and its inputs to float32",
    ),
    "recursion": (
        lambda: module("%y = call @main(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>").encode(),
        "recursive",
    ),
    "data-dependent loop": (
        lambda: (
            jax.jit(lambda x: lax.while_loop(lambda y: y < 9, jnp.exp, x))
            .lower(1.0)
            .as_text()
            .encode()
        ),
        "stablehlo.while at model.mlir:",
    ),
}


@pytest.mark.parametrize("case", [*REFUSED, "missing"])
def test_a_refusal_names_its_cause_and_keeps_the_old_output(case, tmp_path):
    model, output = tmp_path / "model.mlir", tmp_path / "old.ttnn"
    output.write_bytes(b"old")
    content, reason = REFUSED.get(case, (None, "No such file"))
    if content:
        model.write_bytes(content())
    result = CliRunner().invoke(main, ["stablehlo", str(model), "-o", str(output)])
    assert (result.exit_code, type(result.exception)) == (1, SystemExit)
    assert reason in result.stderr
    assert output.read_bytes() == b"old"


def test_compile_and_run_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.mlir").write_text(text())
    np.savez("in.npz", arg0=X)
    np.savez("wrong.npz", arg0=X.T)

    def call(command):
        return CliRunner().invoke(main, command.split())

    assert call("stablehlo model.mlir").stderr.startswith("wrote model.ttnn")
    assert call("run model.ttnn --inputs in.npz -o out.npz").exit_code == 0
    assert "must have shape [2, 3]" in call("run model.ttnn --inputs wrong.npz -o out.npz").stderr
    assert "not an .npz" in call("run model.ttnn --inputs model.mlir -o out.npz").stderr
    assert (
        "would replace model.mlir" in call("stablehlo model.mlir --emit ttir -o model.mlir").stderr
    )
    assert_agrees(np.load("out.npz")["output0"], function(X))
    for kind, expected in {
        "ttir": '"ttir.erfc"',
        "ttnn": '"ttnn.generic"',
        "python": "ttnn.generic_op(",
    }.items():
        assert expected in call(f"stablehlo model.mlir --emit {kind} --dump-ir stages").stdout
    assert len(list((tmp_path / "stages").glob("*.mlir"))) == 4


def test_float32_stands_for_bfloat16_in_files(tmp_path):
    ttweave.compile(jnp.negative, X.astype(jnp.bfloat16)).save(tmp_path / "model.ttnn")
    (port,) = ttweave.load(tmp_path / "model.ttnn").inputs
    np.savez(tmp_path / "in.npz", **{port.name: X})
    files = [str(tmp_path / name) for name in ("model.ttnn", "in.npz", "out.npz")]
    CliRunner().invoke(main, ["run", files[0], "--inputs", files[1], "-o", files[2]])
    assert_agrees(np.load(files[2])["output0"], -X.astype(jnp.bfloat16).astype(np.float32), 0)


def imported_by(code):
    report = f"{code}\nimport sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", report], text=True).split())


def test_nothing_heavy_is_imported_before_it_is_needed(tmp_path):
    (tmp_path / "model.mlir").write_text(text())
    assert not {"numpy", "rich"} & imported_by("import ttweave.cli")
    binary = str(tmp_path / "model.ttnn")
    assert "jax" not in imported_by(
        f"import ttweave; ttweave.compile({str(tmp_path / 'model.mlir')!r}).save({binary!r})"
    )
    assert "jaxlib" not in imported_by(f"import ttweave; ttweave.load({binary!r})")
