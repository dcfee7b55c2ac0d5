"""Seeded damage to valid files. `python -m forge_frontend.mutating KIND SECONDS`, from `tests`,
runs one reader for longer than the test does, under a cap on memory and time."""

import itertools
import json
import random
import re
import resource
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from forge_frontend import test_modules, test_ops, test_weights
from forge_frontend.oracle import as_array, evaluate
from forge_frontend.writing import LAYOUTS, module
from ttir_frontend import test_ops as ttir_ops
from ttir_frontend.test_round_trip import every_op
from ttir_frontend.writing import one_op

import ttweave
from ttweave.canonical_ir import print_graph

NUMBERS = ["0", "1", "2", "3", "4", "-1", "-2", "-5", "7", "64", "16384", "2147483647",
           "-2147483648", "9223372036854775807", "9" * 30, "0.5", "1e400", "0xFF80"]  # fmt: skip
WORDS = ["[]", "[1]", "[1, 2, 3]", "()", "{}", '""', "None", "null", "true", "True", "f32", "i1",
         "i32", "ui8", "f64", "bf16", "Int32", "x", "\n", "\0", "%", "<", ">", "\\"]  # fmt: skip
TOKEN = re.compile(r'-?\d+(?:\.\d+)?|[A-Za-wyz_][\w.]*|"[^"\n]*"|\[[^\[\]]*\]|\S')


def mutate_text(text, rng, others):
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        numbers = rng.random() < 0.5 and list(re.finditer(r"-?\d+", text))
        tokens = numbers or list(TOKEN.finditer(text))
        if not tokens:
            break
        token, how = rng.choice(tokens), rng.random()
        new = rng.choice(
            NUMBERS if numbers or how < 0.1 else WORDS if how < 0.4 else ["", token[0] * 2]
        )
        if not numbers and how > 0.6:
            new = rng.choice(TOKEN.findall(rng.choice([text, rng.choice(others)])) or [""])
        if rng.random() < 0.25:  # everywhere, so that types and names still agree
            text = text.replace(token[0], new, 200)
        else:
            text = text[: token.start()] + new + text[token.end() :]
    return text[: rng.randrange(len(text) + 1)] if rng.random() < 0.02 else text


def mutate_json(text, rng, others):
    """Puts another value somewhere, so that the text stays JSON."""
    holder = [json.loads(text)]
    places, pending = [], [holder[0]]
    for container in pending:
        for key in container if isinstance(container, dict) else range(len(container)):
            places.append((container, key))
            pending += [container[key]] if isinstance(container[key], dict | list) else []
    container, key = rng.choice(places)
    donor, other = rng.choice(places)
    values = [None, True, "", "x", [], {}, [[]], [0], 0.5, *range(-5, 8), 2**31, 10**30]
    container[key] = json.loads(json.dumps(rng.choice([donor[other], *rng.sample(values, 2)])))
    return json.dumps(holder[0])


def mutate_bytes(content, rng, others):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        content[rng.randrange(len(content))] = rng.choice([0, 1, 255, rng.randrange(256)])
    return bytes(content)


def ttir_seeds(folder):
    for name, operands, attrs, results in ttir_ops.CASES:
        results = [*map(as_array, results if isinstance(results, tuple) else [results])]
        arrays = [as_array(operand) for operand in operands]
        text = one_op(name, arrays, results, attrs)
        yield text, {}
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


KINDS = {
    "ttir": (ttir_seeds, "model.mlir", [mutate_text]),
    "module": (module_seeds, "model.py", [mutate_text]),
    "dump": (dump_seeds, "model.forge", [mutate_text, mutate_json, mutate_json]),
    "weights": (weights_seeds, "weights", [mutate_bytes]),
}


def trials(kind, folder, seed=0):
    """Yields functions that each compile one damaged file, which stays in `folder`."""
    make_seeds, name, mutations = KINDS[kind]
    seeds, rng, path = list(make_seeds(folder)), random.Random(seed), folder / name
    texts = [text for text, _ in seeds]
    while True:
        text, options = rng.choice(seeds)
        content = rng.choice(mutations)(text, rng, texts)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if kind == "weights":
            yield lambda: test_weights.compile_sum(path)
        else:
            frontend = rng.choice(["ttir", "forge"]) if kind == "ttir" else "forge"
            yield lambda f=frontend, o=options: ttweave.compile(path, frontend=f, **o)


def is_refused(trial):
    try:
        trial()
    except ttweave.CompileError:
        return True
    return False


def main(kind, seconds, seed="1"):
    def too_slow(*_):
        raise TimeoutError

    signal.signal(signal.SIGVTALRM, too_slow)
    resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
    counts, seen, end = [0, 0], set(), time.process_time() + float(seconds)
    with tempfile.TemporaryDirectory() as folder:
        for trial in trials(kind, Path(folder), int(seed)):
            signal.setitimer(signal.ITIMER_VIRTUAL, 5)
            try:
                counts[is_refused(trial)] += 1
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                ours = [
                    f"{Path(f.filename).name}:{f.lineno}" for f in frames if "src/" in f.filename
                ]
                if (place := tuple(ours[-2:])) not in seen:
                    seen.add(place)
                    kept = Path(f"{kind}-{seed}-{len(seen)}-{KINDS[kind][1]}")
                    kept.write_bytes((Path(folder) / KINDS[kind][1]).read_bytes())
                    print(kept, repr(error)[:150], *ours[-5:], flush=True)
            if time.process_time() > end:
                break
    print(f"{counts[0]} compiled, {counts[1]} refused, {len(seen)} kinds of failure")


if __name__ == "__main__":
    main(*sys.argv[1:])
