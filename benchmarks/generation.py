"""How soon a language model starts: `python benchmarks/generation.py [MODEL]`.

Each figure is the best of three new processes, on the host, with the model already downloaded.
"""

import os
import subprocess
import sys
import tempfile
import time

PROMPT = "The capital of France is"
COMMAND = [sys.executable, "-c", "from ttweave.cli import main; main()", "generate"]


def first_token(model: str, cache: str) -> float:
    """From the start of the process to its first output."""
    start, variables = time.perf_counter(), os.environ | {"TTWEAVE_CACHE": cache}
    command = [*COMMAND, model, PROMPT, "--max-new-tokens", "1"]
    return _until_output(command, variables) - start


def _until_output(command: list[str], variables: dict[str, str]) -> float:
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=variables
    ) as process:
        process.stdout.read(1)
        now = time.perf_counter()
        process.communicate()
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return now


def warm_up(name: str, backend: str) -> float:
    """The first calls of a compiled `forward` with a static cache: a prompt, and then a token."""
    import torch
    from transformers import AutoModelForCausalLM, StaticCache

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    ours, theirs = (StaticCache(model.config, max_cache_len=128) for _ in range(2))
    forward, seconds = torch.compile(model.forward, backend=backend), 0.0
    with torch.no_grad():
        for tokens in (torch.arange(8)[None], torch.tensor([[9]]), torch.tensor([[10]])):
            start = time.perf_counter()
            logits = forward(tokens, cache=ours).logits
            seconds += time.perf_counter() - start
            torch.testing.assert_close(
                logits, model(tokens, cache=theirs).logits, atol=1e-2, rtol=0
            )
    return seconds


def main(name: str = "HuggingFaceTB/SmolLM2-135M-Instruct", backend: str = "") -> None:
    if backend:
        print(warm_up(name, backend))
        return
    with tempfile.TemporaryDirectory() as folder:
        for label in ("first start", "second start"):
            print(f"{label}: {min(first_token(name, f'{folder}/{i}') for i in range(3)):.1f} s")
        binary = f"{folder}/saved.ttnn"
        variables = os.environ | {"TTWEAVE_CACHE": f"{folder}/0"}
        subprocess.run(
            [*COMMAND, name, "-o", binary], check=True, capture_output=True, env=variables
        )
        print(f"saved binary: {min(first_token(binary, '') for _ in range(3)):.1f} s")
    for backend in ("eager", "ttweave"):
        command = [sys.executable, __file__, name, backend]
        runs = [subprocess.run(command, check=True, capture_output=True) for _ in range(3)]
        print(f"torch.compile, {backend}: {min(float(run.stdout) for run in runs):.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
