"""The `ttweave` command. It only translates between the terminal and the API."""

import errno
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import ttweave
from ttweave.errors import CompileError, printable
from ttweave.files import refuse_replacing
from ttweave.frontends import frontend_names, named_frontend

_FILE = click.Path(path_type=Path)
_MODELS = click.argument("models", type=_FILE, nargs=-1, required=True, metavar="MODEL...")


class _Commands(click.Group):
    """Beside the fixed commands there is one for each frontend, ours or another package's."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *frontend_names()})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands or cmd_name not in frontend_names():
            return self.commands.get(cmd_name)
        return _compile_command(cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CompileError as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise click.ClickException(f"cannot write the output: {error.strerror}") from None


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


def _wrote(paths: list[Path]) -> str:
    return "wrote " + " and ".join(f"{path} ({path.stat().st_size / 1e6:.2f} MB)" for path in paths)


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
                type=click.Choice(["source", "highest", "tf32", "bf16", "bfp8"], False),
                help="Default: source. highest and tf32 change only float32 matmuls and "
                "convolutions, to six digits and to three.",
            ),
            click.option(
                "--arch",
                type=click.Choice(["blackhole", "wormhole"], False),
                help="Default: blackhole.",
            ),
            click.option("--system-desc", type=_FILE, help="A card's .ttsys, in place of --arch."),
            click.option("--mesh", metavar="1x2", help="Rows and columns of chips. Default: one."),
            click.option(
                "--schema", type=_FILE, help="Another runtime's tt-mlir checkout, or its .bfbs."
            ),
            click.option(
                "--schema-hash",
                metavar="HEX",
                help="That runtime's hash, if it is not built there.",
            ),
            click.option(
                "--dim",
                multiple=True,
                metavar="NAME=1,8,32",
                help="Binds a symbolic size, to one value or to several.",
            ),
            click.option(
                "--pad",
                multiple=True,
                metavar="INPUT=FILL",
                help="Lets a call be padded up to the next size, with this number in that input.",
            ),
            click.option(
                "--input", multiple=True, metavar="NAME=1x3x224x224:f32", help="An input's type."
            ),
            click.option("--weights", type=_FILE, help="Values for parameters, by name."),
            click.option(
                "--embed-trace",
                is_flag=True,
                help="Has tt-mlir's runtime replay each call from a trace.",
            ),
            click.option("--dump-ir", type=_FILE, help="A folder for the text of each stage."),
        ]
    ):
        command = option(command)
    return command


def _model(models: tuple[Path, ...]) -> Path | dict[str, Path]:
    """Several files are entry points, each given as NAME=FILE."""
    if len(models) == 1:
        return models[0]
    named = {name: Path(file) for name, _, file in (str(m).partition("=") for m in models) if file}
    if len(named) < len(models):
        raise click.UsageError("give several models as NAME=FILE, each with a name of its own")
    return named


def _compile_command(frontend: str) -> click.Command:
    try:
        summary = f"Compiles {named_frontend(frontend).summary}."
    except CompileError as error:  # running the command raises it again
        summary = f"Broken. The cause: {error}"

    @click.command(frontend, help=summary)
    @_MODELS
    @click.option(
        "-o", "--output", type=_FILE, help="Default: MODEL.ttnn here, or stdout for text."
    )
    @click.option(
        "--emit",
        type=click.Choice(["flatbuffer", "ttir", "ttnn", "python"], False),
        default="flatbuffer",
    )
    @_compile_options
    def command(models: tuple[Path, ...], output: Path | None, emit: str, **options: Any) -> None:
        start, model = time.perf_counter(), _model(models)
        files = list(model.values()) if isinstance(model, dict) else [model]
        if output is None and emit == "flatbuffer":
            output = Path(f"{files[0].stem}.ttnn")
        if output:
            refuse_replacing(
                output, *files, *map(options.get, ("weights", "system_desc", "schema"))
            )
        with _progress("starting") as progress:
            executable = ttweave.compile(model, frontend=frontend, progress=progress, **options)
            if output:
                progress("writing")
                written = executable.save(output, emit=emit)
        if output:
            _say(f"{_wrote(written)}: {executable.summary}, in {time.perf_counter() - start:.2f} s")
        else:
            click.echo(getattr(executable, emit), nl=False)

    return command


@main.command()
@click.argument("binary", type=_FILE)
@click.option("--inputs", type=_FILE, help="An .npz with an array for each input, by name.")
@click.option("-o", "--output", type=_FILE, required=True, help="The .npz for the results.")
@click.option("--device", type=click.Choice(["host", "ttnn"], False), default="host")
@click.option("--program", metavar="NAME", help="The entry point, if there are several.")
def run(binary: Path, inputs: Path | None, output: Path, device: str, program: str | None) -> None:
    """Runs a saved binary."""
    from ttweave.runtime.archives import as_declared, read_arrays, write_arrays

    refuse_replacing(output, binary, inputs)
    with _progress("loading") as progress:
        arrays = read_arrays(inputs) if inputs else {}
        model = ttweave.load(binary, device)
        model = model if program is None else model[program]
        progress("running")
        results = model.run(**as_declared(arrays, model.inputs))
        write_arrays(output, {port.name: r for port, r in zip(model.outputs, results, strict=True)})
    _say(f"wrote {output}: {', '.join(port.name for port in model.outputs)}")


@main.command()
@click.argument("model")
@click.argument("prompt", required=False)
@click.option("--chat", is_flag=True, help="Use the chat template. Without PROMPT, read turns.")
@click.option("--max-new-tokens", type=click.IntRange(1), help="Default: the model's, or 256.")
@click.option("--temperature", type=click.FloatRange(0), help="0 is greedy.")
@click.option("--top-k", type=click.IntRange(0), help="0 keeps every token.")
@click.option("--top-p", type=click.FloatRange(0, 1))
@click.option("--seed", type=click.IntRange(0), help="Makes sampling repeatable.")
@click.option("--language", help="That of a recording, such as en. Default: detected.")
@click.option("--context", type=click.IntRange(2), help="Tokens in the cache. Default: up to 1024.")
@click.option("--chunk", type=click.IntRange(1), help="Tokens of a prompt in a call. Default: 64.")
@click.option("--batch-size", type=click.IntRange(1), help="Rows of a binary that Python will use.")
@click.option("-o", "--output", type=_FILE, help="Also save the binary. PROMPT is then optional.")
@click.option("--device", type=click.Choice(["host", "ttnn"], False), default="host")
@click.option("--trace/--no-trace", default=None, help="Replay steps. Default: on a card.")
@_compile_options
def generate(
    model: str, prompt: str | None, chat: bool, output: Path | None, **options: Any
) -> None:
    """Continues a prompt with a language model, or transcribes a recording.

    MODEL is a name on the Hugging Face Hub, a folder, or a binary that was saved with -o. PROMPT is
    text, or a .wav or .npy file for a speech model. Defaults come from its generation config.
    """
    start = time.perf_counter()
    if prompt is None and not (chat or output):
        raise click.UsageError("give a PROMPT, --chat or -o")
    from ttweave.integrations.generation.terminal import Terminal, flag_settings

    names = ("max_new_tokens", "temperature", "top_k", "top_p", "seed", "language")
    flags = {name: options.pop(name) for name in names}
    with _progress("starting") as progress:
        generator = ttweave.TextGenerator(model, progress=progress, **options)
        if output:
            progress("writing")
            _say(_wrote(generator.save(output)))
    if prompt is not None or chat:
        terminal = Terminal(generator, flag_settings(generator, flags), _progress, start)
        terminal.converse() if prompt is None else terminal.answer(prompt, chat=chat)


@main.command()
@click.argument("binary", type=_FILE)
@click.option("--quick", is_flag=True, help="Only validate each call; misses a lack of memory.")
def check(binary: Path, quick: bool) -> None:
    """Has TT-NN validate and allocate a binary, on its mock device."""
    with _progress("checking on the mock device"):
        report = ttweave.check(binary, quick=quick)
    _say(f"{binary} passed: {report.ops} calls, {report.device_programs} device programs")


@main.command()
@_MODELS
@click.option("--program", metavar="NAME", help="The one entry point to compare. Default: all.")
@click.option("--frontend", type=str.lower, metavar="NAME", help="Default: by the file.")
@click.option("--inputs", type=_FILE, help="An .npz of inputs by name; the rest are seeded.")
@click.option("--seed", type=click.IntRange(0), default=0)
@click.option("--device", type=click.Choice(["host", "ttnn"], False), default="host")
@click.option("--tolerance", type=float, help="The error allowed, relative to a row's norm.")
@click.option("--reproducer", type=_FILE, default="reproducer", help="The folder for a faulty op.")
@_compile_options
def verify(models: tuple[Path, ...], inputs: Path | None, reproducer: Path, **options: Any) -> None:
    """Compares the compiled model with its source, and finds the op that goes wrong."""
    from ttweave.runtime.archives import read_arrays

    with _progress("starting") as progress:
        arrays = read_arrays(inputs) if inputs else None
        report = ttweave.verify(
            _model(models), inputs=arrays, reproducer=reproducer, progress=progress, **options
        )
    click.echo(printable(str(report)))
    sys.exit(not report.agrees)


@main.command()
@click.argument("binary", type=_FILE)
@click.option("--html", type=_FILE, help="Also write one offline page, with the graph.")
@click.option("--program", metavar="NAME", help="The program or entry point to show in detail.")
@click.option("--slots", is_flag=True, help="List the slot of every weight, not only the first.")
@click.option("--times", is_flag=True, help="List the estimate of every call, in order.")
def inspect(binary: Path, html: Path | None, program: str | None, slots: bool, times: bool) -> None:
    """Shows a binary's signature, ops, estimated time and memory."""
    if html:
        refuse_replacing(html, binary)
    report = ttweave.inspect(binary, program)
    click.echo(printable(report.text(every_slot=slots, every_time=times)))
    if html:
        report.save_html(html)


@main.command()
@click.argument("cases", nargs=-1)
@click.option("--device", type=click.Choice(["host", "ttnn"], False), default="host")
@click.option("--json", type=_FILE, help="Also write every result as JSON.")
@click.option("--html", type=_FILE, help="Also write one offline page.")
@click.option("--markdown", type=_FILE, help="Also write the table of supported ops.")
def conformance(cases: tuple[str, ...], device: str, **files: Path | None) -> None:
    """Checks that every frontend gives the same TTIR and right values.

    CASES are names of cases or families, and may hold wildcards. Default: all.
    """
    from ttweave.conformance import run_matrix

    with _progress("starting") as progress:
        report = run_matrix(cases, device=device, progress=progress)
    click.echo(printable(str(report)))
    report.save(**files)
    sys.exit(not report.passes)
