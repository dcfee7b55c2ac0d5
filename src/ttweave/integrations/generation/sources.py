"""Finds the bundle for a model, a folder, a name on the Hugging Face Hub or a saved binary."""

import os
from contextlib import nullcontext, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import xxhash

from ttweave.errors import CompileError
from ttweave.integrations.generation.bundle import Bundle, description_path
from ttweave.integrations.generation.request import Request

CACHE_VARIABLE = "TTWEAVE_CACHE"
_DATA_FILES = ["*.json", "model*.safetensors", "*.jinja", "*.txt", "*.model", "*.spm"]
"""Neither code nor a pickle is ever downloaded."""


def is_saved(model: Any) -> bool:
    if not isinstance(model, str | os.PathLike):
        return False
    return os.path.isfile(model) or (Path(model).suffix == ".ttnn" and not os.path.isdir(model))


def find_bundle(model: Any, request: Request) -> Bundle:
    if is_saved(model):
        if request != Request():
            raise CompileError(f"{model} is compiled already, so it takes no options for compiling")
        return Bundle.open(Path(model))
    _require_packages("torch", "transformers")
    if not isinstance(model, str | os.PathLike):
        from ttweave.integrations.generation.compiling import compile_model

        return compile_model(model, request)
    folder = Path(model) if os.path.isdir(model) else _downloaded(os.fspath(model), request)
    kept = _place_in_cache(folder, request)
    if kept and description_path(kept).exists():
        with suppress(CompileError):  # a damaged entry is compiled again
            return Bundle.open(kept)
    request.progress("importing Torch")
    from ttweave.integrations.generation.pretrained import compile_folder

    bundle = compile_folder(folder, request)
    if kept:
        request.progress("saving for the next start")
        with suppress(OSError, CompileError):  # a full or read-only disk only costs time
            kept.parent.mkdir(parents=True, exist_ok=True)
            bundle.save(kept)
    return bundle


def _require_packages(*names: str) -> None:
    for name in names:
        try:
            metadata.version(name)
        except metadata.PackageNotFoundError:
            raise CompileError(
                f"compiling a language model needs {name}: pip install 'ttweave[generate,torch]'"
            ) from None


def _downloaded(name: str, request: Request) -> Path:
    import huggingface_hub as hub

    request.progress("downloading")
    try:
        is_known = hub.try_to_load_from_cache(name, "config.json") is not None
        with hub.utils.disable_progress_bars() if is_known else nullcontext():
            found = hub.snapshot_download(name, allow_patterns=_DATA_FILES, ignore_patterns="*/*")
    except Exception as error:  # the client raises its own errors, and those of its transport
        cause = " ".join(str(error).split())[:300]
        raise CompileError(
            f"{name} is no file or folder here, and the Hugging Face Hub does not give it: {cause}"
        ) from error
    return Path(found)


def _place_in_cache(folder: Path, request: Request) -> Path | None:
    """Named after all that the binary depends on. There is none if the cache is turned off, or if
    the compile is wanted for its dumps."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "ttweave"
    root = os.environ.get(CACHE_VARIABLE, home)
    if not root or "dump_ir" in request.options:
        return None
    sources = Path(__file__).parents[2].rglob("*")
    files = [*folder.iterdir(), *(file for file in sources if file.suffix != ".pyc")]
    for name in request.options.keys() & {"system_desc", "schema"}:
        given = Path(request.options[name])
        files += [given, *given.rglob("*.fbs")]
    stamps = sorted(
        (str(file.resolve()), (status := file.stat()).st_size, status.st_mtime_ns)
        for file in files
        if file.is_file()
    )
    versions = [metadata.version(name) for name in ("torch", "transformers")]
    sizes = request.batch_size, request.context, request.chunk
    key = ascii([stamps, versions, sizes, sorted(request.options.items())])
    return Path(root) / "generate" / xxhash.xxh3_128_hexdigest(key.encode()) / "model.ttnn"
