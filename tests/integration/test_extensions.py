"""The extension API, mostly as it goes wrong. `examples/extension` tests an installed package."""

import importlib
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx.parser
import pytest
from click.testing import CliRunner
from support import assert_agrees, sample, ttir_ops

import ttweave
from ttweave import CompileError, cli, extend
from ttweave.extend import converts, rewrites, tt
from ttweave.optimize import extensions

X = sample((3, 4), np.float32)
FRONTEND = """
    from ttweave.extend import Frontend
    FRONTEND = Frontend("toy", "a toy", __name__, (".toy",), rb"^toy!", ("toylib",), "toys[all]")

    def read(model, example_inputs, options):
        from ttweave.extend import Graph, dtype_of, tensor_type
        graph = Graph()
        graph.output(-graph.argument("x", tensor_type((3, 4), dtype_of("float32"))))
        return graph
"""
DECLARED = "[ttweave.frontends]\ntoy = {}:FRONTEND"


@pytest.fixture(autouse=True)
def _forget_rewrites(monkeypatch):
    monkeypatch.setattr(extensions, "_declared", {})


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a package of one module, as pip would, and gives the folder."""
    names = []

    def install(entry_points, source):
        names.append(name := f"plugin_{len(names)}")
        info = tmp_path / name / f"{name}-1.2.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.2\n")
        (info / "entry_points.txt").write_text(entry_points.format(name))
        (info.parent / f"{name}.py").write_text(textwrap.dedent(source))
        monkeypatch.syspath_prepend(info.parent)
        return info.parent

    yield install
    for name in names:
        sys.modules.pop(name, None)


def command(*arguments):
    return CliRunner().invoke(cli.main, list(map(str, arguments)))


def test_a_frontend_is_found_by_name_suffix_content_and_class(install, tmp_path):
    install(DECLARED, FRONTEND)
    for name in ("model.TOY", "model"):
        (tmp_path / name).write_text("toy!")
    framework_object = type("Net", (), {"__module__": "toylib.nets", "__call__": None})()
    for model in (tmp_path / "model.TOY", tmp_path / "model", b"toy!", framework_object):
        assert_agrees(ttweave.compile(model).run(X)[0], -X)
    assert "Compiles a toy" in command("--help").output
    assert "ttir.neg" in command("toy", tmp_path / "model", "--emit", "ttir").output
    assert ttweave.verify(tmp_path / "model").agrees


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import no_such_module", r"plugin_0 1\.2 .*does not load.*no_such_module"),
        ("def broken(:", r"plugin_0 1\.2 .*SyntaxError"),
        ("OTHER = 1", r"plugin_0 1\.2 .*AttributeError"),
        ("FRONTEND = 1", r"is not a ttweave\.extend\.Frontend named 'toy'"),
        (FRONTEND.replace('(".toy",)', '".toy"'), "needs tuples"),
        (FRONTEND.replace('rb"^toy!"', '"toy!"'), "needs a bytes pattern"),
        (FRONTEND.replace("return graph", "return 1 / 0"), "plugin_0 failed: ZeroDivisionError"),
        (FRONTEND.replace("return graph", "return 1"), "must return a Graph"),
        (FRONTEND.replace("return graph", "import toylib"), r"pip install 'toys\[all\]'"),
    ],
)
def test_a_broken_frontend_is_named_and_spoils_nothing_else(source, message, install):
    install(DECLARED, source)
    with pytest.raises(CompileError, match=message):
        ttweave.compile("model.toy", frontend="toy")
    assert (command("--help").exit_code, command("toy", "model.toy").exit_code) == (0, 1)
    assert_agrees(ttweave.compile(jnp.negative, X).run(X)[0], -X)


def test_two_frontends_of_one_name_are_refused(install, tmp_path):
    install(DECLARED, FRONTEND)
    install(DECLARED, FRONTEND)
    (tmp_path / "model.toy").write_text("toy!")
    with pytest.raises(CompileError, match=r"(?s)cannot tell.*plugin_1 1\.2.*plugin_0 1\.2"):
        ttweave.compile(tmp_path / "model.toy")


@pytest.mark.parametrize(
    ("entry_points", "message"),
    [
        ("[ttweave.converters]\nstablehlo = {}", "plugin_0 1.2 .*does not load.*not today"),
        ("[ttweave.converters]\njax = {}", "must be named one of onnx, stablehlo, torch, ttir"),
        ("[ttweave.rewrites]\nmine = {}", "plugin_0 1.2 .*does not load.*not today"),
    ],
)
def test_a_compile_does_not_go_on_without_a_package_that_it_needs(entry_points, message, install):
    install(entry_points, "raise RuntimeError('not today')")
    with pytest.raises(CompileError, match=message):
        ttweave.compile(jnp.negative, X)


def test_converters_of_other_frontends_are_not_imported(install):
    install("[ttweave.converters]\nonnx = {}", "raise RuntimeError('not today')")
    assert_agrees(ttweave.compile(jnp.negative, X).run(X)[0], -X)


def imported_by_help(folder):
    script = "import sys; from ttweave.cli import main\ntry: main(['--help'])\n"
    script += "finally: print(*sys.modules)"
    return subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True).split()


def test_help_imports_nothing_slow(install, tmp_path):
    assert not {"numpy", "importlib.metadata"}.intersection(imported_by_help(tmp_path))
    with_one = imported_by_help(install(DECLARED, FRONTEND))
    assert "plugin_0" in with_one
    assert "numpy" not in with_one


def onnx_model(node, outputs="float[3, 4] y"):
    header = '<ir_version: 10, opset_import: ["": 21, "test": 1]>'
    return onnx.parser.parse_model(f"{header} main (float[3, 4] x) => ({outputs}) {{ {node} }}")


def test_a_converter_gets_attributes_and_gaps_and_gives_several_results():
    @converts("onnx", "test::Both")
    def both(x, absent, y, *, scales, graph):
        assert absent is None
        return x * scales[0], y + graph.constant(np.float32(scales[1]))

    node = 'y, z = test.Both <scales = [2.0, 3.0]> (x, "", x)'
    y, z = ttweave.compile(onnx_model(node, "float[3, 4] y, float[3, 4] z")).run(X)
    assert_agrees(y, X * 2)
    assert_agrees(z, X + 3)


@pytest.mark.parametrize(
    ("op", "function", "message"),
    [
        ("Unknown <axis = 1>", lambda x: x, "test.Unknown at .*unexpected keyword argument 'axis'"),
        ("Missing", lambda x, *, axis: x, "missing a required.* argument: 'axis'"),
        ("Raises", lambda x: x.no_such, r"extension .*<lambda> failed: AttributeError"),
        ("Array", lambda x: X, "must return values"),
        ("Refuses", lambda x: tt.reshape(x, (5,)), r"test\.Refuses at"),
    ],
)
def test_a_converters_fault_names_the_op(op, function, message):
    converts("onnx", f"test::{op.split()[0]}")(function)
    with pytest.raises(CompileError, match=message):
        ttweave.compile(onnx_model(f"y = test.{op} (x)"))


def test_two_converters_for_one_op_are_refused():
    converts("ttir", "test.twice")(tt.sin)
    with pytest.raises(CompileError, match=r"both convert test\.twice"):
        converts("ttir", "test.twice")(tt.clamp)


def test_a_composite_is_converted_whole_and_checked_against_its_type():
    def composite(name):
        return jax.lax.composite(lambda x, *, by: x * by, name)

    @converts("stablehlo", "test.scale")
    def scale(x, *, by, result_type):
        assert result_type is x.type
        return x / (1 / by)

    executable = ttweave.compile(lambda x: composite("test.scale")(x, by=4.0), X, opt_level=0)
    assert ttir_ops(executable)["div"] == 1
    assert_agrees(executable.run(X)[0], X * 4)
    converts("stablehlo", "test.wrong")(lambda x, by: tt.transpose(x))
    with pytest.raises(CompileError, match="is declared as"):
        ttweave.compile(lambda x: composite("test.wrong")(x, by=4.0), X)


def test_a_torch_op_that_was_refused_can_be_added_later():
    torch = importlib.import_module("torch")

    @torch.library.custom_op("ttweave_test::halves", mutates_args=())
    def halves(x: torch.Tensor, *, by: float) -> tuple[torch.Tensor, torch.Tensor]:
        return x[:, :2] * by, x[:, 2:] * by

    halves.register_fake(lambda x, by: (x.new_empty(3, 2), x.new_empty(3, 2)))

    class Net(torch.nn.Module):
        def forward(self, x):
            return halves(x, by=3.0)

    program = torch.export.export(Net(), (torch.tensor(X),))
    with pytest.raises(CompileError, match=r"ttweave_test\.halves"):
        ttweave.compile(program)
    converts("torch", "ttweave_test::halves")(lambda x, by: tt.split(x * by, [2, 2], 1))
    for ours, theirs in zip(ttweave.compile(program).run(X), Net()(torch.tensor(X)), strict=True):
        assert_agrees(ours, theirs.numpy())


def test_a_rewrite_sees_our_fusions_and_has_the_last_word():
    rewrites("ttir.silu")(lambda node: node.operands[0] * tt.sigmoid(node.operands[0]))
    executable = ttweave.compile(jax.nn.silu, X)
    assert ttir_ops(executable) == {"sigmoid": 1, "multiply": 1}
    assert_agrees(executable.run(X)[0], jax.nn.silu(X))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda node: tt.transpose(node.operands[0]), "turns tensor<3x4xf32> into tensor<4x3xf32>"),
        (lambda node: node * 1, "builds on the node that it replaces"),
        (lambda node: tt.sin(node.operands[0] + 1), "never ends"),
        (lambda node: 0, "must return a value or None"),
        (lambda node: node.attrs["angle"], "failed: KeyError"),
    ],
)
def test_a_faulty_rewrite_is_named(function, message):
    rewrites("sin")(function)
    with pytest.raises(CompileError, match=f"stablehlo.sine at .*<lambda> {message}"):
        ttweave.compile(jnp.sin, X)
    assert ttweave.compile(jnp.sin, X, opt_level=0).binary


@pytest.mark.parametrize("ops", [(), ("sine",), ("print",)])
def test_a_rewrite_needs_a_pure_op(ops):
    with pytest.raises(CompileError, match="pure ops"):
        rewrites(*ops)


def test_a_converter_takes_the_place_of_ours():
    """In a process of its own, as there is no way back."""
    script = """if True:
        import jax, numpy as np, onnx.parser, torch, ttweave
        from ttweave.extend import converts

        x = np.float32([[1, 2], [3, 4]])
        models = {
            ("stablehlo", "stablehlo.tanh"): jax.numpy.tanh,
            ("torch", "aten::tanh"): torch.nn.Tanh(),
            ("ttir", "ttir.tanh"): ttweave.compile(jax.numpy.tanh, x).ttir,
            ("onnx", "Tanh"): onnx.parser.parse_model('''<ir_version: 10, opset_import: ["": 21]>
                main (float[2, 2] x) => (float[2, 2] y) { y = Tanh(x) }'''),
        }
        for op, model in models.items():
            converts(*op)(lambda x: -x)
            assert (ttweave.compile(model, x).run(x)[0] == -x).all(), op
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_what_the_manual_promises_exists():
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    table = page.partition("| Family |")[2].partition("\n\n")[0]
    names = " ".join(re.findall(r"\| `([\w ]+)`", table)).split()
    assert len(names) > 50
    assert [name for name in names if not callable(getattr(tt, name, None))] == []
    assert [name for name in extend.__all__ if not hasattr(extend, name)] == []
