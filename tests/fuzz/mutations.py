"""Ways to damage a file. Each takes its content, a random generator, and other valid contents."""

import copy
import json
import re

import xxhash

from ttweave.binary.reader import read_buffer
from ttweave.binary.targets import read_binary
from ttweave.binary.ttnn_schema import SCHEMA
from ttweave.binary.writer import write_buffer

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


def places_in(tree):
    places, pending = [], [tree]
    for container in pending:
        for key in container if isinstance(container, dict) else range(len(container)):
            places.append((container, key))
            pending += [container[key]] if isinstance(container[key], dict | list) else []
    return places


def mutate_json(text, rng, others):
    """Puts another value somewhere, so that the text stays JSON."""
    places = places_in(tree := json.loads(text))
    container, key = rng.choice(places)
    donor, other = rng.choice(places)
    values = [None, True, "", "x", [], {}, [[]], [0], 0.5, *range(-5, 8), 2**31, 10**30]
    container[key] = copy.deepcopy(rng.choice([donor[other], *rng.sample(values, 2)]))
    return json.dumps(tree)


def mutate_bytes(content, rng, others):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at, how = rng.randrange(len(content)), rng.random()
        if how < 0.6:
            content[at] = rng.choice([0, 1, 255, rng.randrange(256)])
        elif how < 0.8:
            word = rng.choice([0, 4, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF, rng.randrange(4096)])
            content[at & ~3 : (at & ~3) + 4] = word.to_bytes(4, "little")
        else:
            donor = rng.choice(others)
            piece = donor[(start := rng.randrange(len(donor))) : start + rng.randint(1, 64)]
            content[at : at + (len(piece) if how < 0.95 else 1)] = piece
    return bytes(content[: rng.randrange(len(content))] if rng.random() < 0.02 else content)


def _thawed(tree):
    if isinstance(tree, dict):
        return {key: _thawed(value) for key, value in tree.items()}
    return list(map(_thawed, tree)) if isinstance(tree, tuple) else tree


def _rewritten(root, type, identifier, rng):
    """A well-formed flatbuffer in which one field is gone, or holds another value of its kind."""
    while True:
        places = places_in(tree := _thawed(root))
        container, key = rng.choice(places)
        old = container[key]
        if rng.random() < 0.2:
            del container[key]
        elif isinstance(old, int | float) and rng.random() < 0.8:
            container[key] = rng.choice(
                [0, 1, 2, -1, 7, 33, old + 1, old * 64, 2**31 - 1, 2**32 - 1]
            )
        else:
            alike = [c[k] for c, k in places if k == key and c[k].__class__ is old.__class__]
            container[key] = copy.deepcopy(rng.choice(alike))
        try:
            return write_buffer(SCHEMA, type, identifier, tree)
        except Exception:  # the format cannot hold that change
            continue


def mutate_descriptor(content, rng, others):
    root = read_buffer(SCHEMA, "SystemDescRoot", b"TTSY", content, "")
    return _rewritten(root, "SystemDescRoot", b"TTSY", rng)


def mutate_program(content, rng, others):
    return _rewritten(read_binary(content, ""), "TTNNBinary", b"TTNN", rng)


def mutate_signature(content, rng, others):
    root = read_binary(content, "")
    (stage,) = root["programs"][0]["debug_info"]["mlir_stages"]
    stage["source"] = mutate_json(stage["source"], rng, others)
    return write_buffer(SCHEMA, "TTNNBinary", b"TTNN", root)


def resealed(mutate):
    """The checksum stops all accidental damage. Making it right again tests what lies behind it."""

    def forge(content, rng, others):
        blank = b"checksum" + b"?" * 24
        checksum = re.search(rb'"checksum": ?"(\w{32})"', content)[1]
        content = mutate(content, rng, others).replace(checksum, blank)
        return content.replace(blank, xxhash.xxh3_128_hexdigest(content).encode())

    return forge
