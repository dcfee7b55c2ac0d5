"""`--dump-ir`: the text of each stage, and of each pass in the folder `passes`."""

import os
from contextlib import suppress
from itertools import product
from pathlib import Path

from ttweave.canonical_ir import Graph, print_graph
from ttweave.device_ir.printer import print_module
from ttweave.device_ir.program import Module
from ttweave.files import reporting, write_bytes
from ttweave.lowering.compilation import Compilation
from ttweave.passes import PASSES, Pass

IMPORTED, OPTIMISED, KERNELS, TTNN = STAGES = "0-imported", "1-optimised", "2-kernels", "3-ttnn"
_PASS_FILES = {each: f"passes/{number:02}-{each.name}" for number, each in enumerate(PASSES, 1)}


def program_folder(folder: Path, name: str) -> Path:
    """Where the files of one program go, if a binary has several."""
    return folder / "programs" / name


def clear_dumps(folder: Path, *models: object) -> None:
    """After a failure, an earlier compile's files would pass for this one's."""
    sources = {os.path.realpath(model) for model in models if isinstance(model, Path)}
    with reporting("clear", folder):
        programs = [path for path in folder.glob("programs/*/") if not path.is_symlink()]
        for each, name in product([folder, *programs], (*STAGES, *_PASS_FILES.values())):
            if os.path.realpath(path := each / f"{name}.mlir") not in sources:
                path.unlink(missing_ok=True)
        for each in programs:
            with suppress(OSError):  # someone else's files keep their folder
                (each / "passes").rmdir()
                each.rmdir()


def dump(folder: Path | None, name: str, stage: Graph | Module, heading: str = "") -> None:
    if folder:
        path = folder / f"{name}.mlir"
        with reporting("create", folder):
            path.parent.mkdir(parents=True, exist_ok=True)
        text = print_graph(stage) if isinstance(stage, Graph) else print_module(stage)
        write_bytes(path, (heading + text).encode())


def dump_pass(done: Pass, c: Compilation) -> None:
    stage = c.module if c.module.programs else c.graph
    dump(c.options.dump_ir, _PASS_FILES[done], stage, f"// {done.ensures}\n")
