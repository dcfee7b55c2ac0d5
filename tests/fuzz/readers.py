"""For each reader that we wrote: valid files, ways to damage them, and how one is used."""

import contextlib
import itertools
import json
import random
import shutil
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import networks
import numpy as np
from core.test_binary import CACHE_UPDATE
from core.test_fault_sweep import in_jax
from forge_frontend import test_modules, test_ops, test_weights
from forge_frontend.oracle import as_array, evaluate
from forge_frontend.writing import LAYOUTS, module
from fuzz import mutations
from fuzz.mutations import mutate_bytes, mutate_json, mutate_text, resealed
from integration.test_other_runtimes import HASH, make_checkout
from ttir_frontend import test_ops as ttir_ops
from ttir_frontend.test_round_trip import every_op
from ttir_frontend.writing import one_op

import ttweave
from ttweave.binary.system import built_in_system
from ttweave.binary.ttnn_schema import SCHEMA
from ttweave.binary.writer import write_buffer
from ttweave.canonical_ir import print_graph

X = np.ones((4, 64), np.float32)


def ttir_seeds(folder):
    for name, operands, attrs, results in ttir_ops.CASES:
        results = [*map(as_array, results if isinstance(results, tuple) else [results])]
        arrays = [as_array(operand) for operand in operands]
        text = one_op(name, arrays, results, attrs)
        yield text, {"frontend": "ttir"}
        yield json.dumps({"content": text}) if len(operands) == 1 else text, {}
        yield text.replace("\n  return", ' loc("ours"("here"))\n  return'), {}
        if len(results) == 1:
            yield one_op(name, arrays, results, attrs, destination="tensor.empty"), {}
    for name, operands in [
        ("fill_cache", "x prompt"),
        ("update_cache", "x token two"),
        ("paged_update_cache", "x prompt places"),
        ("paged_fill_cache", "x prompt places"),
    ]:
        arrays = list(test_ops.arrays_of(operands.split()).values())
        yield from [(one_op(name, arrays, arrays[:1]), {})] * 3
    yield from [(print_graph(every_op()), {})] * 3


def module_seeds(folder):
    for case in test_ops.CASES:
        arrays = test_ops.arrays_of(case.operands.split())
        yield module(", ".join(arrays), f"return {case.call}"), {"input": arrays}
    yield from [(test_modules.CLASSIFIER, {"input": {"pixels": "1x3x8x8:f32"}})] * 10
    yield from [(test_modules.LAYERED, {"input": {"x": "2x3:f32"}})] * 20


def dump_seeds(folder):
    for case, layout in itertools.product([c for c in test_ops.CASES if c.op], LAYOUTS):
        result, names = evaluate(case.call, **test_ops.TENSORS), case.operands.split()
        yield test_ops.dump_of(layout, case.op, names, result, case.attrs, case.positional), {}
    for op, operands, attrs, result in test_ops.TRAINING:
        yield test_ops.dump_of("current", op, operands.split(), result, attrs), {}


def weights_seeds(folder):
    def plain_npz(arrays, path):
        with path.open("wb") as file:
            test_weights.np.savez(file, **arrays)

    for save in (test_weights.save_file, test_weights.save_npz, plain_npz, test_weights.save_torch):
        save({"arg0": test_weights.X, "other": test_weights.X[0]}, folder / "seed")
        yield (folder / "seed").read_bytes(), {}


def convolution(x):
    kernel = np.ones((32, 32, 3, 3), jnp.bfloat16).cumsum(0)
    return jax.nn.relu(jax.lax.conv(x, kernel, (1, 1), "SAME")).max((2, 3))


def binary_seeds(folder):
    image, tokens = np.ones((1, 32, 8, 8), jnp.bfloat16), np.zeros(3, np.int32)
    other = {"schema": make_checkout(folder / "tt-mlir"), "schema_hash": HASH}
    models = [
        (lambda x: jnp.tanh(x @ X.T.cumsum(0)) + 1, [X], {}),
        (lambda x, i: jax.nn.softmax(x[i].astype(jnp.bfloat16)), [X, tokens], other),
        (lambda x: jnp.tanh(x).sum(0), [X], {"mesh": "1x2"}),
        (in_jax, [X, X, tokens], {}),
        (convolution, [image], {}),
        (networks.decoder(jnp.bfloat16), [np.ones((1, 32, 128), jnp.bfloat16)], {}),
        (CACHE_UPDATE, [], {}),
    ]
    for number, (model, examples, options) in enumerate(models):
        executable = ttweave.compile(model, *examples, **options)
        _, *weights = executable.save(folder / f"seed{number}.ttnn")
        yield from [(executable.binary, {"weights": weights})] * (
            1 if executable.ttnn[30000:] else 8
        )


def descriptor_seeds(folder):
    half = np.ones((64, 64), jnp.bfloat16)
    for arch, chips in itertools.product(("blackhole", "wormhole"), (1, 2)):
        system = {name: listed * chips for name, listed in built_in_system(arch).items()}
        content = write_buffer(SCHEMA, "SystemDescRoot", b"TTSY", {"system_desc": system})
        for model in [
            jax.jit(convolution).lower(np.ones((2, 32, 8, 8), jnp.bfloat16)),
            jax.jit(lambda x: jnp.tanh(x @ half.cumsum(0)) @ half.cumsum(1) + x).lower(half),
        ]:
            yield content, {"model": model, "mesh": (1, chips)}


def schema_seeds(folder):
    checkout = make_checkout(folder)
    yield (checkout / "include/ttmlir/Target/TTNN/all.fbs").read_text(), {"schema": checkout}


def compile_model(path, frontend="forge", **options):
    assert ttweave.compile(path, frontend=frontend, **options).binary


def open_binary(path, weights):
    for beside in weights:
        shutil.copyfile(beside, path.with_suffix(".safetensors"))
    str(ttweave.inspect(path))
    model = ttweave.load(path)
    with contextlib.suppress(MemoryError):  # ours to make, not the reader's
        arrays = [np.zeros(port.shape, port.dtype) for port in model.inputs]
        return model.run(*arrays)


def compile_for(path, model, mesh):
    ttweave.compile(model, system_desc=path, mesh=mesh).load()


def compile_with_schema(path, schema):
    ttweave.compile(CACHE_UPDATE, schema=schema, schema_hash=HASH).load()


class Reader(NamedTuple):
    seeds: Callable
    file: str
    mutations: list[Callable]
    use: Callable


FORGERIES = [mutate_bytes, mutations.mutate_program, mutations.mutate_signature]
READERS = {
    "ttir": Reader(ttir_seeds, "model.mlir", [mutate_text], compile_model),
    "forge-module": Reader(module_seeds, "model.py", [mutate_text], compile_model),
    "forge-dump": Reader(
        dump_seeds, "model.forge", [mutate_text, mutate_json, mutate_json], compile_model
    ),
    "weights": Reader(weights_seeds, "weights", [mutate_bytes], test_weights.compile_sum),
    "ttnn": Reader(
        binary_seeds, "model.ttnn", [mutate_bytes, *map(resealed, FORGERIES)], open_binary
    ),
    "ttsys": Reader(
        descriptor_seeds, "card.ttsys", [mutate_bytes, mutations.mutate_descriptor], compile_for
    ),
    "schema": Reader(
        schema_seeds, "include/ttmlir/Target/TTNN/all.fbs", [mutate_text], compile_with_schema
    ),
}


def trials(name, folder, seed=0):
    """Yields the path of one damaged file after another, with a function that tells if it is
    refused, and raises what is not a refusal."""
    reader, rng = READERS[name], random.Random(seed)
    seeds, path = list(reader.seeds(folder)), folder / reader.file
    contents = [content for content, _ in seeds]

    def is_refused():
        try:
            reader.use(path, **options)
        except ttweave.CompileError:
            return True
        return False

    while True:
        content, options = rng.choice(seeds)
        content = rng.choice(reader.mutations)(content, rng, contents)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        yield path, is_refused
