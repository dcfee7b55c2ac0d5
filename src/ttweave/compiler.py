"""The pipeline from a model to an `Executable`."""

import gc
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ttweave import dumps, frontends, passes
from ttweave.binary import snapshot
from ttweave.binary import weights as weights_file
from ttweave.binary.modules import decode_module, encode_module
from ttweave.binary.schema import Schema
from ttweave.binary.system import built_in_system, read_system
from ttweave.binary.targets import lacking_ops, open_schema
from ttweave.binary.ttnn_schema import SCHEMA
from ttweave.canonical_ir import Graph
from ttweave.canonical_ir.mesh import ONE_CHIP
from ttweave.canonical_ir.printer import print_graphs
from ttweave.canonical_ir.types import Array
from ttweave.device_ir.chip import Chip
from ttweave.device_ir.estimates import in_time_units, total_seconds
from ttweave.device_ir.printer import print_module
from ttweave.device_ir.program import MAIN, Module, blaming
from ttweave.entry_points import Variant, is_several, read_variants
from ttweave.errors import CompileError
from ttweave.files import replacing, reporting, write_bytes
from ttweave.lowering.capacity import require_room
from ttweave.lowering.compilation import Compilation
from ttweave.lowering.linking import Part, link
from ttweave.lowering.mesh import system_of
from ttweave.options import Options, parse_options

if TYPE_CHECKING:
    from ttweave.runtime import Model
    from ttweave.runtime.store import Store


class Executable:
    """A compiled model, with the weights that its source had when it was compiled."""

    def __init__(
        self, graph: Graph, module: Module, weights: Mapping[str, Array], schema: Schema = SCHEMA
    ) -> None:
        self.graph = graph
        self.graphs = {MAIN: graph}
        self.module = module
        self.weights = weights
        self.schema = schema
        self._on_host: Model | None = None
        self._loading = threading.Lock()

    @cached_property
    def ttir(self) -> str:
        """The optimised graph of each program, in tt-mlir's TTIR syntax."""
        return print_graphs(self.graphs)

    @cached_property
    def ttnn(self) -> str:
        """The device program, in tt-mlir's TTNN syntax."""
        return print_module(self.module)

    @cached_property
    def python(self) -> str:
        """The device program, as a stand-alone TT-NN script."""
        from ttweave.runtime.script import write_script

        self._identify_weights()
        return write_script(self.module)

    @cached_property
    def binary(self) -> bytes:
        """The flatbuffer."""
        self._identify_weights()
        with _compiling():
            return encode_module(self.module, self.schema)

    def _identify_weights(self) -> None:
        if self.weights and not self.module.weights_id:
            snapshot.require_unchanged(self.weights)
            self.module.weights_id = weights_file.fingerprint(self.weights)

    @property
    def summary(self) -> str:
        """The size of one call and its time on the chip, in a few words."""
        counts = [len(program.work) for program in self.module.entries]
        several = f"{len(counts)} programs of up to " if counts[1:] else ""
        chip = Chip.of(self.module.system)
        longest = max(total_seconds(program, chip) for program in self.module.entries)
        estimate = f"chip time estimated at {in_time_units(longest)}"
        return f"{several}{max(counts)} TT-NN calls, {estimate}"

    def save(self, path: str | os.PathLike[str], *, emit: str = "flatbuffer") -> list[Path]:
        """Writes the binary, or the text that `emit` names, and returns the files written.

        The weights of a binary or a script go to a `.safetensors` file beside it.
        """
        if emit not in ("flatbuffer", "ttir", "ttnn", "python"):
            raise CompileError(f"emit must be flatbuffer, ttir, ttnn or python, got {emit!r}")
        path = Path(path)

        def content() -> bytes:
            return self.binary if emit == "flatbuffer" else str(getattr(self, emit)).encode()

        if not self.weights or emit in ("ttir", "ttnn"):
            write_bytes(path, content())
            return [path]
        snapshot.require_unchanged(self.weights)
        beside = weights_file.weights_path(path)
        with reporting("write", path):
            weights_file.refuse_foreign(path)
        with replacing(path, beside) as (program, weights), ThreadPoolExecutor(1) as pool:
            writing = pool.submit(weights_file.write_weights, weights, self.weights)
            program.write_bytes(content())
            writing.result()
            snapshot.require_unchanged(self.weights)
            weights_file.stamp(weights, str(self.module.weights_id))
            weights.chmod(program.stat().st_mode)
        return [path, beside]

    def load(
        self,
        device: str = "host",
        *,
        share_state: Model | None = None,
        trace: bool = False,
        store: Store | None = None,
    ) -> Model:
        """What `ttweave.load` would give after `save`, without the files."""
        from ttweave.runtime import Model

        module = decode_module(self.binary, "the binary")
        snapshot.require_unchanged(self.weights)
        weights = snapshot.in_memory(self.weights) if device == "host" else self.weights
        return Model(module, weights, device, share_state, trace, store)

    def run(self, /, *arrays: Any, **named: Any) -> list[Array]:
        """Runs the binary on the host."""
        return self._loaded().run(*arrays, **named)

    def __getitem__(self, name: str) -> Model:
        """One entry point, on the host."""
        return self._loaded()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.module.entry_points)

    def _loaded(self) -> Model:
        with self._loading:
            self._on_host = self._on_host or self.load()
        return self._on_host


@contextmanager
def _compiling() -> Iterator[None]:
    """A compile makes many objects and little garbage; the cycle collector would scan them, and
    the framework's, again and again. Running out of memory is a refusal like any other.

    Only the thread that turned the collector off turns it on, so compiles that overlap neither
    leave it off nor keep it off."""
    if enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    except MemoryError:
        raise CompileError("the model's tables need more memory than this machine has") from None
    finally:
        if enabled:
            gc.enable()


def compile(
    model: Any, *example_inputs: Any, frontend: str | None = None, **options: Any
) -> Executable:
    """Compiles a model, given as a path or as its framework's own object. A mapping gives several
    entry points by name, each as a model or as a tuple of a model and its example inputs.

    The options are the CLI's: `opt_level`, `precision`, `arch`, `system_desc`, `mesh`, `schema`,
    `schema_hash`, `dim`, `pad`, `input`, `weights`, `embed_trace` and `dump_ir`. Every refusal
    is a `CompileError`.
    """
    chosen = parse_options(**options)
    if is_several(model, chosen):
        with _compiling():
            variants = read_variants(model, example_inputs, frontend, chosen)
        executable = compile_variants(variants, chosen)
    else:
        executable = compile_graph(read_graph(model, example_inputs, frontend, chosen), chosen)
    executable.weights = snapshot.detached(executable.weights)
    return executable


def read_graph(
    model: Any, example_inputs: Sequence[Any], frontend: str | None, options: Options
) -> Graph:
    options.progress("reading")
    if options.dump_ir:
        dumps.clear_dumps(options.dump_ir, frontends.as_model(model))
    with _compiling():
        graph = frontends.read(model, example_inputs, frontend, options)
    dumps.dump(options.dump_ir, dumps.IMPORTED, graph)
    return graph


def optimized(graph: Graph, options: Options) -> Graph:
    """Runs only the passes on canonical TTIR, which change the graph in place."""
    compilation = Compilation(graph, options, Module({}))
    passes.run_passes(passes.OPTIMISATION, compilation)
    return compilation.graph


def compile_graph(
    graph: Graph, options: Options, after: passes.Observer = dumps.dump_pass
) -> Executable:
    """Optimises the graph in place. `after` sees the outcome of each pass."""
    schema, system = _target(options)
    with _compiling():
        graph, c = _through_passes(graph, options, schema, system, after)
    return _finished({MAIN: graph}, c.module, c.weights, schema, options)


def compile_variants(variants: Sequence[Variant], options: Options) -> Executable:
    """Compiles each by itself, which changes its graph, and links them."""
    schema, system = _target(options)
    graphs, parts = {}, []
    with _compiling():
        for each in variants:
            arguments = [value.attrs["argument"] for value in each.graph.arguments]
            with blaming(each.label):
                graphs[each.name], c = _through_passes(each.graph, each.options, schema, system)
            entry = c.module.entry
            entry.name, entry.entry_point, entry.sizes = (
                each.name,
                each.entry_point.name,
                each.sizes,
            )
            changing = {argument.name for argument in arguments if argument.may_change}
            parts.append(Part(c.module, c.weights, each.identities, changing))
        options.progress("linking")
        module, weights = link(parts)
        module.dimensions = {v.entry_point.name: v.entry_point.dimensions for v in variants}
        require_room(module, options)
    dumps.dump(options.dump_ir, dumps.TTNN, module)
    return _finished(graphs, module, weights, schema, options)


def _target(options: Options) -> tuple[Schema, dict[str, Any]]:
    schema = open_schema(options.schema, options.schema_hash) if options.schema else SCHEMA
    if options.system_desc:
        return schema, read_system(options.system_desc, schema)
    return schema, built_in_system(options.arch or "blackhole")


def _through_passes(
    graph: Graph,
    options: Options,
    schema: Schema,
    system: dict[str, Any],
    after: passes.Observer = dumps.dump_pass,
) -> tuple[Graph, Compilation]:
    """The optimised graph, and the outcome of the last pass."""
    c, folder = Compilation(graph, options, Module(system), lacking_ops(schema)), options.dump_ir
    options.progress("optimising")
    passes.run_passes(passes.OPTIMISATION, c, after)
    dumps.dump(folder, dumps.OPTIMISED, graph := c.graph)
    options.progress("lowering")
    if graph.mesh != ONE_CHIP:
        c.module.system = system_of(graph.mesh, system, options)
    passes.run_passes(passes.LEGALISATION, c, after)
    dumps.dump(folder, dumps.KERNELS, c.graph)
    passes.run_passes(passes.EMISSION, c, after)
    dumps.dump(folder, dumps.TTNN, c.module)
    if not options.linked:
        require_room(c.module, options)
    return graph, c


def _finished(
    graphs: dict[str, Graph],
    module: Module,
    weights: Mapping[str, Array],
    schema: Schema,
    options: Options,
) -> Executable:
    executable = Executable(next(iter(graphs.values())), module, weights, schema)
    executable.graphs = graphs
    module.traced = options.embed_trace
    if options.schema or options.embed_trace:
        executable.binary  # noqa: B018 (what the binary cannot hold is refused now, not when saving)
    return executable
