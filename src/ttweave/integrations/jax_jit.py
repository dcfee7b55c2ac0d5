"""`ttweave.jit`: what `jax.jit` does, with ttweave as the compiler."""

import functools
import inspect
import threading
from annotationlib import Format
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ttweave.binary import snapshot
from ttweave.canonical_ir.random_keys import without_keys
from ttweave.compiler import Executable, compile, compile_graph, read_graph
from ttweave.errors import CompileError
from ttweave.options import parse_options
from ttweave.runtime.model import DEVICES
from ttweave.runtime.resident import DeviceArray

_KEPT_PROGRAMS = 16

type Program = Callable[[list[Any]], Any]
"""Takes the leaves of the arguments that are not static, and gives the results."""


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    device: str = "host",
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    donate_argnums: int | Iterable[int] = (),
    donate_argnames: str | Iterable[str] = (),
    keep_on_device: bool | None = None,
    **options: Any,
) -> Any:
    """A decorator, with or without arguments. The options are those of `ttweave.compile`.

    With `keep_on_device`, which is the default if an argument is donated, results are
    `DeviceArray`s. A donated one is freed during the call.
    """
    if device not in DEVICES:
        raise CompileError(f"device must be one of {', '.join(DEVICES)}, got {device!r}")
    parse_options(**options).for_each_call("jit")
    static = _places(static_argnums, static_argnames)
    donated = _places(donate_argnums, donate_argnames)
    keep = bool(donated) if keep_on_device is None else keep_on_device

    def decorate(function: Callable[..., Any]) -> Jitted:
        return Jitted(function, device, static, donated, keep, options)

    return decorate if function is None else decorate(function)


def _places(numbers: int | Iterable[int], names: str | Iterable[str]) -> set[Any]:
    numbers = [numbers] if isinstance(numbers, int) else numbers
    return {*numbers, *([names] if isinstance(names, str) else names)}


class Jitted:
    """Compiles for each set of shapes, types and static values, and keeps the last few programs.

    Arguments and results are pytrees, and results hold NumPy or device arrays, or random keys.
    Under a JAX transformation it is the plain function, so that `jit(grad(f))` works where `f` is
    itself decorated.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        device: str,
        static: set[Any],
        donated: set[Any],
        keep: bool,
        options: dict[str, Any],
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._device, self._options = function, device, options
        self._static = _by_name_and_position(function, static, "make static")
        self._donated, self._keep = _by_name_and_position(function, donated, "donate"), keep
        for place in self._static & self._donated:
            raise CompileError(f"argument {place!r} cannot be both static and donated")
        self._programs: OrderedDict[object, Program] = OrderedDict()
        self._lock = threading.Lock()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        jax = _jax()
        if _is_tracing(jax):
            args, kwargs = jax.tree.map(_on_host, (args, kwargs)) if self._keep else (args, kwargs)
            return self._function(*args, **kwargs)
        key, leaves, call, donated = self._flattened(args, kwargs)
        with self._lock:
            found = self._programs.get(key)
        if found is None:
            found = self._program(call, list(map(_abstract, leaves)), donated)
        with self._lock:
            self._programs[key] = found
            self._programs.move_to_end(key)
            if len(self._programs) > _KEPT_PROGRAMS:
                self._programs.popitem(last=False)
        return found(leaves)

    def compile(self, /, *args: Any, **kwargs: Any) -> Executable:
        """The program for such arguments, to read or save. Its inputs are their leaves, and a ref
        that it writes is its state."""
        _, leaves, call, _ = self._flattened(args, kwargs)

        def flat(*arg: Any) -> Any:
            return _jax().tree.leaves(call(*arg))

        return compile(flat, *map(_abstract, leaves), frontend="stablehlo", **self._options)

    def _flattened(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[object, list[Any], Callable[..., Any], set[int]]:
        """What decides the program, the traced arguments' leaves, the call on other leaves, and
        the positions of the leaves that are donated."""
        jax = _jax()
        given: list[tuple[Any, Any]] = [*enumerate(args), *sorted(kwargs.items())]
        fixed = {place: value for place, value in given if place in self._static}
        places = tuple(place for place, _ in given if place not in fixed)
        leaves, structure = jax.tree.flatten([v for place, v in given if place not in fixed])
        try:
            statics = tuple((place, type(value), value) for place, value in fixed.items())
            key = (places, structure, tuple(jax.typeof(_abstract(x)) for x in leaves), statics)
            hash(key)
        except (TypeError, OverflowError) as error:
            raise CompileError(
                f"arguments must hold arrays and numbers, or be static and hashable: {error}"
            ) from None

        def call(*arg: Any) -> Any:
            every = fixed | dict(zip(places, structure.unflatten(arg), strict=True))
            return self._function(*[every.pop(n) for n in range(len(args))], **every)

        trees = zip(places, structure.children(), strict=True) if self._donated else ()
        owners = [place for place, tree in trees for _ in range(tree.num_leaves)]
        return key, leaves, call, {i for i, place in enumerate(owners) if place in self._donated}

    def _program(self, call: Callable[..., Any], examples: list[Any], donated: set[int]) -> Program:
        """Refs stay the caller's: each call reads them, and writes them once it has succeeded."""
        from ttweave.frontends.stablehlo import functions, keys, sources

        traced = functions.trace_function(call, examples)
        spent = frozenset(traced.closed + position for position in donated)
        options = replace(parse_options(**self._options), donated=spent)
        graph = read_graph(sources.from_traced(traced), (), "stablehlo", options)
        executable = compile_graph(graph, options)
        executable.weights = snapshot.detached(executable.weights)
        entry_point, closed = (
            executable.load(self._device).entry_point,
            traced.leaves[: traced.closed],
        )
        declared, structure = _jax().tree.flatten(traced.results)
        written = traced.written

        def run(leaves: list[Any]) -> Any:
            leaves = [*closed, *leaves]
            pairs = zip(map(functions.current, leaves), entry_point.inputs, strict=True)
            given = [
                x if isinstance(x, DeviceArray) else np.asarray(without_keys(x), port.dtype)
                for x, port in pairs
            ]
            arrays = entry_point.run_resident(given, spent, keep=self._keep)
            for position, array in zip(written, arrays[len(declared) :], strict=True):
                leaves[position][...] = keys.from_data(_on_host(array), leaves[position].dtype)
            return structure.unflatten(
                x if x.dtype == like.dtype else keys.from_data(_on_host(x), like.dtype)
                for x, like in zip(arrays, declared, strict=False)
            )

        return run


def _abstract(leaf: Any) -> Any:
    is_ours = isinstance(leaf, DeviceArray)
    return _jax().ShapeDtypeStruct(leaf.shape, leaf.dtype) if is_ours else leaf


def _on_host(leaf: Any) -> Any:
    return np.asarray(leaf) if isinstance(leaf, DeviceArray) else leaf


def _jax() -> Any:
    try:
        import jax
    except ModuleNotFoundError:
        raise CompileError("ttweave.jit needs jax: pip install 'ttweave[stablehlo]'") from None
    return jax


def _is_tracing(jax: Any) -> bool:
    """Arguments alone do not tell: the function may close over a tracer."""
    from jax.extend import core

    with jax.core.eval_context():
        outside = core.get_opaque_trace_state()
    return bool(core.get_opaque_trace_state() != outside)


def _by_name_and_position(function: Callable[..., Any], places: set[Any], verb: str) -> set[Any]:
    """An argument is static or donated however it is passed."""
    if not places:
        return places
    parameters = list(
        inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values()
    )
    kinds = {p.kind for p in parameters}
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    for place in places:
        if isinstance(place, int):
            fits = place >= 0 and (
                place < len(positional) or inspect.Parameter.VAR_POSITIONAL in kinds
            )
        else:
            fits = place in [p.name for p in parameters] or inspect.Parameter.VAR_KEYWORD in kinds
        if not fits:
            raise CompileError(f"the function has no argument {place!r} to {verb}")
    return places.union(*(pair for pair in enumerate(positional) if places.intersection(pair)))
