"""The `ttweave` command. It only translates between the terminal and the API."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import ttweave
from ttweave.errors import CompileError, printable
from ttweave.frontends import FRONTENDS, Frontend

_FILE = click.Path(path_type=Path)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CompileError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands)
@click.version_option(package_name="ttweave")
def main() -> None:
    """Compiles models to TT-NN programs for Tenstorrent cards, and runs them."""


@contextmanager
def _progress(stage: str) -> Iterator[Callable[[str], None]]:
    """A spinner with the current stage, if a person is watching."""
    if not sys.stderr.isatty():
        yield lambda _stage: None
        return
    from rich.console import Console

    with Console(stderr=True).status(stage) as status:
        yield status.update


def _say(text: str) -> None:
    click.echo(printable(text), err=True)


def _compile_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(
        [
            click.option(
                "-O",
                "--opt-level",
                type=click.IntRange(0, 2),
                help="0 as imported, 1 graph optimisation, 2 (default) also L1 placement.",
            ),
            click.option(
                "--precision",
                type=click.Choice(["source", "bf16", "bfp8"], False),
                help="Default: source.",
            ),
            click.option(
                "--arch",
                type=click.Choice(["blackhole", "wormhole"], False),
                help="Default: blackhole.",
            ),
            click.option("--system-desc", type=_FILE, help="A card's .ttsys, in place of --arch."),
            click.option("--mesh", metavar="1x2", help="Rows and columns of chips. Default: one."),
            click.option(
                "--dim", multiple=True, metavar="NAME=SIZE", help="Binds a symbolic size."
            ),
            click.option(
                "--input", multiple=True, metavar="NAME=1x3x224x224:f32", help="An input's type."
            ),
            click.option("--weights", type=_FILE, help="Values for parameters, by name."),
            click.option("--dump-ir", type=_FILE, help="A folder for the text of each stage."),
        ]
    ):
        command = option(command)
    return command


def _add_frontend(frontend: Frontend) -> None:
    @main.command(frontend.name, help=f"Compiles {frontend.summary}.")
    @click.argument("model", type=_FILE)
    @click.option(
        "-o", "--output", type=_FILE, help="Default: MODEL.ttnn here, or stdout for text."
    )
    @click.option(
        "--emit",
        type=click.Choice(["flatbuffer", "ttir", "ttnn", "python"], False),
        default="flatbuffer",
    )
    @_compile_options
    def command(model: Path, output: Path | None, emit: str, **options: Any) -> None:
        start = time.perf_counter()
        if output is None and emit == "flatbuffer":
            output = Path(f"{model.stem}.ttnn")
        if output and output.exists() and model.exists() and output.samefile(model):
            raise CompileError(f"the output would replace the model, {model}")
        with _progress("starting") as progress:
            executable = ttweave.compile(
                model, frontend=frontend.name, progress=progress, **options
            )
            if output:
                progress("writing")
                written = executable.save(output, emit=emit)
        if output:
            files = " and ".join(f"{path} ({path.stat().st_size / 1e6:.2f} MB)" for path in written)
            _say(f"wrote {files}: {executable.summary}, in {time.perf_counter() - start:.2f} s")
        else:
            click.echo(getattr(executable, emit), nl=False)


for _frontend in FRONTENDS.values():
    _add_frontend(_frontend)


@main.command()
@click.argument("binary", type=_FILE)
@click.option("--inputs", type=_FILE, help="An .npz with an array for each input, by name.")
@click.option("-o", "--output", type=_FILE, required=True, help="The .npz for the results.")
@click.option("--device", type=click.Choice(["host", "ttnn"], False), default="host")
def run(binary: Path, inputs: Path | None, output: Path, device: str) -> None:
    """Runs a saved binary."""
    from ttweave.runtime.archives import as_declared, read_arrays, write_arrays

    with _progress("loading") as progress:
        arrays = read_arrays(inputs) if inputs else {}
        model = ttweave.load(binary, device)
        progress("running")
        results = model.run(**as_declared(arrays, model.inputs))
        write_arrays(output, {port.name: r for port, r in zip(model.outputs, results, strict=True)})
    _say(f"wrote {output}: {', '.join(port.name for port in model.outputs)}")


@main.command()
@click.argument("binary", type=_FILE)
@click.option("--quick", is_flag=True, help="Only validate each call; misses a lack of memory.")
def check(binary: Path, quick: bool) -> None:
    """Has TT-NN validate and allocate a binary, on its mock device."""
    with _progress("checking on the mock device"):
        report = ttweave.check(binary, quick=quick)
    _say(f"{binary} passed: {report.ops} calls, {report.device_programs} device programs")


@main.command()
@click.argument("model", type=_FILE)
@click.option("--frontend", type=click.Choice(list(FRONTENDS), False), help="Default: by the file.")
@click.option("--inputs", type=_FILE, help="An .npz of inputs by name; the rest are seeded.")
@click.option("--seed", type=click.IntRange(0), default=0)
@click.option("--device", type=click.Choice(["host", "ttnn"], False), default="host")
@click.option("--tolerance", type=float, help="The error allowed, relative to a row's norm.")
@click.option("--reproducer", type=_FILE, default="reproducer", help="The folder for a faulty op.")
@_compile_options
def verify(model: Path, inputs: Path | None, reproducer: Path, **options: Any) -> None:
    """Compares the compiled model with its source, and finds the op that goes wrong."""
    from ttweave.runtime.archives import read_arrays

    with _progress("starting") as progress:
        arrays = read_arrays(inputs) if inputs else None
        report = ttweave.verify(
            model, inputs=arrays, reproducer=reproducer, progress=progress, **options
        )
    click.echo(printable(str(report)))
    sys.exit(not report.agrees)


@main.command()
@click.argument("binary", type=_FILE)
@click.option("--html", type=_FILE, help="Also write one offline page, with the graph.")
def inspect(binary: Path, html: Path | None) -> None:
    """Shows a binary's signature, ops and memory."""
    report = ttweave.inspect(binary)
    click.echo(printable(str(report)))
    if html:
        report.save_html(html)
