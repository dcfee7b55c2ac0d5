"""Fills in the C++ templates. Only our own names and numbers ever reach a kernel's source."""

import re
import struct
from functools import cache
from importlib import resources
from string import Template

from ttweave.device_ir.chip import Chip
from ttweave.device_ir.program import Cores

_LIBRARIES = ("lanes.h", "integers.h", "floats.h", "functions.h")
_NAME = re.compile(r"\w+(?=[(<])")


@cache
def source(name: str) -> str:
    return (resources.files("ttweave.kernels") / "sources" / name).read_text("utf-8")


class _Headers(dict[str, object]):
    def __missing__(self, name: str) -> str:
        return filled(f"{name}.h").strip()


def filled(name: str, **parts: object) -> str:
    """A list stands for lines, which are indented as their placeholder is. A placeholder that is
    not given stands for the header of its name."""
    text, texts = source(name), _Headers()
    for key, part in parts.items():
        if isinstance(part, list):
            found = re.search(rf"^( *)\${key}$", text, re.M)
            part = f"\n{found[1] if found else ''}".join(part)
        texts[key] = str(part).lower() if isinstance(part, bool) else part
    return Template(text).substitute(texts)


@cache
def mover(name: str, **parts: object) -> str:
    """A data mover's template, after what all movers share."""
    head = '#include "api/dataflow/dataflow_api.h"\n'
    return "\n".join([head, source("arguments.h"), source("mover.h"), filled(name, **parts)])


@cache
def _functions() -> dict[str, str]:
    """The vector unit's functions by name. A blank line ends each."""
    blocks = (block.strip() for name in _LIBRARIES for block in source(name).split("\n\n"))
    found = ((re.search(r"^VECTOR \w+ (\w+)\(", block, re.M), block) for block in blocks)
    return {name[1]: block for name, block in found if name}


@cache
def _callees(name: str) -> list[str]:
    return [n for n in _NAME.findall(_functions()[name]) if n != name and n in _functions()]


def with_functions(code: str) -> str:
    """The code, after the functions that it needs."""
    functions, needed = _functions(), dict[str, str]()

    def add(name: str) -> None:
        if name in functions and name not in needed:
            for callee in _callees(name):
                add(callee)
            needed[name] = functions[name]

    for name in _NAME.findall(code):
        add(name)
    return "\n\n".join([*needed.values(), code])


def share(units: int, chip: Chip) -> tuple[Cores, tuple[int, ...]]:
    """The cores for so many units of work, and the arguments that a kernel's `Share` reads."""
    cores = min(units, chip.cores)
    return chip.first_cores(cores), (chip.columns, cores, units)


def float_bits(number: float) -> int:
    """A float32, as a kernel's argument."""
    return int.from_bytes(struct.pack(">f", number))
